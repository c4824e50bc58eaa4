//! `memory`: the cache lines and the LDS passes of each access, summed on the GPU.

mod analyse;

use serde::{Deserialize, Serialize};

use self::analyse::{Job, Shape};
use super::access::Access;
use super::routines::Routines;
use super::{Direction, Space, Tool, header};
use crate::analysis::Point;
use crate::emit::code::{k, s};
use crate::emit::{Demand, Need, Use, Writer};
use crate::launch::LogSize;
use crate::manifest::Site;
use crate::refusal::Refusal;
use crate::results::{AccessCount, Data};

/// A site's sums are executions, lanes, lines, ideal lines, conflicts, and executions on scratch memory.
const SUMS: usize = 6;
const SLOT_BYTES: usize = 8 * SUMS;

/// In the order of their slots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout(Vec<Slot>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    address: u64,
    space: Space,
    direction: Direction,
    bytes_per_lane: u32,
}

#[derive(Default)]
pub struct Memory {
    layout: Layout,
    routines: Routines<Job>,
}

impl Tool for Memory {
    fn demand(&self) -> Demand {
        Demand::default()
    }

    fn enter(&mut self, writer: &mut Writer, point: &Point) -> Result<(), Refusal> {
        writer.count(point, header::WAVES_IN, false)
    }

    fn before(
        &mut self,
        writer: &mut Writer,
        index: usize,
        _: Option<usize>,
    ) -> Result<(), Refusal> {
        let (op, point) = (&writer.program.ops[index], &writer.program.points[index]);
        let Some(access) = op
            .unit
            .is_memory()
            .then(|| Access::of(&op.instruction))
            .flatten()
        else {
            return Ok(());
        };
        let site = Site {
            address: op.address,
            what: "access".into(),
        };
        if point.is_indexing || !access.can_be_located() {
            writer.skipped_sites.push(site);
            return Ok(());
        }
        writer.sites.push(site);
        let offset = header::BYTES as usize + SLOT_BYTES * self.layout.0.len();
        self.layout.0.push(Slot {
            address: op.address,
            space: access.space,
            direction: access.direction,
            bytes_per_lane: access.bytes << u32::from(access.has_two_addresses),
        });
        let need = Need {
            scalars: analyse::SCALARS,
            vectors: analyse::VECTORS,
            kept: Use::Read,
            writes_scc: true,
            writes_exec: true,
            reads: access.reads(),
            ..Need::default()
        };
        writer.site(point, need, |Writer { code, .. }, names| {
            access.locate(code, names.s, names.v);
            if let Some(flags) = access.buffer_flags() {
                // On gfx90a, scratch memory is a buffer whose lanes are interleaved.
                code.op(
                    "s_lshr_b32",
                    &[s(names.s + analyse::IS_PRIVATE), flags, k(31)],
                );
            }
            code.op("s_mov_b32", &[s(names.s + analyse::SLOT), k(offset as u32)]);
            self.routines.call(
                code,
                names.s + analyse::LINK,
                Job {
                    names,
                    shape: Shape::of(&access),
                    bytes: access.bytes,
                },
            );
        })
    }

    fn leave(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal> {
        writer.count(&writer.program.points[index], header::WAVES_OUT, true)
    }

    fn finish(self: Box<Self>, writer: &mut Writer) -> (super::Layout, LogSize) {
        self.routines.write(&mut writer.code, |code, job, callers| {
            job.write(code, callers)
        });
        let bytes = SLOT_BYTES * self.layout.0.len();
        (
            super::Layout::Memory(self.layout),
            LogSize::fixed(bytes as u64),
        )
    }
}

impl Layout {
    pub fn decode(&self, log: &[u8]) -> Option<Data> {
        let count = |(index, slot): (usize, &Slot)| {
            let sum = |which: usize| header::qword(log, index * SLOT_BYTES + 8 * which);
            let is_private = slot.space == Space::Global && sum(5)? != 0;
            Some(AccessCount {
                address: slot.address,
                space: if is_private {
                    Space::Private
                } else {
                    slot.space
                },
                direction: slot.direction,
                executions: sum(0)?,
                lanes: sum(1)?,
                bytes: sum(1)?.saturating_mul(slot.bytes_per_lane.into()),
                lines: sum(2)?,
                ideal_lines: sum(3)?,
                conflict_cycles: sum(4)?,
            })
        };
        let mut counts: Vec<_> = self
            .0
            .iter()
            .enumerate()
            .map(count)
            .collect::<Option<_>>()?;
        counts.sort_by_key(|count| count.address);
        Some(Data::Memory(counts))
    }
}
