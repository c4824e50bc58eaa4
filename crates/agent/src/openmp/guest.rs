//! The program's own OMPT tool. A runtime serves only one tool, so we stand in for the runtime.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use super::callbacks::{self, BEGIN};

pub type Lookup = unsafe extern "C" fn(*const c_char) -> usize;
type SetCallback = unsafe extern "C" fn(u32, usize) -> c_int;
type GetCallback = unsafe extern "C" fn(u32, *mut usize) -> c_int;

/// The events of OpenMP 5.0 that the runtime drops once their successors have a callback.
const OLDER_TARGET: u32 = 8;
const OLDER_DATA_OPERATION: u32 = 9;
const OLDER_SUBMIT: u32 = 10;
/// What to add to one of those to get its successor.
const SUCCESSOR: u32 = 25;
/// The least answer of `ompt_set_callback` that means that the event can occur.
const SOMETIMES: c_int = 3;

struct Runtime {
    lookup: Lookup,
    set_callback: SetCallback,
    get_callback: GetCallback,
}

struct Event {
    /// What the runtime said to our callback. The guest's goes through us if it is [`SOMETIMES`] or more.
    answer: AtomicI32,
    callback: AtomicUsize,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static EVENTS: [Event; 64] = [const {
    Event {
        answer: AtomicI32::new(0),
        callback: AtomicUsize::new(0),
    }
}; 64];

/// Registers our callbacks, and gives the lookup function to start the guest with.
///
/// # Safety
/// `lookup` must be the runtime's, and the runtime must be starting its tool.
pub unsafe fn register(lookup: Lookup) -> Option<Lookup> {
    // SAFETY: these are the types that OpenMP gives the two functions.
    let runtime = unsafe {
        Runtime {
            lookup,
            set_callback: mem::transmute::<usize, Option<SetCallback>>(lookup(
                c"ompt_set_callback".as_ptr(),
            ))?,
            get_callback: mem::transmute::<usize, Option<GetCallback>>(lookup(
                c"ompt_get_callback".as_ptr(),
            ))?,
        }
    };
    for (event, callback) in callbacks::all() {
        // SAFETY: each callback has its event's signature.
        let answer = unsafe { (runtime.set_callback)(event, callback) };
        EVENTS[event as usize].answer.store(answer, Relaxed);
    }
    for older in [OLDER_TARGET, OLDER_DATA_OPERATION, OLDER_SUBMIT] {
        let answer = EVENTS[(older + SUCCESSOR) as usize].answer.load(Relaxed);
        EVENTS[older as usize].answer.store(answer, Relaxed);
    }
    RUNTIME
        .set(runtime)
        .ok()
        .map(|()| lookup_for_guest as Lookup)
}

/// Drops the callbacks of a guest that has declined to run.
pub fn dismiss() {
    for (event, Event { callback, .. }) in (0..).zip(&EVENTS) {
        if callback.load(Relaxed) != 0 {
            // SAFETY: null is a valid callback for any event.
            unsafe { set_callback(event, 0) };
        }
    }
}

/// # Safety
/// `F` must be the function pointer type of the event's callbacks.
#[inline]
pub unsafe fn callback<F>(event: u32) -> Option<F> {
    let address = EVENTS[event as usize].callback.load(Acquire);
    // SAFETY: the guest registered it for this event.
    (address != 0).then(|| unsafe { mem::transmute_copy(&address) })
}

unsafe extern "C" fn lookup_for_guest(name: *const c_char) -> usize {
    // SAFETY: the guest passes a NUL-terminated name.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ompt_set_callback" => set_callback as *const () as usize,
        b"ompt_get_callback" => get_callback as *const () as usize,
        // SAFETY: as above.
        _ => RUNTIME
            .get()
            .map_or(0, |runtime| unsafe { (runtime.lookup)(name) }),
    }
}

fn shared(event: u32) -> Option<&'static Event> {
    EVENTS
        .get(event as usize)
        .filter(|event| event.answer.load(Relaxed) >= SOMETIMES)
}

unsafe extern "C" fn set_callback(event: u32, callback: usize) -> c_int {
    if let Some(event) = EVENTS.get(event as usize) {
        event.callback.store(callback, Release);
    }
    match shared(event) {
        Some(event) => event.answer.load(Relaxed),
        // SAFETY: the arguments are the guest's.
        None => RUNTIME.get().map_or(0, |runtime| unsafe {
            (runtime.set_callback)(event, callback)
        }),
    }
}

unsafe extern "C" fn get_callback(event: u32, result: *mut usize) -> c_int {
    match shared(event).map(|event| event.callback.load(Acquire)) {
        Some(0) => 0,
        Some(callback) => {
            // SAFETY: the guest passes a place for the result.
            unsafe { result.write(callback) };
            1
        }
        // SAFETY: the arguments are the guest's.
        None => RUNTIME.get().map_or(0, |runtime| unsafe {
            (runtime.get_callback)(event, result)
        }),
    }
}

/// The guest's callback for an older event, unless it has one for the successor too.
unsafe fn older<F>(event: u32) -> Option<F> {
    let replaced = EVENTS[(event + SUCCESSOR) as usize].callback.load(Acquire) != 0;
    // SAFETY: the caller vouches for `F`.
    unsafe { callback(event) }.filter(|_| !replaced)
}

/// With the older events it is the runtime that numbers regions and operations.
fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// # Safety
/// The arguments must be those of `ompt_callback_target_emi`.
pub unsafe fn older_target(
    kind: u32,
    endpoint: u32,
    device: i32,
    task: usize,
    region: *mut u64,
    codeptr: usize,
) {
    type Callback = unsafe extern "C-unwind" fn(u32, u32, i32, usize, u64, usize);
    // SAFETY: the type is the event's. A guest that uses this event leaves the region's word to the runtime.
    unsafe {
        if let (Some(callback), Some(id)) = (older::<Callback>(OLDER_TARGET), region.as_mut()) {
            if endpoint & BEGIN != 0 {
                *id = new_id();
            }
            callback(kind, endpoint, device, task, *id, codeptr);
        }
    }
}

/// # Safety
/// The arguments must be those of `ompt_callback_target_data_op_emi`.
pub unsafe fn older_data_operation(
    endpoint: u32,
    region: *mut u64,
    operation: u32,
    (source, from): (usize, i32),
    (destination, to): (usize, i32),
    bytes: u64,
    codeptr: usize,
) {
    type Callback = unsafe extern "C-unwind" fn(u64, u64, u32, usize, i32, usize, i32, u64, usize);
    // SAFETY: the type is the event's, and `region` is null or the region's word.
    unsafe {
        if let Some(callback) =
            older::<Callback>(OLDER_DATA_OPERATION).filter(|_| endpoint & BEGIN != 0)
        {
            let region = region.as_ref().copied().unwrap_or(0);
            callback(
                region,
                new_id(),
                operation,
                source,
                from,
                destination,
                to,
                bytes,
                codeptr,
            );
        }
    }
}

/// # Safety
/// The arguments must be those of `ompt_callback_target_submit_emi`.
pub unsafe fn older_submit(endpoint: u32, region: *mut u64, teams: u32) {
    type Callback = unsafe extern "C-unwind" fn(u64, u64, u32);
    // SAFETY: the type is the event's, and `region` is null or the region's word.
    unsafe {
        if let Some(callback) = older::<Callback>(OLDER_SUBMIT).filter(|_| endpoint & BEGIN != 0) {
            callback(region.as_ref().copied().unwrap_or(0), new_id(), teams);
        }
    }
}
