//! The order in which one thread runs its workgroups.
//!
//! As long as workgroups finish, only one is resident at a time, which keeps its registers in the
//! host's cache. More come in when the resident ones all wait, or take very long: they may be
//! waiting for one that has not started.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::code::{Code, lock};
use crate::device::Device;
use crate::dispatch::{Grid, Progress};
use crate::execute::{Processor, Room};
use crate::fault::Fault;
use crate::group::{Activity, Group};
use crate::memory::AddressSpace;
use crate::strict::{Checker, DEADLOCK_TICKS};

/// The instructions that a workgroup may run before the next gets its turn.
const GROUP_QUANTUM: u64 = 1 << 16;
/// If no workgroup finishes within this many instructions, more are let in.
const PATIENCE: u64 = 1 << 22;
/// The finished workgroups whose storage is kept for later dispatches.
const SPARE_GROUPS: usize = 8;

pub struct Worker {
    schedule: Schedule,
    code: Code,
    room: Box<Room>,
    checker: Option<Checker>,
    executed: u64,
}

#[derive(Default)]
struct Schedule {
    /// The one in front runs next.
    resident: VecDeque<Group>,
    /// The last to finish. Its storage and its wave slots go to the next that starts here.
    vacated: Option<Group>,
    /// Whether the grid has no workgroup left to start.
    exhausted: bool,
    /// How many turns in a row found their workgroup idle.
    idle_turns: usize,
    /// The count of instructions when a workgroup last started or finished.
    last_change: u64,
    /// The workgroups that have finished since the grid was last told.
    finished: u64,
    /// Whether this worker is counted among the grid's moving ones.
    moving: bool,
    /// The tick since which no worker has been moving.
    still_since: Option<u64>,
}

impl Worker {
    pub fn new(grid: &Grid) -> Worker {
        Worker {
            schedule: Schedule::default(),
            code: Code::new(grid.kernel.clone()),
            room: Box::new(Room::EMPTY),
            checker: Checker::new(grid.settings),
            executed: 0,
        }
    }

    pub fn run(
        &mut self,
        grid: &Grid,
        device: &dyn Device,
        budget: u64,
    ) -> Result<Progress, Fault> {
        let mut processor = Processor {
            grid,
            code: &mut self.code,
            memory: AddressSpace::new(device),
            room: &mut self.room,
            checker: self.checker.as_mut(),
            executed: self.executed,
        };
        let until = self.executed.saturating_add(budget);
        let mut progress = self.schedule.run(&mut processor, until);
        if processor.checker.is_some() && progress.is_ok() {
            progress = self
                .schedule
                .look_for_deadlock(&mut processor)
                .and(progress);
        }
        let before = std::mem::replace(&mut self.executed, processor.executed);
        let mut outcome = lock(&grid.outcome);
        outcome.executed += self.executed - before;
        if let Some(checker) = &mut self.checker {
            checker.hand_over(&mut outcome);
        }
        let finished = std::mem::take(&mut self.schedule.finished);
        grid.finished.fetch_add(finished, Release);
        progress
    }
}

impl Schedule {
    fn run(&mut self, processor: &mut Processor, until: u64) -> Result<Progress, Fault> {
        loop {
            let all_idle = self.idle_turns >= self.resident.len();
            if all_idle || processor.executed - self.last_change > PATIENCE {
                self.admit(processor);
            }
            if self.resident.is_empty() {
                self.release(processor.grid);
                // If workgroups are left, others hold all the wave slots, and will start them.
                return Ok(Progress::Done);
            }
            if self.idle_turns >= self.resident.len() {
                self.idle_turns = 0;
                return Ok(Progress::Waiting);
            }
            if processor.executed >= until {
                return Ok(Progress::Running);
            }
            let until = until.min(processor.executed + GROUP_QUANTUM);
            let activity = self.resident[0].run(processor, until)?;
            self.idle_turns = if activity == Activity::Idle {
                self.idle_turns + 1
            } else {
                0
            };
            if activity == Activity::Finished {
                self.release(processor.grid);
                self.vacated = self.resident.pop_front();
                self.finished += 1;
                self.last_change = processor.executed;
            } else {
                self.resident.rotate_left(1);
            }
        }
    }

    /// Doubles the resident workgroups, as far as the device has room for their waves.
    fn admit(&mut self, processor: &mut Processor) {
        self.last_change = processor.executed;
        let (grid, wanted) = (processor.grid, (2 * self.resident.len()).max(1));
        while self.resident.len() < wanted && !self.exhausted {
            let take_one = |vacancies: u32| vacancies.checked_sub(1);
            if self.vacated.is_none() {
                if grid
                    .vacancies
                    .fetch_update(Relaxed, Relaxed, take_one)
                    .is_err()
                {
                    return;
                }
                self.vacated = Some(lock(&grid.spare_groups).pop().unwrap_or_default());
            }
            let id = grid.claim();
            self.exhausted = id.is_none();
            if let Some(id) = id
                && let Some(mut group) = self.vacated.take()
            {
                group.start(processor, id);
                self.resident.push_back(group);
                self.idle_turns = 0;
            }
        }
    }

    /// Gives up what the last workgroup left.
    fn release(&mut self, grid: &Grid) {
        let Some(group) = self.vacated.take() else {
            return;
        };
        grid.vacancies.fetch_add(1, Relaxed);
        let mut spare = lock(&grid.spare_groups);
        if spare.len() < SPARE_GROUPS {
            spare.push(group);
        }
    }

    fn look_for_deadlock(&mut self, processor: &mut Processor) -> Result<(), Fault> {
        let moving = !self.resident.iter().all(Group::is_stuck);
        let workers = &processor.grid.moving;
        match (std::mem::replace(&mut self.moving, moving), moving) {
            (false, true) => _ = workers.fetch_add(1, Relaxed),
            (true, false) => _ = workers.fetch_sub(1, Relaxed),
            _ => {}
        }
        let (Some(group), 0) = (self.resident.front(), workers.load(Relaxed)) else {
            self.still_since = None;
            return Ok(());
        };
        let now = processor.memory.device.clock();
        match now.saturating_sub(*self.still_since.get_or_insert(now)) >= DEADLOCK_TICKS {
            true => group.report_deadlock(processor),
            false => Ok(()),
        }
    }
}
