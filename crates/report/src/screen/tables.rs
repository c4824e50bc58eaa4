//! The tables of a report.

use wavetap_analysis::short_name;
use wavetap_trace::domain;

use super::View;
use crate::document::{Function, Range, Times};
use crate::summary::table::Table;
use crate::summary::text::{
    bytes, count, counted, duration, instant, percent, percent_of_one, printable, shortened,
};

pub fn gpus(view: &View) -> String {
    let (gpus, wall) = (&view.document.gpus, view.document.wall_ns);
    let heading = format!("Wall time {}", duration(wall));
    let mut table = Table::new([
        &heading,
        "Kernels",
        "Copies",
        "Filtered out",
        "Idle",
        "Idle between work",
    ]);
    // A host has eight or sixteen, and a job may have thousands.
    let (shown, others) = split(gpus, view.rows.max(16));
    for gpu in shown {
        let cell = |time| format!("{} {:>4}", duration(time), percent(time, wall));
        table.add([
            format!("GPU {} (node {})", gpu.gpu, gpu.node),
            cell(gpu.kernel_ns),
            cell(gpu.copy_ns),
            Some(cell(gpu.other_ns))
                .filter(|_| gpu.other_ns > 0)
                .unwrap_or_default(),
            cell(gpu.idle_ns),
            cell(gpu.idle_between_ns),
        ]);
    }
    if !others.is_empty() {
        table.add_start([format!("{} more", count(others.len() as u64))]);
    }
    table.render()
}

pub fn kernels(view: &View) -> String {
    let kernels = &view.document.kernels;
    let whole = sum(kernels.iter().map(|kernel| kernel.times.total_ns));
    let mut table = Table::new([
        "Kernel", "Calls", "Total", "Share", "Mean", "p50", "p99", "Occ.",
    ]);
    let (shown, others) = split(kernels, view.rows);
    for kernel in shown {
        let [calls, total, mean, p50, p99] = cells(&kernel.times);
        let (name, share) = (
            printable(&kernel.name),
            percent(kernel.times.total_ns, whole),
        );
        let occupancy = kernel.occupancy.map_or("-".into(), percent_of_one);
        table.add([name, calls, total, share, mean, p50, p99, occupancy]);
    }
    if let Some(([name, calls, total], time)) = rest(others.iter().map(|kernel| &kernel.times)) {
        table.add_start([name, calls, total, percent(time, whole)]);
    }
    table.render_within(view.columns, short_name)
}

pub fn functions(view: &View) -> String {
    function_table(view, "Function", |function| function.domain != domain::RCCL)
}

pub fn collectives(view: &View) -> String {
    function_table(view, "RCCL function", |function| {
        function.domain == domain::RCCL
    })
}

pub fn ranges(view: &View) -> String {
    range_table(view, "Range or mark", |range| range.kind != "openmp")
}

pub fn constructs(view: &View) -> String {
    range_table(view, "OpenMP construct", |range| range.kind == "openmp")
}

pub fn copies(view: &View) -> String {
    let mut table = Table::new(["Direction", "Copies", "Total", "Bytes", "Bandwidth"]);
    for copies in &view.document.copies {
        let kernels = (copies.by_kernels > 0).then(|| {
            format!(
                " ({})",
                counted(copies.by_kernels, ["by a kernel", "by kernels"])
            )
        });
        table.add([
            format!("{}{}", copies.direction, kernels.unwrap_or_default()),
            count(copies.calls),
            time(Some(copies.total_ns).filter(|&total| total > 0)),
            copies.bytes.map_or("-".into(), bytes),
            (copies.bytes_per_second).map_or("-".into(), |rate| bytes(rate as u64) + "/s"),
        ]);
    }
    table.render()
}

pub fn gaps(view: &View) -> String {
    let gaps = view.document.gaps.iter().take(view.minor_rows);
    let mut table = Table::new(["Idle gap", "Length", "At"]);
    let mut remarks = vec!["What the host did".to_owned()];
    for gap in gaps {
        let place = format!("GPU {}", gap.gpu);
        table.add([place, duration(gap.duration_ns), instant(gap.start_ns)]);
        remarks.push(gap.host.clone());
    }
    let (left, mut text) = (table.render(), String::new());
    let next = view.document.gaps.iter().map(|gap| Some(&gap.next_kernel));
    for ((line, remark), next) in left
        .lines()
        .zip(remarks)
        .zip([None].into_iter().chain(next))
    {
        let line = shortened(&format!("{line}  {remark}"), view.columns);
        let room = (view.columns - line.chars().count()).saturating_sub("; then ".len());
        text += &match next.filter(|_| room >= 16) {
            Some(Some(kernel)) => {
                format!("{line}; then {}\n", short_name(&printable(kernel), room))
            }
            Some(None) => format!("{line}; then a copy\n"),
            None => line + "\n",
        };
    }
    text
}

fn function_table(view: &View, heading: &str, wanted: fn(&&Function) -> bool) -> String {
    let functions = Vec::from_iter(view.document.functions.iter().filter(wanted));
    let mut table = Table::new([heading, "Calls", "Total", "Mean", "p50", "p99"]);
    let (shown, others) = split(&functions, view.minor_rows);
    for function in shown {
        let [calls, total, mean, p50, p99] = cells(&function.times);
        table.add([printable(&function.name), calls, total, mean, p50, p99]);
    }
    if let Some((row, _)) = rest(others.iter().map(|function| &function.times)) {
        table.add_start(row);
    }
    table.render_within(view.columns, wavetap_analysis::cut_middle)
}

fn range_table(view: &View, heading: &str, wanted: fn(&&Range) -> bool) -> String {
    let ranges = Vec::from_iter(view.document.ranges.iter().filter(wanted));
    let mut table = Table::new([
        heading,
        "Count",
        "Host time",
        "GPU time",
        "Kernels",
        "Copies",
    ]);
    let (shown, others) = split(&ranges, view.minor_rows);
    for range in shown {
        let [calls, total, ..] = cells(&range.times);
        let gpu = time(Some(range.gpu_ns).filter(|&time| time > 0));
        let (kernels, copies) = (count(range.kernels), count(range.copies));
        table.add([printable(&range.name), calls, total, gpu, kernels, copies]);
    }
    // Ranges nest, so a sum of their times would mislead.
    if let Some(([name, calls, _], _)) = rest(others.iter().map(|range| &range.times)) {
        table.add_start([name, calls]);
    }
    table.render_within(view.columns, wavetap_analysis::cut_middle)
}

/// A row for the others saves no room unless it stands for at least two.
fn split<T>(rows: &[T], limit: usize) -> (&[T], &[T]) {
    rows.split_at(if rows.len() > limit.saturating_add(1) {
        limit
    } else {
        rows.len()
    })
}

/// The start of one row for all these, and their time.
fn rest<'a>(
    others: impl ExactSizeIterator<Item = &'a Times> + Clone,
) -> Option<([String; 3], u64)> {
    let name = format!("({} others)", count(others.len() as u64));
    let calls = sum(others.clone().map(|times| times.calls));
    let total = sum(others.map(|times| times.total_ns));
    (calls > 0).then(|| ([name, count(calls), duration(total)], total))
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}

fn cells(times: &Times) -> [String; 5] {
    [
        count(times.calls),
        time(times.mean_ns.and(Some(times.total_ns))),
        time(times.mean_ns),
        time(times.p50_ns),
        time(times.p99_ns),
    ]
}

fn time(nanoseconds: Option<u64>) -> String {
    nanoseconds.map_or("-".into(), duration)
}
