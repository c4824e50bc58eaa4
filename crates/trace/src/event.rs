//! What all kinds of event have in common.

use crate::model::{Call, Origin, ProcessKey, Record, Recording, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub process: ProcessKey,
    pub tid: u32,
    /// When it ended, unless it is unfinished. For untimed work this is when it was submitted.
    pub end: Option<u64>,
}

impl Record {
    /// `None` for a definition, a loss, a note or the end.
    #[inline]
    pub fn event(&self) -> Option<Event> {
        let on_host = |call: &Call| {
            (
                call.process,
                call.tid,
                (!call.unfinished).then_some(call.end),
            )
        };
        let on_gpu = |origin: &Origin, timing| {
            let end = match timing {
                Timing::Timed { end, .. } => Some(end),
                Timing::Untimed => Some(origin.submitted),
                Timing::Unfinished => None,
            };
            (origin.process, origin.tid, end)
        };
        let (process, tid, end) = match self {
            Self::Call(call) | Self::CallWithValues(call, _) => on_host(call),
            Self::Span(span) => on_host(&span.call),
            Self::Dispatch(dispatch) => on_gpu(&dispatch.origin, dispatch.timing),
            Self::Copy(copy) => on_gpu(&copy.origin, copy.timing),
            Self::Allocation(memory) => {
                (memory.origin.process, memory.origin.tid, Some(memory.end))
            }
            Self::ProbeResult(result) => (result.process, 0, Some(result.time)),
            _ => return None,
        };
        Some(Event { process, tid, end })
    }
}

impl Recording {
    /// Among the `sources` of a trace that has only the events that ended from its `start` on.
    pub const WINDOW: &str = "keep-last";

    /// Whether it is the last part of a longer recording. An event may then have begun before `start`.
    pub fn is_window(&self) -> bool {
        self.sources.iter().any(|source| source == Self::WINDOW)
    }
}
