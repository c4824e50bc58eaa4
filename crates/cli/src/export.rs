//! `wavetap export`: a trace in other tools' formats.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{OsStringValueParser, TypedValueParser};
pub use wavetap_capture::Format;
use wavetap_capture::Place;
use wavetap_formats::{ExportOptions, Source, csv};

use crate::say;
use crate::summary::{self, text::printable};

#[derive(clap::Args)]
#[command(override_usage = "wavetap export <TRACE>... -f <FORMAT>... [-d <DIR>] [-o <PREFIX>]")]
pub struct Args {
    /// The .wavetap files
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,

    /// The formats to write: csv, pftrace, json, rocpd, otf2, chrome
    #[arg(
        short = 'f',
        long = "output-format",
        value_name = "FORMAT",
        required_unless_present = "stats",
        num_args = 1..,
        value_parser = OsStringValueParser::new().try_map(Word::parse),
    )]
    words: Vec<Word>,

    /// Add statistics by name to the CSV and JSON files. Alone it implies `-f csv`
    #[arg(long)]
    stats: bool,

    /// The folder to write in, which is created if it is missing
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,

    /// What the files' names begin with [default: the trace's name without its extension]
    #[arg(short = 'o', long, value_name = "PREFIX", value_parser = parse_prefix)]
    output_file: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut traces, mut formats) = (args.traces, Vec::new());
    for word in args.words {
        match word {
            Word::Format(format) => formats.push(format),
            Word::Trace(trace) => traces.push(trace),
        }
    }
    let (formats, options) = with_stats(&formats, args.stats);
    if traces.is_empty() || formats.is_empty() {
        let missing = if formats.is_empty() {
            "a format"
        } else {
            "a trace"
        };
        say(&format!(
            "wavetap: export needs {missing}\nhelp: for example, `wavetap export app.wavetap -f csv`\n"
        ));
        return Ok(ExitCode::from(2));
    }

    formats.iter().try_for_each(|format| format.check())?;
    let mut taken = BTreeSet::new();
    for trace in &traces {
        let source = Source::open(trace)?;
        let stem = trace.file_stem().unwrap_or_default().to_string_lossy();
        let wanted = match &args.output_file {
            Some(prefix) if traces.len() == 1 => prefix.clone(),
            Some(prefix) => format!("{prefix}_{stem}"),
            None => stem.into_owned(),
        };
        let prefix = claim_prefix(&source, &wanted, &mut taken);
        write_source(&source, &formats, &args.output_directory, &prefix, &options)?;
        say(&summary::caveats(source.summary()));
    }
    Ok(ExitCode::SUCCESS)
}

/// Exports one trace, and names each file on stderr. Losses are left to the caller's summary.
pub fn write(
    trace: &Path,
    formats: &[Format],
    dir: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> anyhow::Result<()> {
    if formats.is_empty() {
        return Ok(());
    }
    write_source(&Source::open(trace)?, formats, dir, prefix, options)
}

/// The formats and options that `-f` and `--stats` ask for. Statistics need a format that holds them.
pub fn with_stats(formats: &[Format], stats: bool) -> (Vec<Format>, ExportOptions) {
    let (mut formats, mut options) = (formats.to_vec(), ExportOptions::default());
    options.stats = stats;
    if stats && !formats.iter().any(|format| format.holds_stats()) {
        formats.push(Format::Csv);
    }
    (formats, options)
}

/// `-f` takes a list, so in `-f csv app.wavetap` the trace arrives among its values.
#[derive(Clone)]
enum Word {
    Format(Format),
    Trace(PathBuf),
}

impl Word {
    fn parse(word: OsString) -> Result<Self, String> {
        let text = word.to_string_lossy();
        match text.parse() {
            Ok(format) => Ok(Self::Format(format)),
            Err(_) if text.contains(['.', '/']) || Path::new(&word).is_file() => {
                Ok(Self::Trace(word.into()))
            }
            Err(problem) => Err(problem),
        }
    }
}

pub fn parse_prefix(prefix: &str) -> Result<String, &'static str> {
    if prefix.is_empty() || prefix.ends_with('/') {
        return Err("a prefix is the start of a file's name\nhelp: name a folder with -d");
    }
    Ok(prefix.into())
}

/// Returns `wanted`, with a number added if any of its files could have the name of an earlier one.
fn claim_prefix(source: &Source, wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let mut prefix = wanted.to_owned();
    for number in 2.. {
        let mut needed: BTreeSet<_> = csv::prefixes(source, &prefix).into_values().collect();
        needed.insert(prefix.clone());
        if needed.is_disjoint(taken) {
            taken.append(&mut needed);
            break;
        }
        prefix = format!("{wanted}-{number}");
    }
    prefix
}

fn write_source(
    source: &Source,
    formats: &[Format],
    dir: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> anyhow::Result<()> {
    let place = Place {
        folder: dir.into(),
        prefix: prefix.into(),
    };
    for format in BTreeSet::from_iter(formats) {
        let files = format.write(source, &place, options)?;
        if files.is_empty() {
            say(&format!(
                "Wrote no {format} file: the trace has no events.\n"
            ));
        }
        for file in &files {
            let file = file.strip_prefix(".").unwrap_or(file);
            say(&format!("Wrote {}\n", printable(&file.to_string_lossy())));
        }
    }
    for warning in source.warnings() {
        say(&format!("Warning: {warning}\n"));
    }
    Ok(())
}
