//! Turns readings of the time stamp counter into nanoseconds of `CLOCK_BOOTTIME`.
//!
//! The mapping is a chain of straight pieces. Each new piece starts where the last one stands at
//! the moment of sampling, and steers toward the real clock over the next second. So a stamp that
//! has been converted never changes its value, and stamps never change their order.

use std::collections::VecDeque;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use wavetap_wire::Clock;

use crate::sys;

const SECOND: u64 = 1_000_000_000;
/// The first rate is measured over this long, and the wait for each later sample doubles up to a second.
const FIRST_INTERVAL: u64 = 2_000_000;
/// An error below this is the noise of sampling.
const TOLERANCE: u64 = 200;
/// An error above this is a suspend, which is stepped over and not steered away.
const STEP: i64 = 10_000_000;
/// Older stamps follow the oldest piece that is left.
const PIECES: usize = 1 << 16;
const SLOPE_BITS: u32 = 40;

pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The kernel keeps `tsc` as its clock source only while the counter is steady and equal on all processors.
pub fn best_clock() -> Clock {
    let source =
        std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    if source.is_ok_and(|source| source.trim() == "tsc") {
        Clock::Tsc
    } else {
        Clock::Boot
    }
}

/// The counter and the clock, read at one moment.
#[derive(Clone, Copy)]
pub struct Sample {
    ticks: u64,
    time: u64,
}

impl Sample {
    /// The tightest of a few tries, since any one may be interrupted.
    pub fn take() -> Self {
        let tries = [(); 5].map(|()| {
            let (before, time, after) = (sys::tsc(), now(), sys::tsc());
            (after.wrapping_sub(before), before.midpoint(after), time)
        });
        let (_, ticks, time) = tries.into_iter().fold(tries[0], Ord::min);
        Self { ticks, time }
    }

    fn rate_since(self, earlier: Self) -> f64 {
        self.time.saturating_sub(earlier.time) as f64
            / self.ticks.saturating_sub(earlier.ticks).max(1) as f64
    }
}

#[derive(Clone, Copy)]
struct Piece {
    start: Sample,
    /// Nanoseconds a tick, in fixed point.
    slope: u64,
}

impl Piece {
    fn new(start: Sample, rate: f64) -> Self {
        Self {
            start,
            slope: (rate * (1_u64 << SLOPE_BITS) as f64) as u64,
        }
    }

    #[inline]
    fn time(self, ticks: u64) -> u64 {
        let scale = |ticks| ((u128::from(ticks) * u128::from(self.slope)) >> SLOPE_BITS) as u64;
        match ticks.checked_sub(self.start.ticks) {
            Some(later) => self.start.time.saturating_add(scale(later)),
            None => self
                .start
                .time
                .saturating_sub(scale(self.start.ticks - ticks)),
        }
    }
}

pub struct Timeline {
    current: Piece,
    earlier: VecDeque<Piece>,
    /// The sample behind the current piece, and the rate that was measured up to it.
    anchor: Sample,
    rate: f64,
    correcting: bool,
    last_look: u64,
    interval: u64,
}

impl Timeline {
    /// Takes a second sample, after waiting if `first` is too recent to give a good rate.
    pub fn calibrate(first: Sample) -> Self {
        std::thread::sleep(Duration::from_nanos(
            (first.time + FIRST_INTERVAL).saturating_sub(now()),
        ));
        Self::through(first, Sample::take())
    }

    fn through(first: Sample, second: Sample) -> Self {
        let rate = second.rate_since(first);
        let current = Piece::new(second, rate);
        Self {
            current,
            earlier: VecDeque::new(),
            anchor: first,
            rate,
            correcting: false,
            last_look: second.time,
            interval: FIRST_INTERVAL,
        }
    }

    /// Call often. It samples the clocks when that is due.
    pub fn maintain(&mut self) {
        if now() >= self.last_look + self.interval {
            self.steer(Sample::take());
        }
    }

    fn steer(&mut self, sample: Sample) {
        (self.last_look, self.interval) = (sample.time, SECOND.min(self.interval * 2));
        let predicted = self.current.time(sample.ticks);
        let error = sample.time.wrapping_sub(predicted) as i64;
        let on_course = error.unsigned_abs() < TOLERANCE;
        // A correction that has done its work must end, or it would overshoot.
        if !std::mem::replace(&mut self.correcting, !on_course) && on_course {
            return;
        }
        let measured = sample.rate_since(self.anchor);
        if (measured / self.rate - 1.0).abs() < 0.1 {
            self.rate = measured;
        }
        self.anchor = sample;
        if self.earlier.len() == PIECES {
            self.earlier.pop_front();
        }
        self.earlier.push_back(self.current);
        if sample.ticks < self.current.start.ticks {
            // The counter was reset, so the earlier pieces would claim its new readings.
            self.earlier.clear();
        }
        self.current = if error > STEP {
            Piece::new(sample, self.rate)
        } else {
            let correction = if on_course {
                0.0
            } else {
                (error as f64 / SECOND as f64).max(-0.5)
            };
            Piece::new(
                Sample {
                    ticks: sample.ticks,
                    time: predicted,
                },
                self.rate * (1.0 + correction),
            )
        };
    }

    #[inline]
    pub fn time(&self, ticks: u64) -> u64 {
        if ticks >= self.current.start.ticks {
            return self.current.time(ticks);
        }
        let index = self
            .earlier
            .partition_point(|piece| piece.start.ticks <= ticks);
        self.earlier
            .get(index.saturating_sub(1))
            .unwrap_or(&self.current)
            .time(ticks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICKS_A_SECOND: u64 = 2_500_000_000;

    /// A clock that is slewed by 100 parts in a million from its tenth second on.
    fn slewed(ticks: u64) -> Sample {
        let time = ticks * 2 / 5;
        Sample {
            ticks,
            time: 7 * SECOND + time + time.saturating_sub(10 * SECOND) / 10_000,
        }
    }

    #[test]
    fn follows_a_slewed_clock_and_never_rewrites_the_past() {
        let mut timeline = Timeline::through(slewed(0), slewed(TICKS_A_SECOND / 500));
        let mut converted = Vec::new();
        for second in 1..60 {
            let ticks = second * TICKS_A_SECOND;
            converted.extend(
                [ticks - TICKS_A_SECOND / 2, ticks - 1].map(|ticks| (ticks, timeline.time(ticks))),
            );
            timeline.steer(slewed(ticks));
        }
        assert!(converted.is_sorted_by_key(|&(_, time)| time));
        for &(ticks, time) in &converted {
            assert_eq!(timeline.time(ticks), time);
            let settling = (10..13).contains(&(ticks / TICKS_A_SECOND));
            let bound = if settling { 101_000 } else { 2 * TOLERANCE };
            assert!(
                time.abs_diff(slewed(ticks).time) <= bound,
                "at tick {ticks}"
            );
        }
    }

    #[test]
    fn steps_over_a_suspend() {
        let mut timeline = Timeline::through(slewed(0), slewed(TICKS_A_SECOND));
        timeline.steer(Sample {
            ticks: 2 * TICKS_A_SECOND,
            time: 3600 * SECOND,
        });
        assert!(timeline.time(3 * TICKS_A_SECOND).abs_diff(3601 * SECOND) <= 1);
        assert!(timeline.time(TICKS_A_SECOND / 2).abs_diff(7_500_000_000) <= 1);
    }
}
