//! A loaded object's dynamic section: its relocations and symbols.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::slice;

use super::Library;

mod tag {
    pub const PLTRELSZ: u64 = 2;
    pub const HASH: u64 = 4;
    pub const STRTAB: u64 = 5;
    pub const SYMTAB: u64 = 6;
    pub const RELA: u64 = 7;
    pub const RELASZ: u64 = 8;
    pub const JMPREL: u64 = 23;
    pub const GNU_HASH: u64 = 0x6fff_fef5;
}

pub struct Dynamic<'a> {
    library: &'a Library,
    /// Each a tag and a value.
    entries: &'a [[u64; 2]],
    symbols: usize,
    strings: usize,
}

/// A word that the loader fills with the address of a symbol.
pub struct Relocation<'a> {
    pub address: usize,
    pub name: &'a CStr,
    pub is_import: bool,
}

impl<'a> Dynamic<'a> {
    pub fn of(library: &'a Library) -> Option<Self> {
        let range = library.range(
            library
                .headers
                .iter()
                .find(|header| header.p_type == libc::PT_DYNAMIC)?,
        );
        // SAFETY: the loader mapped the dynamic section, which is an array of tag and value.
        let entries =
            unsafe { slice::from_raw_parts(range.start as *const [u64; 2], range.len() / 16) };
        let dynamic = Self {
            library,
            entries,
            symbols: 0,
            strings: 0,
        };
        Some(Self {
            symbols: dynamic.address(tag::SYMTAB)?,
            strings: dynamic.address(tag::STRTAB)?,
            ..dynamic
        })
    }

    pub fn relocations(&self) -> impl Iterator<Item = Relocation<'a>> {
        const GLOB_DAT: u64 = 6;
        const JUMP_SLOT: u64 = 7;
        let tables = [(tag::RELA, tag::RELASZ), (tag::JMPREL, tag::PLTRELSZ)]
            .into_iter()
            .filter_map(|(table, size)| {
                let (table, size) = (self.address(table)?, self.value(size)?);
                // SAFETY: the loader has processed this array of offset, information and addend.
                Some(unsafe { slice::from_raw_parts(table as *const [u64; 3], size / 24) })
            });
        let wanted = tables
            .flatten()
            .filter(|entry| matches!(entry[1] & 0xffff_ffff, GLOB_DAT | JUMP_SLOT));
        wanted.map(|&[offset, information, _]| {
            let (symbol, name) = self.symbol((information >> 32) as usize);
            Relocation {
                address: self.library.bias.wrapping_add(offset as usize),
                name,
                is_import: symbol.st_shndx == 0,
            }
        })
    }

    /// The name and address of each function that the object exports, in every version.
    pub fn functions(&self) -> impl Iterator<Item = (&'a CStr, usize)> {
        const FUNCTION: u8 = 2;
        let symbols = (0..self.symbol_count().unwrap_or(0)).map(|index| self.symbol(index));
        let functions =
            symbols.filter(|(symbol, _)| symbol.st_shndx != 0 && symbol.st_info & 0xf == FUNCTION);
        functions.map(|(symbol, name)| {
            (
                name,
                self.library.bias.wrapping_add(symbol.st_value as usize),
            )
        })
    }

    /// Only a hash table tells it.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: each index below is one that the loader reads as it looks up a symbol.
        let word =
            |table: usize, index: usize| unsafe { *(table as *const u32).add(index) } as usize;
        if let Some(table) = self.address(tag::HASH) {
            return Some(word(table, 1));
        }
        let table = self.address(tag::GNU_HASH)?;
        let first_bucket = 4 + 2 * word(table, 2);
        let (chains, first_hashed) = (first_bucket + word(table, 0), word(table, 1));
        let last_chain = (first_bucket..chains)
            .map(|bucket| word(table, bucket))
            .max()
            .filter(|&start| start >= first_hashed)?;
        let last =
            (last_chain..).find(|symbol| word(table, chains + symbol - first_hashed) & 1 != 0)?;
        Some(last + 1)
    }

    fn symbol(&self, index: usize) -> (&'a libc::Elf64_Sym, &'a CStr) {
        // SAFETY: the index is from a relocation or a hash table, and the loader reads the same symbol and name.
        unsafe {
            let symbol = &*(self.symbols as *const libc::Elf64_Sym).add(index);
            (
                symbol,
                CStr::from_ptr((self.strings + symbol.st_name as usize) as *const _),
            )
        }
    }

    fn value(&self, tag: u64) -> Option<usize> {
        let mut entries = self.entries.iter().take_while(|entry| entry[0] != 0);
        entries
            .find(|entry| entry[0] == tag)
            .map(|entry| entry[1] as usize)
    }

    /// The loader has added the bias to these, unless the section is read-only.
    fn address(&self, tag: u64) -> Option<usize> {
        let (value, bias) = (self.value(tag)?, self.library.bias);
        Some(if value < bias { value + bias } else { value })
    }
}
