//! Statistics over a trace's records. It knows no foreign format and no terminal.
//!
//! [`Summary`], [`Kernels`] and [`Calls`] take records one at a time and can be read at any moment.
//! A [`Profile`] reads a whole trace, and adds what needs the events in order of time.

mod calls;
mod compare;
mod durations;
mod filter;
mod findings;
mod gaps;
pub mod job;
mod kernels;
mod named;
mod ordered;
mod places;
pub mod probes;
mod profile;
mod pulse;
mod ranges;
mod running;
mod short_name;
mod stacks;
mod summary;
mod timeline;
mod totals;
mod usage;
mod work;

pub use calls::{CallRow, Calls};
pub use compare::{Change, Measure, Sample, Verdict};
pub use durations::Durations;
pub use filter::{Filter, FilterError, matches_pattern};
pub use findings::{Finding, Problem};
pub use gaps::Gap;
pub use kernels::{KernelRow, Kernels, Launch, is_collective};
pub use named::Named;
pub use places::{Gpu, Thread};
pub use probes::{ProbeRow, Probes};
pub use profile::{Options, Profile, ProfileError};
pub use pulse::{Pulse, Rate};
pub use ranges::RangeRow;
pub use running::{Activity, Running};
pub use short_name::{cut_middle, short_name};
pub use stacks::StackRow;
pub use summary::{Lost, Row, Summary};
pub use timeline::{Lane, Slice, Subject, Timeline};
pub use totals::Totals;
pub use usage::Usage;
