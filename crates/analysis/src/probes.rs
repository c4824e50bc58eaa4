//! What probes found, added up over the dispatches of each kernel.

use std::collections::BTreeMap;

use foldhash::HashMap;
use wavetap_trace::probes::{Access, Wave};
use wavetap_trace::{
    Definitions, Dispatch, ProbeResult, ProbeResults, ProbedKernel, ProcessKey, Record, Timing,
};

use crate::Durations;

const MAX_GAPS: usize = 8;

/// The same code with the same probe adds up, across processes and GPUs.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    rows: Vec<ProbeRow>,
    by_id: HashMap<(ProcessKey, u32), usize>,
    waiting: ProbeResults,
}

#[derive(Clone, Debug, Default)]
pub struct ProbeRow {
    pub kernel: ProbedKernel,
    /// Of its dispatches, with the probe in them.
    pub durations: Durations,
    pub waves: u64,
    /// The dispatches whose figures are incomplete, and the first few reasons.
    pub incomplete: u64,
    pub gaps: Vec<String>,
    pub counters: Vec<u64>,
    /// For each instruction its waves and its lanes. Empty unless the probe counts them.
    pub counts: Vec<[u64; 2]>,
    /// By address.
    pub accesses: BTreeMap<u64, Access>,
    /// The logs of a user's probe, added up by index.
    pub words: BTreeMap<u64, u64>,
    pub schedule: Schedule,
}

/// How waves were spread in time and over the GPU. Each time is a sum over dispatches.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub waves: Durations,
    /// From the first wave's start to the last one's end.
    pub span: u64,
    /// The part of that after nine in ten waves had ended.
    pub tail: u64,
    /// The time of all waves on the busiest compute unit, and on the mean one of those that had any.
    pub busiest_unit: u64,
    pub mean_unit: u64,
    pub most_units: usize,
    pub slowest: Option<Wave>,
}

impl Probes {
    /// `passes` says whether the filter takes the record.
    #[inline]
    pub fn add(&mut self, definitions: &Definitions, record: &Record, passes: bool) {
        if let Some(result) = &self.waiting.add(record)
            && let Record::Dispatch(dispatch) = record
            && passes
        {
            self.count(definitions, dispatch, result);
        }
    }

    /// The longest time first.
    pub fn ranked(&self) -> Vec<&ProbeRow> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|&row| {
            (
                std::cmp::Reverse(row.durations.totals.total),
                &row.kernel.name,
            )
        });
        rows
    }

    fn count(&mut self, definitions: &Definitions, dispatch: &Dispatch, result: &ProbeResult) {
        let Some(kernel) = definitions.probed_kernel(result.process, result.kernel) else {
            return;
        };
        let index = *self
            .by_id
            .entry((result.process, result.kernel))
            .or_insert_with(|| {
                let same = |known: &ProbedKernel| {
                    (&known.name, &known.probe, &known.instructions)
                        == (&kernel.name, &kernel.probe, &kernel.instructions)
                };
                self.rows
                    .iter()
                    .position(|row| same(&row.kernel))
                    .unwrap_or_else(|| {
                        self.rows.push(ProbeRow {
                            kernel: kernel.clone(),
                            ..ProbeRow::default()
                        });
                        self.rows.len() - 1
                    })
            });
        self.rows[index].add(dispatch, result);
    }
}

impl ProbeRow {
    fn add(&mut self, dispatch: &Dispatch, result: &ProbeResult) {
        self.durations.add(dispatch.timing);
        add(&mut self.waves, result.wave_count);
        self.incomplete += u64::from(!result.gaps.is_empty());
        for gap in &result.gaps {
            if self.gaps.len() < MAX_GAPS && !self.gaps.contains(gap) {
                self.gaps.push(gap.clone());
            }
        }
        self.counters.resize(self.kernel.counters.len(), 0);
        self.counters
            .iter_mut()
            .zip(&result.counters)
            .for_each(|(sum, &value)| add(sum, value));
        if !result.runs.is_empty() {
            self.counts.resize(self.kernel.instructions.len(), [0; 2]);
            let (mut runs, mut current) = (result.runs.iter().peekable(), [0; 2]);
            for (instruction, sums) in self.kernel.instructions.iter().zip(&mut self.counts) {
                while let Some(run) = runs.next_if(|run| run.address <= instruction.address) {
                    current = [run.waves, run.lanes];
                }
                sums.iter_mut()
                    .zip(current)
                    .for_each(|(sum, value)| add(sum, value));
            }
        }
        for access in &result.accesses {
            let address = access.address;
            merge(
                self.accesses.entry(address).or_insert(Access {
                    address,
                    ..Access::default()
                }),
                access,
            );
        }
        for word in &result.words {
            let sum = self.words.entry(word.index).or_default();
            *sum = sum.wrapping_add(word.value);
        }
        if !result.waves.is_empty() {
            self.schedule.add(&result.waves);
        }
    }
}

impl Schedule {
    fn add(&mut self, waves: &[Wave]) {
        let length = |wave: &Wave| wave.end.saturating_sub(wave.start);
        let mut units = HashMap::<_, u64>::default();
        for wave in waves {
            self.waves.add(Timing::Timed {
                start: wave.start,
                end: wave.end,
            });
            add(
                units
                    .entry((wave.die, wave.shader_engine, wave.compute_unit))
                    .or_default(),
                length(wave),
            );
        }
        self.slowest = waves.iter().copied().chain(self.slowest).max_by_key(length);
        let mut ends = Vec::from_iter(waves.iter().map(|wave| wave.end));
        ends.sort_unstable();
        let (last, most) = (
            ends[ends.len() - 1],
            ends[(ends.len() * 9).div_ceil(10) - 1],
        );
        add(&mut self.span, last);
        add(&mut self.tail, last - most);
        add(
            &mut self.busiest_unit,
            units.values().copied().max().unwrap_or(0),
        );
        add(
            &mut self.mean_unit,
            units
                .values()
                .fold(0, |sum: u64, &time| sum.saturating_add(time))
                / units.len() as u64,
        );
        self.most_units = self.most_units.max(units.len());
    }
}

/// Adds all but the address.
pub fn merge(sum: &mut Access, other: &Access) {
    add(&mut sum.executions, other.executions);
    add(&mut sum.lanes, other.lanes);
    add(&mut sum.bytes, other.bytes);
    add(&mut sum.lines, other.lines);
    add(&mut sum.ideal_lines, other.ideal_lines);
    add(&mut sum.conflict_cycles, other.conflict_cycles);
}

fn add(sum: &mut u64, value: u64) {
    *sum = sum.saturating_add(value);
}
