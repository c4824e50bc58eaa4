//! Kokkos: the agent is a Kokkos tool, which the recorder puts first in `KOKKOS_TOOLS_LIBS`.
//!
//! Kokkos loads one tool only. So every entry point of the interface is exported here, and passes
//! the call on to the user's own tool, if there is one.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use wavetap_wire::{KOKKOS_VARIABLES, Sources};

use super::{kind, note, ranges, text};
use crate::api::{Domain, Function, Ptr, Struct};
use crate::process::{self, Process};
use crate::service::Runtime;
use crate::session::Session;
use crate::thread;

static REGION: Function = kind(Domain::Kokkos, 0, "kokkos_region\0");
static FOR: Function = kind(Domain::Kokkos, 1, "kokkos_parallel_for\0");
static REDUCE: Function = kind(Domain::Kokkos, 2, "kokkos_parallel_reduce\0");
static SCAN: Function = kind(Domain::Kokkos, 3, "kokkos_parallel_scan\0");
static EVENT: Function = kind(Domain::Kokkos, 4, "kokkos_event\0");

/// Kokkos calls us, so there is no hook to put in or take out.
pub struct Kokkos;

impl Runtime for Kokkos {
    fn functions(&self) -> &'static [&'static Function] {
        static ALL: &[&Function] = &[&REGION, &FOR, &REDUCE, &SCAN, &EVENT];
        ALL
    }

    fn start(&self, _: &'static Process, _: &Arc<Session>) {}

    fn release(&self) -> bool {
        true
    }
}

/// Where calls are passed on to: the user's tool, or null if there is none.
///
/// It stays `RTLD_NEXT` unless Kokkos has loaded us as its tool. Then our exports are reached only
/// because they are preloaded, by a tool that meant to call its own.
static TOOL: AtomicPtr<c_void> = AtomicPtr::new(libc::RTLD_NEXT);

thread_local! {
    /// The user's tool is running, so a call of one of our exports is meant for its own.
    static IN_TOOL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// The user's function of this name. `cache` holds its address plus one, once that is known.
#[inline]
fn next(name: &str, cache: &AtomicUsize) -> usize {
    if cache.load(Acquire) == 0 {
        let (tool, mut address) = (TOOL.load(Acquire), 0);
        if !tool.is_null() {
            // SAFETY: the handle is never closed, and the name ends in NUL.
            address = unsafe { libc::dlsym(tool, name.as_ptr().cast()) } as usize;
            // SAFETY: the call has no precondition. It keeps our failure from the program.
            unsafe { libc::dlerror() };
        }
        cache.store(address + 1, Release);
    }
    cache.load(Acquire) - 1
}

/// Exports each function. Its block runs first, and then the user's function of the same name.
macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        /// # Safety
        /// The arguments must be as the Kokkos Tools interface describes them.
        #[unsafe(no_mangle)]
        #[allow(unused_mut, unused_unsafe)]
        pub unsafe extern "C-unwind" fn $name($(mut $argument: $type),*) {
            static NEXT: AtomicUsize = AtomicUsize::new(0);
            let nested = IN_TOOL.replace(true);
            if !nested {
                // SAFETY: the bodies read and write only what Kokkos passes for a tool to use.
                unsafe { $body }
            }
            let next = next(concat!(stringify!($name), "\0"), &NEXT);
            // SAFETY: it is null or a function of the same interface, and gets the caller's arguments.
            unsafe {
                if let Some(next) = std::mem::transmute::<usize, Option<unsafe extern "C-unwind" fn($($type),*)>>(next) {
                    next($($argument),*);
                }
            }
            IN_TOOL.set(nested);
        }
    )*};
}

type Text = *const c_char;
type Space = Struct<u8, 64>;

entry_points! {
    kokkosp_init_library(position: c_int, version: u64, devices: u32, information: Ptr) {
        if process::guarded(|| become_tool(position as usize)) == Some(true) {
            position += 1;
        }
    }
    kokkosp_request_tool_settings(count: u32, wants_fences: *mut bool) {
        // By default Kokkos waits for the GPU around every call of a tool. Only the user's may want that.
        if TOOL.load(Acquire).is_null() {
            *wants_fences = false;
        }
    }
    kokkosp_push_profile_region(name: Text) { push(&REGION, text(name)) }
    kokkosp_pop_profile_region() { pop() }
    kokkosp_begin_parallel_for(name: Text, device: u32, id: Ptr) { push(&FOR, text(name)) }
    kokkosp_end_parallel_for(id: u64) { pop() }
    kokkosp_begin_parallel_reduce(name: Text, device: u32, id: Ptr) { push(&REDUCE, text(name)) }
    kokkosp_end_parallel_reduce(id: u64) { pop() }
    kokkosp_begin_parallel_scan(name: Text, device: u32, id: Ptr) { push(&SCAN, text(name)) }
    kokkosp_end_parallel_scan(id: u64) { pop() }
    kokkosp_profile_event(name: Text) {
        if is_tool() {
            ranges::mark(&EVENT, text(name));
        }
    }

    kokkosp_finalize_library() {}
    kokkosp_parse_args(count: c_int, arguments: Ptr) {}
    kokkosp_print_help(program: Text) {}
    kokkosp_provide_tool_programming_interface(count: u32, actions: Struct<u64, 32>) {}
    kokkosp_declare_metadata(key: Text, value: Text) {}
    kokkosp_allocate_data(space: Space, name: Text, data: Ptr, bytes: u64) {}
    kokkosp_deallocate_data(space: Space, name: Text, data: Ptr, bytes: u64) {}
    kokkosp_begin_deep_copy(to_space: Space, to_name: Text, to: Ptr, from_space: Space, from_name: Text, from: Ptr, bytes: u64) {}
    kokkosp_end_deep_copy() {}
    kokkosp_begin_fence(name: Text, device: u32, id: Ptr) {}
    kokkosp_end_fence(id: u64) {}
    kokkosp_dual_view_sync(name: Text, data: Ptr, to_device: bool) {}
    kokkosp_dual_view_modify(name: Text, data: Ptr, on_device: bool) {}
    kokkosp_create_profile_section(name: Text, id: Ptr) {}
    kokkosp_start_profile_section(id: u32) {}
    kokkosp_stop_profile_section(id: u32) {}
    kokkosp_destroy_profile_section(id: u32) {}
    kokkosp_declare_output_type(name: Text, id: u64, information: Ptr) {}
    kokkosp_declare_input_type(name: Text, id: u64, information: Ptr) {}
    kokkosp_request_values(context: u64, inputs: u64, input: Ptr, outputs: u64, output: Ptr) {}
    kokkosp_begin_context(context: u64) {}
    kokkosp_end_context(context: u64, value: Struct<u64, 10>) {}
    kokkosp_declare_optimization_goal(context: u64, goal: Struct<u64, 2>) {}
}

fn is_tool() -> bool {
    TOOL.load(Acquire) != libc::RTLD_NEXT
}

fn push(function: &'static Function, name: &[u8]) {
    if is_tool() {
        ranges::push(function, name);
    }
}

fn pop() {
    if is_tool() {
        ranges::pop(Sources::KOKKOS);
    }
}

/// If we are at `position` in the list of tools, loads the next one there and says so.
fn become_tool(position: usize) -> bool {
    let list = KOKKOS_VARIABLES
        .iter()
        .find_map(std::env::var_os)
        .unwrap_or_default();
    let mut tools = list.as_bytes().split(|&byte| byte == b';').skip(position);
    if !tools
        .next()
        .is_some_and(|tool| tool.ends_with(b"libwavetap_agent.so"))
    {
        return false;
    }
    // Joins the recorder.
    thread::recording();
    let path = tools
        .next()
        .filter(|path| !path.is_empty())
        .and_then(|path| CString::new(path).ok());
    let tool = path.map_or(std::ptr::null_mut(), |path| {
        // SAFETY: it is the library that the user asked Kokkos to load, loaded as Kokkos would.
        let tool = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        if tool.is_null() {
            // SAFETY: after a failure `dlerror` gives a C string.
            let reason = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            note(&format!(
                "the program's own Kokkos tool could not be loaded: {reason}"
            ));
        }
        tool
    });
    TOOL.store(tool, Release);
    true
}
