//! Loads whose results have not been waited for.
//!
//! Vector memory completes in order, and so does LDS. So a wait until a counter is at most N
//! guarantees all but the last N operations of that queue, whatever else the counter counts. Scalar
//! loads complete in any order, and only a count of zero guarantees one.

use wavetap_isa::{Field, Instruction, RegisterSet, Unit};

use super::{Breach, Rule, Step, first_run};
use crate::code::{Kernel, Position};
use crate::wave::{Allocation, Wave, pseudo};

/// The highest counts of vector memory and of LDS. A wave stalls rather than exceed them.
const FULL: [u32; 2] = [63, 15];

/// An instruction's bearing on the counters.
#[derive(Clone, Copy)]
pub enum Traffic {
    None,
    Wait([u32; 2]),
    Scalar,
    /// Whether it joins the queue of vector memory, and that of LDS.
    Queued([bool; 2]),
    /// Each lane chooses its queue by the high dword of its address, in this vector register.
    Flat(usize),
}

#[derive(Default)]
pub struct Loads {
    /// The destinations of all of `in_flight`.
    pending: RegisterSet,
    in_flight: Vec<Load>,
    /// The operations that have joined each queue.
    issued: [u64; 2],
}

struct Load {
    position: Position,
    registers: RegisterSet,
    /// Its number in each queue that has yet to guarantee it, from 1. Otherwise 0.
    tickets: [u64; 2],
    is_scalar: bool,
}

impl Traffic {
    pub fn of(instruction: &Instruction, kernel: &Kernel) -> Traffic {
        let counts = instruction.field(Field::Imm);
        let flat_address = || {
            let allocation = Allocation::of(&kernel.descriptor);
            allocation.vector(instruction.operand(Field::Address)?).ok()
        };
        match instruction.unit() {
            Unit::ScalarMemory => Traffic::Scalar,
            Unit::VectorMemory => Traffic::Queued([true, false]),
            Unit::Lds => Traffic::Queued([false, true]),
            Unit::Flat => flat_address().map_or(Traffic::None, |low| Traffic::Flat(low + 1)),
            _ if instruction.name() == "s_waitcnt" => {
                Traffic::Wait([counts & 15 | (counts >> 14 & 3) << 4, counts >> 8 & 15])
            }
            _ => Traffic::None,
        }
    }
}

impl Loads {
    pub fn clear(&mut self) {
        self.pending = RegisterSet::EMPTY;
        self.in_flight.clear();
    }

    #[inline(always)]
    pub fn step(&mut self, step: &Step, wave: &Wave) -> Result<(), Box<Breach>> {
        let queues = match step.check.traffic {
            Traffic::Wait(counts) => {
                self.wait(counts);
                return Ok(());
            }
            Traffic::None | Traffic::Scalar => [false; 2],
            Traffic::Queued(queues) => queues,
            Traffic::Flat(high) => {
                let shared = wave.scalar(pseudo::SHARED_BASE + 1);
                let in_lds = wave.vectors[high].mask(|high| high == shared) & wave.exec();
                [in_lds != wave.exec() || in_lds == 0, in_lds != 0]
            }
        };
        let mut outcome = Ok(());
        if !((*step.reads | *step.writes) & self.pending).is_empty() {
            outcome = self.collide(step, queues);
        }
        if !matches!(step.check.traffic, Traffic::None) {
            let tickets = [0, 1].map(|queue| {
                self.issued[queue] += u64::from(queues[queue]);
                self.issued[queue] * u64::from(queues[queue])
            });
            if !step.writes.is_empty() {
                self.pending |= *step.writes;
                self.in_flight.push(Load {
                    position: step.position,
                    registers: *step.writes,
                    tickets,
                    is_scalar: matches!(step.check.traffic, Traffic::Scalar),
                });
            }
            if self.in_flight.len() > 4 * FULL[0] as usize {
                self.forget_oldest();
            }
        }
        outcome
    }

    #[inline(always)]
    fn wait(&mut self, counts: [u32; 2]) {
        let done = [0, 1].map(|queue| self.issued[queue].saturating_sub(counts[queue].into()));
        let mut pending = RegisterSet::EMPTY;
        self.in_flight.retain_mut(|load| {
            for (ticket, done) in load.tickets.iter_mut().zip(done) {
                *ticket *= u64::from(*ticket > done);
            }
            let stays = load.tickets != [0; 2] || load.is_scalar && counts[1] != 0;
            if stays {
                pending |= load.registers;
            }
            stays
        });
        self.pending = pending;
    }

    /// Only a wave that loads in a loop and never waits gets here.
    #[cold]
    fn forget_oldest(&mut self) {
        self.in_flight.drain(..self.in_flight.len() / 2);
        self.wait(FULL);
    }

    /// A later load on the same queue may have the same destination, since it also lands later.
    #[inline(never)]
    fn collide(&mut self, step: &Step, queues: [bool; 2]) -> Result<(), Box<Breach>> {
        self.wait(FULL);
        for load in self.in_flight.iter().rev() {
            let follows = !load.is_scalar && load.tickets.map(|ticket| ticket != 0) == queues;
            let (read, written) = (load.registers & *step.reads, load.registers & *step.writes);
            let (registers, verb) = match () {
                _ if !read.is_empty() => (first_run(read), "read"),
                _ if !written.is_empty() && !follows => (first_run(written), "written"),
                _ => continue,
            };
            let text = format_args!("{registers} is {verb} while a load into it is in flight");
            return Err(Breach::new(Rule::PendingLoad, text, Some(load.position)));
        }
        Ok(())
    }
}
