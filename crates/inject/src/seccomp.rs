//! Whether a thread's seccomp filters let it, and a thread that it starts, do our work and live.

use libc::*;
use nix::errno::Errno;

use crate::bpf::{Filter, Input};
use crate::error::Hazard;
use crate::procfs::{Status, Task, numbered};
use crate::sys::Tracee;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const CAP_SYS_ADMIN: u32 = 21;

/// The flags with which `pthread_create` calls `clone`. Sandboxes often allow only these.
const THREAD_FLAGS: i32 = CLONE_VM
    | CLONE_FS
    | CLONE_FILES
    | CLONE_SIGHAND
    | CLONE_THREAD
    | CLONE_SYSVSEM
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_CLEARTID;

/// Calls that must succeed, because nothing could recover from their failure.
const VITAL: &[i64] = &[SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_exit, SYS_futex];

/// Calls that may fail but must not kill.
#[rustfmt::skip]
const NEEDED: &[i64] = &[
    // The stub.
    SYS_mmap, SYS_munmap, SYS_getpid, SYS_memfd_create, SYS_fcntl, SYS_readlink, SYS_pread64,
    SYS_pwrite64, SYS_clock_nanosleep, SYS_fstat, SYS_close,
    // A thread's start and end, and malloc.
    SYS_clone, SYS_clone3, SYS_mprotect, SYS_madvise, SYS_brk, SYS_rt_sigaction, SYS_rseq,
    SYS_set_robust_list, SYS_sched_getaffinity, SYS_getrandom,
    // dlopen.
    SYS_openat, SYS_read, SYS_newfstatat,
];
const SCHEDULING: &[i64] = &[SYS_sched_setaffinity, SYS_sched_setscheduler];
const FILE_FALLBACK: &[i64] = &[SYS_sendfile, SYS_unlink, SYS_getcwd];

/// The optional parts of an injection that a thread's filters allow.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub scheduling: bool,
    pub file_fallback: bool,
}

/// A thread's filters, all of which judge every call.
#[derive(Default)]
pub struct Filters(Vec<Filter>);

impl Filters {
    /// `None` if the kernel does not show them to us.
    pub fn read(tracee: &Tracee) -> Option<Self> {
        let mut filters = Vec::new();
        // The kernel limits the total length of a thread's filters.
        loop {
            match tracee.seccomp_filter(filters.len()) {
                Ok(bytes) => filters.push(Filter::from_bytes(&bytes)),
                Err(Errno::ENOENT) => return Some(Self(filters)),
                Err(_) => return None,
            }
        }
    }

    pub fn check(&self, library_calls: &[i64]) -> Result<Allowed, Hazard> {
        let vital = VITAL.iter().find(|&&call| !self.allows(call));
        let mut others = NEEDED.iter().chain(library_calls);
        if let Some(&syscall) = vital.or_else(|| others.find(|&&call| !self.spares(call))) {
            return Err(Hazard::SeccompKills { syscall });
        }
        Ok(Allowed {
            scheduling: SCHEDULING.iter().all(|&call| self.spares(call)),
            file_fallback: FILE_FALLBACK.iter().all(|&call| self.spares(call)),
        })
    }

    pub fn allows(&self, call: i64) -> bool {
        self.answers_only(call, &[SECCOMP_RET_ALLOW, SECCOMP_RET_LOG])
    }

    /// A trap counts as deadly: it raises SIGSYS, which the new thread blocks.
    fn spares(&self, call: i64) -> bool {
        let harmless = [
            SECCOMP_RET_ALLOW,
            SECCOMP_RET_LOG,
            SECCOMP_RET_ERRNO,
            SECCOMP_RET_TRACE,
            SECCOMP_RET_USER_NOTIF,
        ];
        self.answers_only(call, &harmless)
    }

    fn answers_only(&self, call: i64, actions: &[u32]) -> bool {
        let mut input: Input = [None; 16];
        input[..2].copy_from_slice(&[Some(call as u32), Some(AUDIT_ARCH_X86_64)]);
        if call == SYS_clone {
            input[4..6].copy_from_slice(&[Some(THREAD_FLAGS as u32), Some(0)]);
        }
        let mut answers = self.0.iter().flat_map(|filter| filter.answers(&input));
        answers.all(|it| it.is_some_and(|it| actions.contains(&(it & SECCOMP_RET_ACTION_FULL))))
    }
}

pub fn is_filtered(status: &Status) -> bool {
    status.number("Seccomp") == Some(SECCOMP_MODE_FILTER)
}

/// Whether the kernel might show us filters. It may still refuse, as inside a user namespace.
pub fn may_read_filters() -> bool {
    Status::own().is_ok_and(|own| own.has_capability(CAP_SYS_ADMIN) && !is_filtered(&own))
}

/// Whether a thread seems to have only its container's filters, which return errors and do not
/// kill: it has no more of them than we have, or than the first process of its pid namespace.
pub fn looks_inherited(task: Task, status: &Status) -> bool {
    let Some(count) = status.number("Seccomp_filters") else {
        return false;
    };
    let has_as_many = |other: Status| other.number("Seccomp_filters") >= Some(count);
    Status::own().is_ok_and(has_as_many) || first_in_namespace(task).is_some_and(has_as_many)
}

/// The status of process 1 of a thread's pid namespace, unless that is the thread's own process.
fn first_in_namespace(task: Task) -> Option<Status> {
    let namespace = |task: Task| task.path("ns/pid").read_link().ok();
    let wanted = namespace(task)?;
    numbered("/proc")
        .ok()?
        .map(Task::leader)
        .filter(|&other| other.pid != task.pid && namespace(other).as_ref() == Some(&wanted))
        .filter_map(|other| other.status().ok())
        .find(|status| status.words("NSpid").last() == Some("1"))
}
