//! When a queue's kernels seem to start and end.

use std::sync::atomic::Ordering;
use std::time::Duration;

use wavetap_chaos::{Behaviour, Dice};

use super::Context;

/// Longer than a profiler waits for work when it detaches.
const STALL: Duration = Duration::from_millis(2500);
/// The kernel that stalls is among the first this many of the process.
const STALL_AMONG: u64 = 256;

/// One kernel in so many ends up to so many microseconds late.
const DELAYS: [(u64, u64); 3] = [(1024, 100_000), (64, 3_000), (8, 200)];

pub struct Pace {
    dice: Dice,
    /// The end of the queue's last kernel.
    last_tick: u64,
}

impl Pace {
    pub fn new(dice: Dice) -> Pace {
        Pace { dice, last_tick: 0 }
    }

    /// How long after its last instruction a kernel ends.
    pub fn delay(&mut self, context: &Context<'_>) -> Duration {
        let chaos = context.chaos();
        if chaos.has(Behaviour::Stall) {
            let number = (context.driver.engines.kernels_run).fetch_add(1, Ordering::Relaxed);
            if number == chaos.dice(Behaviour::Stall as u64).below(STALL_AMONG) {
                return STALL;
            }
        }
        let mut delays = DELAYS.iter().filter(|_| chaos.has(Behaviour::Delay));
        let longest = delays.find(|&&(odds, _)| self.dice.one_in(odds));
        longest.map_or(Duration::ZERO, |&(_, microseconds)| {
            Duration::from_micros(self.dice.below(microseconds))
        })
    }

    /// The ticks to report for a kernel that was fetched at one tick, and ran between two more.
    pub fn ticks(&mut self, context: &Context<'_>, fetched: u64, ticks: [u64; 2]) -> [u64; 2] {
        let [mut start, end] = ticks;
        if context.chaos().has(Behaviour::Overlap) && fetched < self.last_tick {
            start = start.min(self.last_tick - 1 - self.dice.below(8));
        }
        self.last_tick = end;
        [start, end]
    }
}
