//! The vendor-neutral event model and its file.
//!
//! A [`Writer`] appends [`Record`]s to a `.wavetap` file and a [`Reader`] streams them back, both in
//! bounded memory. Neither knows where events came from, and neither sorts them.
//! `docs/trace-format.md` specifies the bytes.

mod arguments;
mod chunk;
mod columns;
mod definitions;
mod demangle;
mod error;
mod event;
mod extras;
mod lines;
mod model;
mod printable;
pub mod probes;
mod rank;
mod reader;
mod rebase;
mod rows;
mod stacks;
mod table;
mod writer;

pub use arguments::Argument;
pub use columns::{put_varint, take_varint, unzigzag, zigzag};
pub use definitions::Definitions;
pub use error::{ReadError, Warning};
pub use event::Event;
pub use extras::{MAX_NAME_BYTES, MAX_VALUES};
pub use model::*;
pub use printable::printable;
pub use probes::{ProbeResult, ProbeResults, ProbedKernel};
pub use rank::Rank;
pub use reader::{CallChunk, Holds, Reader, Visitor};
pub use rebase::Rebase;
pub use stacks::{Frame, Language, Stack};
pub use writer::Writer;
