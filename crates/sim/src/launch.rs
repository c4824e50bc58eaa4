//! What hardware does between a dispatch packet and a wave's first instruction.

use wavetap_isa::{KernelDescriptor, UserSgpr, register};

use crate::fault::{Access, FaultKind};
use crate::lanes::{LANES, Lanes, split};
use crate::memory::{AddressSpace, SCRATCH_DESCRIPTOR};
use crate::wave::{Wave, pseudo};

const MAX_WORKGROUP: u64 = 1024;
const MAX_LDS: u32 = 64 << 10;
/// Bytes for each work-item. The scratch ring's size field holds no more.
const MAX_PRIVATE: u32 = 128 << 10;
/// Hardware hands out LDS, and each lane's private memory, in steps of these sizes.
const LDS_GRANULE: u32 = 512;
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
}

/// A launch that has been checked, with what all its waves start from.
pub struct Plan {
    launch: Launch,
    pub descriptor: KernelDescriptor,
    /// The address of the kernel's symbol.
    pub entry: u64,
    /// The address of the first instruction to run.
    pub start: u64,
    scalars: [u32; 256],
}

impl Plan {
    pub fn new(launch: &Launch, memory: &mut AddressSpace) -> Result<Plan, FaultKind> {
        check(launch).map_err(|reason| FaultKind::Launch { reason })?;
        let mut dwords = [0; KernelDescriptor::SIZE / 4];
        memory.read(launch.kernel_object, &mut dwords, Access::Read)?;
        let descriptor = KernelDescriptor::parse(&std::array::from_fn(|byte| {
            dwords[byte / 4].to_le_bytes()[byte % 4]
        }));
        if descriptor.entry_offset == 0 {
            let reason = format!(
                "there is no kernel descriptor at {:#x}",
                launch.kernel_object
            );
            return Err(FaultKind::Launch { reason });
        }
        let entry = launch
            .kernel_object
            .wrapping_add_signed(descriptor.entry_offset);
        let mut plan = Plan {
            launch: *launch,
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
        if !preloaded.is_empty() {
            let end = next + preloaded.len();
            if end > descriptor.user_sgpr_count() as usize {
                let reason = "it preloads more arguments than its user SGPRs hold".to_owned();
                return Err(FaultKind::Launch { reason });
            }
            let address = launch
                .kernarg_address
                .wrapping_add(4 * u64::from(preloaded.start));
            memory.read(address, &mut plan.scalars[next..end], Access::Read)?;
            plan.start = entry.wrapping_add(KernelDescriptor::PRELOAD_ENTRY);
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
        self.launch.group_segment_size.next_multiple_of(LDS_GRANULE) as usize / size_of::<Lanes>()
    }

    /// Makes `wave` the one of this number in workgroup `id`. Its other vector registers and its
    /// private memory keep what an earlier wave left there, as on hardware.
    pub fn start_wave(&self, wave: &mut Wave, id: [u32; 3], number: u32) {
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
        wave.private.reset(
            self.launch
                .private_segment_size
                .next_multiple_of(PRIVATE_GRANULE),
        );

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
}

fn check(launch: &Launch) -> Result<(), String> {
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
    if lds > MAX_LDS {
        return Err(format!(
            "it asks for {lds} bytes of LDS, and the limit is {MAX_LDS}"
        ));
    }
    if private > MAX_PRIVATE {
        return Err(format!(
            "it asks for {private} bytes of private memory, and the limit is {MAX_PRIVATE}"
        ));
    }
    Ok(())
}
