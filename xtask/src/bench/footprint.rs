//! What a recording takes beside the time of each call: memory, the recorder's core, and its start and end.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wavetap_devkit::target_dir;

use super::traced::{Held, Run, Tracer, Tracers, proc_field};
use super::{Bench, Spread};

/// The calls in one of the program's batches.
const BATCH: u64 = 1 << 15;
const FLAT_OUT: &str = "--runtime-trace --when-full=drop";
const SHORT_THREADS: u32 = 5000;
const IDLE: Duration = Duration::from_secs(1);

pub fn run(bench: &Bench, events: u64) -> Result<()> {
    let tracers = Tracers::new(bench);
    let mut untraced = tracers.start(Tracer::None, true)?;
    let faults = prepare(&mut untraced)?;
    let megabytes = peak_megabytes(untraced.pid)?;
    untraced.end();

    println!("\nOne thread calling flat out, with the recorder on one other core");
    println!(
        "{:8}{:>11}{:>10}{:>15}{:>13}{:>13}{:>11}",
        "", "Calls", "Dropped", "Recorder's ns", "Its peak MB", "Target's MB", "ms to end"
    );
    let modes = [
        ("record", Tracer::Record(FLAT_OUT)),
        ("attach", Tracer::Attach(FLAT_OUT)),
    ];
    for (name, tracer) in modes {
        for calls in [events, 10 * events] {
            let mut run = tracers.start(tracer, true)?;
            prepare(&mut run)?;
            let before = cpu_nanoseconds(run.recorder(), None)?;
            run.ask(&format!("calls {}", calls / BATCH))?;
            let each = (cpu_nanoseconds(run.recorder(), None)? - before) as f64 / calls as f64;
            let (own, added) = (
                peak_megabytes(run.recorder())?,
                peak_megabytes(run.pid)? - megabytes,
            );
            let (made, start) = (run.calls, Instant::now());
            run.detach();
            let detached = start.elapsed();
            let folder = run.end();
            let end = if name == "attach" {
                detached
            } else {
                start.elapsed()
            };
            let held = Held::of(folder.path())?;
            ensure!(
                held.calls + held.lost_calls == made,
                "calls were lost and not counted"
            );
            let (lost, end) = (held.lost, end.as_secs_f64() * 1e3);
            println!("{name:8}{calls:11}{lost:10}{each:15.1}{own:13.1}{added:13.1}{end:11.1}");
        }
    }

    println!(
        "\n{:8}{:>22}{:>26}{:>30}",
        "", "Page faults added", "MB after short threads", "Idle: agent, recorder (us/s)"
    );
    for (name, tracer) in [
        ("record", Tracer::Record("--runtime-trace")),
        ("attach", Tracer::Attach("--runtime-trace")),
    ] {
        let mut run = tracers.start(tracer, true)?;
        let faults = prepare(&mut run)? - faults;
        run.ask(&format!("threads {SHORT_THREADS}"))?;
        let added = peak_megabytes(run.pid)? - megabytes;
        let [agent, recorder] = idle_microseconds(&run)?;
        run.finish()?;
        println!(
            "{name:8}{faults:22}{added:26.1}{:>30}",
            format!("{agent:.0}, {recorder:.0}")
        );
    }
    start_and_end(bench, &tracers)
}

/// Starts the GPU, and gives the page faults of a new thread's first calls.
fn prepare(run: &mut Run) -> Result<f64> {
    run.ask("launches 1")?;
    run.ask("faults 0")
}

fn start_and_end(bench: &Bench, tracers: &Tracers) -> Result<()> {
    let folder = tempfile::tempdir_in(target_dir())?;
    let input = folder.path().join("input");
    fs::write(&input, "kernel 1\n")?;
    let milliseconds = |tracer| {
        let mut command = tracers.command(tracer, &folder.path().join("trace"), None)?;
        let start = Instant::now();
        let output = command.stdin(fs::File::open(&input)?).output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let rounds = (0..bench.rounds * 5).map(|_| {
        Ok([
            milliseconds(Tracer::None)?,
            milliseconds(Tracer::Record(""))?,
        ])
    });
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    let spread = |of: fn(&[f64; 2]) -> f64| Spread::of(rounds.iter().map(of));
    println!("\nA program that runs one kernel, from start to end");
    println!("{:18}{:30}", "Untraced, ms", spread(|[plain, _]| *plain));
    println!(
        "{:18}{:30}",
        "Added, ms",
        spread(|[plain, traced]| traced - plain)
    );
    println!(
        "{:18}{:30.3}",
        "Times untraced",
        spread(|[plain, traced]| traced / plain)
    );
    Ok(())
}

/// The CPU time that the agent's thread and the recorder take in a second, once they have settled.
fn idle_microseconds(run: &Run) -> Result<[f64; 2]> {
    let read = || {
        Ok::<_, anyhow::Error>([
            cpu_nanoseconds(run.pid, Some("wavetap-agent"))?,
            cpu_nanoseconds(run.recorder(), None)?,
        ])
    };
    std::thread::sleep(IDLE + IDLE / 2);
    let before = read()?;
    std::thread::sleep(IDLE);
    let after = read()?;
    Ok([0, 1].map(|index| (after[index] - before[index]) as f64 / 1e3 / IDLE.as_secs_f64()))
}

/// Of a process's threads, or of those with one name.
fn cpu_nanoseconds(pid: u32, name: Option<&str>) -> Result<u64> {
    let mut sum = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = thread?.path();
        let own_name = fs::read_to_string(thread.join("comm"))?;
        if name.is_none_or(|name| own_name.trim_end() == name) {
            let times = fs::read_to_string(thread.join("schedstat"))?;
            sum += times
                .split(' ')
                .next()
                .context("no times")?
                .parse::<u64>()?;
        }
    }
    Ok(sum)
}

fn peak_megabytes(pid: u32) -> Result<f64> {
    Ok(proc_field(&format!("{pid}/status"), "VmHWM")?.parse::<f64>()? * 1024.0 / 1e6)
}
