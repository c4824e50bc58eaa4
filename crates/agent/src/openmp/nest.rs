//! The constructs that a thread is in, by which an OMPT callback finds the span that it ends.
//!
//! OMPT offers a word of storage for each construct, but those belong to the program's own tool.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use super::kinds::{self, Kind};
use crate::thread::OpenSpan;

pub struct Level {
    pub kind: &'static Kind,
    /// `None` if it is not being recorded.
    pub span: Option<OpenSpan>,
    pub task: Task,
}

/// Tasks are known by the address of their word of storage.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    None,
    /// The share of a parallel region that falls to a thread other than the one that began it.
    Worker,
    Explicit {
        id: usize,
        interrupted: usize,
    },
}

/// It allocates only when a thread nests deeper than it has before.
pub struct Nest(Vec<Level>);

/// Does nothing in a signal handler that has interrupted another use.
pub fn with(work: impl FnOnce(&mut Nest)) {
    thread_local! {
        // Callbacks come after the thread's destructors have run, so `Nest::free` stands in for one.
        static NEST: ManuallyDrop<RefCell<Nest>> = const { ManuallyDrop::new(RefCell::new(Nest(Vec::new()))) };
    }
    NEST.with(|nest| nest.try_borrow_mut().map(|mut nest| work(&mut nest)).ok());
}

impl Nest {
    pub fn innermost(&self) -> Option<&Level> {
        self.0.last()
    }

    pub fn enter(
        &mut self,
        kind: &'static Kind,
        task: Task,
        begin: impl FnOnce() -> Option<OpenSpan>,
    ) {
        // Some runtimes report a failed test of a lock as a wait that never ends.
        self.leave_if(|level| level.kind.is(&kinds::MUTEX_ACQUIRE));
        let span = begin();
        self.0.push(Level { kind, span, task });
    }

    /// Ends the innermost construct of this kind, and any inside it whose end the runtime left out.
    /// It looks no further out than the current task, unless that is what ends.
    pub fn leave(&mut self, kind: &Kind) {
        let is_task = |kind: &Kind| kind.is(&kinds::TASK) || kind.is(&kinds::IMPLICIT_TASK);
        let found = self
            .0
            .iter()
            .rposition(|level| level.kind.is(kind) || is_task(level.kind));
        if let Some(depth) = found.filter(|&depth| self.0[depth].kind.is(kind)) {
            self.leave_to(depth);
        }
    }

    pub fn leave_if(&mut self, ends: impl FnOnce(&Level) -> bool) -> bool {
        let ends = self.innermost().is_some_and(ends);
        if ends {
            self.leave_to(self.0.len() - 1);
        }
        ends
    }

    /// The task that the thread is running, if it is in a parallel region or an explicit task.
    pub fn task(&self) -> Task {
        let mut tasks = self.0.iter().rev();
        let level =
            tasks.find(|level| level.task != Task::None || level.kind.is(&kinds::IMPLICIT_TASK));
        level.map_or(Task::None, |level| level.task)
    }

    pub fn free(&mut self) {
        self.leave_to(0);
        self.0 = Vec::new();
    }

    fn leave_to(&mut self, depth: usize) {
        let spans = self.0.drain(depth..).rev().filter_map(|level| level.span);
        spans.for_each(OpenSpan::end);
    }
}
