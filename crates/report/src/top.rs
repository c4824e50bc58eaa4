//! A running job's figures as a screen, or as lines for a log.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavetap_analysis::{Activity, Pulse, Rate, Running, cut_middle, short_name};
use wavetap_trace::MemoryOperation;

use crate::summary::direction_name;
use crate::summary::table::Table;
use crate::summary::text::{
    bytes, count, counted, duration, percent, percent_of_one, printable, shortened,
};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NAME_WIDTH: usize = 48;
const FIGURES_WIDTH: usize = 56;
const LOGGED_ROWS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Time,
    Calls,
    Mean,
    Total,
    Name,
}

/// All that is shown.
pub struct Frame<'a> {
    pub pulse: &'a Pulse,
    /// Since the attach.
    pub elapsed: u64,
    pub host_memory: u64,
    pub gpu_memory: Option<u64>,
    /// The earliest unfinished work of each kind that is older than an interval, with its age.
    pub stuck: &'a [(Running, u64)],
    pub order: Order,
    /// A part of the names to show, in any letter case.
    pub filter: &'a str,
}

/// A line of the screen.
pub enum Line {
    Plain(String),
    Heading(String),
    /// A GPU's figure, and its history.
    Chart(String, String),
}

impl Frame<'_> {
    /// Tables take the rows that are left.
    pub fn screen(&self, columns: usize, rows: usize) -> Vec<Line> {
        let gpus = self.pulse.gpus();
        let mut lines = Vec::from_iter(gpus.iter().map(|(number, gpu, shares)| {
            let (name, busy) = (shortened(&gpu.architecture, 12), shares.last().copied());
            let label = format!(
                "GPU {number} {name} {:>4} busy ",
                percent_of_one(busy.unwrap_or(0.0))
            );
            let room = columns.saturating_sub(label.chars().count());
            let shown = shares[shares.len().saturating_sub(room)..].iter();
            Line::Chart(
                label,
                shown
                    .map(|share| BARS[(share * 8.0).ceil() as usize])
                    .collect(),
            )
        }));
        if gpus.is_empty() {
            lines.push(Line::Plain("No kernel or copy has finished yet.".into()));
        }
        let facts = self.facts().into_iter();
        lines.extend(facts.map(|(label, text)| Line::Plain(format!("{label:<8}{text}"))));

        let room = rows.saturating_sub(lines.len() + 4);
        let (kernels, calls) = (
            self.ranked(&self.pulse.kernels),
            self.ranked(&self.pulse.calls),
        );
        let kernel_rows = kernels.len().min(room - calls.len().min(room * 2 / 5));
        let calls = &calls[..calls.len().min(room - kernel_rows)];
        let longest = kernels
            .iter()
            .chain(calls)
            .map(|(name, _)| name.len())
            .max();
        let width = longest
            .unwrap_or(0)
            .min(columns.saturating_sub(FIGURES_WIDTH))
            .max(16);
        let tables = [
            self.table("Kernel", &kernels[..kernel_rows], width, short_name),
            self.table("Function", calls, width, cut_middle),
        ];
        for table in tables {
            if let Some((heading, body)) = table.split_once('\n') {
                lines.extend([Line::Plain(String::new()), Line::Heading(heading.into())]);
                lines.extend(body.lines().map(|line| Line::Plain(line.into())));
            }
        }
        lines
    }

    /// Each line begins with the time and a word, for `grep`.
    pub fn log(&self) -> String {
        let mut lines = Vec::from_iter(self.pulse.gpus().into_iter().map(|(number, _, shares)| {
            let busy = percent_of_one(shares.last().copied().unwrap_or(0.0));
            ("GPU", format!("{number} {busy} busy"))
        }));
        lines.extend(self.facts());
        for (label, rates) in [("Kernel", &self.pulse.kernels), ("Call", &self.pulse.calls)] {
            let active = self
                .ranked(rates)
                .into_iter()
                .filter(|(_, rate)| rate.recent.count() > 0);
            lines.extend(active.take(LOGGED_ROWS).map(|(name, Rate { recent, .. })| {
                let (calls, time) = (
                    counted(recent.count(), ["call", "calls"]),
                    duration(recent.total),
                );
                (
                    label,
                    format!(
                        "{calls}, {time}: {}",
                        short_name(&printable(name), 2 * NAME_WIDTH)
                    ),
                )
            }));
        }
        let seconds = self.elapsed as f64 / 1e9;
        String::from_iter(
            lines
                .iter()
                .map(|(label, text)| format!("{seconds:.1}s {label:<8}{text}\n")),
        )
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let copies = self.pulse.copies.iter().map(|(&direction, rate)| {
            format!(
                "{} {}/s",
                direction_name(direction),
                bytes(self.per_second(rate.recent.bytes))
            )
        });
        let copies = Some(Vec::from_iter(copies).join(", ")).filter(|text| !text.is_empty());
        let mut facts = vec![
            ("Copies", copies.unwrap_or("none".into())),
            ("Memory", self.memory()),
        ];
        facts.extend(self.stuck.iter().filter_map(|(running, age)| {
            let what = match &running.activity {
                Activity::Kernel { name, .. } => {
                    format!("kernel {}", short_name(&printable(name), NAME_WIDTH))
                }
                Activity::Copy { direction, .. } => format!("copy, {}", direction_name(*direction)),
                Activity::Call { name } => format!("call {}", shortened(name, NAME_WIDTH)),
                Activity::Span { .. } => return None,
            };
            Some(("Waiting", format!("{} for {what}", duration(*age))))
        }));
        let summary = self.pulse.summary();
        let losses = summary
            .losses()
            .map(|lost| format!("{} {}", count(lost.count), printable(lost.what)));
        let losses = Vec::from_iter(losses).join(", ");
        facts.extend((!losses.is_empty()).then_some(("Lost", losses)));
        facts.extend(
            summary
                .simulated()
                .then(|| ("Note", "GPU times are simulated".into())),
        );
        facts
    }

    fn memory(&self) -> String {
        use MemoryOperation::*;
        let sum = |operations: [MemoryOperation; 2]| {
            let rates = operations
                .iter()
                .filter_map(|key| self.pulse.memory.get(key));
            bytes(rates.fold(0, |sum, rate| rate.all.bytes.saturating_add(sum)))
        };
        let on_gpus = self
            .gpu_memory
            .map(|size| format!("{} on GPUs, ", bytes(size)));
        format!(
            "{}{} on the host; {} allocated and {} freed so far",
            on_gpus.unwrap_or_default(),
            bytes(self.host_memory),
            sum([Allocate, VirtualAllocate]),
            sum([Free, VirtualFree]),
        )
    }

    fn ranked<'a>(&self, rates: &'a BTreeMap<String, Rate>) -> Vec<(&'a String, &'a Rate)> {
        let wanted = self.filter.to_lowercase();
        let shown =
            |(name, _): &(&String, _)| wanted.is_empty() || name.to_lowercase().contains(&wanted);
        let mut rows = Vec::from_iter(rates.iter().filter(shown));
        rows.sort_by_key(|(_, Rate { recent, all })| {
            Reverse(match self.order {
                Order::Time => (recent.total, all.total),
                Order::Calls => (recent.count(), all.count()),
                Order::Mean => (recent.mean().unwrap_or(0), all.mean().unwrap_or(0)),
                Order::Total => (all.total, 0),
                Order::Name => (0, 0),
            })
        });
        rows
    }

    fn table(
        &self,
        subject: &str,
        rows: &[(&String, &Rate)],
        width: usize,
        shorten: fn(&str, usize) -> String,
    ) -> String {
        let subject = &format!("{subject:width$}");
        let mut table = Table::new([
            subject,
            " Time",
            "  Calls/s",
            "   Mean",
            "    Max",
            "  Total",
            "  All calls",
        ]);
        for (name, Rate { recent, all }) in rows {
            let time = |time| {
                if recent.timed > 0 {
                    duration(time)
                } else {
                    "-".into()
                }
            };
            table.add([
                shorten(&printable(name), width),
                percent(recent.total, self.pulse.interval()),
                count(self.per_second(recent.count())),
                time(recent.mean().unwrap_or(0)),
                time(recent.max),
                duration(all.total),
                count(all.count()),
            ]);
        }
        table.render()
    }

    fn per_second(&self, amount: u64) -> u64 {
        (amount as f64 * 1e9 / self.pulse.interval().max(1) as f64).round() as u64
    }
}
