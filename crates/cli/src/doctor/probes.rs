//! What each probe must find in the self-test's kernel, by the kernel's source.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use wavetap_analysis::Summary;
use wavetap_trace::{ProbeResult, ProbeResults, ProbedKernel, Reader};

use super::subject::{DISPATCHES, ITEMS, STEPS};

/// The probes take turns, and each meets both short and long dispatches.
pub const OPTIONS: [&str; 5] = [
    "--kernel-trace",
    "--when-full=wait",
    "--probe=blocks",
    "--probe=memory",
    "--probe=waves",
];
const WAVES: u64 = ITEMS as u64 / 64;

/// Gives the number of dispatches in the trace, all of which have the right figures.
pub fn judge(trace: &Path, gpus: usize) -> Result<usize> {
    let (mut summary, mut waiting, mut results) =
        (Summary::new(), ProbeResults::default(), Vec::new());
    for record in Reader::open(trace)? {
        let record = record?;
        summary.add(&record);
        results.extend(waiting.add(&record));
    }
    let notes = String::from_iter(
        summary
            .notes()
            .iter()
            .filter_map(|note| Some(format!("; {}", note.text.lines().next()?))),
    );
    let (count, wanted) = (results.len(), gpus * DISPATCHES);
    ensure!(
        count == wanted,
        "{count} kernels ran with a probe, of {wanted}{notes}"
    );
    results.sort_by_key(|result| result.dispatch);
    for (index, result) in results.iter().enumerate() {
        let kernel = summary
            .definitions()
            .probed_kernel(result.process, result.kernel)
            .context("a kernel's code is missing")?;
        let steps = if index % 2 == 0 { 1 } else { STEPS };
        let (found, expected) = figures(kernel, result, steps.into());
        ensure!(
            (result.wave_count, found) == (WAVES, expected) && result.gaps.is_empty(),
            "in kernel {index}, {} counted {found} in {} waves, and not {expected} in {WAVES}",
            kernel.probe,
            result.wave_count
        );
    }
    Ok(count)
}

/// What the probe counted, and what it should have.
fn figures(kernel: &ProbedKernel, result: &ProbeResult, steps: u64) -> (u64, u64) {
    let items = ITEMS as u64;
    match kernel.probe.as_str() {
        "blocks" => {
            // Each step shifts once.
            let shifts = kernel
                .instructions
                .iter()
                .filter(|it| it.text.starts_with("v_lshrrev_b32") && it.text.contains(", 13, "));
            let lanes = shifts
                .filter_map(|shift| result.runs.iter().rfind(|run| run.address <= shift.address));
            (lanes.map(|run| run.lanes).sum(), items * steps)
        }
        // Each work-item loads four bytes, and stores them.
        "memory" => (
            result.accesses.iter().map(|access| access.bytes).sum(),
            items * 8,
        ),
        _ => (result.waves.iter().map(|wave| wave.lanes).sum(), items),
    }
}
