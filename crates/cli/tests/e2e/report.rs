//! `wavetap report` and `diff` on real recordings, against sums worked out here from the same trace.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde_json::Value;
use wavetap_devkit::{OpenMp, Toolchain, run, workspace_root};
use wavetap_trace::Origin;

use crate::job::{Job, Mode, Out, Program, hip_program, program_source, wavetap};
use crate::loaded::{Loaded, timed};
use crate::markers::with_roctx;

pub fn report(trace: &Path, options: &[&str]) -> Value {
    let finished = run(wavetap()
        .args(["report", "--json"])
        .args(options)
        .arg(trace));
    serde_json::from_str(&finished.assert_success().stdout).unwrap()
}

/// One number from each object of a list, by the object's `name`.
fn column(list: &Value, key: &str) -> BTreeMap<String, u64> {
    let pair = |row: &Value| {
        (
            row["name"].as_str().unwrap().into(),
            row[key].as_u64().unwrap(),
        )
    };
    list.as_array().unwrap().iter().map(pair).collect()
}

/// A kernel, or a copy of so many bytes.
struct Piece {
    times: Range<u64>,
    origin: Origin,
    bytes: Option<u64>,
    /// The idle time that it ended, and how far it reached beyond all before it.
    idle: Range<u64>,
    added: u64,
}

fn length(times: &Range<u64>) -> u64 {
    times.end.saturating_sub(times.start)
}

/// The work of a trace with one GPU, in order of its starts.
fn pieces(trace: &Loaded) -> Vec<Piece> {
    let copies = trace.copies.iter();
    let mut work = Vec::from_iter(copies.map(|c| (timed(c.timing), c.origin, Some(c.bytes))));
    let is_copy = |id| trace.copies.iter().any(|copy| copy.dispatch == id);
    let kernels = trace.dispatches.iter().filter(|kernel| !is_copy(kernel.id));
    work.extend(kernels.map(|kernel| (timed(kernel.timing), kernel.origin, None)));
    work.sort_by_key(|(times, ..)| times.start);
    let piece = |(index, (times, origin, bytes)): (usize, &(Range<u64>, Origin, Option<u64>))| {
        let ends = work[..index].iter().map(|(times, ..)| times.end);
        let before = ends.max().unwrap_or(times.start);
        Piece {
            times: times.clone(),
            origin: *origin,
            bytes: *bytes,
            idle: before.min(times.start)..times.start,
            added: length(&(before.max(times.start)..times.end)),
        }
    };
    work.iter().enumerate().map(piece).collect()
}

/// What the planted problem cost, by the rules in `docs/reports.md` and what the example does.
fn cost_of(pitfall: &str, trace: &Loaded) -> u64 {
    const SHORT: u64 = 500_000;
    let own = || {
        let name = |d: &&wavetap_trace::Dispatch| {
            trace.definitions.kernel_name(d.origin.process, d.kernel)
        };
        trace
            .dispatches
            .iter()
            .filter(move |d| name(d).starts_with("update"))
    };
    let pieces = pieces(trace);
    let kernels = || pieces.iter().filter(|piece| piece.bytes.is_none());
    match pitfall {
        // The first kernel follows a blocking copy.
        "launches" => (kernels().skip(1))
            .filter(|k| length(&k.idle).max(length(&k.times)) <= SHORT)
            .filter(|k| k.origin.submitted + 20_000 >= k.idle.start)
            .map(|k| length(&k.idle))
            .sum(),
        "synchronization" => (kernels()
            .skip(1)
            .zip(trace.calls_of("hipDeviceSynchronize")))
        .filter(|(k, wait)| k.origin.submitted - wait.end <= SHORT && wait.end > k.idle.start)
        .map(|(k, _)| length(&k.idle))
        .sum(),
        "small-copies" | "pageable" => (pieces.iter())
            .map(|copy| {
                copy.added
                    + Some(length(&copy.idle))
                        .filter(|&idle| idle <= SHORT)
                        .unwrap_or(0)
            })
            .sum(),
        "allocation" => {
            // The runtime allocates for itself too, within other calls.
            let calls = [trace.calls_of("hipMalloc"), trace.calls_of("hipFree")].concat();
            let mut times = Vec::from_iter(calls.iter().map(|call| call.start..call.end));
            for record in &trace.others {
                if let wavetap_trace::Record::Allocation(memory) = record
                    && !calls
                        .iter()
                        .any(|call| call.correlation == memory.origin.correlation)
                {
                    times.push(memory.origin.submitted..memory.end);
                }
            }
            let overlap =
                |a: &Range<u64>, b: &Range<u64>| length(&(a.start.max(b.start)..a.end.min(b.end)));
            let in_gap = |piece: &Piece| {
                let earlier = times
                    .iter()
                    .filter(|call| call.start <= piece.origin.submitted);
                earlier.map(|call| overlap(&piece.idle, call)).sum::<u64>()
            };
            pieces.iter().map(in_gap).sum()
        }
        "scratch" => kernels().map(|k| k.added).sum(),
        // One of the virtual GPU's four compute units has work.
        "workgroups" => kernels().map(|k| length(&k.times) * 3 / 4).sum(),
        _ => {
            let mut by_gpu = BTreeMap::<_, u64>::new();
            own().for_each(|d| *by_gpu.entry(d.agent).or_default() += length(&timed(d.timing)));
            let times = Vec::from_iter(by_gpu.into_values());
            times[0].abs_diff(times[1])
        }
    }
}

/// A busy machine can stall the virtual GPU for longer than a whole example takes, which truly
/// changes where its time went. So a run may be repeated, but no finding may have a wrong cost.
#[test]
fn each_pitfall_is_found_at_its_cost_and_not_once_mended() {
    const ATTEMPTS: usize = 60;
    let program = hip_program(workspace_root().join("examples/pitfalls.hip"));
    let record = |arguments: &[&str]| {
        let out = Out::new();
        let mut command = out.command("record", &[]);
        command.args([
            "--",
            env!("CARGO_BIN_EXE_wavetap"),
            "sim",
            "--gpus",
            "2",
            "--gpu",
        ]);
        command.args([Toolchain::get().arch(), "--"]).arg(&program);
        run(command.args(arguments)).assert_success();
        let findings = report(&out.file(".wavetap"), &[])["findings"].take();
        println!("{arguments:?}: {findings:#}");
        (out, findings.as_array().unwrap().clone())
    };
    for (pitfall, kind) in [
        ("launches", "launch_bound"),
        ("synchronization", "needless_synchronization"),
        ("small-copies", "small_copies"),
        ("pageable", "pageable_copies"),
        ("allocation", "allocation_in_loop"),
        ("scratch", "scratch_spills"),
        ("workgroups", "too_few_workgroups"),
        ("lagging", "gpu_lagging"),
    ] {
        let found = (0..ATTEMPTS).find_map(|_| {
            let (out, findings) = record(&[pitfall]);
            let finding = findings
                .into_iter()
                .find(|finding| finding["kind"] == kind)?;
            Some((finding["cost_ns"].as_u64().unwrap(), out.load()))
        });
        let (cost, trace) = found.unwrap_or_else(|| panic!("{kind} was never found"));
        assert_eq!(cost, cost_of(pitfall, &trace), "{kind}");
        let silent = (0..ATTEMPTS).any(|_| record(&[pitfall, "mended"]).1.is_empty());
        assert!(silent, "mended, {pitfall} still has a finding");
    }
}

#[test]
fn steps_enqueued_far_ahead_of_the_gpu_get_the_time_of_their_own_kernels() {
    let program = with_roctx(&program_source("marked.hip"), &["-lhsa-runtime64"]);
    let mut job = Job::of(&program, Mode::Launched, &["-f", "json"]);
    let steps = String::from_iter((1..=10).map(|n| format!("push step {n}; launch {n}; pop;")));
    job.run(&format!("block; push all; {steps} pop; wait"));
    let (trace, out) = job.finish_and_keep();
    let mut times = BTreeMap::from([("start-up".to_owned(), 0)]);
    for kernel in trace.dispatches.iter().filter(|d| d.origin.span != 0) {
        for name in [trace.span_name(kernel.origin.span), "all"] {
            *times.entry(name.into()).or_default() += length(&timed(kernel.timing));
        }
    }
    // The same must come of an import, which does not say which range a kernel is in.
    for file in [".wavetap", "_results.json"] {
        let ranges = report(&out.file(file), &[])["ranges"].take();
        assert_eq!(column(&ranges, "kernel_ns"), times, "{file}");
        let counts = column(&ranges, "kernels");
        assert_eq!(
            (counts["step 1"], counts["step 7"], counts["all"]),
            (1, 7, 55)
        );
        let kernels = report(&out.file(file), &["--range", "step 1*"])["kernels"].take();
        assert_eq!(column(&kernels, "calls"), [("count".into(), 1 + 10)].into());
    }
}

#[test]
fn a_known_schedule_with_graphs_gives_its_idle_time() {
    const PAUSE: u64 = 150_000_000;
    let mut job = Job::start(Mode::Launched, &[]);
    job.run("capture 16");
    let mut replays = Vec::new();
    for _ in 0..3 {
        replays.push(job.run("replay 4"));
        std::thread::sleep(std::time::Duration::from_nanos(PAUSE));
    }
    let (trace, out) = job.finish_and_keep();
    let (pieces, origin) = (pieces(&trace), trace.definitions.recording().unwrap().start);
    let whole = report(&out.file(".wavetap"), &[]);
    let (gpu, wall) = (&whole["gpus"][0], trace.end.unwrap() - origin);
    assert_eq!(whole["wall_ns"], wall);
    assert_eq!(
        gpu["idle_ns"],
        wall - pieces.iter().map(|piece| piece.added).sum::<u64>()
    );
    assert_eq!(
        gpu["idle_between_ns"],
        pieces.iter().map(|piece| length(&piece.idle)).sum::<u64>()
    );

    // By the program's own clock, the pauses lie between the replays.
    for pair in replays.windows(2) {
        let around = |gap: &&Value| {
            let start = origin + gap["start_ns"].as_u64().unwrap();
            start < pair[0].end && start + gap["duration_ns"].as_u64().unwrap() > pair[1].start
        };
        let gap = whole["gaps"]
            .as_array()
            .unwrap()
            .iter()
            .find(around)
            .unwrap();
        assert!(gap["outside_calls_ns"].as_u64().unwrap() >= PAUSE, "{gap}");
    }
    let [from, to] =
        [replays[1].start, replays[2].start].map(|time| format!("{}ns", time - origin));
    let part = report(&out.file(".wavetap"), &["--from", &from, "--to", &to]);
    assert_eq!(part["wall_ns"], replays[2].start - replays[1].start);
    assert_eq!(part["kernels"][0]["calls"], 4 * 16);
}

#[test]
fn a_target_construct_gets_the_time_of_its_kernels_and_copies() {
    let (toolchain, out) = (Toolchain::get(), Out::new());
    let program =
        toolchain.openmp_program(program_source("openmp.c"), OpenMp::Offload, &["-DOFFLOAD"]);
    let mut program = Program::start(
        out.record(&[], program)
            .envs(toolchain.offload_environment()),
    );
    program.run("target 3");
    program.run("nowait");
    program.pass();
    let (trace, mut times) = (out.load(), BTreeMap::<String, u64>::new());
    for piece in pieces(&trace) {
        let mut spans = trace.spans.iter();
        if let Some(span) = spans.find(|span| span.call.correlation == piece.origin.correlation) {
            let name = trace.definitions.span_name(span.call.function, &span.name);
            *times.entry(name.into()).or_default() += length(&piece.times);
        }
    }
    let mut reported = column(&report(&out.file(".wavetap"), &[])["ranges"], "gpu_ns");
    reported.retain(|name, _| name.starts_with("omp_target "));
    assert_eq!((reported.len(), reported), (2, times));
}

#[test]
fn bad_files_and_options_are_refused_and_the_good_files_reported() {
    let folder = tempfile::tempdir().unwrap();
    let rows = |time: u64| {
        let row = |n: u64| format!("scale,{},{}\n", n * 10_000, n * 10_000 + time + n % 3);
        String::from("Kernel_Name,Start_Timestamp,End_Timestamp\n")
            + &String::from_iter((1..50).map(row))
    };
    for (name, text) in [
        ("a", rows(1000)),
        ("b", rows(1080)),
        ("c", rows(9).replace("scale", "other")),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let attempt = |line: &str| run(wavetap().args(line.split(' ')).current_dir(&folder));
    let several = attempt("report a none b");
    assert_eq!(
        (
            several.status.code(),
            several.stdout.matches("Trace ").count()
        ),
        (Some(1), 2)
    );
    assert!(several.stderr.contains("\"none\"") && !several.stdout.contains("Process"));
    assert_eq!(
        attempt("report --json a b")
            .assert_success()
            .stdout
            .lines()
            .count(),
        2
    );
    for (line, status, cause) in [
        (
            "report a --kernel blur",
            1,
            "no kernel that ran has \"blur\"",
        ),
        ("report a --range step", 1, "no range named \"step\""),
        ("report a --gpu 3", 1, "no GPU 3"),
        ("report a --process 7", 1, "no process 7"),
        (
            "report a --from 1h",
            1,
            "the recording ends after 0.000481 s",
        ),
        ("report a --from soon", 2, "not a time"),
        ("report a --from 2s --to 1500ms", 2, "later than --from"),
        ("report a --json --top 3", 2, "cannot be used with"),
        ("report a --html page", 0, "Wrote page"),
        ("report b --html page --kernel scale", 0, "Wrote page"),
        ("report --html a b", 1, "will not replace \"a\""),
        ("report a b --html page", 2, "takes one trace"),
        ("report a --html none/page", 1, "cannot write"),
        ("report a --html page --json", 2, "cannot be used with"),
        ("diff a b", 0, ""),
        ("diff a b --fail-above 10%", 0, ""),
        ("diff b a --fail-above 5%", 0, ""),
        (
            "diff a b --fail-above 5%",
            1,
            "2 rows are slower by more than 5%",
        ),
        ("diff a c --fail-above 5%", 1, "nothing in common"),
        ("diff a b --fail-above 0.05", 2, "as in 5%"),
    ] {
        let finished = attempt(line);
        assert_eq!(finished.status.code(), Some(status), "{line}");
        assert!(
            finished.stderr.contains(cause),
            "{line}: {}",
            finished.stderr
        );
    }
}
