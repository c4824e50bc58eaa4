//! A timeline of bounded size. When there are too many events, short neighbours merge.

use std::collections::BTreeMap;

use wavetap_trace::{Direction, ProcessKey};

use crate::Thread;

const MAX_LANES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Stream {
        gpu: usize,
        process: ProcessKey,
        stream: u32,
    },
    /// A thread's spans at one depth, or with no depth its outermost calls.
    Thread {
        thread: Thread,
        depth: Option<usize>,
    },
}

/// A number is the index of a row of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Kernel(u32),
    Copy(Direction),
    Call(u32),
    Range(u32),
}

/// One event, or several neighbours under the name of the one that took the most time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub start: u64,
    pub end: u64,
    pub subject: Subject,
    pub events: u64,
    /// The sum of their durations.
    pub busy: u64,
    longest: u64,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    /// In the end, each is in order of its starts.
    pub lanes: BTreeMap<Lane, Vec<Slice>>,
    /// No slice of several events is longer. It is 0 if none were merged.
    pub resolution: u64,
    /// Events that found no lane, because there were too many.
    pub left_out: u64,
    slices: usize,
    limit: usize,
}

impl Timeline {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            lanes: BTreeMap::new(),
            resolution: 0,
            left_out: 0,
            slices: 0,
            limit: limit.max(2 * MAX_LANES),
        }
    }

    pub(crate) fn add(&mut self, lane: Lane, subject: Subject, (start, end): (u64, u64)) {
        // Half of the lanes are kept for the GPUs, whose events may come last.
        let room = match lane {
            Lane::Stream { .. } => MAX_LANES,
            Lane::Thread { .. } => MAX_LANES / 2,
        };
        if self.lanes.len() >= room && !self.lanes.contains_key(&lane) {
            self.left_out += 1;
            return;
        }
        let busy = end.saturating_sub(start);
        let slice = Slice {
            start,
            end: start + busy,
            subject,
            events: 1,
            busy,
            longest: busy,
        };
        let (slices, resolution) = (self.lanes.entry(lane).or_default(), self.resolution);
        if !(slices.last_mut()).is_some_and(|last| last.absorb(&slice, resolution)) {
            slices.push(slice);
            self.slices += 1;
        }
        while self.slices > self.limit {
            self.resolution = self.resolution.saturating_mul(2).max(1024);
            self.merge();
        }
    }

    pub(crate) fn merge(&mut self) {
        for slices in self.lanes.values_mut() {
            slices.sort_by_key(|slice| slice.start);
            slices.dedup_by(|next, kept| kept.absorb(next, self.resolution));
            slices.shrink_to_fit();
        }
        self.slices = self.lanes.values().map(Vec::len).sum();
    }
}

impl Slice {
    fn absorb(&mut self, other: &Self, resolution: u64) -> bool {
        let (start, end) = (self.start.min(other.start), self.end.max(other.end));
        if resolution == 0 || end - start > resolution {
            return false;
        }
        (self.start, self.end) = (start, end);
        self.events += other.events;
        self.busy = self.busy.saturating_add(other.busy);
        if other.longest > self.longest {
            (self.subject, self.longest) = (other.subject, other.longest);
        }
        true
    }
}
