//! Tells the user which of the chosen sources a CUDA process lacks.

use wavetap_wire::Sources;

use crate::session::Session;

/// What is AMD's alone, and the source that has it asked for in passing.
#[rustfmt::skip]
const REFUSED: &[(Sources, Sources, &str)] = &[
    (Sources::HIP_COMPILER,  Sources::HIP_RUNTIME, "--hip-compiler-trace: CUPTI does not report the calls that the compiler adds"),
    (Sources::HSA_AMD,       Sources::HSA_CORE,    "--hsa-amd-trace: those are calls of AMD's runtime"),
    (Sources::HSA_IMAGE,     Sources::HSA_CORE,    "--hsa-image-trace: those are calls of AMD's runtime"),
    (Sources::HSA_FINALIZER, Sources::HSA_CORE,    "--hsa-finalizer-trace: those are calls of AMD's runtime"),
    (Sources::SCRATCH,       Sources::OPENMP,      "--scratch-memory-trace: only AMD's runtime reports scratch memory"),
    (Sources::RCCL,          Sources::OPENMP,      "--rccl-trace: RCCL is AMD's; NCCL shows through its NVTX ranges and its kernels"),
    (Sources::PROBES,        Sources::NONE,        "--probe or --pmc: they rewrite the machine code of AMD's GPUs"),
];

pub fn tell(session: &Session) {
    let sources = session.settings.sources;
    for (source, wider, why) in REFUSED {
        if sources.has_any(*source) && !sources.has_any(*wider) {
            session.note(&format!("a CUDA process has no {why}"));
        }
    }
    if sources.has_any(Sources::ARGUMENTS) {
        session.note("CUDA calls are recorded with their results, but not their arguments");
    }
}
