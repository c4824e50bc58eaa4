//! What hardware does between a dispatch packet and a wave's first instruction.

use wavetap_isa::{
    File, Instruction, KernelDescriptor, RegisterSet, Registers, Target, UserSgpr, register,
};

use crate::code::{Kernel, read_descriptor};
use crate::fault::{Access, FaultKind};
use crate::lanes::{LANES, Lanes, split};
use crate::memory::{AddressSpace, SCRATCH_DESCRIPTOR};
use crate::strict::Garbage;
use crate::wave::{Wave, pseudo};

const MAX_WORKGROUP: u64 = 1024;
/// Bytes for each work-item. The scratch ring's size field holds no more.
const MAX_PRIVATE: u32 = 128 << 10;
/// Hardware hands out each lane's private memory in steps of this size.
const PRIVATE_GRANULE: u32 = 16;

/// A kernel dispatch packet, and what the queue adds to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// The address of the kernel descriptor.
    pub kernel_object: u64,
    pub kernarg_address: u64,
    pub packet_address: u64,
    /// The address of the `amd_queue_t`.
    pub queue_address: u64,
    pub dispatch_id: u64,
    /// The size of the grid in work-items.
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    pub group_segment_size: u32,
    pub private_segment_size: u32,
    /// The flat address at which LDS appears: a multiple of 2^32.
    pub lds_aperture: u64,
    /// The flat address at which private memory appears: a multiple of 2^32.
    pub scratch_aperture: u64,
    /// Act as firmware that preloads no arguments, if the kernel has code to load them itself.
    pub old_firmware: bool,
}

/// A launch that has been checked, with what all its waves start from.
pub struct Plan {
    pub launch: Launch,
    target: Target,
    pub descriptor: KernelDescriptor,
    /// The address of the kernel's symbol.
    pub entry: u64,
    /// The address of the first instruction to run.
    pub start: u64,
    scalars: [u32; 256],
    /// The user SGPRs that hold something.
    loaded: usize,
}

impl Plan {
    pub fn new(
        launch: &Launch,
        kernel: &Kernel,
        memory: &mut AddressSpace,
    ) -> Result<Plan, FaultKind> {
        check(launch, kernel.target).map_err(|reason| FaultKind::Launch { reason })?;
        let descriptor = kernel.descriptor;
        let entry = launch
            .kernel_object
            .wrapping_add_signed(descriptor.entry_offset);
        let mut plan = Plan {
            launch: *launch,
            target: kernel.target,
            loaded: 0,
            descriptor,
            entry,
            start: entry,
            scalars: [0; 256],
        };

        let mut next = 0;
        for sgpr in descriptor.user_sgprs() {
            let value = match sgpr {
                UserSgpr::DispatchPointer => launch.packet_address,
                UserSgpr::QueuePointer => launch.queue_address,
                UserSgpr::KernargPointer => launch.kernarg_address,
                UserSgpr::DispatchId => launch.dispatch_id,
                UserSgpr::PrivateSegmentSize => launch.private_segment_size.into(),
                // Each wave's private memory is its own, and starts at 0.
                UserSgpr::FlatScratchInit | UserSgpr::PrivateSegmentBuffer => 0,
            };
            let dwords = if sgpr == UserSgpr::PrivateSegmentBuffer {
                &SCRATCH_DESCRIPTOR[..]
            } else {
                &split(value)
            };
            let count = sgpr.dwords() as usize;
            plan.scalars[next..next + count].copy_from_slice(&dwords[..count]);
            next += count;
        }

        let preloaded = descriptor.preloaded_arguments();
        plan.loaded = next;
        if !(preloaded.is_empty()
            || launch.old_firmware && loads_for_itself(launch, kernel, memory))
        {
            let end = next + preloaded.len();
            if end > descriptor.user_sgpr_count() as usize {
                let reason = "it preloads more arguments than its user SGPRs hold".to_owned();
                return Err(FaultKind::Launch { reason });
            }
            let address = launch
                .kernarg_address
                .wrapping_add(4 * u64::from(preloaded.start));
            memory.read(address, &mut plan.scalars[next..end], Access::Read)?;
            (plan.start, plan.loaded) = (entry.wrapping_add(KernelDescriptor::PRELOAD_ENTRY), end);
        }

        for (base, limit, aperture) in [
            (
                pseudo::SHARED_BASE,
                pseudo::SHARED_LIMIT,
                launch.lds_aperture,
            ),
            (
                pseudo::PRIVATE_BASE,
                pseudo::PRIVATE_LIMIT,
                launch.scratch_aperture,
            ),
        ] {
            plan.scalars[base.into()..][..2].copy_from_slice(&split(aperture));
            plan.scalars[limit.into()..][..2]
                .copy_from_slice(&split(aperture | u64::from(u32::MAX)));
        }
        Ok(plan)
    }

    /// The workgroups along each axis.
    pub fn groups(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.launch.grid[axis].div_ceil(self.launch.workgroup[axis].into()))
    }

    /// The work-items along each axis of a workgroup. Those at the grid's far edges may be smaller.
    pub fn extent(&self, id: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let full = u32::from(self.launch.workgroup[axis]);
            full.min(self.launch.grid[axis] - id[axis] * full)
        })
    }

    pub fn waves(&self, id: [u32; 3]) -> usize {
        (self.extent(id).iter().product::<u32>() as usize).div_ceil(LANES)
    }

    pub fn lds_rows(&self) -> usize {
        let bytes = self
            .launch
            .group_segment_size
            .next_multiple_of(self.target.lds_granule());
        (bytes as usize).div_ceil(size_of::<Lanes>())
    }

    /// The SGPRs after the user ones: ids, information, and on gfx90a the offset in the scratch ring.
    fn system_sgprs(&self) -> std::ops::Range<usize> {
        let descriptor = &self.descriptor;
        let has_offset = descriptor.rsrc2 & 1 != 0 && !self.target.has_architected_scratch();
        let wanted = descriptor
            .workgroup_ids()
            .into_iter()
            .chain([descriptor.has_workgroup_info(), has_offset]);
        let first = descriptor.user_sgpr_count() as usize;
        first..first + wanted.filter(|wanted| *wanted).count()
    }

    /// The registers that hold something when a wave starts.
    pub fn initialized(&self) -> RegisterSet {
        let system = self.system_sgprs();
        RegisterSet::from_iter([
            File::Scalar.run(0, self.loaded as u8),
            File::Scalar.run(system.start as u8, system.len() as u8),
            File::Vector.run(0, 1),
            Registers::EXEC,
        ])
    }

    /// Makes `wave` the one of this number in workgroup `id`. Its other vector registers and its
    /// private memory keep what an earlier wave left there, as on hardware, or else take `garbage`.
    pub fn start_wave(
        &self,
        wave: &mut Wave,
        id: [u32; 3],
        number: u32,
        garbage: Option<&mut Garbage>,
    ) {
        let descriptor = &self.descriptor;
        wave.scalars = self.scalars;
        wave.mode = descriptor.mode();
        let axes = id.into_iter().zip(self.groups()).rev();
        let group = axes.fold(0u32, |outer, (id, count)| {
            outer.wrapping_mul(count).wrapping_add(id)
        });
        wave.hardware_id = crate::system::hardware_id(group, self.waves(id) as u32, number);
        wave.vectors
            .resize(descriptor.vgprs() as usize, Lanes::ZERO);
        wave.private
            .reset(
                self.launch
                    .private_segment_size
                    .next_multiple_of(if garbage.is_some() {
                        4
                    } else {
                        PRIVATE_GRANULE
                    }),
            );
        if let Some(garbage) = garbage {
            self.soil(wave, garbage);
        }

        // The wave's offset in the scratch ring would follow these, and is 0.
        let ids = id
            .into_iter()
            .zip(descriptor.workgroup_ids())
            .filter_map(|(id, wanted)| wanted.then_some(id));
        let info = u32::from(number == 0) << 31 | number << 20 | self.waves(id) as u32;
        let system = ids.chain(descriptor.has_workgroup_info().then_some(info));
        for (slot, value) in wave.scalars[descriptor.user_sgpr_count() as usize..]
            .iter_mut()
            .zip(system)
        {
            *slot = value;
        }

        let [width, height, depth] = self.extent(id);
        let first = number * LANES as u32;
        let lanes = (width * height * depth - first).min(LANES as u32);
        wave.set_pair(register::EXEC, !0 >> (LANES as u32 - lanes));
        if height * depth == 1 {
            return wave.vectors[0].set_each(|lane| first + lane as u32);
        }
        let wanted = (1 << (10 * descriptor.workitem_dimensions())) - 1;
        let (mut x, mut y, mut z) = (
            first % width,
            first / width % height,
            first / width / height,
        );
        for packed in wave.vectors[0].iter_mut() {
            *packed = (x | y << 10 | z << 20) & wanted;
            x += 1;
            if x == width {
                (x, y) = (0, y + 1);
            }
            if y == height {
                (y, z) = (0, z + 1);
            }
        }
    }

    fn soil(&self, wave: &mut Wave, garbage: &mut Garbage) {
        garbage.fill(&mut wave.vectors);
        let mut rows = [Lanes::ZERO; 2];
        garbage.fill(&mut rows);
        let system = self.system_sgprs();
        let (vcc, m0) = (usize::from(register::VCC), usize::from(register::M0));
        let unset = [
            self.loaded..system.start,
            system.end..register::FLAT_SCRATCH.into(),
            vcc..vcc + 2,
            m0..m0 + 1,
        ];
        for index in unset.into_iter().flatten() {
            wave.scalars[index] = rows[index / LANES][index % LANES];
        }
        wave.set_scc(rows[1][LANES - 1] & 2 != 0);
        wave.private.soil(*garbage);
    }
}

/// Some compilers put a trap or nothing where the code for older firmware would be.
fn loads_for_itself(launch: &Launch, kernel: &Kernel, memory: &mut AddressSpace) -> bool {
    let guest = match &kernel.twin {
        Some(twin) if twin.original_is_absolute => twin.original as u64,
        Some(twin) => launch.kernel_object.wrapping_add_signed(twin.original),
        None => launch.kernel_object,
    };
    let mut first = || {
        let entry = guest.wrapping_add_signed(read_descriptor(guest, memory).ok()?.entry_offset);
        let mut dwords = [0; 2];
        memory.read(entry, &mut dwords, Access::Execute).ok()?;
        Instruction::decode(dwords.map(u32::to_le_bytes).as_flattened(), kernel.target).ok()
    };
    first().is_some_and(|instruction| instruction.name().starts_with("s_load"))
}

fn check(launch: &Launch, target: Target) -> Result<(), String> {
    let Launch {
        workgroup: [x, y, z],
        group_segment_size: lds,
        private_segment_size: private,
        ..
    } = *launch;
    if !(1..=MAX_WORKGROUP).contains(&launch.workgroup.map(u64::from).iter().product()) {
        return Err(format!(
            "its workgroup is {x} x {y} x {z}, but must hold 1 to {MAX_WORKGROUP} work-items"
        ));
    }
    if lds > target.lds_bytes() {
        return Err(format!(
            "it asks for {lds} bytes of LDS, and the limit is {}",
            target.lds_bytes()
        ));
    }
    if private > MAX_PRIVATE {
        return Err(format!(
            "it asks for {private} bytes of private memory, and the limit is {MAX_PRIVATE}"
        ));
    }
    Ok(())
}
