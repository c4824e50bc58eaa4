//! The system calls that `std` does not wrap.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub(crate) fn is_root() -> bool {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

pub(crate) fn kill(pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: `kill` takes no pointers.
    outcome(unsafe { libc::kill(pid as libc::pid_t, signal) }.into())
}

pub(crate) fn kill_main_thread(pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: `tgkill` takes no pointers.
    outcome(unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal) })
}

fn outcome(status: libc::c_long) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether a read would return at once. With `wait`, only a signal makes it false.
pub(crate) fn is_readable(file: &File, wait: bool) -> bool {
    let mut entry = libc::pollfd {
        fd: file.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the pointer is to one entry, which is a local.
    unsafe { libc::poll(&mut entry, 1, if wait { -1 } else { 0 }) == 1 }
}

/// A shell starts its background jobs with these signals ignored, and a test's children would inherit that.
pub fn hear_the_keyboard() {
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action needs no handler, and no test has one for these.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
