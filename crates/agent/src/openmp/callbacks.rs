//! Turns OMPT's callbacks into spans, and passes each on to the program's own tool.
//!
//! The numbers and signatures are those of `omp-tools.h` in OpenMP 5.1. No word of storage that the
//! runtime offers is read or written here.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Sources;

use super::guest;
use super::kinds::{self, Kind};
use super::nest::{self, Task};
use super::place;
use crate::thread::{self, OpenSpan};

/// The address of an `ompt_data_t`.
type Data = usize;
type Address = usize;

pub const BEGIN: u32 = 1;
pub const END: u32 = 2;

/// Set once the offload runtime has shown that it reaches us.
pub static HEARS_DEVICES: AtomicBool = AtomicBool::new(false);

macro_rules! callbacks {
    ($($event:literal $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        /// Each event's number, and our callback for it.
        pub fn all() -> impl Iterator<Item = (u32, usize)> {
            [$(($event, $name as *const () as usize)),*].into_iter()
        }
        $(
            unsafe extern "C-unwind" fn $name($($argument: $type),*) {
                $body
                // SAFETY: a tool's callback for this event has this signature.
                if let Some(callback) = unsafe { guest::callback::<unsafe extern "C-unwind" fn($($type),*)>($event) } {
                    // SAFETY: the arguments are the runtime's.
                    unsafe { callback($($argument),*) }
                }
            }
        )*
    };
}

callbacks! {
    1 thread_begin(thread_type: u32, data: Data) {
        kinds::THREAD_BEGIN.begin(b"", &[thread_type.into()]);
    }
    2 thread_end(data: Data) {
        nest::with(nest::Nest::free);
        kinds::THREAD_END.begin(b"", &[]);
    }
    3 parallel_begin(task: Data, frame: Address, region: Data, requested: u32, flags: u32, codeptr: Address) {
        let at = place::address(codeptr);
        construct(region_kind(flags), BEGIN, at, &[at as u64, requested.into()]);
    }
    4 parallel_end(region: Data, task: Data, flags: u32, codeptr: Address) {
        construct(region_kind(flags), END, codeptr, &[]);
    }
    5 task_create(parent: Data, frame: Address, task: Data, flags: u32, has_dependences: i32, codeptr: Address) {
        let at = place::address(codeptr);
        place::begin(&kinds::TASK_CREATE, at, &[at as u64, task as u64, flags.into()]);
    }
    6 task_schedule(prior: Data, status: u32, next: Data) {
        switch_task(prior, status, next);
    }
    7 implicit_task(endpoint: u32, region: Data, task: Data, threads: u32, index: u32, flags: u32) {
        share_of_region(endpoint, [region as u64, threads.into(), index.into()], flags);
    }
    12 device_initialize(device: i32, model: *const c_char, handle: Address, lookup: Address, documentation: Address) {
        HEARS_DEVICES.store(true, Relaxed);
        // SAFETY: the runtime passes null or a NUL-terminated name.
        let model = if model.is_null() { c"" } else { unsafe { CStr::from_ptr(model) } };
        kinds::DEVICE_INITIALIZE.begin(model.to_bytes(), &[device as u64]);
    }
    13 device_finalize(device: i32) {
        kinds::DEVICE_FINALIZE.begin(b"", &[device as u64]);
    }
    14 device_load(device: i32, file: Address, offset: i64, in_file: Address, bytes: u64, on_host: Address, on_device: Address, module: u64) {
        kinds::DEVICE_LOAD.begin(b"", &[device as u64, bytes]);
    }
    17 mutex_released(kind: u32, wait_id: u64, codeptr: Address) {
        kinds::MUTEX_RELEASED.begin(b"", &[codeptr as u64, kind.into(), wait_id]);
    }
    20 work(work_type: u32, endpoint: u32, region: Data, task: Data, count: u64, codeptr: Address) {
        construct(&kinds::WORK, endpoint, codeptr, &[codeptr as u64, work_type.into(), count]);
    }
    21 masked(endpoint: u32, region: Data, task: Data, codeptr: Address) {
        construct(&kinds::MASKED, endpoint, codeptr, &[codeptr as u64]);
    }
    23 sync_region(kind: u32, endpoint: u32, region: Data, task: Data, codeptr: Address) {
        synchronize(kind, endpoint, place::address(codeptr));
    }
    26 mutex_acquire(kind: u32, hint: u32, implementation: u32, wait_id: u64, codeptr: Address) {
        // A test does not wait, and nothing follows if it fails.
        let endpoint = if matches!(kind, 2 | 4) { BEGIN | END } else { BEGIN };
        let at = place::address(codeptr);
        construct(&kinds::MUTEX_ACQUIRE, endpoint, at, &[at as u64, kind.into(), wait_id]);
    }
    27 mutex_acquired(kind: u32, wait_id: u64, codeptr: Address) {
        construct(&kinds::MUTEX_ACQUIRE, END, codeptr, &[]);
    }
    28 nest_lock(endpoint: u32, wait_id: u64, codeptr: Address) {
        // This comes in place of `mutex_acquired` when the thread already holds the lock.
        construct(&kinds::MUTEX_ACQUIRE, END, codeptr, &[]);
    }
    29 flush(thread: Data, codeptr: Address) {
        kinds::FLUSH.begin(b"", &[codeptr as u64]);
    }
    30 cancel(task: Data, flags: u32, codeptr: Address) {
        kinds::CANCEL.begin(b"", &[codeptr as u64, flags.into()]);
    }
    33 target(kind: u32, endpoint: u32, device: i32, task: Data, target_task: Data, region: *mut u64, codeptr: Address) {
        offload(kind, endpoint, device, codeptr);
        // SAFETY: the arguments are the runtime's.
        unsafe { guest::older_target(kind, endpoint, device, task, region, codeptr) };
    }
    34 data_operation(endpoint: u32, target_task: Data, region: *mut u64, id: Data, operation: u32, source: Address, from: i32, destination: Address, to: i32, bytes: u64, codeptr: Address) {
        if let Some(kind) = operation_kind(operation) {
            let values = [bytes, source as u64, from as u64, destination as u64, to as u64];
            scope(kind, endpoint, || kind.begin(b"", &values));
        }
        // SAFETY: the arguments are the runtime's.
        unsafe { guest::older_data_operation(endpoint, region, operation, (source, from), (destination, to), bytes, codeptr) };
    }
    35 submit(endpoint: u32, region: *mut u64, id: Data, teams: u32) {
        scope(&kinds::SUBMIT, endpoint, || kinds::SUBMIT.begin(b"", &[teams.cast_signed() as u64]));
        // SAFETY: the arguments are the runtime's.
        unsafe { guest::older_submit(endpoint, region, teams) };
    }
    37 error(severity: u32, message: *const u8, length: usize, codeptr: Address) {
        // SAFETY: the runtime passes null or that many bytes.
        let text = if message.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(message, length) } };
        kinds::ERROR.begin(text, &[codeptr as u64, severity.into()]);
    }
}

/// An endpoint may be both [`BEGIN`] and [`END`].
fn scope(kind: &'static Kind, endpoint: u32, begin: impl FnOnce() -> Option<OpenSpan>) {
    nest::with(|nest| {
        if endpoint & BEGIN != 0 {
            nest.enter(kind, Task::None, begin);
        }
        if endpoint & END != 0 {
            nest.leave(kind);
        }
    });
}

fn construct(kind: &'static Kind, endpoint: u32, codeptr: Address, values: &[u64]) {
    scope(kind, endpoint, || place::begin(kind, codeptr, values));
}

fn region_kind(flags: u32) -> &'static Kind {
    const LEAGUE: u32 = 0x4000_0000;
    if flags & LEAGUE == 0 {
        &kinds::PARALLEL
    } else {
        &kinds::TEAMS
    }
}

fn share_of_region(endpoint: u32, values @ [_, _, index]: [u64; 3], flags: u32) {
    /// The task of a whole thread or team, which is no part of a parallel region.
    const INITIAL: u32 = 1;
    let kind = &kinds::IMPLICIT_TASK;
    nest::with(|nest| {
        if endpoint & BEGIN != 0 {
            let task = if index == 0 { Task::None } else { Task::Worker };
            nest.enter(kind, task, || {
                (flags & INITIAL == 0).then(|| kind.begin(b"", &values))?
            });
        } else {
            nest.leave(kind);
        }
    });
}

fn synchronize(kind: u32, endpoint: u32, codeptr: Address) {
    const IMPLICIT: u32 = 2;
    const TASKWAIT: u32 = 5;
    const TASKGROUP: u32 = 6;
    const END_OF_PARALLEL: u32 = 9;
    const END_OF_TEAMS: u32 = 10;
    // LLVM's workers stay in a region's last barrier until the next region wakes them, and only
    // then report its end. That is idle time, so their share ends as they arrive.
    let is_last =
        matches!(kind, END_OF_PARALLEL | END_OF_TEAMS) || kind == IMPLICIT && codeptr == 0;
    let mut idle = false;
    if is_last && endpoint == BEGIN {
        nest::with(|nest| {
            idle = nest.task() == Task::Worker;
            if idle {
                nest.leave(&kinds::IMPLICIT_TASK);
            }
        });
    }
    match kind {
        _ if idle => {}
        TASKWAIT => construct(&kinds::TASKWAIT, endpoint, codeptr, &[codeptr as u64]),
        TASKGROUP => construct(&kinds::TASKGROUP, endpoint, codeptr, &[codeptr as u64]),
        _ => construct(
            &kinds::BARRIER,
            endpoint,
            codeptr,
            &[codeptr as u64, kind.into()],
        ),
    }
}

/// Each stretch for which a task runs is one span.
fn switch_task(prior: Data, status: u32, next: Data) {
    const COMPLETE: u32 = 1;
    const YIELD: u32 = 2;
    const CANCEL: u32 = 3;
    const DETACH: u32 = 4;
    const SWITCH: u32 = 7;
    nest::with(|nest| match (status, nest.task()) {
        (COMPLETE | CANCEL | DETACH, Task::Explicit { id, .. }) if id == prior => {
            nest.leave(&kinds::TASK)
        }
        // An untied task is put aside.
        (YIELD | SWITCH, Task::Explicit { id, interrupted })
            if (id, interrupted) == (prior, next) =>
        {
            nest.leave(&kinds::TASK)
        }
        (YIELD | SWITCH, _) => {
            // A target task that waits for the GPU is put aside without a word.
            nest.leave_if(|level| matches!(level.task, Task::Explicit { id, .. } if id != prior));
            let task = Task::Explicit {
                id: next,
                interrupted: prior,
            };
            nest.enter(&kinds::TASK, task, || {
                kinds::TASK.begin(b"", &[next as u64])
            });
        }
        _ => {}
    });
}

fn offload(kind: u32, endpoint: u32, device: i32, codeptr: Address) {
    const NOWAIT: u32 = 8;
    let kind = match kind & !NOWAIT {
        2 => &kinds::ENTER_DATA,
        3 => &kinds::EXIT_DATA,
        4 => &kinds::UPDATE,
        _ => &kinds::TARGET,
    };
    scope(kind, endpoint, || {
        // The construct that starts the first device has been recorded by its entry point's hook.
        let is_new = thread::outer_source() != Sources::OPENMP;
        is_new.then(|| place::begin(kind, codeptr, &[codeptr as u64, device as u64]))?
    });
}

fn operation_kind(operation: u32) -> Option<&'static Kind> {
    const ASYNC: u32 = 16;
    Some(match operation & !ASYNC {
        1 => &kinds::ALLOC,
        2 => &kinds::TO_DEVICE,
        3 => &kinds::FROM_DEVICE,
        4 => &kinds::DELETE,
        5 => &kinds::ASSOCIATE,
        6 => &kinds::DISASSOCIATE,
        _ => return None,
    })
}
