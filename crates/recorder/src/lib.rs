//! Launches or attaches, drains the rings, converts clocks and hands out a trace's records.
//!
//! A [`Recorder`] does its work inside [`Recorder::wait`], on the caller's thread. It leaves signals,
//! child processes and file names to the caller, and knows no output format. It may run as root, so
//! it checks every word that a traced process gives it, and opens a path that one names only inside
//! that process's own root.

mod attach;
mod census;
mod error;
mod family;
mod launch;
mod line;
mod link;
mod markers;
mod openmp;
mod options;
mod output;
mod probes;
mod procfs;
mod recorder;
mod sizes;
mod stacks;
mod sys;
mod timeline;
mod translate;

pub use attach::Targets;
pub use census::User;
pub use error::Error;
pub use openmp::OpenMpPart;
pub use options::{Options, Source, WhenFull};
pub use output::Sink;
pub use probes::{Counter, Probing};
pub use procfs::descendants_with_runtime;
pub use recorder::{Attached, Recorder, Wake};
pub use sys::{pidfd, spawn};
pub use timeline::now;
pub use wavetap_instrument::{Probe, ProbeError};
pub use wavetap_wire::{Period, Selection, When};
