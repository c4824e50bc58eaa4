//! What rocprofv3 calls things, for every format that follows it.

use wavetap_trace::{
    AgentKind, Definitions, Direction, Dispatch, Function, MemoryOperation, domain,
};

/// The kinds of record that share a file and a table of statistics, in the order of the summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Domain {
    Hsa,
    Hip,
    Marker,
    Kernel,
    Copy,
    Scratch,
    Rccl,
    Allocation,
    OpenMp,
    Other,
}

/// In the order of [`Domain`]: its name, and its category.
const DOMAINS: [(&str, &str); 10] = [
    ("HSA_API", "hsa_api"),
    ("HIP_API", "hip_api"),
    ("MARKER_API", "marker_api"),
    ("KERNEL_DISPATCH", "kernel_dispatch"),
    ("MEMORY_COPY", "memory_copy"),
    ("SCRATCH_MEMORY", "scratch_memory"),
    ("RCCL_API", "rccl_api"),
    ("MEMORY_ALLOCATION", "memory_allocation"),
    ("OMPT", "ompt"),
    ("OTHER_API", "other_api"),
];

impl Domain {
    pub const ALL: [Self; 10] = {
        use Domain::*;
        [
            Hsa, Hip, Marker, Kernel, Copy, Scratch, Rccl, Allocation, OpenMp, Other,
        ]
    };

    pub fn name(self) -> &'static str {
        DOMAINS[self as usize].0
    }

    /// Its category in a timeline, and its array in JSON.
    pub fn category(self) -> &'static str {
        DOMAINS[self as usize].1
    }

    /// What names its CSV files.
    pub fn file(self) -> &'static str {
        if self == Self::Kernel {
            "kernel"
        } else {
            self.category()
        }
    }
}

/// A kind of record.
pub struct Kind {
    pub name: &'static str,
    pub id: u64,
    pub domain: Domain,
}

const fn kind(name: &'static str, id: u64, domain: Domain) -> Kind {
    Kind { name, id, domain }
}

pub const KERNEL_DISPATCH: Kind = kind("KERNEL_DISPATCH", 11, Domain::Kernel);
pub const MEMORY_COPY: Kind = kind("MEMORY_COPY", 10, Domain::Copy);
pub const SCRATCH_MEMORY: Kind = kind("SCRATCH_MEMORY", 12, Domain::Scratch);
pub const MEMORY_ALLOCATION: Kind = kind("MEMORY_ALLOCATION", 16, Domain::Allocation);
/// The launch of a graph. rocprofv3's number for it is not known.
pub const HIP_GRAPH: Kind = kind("HIP_GRAPH", 33, Domain::Hip);
/// For an API that a later version added.
pub const OTHER_API: Kind = kind("NONE", 0, Domain::Other);

/// By the trace's domain and the start of the function's name. The first match counts.
#[rustfmt::skip]
const APIS: &[(&str, &str, Kind)] = &[
    (domain::HIP_RUNTIME,   "",              kind("HIP_RUNTIME_API_EXT",   21, Domain::Hip)),
    (domain::HIP_COMPILER,  "",              kind("HIP_COMPILER_API_EXT",  22, Domain::Hip)),
    (domain::HSA_CORE,      "",              kind("HSA_CORE_API",           1, Domain::Hsa)),
    (domain::HSA_AMD,       "",              kind("HSA_AMD_EXT_API",        2, Domain::Hsa)),
    (domain::HSA_IMAGE,     "",              kind("HSA_IMAGE_EXT_API",      3, Domain::Hsa)),
    (domain::HSA_FINALIZER, "",              kind("HSA_FINALIZE_EXT_API",   4, Domain::Hsa)),
    // These formats have no kinds for CUDA, so its calls go where their counterparts do.
    (domain::CUDA_RUNTIME,  "",              kind("HIP_RUNTIME_API_EXT",   21, Domain::Hip)),
    (domain::CUDA_DRIVER,   "",              kind("HSA_CORE_API",           1, Domain::Hsa)),
    (domain::MARKER,        "roctxProfiler", kind("MARKER_CONTROL_API",     8, Domain::Marker)),
    (domain::MARKER,        "roctxName",     kind("MARKER_NAME_API",        9, Domain::Marker)),
    (domain::MARKER,        "",              kind("MARKER_CORE_RANGE_API", 32, Domain::Marker)),
    (domain::RCCL,          "",              kind("RCCL_API",              14, Domain::Rccl)),
    (domain::OPENMP,        "",              kind("OMPT",                  15, Domain::OpenMp)),
];

pub fn call_kind(function: &Function) -> &'static Kind {
    let api = APIS
        .iter()
        .find(|(domain, start, _)| *domain == function.domain && function.name.starts_with(start));
    api.map_or(&OTHER_API, |(.., kind)| kind)
}

pub const ALLOCATION_OPERATIONS: [&str; 5] = [
    "MEMORY_ALLOCATION_NONE",
    "MEMORY_ALLOCATION_ALLOCATE",
    "MEMORY_ALLOCATION_VMEM_ALLOCATE",
    "MEMORY_ALLOCATION_FREE",
    "MEMORY_ALLOCATION_VMEM_FREE",
];
pub const SCRATCH_OPERATIONS: [&str; 4] = [
    "SCRATCH_MEMORY_NONE",
    "SCRATCH_MEMORY_ALLOC",
    "SCRATCH_MEMORY_FREE",
    "SCRATCH_MEMORY_ASYNC_RECLAIM",
];

/// Its kind, and its number and name within that.
pub fn memory_operation(operation: MemoryOperation) -> (&'static Kind, usize, &'static str) {
    let plain = |number| (&MEMORY_ALLOCATION, number, ALLOCATION_OPERATIONS[number]);
    let scratch = |number| (&SCRATCH_MEMORY, number, SCRATCH_OPERATIONS[number]);
    match operation {
        MemoryOperation::Unknown => plain(0),
        MemoryOperation::Allocate => plain(1),
        MemoryOperation::VirtualAllocate => plain(2),
        MemoryOperation::Free => plain(3),
        MemoryOperation::VirtualFree => plain(4),
        MemoryOperation::ScratchAllocate => scratch(1),
        MemoryOperation::ScratchFree => scratch(2),
        MemoryOperation::ScratchReclaim => scratch(3),
    }
}

/// Indexed by [`copy_operation`]. The last is ours: rocprofv3 records no fills.
pub const COPY_OPERATIONS: [&str; 6] = [
    "MEMORY_COPY_NONE",
    "MEMORY_COPY_HOST_TO_HOST",
    "MEMORY_COPY_HOST_TO_DEVICE",
    "MEMORY_COPY_DEVICE_TO_HOST",
    "MEMORY_COPY_DEVICE_TO_DEVICE",
    "MEMORY_COPY_FILL",
];

pub fn copy_operation(direction: Direction) -> usize {
    match direction {
        Direction::Unknown => 0,
        Direction::HostToHost => 1,
        Direction::HostToDevice => 2,
        Direction::DeviceToHost => 3,
        Direction::DeviceToDevice => 4,
        Direction::Fill => 5,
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

/// Each is filled from the agent's property of the same name in lower case.
pub const AGENT_PROPERTIES: &str = "\
    Cpu_Cores_Count Simd_Count Cpu_Core_Id_Base Simd_Id_Base Max_Waves_Per_Simd Lds_Size_In_Kb \
    Gds_Size_In_Kb Num_Gws Wave_Front_Size Num_Xcc Cu_Count Array_Count Num_Shader_Banks \
    Simd_Arrays_Per_Engine Cu_Per_Simd_Array Simd_Per_Cu Max_Slots_Scratch_Cu Gfx_Target_Version \
    Vendor_Id Device_Id Location_Id Domain Drm_Render_Minor Num_Sdma_Engines Num_Sdma_Xgmi_Engines \
    Num_Sdma_Queues_Per_Engine Num_Cp_Queues Max_Engine_Clk_Ccompute Max_Engine_Clk_Fcompute \
    Sdma_Fw_Version Fw_Version Capability Cu_Per_Engine Max_Waves_Per_Cu Family_Id \
    Workgroup_Max_Size Grid_Max_Size Local_Mem_Size Hive_Id Gpu_Id Workgroup_Max_Dim_X \
    Workgroup_Max_Dim_Y Workgroup_Max_Dim_Z Grid_Max_Dim_X Grid_Max_Dim_Y Grid_Max_Dim_Z";

/// Ends a simulated agent's product name in CSV, which has no column for that.
pub const SIMULATED: &str = " (simulated)";

pub fn agent_type(kind: AgentKind) -> &'static str {
    match kind {
        AgentKind::Cpu => "CPU",
        AgentKind::Gpu => "GPU",
        AgentKind::Other => "UNK",
    }
}

/// The work-items of a grid or a workgroup.
pub fn volume(sides: [u32; 3]) -> u64 {
    sides
        .map(u64::from)
        .into_iter()
        .fold(1, u64::saturating_mul)
}

/// A demangled name without its type, scope, template arguments and parameters. A name that
/// has none of the last two is not C++'s, and stays whole.
pub fn truncated(name: &str) -> &str {
    if !name.ends_with([')', '>', ']']) {
        return name;
    }
    let (mut depth, mut end) = (0usize, None);
    for (at, byte) in name.bytes().enumerate().rev() {
        match (byte, end) {
            (b' ' | b':' | b'*' | b'&' | b')' | b'>', Some(end)) => return &name[at + 1..end],
            (b')' | b'>' | b']', None) => depth += 1,
            (b'(' | b'<' | b'[', None) => depth = depth.saturating_sub(1),
            (b' ', None) => {}
            (_, None) if depth == 0 => end = Some(at + 1),
            _ => {}
        }
    }
    &name[..end.unwrap_or(name.len())]
}
