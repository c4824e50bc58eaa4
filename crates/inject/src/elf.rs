//! ELF objects as they lie in a target's memory. No file is opened, and every loop is bounded.

use std::ops::Range;

use zerocopy::{FromBytes, IntoBytes};

use crate::procfs::{Maps, Memory};

const DT_NULL: u64 = 0;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_SONAME: u64 = 14;
pub const DT_DEBUG: u64 = 21;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const DT_VERDEF: u64 = 0x6fff_fffc;
#[rustfmt::skip]
const USED_TAGS: [u64; 8] = [
    DT_HASH, DT_STRTAB, DT_SYMTAB, DT_SONAME, DT_DEBUG, DT_GNU_HASH, DT_VERSYM, DT_VERDEF,
];
const STT_GNU_IFUNC: u8 = 10;
const VERSYM_HIDDEN: u16 = 0x8000;
const NT_GNU_BUILD_ID: u32 = 3;

const MAX_SEGMENTS: u64 = 256;
const MAX_DYNAMIC_ENTRIES: u64 = 4096;
/// The longest hash chain or list of versions that is followed.
const MAX_CHAIN: u64 = 512;
const MAX_NOTE_BYTES: u64 = 4096;

/// `Elf64_Phdr`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    physical_address: u64,
    file_size: u64,
    pub size: u64,
    align: u64,
}

impl Segment {
    pub fn table(memory: &Memory, address: u64, count: u64) -> Option<Vec<Self>> {
        let indices = 0..count.min(MAX_SEGMENTS);
        indices.map(|i| memory.element(address, i)).collect()
    }

    /// The table that the ELF header at `header` points to.
    pub fn after_header(memory: &Memory, header: u64) -> Option<Vec<Self>> {
        let words: [u64; 8] = memory.read(header)?;
        if !words.as_bytes().starts_with(b"\x7fELF") {
            return None;
        }
        let (offset, count) = (words[4], words[7] & 0xffff);
        Self::table(memory, header.checked_add(offset)?, count)
    }

    pub fn range(&self, bias: u64) -> Range<u64> {
        let start = bias.wrapping_add(self.address);
        start..start.saturating_add(self.size)
    }
}

/// `Elf64_Sym`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: u64,
    size: u64,
}

/// A loaded object, known by its dynamic section.
pub struct Object<'m> {
    memory: &'m Memory,
    pub bias: u64,
    dynamic: u64,
    entries: Vec<[u64; 2]>,
}

impl<'m> Object<'m> {
    pub fn read(memory: &'m Memory, bias: u64, dynamic: u64) -> Option<Self> {
        let mut entries: Vec<[u64; 2]> = Vec::new();
        let mut next = 0;
        while next < MAX_DYNAMIC_ENTRIES {
            // A batch can run off the end of the mapping.
            let batch = match memory.read::<[[u64; 2]; 32]>(dynamic.checked_add(next * 16)?) {
                Some(batch) => batch.to_vec(),
                None => vec![memory.element(dynamic, next)?],
            };
            next += batch.len() as u64;
            for entry @ [tag, _] in batch {
                if tag == DT_NULL {
                    return Some(Self {
                        memory,
                        bias,
                        dynamic,
                        entries,
                    });
                }
                if USED_TAGS.contains(&tag) && entries.iter().all(|known| known[0] != tag) {
                    entries.push(entry);
                }
            }
        }
        None
    }

    pub fn value(&self, tag: u64) -> Option<u64> {
        Some(self.entries.iter().find(|entry| entry[0] == tag)?[1])
    }

    /// glibc relocates most entries in place, but not all, and musl and the vDSO none.
    fn table(&self, tag: u64) -> Option<u64> {
        let value = self.value(tag)?;
        if value < self.bias {
            value.checked_add(self.bias)
        } else {
            Some(value)
        }
    }

    fn string(&self, offset: u64) -> Option<Vec<u8>> {
        let address = self.table(DT_STRTAB)?.checked_add(offset)?;
        self.memory.string(address)
    }

    pub fn soname(&self) -> Option<Vec<u8>> {
        self.string(self.value(DT_SONAME)?)
    }

    /// The address of the default version of a symbol that this object defines.
    pub fn symbol(&self, name: &[u8]) -> Option<u64> {
        match self.table(DT_GNU_HASH) {
            Some(table) => self.search_gnu_hash(table, name),
            None => self.search_sysv_hash(self.table(DT_HASH)?, name),
        }
    }

    fn search_gnu_hash(&self, table: u64, name: &[u8]) -> Option<u64> {
        let hash = object::elf::gnu_hash(name);
        let word = |index: u64| self.memory.element::<u32>(table, index);
        let [buckets, first, bloom, _] = self.memory.read::<[u32; 4]>(table)?.map(u64::from);
        let bucket_base = 4 + 2 * bloom;
        let start = u64::from(word(bucket_base + u64::from(hash).checked_rem(buckets)?)?);
        for index in start..start + MAX_CHAIN {
            let link = word(bucket_base + buckets + index.checked_sub(first)?)?;
            if link | 1 == hash | 1
                && let Some(address) = self.definition(index, name)
            {
                return Some(address);
            }
            if link & 1 == 1 {
                break;
            }
        }
        None
    }

    fn search_sysv_hash(&self, table: u64, name: &[u8]) -> Option<u64> {
        let word = |index: u64| self.memory.element::<u32>(table, index).map(u64::from);
        let buckets = word(0)?;
        let first = word(2 + u64::from(object::elf::hash(name)).checked_rem(buckets)?);
        std::iter::successors(first, |index| word(2 + buckets + index))
            .take_while(|&index| index != 0)
            .take(MAX_CHAIN as usize)
            .find_map(|index| self.definition(index, name))
    }

    fn definition(&self, index: u64, name: &[u8]) -> Option<u64> {
        let symbol: Symbol = self.memory.element(self.table(DT_SYMTAB)?, index)?;
        let version = match self.table(DT_VERSYM) {
            Some(table) => self.memory.element::<u16>(table, index)?,
            None => 0,
        };
        // An indirect function's address is that of its resolver.
        let usable = symbol.section != 0
            && symbol.info & 0xf != STT_GNU_IFUNC
            && version & VERSYM_HIDDEN == 0
            && self.string(symbol.name.into())? == name;
        usable.then(|| self.bias.wrapping_add(symbol.value))
    }

    /// The names of the symbol versions that this object defines.
    pub fn versions(&self) -> Vec<String> {
        // The last two words of an `Elf64_Verdef` are the offsets of its name record and successor.
        let follow = |at: u64, word| match self.memory.element::<u32>(at, word)? {
            0 => None,
            offset => at.checked_add(offset.into()),
        };
        std::iter::successors(self.table(DT_VERDEF), |&at| follow(at, 4))
            .take(MAX_CHAIN as usize)
            .filter_map(|at| self.string(self.memory.read::<u32>(follow(at, 3)?)?.into()))
            .map(|name| String::from_utf8_lossy(&name).into_owned())
            .collect()
    }

    /// The program headers. A header counts only if it leads back to this dynamic section, so
    /// another mapping of the same file cannot mislead.
    pub fn segments(&self, maps: &Maps) -> Option<Vec<Segment>> {
        let from_header = |header: u64| {
            let table = Segment::after_header(self.memory, header)?;
            let dynamic = table.iter().find(|it| it.kind == libc::PT_DYNAMIC)?;
            (dynamic.range(self.bias).start == self.dynamic).then_some(table)
        };
        // An object linked at a fixed address does not begin at its bias.
        from_header(self.bias).or_else(|| {
            let inode = maps.at(self.dynamic)?.inode;
            maps.down_from(self.dynamic)
                .filter(|map| map.inode == inode && map.offset == 0)
                .take(4)
                .find_map(|map| from_header(map.range.start))
        })
    }

    /// From the start of the first loaded segment to the end of the last.
    pub fn extent(&self, maps: &Maps) -> Option<Range<u64>> {
        let segments = self.segments(maps)?;
        let loads = segments.iter().filter(|it| it.kind == libc::PT_LOAD);
        loads
            .map(|load| load.range(self.bias))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    pub fn build_id(&self, maps: &Maps) -> Option<Vec<u8>> {
        let segments = self.segments(maps)?;
        let mut notes = segments.iter().filter(|it| it.kind == libc::PT_NOTE);
        notes.find_map(|segment| {
            let start = segment.range(self.bias).start;
            let bytes = self.memory.bytes(start, segment.size.min(MAX_NOTE_BYTES))?;
            find_build_id(&bytes, if segment.align == 8 { 8 } else { 4 }).map(Vec::from)
        })
    }
}

fn find_build_id(mut notes: &[u8], align: usize) -> Option<&[u8]> {
    loop {
        let ([name_size, size, kind], _) = <[u32; 3]>::read_from_prefix(notes).ok()?;
        let name_end = 12 + name_size as usize;
        let start = name_end.next_multiple_of(align);
        let end = start + size as usize;
        if kind == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
            return notes.get(start..end);
        }
        notes = notes.get(end.next_multiple_of(align)..)?;
    }
}
