//! The record of a marker, a range or an OpenMP construct.
//!
//! Its start is written at once, so a span that never ends is still in the trace.

use wavetap_wire::Lost;
use wavetap_wire::message::{self, Body, Shape};

use super::recording;
use crate::api::Function;
use crate::process::{self, Generation};

pub struct Span<'a> {
    /// What kind of span it is. It is recorded if this function's source is.
    pub function: &'static Function,
    pub shape: Shape,
    pub name: &'a [u8],
    /// As the function's signature describes them.
    pub values: &'a [u64],
    /// GPU work that the thread submits inside it is put down to it, as it would be to a call.
    pub leads_work: bool,
}

/// A span that has begun. Plain data, to keep wherever the runtime has room.
#[derive(Clone, Copy)]
pub struct OpenSpan {
    generation: Generation,
    pub id: u64,
    parent: u64,
}

impl Span<'_> {
    /// Gives `None` if there is nothing to end: it was an instant, was not wanted, or was lost.
    pub fn begin(self) -> Option<OpenSpan> {
        let thread = recording().filter(|thread| thread.records(self.function.source))?;
        let open = OpenSpan {
            generation: thread.generation.get(),
            id: thread.new_correlation(),
            parent: thread.span.get(),
        };
        let start = message::SpanStart {
            correlation: open.id,
            ancestor: open.parent,
            stamp: thread.stamp(),
            shape: self.shape as u32,
            values: self.values.len() as u32,
        };
        let message = message::Long::new(
            start.encode::<5>(self.function.id, thread.tid.get()),
            self.values,
            self.name,
        );
        if !thread.write(&message, Some(Lost::Spans)) || self.shape == Shape::Instant {
            return None;
        }
        if self.shape == Shape::Nested {
            thread.span.set(open.id);
        }
        if self.leads_work && !thread.outer.is_open() {
            thread.outer.begin(self.function, open.id, 0);
        }
        Some(open)
    }
}

impl OpenSpan {
    /// This span, once `outer` has ended before it.
    pub fn outliving(mut self, outer: Self) -> Self {
        if self.parent == outer.id {
            self.parent = outer.parent;
        }
        self
    }

    /// A nested span, or one that leads work, ends on the thread that began it. Others end on any.
    pub fn end(self) {
        let Some(thread) = recording().filter(|thread| thread.generation.get() == self.generation)
        else {
            return;
        };
        if thread.span.get() == self.id {
            thread.span.set(self.parent);
        }
        if thread.outer.correlation.get() == self.id {
            thread.outer.end();
        }
        let message = message::SpanEnd {
            correlation: self.id,
            stamp: thread.stamp(),
        }
        .encode::<3>(0, 0);
        // An end is never dropped: its span would seem to last for ever.
        if !thread.write(&message, None) {
            process::guarded(|| {
                let session = process::get().sessions.current();
                session
                    .filter(|session| session.generation == self.generation)
                    .map(|session| session.send(&message))
            });
        }
    }
}
