//! The GPU's counter.

use crate::os;

pub const TICKS_PER_SECOND: u64 = 100_000_000;

/// The counter follows the host's raw clock. The runtime maps ticks to host time along a line
/// through samples of both, so a counter of simulated time would be stretched back to real time.
pub fn ticks() -> u64 {
    os::nanoseconds(libc::CLOCK_MONOTONIC_RAW) / (1_000_000_000 / TICKS_PER_SECOND)
}
