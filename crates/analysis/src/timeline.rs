//! A timeline of bounded size. When there are too many events, short neighbours merge.

use std::collections::BTreeMap;

use wavetap_trace::{Direction, ProcessKey};

use crate::Thread;

/// Beyond this many lanes, and at the end, only the busiest stay apart.
const MAX_LANES: usize = 1024;
const STREAMS_PER_GPU: usize = 8;
const HOST_LANES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Stream {
        gpu: usize,
        process: ProcessKey,
        stream: u32,
    },
    OtherStreams {
        gpu: usize,
    },
    /// A thread's spans at one depth, or with no depth its outermost calls.
    Thread {
        thread: Thread,
        depth: Option<usize>,
    },
    OtherThreads,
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
    slices: usize,
    limit: usize,
}

impl Timeline {
    /// Any further GPUs share this one's lanes.
    pub const LAST_GPU: usize = 32;

    pub(crate) fn new(limit: usize) -> Self {
        Self {
            lanes: BTreeMap::new(),
            resolution: 0,
            slices: 0,
            limit,
        }
    }

    pub(crate) fn add(&mut self, lane: Lane, subject: Subject, (start, end): (u64, u64)) {
        if self.lanes.len() >= MAX_LANES {
            self.fold();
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
        self.fit();
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        for (lane, slices) in other.lanes {
            self.lanes.entry(lane).or_default().extend(slices);
        }
        self.resolution = self.resolution.max(other.resolution);
        self.merge();
        self.fit();
    }

    fn fit(&mut self) {
        while self.slices > self.limit.max(self.lanes.len()) {
            self.resolution = self.resolution.saturating_mul(2).max(1024);
            self.merge();
        }
    }

    pub(crate) fn finish(&mut self) {
        self.fold();
        self.merge();
    }

    /// PyTorch alone makes hundreds of streams, and leaves most of them all but unused.
    fn fold(&mut self) {
        let mut groups = BTreeMap::<Lane, Vec<(u64, Lane)>>::new();
        for (&lane, slices) in &self.lanes {
            let others = match lane {
                Lane::Stream { gpu, .. } => Lane::OtherStreams {
                    gpu: gpu.min(Self::LAST_GPU),
                },
                Lane::Thread { .. } => Lane::OtherThreads,
                Lane::OtherStreams { .. } | Lane::OtherThreads => continue,
            };
            let busy = slices
                .iter()
                .map(|slice| slice.busy)
                .fold(0, u64::saturating_add);
            groups.entry(others).or_default().push((busy, lane));
        }
        for (others, mut lanes) in groups {
            lanes.sort_by_key(|&(busy, lane)| (std::cmp::Reverse(busy), lane));
            let kept = if others == Lane::OtherThreads {
                HOST_LANES
            } else {
                STREAMS_PER_GPU
            };
            for (_, lane) in lanes.into_iter().skip(kept) {
                let slices = self.lanes.remove(&lane).unwrap_or_default();
                self.lanes.entry(others).or_default().extend(slices);
            }
        }
    }

    fn merge(&mut self) {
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
