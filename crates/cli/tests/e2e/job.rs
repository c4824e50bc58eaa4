//! Runs a program that obeys commands on the virtual GPU, under `record` or `attach`.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use tempfile::TempDir;
use wavetap_devkit::{Child, Finished, Toolchain, workspace_root};

use crate::loaded::Loaded;

pub const PROMPT: &str = "Press Enter to detach...";

pub fn wavetap() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wavetap"));
    command.env("WAVETAP_SIM_STRICT", "deny");
    command
}

pub fn program_source(name: &str) -> PathBuf {
    workspace_root()
        .join("crates/cli/tests/programs")
        .join(name)
}

pub fn hip_program(source: impl AsRef<Path>) -> PathBuf {
    let toolchain = Toolchain::get();
    toolchain.hip_program(source, &[toolchain.arch()], &[])
}

/// ROCm 6 or later for `arch`: the usual toolchain if it is one, and else ROCm 7.
pub fn recent_toolchain(arch: &str) -> &'static Toolchain {
    Toolchain::for_arch(if arch == "gfx90a" { "gfx942" } else { arch })
}

pub fn workload() -> PathBuf {
    hip_program(program_source("workload.hip"))
}

pub fn sim(program: impl AsRef<OsStr>) -> Command {
    sim_on(Toolchain::get().arch(), program)
}

pub fn sim_on(arch: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = wavetap();
    command.args(["sim", "--gpu", arch, "--"]).arg(program);
    command
}

/// A folder for one recording, whose files begin with `out`.
pub struct Out(pub TempDir);

impl Out {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn file(&self, suffix: &str) -> PathBuf {
        self.0.path().join(format!("out{suffix}"))
    }

    pub fn load(&self) -> Loaded {
        Loaded::whole(&self.file(".wavetap"))
    }

    pub fn command(&self, subcommand: &str, options: &[&str]) -> Command {
        let mut command = wavetap();
        command
            .arg(subcommand)
            .args(options)
            .args(["-o", "out", "-d"])
            .arg(self.0.path());
        command
    }

    pub fn record(&self, options: &[&str], program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("record", options);
        command.arg(format!("--virtual-gpu={}", Toolchain::get().arch()));
        command.arg("--").arg(program);
        command
    }
}

/// Whether this user may attach to a process that is not its child. Says so if not.
pub fn can_attach() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let scope: u32 = scope.map_or(0, |scope| scope.trim().parse().unwrap());
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let capabilities = status
        .lines()
        .find_map(|line| line.strip_prefix("CapEff:"))
        .unwrap();
    let may_trace_any = u64::from_str_radix(capabilities.trim(), 16).unwrap() & 1 << 19 != 0;
    let allowed = scope == 0 || scope < 3 && may_trace_any;
    if !allowed {
        wavetap_devkit::say(format_args!(
            "skipped attaching: Yama's ptrace_scope is {scope}, and forbids it"
        ));
    }
    allowed
}

/// A running `wavetap attach` that has shown its prompt.
pub struct Attachment {
    pub wavetap: Child,
    pub out: Out,
}

impl Attachment {
    #[track_caller]
    pub fn to(pid: u32, options: &[&str]) -> Self {
        let out = Out::new();
        let mut wavetap = Child::spawn(out.command("attach", options).arg(pid.to_string()));
        wavetap.wait_for_line(PROMPT);
        Self { wavetap, out }
    }

    #[track_caller]
    pub fn detach(mut self) -> Loaded {
        self.wavetap.send_line("");
        self.ended()
    }

    #[track_caller]
    pub fn ended(self) -> Loaded {
        let finished = self.wavetap.wait().assert_success();
        self.out.load().with_log(finished)
    }
}

/// A program that has said `ready PID`, and that answers each line with `done START END`.
pub struct Program {
    pub child: Child,
    pub pid: u32,
}

impl Program {
    #[track_caller]
    pub fn start(command: impl std::borrow::BorrowMut<Command>) -> Self {
        let mut program = Self {
            child: Child::spawn(command),
            pid: 0,
        };
        program.await_ready();
        program
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        self.pid = self.child.wait_for_line("ready ")["ready ".len()..]
            .parse()
            .unwrap();
    }

    /// Gives the program's own readings of the boot clock before and after.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> Range<u64> {
        self.child.send_line(command);
        let answer = self.child.wait_for_line("done ");
        let times: Vec<u64> = answer
            .split(' ')
            .skip(1)
            .map(|time| time.parse().unwrap())
            .collect();
        times[0]..times[1]
    }

    /// The program checks its results, and must say that they were right.
    #[track_caller]
    pub fn pass(mut self) -> Finished {
        self.child.close_stdin();
        self.child.wait_for_line("PASS");
        self.child.wait().assert_success()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Launched,
    Attached,
}

/// Both, unless attaching is not allowed.
pub fn modes() -> impl Iterator<Item = Mode> {
    let modes = [Mode::Launched]
        .into_iter()
        .chain(can_attach().then_some(Mode::Attached));
    modes.inspect(|mode| println!("{mode:?}"))
}

/// A [`Program`] that is being recorded, either way.
pub struct Job {
    pub program: Program,
    recording: Recording,
}

enum Recording {
    Launched(Out),
    Attached(Attachment),
}

impl Job {
    #[track_caller]
    pub fn start(mode: Mode, options: &[&str]) -> Self {
        Self::of(&workload(), mode, options)
    }

    #[track_caller]
    pub fn of(program: &Path, mode: Mode, options: &[&str]) -> Self {
        match mode {
            Mode::Launched => {
                let out = Out::new();
                let program = Program::start(out.record(options, program));
                Self {
                    program,
                    recording: Recording::Launched(out),
                }
            }
            Mode::Attached => {
                let program = Program::start(sim(program));
                let recording = Recording::Attached(Attachment::to(program.pid, options));
                Self { program, recording }
            }
        }
    }

    /// Records a command that brings its own virtual GPU. An attach comes once `prepare` is done.
    #[track_caller]
    pub fn after(
        command: Command,
        mode: Mode,
        options: &[&str],
        prepare: impl FnOnce(&mut Program),
    ) -> Self {
        if mode == Mode::Attached {
            let mut program = Program::start(command);
            prepare(&mut program);
            let recording = Recording::Attached(Attachment::to(program.pid, options));
            return Self { program, recording };
        }
        let out = Out::new();
        let mut record = out.command("record", options);
        record
            .arg("--")
            .arg(command.get_program())
            .args(command.get_args());
        record.envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        let mut program = Program::start(record);
        prepare(&mut program);
        let recording = Recording::Launched(out);
        Self { program, recording }
    }

    pub fn out(&self) -> &Out {
        let (Recording::Launched(out) | Recording::Attached(Attachment { out, .. })) =
            &self.recording;
        out
    }

    /// The id of the wavetap process.
    pub fn recorder(&self) -> u32 {
        match &self.recording {
            Recording::Launched(_) => self.program.child.pid(),
            Recording::Attached(attachment) => attachment.wavetap.pid(),
        }
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Range<u64> {
        self.program.run(command)
    }

    /// Ends the recording and the program, whose results must be right.
    #[track_caller]
    pub fn finish(self) -> Loaded {
        self.finish_and_keep().0
    }

    /// As [`Job::finish`], and also gives the trace's folder.
    #[track_caller]
    pub fn finish_and_keep(self) -> (Loaded, Out) {
        let (finished, out) = match self.recording {
            Recording::Launched(out) => (self.program.pass(), out),
            Recording::Attached(Attachment { mut wavetap, out }) => {
                wavetap.send_line("");
                let finished = wavetap.wait().assert_success();
                self.program.pass();
                (finished, out)
            }
        };
        (out.load().with_log(finished), out)
    }

    /// As [`Job::finish`], and leaves the trace's file at `path` too.
    #[track_caller]
    pub fn finish_keeping(self, path: &Path) -> Loaded {
        std::fs::hard_link(self.out().file(".wavetap"), path).unwrap();
        self.finish()
    }

    /// Sends a command that ends the program. Gives how it ended, as its parent saw it.
    #[track_caller]
    pub fn end_with(mut self, command: &str) -> (ExitStatus, Loaded) {
        self.program.child.send_line(command);
        self.ended()
    }

    #[track_caller]
    pub fn ended(self) -> (ExitStatus, Loaded) {
        let (status, log, out) = self.ended_unchecked();
        (status, out.load().with_log(log))
    }

    /// Gives the program's status, what wavetap printed, and its files.
    #[track_caller]
    pub fn ended_unchecked(self) -> (ExitStatus, Finished, Out) {
        let finished = self.program.child.wait();
        match self.recording {
            Recording::Launched(out) => (finished.status, finished, out),
            Recording::Attached(Attachment { wavetap, out }) => {
                (finished.status, wavetap.wait().assert_success(), out)
            }
        }
    }
}

/// Signals a process that the test started, and has not yet waited for.
pub fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

/// Waits for a state of the kernel's that raises no event.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !holds() {
        assert!(
            std::time::Instant::now() < deadline,
            "gave up waiting until {what}"
        );
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

/// The letter that `ps` shows.
pub fn state(pid: u32) -> char {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}
