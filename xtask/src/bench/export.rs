//! The memory and CPU time of each export of a made-up trace, and of one a tenth as long.
//!
//! It fails if an export takes 200 MB, or if ten times the events take over 15 times the user time.
//! The kernel's time is shown apart, since it follows the state of the page cache.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wavetap_devkit::{system_program, target_dir};
use wavetap_trace::*;

use super::{Bench, Spread};

const QUERY: &str = "SELECT name, count(*), sum(duration) FROM regions GROUP BY name";
const CASES: [&str; 9] = [
    "csv", "pftrace", "chrome", "json", "rocpd", "otf2", "parquet", "rocprof", "query",
];
const MAX_MEGABYTES: f64 = 200.0;
const MAX_GROWTH: f64 = 15.0;
/// The shorter trace is exported this often, and the longer once.
const SHORT_RUNS: usize = 3;
/// In a step of the made-up program.
const EVENTS_PER_STEP: u64 = 10;

pub fn run(bench: &Bench, events: u64) -> Result<()> {
    system_program("otf2-print", "otf2-tools");
    // Not the system's temporary folder, which is often memory.
    let folder = tempfile::tempdir_in(target_dir())?;
    let [short, long] = ["short", "long"].map(|name| folder.path().join(name));
    make_trace(&short, events / 10)?;
    make_trace(&long, events)?;
    println!("\nExports of {events} events");
    println!(
        "{:10}{:>14}{:>15}{:>16}{:>15}{:>10}",
        "", "User seconds", "Times a tenth", "With the kernel", "Times a tenth", "Peak MB"
    );
    let mut failed = Vec::new();
    for case in CASES {
        let tenths = (0..SHORT_RUNS).map(|_| measure(bench, case, &short));
        let tenths = tenths.collect::<Result<Vec<_>>>()?;
        let Usage {
            user,
            seconds,
            megabytes,
        } = measure(bench, case, &long)?;
        let growth = user / Spread::of(tenths.iter().map(|tenth| tenth.user)).median;
        let in_all = seconds / Spread::of(tenths.iter().map(|tenth| tenth.seconds)).median;
        println!("{case:10}{user:14.1}{growth:15.1}{seconds:16.1}{in_all:15.1}{megabytes:10.0}");
        failed.extend((megabytes >= MAX_MEGABYTES || growth > MAX_GROWTH).then_some(case));
    }
    ensure!(failed.is_empty(), "over the limits: {}", failed.join(", "));
    Ok(())
}

fn measure(bench: &Bench, case: &str, trace: &Path) -> Result<Usage> {
    let mut command = Command::new(&bench.wavetap);
    match case {
        "query" => command.arg("query").arg(trace).arg(QUERY),
        "csv" | "json" => command
            .arg("export")
            .arg(trace)
            .args(["--stats", "-f", case]),
        _ => command.arg("export").arg(trace).args(["-f", case]),
    };
    usage(&command, tempfile::tempdir_in(target_dir())?.path())
}

pub struct Usage {
    /// CPU seconds without the kernel's, and with them.
    pub user: f64,
    pub seconds: f64,
    /// At the peak.
    pub megabytes: f64,
}

/// Runs a command in `folder`.
pub fn usage(command: &Command, folder: &Path) -> Result<Usage> {
    // GNU time reads the memory, but the shell's clock has a digit more.
    let script = r#"TIMEFORMAT='%3U %3S'; { time "$@" 2>&3; } 3>&2 2>seconds"#;
    let mut timed = Command::new("bash");
    timed
        .args(["-c", script, "bash"])
        .arg(system_program("time", "time"));
    timed
        .args(["-f", "%M", "-o", "memory"])
        .arg(command.get_program())
        .args(command.get_args());
    let output = timed
        .current_dir(folder)
        .env("TMPDIR", folder)
        .env("LC_NUMERIC", "C")
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {log}");
    let usage =
        fs::read_to_string(folder.join("seconds"))? + &fs::read_to_string(folder.join("memory"))?;
    let figures = usage.split_whitespace().map(str::parse);
    let figures = figures.collect::<Result<Vec<f64>, _>>()?;
    let [user, system, kibibytes] = figures.try_into().ok().context("time gave no figures")?;
    Ok(Usage {
        user,
        seconds: user + system,
        megabytes: kibibytes * 1024.0 / 1e6,
    })
}

/// Each step has five calls, two kernels, a copy, an allocation, and a range with a name of its own.
fn make_trace(path: &Path, events: u64) -> Result<()> {
    let mut writer = Writer::new(File::create(path)?);
    for (id, (domain, name)) in (0..).map(FunctionId).zip([
        (domain::HIP_RUNTIME, "hipLaunchKernel"),
        (domain::MARKER, "roctxThreadRangeA"),
    ]) {
        writer.write(&Record::Function(Function {
            id,
            domain: domain.into(),
            name: name.into(),
            parameters: Vec::new(),
        }))?;
    }
    writer.write(&Record::Kernel(Kernel {
        symbol: "_Z5scalePfi.kd".into(),
        ..Kernel::default()
    }))?;
    for step in 0..events / EVENTS_PER_STEP {
        let (tid, time, id) = (
            100 + step as u32 % 4,
            (1 << 46) + step * 50_000,
            step * 6 + 1,
        );
        let call = |index| Call {
            tid,
            correlation: id + index,
            start: time + index * 5000,
            end: time + index * 5000 + 3000,
            ..Call::default()
        };
        let origin = |index| Origin {
            tid,
            correlation: id + index,
            function: Some(FunctionId(0)),
            stream: tid - 99,
            submitted: call(index).start + 1000,
            ..Origin::default()
        };
        let timing = |index| Timing::Timed {
            start: call(index).end,
            end: call(index).end + 4000,
        };
        let dispatch = |index| {
            Record::Dispatch(Dispatch {
                origin: origin(index),
                timing: timing(index),
                id: step * 2 + index,
                queue: 1,
                ..Dispatch::default()
            })
        };
        let range = Call {
            function: FunctionId(1),
            end: time + 40_000,
            ..call(0)
        };
        let others = [
            dispatch(1),
            dispatch(2),
            Record::Copy(MemoryCopy {
                origin: origin(3),
                timing: timing(3),
                bytes: 4096,
                ..MemoryCopy::default()
            }),
            Record::Allocation(Allocation {
                origin: origin(4),
                end: call(4).end,
                operation: MemoryOperation::Allocate,
                agent: Some(AgentId(0)),
                bytes: 64,
                ..Allocation::default()
            }),
            Record::Span(Span {
                call: range,
                name: format!("step {step}"),
                shape: Shape::Nested,
                values: Vec::new(),
            }),
        ];
        for record in (1..=5).map(call).map(Record::Call).chain(others) {
            writer.write(&record)?;
        }
    }
    writer.finish()?;
    Ok(())
}
