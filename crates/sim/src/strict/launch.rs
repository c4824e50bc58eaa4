//! What a dispatch must be for hardware to start it, and the bounds of its arguments.

use std::ops::Range;

use wavetap_isa::WrapperTail;

use super::{Breach, Rule};
use crate::code::Kernel;
use crate::dispatch::Grid;
use crate::fault::{Access, FaultKind};
use crate::lanes::join;
use crate::launch::{Launch, Plan};
use crate::memory::AddressSpace;

const SIMDS: u32 = 4;
/// For each lane of a SIMD.
const REGISTER_FILE: u32 = 512;

/// The arguments of a rewritten kernel.
pub struct Wrapper {
    tail_address: u64,
    pub tail: WrapperTail,
}

pub fn check_launch(plan: &Plan) -> Result<(), FaultKind> {
    let (launch, descriptor) = (&plan.launch, &plan.descriptor);
    let refuse = |reason| Err(FaultKind::Launch { reason });
    for (what, address, alignment) in [
        ("descriptor", launch.kernel_object, 64),
        ("entry", plan.entry, 256),
        ("arguments", launch.kernarg_address, 16),
    ] {
        if !address.is_multiple_of(alignment) {
            return refuse(format!(
                "the address of its {what}, {address:#x}, is not a multiple of {alignment}"
            ));
        }
    }
    let (vgprs, waves) = (descriptor.vgprs(), plan.waves([0; 3]) as u32);
    if waves.div_ceil(SIMDS) * vgprs > REGISTER_FILE {
        return refuse(format!(
            "a workgroup's {waves} waves of {vgprs} vector registers each do not fit a compute unit"
        ));
    }
    let enabled: u32 = descriptor.user_sgprs().map(|sgpr| sgpr.dwords()).sum();
    if enabled > descriptor.user_sgpr_count() {
        return refuse(format!(
            "its descriptor enables {enabled} user SGPRs, but counts {}",
            descriptor.user_sgpr_count()
        ));
    }
    Ok(())
}

/// Compilers widen scalar loads, so only the first byte has to be an argument.
pub fn check_kernarg_load(grid: &Grid, base: u64, offset: i32) -> Result<(), Box<Breach>> {
    let given = grid.plan.launch.kernarg_address;
    let size = match &grid.wrapper {
        Some(wrapper) if base == given => wrapper.tail_bytes().end - given,
        Some(wrapper) if base == wrapper.tail.guest_kernarg => wrapper.tail_address - given,
        None if base == given && grid.plan.descriptor.kernarg_size != 0 => {
            grid.plan.descriptor.kernarg_size.into()
        }
        _ => return Ok(()),
    };
    if u64::try_from(offset).is_ok_and(|offset| offset < size) {
        return Ok(());
    }
    let text =
        format_args!("read at byte {offset} of the kernel's arguments, which have {size} bytes");
    Err(Breach::new(Rule::Memory, text, None))
}

impl Wrapper {
    /// `None` for an ordinary kernel. A twin would read past plain arguments, so it is refused.
    pub fn find(
        launch: &Launch,
        kernel: &Kernel,
        memory: &mut AddressSpace,
    ) -> Result<Option<Wrapper>, FaultKind> {
        let Some(twin) = &kernel.twin else {
            return Ok(None);
        };
        let tail_address = launch.kernarg_address.wrapping_add(twin.tail_offset.into());
        let reason = match read_tail(tail_address, memory) {
            Some(tail) if tail.variant == twin.variant => {
                return Ok(Some(Wrapper { tail_address, tail }));
            }
            Some(tail) => format!(
                "it is variant {} of a rewritten kernel, but its wrapper is for variant {}",
                twin.variant, tail.variant
            ),
            None => "it is a rewritten kernel, and its arguments are not in a wrapper".into(),
        };
        Err(FaultKind::Launch { reason })
    }

    /// A wrapper must stay as it is until its dispatch has ended.
    pub fn check_intact(&self, memory: &mut AddressSpace) -> Result<(), FaultKind> {
        let reason = || "its wrapper was freed or reused while it ran".into();
        (read_tail(self.tail_address, memory) == Some(self.tail))
            .then_some(())
            .ok_or_else(|| FaultKind::Launch { reason: reason() })
    }

    pub fn tail_bytes(&self) -> Range<u64> {
        self.tail_address..self.tail_address + WrapperTail::SIZE as u64
    }

    pub fn log(&self) -> Range<u64> {
        self.tail.log..self.tail.log.saturating_add(self.tail.log_bytes)
    }
}

fn read_tail(address: u64, memory: &mut AddressSpace) -> Option<WrapperTail> {
    let mut dwords = [0; WrapperTail::SIZE / 4];
    memory.read(address, &mut dwords, Access::Read).ok()?;
    WrapperTail::from_words(std::array::from_fn(|word| {
        join(dwords[2 * word], dwords[2 * word + 1])
    }))
}
