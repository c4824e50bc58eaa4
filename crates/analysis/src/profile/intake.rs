//! Filters each record but calls, and hands it to the accumulators.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use wavetap_trace::{
    Allocation, Direction, Dispatch, MemoryCopy, MemoryOperation, Origin, ProcessKey, Record,
    Recording, Span, Timing,
};

use super::calls::CallIntake;
use super::sieve::Sieve;
use crate::calls::Effect;
use crate::filter::{KernelChoice, Selector};
use crate::gaps::Chunks;
use crate::kernels::Role;
use crate::places::{Gpus, Threads};
use crate::ranges::{Ranges, Submitted};
use crate::stacks::Stacks;
use crate::work::{Kind, Schedule, Work};
use crate::{Calls, Durations, Filter, FilterError, Kernels, Lane, Subject, Summary, Timeline};

pub(super) struct Intake<'a> {
    pub selector: &'a Selector<'a>,
    pub kernel_choice: KernelChoice<'a>,
    pub gpus: Gpus,
    pub threads: Threads,
    pub summary: Summary,
    pub kernels: Kernels,
    pub calls: Calls,
    pub copies: BTreeMap<Direction, Durations>,
    pub ranges: Ranges,
    pub stacks: Stacks,
    pub probes: crate::Probes,
    pub unattributed: u64,
    pub schedule: Schedule,
    pub chunks: Chunks,
    pub timeline: Option<Timeline>,
    has_ranges: bool,
    sieve: Sieve<'a>,
    /// The processes that were seen to allocate on a GPU, and never to pin host memory.
    unpinned: HashSet<ProcessKey>,
}

impl wavetap_trace::Visitor for Intake<'_> {
    #[inline(always)]
    fn see(&mut self, record: &Record, chunk: u64) {
        self.add(record, chunk);
    }
}

impl<'a> Intake<'a> {
    pub fn new(
        selector: &'a Selector<'a>,
        gpus: Gpus,
        has_ranges: bool,
        timeline: Option<Timeline>,
    ) -> Self {
        Self {
            selector,
            kernel_choice: selector.kernels(),
            gpus,
            threads: Threads::default(),
            summary: Summary::new(),
            kernels: Kernels::default(),
            calls: Calls::default(),
            copies: BTreeMap::new(),
            ranges: Ranges::default(),
            stacks: Stacks::default(),
            probes: crate::Probes::default(),
            unattributed: 0,
            schedule: Schedule::default(),
            chunks: Chunks::default(),
            timeline,
            has_ranges,
            sieve: Sieve::new(selector),
            unpinned: HashSet::default(),
        }
    }

    /// `chunk` is the offset of the record's chunk.
    #[inline(always)]
    fn add(&mut self, record: &Record, chunk: u64) {
        let passes = match record {
            Record::Dispatch(dispatch) => self.add_dispatch(dispatch),
            Record::Copy(copy) => self.add_copy(copy),
            Record::Span(span) => self.add_span(span, chunk),
            Record::Allocation(allocation) => self.add_allocation(allocation),
            _ => true,
        };
        // An accumulator that needs only the definitions and the filtered events goes here.
        self.probes.add(self.summary.definitions(), record, passes);
        if passes {
            self.summary.add(record);
        }
    }

    /// Call once, after every record.
    pub fn absorb(&mut self, calls: CallIntake) {
        self.unpinned = &calls.allocating - &calls.pinning;
        self.calls = calls.calls;
        self.summary.absorb_calls(calls.summary);
        self.stacks.absorb_calls(calls.stacks);
        self.chunks.absorb(calls.chunks);
        self.sieve.absorb(calls.sieve);
        let threads = calls.threads.all.iter();
        let indexes = threads.map(|thread| self.threads.index(thread.process, thread.tid));
        self.schedule.calls = (calls.schedule, indexes.collect());
        if let Some((timeline, calls)) = self.timeline.as_mut().zip(calls.timeline) {
            timeline.absorb(calls);
        }
    }

    /// When the recording began, and the stretch of time that the filter leaves.
    pub fn window(&self, filter: &Filter) -> Result<(u64, Range<u64>), FilterError> {
        let recording = self.summary.definitions().recording();
        let origin = recording.map_or(0, |recording| recording.start);
        let mut extent = self.sieve.all;
        let ends = recording
            .map(|_| origin)
            .into_iter()
            .chain(self.summary.end());
        ends.for_each(|time| extent.add((time, time)));
        let times = &self.selector.times;
        if filter.from.is_some() && times.start > extent.1 {
            let length = extent.1.saturating_sub(origin);
            return Err(FilterError::Late { length });
        }
        if !filter.ranges.is_empty() {
            extent = self.sieve.counted;
        }
        // A range may have been open for days before a flight recorder's window.
        if recording.is_some_and(Recording::is_window) {
            extent.0 = extent.0.max(origin);
        }
        let end = extent.1.min(times.end);
        Ok((origin, extent.0.max(times.start).min(end)..end))
    }

    /// For each thread, whether its process's set-up was recorded, and pinned no memory.
    pub fn never_pins(&self) -> Vec<bool> {
        let recording = self.summary.definitions().recording();
        let launched =
            recording.is_some_and(|recording| !recording.attached && !recording.is_window());
        let never = |key| launched && self.unpinned.contains(key);
        Vec::from_iter(self.threads.all.iter().map(|thread| never(&thread.process)))
    }

    fn add_span(&mut self, span: &Span, chunk: u64) -> bool {
        let call = &span.call;
        self.chunks.add(chunk, call);
        let chosen = self.selector.host(call.process, call.tid, Some(call.start));
        let passes = self.sieve.passes(chosen, (call.start, call.end));
        if passes {
            let thread = self.threads.index(call.process, call.tid);
            (self.ranges).add_span(self.summary.definitions(), thread, span);
        }
        passes
    }

    fn add_allocation(&mut self, allocation: &Allocation) -> bool {
        let Origin { process, tid, .. } = allocation.origin;
        let times = (allocation.origin.submitted, allocation.end);
        let effect = match allocation.operation {
            MemoryOperation::Allocate => Some(Effect::Allocate),
            MemoryOperation::Free => Some(Effect::Free),
            _ => None,
        };
        if let Some(effect) = effect {
            let thread = self.threads.index(process, tid);
            self.schedule.memory.add(thread, times, effect);
        }
        let definitions = self.summary.definitions();
        let gpu = (allocation.agent).and_then(|id| self.gpus.index(definitions, process, id));
        let chosen = self.selector.memory() && self.selector.gpu(gpu);
        self.sieve.passes(
            chosen && self.selector.host(process, tid, Some(times.0)),
            times,
        )
    }

    #[inline]
    fn add_dispatch(&mut self, dispatch: &Dispatch) -> bool {
        let (origin, definitions) = (&dispatch.origin, self.summary.definitions());
        let gpu = self.gpus.index(definitions, origin.process, dispatch.agent);
        let (row, registers) = self.kernels.find(definitions, dispatch);
        let kernel = &self.kernels.rows()[row];
        let chosen = self.kernel_choice.has(row, &kernel.name) && self.selector.gpu(gpu);
        let groups = |axis: usize| match dispatch.workgroup[axis] {
            0 => 0,
            1 => u64::from(dispatch.grid[axis]),
            size => u64::from(dispatch.grid[axis].div_ceil(size)),
        };
        let kind = match kernel.role {
            Role::Compute => Kind::Compute,
            Role::Collective => Kind::Collective,
            Role::Copy => Kind::CopyKernel,
        };
        let work = Work {
            uses_scratch: dispatch.scratch > 0,
            row,
            size: (groups(0) * groups(1)).saturating_mul(groups(2)),
            ..self.work(origin, dispatch.timing, kind, chosen)
        };
        let passes = self.sieve.passes(work.chosen, (work.start, work.end));
        let subject = passes.then_some(Subject::Kernel(row as u32));
        self.place(work, gpu, origin, dispatch.timing, subject);
        if passes {
            self.kernels.count(row, registers, dispatch);
            self.stacks.add_kernel(origin, row, dispatch.timing);
            self.attribute(work.thread, origin, dispatch.timing, Submitted::Kernel);
        }
        passes
    }

    fn add_copy(&mut self, copy: &MemoryCopy) -> bool {
        let gpus = self.gpus.of_copy(self.summary.definitions(), copy);
        let chosen = self.selector.memory() && gpus.iter().any(|&gpu| self.selector.gpu(gpu));
        let kind = match copy.direction {
            Direction::HostToDevice => Kind::ToDevice,
            Direction::DeviceToHost => Kind::ToHost,
            Direction::Fill => Kind::Fill,
            _ => Kind::OtherCopy,
        };
        let work = Work {
            size: copy.bytes,
            ..self.work(&copy.origin, copy.timing, kind, chosen)
        };
        let passes = self.sieve.passes(work.chosen, (work.start, work.end));
        let subject = passes.then_some(Subject::Copy(copy.direction));
        for gpu in gpus {
            self.place(work, gpu, &copy.origin, copy.timing, subject);
        }
        if passes {
            self.copies
                .entry(copy.direction)
                .or_default()
                .add(copy.timing);
            self.stacks.add_copy(copy);
            let what = match copy.dispatch {
                0 => Submitted::Copy,
                _ => Submitted::CopyByKernel,
            };
            self.attribute(work.thread, &copy.origin, copy.timing, what);
        }
        passes
    }

    /// Work without times counts as an instant at its submission.
    #[inline(always)]
    fn work(&mut self, origin: &Origin, timing: Timing, kind: Kind, chosen: bool) -> Work {
        let (start, end) = match timing {
            Timing::Timed { start, end } => (start, end),
            _ => (origin.submitted, origin.submitted),
        };
        let submitted = submission(origin, timing);
        Work {
            start,
            end,
            submitted: origin.submitted,
            thread: self.threads.index(origin.process, origin.tid),
            gpu: 0,
            kind,
            chosen: chosen && self.selector.host(origin.process, origin.tid, submitted),
            in_graph: origin.graph != 0,
            uses_scratch: false,
            row: 0,
            size: 0,
        }
    }

    /// Puts work on its GPU's schedule, and with a `subject` on the timeline.
    #[inline(always)]
    fn place(
        &mut self,
        work: Work,
        gpu: Option<usize>,
        origin: &Origin,
        timing: Timing,
        subject: Option<Subject>,
    ) {
        let (Some(gpu), Timing::Timed { start, end }) = (gpu, timing) else {
            return;
        };
        if !self.selector.gpu(Some(gpu)) {
            return;
        }
        if end >= self.selector.times.start && start < self.selector.times.end {
            self.schedule.add_work(&Work { gpu, ..work });
        }
        if let Some((timeline, subject)) = self.timeline.as_mut().zip(subject) {
            let (process, stream) = (origin.process, origin.stream);
            timeline.add(
                Lane::Stream {
                    gpu,
                    process,
                    stream,
                },
                subject,
                (start, end),
            );
        }
    }

    #[inline]
    fn attribute(&mut self, thread: usize, origin: &Origin, timing: Timing, what: Submitted) {
        match submission(origin, timing) {
            _ if !self.has_ranges => {}
            Some(time) => self.ranges.add_work(thread, time, what, timing),
            None => self.unattributed += 1,
        }
    }
}

/// An import that lacks the submitting call gives the work's start in place of its submission.
#[inline]
fn submission(origin: &Origin, timing: Timing) -> Option<u64> {
    let unknown = matches!(timing, Timing::Timed { start, .. } if start == origin.submitted);
    (origin.function.is_some() || !unknown).then_some(origin.submitted)
}
