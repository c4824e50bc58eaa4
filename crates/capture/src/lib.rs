//! What the commands and the tool APIs share: which switch records what, and where the files go.
//!
//! It prints nothing and handles no signal, since it also runs inside other people's tools.

mod destination;
mod format;
pub mod switches;

use std::io;
use std::path::PathBuf;

pub use destination::{Existing, Place, TraceFile, default_prefix, program_of};
pub use format::Format;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write {path:?}: {error}\nhelp: name a folder that you can write in with -d")]
    Claim { path: PathBuf, error: io::Error },
    #[error("cannot create the folder {path:?}: {error}\nhelp: name another with -d")]
    Folder { path: PathBuf, error: io::Error },
    #[error(
        "the recording stopped early, and the rest is lost: cannot write {path:?}: {error}\n\
         help: what was written still opens; free some space, or name another folder with -d"
    )]
    CutShort { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Export(#[from] wavetap_formats::ExportError),
}
