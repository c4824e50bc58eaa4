//! Runtimes that are loaded late, privately or twice, and what the agent itself brings into a process.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetap_devkit::{Toolchain, Version, c_library, c_program, run};

use crate::hip::{self, on_machine, replaced};
use crate::job::{Job, Mode, Out, Program, modes, program_source};
use crate::loaded::{Loaded, counts};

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

fn load(program: &mut Program, library: &Path) {
    program.child.send_line(library.to_str().unwrap());
    program.await_ready();
}

/// Copies one of the runtime's libraries into `folder`, under each of its names.
fn copy_library(folder: &Path, stem: &str, edit: impl Fn(Vec<u8>) -> Vec<u8>) {
    let (installed, name) = (Toolchain::get().library_dir(), format!("{stem}.so"));
    fs::write(
        folder.join(&name),
        edit(fs::read(installed.join(&name)).unwrap()),
    )
    .unwrap();
    for version in 1..=7 {
        fs::hard_link(folder.join(&name), folder.join(format!("{name}.{version}"))).unwrap();
    }
}

/// The copies' own dependencies stay where they are installed.
fn search_path(folder: &Path) -> String {
    format!(
        "{}:{}",
        folder.display(),
        Toolchain::get().library_dir().display()
    )
}

#[test]
fn hip_that_is_loaded_late_is_hooked_before_its_first_call() {
    let mut job = Job::of(
        &loader(),
        Mode::Launched,
        &["--hip-trace", "--kernel-trace"],
    );
    load(&mut job.program, &as_library("hip_sources.hip"));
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
fn a_private_copy_of_the_runtime_is_traced_beside_another_tool_and_an_unused_copy() {
    let (private, toolchain) = (Out::new(), Toolchain::get());
    let folder = private.0.path();
    copy_library(folder, "libamdhip64", |bytes| bytes);
    copy_library(folder, "libhsa-runtime64", |bytes| bytes);
    // Under a name of its own, so that the loader does not take it for the one that HIP needs.
    let unused = folder.join("libhsa-runtime64.so.9");
    fs::write(
        &unused,
        replaced(
            &fs::read(folder.join("libhsa-runtime64.so")).unwrap(),
            b"libhsa-runtime64.so.1\0",
            b"libhsa-runtime64.so.9\0",
        ),
    )
    .unwrap();
    let include = toolchain
        .include_dirs()
        .into_iter()
        .find(|folder| folder.join("hsa").is_dir())
        .unwrap();
    let tool = c_library(
        program_source("hsa_tool.c"),
        &[&format!("-I{}", include.display())],
    );
    let (preload, path) = (
        c_library(program_source("opens_library.c"), &["-ldl"]),
        search_path(folder),
    );
    let environment = [
        ("HSA_TOOLS_LIB", tool.to_str().unwrap()),
        ("LD_LIBRARY_PATH", &path),
        ("LD_PRELOAD", preload.to_str().unwrap()),
        ("LIBRARY_TO_OPEN", unused.to_str().unwrap()),
    ];

    for mode in modes() {
        let trace = on_machine(
            mode,
            1,
            &environment,
            &["--sys-trace"],
            &loader(),
            |program| {
                load(program, &as_library("hip_sources.hip"));
                let maps = fs::read_to_string(format!("/proc/{}/maps", program.pid)).unwrap();
                assert!(maps.contains(unused.to_str().unwrap()));
                assert!(
                    maps.contains(folder.join("libhsa-runtime64.so.1").to_str().unwrap()),
                    "{maps}"
                );
                // ROCm 5 gives an attached agent no notice of its start, so the agent has to find it.
                if mode == Mode::Attached && toolchain.version() < Version(6, 0) {
                    program.run("idle 1000");
                }
                program.child.send_line("allocate 7340032");
                program
                    .child
                    .wait_for_line("the other tool saw 7340032 bytes allocated");
                program.child.wait_for_line("done ");
                program.run("graph 5 2");
            },
        );
        trace.assert_complete();
        assert_eq!(trace.launchers(), counts([("hipGraphLaunch", 10)]));
        assert_eq!(
            crate::hsa::allocations(&trace)
                .filter(|a| a.bytes == 7 << 20)
                .count(),
            2
        );
        assert!(
            !trace
                .notes
                .iter()
                .any(|note| note.contains("several copies")),
            "{:?}",
            trace.notes
        );
    }
}

/// Records one command on a copy of the runtime, in which these exports end in another letter.
fn with_renamed(exports: &[&str], program: &Path, command: &str) -> Loaded {
    let private = Out::new();
    for (stem, prefix) in [("libamdhip64", "hip"), ("libhsa-runtime64", "hsa")] {
        let rename = |bytes: Vec<u8>, export: &&str| {
            let (old, new) = (
                format!("\0{export}\0"),
                format!("\0{}X\0", &export[..export.len() - 1]),
            );
            replaced(&bytes, old.as_bytes(), new.as_bytes())
        };
        copy_library(private.0.path(), stem, |bytes| {
            exports
                .iter()
                .filter(|export| export.starts_with(prefix))
                .fold(bytes, rename)
        });
    }
    let environment = [("LD_LIBRARY_PATH", &*search_path(private.0.path()))];
    on_machine(
        Mode::Launched,
        1,
        &environment,
        &["--sys-trace"],
        program,
        |program| _ = program.run(command),
    )
}

#[test]
fn functions_without_a_wrapper_are_named_and_the_rest_is_recorded() {
    let trace = with_renamed(
        &["hsa_isa_compatible", "hipDeviceGetLimit"],
        &hip::program(),
        "graph 5 2",
    );
    assert_eq!(trace.launchers(), counts([("hipGraphLaunch", 10)]));
    let named: Vec<_> = trace
        .notes
        .iter()
        .filter_map(|note| Some(note.split_once("does not know them: ")?.1))
        .collect();
    // HIP 5 has no table, and says so in a note of its own.
    let has_table = Toolchain::get().version() >= Version(6, 1);
    assert_eq!(
        named,
        ["hipDeviceGetLimiX", "hsa_isa_compatiblX"][usize::from(!has_table)..]
    );
}

#[test]
fn a_runtime_whose_tables_are_not_recognised_runs_untouched_and_the_user_is_told() {
    let trace = with_renamed(
        &["hsa_amd_pointer_info"],
        &crate::hsa::program(),
        "allocate 4096",
    );
    assert_eq!(
        (trace.calls.len(), crate::hsa::allocations(&trace).count()),
        (0, 0)
    );
    assert!(
        trace
            .stderr()
            .contains("wavetap does not recognise this runtime's tables")
    );
}

#[test]
fn a_program_built_for_gprof_still_writes_its_profile() {
    let out = Out::new();
    let source = out.file(".c");
    fs::write(&source, "int main(void) { return 0; }\n").unwrap();
    run(out
        .record(&[], c_program(source, &["-pg"]))
        .current_dir(out.0.path()))
    .assert_success();
    assert!(
        fs::read(out.0.path().join("gmon.out"))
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
            "InitializeInjection",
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
