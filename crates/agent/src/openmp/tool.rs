//! How the agent becomes the OMPT tool of a launched program.
//!
//! The two exports here can be called from another library's constructor, before our own has run.
//! They open no library but the runtimes: opening one runs its constructors, out of their order.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::{mem, ptr};

use wavetap_wire::Sources;

use super::guest::{self, Lookup};
use super::loader::{self, Opened};
use crate::link::{Library, imports};
use crate::process::{self, Process, guarded};
use crate::{entry, service, sys};

const START_TOOL: &CStr = c"ompt_start_tool";
/// `llvm::sys::DynamicLibrary::getPermanentLibrary`
const OPEN_LIBRARY: &CStr = c"_ZN4llvm3sys14DynamicLibrary19getPermanentLibraryEPKcPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

/// `ompt_start_tool_result_t`
#[repr(C)]
pub struct Tool {
    initialize: Option<unsafe extern "C" fn(Lookup, c_int, *mut u64) -> c_int>,
    finalize: Option<unsafe extern "C" fn(*mut u64)>,
    data: u64,
}

static ASKED: AtomicBool = AtomicBool::new(false);
static ACTIVE: AtomicBool = AtomicBool::new(false);
static GUEST: AtomicPtr<Tool> = AtomicPtr::new(ptr::null_mut());
static REAL_OPEN_LIBRARY: AtomicUsize = AtomicUsize::new(0);

/// Whether the host runtime has taken us for its tool.
pub fn is_active() -> bool {
    ACTIVE.load(Acquire)
}

/// Joins the recorder that launched the program, and says whether it wants OpenMP.
fn is_wanted() -> bool {
    entry::initialize() && {
        let process = process::get();
        service::look_for_recorder(process);
        let session = process.sessions.current();
        session.is_some_and(|session| {
            session.launched && session.settings.sources.has_any(Sources::OPENMP)
        })
    }
}

/// A tool in the program itself hides a preloaded one. This has the runtime ask us all the same.
pub fn come_first(process: &Process) {
    if loader::first(START_TOOL).is_none_or(loader::is_ours) {
        return;
    }
    for runtime in Library::each(loader::is_llvm_runtime) {
        for (import, ()) in imports::find_even_own(&runtime, &HashMap::from([(START_TOOL, ())])) {
            let _hooking = sys::lock(&process.hooking);
            import.set(start_before_program as *const () as usize);
        }
    }
}

unsafe extern "C" fn start_before_program(version: u32, runtime: *const c_char) -> *mut Tool {
    // SAFETY: the arguments are the runtime's.
    unsafe { start(loader::first(START_TOOL), version, runtime) }
}

/// The host runtime's search for a tool.
///
/// # Safety
/// `runtime` must be a NUL-terminated text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ompt_start_tool(version: u32, runtime: *const c_char) -> *mut Tool {
    // A privately loaded runtime is not in the global scope. Its own definition looks further.
    let next = loader::next(START_TOOL).or_else(|| {
        Library::each(loader::is_llvm_runtime)
            .next()?
            .function(START_TOOL)
    });
    // SAFETY: the arguments are the runtime's.
    unsafe { start(next, version, runtime) }
}

/// `hidden` is the `ompt_start_tool` that the runtime would have called without us.
unsafe fn start(hidden: Option<usize>, version: u32, runtime: *const c_char) -> *mut Tool {
    type Start = unsafe extern "C" fn(u32, *const c_char) -> *mut Tool;
    let ask = |function: usize| {
        // SAFETY: every `ompt_start_tool` has this type, and the arguments are the runtime's.
        Some(unsafe { mem::transmute::<usize, Start>(function)(version, runtime) })
            .filter(|tool| !tool.is_null())
    };
    // A second caller is another runtime, or a tool that looks for the next one as we do.
    let wanted = !ASKED.swap(true, AcqRel) && guarded(is_wanted) == Some(true);
    let guest = hidden.and_then(ask);
    if !wanted {
        return guest.unwrap_or(ptr::null_mut());
    }
    let guest = guest.or_else(|| tool_from_libraries(ask));
    GUEST.store(guest.unwrap_or(ptr::null_mut()), Release);
    ACTIVE.store(true, Release);
    Box::into_raw(Box::new(Tool {
        initialize: Some(initialize),
        finalize: Some(finalize),
        data: 0,
    }))
}

/// The rest of the runtime's search, which it will not make once it has us. Its last resort is
/// Archer, the companion of the thread sanitizer.
fn tool_from_libraries(ask: impl Fn(usize) -> Option<*mut Tool>) -> Option<*mut Tool> {
    let listed = std::env::var_os("OMP_TOOL_LIBRARIES").unwrap_or_default();
    let listed = listed
        .as_bytes()
        .split(|&byte| byte == b':')
        .filter(|path| !path.is_empty());
    listed.chain([&b"libarcher.so"[..]]).find_map(|path| {
        let library = Opened::new(&CString::new(path).ok()?, 0)?;
        let tool = ask(library.symbol(START_TOOL)?)?;
        mem::forget(library);
        Some(tool)
    })
}

unsafe extern "C" fn initialize(lookup: Lookup, initial_device: c_int, _: *mut u64) -> c_int {
    // SAFETY: the runtime is starting its tool.
    let ours = unsafe { guest::register(lookup) };
    ACTIVE.store(ours.is_some(), Release);
    let tool = GUEST.load(Acquire);
    // SAFETY: a tool's description lasts as long as the runtime, which would make this same call.
    let accepted = !tool.is_null()
        && unsafe {
            (*tool).initialize.is_some_and(|initialize| {
                initialize(
                    ours.unwrap_or(lookup),
                    initial_device,
                    &raw mut (*tool).data,
                ) != 0
            })
        };
    if !accepted {
        GUEST.store(ptr::null_mut(), Release);
        guest::dismiss();
    }
    c_int::from(ours.is_some() || accepted)
}

unsafe extern "C" fn finalize(_: *mut u64) {
    let tool = GUEST.swap(ptr::null_mut(), AcqRel);
    // SAFETY: as in `initialize`.
    unsafe {
        if let Some(finalize) = tool.as_ref().and_then(|tool| tool.finalize) {
            finalize(&raw mut (*tool).data);
        }
    }
}

/// An object's constructor hands its GPU code to the offload runtime, which starts on the first call.
///
/// # Safety
/// `images` must be what the offload runtime's function of this name expects.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn __tgt_register_lib(images: *mut c_void) {
    const NAME: &CStr = c"__tgt_register_lib";
    let real = loader::next(NAME).or_else(|| loader::seen_from(images as usize, NAME));
    let real = real.or_else(|| Library::find(loader::OFFLOAD_RUNTIME)?.function(NAME));
    let Some(real) = real.filter(|&real| !loader::is_ours(real)) else {
        return;
    };
    guarded(|| {
        if is_wanted() {
            come_first(process::get());
            introduce_runtimes(process::get(), real);
        }
    });
    // SAFETY: this is its type, and the argument is the caller's.
    unsafe { mem::transmute::<usize, unsafe extern "C-unwind" fn(*mut c_void)>(real)(images) }
}

/// The offload runtime reaches the tool by opening `libomp.so`. Where it does so through libLLVM,
/// neither its own search path nor the program's counts, and it carries on without a word.
fn introduce_runtimes(process: &Process, in_offload_runtime: usize) {
    let offload = Library::each(|name| name.starts_with(loader::OFFLOAD_RUNTIME.as_bytes()));
    for offload in
        offload.filter(|offload| offload.segment(in_offload_runtime, libc::PF_X).is_some())
    {
        for (import, ()) in imports::find(&offload, &HashMap::from([(OPEN_LIBRARY, ())])) {
            let real = loader::first(OPEN_LIBRARY)
                .or_else(|| loader::seen_from(in_offload_runtime, OPEN_LIBRARY));
            let _hooking = sys::lock(&process.hooking);
            if real.is_some_and(|real| {
                REAL_OPEN_LIBRARY
                    .compare_exchange(0, real, AcqRel, Acquire)
                    .is_ok()
            }) {
                import.set(open_library as *const () as usize);
            }
        }
    }
}

unsafe extern "C-unwind" fn open_library(name: *const c_char, error: *mut c_void) -> *mut c_void {
    type Open = unsafe extern "C-unwind" fn(*const c_char, *mut c_void) -> *mut c_void;
    // SAFETY: the caller passes null or a NUL-terminated name.
    let is_host_runtime = !name.is_null() && unsafe { CStr::from_ptr(name) } == c"libomp.so";
    let loaded = || {
        Library::each(loader::is_llvm_runtime)
            .find_map(|runtime| loader::path_of(runtime.function(c"ompt_libomp_connect")?))
    };
    let name = is_host_runtime
        .then(loaded)
        .flatten()
        .map_or(name, CStr::as_ptr);
    // SAFETY: the hook goes in only after the real function is known, whose result is one pointer.
    unsafe { mem::transmute::<usize, Open>(REAL_OPEN_LIBRARY.load(Acquire))(name, error) }
}
