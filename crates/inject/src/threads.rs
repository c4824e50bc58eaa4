//! Which thread to borrow, judged from `/proc` before any is stopped.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::procfs::Task;

/// How long a thread must sit in one wait for a lock before it is taken to hold none of libc's.
const SETTLED: Duration = Duration::from_millis(20);
/// How long better threads are tried before one whose wait a stop would disturb.
const RELUCTANCE: Duration = Duration::from_millis(100);

/// A running thread may be halfway through a long `write`, which a stop would cut short. So it is
/// watched for this long first. Once it is seen to wait in one, it is left alone until it has run for
/// `TRANSFER_MEMORY`: a thread that waits for a core counts as running too.
const WATCH: Duration = Duration::from_millis(2);
const TRANSFER_MEMORY: Duration = Duration::from_millis(100);

/// What a thread is doing, best to borrow first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Waits with no time limit.
    Idle,
    /// Waits until a time that the kernel remembers across a stop.
    Sleeping,
    /// Waits on a descriptor, which may have a timeout of its own.
    Reading,
    Running,
    /// Waits for a lock, perhaps while it holds another.
    Locking,
    /// Waits in a call that a stop makes start over, or that a driver may end with `EINTR`.
    Fragile,
}

/// A system call and its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The kind of wait, or `None` for a call in which a thread is left alone: libc may make it
    /// under a lock, or a stop may cut a transfer short.
    pub fn activity(&self, foreign_allocator: bool) -> Option<Activity> {
        use Activity::*;
        let [_, second, third, fourth, ..] = self.arguments;
        let fragile_if = |timed| if timed { Fragile } else { Idle };
        let partial = |flags: u64| flags as i32 & libc::MSG_WAITALL != 0;
        Some(match self.number {
            libc::SYS_futex => match second as i32 & libc::FUTEX_CMD_MASK {
                // glibc's locks wait while the word is 2.
                libc::FUTEX_WAIT if third as u32 == 2 || foreign_allocator => Locking,
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if fourth == 0 => Idle,
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => Sleeping,
                _ => return None,
            },
            libc::SYS_pause | libc::SYS_rt_sigsuspend | libc::SYS_wait4 | libc::SYS_waitid => Idle,
            libc::SYS_poll if (third as i32) < 0 => Idle,
            libc::SYS_poll
            | libc::SYS_ppoll
            | libc::SYS_select
            | libc::SYS_pselect6
            | libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_restart_syscall => Sleeping,
            libc::SYS_recvfrom if partial(fourth) => return None,
            libc::SYS_recvmsg if partial(third) => return None,
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_flock
            | libc::SYS_msgrcv
            | libc::SYS_mq_timedreceive => Reading,
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => fragile_if(fourth as i32 >= 0),
            libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => fragile_if(fourth != 0),
            libc::SYS_rt_sigtimedwait => fragile_if(third != 0),
            libc::SYS_semop => Idle,
            libc::SYS_ioctl | libc::SYS_io_getevents | libc::SYS_io_uring_enter => Fragile,
            libc::SYS_sched_yield if !foreign_allocator => Running,
            _ => return None,
        })
    }

    /// Whether a mere stop can make this call fail with `EINTR`, having done nothing.
    pub fn fails_when_stopped(&self) -> bool {
        use libc::*;
        #[rustfmt::skip]
        const CALLS: &[i64] = &[
            SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,
            SYS_semtimedop, SYS_io_getevents, SYS_io_uring_enter,
            // On a socket with a timeout:
            SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4,
            SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_connect,
        ];
        CALLS.contains(&self.number)
    }
}

pub struct Candidate {
    pub task: Task,
    pub activity: Activity,
    /// The wait in which it was seen.
    pub call: Option<Call>,
}

/// Ranks a process's threads, again and again, remembering what it saw.
pub struct Survey {
    pid: u32,
    foreign_allocator: bool,
    start: Instant,
    /// For threads that wait for a lock: their count of context switches, and since when.
    lock_waits: HashMap<u32, (Option<u32>, Instant)>,
    rejections: HashMap<u32, (u32, Instant)>,
    /// The CPU time of each thread when it was last seen in a transfer.
    transfers: HashMap<u32, Duration>,
}

impl Survey {
    pub fn new(pid: u32, foreign_allocator: bool) -> Self {
        Self {
            pid,
            foreign_allocator,
            start: Instant::now(),
            lock_waits: HashMap::new(),
            rejections: HashMap::new(),
            transfers: HashMap::new(),
        }
    }

    /// The threads worth stopping now, best first.
    pub fn candidates(&mut self) -> Vec<Candidate> {
        let mut all: Vec<_> = Task::all(self.pid).filter_map(|t| self.sample(t)).collect();
        // Among equals the main thread comes last: it is the likeliest to be doing the work.
        all.sort_by_key(|it| (it.activity, it.task.tid == self.pid));
        let has_better = all
            .first()
            .is_some_and(|it| it.activity < Activity::Fragile);
        let reluctant = has_better && self.start.elapsed() < RELUCTANCE;
        all.retain(|it| match it.activity {
            Activity::Running => !self.may_be_transferring(it.task),
            Activity::Locking => self.has_settled(it.task) && self.has_rested(it.task),
            Activity::Fragile => !reluctant && self.has_rested(it.task),
            _ => self.has_rested(it.task),
        });
        all
    }

    /// Notes that a thread was stopped in vain. Where it ran says nothing of where it will wait.
    pub fn reject(&mut self, &Candidate { task, activity, .. }: &Candidate) {
        if activity == Activity::Running {
            return;
        }
        let count = self.rejections.get(&task.tid).map_or(0, |it| it.0);
        let entry = (count + 1, Instant::now());
        self.rejections.insert(task.tid, entry);
    }

    /// A waiting thread is probably still where it was rejected, so it is stopped ever less often.
    fn has_rested(&self, task: Task) -> bool {
        self.rejections.get(&task.tid).is_none_or(|(count, when)| {
            when.elapsed() >= Duration::from_micros(250 << (*count).min(10))
        })
    }

    fn may_be_transferring(&self, task: Task) -> bool {
        let last = self.transfers.get(&task.tid);
        let is_recent = |&then| {
            task.cpu_time()
                .is_none_or(|now| now < then + TRANSFER_MEMORY)
        };
        self.start.elapsed() < WATCH || last.is_some_and(is_recent)
    }

    fn has_settled(&mut self, task: Task) -> bool {
        let status = task.status().ok();
        let switches = status.and_then(|it| it.number("voluntary_ctxt_switches"));
        let now = (switches, Instant::now());
        let seen = self.lock_waits.entry(task.tid).or_insert(now);
        if seen.0 != switches {
            *seen = now;
        }
        seen.1.elapsed() >= SETTLED
    }

    fn sample(&mut self, task: Task) -> Option<Candidate> {
        let text = task.read("syscall").ok()?;
        let mut words = text.split_whitespace();
        let (activity, call) = match words.next()? {
            "running" => (Activity::Running, None),
            number => {
                let number = number.parse().ok()?;
                let mut arguments = [0; 6];
                for argument in &mut arguments {
                    *argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
                }
                let call = Call { number, arguments };
                let activity = call.activity(self.foreign_allocator);
                if activity.is_none() && call.fails_when_stopped() {
                    self.transfers.insert(task.tid, task.cpu_time()?);
                }
                (activity?, Some(call))
            }
        };
        Some(Candidate {
            task,
            activity,
            call,
        })
    }
}
