//! Whether a stopped thread can call `pthread_create`, which allocates and takes libc's locks.

use std::ops::Range;

use libc::user_regs_struct as Registers;
use zerocopy::{FromBytes, IntoBytes};

use crate::frame::{SignalFrame, will_restart};
use crate::glibc::Glibc;
use crate::procfs::{Backing, Maps, Memory};
use crate::threads::{Activity, Call, Candidate};

/// The stack that the frame and the call may use.
pub const STACK_NEEDED: u64 = 32 << 10;
/// The kernel keeps a growing stack this far from the mapping below it.
const STACK_GAP: u64 = 1 << 20;
/// How much of the innermost stack is searched for signal frames.
const STACK_SEARCHED: u64 = 256 << 10;

/// Why a thread was passed over. It completes "the last one ...".
pub type Rejection = &'static str;

/// The system call that a stopped thread is returning from, if any.
pub fn call_of(r: &Registers) -> Option<Call> {
    // `syscall` leaves its return address in rcx.
    (r.orig_rax as i64 >= 0 && r.rcx == r.rip).then_some(Call {
        number: r.orig_rax as i64,
        arguments: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9],
    })
}

pub struct Judge<'a> {
    pub memory: &'a Memory,
    pub maps: &'a Maps,
    pub glibc: &'a Glibc,
    pub stub: Range<u64>,
    pub stack_limit: u64,
}

impl Judge<'_> {
    pub fn check(
        &self,
        candidate: &Candidate,
        registers: &Registers,
        rseq_area: Option<u64>,
    ) -> Result<(), Rejection> {
        self.check_code(candidate, registers)?;
        if rseq_area.is_some_and(|area| self.in_restartable_sequence(area, registers.rip)) {
            return Err("was in a restartable sequence");
        }
        let top = self.check_stack(candidate, registers)?;
        self.check_handlers(registers.rsp, top)
    }

    fn foreign_allocator(&self) -> bool {
        !self.glibc.allocators.is_empty()
    }

    fn in_libc(&self, address: u64) -> bool {
        let mut ranges = self.glibc.internals.iter().chain([&self.glibc.loader]);
        ranges.any(|range| range.contains(&address))
    }

    /// Whether code at `pc` may be running under a lock that `pthread_create` needs.
    fn is_guarded(&self, pc: u64) -> bool {
        // Allocators other than glibc's read the clock while they hold locks.
        let in_vdso = || {
            self.maps
                .at(pc)
                .is_some_and(|it| it.backing == Backing::Vdso)
        };
        self.in_libc(pc)
            || self.stub.contains(&pc)
            || self.glibc.allocators.iter().any(|it| it.contains(&pc))
            || (self.foreign_allocator() && in_vdso())
    }

    fn check_code(&self, candidate: &Candidate, r: &Registers) -> Result<(), Rejection> {
        if self.glibc.loader.contains(&r.rip) || self.stub.contains(&r.rip) {
            return Err("was loading a library");
        }
        if !self.is_guarded(r.rip) {
            return Ok(());
        }
        let busy = "was running inside the C library or the allocator";
        let call = call_of(r).ok_or(busy)?;
        let waited = will_restart(r);
        let safe = match call.activity(self.foreign_allocator()).ok_or(busy)? {
            Activity::Locking => {
                waited && candidate.call == Some(call) && !self.in_libc(call.arguments[0])
            }
            // malloc reads a few files of /proc and /sys, but those reads never wait.
            Activity::Reading => waited,
            _ => true,
        };
        if safe { Ok(()) } else { Err(busy) }
    }

    /// The kernel aborts such a sequence when it is interrupted, but would not notice our detour.
    fn in_restartable_sequence(&self, area: u64, pc: u64) -> bool {
        let descriptor = self.memory.element::<u64>(area, 1);
        let fields = descriptor.and_then(|address| self.memory.read::<[u64; 3]>(address));
        fields.is_some_and(|[_, start, length]| pc.wrapping_sub(start) < length)
    }

    /// Accepts only the stack that the thread was born with, and returns its top.
    fn check_stack(&self, candidate: &Candidate, r: &Registers) -> Result<u64, Rejection> {
        let foreign = "was on a coroutine's or a signal handler's stack";
        let stack = self.maps.at(r.rsp).ok_or(foreign)?;
        let below = self.maps.down_from(r.rsp).nth(1);
        let (floor, top) = if stack.backing == Backing::MainStack {
            let by_limit = stack.range.end.saturating_sub(self.stack_limit);
            let by_neighbour = below.map_or(0, |it| it.range.end) + STACK_GAP;
            let floor = by_limit.max(by_neighbour).min(stack.range.start);
            (floor, stack.range.end)
        } else {
            // glibc puts a thread's control block at the top of its stack. The main thread's is in
            // ordinary memory instead, unless the process was forked from another thread.
            let guarded = below
                .is_some_and(|it| it.range.end == stack.range.start && it.permissions[0] == b'-');
            let is_main = candidate.task.tid == candidate.task.pid;
            if !(r.rsp..stack.range.end).contains(&r.fs_base) || (is_main && !guarded) {
                return Err(foreign);
            }
            (stack.range.start, r.fs_base)
        };
        // Reading finds guard pages that lie inside a mapping, and grows the main stack.
        let readable = || self.memory.bytes(r.rsp - STACK_NEEDED, STACK_NEEDED);
        if r.rsp - floor < STACK_NEEDED || readable().is_none() {
            return Err("had too little stack left");
        }
        Ok(top)
    }

    /// Rejects a thread that is in a signal handler, unless the handler interrupted a safe point.
    fn check_handlers(&self, rsp: u64, top: u64) -> Result<(), Rejection> {
        let stack = self.memory.bytes(rsp, (top - rsp).min(STACK_SEARCHED));
        let stack = stack.ok_or("had an unreadable stack")?;
        for offset in memchr::memmem::find_iter(&stack, self.glibc.restorer.as_bytes()) {
            let address = rsp + offset as u64;
            if let Ok((frame, _)) = SignalFrame::read_from_prefix(&stack[offset..])
                && frame.is_genuine(address)
                && (frame.is_on_alternate_stack(address) || self.interrupted_guarded_code(&frame))
            {
                return Err("was in a signal handler");
            }
        }
        Ok(())
    }

    /// Old frames linger in uninitialized buffers, so a needless "yes" can bar a thread for long.
    fn interrupted_guarded_code(&self, frame: &SignalFrame) -> bool {
        let number = if frame.rcx == frame.rip.wrapping_add(2) {
            // The call is set up to be made again.
            Some(frame.rax as i64)
        } else if frame.rcx != frame.rip {
            None
        } else if frame.rax as i64 == -i64::from(libc::EINTR) {
            return false;
        } else {
            // The call has ended, but most wrappers show which it was: `mov eax, N; syscall`.
            match self.memory.read::<[u8; 7]>(frame.rip.wrapping_sub(7)) {
                Some([0xb8, low, high, 0, 0, 0x0f, 0x05]) => {
                    Some(i16::from_le_bytes([low, high]).into())
                }
                _ => None,
            }
        };
        let harmless = number.is_some_and(|number| match number {
            // It may be a wait for one of libc's locks.
            libc::SYS_futex => false,
            libc::SYS_kill | libc::SYS_rt_sigprocmask => true,
            _ => Call {
                number,
                arguments: [0; 6],
            }
            .activity(true)
            .is_some(),
        });
        self.is_guarded(frame.rip) && !harmless
    }
}
