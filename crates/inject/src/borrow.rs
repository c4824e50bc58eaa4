//! Borrows one thread of the target to start another.
//!
//! We may be killed between any two ptrace requests, and the thread then runs on from where it is.
//! So each request leaves it in a state from which it finds its own way back (see `frame`).

use std::io;
use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use zerocopy::IntoBytes;

use crate::access;
use crate::deadline::Deadline;
use crate::error::{Cause, During, Failure, Hazard, Result};
use crate::frame::{ERESTART_RESTARTBLOCK, ERESTARTNOHAND, Layout, Saved};
use crate::payload::{Payload, Step};
use crate::process::Process;
use crate::procfs::{PAGE, Task};
use crate::safepoint::{Judge, Rejection, STACK_NEEDED, call_of};
use crate::seccomp::{self, Allowed, Filters};
use crate::stub::{BLOCKABLE_SIGNALS, CODE, Home, MARKER, NAME_BYTES, Parameters, signal_bit};
use crate::sys::{FAULT_SIGNALS, Stop, Tracee};
use crate::threads::{Candidate, Survey};

/// A thread that takes longer than this to stop is in an uninterruptible sleep, or starved.
const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// Most stops come sooner than a sleep could end.
const SPIN: Duration = Duration::from_micros(30);
/// Running threads are tried again at once this many times before the process is looked at anew.
const TRIES_PER_ROUND: usize = 8;
/// The trap, direction and alignment-check flags, which C code expects to be clear.
const UNUSUAL_FLAGS: u64 = 1 << 8 | 1 << 10 | 1 << 18;

/// A thread that now runs the stub.
pub struct Started {
    /// The address of its memory, which begins with a `Greeting`.
    pub block: u64,
    pub allowed: Allowed,
    pub pause: Duration,
}

/// Why one try on one thread came to nothing.
enum Miss {
    /// Another thread, or this one later, may do.
    Rejected(Rejection),
    /// Another thread may do; if none does, this is the reason to give.
    Barred(Cause),
    Failed(Cause),
}

impl From<Cause> for Miss {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}

impl From<Errno> for Miss {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ESRCH => GONE,
            _ => Self::Failed(Cause::Failure(Failure::Io {
                action: "control one of its threads",
                error: errno.into(),
            })),
        }
    }
}

const GONE: Miss = Miss::Rejected("exited");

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
        // A thread that has just exited has no mappings. The next round picks another.
        let maps = task.maps().during("read its mappings");
        let maps = maps.or_else(|error| match task.status() {
            Ok(_) => Err(error),
            Err(_) => Ok(Default::default()),
        })?;
        let home =
            Home::find(memory, &maps, glibc.base).ok_or_else(|| in_target("map a page", -12))?;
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
                survey.reject(candidate.task);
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

/// An error that a call in the target returned, as a negated `errno`.
pub fn in_target(action: &'static str, result: i64) -> Cause {
    let error = io::Error::from_raw_os_error(result.wrapping_neg() as i32);
    Failure::InTarget { action, error }.into()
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
            let builder = std::thread::Builder::new().name("wavetap-ptrace".into());
            let tracer = builder.spawn_scoped(scope, || self.run());
            let outcome = tracer.during("start a thread")?.join();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn run(&self) -> Result<Started, Miss> {
        let task = self.candidate.task;
        let barred = |hazard: Hazard| Miss::Barred(hazard.into());
        let status = task.status().map_err(|_| GONE)?;
        access::check_features(&status).map_err(barred)?;
        let filtered = seccomp::is_filtered(&status);
        let trusted =
            || self.payload.allow_unchecked_seccomp || seccomp::looks_inherited(task, &status);
        let trusted = !filtered || trusted();
        if !trusted && !seccomp::may_read_filters() {
            return Err(barred(Hazard::SeccompUnreadable));
        }
        // The default slack of 50 µs would be added to every stop.
        let _ = nix::sys::prctl::set_timerslack(1);

        let tracee = self.seize()?;
        self.payload.report(Step::Seized);
        let start = Instant::now();
        tracee.interrupt()?;
        let stop = self.wait(&tracee, STOP_PATIENCE)?;
        let stop = stop.ok_or(Miss::Rejected("was in an uninterruptible sleep"))?;

        let outcome = (|| {
            // Its filters are final only now that it is stopped.
            let now = task.status().map_err(|_| GONE)?;
            let filters = match seccomp::is_filtered(&now) {
                true => Filters::read(&tracee),
                false => Some(Filters::default()),
            };
            let registers = undo_interruption(&tracee, filters.as_ref())?;
            self.payload.report(Step::Interrupted);
            match stop {
                Stop::Interrupt => {}
                Stop::Group => return Err(Miss::Failed(Hazard::Stopped.into())),
                _ => return Err(Miss::Rejected("was receiving a signal")),
            }
            let changed = |key| now.number(key) != status.number(key);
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
            self.payload.report(Step::SafePointFound);
            Ok((self.borrow(&tracee, registers, allowed)?, allowed))
        })();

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

    fn seize(&self) -> Result<Tracee, Miss> {
        let task = self.candidate.task;
        let patience = Deadline::after(Duration::from_millis(20));
        loop {
            match Tracee::seize(task.tid) {
                Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS) => {}
                other => return Ok(other?),
            }
            let status = task.status().ok().filter(|it| it.alive()).ok_or(GONE)?;
            if status.tracer().is_some() {
                return Err(Miss::Rejected("was held by another tracer"));
            }
            // Another injector may have let go just now.
            if !patience.pause() {
                return Err(Miss::Barred(access::diagnose(task).into()));
            }
        }
    }

    /// Waits for the next stop; `None` if it does not come in time.
    fn wait(&self, tracee: &Tracee, limit: Duration) -> Result<Option<Stop>, Miss> {
        let deadline = Deadline::after(limit);
        loop {
            if let Some(stop) = tracee.stop() {
                return Ok(Some(stop));
            }
            let waited = deadline.elapsed();
            if waited > Duration::from_millis(2) {
                let status = self.candidate.task.status().map_err(|_| GONE)?;
                if !status.alive() || status.tracer().is_none() {
                    return Err(GONE);
                }
            }
            if waited > SPIN && !deadline.pause() {
                return Ok(None);
            }
        }
    }

    /// Runs the stub on a thread at a safe point, and returns the address of the new thread's block.
    fn borrow(&self, tracee: &Tracee, registers: Registers, allowed: Allowed) -> Result<u64, Miss> {
        let saved = Saved {
            registers,
            xsave: tracee.xsave()?,
            signal_mask: tracee.signal_mask()?,
        };
        let parameters = Parameters {
            functions: self.process.glibc.functions,
            patience_ns: self.payload.timeout.as_nanos().min(i64::MAX as u128) as u64,
            reset_scheduling: allowed.scheduling.into(),
            name: self.name,
        };
        let layout = saved.lay_out(self.process.glibc.restorer, parameters.as_bytes());
        (self.process.memory.write(layout.address, &layout.bytes))
            .map_err(|_| Miss::Rejected("had an unwritable stack"))?;
        self.payload.report(Step::FrameWritten);

        let loan = Loan {
            attempt: self,
            tracee,
            saved,
            layout,
            deadline: Deadline::after(self.payload.timeout),
        };
        let outcome = loan.run_stub();
        if !matches!(
            outcome,
            Err(Miss::Failed(Cause::Failure(Failure::Timeout(_))))
        ) || loan.is_deadlocked()
        {
            loan.restore()?;
        }
        outcome
    }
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

/// A thread whose frame is in place, so that its registers may be changed.
struct Loan<'a> {
    attempt: &'a Attempt<'a>,
    tracee: &'a Tracee,
    saved: Saved,
    layout: Layout,
    deadline: Deadline,
}

impl Loan<'_> {
    fn report(&self, step: Step) {
        self.attempt.payload.report(step);
    }

    fn run_stub(&self) -> Result<u64, Miss> {
        let home = self.attempt.home;
        if !home.mapped {
            self.map_home(home.address)?;
        }
        self.fill_home(home.address)?;
        self.redirect(Registers {
            rip: home.address,
            rdi: self.layout.extra_address,
            ..self.saved.registers
        })?;
        let marker =
            self.run_until(|r| r.orig_rax == libc::SYS_getpid as u64 && r.rdi == MARKER)?;
        self.report(Step::ThreadStarted);
        match marker.rsi as i64 {
            error @ ..0 => Err(in_target("start a thread", error).into()),
            _ => Ok(marker.rsi),
        }
    }

    fn map_home(&self, address: u64) -> Result<(), Miss> {
        // `MAP_NORESERVE` keeps the page from merging with a neighbour.
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_FIXED_NOREPLACE
            | libc::MAP_NORESERVE;
        self.redirect(Registers {
            rip: self.attempt.process.glibc.syscall_and_return,
            rax: libc::SYS_mmap as u64,
            rdi: address,
            rsi: PAGE,
            rdx: (libc::PROT_READ | libc::PROT_EXEC) as u64,
            r10: flags as u64,
            r8: u64::MAX,
            r9: 0,
            ..self.saved.registers
        })?;
        let is_ours = |r: &Registers| r.orig_rax == libc::SYS_mmap as u64 && r.rdi == address;
        self.run_until(is_ours)?;
        match self.run_until(is_ours)?.rax as i64 {
            result if result == address as i64 => Ok(()),
            result if result == -i64::from(libc::EEXIST) => {
                Err(Miss::Rejected("lost a race for the stub's page"))
            }
            error => Err(in_target("map a page", error).into()),
        }
    }

    /// Another injector's thread may be running the page, but then these bytes are already there.
    fn fill_home(&self, address: u64) -> Result<(), Miss> {
        let memory = &self.attempt.process.memory;
        if memory.bytes(address, PAGE).as_deref() == Some(&CODE) {
            return Ok(());
        }
        if memory.write(address, &CODE).is_err() {
            for (offset, word) in (0..).step_by(8).zip(CODE.as_chunks().0) {
                self.tracee
                    .poke(address + offset, u64::from_le_bytes(*word))?;
            }
        }
        self.report(Step::StubWritten);
        Ok(())
    }

    /// Points the thread at new code, with the frame as its stack.
    ///
    /// The registers change first: a thread that kept its own with our mask would never unblock.
    fn redirect(&self, registers: Registers) -> Result<(), Miss> {
        self.tracee.set_registers(&Registers {
            rsp: self.layout.address,
            eflags: registers.eflags & !UNUSUAL_FLAGS,
            // Otherwise the kernel would restart the interrupted call at the new address.
            orig_rax: u64::MAX,
            ..registers
        })?;
        self.report(Step::Redirected);
        // A fault on a blocked signal would reset the program's handler.
        let faults: u64 = FAULT_SIGNALS.into_iter().map(signal_bit).sum();
        let mask = self.saved.signal_mask | (BLOCKABLE_SIGNALS & !faults);
        self.tracee.set_signal_mask(mask)?;
        self.report(Step::SignalsBlocked);
        Ok(())
    }

    /// Runs to the next system-call stop that `wanted` accepts.
    fn run_until(&self, wanted: impl Fn(&Registers) -> bool) -> Result<Registers, Miss> {
        let timeout = || Miss::Failed(Failure::Timeout("start a thread").into());
        let mut deliver = 0;
        loop {
            self.tracee.run_to_syscall(std::mem::take(&mut deliver))?;
            self.report(Step::Resumed);
            let stop = self
                .attempt
                .wait(self.tracee, self.attempt.payload.timeout)?;
            match stop.ok_or_else(timeout)? {
                Stop::Syscall => {
                    self.report(Step::SyscallSeen);
                    let registers = self.tracee.registers()?;
                    if wanted(&registers) {
                        return Ok(registers);
                    }
                }
                Stop::Signal {
                    signal,
                    fault: true,
                } => {
                    return Err(Miss::Failed(Failure::Fault { signal }.into()));
                }
                Stop::Signal { signal, .. } => {
                    // Somebody sent it. Delivering a blocked signal puts it back in the queue.
                    if FAULT_SIGNALS.contains(&signal) {
                        let mask = self.tracee.signal_mask()? | signal_bit(signal);
                        self.tracee.set_signal_mask(mask)?;
                    }
                    deliver = signal;
                }
                // The thread joins a stop of the process when it is detached.
                Stop::Group | Stop::Interrupt => {}
            }
            if self.deadline.expired() {
                return Err(timeout());
            }
        }
    }

    /// After a timeout: whether our call waits for a lock, which the thread itself may hold.
    ///
    /// Such a call is abandoned. Any other is left to finish, and to return through the frame.
    fn is_deadlocked(&self) -> bool {
        if self.tracee.stop().is_none() {
            let _ = self.tracee.interrupt();
            let _ = self.attempt.wait(self.tracee, STOP_PATIENCE);
        }
        self.tracee.registers().is_ok_and(|r| {
            r.orig_rax == libc::SYS_futex as u64
                && crate::frame::will_restart(&r)
                && self.layout.address.wrapping_sub(r.rsp) < STACK_NEEDED
        })
    }

    /// Puts everything back, in an interrupt stop like the first. From there the kernel resumes
    /// the thread's own system call, or ends it for a signal, just as if we had never come.
    fn restore(&self) -> Result<(), Miss> {
        if !matches!(self.tracee.stop(), Some(Stop::Interrupt | Stop::Group)) {
            // The interrupt is taken before the thread runs one more instruction.
            self.tracee.interrupt()?;
            self.tracee.run()?;
            let stop = self
                .attempt
                .wait(self.tracee, self.attempt.payload.timeout)?;
            stop.ok_or(Cause::from(Failure::Timeout("stop a thread")))?;
        }
        self.tracee.set_xsave(&self.saved.xsave)?;
        self.report(Step::VectorsRestored);
        self.tracee.set_signal_mask(self.saved.signal_mask)?;
        self.report(Step::SignalsRestored);
        self.tracee.set_registers(&self.saved.registers)?;
        self.report(Step::RegistersRestored);
        Ok(())
    }
}
