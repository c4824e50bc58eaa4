//! `wavetap sim`: unmodified HIP and HSA programs on the virtual GPU.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetap_devkit::{Child, Finished, Toolchain, Version, c_program, real_gpu, run, say};

const HIP_SOURCE: &str = "crates/cli/tests/programs/sim_hip.hip";
const NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

pub fn archs() -> Vec<&'static str> {
    let all = ["gfx942", "gfx90a"].into_iter();
    all.filter(|arch| Toolchain::get().supports(arch)).collect()
}

fn sim(options: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = crate::job::wavetap();
    command.arg("sim").args(options).arg("--").arg(program);
    command
}

fn example(name: &str) -> PathBuf {
    Toolchain::get().hip_program(format!("examples/{name}.hip"), &archs(), &[])
}

fn hip_case(options: &[&str], case: &str) -> Command {
    let toolchain = Toolchain::get();
    // This function of the old `printf` hides from clang 19 which arguments a kernel uses. HIP 5
    // then takes the kernel for one that enqueues others, and crashes before it reaches the GPU.
    let flags: &[&str] = if toolchain.version() < Version(6, 0) {
        &[
            "-mllvm",
            "-force-remove-attribute=__ockl_hostcall_internal:optnone",
        ]
    } else {
        &[]
    };
    let mut command = sim(options, toolchain.hip_program(HIP_SOURCE, &archs(), flags));
    command.arg(case);
    command
}

fn queue_case(case: &str) -> Finished {
    queue_case_with(&[], case)
}

fn queue_case_with(options: &[&str], case: &str) -> Finished {
    let toolchain = Toolchain::get();
    let program = toolchain.hsa_program("crates/cli/tests/programs/sim_queue.cpp", &[]);
    let code = toolchain.code_object(HIP_SOURCE, toolchain.arch(), &[]);
    run(
        sim(&[&["--gpu", toolchain.arch()], options].concat(), program)
            .arg(case)
            .arg(code),
    )
}

/// ROCm 7 warns that HIP leaks signals, and that it releases a buffer that it could not create.
pub fn without_hips_warnings(stderr: &str) -> String {
    let is_warning = |line: &str| {
        line.starts_with("Warning: Resource leak detected") || line.contains("VMemoryHandleRelease")
    };
    let lines = stderr.split_inclusive('\n');
    lines.filter(|line| !is_warning(line)).collect()
}

/// Runs a program that must pass. Returns its output, and how often the GPU's log has each of its
/// own kernels with each grid.
pub fn run_logged(command: &mut Command) -> (Finished, BTreeMap<String, usize>) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let finished = run(command.env("WAVETAP_SIM_LOG", log.path())).assert_success();
    assert_eq!(without_hips_warnings(&finished.stderr), "");
    let mut counts = BTreeMap::new();
    for line in fs::read_to_string(log.path()).unwrap().lines() {
        let (_pid, dispatch) = line.split_once(' ').unwrap();
        if !dispatch.starts_with("(unnamed) ") && !dispatch.starts_with("__amd_rocclr_") {
            *counts.entry(dispatch.to_owned()).or_default() += 1;
        }
    }
    (finished, counts)
}

/// Runs a case on each architecture. The program and the GPU must both count `kernels`.
fn check_hip_case(case: &str, output: &str, kernels: usize) {
    for arch in archs() {
        let (finished, counts) = run_logged(&mut hip_case(&["--gpu", arch], case));
        assert_eq!(
            finished.stdout,
            format!("{output}PASS: launched {kernels} kernels\n")
        );
        assert_eq!(counts.values().sum::<usize>(), kernels, "{counts:?}");
    }
}

/// Checks that the GPU made one report, and that the runtime then aborted, or HIP 7 returned an
/// error. Returns the report.
#[track_caller]
pub fn fault_report(finished: &Finished) -> &str {
    assert_eq!(finished.stderr.matches("wavetap sim: fault").count(), 1);
    let (stderr, status) = (&finished.stderr, finished.status);
    let (report, _) = match stderr.split_once("\nMemory access fault by GPU node-1") {
        Some(parts) => {
            assert_eq!(status.signal(), Some(libc::SIGABRT));
            parts
        }
        None => {
            assert_eq!(status.code(), Some(1));
            // Whichever call comes first after the fault gets the error.
            let (report, error) = stderr.split_once("\nFAIL: ").unwrap();
            assert!(error.contains(": an illegal memory access"), "{error}");
            (report, error)
        }
    };
    report.split_once("wavetap sim: fault on GPU 0 ").unwrap().1
}

#[test]
fn the_examples_pass_and_run_the_kernels_that_they_count() {
    let two_rounds: [(&str, &[(&str, usize)]); 5] = [
        ("vector_add", &[("_Z10vector_addPKfS0_Pfi 10240 1 1", 2)]),
        ("matmul", &[("_Z6matmulPKfS0_Pfi 96 96 1", 2)]),
        (
            "reduction",
            &[
                ("_Z6reducePKdPdi 8192 1 1", 2),
                ("_Z6reducePKdPdi 256 1 1", 2),
            ],
        ),
        ("histogram", &[("_Z9histogramPKhPji 4096 1 1", 2)]),
        (
            "streams",
            &[
                ("_Z4blurILi4EEvPKiPi 128 128 1", 2),
                ("_Z4blurILi1EEvPKiPi 128 128 1", 6),
                ("_Z10find_edgesPKiPi 128 128 1", 8),
                ("_Z11count_edgesPKiPi 2048 1 1", 2),
            ],
        ),
    ];
    for (name, dispatches) in two_rounds {
        let expected: BTreeMap<_, _> = dispatches
            .iter()
            .map(|&(dispatch, count)| (dispatch.to_owned(), count))
            .collect();
        let total: usize = expected.values().sum();
        for arch in archs() {
            let (finished, counts) = run_logged(sim(&["--gpu", arch], example(name)).arg("2"));
            assert_eq!(finished.stdout, format!("PASS: launched {total} kernels\n"));
            assert_eq!(counts, expected);
        }
    }
}

#[test]
fn a_looping_example_has_the_commands_pid_and_ends_on_a_line() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = sim(&["--gpu", Toolchain::get().arch()], example("vector_add"));
    let mut child = Child::spawn(command.arg("--loop").env("WAVETAP_SIM_LOG", log.path()));
    let line = format!("{} _Z10vector_add", child.pid());
    child.wait_for_line("ready");
    child.wait_for_line("round 3");
    child.send_line("");
    let finished = child.wait().assert_success();
    let rounds = 1 + finished.stdout.matches("round ").count();
    assert!(
        finished
            .stdout
            .ends_with(&format!("\nPASS: launched {rounds} kernels\n"))
    );
    assert_eq!(
        fs::read_to_string(log.path())
            .unwrap()
            .matches(&line)
            .count(),
        rounds
    );
}

#[test]
fn an_example_says_when_there_is_no_gpu() {
    let mut command = Command::new(example("vector_add"));
    if real_gpu().is_some() {
        command.env("ROCR_VISIBLE_DEVICES", "");
    }
    let finished = run(command);
    assert_eq!(finished.status.code(), Some(1));
    assert!(finished.stderr.contains("HIP finds no GPU\nhelp: "));
}

#[test]
fn a_runtime_that_is_too_old_for_the_gpu_is_named_and_no_other() {
    for arch in ["gfx950", "gfx942", "gfx90a"] {
        let finished = run(sim(&["--gpu", arch], example("vector_add")).arg("1"));
        let finds_none = finished.stderr.contains("HIP finds no GPU");
        let message = format!("does not know {arch}, so it will find no GPU\nhelp: simulate ");
        let messages = finished.stderr.matches(&message).count();
        assert_eq!(messages, usize::from(finds_none), "{}", finished.stderr);
    }
}

#[test]
fn scratch_grows_and_is_taken_back() {
    check_hip_case("scratch", "", 5);
}

#[test]
fn a_kernel_can_print() {
    check_hip_case(
        "device_printf",
        "lane 0 says 40\nlane 1 says 41\nlane 2 says 42\n",
        1,
    );
}

#[test]
fn a_graph_replays_each_node() {
    check_hip_case("graphs", "", 2000);
}

#[test]
fn fills_and_linear_and_rectangular_copies_move_the_right_bytes() {
    check_hip_case("copies", "", 0);
}

#[test]
fn kernels_reach_managed_and_registered_memory() {
    check_hip_case("host_memory", "", 2);
    // Without shared virtual memory, registered memory has another address on the GPU.
    run_logged(
        hip_case(&["--gpu", Toolchain::get().arch()], "host_memory").env("HSA_USE_SVM", "0"),
    );
}

#[test]
fn a_spinning_kernel_and_a_waiting_stream_block_no_other_stream() {
    check_hip_case("waits", "", 4);
}

#[test]
fn device_memory_runs_out_and_is_given_back() {
    check_hip_case("too_much_memory", "", 1);
}

#[test]
fn each_of_several_gpus_works() {
    let arch = Toolchain::get().arch();
    for gpus in [2, 8] {
        let (finished, counts) = run_logged(&mut hip_case(
            &["--gpu", arch, "--gpus", &gpus.to_string()],
            "every_gpu",
        ));
        let listed: String = (0..gpus)
            .map(|gpu| format!("GPU {gpu} is {arch}\n"))
            .collect();
        assert_eq!(
            finished.stdout,
            format!("{listed}PASS: launched {gpus} kernels\n")
        );
        assert_eq!(counts["affine 1024 1 1"], gpus);
    }
}

#[test]
fn children_forked_before_and_during_use_leave_the_parent_whole() {
    let (finished, counts) =
        run_logged(&mut hip_case(&["--gpu", Toolchain::get().arch()], "forks"));
    assert_eq!(finished.stdout, "PASS: launched 2 kernels\n");
    assert_eq!((counts["affine 1024 1 1"], counts["spin 1 1 1"]), (2, 1));
}

#[test]
fn a_stray_address_is_reported_with_kernel_pc_and_instruction() {
    for arch in archs() {
        let finished = run(hip_case(&["--gpu", arch], "stray_address"));
        let report = fault_report(&finished);
        assert!(report.starts_with("in kernel poke(int*, int): write at 0x123450,"));
        assert!(report.contains("at pc 0x") && report.contains("): global_store_dword v"));
        let aborts = Toolchain::get().version() < Version(7, 0);
        assert_eq!(finished.stderr.contains("on address 0x123450"), aborts);
    }
}

#[test]
fn an_unknown_instruction_is_reported_with_kernel_pc_and_encoding() {
    for arch in archs() {
        let finished = run(hip_case(&["--gpu", arch], "unknown_instruction"));
        let report = fault_report(&finished);
        assert!(report.starts_with("in kernel garbled: illegal instruction\n  at pc 0x"));
        assert!(report.contains("(entry+0x0): .long 0xbfff0000"));
    }
}

#[test]
fn memory_that_goes_away_under_a_kernel_is_a_gpu_fault() {
    let unmapped = run(hip_case(
        &["--gpu", Toolchain::get().arch()],
        "unmapped_under_a_kernel",
    ));
    for finished in [unmapped, queue_case("freed_under_a_kernel")] {
        assert!(fault_report(&finished).starts_with("in kernel spin: read at 0x"));
    }
}

#[test]
fn the_packet_processor_keeps_its_promises() {
    for case in [
        "fetching",
        "half_written",
        "barriers",
        "ticks",
        "destroyed_under_a_kernel",
        "polite",
    ] {
        assert_eq!(queue_case(case).assert_success().stdout, "PASS\n");
    }
}

#[test]
fn chaos_really_prefetches_waits_overtakes_and_checks_signals() {
    let under =
        |behaviours, case| queue_case_with(&["--chaos=5", "--chaos-only", behaviours], case);
    for (behaviours, case) in [
        ("eager", "eager"),
        ("stale", "stale"),
        ("lazy", "lazy"),
        ("early-index,garbage,reorder", "overtaking"),
    ] {
        let finished = under(behaviours, case).assert_success();
        assert_eq!(finished.stdout, "PASS\n");
        assert_eq!(
            finished.stderr,
            format!("wavetap sim: chaos 5: {behaviours}\n")
        );
    }
    for (case, state) in [
        ("destroyed_signal", "has been destroyed"),
        ("completed_signal", "is already complete"),
    ] {
        assert!(fault_report(&under("strict", case)).ends_with(state));
    }
}

#[test]
fn a_bad_doorbell_or_packet_is_a_gpu_fault() {
    for (case, report) in [
        (
            "early_doorbell",
            "the doorbell was rung for packet 5, but the write index is 2",
        ),
        (
            "unknown_packet",
            "unsupported AQL packet with header 0x00000077",
        ),
    ] {
        assert_eq!(
            fault_report(&queue_case(case)),
            format!("in a queue: {report}")
        );
    }
}

#[test]
fn the_driver_keeps_errno_and_signals_and_reports_what_it_lacks() {
    let program = c_program("crates/cli/tests/programs/sim_driver.c", &[]);
    let refusal = "wavetap sim: the virtual GPU does not support the driver request 0x7e\n";
    let finished = run(sim(&[], &program)).assert_success();
    assert_eq!((&*finished.stdout, &*finished.stderr), ("PASS\n", refusal));

    let finished = run(sim(&[], &program).arg("unknown-packet"));
    assert_eq!(finished.status.signal(), Some(libc::SIGABRT));
    assert!(
        finished
            .stderr
            .ends_with("unsupported SDMA packet with header 0x00000063\n")
    );
}

#[test]
fn a_shells_children_see_the_topology_and_no_file_is_left() {
    let temporary = tempfile::tempdir().unwrap();
    let script = format!(
        "ls {NODES}; grep -h -e simulated -e gfx_target {NODES}/*/properties; \
         ls /proc/$$/task | wc -l"
    );
    let mut command = sim(&["--gpu", "gfx90a", "--gpus", "2"], "sh");
    let finished = run(command
        .arg("-c")
        .arg(script)
        .env("TMPDIR", temporary.path()))
    .assert_success();
    let gpu = "simulated 1\ngfx_target_version 90010\n";
    assert_eq!(finished.stdout, format!("0\n1\n2\n{gpu}{gpu}1\n"));
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn the_users_own_preloads_and_exit_status_are_kept() {
    let finished = run(sim(&[], "sh")
        .args(["-c", "echo $LD_PRELOAD; exit 7"])
        .env("LD_PRELOAD", "libm.so.6"));
    assert_eq!(finished.status.code(), Some(7));
    assert!(finished.stdout.starts_with("libm.so.6:/"));
}

#[test]
fn it_needs_no_root() {
    if !nix::unistd::geteuid().is_root() {
        say("not root: every other test shows that the virtual GPU needs none");
        return;
    }
    if !Toolchain::get().loader_flags().is_empty() {
        say("skipped running as another user: it may not read this runtime's own dynamic loader");
        return;
    }
    // Root's folders are closed to others, so all that the program needs is put in an open one.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let bring = |file: &Path| {
        let place = folder.path().join(file.file_name().unwrap());
        if fs::hard_link(file.canonicalize().unwrap(), &place).is_err() {
            // A copy made here could be held open by another test's fork, and then not execute.
            run(Command::new("cp").arg(file).arg(&place)).assert_success();
        }
        place
    };
    let program = example("vector_add");
    let needed = run(Command::new("ldd").arg(&program)).assert_success();
    let libraries = needed.stdout.split_whitespace().map(Path::new);
    for library in libraries.filter(|path| path.starts_with(Toolchain::get().library_dir())) {
        bring(library);
    }

    const NOBODY: u32 = 65534;
    let mut command = Command::new(bring(Path::new(env!("CARGO_BIN_EXE_wavetap"))));
    command
        .args(["sim", "--gpu", Toolchain::get().arch(), "--"])
        .arg(bring(&program))
        .arg("1");
    command
        .env_clear()
        .env("HOME", folder.path())
        .env("LD_LIBRARY_PATH", folder.path());
    let finished = run(command.uid(NOBODY).gid(NOBODY).current_dir(folder.path())).assert_success();
    assert_eq!(finished.stdout, "PASS: launched 1 kernels\n");
}

#[test]
fn bad_arguments_get_one_clear_message() {
    for (options, culprit) in [
        (["--gpus", "0"], "1..=8"),
        (["--gpus", "9"], "1..=8"),
        (["--gpu", "gfx1100"], "gfx942, gfx90a"),
        (["--chaos", "seven"], "--chaos <SEED>"),
        (["--chaos=1", "--chaos-with=calm"], "eager, stale, lazy"),
        (["--chaos-only", "lazy"], "--chaos <SEED>"),
    ] {
        let finished = run(sim(&options, "true"));
        assert_eq!(finished.status.code(), Some(2));
        assert!(finished.stderr.contains(culprit));
    }

    let mut unwritable_log = sim(&[], "true");
    unwritable_log.env("WAVETAP_SIM_LOG", "/no/such/log");
    for (command, cause) in [
        (
            sim(&[], "./no-such-program"),
            "cannot run \"./no-such-program\": No such file",
        ),
        (
            sim(&[], "/dev/null"),
            "cannot run \"/dev/null\": Permission denied",
        ),
        (
            sim(&["--chaos=1", "--chaos-with=lazy,stale"], "true"),
            "stale and lazy are different ways to fetch packets",
        ),
        (
            unwritable_log,
            "cannot log dispatches to \"/no/such/log\": No such file",
        ),
    ] {
        let finished = run(command);
        assert_eq!(finished.status.code(), Some(1));
        let (first, rest) = finished.stderr.split_once("\nhelp: ").unwrap();
        assert!(first.starts_with(&format!("wavetap: {cause}")));
        assert_eq!((first.lines().count(), rest.lines().count()), (1, 1));
    }
}
