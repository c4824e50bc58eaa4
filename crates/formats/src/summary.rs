//! rocprofv3's summary tables: `-S`, `-D` and `--summary-groups`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use regex_lite::Regex;
use wavetap_trace::ProcessKey;

use crate::names::Domain;
use crate::numbers::{scientific, shortest};
use crate::stats::{self, Row, Stats};
use crate::view::View;
use crate::{ExportError, ExportOptions, Source, csv};

/// Names beyond this many characters do not widen their column for all the other rows.
const MAX_NAME_WIDTH: usize = 4096;

/// Which tables to make. Begin with [`Default`], which makes none.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tables {
    pub per_domain: bool,
    pub groups: Vec<Group>,
    /// One table over all domains.
    pub overall: bool,
    pub unit: Unit,
}

/// A regular expression. Its table has the domains whose whole name it matches.
#[derive(Clone, Debug)]
pub struct Group(Regex);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Milliseconds,
    Microseconds,
    #[default]
    Nanoseconds,
}

/// In the order of [`Unit`].
const UNITS: [(Unit, &str, f64); 4] = [
    (Unit::Seconds, "sec", 1e9),
    (Unit::Milliseconds, "msec", 1e6),
    (Unit::Microseconds, "usec", 1e3),
    (Unit::Nanoseconds, "nsec", 1.0),
];

impl FromStr for Group {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        whole.map(Self).map_err(|error| {
            format!("{pattern:?} is not a regular expression: {error}\nhelp: a group looks like 'KERNEL_DISPATCH|MEMORY_COPY'")
        })
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = UNITS
            .iter()
            .find(|(_, known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|&(unit, ..)| unit)
            .ok_or_else(|| "there is no such unit\nhelp: use sec, msec, usec or nsec".into())
    }
}

/// The tables for stdout or stderr, indented. If there are several processes, each is named first.
pub fn render(
    source: &Source,
    options: &ExportOptions,
    tables: &Tables,
) -> Result<String, ExportError> {
    let view = View::new(source, options);
    let stats = Stats::collect(&view)?;
    let processes = source.summary().active_processes();
    let mut text = String::new();
    for &process in processes {
        let own = tables.of(&stats, process, "    ");
        if processes.len() > 1 && !own.is_empty() {
            text += &format!("\nProcess {}:\n", view.pid(process));
        }
        text += &own;
    }
    Ok(text)
}

/// Writes each process's tables to `<prefix>_<name>.txt`, and returns the paths.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    name: &str,
    options: &ExportOptions,
    tables: &Tables,
) -> Result<Vec<PathBuf>, ExportError> {
    let stats = Stats::collect(&View::new(source, options))?;
    let files = csv::prefixes(source, prefix)
        .into_iter()
        .map(|(process, prefix)| {
            let path = folder.join(format!("{prefix}_{name}.txt"));
            std::fs::write(&path, tables.of(&stats, process, ""))
                .map_err(ExportError::writing(&path))?;
            Ok(path)
        });
    files.collect()
}

impl Tables {
    fn of(&self, stats: &Stats, process: ProcessKey, indent: &str) -> String {
        let domains = stats.domains(process);
        let single = domains
            .iter()
            .filter(|_| self.per_domain)
            .map(|&domain| vec![domain]);
        let grouped = self.groups.iter().map(|Group(pattern)| {
            Vec::from_iter(
                domains
                    .iter()
                    .copied()
                    .filter(|domain| pattern.is_match(domain.name())),
            )
        });
        let titled = single.chain(grouped).map(|domains| {
            let names: Vec<_> = domains.iter().copied().map(Domain::name).collect();
            (names.join(" + ") + " ", domains)
        });
        titled
            .chain(self.overall.then(|| (String::new(), domains.clone())))
            .filter(|(_, domains)| !domains.is_empty())
            .map(|(title, domains)| {
                table(&title, &stats.rows(&[process], &domains), self.unit, indent)
            })
            .collect()
    }
}

pub(crate) fn table(title: &str, rows: &[Row], unit: Unit, indent: &str) -> String {
    let (_, unit, divisor) = UNITS[unit as usize];
    let names: Vec<_> = rows.iter().map(|row| on_one_line(row.name)).collect();
    let name_widths = names
        .iter()
        .map(|name| name.chars().count().min(MAX_NAME_WIDTH));
    let domain_widths = rows.iter().map(|row| row.domain.name().len());
    let widths = [
        name_widths.fold(40, usize::max),
        domain_widths.fold(12, usize::max),
        15,
        15,
        15,
        13,
        15,
        15,
        15,
    ];
    let line = |cells: [String; 9], pad: fn(usize, &str, usize) -> String| {
        let cells = (0..9).map(|column| pad(column, &cells[column], widths[column]));
        format!("{indent}|{}|\n", Vec::from_iter(cells).join("|"))
    };
    let with_unit = |heading| format!("{heading} ({unit})");
    let headings = [
        "NAME".into(),
        "DOMAIN".into(),
        "CALLS".into(),
        with_unit("DURATION"),
        with_unit("AVERAGE"),
        "PERCENT (INC)".into(),
        with_unit("MIN"),
        with_unit("MAX"),
        "STDDEV".into(),
    ];
    let mut text = format!("\n{indent}ROCPROFV3 {title}SUMMARY:\n\n");
    text += &line(headings, |_, cell, width| format!(" {cell:^width$} "));
    text += &line(Default::default(), |_, _, width| "-".repeat(width + 2));
    let total = stats::sum(rows).total;
    let time = |time: u64| {
        if divisor == 1.0 {
            time.to_string()
        } else {
            shortest(time as f64 / divisor)
        }
    };
    for (row, name) in rows.iter().zip(names) {
        let cells = [
            name,
            row.domain.name().into(),
            row.totals.timed.to_string(),
            time(row.totals.total),
            scientific(row.average() / divisor, 3),
            format!("{:.6}", row.percent_of(total)),
            time(row.totals.min),
            time(row.totals.max),
            scientific(row.deviation() / divisor, 3),
        ];
        text += &line(cells, |column, cell, width| match column {
            0 | 1 => format!(" {cell:<width$} "),
            _ => format!(" {cell:>width$} "),
        });
    }
    text + "\n"
}

/// Control characters become escapes, so a name can neither end its row nor steer a terminal.
fn on_one_line(name: &str) -> String {
    let mut line = String::new();
    for character in name.chars() {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}
