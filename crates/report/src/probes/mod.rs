//! The figures of probed kernels, by instruction and by source line.

mod problems;
pub mod text;

use std::collections::BTreeMap;

use serde::Serialize;
use wavetap_analysis::{ProbeRow, Profile, short_name};
use wavetap_trace::probes::{Access, Instruction};

pub use self::problems::Problem;
use crate::document::{SHORT_NAME_WIDTH, Times};

const LANES: u64 = 64;
/// Lines without code are shown if no more than this many lie between two with code.
const CONTEXT_LINES: u32 = 12;
const LINE_WIDTH: usize = 400;

/// One kernel with one probe. Its times are those with the probe in it.
#[derive(Serialize)]
pub struct Probed {
    pub name: String,
    pub short_name: String,
    pub probe: String,
    #[serde(flatten)]
    pub times: Times,
    pub waves: u64,
    pub waves_per_simd: u32,
    pub waves_per_simd_probed: u32,
    pub incomplete: u64,
    pub gaps: Vec<String>,
    pub counters: BTreeMap<String, u64>,
    pub total: Figures,
    /// Wave instructions by class.
    pub mix: BTreeMap<String, u64>,
    pub problems: Vec<Problem>,
    /// In order of file and line.
    pub lines: Vec<Line>,
    /// In order of address.
    pub code: Vec<Code>,
    pub schedule: Option<Schedule>,
    pub sites: Vec<Site>,
    pub log: Vec<Word>,
}

/// Those that the probe does not count are 0.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Figures {
    /// How many times a wave ran an instruction.
    pub instructions: u64,
    /// Those of them that work on lanes, and the sum of their active lanes.
    pub vector_instructions: u64,
    pub lanes: u64,
    pub flops: u64,
    pub memory_bytes: u64,
    pub lds_bytes: u64,
    pub accesses: u64,
    pub cache_lines: u64,
    pub ideal_cache_lines: u64,
    pub conflict_cycles: u64,
}

#[derive(Serialize)]
pub struct Line {
    pub file: String,
    pub line: u32,
    /// Null if the file could not be read.
    pub text: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Code {
    pub address: u64,
    pub text: String,
    pub class: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The sum of the lanes that were active before it, whether or not it works on lanes.
    pub active_lanes: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Schedule {
    pub waves: Times,
    pub span_ns: u64,
    pub tail_ns: u64,
    pub compute_units: usize,
    /// The busiest compute unit's time, over the mean one's.
    pub imbalance: f64,
    pub slowest_workgroup: [u64; 3],
}

#[derive(Serialize)]
pub struct Site {
    pub address: u64,
    pub function: String,
}

#[derive(Serialize)]
pub struct Word {
    pub index: u64,
    pub value: u64,
}

pub(crate) fn of(profile: &Profile) -> Vec<Probed> {
    profile
        .probes
        .ranked()
        .into_iter()
        .map(Probed::of)
        .collect()
}

/// Gives each line its text, and adds the lines between. `read` is asked once for each file.
pub fn add_sources(probes: &mut [Probed], mut read: impl FnMut(&str) -> Option<String>) {
    let mut files = BTreeMap::new();
    for probed in probes {
        let mut lines = Vec::<Line>::new();
        for mut line in std::mem::take(&mut probed.lines) {
            let source: &Vec<String> = files.entry(line.file.clone()).or_insert_with(|| {
                let text = read(&line.file).unwrap_or_default();
                let lines = text.trim_start_matches('\u{feff}').lines();
                lines
                    .map(|line| {
                        line.replace('\t', "    ")
                            .chars()
                            .take(LINE_WIDTH)
                            .collect()
                    })
                    .collect()
            });
            let text = |number: u32| source.get((number as usize).checked_sub(1)?).cloned();
            let before = lines.last().filter(|last| {
                last.file == line.file && line.line - last.line <= CONTEXT_LINES + 1
            });
            let between = before.map_or(line.line, |last| last.line + 1)..line.line;
            lines.extend(between.filter_map(|number| {
                Some(Line {
                    file: line.file.clone(),
                    line: number,
                    text: Some(text(number)?),
                    figures: Figures::default(),
                })
            }));
            line.text = text(line.line);
            lines.push(line);
        }
        probed.lines = lines;
    }
}

impl Probed {
    fn of(row: &ProbeRow) -> Self {
        let kernel = &row.kernel;
        let code = Vec::from_iter(kernel.instructions.iter().enumerate().map(
            |(index, instruction)| {
                let counts = row.counts.get(index).copied().unwrap_or_default();
                let (file, line) = kernel.source_of(instruction).unzip();
                Code {
                    address: instruction.address,
                    text: instruction.text.clone(),
                    class: instruction.class.clone(),
                    file: file.map(String::from),
                    line,
                    active_lanes: counts[1],
                    figures: Figures::of(
                        instruction,
                        counts,
                        row.accesses.get(&instruction.address),
                    ),
                }
            },
        ));
        let (mut total, mut mix, mut lines) = (
            Figures::default(),
            BTreeMap::<_, u64>::new(),
            BTreeMap::<_, Figures>::new(),
        );
        for one in &code {
            total.add(&one.figures);
            if one.figures.instructions > 0 {
                let sum = mix.entry(one.class.clone()).or_default();
                *sum = sum.saturating_add(one.figures.instructions);
            }
            if let Some(place) = one.file.as_ref().zip(one.line) {
                lines.entry(place).or_default().add(&one.figures);
            }
        }
        let lines = lines.into_iter().map(|((file, line), figures)| Line {
            file: file.clone(),
            line,
            text: None,
            figures,
        });
        let schedule = &row.schedule;
        Self {
            name: kernel.name.clone(),
            short_name: short_name(&kernel.name, SHORT_NAME_WIDTH),
            probe: kernel.probe.clone(),
            times: Times::of(&row.durations),
            waves: row.waves,
            waves_per_simd: kernel.waves_per_simd[0],
            waves_per_simd_probed: kernel.waves_per_simd[1],
            incomplete: row.incomplete,
            gaps: row.gaps.clone(),
            counters: kernel
                .counters
                .iter()
                .map(|counter| counter.name.clone())
                .zip(row.counters.iter().copied())
                .collect(),
            total,
            mix,
            problems: problems::find(row),
            lines: lines.collect(),
            code,
            schedule: schedule.slowest.map(|slowest| Schedule {
                waves: Times::of(&schedule.waves),
                span_ns: schedule.span,
                tail_ns: schedule.tail,
                compute_units: schedule.most_units,
                imbalance: schedule.busiest_unit as f64 / schedule.mean_unit.max(1) as f64,
                slowest_workgroup: [slowest.x, slowest.y, slowest.z],
            }),
            sites: kernel
                .sites
                .iter()
                .map(|(address, function)| Site {
                    address: *address,
                    function: function.clone(),
                })
                .collect(),
            log: row
                .words
                .iter()
                .map(|(&index, &value)| Word { index, value })
                .collect(),
        }
    }
}

impl Figures {
    fn of(instruction: &Instruction, [waves, lanes]: [u64; 2], access: Option<&Access>) -> Self {
        let amount = |[per_lane, per_wave]: [u32; 2]| {
            lanes
                .saturating_mul(per_lane.into())
                .saturating_add(waves.saturating_mul(per_wave.into()))
        };
        let is_lds = instruction.class == "LDS";
        let is_vector = u64::from(is_lds || instruction.class.starts_with('V'));
        let access = access.copied().unwrap_or_default();
        let bytes = amount(instruction.bytes).saturating_add(access.bytes);
        Self {
            instructions: waves,
            vector_instructions: waves * is_vector,
            lanes: lanes * is_vector,
            flops: amount(instruction.flops),
            memory_bytes: bytes * u64::from(!is_lds),
            lds_bytes: bytes * u64::from(is_lds),
            accesses: access.executions,
            cache_lines: access.lines,
            ideal_cache_lines: access.ideal_lines,
            conflict_cycles: access.conflict_cycles,
        }
    }

    fn add(&mut self, other: &Self) {
        for (sum, value) in [
            (&mut self.instructions, other.instructions),
            (&mut self.vector_instructions, other.vector_instructions),
            (&mut self.lanes, other.lanes),
            (&mut self.flops, other.flops),
            (&mut self.memory_bytes, other.memory_bytes),
            (&mut self.lds_bytes, other.lds_bytes),
            (&mut self.accesses, other.accesses),
            (&mut self.cache_lines, other.cache_lines),
            (&mut self.ideal_cache_lines, other.ideal_cache_lines),
            (&mut self.conflict_cycles, other.conflict_cycles),
        ] {
            *sum = sum.saturating_add(value);
        }
    }

    /// The share of lanes that were active, in the instructions that work on lanes.
    pub fn lane_share(&self) -> Option<f64> {
        (self.vector_instructions > 0)
            .then(|| self.lanes as f64 / (self.vector_instructions as f64 * LANES as f64))
    }
}
