//! Signals as events to wait for, and handing them on as if wavetap were not there.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub struct Signals {
    fd: SignalFd,
    /// The mask that wavetap was started with.
    inherited: SigSet,
}

/// A signal that has arrived.
pub struct Caught {
    pub signal: Signal,
    /// The terminal or the kernel raised it, and not another process.
    pub from_kernel: bool,
}

impl Signals {
    /// From now on these wait to be read. Call it before any thread is started.
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let set = SigSet::from_iter(signals);
        // A trace that reaches the limit on file size must give an error, and not kill us.
        let inherited = (set | Signal::SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            fd: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            inherited,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn next(&self) -> Option<Caught> {
        let info = self.fd.read_signal().ok()??;
        Some(Caught {
            signal: Signal::try_from(info.ssi_signo as i32).ok()?,
            from_kernel: info.ssi_code == libc::SI_KERNEL,
        })
    }

    /// Has `command` start with the signal state that wavetap was given, and lets us wait for it.
    pub fn restore_in(&self, command: &mut Command) -> io::Result<()> {
        let mask = self.inherited;
        // With SIGCHLD ignored, the kernel would discard the program's exit status.
        // SAFETY: no handler is installed.
        let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let restore = move || {
            // SAFETY: it is the default or "ignore", since wavetap installs no handler for it.
            unsafe { signal(Signal::SIGCHLD, on_child) }?;
            keep_sigpipe_ignored();
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(restore) };
        Ok(())
    }
}

/// Has the kernel kill the program if we are killed, as it would be if it had our pid.
pub fn kill_with_us(command: &mut Command) {
    let parent = nix::unistd::getpid();
    let tie = move || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if nix::unistd::getppid() != parent {
            raise(Signal::SIGKILL)?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

/// Rust's runtime ignores SIGPIPE before `main`, and resets it for every program that it starts.
/// So whether we were given it ignored, as under systemd, is noted earlier still.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(Signal::SIGPIPE), Relaxed);
    }
    note
};

fn keep_sigpipe_ignored() {
    if SIGPIPE_WAS_IGNORED.load(Relaxed) {
        // SAFETY: no handler is installed.
        let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
    }
}

/// Whether wavetap was started with `signal` ignored, as `nohup` does with SIGHUP.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: this only reads the action, into a local.
    unsafe { libc::sigaction(signal as i32, std::ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Ends wavetap by the signal `number`, without a core dump to overwrite the program's.
/// Returns only if the signal cannot kill us, as for the first process of a container.
pub fn die_by(number: i32) {
    let _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: no handler is installed.
    unsafe { libc::signal(number, libc::SIG_DFL) };
    if let Ok(signal) = Signal::try_from(number) {
        let _ = SigSet::from(signal).thread_unblock();
        let _ = raise(signal);
    } else {
        // SAFETY: it is a real-time signal, which is not blocked and has no handler.
        unsafe { libc::raise(number) };
    }
}
