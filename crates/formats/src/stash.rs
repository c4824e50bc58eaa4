//! Keeps bytes on disk until their turn comes.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes};

const BUFFER_BYTES: usize = 1 << 20;
/// Neighbours are often wanted next.
const WINDOW_BYTES: u64 = 4096;

/// Its file has no name, and is made only if the bytes outgrow the buffer.
pub struct Stash<'a> {
    folder: &'a Path,
    file: Option<File>,
    written: u64,
    buffer: Vec<u8>,
    /// The part of the file that was read last, with its offset.
    window: RefCell<(u64, Vec<u8>)>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ticket {
    pub offset: u64,
    length: u64,
}

impl<'a> Stash<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            file: None,
            written: 0,
            buffer: Vec::new(),
            window: RefCell::default(),
        }
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<Ticket> {
        let offset = self.written + self.buffer.len() as u64;
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(self.folder)?),
            };
            file.write_all(&self.buffer)?;
            self.written += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(Ticket {
            offset,
            length: bytes.len() as u64,
        })
    }

    pub fn get(&self, ticket: Ticket) -> io::Result<Vec<u8>> {
        let length = ticket.length as usize;
        match &self.file {
            Some(file) if ticket.offset < self.written => {
                let (start, bytes) = &mut *self.window.borrow_mut();
                if ticket.offset < *start
                    || ticket.offset + ticket.length > *start + bytes.len() as u64
                {
                    let size = ticket
                        .length
                        .max(WINDOW_BYTES)
                        .min(self.written - ticket.offset);
                    *start = ticket.offset;
                    bytes.resize(size as usize, 0);
                    file.read_exact_at(bytes, *start)?;
                }
                Ok(bytes[(ticket.offset - *start) as usize..][..length].to_vec())
            }
            _ => Ok(self.buffer[(ticket.offset - self.written) as usize..][..length].to_vec()),
        }
    }
}
