//! rocprofv3's options, wherever they come from: a command line, a job file or `ROCPROF_*` variables.
//!
//! Each is read into [`Values`] by the one table of [`flags`], and [`Settings`] checks them together.

mod config;
pub mod flags;
mod probes;
mod settings;
mod values;
mod variables;

use std::fmt::Display;

pub use probes::{FILTERS, NEEDS_KERNELS, counter_list, read_probe};
pub use settings::{Settings, outputs};
pub use values::Values;

use crate::live::{Error, ErrorKind};

pub(crate) fn invalid(text: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, text)
}

pub(crate) fn unsupported(text: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, text)
}

/// A BOOL, in any letter case.
pub fn boolean(word: &str) -> Option<bool> {
    match &*word.to_ascii_lowercase() {
        "y" | "yes" | "t" | "true" | "on" | "1" => Some(true),
        "n" | "no" | "f" | "false" | "off" | "0" => Some(false),
        _ => None,
    }
}
