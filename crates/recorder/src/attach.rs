//! How the agent gets into a process that is already running.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use wavetap_inject::{Payload, Target};
use wavetap_wire::{AGENT_THREAD, ATTACH_ENTRY, AgentState};

use crate::line::{Line, Lines};
use crate::{Error, procfs, timeline};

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

/// Processes that have been inspected, and none of them touched.
pub struct Targets {
    pub(crate) named: Vec<Target>,
    pub(crate) launchers: BTreeSet<u32>,
    pub(crate) children: bool,
}

impl Targets {
    /// With `children`, their descendants are meant too, present and future, as each loads ROCm.
    /// A launcher, which has no ROCm but has a descendant with it, is then only watched.
    pub fn open(pids: &[u32], children: bool) -> Result<Self, Error> {
        let is_launcher = |&pid: &u32| {
            children
                && !procfs::has_runtime(pid)
                && !procfs::descendants_with_runtime(pid).is_empty()
        };
        let (launchers, named): (BTreeSet<u32>, BTreeSet<u32>) =
            pids.iter().copied().partition(is_launcher);
        let named = named
            .into_iter()
            .map(Target::open)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            named,
            launchers,
            children,
        })
    }
}

pub struct Attacher<'a> {
    /// The agent's library.
    pub image: &'a [u8],
    pub lines: Lines,
    pub allow_unchecked_seccomp: bool,
}

/// A process whose agent is recording.
pub struct Joined {
    pub pid: u32,
    pub pidfd: OwnedFd,
    pub line: Line,
    pub start: u64,
}

impl Attacher<'_> {
    /// Starts the agent in `target`, and waits until it records.
    pub fn enter(&self, target: &Target) -> Result<Joined, Error> {
        let (pid, start) = (target.pid(), timeline::now());
        let pidfd = target
            .pidfd()
            .try_clone_to_owned()
            .map_err(Error::during("watch the process"))?;
        let payload = Payload {
            syscalls: SYSCALLS,
            allow_unchecked_seccomp: self.allow_unchecked_seccomp,
            ..Payload::new(self.image, ATTACH_ENTRY)
        };
        // An agent of another build keeps its own state, so it cannot turn us away by itself.
        if procfs::has_thread_named(pid, AGENT_THREAD)
            && target
                .residents(&payload)?
                .iter()
                .any(|agent| !agent.same_build)
            && is_busy(pid)
        {
            return Err(Error::AlreadyRecorded { pid });
        }
        let mut line = None;
        target.inject(&payload, |file| {
            self.lines.open(file).map(|opened| line = Some(opened))
        })?;
        let line = line.ok_or(Error::NoAnswer { pid })?;

        let (control, deadline) = (line.control(), Instant::now() + START_LIMIT);
        loop {
            let rung = control.recorder_bell.count();
            match control.state() {
                AgentState::Starting
                    if Instant::now() < deadline
                        && !has_exited(target)
                        && !control.agent.is_broken() => {}
                AgentState::Starting => return Err(Error::NoAnswer { pid }),
                AgentState::Busy => return Err(Error::AlreadyRecorded { pid }),
                AgentState::Recording | AgentState::Detached => {
                    return Ok(Joined {
                        pid,
                        pidfd,
                        line,
                        start,
                    });
                }
            }
            control.recorder_bell.wait(rung, Duration::from_millis(50));
        }
    }
}

/// The thread of a recording that has just ended is given a moment to go.
fn is_busy(pid: u32) -> bool {
    (0..20).all(|_| {
        std::thread::sleep(Duration::from_millis(10));
        procfs::has_thread_named(pid, AGENT_THREAD)
    })
}

fn has_exited(target: &Target) -> bool {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    poll(
        &mut [PollFd::new(target.pidfd(), PollFlags::POLLIN)],
        PollTimeout::ZERO,
    ) == Ok(1)
}
