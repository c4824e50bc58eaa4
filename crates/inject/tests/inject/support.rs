//! The test library, the target programs, and what `/proc` says about them.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use wavetap_devkit::{Child, c_library, c_program};
use wavetap_inject::{Error, Injected, Payload, Target};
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
    c_program(
        source(&format!("{name}.c")),
        &[&["-pthread"], flags].concat(),
    )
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
