//! The test library, the target programs, and what `/proc` says about them.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use wavetap_devkit::{Child, c_library, c_program};
use wavetap_inject::{Error, Failure, Hazard, Injected, Payload, Step, Target};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

pub const ENTRY: &CStr = c"agent_main";
/// Only a hang should reach this.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Ends a test early, with the reason, unless a permission is there.
macro_rules! require {
    ($present:expr, $what:expr) => {
        if !$present {
            return wavetap_devkit::say(format!("skipped in {}: needs {}", module_path!(), $what));
        }
    };
    () => {
        require!(*$crate::support::MAY_TRACE, "permission to use ptrace")
    };
}
pub(crate) use require;

/// Asks the kernel directly, so that a fault in the crate cannot turn the tests into skips.
pub static MAY_TRACE: LazyLock<bool> = LazyLock::new(|| {
    let child = start("idle", &[]);
    File::open(format!("/proc/{}/mem", child.pid())).is_ok()
});

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/{name}"))
}

pub fn program(name: &str, flags: &[&str]) -> PathBuf {
    c_program(source(&format!("{name}.c")), flags)
}

pub fn agent(flags: &[&str]) -> PathBuf {
    let link = ["-Wl,--build-id", "-Wl,-z,nodelete"];
    c_library(source("agent.c"), &[&link, flags].concat())
}

pub fn payload() -> Payload<'static> {
    static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(agent(&[])).unwrap());
    payload_of(&IMAGE)
}

pub fn payload_of(image: &[u8]) -> Payload<'_> {
    Payload {
        timeout: PATIENCE,
        ..Payload::new(image, ENTRY)
    }
}

pub fn launch(command: &mut Command) -> Child {
    let mut child = Child::spawn(command).with_timeout(PATIENCE);
    child.wait_for_line("ready");
    child
}

pub fn start(name: &str, arguments: &[&str]) -> Child {
    launch(Command::new(program(name, &[])).args(arguments))
}

/// Asks a program to end, and checks that it found nothing wrong.
#[track_caller]
pub fn finish(mut child: Child) {
    child.signal(libc::SIGTERM);
    child.wait_for_line("ok");
    child.wait().assert_success();
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// What `agent.c` writes to its channel.
#[derive(Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Report {
    pub calls: u64,
    pub build: u64,
    pub pid: u64,
    pub blocked_signals: u64,
    pub cpus: u64,
    pub mxcsr: u64,
    pub channel_fd: u64,
    pub channel_fd_flags: u64,
}

#[track_caller]
pub fn report_of(injected: &Injected) -> Report {
    let mut report = Report::new_zeroed();
    eventually("the library reports", || {
        let read = injected.channel.read_exact_at(report.as_mut_bytes(), 8);
        read.is_ok()
    });
    report
}

pub fn try_attach(pid: u32, payload: &Payload) -> Result<Injected, Error> {
    Target::open(pid)?.inject(payload, |_| Ok(()))
}

#[track_caller]
pub fn attach_with(pid: u32, payload: &Payload) -> Report {
    match try_attach(pid, payload) {
        Ok(injected) => report_of(&injected),
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
pub fn attach(pid: u32) -> Report {
    attach_with(pid, &payload())
}

/// Starts an attachment that lasts until [`end_attachment`].
pub fn attach_and_stay(pid: u32) -> Injected {
    let target = Target::open(pid).unwrap();
    let injected = target.inject(&payload(), |channel| channel.write_all_at(&[1; 8], 0));
    let injected = injected.unwrap();
    report_of(&injected);
    injected
}

pub fn end_attachment(injected: &Injected) {
    injected.channel.write_all_at(&[0; 8], 0).unwrap();
}

/// Attaches, and calls `action` once, when `step` has first been done.
pub fn attach_with_event(
    pid: u32,
    step: Step,
    action: impl FnOnce() + Send,
) -> Result<Injected, Error> {
    let action = Mutex::new(Some(action));
    let progress = |done| {
        if let Some(action) = action.lock().unwrap().take_if(|_| done == step) {
            action();
        }
    };
    let outcome = try_attach(
        pid,
        &Payload {
            progress: Some(&progress),
            ..payload()
        },
    );
    assert!(action.lock().unwrap().is_none(), "{step:?} never came");
    outcome
}

/// The steps of a first attach, in order.
pub fn every_step() -> Vec<Step> {
    let (child, steps) = (start("idle", &[]), Mutex::new(Vec::new()));
    let progress = |step| steps.lock().unwrap().push(step);
    attach_with(
        child.pid(),
        &Payload {
            progress: Some(&progress),
            ..payload()
        },
    );
    let mut steps = steps.into_inner().unwrap();
    steps.sort();
    steps.dedup();
    steps
}

/// A payload for an attach that is meant to run out of time.
pub fn impatient() -> Payload<'static> {
    Payload {
        timeout: Duration::from_secs(1),
        ..payload()
    }
}

#[track_caller]
pub fn hazard<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Hazard {
    match outcome {
        Err(Error::Unsupported { cause, .. }) => cause,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[track_caller]
pub fn failure<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Failure {
    match outcome {
        Err(Error::Other { cause, .. }) => cause,
        other => panic!("expected a failure, got {other:?}"),
    }
}

pub fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn proc_text(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()
}

pub fn status(pid: u32, key: &str) -> String {
    let text = proc_text(pid, "status");
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    value.unwrap_or_default().trim().to_owned()
}

pub fn await_state(pid: u32, state: char) {
    eventually(&format!("its state is {state}"), || {
        status(pid, "State").starts_with(state)
    });
}

/// The entries of `/proc/PID/task` or `/proc/PID/fd`.
pub fn numbers(pid: u32, folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name());
    names
        .map(|name| name.to_str().unwrap().parse().unwrap())
        .collect()
}

pub fn await_threads(pid: u32, count: usize) {
    eventually(&format!("it has {count} threads"), || {
        status(pid, "Threads") == count.to_string()
    });
}

pub fn only_child_of(pid: u32) -> u32 {
    let tasks = numbers(pid, "task").into_iter();
    let children: String = tasks
        .map(|tid| proc_text(pid, &format!("task/{tid}/children")))
        .collect();
    children.trim().parse().unwrap()
}

pub fn has_capability(bit: u32) -> bool {
    let set = status(std::process::id(), "CapEff");
    u64::from_str_radix(&set, 16).unwrap() >> bit & 1 == 1
}

/// Whether this is root with the right to trace every process.
pub fn is_full_root() -> bool {
    nix::unistd::geteuid().is_root() && has_capability(19) && *MAY_TRACE
}
