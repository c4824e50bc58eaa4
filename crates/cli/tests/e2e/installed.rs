//! A folder that `wavetap setup` wrote, and building against it as a user would.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use wavetap_devkit::{run, system_program, workspace_root};

use crate::job::{Program, can_attach, sim, wavetap, workload};
use crate::loaded::Loaded;

pub struct Installed(TempDir);

impl Installed {
    pub fn new() -> Self {
        let installed = Self(tempfile::tempdir().unwrap());
        run(wavetap().arg("setup").arg(installed.path(""))).assert_success();
        installed
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// It runs in the folder, which is where its files then go.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.path(program));
        command.current_dir(self.path(""));
        command
    }

    pub fn build(&self, source: impl AsRef<Path>, package: &str, flags: &[&str]) -> PathBuf {
        let mut config = Command::new(system_program("pkg-config", "pkg-config"));
        config.env("PKG_CONFIG_PATH", self.path("lib/pkgconfig"));
        let config = run(config.args(["--cflags", "--libs", package])).assert_success();
        let output = self.path(source.as_ref().file_stem().unwrap());
        let mut compiler = Command::new(system_program("cc", "gcc"));
        compiler
            .args(["-Wall", "-Werror", "-Wl,--as-needed"])
            .args(flags)
            .arg(workspace_root().join(source));
        run(compiler
            .arg("-o")
            .arg(&output)
            .args(config.stdout.split_whitespace()))
        .assert_success();
        output
    }

    pub fn dispatches(&self, prefix: impl std::fmt::Display) -> usize {
        Loaded::whole(&self.path(format!("{prefix}.wavetap")))
            .dispatches
            .len()
    }
}

/// An installation and a program to attach to, if attaching is allowed.
pub fn with_target() -> Option<(Installed, Program)> {
    can_attach().then(|| (Installed::new(), Program::start(sim(workload()))))
}

/// A program whose parent, `child.pid()`, is a shell.
pub fn under_a_shell() -> Program {
    Program::start(sim("sh").args(["-c", r#""$0"; true"#]).arg(workload()))
}

#[test]
fn setup_can_be_repeated_and_replaces_only_its_own_files() {
    let installed = Installed::new();
    let setup = |folder: &dyn AsRef<OsStr>| run(wavetap().arg("setup").arg(folder));
    setup(&installed.path("")).assert_success();

    let theirs = installed.path("rocm/bin/rocprofv3");
    fs::create_dir_all(theirs.parent().unwrap()).unwrap();
    fs::write(&theirs, "theirs").unwrap();
    for (folder, reason) in [
        ("rocm", "wavetap did not write it"),
        ("a b", "cannot hold the path"),
    ] {
        let refused = setup(&installed.path(folder));
        assert_eq!(
            (refused.status.code(), refused.stderr.contains(reason)),
            (Some(1), true)
        );
        assert!(!installed.path(folder).join("lib").exists());
    }
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
}

#[test]
fn each_library_has_its_own_soname_and_exports_what_the_headers_declare() {
    let installed = Installed::new();
    let headers = ["rocprofiler-sdk-rocattach/rocattach.h", "wavetap/wavetap.h"];
    let headers = headers
        .map(|header| fs::read_to_string(installed.path("include").join(header)).unwrap())
        .concat();
    let before_brackets = headers
        .split('(')
        .filter_map(|text| text.rsplit(' ').next());
    let mut declared: Vec<_> = before_brackets
        .filter(|name| name.starts_with("rocattach_") || name.starts_with("wavetap_"))
        .collect();
    declared.sort();
    assert_eq!(declared.len(), 14);

    for name in ["librocprofiler-sdk-rocattach.so", "libwavetap.so"] {
        let inspect = |tool, options: &[&str]| {
            let mut tool = Command::new(system_program(tool, "binutils"));
            run(tool.args(options).arg(installed.path("lib").join(name)))
                .assert_success()
                .stdout
        };
        assert!(inspect("readelf", &["-d"]).contains(&format!("soname: [{name}.1]")));
        let exports = inspect("nm", &["-D", "--defined-only"]);
        let mut exports =
            Vec::from_iter(exports.lines().filter_map(|line| line.rsplit(' ').next()));
        exports.sort();
        assert_eq!(exports, declared);
    }
}

#[test]
fn bash_completes_options_and_each_command_has_a_man_page() {
    let installed = Installed::new();
    let script = r#"source "$0"; COMP_WORDS=(wavetap doctor --self); COMP_CWORD=2
                    _wavetap wavetap --self doctor; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]);
    let completed = run(bash.arg(installed.path("share/bash-completion/completions/wavetap")));
    assert_eq!(completed.assert_success().stdout, "--self-test\n");

    let mut groff = Command::new(system_program("groff", "groff-base"));
    groff.args(["-man", "-Tascii", "-P-cbou"]);
    let page = run(groff.arg(installed.path("share/man/man1/wavetap-record.1")));
    let page = page.assert_success().stdout;
    assert!(
        page.contains("wavetap-record - Run") && page.contains("--kernel-trace"),
        "{page}"
    );
}
