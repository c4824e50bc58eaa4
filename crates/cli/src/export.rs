//! `wavetap export`: a trace in other tools' formats.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{OsStringValueParser, TypedValueParser};
pub use wavetap_capture::Format;
use wavetap_capture::{Made, Outputs, Place};
use wavetap_formats::{ExportOptions, KernelNames, Source, csv, legacy};

use crate::flags::Export;
use crate::say;
use crate::summary::{self, text::printable};

#[derive(clap::Args)]
#[command(override_usage = "wavetap export <TRACE>... -f <FORMAT>... [-d <DIR>] [-o <PREFIX>]")]
pub struct Args {
    /// Traces of wavetap, rocprofv3 or rocprof, or folders of ranks, which are merged
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,

    /// The formats to write: csv, pftrace, json, rocpd, otf2, chrome, parquet, rocprof
    #[arg(
        short = 'f',
        long = "output-format",
        value_name = "FORMAT",
                num_args = 1..,
        value_parser = OsStringValueParser::new().try_map(Word::parse),
    )]
    words: Vec<Word>,

    /// The folder to write in, which is created if it is missing
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,

    /// What the files' names begin with [default: the trace's name without its extension]
    #[arg(short = 'o', long, value_name = "PREFIX", value_parser = parse_prefix)]
    output_file: Option<String>,

    #[command(flatten)]
    export: Export,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut traces, mut formats) = (args.traces, Vec::new());
    let mut as_rocprof = false;
    for word in args.words {
        match word {
            Word::Rocprof => as_rocprof = true,
            Word::Format(format) => formats.push(format),
            Word::Trace(trace) => traces.push(trace),
        }
    }
    // rocprof's files take the options that a Chrome trace does.
    let stand_in = (as_rocprof && !formats.contains(&Format::Chrome)).then_some(Format::Chrome);
    let mut outputs = args
        .export
        .outputs(&[&formats, stand_in.as_slice()].concat())?;
    outputs.formats.retain(|&format| Some(format) != stand_in);
    let lacks_format = outputs.is_empty() && !as_rocprof;
    if traces.is_empty() || lacks_format {
        let missing = if lacks_format { "a format" } else { "a trace" };
        say(&format!(
            "wavetap: export needs {missing}\nhelp: for example, `wavetap export app.wavetap -f csv`\n"
        ));
        return Ok(ExitCode::from(2));
    }

    let names = [
        args.output_directory.to_string_lossy(),
        args.output_file.as_deref().unwrap_or_default().into(),
    ];
    if names.iter().any(|name| has_placeholder(name)) {
        say(
            "wavetap: export does not expand placeholders such as %pid%\nhelp: give -d and -o the names themselves\n",
        );
        return Ok(ExitCode::from(2));
    }
    formats.iter().try_for_each(|format| format.check())?;
    let mut taken = BTreeSet::new();
    for trace in &traces {
        let source = Source::open(trace)?;
        let stem = stem(trace);
        let wanted = match &args.output_file {
            Some(prefix) if traces.len() == 1 => prefix.clone(),
            Some(prefix) => format!("{prefix}_{stem}"),
            None => stem,
        };
        let prefix = claim_prefix(&source, &wanted, &mut taken);
        spare_input(
            trace,
            &outputs.formats,
            &args.output_directory.join(&prefix),
        )?;
        let folder = args.output_directory.clone();
        let place = Place { folder, prefix };
        warn_of_missing_symbols(&source, &outputs.options);
        if as_rocprof {
            write_as_rocprof(trace, &source, &outputs.options, &place)?;
        }
        write(&source, &outputs, &place)?;
        say(&summary::caveats(source.summary()));
        if source.is_imported() || source.job().is_some() {
            say(&summary::notes(source.summary(), usize::MAX));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Exports one trace, and names each file on stderr. Losses are left to the caller's summary.
pub fn write(source: &Source, outputs: &Outputs, place: &Place) -> anyhow::Result<()> {
    outputs.write(source, place, |made| match made {
        Made::File(path) => announce(path),
        Made::Nothing(format) => say(&format!(
            "Wrote no {format} file: the trace has no events.\n"
        )),
        Made::Stdout(text) => drop(io::stdout().write_all(text.as_bytes())),
        Made::Stderr(text) => say(text),
    })?;
    for warning in source.warnings() {
        say(&format!("Warning: {warning}\n"));
    }
    Ok(())
}

fn write_as_rocprof(
    trace: &Path,
    source: &Source,
    options: &ExportOptions,
    place: &Place,
) -> anyhow::Result<()> {
    let (folder, prefix) = place.make_folder()?;
    let base = format!("{prefix}_rocprof");
    for ending in ["csv", "json"] {
        let file = folder.join(format!("{base}.{ending}"));
        anyhow::ensure!(
            file.canonicalize().ok() != Some(trace.canonicalize()?),
            "the export would replace {file:?}, which it reads\n\
             help: choose another folder with -d, or another prefix with -o"
        );
    }
    let files = legacy::write(source, &folder, &base, options)?;
    files.iter().for_each(|file| announce(file));
    Ok(())
}

pub fn warn_of_missing_symbols(source: &Source, options: &ExportOptions) {
    let count = source.kernels_without_symbols();
    if options.kernel_names == KernelNames::Mangled && count > 0 {
        say(&format!(
            "wavetap: warning: --mangled-kernels has no effect on kernels of which the file has only the demangled name ({count})\n\
             help: rocprofv3's JSON and databases have the symbols\n"
        ));
    }
}

pub fn announce(file: &Path) {
    let file = file.strip_prefix(".").unwrap_or(file);
    say(&format!("Wrote {}\n", printable(&file.to_string_lossy())));
}

/// `-f` takes a list, so in `-f csv app.wavetap` the trace arrives among its values.
#[derive(Clone)]
enum Word {
    Format(Format),
    Rocprof,
    Trace(PathBuf),
}

impl Word {
    fn parse(word: OsString) -> Result<Self, String> {
        let text = word.to_string_lossy();
        match text.parse() {
            Ok(format) => Ok(Self::Format(format)),
            Err(_) if text.eq_ignore_ascii_case("rocprof") => Ok(Self::Rocprof),
            Err(_) if text.contains(['.', '/']) || Path::new(&word).exists() => {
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

fn has_placeholder(name: &str) -> bool {
    let parts: Vec<_> = name.split('%').skip(1).collect();
    let is_key = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_lowercase()) && !part.contains([' ', '/'])
    };
    parts
        .split_last()
        .is_some_and(|(_, between)| between.iter().any(is_key))
}

/// The trace's name without its extension, or two if the last is `.gz`.
fn stem(trace: &Path) -> String {
    let named = match trace.extension() {
        Some(ending) if ending == "gz" => trace.with_extension(""),
        _ if trace.file_name().is_none() => trace.canonicalize().unwrap_or_default(),
        _ => trace.into(),
    };
    let stem = named.file_stem().unwrap_or("trace".as_ref());
    stem.to_string_lossy().into_owned()
}

/// Refuses an export whose files, which begin with `start`, could replace those of a foreign trace.
/// The original may hold more than an import keeps.
fn spare_input(trace: &Path, formats: &BTreeSet<Format>, start: &Path) -> anyhow::Result<()> {
    let (Ok(trace), Some(Ok(folder)), Some(prefix)) = (
        trace.canonicalize(),
        start.parent().map(Path::canonicalize),
        start.file_name(),
    ) else {
        return Ok(());
    };
    let prefix = format!("{}_", prefix.to_string_lossy());
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        let ending = path.extension().unwrap_or_default().to_string_lossy();
        let format = ending.replace("db", "rocpd").parse();
        let is_input = path == trace || ending == "csv" && path.starts_with(&trace);
        anyhow::ensure!(
            !(is_input
                && name.to_string_lossy().starts_with(&prefix)
                && format.is_ok_and(|format| formats.contains(&format))),
            "the export could replace {path:?}, which it reads\n\
             help: choose another folder with -d, or another prefix with -o"
        );
    }
    Ok(())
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
