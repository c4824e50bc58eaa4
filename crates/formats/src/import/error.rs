//! Why a trace cannot be opened.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use wavetap_trace::ReadError;

pub const WHAT_IS_READ: &str = "name a .wavetap file or a folder of them, or rocprofv3's *_results.json, *_results.db, \
    *_trace.csv or a folder of those CSV files, or rocprof's results.json";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Job(#[from] wavetap_analysis::job::JobError),
    #[error("{path:?} is not a trace: {what}\nhelp: {help}")]
    NotATrace {
        path: PathBuf,
        what: String,
        help: &'static str,
    },
    #[error("cannot import {path:?}: {cause}\nhelp: {help}")]
    Invalid {
        path: PathBuf,
        /// It begins with the line or row, where there is one.
        cause: String,
        help: &'static str,
    },
    #[error(
        "cannot import {path:?}: it has {what}, which is beyond the limits of an import\n\
         help: real traces stay far below that, so check where the file came from; \
         docs/import.md lists the limits"
    )]
    Limit { path: PathBuf, what: String },
    #[error(
        "cannot import {path:?}: a temporary file in {folder:?} failed: {cause}\n\
         help: set TMPDIR to a folder that you can write to and that has room"
    )]
    Scratch {
        path: PathBuf,
        folder: PathBuf,
        cause: io::Error,
    },
}

impl OpenError {
    /// Whether the file is simply something else, rather than a trace that cannot be read.
    pub(crate) fn is_other_file(&self) -> bool {
        use ReadError::{Compressed, Empty, Foreign};
        matches!(
            self,
            Self::NotATrace { .. } | Self::Read(Foreign { .. } | Empty { .. } | Compressed { .. })
        )
    }
}

/// An [`OpenError`] that does not know its file yet.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub enum Problem {
    Read(#[from] ReadError),
    Input(io::Error),
    NotATrace { what: String, help: &'static str },
    Invalid { cause: String, help: &'static str },
    Limit { what: String },
    Scratch(io::Error),
}

impl Problem {
    pub fn invalid(cause: impl Display, help: &'static str) -> Self {
        let cause = cause.to_string();
        Self::Invalid { cause, help }
    }

    pub fn not_a_trace(what: impl Display, help: &'static str) -> Self {
        let what = what.to_string();
        Self::NotATrace { what, help }
    }

    /// Says where in the file it is.
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::Invalid { cause, help } => Self::invalid(format!("{place}: {cause}"), help),
            Self::Limit { what } => Self::Limit {
                what: format!("{what} ({place})"),
            },
            other => other,
        }
    }

    /// For `map_err`, on reading `path`.
    pub fn of(path: &Path) -> impl Fn(Self) -> OpenError {
        move |problem| {
            let path = path.to_owned();
            match problem {
                Self::Read(error) => error.into(),
                Self::Input(cause) => ReadError::from_io(path, cause).into(),
                Self::NotATrace { what, help } => OpenError::NotATrace { path, what, help },
                Self::Invalid { cause, help } => OpenError::Invalid { path, cause, help },
                Self::Limit { what } => OpenError::Limit { path, what },
                Self::Scratch(cause) => OpenError::Scratch {
                    path,
                    folder: std::env::temp_dir(),
                    cause,
                },
            }
        }
    }
}

/// A failure to read the input. A layer such as decompression sends its problem through `io::Error`.
impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Input)
    }
}

/// Text from a file, short and with its control characters escaped.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A library's message, which may repeat any part of the file.
pub fn tamed(message: impl Display) -> String {
    let message = message.to_string();
    let plain = |c: char| if c.is_control() { ' ' } else { c };
    message.chars().take(200).map(plain).collect()
}
