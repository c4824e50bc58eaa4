//! The switches that say what to record. Their names and meanings are rocprofv3's.

use std::collections::BTreeSet;

use wavetap_recorder::OpenMpPart;
use wavetap_recorder::Source::{self, *};

pub struct Switch {
    pub long: &'static str,
    pub short: Option<char>,
    /// What sets it for ROCAttach. Each source has one switch of its own, and those have one.
    pub variable: Option<&'static str>,
    pub sources: &'static [Source],
    pub help: &'static str,
}

/// From the widest to the narrowest, so that a narrower flag overrides a wider one.
#[rustfmt::skip]
pub const SWITCHES: &[Switch] = &[
    Switch { long: "sys-trace", short: Some('s'), variable: None, sources: &[HipRuntime, HipCompiler, HsaCore, HsaAmd, HsaImage, HsaFinalizer, Kernels, Copies, Allocations, Scratch, Markers, Rccl, OpenMp], help: "Everything: all HIP, HSA and RCCL calls, markers, OpenMP, kernels, copies and allocations" },
    Switch { long: "runtime-trace", short: Some('r'), variable: None, sources: BY_DEFAULT, help: "HIP runtime and RCCL calls, markers, OpenMP, kernels, copies and allocations (the default of record and of any attach)" },
    Switch { long: "hip-trace", short: None, variable: None, sources: &[HipRuntime, HipCompiler], help: "All HIP calls, without kernels and copies" },
    Switch { long: "hsa-trace", short: None, variable: None, sources: &[HsaCore, HsaAmd, HsaImage, HsaFinalizer], help: "All HSA calls, without kernels and copies" },
    Switch { long: "kokkos-trace", short: None, variable: None, sources: &[Kokkos, Markers], help: "Kokkos regions and kernels, with markers and --kernel-rename (not when attaching)" },
    Switch { long: GRAPHS, short: None, variable: Some("ROCPROF_HIP_GRAPH_TRACE"), sources: &[HipRuntime, Kernels], help: "A record of each graph launch in JSON and rocpd, with the HIP runtime calls and kernels that it is made from" },
    Switch { long: "marker-trace", short: None, variable: Some("ROCPROF_MARKER_API_TRACE"), sources: &[Markers], help: "ROCTx markers and ranges, and its pause and resume" },
    Switch { long: "rccl-trace", short: None, variable: Some("ROCPROF_RCCL_API_TRACE"), sources: &[Rccl], help: "RCCL calls, with their arguments and sizes" },
    Switch { long: "kernel-trace", short: None, variable: Some("ROCPROF_KERNEL_TRACE"), sources: &[Kernels], help: "Kernel dispatches" },
    Switch { long: "memory-copy-trace", short: None, variable: Some("ROCPROF_MEMORY_COPY_TRACE"), sources: &[Copies], help: "Memory copies and fills" },
    Switch { long: "memory-allocation-trace", short: None, variable: Some("ROCPROF_MEMORY_ALLOCATION_TRACE"), sources: &[Allocations], help: "Allocations and frees" },
    Switch { long: "scratch-memory-trace", short: None, variable: Some("ROCPROF_SCRATCH_MEMORY_TRACE"), sources: &[Scratch], help: "The scratch memory that the runtime gives to queues" },
    Switch { long: "hip-runtime-trace", short: None, variable: Some("ROCPROF_HIP_RUNTIME_API_TRACE"), sources: &[HipRuntime], help: "Calls of hip* functions" },
    Switch { long: "hip-compiler-trace", short: None, variable: Some("ROCPROF_HIP_COMPILER_API_TRACE"), sources: &[HipCompiler], help: "Calls of the __hip* functions that the compiler adds" },
    Switch { long: "hsa-core-trace", short: None, variable: Some("ROCPROF_HSA_CORE_API_TRACE"), sources: &[HsaCore], help: "Calls of the standard hsa_* functions" },
    Switch { long: "hsa-amd-trace", short: None, variable: Some("ROCPROF_HSA_AMD_EXT_API_TRACE"), sources: &[HsaAmd], help: "Calls of hsa_amd_* functions" },
    Switch { long: "hsa-image-trace", short: None, variable: Some("ROCPROF_HSA_IMAGE_EXT_API_TRACE"), sources: &[HsaImage], help: "Calls of hsa_ext_image_* and hsa_ext_sampler_* functions" },
    Switch { long: "hsa-finalizer-trace", short: None, variable: Some("ROCPROF_HSA_FINALIZER_EXT_API_TRACE"), sources: &[HsaFinalizer], help: "Calls of hsa_ext_program_* functions" },
    Switch { long: OPENMP, short: None, variable: Some("ROCPROF_OMPT_TRACE"), sources: &[OpenMp], help: "OpenMP constructs: all, or any of thread parallel task sync mutex target device error" },
    Switch { long: "call-arguments", short: None, variable: Some("ROCPROF_CALL_ARGUMENTS"), sources: &[Arguments], help: "The arguments and result of each recorded call" },
    Switch { long: "stacks", short: None, variable: Some("ROCPROF_CALL_STACKS"), sources: &[Stacks], help: "The native and Python call stack of each recorded launch, copy and synchronization" },
];

pub const BY_DEFAULT: &[Source] = &[
    HipRuntime,
    Kernels,
    Copies,
    Allocations,
    Scratch,
    Markers,
    Rccl,
    OpenMp,
];

/// `value` says how each switch was set, if it was.
pub fn choose(value: impl Fn(&Switch) -> Option<bool>) -> BTreeSet<Source> {
    let set: Vec<_> = SWITCHES
        .iter()
        .filter_map(|switch| Some((switch, value(switch)?)))
        // Graph launches are made from other records, which stay without them.
        .filter(|&(switch, on)| on || switch.long != GRAPHS)
        .collect();
    let mut sources = BTreeSet::new();
    // Arguments and stacks add to whatever else is recorded, and so do not displace the default.
    if !set
        .iter()
        .any(|&(switch, on)| on && !matches!(switch.sources, [Arguments | Stacks]))
    {
        sources.extend(BY_DEFAULT);
    }
    for (switch, on) in set {
        if on {
            sources.extend(switch.sources);
        } else {
            sources.retain(|source| !switch.sources.contains(source));
        }
    }
    sources
}

pub const GRAPHS: &str = "hip-graph-trace";

/// The one switch that takes words in place of a BOOL.
pub const OPENMP: &str = "ompt-trace";
/// What holds those words for ROCAttach.
pub const OPENMP_VARIABLE: &str = "ROCPROF_OMPT_TRACE_OPERATIONS";

/// What to add to the sources to narrow OpenMP to `words`.
pub fn openmp_parts<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Vec<Source>, String> {
    let mut parts = Vec::new();
    for word in words {
        let named = OpenMpPart::all().filter(|part| {
            [part.name(), "all"]
                .iter()
                .any(|name| word.eq_ignore_ascii_case(name))
        });
        let named: Vec<_> = named.map(OnlyOpenMp).collect();
        if named.is_empty() {
            let names = Vec::from_iter(OpenMpPart::all().map(OpenMpPart::name)).join(" ");
            return Err(format!(
                "{word:?} is no kind of OpenMP event\nhelp: name any of these, with spaces between them: all {names}"
            ));
        }
        parts.extend(named);
    }
    Ok(parts)
}
