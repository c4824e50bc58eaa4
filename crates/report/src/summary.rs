//! A trace's totals as text for a terminal.

pub(crate) mod running;
pub mod table;
pub mod text;

use wavetap_analysis::{Row, Summary, Totals, cut_middle, short_name};
use wavetap_trace::{Direction, MemoryOperation, domain};

use self::table::Table;
use self::text::{bytes, count, counted, duration, printable};

const ROWS: usize = 5;
const NOTES: usize = 10;

/// The short form, for the end of a recording. Every line ends with a newline.
pub fn render(summary: &Summary) -> String {
    let blocks = [
        headline(summary, false),
        timed_table(["Kernel", "Dispatches"], &summary.kernels(), short_name),
        timed_table(
            ["Function", "Calls"],
            &summary.calls_in(|api| api != domain::RCCL),
            cut_middle,
        ),
        timed_table(
            ["RCCL function", "Calls"],
            &summary.calls_in(|api| api == domain::RCCL),
            cut_middle,
        ),
        timed_table(
            ["Range or mark", "Count"],
            &summary.spans_in(|api| api != domain::OPENMP),
            cut_middle,
        ),
        timed_table(
            ["OpenMP construct", "Count"],
            &summary.spans_in(|api| api == domain::OPENMP),
            cut_middle,
        ),
        copy_table(summary),
        memory_table(&summary.allocations()),
        running::render(summary, ROWS),
        caveats(summary) + &notes(summary, NOTES),
    ];
    let blocks: Vec<_> = blocks
        .into_iter()
        .filter(|block| !block.is_empty())
        .collect();
    blocks.join("\n")
}

/// What anyone who uses a trace's figures must know: what is missing, and what is not real.
pub fn caveats(summary: &Summary) -> String {
    let mut lines = String::new();
    for lost in summary.losses() {
        let (what, why) = (printable(lost.what), printable(lost.why));
        lines += &format!("Lost records: {} {what} ({why})\n", count(lost.count));
    }
    if lines.is_empty() {
        let recording = summary.definitions().recording();
        lines += match recording {
            _ if !summary.has_end() => "Lost records: unknown, since the trace has no end\n",
            Some(recording) if recording.producer.starts_with("rocprof") => {
                "Lost records: none that the file reports\n"
            }
            _ => "Lost records: none\n",
        };
    }
    let (dispatches, copies) = (summary.all_dispatches(), summary.all_copies());
    let untimed = listed(&[(dispatches.untimed, DISPATCHES), (copies.untimed, COPIES)]);
    let unfinished = listed(&[
        (dispatches.unfinished, DISPATCHES),
        (copies.unfinished, COPIES),
        (summary.all_calls().unfinished, CALLS),
        (summary.all_spans().unfinished, RANGES),
    ]);
    for (state, amounts, meaning) in [
        ("Untimed", untimed, "the GPU gave no usable times"),
        ("Unfinished", unfinished, "the recording ended first"),
        (
            "Probed",
            listed(&[(dispatches.probed, DISPATCHES)]),
            "a probe slows them; `wavetap report` has its results",
        ),
    ] {
        if let Some(amounts) = amounts {
            lines += &format!("{state}: {amounts}, counted without a duration ({meaning})\n");
        }
    }
    if summary.simulated() {
        lines += "GPU times are simulated: they come from the virtual GPU, not from hardware.\n";
    }
    lines
}

const DISPATCHES: [&str; 2] = ["kernel dispatch", "kernel dispatches"];
const COPIES: [&str; 2] = ["copy", "copies"];
const CALLS: [&str; 2] = ["call", "calls"];
const RANGES: [&str; 2] = ["range", "ranges"];
const NAME_WIDTH: usize = 48;

pub(crate) fn headline(summary: &Summary, is_filtered: bool) -> String {
    let processes = summary.active_processes().len() as u64;
    match (processes, is_filtered) {
        (0, false) => return "No events were recorded: no call, kernel dispatch or copy.\n".into(),
        (0, true) => return "The filter leaves no events.\n".into(),
        _ => {}
    }
    let verb = if is_filtered {
        "The filter leaves"
    } else {
        "Recorded"
    };
    let span = summary.duration().filter(|_| !is_filtered);
    let span = span.map(|span| format!(" in {}", duration(span)));
    let others = listed(&[
        (
            summary.all_spans().count(),
            ["range, mark or construct", "ranges, marks and constructs"],
        ),
        (
            summary.all_allocations().count(),
            ["memory operation", "memory operations"],
        ),
    ])
    .map(|others| format!("Also {others}.\n"));
    let nodes = listed(&[(summary.graph_nodes(), ["node", "nodes"])])
        .map(|nodes| format!("Of the GPU work, graphs ran {nodes}.\n"));
    format!(
        "{verb} {}, {} and {} from {}{}.\n{}{}",
        counted(summary.all_dispatches().count(), DISPATCHES),
        counted(summary.all_calls().count(), CALLS),
        counted(summary.all_copies().count(), COPIES),
        counted(processes, ["process", "processes"]),
        span.unwrap_or_default(),
        others.unwrap_or_default(),
        nodes.unwrap_or_default(),
    )
}

/// The amounts that are not zero, as in `1 call, 2 copies and 3 ranges`.
fn listed(amounts: &[(u64, [&str; 2])]) -> Option<String> {
    let amounts = amounts.iter().filter(|(amount, _)| *amount > 0);
    let mut words: Vec<_> = amounts
        .map(|&(amount, noun)| counted(amount, noun))
        .collect();
    let last = words.pop()?;
    Some(if words.is_empty() {
        last
    } else {
        format!("{} and {last}", words.join(", "))
    })
}

fn timed_table(
    [subject, events]: [&str; 2],
    rows: &[Row<String>],
    shorten: fn(&str, usize) -> String,
) -> String {
    let mut table = Table::new([subject, events, "Total", "Mean", "Min", "Max"]);
    let mut add = |name: String, totals: &Totals| {
        let mean = totals.mean().unwrap_or(0);
        let times = [totals.total, mean, totals.min, totals.max];
        let [total, mean, min, max] = times.map(|time| time_cell(totals, time));
        table.add([name, count(totals.count()), total, mean, min, max]);
    };
    // A row for the others saves no room unless it stands for at least two.
    let (shown, others) = rows.split_at(if rows.len() > ROWS + 1 {
        ROWS
    } else {
        rows.len()
    });
    for row in shown {
        add(shorten(&printable(&row.key), NAME_WIDTH), &row.totals);
    }
    if !others.is_empty() {
        let name = format!("({} others)", count(others.len() as u64));
        add(name, &others.iter().map(|row| &row.totals).sum());
    }
    table.render()
}

pub(crate) fn direction_name(direction: Direction) -> &'static str {
    match direction {
        Direction::Unknown => "unknown",
        Direction::HostToHost => "host to host",
        Direction::HostToDevice => "host to device",
        Direction::DeviceToHost => "device to host",
        Direction::DeviceToDevice => "device to device",
        Direction::Fill => "fill",
    }
}

pub(crate) fn operation_name(operation: MemoryOperation) -> &'static str {
    match operation {
        MemoryOperation::Unknown => "unknown",
        MemoryOperation::Allocate => "allocate",
        MemoryOperation::Free => "free",
        MemoryOperation::VirtualAllocate => "allocate virtual",
        MemoryOperation::VirtualFree => "free virtual",
        MemoryOperation::ScratchAllocate => "allocate scratch",
        MemoryOperation::ScratchFree => "free scratch",
        MemoryOperation::ScratchReclaim => "reclaim scratch",
    }
}

pub(crate) fn memory_table(rows: &[Row<MemoryOperation>]) -> String {
    let mut table = Table::new(["Memory", "Count", "Total", "Bytes"]);
    for Row { key, totals } in rows {
        table.add([
            operation_name(*key).into(),
            count(totals.count()),
            time_cell(totals, totals.total),
            bytes(totals.bytes),
        ]);
    }
    table.render()
}

fn copy_table(summary: &Summary) -> String {
    let mut table = Table::new(["Direction", "Copies", "Total", "Bytes", "Bandwidth"]);
    for Row { key, totals } in &summary.copies() {
        let kernels = listed(&[(
            summary.copies_by_kernels(*key),
            ["by a kernel", "by kernels"],
        )]);
        let kernels = kernels
            .map(|kernels| format!(" ({kernels})"))
            .unwrap_or_default();
        table.add([
            format!("{}{kernels}", direction_name(*key)),
            count(totals.count()),
            time_cell(totals, totals.total),
            bytes(totals.bytes),
            totals
                .bandwidth()
                .map_or("-".into(), |rate| bytes(rate as u64) + "/s"),
        ]);
    }
    table.render()
}

fn time_cell(totals: &Totals, time: u64) -> String {
    if totals.timed == 0 {
        "-".into()
    } else {
        duration(time)
    }
}

pub fn notes(summary: &Summary, limit: usize) -> String {
    let mut lines = String::new();
    for note in summary.notes().iter().take(limit) {
        let process = note
            .process
            .and_then(|key| summary.definitions().process(key));
        let whose = process.map(|process| format!(" (pid {})", process.pid));
        // A note may go on to a line of help. Indented, no line of it can pass for one of ours.
        let text: Vec<_> = note.text.lines().map(printable).collect();
        lines += &format!("Note{}: {}\n", whose.unwrap_or_default(), text.join("\n  "));
    }
    let unshown = summary.notes().len().saturating_sub(limit) as u64 + summary.omitted_notes();
    if unshown > 0 {
        lines += &format!(
            "The trace has {}.\n",
            counted(unshown, ["more note", "more notes"])
        );
    }
    lines
}
