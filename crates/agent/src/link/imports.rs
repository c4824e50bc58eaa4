//! Hooks in the callers' import tables, for functions that go through no table of the runtime's.
//!
//! This misses a caller that got the address from `dlsym` or copied it earlier.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Library;
use super::dynamic::{Dynamic, Relocation};

const PAGE: usize = 4096;

/// A word in a caller that holds the address of an imported function.
pub struct Import<'a> {
    address: usize,
    caller: &'a Library,
}

/// The imports of `caller` whose names are keys of `wanted`, each with its value.
pub fn find<'a, T: Copy>(caller: &'a Library, wanted: &HashMap<&CStr, T>) -> Vec<(Import<'a>, T)> {
    search(caller, wanted, false)
}

/// Like [`find`], with the functions that `caller` defines but lets another object override.
pub fn find_even_own<'a, T: Copy>(
    caller: &'a Library,
    wanted: &HashMap<&CStr, T>,
) -> Vec<(Import<'a>, T)> {
    search(caller, wanted, true)
}

fn search<'a, T: Copy>(
    caller: &'a Library,
    wanted: &HashMap<&CStr, T>,
    even_own: bool,
) -> Vec<(Import<'a>, T)> {
    let Some(dynamic) = Dynamic::of(caller) else {
        return Vec::new();
    };
    let imports = dynamic
        .relocations()
        .filter(|relocation| even_own || relocation.is_import);
    let found = imports.filter_map(|Relocation { address, name, .. }| {
        let value = *wanted.get(name)?;
        caller
            .segment(address, libc::PF_W)
            .map(|_| (Import { address, caller }, value))
    });
    found.collect()
}

impl Import<'_> {
    pub fn get(&self) -> usize {
        self.word().load(Acquire)
    }

    /// Whether the loader has yet to look the function up, so that the word leads back into the caller.
    pub fn is_unbound(&self) -> bool {
        self.caller.segment(self.get(), libc::PF_X).is_some()
    }

    /// Two threads must not be in here at once: one could protect the page under the other.
    pub fn set(&self, value: usize) {
        let page = self.address & !(PAGE - 1);
        let relro = self
            .caller
            .headers
            .iter()
            .find(|header| header.p_type == libc::PT_GNU_RELRO);
        // The loader protects whole pages only, and rounds both ends down.
        let protected = relro
            .map(|header| self.caller.range(header))
            .is_some_and(|range| {
                (range.start & !(PAGE - 1)..range.end & !(PAGE - 1)).contains(&page)
            });
        // SAFETY: the page holds only relocated data, and stays readable throughout.
        let protect =
            |access| !protected || unsafe { libc::mprotect(page as *mut _, PAGE, access) } == 0;
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            self.word().store(value, Release);
            protect(libc::PROT_READ);
        }
    }

    fn word(&self) -> &AtomicUsize {
        // SAFETY: it is an aligned word in the data of a caller that is held open.
        unsafe { AtomicUsize::from_ptr(self.address as *mut usize) }
    }
}
