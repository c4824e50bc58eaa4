//! The longest stretches in which a GPU had nothing to do, and what the host did meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use wavetap_trace::{Call, Definitions, FunctionId, Record, Shape};

use crate::Thread;
use crate::work::Work;

/// An idle stretch between two pieces of one GPU's work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub gpu: usize,
    pub times: Range<u64>,
    /// The thread that submitted the work that ended it. The fields below are about that thread.
    pub thread: Thread,
    /// The row of the kernel that ended it, or `None` for a copy.
    pub kernel: Option<usize>,
    /// The work had been handed over before the gap began, so it waited for something else.
    pub queued: bool,
    /// The time and number of the calls in the gap, by function.
    pub calls: BTreeMap<FunctionId, (u64, u64)>,
    /// The length and name of the shortest range that was open for at least half of the gap.
    pub range: Option<(u64, String)>,
}

/// A gap's length, start, GPU, thread, kernel and `queued`. Of equal gaps the earlier is greater.
type Candidate = (u64, Reverse<u64>, usize, usize, Option<usize>, bool);

pub(crate) struct Longest {
    limit: usize,
    kept: BinaryHeap<Reverse<Candidate>>,
}

/// The time that each chunk of calls or spans covers, so that only a few are read again.
#[derive(Default)]
pub(crate) struct Chunks(Vec<(u64, Range<u64>)>);

impl Longest {
    pub fn new(limit: usize) -> Self {
        let kept = BinaryHeap::new();
        Self { limit, kept }
    }

    #[inline]
    pub fn add(&mut self, idle: &Range<u64>, work: &Work) {
        let length = idle.end - idle.start;
        let full = self.kept.len() >= self.limit;
        if length == 0 || full && self.kept.peek().is_none_or(|least| length <= least.0.0) {
            return;
        }
        if full {
            self.kept.pop();
        }
        let kernel = work.kind.is_kernel().then_some(work.row);
        let (start, queued) = (Reverse(idle.start), work.submitted <= idle.start);
        (self.kept).push(Reverse((
            length,
            start,
            work.gpu,
            work.thread,
            kernel,
            queued,
        )));
    }

    /// The longest first.
    pub fn finish(self, threads: &[Thread]) -> Vec<Gap> {
        let gap = |Reverse((length, Reverse(start), gpu, thread, kernel, queued)): Reverse<
            Candidate,
        >| Gap {
            gpu,
            times: start..start + length,
            thread: threads[thread],
            kernel,
            queued,
            calls: BTreeMap::new(),
            range: None,
        };
        self.kept.into_sorted_vec().into_iter().map(gap).collect()
    }
}

impl Chunks {
    #[inline]
    pub fn add(&mut self, offset: u64, call: &Call) {
        match self.0.last_mut() {
            Some((last, times)) if *last == offset => {
                *times = times.start.min(call.start)..times.end.max(call.end);
            }
            _ => self.0.push((offset, call.start..call.end)),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The offsets of those that may have something in a gap.
    pub fn touching(&self, gaps: &[Gap]) -> BTreeSet<u64> {
        let touches = |times: &Range<u64>| gaps.iter().any(|gap| gap.overlap(times) > 0);
        let chunks = self.0.iter().filter(|(_, times)| touches(times));
        chunks.map(|&(offset, _)| offset).collect()
    }
}

impl Gap {
    pub fn length(&self) -> u64 {
        self.times.end - self.times.start
    }

    /// Takes note of a call or span, if it belongs to the gap.
    #[inline]
    pub(crate) fn explain(&mut self, definitions: &Definitions, record: &Record) {
        let call = match record {
            Record::Span(span) => &span.call,
            Record::Call(call) | Record::CallWithValues(call, _) if call.ancestor == 0 => call,
            _ => return,
        };
        let overlap = self.overlap(&(call.start..call.end));
        if overlap == 0 || (call.process, call.tid) != (self.thread.process, self.thread.tid) {
            return;
        }
        let Record::Span(span) = record else {
            let (time, count) = self.calls.entry(call.function).or_default();
            (*time, *count) = (time.saturating_add(overlap), *count + 1);
            return;
        };
        let length = call.end - call.start;
        if span.shape != Shape::Instant
            && overlap >= self.length().div_ceil(2)
            && self.range.as_ref().is_none_or(|known| length < known.0)
        {
            let name = definitions.span_name(call.function, &span.name);
            self.range = Some((length, name.into()));
        }
    }

    #[inline]
    fn overlap(&self, times: &Range<u64>) -> u64 {
        (times.end.min(self.times.end)).saturating_sub(times.start.max(self.times.start))
    }
}
