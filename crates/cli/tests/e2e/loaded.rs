//! A whole trace in memory, for tests to question.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use wavetap_devkit::Finished;
use wavetap_trace::{
    Call, Definitions, Dispatch, MemoryCopy, Origin, Reader, Record, Span, Timing,
};

#[derive(Default)]
pub struct Loaded {
    pub definitions: Definitions,
    pub calls: Vec<Call>,
    pub spans: Vec<Span>,
    pub dispatches: Vec<Dispatch>,
    pub copies: Vec<MemoryCopy>,
    /// The records of every kind that has no field of its own.
    pub others: Vec<Record>,
    /// The spans again, in order of their starts.
    pub ranges: Vec<Span>,
    pub lost: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    pub end: Option<u64>,
    log: Option<Finished>,
}

impl Loaded {
    /// The trace must have been finished, and hold nothing from outside its own span.
    #[track_caller]
    pub fn whole(path: &Path) -> Self {
        let trace = Self::cut(path);
        let recording = trace.definitions.recording().unwrap();
        // An event may begin before a flight recorder's window.
        let start = if recording.is_window() {
            0
        } else {
            recording.start
        };
        let span = start..=trace.end.expect("the trace was finished");
        let gpu_work = trace
            .dispatches
            .iter()
            .map(|d| d.timing)
            .chain(trace.copies.iter().map(|c| c.timing));
        let gpu_times = gpu_work.filter_map(|timing| {
            if let Timing::Timed { start, end } = timing {
                Some([start, end])
            } else {
                None
            }
        });
        for time in trace
            .calls
            .iter()
            .map(|call| [call.start, call.end])
            .chain(gpu_times)
            .flatten()
        {
            assert!(
                span.contains(&time),
                "{time} is outside the recording, {span:?}"
            );
        }
        let ids: HashSet<_> = trace
            .calls
            .iter()
            .map(|call| (call.process, call.correlation))
            .collect();
        assert_eq!(
            ids.len(),
            trace.calls.len(),
            "no two calls share a correlation id"
        );
        trace
    }

    #[track_caller]
    pub fn cut(path: &Path) -> Self {
        let mut trace = Self::default();
        for record in Reader::open(path).unwrap() {
            let record = record.unwrap();
            trace.definitions.add(&record);
            match record {
                Record::Call(call) => trace.calls.push(call),
                Record::Span(span) => trace.spans.push(span),
                Record::Dispatch(dispatch) => trace.dispatches.push(dispatch),
                Record::Copy(copy) => trace.copies.push(copy),
                Record::Loss(loss) => *trace.lost.entry(loss.what).or_default() += loss.count,
                Record::Note(note) => trace.notes.push(note.text),
                Record::End(end) => trace.end = Some(end.time),
                other => trace.others.push(other),
            }
        }
        trace.ranges = trace.spans.clone();
        trace
            .ranges
            .sort_by_key(|span| (span.call.start, span.call.correlation));
        trace
    }

    /// Keeps what wavetap printed, to show if the test fails.
    pub fn with_log(self, log: Finished) -> Self {
        Self {
            log: Some(log),
            ..self
        }
    }

    pub fn stderr(&self) -> &str {
        &self.log.as_ref().unwrap().stderr
    }

    pub fn calls_of(&self, name: &str) -> Vec<&Call> {
        self.calls
            .iter()
            .filter(|call| self.definitions.function_name(call.function) == name)
            .collect()
    }

    pub fn span_names(&self) -> Vec<&str> {
        self.ranges.iter().map(|span| &*span.name).collect()
    }

    /// Empty for the id 0. Any other span must be in the trace, which has one process.
    pub fn span_name(&self, id: u64) -> &str {
        let span = self.spans.iter().find(|span| span.call.correlation == id);
        if id == 0 { "" } else { &span.unwrap().name }
    }

    pub fn domains(&self) -> Vec<&str> {
        let domains = self
            .calls
            .iter()
            .map(|call| &*self.definitions.function(call.function).unwrap().domain);
        domains
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// How many dispatches each kernel has.
    pub fn kernels(&self) -> BTreeMap<String, usize> {
        tally(self.dispatches.iter().map(|d| {
            self.definitions
                .kernel_name(d.origin.process, d.kernel)
                .into_owned()
        }))
    }

    /// For each piece of work, the call that it names, which must be in the trace and enclose its submission.
    #[track_caller]
    pub fn callers<'a>(&self, origins: impl Iterator<Item = &'a Origin>) -> Vec<&Call> {
        let calls: HashMap<_, _> = self
            .calls
            .iter()
            .map(|call| ((call.process, call.correlation), call))
            .collect();
        let caller = |origin: &Origin| {
            let call = *calls
                .get(&(origin.process, origin.correlation))
                .unwrap_or_else(|| panic!("no call for {origin:?}"));
            assert_eq!(
                (call.tid, Some(call.function)),
                (origin.tid, origin.function)
            );
            assert!(
                (call.start..=call.end).contains(&origin.submitted),
                "{origin:?} is outside {call:?}"
            );
            call
        };
        origins.map(caller).collect()
    }

    /// How many dispatches each function launched.
    #[track_caller]
    pub fn launchers(&self) -> BTreeMap<String, usize> {
        let calls = self.callers(self.dispatches.iter().map(|dispatch| &dispatch.origin));
        tally(
            calls
                .iter()
                .map(|call| self.definitions.function_name(call.function).into_owned()),
        )
    }

    /// Nothing is lost, and all GPU work has times.
    #[track_caller]
    pub fn assert_complete(&self) {
        assert_eq!(self.lost, BTreeMap::new());
        self.dispatches
            .iter()
            .for_each(|dispatch| _ = timed(dispatch.timing));
        self.copies.iter().for_each(|copy| _ = timed(copy.timing));
    }
}

#[track_caller]
pub fn timed(timing: Timing) -> Range<u64> {
    let Timing::Timed { start, end } = timing else {
        panic!("the work is {timing:?}")
    };
    start..end
}

pub fn tally<K: Ord>(items: impl IntoIterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    items
        .into_iter()
        .for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

pub fn counts<T, const N: usize>(pairs: [(&str, T); N]) -> BTreeMap<String, T> {
    pairs
        .into_iter()
        .map(|(name, count)| (name.into(), count))
        .collect()
}
