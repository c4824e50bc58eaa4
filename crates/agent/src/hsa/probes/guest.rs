//! Finds the file of a loaded code object.
//!
//! The loader keeps only the address at which it was given the file, and a program may have freed
//! that memory since. So all is read through `/proc`, where a bad address is an error, and is then
//! compared with the loader's own copy of the segments. That copy is also the last resort: it has
//! all but the line tables.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use wavetap_wire::probe::CODE_LIMIT;

use super::super::calls::{Calls, LoadedCode};

pub fn read(calls: Calls, code: &LoadedCode) -> Result<Vec<u8>, &'static str> {
    let (address, size) = code.storage;
    if size > CODE_LIMIT {
        return Err("their code object is larger than 512 MiB");
    }
    let memory = File::open("/proc/self/mem")
        .map_err(|_| "the process cannot open /proc/self/mem, through which its code is read")?;
    let loaded = |address: u64, size| {
        part(
            &memory,
            calls.host_address(address.wrapping_add_signed(code.delta))?,
            size,
        )
    };
    let is_loaded = |file: &Vec<u8>| {
        let same = |segment: &Segment| {
            loaded(segment.address, segment.size)
                .is_some_and(|copy| file.get(segment.range()) == Some(&copy))
        };
        segments(file).is_some_and(|all| {
            !all.is_empty() && all.iter().filter(|segment| !segment.is_writable).all(same)
        })
    };
    let from_segments = || {
        const HEADERS: u64 = 1024;
        let mut file = Vec::new();
        for segment in segments(&loaded(0, HEADERS.min(code.size))?)? {
            let range = Some(segment.range()).filter(|range| range.end as u64 <= size)?;
            file.resize(file.len().max(range.end), 0);
            file[range].copy_from_slice(&loaded(segment.address, segment.size)?);
        }
        // It has no sections.
        file.get_mut(60..62)?.fill(0);
        Some(file)
    };
    let from_file = || {
        let (path, offset) = file_of(&code.uri)?;
        part(&File::open(OsStr::from_bytes(&path)).ok()?, offset, size)
    };
    let found = part(&memory, address, size)
        .filter(is_loaded)
        .or_else(|| from_file().filter(is_loaded));
    found
        .or_else(from_segments)
        .ok_or("the program has freed or changed the code object that it loaded them from")
}

fn part(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(Some(size).filter(|&size| size <= CODE_LIMIT)? as usize)
        .ok()?;
    bytes.resize(size as usize, 0);
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

struct Segment {
    offset: u64,
    address: u64,
    size: u64,
    is_writable: bool,
}

impl Segment {
    fn range(&self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset.saturating_add(self.size) as usize
    }
}

/// Those of an ELF file that have bytes to load.
fn segments(elf: &[u8]) -> Option<Vec<Segment>> {
    const LOAD: u32 = 1;
    const WRITABLE: u32 = 2;
    let word = |bytes: &[u8], offset: usize| {
        Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
    };
    let (start, count) = (
        word(elf.strip_prefix(b"\x7fELF")?, 28)?,
        word(elf, 56)? as u16,
    );
    let mut segments = Vec::new();
    for header in elf
        .get(start as usize..)?
        .get(..56 * usize::from(count))?
        .chunks(56)
    {
        let (kind, size) = (word(header, 0)?, word(header, 32)?);
        if kind as u32 == LOAD && size > 0 {
            let is_writable = (kind >> 32) as u32 & WRITABLE != 0;
            segments.push(Segment {
                offset: word(header, 8)?,
                address: word(header, 16)?,
                size,
                is_writable,
            });
        }
    }
    Some(segments)
}

/// Takes `file://PATH#offset=N&size=N` apart.
fn file_of(uri: &[u8]) -> Option<(Vec<u8>, u64)> {
    let uri = str::from_utf8(uri)
        .ok()?
        .trim_end_matches('\0')
        .strip_prefix("file://")?;
    let (path, range) = uri.split_once("#offset=").unwrap_or((uri, "0"));
    let mut pieces = path.split('%');
    let mut path = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        path.push(u8::from_str_radix(digits, 16).ok()?);
        path.extend(rest.bytes());
    }
    Some((path, range.split('&').next()?.parse().ok()?))
}

#[test]
fn a_files_uri_gives_its_path_and_offset() {
    assert_eq!(
        file_of(b"file:///a%20b/c.so#offset=4096&size=9\0"),
        Some((b"/a b/c.so".to_vec(), 4096))
    );
    assert_eq!(
        file_of(b"file:///whole.co"),
        Some((b"/whole.co".to_vec(), 0))
    );
    assert_eq!(file_of(b"memory://7#offset=0x10&size=9"), None);
}
