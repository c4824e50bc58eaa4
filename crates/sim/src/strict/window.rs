//! The last few instructions of a wave, as long as they can still trouble the next.

use wavetap_isa::Unit;

use super::{Breach, Rule, Step};
use crate::code::{Code, Position};

#[derive(Default)]
pub struct Window {
    /// The wait states so far. It wraps.
    now: u32,
    open: Vec<Open>,
}

struct Open {
    position: Position,
    /// The value of `now` just after it.
    issued: u32,
    rows: u32,
    reach: u8,
}

impl Window {
    pub fn clear(&mut self) {
        self.open.clear();
    }

    #[inline(always)]
    pub fn step(&mut self, step: &Step, code: &Code) -> Result<(), Box<Breach>> {
        let hazards = &step.check.hazards;
        let mut outcome = Ok(());
        if self.open.iter().any(|open| open.rows & hazards.meets != 0) {
            outcome = self.compare(step, code);
        }
        if step.check.unit == Unit::Matrix {
            self.supersede(step, code);
        }
        self.now = self.now.wrapping_add(hazards.states.into());
        let now = self.now;
        (self.open).retain(|open| now.wrapping_sub(open.issued) < open.reach.into());
        if hazards.opens != 0 {
            self.open.push(Open {
                position: step.position,
                issued: now,
                rows: hazards.opens,
                reach: hazards.reach,
            });
        }
        outcome
    }

    #[inline(never)]
    fn compare(&self, step: &Step, code: &Code) -> Result<(), Box<Breach>> {
        let then = &step.check.hazards;
        for open in self.open.iter().filter(|open| open.rows & then.meets != 0) {
            let passed = self.now.wrapping_sub(open.issued);
            if let Some(first) = code.check(open.position)
                && let Some(demand) = first.hazards.demand(then)
                && passed < demand.states.into()
            {
                let text = format_args!("{demand}; here it is after {passed}");
                return Err(Breach::new(Rule::WaitStates, text, Some(open.position)));
            }
        }
        Ok(())
    }

    /// Products finish in order, so one that overwrites another's result takes its place.
    #[inline(never)]
    fn supersede(&mut self, step: &Step, code: &Code) {
        self.open.retain(|open| {
            let first = code.check(open.position);
            first.is_none_or(|first| {
                first.unit != Unit::Matrix || !(first.writes - *step.writes).is_empty()
            })
        });
    }
}
