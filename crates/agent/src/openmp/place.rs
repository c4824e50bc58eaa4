//! Where in the source a construct is.
//!
//! Code built with debugging information tells the runtime's entry points, but OMPT does not pass
//! that on. So an entry point's hook leaves it here, for the callback that follows on its thread.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::ptr;

use super::kinds::Kind;
use crate::thread::OpenSpan;

/// A longer function name is cut.
const NAME_LIMIT: usize = 240;

/// LLVM's `ident_t`.
#[repr(C)]
pub struct Ident {
    flags: [u32; 4],
    /// `;file;function;line;column;;`
    source: *const c_char,
}

thread_local! {
    /// The return address of the latest entry into the runtime, and the place that it gave.
    static LATEST: Cell<(usize, *const Ident)> = const { Cell::new((0, ptr::null())) };
    /// OMPT is about to report that entry.
    static AWAITED: Cell<bool> = const { Cell::new(false) };
}

/// Call when the entry that was last noted is on the host, and OMPT will report it.
pub fn await_callback() {
    AWAITED.set(true);
}

/// The address of the construct whose beginning OMPT has reported with `codeptr`.
///
/// In LLVM's runtime, any thread that leaves a critical section clears the address that the first
/// thread has stored for its own next callback, which then reports none.
pub fn address(codeptr: usize) -> usize {
    match AWAITED.replace(false) && codeptr == 0 {
        true => LATEST.get().0,
        false => codeptr,
    }
}

/// # Safety
/// `ident` must be null, or the constant that the code at `codeptr` passed to the runtime.
pub unsafe fn note(codeptr: usize, ident: *const Ident) {
    LATEST.set((codeptr, ident));
}

/// Begins a span, named `function:line` if the place of `codeptr` is known.
pub fn begin(kind: &'static Kind, codeptr: usize, values: &[u64]) -> Option<OpenSpan> {
    let (noted, ident) = LATEST.get();
    let ident = if noted == codeptr { ident } else { ptr::null() };
    // SAFETY: the code that passed the constant is waiting for the runtime, so it is still loaded.
    let ident = unsafe { ident.as_ref() };
    let source = ident.filter(|ident| !ident.source.is_null());
    // SAFETY: the compiler ends the text with NUL.
    let source = source.map_or(c"", |ident| unsafe { CStr::from_ptr(ident.source) });
    let mut name = [0; NAME_LIMIT + 16];
    let length = describe(source.to_bytes(), &mut name).unwrap_or(0);
    kind.begin(&name[..length], values)
}

fn describe(source: &[u8], name: &mut [u8]) -> Option<usize> {
    // From the right, since a file's name may hold a semicolon.
    let mut fields = source.strip_suffix(b";;")?.rsplit(|&byte| byte == b';');
    let (line, function) = (fields.nth(1).filter(|&line| line != b"0")?, fields.next()?);
    let mut length = 0;
    for part in [&function[..function.len().min(NAME_LIMIT)], b":", line] {
        name.get_mut(length..length + part.len())?
            .copy_from_slice(part);
        length += part.len();
    }
    Some(length)
}
