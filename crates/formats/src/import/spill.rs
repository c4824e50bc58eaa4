//! The parts of events whose size varies, kept in a temporary file while the events are sorted.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use prost::encoding::{decode_varint, encode_varint};

const PAGE_BYTES: usize = 8 << 10;
/// Sorted events read the file along a few fronts, one for each kind, which stay in the cache.
const CACHED_PAGES: usize = 256;

/// Appends entries, and gives each back by its offset. Later entries have greater offsets.
pub struct Spill<'a> {
    folder: &'a Path,
    file: Option<File>,
    /// The bytes in `file`: whole pages. The rest are in `tail`.
    written: u64,
    tail: Vec<u8>,
    cache: Vec<(u64, Vec<u8>)>,
    entry: Vec<u8>,
}

impl<'a> Spill<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            file: None,
            written: 0,
            tail: Vec::new(),
            cache: vec![(u64::MAX, Vec::new()); CACHED_PAGES],
            entry: Vec::new(),
        }
    }

    pub fn put(&mut self, numbers: &[u64], text: &str) -> io::Result<u64> {
        let offset = self.written + self.tail.len() as u64;
        self.entry.clear();
        for &number in [numbers.len() as u64].iter().chain(numbers) {
            encode_varint(number, &mut self.entry);
        }
        self.entry.extend_from_slice(text.as_bytes());
        self.tail.extend((self.entry.len() as u32).to_le_bytes());
        self.tail.extend_from_slice(&self.entry);
        if self.tail.len() >= CACHED_PAGES * PAGE_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(self.folder)?),
            };
            let whole = self.tail.len() / PAGE_BYTES * PAGE_BYTES;
            file.write_all(self.tail.drain(..whole).as_slice())?;
            self.written += whole as u64;
        }
        Ok(offset)
    }

    pub fn get(&mut self, offset: u64) -> io::Result<(Vec<u64>, String)> {
        self.load(offset, 4)?;
        let length = self.entry.first_chunk().copied().unwrap_or_default();
        self.load(offset + 4, u32::from_le_bytes(length) as usize)?;
        let mut rest = &self.entry[..];
        let count = decode_varint(&mut rest)?;
        let numbers = (0..count).map(|_| decode_varint(&mut rest));
        let numbers = numbers.collect::<Result<_, _>>()?;
        Ok((numbers, String::from_utf8_lossy(rest).into_owned()))
    }

    fn load(&mut self, offset: u64, length: usize) -> io::Result<()> {
        self.entry.clear();
        while self.entry.len() < length {
            let at = offset + self.entry.len() as u64;
            let bytes = match &self.file {
                Some(file) if at < self.written => {
                    let number = at / PAGE_BYTES as u64;
                    let (held, page) = &mut self.cache[number as usize % CACHED_PAGES];
                    if *held != number {
                        page.resize(PAGE_BYTES, 0);
                        file.read_exact_at(page, number * PAGE_BYTES as u64)?;
                        *held = number;
                    }
                    &page[at as usize % PAGE_BYTES..]
                }
                _ => &self.tail[(at - self.written) as usize..],
            };
            let wanted = bytes.len().min(length - self.entry.len());
            self.entry.extend_from_slice(&bytes[..wanted]);
        }
        Ok(())
    }
}
