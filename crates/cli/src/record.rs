//! `wavetap record`: runs a program and its descendants, and traces them.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::Context;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid, access, getpid, getsid};
use wavetap_embed::Library;
use wavetap_recorder::{Recorder, WhenFull};

use crate::signals::{self, Caught, Signals};
use crate::tracing::{self, Existing, TraceFile};
use crate::{complain, say, sim};

/// Signals that are meant for the program. Those that stop and continue a job act on both of us.
const PASSED_ON: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
];

#[derive(clap::Args)]
pub struct Args {
    /// Run the program on the virtual GPU, as `wavetap sim` does
    #[arg(long, value_enum, value_name = "GPU", num_args = 0..=1, default_missing_value = "gfx942")]
    virtual_gpu: Option<sim::Gpu>,

    #[command(flatten)]
    tracing: tracing::Args,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    if let Some(gpu) = args.virtual_gpu {
        command.envs(sim::environment(gpu, 1)?);
    }

    let signals = Signals::catch(PASSED_ON.into_iter().chain([Signal::SIGCHLD]))?;
    signals.restore_in(&mut command)?;
    // The default name needs the program's pid. Ours stands in, to prove the folder writable first.
    let file = match &args.tracing.prefix {
        Some(prefix) => TraceFile::claim(&args.tracing.folder, prefix, Existing::Replace)?,
        None => TraceFile::claim(
            &args.tracing.folder,
            &tracing::default_prefix(program, std::process::id()),
            Existing::Keep,
        )?,
    };
    let options = args.tracing.options(WhenFull::Wait);
    let mut recorder =
        Recorder::for_launch(&options, file, &mut command, &Library::Agent.unpack()?)?;

    // A program that cannot start gets that one message.
    if args.virtual_gpu.is_none() && is_executable(program) {
        warn_if_there_is_no_gpu(program);
    }
    let mut child = command
        .spawn()
        .map_err(|error| sim::cannot_run(program, &error))?;
    if args.tracing.prefix.is_none() {
        recorder
            .sink()
            .rename(&tracing::default_prefix(program, child.id()));
    }
    recorder.sink().begin();

    // Whatever goes wrong with the recording from here on, the program runs to its end.
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if let Err(error) = recorder.wait(&[signals.fd()], None) {
            drop(recorder);
            complain(&error.into());
            child.wait()?;
            return Ok(ExitCode::FAILURE);
        }
        while let Some(caught) = signals.next() {
            pass_on(&caught, &child);
        }
    };
    match tracing::conclude(recorder, &args.tracing) {
        Err(error) if status.success() => return Err(error),
        Err(error) => complain(&error),
        Ok(()) => {}
    }
    Ok(end_as(status))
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

fn end_as(status: ExitStatus) -> ExitCode {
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
fn warn_if_there_is_no_gpu(program: &OsStr) {
    if sim::is_active()
        || Path::new(program)
            .file_name()
            .is_some_and(|name| name == "wavetap")
    {
        return;
    }
    match access("/dev/kfd", AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => {}
        Err(Errno::ENOENT) => say(
            "wavetap: warning: there is no AMD GPU here (/dev/kfd is missing)\n\
             help: add --virtual-gpu to run on a simulated one; in a container, pass in /dev/kfd and /dev/dri\n",
        ),
        Err(error) => say(&format!(
            "wavetap: warning: you cannot use the GPU (/dev/kfd: {})\n\
             help: join the group that owns /dev/kfd, usually `render`, or add --virtual-gpu\n",
            error.desc()
        )),
    }
}
