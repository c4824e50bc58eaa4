//! Hooks in the callers' import tables, for functions that go through no table of the runtime's.
//!
//! This misses a caller that got the address from `dlsym` or copied it earlier.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CStr;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Library;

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
    const GLOB_DAT: u64 = 6;
    const JUMP_SLOT: u64 = 7;
    const RELOCATION_TABLES: [(u64, u64); 2] =
        [(tag::RELA, tag::RELASZ), (tag::JMPREL, tag::PLTRELSZ)];

    let Some(header) = caller
        .headers
        .iter()
        .find(|header| header.p_type == libc::PT_DYNAMIC)
    else {
        return Vec::new();
    };
    let range = caller.range(header);
    // SAFETY: the loader mapped the dynamic section, which is an array of tag and value.
    let dynamic =
        unsafe { slice::from_raw_parts(range.start as *const [u64; 2], range.len() / 16) };
    let value = |tag| {
        dynamic
            .iter()
            .take_while(|e| e[0] != 0)
            .find(|e| e[0] == tag)
            .map(|e| e[1] as usize)
    };
    // The loader has added the bias to these, unless the section is read-only.
    let address = |tag| {
        value(tag).map(|value| {
            if value < caller.bias {
                value + caller.bias
            } else {
                value
            }
        })
    };
    let (Some(symbols), Some(strings)) = (address(tag::SYMTAB), address(tag::STRTAB)) else {
        return Vec::new();
    };

    let mut found = Vec::new();
    for (table, size) in RELOCATION_TABLES {
        let (Some(table), Some(size)) = (address(table), value(size)) else {
            continue;
        };
        // SAFETY: the loader has processed this array of offset, information and addend.
        let relocations = unsafe { slice::from_raw_parts(table as *const [u64; 3], size / 24) };
        for &[offset, information, _] in relocations {
            if !matches!(information & 0xffff_ffff, GLOB_DAT | JUMP_SLOT) {
                continue;
            }
            // SAFETY: the loader looks up the same symbol and name for this relocation.
            let (symbol, name) = unsafe {
                let symbol =
                    &*(symbols as *const libc::Elf64_Sym).add((information >> 32) as usize);
                (
                    symbol,
                    CStr::from_ptr((strings + symbol.st_name as usize) as *const _),
                )
            };
            let address = caller.bias.wrapping_add(offset as usize);
            let is_import = even_own || symbol.st_shndx == 0;
            if let Some(&value) = wanted
                .get(name)
                .filter(|_| is_import && caller.segment(address, libc::PF_W).is_some())
            {
                found.push((Import { address, caller }, value));
            }
        }
    }
    found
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

mod tag {
    pub const PLTRELSZ: u64 = 2;
    pub const STRTAB: u64 = 5;
    pub const SYMTAB: u64 = 6;
    pub const RELA: u64 = 7;
    pub const RELASZ: u64 = 8;
    pub const JMPREL: u64 = 23;
}
