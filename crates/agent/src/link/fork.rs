//! Keeps `fork` from happening while we walk the loader's list.
//!
//! glibc does not reset that walk's lock in a child, whose next `dlopen` would then hang for good.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Neither side waits longer. A thread that forks from inside a walk of its own would wait for ever.
const PATIENCE: Duration = Duration::from_secs(1);

static WALKS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

pub struct Walk(());

pub fn hold_off() -> Walk {
    let deadline = Instant::now() + PATIENCE;
    loop {
        WALKS.fetch_add(1, SeqCst);
        let walk = Walk(());
        if FORKS.load(SeqCst) == 0 || Instant::now() > deadline {
            return walk;
        }
        drop(walk);
        std::thread::sleep(Duration::from_micros(100));
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        WALKS.fetch_sub(1, SeqCst);
    }
}

/// Runs once, as the library is loaded.
pub fn initialize() {
    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        let deadline = Instant::now() + PATIENCE;
        while WALKS.load(SeqCst) != 0 && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }
    extern "C" fn in_parent() {
        // A fork that was under way when the handlers were added may run this one alone.
        let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        WALKS.store(0, SeqCst);
    }
    // SAFETY: the handlers touch only these counters, and the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
