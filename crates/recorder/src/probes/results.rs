//! A decoded log as the trace holds it.

use wavetap_instrument::{Data, Results};
use wavetap_trace::ProbeResult;
use wavetap_trace::probes::{Access, Run, Step, Wave, Word};

/// It keeps a part within the limit of a line.
const PART_ROWS: usize = 16384;
/// That of the MI300, for a runtime that does not say.
const USUAL_TICKS_PER_SECOND: u64 = 100_000_000;

/// `head` has the keys and the counters.
pub fn parts(head: ProbeResult, results: &Results, ticks_per_second: u64) -> Vec<ProbeResult> {
    let blank = ProbeResult {
        process: head.process,
        kernel: head.kernel,
        dispatch: head.dispatch,
        time: head.time,
        ..ProbeResult::default()
    };
    let gaps = results.gaps.iter().map(ToString::to_string).collect();
    let mut parts = Parts {
        all: vec![ProbeResult {
            wave_count: results.waves_in,
            gaps,
            ..head
        }],
        rows: 0,
        blank,
    };
    match &results.data {
        Data::Blocks(counts) => {
            for same in counts.chunk_by(|a, b| (a.waves, a.lanes) == (b.waves, b.lanes)) {
                parts.next().runs.push(Run {
                    address: same[0].address,
                    waves: same[0].waves,
                    lanes: same[0].lanes,
                });
            }
        }
        Data::Memory(counts) => {
            for count in counts.iter().filter(|count| count.executions > 0) {
                parts.next().accesses.push(Access {
                    address: count.address,
                    executions: count.executions,
                    lanes: count.lanes,
                    bytes: count.bytes,
                    lines: count.lines,
                    ideal_lines: count.ideal_lines,
                    conflict_cycles: count.conflict_cycles,
                });
            }
        }
        Data::Waves(waves) => {
            let first = waves.iter().map(|wave| wave.start).min().unwrap_or(0);
            let rate = Some(ticks_per_second)
                .filter(|&rate| rate > 0)
                .unwrap_or(USUAL_TICKS_PER_SECOND);
            let time = |tick: u64| {
                (u128::from(tick.saturating_sub(first)) * 1_000_000_000 / u128::from(rate)) as u64
            };
            for (index, wave) in (0..).zip(waves) {
                let [x, y, z] = wave.workgroup.map(|id| id.unwrap_or(0).into());
                parts.next().waves.push(Wave {
                    start: time(wave.start),
                    end: time(wave.end.unwrap_or(0).max(wave.start)),
                    die: wave.xcc.into(),
                    shader_engine: wave.shader_engine().into(),
                    compute_unit: wave.compute_unit().into(),
                    simd: wave.simd().into(),
                    x,
                    y,
                    z,
                    lanes: wave.lanes.into(),
                });
                for step in &wave.steps {
                    parts.next().steps.push(Step {
                        wave: index,
                        time: time(step.clock),
                        address: step.address,
                        end: step.end,
                        mask: step.exec,
                    });
                }
            }
        }
        Data::Custom(bytes) => {
            let value = |bytes: &[u8]| {
                bytes
                    .iter()
                    .rev()
                    .fold(0, |value, &byte| value << 8 | u64::from(byte))
            };
            for (index, value) in (0..)
                .zip(bytes.chunks(8).map(value))
                .filter(|&(_, value)| value != 0)
            {
                parts.next().words.push(Word { index, value });
            }
        }
    }
    parts.all
}

struct Parts {
    all: Vec<ProbeResult>,
    rows: usize,
    blank: ProbeResult,
}

impl Parts {
    /// The part that takes one more row.
    fn next(&mut self) -> &mut ProbeResult {
        let index = self.rows / PART_ROWS;
        self.rows += 1;
        self.all.resize_with(index + 1, || self.blank.clone());
        &mut self.all[index]
    }
}
