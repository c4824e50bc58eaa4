//! What passes between the agent inside a traced process and the recorder outside it.
//!
//! The two share one memory file, a [`Channel`]: a [`Control`] block, then rings of
//! [messages](message). Ring 0 carries definitions and completions; every other ring belongs to
//! one thread at a time. Both sides ship in one binary, so the layout may change freely.
//!
//! This crate knows no GPU runtime. It trusts nothing that it reads from the shared memory.

mod channel;
mod control;
pub mod message;
pub mod probe;
mod ring;
mod running;
mod selection;
pub mod stack;
pub mod tool;
mod wait;

use std::sync::atomic::AtomicU64;

pub use channel::{Channel, DEFINITIONS_RING, LARGE_RING, RING_WORDS, RINGS};
pub use control::{AgentState, Clock, Control, Lost, Settings, Sources};
pub use ring::{Consumer, Corrupt, Producer, Push, Ring, Words};
pub use running::Running;
pub use selection::{Period, Selection, SharedSelection, When};
pub use wait::{Bell, Held, Lifeline};

/// In a launched program's environment: the abstract socket at which the recorder hands out channels.
pub const SOCKET_VARIABLE: &str = "WAVETAP_RECORDER";

/// Each lists Kokkos tools, separated by semicolons. Before 3.7, Kokkos reads only the second.
pub const KOKKOS_VARIABLES: [&str; 2] = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"];

/// The function that an injected agent runs, given the descriptor of its channel.
pub const ATTACH_ENTRY: &std::ffi::CStr = c"wavetap_agent_attach";

/// The name of the agent's own thread. Other versions of wavetap look for it, so it must not change.
pub const AGENT_THREAD: &std::ffi::CStr = c"wavetap-agent";
