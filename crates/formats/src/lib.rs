//! Traces in other tools' formats, each written in bounded memory. It knows no ring and no runtime.

pub mod chrome;
pub mod csv;
mod import;
pub mod json;
mod lanes;
pub mod legacy;
mod names;
mod numbers;
mod options;
pub mod otf2;
pub mod parquet;
pub mod pftrace;
mod ranks;
pub mod rocpd;
#[cfg(test)]
mod samples;
mod sorter;
mod source;
mod stash;
mod stats;
mod submissions;
pub mod summary;
mod timeline;
mod view;

use std::io;
use std::path::{Path, PathBuf};

pub use import::{OpenError, Trace};
pub use names::truncated;
pub use options::{AgentIndex, ExportOptions, KernelNames};
pub use source::Source;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Read(#[from] wavetap_trace::ReadError),
    #[error(transparent)]
    Open(#[from] OpenError),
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
    #[error(
        "cannot write OTF2 without version 3 of its library: {cause}\n\
         help: install it (Debian and Ubuntu: `apt install otf2-tools`; Fedora: `dnf install otf2`), \
         or give its path in WAVETAP_OTF2_LIBRARY"
    )]
    NoOtf2 { cause: String },
    #[error(
        "cannot write rocprofv3's JSON: it needs an entry for every kernel and code object id up to \
         {id}, and the limit is {limit}\nhelp: export to another format, such as rocpd"
    )]
    IdTooLarge { id: u32, limit: u32 },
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
