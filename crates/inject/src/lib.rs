//! Puts a library into a running process, and leaves that process unharmed.
//!
//! [`Target::open`] inspects a process without stopping it. [`Target::inject`] borrows one of its
//! threads for long enough to start a new one, which loads the library and calls its entry point.
//! `docs/injection.md` describes the method and every refusal.
//!
//! What the library does, when it ends and whether two attachments may overlap are the caller's
//! concerns. Only x86-64 Linux programs that use glibc can be targets.
//!
//! ```no_run
//! use wavetap_inject::{Payload, Target};
//!
//! let image = std::fs::read("libagent.so")?;
//! let payload = Payload::new(&image, c"agent_main");
//! let injected = Target::open(4242)?.inject(&payload, |channel| channel.set_len(4096))?;
//! println!("one thread paused for {:?}", injected.pause);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod borrow;
mod bpf;
mod deadline;
mod elf;
mod error;
mod frame;
mod glibc;
mod handshake;
mod loader;
mod loan;
mod payload;
mod process;
mod procfs;
mod safepoint;
mod seccomp;
mod stub;
mod sys;
mod target;
mod threads;

pub use error::{Absence, Denial, Error, Failure, Hazard};
pub use payload::{Payload, Step};
pub use target::{Injected, Resident, Target};
