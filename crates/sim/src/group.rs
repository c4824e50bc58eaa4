//! A workgroup in flight: its waves, its LDS and its barrier.

use crate::code::Position;
use crate::execute::{Processor, Stop};
use crate::fault::{Access, Fault, FaultKind, Site};
use crate::lanes::Lanes;
use crate::launch::Plan;
use crate::wave::Wave;

#[derive(Default)]
pub struct Group {
    id: [u32; 3],
    /// Those after the first `waves` are storage left from a larger workgroup.
    members: Vec<Member>,
    waves: usize,
    lds: Vec<Lanes>,
    /// The wave whose turn is next.
    next: usize,
    live: usize,
    at_barrier: usize,
}

struct Member {
    wave: Wave,
    position: Position,
    stop: Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Finished,
    Busy,
    /// No wave got anywhere.
    Idle,
}

impl Group {
    pub fn start(&mut self, plan: &Plan, id: [u32; 3], position: Position) {
        let waves = plan.waves(id);
        (self.id, self.waves, self.live, self.next, self.at_barrier) = (id, waves, waves, 0, 0);
        self.lds.resize(plan.lds_rows(), Lanes::ZERO);
        let blank = || Member {
            wave: Wave::default(),
            position,
            stop: Stop::Ended,
        };
        self.members
            .resize_with(waves.max(self.members.len()), blank);
        for (member, number) in self.members[..waves].iter_mut().zip(0..) {
            plan.start_wave(&mut member.wave, id, number);
            (member.position, member.stop) = (position, Stop::Preempted);
        }
    }

    /// Gives the waves turns until all have ended or wait, or the processor's count passes `until`.
    pub fn run(
        &mut self,
        processor: &mut Processor,
        plan: &Plan,
        until: u64,
    ) -> Result<Activity, Fault> {
        let (mut activity, mut passed) = (Activity::Idle, 0);
        while passed < self.waves {
            let number = self.next;
            self.next = if number + 1 == self.waves {
                0
            } else {
                number + 1
            };
            passed += 1;
            let member = &mut self.members[number];
            if matches!(member.stop, Stop::Ended | Stop::Barrier) {
                continue;
            }
            member.stop = match processor.run(&mut member.wave, &mut member.position, &mut self.lds)
            {
                Ok(stop) => stop,
                Err(kind) => return Err(self.fault(kind, number, processor, plan)),
            };
            match member.stop {
                Stop::Idle => continue,
                Stop::Ended => self.live -= 1,
                Stop::Barrier => self.at_barrier += 1,
                Stop::Preempted => {}
            }
            if self.live == 0 {
                return Ok(Activity::Finished);
            }
            // A wave that has ended no longer counts for a barrier.
            if self.at_barrier == self.live {
                self.at_barrier = 0;
                let waiting = self.members[..self.waves]
                    .iter_mut()
                    .filter(|member| member.stop == Stop::Barrier);
                waiting.for_each(|member| member.stop = Stop::Preempted);
            }
            (activity, passed) = (Activity::Busy, 0);
            if processor.executed >= until {
                break;
            }
        }
        Ok(activity)
    }

    fn fault(
        &self,
        kind: FaultKind,
        number: usize,
        processor: &mut Processor,
        plan: &Plan,
    ) -> Fault {
        let Position { unit, index } = self.members[number].position;
        let (pc, instruction) = processor.code.units[unit].origins[index];
        let mut word = [0];
        let disassembly = match instruction {
            Some(instruction) => instruction.to_string(),
            None if processor
                .memory
                .read(pc, &mut word, Access::Execute)
                .is_ok() =>
            {
                format!(".long {:#010x}", word[0])
            }
            None => "(not mapped)".to_owned(),
        };
        let offset = pc.wrapping_sub(plan.entry) as i64;
        let site = Site {
            pc,
            offset,
            disassembly,
            workgroup: self.id,
            wave: number as u32,
        };
        Fault {
            kind,
            site: Some(Box::new(site)),
        }
    }
}
