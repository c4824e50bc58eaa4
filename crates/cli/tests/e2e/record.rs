//! `wavetap record`: the program's life is as it would be without us, and bad input is refused first.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use wavetap_devkit::{Child, Finished, Toolchain, run};

use crate::job::{self, Job, Mode, Out, Program, wavetap, workload};
use crate::loaded::{Loaded, counts, tally};
use crate::tracing::COUNT;

fn names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    tally(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
        .into_keys()
        .collect()
}

#[track_caller]
pub fn assert_refused(finished: &Finished, cause: &str) {
    let lines: Vec<_> = finished.stderr.lines().collect();
    assert_eq!(
        (finished.status.code(), lines.len(), &*finished.stdout),
        (Some(1), 2, "")
    );
    assert!(
        lines[0].starts_with("wavetap: ")
            && lines[0].contains(cause)
            && lines[1].starts_with("help: ")
    );
}

#[test]
fn it_ends_as_the_program_ended() {
    let out = Out::new();
    assert_eq!(
        run(out.record(&[], "sh").args(["-c", "exit 7"]))
            .status
            .code(),
        Some(7)
    );
    let finished = run(out.record(&[], "sh").args(["-c", "kill -USR2 $$"]));
    assert_eq!(finished.status.signal(), Some(libc::SIGUSR2));
    assert!(finished.stderr.contains("never used HIP or HSA"));
    assert_eq!(out.load().definitions.processes().count(), 0);
}

#[test]
fn a_signal_is_passed_on_and_the_trace_is_whole() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let mut job = Job::start(Mode::Launched, &[]);
        job.run("launch 5");
        job::signal(job.recorder(), signal);
        let (status, trace) = job.ended();
        assert_eq!(status.signal(), Some(signal as i32));
        assert_eq!(trace.kernels(), counts([(COUNT, 5)]));
    }
}

#[test]
fn the_program_inherits_no_blocked_signal_and_no_descriptor() {
    let look = [
        "-c",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd",
    ];
    let plain = run(Command::new("sh").args(look)).assert_success();
    assert_eq!(
        run(Out::new().record(&[], "sh").args(look))
            .assert_success()
            .stdout,
        plain.stdout
    );
}

#[test]
fn the_program_inherits_the_signals_that_wavetap_was_given_ignored() {
    let ignoring = |command: &Command| {
        let mut env = Command::new("env");
        env.arg("--ignore-signal=PIPE,CHLD,HUP")
            .arg(command.get_program())
            .args(command.get_args());
        run(env.args(["^SigIgn", "/proc/self/status"]))
            .assert_success()
            .stdout
    };
    let out = Out::new();
    assert_eq!(
        ignoring(&out.record(&[], "grep")),
        ignoring(&Command::new("grep"))
    );
}

#[test]
fn the_default_name_has_the_programs_pid() {
    let out = Out::new();
    let mut record = wavetap();
    record
        .current_dir(out.0.path())
        .arg("record")
        .arg(format!("--virtual-gpu={}", Toolchain::get().arch()));
    let program = Program::start(record.arg("--").arg(workload()));
    let name = format!("workload-{}.wavetap", program.pid);
    assert!(program.pass().stderr.contains(&format!("Wrote {name}")));
    assert_eq!(names(out.0.path()), [name]);
}

#[test]
fn a_trace_that_is_being_written_is_never_replaced() {
    let out = Out::new();
    let mut programs = [(); 2].map(|()| Program::start(out.record(&[], workload())));
    programs[0].run("launch 1");
    programs[1].run("launch 2");
    for program in programs {
        program.pass();
    }
    assert_eq!(out.load().dispatches.len(), 1);
    assert_eq!(Loaded::whole(&out.file("_1.wavetap")).dispatches.len(), 2);
}

#[test]
fn children_of_a_shell_and_an_exec_share_one_trace_with_only_the_allowed_variables() {
    let out = Out::new();
    let script = r#"echo launch 3 | "$0" & printf 'launch 4\nexec\nlaunch 5\n' | "$0"; wait"#;
    let mut record = out.record(&["--kernel-trace"], "sh");
    record
        .args(["-c", script])
        .arg(workload())
        .env("API_TOKEN", "secret")
        .env("RANK", "3");
    let _finished = run(record).assert_success();
    let trace = out.load();
    trace.assert_complete();
    assert!(
        tally(tally(trace.dispatches.iter().map(|d| d.origin.process)).into_values())
            .into_keys()
            .eq([3, 4, 5])
    );
    assert_eq!(
        tally(trace.definitions.processes().map(|process| process.pid)).len(),
        2
    );
    for process in trace.definitions.processes() {
        assert_eq!(process.environment, counts([("RANK", "3".to_owned())]));
    }
}

#[test]
fn a_forked_child_is_a_process_of_its_own() {
    let mut job = Job::start(Mode::Launched, &["--hip-runtime-trace"]);
    job.run("calls 2");
    job.run("fork 3 10");
    let trace = job.finish();
    let calls = tally(
        trace
            .calls_of("hipGetDevice")
            .iter()
            .map(|call| call.process),
    );
    assert_eq!(calls.into_values().collect::<Vec<_>>(), [2, 10, 10, 10]);
}

#[test]
fn the_virtual_gpu_may_come_from_sim_on_either_side() {
    let sim = [
        env!("CARGO_BIN_EXE_wavetap"),
        "sim",
        "--gpu",
        Toolchain::get().arch(),
        "--",
    ];
    let out = Out::new();
    let mut inside = out.command("record", &[]);
    inside.arg("--").args(sim).arg(workload());
    let mut outside = job::sim(sim[0]);
    outside
        .args(out.command("record", &[]).get_args())
        .arg("--")
        .arg(workload());
    for command in [inside, outside] {
        let mut program = Program::start(command);
        program.run("launch 2");
        assert!(!program.pass().stderr.contains("warning"));
        assert_eq!(out.load().kernels(), counts([(COUNT, 2)]));
    }
}

#[test]
fn the_program_outlives_a_killed_recorder() {
    let out = Out::new();
    let mut program = Program::start(out.record(&[], workload()));
    program.run("launch 5");
    program.child.signal(libc::SIGKILL);
    // Far more than its ring holds, and on a queue that still has its shadow index.
    program.run("calls 200000");
    program.run("launch 20000");
    program.child.send_line("exit");
    program.child.wait_for_line("PASS");
    assert_eq!(Loaded::cut(&out.file(".wavetap")).end, None);
}

#[test]
fn a_file_that_cannot_grow_ends_the_recording_and_not_the_program() {
    let out = Out::new();
    let mut program = Program::start(out.record(&[], workload()));
    let limit = ["--fsize=100000", "--pid", &program.child.pid().to_string()].map(String::from);
    run(Command::new("prlimit").args(limit)).assert_success();
    program.run("calls 1000000");
    program.run("launch 100");
    program.child.send_line("exit");
    program.child.wait_for_line("PASS");
    let finished = program.child.wait();
    assert_eq!(finished.status.code(), Some(1));
    assert!(finished.stderr.contains("the recording stopped early"));
    assert_eq!(Loaded::cut(&out.file(".wavetap")).end, None);
}

#[test]
fn a_missing_or_unrunnable_program_is_refused_and_an_earlier_trace_is_kept() {
    let out = Out::new();
    assert_refused(
        &run(out
            .command("record", &["-f", "csv"])
            .args(["--", "no-such-program"])),
        "No such file",
    );
    assert_eq!(names(out.0.path()), [""; 0]);

    std::fs::write(out.file(".wavetap"), "earlier").unwrap();
    assert_refused(
        &run(out
            .command("record", &[])
            .arg("--")
            .arg(out.file(".wavetap"))),
        "Permission denied",
    );
    assert_eq!(std::fs::read(out.file(".wavetap")).unwrap(), b"earlier");
}

#[test]
fn an_unwritable_folder_is_refused_before_the_program_starts() {
    let out = Out::new();
    std::fs::write(out.file(""), "").unwrap();
    let record = |mut wavetap: Command, folder: &Path| {
        run(wavetap
            .arg("record")
            .arg("-d")
            .arg(folder)
            .args(["--", "echo", "started"]))
    };
    assert_refused(&record(wavetap(), &out.file("/below")), "cannot write");

    // Root may write anywhere, so it runs a copy as nobody.
    std::fs::set_permissions(out.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let folder = out.file("-read-only");
    std::fs::create_dir(&folder).unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o555)).unwrap();
    assert_refused(
        &record(unprivileged_wavetap(&out), &folder),
        "Permission denied",
    );
}

pub fn unprivileged_wavetap(out: &Out) -> Command {
    if !nix::unistd::geteuid().is_root() {
        return wavetap();
    }
    // Copied by another process: a file that we had open for writing could not be run at once.
    std::fs::set_permissions(out.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
    run(Command::new("cp")
        .arg(wavetap().get_program())
        .arg(out.file("-wavetap")))
    .assert_success();
    let mut command = Command::new(out.file("-wavetap"));
    command.uid(65534).gid(65534).current_dir("/");
    command
}

#[test]
fn with_no_gpu_it_says_so_first_and_never_falls_back_to_the_virtual_one() {
    if Path::new("/dev/kfd").exists() {
        return wavetap_devkit::say("skipped: this machine has a GPU");
    }
    let out = Out::new();
    let finished = Child::spawn(out.command("record", &[]).arg("--").arg(workload())).wait();
    assert!(
        finished
            .stderr
            .starts_with("wavetap: warning: there is no AMD GPU here")
    );
    assert_eq!(
        (
            finished.status.code(),
            out.load().definitions.agents().count()
        ),
        (Some(1), 0)
    );
}

#[test]
fn a_usage_error_exits_with_2_and_starts_nothing() {
    for options in [
        &["-f", "xml"][..],
        &["--kernel-trace=maybe"],
        &["--runtime-trace=no"],
        &["--virtual-gpu=gfx1100"],
        &["--pmc"],
    ] {
        let finished = run(Out::new()
            .command("record", options)
            .args(["--", "echo", "started"]));
        assert_eq!(
            (finished.status.code(), &*finished.stdout),
            (Some(2), ""),
            "{options:?}"
        );
    }
    let finished = run(Out::new().record(&["--probe", "block"], "true"));
    assert!(finished.stderr.contains("Usage: wavetap record "));
}
