//! What runs when the program calls ROCTx.
//!
//! A process may hold several copies of the libraries, each with its own functions and range ids.
//! So every hook exists once for each copy, whose number is its parameter `N`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use wavetap_wire::message::{Long, Name, Named};
use wavetap_wire::{Lost, Sources};

use crate::api::{Domain::Marker, Function};
use crate::markers::{gate, kind, ranges, text};
use crate::thread::{self, traced};

static MARK: Function = kind(Marker, 0, "roctxMarkA\0");
static THREAD_RANGE: Function = kind(Marker, 1, "roctxThreadRangeA\0");
static PROCESS_RANGE: Function = kind(Marker, 2, "roctxProcessRangeA\0");
static PAUSE: Function = kind(Marker, 3, "roctxProfilerPause\0");
static RESUME: Function = kind(Marker, 4, "roctxProfilerResume\0");
static NAME_THREAD: Function = kind(Marker, 5, "roctxNameOsThread\0");
static NAME_AGENT: Function = kind(Marker, 6, "roctxNameHsaAgent\0");
static NAME_DEVICE: Function = kind(Marker, 7, "roctxNameHipDevice\0");
static NAME_STREAM: Function = kind(Marker, 8, "roctxNameHipStream\0");

#[rustfmt::skip]
pub static ALL: &[&Function] = &[
    &MARK, &THREAD_RANGE, &PROCESS_RANGE, &PAUSE, &RESUME, &NAME_THREAD, &NAME_AGENT, &NAME_DEVICE, &NAME_STREAM,
];

pub const COPIES: usize = 4;
/// One for each export that is hooked, and last the tracer callback.
pub const HOOKS: usize = EXPORTS.len() + 1;
pub const CALLBACK: usize = EXPORTS.len();

/// Each hooked export, with its table and its place there. A hook's number is its row.
pub const EXPORTS: [(&CStr, usize, usize); 11] = [
    (c"roctxMarkA", 0, 0),
    (c"roctxRangePushA", 0, 1),
    (c"roctxRangePop", 0, 2),
    (c"roctxRangeStartA", 0, 3),
    (c"roctxRangeStop", 0, 4),
    (c"roctxProfilerPause", CONTROL_TABLE, 0),
    (c"roctxProfilerResume", CONTROL_TABLE, 1),
    (c"roctxNameOsThread", 2, 0),
    (c"roctxNameHsaAgent", 2, 1),
    (c"roctxNameHipDevice", 2, 2),
    (c"roctxNameHipStream", 2, 3),
];
pub const CONTROL_TABLE: usize = 1;

/// What each hook replaced, and passes the call on to. For the callback it may be 0.
pub static NEXT: [[AtomicUsize; HOOKS]; COPIES] = [const { [const { AtomicUsize::new(0) }; _] }; _];

pub fn addresses(copy: usize) -> [usize; HOOKS] {
    fn of<const N: usize>() -> [usize; HOOKS] {
        let hooks: [*const (); HOOKS] = [
            mark::<N> as _,
            push::<N> as _,
            pop::<N> as _,
            start::<N> as _,
            stop::<N> as _,
            pause::<N> as _,
            resume::<N> as _,
            name_thread::<N> as _,
            name_agent::<N> as _,
            name_device::<N> as _,
            name_stream::<N> as _,
            callback::<N> as _,
        ];
        hooks.map(|hook| hook as usize)
    }
    let copies: [_; COPIES] = [of::<0>, of::<1>, of::<2>, of::<3>];
    copies[copy]()
}

type Text = *const c_char;

/// Defines hooks. In each body, `$next` calls what the hook replaced with the same arguments.
macro_rules! hooks {
    ($($row:literal $name:ident($($argument:ident: $type:ty),*) -> $result:ty, |$next:ident| $body:block)*) => {$(
        unsafe extern "C-unwind" fn $name<const N: usize>($($argument: $type),*) -> $result {
            type Signature = unsafe extern "C-unwind" fn($($type),*) -> $result;
            // SAFETY: a hook goes in only after its `NEXT` is set, to a function of this signature.
            let $next = || unsafe { transmute::<usize, Signature>(NEXT[N][$row].load(Acquire))($($argument),*) };
            #[allow(unused_unsafe)]
            // SAFETY: the bodies read only what ROCTx's callers pass for a tool to read.
            unsafe { $body }
        }
    )*};
}

hooks! {
    0 mark(name: Text) -> (), |next| {
        ranges::mark(&MARK, text(name));
        next()
    }
    1 push(name: Text) -> c_int, |next| {
        ranges::push(&THREAD_RANGE, text(name));
        next()
    }
    2 pop() -> c_int, |next| {
        ranges::pop(Sources::MARKERS);
        next()
    }
    3 start(name: Text) -> u64, |next| {
        let id = next();
        ranges::start(&PROCESS_RANGE, N, id, text(name));
        id
    }
    4 stop(id: u64) -> (), |next| {
        ranges::stop(N, id);
        next()
    }
    5 pause(tid: u64) -> c_int, |next| {
        let result = traced(&PAUSE, 0, next);
        gate::pause();
        result
    }
    6 resume(tid: u64) -> c_int, |next| {
        gate::resume();
        traced(&RESUME, 0, next)
    }
    7 name_thread(name: Text) -> c_int, |next| {
        give_name(Named::Thread, 0, text(name));
        traced(&NAME_THREAD, 0, next)
    }
    8 name_agent(name: Text, agent: *const u64) -> c_int, |next| {
        agent.as_ref().inspect(|&&agent| give_name(Named::Agent, agent, text(name)));
        traced(&NAME_AGENT, 0, next)
    }
    9 name_device(name: Text, device: c_int) -> c_int, |next| {
        give_name(Named::Device, device as u64, text(name));
        traced(&NAME_DEVICE, 0, next)
    }
    10 name_stream(name: Text, stream: u64) -> c_int, |next| {
        give_name(Named::Stream, NAME_STREAM.stream(Some(stream)), text(name));
        traced(&NAME_STREAM, 0, next)
    }
}

/// A name holds for the whole recording, so it is sent during a pause too.
fn give_name(what: Named, handle: u64, name: &[u8]) {
    if let Some(thread) = thread::recording() {
        let body = Name {
            what: what as u64,
            handle,
            stamp: thread.stamp(),
        };
        thread.write(
            &Long::new(thread.encode::<_, 4>(&body), &[], name),
            Some(Lost::Spans),
        );
    }
}

#[repr(C)]
struct CallbackData {
    name: Text,
    id: u64,
}

/// `libroctx64` reports every call to this one function.
unsafe extern "C-unwind" fn callback<const N: usize>(
    domain: u32,
    operation: u32,
    data: *mut CallbackData,
) -> c_int {
    const ROCTX: u32 = 6;
    type Callback = unsafe extern "C-unwind" fn(u32, u32, *mut CallbackData) -> c_int;
    // SAFETY: the library fills in the fields that belong to each operation.
    unsafe {
        match (domain, operation) {
            (ROCTX, 0) => ranges::mark(&MARK, text((*data).name)),
            (ROCTX, 1) => ranges::push(&THREAD_RANGE, text((*data).name)),
            (ROCTX, 2) => ranges::pop(Sources::MARKERS),
            (ROCTX, 3) => ranges::start(&PROCESS_RANGE, N, (*data).id, text((*data).name)),
            (ROCTX, 4) => ranges::stop(N, (*data).id),
            _ => {}
        }
    }
    // SAFETY: it is null or the callback that another tool registered, and gets the library's arguments.
    unsafe {
        transmute::<usize, Option<Callback>>(NEXT[N][CALLBACK].load(Acquire))
            .map_or(0, |next| next(domain, operation, data))
    }
}
