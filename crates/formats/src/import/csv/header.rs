//! Finds a CSV file's header, and from it the file's delimiter and what the file holds.

use std::collections::HashMap;

use crate::import::error::{Problem, WHAT_IS_READ, quoted};
use crate::import::{kinds, limits};

use super::cells;

/// In the order in which a folder's files are read: calls tell the pid, and events need the agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Calls,
    Agents,
    Kernels,
    Copies,
    Allocations,
    Scratch,
    LegacyKernels,
    Counters,
    PcSamples,
    Probes,
    Statistics,
}

/// The columns that give a table away, and the others that it cannot do without. The first match counts.
#[rustfmt::skip]
const TABLES: &[(Table, &[&str], &[&str])] = &[
    (Table::Counters,      &["Counter_Name", "Counter_Value"], &[]),
    (Table::PcSamples,     &["Sample_Timestamp", "Exec_Mask"], &[]),
    (Table::Probes,        &["Probe", "Index", "Value"],       &[]),
    (Table::Probes,        &["Wave", "Block_Start_Ns"],        &[]),
    (Table::Statistics,    &["Name", "Calls"],                 &[]),
    (Table::Agents,        &["Node_Id", "Agent_Type"],         &[]),
    (Table::LegacyKernels, &["KernelName", "gpu-id"],          &["BeginNs", "EndNs"]),
    (Table::Kernels,       &["Kernel_Name"],                   TIMES),
    (Table::Copies,        &["Direction"],                     TIMES),
    (Table::Scratch,       &["Operation", "Alloc_Flags"],      TIMES),
    (Table::Allocations,   &["Operation"],                     TIMES),
    (Table::Calls,         &["Domain", "Function"],            TIMES),
];
const TIMES: &[&str] = &["Start_Timestamp", "End_Timestamp"];
/// A line with fewer cells is a title.
const MIN_COLUMNS: usize = 3;

pub struct Header {
    pub table: Table,
    pub delimiter: u8,
    /// `\n`, or `\r` alone.
    pub line_end: u8,
    pub crlf: bool,
    /// Whether its cells are in quotes, which a spreadsheet does not put back.
    pub quoted: bool,
    /// Counts from 1.
    pub line: u64,
    pub names: Vec<String>,
    /// By name, in any case and with any punctuation.
    indexes: HashMap<String, usize>,
}

impl Header {
    /// Looks through the start of a file.
    pub fn find(start: &[u8]) -> Result<Self, Problem> {
        let feeds = memchr::memchr_iter(b'\n', start).count();
        let lone_returns = start.split(|&byte| byte == b'\r').skip(1);
        let lone_returns = lone_returns.filter(|rest| !rest.starts_with(b"\n")).count();
        // A name may hold either, so the usual one has the first try.
        let ends: &[u8] = match (feeds, lone_returns) {
            (0, 1..) => b"\r",
            (_, 1..) => b"\n\r",
            _ => b"\n",
        };
        for &line_end in ends {
            for (line, bytes) in (1..).zip(start.split(|&byte| byte == line_end)) {
                let text = cells::decode(bytes);
                if text.trim_end().contains('\r') {
                    continue;
                }
                for delimiter in *b",;\t|" {
                    if let Some(header) = Self::parse(&text, delimiter, line_end, line) {
                        return header.checked();
                    }
                }
            }
        }
        let text = String::from_utf8_lossy(start);
        let has_times = |line: &str| {
            let line = kinds::plain(line);
            line.contains("starttimestamp") || line.contains("beginns")
        };
        if text.lines().take(1).any(has_times) {
            return Err(Problem::not_a_trace(
                "its header has times, but no column that says what the rows are, such as Kernel_Name, Direction, or Domain and Function",
                "restore the column, or use the file as the profiler wrote it",
            ));
        }
        Err(
            match text.contains("ROCPROFV3 ") && text.contains("SUMMARY:") {
                true => Table::Statistics.refusal(),
                false => Problem::not_a_trace(
                    format!(
                        "it is text, and its first {} KiB have no header of a trace's CSV file",
                        limits::CSV_HEADER_BYTES >> 10
                    ),
                    WHAT_IS_READ,
                ),
            },
        )
    }

    fn parse(text: &str, delimiter: u8, line_end: u8, line: u64) -> Option<Self> {
        let names = cells::split(text.trim_end_matches('\r'), delimiter)?;
        if !(MIN_COLUMNS..=limits::CSV_COLUMNS).contains(&names.len()) {
            return None;
        }
        let indexes: HashMap<_, _> = names
            .iter()
            .map(|name| kinds::plain(name))
            .zip(0..)
            .collect();
        let has = |name: &&str| indexes.contains_key(&kinds::plain(name));
        let &(table, ..) = TABLES.iter().find(|(_, signs, _)| signs.iter().all(has))?;
        Some(Self {
            table,
            delimiter,
            line_end,
            crlf: text.ends_with('\r'),
            quoted: text.starts_with('"'),
            line,
            names: names.into_iter().map(|name| name.trim().into()).collect(),
            indexes,
        })
    }

    fn checked(self) -> Result<Self, Problem> {
        let place = format!("line {}", self.line);
        let needed = TABLES.iter().filter(|(table, ..)| *table == self.table);
        let mut needed = needed.flat_map(|(.., needed)| *needed);
        if let Some(name) = needed.find(|name| self.index(name).is_none()) {
            let help = match self.table {
                Table::LegacyKernels => {
                    "rocprof writes times only with --stats, a trace option or --timestamp on"
                }
                _ => "a trace needs that column; use the file as rocprofv3 wrote it",
            };
            return Err(
                Problem::invalid(format!("the header has no column {name}"), help).at(place),
            );
        }
        let twice = |&(index, name): &(usize, &String)| {
            !kinds::plain(name).is_empty() && self.index(name) != Some(index)
        };
        match self.names.iter().enumerate().find(twice) {
            Some((_, name)) => {
                let cause = format!("the header has two columns named {}", quoted(name));
                Err(Problem::invalid(cause, "delete or rename one of them").at(place))
            }
            None => Ok(self),
        }
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.indexes.get(&kinds::plain(name)).copied()
    }
}

impl Table {
    pub fn has_events(self) -> bool {
        self != Self::Agents && self <= Self::LegacyKernels
    }

    /// Why a file of this table, which has no events, cannot be read alone.
    pub fn refusal(self) -> Problem {
        const BESIDE: &str = "name the *_trace.csv files of the same run, or their folder; \
            rocprofv3 writes them for options such as --kernel-trace";
        let what = match self {
            Self::Agents => {
                "it is rocprofv3's list of CPUs and GPUs (agent_info), which has no events"
            }
            Self::Counters => "it holds hardware counter values, which wavetap does not import",
            Self::Probes => {
                "it holds a probe's results, which are read only from the .wavetap file"
            }
            Self::PcSamples => "it holds PC samples, which wavetap does not import",
            _ => "it holds a profiler's statistics or summary, which are totals and not events",
        };
        Problem::not_a_trace(what, BESIDE)
    }
}
