//! GPU work and the host calls that can hold it up, put in order of time.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use crate::calls::Effect;
use crate::ordered::{Ordered, Unordered};

/// How many of each thread's calls are remembered.
const RECENT_CALLS: usize = 256;

/// A kernel or copy that has times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub start: u64,
    pub end: u64,
    /// When it was handed over, or `start` if the trace does not say.
    pub submitted: u64,
    pub thread: usize,
    pub gpu: usize,
    pub kind: Kind,
    /// It passes the filter, its time aside.
    pub chosen: bool,
    pub in_graph: bool,
    pub uses_scratch: bool,
    /// A kernel's row.
    pub row: usize,
    /// A kernel's workgroups or a copy's bytes, or 0 if they are unknown.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Compute,
    Collective,
    /// A kernel of HIP's that copies or fills. A record of the copy, if there is one, comes first.
    CopyKernel,
    ToDevice,
    ToHost,
    OtherCopy,
    Fill,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HostCall {
    pub start: u64,
    pub end: u64,
    pub effect: Effect,
}

/// A thread's latest calls, up to the start of the work at hand.
#[derive(Clone, Default)]
pub(crate) struct Recent(VecDeque<HostCall>);

#[derive(Default)]
pub(crate) struct Schedule {
    /// Apart, each is nearly in order already.
    kernels: Unordered<6>,
    copies: Unordered<6>,
    /// Allocations and frees, which a trace may have without their calls.
    pub memory: HostCalls,
    /// The API's calls, and the index that each of their threads has in the rest of the schedule.
    pub calls: (HostCalls, Vec<usize>),
}

#[derive(Default)]
pub(crate) struct HostCalls(Unordered<3>);

impl Kind {
    /// In the order of their declaration, so that `as` gives the index.
    const ALL: [Self; 7] = {
        use Kind::*;
        [
            Compute, Collective, CopyKernel, ToDevice, ToHost, OtherCopy, Fill,
        ]
    };

    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Compute | Self::Collective)
    }
}

impl Work {
    #[inline]
    fn pack(&self) -> [u64; 6] {
        let flags = self.kind as u64
            | u64::from(self.chosen) << 3
            | u64::from(self.in_graph) << 4
            | u64::from(self.uses_scratch) << 5;
        [
            self.start,
            self.end.saturating_sub(self.start),
            self.submitted,
            (self.thread as u64) << 32 | self.gpu as u64,
            (self.row as u64) << 6 | flags,
            self.size,
        ]
    }

    #[inline]
    fn unpack([start, duration, submitted, place, what, size]: [u64; 6]) -> Self {
        Self {
            start,
            end: start + duration,
            submitted,
            thread: (place >> 32) as usize,
            gpu: place as u32 as usize,
            kind: Kind::ALL[what as usize & 7],
            chosen: what & 1 << 3 != 0,
            in_graph: what & 1 << 4 != 0,
            uses_scratch: what & 1 << 5 != 0,
            row: (what >> 6) as usize,
            size,
        }
    }
}

impl Recent {
    /// The calls that reach into a stretch of time, the latest first.
    #[inline]
    pub fn during(&self, times: Range<u64>) -> impl Iterator<Item = &HostCall> {
        let reaching = self.0.iter().rev();
        (reaching.take_while(move |call| call.end > times.start))
            .filter(move |call| call.start < times.end)
    }

    fn push(&mut self, call: HostCall) {
        // One inside another adds nothing, and leaving it out keeps the ends in order.
        if self.0.back().is_some_and(|outer| call.end <= outer.end) {
            return;
        }
        if self.0.len() == RECENT_CALLS {
            self.0.pop_front();
        }
        self.0.push_back(call);
    }
}

impl Schedule {
    #[inline(always)]
    pub fn add_work(&mut self, work: &Work) {
        match work.kind {
            Kind::Compute | Kind::Collective | Kind::CopyKernel => self.kernels.push(work.pack()),
            _ => self.copies.push(work.pack()),
        }
    }

    /// Gives each piece of work in order of its start, with the calls of the thread that sent it.
    pub fn replay(self, threads: usize, mut each: impl FnMut(&Work, &Recent)) -> io::Result<()> {
        let (mut kernels, mut copies) = (self.kernels.finish()?, self.copies.finish()?);
        let (calls, indexes) = self.calls;
        let (mut calls, mut memory) = (calls.0.finish()?, self.memory.0.finish()?);
        let mut recent = vec![Recent::default(); threads];
        loop {
            let row = match copies.next_up_to(kernels.peek().unwrap_or(u64::MAX))? {
                None => kernels.next_up_to(u64::MAX)?,
                copy => copy,
            };
            let Some(work) = row.map(Work::unpack) else {
                return Ok(());
            };
            loop {
                let limit = memory.peek().unwrap_or(u64::MAX).min(work.start);
                if let Some((thread, call)) = HostCalls::take(&mut calls, limit)? {
                    recent[indexes[thread]].push(call);
                } else if let Some((thread, call)) = HostCalls::take(&mut memory, work.start)? {
                    recent[thread].push(call);
                } else {
                    break;
                }
            }
            each(&work, &recent[work.thread]);
        }
    }
}

impl HostCalls {
    pub fn add(&mut self, thread: usize, (start, end): (u64, u64), effect: Effect) {
        let what = (thread as u64) << 3 | effect as u64;
        self.0.push([start, end.saturating_sub(start), what]);
    }

    /// The next call with its thread, unless it starts after `limit`.
    #[inline(always)]
    fn take(calls: &mut Ordered<3>, limit: u64) -> io::Result<Option<(usize, HostCall)>> {
        Ok(calls.next_up_to(limit)?.map(|[start, duration, what]| {
            let (end, effect) = (start + duration, Effect::ALL[what as usize & 7]);
            ((what >> 3) as usize, HostCall { start, end, effect })
        }))
    }
}
