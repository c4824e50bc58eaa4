//! Traces in other tools' formats, each written in bounded memory. It knows no ring and no runtime.

pub mod chrome;
pub mod csv;
mod json;
mod lanes;
pub mod legacy;
mod names;
mod numbers;
mod options;
pub mod pftrace;
mod sorter;
mod source;
mod stash;
mod stats;
pub mod summary;
mod timeline;
mod view;

use std::io;
use std::path::{Path, PathBuf};

pub use options::{AgentIndex, ExportOptions, KernelNames};
pub use source::Source;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Read(#[from] wavetap_trace::ReadError),
    #[error(
        "cannot export from {path:?}: an export reads its trace more than once, which a pipe or \
         device does not allow\nhelp: save the trace to a file first"
    )]
    NotAFile { path: PathBuf },
    #[error(
        "cannot write {path:?}: {cause}\n\
         help: export to a folder that you can write to and that has room; the trace is unchanged"
    )]
    Write { path: PathBuf, cause: io::Error },
}

impl ExportError {
    /// For `map_err`, on writing to `path`.
    fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write {
            path: path.into(),
            cause,
        }
    }
}
