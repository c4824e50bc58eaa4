//! The functions of `rocprofiler-sdk-rocattach/rocattach.h`.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_char, c_int, c_uint};

use wavetap_capture::live::{Error, ErrorKind};
use wavetap_capture::switches::SWITCHES;

use crate::sessions::{self, Reach};
use crate::{guarded, invalid, log};

const VERSION: [u32; 3] = [1, 0, 0];

/// Each status's name and message, by value.
#[rustfmt::skip]
const STATUSES: [(&CStr, &CStr); 7] = [
    (c"ROCATTACH_STATUS_SUCCESS", c"Success"),
    (c"ROCATTACH_STATUS_ERROR", c"The request failed"),
    (c"ROCATTACH_STATUS_ERROR_INVALID_ARGUMENT", c"An argument or a setting is invalid"),
    (c"ROCATTACH_STATUS_ERROR_NOT_SUPPORTED", c"The process, the tool or a setting is not supported"),
    (c"ROCATTACH_STATUS_ERROR_PTRACE_ERROR", c"The process could not be entered"),
    (c"ROCATTACH_STATUS_ERROR_PTRACE_OPERATION_NOT_PERMITTED", c"Tracing the process is not permitted"),
    (c"ROCATTACH_STATUS_ERROR_PTRACE_PROCESS_NOT_FOUND", c"There is no such process"),
];

fn status(work: impl FnOnce() -> Result<(), Error>) -> c_uint {
    let Err(error) = guarded(work) else { return 0 };
    log(&error.to_string());
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::AlreadyAttached => 2,
        ErrorKind::Unsupported => 3,
        ErrorKind::Injection => 4,
        ErrorKind::NotPermitted => 5,
        ErrorKind::NotFound => 6,
        _ => 1,
    }
}

/// The caller's variables. Those of a setuid program belong to a less trusted user, so it has none.
fn environment() -> Vec<(String, OsString)> {
    // SAFETY: it only reads the auxiliary vector.
    let is_trusted = unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    let is_ours = |name: &str| {
        name.starts_with("ROCP") || SWITCHES.iter().any(|switch| switch.variable == Some(name))
    };
    let mut variables = wavetap_capture::environment();
    variables.retain(|(name, _)| is_trusted && is_ours(name));
    variables
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_attach(pid: c_int) -> c_uint {
    status(|| sessions::attach(pid, Reach::Process, &environment()))
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_attach_tree(pid: c_int) -> c_uint {
    status(|| sessions::attach(pid, Reach::Tree, &environment()))
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_detach(pid: c_int) -> c_uint {
    status(|| sessions::detach(pid, Reach::Process))
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_detach_tree(pid: c_int) -> c_uint {
    status(|| sessions::detach(pid, Reach::Tree))
}

/// # Safety
/// Each pointer must be null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocattach_get_version(
    major: *mut u32,
    minor: *mut u32,
    patch: *mut u32,
) -> c_uint {
    for (place, number) in [major, minor, patch]
        .into_iter()
        .zip(VERSION)
        .filter(|(place, _)| !place.is_null())
    {
        // SAFETY: the caller vouches for it.
        unsafe { place.write(number) };
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_get_version_triplet(
    triplet: Option<&mut std::mem::MaybeUninit<[u32; 3]>>,
) -> c_uint {
    status(|| {
        triplet
            .ok_or_else(|| invalid("rocattach_get_version_triplet was given NULL"))?
            .write(VERSION);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_get_status_name(status: c_uint) -> *const c_char {
    STATUSES
        .get(status as usize)
        .map_or(std::ptr::null(), |(name, _)| name.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn rocattach_get_status_string(status: c_uint) -> *const c_char {
    STATUSES
        .get(status as usize)
        .map_or(std::ptr::null(), |(_, text)| text.as_ptr())
}
