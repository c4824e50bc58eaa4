//! Waking the other process, and noticing its death, through words of shared memory alone.
//!
//! A descriptor would do both, but programs close descriptors that they did not open.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// A counter that one side bumps and the other sleeps on.
#[repr(transparent)]
#[derive(Default)]
pub struct Bell(AtomicU32);

impl Bell {
    /// Read this before checking for work, and pass it to [`Bell::wait`].
    pub fn count(&self) -> u32 {
        self.0.load(Acquire)
    }

    pub fn ring(&self) {
        self.0.fetch_add(1, Release);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }

    /// Sleeps unless the bell has rung since `count` was read. May return early.
    pub fn wait(&self, count: u32, limit: Duration) {
        let limit = libc::timespec {
            tv_sec: limit.as_secs() as i64,
            tv_nsec: limit.subsec_nanos().into(),
        };
        self.futex(libc::FUTEX_WAIT, count, &limit);
    }

    fn futex(&self, operation: i32, value: u32, limit: *const libc::timespec) {
        // SAFETY: the word is valid for the call, and `limit` is null or the caller's local.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, limit) };
    }
}

/// A word that the kernel marks when the thread that holds it dies, however it dies.
///
/// This is a robust futex. A robust `pthread_mutex_t` would keep list pointers beside the word,
/// where the other process could aim them at our memory. Here the list stays private.
#[repr(transparent)]
#[derive(Default)]
pub struct Lifeline(AtomicU32);

impl Lifeline {
    /// Holds the line from this thread, which must hold no other, and lock no robust mutex meanwhile.
    pub fn hold(&self) -> Held<'_> {
        let mut previous = (ptr::null_mut::<libc::c_void>(), 0_usize);
        // SAFETY: both pointers are to locals of the types that the kernel writes.
        unsafe {
            libc::syscall(
                libc::SYS_get_robust_list,
                0,
                &raw mut previous.0,
                &raw mut previous.1,
            )
        };

        let mut list = Box::new(RobustList::default());
        let (head, entry) = (&raw const *list as usize, &raw const list.entry as usize);
        list.first = entry;
        list.entry = head;
        list.word_offset = (self.0.as_ptr() as usize).wrapping_sub(entry);
        // SAFETY: `Held` keeps the list and the word alive until it has put the previous list back.
        unsafe { libc::syscall(libc::SYS_set_robust_list, head, HEAD_BYTES) };
        // SAFETY: `gettid` takes no argument and cannot fail.
        self.0
            .store(unsafe { libc::syscall(libc::SYS_gettid) } as u32, Release);
        Held {
            line: self,
            previous: previous.0,
            _list: list,
        }
    }

    pub fn is_held(&self) -> bool {
        self.0.load(Acquire) != 0 && !self.is_broken()
    }

    /// Whether it was held once, and its holder has died or let go.
    pub fn is_broken(&self) -> bool {
        self.0.load(Acquire) & OWNER_DIED != 0
    }
}

/// Breaks its [`Lifeline`] when dropped.
pub struct Held<'a> {
    line: &'a Lifeline,
    previous: *mut libc::c_void,
    _list: Box<RobustList>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.line.0.store(OWNER_DIED, Release);
        // SAFETY: this is the list that this thread had before, since `Held` is not `Send`.
        unsafe { libc::syscall(libc::SYS_set_robust_list, self.previous, HEAD_BYTES) };
    }
}

const OWNER_DIED: u32 = 0x4000_0000;
const HEAD_BYTES: usize = 24;

/// The kernel's `robust_list_head`, followed by the list's only entry.
#[repr(C)]
#[derive(Default)]
struct RobustList {
    first: usize,
    word_offset: usize,
    pending: usize,
    entry: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifeline_breaks_when_its_holder_lets_go() {
        let line = Lifeline::default();
        assert_eq!((line.is_held(), line.is_broken()), (false, false));
        let held = line.hold();
        assert_eq!((line.is_held(), line.is_broken()), (true, false));
        drop(held);
        assert_eq!((line.is_held(), line.is_broken()), (false, true));
    }

    #[test]
    fn the_kernel_breaks_the_lifeline_of_a_thread_that_dies() {
        static LINE: Lifeline = Lifeline(AtomicU32::new(0));
        std::thread::spawn(|| std::mem::forget(LINE.hold()))
            .join()
            .unwrap();
        assert!(LINE.is_broken());
    }
}
