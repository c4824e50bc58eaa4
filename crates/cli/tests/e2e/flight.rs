//! `--keep-last` and its triggers, on real programs.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use wavetap_devkit::{Toolchain, Version, run};
use wavetap_trace::{Dispatch, Reader, Record, Timing};

use crate::job::*;
use crate::loaded::Loaded;
use crate::markers::with_roctx;
use crate::report::report;

/// Waits until the snapshot is whole.
pub fn snapshot(path: &Path) -> Loaded {
    let has_end = || {
        let mut records = Reader::open(path).into_iter().flatten();
        records.any(|record| matches!(record, Ok(Record::End(_))))
    };
    until("the snapshot is written", has_end);
    Loaded::cut(path)
}

fn nth(job: &Job, number: usize) -> Loaded {
    snapshot(&job.out().file(&format!("-snapshot-{number}.wavetap")))
}

/// Its notes, without those that an old ROCm brings.
fn triggers(trace: &Loaded) -> Vec<&str> {
    let is_recent = Toolchain::get().version() >= Version(6, 1);
    let notes = trace.notes.iter().map(String::as_str);
    Vec::from_iter(notes.filter(|note| is_recent || note.starts_with("triggered: ")))
}

fn unfinished(trace: &Loaded) -> Vec<String> {
    let name = |d: &Dispatch| {
        trace
            .definitions
            .kernel_name(d.origin.process, d.kernel)
            .into()
    };
    let dispatches = trace.dispatches.iter();
    Vec::from_iter(
        dispatches
            .filter(|d| d.timing == Timing::Unfinished)
            .map(name),
    )
}

fn left_out(trace: &Loaded) -> usize {
    let count = |note: &String| {
        let rest = note.strip_prefix("this is the end of a longer recording: ")?;
        rest.split(' ').next()?.parse().ok()
    };
    trace.notes.iter().find_map(count).unwrap_or(0)
}

fn marked(mode: Mode, options: &str) -> Job {
    let program = with_roctx(&program_source("marked.hip"), &["-lhsa-runtime64"]);
    Job::of(&program, mode, &Vec::from_iter(options.split(' ')))
}

#[test]
fn only_the_last_work_is_kept_under_names_from_before_it() {
    for mode in modes() {
        let mut job = marked(
            mode,
            "--keep-last 300ms --clock=system --kernel-trace --marker-trace -f csv pftrace json rocpd",
        );
        job.run("push all; launch 50; wait");
        sleep(Duration::from_millis(1300));
        job.run("launch 1; wait; pop");
        let (trace, out) = job.finish_and_keep();
        // A busy machine can hold the pop up for a whole window.
        let kernels = trace.dispatches.len();
        assert_eq!(trace.kernels().get("count"), (kernels > 0).then_some(&1));
        assert_eq!(trace.span_names(), ["all"]);
        let start_up = usize::from(mode == Mode::Launched);
        assert_eq!(left_out(&trace) + kernels, 51 + start_up);
        let (start, end) = (
            trace.definitions.recording().unwrap().start,
            trace.end.unwrap(),
        );
        assert_eq!(trace.spans[0].call.end - start, 300_000_000);
        assert_eq!(report(&out.file(".wavetap"), &[])["wall_ns"], end - start);
    }
}

#[test]
fn a_signal_saves_what_is_running_and_the_recording_loses_nothing_by_it() {
    for mode in modes() {
        let mut job = marked(mode, "--keep-last 1h --kernel-rename");
        job.run("launch 5; wait; push stuck; block");
        signal(job.recorder(), Signal::SIGUSR1);
        let saved = nth(&job, 1);
        assert_eq!(triggers(&saved), ["triggered: SIGUSR1"]);
        assert_eq!(
            saved.kernels(),
            [("count".into(), 5), ("stuck".into(), 1)].into()
        );
        assert!(unfinished(&saved).contains(&"stuck".into()));
        let open = saved.ranges.last().unwrap();
        assert_eq!((&*open.name, open.call.unfinished), ("stuck", true));

        job.run("pop; launch 2; wait");
        let (trace, out) = job.finish_and_keep();
        assert_eq!(
            trace.kernels(),
            [("count".into(), 7), ("stuck".into(), 1)].into()
        );
        assert_eq!((unfinished(&trace).len(), left_out(&trace)), (0, 0));
        assert!(trace.spans.iter().all(|span| !span.call.unfinished));

        // A query of the folder keeps the two traces apart, though they are of one process.
        let sql = "SELECT path LIKE '%-snapshot-1.wavetap' AS saved, count(*) AS kernels \
                   FROM kernels JOIN traces USING (guid) GROUP BY path ORDER BY 1";
        let mut query = wavetap();
        query.args(["query", "-f", "json"]);
        query.arg(out.file(".wavetap").parent().unwrap());
        let rows = run(query.arg(sql)).assert_success().stdout;
        let [last, first] = [&trace, &saved].map(|trace| trace.dispatches.len());
        assert_eq!(
            serde_json::from_str::<Value>(&rows).unwrap(),
            json!([{"saved": 0, "kernels": last}, {"saved": 1, "kernels": first}])
        );
    }
}

#[test]
fn a_slow_kernel_and_a_slow_range_each_trigger_a_snapshot() {
    for (trigger, cause) in [
        (
            "--trigger-kernel spin=1us --trigger-range 1h",
            "triggered: kernel spin took ",
        ),
        (
            "--trigger-range s*ep=50ms --trigger-kernel 1h",
            "triggered: range step took ",
        ),
    ] {
        let mut job = marked(Mode::Launched, &format!("--keep-last 1h {trigger}"));
        job.run("push other; launch 3; wait; sleep-ms 60; pop");
        job.run("push step; block; sleep-ms 60; wait; pop");
        let saved = nth(&job, 1);
        assert!(
            matches!(triggers(&saved)[..], [note] if note.starts_with(cause) && !note.contains(';')),
            "{:?}",
            saved.notes
        );
        assert_eq!(
            saved.kernels(),
            [("count".into(), 3), ("spin".into(), 1)].into()
        );
        job.finish();
    }
}

#[test]
fn a_hang_triggers_a_snapshot_that_names_what_hangs() {
    let mut job = marked(
        Mode::Launched,
        "--keep-last 1ms --trigger-stall 400ms --max-snapshots 99",
    );
    // A busy machine stalls by itself too, so other snapshots may come first.
    job.run("block; launch 1");
    let mut numbers = 1..;
    let saved = loop {
        let saved = nth(&job, numbers.next().unwrap());
        if unfinished(&saved) == ["spin", "count"] {
            break saved;
        }
        job.run("wait; launch 1; wait; block; launch 1");
    };
    assert!(triggers(&saved)[0].starts_with("triggered: no kernel or copy finished for "));
    job.run("wait");
    job.finish();
}

#[test]
fn a_crash_writes_the_window_and_a_workers_crash_a_snapshot() {
    let options = ["--keep-last", "1h", "--kernel-trace"];
    for mode in modes() {
        let (status, trace) = Job::start(mode, &options).end_with("launch-and-die 7");
        assert_eq!((status.signal(), trace.dispatches.len()), (Some(9), 7));
    }

    // This parent never waits for its child, so any kernel can tell how that ended.
    let out = Out::new();
    let mut command = out.command("record", &options);
    command.arg(format!("--virtual-gpu={}", Toolchain::get().arch()));
    command.args([
        "--",
        "sh",
        "-c",
        "echo launch-and-die 7 | \"$0\" & exec cat",
    ]);
    let mut parent = Program::start(command.arg(workload()));
    let saved = snapshot(&out.file("-snapshot-1.wavetap"));
    let cause = format!("triggered: process {} was killed by SIGKILL", parent.pid);
    assert_eq!(
        (triggers(&saved), saved.dispatches.len()),
        (vec![&*cause], 7)
    );
    parent.child.close_stdin();
    parent.child.wait().assert_success();
    let as_ranks = run(wavetap().arg("report").arg(out.0.path()));
    assert!(as_ranks.stderr.contains("are of one recording"));
}

#[test]
fn options_that_cannot_work_are_refused() {
    for (options, cause) in [
        ("--trigger-stall 1s", "--keep-last"),
        ("--keep-last 0", "more than 0"),
        ("--keep-last soon", "not a time"),
        ("--keep-last 1s --keep-at-most 12", "not a size"),
        ("--keep-last 1s --trigger-kernel gemm", "not a time"),
        (
            "--keep-last 1s --trigger-kernel 1s --hip-trace",
            "add --kernel-trace",
        ),
        (
            "--keep-last 1s --trigger-range 1s --kernel-trace",
            "add --marker-trace",
        ),
        ("--keep-last 1s --trigger-stall 1s --range a", "each pause"),
    ] {
        let finished = run(Out::new().record(&Vec::from_iter(options.split(' ')), "true"));
        assert_eq!(finished.status.code(), Some(2), "{options}");
        assert!(finished.stderr.contains(cause), "{options}");
    }
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_the_flight_recorders_memory_is_flat() {
    const PHASE: Duration = Duration::from_secs(20);
    let mut job = Job::start(Mode::Launched, &["--keep-last", "2s"]);
    let (status, mut calls) = (format!("/proc/{}/status", job.recorder()), 0);
    let peaks = [1, 2, 3].map(|number| {
        let (start, mut peak) = (std::time::Instant::now(), 0);
        while start.elapsed() < PHASE {
            for command in [
                "calls 100000",
                "launch 100",
                "calls-on-short-threads 20 1",
                "fork 2 1",
            ] {
                job.run(command);
            }
            calls += 100_022;
            let status = std::fs::read_to_string(&status).unwrap();
            let own = status
                .lines()
                .find_map(|line| line.strip_prefix("RssAnon:"))
                .unwrap();
            peak = peak.max(own.trim_end_matches("kB").trim().parse::<u64>().unwrap());
        }
        signal(job.recorder(), Signal::SIGUSR1);
        nth(&job, number);
        peak
    });
    wavetap_devkit::say(format_args!(
        "{calls} calls; the peaks of three phases: {peaks:?} KiB"
    ));
    // The first snapshot's thread brings an arena of its own.
    assert!(peaks[2] < peaks[1] + peaks[1] / 10 + 2048, "{peaks:?}");
    let (_, trace) = job.end_with("launch-and-die 1");
    assert!(trace.lost.is_empty() && left_out(&trace) > calls * 3 / 4);
    assert_eq!(
        Vec::from_iter(trace.kernels().into_keys()),
        ["count(unsigned int*)"]
    );
}
