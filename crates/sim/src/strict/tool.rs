//! Holds the tool's code in a rewritten kernel to its promise: the guest cannot tell that it ran.

use wavetap_isa::{File, RegisterSet, Registers, TwinRecord, Unit, UserSgpr, register};

use super::{Breach, Garbage, Rule, Step, Wrapper, first_run};
use crate::code::Position;
use crate::dispatch::Grid;
use crate::lanes::{Lanes, split};
use crate::memory::{AddressSpace, Fence};
use crate::wave::{Wave, pseudo};

/// A wave's passages between guest and tool.
pub struct Crossings {
    /// Set while the wave is in the tool's code.
    visit: Option<Visit>,
    guest_has_run: bool,
    /// Never written. The guest may copy such a value, and the tool may overwrite one.
    unset: RegisterSet,
    /// Borrowed by the tool, and not written by the guest since.
    poisoned: RegisterSet,
    /// The tool's latest instruction.
    last: Option<Position>,
    clause: Clause,
    garbage: Garbage,
}

/// The guest's state as it left it. A vector register is copied when the tool first writes it.
struct Visit {
    scalars: [u32; 256],
    mode: u32,
    vectors: Vec<(Registers, Lanes)>,
    copied: RegisterSet,
    borrowed: RegisterSet,
    adjusted: RegisterSet,
}

/// A run of adjacent memory instructions of one kind, all of which are replayed after a page fault.
#[derive(Default)]
struct Clause {
    is_scalar: bool,
    /// The first of them, and the first of the tool's.
    start: Option<Position>,
    tool: Option<Position>,
    reads: RegisterSet,
    writes: RegisterSet,
}

impl Crossings {
    /// The wave starts in the stub, which must leave the guest its own kernarg pointer.
    pub fn new(grid: &Grid, wrapper: &Wrapper, wave: &Wave) -> Box<Crossings> {
        let mut visit = Visit::new(wave);
        let before = (grid.plan.descriptor.user_sgprs())
            .take_while(|sgpr| *sgpr != UserSgpr::KernargPointer);
        let pointer = before.map(UserSgpr::dwords).sum::<u32>() as usize;
        visit.scalars[pointer..][..2].copy_from_slice(&split(wrapper.tail.guest_kernarg));
        Box::new(Crossings {
            visit: Some(visit),
            guest_has_run: false,
            unset: RegisterSet::ALL - grid.plan.initialized(),
            poisoned: RegisterSet::EMPTY,
            last: None,
            clause: Clause::default(),
            garbage: Garbage::default(),
        })
    }

    /// Keeps the guest out of the tool's memory, and the tool's stores in it.
    pub fn confine(&self, grid: &Grid, wave: &mut Wave, memory: &mut AddressSpace) {
        let (Some(wrapper), Some(twin)) = (&grid.wrapper, &grid.kernel.twin) else {
            return;
        };
        let in_tool = self.visit.is_some();
        memory.fence = Some(Fence {
            log: wrapper.log(),
            wrapper_tail: wrapper.tail_bytes(),
            in_tool,
        });
        wave.private
            .confine(match (in_tool, twin.spill.is_empty()) {
                (true, _) => twin.spill.clone(),
                (false, true) => 0..u32::MAX,
                (false, false) => 0..twin.spill.start,
            });
    }

    #[inline(never)]
    pub fn step(
        &mut self,
        step: &Step,
        grid: &Grid,
        wave: &mut Wave,
        memory: &mut AddressSpace,
    ) -> Result<(), Box<Breach>> {
        let Some(twin) = &grid.kernel.twin else {
            return Ok(());
        };
        self.clause.step(step)?;
        if step.check.in_tool != self.visit.is_some() {
            match self.visit.take() {
                None => self.visit = Some(Visit::new(wave)),
                Some(_) if step.check.instruction.name() == "s_endpgm" => {}
                Some(visit) => self.leave(&visit, grid, twin, wave)?,
            }
            self.confine(grid, wave, memory);
        }
        match step.check.in_tool {
            true => self.tool_step(step, grid, twin, wave),
            false => self.guest_step(step, twin),
        }
    }

    fn tool_step(
        &mut self,
        step: &Step,
        grid: &Grid,
        twin: &TwinRecord,
        wave: &Wave,
    ) -> Result<(), Box<Breach>> {
        let (Some(visit), Some(span)) = (&mut self.visit, grid.kernel.span_at(step.check.address))
        else {
            return Ok(());
        };
        if span.is_stub && self.guest_has_run {
            let text = format_args!("the wave enters the entry stub a second time");
            return Err(Breach::new(Rule::Launch, text, None));
        }
        let undefined = *step.reads & self.unset & twin.tool_registers;
        if !undefined.is_empty() {
            let text = format_args!(
                "the tool reads {}, which it never wrote",
                first_run(undefined)
            );
            return Err(Breach::new(Rule::Undefined, text, None));
        }
        self.unset = self.unset - (*step.writes & twin.tool_registers);
        self.last = Some(step.position);
        visit.borrowed |= span.borrowed;
        visit.adjusted |= span.adjusted;
        let fresh =
            *step.writes - RegisterSet::file(File::Scalar) - twin.tool_registers - visit.copied;
        visit.copied |= fresh;
        let rows = fresh
            .iter()
            .filter_map(|one| Some((one, *wave.vectors.get(row(one, grid))?)));
        visit.vectors.extend(rows);
        Ok(())
    }

    fn guest_step(&mut self, step: &Step, twin: &TwinRecord) -> Result<(), Box<Breach>> {
        self.guest_has_run = true;
        let trespass = (*step.reads | *step.writes) & twin.tool_registers;
        if !trespass.is_empty() {
            let text = format_args!(
                "the guest uses {}, which the tool has taken",
                first_run(trespass)
            );
            return Err(Breach::new(Rule::Transparency, text, None));
        }
        let poisoned = *step.reads & self.poisoned;
        if !poisoned.is_empty() {
            let text = format_args!(
                "the guest reads {}, which the tool borrowed as dead",
                first_run(poisoned)
            );
            return Err(Breach::new(Rule::Undefined, text, None));
        }
        self.unset = self.unset - *step.writes;
        self.poisoned = self.poisoned - *step.writes;
        Ok(())
    }

    fn leave(
        &mut self,
        visit: &Visit,
        grid: &Grid,
        twin: &TwinRecord,
        wave: &mut Wave,
    ) -> Result<(), Box<Breach>> {
        let free =
            twin.tool_registers | visit.borrowed | visit.adjusted | self.unset | self.poisoned;
        let differs =
            |one: &Registers| visit.scalars[row(*one, grid)] != wave.scalars[row(*one, grid)];
        let scalars = File::Scalar
            .run(0, register::EXEC + 2)
            .each()
            .chain([Registers::SCC])
            .filter(differs);
        let vectors = (visit.vectors.iter())
            .filter(|(one, before)| before.0 != wave.vectors[row(*one, grid)].0)
            .map(|(one, _)| *one);
        let changed = scalars.chain(vectors).find(|one| !free.meets(*one));
        if changed.is_some() || visit.mode != wave.mode {
            let name = changed.map_or("MODE".into(), |one| one.to_string());
            let text = format_args!("the tool has left the guest's {name} changed");
            return Err(Breach::new(Rule::Transparency, text, self.last));
        }
        // A write under a partial EXEC clears the mark but not all of this garbage.
        let borrowed = visit.borrowed - twin.tool_registers - visit.adjusted;
        for one in borrowed.iter() {
            let row = row(one, grid);
            match one.file {
                File::Scalar if one == Registers::SCC => wave.set_scc(self.garbage.word() & 2 != 0),
                File::Scalar => wave.scalars[row] = self.garbage.word(),
                _ => self
                    .garbage
                    .fill(wave.vectors.get_mut(row..=row).unwrap_or_default()),
            }
        }
        self.poisoned |= borrowed - self.unset;
        Ok(())
    }
}

impl Visit {
    fn new(wave: &Wave) -> Visit {
        Visit {
            scalars: wave.scalars,
            mode: wave.mode,
            vectors: Vec::new(),
            copied: RegisterSet::EMPTY,
            borrowed: RegisterSet::EMPTY,
            adjusted: RegisterSet::EMPTY,
        }
    }
}

impl Clause {
    /// Hand-written guests break this rule, so it binds only a clause that has the tool's code in it.
    fn step(&mut self, step: &Step) -> Result<(), Box<Breach>> {
        let unit = step.check.unit;
        if !matches!(unit, Unit::ScalarMemory | Unit::VectorMemory | Unit::Flat) {
            self.start = None;
            return Ok(());
        }
        let is_scalar = unit == Unit::ScalarMemory;
        if self.start.is_none() || self.is_scalar != is_scalar {
            *self = Clause {
                is_scalar,
                ..Clause::default()
            };
        }
        let is_lone_dword = self.start.is_none() && step.writes.iter().count() == 1;
        self.start.get_or_insert(step.position);
        self.tool = self.tool.or(step.check.in_tool.then_some(step.position));
        self.reads |= *step.reads;
        self.writes |= *step.writes;
        let both = self.reads & self.writes;
        if self.tool.is_none() || is_lone_dword || both.is_empty() {
            return Ok(());
        }
        let text = format_args!(
            "{} is both a source and a destination in one run of memory instructions, which a page fault replays",
            first_run(both)
        );
        let earlier = self
            .tool
            .filter(|tool| *tool != step.position)
            .or(self.start);
        Err(Breach::new(
            Rule::XnackClause,
            text,
            earlier.filter(|earlier| *earlier != step.position),
        ))
    }
}

/// A register's index among a wave's scalars or vectors.
fn row(one: Registers, grid: &Grid) -> usize {
    match one.file {
        File::Scalar if one == Registers::SCC => pseudo::SCC.into(),
        File::Accumulator => grid.plan.descriptor.accum_offset() as usize + usize::from(one.first),
        _ => one.first.into(),
    }
}
