//! What the commands and the tool APIs share: which switch records what, where the files go,
//! and a recording that runs in the background.
//!
//! It prints nothing and handles no signal, since it also runs inside other people's tools.

mod background;
mod destination;
pub mod flight;
mod format;
pub mod grammar;
pub mod live;
pub mod naming;
pub mod outputs;
pub mod selection;
pub mod switches;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

pub use background::Background;
pub use destination::{Claim, Existing, Place, TraceFile, default_prefix, program_of};
pub use format::Format;
pub use outputs::{Made, Outputs};
pub use wavetap_trace::printable;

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

/// This process's variables, as the readers of settings take them.
pub fn environment() -> Vec<(String, OsString)> {
    let named =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    named.collect()
}
