//! Splits a GPU's wall time into kernels, copies and idle.

use std::ops::Range;

use crate::work::{Kind, Work};

/// Where one GPU's time went. `kernels`, `copies`, `other` and `idle` add up to the window, since
/// work that overlaps counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// At least one kernel ran, not counting those with which HIP copies and fills.
    pub kernels: u64,
    /// A copy or fill ran, and no kernel.
    pub copies: u64,
    /// Only work that the filter left out ran.
    pub other: u64,
    pub idle: u64,
    /// The parts of `idle` before the GPU's first work and after its last.
    pub idle_before: u64,
    pub idle_after: u64,
    /// `kernels` and `copies` in equal stretches of the window.
    pub over_time: Vec<[u64; 2]>,
}

/// What a piece of work added to its GPU's schedule.
pub(crate) struct Step {
    /// The idle time that it ended. It is empty for the GPU's first work.
    pub idle: Range<u64>,
    /// How much of it lies beyond all work that began earlier.
    pub exposed: u64,
}

/// The time that some intervals cover, given in order of their starts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cover {
    pub until: u64,
    pub total: u64,
}

/// Follows one GPU's work, in order of its starts.
#[derive(Clone)]
pub(crate) struct Meter {
    window: Range<u64>,
    first: Option<u64>,
    all: Cover,
    chosen: Cover,
    kernels: Cover,
    /// The time of kernels, and of all chosen work.
    bins: Vec<[u64; 2]>,
}

impl Cover {
    /// Gives the part that is newly covered.
    #[inline]
    pub fn add(&mut self, times: Range<u64>) -> Range<u64> {
        let new = times.start.max(self.until)..times.end.max(self.until);
        self.until = new.end;
        self.total += new.end - new.start;
        new
    }
}

impl Meter {
    pub fn new(window: Range<u64>, bins: usize) -> Self {
        Self {
            window,
            first: None,
            all: Cover::default(),
            chosen: Cover::default(),
            kernels: Cover::default(),
            bins: vec![[0; 2]; bins],
        }
    }

    /// Gives `None` for work outside the window.
    #[inline]
    pub fn add(&mut self, work: &Work) -> Option<Step> {
        let (start, end) = (
            work.start.max(self.window.start),
            work.end.min(self.window.end),
        );
        if start > end {
            return None;
        }
        let idle = self.first.map_or(start, |_| self.all.until.min(start))..start;
        self.first.get_or_insert(start);
        let new = self.all.add(start..end);
        if work.chosen {
            let new = self.chosen.add(start..end);
            self.spread(new, 1);
            if matches!(work.kind, Kind::Compute | Kind::Collective) {
                let new = self.kernels.add(start..end);
                self.spread(new, 0);
            }
        }
        let exposed = new.end - new.start;
        Some(Step { idle, exposed })
    }

    /// Gives `None` if the GPU had no work in the window.
    pub fn finish(self) -> Option<Usage> {
        let split = |&[kernels, all]: &[u64; 2]| [kernels, all - kernels];
        Some(Usage {
            kernels: self.kernels.total,
            copies: self.chosen.total - self.kernels.total,
            other: self.all.total - self.chosen.total,
            idle: self.window.end - self.window.start - self.all.total,
            idle_before: self.first? - self.window.start,
            idle_after: self.window.end - self.all.until,
            over_time: self.bins.iter().map(split).collect(),
        })
    }

    #[inline]
    fn spread(&mut self, times: Range<u64>, series: usize) {
        if self.bins.is_empty() || times.is_empty() {
            return;
        }
        let origin = self.window.start;
        let width = (self.window.end - origin).div_ceil(self.bins.len() as u64);
        let (mut at, end) = (times.start - origin, times.end - origin);
        while at < end {
            let part = (width - at % width).min(end - at);
            self.bins[(at / width) as usize][series] += part;
            at += part;
        }
    }
}
