//! The one thing that strict mode must hear from the runtime: how many bytes a program asked for.
//!
//! The driver is asked for whole pages. So this hook passes an allocation on to the runtime, and notes
//! its size. It changes no argument and no result.

use std::arch::naked_asm;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{driver, guarded};
use crate::driver::lock;

const ALLOCATE: &CStr = c"hsa_amd_memory_pool_allocate";
/// The head of the runtime's list of loaded code objects, which it keeps for debuggers.
const DEBUG_LIST: &CStr = c"_amdgpu_r_debug";
const HSA_STATUS_ERROR_NOT_INITIALIZED: u32 = 0x100b;

/// The function of a runtime that the program is linked to, or 0.
static LINKED: AtomicUsize = AtomicUsize::new(0);
/// By the address of the call. Each library may have a private copy of the runtime.
static LOADED_LATER: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static REAL_DEBUG_LIST: AtomicUsize = AtomicUsize::new(0);

type Allocate = unsafe extern "C-unwind" fn(u64, usize, u32, *mut *mut c_void) -> u32;

/// Adds the caller's address as a fifth argument.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
#[unsafe(naked)]
unsafe extern "C-unwind" fn hsa_amd_memory_pool_allocate() {
    naked_asm!(".cfi_startproc", "endbr64", "mov r8, [rsp]", "jmp {}", ".cfi_endproc", sym allocate)
}

unsafe extern "C-unwind" fn allocate(
    pool: u64,
    size: usize,
    flags: u32,
    result: *mut *mut c_void,
    caller: usize,
) -> u32 {
    let mut real = LINKED.load(Ordering::Acquire);
    if real == 0 {
        guarded(|| {
            real = loaded_later(caller);
            Some(Ok(()))
        });
    }
    // SAFETY: the runtime's function of this name has this type, and 0 is `None`.
    let real = unsafe { std::mem::transmute::<usize, Option<Allocate>>(real) };
    // SAFETY: the arguments are the caller's own.
    let status = real.map_or(HSA_STATUS_ERROR_NOT_INITIALIZED, |real| unsafe {
        real(pool, size, flags, result)
    });
    if let Some(driver) = driver().filter(|driver| status == 0 && driver.config.is_strict()) {
        // SAFETY: the call succeeded, so it has written there.
        let address = unsafe { *result } as u64;
        guarded(|| {
            driver.memory.trim(address, size as u64);
            Some(Ok(()))
        });
    }
    status
}

/// The address of the runtime's `r_debug`, once the runtime has been found.
pub fn debug_list() -> Option<u64> {
    Some(REAL_DEBUG_LIST.load(Ordering::Acquire) as u64).filter(|address| *address != 0)
}

/// Finds a runtime that the program is linked to.
pub(super) fn resolve() {
    LINKED.store(look_in(libc::RTLD_NEXT), Ordering::Release);
}

/// The function that the loader would have given `caller`, had we not been in front. Python, for one,
/// loads libraries out of each other's sight.
fn loaded_later(caller: usize) -> usize {
    if let Some(&known) = lock(&LOADED_LATER).get(&caller) {
        return known;
    }
    let mut real = look_in(libc::RTLD_NEXT);
    // SAFETY: it holds only pointers, for which zeros are valid.
    let mut place: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: the address is only looked up.
    if real == 0 && unsafe { libc::dladdr(caller as *const c_void, &raw mut place) } != 0 {
        // SAFETY: the name is the loader's own, and `RTLD_NOLOAD` runs no new code. The handle is
        // never closed, so the library and its runtime stay loaded.
        let handle = unsafe { libc::dlopen(place.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if !handle.is_null() {
            real = look_in(handle);
        }
    }
    lock(&LOADED_LATER).insert(caller, real);
    real
}

/// Gives the function, and notes the list of code objects if it is there.
fn look_in(handle: *mut c_void) -> usize {
    // SAFETY: the handle is open or `RTLD_NEXT`, and each name is NUL-terminated.
    let [list, function] =
        [DEBUG_LIST, ALLOCATE].map(|name| unsafe { libc::dlsym(handle, name.as_ptr()) } as usize);
    if list != 0 {
        REAL_DEBUG_LIST.store(list, Ordering::Release);
    }
    // SAFETY: it only clears this thread's message, which the program must not take for its own.
    unsafe { libc::dlerror() };
    function
}
