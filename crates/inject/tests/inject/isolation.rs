//! Other users, containers and seccomp.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use wavetap_devkit::{Child, copy_program, system_program};
use wavetap_inject::{Failure, Hazard, Payload, Target};

use crate::attacher::{AS_NOBODY, UNCHECKED_SECCOMP, outcome};
use crate::loading::{LOADER, libc_path};
use crate::support::*;

const ROOT: &str = "root with CAP_SYS_PTRACE";
const NOBODY: (&str, &str) = (AS_NOBODY, "1");

#[test]
fn users_reach_their_own_programs_and_root_reaches_all() {
    require!(is_full_root(), ROOT);
    let (roots, nobodys) = (start("idle", &[]), start("odd", &["nobody"]));
    let undumpable = start("odd", &["undumpable"]);
    let denied =
        |child: &Child, cause| format!("NotPermitted {{ pid: {}, cause: {cause} }}", child.pid());
    let as_nobody = |child: &Child| outcome(child.pid(), &[], &[NOBODY]);

    assert_eq!(as_nobody(&nobodys), "attached");
    assert_eq!(as_nobody(&roots), denied(&roots, "OtherUser { uid: 0 }"));
    assert_eq!(as_nobody(&undumpable), denied(&undumpable, "Privileged"));
    let setpriv = system_program("setpriv", "util-linux");
    let weak_root = [
        setpriv.to_str().unwrap(),
        "--bounding-set=-sys_ptrace",
        "--inh-caps=-sys_ptrace",
    ];
    assert_eq!(
        outcome(nobodys.pid(), &weak_root, &[]),
        denied(&nobodys, "RootWithoutCapability")
    );
    assert_eq!(attach(nobodys.pid()).calls, 2);
    assert_eq!(attach(undumpable.pid()).calls, 1);
    [roots, nobodys, undumpable].into_iter().for_each(finish);
}

/// Runs `check` on a program in a container whose root holds only libc and the loader.
fn in_container(mode: &str, check: impl FnOnce(u32)) {
    require!();
    let root = tempfile::tempdir().unwrap();
    let inside = |name| root.path().join(name);
    for folder in ["lib64", "proc", "tmp", "run"] {
        fs::create_dir(inside(folder)).unwrap();
    }
    copy_program(LOADER, inside(&LOADER[1..]));
    fs::copy(libc_path(), inside("lib64/libc.so.6")).unwrap();
    copy_program(program("idle", &[]), inside("idle"));
    let set_mode = |mode| {
        for folder in ["", "tmp", "run"] {
            fs::set_permissions(inside(folder), Permissions::from_mode(mode)).unwrap();
        }
    };
    set_mode(0o555);

    let mut launcher = Child::spawn(
        Command::new(program("container", &[]))
            .arg(root.path())
            .arg(mode),
    );
    let permitted = launcher.wait_for_line("ready") == "ready";
    if permitted {
        let pid = only_child_of(launcher.pid());
        check(pid);
        await_threads(pid, 1);
        for folder in ["tmp", "run"] {
            let left = fs::read_dir(format!("/proc/{pid}/root/{folder}")).unwrap();
            assert_eq!(left.count(), 0);
        }
        send(pid, Signal::SIGTERM);
        launcher.wait().assert_success();
    }
    set_mode(0o755);
    require!(permitted, "permission to create namespaces");
}

fn attach_twice_and_find(pid: u32, mapped: &str) {
    for calls in 1..=2 {
        let report = attach(pid);
        assert_eq!((report.pid, report.calls), (1, calls));
    }
    assert!(proc_text(pid, "maps").contains(mapped));
}

#[test]
fn a_container_with_proc_loads_from_a_memfd() {
    in_container("proc", |pid| attach_twice_and_find(pid, "/memfd:wavetap-"));
}

#[test]
fn a_container_without_proc_loads_from_a_file() {
    in_container("bare", |pid| attach_twice_and_find(pid, "/run/wavetap-"));
}

#[test]
fn a_container_with_no_way_in_is_unharmed() {
    in_container("sealed", |pid| {
        assert!(matches!(
            failure(try_attach(pid, &payload())),
            Failure::Load(_)
        ));
    });
}

#[test]
fn memory_deny_write_execute() {
    require!();
    let child = start("odd", &["mdwe"]);
    assert_eq!(attach(child.pid()).calls, 1);
    finish(child);
}

fn sandbox(action: &str, syscall: i64) -> Child {
    start("sandbox", &[action, &syscall.to_string()])
}

macro_rules! require_filter_access {
    () => {
        let unfiltered = status(std::process::id(), "Seccomp") == "0";
        require!(
            is_full_root() && has_capability(21) && unfiltered,
            "CAP_SYS_ADMIN outside a sandbox"
        );
    };
}

#[test]
fn a_filter_that_could_kill_is_refused_even_when_overridden() {
    require_filter_access!();
    let payload = Payload {
        syscalls: &[libc::SYS_sysinfo],
        allow_unchecked_seccomp: true,
        ..payload()
    };
    for (action, syscall) in [
        ("kill", libc::SYS_memfd_create),
        ("trap", libc::SYS_clone3),
        ("flags", libc::SYS_mmap),
        ("kill", libc::SYS_sysinfo),
        ("errno", libc::SYS_exit),
    ] {
        let child = sandbox(action, syscall);
        let maps = proc_text(child.pid(), "maps");
        assert_eq!(
            hazard(try_attach(child.pid(), &payload)),
            Hazard::SeccompKills { syscall }
        );
        assert_eq!(proc_text(child.pid(), "maps"), maps);
        finish(child);
    }
}

#[test]
fn a_filter_that_kills_only_for_what_can_be_avoided_is_accepted() {
    require_filter_access!();
    for (action, syscall) in [
        ("kill", libc::SYS_mount),
        ("kill", libc::SYS_sched_setaffinity),
        ("kill", libc::SYS_restart_syscall),
        ("flags", libc::SYS_clone),
    ] {
        let child = sandbox(action, syscall);
        assert_eq!(attach(child.pid()).calls, 1);
        finish(child);
    }
}

/// Allows only the calls that the refusals ask for, so the kernel shows whether they are all.
#[test]
fn the_calls_that_are_checked_are_all_that_are_made() {
    require_filter_access!();
    let mut allowed = vec![libc::SYS_read, libc::SYS_write, libc::SYS_exit_group];
    loop {
        let mut command = Command::new(program("sandbox", &[]));
        let mut child = launch(command.arg("only").args(allowed.iter().map(i64::to_string)));
        match try_attach(child.pid(), &payload()) {
            Ok(injected) => {
                assert_eq!(report_of(&injected).calls, 1);
                await_threads(child.pid(), 1);
                assert_eq!(attach(child.pid()).calls, 2);
                await_threads(child.pid(), 1);
                child.close_stdin();
                child.wait().assert_success();
                return;
            }
            refused => match hazard(refused) {
                Hazard::SeccompKills { syscall } if !allowed.contains(&syscall) => {
                    allowed.push(syscall)
                }
                other => panic!("{other}"),
            },
        }
    }
}

#[test]
fn a_filter_that_returns_an_error_gives_a_clean_failure() {
    require!();
    let child = sandbox("errno", libc::SYS_memfd_create);
    let payload = Payload {
        allow_unchecked_seccomp: true,
        ..payload()
    };
    let cause = failure(try_attach(child.pid(), &payload));
    assert!(
        cause
            .to_string()
            .starts_with("it could not create a memfd: Operation not permitted")
    );
    await_threads(child.pid(), 1);
    finish(child);
}

#[test]
fn a_filter_that_cannot_be_read_needs_the_override_unless_it_is_ours_too() {
    require!(is_full_root(), ROOT);
    let (sandbox, odd) = (program("sandbox", &[]), program("odd", &[]));
    let filter = [
        sandbox.to_str().unwrap(),
        "errno",
        &libc::SYS_mount.to_string(),
    ];
    let child = start(
        "sandbox",
        &[filter[1], filter[2], odd.to_str().unwrap(), "nobody"],
    );
    let pid = child.pid();
    assert_eq!(
        outcome(pid, &[], &[NOBODY]),
        format!("Unsupported {{ pid: {pid}, cause: SeccompUnreadable }}")
    );
    assert_eq!(
        outcome(pid, &[], &[NOBODY, (UNCHECKED_SECCOMP, "1")]),
        "attached"
    );
    assert_eq!(outcome(pid, &filter, &[NOBODY]), "attached");
    finish(child);
}

#[test]
fn strict_seccomp_is_refused() {
    require!(
        status(std::process::id(), "Seccomp") == "0",
        "to run outside a sandbox"
    );
    let mut child = start("sandbox", &["strict"]);
    assert_eq!(hazard(Target::open(child.pid())), Hazard::SeccompStrict);
    child.send_line("");
    child.wait().assert_success();
}
