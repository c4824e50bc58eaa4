//! `blocks`: how often each instruction ran, and on how many lanes.
//!
//! A wave counts in its own registers, and adds them to the log as it ends. Each counter has a lane
//! in a *tally*, which is a kept VGPR. One that a wave passes once is written straight there, and
//! the busiest in loops live in SGPRs until the end. Those for which no tally is left add to the log
//! each time.

mod flow;
mod masks;
mod plan;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use self::flow::Solution;
use self::plan::Place;
use super::{Tool, header};
use crate::analysis::{Point, Program};
use crate::emit::code::{EXEC, k, s, s2, v, v2};
use crate::emit::{Demand, Need, Spare, Use, Writer};
use crate::launch::LogSize;
use crate::manifest::Site;
use crate::refusal::Refusal;
use crate::results::{Data, Gap, InstructionCount, Results};

const LANES: usize = 64;
/// In the log, a tally is 64 sums of 8 bytes, and then as many slots for the most that one wave gave.
const SUMS_BYTES: usize = 8 * LANES;
const TALLY_BYTES: usize = 2 * SUMS_BYTES;
/// The highest offset of a global instruction, less a tally.
const MAX_OFFSET: usize = 4095 - TALLY_BYTES;
/// A wave that passes fewer counters than this cannot wrap one, even with 64 lanes each time.
const SAFE_PASSES: u64 = 1 << 26;
/// Zeroing a whole tally takes three instructions.
const FEW: usize = 2;
/// Every wave pays for a counter in an SGPR, so after this many only the busy ones get one.
const ALWAYS_SCALAR: usize = 8;
const BUSY: f32 = 4.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    runs: Vec<Run>,
    /// The counters of waves come first.
    waves: Solution,
    lanes: Solution,
    /// Otherwise every wave ends in the twin.
    counts_waves_in: bool,
}

/// Adjacent instructions with one EXEC. The numbers are those of edges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    address: u64,
    sizes: Vec<u8>,
    waves: u32,
    lanes: u32,
    /// The waves that do not take the branch at its end.
    fall: Option<u32>,
    is_end: bool,
}

#[derive(Clone, Copy)]
struct Counter {
    place: Place,
    counts_lanes: bool,
    /// Its place among the kept scalars, if it has one.
    scalar: Option<u8>,
}

pub struct Blocks {
    layout: Layout,
    counters: Vec<Counter>,
    /// By op, and whether they come after it.
    at: HashMap<(usize, bool), Vec<usize>>,
    scalars: u8,
    /// The first counters, which have lanes.
    tallied: usize,
    has_loops: bool,
}

impl Blocks {
    pub fn new(program: &Program, spare: Spare) -> Result<Blocks, Refusal> {
        let (runs, [waves, lanes]) = plan::plan(program)?;
        let kinds = [(&waves, false), (&lanes, true)].into_iter();
        let counters = kinds.flat_map(|(counting, counts_lanes)| {
            counting.places.iter().map(move |&place| Counter {
                place,
                counts_lanes,
                scalar: None,
            })
        });
        let mut counters: Vec<Counter> = counters.collect();
        let tallied = counters.len().min(spare.vectors as usize * LANES);
        let mut repeating = Vec::from_iter(
            counters[..tallied]
                .iter_mut()
                .filter(|counter| counter.place.repeats),
        );
        repeating.sort_by(|a, b| b.place.frequency.total_cmp(&a.place.frequency));
        let busy = repeating.partition_point(|counter| counter.place.frequency >= BUSY);
        let scalars = busy
            .max(ALWAYS_SCALAR)
            .min(repeating.len())
            .min(spare.scalars as usize) as u8;
        let has_loops = !repeating.is_empty();
        for (counter, scalar) in repeating.into_iter().zip(0..scalars) {
            counter.scalar = Some(scalar);
        }
        let mut at = HashMap::<_, Vec<_>>::new();
        for (number, counter) in counters.iter().enumerate() {
            at.entry((counter.place.index, counter.place.is_after))
                .or_default()
                .push(number);
        }
        let layout = Layout {
            runs,
            waves: waves.solution,
            lanes: lanes.solution,
            counts_waves_in: program.may_leave,
        };
        Ok(Blocks {
            layout,
            counters,
            at,
            scalars,
            tallied,
            has_loops,
        })
    }

    fn count(&self, writer: &mut Writer, index: usize, is_after: bool) -> Result<(), Refusal> {
        let (program, next) = (writer.program, index + usize::from(is_after));
        for &number in self.at.get(&(index, is_after)).into_iter().flatten() {
            let Counter {
                place,
                counts_lanes,
                scalar,
            } = self.counters[number];
            let what = if counts_lanes { "lanes" } else { "waves" };
            writer.sites.push(Site {
                address: program.ops[index].address,
                what: what.into(),
            });
            if number >= self.tallied {
                add_to_log(writer, &program.points[next], number, counts_lanes)?;
                continue;
            }
            let adds_in_lane = place.repeats && scalar.is_none();
            let need = Need {
                scalars: u8::from(counts_lanes) + u8::from(adds_in_lane),
                kept: if scalar.is_some() {
                    Use::Update
                } else {
                    Use::None
                },
                tally: scalar.is_none().then_some((number / LANES, Use::Update)),
                writes_scc: counts_lanes || place.repeats,
                ..Need::default()
            };
            writer.site(&program.points[next], need, |Writer { code, .. }, names| {
                let (lane, mut amount) = (k((number % LANES) as u32), k(1));
                let sum = s(names.s + u8::from(counts_lanes));
                if adds_in_lane {
                    code.op("v_readlane_b32", &[sum, v(names.tally), lane]);
                }
                if counts_lanes {
                    amount = s(names.s);
                    code.op("s_bcnt1_i32_b64", &[amount, EXEC]);
                }
                if let Some(scalar) = scalar {
                    let sum = s(names.log + 2 + scalar);
                    return code.op("s_add_u32", &[sum, sum, amount]);
                }
                if adds_in_lane {
                    code.op("s_add_u32", &[sum, sum, amount]);
                    amount = sum;
                }
                code.op("v_writelane_b32", &[v(names.tally), amount, lane]);
            })?;
        }
        Ok(())
    }
}

fn add_to_log(
    writer: &mut Writer,
    point: &Point,
    number: usize,
    counts_lanes: bool,
) -> Result<(), Refusal> {
    let need = Need {
        scalars: 1,
        vectors: 3,
        kept: Use::Read,
        writes_scc: true,
        writes_exec: true,
        ..Need::default()
    };
    let offset = header::BYTES as usize + number / LANES * TALLY_BYTES + number % LANES * 8;
    writer.site(point, need, |Writer { code, .. }, names| {
        code.op(
            "s_bcnt1_i32_b64",
            &[s(names.s), if counts_lanes { EXEC } else { k(1) }],
        );
        code.op("s_mov_b64", &[EXEC, k(1)]);
        for (value, index) in [s(names.s), k(0), k(offset as u32)].into_iter().zip(0..) {
            code.op("v_mov_b32", &[v(names.v + index), value]);
        }
        code.atomic(
            "global_atomic_add_x2",
            &[v(names.v + 2), v2(names.v), s2(names.log)],
            0,
        );
    })
}

impl Tool for Blocks {
    fn demand(&self) -> Demand {
        Demand {
            scalars: self.scalars,
            vectors: self.tallied.div_ceil(LANES),
            ..Demand::default()
        }
    }

    fn enter(&mut self, writer: &mut Writer, point: &Point) -> Result<(), Refusal> {
        for (tally, counters) in self.counters[..self.tallied].chunks(LANES).enumerate() {
            let is_written = |counter: &Counter| {
                counter.scalar.is_some() || counter.place.is_certain && !counter.place.repeats
            };
            let unset = Vec::from_iter(
                (0..)
                    .zip(counters)
                    .filter(|(_, counter)| !is_written(counter)),
            );
            let is_whole = unset.len() > FEW;
            let need = Need {
                tally: Some((tally, Use::Initialize)),
                scalars: 2 * u8::from(is_whole),
                writes_scc: is_whole,
                ..Need::default()
            };
            writer.site(point, need, |Writer { code, .. }, names| {
                if is_whole {
                    code.op("s_or_saveexec_b64", &[s2(names.s), k(-1)]);
                    code.op("v_mov_b32", &[v(names.tally), k(0)]);
                    return code.guard(
                        crate::Safeguard::RestoreExecAfterZeroing,
                        "s_mov_b64",
                        &[EXEC, s2(names.s)],
                    );
                }
                for (lane, _) in unset {
                    code.op("v_writelane_b32", &[v(names.tally), k(0), k(lane)]);
                }
            })?;
        }
        match self.layout.counts_waves_in {
            true => writer.count(point, header::WAVES_IN, false),
            false => Ok(()),
        }
    }

    fn before(
        &mut self,
        writer: &mut Writer,
        index: usize,
        _: Option<usize>,
    ) -> Result<(), Refusal> {
        self.count(writer, index, false)
    }

    fn after(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal> {
        self.count(writer, index, true)
    }

    fn leave(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal> {
        for (tally, counters) in self.counters[..self.tallied].chunks(LANES).enumerate() {
            let need = Need {
                scalars: 2,
                vectors: 3,
                kept: Use::Read,
                tally: Some((tally, Use::Read)),
                is_final: true,
                ..Need::default()
            };
            writer.site(
                &writer.program.points[index],
                need,
                |Writer { code, .. }, names| {
                    for (counter, lane) in counters.iter().zip(0..) {
                        if let Some(scalar) = counter.scalar {
                            code.op(
                                "v_writelane_b32",
                                &[v(names.tally), s(names.log + 2 + scalar), k(lane)],
                            );
                        }
                    }
                    let (wide, address, log) = (v2(names.v), v(names.v + 2), s2(names.log));
                    let mut offset = header::BYTES as usize + tally * TALLY_BYTES;
                    code.spread(counters.len() as u32, names.v + 2, 8);
                    if offset > MAX_OFFSET {
                        code.op(
                            "v_add_u32",
                            &[address, k(std::mem::take(&mut offset) as u32), address],
                        );
                    }
                    code.op(
                        "v_mad_u64_u32",
                        &[wide, s2(names.s), v(names.tally), k(1), k(0)],
                    );
                    code.atomic("global_atomic_add_x2", &[address, wide, log], offset as i32);
                    if self.has_loops && tally * LANES < self.layout.waves.counted.len() {
                        code.atomic(
                            "global_atomic_umax",
                            &[address, v(names.tally), log],
                            (offset + SUMS_BYTES) as i32,
                        );
                    }
                },
            )?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &mut Writer) -> (super::Layout, LogSize) {
        let bytes = self.counters.len().div_ceil(LANES) * TALLY_BYTES;
        (
            super::Layout::Blocks(self.layout),
            LogSize::fixed(bytes as u64),
        )
    }
}

impl Layout {
    pub fn decode(&self, log: &[u8], results: &mut Results) -> Option<Data> {
        let read = |counters: std::ops::Range<usize>, part| -> Option<Vec<u64>> {
            counters
                .map(|number| {
                    header::qword(
                        log,
                        number / LANES * TALLY_BYTES + part + number % LANES * 8,
                    )
                })
                .collect()
        };
        let (split, end) = (
            self.waves.counted.len(),
            self.waves.counted.len() + self.lanes.counted.len(),
        );
        let waves = self.waves.counts(&read(0..split, 0)?)?;
        let lanes = self.lanes.counts(&read(split..end, 0)?)?;
        // No edge carries more than all counted edges together.
        if read(0..split, SUMS_BYTES)?
            .into_iter()
            .fold(0, u64::saturating_add)
            >= SAFE_PASSES
        {
            results.gaps.push(Gap::Overflow);
        }

        let mut counts = Vec::new();
        results.waves_out = 0;
        for run in &self.runs {
            let mut count = InstructionCount {
                address: run.address,
                waves: *waves.get(run.waves as usize)?,
                lanes: *lanes.get(run.lanes as usize)?,
                taken: None,
            };
            for size in &run.sizes {
                counts.push(count);
                count.address = count.address.wrapping_add((*size).into());
            }
            if let Some(fall) = run.fall {
                counts.last_mut()?.taken =
                    Some(count.waves.saturating_sub(*waves.get(fall as usize)?));
            }
            if run.is_end {
                results.waves_out = results.waves_out.saturating_add(count.waves);
            }
        }
        if !self.counts_waves_in {
            results.waves_in = results.waves_out;
        }
        Some(Data::Blocks(counts))
    }
}
