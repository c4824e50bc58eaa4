//! Finds a thread of the target that can be borrowed, and uses it to start another.

use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;
use nix::errno::Errno;

use crate::access;
use crate::deadline::Deadline;
use crate::error::{Cause, During, Hazard, Result, in_target};
use crate::frame::{ERESTART_RESTARTBLOCK, ERESTARTNOHAND};
use crate::loan::{GONE, Loan, Miss, STOP_PATIENCE, next_stop};
use crate::payload::{Payload, Step};
use crate::process::Process;
use crate::procfs::{PAGE, Status, Task};
use crate::safepoint::{Judge, call_of};
use crate::seccomp::{self, Allowed, Filters};
use crate::stub::{Home, NAME_BYTES, Parameters};
use crate::sys::{Stop, Tracee};
use crate::threads::{Candidate, Survey};

/// How often the threads are tried before the process's mappings are read again.
const TRIES_PER_ROUND: usize = 8;
/// How often the kernel must refuse a thread that has no tracer before the refusal is believed.
const SEIZE_TRIES: usize = 20;

/// A thread that now runs the stub.
pub struct Started {
    /// The address of its memory, which begins with a `Greeting`.
    pub block: u64,
    pub allowed: Allowed,
    pub pause: Duration,
}

pub fn start_thread(
    process: &Process,
    payload: &Payload,
    name: [u8; NAME_BYTES],
) -> Result<Started> {
    let (pid, memory, glibc) = (process.pid, &process.memory, &process.glibc);
    let deadline = Deadline::after(payload.timeout);
    let mut survey = Survey::new(pid, !glibc.allocators.is_empty());
    let mut barred: Vec<(Task, Cause)> = Vec::new();
    let mut last = "was in a system call that must not be disturbed";
    loop {
        let task = process.check_unchanged()?;
        let maps = match task.maps() {
            Err(_) if !task.is_alive() && deadline.pause() => continue,
            other => other.during("read its mappings")?,
        };
        let home = Home::find(memory, &maps, glibc.base)
            .ok_or_else(|| in_target("map a page", -i64::from(libc::ENOMEM)))?;
        let judge = Judge {
            memory,
            maps: &maps,
            glibc,
            stub: home.address..home.address + PAGE,
            stack_limit: task.stack_limit().unwrap_or(0),
        };
        for _ in 0..TRIES_PER_ROUND {
            for candidate in survey.candidates() {
                if deadline.expired() || barred.iter().any(|it| it.0 == candidate.task) {
                    continue;
                }
                let attempt = Attempt {
                    process,
                    payload,
                    judge: &judge,
                    candidate: &candidate,
                    home,
                    name,
                };
                match attempt.run_on_own_thread() {
                    Ok(started) => return Ok(started),
                    Err(Miss::Rejected(why)) => last = why,
                    Err(Miss::Barred(cause)) => barred.push((candidate.task, cause)),
                    Err(Miss::Failed(cause)) => return Err(cause),
                }
                survey.reject(&candidate);
            }
            deadline.pause();
        }
        let is_barred = |task| barred.iter().any(|it| it.0 == task);
        if deadline.expired() || Task::all(pid).all(is_barred) {
            process.check_unchanged()?;
            let cause = barred.pop().map(|it| it.1);
            return Err(cause.unwrap_or(Hazard::NoSafePoint { last }.into()));
        }
    }
}

/// One try on one thread.
struct Attempt<'a> {
    process: &'a Process,
    payload: &'a Payload<'a>,
    judge: &'a Judge<'a>,
    candidate: &'a Candidate,
    home: Home,
    name: [u8; NAME_BYTES],
}

impl Attempt<'_> {
    /// A tracee that never stops cannot be detached, but the exit of its tracer frees it.
    fn run_on_own_thread(&self) -> Result<Started, Miss> {
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().name(access::TRACER_NAME.into());
            let tracer = builder.spawn_scoped(scope, || self.run());
            let outcome = tracer.during("start a thread")?.join();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn run(&self) -> Result<Started, Miss> {
        let task = self.candidate.task;
        let status = task.status().map_err(|_| GONE)?;
        access::check_features(&status).map_err(barred)?;

        let trusted = !seccomp::is_filtered(&status)
            || self.payload.allow_unchecked_seccomp
            || seccomp::looks_inherited(task, &status);
        if !trusted && !seccomp::may_read_filters() {
            return Err(barred(Hazard::SeccompUnreadable));
        }
        // The default slack of 50 µs would be added to every stop.
        let _ = nix::sys::prctl::set_timerslack(1);

        let tracee = self.seize()?;
        self.payload.report(Step::Seized);
        let start = Instant::now();
        tracee.interrupt()?;
        let mut stop = next_stop(&tracee, STOP_PATIENCE)?;
        // One that only waits for a core will stop, and its call may then need mending.
        if stop.is_none() && task.status().is_ok_and(|now| now.state() != "D") {
            stop = next_stop(&tracee, self.payload.timeout)?;
        }
        let stop = stop.ok_or(Miss::Rejected("was in an uninterruptible sleep"))?;

        let outcome = self
            .vet(&tracee, stop, &status, trusted)
            .and_then(|(registers, allowed)| {
                self.payload.report(Step::SafePointFound);
                Ok((self.borrow(&tracee, registers, allowed)?, allowed))
            });

        // This fails only if the thread is dead or still running; our exit then frees it.
        let _ = tracee.detach(match tracee.stop() {
            Some(Stop::Signal { signal, .. }) => signal,
            _ => 0,
        });
        let pause = start.elapsed();
        self.payload.report(Step::Released);
        let (block, allowed) = outcome?;
        Ok(Started {
            block,
            allowed,
            pause,
        })
    }

    /// Decides whether a thread that has just stopped can be borrowed. `before` is its status from
    /// before the stop, and `trusted` says whether to go on if its filters cannot be read.
    fn vet(
        &self,
        tracee: &Tracee,
        stop: Stop,
        before: &Status,
        trusted: bool,
    ) -> Result<(Registers, Allowed), Miss> {
        let task = tracee.task;
        // Its filters are final only now that it is stopped.
        let now = task.status().map_err(|_| GONE)?;
        let filters = match seccomp::is_filtered(&now) {
            true => Filters::read(tracee),
            false => Some(Filters::default()),
        };
        let registers = undo_interruption(tracee, filters.as_ref())?;
        self.payload.report(Step::Interrupted);
        match stop {
            Stop::Interrupt => {}
            Stop::Group => return Err(Miss::Failed(Hazard::Stopped.into())),
            _ => return Err(Miss::Rejected("was receiving a signal")),
        }
        let changed = |key| now.number(key) != before.number(key);
        if changed("Seccomp") || changed("Seccomp_filters") {
            return Err(Miss::Rejected("was entering a sandbox"));
        }
        let filters = filters.or(trusted.then(Filters::default));
        let filters = filters.ok_or(barred(Hazard::SeccompUnreadable))?;
        let allowed = filters.check(self.payload.syscalls).map_err(barred)?;
        // This also proves that the thread id has not passed to another process.
        if task.auxv().ok().as_ref() != Some(&self.process.auxv) {
            return Err(GONE);
        }
        (self
            .judge
            .check(self.candidate, &registers, tracee.rseq_area()))
        .map_err(Miss::Rejected)?;
        Ok((registers, allowed))
    }

    fn seize(&self) -> Result<Tracee, Miss> {
        let task = self.candidate.task;
        for _ in 0..SEIZE_TRIES {
            match Tracee::seize(task) {
                Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS) => {}
                other => return Ok(other?),
            }
            let status = task.status().ok().filter(|it| it.alive()).ok_or(GONE)?;
            if status.tracer().is_some() {
                return Err(Miss::Rejected("was held by another tracer"));
            }
            // Another injector may have let go just now.
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(Miss::Barred(access::diagnose(task).into()))
    }

    /// Runs the stub on a thread at a safe point, and returns the address of the new thread's block.
    fn borrow(&self, tracee: &Tracee, registers: Registers, allowed: Allowed) -> Result<u64, Miss> {
        let parameters = Parameters {
            functions: self.process.glibc.functions,
            patience_ns: self.payload.timeout.as_nanos().min(i64::MAX as u128) as u64,
            reset_scheduling: allowed.scheduling.into(),
            name: self.name,
        };
        Loan::begin(self.process, self.payload, tracee, registers, &parameters)?.run(self.home)
    }
}

fn barred(hazard: Hazard) -> Miss {
    Miss::Barred(hazard.into())
}

/// Makes a call that our stop broke start again, as the kernel does for most calls.
fn undo_interruption(tracee: &Tracee, filters: Option<&Filters>) -> Result<Registers, Miss> {
    let mut registers = tracee.registers()?;
    let result = registers.rax as i64;
    let broken = call_of(&registers).is_some_and(|call| match result {
        ERESTART_RESTARTBLOCK => filters.is_some_and(|it| !it.allows(libc::SYS_restart_syscall)),
        _ => result == -i64::from(libc::EINTR) && call.fails_when_stopped(),
    });
    if broken {
        // If a handler does run, the kernel turns this into `EINTR` again.
        registers.rax = ERESTARTNOHAND as u64;
        tracee.set_registers(&registers)?;
    }
    Ok(registers)
}
