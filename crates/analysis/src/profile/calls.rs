//! Filters each call, and hands it to accumulators of its own, so that a second thread can do it.

use foldhash::HashSet;
use wavetap_trace::{Call, CallChunk, Definitions, ProcessKey};

use super::sieve::Sieve;
use crate::calls::Effect;
use crate::filter::Selector;
use crate::gaps::Chunks;
use crate::places::Threads;
use crate::stacks::Stacks;
use crate::work::HostCalls;
use crate::{Calls, Lane, Subject, Summary, Thread, Timeline};

/// The alignment keeps it out of the cache lines that the other thread writes.
#[repr(align(128))]
pub(super) struct CallIntake<'a> {
    definitions: Definitions,
    selector: &'a Selector<'a>,
    pub sieve: Sieve<'a>,
    pub threads: Threads,
    pub summary: Summary,
    pub calls: Calls,
    pub stacks: Stacks,
    pub schedule: HostCalls,
    pub chunks: Chunks,
    pub timeline: Option<Timeline>,
    /// The processes that were seen to allocate on a GPU, and to pin host memory.
    pub allocating: HashSet<ProcessKey>,
    pub pinning: HashSet<ProcessKey>,
}

impl<'a> CallIntake<'a> {
    /// `definitions` has all of the trace's functions.
    pub fn new(
        definitions: Definitions,
        selector: &'a Selector<'a>,
        timeline: Option<Timeline>,
    ) -> Self {
        Self {
            definitions,
            selector,
            sieve: Sieve::new(selector),
            threads: Threads::default(),
            summary: Summary::new(),
            calls: Calls::default(),
            stacks: Stacks::default(),
            schedule: HostCalls::default(),
            chunks: Chunks::default(),
            timeline,
            allocating: HashSet::default(),
            pinning: HashSet::default(),
        }
    }

    pub fn add_chunk(&mut self, chunk: CallChunk) {
        let offset = chunk.offset;
        for call in chunk {
            self.chunks.add(offset, &call);
            self.add(&call);
        }
    }

    #[inline(always)]
    fn add(&mut self, call: &Call) {
        let (process, tid, times) = (call.process, call.tid, (call.start, call.end));
        let row = self.calls.find(&self.definitions, call.function);
        if let Some(effect) = self.calls.rows()[row].effect {
            match effect {
                Effect::Allocate => _ = self.allocating.insert(process),
                Effect::Pin => _ = self.pinning.insert(process),
                _ => {}
            }
            let thread = self.threads.index(process, tid);
            self.schedule.add(thread, times, effect);
        }
        let chosen = self.selector.host(process, tid, Some(call.start));
        if !self.sieve.passes(chosen, times) {
            return;
        }
        self.summary.add_call(call);
        self.calls.count(row, call);
        self.stacks.add_call(&self.definitions, call);
        if let Some(timeline) = self.timeline.as_mut().filter(|_| call.ancestor == 0) {
            let (thread, depth) = (Thread { process, tid }, None);
            let subject = Subject::Call(row as u32);
            timeline.add(Lane::Thread { thread, depth }, subject, times);
        }
    }
}
