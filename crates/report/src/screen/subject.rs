//! What was recorded, as labelled lines.

use super::View;
use crate::document::pid;
use crate::summary::text::{count, counted, duration, printable, shortened};

const LABEL_WIDTH: usize = 9;
const NAME_WIDTH: usize = 32;

type Lines = Vec<(&'static str, String)>;

pub fn render(view: &View) -> String {
    let mut lines = vec![("Trace", view.document.trace.clone())];
    if let Some(recording) = view.profile.summary.definitions().recording() {
        let how = if recording.attached {
            "attached"
        } else {
            "launched"
        };
        let hosts = view.profile.job.as_ref().map_or(1, |job| job.hosts().len());
        let others = if hosts > 1 {
            format!(" and {} more", hosts - 1)
        } else {
            String::new()
        };
        let host = format!(
            "{}{others} ({how} by {})",
            recording.host, recording.producer
        );
        let sources = shortened(
            &recording.sources.join(", ").replace("-trace", ""),
            view.columns - LABEL_WIDTH,
        );
        lines.extend([("Host", host), ("Sources", sources)]);
    }
    if !view.filter.is_empty() {
        lines.push(("Filter", view.filter.into()));
    }
    lines.extend(first(processes(view), view.minor_rows));
    let gpus = view.profile.summary.gpus();
    for alike in gpus.chunk_by(|a, b| (&a.name, &a.product) == (&b.name, &b.product)) {
        let (name, product) = (&alike[0].name, &alike[0].product);
        match (name.is_empty(), product.is_empty()) {
            (true, _) => {}
            (false, true) => lines.push(("GPU", format!("{} x {name}", alike.len()))),
            (false, false) => lines.push(("GPU", format!("{} x {name} ({product})", alike.len()))),
        }
    }
    lines.extend(first(gpu_uses(view), 2 * view.minor_rows.min(1 << 20)));
    let line =
        |(label, value): &(_, String)| format!("{label:<LABEL_WIDTH$}{}\n", printable(value));
    lines.iter().map(line).collect()
}

fn first(mut lines: Lines, limit: usize) -> Lines {
    if lines.len() > limit.saturating_add(1) {
        let others = lines.split_off(limit).len();
        lines.push(("", format!("and {} more", count(others as u64))));
    }
    lines
}

/// An import may know neither a process's pid nor its command.
fn processes(view: &View) -> Lines {
    let known = view.document.processes.iter().filter_map(|process| {
        let pid = process.pid.map(|pid| pid.to_string());
        let command = Some(process.command.join(" ")).filter(|command| !command.is_empty());
        let text = Vec::from_iter(pid.into_iter().chain(command)).join(": ");
        (!text.is_empty()).then(|| ("Process", shortened(&text, view.columns - LABEL_WIDTH)))
    });
    known.collect()
}

/// Which physical GPU each process meant by its own device numbers, and what it ran there.
fn gpu_uses(view: &View) -> Lines {
    let summary = &view.profile.summary;
    let definitions = summary.definitions();
    let uses = summary.kernels_by_gpu().iter();
    let lines = uses.filter_map(|(&(process, id), totals)| {
        let mut text = format!("GPU node {}", definitions.agent(process, id)?.node);
        let label = definitions.agent_label(process, id);
        let (device, name) =
            label.map_or((None, None), |label| (label.device, label.name.as_ref()));
        text.extend(pid(definitions, process).map(|pid| format!(" by {pid}")));
        text.extend(device.map(|device| format!(" as device {device}")));
        text.extend(name.map(|name| format!(" ({})", shortened(name, NAME_WIDTH))));
        let kernels = counted(totals.count(), ["kernel", "kernels"]);
        Some((
            "Used",
            format!("{text}: {kernels}, {}", duration(totals.total)),
        ))
    });
    lines.collect()
}
