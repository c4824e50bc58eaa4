//! A workgroup in flight: its waves, its LDS and its barrier.

use crate::code::Position;
use crate::execute::{Processor, Stop};
use crate::fault::{Fault, FaultKind, Site};
use crate::lanes::Lanes;
use crate::strict::{Ledger, deadlock};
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
    ledger: Ledger,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Finished,
    Busy,
    /// No wave got anywhere.
    Idle,
}

impl Group {
    pub fn start(&mut self, processor: &mut Processor, id: [u32; 3]) {
        let plan = &processor.grid.plan;
        let position = processor.code.locate(plan.start, &mut processor.memory);
        let mut garbage = processor
            .checker
            .as_mut()
            .map(|checker| &mut checker.garbage);
        let waves = plan.waves(id);
        (self.id, self.waves, self.live, self.next, self.at_barrier) = (id, waves, waves, 0, 0);
        self.lds.resize(plan.lds_rows(), Lanes::ZERO);
        if let Some(garbage) = &mut garbage {
            garbage.fill(&mut self.lds);
            self.next = garbage.word() as usize % waves;
        }
        let blank = || Member {
            wave: Wave::default(),
            position,
            stop: Stop::Ended,
            ledger: Ledger::default(),
        };
        self.members
            .resize_with(waves.max(self.members.len()), blank);
        for (member, number) in self.members[..waves].iter_mut().zip(0..) {
            plan.start_wave(&mut member.wave, id, number, garbage.as_deref_mut());
            member.ledger.start(processor.grid, &member.wave);
            (member.position, member.stop) = (position, Stop::Preempted);
        }
    }

    /// Gives the waves turns until all have ended or wait, or the processor's count passes `until`.
    pub fn run(&mut self, processor: &mut Processor, until: u64) -> Result<Activity, Fault> {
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
            if !member.is_runnable() {
                continue;
            }
            let stop = processor.run(
                &mut member.wave,
                &mut member.position,
                &mut member.ledger,
                &mut self.lds,
                member.stop,
            );
            let stop = self.conclude(stop, number, processor)?;
            self.members[number].stop = stop;
            match stop {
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

    /// Whether, as far as strict mode has seen, no wave will ever get on by itself.
    pub fn is_stuck(&self) -> bool {
        let mut members = self.members[..self.waves].iter();
        members.all(|member| !member.is_runnable() || member.ledger.repeats.is_stuck())
    }

    pub fn report_deadlock(&self, processor: &mut Processor) -> Result<(), Fault> {
        let number = self.members[..self.waves]
            .iter()
            .position(Member::is_runnable);
        let (Some(number), Some(checker)) = (number, &mut processor.checker) else {
            return Ok(());
        };
        let outcome = checker.judge(deadlock(), processor.code, self.members[number].position);
        self.conclude(outcome, number, processor)
    }

    /// Says which wave the warnings of a turn are from, and its fault.
    #[inline(always)]
    fn conclude<T>(
        &self,
        outcome: Result<T, FaultKind>,
        number: usize,
        processor: &mut Processor,
    ) -> Result<T, Fault> {
        let Processor {
            code,
            memory,
            checker,
            grid,
            ..
        } = processor;
        let mut fault = |kind, position| {
            let site = Site::new(
                code.place(position),
                grid.plan.entry,
                self.id,
                number as u32,
                memory,
            );
            Fault {
                kind,
                site: Some(Box::new(site)),
            }
        };
        if let Some(checker) = checker {
            for (position, finding) in checker.fresh.drain(..) {
                checker
                    .warnings
                    .push(fault(FaultKind::Strict(Box::new(finding)), position));
            }
        }
        outcome.map_err(|kind| fault(kind, self.members[number].position))
    }
}

impl Member {
    fn is_runnable(&self) -> bool {
        !matches!(self.stop, Stop::Ended | Stop::Barrier)
    }
}
