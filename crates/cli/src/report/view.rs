//! What `report` and `diff` share: the filter, the form of the output, and reading a trace.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, anyhow};
use clap::error::ErrorKind;
use wavetap_analysis::{Filter, Options, Profile, ProfileError};
use wavetap_formats::Trace;
use wavetap_report::screen::Layout;

const COLUMNS: usize = 100;
const MAX_COLUMNS: usize = 160;

#[derive(clap::Args)]
pub struct View {
    /// Print every figure as JSON
    #[arg(long)]
    pub json: bool,
    /// Show this many rows of each table [default: what fits one screen]
    #[arg(long, value_name = "N", conflicts_with = "json", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Only what began this long after the recording did, or later, as in 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Filters")]
    from: Option<u64>,
    /// Only what began before this time
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Filters")]
    to: Option<u64>,
    /// Only what was called or submitted in ranges or OpenMP constructs of this name; * stands for any text
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    range: Vec<String>,
    /// Of the GPU work, only kernels with this text in their names; * stands for any text
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    kernel: Vec<String>,
    /// Of the GPU work, only that of these GPUs, as the report numbers them
    #[arg(
        long,
        value_name = "N",
        value_delimiter = ',',
        help_heading = "Filters"
    )]
    gpu: Vec<usize>,
    /// Only these processes
    #[arg(
        long,
        alias = "pid",
        value_name = "PID",
        value_delimiter = ',',
        help_heading = "Filters"
    )]
    process: Vec<u32>,
}

impl View {
    /// Ends the program with a usage error if no time can pass.
    pub fn filter(&self) -> Filter {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or(0)) {
            let message = "--to must be later than --from\n\
                           help: both count from the start of the recording\n";
            clap::Error::raw(ErrorKind::ValueValidation, message).exit();
        }
        Filter {
            from: self.from,
            to: self.to,
            ranges: self.range.clone(),
            kernels: self.kernel.clone(),
            gpus: self.gpu.clone(),
            pids: self.process.clone(),
        }
    }

    pub fn filter_words(&self) -> String {
        let seconds = |time: u64| time as f64 / 1e9;
        let mut words = Vec::new();
        words.extend(self.from.map(|from| format!("--from {}s", seconds(from))));
        words.extend(self.to.map(|to| format!("--to {}s", seconds(to))));
        words.extend(self.range.iter().map(|name| format!("--range {name:?}")));
        words.extend(self.kernel.iter().map(|text| format!("--kernel {text:?}")));
        words.extend(self.gpu.iter().map(|gpu| format!("--gpu {gpu}")));
        words.extend(self.process.iter().map(|pid| format!("--process {pid}")));
        words.join(" ")
    }

    pub fn layout(&self) -> Layout {
        let size = terminal_size::terminal_size_of(io::stdout());
        Layout {
            columns: size.map_or(COLUMNS, |(width, _)| usize::from(width.0).min(MAX_COLUMNS)),
            rows: self.top.map(|rows| rows as usize),
        }
    }
}

pub fn profile(path: &Path, options: &Options) -> anyhow::Result<Profile> {
    let trace = Trace::open(path)?;
    let profile = Profile::of(|| trace.records(), options);
    let job = trace.job().cloned();
    profile
        .map(|profile| Profile { job, ..profile })
        .map_err(|error| match error {
            ProfileError::Filter(error) => anyhow!("cannot filter {path:?}: {error}"),
            other => other.into(),
        })
}

/// Indented, or else on one line. Either way it ends with a newline.
pub fn json(value: &impl serde::Serialize, indented: bool) -> anyhow::Result<String> {
    Ok(match indented {
        true => serde_json::to_string_pretty(value)?,
        false => serde_json::to_string(value)?,
    } + "\n")
}

/// Gives false if whoever reads has seen enough, as `head` does.
pub fn print(text: &str) -> anyhow::Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot print the report"),
    }
}

pub fn time(text: &str) -> Result<u64, String> {
    #[rustfmt::skip]
    const UNITS: [(&str, f64); 9] = [
        ("", 1e9), ("s", 1e9), ("ms", 1e6), ("us", 1e3), ("µs", 1e3), ("ns", 1.0),
        ("m", 60e9), ("min", 60e9), ("h", 3600e9),
    ];
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = UNITS
        .iter()
        .find(|(unit, _)| *unit == &text[number.len()..]);
    let nanoseconds = (number.trim().parse::<f64>().ok().zip(unit))
        .map(|(number, (_, scale))| (number * scale).round())
        .filter(|nanoseconds| (0.0..u64::MAX as f64).contains(nanoseconds));
    nanoseconds
        .map(|nanoseconds| nanoseconds as u64)
        .ok_or_else(|| {
            "not a time\nhelp: give a number and one of ns, us, ms, s, min and h, as in 1.5s".into()
        })
}
