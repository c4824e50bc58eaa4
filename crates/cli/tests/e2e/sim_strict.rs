//! `wavetap sim --strict` and `--threads`, through the real runtime.

use wavetap_devkit::{Finished, Toolchain, run, workspace_root};

use crate::job::{program_source, wavetap};

fn sim(options: &[&str], argument: &str) -> Finished {
    let toolchain = Toolchain::get();
    let program = toolchain.hip_program(
        program_source("sim_strict.hip"),
        &[toolchain.arch()],
        &["-g"],
    );
    let mut command = wavetap();
    command
        .env_remove("WAVETAP_SIM_STRICT")
        .args(["sim", "--gpu", toolchain.arch()]);
    let mut finished = run(command.args(options).arg("--").arg(program).arg(argument));
    finished.stderr = crate::sim::without_hips_warnings(&finished.stderr);
    finished
}

/// `FILE:LINE` of the line that ends with this comment.
fn line_of(mark: &str) -> String {
    let source =
        std::fs::read_to_string(workspace_root().join(program_source("sim_strict.hip"))).unwrap();
    let index = source
        .lines()
        .position(|line| line.ends_with(mark))
        .unwrap();
    format!("sim_strict.hip:{}\n", index + 1)
}

#[test]
fn a_finding_names_rule_kernel_wave_instruction_and_line() {
    assert_eq!(sim(&[], "hasty").assert_success().stderr, "");
    let warned = sim(&["--strict"], "hasty").assert_success().stderr;
    assert_eq!(
        warned
            .matches("warning on GPU 0 in kernel hasty(int*): ")
            .count(),
        1,
        "{warned}"
    );
    let denied = sim(&["--strict=deny"], "hasty");
    assert!(
        !denied.status.success()
            && denied
                .stderr
                .contains("fault on GPU 0 in kernel hasty(int*)")
    );
    for text in [warned, denied.stderr] {
        let mut rest = text.as_str();
        for part in [
            "is read while a load into it is in flight",
            "): v_mov_b32",
            &line_of("the use"),
            "): global_load_dword",
            &line_of("the load"),
            "in wave 0 of workgroup (0, 0, 0)",
            "rule: pending-load",
        ] {
            rest = rest
                .split_once(part)
                .unwrap_or_else(|| panic!("no {part:?} in {text}"))
                .1;
        }
    }
}

#[test]
fn one_byte_beyond_an_allocation_is_a_fault() {
    sim(&[], "1002").assert_success();
    assert_eq!(sim(&["--strict"], "1001").assert_success().stderr, "");
    let Finished { status, stderr, .. } = sim(&["--strict"], "1002");
    assert!(!status.success(), "{stderr}");
    for part in [
        "in kernel overrun(char*, int): write at",
        &line_of("the overrun"),
        "rule: memory",
    ] {
        assert!(stderr.contains(part), "no {part:?} in {stderr}");
    }
}

#[test]
fn atomics_and_locks_hold_on_any_number_of_threads() {
    let expected = format!("ended with 0 {} {}\n", 500 * 20, 500 * 256 * 20);
    for options in [
        &["--threads=1"][..],
        &["--threads=3"],
        &["--threads=24", "--strict=deny"],
    ] {
        assert_eq!(sim(options, "contend").assert_success().stdout, expected);
    }
}

#[test]
fn options_that_cannot_work_are_refused() {
    let counted = sim(&["--count-instructions"], "64");
    assert_eq!(counted.status.code(), Some(1));
    assert!(
        counted.stderr.contains("help: add --strict"),
        "{}",
        counted.stderr
    );
    let misspelt = run(wavetap()
        .env("WAVETAP_SIM_STRICT", "yes")
        .args(["sim", "true"]));
    assert_eq!(misspelt.status.code(), Some(1));
    assert!(
        misspelt.stderr.contains("off, warn or deny"),
        "{}",
        misspelt.stderr
    );
}
