//! The virtual GPU's speed on a tiled matrix product, against a scalar loop on the host.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use wavetap_devkit::{Toolchain, run as run_program, say};

use super::{Bench, Spread};

/// Milliseconds.
struct Round {
    host: f64,
    one_thread: f64,
    two_threads: f64,
    strict: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    let toolchain = Toolchain::get();
    let program = toolchain.hip_program(
        "xtask/src/bench/virtual_gpu.hip",
        &[toolchain.arch()],
        &["-O2"],
    );
    let sim = |options: &[&str]| {
        let mut command = Command::new(&bench.wavetap);
        command
            .args(["sim", "--gpu", toolchain.arch()])
            .args(options);
        command.arg("--").arg(&program);
        command
    };
    let measure = |options: &[&str]| {
        let output = run_program(sim(options)).assert_success().stdout;
        let (host, gpu) = output.trim().split_once(' ').context("two times")?;
        anyhow::Ok([host.parse::<f64>()?, gpu.parse()?])
    };
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("log");
    run_program(sim(&["--strict", "--count-instructions"]).env("WAVETAP_SIM_LOG", &log))
        .assert_success();
    let instructions = most_instructions(&log)?;

    let mut rounds = Vec::new();
    for round in 1..=bench.rounds {
        say(format_args!("round {round} of {}", bench.rounds));
        let [host, one_thread] = measure(&["--strict=off", "--threads=1"])?;
        rounds.push(Round {
            host,
            one_thread,
            two_threads: measure(&["--strict=off", "--threads=2"])?[1],
            strict: measure(&["--strict=deny", "--threads=1"])?[1],
        });
    }

    println!(
        "\nA 496 x 496 matrix product of {instructions} wave instructions: median (least to most) of {} rounds",
        rounds.len()
    );
    let millions = instructions as f64 / 1e3;
    let row = |name: &str, goal: &str, figure: &dyn Fn(&Round) -> f64| {
        println!(
            "{name:56}{:>28.2}  {goal}",
            Spread::of(rounds.iter().map(figure))
        );
    };
    row("ms on the host", "", &|round| round.host);
    row("one thread, of the host's time", "", &|round| {
        round.one_thread / round.host
    });
    row(
        "two threads, of the host's time",
        "goal: at most 2",
        &|round| round.two_threads / round.host,
    );
    row(
        "two threads, of one's speed",
        "goal: at least 1.7",
        &|round| round.one_thread / round.two_threads,
    );
    row(
        "--strict, of the time without",
        "goal: at most 4",
        &|round| round.strict / round.one_thread,
    );
    row(
        "millions of wave instructions a second, one thread",
        "",
        &|round| millions / round.one_thread,
    );
    row(
        "millions of wave instructions a second, two threads",
        "",
        &|round| millions / round.two_threads,
    );
    Ok(())
}

/// The wave instructions of the longest dispatch in a log with counts.
fn most_instructions(log: &Path) -> Result<u64> {
    let waves = |entry: &str| entry.split(':').nth(1)?.parse::<u64>().ok();
    let text = fs::read_to_string(log)?;
    let totals = text
        .lines()
        .map(|line| line.split(' ').filter_map(waves).sum());
    totals.max().context("the log is empty")
}
