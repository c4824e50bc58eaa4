//! How the agent gets into a process that is already running.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use wavetap_inject::{Payload, Target};
use wavetap_wire::{ATTACH_ENTRY, AgentState};

use crate::Error;
use crate::link::Line;

/// How long the agent may take to hook the runtimes and list their kernels.
const START_LIMIT: Duration = Duration::from_secs(30);

/// Every system call that the agent makes, itself or through libc and the HSA runtime.
#[rustfmt::skip]
const SYSCALLS: &[i64] = &[
    libc::SYS_brk, libc::SYS_clock_gettime, libc::SYS_clock_nanosleep, libc::SYS_close, libc::SYS_fstat,
    libc::SYS_futex, libc::SYS_get_robust_list, libc::SYS_getpid, libc::SYS_getrandom, libc::SYS_gettid,
    libc::SYS_ioctl, libc::SYS_lseek, libc::SYS_madvise, libc::SYS_mmap, libc::SYS_mprotect, libc::SYS_mremap,
    libc::SYS_munmap, libc::SYS_newfstatat, libc::SYS_openat, libc::SYS_prctl, libc::SYS_read,
    libc::SYS_sched_yield, libc::SYS_set_robust_list, libc::SYS_statx,
];

/// Starts the agent `image` in `target` on the channel that `open` makes, and waits until it records.
pub fn start(
    target: &Target,
    image: &[u8],
    open: impl FnOnce(&File) -> io::Result<Line>,
) -> Result<Line, Error> {
    let pid = target.pid();
    let payload = Payload {
        syscalls: SYSCALLS,
        ..Payload::new(image, ATTACH_ENTRY)
    };
    let mut line = None;
    target.inject(&payload, |file| {
        open(file).map(|opened| line = Some(opened))
    })?;
    let line = line.ok_or(Error::NoAnswer { pid })?;

    let (control, deadline) = (line.control(), Instant::now() + START_LIMIT);
    loop {
        let rung = control.recorder_bell.count();
        match control.state() {
            AgentState::Starting if Instant::now() < deadline && !has_exited(target) => {}
            AgentState::Starting => return Err(Error::NoAnswer { pid }),
            AgentState::Busy => return Err(Error::AlreadyRecorded { pid }),
            AgentState::Recording | AgentState::Detached => return Ok(line),
        }
        control.recorder_bell.wait(rung, Duration::from_millis(50));
    }
}

fn has_exited(target: &Target) -> bool {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    poll(
        &mut [PollFd::new(target.pidfd(), PollFlags::POLLIN)],
        PollTimeout::ZERO,
    ) == Ok(1)
}
