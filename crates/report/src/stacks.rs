//! Time by call stack: its part of the document, its table, and folded stacks for flame graphs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use wavetap_analysis::{Profile, StackRow, Totals, short_name};
use wavetap_trace::{self as trace, Language};

use crate::Document;
use crate::document::SHORT_NAME_WIDTH;
use crate::screen::View;
use crate::summary::direction_name;
use crate::summary::table::Table;
use crate::summary::text::{count, duration, percent, printable, shortened};

/// The frames that the table shows of each stack.
const SHOWN_FRAMES: usize = 3;
/// Stands for the frames of a stack whose record is missing.
const UNKNOWN: u32 = 0;

#[derive(Serialize)]
pub struct Frame {
    pub name: String,
    pub short_name: String,
    pub language: &'static str,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    pub address: Option<u64>,
}

#[derive(Serialize)]
pub struct Stack {
    /// Indexes into the document's frames, from the outermost.
    pub frames: Vec<usize>,
    pub function: Option<String>,
    pub gpu_ns: u64,
    pub waits: u64,
    pub wait_ns: u64,
    pub work: Vec<Work>,
}

#[derive(Serialize)]
pub struct Work {
    pub name: String,
    pub short_name: String,
    pub kind: &'static str,
    pub calls: u64,
    pub total_ns: u64,
}

/// What a flame graph measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    Gpu,
    Wait,
}

pub(crate) fn of(profile: &Profile) -> (Vec<Frame>, Vec<Stack>) {
    let definitions = profile.summary.definitions();
    let (mut frames, mut indexes) = (Vec::new(), HashMap::new());
    let stacks = profile.stacks.iter().map(|row| {
        let ids = row.frames.as_deref().unwrap_or(&[UNKNOWN]).iter();
        let indexes = ids.map(|&id| {
            *indexes.entry(id).or_insert_with(|| {
                frames.push(Frame::of(definitions.frame(id)));
                frames.len() - 1
            })
        });
        Stack {
            frames: indexes.collect(),
            function: (row.function).map(|id| definitions.function_name(id).into()),
            gpu_ns: row.gpu_time(),
            waits: row.waits.count(),
            wait_ns: row.waits.total,
            work: work(profile, row),
        }
    });
    let stacks = stacks.collect();
    (frames, stacks)
}

fn work(profile: &Profile, row: &StackRow) -> Vec<Work> {
    let work = |name: &str, kind, totals: &Totals| Work {
        name: name.into(),
        short_name: short_name(name, SHORT_NAME_WIDTH),
        kind,
        calls: totals.count(),
        total_ns: totals.total,
    };
    let kernels = (row.kernels.iter())
        .map(|(&index, totals)| work(&profile.kernels.rows()[index].name, "kernel", totals));
    let copies =
        (row.copies.iter()).map(|(&way, totals)| work(direction_name(way), "copy", totals));
    let mut all = Vec::from_iter(kernels.chain(copies));
    all.sort_by_key(|work| Reverse(work.total_ns));
    all
}

impl Frame {
    fn of(frame: Option<&trace::Frame>) -> Self {
        let lost = trace::Frame {
            symbol: "(unknown)".into(),
            ..trace::Frame::default()
        };
        let frame = frame.unwrap_or(&lost);
        let (name, given) = (frame.name(), |text: &str| {
            (!text.is_empty()).then(|| text.into())
        });
        Self {
            short_name: short_name(&name, SHORT_NAME_WIDTH),
            name,
            language: match frame.language {
                Language::Python => "python",
                Language::Native => "native",
            },
            file: given(&frame.file),
            line: Some(frame.line).filter(|&line| line != 0),
            module: given(&frame.module),
            address: Some(frame.address).filter(|&address| address != 0),
        }
    }

    /// Its short name, and its line if it has one, as in `step (train.py:12)`.
    pub fn label(&self) -> String {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => {
                let file = file.rsplit('/').next().unwrap_or(file);
                format!("{} ({file}:{line})", self.short_name)
            }
            None => self.short_name.clone(),
        }
    }
}

/// Each path from the outermost frame to a kernel, a copy or a wait, with its nanoseconds.
pub fn paths(document: &Document, weight: Weight) -> Vec<(Vec<String>, u64)> {
    let labels = Vec::from_iter(document.frames.iter().map(Frame::label));
    let mut paths = BTreeMap::<Vec<&str>, u64>::new();
    for stack in &document.stacks {
        let leaves = match weight {
            Weight::Gpu => (stack.work.iter())
                .map(|work| (Some(&*work.short_name), work.total_ns))
                .collect(),
            Weight::Wait => vec![(None, stack.wait_ns)],
        };
        for (leaf, time) in leaves.into_iter().filter(|&(_, time)| time > 0) {
            let frames = stack.frames.iter().map(|&index| &*labels[index]);
            let path = frames.chain(stack.function.as_deref()).chain(leaf);
            let sum = paths.entry(path.collect()).or_default();
            *sum = sum.saturating_add(time);
        }
    }
    let owned = |(path, time): (Vec<&str>, _)| (path.into_iter().map(String::from).collect(), time);
    paths.into_iter().map(owned).collect()
}

/// A line for each path: its parts with semicolons between them, a space, and its nanoseconds.
pub fn folded(document: &Document, weight: Weight) -> String {
    let lines = paths(document, weight).into_iter().map(|(path, time)| {
        let parts = path.iter().map(|part| printable(part).replace(';', ":"));
        format!("{} {time}\n", Vec::from_iter(parts).join(";"))
    });
    lines.collect()
}

pub(crate) fn gpu_table(view: &View) -> String {
    table(view, Weight::Gpu, ["GPU time by stack", "Count"], |stack| {
        let calls = stack.work.iter().map(|work| work.calls);
        (stack.gpu_ns, calls.fold(0, u64::saturating_add))
    })
}

pub(crate) fn wait_table(view: &View) -> String {
    table(view, Weight::Wait, ["Waiting by stack", "Calls"], |stack| {
        (stack.wait_ns, stack.waits)
    })
}

/// Each stack takes two lines: what it called, and from where.
fn table(
    view: &View,
    weight: Weight,
    [title, unit]: [&str; 2],
    measure: fn(&Stack) -> (u64, u64),
) -> String {
    let stacks = view.document.stacks.iter();
    let mut stacks = Vec::from_iter(stacks.filter(|stack| measure(stack).1 > 0));
    stacks.sort_by_key(|stack| Reverse(measure(stack).0));
    let sum = |stacks: &[&Stack]| {
        let measures = stacks.iter().map(|stack| measure(stack));
        measures.fold((0_u64, 0_u64), |sum, (time, calls)| {
            (sum.0.saturating_add(time), sum.1.saturating_add(calls))
        })
    };
    let (whole, _) = sum(&stacks);
    let (shown, others) = stacks.split_at(stacks.len().min(view.minor_rows));
    let mut table = Table::new([title, unit, "Total", "Share"]);
    let mut add = |name, (time, calls)| {
        table.add([name, count(calls), duration(time), percent(time, whole)]);
    };
    for stack in shown {
        let work = stack.work.first().filter(|_| weight == Weight::Gpu);
        let parts = stack
            .function
            .iter()
            .chain(work.map(|work| &work.short_name));
        let mut name = Vec::from_iter(parts.cloned()).join(": ");
        if work.is_some() && stack.work.len() > 1 {
            name += &format!(" and {} more", stack.work.len() - 1);
        }
        add(printable(&name), measure(stack));
    }
    if !others.is_empty() {
        add(
            format!("({} more)", count(others.len() as u64)),
            sum(others),
        );
    }
    let rows = table.render_within(view.columns, wavetap_analysis::cut_middle);
    let mut text = String::new();
    for (index, row) in rows.lines().enumerate() {
        text.extend([row, "\n"]);
        if let Some(stack) = index.checked_sub(1).and_then(|index| shown.get(index)) {
            text += &callers(view, stack);
        }
    }
    text
}

/// The innermost frames that say most: Python's if there are any, outside installed packages if possible.
fn callers(view: &View, stack: &Stack) -> String {
    let is_python = |frame: &Frame| frame.language == "python";
    let is_own = |frame: &Frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        is_python(frame) && !file.contains("/lib/python") && !file.starts_with('<')
    };
    let choices: [&dyn Fn(&Frame) -> bool; 3] = [&is_own, &is_python, &|_| true];
    let chosen = choices.into_iter().find_map(|wanted| {
        let frames = (stack.frames.iter().rev()).map(|&index| &view.document.frames[index]);
        let labels = frames.filter(|frame| wanted(frame)).map(Frame::label);
        Some(Vec::from_iter(labels.take(SHOWN_FRAMES))).filter(|labels| !labels.is_empty())
    });
    let Some(mut labels) = chosen else {
        return String::new();
    };
    let line = |labels: &[String]| format!("  at {}", labels.join(" < "));
    while labels.len() > 1 && line(&labels).chars().count() > view.columns {
        labels.pop();
    }
    shortened(&line(&labels), view.columns) + "\n"
}
