//! What a tool asks for.

use wavetap_recorder as recorder;

use super::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Calls of `hip*` functions.
    HipRuntime,
    /// Calls of the `__hip*` functions that the compiler adds.
    HipCompiler,
    /// Calls of the standard `hsa_*` functions.
    HsaCore,
    /// Calls of `hsa_amd_*` functions.
    HsaAmd,
    Kernels,
    Copies,
    /// Calls of `hsa_ext_image_*` and `hsa_ext_sampler_*` functions.
    HsaImage,
    /// Calls of `hsa_ext_program_*` functions.
    HsaFinalizer,
    Allocations,
    Scratch,
    /// ROCTx markers and ranges. The program's pause and resume are then obeyed.
    Markers,
    /// Kokkos regions and kernels, as markers. Only for a launch.
    Kokkos,
    /// Calls of RCCL's functions.
    Rccl,
    OpenMp,
}

/// What the program's threads do when they make records faster than the tool reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    Wait,
    /// Drop records, and report how many.
    Drop,
}

#[derive(Clone, Debug)]
pub struct Options {
    sources: Vec<Source>,
    when_full: Option<WhenFull>,
    pub(super) children: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            sources: vec![Source::HipRuntime, Source::Kernels, Source::Copies],
            when_full: None,
            children: true,
        }
    }
}

impl Options {
    /// HIP runtime calls, kernels and copies, of the process and its descendants.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records these and nothing else.
    #[must_use]
    pub fn sources(self, sources: impl IntoIterator<Item = Source>) -> Self {
        Self {
            sources: sources.into_iter().collect(),
            ..self
        }
    }

    /// By default an attached program drops, and a launched one waits.
    #[must_use]
    pub fn when_full(self, action: WhenFull) -> Self {
        Self {
            when_full: Some(action),
            ..self
        }
    }

    /// Whether an attach also takes descendants that use ROCm, present and future. A launch always does.
    #[must_use]
    pub fn children(self, children: bool) -> Self {
        Self { children, ..self }
    }

    pub(super) fn for_recorder(&self, by_default: WhenFull) -> Result<recorder::Options, Error> {
        if self.sources.is_empty() {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "the options leave nothing to record\nhelp: name a source",
            ));
        }
        let sources = self.sources.iter().map(|source| match source {
            Source::HipRuntime => recorder::Source::HipRuntime,
            Source::HipCompiler => recorder::Source::HipCompiler,
            Source::HsaCore => recorder::Source::HsaCore,
            Source::HsaAmd => recorder::Source::HsaAmd,
            Source::Kernels => recorder::Source::Kernels,
            Source::Copies => recorder::Source::Copies,
            Source::HsaImage => recorder::Source::HsaImage,
            Source::HsaFinalizer => recorder::Source::HsaFinalizer,
            Source::Allocations => recorder::Source::Allocations,
            Source::Scratch => recorder::Source::Scratch,
            Source::Markers => recorder::Source::Markers,
            Source::Kokkos => recorder::Source::Kokkos,
            Source::Rccl => recorder::Source::Rccl,
            Source::OpenMp => recorder::Source::OpenMp,
        });
        let when_full = match self.when_full.unwrap_or(by_default) {
            WhenFull::Wait => recorder::WhenFull::Wait,
            WhenFull::Drop => recorder::WhenFull::Drop,
        };
        Ok(recorder::Options::new(sources, when_full))
    }
}
