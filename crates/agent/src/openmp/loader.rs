//! Questions for the dynamic loader about OpenMP's runtimes and tools.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use crate::link::Library;

pub const OFFLOAD_RUNTIME: &str = "libomptarget.so";

/// LLVM's host runtime, under any of its names. Python's wheels put a hash after the dash.
pub fn is_llvm_runtime(name: &[u8]) -> bool {
    ["libomp.so", "libomp-", "libiomp5"]
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub fn is_runtime(name: &[u8]) -> bool {
    is_llvm_runtime(name)
        || name.starts_with(b"libgomp")
        || name.starts_with(OFFLOAD_RUNTIME.as_bytes())
}

pub fn runtimes() -> impl Iterator<Item = Library> {
    Library::each(is_runtime)
}

/// The first definition in the global scope.
pub fn first(name: &CStr) -> Option<usize> {
    // SAFETY: it is one of the loader's standing handles.
    unsafe { symbol(libc::RTLD_DEFAULT, name) }
}

/// The definition that follows ours in the global scope.
pub fn next(name: &CStr) -> Option<usize> {
    // SAFETY: it is one of the loader's standing handles.
    unsafe { symbol(libc::RTLD_NEXT, name) }
}

/// The definition in the object that holds `address`, or else in that object's dependencies.
pub fn seen_from(address: usize, name: &CStr) -> Option<usize> {
    Opened::new(path_of(address)?, libc::RTLD_NOLOAD)?.symbol(name)
}

/// The path lasts for as long as the object that holds `address` stays loaded.
pub fn path_of<'a>(address: usize) -> Option<&'a CStr> {
    // SAFETY: all zeros is a valid value of the C structure, which `dladdr` fills in.
    let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: the address is only looked up.
    let found = unsafe { libc::dladdr(address as *const c_void, &mut info) } != 0;
    // SAFETY: the loader gives a NUL-terminated path.
    (found && !info.dli_fname.is_null()).then(|| unsafe { CStr::from_ptr(info.dli_fname) })
}

pub fn is_ours(address: usize) -> bool {
    path_of(address) == path_of(is_ours as *const () as usize)
}

/// A handle from `dlopen`, which is closed on drop.
pub struct Opened(*mut c_void);

impl Opened {
    pub fn new(path: &CStr, flags: i32) -> Option<Self> {
        // SAFETY: the path is NUL-terminated. Callers load only what the runtime itself would have.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) };
        found(handle).map(|_| Self(handle))
    }

    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        unsafe { symbol(self.0, name) }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its only close.
        unsafe { libc::dlclose(self.0) };
    }
}

unsafe fn symbol(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the caller vouches for the handle, and the name is NUL-terminated.
    found(unsafe { libc::dlsym(handle, name.as_ptr()) })
}

/// Keeps a failure out of the program's next `dlerror`.
fn found(pointer: *mut c_void) -> Option<usize> {
    if pointer.is_null() {
        // SAFETY: the call has no precondition.
        unsafe { libc::dlerror() };
    }
    Some(pointer as usize).filter(|&address| address != 0)
}
