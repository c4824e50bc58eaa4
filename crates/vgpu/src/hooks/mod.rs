//! The libc functions that the library replaces, and the rules that they share.
//!
//! Nearly every call is none of our business, and goes on to libc after a comparison or two. The
//! hooks are `C-unwind` so that a thread can be cancelled inside libc; our own work never unwinds.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_ulong, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::config::Config;
use crate::driver::Driver;
use crate::ioctl::Request;
use crate::os::Errno;

/// Exports each function under its name. Its body can call the one it hides as `next`.
///
/// Variadic functions are declared with their optional argument, which on x86-64 is passed the
/// same either way.
macro_rules! hooks {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = |$next:ident| $body:expr;
    )*) => {
        $(mod $name {
            use $crate::hooks::Next;
            pub static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
        })*

        /// Looks up the hidden functions. Done later, it could wait for the dynamic loader's lock.
        pub(super) fn resolve() {
            $($name::NEXT.get();)*
        }

        $(
            $(#[$doc])*
            #[cfg_attr(not(test), unsafe(no_mangle))]
            #[cfg_attr(test, allow(dead_code))]
            unsafe extern "C-unwind" fn $name($($arg: $type),*) -> $result {
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                // SAFETY: libc's function of this name has this type, and the caller keeps its
                // contract. A body passes on the caller's arguments, or others as good.
                unsafe {
                    let address = $name::NEXT.get();
                    let $next = std::mem::transmute::<*mut std::ffi::c_void, Function>(address);
                    $body
                }
            }
        )*
    };
}

mod folders;
mod paths;
mod runtime;

pub use runtime::debug_list;

hooks! {
    fn ioctl(fd: c_int, code: c_ulong, argument: *mut c_void) -> c_int = |next| {
        let request = Request::new(code as u32, argument);
        match request.and_then(|request| guarded(|| serve(fd, request))) {
            Some(Ok(())) => 0,
            Some(Err(errno)) => fail(errno, -1),
            None => next(fd, code, argument),
        }
    };

    /// The driver hears from the kernel when memory that a GPU shares goes away. We hear it here.
    fn munmap(start: *mut c_void, len: usize) -> c_int = |next| {
        let _gpus_held_off = driver().filter(|_| !INSIDE.get()).and_then(|driver| {
            guarded(|| driver.memory.forget_host_pages(start as u64, len as u64).map(Ok))
        });
        next(start, len)
    };
}

/// Runs before `main`, while the environment is still the one that the program was given.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = {
    extern "C" fn start() {
        guarded(|| {
            resolve();
            paths::resolve();
            folders::resolve();
            runtime::resolve();
            Config::get().map(|_| Ok(()))
        });
    }
    start
};

/// Null until a device file is first opened. A driver is never freed.
static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// Whether this thread is running our code, which may unmap memory with the tables locked.
    /// The other hooks ignore it: a signal handler or a debugger may call them during a wait.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Does the work of a hook: keeps `errno`, and turns a panic into an error. `None` leaves the call
/// to libc.
pub fn guarded<T>(work: impl FnOnce() -> Option<Result<T, Errno>>) -> Option<Result<T, Errno>> {
    let outer = INSIDE.replace(true);
    let errno = Errno::last();
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    errno.set();
    INSIDE.set(outer);
    result.unwrap_or(Some(Err(Errno(libc::EIO))))
}

fn fail<T>(errno: Errno, result: T) -> T {
    errno.set();
    result
}

fn serve(fd: c_int, request: Request<'_>) -> Option<Result<(), Errno>> {
    driver()
        .filter(|driver| driver.owns(fd))
        .map(|driver| request.serve(driver))
}

/// This process's driver, if it has opened the GPU.
fn driver() -> Option<&'static Driver> {
    // SAFETY: the pointer is null, or comes from a box that is never freed.
    unsafe { DRIVER.load(Ordering::Acquire).as_ref() }.filter(|driver| !driver.is_inherited())
}

/// Takes no lock, which a fork could leave held. Of two threads that race, one's driver is dropped.
fn open_driver(config: &'static Config) -> Result<&'static Driver, Errno> {
    loop {
        let before = DRIVER.load(Ordering::Acquire);
        if let Some(driver) = driver() {
            return Ok(driver);
        }
        let new = Box::into_raw(Box::new(Driver::new(config)?));
        if DRIVER
            .compare_exchange(before, new, Ordering::AcqRel, Ordering::Acquire)
            .is_err()
        {
            // SAFETY: the box was never published.
            drop(unsafe { Box::from_raw(new) });
        } else {
            crate::support::check(config.model);
        }
    }
}

/// The function that a hook hides.
struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    const fn new(name: &'static str) -> Next {
        Next {
            name,
            address: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Another library's constructor may call a hook before ours has run.
    fn get(&self) -> *mut c_void {
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: `hooks!` ends the name with a NUL.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
            self.address.store(address, Ordering::Relaxed);
        }
        address
    }
}
