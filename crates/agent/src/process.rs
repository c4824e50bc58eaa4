//! The agent's state for the whole process, which a forked child must not inherit.
//!
//! A child has our hooks but none of our threads, and may have been forked while a lock was held.
//! So everything hangs from one page that the kernel clears in the child, even after a raw `fork`
//! system call. The child then builds its own state, and the parent's copy is never touched again.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, Once};

use wavetap_wire::Sources;

use crate::session::Sessions;
use crate::{hip, hsa, markers, rccl, sys, thread};

/// Numbers the recordings, so that a thread can tell with one load whether what it cached still holds.
pub type Generation = u32;
/// The process has not yet looked for a recorder.
pub const FRESH: Generation = 0;
pub const OFF: Generation = 1;

#[derive(Default)]
pub struct Process {
    pub sessions: Sessions,
    pub threads: thread::Slots,
    pub stacks: crate::stacks::Watcher,
    pub roctx: markers::Roctx,
    pub rccl: rccl::Rccl,
    pub cuda: crate::cuda::Cuda,
    pub nvtx: markers::nvtx::Nvtx,
    pub mpi: crate::mpi::Mpi,
    pub hip: hip::Hip,
    pub hsa: hsa::Hsa,
    pub openmp: crate::openmp::OpenMp,
    /// Held while hooks are put in or taken out. Never call the dynamic loader under it: a
    /// library's constructor, which runs under the loader's lock, may be waiting for it.
    pub hooking: Mutex<()>,
    pub looked_for_recorder: LookedForRecorder,
    /// The runtimes' static destructors may be running, so the agent's thread must leave them alone.
    pub exiting: AtomicBool,
}

pub struct LookedForRecorder(pub Once);

impl Default for LookedForRecorder {
    fn default() -> Self {
        Self(Once::new())
    }
}

struct Page {
    generation: AtomicU32,
    paused: AtomicU32,
    process: AtomicPtr<Process>,
}

/// Stands in until [`initialize`] has run, and for good if it fails.
static NO_PAGE: Page = Page {
    generation: AtomicU32::new(OFF),
    paused: AtomicU32::new(0),
    process: AtomicPtr::new(ptr::null_mut()),
};
static PAGE: AtomicPtr<Page> = AtomicPtr::new((&raw const NO_PAGE).cast_mut());

/// Runs once, as the library is loaded.
pub fn initialize() {
    let (access, kind) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let page = unsafe { libc::mmap(ptr::null_mut(), size_of::<Page>(), access, kind, -1, 0) };
    if page == libc::MAP_FAILED {
        return;
    }
    // SAFETY: the range is the mapping just made.
    if unsafe { libc::madvise(page, size_of::<Page>(), libc::MADV_WIPEONFORK) } == 0 {
        PAGE.store(page.cast(), Release);
    }
}

/// False on a kernel before Linux 4.14, where recording would harm forked children.
pub fn is_usable() -> bool {
    !ptr::eq(page(), &NO_PAGE)
}

#[inline(always)]
fn page() -> &'static Page {
    // SAFETY: it is `NO_PAGE` or a mapping that is never removed, and all zeros is a valid `Page`.
    unsafe { &*PAGE.load(Relaxed) }
}

#[inline(always)]
pub fn generation() -> Generation {
    page().generation.load(Acquire)
}

pub fn set_generation(generation: Generation) {
    page().generation.store(generation, SeqCst);
}

/// The sources that are not being recorded for now. What is already in progress is still recorded.
#[inline(always)]
pub fn paused() -> Sources {
    Sources(page().paused.load(Relaxed))
}

pub fn set_paused(sources: Sources) {
    page().paused.store(sources.0, SeqCst);
}

/// Marks a process that has found no recorder, unless one has attached meanwhile.
pub fn leave_fresh_state() {
    let _ = page()
        .generation
        .compare_exchange(FRESH, OFF, SeqCst, Relaxed);
}

/// Unique within this process and its ancestors, since a child inherits the counter.
pub fn new_generation() -> Generation {
    static NEXT: AtomicU32 = AtomicU32::new(OFF + 1);
    NEXT.fetch_add(1, Relaxed)
}

#[inline]
pub fn existing() -> Option<&'static Process> {
    // SAFETY: it is null or the box that `get` leaked.
    unsafe { page().process.load(Acquire).as_ref() }
}

pub fn get() -> &'static Process {
    loop {
        if let Some(process) = existing() {
            return process;
        }
        let new = Box::into_raw(Box::<Process>::default());
        if page()
            .process
            .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire)
            .is_err()
        {
            // SAFETY: another thread won, so this box was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

/// Runs agent code on a program's thread: `errno` is kept, and a panic only ends the recording.
#[inline(always)]
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    sys::keeping_errno(
        #[inline(always)]
        || catch_unwind(AssertUnwindSafe(work)).map_err(stop).ok(),
    )
}

#[cold]
fn stop(panic: Box<dyn Any + Send>) {
    set_generation(OFF);
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    get().sessions.fail(&format!(
        "recording stopped early, on a fault in wavetap's agent: {text}"
    ));
}
