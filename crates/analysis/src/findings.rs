//! Known ways to waste a GPU, each with the time that it cost. `docs/reports.md` states the rules.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::Gpu;
use crate::calls::Effect;
use crate::usage::{Cover, Step};
use crate::work::{Kind, Recent, Work};

/// A finding costs at least this much of the time from its GPU's first work to its last.
const MIN_SHARE: f64 = 0.05;
const MIN_COST: u64 = 100_000;
/// A longer wait, or a longer kernel, is not a matter of overhead.
const SHORT: u64 = 500_000;
/// Work that was handed over this long before the GPU fell idle may still have been on its way.
const LAUNCH_LATENCY: u64 = 20_000;
const SMALL_COPY_BYTES: u64 = 64 << 10;
/// A shorter kernel gains little from more workgroups.
const LONG_KERNEL: u64 = 100_000;
const LAG_RATIO: f64 = 1.25;
/// Beside a GPU with this many times its work, another is not doing a share of the same job.
const UNRELATED_RATIO: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    LaunchBound,
    NeedlessSynchronization,
    SmallCopies,
    PageableCopies,
    AllocationInLoop,
    ScratchSpills,
    TooFewWorkgroups,
    GpuLagging,
}

/// A problem, with the figures of the GPU on which it cost the most.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub problem: Problem,
    pub gpu: usize,
    /// The other GPUs that have it.
    pub also_on: Vec<usize>,
    pub cost: u64,
    /// The cost, as a part of the time from the GPU's first work to its last.
    pub share: f64,
    /// How many gaps, copies or kernels the cost is made of.
    pub count: u64,
    /// The bytes of all the copies.
    pub bytes: u64,
    /// The row of the kernel that cost the most, and the most workgroups that it then had.
    pub kernel: Option<(usize, u64)>,
}

impl Problem {
    /// How often it must happen to be a habit.
    fn min_count(self) -> u64 {
        match self {
            Self::LaunchBound | Self::SmallCopies => 100,
            Self::NeedlessSynchronization => 20,
            Self::PageableCopies | Self::AllocationInLoop => 10,
            Self::GpuLagging => 5,
            Self::ScratchSpills | Self::TooFewWorkgroups => 1,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    cost: u64,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, cost: u64, bytes: u64) {
        self.count += 1;
        self.cost = self.cost.saturating_add(cost);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    fn and(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            cost: self.cost.saturating_add(other.cost),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

/// Follows one GPU's work, in order of its starts.
#[derive(Default)]
pub(crate) struct Watch {
    compute_units: u64,
    active: Option<(u64, u64)>,
    /// The kind of the work that ends last so far.
    last: Option<Kind>,
    launches: Tally,
    synchronizations: Tally,
    small_copies: Tally,
    /// Blocking copies of processes that have no pinned memory.
    unpinned_copies: Tally,
    /// Asynchronous copies whose calls waited for them, and how many others there were.
    waited_copies: Tally,
    overlapped_copies: u64,
    /// Gaps with an allocation or a free, and how many had each.
    memory: Tally,
    allocating_gaps: u64,
    freeing_gaps: u64,
    /// By kernel row, each with its most workgroups.
    scratch: HashMap<usize, (Tally, u64)>,
    narrow: HashMap<usize, (Tally, u64)>,
    /// A kernel with too few workgroups, from when it had the GPU to itself.
    alone: Option<Work>,
    kernels: Cover,
    compute: Cover,
    compute_count: u64,
}

impl Watch {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            compute_units: gpu.compute_units.unwrap_or(0),
            ..Self::default()
        }
    }

    /// `counted` says that the work passes the whole filter, and `never_pins` that its process is
    /// known to have no pinned memory.
    #[inline]
    pub fn add(
        &mut self,
        work: &Work,
        step: &Step,
        calls: &Recent,
        [counted, never_pins]: [bool; 2],
    ) {
        if work.kind.is_kernel() {
            self.end_alone(work.start);
        }
        if counted {
            let (first, last) = self.active.unwrap_or((work.start, work.end));
            self.active = Some((first, last.max(work.end)));
            if !step.idle.is_empty() {
                self.blame_gap(work, step, calls);
            }
            match work.kind {
                Kind::Compute => self.add_kernel(work, step),
                Kind::ToDevice | Kind::ToHost | Kind::OtherCopy => {
                    self.add_copy(work, step, calls, never_pins);
                }
                Kind::Collective | Kind::CopyKernel | Kind::Fill => {}
            }
        }
        if work.kind.is_kernel() {
            self.kernels.add(work.start..work.end);
        }
        if step.exposed > 0 {
            self.last = Some(work.kind);
        }
    }

    #[inline]
    fn blame_gap(&mut self, work: &Work, step: &Step, calls: &Recent) {
        let idle = &step.idle;
        let (mut memory_time, mut allocated, mut freed) = (0u64, false, false);
        let (mut synchronized, mut held_up) = (None, false);
        for call in calls.during(idle.clone()) {
            let overlap = call.end.min(idle.end) - call.start.max(idle.start);
            match call.effect {
                // It came too late to hold up this work, and may be waiting for it.
                _ if call.start > work.submitted => {}
                Effect::Allocate | Effect::Pin | Effect::Free => {
                    memory_time = memory_time.saturating_add(overlap);
                    freed |= call.effect == Effect::Free;
                    allocated |= call.effect != Effect::Free;
                    held_up = true;
                }
                // It is the call that handed the work over.
                _ if call.end > work.submitted => {}
                Effect::Synchronize => synchronized = synchronized.or(Some(call.end)),
                Effect::Copy => held_up = true,
                Effect::AsyncCopy => {}
            }
        }
        if allocated || freed {
            self.memory.add(memory_time, 0);
            self.allocating_gaps += u64::from(allocated);
            self.freeing_gaps += u64::from(freed);
        }
        if held_up || !work.kind.is_kernel() {
            return;
        }
        let length = idle.end - idle.start;
        if let Some(returned) = synchronized {
            // After a copy the host may need its result, or its buffer.
            if self.last.is_some_and(Kind::is_kernel) && work.submitted - returned <= SHORT {
                self.synchronizations.add(length, 0);
            }
        } else if length.max(work.end - work.start) <= SHORT
            && work.submitted.saturating_add(LAUNCH_LATENCY) >= idle.start
            && !work.in_graph
        {
            self.launches.add(length, 0);
        }
    }

    #[inline]
    fn add_kernel(&mut self, work: &Work, step: &Step) {
        self.compute.add(work.start..work.end);
        self.compute_count += 1;
        if work.uses_scratch {
            let (tally, most) = self.scratch.entry(work.row).or_default();
            tally.add(step.exposed, 0);
            *most = work.size.max(*most);
        }
        if (1..=self.compute_units / 2).contains(&work.size) && work.end - work.start >= LONG_KERNEL
        {
            let start = work.start.max(self.kernels.until);
            self.alone = Some(Work { start, ..*work });
        }
    }

    #[inline]
    fn end_alone(&mut self, time: u64) {
        if let Some(work) = self.alone.take()
            && let alone @ 1.. = work.end.min(time).saturating_sub(work.start)
        {
            let unused = u128::from(self.compute_units - work.size);
            let cost = u128::from(alone) * unused / u128::from(self.compute_units);
            let (tally, most) = self.narrow.entry(work.row).or_default();
            tally.add(cost as u64, 0);
            *most = work.size.max(*most);
        }
    }

    fn add_copy(&mut self, work: &Work, step: &Step, calls: &Recent, never_pins: bool) {
        let wait = step.idle.end - step.idle.start;
        let cost = step.exposed + if wait <= SHORT { wait } else { 0 };
        if (1..SMALL_COPY_BYTES).contains(&work.size) {
            return self.small_copies.add(cost, work.size);
        }
        if work.kind == Kind::OtherCopy || work.size == 0 {
            return;
        }
        // The call that was open when the copy was handed over, if it waited for the copy.
        let mut open = calls.during(work.submitted..work.submitted.saturating_add(1));
        match open.next().map(|call| (call.effect, call.end >= work.end)) {
            Some((Effect::AsyncCopy, true)) => self.waited_copies.add(cost, work.size),
            Some((Effect::Copy | Effect::AsyncCopy, _)) if never_pins => {
                self.unpinned_copies.add(cost, work.size);
            }
            Some((Effect::AsyncCopy, false)) => self.overlapped_copies += 1,
            _ => {}
        }
    }

    fn findings(&self, gpu: usize) -> impl Iterator<Item = Finding> {
        // Now and then a pinned copy ends before its call returns, if the thread is descheduled.
        let pageable = match self.waited_copies.count >= self.overlapped_copies {
            true => self.unpinned_copies.and(self.waited_copies),
            false => self.unpinned_copies,
        };
        let memory = Tally {
            count: self.allocating_gaps.min(self.freeing_gaps),
            ..self.memory
        };
        let by_kernel = |rows: &HashMap<usize, (Tally, u64)>| {
            let worst = (rows.iter()).max_by_key(|(row, (tally, _))| (tally.cost, Reverse(**row)));
            let tallies = rows.values().map(|&(tally, _)| tally);
            let sum = tallies.fold(Tally::default(), Tally::and);
            (sum, worst.map(|(&row, &(_, most))| (row, most)))
        };
        let all = [
            (Problem::LaunchBound, (self.launches, None)),
            (
                Problem::NeedlessSynchronization,
                (self.synchronizations, None),
            ),
            (Problem::SmallCopies, (self.small_copies, None)),
            (Problem::PageableCopies, (pageable, None)),
            (Problem::AllocationInLoop, (memory, None)),
            (Problem::ScratchSpills, by_kernel(&self.scratch)),
            (Problem::TooFewWorkgroups, by_kernel(&self.narrow)),
        ];
        all.into_iter()
            .filter_map(move |(problem, (tally, kernel))| {
                let finding = self.judge(gpu, problem, tally)?;
                Some(Finding { kernel, ..finding })
            })
    }

    fn judge(&self, gpu: usize, problem: Problem, tally: Tally) -> Option<Finding> {
        let (first, last) = self.active?;
        let share = tally.cost as f64 / (last - first).max(1) as f64;
        let matters = share >= MIN_SHARE && tally.cost >= MIN_COST;
        (matters && tally.count >= problem.min_count()).then_some(Finding {
            problem,
            gpu,
            also_on: Vec::new(),
            cost: tally.cost,
            share: share.min(1.0),
            count: tally.count,
            bytes: tally.bytes,
            kernel: None,
        })
    }
}

/// One finding for each problem that any GPU has, the most costly first.
pub(crate) fn conclude(watches: &mut [Watch]) -> Vec<Finding> {
    for watch in &mut *watches {
        watch.end_alone(u64::MAX);
    }
    let each = watches.iter().enumerate();
    let mut all = Vec::from_iter(each.flat_map(|(gpu, watch)| watch.findings(gpu)));
    all.extend(lagging(watches));
    all.sort_by_key(|finding| (finding.problem, Reverse(finding.cost)));
    all.dedup_by(|other, worst| {
        let same = other.problem == worst.problem;
        worst.also_on.extend(same.then_some(other.gpu));
        same
    });
    all.sort_by_key(|finding| Reverse(finding.cost));
    all
}

fn lagging(watches: &[Watch]) -> Option<Finding> {
    let mut working = Vec::from_iter(watches.iter().enumerate());
    working.retain(|(_, watch)| watch.compute_count >= Problem::GpuLagging.min_count());
    working.sort_by_key(|(_, watch)| Reverse(watch.compute.total));
    let [(gpu, slowest), (_, next), ..] = working[..] else {
        return None;
    };
    let ratio = slowest.compute.total as f64 / next.compute.total as f64;
    let tally = Tally {
        count: slowest.compute_count,
        cost: slowest.compute.total - next.compute.total,
        bytes: 0,
    };
    (slowest.judge(gpu, Problem::GpuLagging, tally))
        .filter(|_| (LAG_RATIO..UNRELATED_RATIO).contains(&ratio))
}
