//! The registers of one site, and the code that takes them and gives them back.
//!
//! They come from the cheapest source that has enough in a row: registers that the guest never uses,
//! then dead ones, then live ones, which are saved. A scalar is saved in a lane of a VGPR, and a VGPR
//! is *parked* in an AGPR or in scratch memory.

use wavetap_isa::{File, Operand, RegisterSet, Registers, ToolSpan};

use super::Writer;
use super::code::{EXEC, k, s, s2, v};
use super::registers::{Cell, Home, Kept, Level, SGPRS};
use crate::analysis::Point;
use crate::refusal::{Reason, Refusal};
use crate::safeguard::Safeguard;

/// What a site's code does with registers.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub scalars: u8,
    pub vectors: u8,
    /// Its use of the log's address and the probe's kept scalars.
    pub kept: Use,
    /// The kept vector that it uses, and how.
    pub tally: Option<(usize, Use)>,
    pub writes_scc: bool,
    pub writes_exec: bool,
    /// The guest's registers that it reads, and those that it changes on the guest's behalf.
    pub reads: RegisterSet,
    pub adjusts: RegisterSet,
    /// Whether the wave ends after it, so that nothing need be given back.
    pub is_final: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Use {
    #[default]
    None,
    Read,
    Update,
    Initialize,
}

/// The numbers of a site's registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Names {
    /// The first of its temporaries, aligned for any tuple.
    pub s: u8,
    pub v: u8,
    /// The pair with the log's address, which the probe's kept scalars follow.
    pub log: u8,
    /// The pair with the guest's EXEC, if the site writes EXEC.
    pub exec: u8,
    pub tally: u8,
}

pub struct Frame {
    pub names: Names,
    need: Need,
    span: ToolSpan,
    saved_scc: Option<u8>,
    /// The guest's scalars, and the VGPR whose lanes hold them.
    saved: Option<(Registers, u8)>,
    /// The VGPR whose lanes hold the kept scalars.
    kept_lanes: Option<u8>,
    parked: Vec<(u8, Cell)>,
    /// The kept vectors that have been brought into VGPRs.
    fetched: Vec<(u8, Cell, Use)>,
    /// Holds EXEC while whole vectors move.
    parking_pair: u8,
}

#[derive(Clone, Copy)]
enum Source {
    Fresh,
    Dead,
    Live,
}

impl Use {
    fn loads(self) -> bool {
        matches!(self, Use::Read | Use::Update)
    }

    fn stores(self) -> bool {
        matches!(self, Use::Update | Use::Initialize)
    }
}

impl Writer<'_> {
    /// Writes a whole site.
    pub fn site(
        &mut self,
        point: &Point,
        need: Need,
        body: impl FnOnce(&mut Self, Names),
    ) -> Result<(), Refusal> {
        let frame = self.open(point, need)?;
        body(self, frame.names);
        self.close(&frame);
        Ok(())
    }

    pub fn open(&mut self, point: &Point, need: Need) -> Result<Frame, Refusal> {
        if point.is_indexing {
            return Err(Reason::IndirectRegisters
                .because("the probe would have to run while GPR indexing is on"));
        }
        let (frame, taken) = self.choose(point, need)?;
        self.code.begin(frame.span.clone());
        if !((taken | need.reads) & point.pending).is_empty() {
            self.code.wait(Safeguard::WaitForGuestLoads);
        }
        let (parked, fetched) = (
            frame.parked.iter().copied(),
            frame.fetched.iter().filter(|(.., how)| how.loads()),
        );
        self.move_vectors(
            &frame,
            parked.collect(),
            fetched
                .map(|(register, cell, _)| (*register, *cell))
                .collect(),
        );
        let (code, names) = (&mut self.code, frame.names);
        if let Some((saved, lanes)) = frame.saved {
            code.fill_lanes(lanes, &Vec::from_iter(saved.each().map(|one| s(one.first))));
        }
        if let Some(scc) = frame.saved_scc {
            code.op("s_cselect_b32", &[s(scc), k(1), k(0)]);
        }
        if let Some(lanes) = frame.kept_lanes.filter(|_| need.kept.loads()) {
            for lane in 0..self.kept_count {
                code.op("v_readlane_b32", &[s(names.log + lane), v(lanes), k(lane)]);
            }
        }
        if need.writes_exec && !need.is_final {
            code.op("s_mov_b64", &[s2(names.exec), EXEC]);
        }
        Ok(frame)
    }

    /// A site with several ways out closes its frame on each.
    pub fn close(&mut self, frame: &Frame) {
        let (code, names, need) = (&mut self.code, frame.names, frame.need);
        if need.is_final {
            return;
        }
        code.begin(frame.span.clone());
        if need.writes_exec {
            code.guard(Safeguard::RestoreExec, "s_mov_b64", &[EXEC, s2(names.exec)]);
        }
        if let Some(lanes) = frame
            .kept_lanes
            .filter(|_| need.kept.stores() && code.has(Safeguard::StoreKeptScalars))
        {
            code.fill_lanes(
                lanes,
                &Vec::from_iter((0..self.kept_count).map(|lane| s(names.log + lane))),
            );
        }
        if let Some(scc) = frame.saved_scc {
            code.guard(Safeguard::RestoreScc, "s_cmp_lg_u32", &[s(scc), k(0)]);
        }
        if let Some((saved, lanes)) = frame.saved {
            for (one, lane) in saved.each().zip(0..) {
                code.guard(
                    Safeguard::RestoreScalars,
                    "v_readlane_b32",
                    &[s(one.first), v(lanes), k(lane)],
                );
            }
        }
        let changed = frame
            .fetched
            .iter()
            .filter(|(.., how)| how.stores() && code.has(Safeguard::StoreKeptVectors));
        let changed = changed
            .map(|(register, cell, _)| (*register, *cell))
            .collect();
        let parked = frame
            .parked
            .iter()
            .copied()
            .filter(|_| code.has(Safeguard::RestoreVectors))
            .collect();
        self.move_vectors(frame, changed, parked);
    }

    /// Stores some VGPRs in cells and loads others. Inactive lanes hold values too.
    fn move_vectors(&mut self, frame: &Frame, stores: Vec<(u8, Cell)>, loads: Vec<(u8, Cell)>) {
        if stores.is_empty() && loads.is_empty() {
            return;
        }
        let code = &mut self.code;
        code.op("s_mov_b64", &[s2(frame.parking_pair), EXEC]);
        code.op("s_mov_b64", &[EXEC, k(-1)]);
        for (register, cell) in stores {
            match cell {
                Cell::Accumulator(number) => {
                    code.op("v_accvgpr_write_b32", &[Operand::a(number, 1), v(register)])
                }
                Cell::Scratch(offset) => code.memory(
                    "scratch_store_dword",
                    &[Operand::Off, v(register), Operand::Off],
                    offset as i32,
                ),
            }
        }
        let uses_scratch = loads
            .iter()
            .any(|(_, cell)| matches!(cell, Cell::Scratch(_)));
        if uses_scratch {
            code.guard(Safeguard::BreakClause, "s_nop", &[Operand::Immediate(0)]);
        }
        for (register, cell) in loads {
            match cell {
                Cell::Accumulator(number) => {
                    code.op("v_accvgpr_read_b32", &[v(register), Operand::a(number, 1)])
                }
                Cell::Scratch(offset) => code.memory(
                    "scratch_load_dword",
                    &[v(register), Operand::Off, Operand::Off],
                    offset as i32,
                ),
            }
        }
        if uses_scratch {
            code.wait(Safeguard::WaitForScratch);
        }
        code.guard(
            Safeguard::RestoreExecAfterParking,
            "s_mov_b64",
            &[EXEC, s2(frame.parking_pair)],
        );
    }

    /// Gives the frame, and the guest's registers that it takes.
    fn choose(&mut self, point: &Point, need: Need) -> Result<(Frame, RegisterSet), Refusal> {
        let (kept_scalars, kept_home) = match self.kept {
            Kept::Scalars(first) => (first, None),
            Kept::Lanes(home) => (0, Some(home).filter(|_| need.kept != Use::None)),
        };
        let saves_scc = need.writes_scc && !need.is_final && point.live.meets(Registers::SCC);
        let mut count = need.scalars;
        let mut place = |wanted: bool, size: u8| {
            wanted.then(|| {
                count = count.next_multiple_of(size.min(2)) + size;
                count - size
            })
        };
        let exec = place(need.writes_exec && !need.is_final, 2);
        let log = place(kept_home.is_some(), self.kept_count);
        let scc = place(saves_scc, 1);
        let alignment = [1, 1, 2, 2]
            .get(usize::from(need.scalars))
            .map_or(4, |least| count.clamp(*least, 2));
        let (scalars, scalar_source) = self.find(File::Scalar, count, alignment, point, &need)?;

        let homes = [
            need.tally.map(|(index, how)| (self.tallies[index], how)),
            kept_home.map(|home| (home, need.kept)),
        ];
        let cells = homes
            .iter()
            .filter(|home| matches!(home, Some((Home::Cell(_), _))))
            .count() as u8;
        let saves_scalars = matches!(scalar_source, Source::Live);
        let count = need.vectors + cells + u8::from(saves_scalars);
        let (vectors, vector_source) =
            self.find(File::Vector, count, need.vectors.clamp(1, 2), point, &need)?;
        let (mut fetched, mut next) = (Vec::new(), vectors.first.saturating_add(need.vectors));
        let [tally, kept_lanes] = homes.map(|home| match home? {
            (Home::Vector(register), _) => Some(register),
            (Home::Cell(cell), how) => {
                let register = next;
                fetched.push((register, cell, how));
                next = next.saturating_add(1);
                Some(register)
            }
        });

        let (mut borrowed, mut taken) = (RegisterSet::EMPTY, RegisterSet::EMPTY);
        let mut take = |registers: Registers, source| match source {
            Source::Fresh => {}
            Source::Dead => [&mut borrowed, &mut taken]
                .into_iter()
                .for_each(|set| set.insert(registers)),
            Source::Live => taken.insert(registers),
        };
        take(scalars, scalar_source);
        take(vectors, vector_source);
        let (mut parked, mut level) = (Vec::new(), self.room.pool);
        if matches!(vector_source, Source::Live) {
            for one in vectors.each() {
                parked.push((one.first, self.room.cell(&mut level)?));
            }
        }
        let mut parking_pair = 0;
        if !(parked.is_empty() && fetched.is_empty()) {
            let (pair, source) = match self.find(File::Scalar, 2, 2, point, &need)? {
                (_, Source::Live) if !(point.live | need.reads).meets(Registers::VCC) => {
                    (Registers::VCC, Source::Dead)
                }
                (_, Source::Live) => {
                    return Err(
                        Reason::NoRegisters.because("it leaves neither a VGPR nor a pair of SGPRs")
                    );
                }
                found => found,
            };
            take(pair, source);
            parking_pair = pair.first;
        }

        let storage = &mut self.storage;
        storage.borrows_dead_registers |= !borrowed.is_empty();
        storage.spills_to_lanes |= saves_scalars || kept_home.is_some();
        if need.writes_scc && !saves_scc {
            borrowed.insert(Registers::SCC);
        }
        let within = |offset: Option<u8>| offset.map(|offset| scalars.first + offset);
        let frame = Frame {
            names: Names {
                s: scalars.first,
                v: vectors.first,
                log: within(log).unwrap_or(kept_scalars),
                exec: within(exec).unwrap_or(0),
                tally: tally.unwrap_or(0),
            },
            span: ToolSpan {
                is_stub: self.in_stub,
                borrowed,
                adjusted: need.adjusts,
                ..ToolSpan::default()
            },
            saved_scc: within(scc),
            saved: saves_scalars.then_some((scalars, next)),
            need,
            kept_lanes,
            parked,
            fetched,
            parking_pair,
        };
        Ok((frame, taken))
    }

    fn find(
        &mut self,
        file: File,
        count: u8,
        alignment: u8,
        point: &Point,
        need: &Need,
    ) -> Result<(Registers, Source), Refusal> {
        if count == 0 {
            return Ok((file.run(0, 0), Source::Fresh));
        }
        let (pool, floor) = (self.room.pool, self.room.floor);
        let (size, alignment) = (u32::from(count), u32::from(alignment));
        let (start, guests) = match file {
            File::Scalar => (pool.scalars, floor.scalars.min(SGPRS)),
            // Indexing hides which of them have hazards.
            _ if self.program.indexes_vectors => (pool.vectors, 0),
            _ => (pool.vectors, floor.vectors),
        };
        let start = start.next_multiple_of(alignment);
        let level = match file {
            File::Scalar => Level {
                scalars: start + size,
                ..pool
            },
            _ => Level {
                vectors: start + size,
                ..pool
            },
        };
        let clear_of = |busy: RegisterSet| {
            let firsts = (0..(guests + 1).saturating_sub(size)).step_by(alignment as usize);
            firsts
                .map(|first| file.run(first as u8, count))
                .find(|run| !busy.meets(*run))
        };
        let used = need.reads | need.adjusts;
        let live = if need.is_final {
            used
        } else {
            used | point.live
        };
        let dead = || {
            Some((
                clear_of(live | point.pending).or_else(|| clear_of(live))?,
                Source::Dead,
            ))
        };
        // At the end everything is dead, and borrowing spares a larger allocation.
        let at_end = need.is_final.then(dead).flatten();
        let fresh = || {
            self.room
                .claim(level)
                .then(|| (file.run(start as u8, count), Source::Fresh))
        };
        let saved = || {
            Some((
                clear_of(used | point.pending).or_else(|| clear_of(used))?,
                Source::Live,
            ))
        };
        let found = at_end.or_else(fresh).or_else(dead).or_else(saved);
        found
            .ok_or_else(|| Reason::NoRegisters.because("it leaves too few registers for the probe"))
    }
}
