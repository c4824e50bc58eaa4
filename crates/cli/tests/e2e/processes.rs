//! However a job's processes begin and end, and whatever they do to us, the trace holds their work.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use wavetap_devkit::{Toolchain, run, say, system_program};
use wavetap_trace::{Reader, Record, Timing};

use crate::job::{
    self, Attachment, Job, Mode, Out, Program, can_attach, modes, program_source, sim, workload,
};
use crate::loaded::{Loaded, counts, tally};
use crate::tracing::COUNT;

pub fn workload_library() -> PathBuf {
    let toolchain = Toolchain::get();
    toolchain.hip_program(
        program_source("workload.hip"),
        &[toolchain.arch()],
        &["-shared", "-fPIC"],
    )
}

/// Whether the machine's Python can load the runtime. Says so if not.
pub fn python_can_load_hip() -> bool {
    let can = Toolchain::get().loader_flags().is_empty();
    if !can {
        say("skipped Python: this ROCm needs a newer C library than the machine's Python has");
    }
    can
}

fn python(out: &Out, what: &str) -> Command {
    let mut command = out.record(&[], system_program("python3", "python3"));
    command
        .args(["-X", "faulthandler"])
        .arg(program_source("workers.py"))
        .arg(workload_library())
        .arg(what);
    command
}

#[test]
fn python_workers_are_traced_however_they_are_started() {
    if !python_can_load_hip() {
        return;
    }
    let out = Out::new();
    let _finished = run(python(&out, "workers")).assert_success();
    let trace = out.load();
    trace.assert_complete();
    assert!(
        tally(trace.dispatches.iter().map(|d| d.origin.process))
            .into_values()
            .eq(1..=4)
    );
    assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 10)]));
}

#[test]
fn an_abort_is_still_an_abort_and_leaves_a_trace() {
    if !python_can_load_hip() {
        return;
    }
    let out = Out::new();
    let finished = run(python(&out, "abort").current_dir(out.0.path()));
    assert_eq!(finished.status.signal(), Some(libc::SIGABRT));
    assert!(finished.stderr.contains("Fatal Python error: Aborted"));
    assert_eq!(out.load().kernels(), counts([(COUNT, 6)]));
}

#[test]
fn ctrl_c_returns_though_a_child_ignores_it_and_outlives_its_parent() {
    let out = Out::new();
    let script = r#"exec 3<&0; (trap "" INT; exec "$0" <&3) & wait"#;
    let mut program = Program::start(
        out.record(&[], "sh")
            .args(["-c", script])
            .arg(workload())
            .process_group(0),
    );
    program.run("launch 8");
    let wavetap = program.child.pid();
    for _ in 0..2 {
        killpg(Pid::from_raw(wavetap as i32), Signal::SIGINT).unwrap();
    }
    job::until("wavetap has ended", || job::state(wavetap) == 'Z');
    let trace = out.load();
    trace.assert_complete();
    assert_eq!(trace.kernels(), counts([(COUNT, 8)]));
    assert!(
        trace
            .notes
            .iter()
            .any(|note| note.contains("still running"))
    );

    program.run("launch 20000");
    program.child.close_stdin();
    program.child.wait_for_line("PASS");
    assert_eq!(program.child.wait().status.signal(), Some(libc::SIGINT));
}

#[test]
fn forking_among_busy_threads_records_each_call_once() {
    for mode in modes() {
        let mut job = Job::start(mode, &["--hip-runtime-trace", "--when-full=wait"]);
        let pid = job.program.pid;
        job.run("fork-while-calling 40 100000");
        let trace = job.finish();
        trace.assert_complete();
        let by_parent = |function| {
            let pid_of = |process| trace.definitions.process(process).unwrap().pid;
            let calls = trace.calls_of(function);
            tally(calls.iter().map(|call| pid_of(call.process) == pid))
        };
        assert_eq!(by_parent("hipGetDevice"), [(true, 400_000)].into());
        // An attach looks for children a few dozen times a second, and these are gone by then.
        if mode == Mode::Launched {
            assert_eq!(by_parent("hipGetErrorName"), [(false, 40)].into());
        }
    }
}

#[test]
fn a_target_that_scribbles_over_the_shared_memory_harms_only_its_own_trace() {
    for (mode, seed) in modes().flat_map(|mode| [1, 2, 40, 301].map(|seed| (mode, seed))) {
        let mut job = Job::start(mode, &[]);
        job.run("launch 3");
        job.program
            .child
            .send_line(&format!("scribble {seed}\ncalls 100000\nlaunch 3\nexit"));
        let (status, _log, path) = job.ended_unchecked();
        assert!(status.success(), "{status}");
        assert!(Loaded::cut(&path.file(".wavetap")).end.is_some());
    }
}

#[test]
fn a_library_may_use_the_gpu_in_its_constructor() {
    let flags = ["-shared", "-fPIC", "-DAT_LOAD"];
    let library = Toolchain::get().hsa_program(program_source("raw_queue.c"), &flags);
    let mut job = Job::of(
        &crate::attach::late_loader(),
        Mode::Launched,
        &["--kernel-trace", "--hsa-core-trace"],
    );
    job.program.child.send_line(library.to_str().unwrap());
    job.program.await_ready();
    assert_eq!(
        job.finish()
            .calls_of("hsa_queue_store_write_index_screlease")
            .len(),
        3
    );
}

#[test]
fn a_job_in_a_container_with_its_own_clock_is_traced_on_ours() {
    let unshare = [
        "--user",
        "--map-root-user",
        "--mount",
        "--pid",
        "--mount-proc",
        "--time",
        "--boottime=100000",
        "--kill-child",
    ];
    if !can_attach()
        || !run(Command::new("unshare").args(unshare).arg("true"))
            .status
            .success()
    {
        return say("skipped: no permission to make namespaces");
    }
    for clock in ["auto", "system"] {
        let mut program = Program::start(sim("unshare").args(unshare).arg(workload()));
        assert_eq!(program.pid, 1);
        let attachment = Attachment::to(program.child.pid(), &["--clock", clock]);
        program.run("launch 30");
        let trace = attachment.detach();
        trace.assert_complete();
        assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 30)]));
        program.pass();
    }
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_no_run_of_fifty_loses_a_kernel_at_exit() {
    for mode in modes().flat_map(|mode| [mode; 50]) {
        let (_, waited) = Job::start(mode, &[]).end_with("launch 400\nexit");
        waited.assert_complete();
        let (_, left) = Job::start(mode, &[]).end_with("launch-and-leave 400");
        assert!(
            left.dispatches
                .iter()
                .all(|dispatch| dispatch.timing != Timing::Untimed)
        );
        assert_eq!(
            [waited.kernels(), left.kernels()],
            [(); 2].map(|()| counts([(COUNT, 400)]))
        );
    }
}

#[test]
fn millions_of_calls_take_no_more_memory_than_a_few() {
    let peak_kib = |pid: u32| -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let out = Out::new();
    let mut program = Program::start(out.record(&["--hip-runtime-trace"], workload()));
    let pids = [program.pid, program.child.pid()];
    // The recorder's buffer grows to the longest backlog, so the ring is nearly filled once.
    crate::job::signal(pids[1], Signal::SIGSTOP);
    crate::job::until("it has stopped", || crate::job::state(pids[1]) == 'T');
    program.run("calls 250000");
    crate::job::signal(pids[1], Signal::SIGCONT);
    program.run("calls 750000");
    let early = pids.map(peak_kib);
    program.run("calls 9000000");
    for (early, late) in early.into_iter().zip(pids.map(peak_kib)) {
        assert!(late < early + 4096, "from {early} KiB to {late} KiB");
    }
    let _finished = program.pass();

    let mut function = None;
    let calls = Reader::open(out.file(".wavetap"))
        .unwrap()
        .filter(|record| match record.as_ref().unwrap() {
            Record::Function(defined) if defined.name == "hipGetDevice" => {
                function.replace(defined.id).is_some()
            }
            Record::Call(call) => Some(call.function) == function,
            _ => false,
        });
    assert_eq!(calls.count(), 10_000_000);
}
