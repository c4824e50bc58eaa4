//! Runtimes that are loaded late, privately or twice, and what the agent itself brings into a process.

use std::path::{Path, PathBuf};
use std::process::Command;

use wavetap_devkit::{Toolchain, c_program, run};

use crate::job::{Job, Mode, Out, program_source};
use crate::loaded::counts;

fn as_library(source: &str) -> PathBuf {
    let toolchain = Toolchain::get();
    toolchain.hip_program(
        program_source(source),
        &[toolchain.arch()],
        &["-shared", "-fPIC"],
    )
}

fn loader() -> PathBuf {
    crate::attach::late_loader()
}

fn load(job: &mut Job, library: &Path) {
    job.program.child.send_line(library.to_str().unwrap());
    job.program.await_ready();
}

#[test]
fn hip_that_is_loaded_late_is_hooked_before_its_first_call() {
    let mut job = Job::of(
        &loader(),
        Mode::Launched,
        &["--hip-trace", "--kernel-trace"],
    );
    load(&mut job, &as_library("hip_sources.hip"));
    job.run("arguments");
    let trace = job.finish();
    let calls = |name| trace.calls_of(name).len();
    // The library's constructor makes the first two, and the third starts the GPU.
    assert_eq!(
        [
            "__hipRegisterFatBinary",
            "__hipRegisterFunction",
            "hipGetDeviceCount"
        ]
        .map(calls),
        [1, 2, 1]
    );
    assert_eq!(trace.launchers(), counts([("hipLaunchKernel", 1)]));
    assert!(
        !trace.notes.iter().any(|note| note.contains("loaded")),
        "{:?}",
        trace.notes
    );
}

#[test]
fn a_program_built_for_gprof_still_writes_its_profile() {
    let out = Out::new();
    let source = out.file(".c");
    std::fs::write(&source, "int main(void) { return 0; }\n").unwrap();
    run(out
        .record(&[], c_program(source, &["-pg"]))
        .current_dir(out.0.path()))
    .assert_success();
    assert!(
        std::fs::read(out.0.path().join("gmon.out"))
            .unwrap()
            .starts_with(b"gmon")
    );
}

#[test]
fn the_agent_exports_only_its_entry_points_and_needs_no_static_tls() {
    let agent = wavetap_embed::Library::Agent.unpack().unwrap();
    let read = |tool: &str, options: &[&str]| {
        run(Command::new(Toolchain::get().llvm_tool(tool))
            .args(options)
            .arg(&agent))
        .assert_success()
        .stdout
        .clone()
    };
    let exports = read(
        "llvm-nm",
        &["--dynamic", "--defined-only", "--just-symbol-name"],
    );
    assert_eq!(
        Vec::from_iter(exports.lines().filter(|name| !name.starts_with("kokkosp_"))),
        [
            "HSA_AMD_TOOL_PRIORITY",
            "OnLoad",
            "__gmon_start__",
            "__tgt_register_lib",
            "ompt_start_tool",
            "wavetap_agent_attach"
        ]
    );
    // A library with that flag may be refused when it is injected.
    let dynamic = read("llvm-readelf", &["--dynamic"]);
    assert!(
        dynamic.contains("NODELETE") && !dynamic.contains("STATIC_TLS"),
        "{dynamic}"
    );
}
