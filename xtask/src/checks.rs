//! `cargo xtask test` and `cargo xtask soak`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use wavetap_devkit::{
    Route, Toolchain, find_program, perfetto, python_env, say, target_dir, workspace_root,
};

use crate::cargo::{cargo, command, step};
use crate::codegen;

const PYTHON_LINTERS: &[&str] = &["mypy==2.5.0", "ruff==0.17.8"];

/// Programs for the unpacked ROCm 7 have a run path to it, and to a newer C library. That outranks
/// `LD_LIBRARY_PATH`, through which some tests swap in an edited runtime, and does not reach the
/// libraries of LLVM 19's OpenMP. Its compiler also rejects the distribution's rocPRIM.
const NOT_ON_UNPACKED_ROCM: &[&str] = &[
    "loading::a_private_copy_of_the_runtime",
    "loading::a_runtime_whose_tables_are_not_recognised",
    "loading::functions_without_a_wrapper",
    "openmp::",
    "report::a_target_construct",
    "libraries::rocprim",
];

pub fn test() -> Result<()> {
    let toolchain = set_up();
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !cargo(subcommand)
            .arg("--version")
            .output()?
            .status
            .success()
        {
            step(command("rustup").args(["component", "add", component]))?;
        }
    }
    step(&mut cargo("fmt --all --check"))?;
    step(&mut cargo(
        "clippy --workspace --all-targets --locked -- -D warnings",
    ))?;
    lint_python()?;
    crate::licences::audit()?;
    codegen::check()?;
    cargo_test(toolchain, &[])?;
    say("all checks passed");
    Ok(())
}

/// Goes on after a failure, so that one run finds them all.
pub fn soak() -> Result<()> {
    let toolchain = set_up();
    let mut failures = Vec::new();
    let mut test = |toolchain: &Toolchain, arguments: &[&str]| {
        if let Err(error) = cargo_test(toolchain, arguments) {
            failures.push(format!("on {toolchain}: {error:#}"));
        }
    };
    if find_program("apt-get").is_some() {
        for route in [Route::Distribution, Route::Experimental] {
            let other = Toolchain::by_route(route)?;
            say(format_args!("end-to-end tests on {other}"));
            if let Some(manifest) = other.manifest() {
                let versions = fs::read_to_string(manifest)?;
                let versions: Vec<_> = versions.lines().collect();
                say(format_args!("its packages: {}", versions.join(", ")));
            }
            let mut arguments = vec!["--test", "e2e", "--"];
            if route == Route::Experimental {
                arguments.extend(
                    NOT_ON_UNPACKED_ROCM
                        .iter()
                        .flat_map(|test| ["--skip", test]),
                );
            }
            test(&other, &arguments);
        }
    } else {
        say("skipping the tests on other releases of ROCm: installing them needs apt-get");
    }
    test(toolchain, &["--", "--ignored", "soak_"]);
    ensure!(failures.is_empty(), failures.join("\n"));
    say("all long checks passed");
    Ok(())
}

/// Tests install what they need when they first need it. Doing it here puts a password prompt or
/// a failed download before the long builds.
fn set_up() -> &'static Toolchain {
    let toolchain = Toolchain::get();
    say(format_args!(
        "using {toolchain}, on {}",
        crate::bench::processor()
    ));
    perfetto::set_up();
    toolchain
}

fn cargo_test(toolchain: &Toolchain, arguments: &[&str]) -> Result<()> {
    let mut test = cargo("test --workspace --locked --no-fail-fast");
    step(
        test.args(arguments)
            .env(Route::VARIABLE, toolchain.route().name()),
    )
}

fn lint_python() -> Result<()> {
    let mut files = Vec::new();
    find_python(workspace_root(), &mut files)?;
    if files.is_empty() {
        return Ok(());
    }
    files.sort();
    let linters = python_env(PYTHON_LINTERS);
    let ruff = || command(linters.tool("ruff"));
    step(ruff().args(["check", "--no-cache"]).args(&files))?;
    step(
        ruff()
            .args(["format", "--check", "--no-cache"])
            .args(&files),
    )?;
    let is_test_code = |file: &Path| file.iter().any(|part| part == "tests" || part == "devkit");
    files.retain(|file| !is_test_code(file));
    if files.is_empty() {
        return Ok(());
    }
    let mut mypy = command(linters.tool("mypy"));
    step(
        mypy.env("MYPY_CACHE_DIR", target_dir().join("mypy"))
            .arg("--strict")
            .args(&files),
    )
}

/// Passes over hidden folders, build output and virtual environments.
fn find_python(dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            let foreign = entry.file_name().to_string_lossy().starts_with('.')
                || path == target_dir()
                || ["CACHEDIR.TAG", "pyvenv.cfg"]
                    .iter()
                    .any(|mark| path.join(mark).exists());
            if !foreign {
                find_python(&path, files)?;
            }
        } else if path.extension().is_some_and(|extension| extension == "py") {
            files.push(path.strip_prefix(workspace_root())?.into());
        }
    }
    Ok(())
}
