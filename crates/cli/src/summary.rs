//! A trace's totals as text for a terminal.

mod table;
pub mod text;

use wavetap_analysis::{Row, Summary, Totals};
use wavetap_trace::Direction;

use self::table::Table;
use self::text::{bytes, count, counted, duration, printable, shortened};

/// How much of a summary is shown.
#[derive(Clone, Copy)]
pub struct Detail {
    pub rows: usize,
    pub notes: usize,
}

/// The short form, for the end of a recording. Every line ends with a newline.
pub fn render(summary: &Summary) -> String {
    render_with(summary, Detail { rows: 5, notes: 10 })
}

pub fn render_with(summary: &Summary, detail: Detail) -> String {
    let blocks = [
        headline(summary),
        timed_table(["Kernel", "Dispatches"], &summary.kernels(), detail.rows),
        timed_table(["Function", "Calls"], &summary.calls(), detail.rows),
        copy_table(&summary.copies()),
        caveats(summary) + &notes(summary, detail.notes),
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
        lines += "Lost records: none\n";
    }
    let (dispatches, copies) = (summary.all_dispatches(), summary.all_copies());
    for (state, dispatches, copies, meaning) in [
        (
            "Untimed",
            dispatches.untimed,
            copies.untimed,
            "the GPU gave no usable times",
        ),
        (
            "Unfinished",
            dispatches.unfinished,
            copies.unfinished,
            "the recording ended first",
        ),
    ] {
        let amounts = [(dispatches, DISPATCHES), (copies, COPIES)];
        let amounts = amounts.iter().filter(|(amount, _)| *amount > 0);
        let amounts: Vec<_> = amounts
            .map(|&(amount, noun)| counted(amount, noun))
            .collect();
        if !amounts.is_empty() {
            let amounts = amounts.join(" and ");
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
const NAME_WIDTH: usize = 48;

fn headline(summary: &Summary) -> String {
    let processes = summary.active_processes().len() as u64;
    if processes == 0 {
        return "No events were recorded: no call, kernel dispatch or copy.\n".into();
    }
    let span = summary
        .duration()
        .map(|span| format!(" in {}", duration(span)));
    format!(
        "Recorded {}, {} and {} from {}{}.\n",
        counted(summary.all_dispatches().count(), DISPATCHES),
        counted(summary.all_calls().count(), ["call", "calls"]),
        counted(summary.all_copies().count(), COPIES),
        counted(processes, ["process", "processes"]),
        span.unwrap_or_default(),
    )
}

fn timed_table([subject, events]: [&str; 2], rows: &[Row<String>], limit: usize) -> String {
    let mut table = Table::new([subject, events, "Total", "Mean", "Min", "Max"]);
    let mut add = |name: String, totals: &Totals| {
        let mean = totals.mean().unwrap_or(0);
        let times = [totals.total, mean, totals.min, totals.max];
        let [total, mean, min, max] = times.map(|time| time_cell(totals, time));
        table.add([name, count(totals.count()), total, mean, min, max]);
    };
    // A row for the others saves no room unless it stands for at least two.
    let (shown, others) = rows.split_at(if rows.len() > limit + 1 {
        limit
    } else {
        rows.len()
    });
    for row in shown {
        add(shortened(&row.key, NAME_WIDTH), &row.totals);
    }
    if !others.is_empty() {
        let name = format!("({} others)", count(others.len() as u64));
        add(name, &others.iter().map(|row| &row.totals).sum());
    }
    table.render()
}

fn copy_table(rows: &[Row<Direction>]) -> String {
    let mut table = Table::new(["Direction", "Copies", "Total", "Bytes", "Bandwidth"]);
    for Row { key, totals } in rows {
        let direction = match key {
            Direction::Fill => "fill",
            Direction::Unknown => "unknown",
            Direction::HostToHost => "host to host",
            Direction::HostToDevice => "host to device",
            Direction::DeviceToHost => "device to host",
            Direction::DeviceToDevice => "device to device",
        };
        table.add([
            direction.into(),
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

fn notes(summary: &Summary, limit: usize) -> String {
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
