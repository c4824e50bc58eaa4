//! The GPU's own window on a part of the memory file.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::{io, ptr};

/// The program maps the same bytes where and how it likes, without touching this mapping.
/// Dropping it gives the pages back to the system.
pub struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    /// Grows the file, which must end by `offset`, and maps its new end.
    pub fn append(file: &File, offset: u64, len: u64) -> io::Result<Mapping> {
        file.set_len(offset + len)?;
        let (len, access) = (len as usize, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                len,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                offset as i64,
            )
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            // SAFETY: the range is the new mapping, which a forked child never uses.
            unsafe { libc::madvise(start, len, advice) };
        }
        Ok(Mapping {
            start: start as usize,
            len,
        })
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and atomics allow others
        // to write.
        unsafe { std::slice::from_raw_parts(self.start as *const AtomicU64, self.len / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and nothing borrows it any more.
        unsafe {
            libc::madvise(self.start as *mut _, self.len, libc::MADV_REMOVE);
            libc::munmap(self.start as *mut _, self.len);
        }
    }
}
