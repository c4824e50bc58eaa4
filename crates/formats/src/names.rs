//! What rocprofv3 calls things, for every format that follows it.

use wavetap_trace::{Definitions, Direction, Dispatch, FunctionId, domain};

/// A kind of record.
pub struct Kind {
    pub name: &'static str,
    pub id: u64,
    /// The Perfetto category, which also names the kind's CSV file if it is an API.
    pub category: &'static str,
}

const fn kind(name: &'static str, id: u64, category: &'static str) -> Kind {
    Kind { name, id, category }
}

pub const KERNEL_DISPATCH: Kind = kind("KERNEL_DISPATCH", 11, "kernel_dispatch");
pub const MEMORY_COPY: Kind = kind("MEMORY_COPY", 10, "memory_copy");
pub const HIP_CATEGORY: &str = "hip_api";
const OTHER_API: Kind = kind("NONE", 0, "other_api");

const APIS: &[(&str, Kind)] = &[
    (
        domain::HIP_RUNTIME,
        kind("HIP_RUNTIME_API_EXT", 21, HIP_CATEGORY),
    ),
    (
        domain::HIP_COMPILER,
        kind("HIP_COMPILER_API_EXT", 22, HIP_CATEGORY),
    ),
    (domain::HSA_CORE, kind("HSA_CORE_API", 1, "hsa_api")),
    (domain::HSA_AMD, kind("HSA_AMD_EXT_API", 2, "hsa_api")),
];

/// The kind of a function's calls. There is one too for an API that a later version added, and for
/// a function whose definition a damaged trace has lost.
pub fn call_kind(definitions: &Definitions, id: FunctionId) -> &'static Kind {
    let domain = definitions
        .function(id)
        .map(|function| function.domain.as_str());
    let api = APIS.iter().find(|(name, _)| Some(*name) == domain);
    api.map_or(&OTHER_API, |(_, kind)| kind)
}

/// Indexed by [`copy_operation`].
pub const COPY_OPERATIONS: [&str; 5] = [
    "MEMORY_COPY_NONE",
    "MEMORY_COPY_HOST_TO_HOST",
    "MEMORY_COPY_HOST_TO_DEVICE",
    "MEMORY_COPY_DEVICE_TO_HOST",
    "MEMORY_COPY_DEVICE_TO_DEVICE",
];

pub fn copy_operation(direction: Direction) -> usize {
    match direction {
        Direction::Unknown | Direction::Fill => 0,
        Direction::HostToHost => 1,
        Direction::HostToDevice => 2,
        Direction::DeviceToHost => 3,
        Direction::DeviceToDevice => 4,
    }
}

/// The names of [`resources`].
pub const RESOURCES: [&str; 5] = [
    "LDS_Block_Size",
    "Scratch_Size",
    "VGPR_Count",
    "Accum_VGPR_Count",
    "SGPR_Count",
];

/// What a dispatch uses. As in rocprofv3, the LDS is the kernel's static size in whole blocks.
pub fn resources(definitions: &Definitions, dispatch: &Dispatch) -> [u64; 5] {
    const LDS_BLOCK: u64 = 512;
    let kernel = definitions.kernel(dispatch.origin.process, dispatch.kernel);
    let [lds, vector, accumulation, scalar] = kernel.map_or([0; 4], |k| {
        [
            k.static_lds,
            k.vector_registers,
            k.accumulation_registers,
            k.scalar_registers,
        ]
        .map(u64::from)
    });
    [
        lds.next_multiple_of(LDS_BLOCK),
        dispatch.scratch.into(),
        vector,
        accumulation,
        scalar,
    ]
}
