//! Finding libc, getting the library in, and finding it again.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::signal::Signal;
use wavetap_devkit::Child;
use wavetap_inject::{Failure, Payload, Step, Target};

use crate::support::*;

pub const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

pub fn libc_path() -> std::path::PathBuf {
    let maps = proc_text(std::process::id(), "maps");
    let mut paths = maps.split_whitespace();
    let libc = paths.find(|it| it.contains("/libc.so") || it.contains("/libc-"));
    libc.unwrap().into()
}

#[track_caller]
fn attach_thrice(child: Child) {
    for calls in 1..=3 {
        let report = attach(child.pid());
        assert_eq!((report.calls, report.pid), (calls, child.pid().into()));
    }
    finish(child);
}

#[test]
fn each_attach_calls_the_same_copy() {
    require!();
    attach_thrice(start("idle", &[]));
}

#[test]
fn the_new_thread_inherits_nothing_harmful() {
    require!();
    let all_cpus = attach(start("idle", &[]).pid()).cpus;
    let pinned = start("odd", &["pinned"]);
    let report = attach(pinned.pid());
    assert_eq!(report.cpus, all_cpus);
    assert!(all_cpus as usize >= std::thread::available_parallelism().unwrap().get());
    // SIGKILL and SIGSTOP cannot be blocked, and 33 is glibc's own.
    assert_eq!(!report.blocked_signals, 1 << 8 | 1 << 18 | 1 << 32);
    assert_eq!(report.channel_fd_flags, libc::FD_CLOEXEC as u64);

    assert_eq!(attach(start("registers", &[]).pid()).mxcsr, 0x1f80);
    let closed = start("odd", &["no-stdin"]);
    let attachment = attach_and_stay(closed.pid());
    assert!(!numbers(closed.pid(), "fd").contains(&0));
    assert!(report_of(&attachment).channel_fd > 2);
}

#[test]
fn the_channel_can_be_sealed_and_a_failed_preparation_is_undone() {
    require!();
    let child = start("idle", &[]);
    let (target, descriptors) = (
        Target::open(child.pid()).unwrap(),
        numbers(child.pid(), "fd"),
    );
    let outcome = target.inject(&payload(), |channel| {
        channel.set_len(4096)?;
        fcntl(channel, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        channel.set_len(0)
    });
    let Failure::Io { error, .. } = failure(outcome) else {
        panic!("another failure")
    };
    assert_eq!(error.raw_os_error(), Some(libc::EPERM));
    await_threads(child.pid(), 1);
    assert_eq!(numbers(child.pid(), "fd"), descriptors);
    attach_thrice(child);
}

#[test]
fn libraries_come_from_the_loader_in_its_order() {
    require!();
    let preloaded = agent(&[]);
    let child = launch(Command::new(program("idle", &[])).env("LD_PRELOAD", &preloaded));
    let target = Target::open(child.pid()).unwrap();
    let listing = wavetap_devkit::run(
        Command::new(program("idle", &[]))
            .env("LD_PRELOAD", &preloaded)
            .env("LD_TRACE_LOADED_OBJECTS", "1"),
    );
    let listed = listing
        .stdout
        .lines()
        .filter_map(|line| line.split(' ').rev().nth(1));
    let listed: Vec<_> = listed.map(|name| Path::new(name.trim())).collect();
    assert_eq!(target.libraries(), listed);
}

#[test]
fn a_preloaded_copy_is_reused_and_another_build_loads_beside_it() {
    require!();
    let child = launch(Command::new(program("idle", &[])).env("LD_PRELOAD", agent(&[])));
    let target = Target::open(child.pid()).unwrap();
    let injected = target.inject(&payload(), |_| Ok(())).unwrap();
    assert!(injected.was_resident);
    assert_eq!(report_of(&injected).build, 1);

    let image = fs::read(agent(&[
        "-DBUILD=2",
        "-Wl,--build-id=0x0123456789abcdef",
        "-Wl,--hash-style=sysv",
    ]))
    .unwrap();
    let other = payload_of(&image);
    let residents = target.residents(&other).unwrap();
    assert_eq!(residents.len(), 1);
    assert_eq!(
        (&residents[0].name, residents[0].same_build),
        (&agent(&[]), false)
    );
    for calls in 1..=2 {
        let report = attach_with(child.pid(), &other);
        assert_eq!((report.build, report.calls), (2, calls));
    }
    let second = &target.residents(&other).unwrap()[1];
    assert!(second.same_build);
    assert_eq!(second.build_id, 0x0123_4567_89ab_cdef_u64.to_be_bytes());
    let report = attach(child.pid());
    assert_eq!((report.build, report.calls), (1, 2));
    finish(child);
}

#[test]
fn libc_mapped_again_at_lower_addresses() {
    require!();
    attach_thrice(start("odd", &["libc-twice"]));
}

#[test]
fn libc_deleted_and_then_replaced() {
    require!();
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("libc.so.6");
    fs::copy(libc_path(), &copy).unwrap();
    let spawn = || launch(Command::new(program("idle", &[])).env("LD_LIBRARY_PATH", folder.path()));
    let (deleted, replaced) = (spawn(), spawn());
    fs::remove_file(&copy).unwrap();
    assert!(proc_text(deleted.pid(), "maps").contains("libc.so.6 (deleted)"));
    attach_thrice(deleted);
    fs::copy(LOADER, &copy).unwrap();
    attach_thrice(replaced);
}

#[test]
fn programs_linked_and_started_in_every_way() {
    require!();
    for (name, flags) in [
        ("idle", &[][..]),
        ("idle", &["-no-pie"]),
        ("allocator", &["-no-pie"]),
    ] {
        let path = program(name, flags);
        attach_thrice(launch(Command::new(&path).arg("busy")));
        attach_thrice(launch(Command::new(LOADER).arg(&path).arg("busy")));
    }
}

#[test]
fn a_program_that_has_only_just_started() {
    require!();
    let path = program("idle", &[]);
    for _ in 0..20 {
        let mut child = Child::spawn(Command::new(&path));
        // A spawn returns a little before the child has its new memory.
        eventually("it has executed the program", || {
            fs::read_link(format!("/proc/{}/exe", child.pid())).ok() == path.canonicalize().ok()
        });
        assert_eq!(attach(child.pid()).calls, 1);
        child.wait_for_line("ready");
        finish(child);
    }
}

#[test]
fn programs_with_libraries_of_their_own_in_odd_places() {
    require!();
    let other_build = agent(&["-DBUILD=2"]);
    let child = start("odd", &["own-memfds", other_build.to_str().unwrap()]);
    assert_eq!(attach(child.pid()).build, 1);
    finish(child);
    // The copy in another namespace is bound to another libc, so it does not count as resident.
    let child = start("odd", &["dlmopen", agent(&[]).to_str().unwrap()]);
    assert!(!try_attach(child.pid(), &payload()).unwrap().was_resident);
    finish(child);
}

#[test]
fn a_program_that_keeps_loading_and_unloading() {
    require!();
    attach_thrice(start("churn", &["dlopen"]));
}

#[test]
fn a_program_whose_main_thread_has_exited() {
    require!();
    let child = start("odd", &["no-leader"]);
    await_state(child.pid(), 'Z');
    attach_thrice(child);
}

#[test]
fn a_program_forked_from_a_thread() {
    require!();
    let parent = start("odd", &["forked"]);
    let pid = only_child_of(parent.pid());
    assert_eq!(attach(pid).pid, u64::from(pid));
    send(pid, Signal::SIGTERM);
    parent.wait().assert_success();
}

#[test]
fn the_loaders_complaint_is_passed_on() {
    require!();
    let child = start("idle", &[]);
    let descriptors = numbers(child.pid(), "fd");
    let image = fs::read(agent(&["-DNEEDS_MISSING_SYMBOL"])).unwrap();
    let Failure::Load(text) = failure(try_attach(child.pid(), &payload_of(&image))) else {
        panic!("another failure")
    };
    assert_eq!(text, "undefined symbol: nobody_defines_this");
    await_threads(child.pid(), 1);
    assert_eq!(numbers(child.pid(), "fd"), descriptors);
    attach_thrice(child);
}

#[test]
fn injectors_that_both_load_the_image_call_one_copy() {
    require!();
    let child = start("idle", &[]);
    let (pid, arrived) = (child.pid(), AtomicUsize::new(0));
    let race = || {
        let meet = || {
            arrived.fetch_add(1, Relaxed);
            eventually("both find the image absent", || arrived.load(Relaxed) == 2);
        };
        report_of(&attach_with_event(pid, Step::ImageWritten, meet).unwrap()).calls
    };
    let mut calls = std::thread::scope(|scope| {
        [scope.spawn(race), scope.spawn(race)].map(|racer| racer.join().unwrap())
    });
    calls.sort();
    assert_eq!(calls, [1, 2]);
    finish(child);
}

#[test]
fn a_slow_injector_is_not_taken_for_a_debugger() {
    require!();
    let child = start("idle", &[]);
    let pid = child.pid();
    let mut second = None;
    let first = attach_with_event(pid, Step::ThreadStarted, || {
        second = Some(std::thread::spawn(move || attach(pid).calls));
        // Twice as long as any other tracer is waited for.
        std::thread::sleep(std::time::Duration::from_secs(1));
    });
    let mut calls = [
        report_of(&first.unwrap()).calls,
        second.unwrap().join().unwrap(),
    ];
    calls.sort();
    assert_eq!(calls, [1, 2]);
    finish(child);
}

#[test]
fn many_injectors_at_once() {
    require!();
    let child = start("registers", &[]);
    let pid = child.pid();
    let race = || [0; 5].map(|_| attach(pid).calls);
    let calls = std::thread::scope(|scope| {
        [0; 4]
            .map(|_| scope.spawn(race))
            .map(|it| it.join().unwrap())
    });
    let mut calls = calls.concat();
    calls.sort();
    assert_eq!(calls, Vec::from_iter(1..=20));
    finish(child);
}

#[test]
fn an_unusable_image_is_refused() {
    require!();
    let child = start("idle", &[]);
    let anonymous = fs::read(agent(&["-Wl,--build-id=none"])).unwrap();
    for (payload, expected) in [
        (payload_of(b"not a library"), "ELF"),
        (payload_of(&anonymous), "no GNU build id"),
        (
            Payload {
                entry: c"absent",
                ..payload()
            },
            "does not export \"absent\"",
        ),
    ] {
        let cause = failure(try_attach(child.pid(), &payload));
        assert!(
            matches!(&cause, Failure::BadImage(why) if why.contains(expected)),
            "{cause}"
        );
    }
    finish(child);
}
