//! Joins the start of each span to its end, which may come through another thread's ring, and first.

use std::collections::HashMap;

use wavetap_trace::{Record, Span};

use crate::output::{Output, Sink};

/// The memory that open spans may take. One that begins beyond it is written at once, as unfinished.
const BYTES_LIMIT: usize = 64 << 20;
const EARLY_ENDS_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct Spans {
    open: HashMap<u64, Span>,
    bytes: usize,
    early_ends: HashMap<u64, u64>,
}

impl Spans {
    pub fn start<S: Sink>(&mut self, span: Span, out: &mut Output<S>) {
        if let Some(end) = self.early_ends.remove(&span.call.correlation) {
            write(span, end, false, out);
        } else if self.bytes > BYTES_LIMIT {
            write(span, 0, true, out);
        } else {
            self.bytes += size(&span);
            self.open.insert(span.call.correlation, span);
        }
    }

    pub fn end<S: Sink>(&mut self, id: u64, time: u64, out: &mut Output<S>) {
        if let Some(span) = self.open.remove(&id) {
            self.bytes -= size(&span);
            write(span, time, false, out);
        } else if self.early_ends.len() < EARLY_ENDS_LIMIT {
            self.early_ends.insert(id, time);
        }
    }

    /// Names a span that is still open.
    pub fn rename(&mut self, id: u64, name: &str) {
        if let Some(span) = self.open.get_mut(&id).filter(|_| self.bytes <= BYTES_LIMIT) {
            self.bytes = self.bytes - span.name.len() + name.len();
            name.clone_into(&mut span.name);
        }
    }

    /// Writes every open span as unfinished at `time`, the innermost first.
    pub fn report_unfinished<S: Sink>(&self, time: u64, out: &mut Output<S>) {
        let mut open = Vec::from_iter(self.open.values().cloned());
        open.sort_unstable_by_key(|span| {
            std::cmp::Reverse((span.call.start, span.call.correlation))
        });
        open.into_iter()
            .for_each(|span| write(span, time, true, out));
    }
}

fn size(span: &Span) -> usize {
    2 * size_of::<Span>() + span.name.len() + size_of_val(&*span.values)
}

fn write<S: Sink>(mut span: Span, end: u64, unfinished: bool, out: &mut Output<S>) {
    (span.call.end, span.call.unfinished) = (end.max(span.call.start), unfinished);
    out.write(&Record::Span(span));
}
