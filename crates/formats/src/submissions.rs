//! What each HIP call submitted to the GPU, for formats that write a call before they meet its work.
//!
//! One sort brings each call together with its work. A second puts the findings back in the order of
//! the trace, so that an exporter picks them up as it goes.

use std::io;
use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ExportError;
use crate::names::Domain;
use crate::sorter::{Sorted, Sorter};
use crate::view::{Detail, Event, View};

/// The work of one call. The stream, agent and queue are those of its first kernel, or else of a copy.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Submitted {
    /// Counts HIP calls from 1. It is 0 for a piece of work whose call has not been found yet.
    call: u64,
    correlation: u64,
    process: u32,
    pub stream: u32,
    /// Above 0 if the call launched a graph.
    pub graph: u32,
    pub agent: u32,
    pub queue: u32,
    pub dispatches: u32,
}

type ByCall = fn(&Submitted) -> u64;

pub struct Submissions {
    found: Sorted<Submitted, u64, ByCall>,
    calls: u64,
}

impl Submissions {
    /// Reads the trace once. A large one is sorted in `folder`.
    pub fn collect(view: &View, folder: &Path) -> Result<Self, ExportError> {
        let failed = ExportError::writing(folder);
        // A call follows its work, and kernels precede copies.
        let mut items = Sorter::new(folder, |it: &Submitted| {
            (it.process, it.correlation, it.call, it.dispatches == 0)
        });
        let mut calls = 0;
        view.each_event(|event| {
            let mut item = Submitted {
                process: event.process.0,
                correlation: event.correlation,
                ..Submitted::default()
            };
            let (origin, agent) = match event.detail {
                Detail::Dispatch(dispatch) => {
                    (item.queue, item.dispatches) = (dispatch.queue, 1);
                    (&dispatch.origin, dispatch.agent)
                }
                Detail::Copy(copy) => (&copy.origin, copy.destination),
                _ if event.kind.domain == Domain::Hip => {
                    calls += 1;
                    item.call = calls;
                    return items.push(item).map_err(&failed);
                }
                _ => return Ok(()),
            };
            (item.stream, item.graph, item.agent) = (origin.stream, origin.graph, agent.0);
            match item.stream != 0 || item.graph != 0 {
                true => items.push(item).map_err(&failed),
                false => Ok(()),
            }
        })?;
        let join = || {
            let mut items = items.finish()?;
            let mut found = Sorter::new(folder, (|it| it.call) as ByCall);
            let mut open = None::<Submitted>;
            while let Some(item) = items.next()? {
                let is_same = |work: &Submitted| {
                    (work.process, work.correlation) == (item.process, item.correlation)
                };
                match (open.take().filter(is_same), item.call) {
                    (None, 0) => open = Some(item),
                    (None, _) => {}
                    (Some(work), 0) => {
                        let dispatches = work.dispatches.saturating_add(item.dispatches);
                        open = Some(Submitted { dispatches, ..work });
                    }
                    (Some(work), call) => found.push(Submitted { call, ..work })?,
                }
            }
            found.finish()
        };
        let found = join().map_err(failed)?;
        Ok(Self { found, calls: 0 })
    }

    /// Give it every event, in the order of the trace. Work on the default stream is found only if
    /// it is a graph's.
    pub fn of(&mut self, event: &Event) -> io::Result<Submitted> {
        if event.kind.domain != Domain::Hip {
            return Ok(Submitted::default());
        }
        self.calls += 1;
        let found = self.found.next_if(|&call| call == self.calls)?;
        Ok(found.unwrap_or_default())
    }
}
