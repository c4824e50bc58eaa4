//! The record of one call.

use wavetap_wire::message::{self, Body, Header};
use wavetap_wire::{Clock, Lost, Sources};

use super::{Thread, local, recording};
use crate::api::Function;
use crate::process::{self, Generation, OFF};
use crate::sys;

/// Runs `call`, which is the runtime's own `function`, and records it if that was asked for.
#[inline(always)]
pub fn traced<R>(function: &'static Function, stream: u64, call: impl FnOnce() -> R) -> R {
    let _scope = Scope::enter(function, stream);
    call()
}

/// Whether a [`Scope`] would do nothing for a function that neither waits nor is HIP's. The hooks that
/// run for each dispatch ask this first.
#[inline(always)]
pub fn needs_no_scope(function: &Function) -> bool {
    local::shortcut().get().is_some_and(|thread| {
        thread.generation.get() == process::generation()
            && thread.outer.is_open()
            && !thread.records(function.source)
    })
}

/// A call in progress. Dropping it records the call, also when an exception passes through.
pub struct Scope {
    /// `None` if there is nothing to do at the end.
    thread: Option<&'static Thread>,
    function: &'static Function,
    generation: Generation,
    recorded: bool,
    depth: u8,
    correlation: u64,
    ancestor: u64,
    start: u64,
}

impl Scope {
    /// Here are the two common cases, in code that calls nothing: a call that is of no interest
    /// inside another, and an outermost call with nothing special about it.
    #[inline(never)]
    pub fn enter(function: &'static Function, stream: u64) -> Self {
        let generation = process::generation();
        if generation == OFF {
            return Self::idle(function);
        }
        let is_current = |thread: &&Thread| thread.generation.get() == generation;
        let Some(thread) = local::shortcut().get().filter(is_current) else {
            return Self::enter_any(function, stream);
        };
        let recorded = thread.records(function.source);
        if thread.outer.is_open() {
            return match recorded || function.waits || function.source == Sources::HIP_RUNTIME {
                true => Self::enter_any(function, stream),
                false => Self::idle(function),
            };
        }
        let correlation = thread.next_id.get();
        if correlation == thread.end_of_ids.get()
            || thread.clock.get() != Clock::Tsc
            || function.has_stack && thread.records(Sources::STACKS)
        {
            return Self::enter_any(function, stream);
        }
        thread.next_id.set(correlation + 1);
        thread.outer.begin(function, correlation, stream);
        let mut scope = Self {
            thread: Some(thread),
            function,
            generation,
            recorded,
            depth: 0,
            correlation,
            ancestor: 0,
            start: 0,
        };
        if recorded {
            scope.start_recording(thread, sys::stamp(Clock::Tsc));
        }
        scope
    }

    #[inline(always)]
    fn idle(function: &'static Function) -> Self {
        Self {
            thread: None,
            function,
            generation: OFF,
            recorded: false,
            depth: 0,
            correlation: 0,
            ancestor: 0,
            start: 0,
        }
    }

    #[inline(never)]
    fn enter_any(function: &'static Function, stream: u64) -> Self {
        let mut scope = Self::idle(function);
        let Some(thread) = recording() else {
            return scope;
        };
        let (outer, is_inner) = (&thread.outer, thread.outer.is_open());
        scope.recorded = thread.records(function.source);
        if outer.source() == Some(Sources::RCCL) && function.source == Sources::HIP_RUNTIME {
            // One RCCL call can launch on several streams, and `ncclGroupEnd` names none.
            outer.stream.set(stream);
        }
        if !scope.recorded && is_inner && !function.waits {
            return scope;
        }
        (scope.thread, scope.generation) = (Some(thread), thread.generation.get());
        if scope.recorded || !is_inner {
            scope.correlation = thread.new_correlation();
        }
        match is_inner {
            true => scope.ancestor = outer.correlation.get(),
            false => outer.begin(function, scope.correlation, stream),
        }
        if function.has_stack && !is_inner && thread.records(Sources::STACKS) {
            thread.note_stack(function, scope.correlation, scope.recorded);
        }
        if scope.recorded {
            scope.start_recording(thread, thread.stamp());
        }
        scope
    }

    #[inline(always)]
    fn start_recording(&mut self, thread: &Thread, start: u64) {
        self.depth = thread.depth.replace(thread.depth.get().saturating_add(1));
        self.start = start;
        thread.with_link(None, |_, link| {
            let header = Header::new(0, 0, self.function.id, thread.tid.get());
            (link.running).enter(self.depth, header, self.correlation, self.ancestor, start);
        });
    }

    pub fn is_recorded(&self) -> bool {
        self.recorded
    }

    /// Lets the calls inside this one, and their GPU work, count as if it were not there.
    pub fn disown_inner_calls(&self) {
        if let Some(thread) = self.thread.filter(|_| self.ancestor == 0) {
            thread.outer.end();
        }
    }

    /// Whether to end the call with [`Scope::finish_with`].
    #[inline(always)]
    pub fn wants_values(&self) -> bool {
        self.recorded
            && self.thread.is_some_and(|thread| {
                self.function.source == Sources::RCCL || thread.records(Sources::ARGUMENTS)
            })
    }

    /// Ends the call, with the values that its function's signature describes.
    #[inline(never)]
    pub fn finish_with(&mut self, values: &[u64]) {
        self.leave(Some(values));
    }

    /// As [`Scope::enter`] is to [`Scope::enter_any`].
    #[inline(never)]
    fn finish(&mut self, thread: &Thread) {
        if self.ancestor != 0
            || self.function.waits
            || thread.generation.get() != self.generation
            || thread.clock.get() != Clock::Tsc
        {
            return self.finish_any();
        }
        if self.recorded {
            let call = message::Call {
                correlation: self.correlation,
                start: self.start,
                end: sys::stamp(Clock::Tsc),
            };
            let message = call.encode::<4>(self.function.id, thread.tid.get());
            let written = thread.with_link(
                None,
                #[inline(always)]
                |_, link| {
                    (thread.push_quickly(link.ring, &message))
                        .then(|| link.running.leave(self.depth))
                },
            );
            if written.flatten().is_none() {
                return self.finish_any();
            }
            thread.depth.set(self.depth);
        }
        thread.outer.end();
    }

    #[inline(never)]
    fn finish_any(&mut self) {
        self.leave(None);
    }

    #[inline(always)]
    fn leave(&mut self, values: Option<&[u64]>) {
        let Some(thread) = self
            .thread
            .take()
            .filter(|thread| thread.generation.get() == self.generation)
        else {
            return;
        };
        if self.recorded {
            let call = message::Call {
                correlation: self.correlation,
                start: self.start,
                end: thread.stamp(),
            };
            let inner = message::InnerCall {
                call,
                ancestor: self.ancestor,
            };
            let (function, tid) = (self.function.id, thread.tid.get());
            thread.depth.set(self.depth);
            thread.with_link(
                Some(Lost::Calls),
                #[inline(always)]
                |session, link| {
                    let loss = Some(Lost::Calls);
                    match values {
                        None if self.ancestor == 0 => {
                            thread.push(session, link, &call.encode::<4>(function, tid), loss)
                        }
                        None => thread.push(session, link, &inner.encode::<5>(function, tid), loss),
                        Some(values) => {
                            let message = message::Long::new(
                                message::CallWithValues { inner }.encode::<5>(function, tid),
                                values,
                                &[],
                            );
                            thread.push(session, link, &message, loss)
                        }
                    };
                    link.running.leave(self.depth);
                },
            );
        }
        if self.ancestor == 0 {
            thread.outer.end();
        }
        // What the program has waited for must be in the trace even if it is killed next. Inside a
        // call that waits, that is left to the outer one.
        if self.function.waits && thread.outer.function.get().is_none_or(|outer| !outer.waits) {
            process::guarded(|| process::existing().map(|process| process.hsa.collect()));
        }
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(thread) = self.thread {
            self.finish(thread);
        }
    }
}
