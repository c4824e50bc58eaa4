//! Probed kernels as text for a terminal: in short for the report, and whole for `--annotate`.

use std::cmp::Reverse;
use std::fmt::Write;

use super::{Code, Figures, Line, Probed, Problem};
use crate::Document;
use crate::screen::View;
use crate::summary::text::{
    bytes, count, counted, duration, percent, percent_of_one, printable, wrapped,
};

const COLUMN: usize = 12;

pub(crate) fn section(view: &View) -> String {
    let mut probes = Vec::from_iter(&view.document.probes);
    probes.sort_by_key(|probed| probed.problems.is_empty());
    let (shown, others) = probes.split_at(probes.len().min(view.minor_rows.max(1)));
    let mut parts = Vec::from_iter(shown.iter().map(|probed| {
        overview(probed, view.columns, view.rows) + &hottest(probed, view.columns, view.rows)
    }));
    if !probes.is_empty() {
        let rest = others
            .iter()
            .flat_map(|probed| probed.problems.iter().map(move |problem| (probed, problem)));
        let rest = rest.take(view.rows).map(|(probed, problem)| {
            wrapped(
                &printable(&format!(
                    "* In {}, {}",
                    probed.short_name,
                    sentence(problem)
                )),
                view.columns,
            )
        });
        parts.extend(Some(String::from_iter(rest)).filter(|text| !text.is_empty()));
        let more = match others.len() {
            0 => String::new(),
            left => format!("Not shown: {left} more. --kernel chooses, and "),
        };
        parts.push(wrapped(
            &format!("{more}--annotate gives every line and instruction."),
            view.columns,
        ));
    }
    parts.join("\n")
}

/// Each kernel's source, where there is any, and its code.
pub fn annotated(document: &Document, columns: usize) -> String {
    let kernels = document.probes.iter().map(|probed| {
        let mut text = overview(probed, columns, usize::MAX);
        let Some(layout) = Layout::of(probed) else {
            return text;
        };
        for lines in probed.lines.chunk_by(|a, b| a.file == b.file) {
            text += &format!("\n{}", layout.heading(&printable(&lines[0].file)));
            for line in lines {
                let source = printable(line.text.as_deref().unwrap_or_default());
                text += &layout.row(&line.figures, &format!("{:>5}  {source}", line.line));
            }
        }
        text += &format!("\n{}", layout.heading("Code"));
        text.extend(
            probed
                .code
                .iter()
                .map(|code| layout.row(&code.figures, &code_label(code))),
        );
        text
    });
    let lost = document
        .lost
        .iter()
        .map(|lost| format!("Lost records: {} {}", count(lost.count), lost.what));
    let caveats = lost.chain(
        document
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    );
    Vec::from_iter(kernels.chain(caveats.map(|line| printable(&line) + "\n"))).join("\n")
}

pub(crate) fn overview(probed: &Probed, columns: usize, rows: usize) -> String {
    let Probed { total, times, .. } = probed;
    let mut text = wrapped(
        &format!(
            "Probe {} in {}: {}, {}, {} with the probe.",
            printable(&probed.probe),
            printable(&probed.short_name),
            counted(times.calls, ["dispatch", "dispatches"]),
            counted(probed.waves, ["wave", "waves"]),
            duration(times.total_ns),
        ),
        columns,
    );
    let mut say = |line: String| text += &wrapped(&format!("* {}", printable(&line)), columns);
    if total.instructions > 0 {
        let mut mix = Vec::from_iter(&probed.mix);
        mix.sort_by_key(|&(_, &count)| Reverse(count));
        let mix = mix
            .iter()
            .map(|(class, count)| format!("{class} {}", percent(**count, total.instructions)));
        say(format!(
            "{} wave instructions: {}.",
            count(total.instructions),
            Vec::from_iter(mix).join(", ")
        ));
        let lanes = total.lane_share().map_or("No".into(), percent_of_one);
        say(format!(
            "{lanes} of lanes active. {} FLOPs, {} of memory and {} of LDS.",
            count(total.flops),
            bytes(total.memory_bytes),
            bytes(total.lds_bytes)
        ));
    }
    if total.accesses > 0 {
        say(format!(
            "{} accesses moved {} of memory in {} cache lines (at best {}), and {} of LDS with {} cycles of conflict.",
            count(total.accesses),
            bytes(total.memory_bytes),
            count(total.cache_lines),
            count(total.ideal_cache_lines),
            bytes(total.lds_bytes),
            count(total.conflict_cycles),
        ));
    }
    if !probed.counters.is_empty() {
        let counters = probed
            .counters
            .iter()
            .map(|(name, &value)| format!("{name} {}", count(value)));
        say(format!(
            "Counted by probes: {}.",
            Vec::from_iter(counters).join("; ")
        ));
    }
    if let Some(schedule) = &probed.schedule {
        let [median, high, most] = [
            schedule.waves.p50_ns,
            schedule.waves.p99_ns,
            schedule.waves.max_ns,
        ]
        .map(|time| duration(time.unwrap_or(0)));
        let [x, y, z] = schedule.slowest_workgroup;
        say(format!(
            "A wave takes {median} (p50), {high} (p99) and at most {most}, in workgroup ({x}, {y}, {z})."
        ));
        say(format!(
            "The last tenth of the waves end in the last {} of the time. The busiest of {} has {:.2} times the mean load.",
            percent(schedule.tail_ns, schedule.span_ns),
            counted(
                schedule.compute_units as u64,
                ["compute unit", "compute units"]
            ),
            schedule.imbalance,
        ));
    }
    if !probed.log.is_empty() {
        let words = probed
            .log
            .iter()
            .take(rows)
            .map(|word| format!("[{}] {}", word.index, count(word.value)));
        let rest = if probed.log.len() > rows { "; ..." } else { "" };
        say(format!(
            "The logs' 64-bit words, added up: {}{rest}",
            Vec::from_iter(words).join("; ")
        ));
    }
    for problem in probed.problems.iter().take(rows) {
        say(sentence(problem));
    }
    if probed.waves_per_simd_probed < probed.waves_per_simd {
        say(format!(
            "The probe's registers leave room for {} waves on a SIMD, and not {}.",
            probed.waves_per_simd_probed, probed.waves_per_simd
        ));
    }
    if probed.incomplete > 0 {
        say(format!(
            "Incomplete in {}: {}.",
            counted(probed.incomplete, ["dispatch", "dispatches"]),
            probed.gaps.join("; ")
        ));
    }
    text
}

fn sentence(problem: &Problem) -> String {
    let place = place(problem.file.as_deref(), problem.line)
        .unwrap_or_else(|| format!("{:#x}", problem.address));
    format!("{place}: {}. {}", problem.message, problem.remedy)
}

/// The hottest lines, and then the hottest instructions.
fn hottest(probed: &Probed, columns: usize, rows: usize) -> String {
    let Some(layout) = Layout::of(probed) else {
        return String::new();
    };
    let table = |heading, mut labelled: Vec<(&Figures, String)>, rows| {
        labelled.retain(|(figures, _)| heat(figures) > 0);
        labelled.sort_by_key(|(figures, _)| Reverse(heat(figures)));
        let width = columns.saturating_sub(4 * COLUMN + 2);
        let lines = labelled.iter().take(rows).map(|(figures, label)| {
            layout.row(figures, &String::from_iter(label.chars().take(width)))
        });
        labelled.first().map_or(String::new(), |_| {
            layout.heading(heading) + &String::from_iter(lines)
        })
    };
    let line = |line: &Line| {
        let place = place(Some(&line.file), Some(line.line)).unwrap_or_default();
        printable(&format!(
            "{place}  {}",
            line.text.as_deref().unwrap_or_default().trim()
        ))
    };
    let code_rows = if probed.lines.is_empty() {
        rows
    } else {
        rows.div_ceil(2)
    };
    table(
        "Hottest lines",
        probed
            .lines
            .iter()
            .map(|each| (&each.figures, line(each)))
            .collect(),
        rows,
    ) + &table(
        "Hottest instructions",
        probed
            .code
            .iter()
            .map(|code| (&code.figures, code_label(code)))
            .collect(),
        code_rows,
    )
}

pub(crate) fn heat(figures: &Figures) -> u64 {
    let memory = figures
        .accesses
        .max(figures.cache_lines)
        .saturating_add(figures.conflict_cycles);
    figures.instructions.saturating_add(memory)
}

fn place(file: Option<&str>, line: Option<u32>) -> Option<String> {
    Some(format!("{}:{}", file?.rsplit('/').next()?, line?))
}

fn code_label(code: &Code) -> String {
    let place = place(code.file.as_deref(), code.line).map(|place| format!("  // {place}"));
    printable(&format!(
        "{:#x}  {}{}",
        code.address,
        code.text,
        place.unwrap_or_default()
    ))
}

/// The columns that a probe has.
enum Layout {
    /// With the count of all instructions.
    Blocks(u64),
    Memory,
}

impl Layout {
    fn of(probed: &Probed) -> Option<Self> {
        match (probed.total.instructions, probed.total.accesses) {
            (0, 0) => None,
            (0, _) => Some(Self::Memory),
            (all, _) => Some(Self::Blocks(all)),
        }
    }

    fn heading(&self, label: &str) -> String {
        match self {
            Self::Blocks(_) => line(["Executed", "Share", "Lanes", "FLOPs"], label),
            Self::Memory => line(["Accesses", "Lines", "At best", "Conflicts"], label),
        }
    }

    fn row(&self, figures: &Figures, label: &str) -> String {
        let number = |number| {
            if number == 0 {
                String::new()
            } else {
                count(number)
            }
        };
        let cells = match *self {
            Self::Blocks(_) if figures.instructions == 0 => Default::default(),
            Self::Blocks(all) => [
                count(figures.instructions),
                percent(figures.instructions, all),
                figures.lane_share().map(percent_of_one).unwrap_or_default(),
                number(figures.flops),
            ],
            Self::Memory => [
                figures.accesses,
                figures.cache_lines,
                figures.ideal_cache_lines,
                figures.conflict_cycles,
            ]
            .map(number),
        };
        line(cells.each_ref().map(String::as_str), label)
    }
}

fn line(cells: [&str; 4], label: &str) -> String {
    let mut line = String::new();
    for cell in cells {
        let _ = write!(line, " {cell:>0$}", COLUMN - 1);
    }
    format!("{}\n", format!("{line}  {label}").trim_end())
}
