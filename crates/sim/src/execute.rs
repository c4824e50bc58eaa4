//! Runs one wave for a while.

use std::sync::atomic::{Ordering, fence};

use crate::code::{Code, Position};
use crate::dispatch::Grid;
use crate::fault::FaultKind;
use crate::lanes::Lanes;
use crate::matrix::Unpacked;
use crate::memory::{AddressSpace, Shared, Staging};
use crate::op::{Next, Op};
use crate::simd::Simd;
use crate::strict::{Checker, Ledger};
use crate::system::SystemOp;
use crate::vector::Workspace;
use crate::wave::Wave;

/// The instructions that a wave may run before the next gets its turn.
const QUANTUM: u32 = 4096;

/// What waves need in order to run, and can share because only one runs at a time.
pub struct Processor<'a> {
    pub grid: &'a Grid,
    pub code: &'a mut Code,
    pub memory: AddressSpace<'a>,
    /// Present in strict mode.
    pub checker: Option<&'a mut Checker>,
    pub room: &'a mut Room,
    /// Instructions run so far.
    pub executed: u64,
}

pub struct Room {
    workspace: Workspace,
    staging: Staging,
    unpacked: Unpacked,
}

impl Room {
    pub const EMPTY: Room = Room {
        workspace: Workspace::EMPTY,
        staging: Staging::EMPTY,
        unpacked: Unpacked::EMPTY,
    };
}

/// Why a wave stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Ended,
    Barrier,
    /// It has more to do.
    Preempted,
    /// It sleeps or spins, and wrote nothing that others could be waiting for.
    Idle,
}

/// A wave's turn within one unit of code.
struct Turn<'a, 'device> {
    wave: &'a mut Wave,
    shared: Shared<'a, 'device>,
    room: &'a mut Room,
    simd: Simd,
    position: &'a mut Position,
    executed: u32,
    quantum: u32,
    watch: Watch,
    grid: &'a Grid,
    strict: Option<(&'a mut Checker, &'a mut Ledger)>,
}

enum Exit {
    Stop(Stop),
    Jump(u64),
}

impl Processor<'_> {
    /// After a fault, `position` is the instruction at fault.
    pub fn run(
        &mut self,
        wave: &mut Wave,
        position: &mut Position,
        ledger: &mut Ledger,
        lds: &mut [Lanes],
        last: Stop,
    ) -> Result<Stop, FaultKind> {
        let simd = self.grid.settings.simd;
        ledger.resume(self.grid, wave, &mut self.memory);
        // It takes a long turn to see that a wave still spins.
        let checker = self.checker.as_mut().filter(|_| last != Stop::Idle);
        let quantum = checker.map_or(QUANTUM, |checker| checker.quantum());
        let shared = Shared {
            global: &mut self.memory,
            lds,
            wrote: false,
        };
        let mut turn = Turn {
            wave,
            shared,
            room: self.room,
            simd,
            position,
            executed: 0,
            quantum,
            watch: Watch::default(),
            grid: self.grid,
            strict: self.checker.as_deref_mut().map(|checker| (checker, ledger)),
        };
        let stop = loop {
            match simd.run(
                &*self.code,
                &mut turn,
                #[inline(always)]
                |code, turn| turn.run(code),
            )? {
                Exit::Stop(stop) => break stop,
                Exit::Jump(address) => {
                    *turn.position = self.code.locate(address, turn.shared.global)
                }
            }
        };
        self.executed += u64::from(turn.executed);
        let wrote = turn.shared.wrote || turn.watch.wrote;
        if let Some((_, ledger)) = turn.strict {
            let in_touch =
                wrote || turn.watch.clock_reads > 0 || turn.shared.global.has_reached_host();
            ledger.repeats.end_turn(*turn.position, turn.wave, in_touch);
        }
        Ok(if stop == Stop::Idle && wrote {
            Stop::Preempted
        } else {
            stop
        })
    }
}

impl Turn<'_, '_> {
    #[inline(always)]
    fn run(&mut self, code: &Code) -> Result<Exit, FaultKind> {
        let (ops, quantum) = (&code.units[self.position.unit].ops[..], self.quantum);
        let (mut index, mut executed) = (self.position.index, self.executed);
        let exit = loop {
            if executed >= quantum {
                break Ok(Exit::Stop(Stop::Preempted));
            }
            if self.strict.is_some()
                && let Err(fault) = self.check(code, index)
            {
                break Err(*fault);
            }
            let op = &ops[index];
            executed += 1;
            index += 1;
            let waits = match op {
                Op::Nothing => continue,
                Op::Scalar(op) => {
                    op.run(self.wave);
                    continue;
                }
                Op::CrossLane(op) => {
                    op.run(self.wave);
                    continue;
                }
                Op::Matrix(op) => {
                    op.run(self.wave, &mut self.room.unpacked, self.simd);
                    continue;
                }
                Op::Branch { condition, target } => {
                    if condition.holds(self.wave) {
                        index = *target as usize;
                    }
                    continue;
                }
                Op::Vector(op) => op
                    .run(self.wave, &mut self.room.workspace, self.simd)
                    .map(|()| false),
                Op::Memory(op) => {
                    // A kernel orders such a load after its stores with a wait, which is nothing here.
                    if op.polls && self.shared.wrote {
                        fence(Ordering::SeqCst);
                    }
                    op.run(self.wave, &mut self.shared, &mut self.room.staging)
                        .map(|()| op.polls && self.spins(index))
                }
                Op::System(op) => op.run(self.wave, self.shared.global).map(|()| match op {
                    SystemOp::Load { polls: true, .. } => self.spins(index),
                    SystemOp::Clock { .. } => self.watch.waits_for_clock(executed),
                    _ => false,
                }),
                Op::Rare(op) => match op.run(self.wave, &mut self.shared) {
                    Ok(Next::Jump(address)) => break Ok(Exit::Jump(address & !3)),
                    other => other.map(|_| false),
                },
                Op::WaveSync(op) => match op.run(self.wave, self.shared.global.device) {
                    Ok(true) => {
                        (index, executed) = (index - 1, executed - 1);
                        Ok(true)
                    }
                    passed => passed,
                },
                Op::Jump { target, link, next } => {
                    let address = self.wave.uniform(*target) & !3;
                    self.wave.set_pair(*link, *next);
                    break Ok(Exit::Jump(address));
                }
                Op::Barrier => break Ok(Exit::Stop(Stop::Barrier)),
                Op::Sleep => Ok(true),
                Op::End => break Ok(Exit::Stop(Stop::Ended)),
                Op::Fault(fault) => Err(fault.clone()),
            };
            match waits {
                Ok(false) => {}
                Ok(true) => break Ok(Exit::Stop(Stop::Idle)),
                Err(fault) => {
                    index -= 1;
                    break Err(fault);
                }
            }
        };
        (self.position.index, self.executed) = (index, executed);
        exit
    }

    /// Out of line, so that it costs the loop above only a test when strict mode is off.
    #[inline(never)]
    fn check(&mut self, code: &Code, index: usize) -> Result<(), Box<FaultKind>> {
        let position = Position {
            index,
            ..*self.position
        };
        self.simd.run(
            code,
            self,
            #[inline(always)]
            |code, turn| match &mut turn.strict {
                Some((checker, ledger)) => checker
                    .before(
                        (turn.grid, code),
                        position,
                        ledger,
                        turn.wave,
                        turn.shared.global,
                    )
                    .map_err(Box::new),
                None => Ok(()),
            },
        )
    }

    #[inline(never)]
    fn spins(&mut self, index: usize) -> bool {
        let wrote = std::mem::take(&mut self.shared.wrote);
        self.watch.spins(
            Position {
                index,
                ..*self.position
            },
            self.wave,
            wrote,
        )
    }
}

/// Notices, within one turn, that a wave is waiting although it does not sleep.
///
/// A wave that comes back to a polling load in the state in which it left, having written nothing,
/// will go round until someone else changes memory. A mistake here costs only time: an idle wave
/// gets its turns like any other.
#[derive(Default)]
struct Watch {
    polls: u32,
    snapshot: Option<(Position, u64)>,
    clock_reads: u32,
    wrote: bool,
}

impl Watch {
    /// Hashing a wave takes a while, so it is done at this poll and then ever more rarely.
    const FIRST_SNAPSHOT: u32 = 4;
    const CLOCK_READS: u32 = 16;
    /// The longest loop that counts as doing nothing but look at the clock.
    const CLOCK_LOOP: u32 = 128;

    fn spins(&mut self, position: Position, wave: &Wave, wrote: bool) -> bool {
        if wrote {
            (self.polls, self.snapshot, self.wrote) = (0, None, true);
        }

        self.polls += 1;
        if let Some((_, before)) = self.snapshot.take_if(|(at, _)| *at == position) {
            return before == wave.digest();
        }
        if self.polls >= Watch::FIRST_SNAPSHOT && self.polls.is_power_of_two() {
            self.snapshot = Some((position, wave.digest()));
        }
        false
    }

    fn waits_for_clock(&mut self, executed: u32) -> bool {
        self.clock_reads += 1;
        self.clock_reads >= Watch::CLOCK_READS && executed <= self.clock_reads * Watch::CLOCK_LOOP
    }
}
