//! Which events a profile covers.

use std::ops::Range;

use foldhash::HashMap;
use wavetap_trace::{Definitions, ProcessKey, Span, printable};

use crate::places::{Gpus, Thread};

/// Their times take 16 bytes each.
const MAX_RANGES: usize = 4_000_000;

/// An event must pass every part that is given, and passes a list if it matches any item.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Nanoseconds since the recording began.
    pub from: Option<u64>,
    pub to: Option<u64>,
    /// Whole names, in which `*` stands for any text.
    pub ranges: Vec<String>,
    /// Parts of names, likewise.
    pub kernels: Vec<String>,
    /// Positions among the trace's GPUs, in the driver's order.
    pub gpus: Vec<usize>,
    pub pids: Vec<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("the trace has no process {pid}\nhelp: its processes are: {known}")]
    Process { pid: u32, known: String },
    #[error("the trace has no GPU {gpu}\nhelp: GPUs count from 0, and it has {count}")]
    Gpu { gpu: usize, count: usize },
    #[error(
        "the trace has no range named \"{0}\"\n\
         help: give a whole name, as `report --json` lists them; `*` stands for any text"
    )]
    Range(String),
    #[error(
        "no kernel that ran has \"{0}\" in its name\n\
         help: give a part of a name, as `report --json` lists them; `*` stands for any text"
    )]
    Kernel(String),
    #[error(
        "more than {MAX_RANGES} ranges match, which is the limit\n\
         help: name an outer range, or narrow the time with --from and --to"
    )]
    TooManyRanges,
    #[error("the recording ends after {:.6} s\nhelp: give --from an earlier time", *.length as f64 / 1e9)]
    Late { length: u64 },
}

/// A filter, with what it means in one trace.
pub(crate) struct Selector<'a> {
    filter: &'a Filter,
    /// In the trace's clock.
    pub times: Range<u64>,
    processes: Vec<ProcessKey>,
    /// The first and last instants of the chosen ranges. In the end they are in order and apart.
    ranges: HashMap<Thread, Vec<(u64, u64)>>,
    range_count: usize,
    ranges_met: Vec<bool>,
}

/// The part of a filter that learns as kernels come by.
pub(crate) struct KernelChoice<'a> {
    patterns: &'a [String],
    met: Vec<bool>,
    /// By kernel row, as far as they were asked for.
    chosen: Vec<bool>,
}

impl<'a> Selector<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let mut selector = Self {
            filter,
            times: 0..0,
            processes: Vec::new(),
            ranges: HashMap::default(),
            range_count: 0,
            ranges_met: vec![false; filter.ranges.len()],
        };
        selector.set_origin(0);
        selector
    }

    pub fn set_origin(&mut self, origin: u64) {
        let Filter { from, to, .. } = self.filter;
        self.times = from.map_or(0, |from| origin.saturating_add(from))
            ..to.map_or(u64::MAX, |to| origin.saturating_add(to));
    }

    /// Every span must come here before [`Selector::resolve`].
    pub fn see_span(&mut self, definitions: &Definitions, span: &Span) -> Result<(), FilterError> {
        if self.filter.ranges.is_empty() {
            return Ok(());
        }
        let call = &span.call;
        let (shown, mut chosen) = (definitions.span_name(call.function, &span.name), false);
        for (pattern, met) in self.filter.ranges.iter().zip(&mut self.ranges_met) {
            let matched = matches_pattern(pattern, &shown) || matches_pattern(pattern, &span.name);
            (*met, chosen) = (*met || matched, chosen || matched);
        }
        if chosen && call.start < self.times.end {
            self.range_count += 1;
            if self.range_count > MAX_RANGES {
                return Err(FilterError::TooManyRanges);
            }
            let (process, tid) = (call.process, call.tid);
            let ranges = self.ranges.entry(Thread { process, tid }).or_default();
            ranges.push((call.start, call.end));
        }
        Ok(())
    }

    /// Refuses a process, GPU or range that the trace lacks.
    pub fn resolve(&mut self, definitions: &Definitions, gpus: &Gpus) -> Result<(), FilterError> {
        for &pid in &self.filter.pids {
            let before = self.processes.len();
            let named = definitions.processes().filter(|process| process.pid == pid);
            self.processes.extend(named.map(|process| process.key));
            if self.processes.len() == before {
                let pids = definitions.processes().take(32);
                let known = Vec::from_iter(pids.map(|process| process.pid.to_string())).join(", ");
                return Err(FilterError::Process { pid, known });
            }
        }
        let count = gpus.all.len();
        if let Some(&gpu) = self.filter.gpus.iter().find(|&&gpu| gpu >= count) {
            return Err(FilterError::Gpu { gpu, count });
        }
        if let Some(pattern) = unmet(&self.filter.ranges, &self.ranges_met) {
            return Err(FilterError::Range(pattern));
        }
        for (process, deputy, tid) in definitions.deputies() {
            let chosen = self.ranges.get(&Thread { process, tid }).cloned();
            let own = self.ranges.entry(Thread {
                process,
                tid: deputy,
            });
            own.or_default().extend(chosen.unwrap_or_default());
        }
        for ranges in self.ranges.values_mut() {
            ranges.sort_unstable();
            ranges.dedup_by(|next, kept| {
                let overlaps = next.0 <= kept.1;
                kept.1 = kept.1.max(if overlaps { next.1 } else { 0 });
                overlaps
            });
        }
        Ok(())
    }

    pub fn kernels(&self) -> KernelChoice<'a> {
        KernelChoice {
            patterns: &self.filter.kernels,
            met: vec![false; self.filter.kernels.len()],
            chosen: Vec::new(),
        }
    }

    /// Whether an event that begins at `start` passes the times.
    #[inline]
    pub fn time(&self, start: u64) -> bool {
        self.times.contains(&start) || self.times == (0..u64::MAX)
    }

    /// Whether what a thread did at some time passes the processes and ranges.
    #[inline(always)]
    pub fn host(&self, process: ProcessKey, tid: u32, time: Option<u64>) -> bool {
        let in_range = || {
            let (ranges, time) = (self.ranges.get(&Thread { process, tid })?, time?);
            let begun = ranges.partition_point(|&(start, _)| start <= time);
            Some(time <= ranges[..begun].last()?.1)
        };
        (self.processes.is_empty() || self.processes.contains(&process))
            && (self.filter.ranges.is_empty() || in_range() == Some(true))
    }

    #[inline]
    pub fn gpu(&self, gpu: Option<usize>) -> bool {
        self.filter.gpus.is_empty() || gpu.is_some_and(|gpu| self.filter.gpus.contains(&gpu))
    }

    /// Whether copies and allocations can pass.
    pub fn memory(&self) -> bool {
        self.filter.kernels.is_empty()
    }
}

impl KernelChoice<'_> {
    /// Rows must be asked for in order of first sight.
    #[inline]
    pub fn has(&mut self, row: usize, name: &str) -> bool {
        if row == self.chosen.len() {
            let mut chosen = self.patterns.is_empty();
            for (pattern, met) in self.patterns.iter().zip(&mut self.met) {
                let matched = matches_pattern(&format!("*{pattern}*"), name);
                (*met, chosen) = (*met || matched, chosen || matched);
            }
            self.chosen.push(chosen);
        }
        self.chosen[row]
    }

    /// Once every dispatch was seen, refuses a pattern that matched none.
    pub fn check(&self) -> Result<(), FilterError> {
        unmet(self.patterns, &self.met).map_or(Ok(()), |pattern| Err(FilterError::Kernel(pattern)))
    }
}

fn unmet(patterns: &[String], met: &[bool]) -> Option<String> {
    let index = met.iter().position(|met| !met)?;
    Some(printable(&patterns[index]))
}

/// Whether the whole text fits the pattern, in which `*` stands for any text.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = (text.strip_prefix(head)).and_then(|text| text.strip_suffix(tail));
    let after = |text, part| str::split_once(text, part).map(|(_, after)| after);
    inner.is_some_and(|inner| middle.split('*').try_fold(inner, after).is_some())
}
