//! `wavetap report`: where the time went, on one screen.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use wavetap_analysis::Summary;
use wavetap_formats::Trace;

use crate::summary::text::{count, counted, duration, printable, shortened};
use crate::summary::{self, Detail};

const DETAIL: Detail = Detail {
    rows: 10,
    notes: usize::MAX,
};
const MAX_PROCESSES: usize = 4;
const MAX_GPU_USES: usize = 16;
const COMMAND_WIDTH: usize = 72;

#[derive(clap::Args)]
pub struct Args {
    /// Traces of wavetap, rocprofv3 or rocprof; each gets a report of its own
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    for (index, trace) in args.traces.iter().enumerate() {
        let text = if index == 0 { "" } else { "\n" }.to_owned() + &report(trace)?;
        match io::stdout().write_all(text.as_bytes()) {
            // Whoever reads has seen enough, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            result => result.context("cannot print the report")?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn report(trace: &Path) -> anyhow::Result<String> {
    let mut reader = Trace::open(trace)?.records()?;
    let mut summary = Summary::new();
    for record in &mut reader {
        summary.add(&record?);
    }
    let mut text = String::new();
    for (label, value) in subject(trace, &summary) {
        text += &format!("{label:<9}{}\n", printable(&value));
    }
    text += "\n";
    text += &summary::render_with(&summary, DETAIL);
    // A saved report must not pass for that of a whole trace, so these do not go to stderr.
    for warning in reader.warnings() {
        text += &format!("Warning: {warning}\n");
    }
    Ok(text)
}

/// What was recorded, as labelled lines.
fn subject(trace: &Path, summary: &Summary) -> Vec<(&'static str, String)> {
    let definitions = summary.definitions();
    let mut lines = vec![("Trace", trace.display().to_string())];
    if let Some(recording) = definitions.recording() {
        let how = if recording.attached {
            "attached"
        } else {
            "launched"
        };
        lines.push((
            "Host",
            format!("{} ({how} by {})", recording.host, recording.producer),
        ));
        lines.push(("Sources", recording.sources.join(", ")));
    }

    let mut processes: Vec<_> = definitions.processes().collect();
    processes.sort_by_key(|process| !summary.active_processes().contains(&process.key));
    for process in processes.iter().take(MAX_PROCESSES) {
        let command = shortened(&process.command.join(" "), COMMAND_WIDTH);
        lines.push(("Process", format!("{}: {command}", process.pid)));
    }
    if let Some(others @ 1..) = processes.len().checked_sub(MAX_PROCESSES) {
        lines.push(("", format!("and {} more", count(others as u64))));
    }

    let gpus = summary.gpus();
    for alike in gpus.chunk_by(|a, b| (&a.name, &a.product) == (&b.name, &b.product)) {
        let gpu = alike[0];
        lines.push((
            "GPU",
            format!("{} x {} ({})", alike.len(), gpu.name, gpu.product),
        ));
    }
    lines.extend(gpu_uses(summary));
    lines
}

/// Which physical GPU each process meant by its own device numbers, and what it ran there.
fn gpu_uses(summary: &Summary) -> Vec<(&'static str, String)> {
    let (definitions, uses) = (summary.definitions(), summary.kernels_by_gpu());
    let mut lines = Vec::new();
    for (&(process, id), totals) in uses.iter().take(MAX_GPU_USES) {
        let Some(gpu) = definitions.agent(process, id) else {
            continue;
        };
        let label = definitions
            .agent_label(process, id)
            .cloned()
            .unwrap_or_default();
        let device = label
            .device
            .map(|device| format!(" as device {device}"))
            .unwrap_or_default();
        let name = label
            .name
            .map(|name| format!(" ({})", shortened(&name, COMMAND_WIDTH)))
            .unwrap_or_default();
        let pid = definitions
            .process(process)
            .map_or(0, |process| process.pid);
        let (kernels, time) = (
            counted(totals.count(), ["kernel", "kernels"]),
            duration(totals.total),
        );
        lines.push((
            "Used",
            format!(
                "GPU node {} by {pid}{device}{name}: {kernels}, {time}",
                gpu.node
            ),
        ));
    }
    if let Some(others @ 1..) = uses.len().checked_sub(MAX_GPU_USES) {
        lines.push(("", format!("and {} more", count(others as u64))));
    }
    lines
}
