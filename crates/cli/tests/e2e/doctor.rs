//! `wavetap doctor`, of the machine and of a process, and its self-test.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use wavetap_devkit::{Toolchain, Version, run};

use crate::job::{Program, can_attach, recent_toolchain, sim, wavetap, workload};

/// An unpacked ROCm needs its own C library, so in its place the doctor finds the distribution's.
/// Every one of them knows gfx90a.
pub fn use_runtime(command: &mut Command, toolchain: &Toolchain) {
    if toolchain.loader_flags().is_empty() {
        command.env("ROCM_PATH", toolchain.library_dir().with_file_name(""));
    }
}

/// The exit status, and each check as `status: detail`.
fn doctor(
    toolchain: &Toolchain,
    gpus: &[&str],
    options: &[&str],
) -> (i32, impl Fn(&str) -> String + use<>) {
    let mut command = wavetap();
    if !gpus.is_empty() {
        command
            .arg("sim")
            .args(gpus)
            .args(["--", env!("CARGO_BIN_EXE_wavetap")]);
    }
    command.args(["doctor", "--format=json"]).args(options);
    use_runtime(&mut command, toolchain);
    let finished = run(command);
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    println!("{report:#}");
    let check = move |name: &str| {
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == name).unwrap();
        ["status", "detail"]
            .map(|key| check[key].as_str().unwrap())
            .join(": ")
    };
    (finished.status.code().unwrap(), check)
}

#[test]
fn the_self_test_passes_on_every_gpu_of_a_machine() {
    if !can_attach() {
        return;
    }
    let toolchain = Toolchain::get();
    let (status, check) = doctor(toolchain, &["--gpu=gfx90a", "--gpus=2"], &["--self-test"]);
    assert_eq!(
        check("kernel"),
        "ok: the kernel gives right results on gfx90a, gfx90a"
    );
    let tables = check("tables");
    let expected = match Toolchain::get().version() < Version(6, 1) {
        true => "ok: HSA's are recognised; HIP ",
        false => "ok: those of HSA and of HIP ",
    };
    assert!(tables.starts_with(expected), "{tables}");
    assert!(check("launched").starts_with("ok: by the shadow index: 64 of 64 kernels"));
    assert!(check("attached").starts_with("ok: by the gate slot: 64 of 64 kernels"));
    assert!(check("probes").starts_with("ok: launched and attached: 128 of 128 kernels"));
    assert_eq!(status, 0);

    let recent = recent_toolchain("gfx942");
    if recent.loader_flags().is_empty() {
        assert_eq!(doctor(recent, &["--gpu=gfx942"], &["--self-test"]).0, 0);
    }
}

#[test]
fn the_self_test_fails_with_no_gpu() {
    if Path::new("/dev/kfd").exists() {
        return wavetap_devkit::say("skipped the self-test without a GPU: this machine has one");
    }
    let (status, check) = doctor(Toolchain::get(), &[], &["--self-test"]);
    assert_eq!(
        (status, &*check("self-test")),
        (
            1,
            "failed: it cannot run without a GPU, the HSA runtime and the agent"
        )
    );
}

#[test]
fn a_process_is_examined_and_not_touched() {
    if !can_attach() {
        return;
    }
    let (toolchain, program) = (Toolchain::get(), Program::start(sim(workload())));
    let examine = |pid: u32| doctor(toolchain, &[], &[&pid.to_string()]);
    let (status, check) = examine(program.pid);
    assert!(status == 0 && check("process").starts_with("ok: "));
    assert!(
        check("libraries").starts_with("ok: ") && check("libraries").contains("/libamdhip64.so")
    );
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", program.pid)).unwrap();
    assert!(!maps.contains("agent"));
    program.pass();

    let mut ended = Command::new("true").spawn().unwrap();
    nix::sys::wait::waitid(
        nix::sys::wait::Id::Pid(nix::unistd::Pid::from_raw(ended.id() as i32)),
        nix::sys::wait::WaitPidFlag::WEXITED | nix::sys::wait::WaitPidFlag::WNOWAIT,
    )
    .unwrap();
    let (status, check) = examine(ended.id());
    assert!(status == 1 && check("process").starts_with("failed: cannot attach"));
    ended.wait().unwrap();
}
