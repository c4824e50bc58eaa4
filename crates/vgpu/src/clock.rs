//! A GPU's counter, and the host's clocks as the driver sees them.

use wavetap_chaos::{Behaviour, Chaos};

use crate::config::Gpu;
use crate::os;

pub const TICKS_PER_SECOND: u64 = 100_000_000;

/// The counter follows the host's raw clock. The runtime maps ticks to host time along a line
/// through samples of both, so a counter of simulated time would be stretched back to real time.
#[derive(Clone, Copy)]
pub struct Clock {
    offset: u64,
    ticks_per_second: u64,
}

/// The clocks at one moment.
pub struct Sample {
    pub ticks: u64,
    pub raw: u64,
    pub boot: u64,
}

impl Clock {
    pub fn new(chaos: Chaos, gpu: Gpu) -> Clock {
        /// 200 parts in a million, which is more than any crystal strays.
        const DRIFT: u64 = TICKS_PER_SECOND / 5000;
        let mut dice = chaos.dice(gpu.id().into());
        match chaos.has(Behaviour::Drift) {
            true => Clock {
                offset: dice.below(1 << 48),
                ticks_per_second: TICKS_PER_SECOND - DRIFT + dice.below(2 * DRIFT),
            },
            false => Clock {
                offset: 0,
                ticks_per_second: TICKS_PER_SECOND,
            },
        }
    }

    pub fn ticks(self) -> u64 {
        self.ticks_at(os::nanoseconds(libc::CLOCK_MONOTONIC_RAW))
    }

    /// The tightest of a few tries: the driver reads its clocks together, but we can be preempted.
    pub fn sample(self) -> Sample {
        let tries = [(); 4].map(|()| {
            let clocks = [
                libc::CLOCK_MONOTONIC_RAW,
                libc::CLOCK_BOOTTIME,
                libc::CLOCK_MONOTONIC_RAW,
            ];
            let [before, boot, after] = clocks.map(os::nanoseconds);
            (after - before, before.midpoint(after), boot)
        });
        let (_, raw, boot) = tries.into_iter().fold(tries[0], Ord::min);
        Sample {
            ticks: self.ticks_at(raw),
            raw,
            boot,
        }
    }

    fn ticks_at(self, raw: u64) -> u64 {
        self.offset + (u128::from(raw) * u128::from(self.ticks_per_second) / 1_000_000_000) as u64
    }
}

/// How far this process's time namespace has moved the boot clock, in nanoseconds. A driver is in
/// no namespace, so its times lack that much.
pub fn boot_time_offset() -> i64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut fields = (offsets.split_whitespace())
        .skip_while(|&word| word != "boottime")
        .skip(1)
        .map(|number| number.parse::<i64>().unwrap_or(0));
    let seconds = fields.next().unwrap_or(0);
    (seconds.saturating_mul(1_000_000_000)).saturating_add(fields.next().unwrap_or(0))
}
