//! Running totals over a group of events.

use wavetap_trace::{Dispatch, Timing};

/// Counts and durations, in nanoseconds. Sums saturate, since a trace's values are not trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The events that have times. Only they count toward `total`, `min` and `max`.
    pub timed: u64,
    pub untimed: u64,
    pub unfinished: u64,
    /// The dispatches whose times are left out because they ran with a probe.
    pub probed: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    /// The sum of the squares of the durations.
    pub squares: u128,
    /// For copies and allocations, the bytes of all of them.
    pub bytes: u64,
    /// For copies, the bytes of those that have times.
    pub timed_bytes: u64,
}

impl Totals {
    /// All the events, with times or without.
    pub fn count(&self) -> u64 {
        self.timed + self.untimed + self.unfinished + self.probed
    }

    pub fn mean(&self) -> Option<u64> {
        self.total.checked_div(self.timed)
    }

    /// The sample variance, which is 0 for a single event.
    pub fn variance(&self) -> f64 {
        if self.timed < 2 {
            return 0.0;
        }
        let (count, total) = (self.timed as f64, self.total as f64);
        ((self.squares as f64 - total * total / count) / (count - 1.0)).max(0.0)
    }

    /// Bytes a second, while the timed copies ran.
    pub fn bandwidth(&self) -> Option<f64> {
        (self.total > 0).then(|| self.timed_bytes as f64 * 1e9 / self.total as f64)
    }

    #[inline]
    pub(crate) fn add_dispatch(&mut self, dispatch: &Dispatch) {
        match dispatch.probed && dispatch.timing != Timing::Unfinished {
            true => self.probed += 1,
            false => self.add(dispatch.timing, 0),
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, timing: Timing, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
        match timing {
            Timing::Timed { start, end } => {
                let duration = end.saturating_sub(start);
                self.min = if self.timed == 0 {
                    duration
                } else {
                    self.min.min(duration)
                };
                self.max = self.max.max(duration);
                self.timed += 1;
                self.total = self.total.saturating_add(duration);
                self.squares = self
                    .squares
                    .saturating_add(u128::from(duration) * u128::from(duration));
                self.timed_bytes = self.timed_bytes.saturating_add(bytes);
            }
            Timing::Untimed => self.untimed += 1,
            Timing::Unfinished => self.unfinished += 1,
        }
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.timed > 0 && (self.timed == 0 || other.min < self.min) {
            self.min = other.min;
        }
        self.max = self.max.max(other.max);
        self.timed += other.timed;
        self.untimed += other.untimed;
        self.unfinished += other.unfinished;
        self.probed += other.probed;
        self.total = self.total.saturating_add(other.total);
        self.squares = self.squares.saturating_add(other.squares);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.timed_bytes = self.timed_bytes.saturating_add(other.timed_bytes);
    }
}

impl<'a> std::iter::Sum<&'a Totals> for Totals {
    fn sum<I: Iterator<Item = &'a Totals>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum.merge(part));
        sum
    }
}
