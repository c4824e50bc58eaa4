//! Runs a program as our child and records it, for every command that launches.
//!
//! The caller sees the program through us: it gets our input, output and signals, and we end as it did.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::Context;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid, access, getpid, getsid};
use wavetap_capture::flight::Settings;
use wavetap_capture::naming::Subject;
use wavetap_capture::{Existing, Place, TraceFile};
use wavetap_embed::Library;
use wavetap_recorder::{Options, Recorder};

use crate::signals::{self, Caught, Signals};
use crate::tracing::flight::{self, Snapshots};
use crate::{say, sim};

/// Signals that are meant for the program. Those that stop and continue a job act on both of us.
const PASSED_ON: [Signal; 11] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGABRT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGURG,
    Signal::SIGPWR,
    Signal::SIGWINCH,
];

pub struct Launcher(Signals);

pub type Namer<'a> = &'a dyn Fn(&Subject) -> anyhow::Result<Place>;

/// A program that has not started, and its recording.
pub struct Ready<'a> {
    launcher: &'a Launcher,
    command: Command,
    recorder: Recorder<TraceFile>,
    subject: Subject,
    first: Place,
    place: Namer<'a>,
}

/// A program that has ended.
pub struct Ended {
    /// The program, with its own pid.
    pub subject: Subject,
    status: ExitStatus,
    /// An error stopped the recording, and not the program.
    recorder: anyhow::Result<Recorder<TraceFile>>,
}

pub fn command(words: &[OsString]) -> anyhow::Result<Command> {
    let (program, arguments) = words.split_first().context("no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

impl Launcher {
    /// Call it before any thread is started.
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Signals::catch(
            PASSED_ON.into_iter().chain([Signal::SIGCHLD]),
        )?))
    }

    /// `place` names the trace for `subject`. It is asked again once the program has its pid, and the
    /// first answer proves the folder writable before anything runs.
    pub fn prepare<'a>(
        &'a self,
        mut command: Command,
        options: &Options,
        subject: &Subject,
        existing: Existing,
        place: Namer<'a>,
    ) -> anyhow::Result<Ready<'a>> {
        let first = place(subject)?;
        let file = TraceFile::claim(&first.folder, &first.prefix, existing)?;
        Ok(Ready {
            recorder: Recorder::for_launch(options, file, &mut command, &Library::Agent.unpack()?)?,
            launcher: self,
            command,
            subject: subject.clone(),
            first,
            place,
        })
    }

    pub fn run_untraced(&self, mut command: Command) -> anyhow::Result<ExitStatus> {
        self.wait(self.spawn(&mut command)?)
    }

    /// A request to stop that came while no program was running.
    pub fn interruption(&self) -> Option<ExitStatus> {
        let stops = [
            Signal::SIGHUP,
            Signal::SIGINT,
            Signal::SIGQUIT,
            Signal::SIGTERM,
        ];
        let caught = std::iter::from_fn(|| self.0.next())
            .find(|caught| stops.contains(&caught.signal) && !signals::is_ignored(caught.signal));
        caught.map(|caught| ExitStatus::from_raw(caught.signal as i32))
    }

    fn spawn(&self, command: &mut Command) -> anyhow::Result<Child> {
        self.0.restore_in(command)?;
        let spawned = command.spawn();
        spawned.map_err(|error| sim::cannot_run(command.get_program(), &error))
    }

    fn wait(&self, mut child: Child) -> anyhow::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            match poll(
                &mut [PollFd::new(self.0.fd(), PollFlags::POLLIN)],
                PollTimeout::NONE,
            ) {
                Ok(_) | Err(Errno::EINTR) => self.pass_signals_on(&child),
                Err(_) => return Ok(child.wait()?),
            }
        }
    }

    fn pass_signals_on(&self, child: &Child) {
        while let Some(caught) = self.0.next() {
            pass_on(&caught, child);
        }
    }
}

impl Ready<'_> {
    /// What is added to the program's environment.
    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)))
    }

    pub fn keep_last(&mut self, settings: &Settings) -> std::io::Result<()> {
        flight::announce(settings);
        self.recorder.sink().keep_last(settings)
    }

    pub fn run(mut self) -> anyhow::Result<Ended> {
        let (launcher, mut recorder) = (self.launcher, self.recorder);
        let mut child = launcher.spawn(&mut self.command)?;
        self.subject.pid = child.id();
        if let Some(own) = (self.place)(&self.subject)
            .ok()
            .filter(|own| *own != self.first)
        {
            recorder.sink().rename(&own);
        }
        recorder.sink().begin();
        let mut snapshots = Snapshots::default();

        // Whatever goes wrong with the recording from here on, the program runs to its end.
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(Ended {
                    subject: self.subject,
                    status,
                    recorder: Ok(recorder),
                });
            }
            let deadline = snapshots.tend(&mut recorder);
            if let Err(error) = recorder.wait(&[launcher.0.fd()], deadline) {
                drop(recorder);
                return Ok(Ended {
                    subject: self.subject,
                    status: launcher.wait(child)?,
                    recorder: Err(error.into()),
                });
            }
            while let Some(caught) = launcher.0.next() {
                if !flight::takes(caught.signal, &mut recorder) {
                    pass_on(&caught, &child);
                }
            }
        }
    }
}

impl Ended {
    /// Has `conclude` write the files. Its failure is ours, unless the program failed too: then it is
    /// only told to `complain`, and the program's status stands.
    pub fn conclude(
        self,
        conclude: impl FnOnce(Recorder<TraceFile>) -> anyhow::Result<()>,
        complain: impl FnOnce(&anyhow::Error),
    ) -> anyhow::Result<ExitStatus> {
        match self.recorder.and_then(conclude) {
            Err(error) if self.status.success() => return Err(error),
            Err(error) => complain(&error),
            Ok(()) => {}
        }
        Ok(self.status)
    }
}

fn pass_on(caught: &Caught, child: &Child) {
    // The terminal signals the whole foreground group, so the program has had its own. Only a
    // hang-up goes to the session's leader alone.
    let leads_session = || getsid(None) == Ok(getpid());
    let has_its_own = caught.from_kernel
        && caught.signal != Signal::SIGALRM
        && !(caught.signal == Signal::SIGHUP && leads_session());
    if caught.signal != Signal::SIGCHLD && !has_its_own {
        let _ = kill(Pid::from_raw(child.id() as i32), caught.signal);
    }
}

pub fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        signals::die_by(signal);
    }
    ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}

fn is_executable(program: &OsStr) -> bool {
    let executable = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return executable(program.as_ref());
    }
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| executable(&folder.join(program)))
}

/// Only a warning: the program may have no need of a GPU, or may start `wavetap sim` itself.
/// `remedy` is how this command runs on the virtual one.
pub fn warn_if_there_is_no_gpu(program: &OsStr, remedy: &str) {
    // A program that cannot start gets that one message.
    if sim::is_active()
        || Path::new("/dev/nvidiactl").exists()
        || !is_executable(program)
        || Path::new(program)
            .file_name()
            .is_some_and(|name| name == "wavetap")
    {
        return;
    }
    match access("/dev/kfd", AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => {}
        Err(Errno::ENOENT) => say(&format!(
            "wavetap: warning: there is no AMD GPU here (/dev/kfd is missing)\n\
             help: {remedy} to run on a simulated one; in a container, pass in /dev/kfd and /dev/dri\n",
        )),
        Err(error) => say(&format!(
            "wavetap: warning: you cannot use the GPU (/dev/kfd: {})\n\
             help: join the group that owns /dev/kfd, usually `render`, or {remedy}\n",
            error.desc()
        )),
    }
}
