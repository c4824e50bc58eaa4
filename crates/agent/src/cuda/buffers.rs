//! The buffers that CUPTI fills with records.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::sync::Mutex;

use crate::{process, sys};

/// CUPTI keeps a buffer until all of its work is done, so on a busy GPU until it is full: a large
/// one delays records. A small one costs launches more. This holds about 1,200 kernels.
const WORDS: usize = (256 << 10) / 8;

pub struct Buffer {
    words: Vec<u64>,
    used: usize,
    serial: u64,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the words are initialised, and `used` is at most their size.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.used) }
    }
}

#[derive(Default)]
pub struct Buffers(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    /// By address.
    lent: HashMap<usize, Buffer>,
    filled: VecDeque<Buffer>,
    serial: u64,
    /// Someone will read what is filled. Otherwise it is freed at once.
    wanted: bool,
}

impl Buffers {
    pub fn want(&self, wanted: bool) {
        let mut pool = sys::lock(&self.0);
        pool.wanted = wanted;
        pool.filled.clear();
    }

    /// Frees those that a CUPTI which has since been finalized never gave back.
    pub fn reclaim(&self) {
        sys::lock(&self.0).lent.clear();
    }

    pub fn next_filled(&self) -> Option<Buffer> {
        sys::lock(&self.0).filled.pop_front()
    }

    pub fn filled_bytes(&self) -> usize {
        sys::lock(&self.0).filled.len() * WORDS * 8
    }

    /// Stands for the buffers that have been lent so far.
    pub fn mark(&self) -> u64 {
        sys::lock(&self.0).serial
    }

    pub fn all_read(&self, mark: u64) -> bool {
        let pool = sys::lock(&self.0);
        (pool.lent.values().chain(&pool.filled)).all(|buffer| buffer.serial > mark)
    }
}

/// # Safety
/// The three pointers must be valid for writing.
pub unsafe extern "C" fn request(
    address: *mut *mut u64,
    size: *mut usize,
    most_records: *mut usize,
) {
    let lend = || {
        let mut words = vec![0; WORDS];
        let address = words.as_mut_ptr();
        let mut pool = sys::lock(&process::get().cuda.buffers.0);
        pool.serial += 1;
        let buffer = Buffer {
            words,
            used: 0,
            serial: pool.serial,
        };
        pool.lent.insert(address as usize, buffer);
        (address, WORDS * 8)
    };
    let lent = process::guarded(lend).unwrap_or((std::ptr::null_mut(), 0));
    // SAFETY: the caller's promise.
    unsafe { (*address, *size, *most_records) = (lent.0, lent.1, 0) };
}

pub extern "C" fn complete(_: *mut c_void, _: u32, address: *mut u64, _: usize, used: usize) {
    process::guarded(|| {
        let mut pool = sys::lock(&process::get().cuda.buffers.0);
        let buffer = pool.lent.remove(&(address as usize));
        if let Some(buffer) = buffer.filter(|_| pool.wanted) {
            let used = used.min(WORDS * 8);
            pool.filled.push_back(Buffer { used, ..buffer });
        }
    });
}
