//! How many waves of a kernel a compute unit can hold at once.

use crate::target::Target;

/// What a dispatch asks for. Sizes need not be rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Per lane, ordinary and accumulating together.
    pub vgprs: u32,
    /// With those that hold VCC and its like.
    pub sgprs: u32,
    pub lds_bytes: u32,
    /// In work-items.
    pub workgroup_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupancy {
    /// On one compute unit. With 0, the dispatch cannot run.
    pub workgroups: u32,
    /// On the fullest of its SIMDs.
    pub waves_per_simd: u32,
    /// What keeps a further workgroup out, unless every slot for a wave is taken.
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    WorkgroupSize,
    Vgprs,
    Sgprs,
    Lds,
}

impl Occupancy {
    pub const MAX_WAVES_PER_SIMD: u32 = 8;
    const SIMDS: u32 = 4;
    const SIMD_VGPRS: u32 = 512;
    const SIMD_SGPRS: u32 = 800;

    pub fn of(target: Target, resources: Resources) -> Occupancy {
        let waves = resources.workgroup_size.div_ceil(64).max(1);
        let fit =
            |room: u32, size: u32, granule: u32| room / granule / size.div_ceil(granule).max(1);
        let groups = |waves_per_simd: u32| waves_per_simd * Self::SIMDS / waves;
        let limits = [
            (Limit::WorkgroupSize, groups(Self::MAX_WAVES_PER_SIMD)),
            // It wins a tie, since a compiler takes as many registers as the LDS leaves room for.
            (
                Limit::Lds,
                fit(
                    target.lds_bytes(),
                    resources.lds_bytes,
                    target.lds_granule(),
                ),
            ),
            (
                Limit::Vgprs,
                groups(fit(Self::SIMD_VGPRS, resources.vgprs, 8)),
            ),
            (
                Limit::Sgprs,
                groups(fit(Self::SIMD_SGPRS, resources.sgprs, 1)),
            ),
        ];
        let least = limits.into_iter().min_by_key(|(_, workgroups)| *workgroups);
        let (limit, workgroups) = least.unwrap_or(limits[0]);
        Occupancy {
            workgroups,
            waves_per_simd: (workgroups * waves).div_ceil(Self::SIMDS),
            limit: (workgroups * waves < Self::MAX_WAVES_PER_SIMD * Self::SIMDS).then_some(limit),
        }
    }
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Limit::WorkgroupSize => "workgroup size",
            Limit::Vgprs => "VGPRs",
            Limit::Sgprs => "SGPRs",
            Limit::Lds => "LDS",
        }
    }
}
