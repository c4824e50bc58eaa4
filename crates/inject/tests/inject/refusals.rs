//! What cannot be done safely is refused, and the target goes on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::ptrace;
use nix::unistd::Pid;
use wavetap_devkit::{run, system_program};
use wavetap_inject::{Absence, Error, Failure, Hazard, Target};

use crate::support::*;

#[track_caller]
fn absence(pid: u32) -> Absence {
    match Target::open(pid) {
        Err(Error::NoSuchProcess { cause, .. }) => cause,
        other => panic!("expected no process, got {other:?}"),
    }
}

#[test]
fn ids_that_name_no_live_process() {
    // The kernel's ids stay below 2^22.
    for pid in [0, 1 << 23, u32::MAX] {
        assert_eq!(absence(pid), Absence::Unknown);
    }
    assert_eq!(hazard(Target::open(std::process::id())), Hazard::Ourselves);
    let mut child = start("churn", &[]);
    let process = child.pid();
    assert_eq!(
        absence(numbers(process, "task")[1]),
        Absence::Thread { process }
    );
    child.signal(libc::SIGKILL);
    await_threads(process, 1);
    await_state(process, 'Z');
    assert_eq!(absence(process), Absence::Exited);
}

#[test]
fn a_stopped_program_stays_stopped() {
    require!();
    let mut child = start("idle", &[]);
    child.signal(libc::SIGSTOP);
    await_state(child.pid(), 'T');
    let message = Target::open(child.pid()).unwrap_err().to_string();
    let help = "help: resume it with `fg` or `kill -CONT`, then try again";
    assert_eq!(
        message,
        format!(
            "cannot attach to process {}: it is stopped\n{help}",
            child.pid()
        )
    );
    assert!(status(child.pid(), "State").starts_with('T'));
    child.signal(libc::SIGCONT);
    finish(child);
}

/// A cgroup below this process's own, which is thawed and removed when dropped.
struct Freezer {
    folder: PathBuf,
    file: &'static str,
    thawed: &'static str,
}

impl Drop for Freezer {
    fn drop(&mut self) {
        let _ = fs::write(self.folder.join(self.file), self.thawed);
        let members = fs::read_to_string(self.folder.join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines() {
            let _ = fs::write(self.folder.with_file_name("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.folder);
    }
}

#[test]
fn a_frozen_program() {
    require!();
    let own_groups = proc_text(std::process::id(), "cgroup");
    let mut tested = false;
    for (mount, controller, file, frozen, thawed) in [
        ("/sys/fs/cgroup", "::/", "cgroup.freeze", "1", "0"),
        ("/sys/fs/cgroup/unified", "::/", "cgroup.freeze", "1", "0"),
        (
            "/sys/fs/cgroup/freezer",
            ":freezer:/",
            "freezer.state",
            "FROZEN",
            "THAWED",
        ),
    ] {
        let own = own_groups
            .lines()
            .find_map(|line| line.split_once(controller));
        let parent = Path::new(mount).join(own.unwrap_or_default().1);
        let folder = parent.join(format!("wavetap-test-{}", std::process::id()));
        if !parent.join("cgroup.procs").exists() || fs::create_dir(&folder).is_err() {
            continue;
        }
        let child = start("idle", &[]);
        let freezer = Freezer {
            folder,
            file,
            thawed,
        };
        let set = |file, value: &str| fs::write(freezer.folder.join(file), value);
        if set("cgroup.procs", &child.pid().to_string()).is_err() || set(file, frozen).is_err() {
            continue;
        }
        eventually("it is refused", || Target::open(child.pid()).is_err());
        assert_eq!(hazard(Target::open(child.pid())), Hazard::Frozen);
        drop(freezer);
        attach(child.pid());
        finish(child);
        tested = true;
    }
    require!(tested, "permission to create a cgroup");
}

#[test]
fn a_program_under_a_debugger() {
    require!();
    let child = start("idle", &[]);
    let pid = child.pid();
    let debugger = std::thread::spawn(move || {
        ptrace::seize(Pid::from_raw(pid as i32), ptrace::Options::empty()).unwrap();
        hazard(Target::open(pid))
    });
    let tracer = std::process::id();
    let name = proc_text(tracer, "comm").trim().to_owned();
    assert_eq!(debugger.join().unwrap(), Hazard::Traced { tracer, name });
    eventually("it is free", || status(pid, "TracerPid") == "0");
    attach(pid);
    finish(child);
}

#[test]
fn static_programs() {
    require!();
    for flag in ["-static", "-static-pie"] {
        let child = launch(&mut Command::new(program("idle", &[flag])));
        assert_eq!(hazard(Target::open(child.pid())), Hazard::Static);
        finish(child);
    }
}

#[test]
fn a_musl_program() {
    require!();
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("idle");
    let mut build = Command::new(system_program("musl-gcc", "musl-tools"));
    run(build.arg(source("idle.c")).arg("-o").arg(&binary)).assert_success();
    let directly = launch(&mut Command::new(&binary));
    let through_loader = launch(Command::new("/lib/ld-musl-x86_64.so.1").arg(&binary));
    for child in [directly, through_loader] {
        assert_eq!(hazard(Target::open(child.pid())), Hazard::Musl);
        finish(child);
    }
}

#[test]
fn a_32_bit_program() {
    require!();
    let path = program("tiny32", &["-m32", "-nostdlib", "-static", "-fno-pic"]);
    let probe = Command::new(&path)
        .stdout(std::process::Stdio::null())
        .spawn();
    let runs = probe.is_ok_and(|mut it| it.kill().and_then(|()| it.wait()).is_ok());
    require!(runs, "a kernel that allows 32-bit programs");
    let child = launch(&mut Command::new(path));
    assert_eq!(hazard(Target::open(child.pid())), Hazard::Not64Bit);
}

#[test]
fn a_glibc_older_than_the_library_needs() {
    require!();
    let mut image = payload().image.to_vec();
    let version = memchr::memmem::find(&image, b"GLIBC_2.2.5\0").unwrap();
    image[version..][..11].copy_from_slice(b"GLIBC_2.999");
    let child = start("idle", &[]);
    let maps = proc_text(child.pid(), "maps");
    let cause = hazard(try_attach(child.pid(), &payload_of(&image)));
    assert!(
        matches!(&cause, Hazard::OldGlibc { needed, newest } if needed == "GLIBC_2.999" && newest.starts_with("GLIBC_2.")),
        "{cause}"
    );
    assert_eq!(proc_text(child.pid(), "maps"), maps);
    finish(child);
}

#[test]
fn a_corrupt_list_of_libraries() {
    require!();
    std::thread::scope(|scope| {
        for state in ["looped-list", "wild-list"] {
            scope.spawn(move || {
                let child = launch(Command::new(program("odd", &["-Wl,-z,now"])).arg(state));
                assert!(matches!(
                    failure(Target::open(child.pid())),
                    Failure::LoaderBusy
                ));
                finish(child);
            });
        }
    });
}

#[test]
fn a_program_at_its_limits() {
    require!();
    for (state, expected_action, errno) in [
        ("few-files", "create a memfd", libc::EMFILE),
        ("no-memory", "start a thread", libc::EAGAIN),
    ] {
        let child = start("odd", &[state]);
        let descriptors = numbers(child.pid(), "fd");
        let Failure::InTarget { action, error } = failure(try_attach(child.pid(), &payload()))
        else {
            panic!("another failure")
        };
        assert_eq!(
            (action, error.raw_os_error()),
            (expected_action, Some(errno))
        );
        await_threads(child.pid(), 1);
        assert_eq!(numbers(child.pid(), "fd"), descriptors);
        finish(child);
    }
}
