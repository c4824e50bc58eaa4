//! Memory that the driver provides, and the virtual memory API, which gives it addresses later.
//!
//! The runtime makes a buffer with no address, exports it as a file, opens that file on a render
//! node, and maps it there. A buffer lives while it has a handle of either kind, or a mapping.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::mapping::Mapping;
use super::{Allocation, Memory, Source, Space, pages};
use crate::config::Gpus;
use crate::os::{self, Errno};
use crate::topology::VRAM_BYTES;

/// Sets the handles of buffers apart from those of allocations, which are addresses.
const NO_ADDRESS: u64 = 1 << 63;

pub(super) struct Buffer {
    pub mapping: Mapping,
    /// In the memory file.
    pub offset: u64,
    len: u64,
    /// The count of its GPU's used bytes, if it is device memory.
    used: Option<Arc<AtomicU64>>,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(used) = &self.used {
            used.fetch_sub(self.len, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    /// By the driver's handle.
    without_address: BTreeMap<u64, Arc<Buffer>>,
    /// By the identity of the file.
    exported: BTreeMap<(u64, u64), Weak<Buffer>>,
    /// By the render node's handle.
    opened: BTreeMap<u32, Arc<Buffer>>,
    /// The handles of allocations that turned out to be mere reservations of addresses.
    reservations: BTreeSet<u64>,
}

impl Buffers {
    /// Says whether the driver's handle was one of these.
    pub fn free(&mut self, handle: u64) -> bool {
        self.without_address.remove(&handle).is_some() || self.reservations.remove(&handle)
    }
}

impl Space {
    /// `len` is in whole pages.
    pub(super) fn new_buffer(
        &mut self,
        file: &File,
        len: u64,
        source: Source,
    ) -> Result<Arc<Buffer>, Errno> {
        let used = match source {
            Source::Vram(gpu) => Some(&self.vram_used[gpu.index()]),
            _ => None,
        };
        if used.is_some_and(|used| len > VRAM_BYTES - used.load(Ordering::Relaxed)) {
            return Err(Errno::NO_MEMORY);
        }
        let offset = self.file_len;
        let mapping = Mapping::append(file, offset, len)?;
        self.file_len += len;
        used.inspect(|used| _ = used.fetch_add(len, Ordering::Relaxed));
        Ok(Arc::new(Buffer {
            mapping,
            offset,
            len,
            used: used.cloned(),
        }))
    }

    /// ROCm 6 reserves addresses by allocating host memory there, which it never maps to a GPU.
    /// A driver minds an overlap only between mappings.
    fn yield_reservation(&mut self, address: u64) {
        if let Some((&start, last)) = self.allocations.range(..=address).next_back()
            && address - start < last.len
            && (last.source, last.mapped) == (Source::User(start), Gpus::default())
        {
            self.allocations.remove(&start);
            self.buffers.reservations.insert(start);
        }
    }

    fn opened(&self, handle: u32) -> Result<&Arc<Buffer>, Errno> {
        self.buffers.opened.get(&handle).ok_or(Errno(libc::ENOENT))
    }
}

impl Memory {
    /// Returns the buffer's handle, and its offset in the file.
    pub fn create_buffer(&self, len: u64, source: Source) -> Result<(u64, u64), Errno> {
        let len = pages(0, len).ok_or(Errno::INVALID)?.end;
        if !matches!(source, Source::Vram(_) | Source::System) {
            return Err(Errno::INVALID);
        }
        let mut space = self.write();
        let buffer = space.new_buffer(&self.file, len, source)?;
        let (handle, offset) = (NO_ADDRESS | buffer.offset, buffer.offset);
        space.buffers.without_address.insert(handle, buffer);
        Ok((handle, offset))
    }

    /// A file that stands for the buffer, and has its size but not its bytes.
    pub fn export_buffer(&self, handle: u64) -> Result<File, Errno> {
        let mut space = self.write();
        let allocated = || space.allocations.get(&handle)?.backing.as_ref();
        let buffer = space.buffers.without_address.get(&handle);
        let buffer = buffer.or_else(allocated).ok_or(Errno::INVALID)?.clone();
        let file = os::memory_file(c"wavetap-gpu-buffer")?;
        file.set_len(buffer.len)?;
        let identity = os::file_identity(file.as_raw_fd()).ok_or_else(Errno::last)?;
        let exported = &mut space.buffers.exported;
        exported.retain(|_, buffer| buffer.strong_count() > 0);
        exported.insert(identity, Arc::downgrade(&buffer));
        Ok(file)
    }

    /// The render node's handle for the buffer that this process exported as `fd`.
    pub fn open_buffer(&self, fd: c_int) -> Option<u32> {
        let buffers = &mut self.write().buffers;
        let buffer = buffers.exported.get(&os::file_identity(fd)?)?.upgrade()?;
        let opened = &mut buffers.opened;
        let known = opened.iter().find(|(_, open)| Arc::ptr_eq(open, &buffer));
        // libdrm indexes an array by the handle, so it is the lowest that is free.
        let free = || (1..).find(|handle| !opened.contains_key(handle));
        let handle = known.map(|(&handle, _)| handle).or_else(free)?;
        opened.insert(handle, buffer);
        Some(handle)
    }

    /// Takes away the handle's mappings too.
    pub fn close_buffer(&self, handle: u32) -> Result<(), Errno> {
        let mut space = self.write();
        space.buffers.opened.remove(&handle).ok_or(Errno::INVALID)?;
        let is_its = |source| matches!(source, Source::Buffer { handle: of, .. } if of == handle);
        space.allocations.retain(|_, at| !is_its(at.source));
        space.frees += 1;
        Ok(())
    }

    /// The offset in the file at which the program can map the buffer.
    pub fn buffer_offset(&self, handle: u32) -> Result<u64, Errno> {
        Ok(self.read().opened(handle)?.offset)
    }

    /// Maps a part of a buffer for every GPU. libdrm cannot tell our render nodes apart, and uses
    /// the first for all, so a mapping is made once for each GPU and lasts until its last unmapping.
    pub fn map_buffer(
        &self,
        handle: u32,
        address: u64,
        skipped: u64,
        len: u64,
        writable: bool,
    ) -> Result<(), Errno> {
        let mut space = self.write();
        let buffer = space.opened(handle)?.clone();
        let part = pages(skipped, len).filter(|part| part.end <= buffer.len);
        let pages = part.and(pages(address, len)).ok_or(Errno::INVALID)?;
        let (host, len) = (buffer.mapping.address() + skipped, pages.end - address);
        if let Some(same) = space.allocations.get_mut(&address)
            && (same.host, same.len) == (host, len)
            && let Source::Buffer { times, .. } = &mut same.source
        {
            *times += 1;
            same.writable |= writable;
            return Ok(());
        }
        space.yield_reservation(address);
        space.check_free(&pages)?;
        space.shared.remove(pages);
        let allocation = Allocation {
            len,
            host,
            writable,
            source: Source::Buffer { handle, times: 1 },
            mapped: Gpus::ALL,
            backing: Some(buffer),
        };
        space.allocations.insert(address, allocation);
        Ok(())
    }

    pub fn unmap_buffer(&self, address: u64) -> Result<(), Errno> {
        let mut space = self.write();
        match space.allocations.get_mut(&address).map(|at| &mut at.source) {
            Some(Source::Buffer { times: 1, .. }) => {
                space.allocations.remove(&address);
                space.frees += 1;
            }
            Some(Source::Buffer { times, .. }) => *times -= 1,
            _ => return Err(Errno(libc::ENOENT)),
        }
        Ok(())
    }
}
