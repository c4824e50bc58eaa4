//! The system calls that need `unsafe`: ptrace and pidfds.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use zerocopy::IntoBytes;

use crate::procfs::Task;

const PTRACE_GETSIGMASK: u32 = 0x420a;
const PTRACE_SETSIGMASK: u32 = 0x420b;
const PTRACE_SECCOMP_GET_FILTER: u32 = 0x420c;
const PTRACE_GET_RSEQ_CONFIGURATION: u32 = 0x420f;
const NT_X86_XSTATE: usize = 0x202;
/// Well above the 11,008 bytes of a CPU with AMX.
const MAX_XSAVE_BYTES: usize = 64 << 10;

pub fn pidfd_open(pid: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the call above just opened `fd`, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Why a traced thread is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Interrupt,
    /// The whole process is stopping, as on SIGSTOP.
    Group,
    /// At the entry or exit of a system call.
    Syscall,
    /// A signal is about to be delivered. `fault` if the thread's own instruction raised it.
    Signal {
        signal: i32,
        fault: bool,
    },
}

/// The signals that an instruction can raise.
pub const FAULT_SIGNALS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];

/// A seized thread. The kernel ties it to the thread that seized it, and frees it when that exits.
pub struct Tracee {
    pub task: Task,
    tid: Pid,
    not_send: PhantomData<*const ()>,
}

impl Tracee {
    pub fn seize(task: Task) -> nix::Result<Self> {
        let tid = Pid::from_raw(task.tid as i32);
        // Without this option, our death during a system-call stop would become a fatal SIGTRAP.
        ptrace::seize(tid, ptrace::Options::PTRACE_O_TRACESYSGOOD)?;
        let not_send = PhantomData;
        Ok(Self {
            task,
            tid,
            not_send,
        })
    }

    pub fn interrupt(&self) -> nix::Result<()> {
        ptrace::interrupt(self.tid)
    }

    /// The present stop, or `None` if the thread is running or dead.
    ///
    /// This does not use `wait`. So it cannot reap a child of the caller's, another thread's `wait`
    /// cannot hide a stop from it, and a signal on its way to the tracee survives our death.
    pub fn stop(&self) -> Option<Stop> {
        const EVENT_STOP: i32 = libc::PTRACE_EVENT_STOP << 8;
        let info = ptrace::getsiginfo(self.tid).ok()?;
        let signal = info.si_signo;
        Some(match info.si_code {
            code if code == EVENT_STOP | libc::SIGTRAP => Stop::Interrupt,
            code if code == EVENT_STOP | signal => Stop::Group,
            code if code == libc::SIGTRAP | 0x80 => Stop::Syscall,
            code => {
                let fault = code > 0 && FAULT_SIGNALS.contains(&signal);
                Stop::Signal { signal, fault }
            }
        })
    }

    /// Runs to the next system call, delivering `signal` unless it is zero.
    pub fn run_to_syscall(&self, signal: i32) -> nix::Result<()> {
        self.resume(libc::PTRACE_SYSCALL, signal)
    }

    pub fn run(&self, signal: i32) -> nix::Result<()> {
        self.resume(libc::PTRACE_CONT, signal)
    }

    pub fn detach(&self, signal: i32) -> nix::Result<()> {
        self.resume(libc::PTRACE_DETACH, signal)
    }

    /// nix's wrappers cannot deliver a real-time signal.
    fn resume(&self, request: u32, signal: i32) -> nix::Result<()> {
        // SAFETY: the three requests above take no pointers.
        unsafe { self.request(request, 0, signal as usize) }.map(drop)
    }

    pub fn registers(&self) -> nix::Result<Registers> {
        ptrace::getregs(self.tid)
    }

    pub fn set_registers(&self, registers: &Registers) -> nix::Result<()> {
        ptrace::setregs(self.tid, *registers)
    }

    pub fn signal_mask(&self) -> nix::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes the 8 bytes of `mask`.
        unsafe { self.request(PTRACE_GETSIGMASK, 8, &raw mut mask as usize) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> nix::Result<()> {
        // SAFETY: the kernel reads the 8 bytes of `mask`.
        unsafe { self.request(PTRACE_SETSIGMASK, 8, &raw const mask as usize) }.map(drop)
    }

    /// The floating-point and vector state, in XSAVE's standard layout.
    pub fn xsave(&self) -> nix::Result<Vec<u8>> {
        let mut image = vec![0u8; MAX_XSAVE_BYTES];
        let mut span = libc::iovec {
            iov_base: image.as_mut_ptr().cast(),
            iov_len: image.len(),
        };
        // SAFETY: the kernel writes within `image`, and shortens `span` to what it wrote.
        unsafe {
            self.request(
                libc::PTRACE_GETREGSET,
                NT_X86_XSTATE,
                &raw mut span as usize,
            )
        }?;
        image.truncate(span.iov_len);
        Ok(image)
    }

    pub fn set_xsave(&self, image: &[u8]) -> nix::Result<()> {
        let mut span = libc::iovec {
            iov_base: image.as_ptr().cast_mut().cast(),
            iov_len: image.len(),
        };
        // SAFETY: the kernel only reads `image`, and writes only `span`.
        unsafe {
            self.request(
                libc::PTRACE_SETREGSET,
                NT_X86_XSTATE,
                &raw mut span as usize,
            )
        }
        .map(drop)
    }

    /// Writes a word even where the kernel forbids forced writes through `/proc/PID/mem`.
    pub fn poke(&self, address: u64, word: u64) -> nix::Result<()> {
        ptrace::write(self.tid, address as ptrace::AddressType, word as i64)
    }

    /// The address of the thread's `struct rseq`, if it has one and the kernel can tell.
    pub fn rseq_area(&self) -> Option<u64> {
        let mut configuration = [0u64; 3];
        let (size, buffer) = (size_of_val(&configuration), configuration.as_mut_ptr());
        // SAFETY: the kernel writes at most `size` bytes.
        unsafe { self.request(PTRACE_GET_RSEQ_CONFIGURATION, size, buffer as usize) }.ok()?;
        Some(configuration[0]).filter(|&address| address != 0)
    }

    /// One seccomp filter, as the bytes of its instructions. `ENOENT` follows the last.
    pub fn seccomp_filter(&self, index: usize) -> nix::Result<Vec<u8>> {
        let mut program = vec![0u64; libc::BPF_MAXINSNS as usize];
        let buffer = program.as_mut_ptr() as usize;
        // SAFETY: no filter is longer than `BPF_MAXINSNS` instructions of 8 bytes.
        let length = unsafe { self.request(PTRACE_SECCOMP_GET_FILTER, index, buffer) }?;
        program.truncate(length as usize);
        Ok(program.as_bytes().to_vec())
    }

    /// # Safety
    /// Where `request` treats `address` or `data` as a pointer, it must be valid for that use.
    unsafe fn request(&self, request: u32, address: usize, data: usize) -> nix::Result<i64> {
        // SAFETY: the caller's duty.
        Errno::result(unsafe { libc::ptrace(request, self.tid.as_raw(), address, data) })
    }
}
