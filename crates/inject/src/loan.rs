//! The time for which a thread runs our code in place of its own.
//!
//! We may be killed between any two ptrace requests, and the thread then runs on from where it is.
//! So each request leaves it in a state from which it finds its own way back (see `frame`).

use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use zerocopy::IntoBytes;

use crate::deadline::Deadline;
use crate::error::{Cause, Failure, Result, in_target};
use crate::frame::{Layout, Saved, will_restart};
use crate::payload::{Payload, Step};
use crate::process::Process;
use crate::procfs::PAGE;
use crate::safepoint::{Rejection, STACK_NEEDED};
use crate::stub::{BLOCKABLE_SIGNALS, CODE, Home, MARKER, Parameters, signal_bit};
use crate::sys::{FAULT_SIGNALS, Stop, Tracee};

/// A thread that takes longer than this to stop is in an uninterruptible sleep, or starved.
pub const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// Most stops come sooner than a sleep could end.
const SPIN: Duration = Duration::from_micros(30);
/// The trap, direction and alignment-check flags, which C code expects to be clear.
const UNUSUAL_FLAGS: u64 = 1 << 8 | 1 << 10 | 1 << 18;

/// Why one try on one thread came to nothing.
pub enum Miss {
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

pub const GONE: Miss = Miss::Rejected("exited");

/// Waits for the next stop; `None` if it does not come in time.
pub fn next_stop(tracee: &Tracee, limit: Duration) -> Result<Option<Stop>, Miss> {
    let deadline = Deadline::after(limit);
    loop {
        if let Some(stop) = tracee.stop() {
            return Ok(Some(stop));
        }
        let waited = deadline.elapsed();
        if waited > Duration::from_millis(2) {
            let status = tracee.task.status().map_err(|_| GONE)?;
            if !status.alive() || status.tracer().is_none() {
                return Err(GONE);
            }
        }
        if waited > SPIN && !deadline.pause() {
            // The time may have passed while this thread had no core.
            return Ok(tracee.stop());
        }
    }
}

/// A thread whose frame is in place, so that its registers may be changed.
pub struct Loan<'a> {
    process: &'a Process,
    payload: &'a Payload<'a>,
    tracee: &'a Tracee,
    saved: Saved,
    layout: Layout,
    deadline: Deadline,
}

impl<'a> Loan<'a> {
    /// Writes the frame below the stack of a thread that is stopped at a safe point.
    pub fn begin(
        process: &'a Process,
        payload: &'a Payload<'a>,
        tracee: &'a Tracee,
        registers: Registers,
        parameters: &Parameters,
    ) -> Result<Self, Miss> {
        let saved = Saved {
            registers,
            xsave: tracee.xsave()?,
            signal_mask: tracee.signal_mask()?,
        };
        let layout = saved.lay_out(process.glibc.restorer, parameters.as_bytes());
        let written = process.memory.write(layout.address, &layout.bytes);
        written.map_err(|_| Miss::Rejected("had an unwritable stack"))?;
        payload.report(Step::FrameWritten);
        Ok(Self {
            process,
            payload,
            tracee,
            saved,
            layout,
            deadline: Deadline::after(payload.timeout),
        })
    }

    /// Runs the stub, restores the thread, and returns the address of the new thread's block.
    pub fn run(self, home: Home) -> Result<u64, Miss> {
        let outcome = self.run_stub(home);
        let unfinished = matches!(
            outcome,
            Err(Miss::Failed(Cause::Failure(Failure::Timeout(_))))
        );
        if !unfinished || self.is_deadlocked() {
            self.restore()?;
        }
        outcome
    }

    fn report(&self, step: Step) {
        self.payload.report(step);
    }

    fn run_stub(&self, home: Home) -> Result<u64, Miss> {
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
            rip: self.process.glibc.syscall_and_return,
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
        let memory = &self.process.memory;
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
            let stop = next_stop(self.tracee, self.payload.timeout)?;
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
            let _ = next_stop(self.tracee, STOP_PATIENCE);
        }
        self.tracee.registers().is_ok_and(|r| {
            r.orig_rax == libc::SYS_futex as u64
                && will_restart(&r)
                && self.layout.address.wrapping_sub(r.rsp) < STACK_NEEDED
        })
    }

    /// Puts everything back, in an interrupt stop like the first. From there the kernel resumes
    /// the thread's own system call, or ends it for a signal, just as if we had never come.
    fn restore(&self) -> Result<(), Miss> {
        if !matches!(self.tracee.stop(), Some(Stop::Interrupt | Stop::Group)) {
            // The interrupt is taken before the thread runs one more instruction.
            self.tracee.interrupt()?;
            self.tracee.run(match self.tracee.stop() {
                Some(Stop::Signal {
                    signal,
                    fault: false,
                }) => signal,
                _ => 0,
            })?;
            let stop = next_stop(self.tracee, self.payload.timeout)?;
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
