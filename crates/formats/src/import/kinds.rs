//! What upstream's names for kinds and operations mean in our model.

use wavetap_trace::{AgentKind, Direction, MemoryOperation, Shape, domain};

/// By the kind's name without `_EXT`.
const APIS: &[(&str, &str)] = &[
    ("HIP_RUNTIME_API", domain::HIP_RUNTIME),
    ("HIP_COMPILER_API", domain::HIP_COMPILER),
    ("HSA_CORE_API", domain::HSA_CORE),
    ("HSA_AMD_EXT_API", domain::HSA_AMD),
    ("HSA_IMAGE_EXT_API", domain::HSA_IMAGE),
    ("HSA_FINALIZE_EXT_API", domain::HSA_FINALIZER),
    ("MARKER_CORE_API", domain::MARKER),
    ("MARKER_CORE_RANGE_API", domain::MARKER),
    ("MARKER_CONTROL_API", domain::MARKER),
    ("MARKER_NAME_API", domain::MARKER),
    ("RCCL_API", domain::RCCL),
    ("OMPT", domain::OPENMP),
    ("ROCDECODE_API", "rocdecode"),
    ("ROCJPEG_API", "rocjpeg"),
    ("ROCSHMEM_API", "rocshmem"),
    ("HIPFILE_API", "hipfile"),
];

pub const MARK: &str = "roctxMarkA";
const THREAD_RANGE: &str = "roctxThreadRangeA";
pub const PROCESS_RANGE: &str = "roctxProcessRangeA";

/// The domain of a kind of call.
pub fn api(kind: &str) -> Option<&'static str> {
    let kind = kind.strip_suffix("_EXT").unwrap_or(kind);
    let found = APIS.iter().find(|(name, _)| *name == kind);
    found.map(|&(_, domain)| domain)
}

/// Whether records of the kind are marks and ranges, rather than calls that control or name.
pub fn has_messages(kind: &str) -> bool {
    kind.starts_with("MARKER_CORE")
}

/// The function and shape of an operation that is a span in our model.
pub fn span<'a>(api: &str, operation: &'a str) -> Option<(&'a str, Shape)> {
    match (api, operation) {
        (domain::MARKER, MARK) => Some((MARK, Shape::Instant)),
        (domain::MARKER, THREAD_RANGE | "roctxRangePushA") => Some((THREAD_RANGE, Shape::Nested)),
        (domain::MARKER, PROCESS_RANGE | "roctxRangeStartA") => Some((PROCESS_RANGE, Shape::Free)),
        (domain::MARKER, _) if operation.starts_with("roctx") => None,
        (domain::MARKER | domain::OPENMP, _) => Some((operation, Shape::Free)),
        _ => None,
    }
}

/// From `MEMORY_COPY_HOST_TO_DEVICE`, `HOST_TO_DEVICE` or `CopyHostToDevice`.
pub fn direction(name: &str) -> Direction {
    const DIRECTIONS: [(&str, Direction); 5] = [
        ("hosttohost", Direction::HostToHost),
        ("hosttodevice", Direction::HostToDevice),
        ("devicetohost", Direction::DeviceToHost),
        ("devicetodevice", Direction::DeviceToDevice),
        ("fill", Direction::Fill),
    ];
    let name = plain(name);
    let found = DIRECTIONS.iter().find(|(word, _)| name.contains(word));
    found.map_or(Direction::Unknown, |&(_, direction)| direction)
}

/// From any spelling of the operation, with whatever tells its level.
pub fn memory_operation(name: &str) -> MemoryOperation {
    let name = plain(name).replace("memoryallocation", "");
    let has = |word| name.contains(word);
    let virtual_memory = has("vmem") || has("virtual");
    match (has("scratch"), virtual_memory, has("free"), has("alloc")) {
        (true, ..) if has("reclaim") => MemoryOperation::ScratchReclaim,
        (true, _, true, _) => MemoryOperation::ScratchFree,
        (true, _, _, true) => MemoryOperation::ScratchAllocate,
        (_, true, true, _) => MemoryOperation::VirtualFree,
        (_, true, _, true) => MemoryOperation::VirtualAllocate,
        (_, _, true, _) => MemoryOperation::Free,
        (_, _, _, true) => MemoryOperation::Allocate,
        _ => MemoryOperation::Unknown,
    }
}

pub fn agent_kind(name: &str) -> AgentKind {
    match &*plain(name) {
        "cpu" => AgentKind::Cpu,
        "gpu" => AgentKind::Gpu,
        _ => AgentKind::Other,
    }
}

/// Only its letters and digits, in lower case.
pub fn plain(name: &str) -> String {
    let kept = name.chars().filter(char::is_ascii_alphanumeric);
    kept.map(|c| c.to_ascii_lowercase()).collect()
}
