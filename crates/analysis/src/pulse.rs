//! The figures of a recording that is still running, interval by interval.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use wavetap_trace::{Definitions, Direction, MemoryOperation, Record, Timing};

use crate::places::Gpus;
use crate::usage::Cover;
use crate::{Gpu, Row, Summary, Totals};

const HISTORY: usize = 240;
/// How many pieces of work wait for the interval's end, at most.
const MAX_WAITING: usize = 1 << 18;

/// An event counts in the interval in which it arrived. A GPU's busy time counts where it was spent,
/// so a long kernel changes the history when it ends.
pub struct Pulse {
    summary: Summary,
    places: Gpus,
    /// Each with its GPU.
    waiting: Vec<(usize, Range<u64>)>,
    /// The times of each interval, and each GPU's busy time in it. The last is still open.
    intervals: VecDeque<(Range<u64>, Vec<u64>)>,
    pub kernels: BTreeMap<String, Rate>,
    pub calls: BTreeMap<String, Rate>,
    pub copies: BTreeMap<Direction, Rate>,
    pub memory: BTreeMap<MemoryOperation, Rate>,
}

/// In the last whole interval, and in all of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub recent: Totals,
    pub all: Totals,
}

impl Pulse {
    pub fn new(now: u64) -> Self {
        Self {
            summary: Summary::new(),
            places: Gpus::default(),
            waiting: Vec::new(),
            intervals: [(now..u64::MAX, Vec::new())].into(),
            kernels: BTreeMap::new(),
            calls: BTreeMap::new(),
            copies: BTreeMap::new(),
            memory: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) {
        self.summary.add(record);
        let definitions = self.summary.definitions();
        let (gpus, timing) = match record {
            Record::Dispatch(kernel) => {
                let gpu = (self.places).index(definitions, kernel.origin.process, kernel.agent);
                ([gpu, None], kernel.timing)
            }
            Record::Copy(copy) => (self.places.of_copy(definitions, copy), copy.timing),
            _ => return,
        };
        if let Timing::Timed { start, end } = timing {
            (self.waiting).extend(gpus.into_iter().flatten().map(|gpu| (gpu, start..end)));
        }
        if self.waiting.len() >= MAX_WAITING {
            self.spread();
        }
    }

    pub fn end_interval(&mut self, now: u64) {
        if let Some((times, _)) = self.intervals.back_mut() {
            times.end = now.max(times.start);
        }
        self.intervals.push_back((now..u64::MAX, Vec::new()));
        self.spread();
        (self.intervals).drain(..self.intervals.len().saturating_sub(HISTORY + 1));
        update(&mut self.kernels, self.summary.kernels());
        update(&mut self.calls, self.summary.calls());
        update(&mut self.copies, self.summary.copies());
        update(&mut self.memory, self.summary.allocations());
        self.summary.forget_events();
    }

    /// The length of the last whole interval.
    pub fn interval(&self) -> u64 {
        let last = self.intervals.iter().nth_back(1);
        last.map_or(0, |(times, _)| times.end - times.start)
    }

    /// The GPUs that have had work, each with its number in a report and its busy share of each
    /// interval, the latest last.
    pub fn gpus(&self) -> Vec<(usize, &Gpu, Vec<f64>)> {
        let known = Gpus::of(self.definitions()).all;
        let gpus = self.places.all.iter().enumerate().map(|(index, gpu)| {
            let whole = self.intervals.range(..self.intervals.len() - 1);
            let shares = whole.map(|(times, busy)| {
                let busy = busy.get(index).copied().unwrap_or(0);
                (busy as f64 / (times.end - times.start).max(1) as f64).min(1.0)
            });
            let number = known.partition_point(|other| other.node < gpu.node);
            (number, gpu, shares.collect())
        });
        let mut gpus = Vec::from_iter(gpus);
        gpus.sort_by_key(|&(number, ..)| number);
        gpus
    }

    pub fn definitions(&self) -> &Definitions {
        self.summary.definitions()
    }

    /// It has all definitions, losses and notes, and the events of the open interval.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Work that overlaps counts once, if it arrived in the same interval.
    fn spread(&mut self) {
        self.waiting.sort_unstable_by_key(|(_, times)| times.start);
        let mut covers = vec![Cover::default(); self.places.all.len()];
        for (gpu, times) in self.waiting.drain(..) {
            let new = covers[gpu].add(times);
            let reached = self.intervals.iter_mut().rev();
            for (times, busy) in reached.take_while(|(times, _)| times.end > new.start) {
                busy.resize(covers.len(), 0);
                let part = (new.end.min(times.end)).saturating_sub(new.start.max(times.start));
                busy[gpu] = busy[gpu].saturating_add(part);
            }
        }
    }
}

fn update<K: Ord>(rates: &mut BTreeMap<K, Rate>, rows: Vec<Row<K>>) {
    (rates.values_mut()).for_each(|rate| rate.recent = Totals::default());
    for Row { key, totals } in rows {
        let rate = rates.entry(key).or_default();
        rate.recent = totals;
        rate.all.merge(&totals);
    }
}
