//! Notice of each library that a launched program loads, before that library's constructors run.
//!
//! The C runtime gives every object an `_init` that calls `__gmon_start__`, if some object in the
//! global scope defines it. The preloaded agent does. `dlopen` is left alone, since the loader
//! searches on behalf of its caller. A program built for gprof has its own definition, and binds to it.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::library;
use crate::process::{self, guarded};
use crate::service;

/// Loading one of these makes a process join its recorder. HSA gives notice itself, when it starts.
const RUNTIMES: &[&str] = &[
    "libamdhip64",
    "libcudart",
    "libroctx64",
    "librocprofiler-sdk-roctx",
    "librccl",
    "libmpi",
];

static LISTENING: AtomicBool = AtomicBool::new(false);
/// One of [`RUNTIMES`] has been loaded, here or before a fork.
static RUNTIME_LOADED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static STARTING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Call from the agent's constructor, in a process that has a recorder.
pub fn listen() {
    RUNTIME_LOADED.store(library::any_loaded(|name, _| is_runtime(name)), Relaxed);
    LISTENING.store(true, Release);
}

/// An address in the library that this thread is giving notice of, if it is doing so.
///
/// The thread then holds the loader's lock, and neither that library's constructors nor those of
/// the libraries that need it have run.
pub fn starting() -> Option<usize> {
    STARTING.get()
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    naked_asm!(".cfi_startproc", "endbr64", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym loaded)
}

extern "C" fn loaded(caller: usize) {
    if !LISTENING.load(Acquire) || starting().is_some() {
        return;
    }
    STARTING.set(Some(caller));
    guarded(|| {
        crate::openmp::prepare();
        if RUNTIME_LOADED.load(Relaxed)
            || library::any_loaded(|name, holds| is_runtime(name) && holds(caller))
        {
            RUNTIME_LOADED.store(true, Relaxed);
            service::start_runtimes(process::get());
        }
    });
    STARTING.set(None);
}

fn is_runtime(name: &[u8]) -> bool {
    RUNTIMES
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()))
}
