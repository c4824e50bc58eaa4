//! A kernel in flight, and the order in which its workgroups run.
//!
//! As long as workgroups finish, only one is resident at a time, which keeps its registers in the
//! host's cache. More come in when the resident ones all wait, or take very long: they may be
//! waiting for one that has not started.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::code::{Code, CodeCache, lock};
use crate::device::Device;
use crate::execute::{Processor, Room};
use crate::fault::Fault;
use crate::group::{Activity, Group};
use crate::launch::{Launch, Plan};
use crate::memory::AddressSpace;
use crate::simd::Simd;

/// The instructions that a workgroup may run before the next gets its turn.
const GROUP_QUANTUM: u64 = 1 << 16;
/// If no workgroup finishes within this many instructions, more are let in.
const PATIENCE: u64 = 1 << 22;
/// The finished workgroups whose storage is kept for later dispatches.
const SPARE_GROUPS: usize = 8;

/// How a call of [`Dispatch::run`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The budget ran out.
    Running,
    /// Every wave sleeps or spins. Nothing is lost by waiting a little before the next call.
    Waiting,
}

/// A kernel in flight. Dropping it abandons the kernel.
pub struct Dispatch {
    schedule: Schedule,
    code: Code,
    simd: Simd,
    room: Box<Room>,
    executed: u64,
    fault: Option<Fault>,
}

struct Schedule {
    plan: Plan,
    /// The first workgroup that has not started.
    next: Option<[u32; 3]>,
    /// The one in front runs next.
    resident: VecDeque<Group>,
    /// How many turns in a row found their workgroup idle.
    idle_turns: usize,
    /// The count of instructions when a workgroup last started or finished.
    last_change: u64,
    spare: Arc<Mutex<Vec<Group>>>,
}

impl Dispatch {
    pub fn new(launch: &Launch, cache: &CodeCache, device: &dyn Device) -> Result<Dispatch, Fault> {
        let plan = Plan::new(launch, &mut AddressSpace::new(device))?;
        Ok(Dispatch {
            code: cache.code(launch.kernel_object, plan.descriptor),
            schedule: Schedule {
                next: (!plan.groups().contains(&0)).then_some([0; 3]),
                plan,
                resident: VecDeque::new(),
                idle_turns: 0,
                last_change: 0,
                spare: cache.spare_groups.clone(),
            },
            simd: cache.simd,
            room: Box::new(Room::EMPTY),
            executed: 0,
            fault: None,
        })
    }

    /// Runs `budget` wave instructions, and then to the end of a wave's turn: a few thousand more.
    ///
    /// Once it has given `Done` or a fault, it gives the same again.
    pub fn run(&mut self, device: &dyn Device, budget: u64) -> Result<Progress, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let mut processor = Processor {
            code: &mut self.code,
            memory: AddressSpace::new(device),
            simd: self.simd,
            room: &mut self.room,
            executed: self.executed,
        };
        let progress = self
            .schedule
            .run(&mut processor, self.executed.saturating_add(budget));
        self.executed = processor.executed;
        progress.inspect_err(|fault| self.fault = Some(fault.clone()))
    }

    /// The wave instructions run so far.
    pub fn executed(&self) -> u64 {
        self.executed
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
            let activity = self.resident[0].run(processor, &self.plan, until)?;
            self.idle_turns = if activity == Activity::Idle {
                self.idle_turns + 1
            } else {
                0
            };
            if activity == Activity::Finished {
                self.last_change = processor.executed;
                let mut spare = lock(&self.spare);
                let finished = self.resident.pop_front();
                if spare.len() < SPARE_GROUPS {
                    spare.extend(finished);
                }
            } else {
                self.resident.rotate_left(1);
            }
        }
    }

    /// Doubles the resident workgroups, as far as the device has room for their waves.
    fn admit(&mut self, processor: &mut Processor) {
        self.last_change = processor.executed;
        if self.next.is_none() {
            return;
        }
        let room = processor.memory.device.wave_slots() as usize / self.plan.waves([0; 3]);
        let wanted = (2 * self.resident.len()).min(room).max(1);
        let start = processor
            .code
            .locate(self.plan.start, &mut processor.memory);
        while let Some(id) = self.next.filter(|_| self.resident.len() < wanted) {
            let mut group = lock(&self.spare).pop().unwrap_or_default();
            group.start(&self.plan, id, start);
            self.resident.push_back(group);
            self.idle_turns = 0;
            self.next = following(id, self.plan.groups());
        }
    }
}

/// The workgroup after `id`, with x changing fastest.
fn following(mut id: [u32; 3], groups: [u32; 3]) -> Option<[u32; 3]> {
    for (coordinate, count) in id.iter_mut().zip(groups) {
        *coordinate += 1;
        if *coordinate < count {
            return Some(id);
        }
        *coordinate = 0;
    }
    None
}
