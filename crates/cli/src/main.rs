//! The `wavetap` command: arguments to options, and results to the terminal.

mod attach;
mod compat;
mod diff;
mod doctor;
mod ending;
mod export;
mod flags;
mod inspect;
mod instrument;
mod launch;
mod query;
mod record;
mod report;
mod setup;
mod signals;
mod sim;
mod top;
mod tracing;
mod view;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use wavetap_report::summary;

/// A GPU profiler that launches a program or attaches to a running one.
#[derive(Parser)]
#[command(name = "wavetap", version, arg_required_else_help = true, after_help = compat::list())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and its children, and trace them
    Record(record::Args),
    /// Trace a running process until Enter, Ctrl-C or a duration
    Attach(attach::Args),
    /// Watch a running process live: busy GPUs, top kernels and calls, copies and memory
    Top(top::Args),
    /// Show where the time went in a trace
    Report(report::Args),
    /// Show what got slower or faster between two traces
    Diff(diff::Args),
    /// Write a trace as CSV, JSON, rocpd, Perfetto, Parquet and other formats
    Export(export::Args),
    /// List the kernels in a program, library or code object, or disassemble them
    Inspect(inspect::Args),
    /// Put a probe into the kernels of a program, library or code object
    Instrument(instrument::Args),
    /// Run SQL on traces, over rocpd's views
    Query(query::Args),
    /// Open a trace in Perfetto's UI, here or over ssh
    View(view::Args),
    /// Run a program on the virtual GPU, with no profiler
    Sim(sim::Args),
    /// Write the C libraries, links named as AMD's commands, shell completions and man pages
    Setup(setup::Args),
    /// Check that this machine, or a process, can be profiled
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os());
    if let Some(code) =
        compat::run_if_named(&words).or_else(|| doctor::subject::run_if_named(&words))
    {
        return code;
    }
    let cli = parse(tracing::join_boolean_values(words.iter().cloned())).unwrap_or_else(|error| {
        let lacks_dashes =
            words.get(1).is_some_and(|word| word == "record") && !words.contains(&"--".into());
        if error.use_stderr() && lacks_dashes {
            say("wavetap: put `--` before the program, as in `wavetap record -- ./app`\n");
        }
        error.exit()
    });
    let outcome = match cli.command {
        Command::Record(args) => record::run(args),
        Command::Attach(args) => attach::run(args),
        Command::Top(args) => top::run(args),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Export(args) => export::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Instrument(args) => instrument::run(args),
        Command::Query(args) => query::run(args),
        Command::View(args) => view::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Setup(args) => setup::run(args),
        Command::Doctor(args) => doctor::run(args),
    };
    outcome.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::FAILURE
    })
}

/// As `Cli::try_parse_from`, but a clash among a command's options shows that command's usage.
fn parse(words: impl IntoIterator<Item = std::ffi::OsString>) -> Result<Cli, clap::Error> {
    let mut whole = <Cli as clap::CommandFactory>::command();
    let matches = whole.try_get_matches_from_mut(words)?;
    <Cli as clap::FromArgMatches>::from_arg_matches(&matches).map_err(|error| {
        let name = matches.subcommand_name().unwrap_or_default();
        match whole.find_subcommand_mut(name) {
            Some(command) => error.format(command),
            None => error.format(&mut whole),
        }
    })
}

fn complain(error: &anyhow::Error) {
    say(&format!("wavetap: {error:#}\n"));
}

/// Writes to stderr. A closed one is no reason to stop writing files.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
