//! What to record, and how.

use std::collections::BTreeSet;
use std::sync::Arc;

use wavetap_trace::domain;
use wavetap_wire::{Selection, Sources};

/// Start from [`Options::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub sources: BTreeSet<Source>,
    pub selection: Selection,
    pub when_full: WhenFull,
    /// It needs [`Source::Kernels`].
    pub probing: Option<Arc<crate::Probing>>,
    /// Stamp with the system's clock call even where the faster time stamp counter seems fit.
    pub avoid_tsc: bool,
    /// Attach even to a process whose seccomp filter cannot be read. Such a filter can kill it.
    pub allow_unchecked_seccomp: bool,
}

impl Options {
    pub fn new(sources: impl IntoIterator<Item = Source>, when_full: WhenFull) -> Self {
        Self {
            sources: sources.into_iter().collect(),
            selection: Selection::default(),
            when_full,
            probing: None,
            avoid_tsc: false,
            allow_unchecked_seccomp: false,
        }
    }
}

/// What a thread does when it makes records faster than the recorder takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Wait,
    /// Drop the record, and count it.
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    HipRuntime,
    HipCompiler,
    HsaCore,
    HsaAmd,
    Kernels,
    Copies,
    HsaImage,
    HsaFinalizer,
    Allocations,
    Scratch,
    Markers,
    Kokkos,
    Rccl,
    Mpi,
    OpenMp,
    /// Narrows [`Source::OpenMp`] to the parts that are named so.
    OnlyOpenMp(crate::OpenMpPart),
    /// The arguments and results of whichever calls are recorded.
    Arguments,
    /// The call stack of whichever launches, copies and waits are recorded.
    Stacks,
}

/// Each source's bit for the agent, and its name in a trace: for calls, their domain.
#[rustfmt::skip]
const SOURCES: &[(Source, Sources, &str)] = &[
    (
        Source::HipRuntime,
        Sources::HIP_RUNTIME,
        domain::HIP_RUNTIME,
    ),
    (Source::HipCompiler, Sources::HIP_COMPILER, domain::HIP_COMPILER),
    (Source::HsaCore, Sources::HSA_CORE, domain::HSA_CORE),
    (Source::HsaAmd, Sources::HSA_AMD, domain::HSA_AMD),
    (Source::Kernels, Sources::KERNELS, "kernel"),
    (Source::Copies, Sources::COPIES, "memory-copy"),
    (Source::HsaImage, Sources::HSA_IMAGE, domain::HSA_IMAGE),
    (Source::HsaFinalizer, Sources::HSA_FINALIZER, domain::HSA_FINALIZER),
    (Source::Allocations, Sources::ALLOCATIONS, "memory-allocation"),
    (Source::Scratch, Sources::SCRATCH, "scratch-memory"),
    (Source::Markers, Sources::MARKERS, domain::MARKER),
    (Source::Kokkos, Sources::KOKKOS, "kokkos"),
    (Source::Rccl, Sources::RCCL, domain::RCCL),
    (Source::Mpi, Sources::MPI, domain::MPI),
    (Source::OpenMp, Sources::OPENMP, domain::OPENMP),
    (Source::Arguments, Sources::ARGUMENTS, "argument"),
    (Source::Stacks, Sources::STACKS, "stack"),
];

impl Options {
    fn chosen(&self) -> impl Iterator<Item = &(Source, Sources, &'static str)> {
        SOURCES
            .iter()
            .filter(|(source, ..)| self.sources.contains(source))
    }

    pub(crate) fn bits(&self) -> Sources {
        let probes = self
            .probing
            .as_ref()
            .map_or(Sources::NONE, |_| Sources::PROBES);
        self.chosen().fold(
            crate::openmp::bits(&self.sources).with(probes),
            |bits, &(_, bit, _)| bits.with(bit),
        )
    }

    pub(crate) fn option_names(&self) -> Vec<String> {
        self.chosen()
            .map(|(.., name)| format!("{name}-trace"))
            .collect()
    }
}

pub(crate) fn domain_of(bit: Sources) -> Option<&'static str> {
    if bit.has_any(Sources::CUDA) {
        return Some(match bit {
            _ if bit.has_any(Sources::MARKERS) => domain::MARKER,
            _ if bit.has_any(Sources::HSA_CORE) => domain::CUDA_DRIVER,
            _ => domain::CUDA_RUNTIME,
        });
    }
    let bit = if bit == Sources::KOKKOS {
        Sources::MARKERS
    } else {
        bit
    };
    SOURCES
        .iter()
        .find(|&&(_, known, _)| known == bit)
        .map(|&(.., name)| name)
}
