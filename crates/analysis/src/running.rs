//! What was still running when a recording ended.

use wavetap_trace::{Call, Definitions, Direction, Origin, ProcessKey, Record};

/// How many of each kind are kept.
const KEPT: usize = 16;

/// A call, span, kernel or copy that never finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    pub activity: Activity,
    pub process: ProcessKey,
    pub tid: u32,
    /// When it began, or for GPU work was submitted.
    pub since: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    Kernel { name: String, stream: u32 },
    Copy { direction: Direction, bytes: u64 },
    Call { name: String },
    Span { name: String },
}

/// The earliest of each kind. On a stream that hangs, the earliest kernel is the one at fault.
#[derive(Clone, Debug, Default)]
pub(crate) struct Earliest([Vec<(u64, Record)>; 4]);

impl Running {
    /// Of these unfinished events, the earliest kernel, copy, call and span.
    pub fn earliest(definitions: &Definitions, unfinished: &[Record]) -> Vec<Self> {
        let mut earliest = Earliest::default();
        unfinished.iter().for_each(|record| earliest.add(record));
        earliest.list(definitions, 1)
    }
}

impl Earliest {
    #[cold]
    pub fn add(&mut self, record: &Record) {
        let (kind, since) = match record {
            Record::Dispatch(dispatch) => (0, dispatch.origin.submitted),
            Record::Copy(copy) => (1, copy.origin.submitted),
            Record::Call(call) | Record::CallWithValues(call, _) => (2, call.start),
            Record::Span(span) => (3, span.call.start),
            _ => return,
        };
        let kept = &mut self.0[kind];
        let place = kept.partition_point(|&(earlier, _)| earlier <= since);
        if place < KEPT {
            kept.insert(place, (since, record.clone()));
            kept.truncate(KEPT);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        (other.0.iter().flatten()).for_each(|(_, record)| self.add(record));
    }

    pub fn list(&self, definitions: &Definitions, each: usize) -> Vec<Running> {
        let kept = self.0.iter().flat_map(|kind| kind.iter().take(each));
        let described = kept.filter_map(|(since, record)| {
            let (activity, (process, tid)) = describe(definitions, record)?;
            Some(Running {
                activity,
                process,
                tid,
                since: *since,
            })
        });
        described.collect()
    }
}

fn describe(definitions: &Definitions, record: &Record) -> Option<(Activity, (ProcessKey, u32))> {
    let submitter = |origin: &Origin| (origin.process, origin.tid);
    let caller = |call: &Call| (call.process, call.tid);
    Some(match record {
        Record::Dispatch(dispatch) => {
            let origin = &dispatch.origin;
            let name = definitions
                .kernel_name(origin.process, dispatch.kernel)
                .into();
            (
                Activity::Kernel {
                    name,
                    stream: origin.stream,
                },
                submitter(origin),
            )
        }
        Record::Copy(copy) => {
            let (direction, bytes) = (copy.direction, copy.bytes);
            (Activity::Copy { direction, bytes }, submitter(&copy.origin))
        }
        Record::Span(span) => {
            let name = definitions.span_name(span.call.function, &span.name).into();
            (Activity::Span { name }, caller(&span.call))
        }
        _ => {
            let (call, _) = record.as_call()?;
            let name = definitions.function_name(call.function).into();
            (Activity::Call { name }, caller(call))
        }
    })
}
