//! `wavetap doctor`, of the machine and of a process, and its self-test.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use wavetap_devkit::{Toolchain, Version, run, system_program};

use crate::job::{Program, can_attach, recent_toolchain, sim, workload};

/// A `wavetap` that can load this runtime: for an unpacked one, a copy that names its C library.
fn wavetap_for(toolchain: &Toolchain, folder: &Path) -> PathBuf {
    let built = env!("CARGO_BIN_EXE_wavetap");
    if toolchain.loader_flags().is_empty() {
        return built.into();
    }
    let (copy, libraries) = (folder.join("wavetap"), toolchain.library_dir());
    let mut patch = Command::new(system_program("patchelf", "patchelf"));
    patch.arg("--set-interpreter");
    patch.arg(libraries.join("ld-linux-x86-64.so.2"));
    patch.args(["--force-rpath", "--set-rpath"]).arg(libraries);
    run(patch.arg("--output").arg(&copy).arg(built)).assert_success();
    copy
}

/// The exit status, and each check as `status: detail`.
fn doctor(
    toolchain: &Toolchain,
    gpus: &[&str],
    options: &[&str],
) -> (i32, impl Fn(&str) -> String + use<>) {
    let folder = tempfile::tempdir().unwrap();
    let wavetap = wavetap_for(toolchain, folder.path());
    let mut command = Command::new(&wavetap);
    if !gpus.is_empty() {
        command.arg("sim").args(gpus).arg("--").arg(&wavetap);
    }
    command.args(["doctor", "--format=json"]).args(options);
    command.env("WAVETAP_SIM_STRICT", "deny");
    command.env("ROCM_PATH", toolchain.library_dir().with_file_name(""));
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

    for arch in ["gfx942", "gfx950"] {
        let gpu = format!("--gpu={arch}");
        let (status, check) = doctor(recent_toolchain(arch), &[&gpu], &["--self-test"]);
        let right = format!("ok: the kernel gives right results on {arch}");
        assert_eq!((status, check("kernel")), (0, right));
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
