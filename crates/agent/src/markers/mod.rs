//! What a program says about itself: ROCTx and NVTX markers and ranges, and Kokkos regions and kernels.

pub mod gate;
mod kokkos;
pub mod nvtx;
mod ranges;
mod roctracer;
mod roctx;

pub use kokkos::Kokkos;
pub use roctx::Roctx;

use std::ffi::{CStr, c_char};

use crate::api::{Domain, Function};
use crate::process;

/// A kind of span, or a function whose hook is not a generated one.
const fn kind(domain: Domain, row: u16, name: &'static str) -> Function {
    Function::new(domain, row, name, std::ptr::null_mut())
}

/// # Safety
/// `name` is null, which is taken as empty, or a C string that outlives the result.
#[allow(unsafe_code)]
unsafe fn text<'a>(name: *const c_char) -> &'a [u8] {
    if name.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(name) }.to_bytes()
}

/// Tells the user something from a program's thread, if a recording is on.
#[cold]
fn note(text: &str) {
    process::guarded(|| {
        process::get()
            .sessions
            .current()
            .map(|session| session.note(text))
    });
}
