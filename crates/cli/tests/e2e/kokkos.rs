//! A real Kokkos, on the host, with and without a tool of the user's own.

use std::path::PathBuf;
use std::process::Command;

use wavetap_devkit::{c_library, c_program, run, system_packages};

use crate::job::{Out, program_source};
use crate::markers::roctx_flags;
use crate::roctx::outline;

/// Debian 12's Kokkos is 3.4, which reads only this variable.
const VARIABLE: &str = "KOKKOS_PROFILE_LIBRARY";

const SPANS: [&str; 7] = [
    "kokkos_region /solve",
    "kokkos_parallel_for solve/fill",
    "kokkos_parallel_scan solve/prefix",
    "kokkos_event solve/half way",
    "roctxThreadRangeA solve/crossing",
    "kokkos_parallel_reduce crossing/sum",
    "roctxMarkA /after",
];

pub fn program() -> PathBuf {
    system_packages(&["libtrilinos-kokkos-dev"]);
    let roctx = roctx_flags();
    let kokkos = ["-isystem/usr/include/trilinos", "-ltrilinos_kokkoscore"];
    c_program(
        program_source("kokkos.cpp"),
        &[&roctx.each_ref().map(String::as_str)[..], &kokkos].concat(),
    )
}

#[test]
fn regions_and_kernels_are_spans() {
    let out = Out::new();
    let finished =
        run(out.record(&["--kokkos-trace"], program()).env(VARIABLE, "")).assert_success();
    assert_eq!(finished.stdout, "PASS\n");
    assert_eq!(outline(&out.load()), SPANS);

    let unheard = run(out
        .record(&["--kokkos-trace"], program())
        .env_remove(VARIABLE));
    assert!(unheard.stderr.contains(VARIABLE), "{}", unheard.stderr);
}

#[test]
fn the_users_own_tool_hears_what_it_would_alone() {
    let tool = c_library(program_source("kokkos_tool.c"), &[]);
    let alone = run(Command::new(program()).env(VARIABLE, &tool))
        .assert_success()
        .stdout;
    assert_eq!(
        alone,
        "tool: values in Host, 800 bytes\ntool: fill\ntool: sum\ntool: end 42\nPASS\n"
    );
    for (option, spans) in [("--kokkos-trace", SPANS.len()), ("--marker-trace", 2)] {
        let out = Out::new();
        let finished = run(out.record(&[option], program()).env(VARIABLE, &tool)).assert_success();
        assert_eq!((&finished.stdout, out.load().spans.len()), (&alone, spans));
    }
}

#[test]
fn attaching_is_refused_with_the_reason() {
    let target = wavetap_devkit::Child::spawn(Command::new("cat"));
    let out = Out::new();
    let refused = run(out
        .command("attach", &["--kokkos-trace"])
        .arg(target.pid().to_string()));
    assert_eq!(refused.status.code(), Some(1));
    assert!(
        refused.stderr.contains("Kokkos loads its tool once"),
        "{}",
        refused.stderr
    );
}
