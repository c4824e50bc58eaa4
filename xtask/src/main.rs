//! `cargo xtask`: the project's set-up, checks, code generation and benchmarks.

mod bench;
mod cargo;
mod checks;
mod codegen;
mod cuda;
mod demo;
mod dist;
mod gpu;
mod licences;

use std::panic;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Profile an example HIP program, on the virtual GPU if there is no real one
    Demo,
    /// Run every check: formatting, lints, generated files and tests
    Test,
    /// Run the long tests, and the end-to-end tests on the distribution's ROCm
    Soak,
    /// Build the tarball and the wheel, for glibc 2.28, into target/dist
    Dist,
    /// Measure what tracing costs
    Bench(bench::Options),
    /// Build the checks that need an NVIDIA GPU and PyTorch, and run them if there is one
    Cuda(cuda::Options),
    /// Regenerate a committed table, or check them all
    Codegen(codegen::Options),
}

fn main() -> ExitCode {
    // devkit is made for tests, so it reports a failed set-up step by panicking.
    let report_bug = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let from_devkit = info
            .location()
            .is_some_and(|at| at.file().contains("crates/devkit/"));
        match info.payload_as_str() {
            Some(message) if from_devkit => eprintln!("error: {message}"),
            _ => report_bug(info),
        }
    }));
    let outcome = panic::catch_unwind(|| match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test => checks::test(),
        Task::Soak => checks::soak(),
        Task::Dist => dist::run(),
        Task::Bench(options) => bench::run(options),
        Task::Cuda(options) => cuda::run(options),
        Task::Codegen(options) => codegen::run(options),
    });
    match outcome {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => eprintln!("error: {error:#}"),
        Err(_already_reported) => {}
    }
    ExitCode::FAILURE
}
