//! CUDA, through a stand-in that plays back the calls and records that CUPTI made on a real card.
//! `xtask/tests/cuda/capture.py` is the program behind them, and so the source of what is expected.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use wavetap_devkit::{c_library, c_program, python_env};
use wavetap_trace::{Direction, MemoryOperation, Origin, Record};

use crate::job::{Attachment, Job, Mode, Program, can_attach, modes, program_source};
use crate::loaded::{Loaded, counts, timed};

const CAPTURES: [&str; 2] = ["h100-cupti-12.8.txt", "h100-cupti-13.0.txt"];

fn library(source: &str, file: &str, flags: &[&str]) -> PathBuf {
    let soname = format!("-Wl,-soname,{file}");
    let built = c_library(
        program_source("cuda").join(source),
        &[&[&*soname], flags].concat(),
    );
    // It is there already after an earlier run.
    let _ = std::fs::hard_link(&built, built.with_file_name(file));
    built.with_file_name(file)
}

/// Builds `source` against the stand-in for the driver, and any further `libraries`.
fn on_stand_ins(source: &str, flags: &[&str], libraries: &[PathBuf], capture: &str) -> Command {
    let driver = library("driver_stand_in.c", "libcuda.so.1", &["-pthread", "-ldl"]);
    let linked = driver.to_str().unwrap();
    let cupti = library(
        "cupti_stand_in.c",
        "libcupti.so.13",
        &["-Wl,--no-as-needed", linked],
    );
    let mut flags = flags.to_vec();
    flags.extend(libraries.iter().map(|file| file.to_str().unwrap()));
    flags.extend([linked, "-ldl"]);
    let mut command = Command::new(c_program(program_source("cuda").join(source), &flags));
    let files = [&driver, &cupti].into_iter().chain(libraries);
    let folders = std::env::join_paths(files.map(|file| file.parent().unwrap()));
    command
        .env("LD_LIBRARY_PATH", folders.unwrap())
        .env("CAPTURE", program_source("cuda").join(capture));
    command
}

fn program(capture: &str) -> Command {
    let nvtx = python_env(&["nvidia-nvtx==13.0.85"]).packages();
    let headers = format!("-isystem{}/nvidia/cu13/include", nvtx.display());
    on_stand_ins("program.c", &[&headers], &[], capture)
}

fn start(mode: Mode, options: &[&str]) -> Job {
    Job::after(program(CAPTURES[1]), mode, options, |_| {})
}

#[track_caller]
fn assert_noted(trace: &Loaded, text: &str) {
    let noted = trace.notes.iter().filter(|note| note.contains(text));
    assert_eq!(noted.count(), 1, "{text:?} in {:?}", trace.notes);
}

#[test]
fn captured_records_become_the_work_that_the_program_gave() {
    for (mode, capture) in modes().flat_map(|mode| CAPTURES.map(|capture| (mode, capture))) {
        let mut job = Job::after(program(capture), mode, &[], |_| {});
        let pid = job.program.pid;
        job.run("play");
        let trace = job.finish();
        trace.assert_complete();
        let origin = |origin: Origin| {
            let call = trace
                .calls
                .iter()
                .find(|call| call.correlation == origin.correlation);
            assert_eq!(
                (origin.tid, origin.function),
                (pid, Some(call.unwrap().function))
            );
            let function = trace.definitions.function_name(origin.function.unwrap());
            format!(
                "{function} stream {} node {}.{}",
                origin.stream, origin.graph, origin.node
            )
        };

        let kernels = trace.dispatches.iter().map(|it| {
            let kernel = trace
                .definitions
                .kernel(it.origin.process, it.kernel)
                .unwrap();
            let ran = timed(it.timing);
            let whole_milliseconds = (ran.end - ran.start) / 1_000_000;
            let (name, origin) = (&kernel.symbol, origin(it.origin));
            format!(
                "{name} {:?} {:?} {} B {whole_milliseconds} ms {origin}",
                it.grid, it.workgroup, it.lds
            )
        });
        let replay = [
            "_Z4idlev [448, 1, 1] [64, 1, 1] 0 B 0 ms cuGraphLaunch stream 1 node 1.2",
            "wait_1ms [1, 1, 1] [1, 1, 1] 0 B 1 ms cuGraphLaunch stream 1 node 1.3",
        ];
        let launched = [
            "_Z4idlev [16, 12, 8] [8, 4, 2] 512 B 0 ms cuLaunchKernel stream 0 node 0.0",
            "wait_1ms [32, 1, 1] [32, 1, 1] 0 B 1 ms cuLaunchKernel stream 1 node 0.0",
        ];
        assert_eq!(Vec::from_iter(kernels), [launched, replay, replay].concat());

        let copies = trace
            .copies
            .iter()
            .map(|it| (it.direction, it.bytes, origin(it.origin)));
        let expected = [
            (
                Direction::HostToDevice,
                4096,
                "cuMemcpyHtoD stream 0 node 0.0",
            ),
            (Direction::Fill, 1000, "cuMemsetD8 stream 0 node 0.0"),
            (
                Direction::DeviceToDevice,
                2048,
                "cuMemcpyDtoD stream 0 node 0.0",
            ),
            (
                Direction::DeviceToHost,
                24,
                "cuMemcpyDtoH stream 0 node 0.0",
            ),
            (Direction::Fill, 96, "cuGraphLaunch stream 1 node 1.1"),
            (Direction::Fill, 96, "cuGraphLaunch stream 1 node 1.1"),
        ];
        assert_eq!(
            Vec::from_iter(copies),
            expected.map(|(way, bytes, call)| (way, bytes, call.into()))
        );

        let memory = trace.others.iter().filter_map(|record| match record {
            Record::Allocation(it) => Some((it.operation, it.bytes, origin(it.origin))),
            _ => None,
        });
        let expected = [
            (MemoryOperation::Allocate, "cuMemAlloc"),
            (MemoryOperation::Free, "cuMemFree"),
        ];
        let expected =
            expected.map(|(what, call)| (what, 1 << 20, format!("{call} stream 0 node 0.0")));
        assert_eq!(Vec::from_iter(memory), expected);

        let first = trace.dispatches[0];
        let gpu = trace
            .definitions
            .agent(first.origin.process, first.agent)
            .unwrap();
        assert_eq!(
            (&*gpu.name, &*gpu.vendor, gpu.properties["cu_count"]),
            ("sm_90", "NVIDIA", 132)
        );
        assert_eq!(
            (trace.calls.len(), &*trace.domains()),
            (11, &["cuda-driver"][..])
        );
    }
}

#[test]
fn nvtx_ranges_are_recorded_and_choose_and_name_kernels() {
    for mode in modes() {
        let options = [
            "--kernel-trace",
            "--marker-trace",
            "--kernel-rename",
            "--range",
            "step",
        ];
        // A first call with no tool has NVTX clear its table, before an attach.
        let mut job = Job::after(program(CAPTURES[1]), mode, &options, |program| {
            _ = program.run("push early; pop")
        });
        job.run("push step; ranges; push inner; play; pop; pop; push late; pop");
        let trace = job.finish();
        trace.assert_complete();
        assert_eq!(
            trace.span_names(),
            ["step", "wide é", "started", "registered", "inner"]
        );
        assert_eq!(
            (trace.kernels(), trace.copies.len()),
            (counts([("inner", 6)]), 0)
        );
        let inner = trace.ranges[4].call.correlation;
        assert!(trace.dispatches.iter().all(|it| it.origin.span == inner));

        let mut job = start(mode, &options);
        job.run("play");
        assert_eq!(job.finish().kernels(), counts([]));
    }
}

#[test]
fn cupti_is_finalized_by_the_programs_next_wait_and_starts_again() {
    if !can_attach() {
        return;
    }
    let mut program = Program::start(program(CAPTURES[1]));
    // The second attach finds CUPTI still in, and the third starts it anew.
    for after in [
        "finalized 0",
        "finalized 0; wait; finalized 1",
        "wait; finalized 2",
    ] {
        let attachment = Attachment::to(program.pid, &[]);
        program.run("play");
        assert_eq!(
            attachment.detach().kernels(),
            counts([("idle()", 3), ("wait_1ms", 3)])
        );
        program.run(after);
    }
    program.pass();
}

#[test]
fn cupti_is_not_started_while_a_graph_is_destroyed() {
    if !can_attach() {
        return;
    }
    let runtime = [library("runtime_stand_in.c", "libcudart.so.13", &[])];
    let command = on_stand_ins("destroyer.c", &["-pthread"], &runtime, CAPTURES[1]);
    let mut program = Program::start(command);
    for turn in 1..=3 {
        Attachment::to(program.pid, &[]).detach().assert_complete();
        program.run(&format!("spared; wait; finalized {turn}"));
    }
    program.pass();
}

#[test]
fn a_profiler_of_the_programs_own_comes_first() {
    for mode in modes() {
        let mut job = start(mode, &[]);
        job.run("withhold; play; profile; finalized 1");
        let trace = job.finish();
        assert_eq!(trace.dispatches.len(), 6);
        assert_noted(&trace, "until the program started a profiler of its own");
    }
    if can_attach() {
        let mut job = Job::after(program(CAPTURES[1]), Mode::Attached, &[], |program| {
            _ = program.run("profile")
        });
        job.run("play; finalized 0");
        assert_noted(&job.finish(), "another CUPTI client has the process");
    }
}

#[test]
fn what_cannot_be_recorded_is_explained_and_the_program_goes_on() {
    for mode in modes() {
        for (variable, option, reason) in [
            ("NO_CUPTI", "-r", "libcupti.so.1 was not found"),
            (
                "CUPTI_VERSION",
                "-r",
                "is CUPTI version 140000, whose records",
            ),
            (
                "UNREAD",
                "--scratch-memory-trace",
                "a CUDA process has no --scratch-memory-trace",
            ),
        ] {
            let mut command = program(CAPTURES[1]);
            command.env(variable, "140000");
            let mut job = Job::after(command, mode, &[option], |_| {});
            job.run("play");
            let trace = job.finish();
            assert_eq!((trace.dispatches.len(), trace.calls.len()), (0, 0));
            assert_noted(&trace, reason);
        }
    }
}

#[test]
fn launches_whose_records_die_with_the_process_are_counted() {
    for mode in modes() {
        let (status, trace) = start(mode, &[]).end_with("withhold; play; die");
        assert_eq!(status.signal(), Some(libc::SIGKILL));
        // Two kernels, four copies and fills, and two graphs.
        assert_eq!(
            (trace.dispatches.len(), trace.lost),
            (0, counts([("launches", 8)]))
        );
    }
}
