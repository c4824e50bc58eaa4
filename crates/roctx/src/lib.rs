//! A ROCTx library with the exports of both `libroctx64` and `librocprofiler-sdk-roctx`.
//!
//! It records nothing itself. A tool listens as it would to AMD's libraries: through the tables that
//! every export calls through, or through the tracer callback. So the agent has no special case for it.
#![allow(unsafe_code, non_snake_case)]

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

type Text = *const c_char;
type Handle = *const c_void;

/// Makes the adjacent tables, each a size and then pointers, and an export that calls through each entry.
macro_rules! tables {
    ($($table:ident: $Table:ident { $($name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)* })*) => {
        $(
            #[repr(C)]
            struct $Table { size: usize, $($name: AtomicPtr<()>,)* }
        )*

        #[repr(C)]
        struct Tables { $($table: $Table,)* }

        /// Exported, so that the compiler cannot assume that nothing changes it.
        #[unsafe(export_name = "wavetap_roctx_tables")]
        static TABLES: Tables = Tables {
            $($table: $Table {
                size: size_of::<$Table>(),
                $($name: {
                    unsafe extern "C-unwind" fn own($($argument: $type),*) -> $result $body
                    AtomicPtr::new(own as *mut ())
                },)*
            },)*
        };

        $($(
            /// # Safety
            /// The arguments must be as `roctx.h` describes them.
            #[unsafe(no_mangle)]
            #[allow(clippy::unused_unit)]
            pub unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
                type Signature = unsafe extern "C-unwind" fn($($type),*) -> $result;
                let entry = TABLES.$table.$name.load(Acquire);
                // SAFETY: the entry is our function or a tool's, of this signature.
                unsafe { std::mem::transmute::<*mut (), Signature>(entry)($($argument),*) }
            }
        )*)*
    };
}

thread_local! {
    static DEPTH: Cell<c_int> = const { Cell::new(0) };
}

tables! {
    core: Core {
        roctxMarkA(name: Text) -> () {
            report(0, name, 0);
        }
        roctxRangePushA(name: Text) -> c_int {
            report(1, name, 0);
            DEPTH.replace(DEPTH.get().saturating_add(1))
        }
        roctxRangePop() -> c_int {
            report(2, ptr::null(), 0);
            let level = DEPTH.get() - 1;
            DEPTH.set(level.max(0));
            level
        }
        roctxRangeStartA(name: Text) -> u64 {
            static NEXT: AtomicU64 = AtomicU64::new(1);
            let id = NEXT.fetch_add(1, Relaxed);
            report(3, name, id);
            id
        }
        roctxRangeStop(id: u64) -> () {
            report(4, ptr::null(), id);
        }
        roctxGetThreadId(tid: *mut u64) -> c_int {
            // SAFETY: the caller passes null or a place to write, and `gettid` cannot fail.
            unsafe { tid.as_mut().map(|tid| *tid = libc::syscall(libc::SYS_gettid) as u64) }.map_or(-1, |()| 0)
        }
    }
    control: Control {
        roctxProfilerPause(_tid: u64) -> c_int { 0 }
        roctxProfilerResume(_tid: u64) -> c_int { 0 }
    }
    names: Names {
        roctxNameOsThread(_name: Text) -> c_int { 0 }
        roctxNameHsaAgent(_name: Text, _agent: Handle) -> c_int { 0 }
        roctxNameHipDevice(_name: Text, _device: c_int) -> c_int { 0 }
        roctxNameHipStream(_name: Text, _stream: Handle) -> c_int { 0 }
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = give_notice;

/// Calls `__gmon_start__`, by which a tool learns that a library is loading. glibc's start files do
/// that for every library, but those of Zig, which links the distributed build, do not.
extern "C" fn give_notice() {
    // SAFETY: the name is NUL-terminated, and such a function takes nothing and may be called twice.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"__gmon_start__".as_ptr());
        if let Some(notice) = std::mem::transmute::<*mut c_void, Option<extern "C" fn()>>(found) {
            notice();
        }
        // This forgets a failed look-up, and keeps the call above from being a jump: the tool knows
        // the library by the return address.
        libc::dlerror();
    }
}

static CALLBACK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// # Safety
/// `callback` must be null, or a function that takes a domain, an operation and a pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn roctxRegisterTracerCallback(callback: *mut ()) {
    CALLBACK.store(callback, Release);
}

fn report(operation: u32, name: Text, id: u64) {
    const DOMAIN: u32 = 6;
    type Callback = unsafe extern "C-unwind" fn(u32, u32, *mut [u64; 2]) -> c_int;
    // SAFETY: whoever registered the callback promised its type.
    unsafe {
        if let Some(callback) =
            std::mem::transmute::<*mut (), Option<Callback>>(CALLBACK.load(Acquire))
        {
            callback(DOMAIN, operation, &mut [name as u64, id]);
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn roctx_version_major() -> u32 {
    4
}

#[unsafe(no_mangle)]
pub extern "C" fn roctx_version_minor() -> u32 {
    1
}
