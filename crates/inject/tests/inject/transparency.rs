//! The target cannot tell that a thread was borrowed.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use wavetap_devkit::{Child, run, system_program};
use wavetap_inject::{Absence, Error, Failure, Hazard, Step};

use crate::support::*;

#[track_caller]
fn attach_often(child: Child, times: u64) {
    for calls in 1..=times {
        assert_eq!(attach(child.pid()).calls, calls);
    }
    finish(child);
}

#[test]
fn registers_errno_red_zone_and_signal_state_survive() {
    require!();
    attach_often(start("registers", &[]), 20);
}

#[test]
fn threads_that_live_in_malloc() {
    require!();
    attach_often(start("churn", &[]), 20);
}

#[test]
fn an_allocator_of_the_programs_own_is_not_entered_twice() {
    require!();
    attach_often(start("allocator", &["busy"]), 20);
}

#[test]
fn small_stacks_are_not_overrun() {
    require!();
    attach_often(start("cornered", &["fibers"]), 20);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_go_program() {
    require!();
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("goroutines");
    let mut build = Command::new(system_program("go", "golang-go"));
    build
        .env("GOCACHE", folder.path().join("cache"))
        .env("CGO_ENABLED", "1");
    run(build
        .args(["build", "-o"])
        .arg(&binary)
        .arg(source("goroutines.go")))
    .assert_success();
    attach_often(launch(&mut Command::new(binary)), 80);
}

#[test]
fn a_thread_in_an_unsafe_place_is_left_until_it_comes_out() {
    require!();
    for (place, expected) in [
        ("fiber", "was on a coroutine's or a signal handler's stack"),
        ("malloc", "was in a signal handler"),
        ("altstack", "was in a signal handler"),
        ("shallow", "had too little stack left"),
    ] {
        let mut child = start("cornered", &[place]);
        child.wait_for_line("cornered");
        if place == "shallow" {
            await_state(child.pid(), 'Z');
        }
        // The last look can also catch the thread between two naps, or time can run out sooner.
        eventually(&format!("an attach says that it {expected}"), || {
            let error = try_attach(child.pid(), &impatient()).unwrap_err();
            println!("{place}: {error}");
            matches!(
                error,
                Error::Unsupported { cause: Hazard::NoSafePoint { last }, .. } if last == expected
            )
        });
        child.signal(libc::SIGUSR1);
        attach_often(child, 1);
    }
}

#[test]
fn a_restartable_sequence_is_not_entered_again_halfway() {
    require!();
    let mut child = start("cornered", &["rseq"]);
    require!(
        child.wait_for_line("cornered") == "cornered",
        "rseq from glibc and the kernel"
    );
    let pid = child.pid();
    // Between an abort and the next entry it is briefly outside, so an attach may yet succeed.
    let seen = std::sync::Mutex::new(Vec::new());
    let progress = |step| {
        if step == Step::SafePointFound {
            let state = proc_text(pid, "syscall");
            let pc = state.trim().rsplit("0x").next().unwrap();
            seen.lock()
                .unwrap()
                .push(u64::from_str_radix(pc, 16).unwrap());
        }
    };
    let outcome = try_attach(
        pid,
        &wavetap_inject::Payload {
            progress: Some(&progress),
            ..impatient()
        },
    );
    let range = child.wait_for_line("sequence at");
    let range: Vec<u64> = range
        .split(' ')
        .filter_map(|word| word.parse().ok())
        .collect();
    let inside = |pc: &u64| (range[0]..range[1]).contains(pc);
    assert!(!seen.lock().unwrap().iter().any(inside), "{outcome:?}");
    child.signal(libc::SIGUSR1);
    attach(pid);
    finish(child);
}

#[test]
fn blocking_calls_end_as_they_would_have() {
    const LENGTH: u128 = 3000;
    require!();
    let ends_in_time = |call: &str| {
        let mut child = start("blocked", &[call]);
        let begin = Instant::now();
        // The attach comes halfway, so that a call that starts over is told from one that goes on.
        std::thread::sleep(Duration::from_millis(LENGTH as u64 / 2));
        let attached_at = begin.elapsed().as_millis();
        // The second attach finds the kernel in `restart_syscall`.
        attach(child.pid());
        attach(child.pid());
        let took: u128 = child.wait_for_line("took")["took ".len()..]
            .parse()
            .unwrap();
        assert!(took >= LENGTH - 1, "{call} took {took} ms");
        finish(child);
        took < attached_at + LENGTH
    };
    // A busy machine can make a call late once. One that starts over is late every time.
    let check = |call, exact: bool| {
        let is_right = (0..3).any(|_| ends_in_time(call) || !exact);
        assert!(is_right, "{call} started over");
    };
    let exact = [
        "nanosleep",
        "poll",
        "ppoll",
        "select",
        "futex",
        "lock",
        "read",
        "wait",
        "epoll",
    ];
    let start_over = ["epoll-timed", "sigtimedwait", "recv-timed"];
    std::thread::scope(|scope| {
        for call in exact.into_iter().chain(start_over) {
            scope.spawn(move || check(call, exact.contains(&call)));
        }
    });
}

#[test]
fn a_transfer_is_not_cut_short() {
    require!();
    let children = ["write", "waitall"].map(|call| start("blocked", &[call]));
    for child in &children {
        await_state(child.pid(), 'S');
    }
    std::thread::scope(|scope| {
        for mut child in children {
            // The attach waits until the call is over.
            scope.spawn(move || {
                attach(child.pid());
                child.wait_for_line("took");
                finish(child);
            });
        }
    });
}

#[test]
fn a_signal_at_any_step_ends_pause() {
    require!();
    let await_pause = |pid| {
        // A thread that is waking up still shows its last call.
        await_state(pid, 'S');
        eventually("it pauses", || proc_text(pid, "syscall").starts_with("34 "));
    };
    for step in every_step() {
        for signal in [
            libc::SIGUSR1,
            libc::SIGSEGV,
            libc::SIGTRAP,
            libc::SIGRTMIN() + 3,
        ] {
            let mut child = start("signals", &[]);
            let pid = child.pid();
            await_pause(pid);
            let send = || {
                // After any stop, the kernel has the thread make its call anew, and a signal that
                // comes just before it does so runs the handler without ending the call.
                if step >= Step::Released {
                    await_pause(pid);
                }
                println!("signal {signal} at {step:?}");
                // The new thread starts with the signals of faults unblocked, and could take one.
                match signal {
                    libc::SIGSEGV | libc::SIGTRAP => child.signal_main_thread(signal),
                    _ => child.signal(signal),
                }
            };
            report_of(&attach_with_event(pid, step, send).unwrap());
            assert_eq!(child.wait_for_line("woken"), format!("woken by {signal}"));
            await_pause(pid);
            finish(child);
        }
    }
}

#[test]
fn a_stop_at_any_step_holds_until_the_program_is_continued() {
    require!();
    for step in every_step() {
        let child = start("registers", &[]);
        let pid = child.pid();
        if let error @ Err(_) = attach_with_event(pid, step, || send(pid, Signal::SIGSTOP)) {
            assert_eq!(hazard(error), Hazard::Stopped, "at {step:?}");
        }
        await_state(pid, 'T');
        send(pid, Signal::SIGCONT);
        attach(pid);
        finish(child);
    }
}

#[test]
fn an_exit_at_any_step_is_reported_and_its_status_is_left_for_the_parent() {
    use std::os::unix::process::ExitStatusExt;
    require!();
    for step in every_step() {
        let child = start("idle", &[]);
        let pid = child.pid();
        let outcome = attach_with_event(pid, step, || {
            send(pid, Signal::SIGKILL);
            await_state(pid, 'Z');
            await_threads(pid, 1);
        });
        let exited = matches!(
            outcome,
            Err(Error::NoSuchProcess {
                cause: Absence::Exited,
                ..
            })
        );
        assert!(exited, "at {step:?}: {outcome:?}");
        assert_eq!(child.wait().status.signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn an_exec_during_the_attach_leaves_the_new_program_alone() {
    require!();
    for step in [Step::Released, Step::ChannelOpened, Step::ImageWritten] {
        let mut child = start("odd", &["exec"]);
        let pid = child.pid();
        let outcome = attach_with_event(pid, step, || {
            child.signal(libc::SIGUSR1);
            child.wait_for_line("ready");
        });
        assert!(matches!(failure(outcome), Failure::Replaced));
        attach_often(child, 1);
    }
}

#[test]
fn setgid_does_not_hang_on_the_new_thread() {
    require!();
    let mut child = start("odd", &["setgid"]);
    let _attachment = attach_and_stay(child.pid());
    child.signal(libc::SIGUSR1);
    child.wait_for_line("changed");
    finish(child);
}

#[test]
fn the_stub_does_not_close_a_descriptor_that_the_program_has_reused() {
    require!();
    let mut child = start("odd", &["reuse"]);
    let attachment = attach_and_stay(child.pid());
    child.signal(libc::SIGUSR1);
    child.wait_for_line("reused");
    let mut reused = numbers(child.pid(), "fd");
    end_attachment(&attachment);
    await_threads(child.pid(), 1);
    // The test library itself closes the channel's number without looking.
    let channel = report_of(&attachment).channel_fd as u32;
    reused.retain(|&fd| fd != channel);
    assert_eq!(numbers(child.pid(), "fd"), reused);
}

#[test]
fn a_call_that_deadlocks_or_faults_is_abandoned() {
    require!();
    let locked = start("allocator", &["locked"]);
    let brief = wavetap_inject::Payload {
        timeout: Duration::from_secs(4),
        ..payload()
    };
    let cause = failure(try_attach(locked.pid(), &brief));
    assert!(
        matches!(cause, Failure::Timeout("start a thread")),
        "{cause}"
    );
    finish(locked);
    let broken = start("allocator", &["broken"]);
    let cause = failure(try_attach(broken.pid(), &payload()));
    assert!(
        matches!(
            cause,
            Failure::Fault {
                signal: libc::SIGSEGV
            }
        ),
        "{cause}"
    );
    finish(broken);
}

#[test]
fn only_one_thread_is_stopped() {
    require!();
    let child = start("churn", &[]);
    let pid = child.pid();
    let count_traced = || {
        let traced = |tid: &u32| status(*tid, "TracerPid") != "0";
        assert_eq!(numbers(pid, "task").into_iter().filter(traced).count(), 1);
    };
    attach_with_event(pid, Step::ThreadStarted, count_traced).unwrap();
    finish(child);
}
