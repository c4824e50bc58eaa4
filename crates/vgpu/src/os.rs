//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::FromRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr, thread};

/// An error as the driver gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

impl Errno {
    pub const INVALID: Errno = Errno(libc::EINVAL);
    pub const NO_MEMORY: Errno = Errno(libc::ENOMEM);

    pub fn last() -> Errno {
        io::Error::last_os_error().into()
    }

    pub fn set(self) {
        // SAFETY: the location is this thread's own, and lives as long as the thread.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Errno {
        Errno(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// Prints a message in one write, so that the program's own output cannot split it.
pub fn say(message: fmt::Arguments<'_>) {
    // With stderr closed there is nobody left to tell.
    let _ = io::stderr().write_all(format!("wavetap sim: {message}\n").as_bytes());
}

pub fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The host's online processors and its bytes of memory.
pub fn host_size() -> (u64, u64) {
    // SAFETY: `sysconf` takes no pointer.
    let ask = |name| unsafe { libc::sysconf(name) }.max(1) as u64;
    (
        ask(libc::_SC_NPROCESSORS_ONLN),
        ask(libc::_SC_PHYS_PAGES) * ask(libc::_SC_PAGESIZE),
    )
}

/// An empty file that exists only in memory, and closes on `exec`.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: `name` is NUL-terminated, and the kernel keeps no pointer to it.
    match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}

/// The device and inode behind a descriptor.
pub fn file_identity(fd: c_int) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` takes any number, and fills `status` when it succeeds.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    Some((status.st_dev, status.st_ino))
}

/// Whether the process has every page of a page-aligned range.
pub fn is_mapped(start: u64, len: u64) -> bool {
    // SAFETY: with `MS_ASYNC` the kernel only walks the mappings.
    unsafe { libc::msync(start as *mut _, len as usize, libc::MS_ASYNC) == 0 }
}

/// Starts a thread that is never handed one of the program's signals, and whose sleeps are exact.
///
/// A thread from `std` takes the dynamic loader's lock as it starts, and so would never run for a
/// library that uses the GPU in its constructor.
pub fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    type Body = Box<dyn FnOnce() + Send>;
    extern "C" fn run(body: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box that `spawn` gave up.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        let _ = catch_unwind(AssertUnwindSafe(body));
        ptr::null_mut()
    }

    let (name, handle) = (CString::new(name)?, Arc::new(OnceLock::new()));
    let its_handle = handle.clone();
    let body: Body = Box::new(move || {
        // SAFETY: the options take a string and a number of nanoseconds, and touch only this thread.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            libc::prctl(libc::PR_SET_TIMERSLACK, 1000_u64);
        }
        its_handle.get_or_init(thread::current);
        body();
    });
    let (mut all, mut before, mut id) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
    // SAFETY: `sigfillset` fills `all`, the first `pthread_sigmask` fills `before`, and `run` takes the box.
    let error = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let error = libc::pthread_create(
            &mut id,
            ptr::null(),
            run,
            Box::into_raw(Box::new(body)).cast(),
        );
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        error
    };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error));
    }
    // SAFETY: the thread was just made, and is never joined.
    unsafe { libc::pthread_detach(id) };
    Ok(handle.wait().clone())
}
