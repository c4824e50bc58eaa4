//! An attacher in a process of its own, which can be killed or have fewer rights than the tests.
//! It is this test binary, run again with a variable set.

use std::env;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, setgid, setuid};
use wavetap_devkit::{Finished, run};
use wavetap_inject::Payload;

use crate::support::*;

const TARGET: &str = "WAVETAP_TEST_TARGET";
const IMAGE: &str = "WAVETAP_TEST_IMAGE";
/// Options, as variables. This one holds a step's name and how often to survive that step.
pub const DIE_AT: &str = "WAVETAP_TEST_DIE_AT";
pub const AS_NOBODY: &str = "WAVETAP_TEST_AS_NOBODY";
pub const UNCHECKED_SECCOMP: &str = "WAVETAP_TEST_UNCHECKED_SECCOMP";

/// Runs an attacher, under the command `wrapper` if that is not empty.
pub fn run_attacher(pid: u32, wrapper: &[&str], options: &[(&str, &str)]) -> Finished {
    let this = env::current_exe().unwrap();
    let test = [
        this.to_str().unwrap(),
        "--exact",
        "--nocapture",
        "attacher::leaves_no_trace_in_the_caller",
    ];
    let words = [wrapper, &test].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).envs(options.iter().copied());
    run(command.env(TARGET, pid.to_string()).env(IMAGE, agent(&[])))
}

/// "attached", or the error in `Debug` form.
pub fn outcome(pid: u32, wrapper: &[&str], options: &[(&str, &str)]) -> String {
    let finished = run_attacher(pid, wrapper, options).assert_success();
    let text = finished.stdout.split_once("outcome: ").unwrap().1;
    text.lines().next().unwrap().to_owned()
}

#[test]
fn leaves_no_trace_in_the_caller() {
    if let Ok(pid) = env::var(TARGET) {
        return act_as_attacher(pid.parse().unwrap());
    }
    require!();
    let child = start("idle", &[]);
    assert_eq!(outcome(child.pid(), &[], &[]), "attached");
    finish(child);
}

fn act_as_attacher(pid: u32) {
    let image = std::fs::read(env::var(IMAGE).unwrap()).unwrap();
    if env::var(AS_NOBODY).is_ok() {
        setgid(Gid::from_raw(65534)).unwrap();
        setuid(Uid::from_raw(65534)).unwrap();
    }
    let die_at = env::var(DIE_AT).ok();
    let die_at = die_at.as_deref().map(|text| text.split_once(' ').unwrap());
    let (survived, own_pid) = (AtomicUsize::new(0), std::process::id());
    let progress = |step| {
        if let Some((fatal, repeats)) = die_at
            && format!("{step:?}") == fatal
            && survived.fetch_add(1, Ordering::Relaxed) == repeats.parse::<usize>().unwrap()
        {
            send(own_pid, Signal::SIGKILL);
        }
    };
    let payload = Payload {
        progress: Some(&progress),
        allow_unchecked_seccomp: env::var(UNCHECKED_SECCOMP).is_ok(),
        // The target's new thread waits this long for a dead attacher.
        timeout: die_at.map_or(PATIENCE, |_| Duration::from_millis(150)),
        ..payload_of(&image)
    };

    let own_state = || {
        let handlers = ["SigCgt", "SigIgn"].map(|key| status(own_pid, key));
        (handlers, numbers(own_pid, "fd"))
    };
    // glibc installs a handler of its own with a process's first extra thread.
    std::thread::spawn(|| ()).join().unwrap();
    let before = own_state();
    match try_attach(pid, &payload).map(|injected| report_of(&injected)) {
        Ok(_) => println!("outcome: attached"),
        Err(error) => println!("outcome: {error:?}"),
    }
    assert_eq!(own_state(), before);
    let any_status = nix::sys::wait::WaitPidFlag::WNOHANG | nix::sys::wait::WaitPidFlag::__WALL;
    if die_at.is_none() {
        let waited = nix::sys::wait::waitpid(None, Some(any_status));
        assert_eq!(waited, Err(nix::errno::Errno::ECHILD));
    }
}
