//! The `wavetap` command: arguments to options, and results to the terminal.

mod export;
mod report;
mod sim;
mod summary;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A GPU profiler that launches a program or attaches to a running one.
#[derive(Parser)]
#[command(name = "wavetap", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show where the time went in a trace
    Report(report::Args),
    /// Write a trace as rocprofv3's CSV files or as a Perfetto timeline
    Export(export::Args),
    /// Run a program on the virtual GPU, with no profiler
    Sim(sim::Args),
}

fn main() -> ExitCode {
    match run() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("wavetap: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<ExitCode> {
    match Cli::try_parse() {
        Ok(cli) => match cli.command {
            Command::Report(args) => report::run(args),
            Command::Export(args) => export::run(args),
            Command::Sim(args) => sim::run(args),
        },
        Err(error) => error.exit(),
    }
}
