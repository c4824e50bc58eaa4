//! Writes one twin: the entry stubs, the copy of the guest with its sites, and the tool's routines.

mod assemble;
pub mod code;
mod copy;
mod frame;
mod hazards;
mod registers;

use wavetap_isa::{Kernel, KernelDescriptor, KernelMetadata, TwinRecord, UserSgpr, WrapperTail};

pub use self::assemble::NOP;
use self::code::Code;
pub use self::frame::{Names, Need, Use};
pub use self::registers::{Demand, Spare};
use self::registers::{Home, Kept, Room};
use crate::analysis::{Image, Program};
use crate::launch::LaunchPlan;
use crate::manifest::{Footprint, Site, Storage, Twin};
use crate::probes;
use crate::refusal::{Reason, Refusal};
use crate::request::Probe;
use crate::safeguard::Safeguard;

pub const ENTRY_ALIGNMENT: usize = 256;
const WAVE32: u16 = 1 << 10;
/// A scalar load's offset reaches twice as far.
const MAX_KERNARG_BYTES: u32 = 1 << 19;

/// How the twin finds the guest's code object.
#[derive(Clone, Copy)]
pub enum Binding {
    /// They are one.
    Relative,
    /// It is loaded here.
    Absolute(u64),
}

pub struct Job<'a> {
    pub image: &'a Image<'a>,
    pub kernel: &'a Kernel<'a>,
    pub note: &'a KernelMetadata,
    pub probe: &'a Probe,
    pub binding: Binding,
    /// Of the twin's code, in the rewritten code object.
    pub address: u64,
    pub variant: u32,
    pub omitted: Option<Safeguard>,
}

/// A twin whose descriptor has no address yet.
pub struct Built {
    /// A multiple of [`ENTRY_ALIGNMENT`] long.
    pub code: Vec<u8>,
    address: u64,
    binding: Binding,
    descriptor: KernelDescriptor,
    record: TwinRecord,
    twin: Twin,
}

/// What a probe writes its sites with.
pub struct Writer<'a> {
    pub code: Code,
    pub program: &'a Program,
    pub descriptor: &'a KernelDescriptor,
    pub sites: Vec<Site>,
    pub skipped_sites: Vec<Site>,
    binding: Binding,
    room: Room,
    kept: Kept,
    kept_count: u8,
    tallies: Vec<Home>,
    storage: Storage,
    in_stub: bool,
}

pub fn rewrite(job: &Job) -> Result<Built, Refusal> {
    let (descriptor, target) = (&job.kernel.descriptor, job.image.object.target);
    let (kernarg_bytes, arguments_end) = wrapper_shape(job)?;
    let entry = job.kernel.entry();
    let preloads = !descriptor.preloaded_arguments().is_empty();
    let entries = [entry, entry.wrapping_add(KernelDescriptor::PRELOAD_ENTRY)];
    let program = Program::new(job.image, &entries[..1 + usize::from(preloads)])?;

    let mut room = Room::new(target, *descriptor, job.note, &program);
    let mut tool = probes::tool(job.probe, &program, target, room.spare())?;
    let demand = tool.demand();
    let tail_offset = arguments_end + demand.zero_bytes();
    let (kept, tallies) = room.settle(demand)?;
    let mut writer = Writer {
        code: Code::new(target, program.blocks.len(), job.omitted),
        program: &program,
        descriptor,
        sites: Vec::new(),
        skipped_sites: Vec::new(),
        binding: job.binding,
        room,
        kept,
        kept_count: 2 + demand.scalars,
        tallies,
        storage: Storage::default(),
        in_stub: false,
    };
    writer.kernel(&mut *tool, tail_offset)?;
    let (layout, log) = tool.finish(&mut writer);

    let Writer {
        mut code,
        room,
        mut storage,
        mut sites,
        mut skipped_sites,
        ..
    } = writer;
    if let Some(error) = code.error {
        return Err(Reason::Internal.because(error.to_string()));
    }
    let tool_registers = room.tool_registers();
    hazards::pad(&mut code, job.image, &program.ops, tool_registers);
    let mut assembly = assemble::assemble(&code, &program.ops, job.address)?;
    while !assembly.bytes.len().is_multiple_of(ENTRY_ALIGNMENT) {
        assembly.bytes.extend(NOP.to_le_bytes());
    }
    assembly
        .pc_map
        .iter_mut()
        .for_each(|run| run.offset += job.address);
    for list in [&mut sites, &mut skipped_sites] {
        list.sort_by_key(|site| site.address);
    }
    storage.tool_registers = tool_registers
        .runs()
        .iter()
        .map(ToString::to_string)
        .collect();
    storage.spills_to_accumulators = tool_registers
        .iter()
        .any(|one| one.file == wavetap_isa::File::Accumulator);
    storage.spills_to_scratch = !room.spill().is_empty();
    if let Kept::Scalars(first) = kept {
        storage.log_sgpr = Some(first);
    }

    let mut twin_descriptor = room.twin_descriptor(|safeguard| code.has(safeguard));
    let wrapper_bytes = tail_offset + WrapperTail::SIZE as u32;
    twin_descriptor.kernarg_size = wrapper_bytes;
    let (before, after) = (Footprint::of(descriptor), Footprint::of(&twin_descriptor));
    let unresolved = program.ops.iter().filter(|op| op.is_unresolved());
    Ok(Built {
        code: assembly.bytes,
        address: job.address,
        binding: job.binding,
        descriptor: twin_descriptor,
        record: TwinRecord {
            variant: job.variant,
            tail_offset,
            tool_registers,
            spill: room.spill(),
            spans: assembly.spans,
            ..TwinRecord::default()
        },
        twin: Twin {
            kernel: job.kernel.name.into(),
            guest_descriptor: job.kernel.descriptor_address,
            launch: LaunchPlan {
                variant: job.variant,
                kernarg_bytes,
                tail_offset,
                wrapper_bytes,
                private_segment_size: after.private_segment_size,
                // A workgroup's waves share four SIMDs.
                max_workgroup_size: (after.waves_per_simd * 4 * 64).min(1024),
                lowers_occupancy: after.waves_per_simd < before.waves_per_simd,
                log,
            },
            before,
            after,
            storage,
            sites,
            skipped_sites,
            unresolved_transfers: unresolved.map(|op| op.address).collect(),
            pc_map: assembly.pc_map,
            descriptor: 0,
            layout,
        },
    })
}

/// The bytes of the guest's arguments, and the end of their part of the wrapper.
fn wrapper_shape(job: &Job) -> Result<(u32, u32), Refusal> {
    let descriptor = &job.kernel.descriptor;
    if descriptor.properties & WAVE32 != 0 {
        return Err(Reason::BadDescriptor.because("its descriptor asks for waves of 32 lanes"));
    }
    if !descriptor
        .user_sgprs()
        .any(|sgpr| sgpr == UserSgpr::KernargPointer)
    {
        return Err(Reason::NoKernargPointer
            .because("it takes no pointer to arguments, so the log's address cannot reach it"));
    }
    // Hand-written kernels leave the descriptor's size at 0.
    let bytes = job.note.kernarg_size.max(descriptor.kernarg_size);
    if bytes > MAX_KERNARG_BYTES {
        return Err(Reason::TooLarge.because(format!(
            "it has {bytes} bytes of arguments, and the limit is {MAX_KERNARG_BYTES}"
        )));
    }
    Ok((
        bytes,
        bytes
            .max(4 * descriptor.preloaded_arguments().end)
            .next_multiple_of(16),
    ))
}

impl Built {
    /// The twin, and the descriptor and record that belong at `address`, padded for the next.
    pub fn place_descriptor(mut self, address: u64) -> Option<(Twin, Vec<u8>)> {
        let distance = i32::try_from(self.address.wrapping_sub(address) as i64).ok()?;
        for span in &mut self.record.spans {
            span.code = span.code.start + distance..span.code.end + distance;
        }
        let guest = self.twin.guest_descriptor;
        (self.record.original, self.record.original_is_absolute) = match self.binding {
            Binding::Relative => (guest.wrapping_sub(address) as i64, false),
            Binding::Absolute(base) => (base.wrapping_add(guest) as i64, true),
        };
        self.descriptor.entry_offset = distance.into();
        self.twin.descriptor = address;
        let mut bytes = self.descriptor.to_bytes().to_vec();
        bytes.extend(
            self.record
                .to_words()
                .into_iter()
                .flat_map(u32::to_le_bytes),
        );
        bytes.resize(bytes.len().next_multiple_of(KernelDescriptor::SIZE), 0);
        Some((self.twin, bytes))
    }
}
