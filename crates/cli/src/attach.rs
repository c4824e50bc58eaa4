//! `wavetap attach`: traces a running process until Enter, a signal or a duration.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::stat::{SFlag, fstat};
use nix::unistd::{getpgrp, tcgetpgrp};
use wavetap_embed::Library;
use wavetap_recorder::{Recorder, Target, Wake, WhenFull};

use crate::say;
use crate::signals::{self, Signals};
use crate::tracing::{self, Existing, TraceFile};

#[derive(clap::Args)]
pub struct Args {
    /// The id of the process
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: u32,

    /// Detach after this many milliseconds, and do not read the input
    #[arg(long, value_name = "MSEC")]
    attach_duration_msec: Option<u64>,

    #[command(flatten)]
    tracing: tracing::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let pid = args.pid;
    let target = Target::open(pid)?;
    let prefix = args
        .tracing
        .prefix
        .clone()
        .unwrap_or_else(|| tracing::default_prefix(&wavetap_capture::program_of(pid), pid));
    // Under `nohup` a hang-up is meant to be ignored. A shell also ignores SIGINT for its
    // background jobs, but a script that sends one to us means it.
    let hang_up = Some(Signal::SIGHUP).filter(|&signal| !signals::is_ignored(signal));
    let signals = Signals::catch([Signal::SIGINT, Signal::SIGTERM].into_iter().chain(hang_up))?;
    let file = TraceFile::claim(&args.tracing.folder, &prefix, Existing::Keep)?;

    let mut recorder = Recorder::for_attach(&args.tracing.options(WhenFull::Drop), file)?;
    let has_started_gpu = recorder.attach(&target, Library::Agent.bytes())?;
    recorder.sink().begin();
    let duration = args.attach_duration_msec.map(Duration::from_millis);
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));

    let stdin = io::stdin();
    let input = Some(stdin.as_fd()).filter(|&input| duration.is_none() && can_bring_enter(input));
    let waiting = if has_started_gpu {
        ""
    } else {
        " It has not started a GPU runtime; recording begins when it does."
    };
    say(&format!("Attached to process {pid}.{waiting}\n"));
    say(&match (duration, input) {
        (Some(duration), _) => format!("Recording for {} msec...\n", duration.as_millis()),
        (None, Some(_)) => "Press Enter to detach...\n".into(),
        (None, None) => format!(
            "Send SIGINT or SIGTERM to process {} to detach...\n",
            std::process::id()
        ),
    });

    let fds: Vec<_> = [signals.fd()].into_iter().chain(input).collect();
    let ending = loop {
        match recorder.wait(&fds, deadline)? {
            Wake::Ready(1) if !has_line_or_end(fds[1]) => {}
            Wake::Ready(_) | Wake::Deadline => break "Detaching...\n",
            Wake::Over => {
                break "The recording has ended: the process exited or started another program.\n";
            }
        }
    };
    if !recorder.has_failed() {
        say(ending);
    }
    tracing::conclude(recorder, &args.tracing)?;
    Ok(ExitCode::SUCCESS)
}

/// False for `/dev/null`, whose end would detach us at once, and for a terminal while we are in
/// the background, where a read would stop us.
fn can_bring_enter(input: BorrowedFd<'_>) -> bool {
    if input.is_terminal() {
        return tcgetpgrp(input)
            .ok()
            .is_none_or(|foreground| foreground == getpgrp());
    }
    fstat(input).is_ok_and(|status| {
        SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT != SFlag::S_IFCHR
    })
}

/// Reads one byte, so that later lines are left for whoever reads next.
fn has_line_or_end(input: BorrowedFd<'_>) -> bool {
    let mut byte = [0];
    match nix::unistd::read(input, &mut byte) {
        Ok(1) => byte == *b"\n",
        Err(Errno::EINTR | Errno::EAGAIN) => false,
        _ => true,
    }
}
