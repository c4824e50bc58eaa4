//! How full a kernel can keep a compute unit.

use wavetap_analysis::Launch;
use wavetap_isa::{Occupancy, Resources};
use wavetap_trace::Agent;

/// The waves that fit as a part of the most that a SIMD holds, and what keeps it below 1. Gives
/// `None` for an architecture that we do not know, or an import that lacks the kernel's registers.
pub fn of(gpu: &Agent, launch: Launch) -> Option<(f64, Option<String>)> {
    let resources = Resources {
        vgprs: (launch.vector_registers).saturating_add(launch.accumulation_registers),
        sgprs: launch.scalar_registers,
        lds_bytes: launch.lds,
        workgroup_size: launch.workgroup_size,
    };
    if resources.vgprs == 0 || resources.workgroup_size == 0 {
        return None;
    }
    let occupancy = Occupancy::of(gpu.name.parse().ok()?, resources);
    let share = f64::from(occupancy.waves_per_simd) / f64::from(Occupancy::MAX_WAVES_PER_SIMD);
    (occupancy.workgroups > 0).then(|| (share, occupancy.limit.map(|limit| limit.name().into())))
}
