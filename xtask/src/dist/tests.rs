//! Each way of installing, as a user who is not root, with no variables and a read-only home.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use wavetap_devkit::{
    Child, Finished, conda_install, run, say, system_packages, system_program, workspace_root,
};

use super::{Made, VERSION, copy, make, newest_glibc, tools};

const NOBODY: u32 = 65_534;

fn made() -> &'static Made {
    static MADE: OnceLock<Made> = OnceLock::new();
    MADE.get_or_init(|| make().unwrap())
}

struct User(TempDir);

impl User {
    fn new() -> Self {
        let user = Self(tempfile::tempdir().unwrap());
        fs::create_dir(user.path("home")).unwrap();
        fs::set_permissions(user.path("home"), Permissions::from_mode(0o555)).unwrap();
        if is_root() {
            std::os::unix::fs::chown(&user.0, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        user
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Puts a file where the user can read it.
    fn give(&self, file: &Path) -> PathBuf {
        let own = self.path(file.file_name().unwrap());
        copy(file, &own).unwrap();
        own
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir(&self.0);
        command
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.0.path());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    #[track_caller]
    fn sh(&self, line: &str) -> Finished {
        run(self.command("sh").args(["-ec", line])).assert_success()
    }

    /// `wavetap` is a shell's words for the command. The ROCm is the distribution's, which all can read.
    #[track_caller]
    fn records_attaches_and_reports(&self, wavetap: &str) {
        system_packages(&["libamdhip64-dev"]);
        let doctor = self.sh(&format!(
            "{wavetap} sim --gpu gfx90a -- {wavetap} doctor --self-test"
        ));
        for check in ["launched", "attached"] {
            assert!(
                doctor.stdout.contains(&format!("\nok       {check}")),
                "{}",
                doctor.stdout
            );
        }
        self.sh(&format!(
            "{wavetap} record -o none -- true; {wavetap} report none.wavetap"
        ));
    }

    fn ranges_in(&self, wavetap: &str, trace: &str) -> Value {
        let report = self.sh(&format!("{wavetap} report --json {trace}")).stdout;
        serde_json::from_str::<Value>(&report).unwrap()["ranges"][0]["calls"].take()
    }

    /// Gives the command's path.
    fn untar(&self) -> String {
        self.sh(&format!("tar xf {}", self.give(&made().tarball).display()));
        format!(
            "{}/wavetap-{VERSION}-x86_64-linux/bin/wavetap",
            self.0.path().display()
        )
    }

    /// Builds `ranges.c` for glibc 2.28.
    fn build_ranges(&self, wavetap: &str) {
        self.sh(&format!("{wavetap} setup kit"));
        let mut zig = Command::new(tools().python());
        zig.args("-m ziglang cc -target x86_64-linux-gnu.2.28 -Ikit/include -o ranges".split(' '));
        zig.arg(workspace_root().join("xtask/src/dist/ranges.c"));
        zig.arg(self.path("kit/lib/librocprofiler-sdk-roctx.so.1"));
        zig.arg(format!("-Wl,-rpath,{}", self.path("kit/lib").display()));
        run(zig.current_dir(&self.0)).assert_success();
    }
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

#[test]
fn the_newest_glibc_is_found_among_strings() {
    assert_eq!(
        newest_glibc(b"GLIBC_2.2.5\0GLIBC_2.34\0GLIBC_2.9\0needs GLIBC_2.99\0"),
        34
    );
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_the_tarball_works_and_64_ranks_can_start_at_once() {
    let user = User::new();
    let wavetap = user.untar();
    user.build_ranges(&wavetap);
    // Nothing has been unpacked yet, so they race to do it.
    user.sh(&format!(
        "for rank in $(seq 0 63); do
           echo | SLURM_PROCID=$rank SLURM_NTASKS=64 {wavetap} record -d job -o same -- ./ranges 2>&1 &
         done; wait"
    ));
    assert_eq!(fs::read_dir(user.path("job")).unwrap().count(), 64);
    assert_eq!(user.ranges_in(&wavetap, "job"), 64);
    user.records_attaches_and_reports(&wavetap);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_the_tarball_records_and_attaches_under_a_real_glibc_2_28() {
    let user = User::new();
    let wavetap = user.untar();
    user.build_ranges(&wavetap);
    let libraries = "x86_64-conda-linux-gnu/sysroot/lib64";
    let sysroot = conda_install(
        "glibc-2.28",
        &["sysroot_linux-64=2.28"],
        libraries,
        "glibc 2.28",
    );
    let sysroot = sysroot.unwrap().join(libraries);
    for name in [
        "ld-linux-x86-64.so.2",
        "libc.so.6",
        "libm.so.6",
        "libdl.so.2",
        "libpthread.so.0",
        "librt.so.1",
        "libutil.so.1",
    ] {
        copy(&sysroot.join(name), &user.path("old").join(name)).unwrap();
    }
    let old = format!(
        "{0}/ld-linux-x86-64.so.2 --inhibit-cache --library-path {0}",
        user.path("old").display()
    );
    let wavetap = format!("{old} {wavetap}");
    let launched = user.sh(&format!(
        "seq 3 | {wavetap} record --virtual-gpu -o launched -- {old} ./ranges"
    ));
    assert!(launched.stdout.starts_with("glibc 2.28\n") && !launched.stderr.contains("LD_PRELOAD"));
    assert_eq!(user.ranges_in(&wavetap, "launched.wavetap"), 3);

    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    if yama.is_ok_and(|scope| scope.trim() != "0") {
        return say("skipped attaching: Yama forbids it to a user who is not root");
    }
    let start =
        |line: String| Child::spawn(user.command("sh").arg("-c").arg(format!("exec {line}")));
    let mut program = start(format!("{old} ./ranges"));
    program.wait_for_line("glibc 2.28");
    let mut attach = start(format!("{wavetap} attach -o attached {}", program.pid()));
    attach.wait_for_line("Press Enter");
    program.send_line("");
    program.close_stdin();
    program.wait().assert_success();
    attach.wait().assert_success();
    assert_eq!(user.ranges_in(&wavetap, "attached.wavetap"), 1);
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_the_wheel_works_with_pip_and_with_uvx() {
    system_packages(&["python3-venv"]);
    let user = User::new();
    let wheel = user.give(&made().wheel).display().to_string();
    user.sh(&format!(
        "python3 -m venv env; env/bin/pip install --no-index --no-cache-dir {wheel}"
    ));
    user.records_attaches_and_reports("env/bin/wavetap");
    let marks = "import wavetap\nfor _ in 'ab':\n  with wavetap.range('step'): pass";
    user.sh(&format!(
        "env/bin/python -m wavetap record -o marked -- env/bin/python -c \"{marks}\""
    ));
    let reads =
        "import wavetap; print(wavetap.open('marked.wavetap').report()['ranges'][0]['calls'])";
    assert_eq!(
        user.sh(&format!("env/bin/python -c \"{reads}\"")).stdout,
        "2\n"
    );

    user.give(&tools().tool("uv"));
    let uvx = format!(
        "UV_TOOL_DIR=tools ./uv tool run --offline --cache-dir uv-cache --from {wheel} wavetap"
    );
    assert_eq!(user.ranges_in(&uvx, "marked.wavetap"), 2);
}

/// It installs the last commit. Cargo itself runs as whoever has it.
#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_cargo_installs_from_a_git_url() {
    let user = User::new();
    let mut git = Command::new(system_program("git", "git"));
    git.args(["clone", "--quiet"]).arg(workspace_root());
    run(git.arg(user.path("clone"))).assert_success();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked", "--root", "cargo", "--git"]);
    cargo.arg(format!("file://{}", user.path("clone").display()));
    let install = Child::spawn(cargo.env_remove("CARGO_TARGET_DIR").current_dir(&user.0));
    let _log = install
        .with_timeout(Duration::from_secs(3600))
        .wait()
        .assert_success();
    fs::remove_dir_all(user.path("clone")).unwrap();
    user.records_attaches_and_reports("cargo/bin/wavetap");
}
