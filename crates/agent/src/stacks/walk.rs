//! Walks the running thread's native stack. A wrong rule gives wrong frames, but never a fault:
//! every word that is read is on the thread's own stack, or on a page that the kernel vouches for.
#![allow(unsafe_code)]

use std::arch::asm;
use std::cell::Cell;
use std::{mem, ptr};

use wavetap_wire::stack::DEPTH_LIMIT;

use super::rule::{Kind, Rule};

pub const PAGE: u64 = 4096;
/// On a stack whose bounds are unknown, such as a coroutine's, a larger frame is taken for an error.
const FRAME_LIMIT: u64 = 1 << 20;
/// Where the kernel saves `rbp`, `rsp` and `rip` in a `ucontext_t`.
const SAVED: [u64; 3] = [120, 160, 168];

#[derive(Clone, Copy)]
pub struct Registers {
    /// Just past the instruction that is running, as a return address is.
    rip: u64,
    rsp: u64,
    rbp: u64,
}

impl Registers {
    /// They can be walked from until the caller returns.
    #[inline(always)]
    pub fn here() -> Self {
        let (rip, rsp, rbp);
        // SAFETY: it only copies registers.
        unsafe {
            asm!(
                "lea {}, [rip]", "mov {}, rsp", "mov {}, rbp",
                out(reg) rip, out(reg) rsp, out(reg) rbp,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { rip, rsp, rbp }
    }
}

/// Gives `each` the address of every call, from the innermost, and says whether it reached the last.
/// `rule` is told whether the address is only a guess, and gives `None` if it is no code.
#[inline(always)]
pub fn walk(
    mut registers: Registers,
    mut rule: impl FnMut(u64, bool) -> Option<Rule>,
    mut each: impl FnMut(u64),
) -> bool {
    let mut memory = Memory::around(registers.rsp);
    let mut is_guess = false;
    for _ in 0..DEPTH_LIMIT {
        let Some(address) = registers.rip.checked_sub(1) else {
            return true;
        };
        let Some(rule) = rule(address, is_guess) else {
            return false;
        };
        each(address);
        let kind = rule.kind();
        is_guess = kind == Kind::Guess;
        let caller = if kind == Kind::FromRsp {
            memory.caller(registers, registers.rsp, rule)
        } else if kind == Kind::Outermost {
            return true;
        } else {
            memory.unusual_caller(registers, rule)
        };
        let Some(caller) = caller else { return false };
        registers = caller;
    }
    false
}

/// A word can be read from any address in `first..end`.
struct Memory {
    first: u64,
    end: u64,
    is_own_stack: bool,
}

impl Memory {
    #[inline(always)]
    fn around(rsp: u64) -> Self {
        let (bottom, top) = own_stack();
        let is_own_stack = (bottom..top).contains(&rsp);
        Self {
            first: rsp,
            end: if is_own_stack { top - 7 } else { 0 },
            is_own_stack,
        }
    }

    #[inline(always)]
    fn caller(&mut self, callee: Registers, base: u64, rule: Rule) -> Option<Registers> {
        let rsp = base.wrapping_add_signed(rule.offset());
        if rsp <= callee.rsp {
            return None;
        }
        Some(Registers {
            rip: self.read(rsp.wrapping_sub(8))?,
            rsp,
            rbp: match rule.saved_rbp() {
                0 => callee.rbp,
                offset => self.read(rsp.wrapping_add_signed(offset))?,
            },
        })
    }

    #[inline(always)]
    fn unusual_caller(&mut self, callee: Registers, rule: Rule) -> Option<Registers> {
        let with_frame_pointer = Rule::new(Kind::FromRbp, 16, -16);
        match rule.kind() {
            Kind::FromRbp => self.caller(callee, callee.rbp, rule),
            Kind::Guess if self.is_own_stack => self.caller(callee, callee.rbp, with_frame_pointer),
            Kind::Realigned => {
                let rsp = self.read(callee.rbp.wrapping_add_signed(rule.offset()))?;
                let rbp = self.read(callee.rbp)?;
                self.caller(Registers { rbp, ..callee }, rsp, Rule::of(Kind::Realigned))
            }
            Kind::Signal => {
                let [rbp, rsp, rip] = SAVED.map(|at| self.read(callee.rsp.wrapping_add(at)));
                *self = Self::around(rsp?);
                Some(Registers {
                    rip: rip?.wrapping_add(1),
                    rsp: rsp?,
                    rbp: rbp?,
                })
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        if address < self.first || address >= self.end {
            let is_near = address.wrapping_sub(self.first) < FRAME_LIMIT;
            if self.is_own_stack || !is_near || !is_readable(address) {
                return None;
            }
            // A frame's other words lie a little lower.
            self.first = address & !(PAGE - 1);
            self.end = address.max(self.first + PAGE - 8) + 1;
            if is_readable(self.first.wrapping_sub(PAGE)) {
                self.first -= PAGE;
            }
        }
        // SAFETY: the word is in the live part of this thread's stack, or on a readable page.
        Some(unsafe { ptr::read_unaligned(address as *const u64) })
    }
}

/// Whether eight bytes can be read there. It changes `errno`.
#[cold]
pub fn is_readable(address: u64) -> bool {
    // The kernel copies the set before it refuses the operation, and sandboxes allow this call.
    // SAFETY: no operation has this number, so nothing changes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1_i64, address, 0_u64, 8_u64) };
    address != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

#[inline(always)]
fn own_stack() -> (u64, u64) {
    thread_local! {
        static BOUNDS: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
    }
    BOUNDS.get().unwrap_or_else(|| {
        let bounds = ask_for_bounds();
        BOUNDS.set(Some(bounds));
        bounds
    })
}

#[cold]
fn ask_for_bounds() -> (u64, u64) {
    let (mut bottom, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the pointers are to locals, and the attributes are used only if they were filled in.
    unsafe {
        let mut attributes = mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut bottom, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    (bottom as u64, bottom as u64 + size as u64)
}

#[test]
fn wrong_rules_cannot_fault() {
    use wavetap_wire::stack::mix;

    let mut seed = 1;
    let foreign = Vec::from_iter((0..1 << 20).map(|index| index % 3 * 0x10_u64));
    for round in 0..20_000 {
        let mut registers = Registers::here();
        if round % 2 == 1 {
            (registers.rsp, registers.rbp) = (foreign.as_ptr() as u64, seed);
        }
        let (state, mut frames) = (Cell::new(seed), 0);
        let rule = |_, _| {
            let word = state.replace(mix(state.get(), 1));
            let offset = (word >> 32) as i32 >> (word >> 8 & 31);
            // A signal's context on the real stack could point to memory that other tests free.
            let kind = match Rule(word % 5).kind() {
                Kind::Signal if round % 2 == 0 => Kind::FromRsp,
                kind => kind,
            };
            Some(Rule::new(kind, offset, (word >> 16) as i16))
        };
        walk(registers, rule, |_| frames += 1);
        assert!((1..=DEPTH_LIMIT).contains(&frames));
        seed = mix(state.get(), round);
    }
    assert!(is_readable(foreign.as_ptr() as u64) && !is_readable(8));
}
