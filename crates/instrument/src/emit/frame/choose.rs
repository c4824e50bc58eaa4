//! Chooses a site's registers.
//!
//! They come from the cheapest source that has enough in a row: registers that the guest never uses,
//! then dead ones, then live ones, which are saved. A scalar is saved in a lane of a VGPR, and a VGPR
//! is *parked* in an AGPR or in scratch memory.

use wavetap_isa::{File, RegisterSet, Registers, ToolSpan};

use super::{Frame, Names, Need, Use};
use crate::analysis::Point;
use crate::emit::Writer;
use crate::emit::registers::{Home, Kept, Level, SGPRS};
use crate::refusal::{Reason, Refusal};

#[derive(Clone, Copy)]
enum Source {
    Fresh,
    Dead,
    Live,
}

impl Writer<'_> {
    /// Gives the frame, and the guest's registers that it takes.
    pub(super) fn choose(
        &mut self,
        point: &Point,
        need: Need,
    ) -> Result<(Frame, RegisterSet), Refusal> {
        let (kept_scalars, kept_home) = match self.kept {
            Kept::Scalars(first) => (first, None),
            Kept::Lanes(home) => (0, Some(home).filter(|_| need.kept != Use::None)),
        };
        let is_scc_live = !need.is_final && point.live.meets(Registers::SCC);
        let saves_scc = need.writes_scc && is_scc_live;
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

        let storage = &mut self.storage;
        storage.borrows_dead_registers |= !borrowed.is_empty();
        storage.spills_to_lanes |= saves_scalars || kept_home.is_some();
        if !is_scc_live && (need.writes_scc || !parked.is_empty() || !fetched.is_empty()) {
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
            is_scc_live,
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
