//! Safe wrappers for the calls into libc and the processor that `std` does not offer.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem, ptr};

use wavetap_wire::{AGENT_THREAD, Clock};

#[inline(always)]
pub fn stamp(clock: Clock) -> u64 {
    match clock {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        Clock::Tsc => unsafe { std::arch::x86_64::_rdtsc() },
        Clock::Boot => boot_time(),
    }
}

#[inline(never)]
fn boot_time() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A hint, which cannot fault.
#[inline(always)]
pub fn prefetch_to_write(address: usize) {
    // SAFETY: it changes nothing that a program can see. Processors that lack it pass over it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, nomem, preserves_flags))
    };
}

/// Maps pages as a write to each would. Before Linux 5.14 it does nothing. It changes `errno`.
pub fn populate(address: usize, bytes: usize) {
    // SAFETY: this advice changes no memory's contents.
    unsafe { libc::madvise(address as *mut _, bytes, libc::MADV_POPULATE_WRITE) };
}

/// Runs `work`, and then gives `errno` its earlier value.
#[inline(always)]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the call has no precondition.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: it is this thread's own `errno`, which lasts as long as the thread.
    let saved = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

/// Locks whether or not a holder panicked: a panic ends the recording, and the clean-up needs the data.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `exit` run `handler`, before the handlers that are registered already.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library that holds the handler is never unloaded.
    unsafe { libc::atexit(handler) };
}

pub fn thread_id() -> u32 {
    // SAFETY: `gettid` takes no argument and cannot fail. glibc has no wrapper before 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Padded with NUL bytes.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub fn name_this_thread() {
    // SAFETY: the name is NUL-terminated, and the kernel copies it.
    unsafe { libc::prctl(libc::PR_SET_NAME, AGENT_THREAD.as_ptr()) };
}

/// Starts a detached thread that none of the program's signals can be delivered to.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: all zeros is a valid signal set.
    let (mut all, mut previous) = unsafe { (mem::zeroed(), mem::zeroed()) };
    // SAFETY: the pointers are to locals.
    unsafe {
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
    }
    let spawned = std::thread::Builder::new().spawn(work);
    // SAFETY: the pointer is to a local.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    spawned.map(drop)
}

/// Whether the other end runs as our user, as root, or as someone outside our user namespace.
pub fn peer_is_trusted(socket: &UnixStream) -> bool {
    const UNMAPPED: u32 = 65534;
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: 0,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the pointers are to locals, and `size` is the size of `peer`.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        );
    }
    // SAFETY: the call has no precondition.
    [unsafe { libc::geteuid() }, 0, UNMAPPED].contains(&peer.uid)
}

/// Receives one byte, and the one descriptor that comes with it.
pub fn receive_file(socket: &UnixStream) -> io::Result<File> {
    #[repr(C)]
    struct OneDescriptor {
        header: libc::cmsghdr,
        descriptor: libc::c_int,
    }
    let mut byte = 0_u8;
    let mut data = libc::iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    // SAFETY: all zeros is a valid value of both C structures.
    let (mut rights, mut message): (OneDescriptor, libc::msghdr) = unsafe { mem::zeroed() };
    message.msg_iov = &mut data;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<OneDescriptor>();
    // SAFETY: `message` points only to the locals above, with their sizes.
    while unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    if rights.header.cmsg_type != libc::SCM_RIGHTS {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the kernel just made this descriptor for us.
    Ok(unsafe { File::from_raw_fd(rights.descriptor) })
}

/// The path by which the program was started. Finding it takes no system call.
pub fn program_path() -> &'static [u8] {
    // SAFETY: the kernel gives null or a NUL-terminated path, which lies above the first stack.
    unsafe {
        let path = (libc::getauxval(libc::AT_EXECFN) as *const libc::c_char).as_ref();
        path.map_or(&[], |path| std::ffi::CStr::from_ptr(path).to_bytes())
    }
}
