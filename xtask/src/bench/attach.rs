//! What an attach costs its target and its user, against `gdb --readnever` loading a library.
//!
//! Every measurement is a first attach, to a fresh process.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wavetap_devkit::{Child, c_library, say, system_program};
use wavetap_inject::{Payload, Target};

use super::{Bench, Spread};

const SLEEPERS: usize = 8;

struct Attach {
    milliseconds: f64,
    /// Of the sleepers.
    stopped: usize,
}

struct Round {
    gdb: Attach,
    pause: Attach,
    start: Attach,
}

pub fn run(bench: &Bench) -> Result<()> {
    let program = bench.gpu.compile("xtask/src/bench/attach.hip", &[]);
    let library = c_library("xtask/src/bench/attach_library.c", &["-Wl,--build-id"]);
    let gdb = system_program("gdb", "gdb");
    let mut rounds = Vec::new();
    for round in 1..=bench.rounds {
        say(format_args!("round {round} of {}", bench.rounds));
        rounds.push(Round {
            gdb: measure(bench, &program, |pid| load_with_gdb(&gdb, &library, pid))
                .context("gdb")?,
            pause: measure(bench, &program, |pid| pause(&library, pid))?,
            start: measure(bench, &program, |pid| until_recording(bench, pid))?,
        });
    }

    println!(
        "\nA first attach: median (least to most) of {} rounds",
        rounds.len()
    );
    println!(
        "{:28}{:>28}{:>28}{:>8}{:>22}",
        "", "ms", "of gdb's time", "goal", "sleepers stopped"
    );
    type Pick = fn(&Round) -> &Attach;
    let rows: [(&str, Pick, &str); 3] = [
        ("gdb loads a library", |round| &round.gdb, ""),
        ("the borrowed thread's pause", |round| &round.pause, "0.05"),
        ("until wavetap records", |round| &round.start, "0.25"),
    ];
    for (name, pick, goal) in rows {
        let time = Spread::of(rounds.iter().map(|round| pick(round).milliseconds));
        let share = Spread::of(
            rounds
                .iter()
                .map(|round| pick(round).milliseconds / round.gdb.milliseconds),
        );
        let stopped = rounds
            .iter()
            .map(|round| pick(round).stopped)
            .max()
            .unwrap_or(0);
        println!(
            "{name:28}{time:28.2}{share:28.4}{goal:>8}{:>22}",
            format!("up to {stopped} of {SLEEPERS}")
        );
    }
    // One of them may be the thread that is borrowed.
    ensure!(
        rounds.iter().all(|round| round.start.stopped <= 1),
        "wavetap stopped more than one thread"
    );
    Ok(())
}

fn measure(
    bench: &Bench,
    program: &Path,
    attach: impl FnOnce(u32) -> Result<Duration>,
) -> Result<Attach> {
    let mut target = Child::spawn(bench.on_gpu(program));
    target.wait_for_line("ready");
    let mut before = switches(target.pid())?;
    loop {
        std::thread::sleep(Duration::from_millis(100));
        let earlier = std::mem::replace(&mut before, switches(target.pid())?);
        if earlier == before {
            break;
        }
    }
    let time = attach(target.pid())?;
    let stopped = before
        .iter()
        .zip(switches(target.pid())?)
        .filter(|(before, after)| *before != after)
        .count();
    target.close_stdin();
    target.wait().assert_success();
    Ok(Attach {
        milliseconds: time.as_secs_f64() * 1e3,
        stopped,
    })
}

/// How often each sleeper has gone to sleep.
fn switches(pid: u32) -> Result<Vec<String>> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let statuses =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    let sleepers = statuses.filter(|status| status.starts_with("Name:\tsleeper\n"));
    let counts: Vec<_> = sleepers
        .filter_map(|status| {
            Some(
                status
                    .lines()
                    .find(|line| line.starts_with("voluntary_ctxt"))?
                    .into(),
            )
        })
        .collect();
    ensure!(
        counts.len() == SLEEPERS,
        "the target has {} sleepers",
        counts.len()
    );
    Ok(counts)
}

fn load_with_gdb(gdb: &Path, library: &Path, pid: u32) -> Result<Duration> {
    let mut gdb = Command::new(gdb);
    gdb.args([
        "--readnever",
        "--nx",
        "--batch",
        "-p",
        &pid.to_string(),
        "-ex",
    ]);
    gdb.arg(format!(
        "call ((void* (*)(const char*, int)) dlopen)({library:?}, 2)"
    ));
    let start = Instant::now();
    let output = gdb.env_remove("DEBUGINFOD_URLS").output()?;
    let time = start.elapsed();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    ensure!(
        maps.contains("libattach_library.so"),
        "it loaded nothing:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(time)
}

/// The thread is released before anything is loaded, so the library makes no difference.
fn pause(library: &Path, pid: u32) -> Result<Duration> {
    let image = fs::read(library)?;
    Ok(Target::open(pid)?
        .inject(&Payload::new(&image, c"entry"), |_| Ok(()))?
        .pause)
}

fn until_recording(bench: &Bench, pid: u32) -> Result<Duration> {
    let scratch = tempfile::tempdir()?;
    let mut wavetap = Command::new(&bench.wavetap);
    wavetap
        .args(["attach", &pid.to_string(), "-d"])
        .arg(scratch.path());
    let start = Instant::now();
    let mut wavetap = Child::spawn(wavetap);
    wavetap.wait_for_line("Press Enter to detach");
    let time = start.elapsed();
    wavetap.send_line("");
    wavetap.wait().assert_success();
    Ok(time)
}
