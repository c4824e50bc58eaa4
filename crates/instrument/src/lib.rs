//! Rewrites AMDGPU kernels so that probes run inside them, and reads the probes' logs.
//!
//! The application's kernel is the *guest*. Its *twin* is a relocated copy with the *tool's* code in
//! it, and a descriptor of its own. Nothing of the guest is edited, so a dispatch is instrumented
//! only if its packet names the twin and a *wrapper*: the guest's arguments, then the log's address.
//!
//! ```no_run
//! use wavetap_instrument::{Probe, Rewriter};
//! # let (code_object, original_load_base, log) = (Vec::new(), 0, Vec::new());
//! let probe = Probe::parse("blocks", |path| std::fs::read(path))?;
//! let rewriter = Rewriter::new(&code_object)?;
//! let separate = rewriter.separate("add", &probe, original_load_base)?;
//! // Load `separate.bytes`, dispatch it as `separate.twin.launch` says, and then:
//! let results = separate.twin.decode(&log)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate does no I/O, and no bytes make it panic. Loading and launching are left to others.

mod analysis;
mod cost;
mod emit;
mod image;
mod launch;
mod manifest;
mod probes;
mod refusal;
mod request;
mod results;
mod rewriter;
mod safeguard;

pub use cost::{Class, Cost, Precision};
pub use launch::{Dispatch, LaunchError, LaunchPlan, LogSize, Packet};
pub use manifest::{Footprint, Manifest, Moved, Refused, Site, Storage, Twin};
pub use probes::{Custom, Direction, Space};
pub use refusal::{Reason, Refusal};
pub use request::{Probe, ProbeError, Trace};
pub use results::{AccessCount, Data, Gap, InstructionCount, LogError, Results, Step, Wave};
pub use rewriter::{Appended, Error, Rewriter, Separate};
#[doc(hidden)]
pub use safeguard::Safeguard;

/// `wavetap/probe.h`, which users' probes include.
pub const PROBE_HEADER: &str = include_str!("../include/wavetap/probe.h");
