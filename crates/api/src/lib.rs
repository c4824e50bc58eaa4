//! Attach to a GPU program or launch one, and receive its records in your own process as they arrive.
//!
//! ```no_run
//! use wavetap_api::{Kind, Options, Source};
//!
//! let session = wavetap_api::attach(4242, &Options::new().sources([Source::Kernels]))?;
//! for event in session.filter(|event| event.kind == Kind::Dispatch).take(100) {
//!     println!("{} {:?}", event.name, event.time);
//! }
//! # Ok::<(), wavetap_api::Error>(())
//! ```
//!
//! A session works on threads of its own, which block every signal and end with it. No signal
//! handler is installed, and nothing is printed. Later versions add kinds, fields and options.

use std::process::{Child, Command};

use wavetap_capture::live;
pub use wavetap_capture::live::{
    Error, ErrorKind, Event, Kind, Options, Session, Source, WhenFull,
};
use wavetap_embed::Library;

/// Attaches to a running process. Recording has begun when this returns.
///
/// The session ends by itself when no attached process is left. The caller receives SIGCHLD, as any
/// tracer does, and must not wait for the process, or for "any child", while it is being entered.
pub fn attach(pid: u32, options: &Options) -> Result<Session, Error> {
    live::attach(Library::Agent.file(), pid, options)
}

/// Starts `command`, and records it and its descendants until it exits. The caller waits for the child.
pub fn launch(command: Command, options: &Options) -> Result<(Session, Child), Error> {
    live::launch(Library::Agent.file(), command, options)
}
