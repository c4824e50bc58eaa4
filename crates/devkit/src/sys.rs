//! The system calls that `std` does not wrap.
#![allow(unsafe_code)]

use std::io;

pub(crate) fn is_root() -> bool {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

pub(crate) fn kill(pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: `kill` takes no pointers.
    match unsafe { libc::kill(pid as libc::pid_t, signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn kill_main_thread(pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: `tgkill` takes no pointers.
    match unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A shell starts its background jobs with these signals ignored, and a test's children would inherit that.
pub fn hear_the_keyboard() {
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action needs no handler, and no test has one for these.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
