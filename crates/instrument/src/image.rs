//! The ELF files that hold twins.
//!
//! A twins' segment is their code, room for instruction prefetch, and then their descriptors. The
//! runtime's loader copies each `PT_LOAD` into one allocation, which ends with the last of them.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use wavetap_isa::{CodeObject, KernelDescriptor};

use crate::emit::{Built, ENTRY_ALIGNMENT, NOP};
use crate::manifest::{Manifest, Twin};
use crate::rewriter::Separate;

/// Where a separate code object's segment of twins starts, after its headers and its symbol.
pub const SEPARATE_START: u64 = 512;

const TEXT: &str = ".wavetap.text";
const DESCRIPTORS: &str = ".wavetap.descriptors";
const MANIFEST: &str = ".wavetap.manifest";

const PAGE: u64 = 4096;
const PREFETCH_BYTES: usize = 1024;
const MAX_ADDRESS: u64 = 1 << 40;

// The sizes of ELF's structures, and the places of the file header's fields.
const FILE_HEADER: usize = 64;
const PROGRAM_HEADER: usize = 56;
const SECTION_HEADER: usize = 64;
const SYMBOL: usize = 24;
const E_ENTRY: usize = 24;
const E_PHOFF: usize = 32;
const E_SHOFF: usize = 40;
const E_PHNUM: usize = 56;
const E_SHNUM: usize = 60;
const E_SHSTRNDX: usize = 62;

const PT_LOAD: u64 = 1;
const PT_GNU_STACK: u64 = 0x6474_e551;
const SHT_PROGBITS: u64 = 1;
const SHT_SYMTAB: u64 = 2;
const SHT_STRTAB: u64 = 3;
const SHT_NOTE: u64 = 7;
const SHT_DYNSYM: u64 = 11;
const SHF_ALLOC: u64 = 2;
const SHF_EXECINSTR: u64 = 4;

pub struct Segment {
    address: u64,
    bytes: Vec<u8>,
    code_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Section {
    kind: u64,
    flags: u64,
    address: u64,
    offset: u64,
    size: u64,
    alignment: u64,
    /// For a table of symbols, that of their names.
    names: Option<u64>,
}

/// Section headers, and the names that they refer to.
struct Sections {
    headers: Vec<u8>,
    names: Vec<u8>,
}

pub fn is_instrumented(bytes: &[u8]) -> bool {
    ElfFile64::<LittleEndian>::parse(bytes).is_ok_and(|file| file.section_by_name(TEXT).is_some())
}

pub fn manifest(bytes: &[u8]) -> Option<&[u8]> {
    ElfFile64::<LittleEndian>::parse(bytes)
        .ok()?
        .section_by_name(MANIFEST)?
        .data()
        .ok()
}

pub fn appended_start(object: &CodeObject) -> Result<u64, &'static str> {
    let end = object
        .segments
        .iter()
        .map(|segment| segment.address + segment.size)
        .max();
    let end = end
        .filter(|end| *end < MAX_ADDRESS)
        .ok_or("its segments are missing or too large")?;
    Ok(end.next_multiple_of(PAGE))
}

impl Segment {
    /// The twins were built for consecutive addresses from `address` on. `None` if they span 2 GiB.
    pub fn new(address: u64, built: Vec<Built>) -> Option<(Segment, Vec<Twin>)> {
        let mut bytes: Vec<u8> = built
            .iter()
            .map(|built| &built.code[..])
            .collect::<Vec<_>>()
            .concat();
        bytes.extend(NOP.to_le_bytes().repeat(PREFETCH_BYTES / 4));
        let (code_bytes, mut twins) = (bytes.len() as u64, Vec::new());
        for built in built {
            let (twin, descriptor) = built.place_descriptor(address + bytes.len() as u64)?;
            bytes.extend(descriptor);
            twins.push(twin);
        }
        Some((
            Segment {
                address,
                bytes,
                code_bytes,
            },
            twins,
        ))
    }

    fn add_sections(&self, sections: &mut Sections, offset: u64) {
        let code = Section {
            kind: SHT_PROGBITS,
            flags: SHF_ALLOC | SHF_EXECINSTR,
            address: self.address,
            offset,
            size: self.code_bytes,
            alignment: ENTRY_ALIGNMENT as u64,
            names: None,
        };
        sections.add(TEXT, code);
        let descriptors = Section {
            flags: SHF_ALLOC,
            address: self.address + self.code_bytes,
            offset: offset + self.code_bytes,
            size: self.bytes.len() as u64 - self.code_bytes,
            alignment: KernelDescriptor::SIZE as u64,
            ..code
        };
        sections.add(DESCRIPTORS, descriptors);
    }
}

/// The least that the loader takes, for the same GPU and version as `guest`.
///
/// It reads either table of symbols, depending on its release and environment, and looks for notes.
pub fn separate(guest: &[u8], segment: &Segment) -> Vec<u8> {
    // The numbers of the sections that others refer to.
    let (names, descriptors) = (3, 5);
    let size = SEPARATE_START + segment.bytes.len() as u64;
    let mut file = guest[..FILE_HEADER].to_vec();
    file.extend(load_header(0, 0, size));
    let mut sections = Sections {
        headers: vec![0; SECTION_HEADER],
        names: vec![0],
    };

    let note = [fields(&[(8, 4), (0, 4), (1, 4)]), b"wavetap\0".to_vec()].concat();
    let (global_object, protected) = (0x11, 3);
    let address = segment.address + segment.code_bytes;
    let symbol = fields(&[
        (1, 4),
        (global_object, 1),
        (protected, 1),
        (descriptors, 2),
        (address, 8),
        (KernelDescriptor::SIZE as u64, 8),
    ]);
    let symbols = [vec![0; SYMBOL], symbol].concat();
    let name = format!("\0{}\0", Separate::SYMBOL).into_bytes();
    for (title, kind, content) in [
        (".note", SHT_NOTE, &note),
        (".dynsym", SHT_DYNSYM, &symbols),
        (".dynstr", SHT_STRTAB, &name),
    ] {
        let section = append(&mut file, kind, content);
        let names = (kind == SHT_DYNSYM).then_some(names);
        sections.add(
            title,
            Section {
                flags: SHF_ALLOC,
                address: section.offset,
                names,
                ..section
            },
        );
    }
    file.resize(SEPARATE_START as usize, 0);
    file.extend(&segment.bytes);
    segment.add_sections(&mut sections, SEPARATE_START);
    sections.add(
        ".symtab",
        Section {
            names: Some(names),
            ..append(&mut file, SHT_SYMTAB, &symbols)
        },
    );
    sections.add(
        ".shstrtab",
        Section {
            kind: SHT_STRTAB,
            ..Section::default()
        },
    );

    let last = sections.headers.len() / SECTION_HEADER - 1;
    set(&mut file, E_ENTRY, 8, 0);
    set(&mut file, E_PHOFF, 8, FILE_HEADER as u64);
    set(&mut file, E_PHNUM, 2, 1);
    sections.finish(&mut file, last);
    file
}

/// The guest's file with the segment in the header slot of `PT_GNU_STACK`, which means nothing to a GPU.
pub fn appended(
    guest: &[u8],
    segment: &Segment,
    manifest: &Manifest,
) -> Result<Vec<u8>, &'static str> {
    const DAMAGED: &str = "its headers are damaged";
    let part = |offset: u64, size: u64| guest.get(offset as usize..)?.get(..size as usize);
    let table = |offset, count, size| {
        part(get(guest, offset, 8), get(guest, count, 2) * size as u64).ok_or(DAMAGED)
    };
    let names_index = get(guest, E_SHSTRNDX, 2) as usize;
    let headers = table(E_SHOFF, E_SHNUM, SECTION_HEADER)?;
    let names = headers
        .chunks(SECTION_HEADER)
        .nth(names_index)
        .ok_or(DAMAGED)?;
    let names = part(get(names, 24, 8), get(names, 32, 8)).ok_or(DAMAGED)?;
    if headers.len() / SECTION_HEADER > 0xfe00 {
        return Err("it has too many sections");
    }
    let mut sections = Sections {
        headers: headers.to_vec(),
        names: names.to_vec(),
    };

    let mut file = guest.to_vec();
    let offset = (file.len() as u64).next_multiple_of(PAGE);
    file.resize(offset as usize, 0);
    file.extend(&segment.bytes);
    segment.add_sections(&mut sections, offset);
    let manifest = serde_json::to_vec(manifest).map_err(|_| "its manifest is not JSON")?;
    sections.add(MANIFEST, append(&mut file, SHT_PROGBITS, &manifest));

    let mut programs =
        Vec::from_iter(table(E_PHOFF, E_PHNUM, PROGRAM_HEADER)?.chunks(PROGRAM_HEADER));
    let stack = programs
        .iter()
        .position(|header| get(header, 0, 4) == PT_GNU_STACK);
    programs.remove(stack.ok_or("it has no PT_GNU_STACK header to give up")?);
    let last_load = programs
        .iter()
        .rposition(|header| get(header, 0, 4) == PT_LOAD);
    let added = load_header(offset, segment.address, segment.bytes.len() as u64);
    programs.insert(last_load.ok_or(DAMAGED)? + 1, &added);
    let programs = programs.concat();
    file[get(guest, E_PHOFF, 8) as usize..][..programs.len()].copy_from_slice(&programs);
    sections.finish(&mut file, names_index);
    Ok(file)
}

impl Sections {
    fn add(&mut self, name: &str, section: Section) {
        let Section {
            kind,
            flags,
            address,
            offset,
            size,
            alignment,
            names,
        } = section;
        // A table of symbols says where its global ones start, and how long each is.
        let (link, first_global, entry) =
            names.map_or((0, 0, 0), |names| (names, 1, SYMBOL as u64));
        let start = self.names.len() as u64;
        self.headers.extend(fields(&[
            (start, 4),
            (kind, 4),
            (flags, 8),
            (address, 8),
            (offset, 8),
            (size, 8),
        ]));
        self.headers.extend(fields(&[
            (link, 4),
            (first_global, 4),
            (alignment, 8),
            (entry, 8),
        ]));
        self.names.extend(name.bytes().chain([0]));
    }

    /// The headers come last, since the loader takes their end for the file's.
    fn finish(mut self, file: &mut Vec<u8>, names_index: usize) {
        let names = append(file, SHT_STRTAB, &self.names);
        set(
            &mut self.headers,
            names_index * SECTION_HEADER + 24,
            8,
            names.offset,
        );
        set(
            &mut self.headers,
            names_index * SECTION_HEADER + 32,
            8,
            names.size,
        );
        let headers = append(file, 0, &self.headers);
        set(file, E_SHOFF, 8, headers.offset);
        set(file, E_SHNUM, 2, headers.size / SECTION_HEADER as u64);
        set(file, E_SHSTRNDX, 2, names_index as u64);
    }
}

fn append(file: &mut Vec<u8>, kind: u64, content: &[u8]) -> Section {
    file.resize(file.len().next_multiple_of(8), 0);
    let offset = file.len() as u64;
    file.extend(content);
    let alignment = if matches!(kind, SHT_SYMTAB | SHT_DYNSYM) {
        8
    } else {
        4
    };
    Section {
        kind,
        offset,
        size: content.len() as u64,
        alignment,
        ..Section::default()
    }
}

fn load_header(offset: u64, address: u64, size: u64) -> Vec<u8> {
    let read_and_execute = 5;
    fields(&[
        (PT_LOAD, 4),
        (read_and_execute, 4),
        (offset, 8),
        (address, 8),
        (address, 8),
        (size, 8),
        (size, 8),
        (PAGE, 8),
    ])
}

/// Each value in so many bytes.
fn fields(values: &[(u64, usize)]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|(value, width)| value.to_le_bytes().into_iter().take(*width))
        .collect()
}

fn get(bytes: &[u8], offset: usize, width: usize) -> u64 {
    (bytes[offset..][..width].iter().rev()).fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn set(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
}
