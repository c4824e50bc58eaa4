//! The local time as text.
#![allow(unsafe_code)]

use std::ffi::CString;

use nix::libc;

/// Now, as `strftime` gives it. It is empty if that would be over 255 bytes, which no file's name holds.
pub fn local_time(format: &str) -> String {
    let (format, mut text) = (CString::new(format).unwrap_or_default(), [0_u8; 256]);
    // SAFETY: all zeros is a valid `tm`, every pointer is to a local, and the length is the buffer's.
    let length = unsafe {
        let mut now: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut now);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &now)
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}
