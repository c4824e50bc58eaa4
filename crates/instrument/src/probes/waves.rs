//! `waves`: when and where each wave ran, and the blocks that chosen waves went through.
//!
//! The log holds the chosen waves' steps, and then a record for each wave. Counting itself in gives
//! a wave its number, and so its places in both.

use serde::{Deserialize, Serialize};
use wavetap_isa::{File, Operand, RegisterSet, Target};

use super::routines::Routines;
use super::{Tool, header};
use crate::analysis::Point;
use crate::emit::code::{Code, EXEC, Label, k, s, s2, v};
use crate::emit::{Demand, Names, Need, Use, Writer};
use crate::launch::LogSize;
use crate::manifest::Site;
use crate::refusal::Refusal;
use crate::request::Trace;
use crate::results::{Data, Results, Step, Wave};
use crate::safeguard::Safeguard;

/// A record's dwords are the end (2), the steps, the lanes, the start (2), `HW_ID`, the die, the
/// workgroup (3) and the first work-item.
const RECORD_BYTES: u32 = 48;
const MAX_WAVES: u32 = 1 << 20;
/// A step's are the block, the clock's low half, and EXEC (2).
const STEP_BYTES: u32 = 16;

// The kept scalars, after the log's address. An offset is 0 if the wave has no such place.
const RECORD: u8 = 2;
const TRACE: u8 = 3;
const STEPS: u8 = 4;

const HW_ID: i32 = 31 << 11 | 4;
const XCC_ID: i32 = 3 << 11 | 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    first_chosen: u32,
    chosen: u32,
    steps: u32,
    /// The first address of each block, and the one after it.
    blocks: Vec<[u64; 2]>,
    workgroup_ids: [bool; 3],
    item_dimensions: u32,
}

pub struct Waves {
    layout: Layout,
    routines: Routines<Names>,
}

impl Waves {
    pub fn new(trace: Option<Trace>) -> Waves {
        let mut layout = Layout::default();
        if let Some(trace) = trace.filter(|trace| trace.steps != 0) {
            layout.steps = trace.steps.min(Trace::MAX_STEPS as u32);
            layout.chosen =
                (trace.total_steps().min(Trace::MAX_STEPS) / u64::from(layout.steps)) as u32;
            layout.first_chosen = *trace.waves.start();
        }
        Waves {
            layout,
            routines: Routines::default(),
        }
    }

    fn records_start(&self) -> u32 {
        header::BYTES + self.layout.chosen * self.layout.steps * STEP_BYTES
    }
}

/// Stores dwords at an offset in the log, unless that is 0.
fn store(code: &mut Code, names: Names, offset: Operand, values: &[Operand]) {
    let skip = code.label();
    code.op("s_cmp_eq_u32", &[offset, k(0)]);
    code.branch("s_cbranch_scc1", skip);
    code.spread(values.len() as u32, names.v, 4);
    code.op("v_add_u32", &[v(names.v), offset, v(names.v)]);
    code.fill_lanes(names.v + 1, values);
    code.op(
        "global_store_dword",
        &[v(names.v), v(names.v + 1), s2(names.log)],
    );
    code.bind(skip);
}

fn step(code: &mut Code, names: Names, limit: u32, callers: &[Label]) {
    let (link, clock, block, offset) = (names.s, names.s + 2, s(names.s + 4), s(names.s + 5));
    let steps = s(names.log + STEPS);
    code.op("s_memrealtime", &[s2(clock)]);
    code.op("s_lshl4_add_u32", &[offset, steps, s(names.log + TRACE)]);
    code.op("s_cmp_lt_u32", &[steps, k(limit)]);
    code.op("s_cselect_b32", &[offset, offset, k(0)]);
    code.op("s_add_u32", &[steps, steps, k(1)]);
    code.op("s_cselect_b32", &[steps, k(-1), steps]);
    code.wait(Safeguard::WaitForStepClock);
    store(
        code,
        names,
        offset,
        &[block, s(clock), s(names.exec), s(names.exec + 1)],
    );
    code.ret(link, callers);
}

impl Tool for Waves {
    fn demand(&self) -> Demand {
        Demand {
            scalars: if self.layout.chosen == 0 { 1 } else { 3 },
            wants_log_bytes: true,
            ..Demand::default()
        }
    }

    fn enter(&mut self, writer: &mut Writer, point: &Point) -> Result<(), Refusal> {
        let descriptor = writer.descriptor;
        (self.layout.workgroup_ids, self.layout.item_dimensions) =
            (descriptor.workgroup_ids(), descriptor.workitem_dimensions());
        let mut id_registers = descriptor.user_sgpr_count() as u8..;
        let ids = descriptor
            .workgroup_ids()
            .map(|given| given.then(|| id_registers.next()).flatten());
        let reads = ids.iter().flatten().map(|id| File::Scalar.run(*id, 1));
        let reads = RegisterSet::from_iter(reads.chain([File::Vector.run(0, 1)]));
        let need = Need {
            scalars: 8,
            vectors: 2,
            kept: Use::Update,
            writes_scc: true,
            writes_exec: true,
            reads,
            ..Need::default()
        };
        let (layout, records_start) = (&self.layout, self.records_start());
        writer.site(point, need, |Writer { code, .. }, names| {
            let [start, start_high, place, die, item, lanes, number, spare] =
                [0, 1, 2, 3, 4, 5, 6, 7].map(|index| s(names.s + index));
            code.op("s_memrealtime", &[s2(names.s)]);
            code.op("s_getreg_b32", &[place, Operand::Immediate(HW_ID)]);
            match code.target {
                Target::Gfx90a => code.op("s_mov_b32", &[die, k(0)]),
                _ => code.op("s_getreg_b32", &[die, Operand::Immediate(XCC_ID)]),
            }
            code.op("s_bcnt1_i32_b64", &[lanes, EXEC]);
            code.op("s_mov_b64", &[EXEC, k(1)]);
            code.op("v_readfirstlane_b32", &[item, v(0)]);
            code.op("v_mov_b32", &[v(names.v), k(1)]);
            code.atomic(
                "global_atomic_add",
                &[v(names.v + 1), v(names.v), v(names.v), s2(names.log)],
                header::WAVES_IN as i32 - 1,
            );
            code.wait(Safeguard::WaitForWaveNumber);
            code.op("v_readfirstlane_b32", &[number, v(names.v + 1)]);

            // Until here, the record's register has held the log's size.
            let record = s(names.log + RECORD);
            code.op("s_cmp_lt_u32", &[number, k(MAX_WAVES)]);
            code.op("s_cselect_b32", &[record, record, k(0)]);
            code.op("s_mul_i32", &[spare, number, k(RECORD_BYTES)]);
            code.op(
                "s_add_u32",
                &[spare, spare, k(records_start + RECORD_BYTES)],
            );
            code.op("s_cmp_le_u32", &[spare, record]);
            code.op("s_cselect_b32", &[record, spare, k(RECORD_BYTES)]);
            code.op("s_sub_u32", &[record, record, k(RECORD_BYTES)]);
            if layout.chosen != 0 {
                code.op("s_sub_u32", &[number, number, k(layout.first_chosen)]);
                code.op("s_mul_i32", &[spare, number, k(layout.steps * STEP_BYTES)]);
                code.op("s_add_u32", &[spare, spare, k(header::BYTES)]);
                code.op("s_cmp_lt_u32", &[number, k(layout.chosen)]);
                code.op("s_cselect_b32", &[s(names.log + TRACE), spare, k(0)]);
            }
            let [x, y, z] = ids.map(|id| id.map_or(k(0), s));
            store(
                code,
                names,
                record,
                &[
                    k(0),
                    k(0),
                    k(0),
                    lanes,
                    start,
                    start_high,
                    place,
                    die,
                    x,
                    y,
                    z,
                    item,
                ],
            );
        })
    }

    fn before(
        &mut self,
        writer: &mut Writer,
        index: usize,
        block: Option<usize>,
    ) -> Result<(), Refusal> {
        let Some(block) = block.filter(|_| self.layout.chosen != 0) else {
            return Ok(());
        };
        let program = writer.program;
        let (address, point) = (program.ops[index].address, &program.points[index]);
        let site = Site {
            address,
            what: "block".into(),
        };
        if point.is_indexing {
            writer.skipped_sites.push(site);
            return Ok(());
        }
        writer.sites.push(site);
        self.layout
            .blocks
            .push([address, program.last(block).end()]);
        // Steps name blocks from 1, since a log starts as zeros.
        let number = self.layout.blocks.len() as u32;
        let need = Need {
            scalars: 6,
            vectors: 2,
            kept: Use::Update,
            writes_scc: true,
            writes_exec: true,
            ..Need::default()
        };
        writer.site(point, need, |Writer { code, .. }, names| {
            let skip = code.label();
            code.op("s_cmp_eq_u32", &[s(names.log + TRACE), k(0)]);
            code.branch("s_cbranch_scc1", skip);
            code.op("s_mov_b32", &[s(names.s + 4), k(number)]);
            self.routines.call(code, names.s, names);
            code.bind(skip);
        })
    }

    fn leave(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal> {
        let point = &writer.program.points[index];
        let need = Need {
            scalars: 3,
            vectors: 2,
            kept: Use::Read,
            is_final: true,
            ..Need::default()
        };
        writer.site(point, need, |Writer { code, .. }, names| {
            code.op("s_memrealtime", &[s2(names.s)]);
            code.wait(Safeguard::WaitForEndClock);
            // One more than its steps, so that 0 is a wave that did not end here.
            let steps = if self.layout.chosen == 0 {
                k(0)
            } else {
                s(names.log + STEPS)
            };
            code.op("s_min_u32", &[s(names.s + 2), steps, k(-2)]);
            code.op("s_add_u32", &[s(names.s + 2), s(names.s + 2), k(1)]);
            store(
                code,
                names,
                s(names.log + RECORD),
                &[s(names.s), s(names.s + 1), s(names.s + 2)],
            );
        })?;
        writer.count(point, header::WAVES_OUT, true)
    }

    fn finish(self: Box<Self>, writer: &mut Writer) -> (super::Layout, LogSize) {
        let log = LogSize {
            fixed_bytes: self.records_start().into(),
            bytes_per_wave: RECORD_BYTES.into(),
            max_waves: MAX_WAVES.into(),
        };
        let limit = self.layout.steps;
        self.routines
            .write(&mut writer.code, |code, names, callers| {
                step(code, names, limit, callers)
            });
        (super::Layout::Waves(self.layout), log)
    }
}

impl Layout {
    pub fn decode(&self, log: &[u8], results: &mut Results) -> Option<Data> {
        let trace_bytes = self.steps as usize * STEP_BYTES as usize;
        let (traces, records) =
            log.split_at_checked(trace_bytes.checked_mul(self.chosen as usize)?)?;
        let records = records
            .chunks_exact(RECORD_BYTES as usize)
            .take(results.waves_in.min(MAX_WAVES.into()) as usize);
        results.dropped = results.waves_in - records.len() as u64;
        let mut waves = Vec::new();
        for (record, number) in records.zip(0u32..) {
            let dword = |index: usize| header::dword(record, 4 * index);
            let (steps, item) = (dword(2)?.checked_sub(1), dword(11)?);
            let mut wave = Wave {
                start: header::qword(record, 16)?,
                end: steps.and(header::qword(record, 0)),
                hardware_id: dword(6)?,
                xcc: dword(7)?,
                workgroup: [0, 1, 2]
                    .map(|axis| dword(8 + axis).filter(|_| self.workgroup_ids[axis])),
                first_item: [0, 1, 2].map(|axis| {
                    if axis < self.item_dimensions {
                        item >> (10 * axis) & 1023
                    } else {
                        0
                    }
                }),
                lanes: dword(3)?,
                steps: Vec::new(),
                dropped_steps: 0,
            };
            if let Some(chosen) = number
                .checked_sub(self.first_chosen)
                .filter(|chosen| *chosen < self.chosen)
            {
                wave.steps = self.trace(
                    &traces[chosen as usize * trace_bytes..][..trace_bytes],
                    wave.start,
                )?;
                wave.dropped_steps =
                    u64::from(steps.unwrap_or(0)).saturating_sub(wave.steps.len() as u64);
                results.dropped += wave.dropped_steps;
            }
            waves.push(wave);
        }
        Some(Data::Waves(waves))
    }

    fn trace(&self, bytes: &[u8], mut clock: u64) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        for step in bytes.chunks_exact(STEP_BYTES as usize) {
            let Some(block) = header::dword(step, 0)?.checked_sub(1) else {
                break;
            };
            let [address, end] = *self.blocks.get(block as usize)?;
            clock = clock.wrapping_add(header::dword(step, 4)?.wrapping_sub(clock as u32).into());
            steps.push(Step {
                address,
                end,
                clock,
                exec: header::qword(step, 8)?,
            });
        }
        Some(steps)
    }
}
