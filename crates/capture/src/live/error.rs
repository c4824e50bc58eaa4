//! Why a tool's request failed.

use std::fmt::Display;
use std::io;

use wavetap_inject::Error as InjectError;
use wavetap_recorder::Error as RecorderError;

/// Its text names the cause, and on a second line the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    InvalidArgument,
    /// There is no such process, or no such program.
    NotFound,
    /// The kernel does not let this user trace the process.
    NotPermitted,
    /// What was asked for is unsafe or impossible for this process, or in this version.
    Unsupported,
    AlreadyAttached,
    /// Loading wavetap into the process failed. The process goes on.
    Injection,
    Other,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, text: impl Display) -> Self {
        Self {
            kind,
            text: text.to_string(),
        }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn no_thread(error: io::Error) -> Self {
        Self::new(
            ErrorKind::Other,
            format!(
                "cannot start a thread: {error}\nhelp: check the limits on threads and memory (`ulimit -a`)"
            ),
        )
    }
}

#[doc(hidden)]
impl From<InjectError> for Error {
    fn from(error: InjectError) -> Self {
        let kind = match error {
            InjectError::NoSuchProcess { .. } => ErrorKind::NotFound,
            InjectError::NotPermitted { .. } => ErrorKind::NotPermitted,
            InjectError::Unsupported { .. } => ErrorKind::Unsupported,
            InjectError::Other { .. } => ErrorKind::Injection,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<RecorderError> for Error {
    fn from(error: RecorderError) -> Self {
        match error {
            RecorderError::Inject(error) => error.into(),
            RecorderError::AlreadyRecorded { .. } => Self::new(ErrorKind::AlreadyAttached, error),
            RecorderError::KokkosNeedsLaunch => Self::new(ErrorKind::Unsupported, error),
            _ => Self::new(ErrorKind::Other, error),
        }
    }
}
