//! Strict mode: finds what hardware would punish, although the interpreter gets it right.
//!
//! The checker sees each instruction before it runs, along the path that the wave really takes. What
//! follows from the instruction alone is worked out once, as a [`Check`]. What a wave has left open
//! is in its [`Ledger`]. In a rewritten kernel, the *tool's* code is held to more than the *guest's*.

mod check;
mod finding;
mod garbage;
mod hazards;
mod launch;
mod loads;
mod repeats;
mod tool;
mod window;

use std::collections::HashMap;

pub use check::Check;
pub use finding::{Finding, Place, Rule};
pub use garbage::Garbage;
pub use hazards::wait_states;
pub use launch::{Wrapper, check_launch};
pub use repeats::{DEADLOCK_TICKS, deadlock};
use wavetap_isa::{RegisterSet, Registers};

use crate::code::{Code, Position, Settings};
use crate::dispatch::{Grid, Outcome};
use crate::fault::{Fault, FaultKind};
use crate::memory::AddressSpace;
use crate::wave::Wave;
use check::Special;

/// Short turns of varying length let one wave in between another's load and store.
const LONGEST_TURN: u32 = 1024;
/// No hazard needs this many `s_nop 0` in a row, and alignment inside a function needs fewer.
const PADDING: u32 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strictness {
    #[default]
    Off,
    /// A finding stops the kernel only if a tool's code is involved.
    Warn,
    /// Every finding stops the kernel.
    Deny,
}

/// How often an instruction ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub waves: u64,
    /// The sum of the lanes that were active just before it.
    pub lanes: u64,
}

/// One worker's part of strict mode.
pub struct Checker {
    denies: bool,
    pub garbage: Garbage,
    /// The warnings of the current turn, for the workgroup to say where they are from.
    pub fresh: Vec<(Position, Finding)>,
    pub warnings: Vec<Fault>,
    counts: Option<HashMap<u64, Count>>,
}

/// What one wave has left open.
#[derive(Default)]
pub struct Ledger {
    loads: loads::Loads,
    window: window::Window,
    tool: Option<Box<tool::Crossings>>,
    pub repeats: repeats::Repeats,
    /// The last write of VCC, and whether it wrote only a half.
    vcc_write: Option<(Position, bool)>,
    nops: u32,
}

/// A finding as a rule makes it.
pub struct Breach {
    rule: Rule,
    text: String,
    earlier: Option<Position>,
}

/// The instruction that is about to run.
struct Step<'a> {
    check: &'a Check,
    position: Position,
    /// The check's own, unless M0 moves an operand.
    reads: &'a RegisterSet,
    writes: &'a RegisterSet,
}

impl Breach {
    #[cold]
    fn new(rule: Rule, text: std::fmt::Arguments<'_>, earlier: Option<Position>) -> Box<Breach> {
        Box::new(Breach {
            rule,
            text: text.to_string(),
            earlier,
        })
    }
}

impl Ledger {
    /// For a wave that has just been given its registers.
    pub fn start(&mut self, grid: &Grid, wave: &Wave) {
        if grid.settings.strictness == Strictness::Off {
            return;
        }
        self.loads.clear();
        self.window.clear();
        self.tool =
            (grid.wrapper.as_ref()).map(|wrapper| tool::Crossings::new(grid, wrapper, wave));
        (self.repeats, self.vcc_write, self.nops) = Default::default();
    }

    /// For each of the wave's turns, since others have used the address space in between.
    pub fn resume(&self, grid: &Grid, wave: &mut Wave, memory: &mut AddressSpace) {
        if let Some(tool) = &self.tool {
            tool.confine(grid, wave, memory);
        }
    }

    /// The rules that few instructions can break.
    #[inline(never)]
    fn special(&mut self, step: &Step, grid: &Grid, wave: &Wave) -> Result<(), Box<Breach>> {
        let breach = |rule, text, earlier| Err(Breach::new(rule, text, earlier));
        match (&step.check.special, self.vcc_write) {
            (Special::Flawed(rule, text), _) => breach(*rule, format_args!("{text}"), None),
            (Special::ReadsVccz, Some((write, true))) => breach(
                Rule::StaleVccz,
                format_args!("vccz is tested, but does not follow a write to one half of vcc"),
                Some(write),
            ),
            (Special::NearVcc(registers), Some((write, _))) => breach(
                Rule::Allocation,
                format_args!(
                    "{registers} lies in the last two SGPRs of the allocation, which hold vcc"
                ),
                Some(write),
            ),
            (&Special::ScalarLoad { base, offset }, _) => {
                launch::check_kernarg_load(grid, wave.pair(base), offset)
            }
            (Special::Nop, _) if self.nops == PADDING => breach(
                Rule::Execution,
                format_args!("the wave has run into the padding between functions"),
                None,
            ),
            _ => Ok(()),
        }
    }
}

impl Checker {
    pub fn new(settings: Settings) -> Option<Checker> {
        (settings.strictness != Strictness::Off).then(|| Checker {
            denies: settings.strictness == Strictness::Deny,
            garbage: Garbage::default(),
            fresh: Vec::new(),
            warnings: Vec::new(),
            counts: settings.counts.then(HashMap::new),
        })
    }

    /// The instructions that the next wave may run.
    pub fn quantum(&mut self) -> u32 {
        let random = self.garbage.word();
        1 + (random >> 8) % (LONGEST_TURN >> (random % 4 * 2))
    }

    /// Checks the instruction at `position`, and notes what it leaves open.
    #[inline(always)]
    pub fn before(
        &mut self,
        (grid, code): (&Grid, &Code),
        position: Position,
        ledger: &mut Ledger,
        wave: &mut Wave,
        memory: &mut AddressSpace,
    ) -> Result<(), FaultKind> {
        let Some(check) = code.check(position) else {
            return Ok(());
        };
        let moved;
        let mut step = Step {
            check,
            position,
            reads: &check.reads,
            writes: &check.writes,
        };
        let mut judge = |outcome: Result<(), Box<Breach>>| match outcome {
            Ok(()) => Ok(()),
            Err(breach) => self.judge(*breach, code, position),
        };
        if check.is_indexed(wave) {
            moved = check.displaced(&grid.kernel, wave);
            (step.reads, step.writes) = (&moved.reads, &moved.writes);
            judge(moved.flaw())?;
        }
        ledger.nops = match check.special {
            Special::Nop => ledger.nops + 1,
            _ => 0,
        };
        if !matches!(check.special, Special::None) {
            judge(ledger.special(&step, grid, wave))?;
        }
        if let Some(half) = check.writes_half_of_vcc {
            ledger.vcc_write = Some((position, half));
        }
        judge(ledger.loads.step(&step, wave))?;
        judge(ledger.window.step(&step, code))?;
        if let Some(tool) = &mut ledger.tool {
            judge(tool.step(&step, grid, wave, memory))?;
        }
        if self.counts.is_some() {
            self.count(check.address, wave.exec());
        }
        Ok(())
    }

    #[inline(never)]
    fn count(&mut self, address: u64, exec: u64) {
        if let Some(counts) = &mut self.counts {
            let count = counts.entry(address).or_default();
            count.waves += 1;
            count.lanes += u64::from(exec.count_ones());
        }
    }

    /// Hand-written kernels bend the rules, so a finding in the guest alone is only a warning.
    #[cold]
    #[inline(never)]
    pub fn judge(&mut self, breach: Breach, code: &Code, at: Position) -> Result<(), FaultKind> {
        let finding = Finding {
            rule: breach.rule,
            text: breach.text,
            earlier: breach.earlier.map(|earlier| code.place(earlier)),
        };
        let mut places = [Some(at), breach.earlier].into_iter().flatten();
        let involves_tool = places.any(|place| code.place(place).in_tool);
        if self.denies
            || involves_tool
            || matches!(breach.rule, Rule::Transparency | Rule::Undefined)
        {
            return Err(FaultKind::Strict(Box::new(finding)));
        }
        if (code.check(at)).is_none_or(|check| check.is_first_breach_of(breach.rule)) {
            self.fresh.push((at, finding));
        }
        Ok(())
    }

    pub fn hand_over(&mut self, outcome: &mut Outcome) {
        outcome.warnings.append(&mut self.warnings);
        for (address, count) in self.counts.iter_mut().flat_map(HashMap::drain) {
            let total = outcome.counts.entry(address).or_default();
            total.waves += count.waves;
            total.lanes += count.lanes;
        }
    }
}

/// The first run of a set that is not empty, to name in a finding.
fn first_run(set: RegisterSet) -> Registers {
    set.runs()[0]
}
