//! The GPUs' address space.
//!
//! The runtime picks every address, and the driver records what stands behind it. A GPU touches
//! memory only through a [`View`], and each change waits for the open views to close. So once a
//! free has returned, a kernel that still runs gets a GPU fault, and the host does not crash.

mod buffers;
mod mapping;
mod shared;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use buffers::{Buffer, Buffers};
use mapping::Mapping;
pub use shared::Attributes;
use shared::SharedPages;
pub use view::{Stray, View};

use crate::config::{Config, Gpu, Gpus, MAX_GPUS};
use crate::driver::lock;
use crate::os::{self, Errno};
use crate::topology::VRAM_BYTES;

const PAGE: u64 = 4096;
pub const DOORBELLS_PER_GPU: usize = 1024;
const DOORBELL_BYTES: u64 = 8 * DOORBELLS_PER_GPU as u64;

pub struct Memory {
    /// Holds each GPU's doorbells, then every allocation ever made. Freed parts are holes.
    file: File,
    /// By GPU.
    doorbells: Vec<Mapping>,
    space: RwLock<Space>,
    /// Held while waiting to change `space`, so that a busy GPU cannot keep a writer out.
    turnstile: Mutex<()>,
}

/// Where an allocation's bytes come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Vram(Gpu),
    /// Host memory that the driver provides.
    System,
    /// The program's own memory at this address.
    User(u64),
    Doorbells(Gpu),
    /// A part of the buffer with this handle on the render node, mapped so many times.
    Buffer {
        handle: u32,
        times: u32,
    },
}

#[derive(Default)]
struct Space {
    /// By GPU address, which is also the handle.
    allocations: BTreeMap<u64, Allocation>,
    /// The host addresses of the allocations that give the program's pages a second address.
    aliases: BTreeMap<u64, Range<u64>>,
    shared: SharedPages,
    buffers: Buffers,
    file_len: u64,
    vram_used: [Arc<AtomicU64>; MAX_GPUS as usize],
    /// The sizes that the program asked for, by the address of the allocation. Only in strict mode.
    exact_sizes: BTreeMap<u64, u64>,
    /// The allocations from which kernels have been started.
    with_code: Mutex<BTreeSet<u64>>,
    /// How often memory that may have held code has been freed.
    frees: u64,
}

struct Allocation {
    len: u64,
    host: u64,
    writable: bool,
    source: Source,
    mapped: Gpus,
    backing: Option<Arc<Buffer>>,
}

impl Memory {
    pub fn new(config: &Config) -> Result<Memory, Errno> {
        let file = os::memory_file(c"wavetap-gpu")?;
        let doorbells = config
            .gpus()
            .map(|gpu| Mapping::append(&file, doorbell_offset(gpu), DOORBELL_BYTES));
        let doorbells = doorbells.collect::<Result<_, _>>()?;
        let file_len = file.metadata()?.len();
        Ok(Memory {
            doorbells,
            file,
            space: RwLock::new(Space {
                file_len,
                ..Space::default()
            }),
            turnstile: Mutex::new(()),
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// A queue's doorbell, and its offset in the file.
    pub fn doorbell(&self, gpu: Gpu, slot: usize) -> (&AtomicU64, u64) {
        let doorbell = &self.doorbells[gpu.index()].words()[slot];
        (doorbell, doorbell_offset(gpu) + 8 * slot as u64)
    }

    pub fn view(&self, gpu: Gpu) -> View<'_> {
        View::new(self.read(), gpu)
    }

    /// Returns once every view that was open has closed.
    pub fn wait_for_views(&self) {
        drop(self.write());
    }

    /// Returns the offset in the file at which the program can map the allocation.
    pub fn allocate(
        &self,
        address: u64,
        len: u64,
        source: Source,
        writable: bool,
    ) -> Result<u64, Errno> {
        let pages = pages(address, len).ok_or(Errno::INVALID)?;
        let len = pages.end - pages.start;
        let mut space = self.write();
        space.check_free(&pages)?;
        let (host, offset, backing) = match source {
            Source::User(host) if os::is_mapped(host, len) => (host, host, None),
            Source::User(_) => return Err(Errno(libc::EFAULT)),
            Source::Doorbells(_) if len != DOORBELL_BYTES => return Err(Errno::INVALID),
            Source::Doorbells(gpu) => (
                self.doorbells[gpu.index()].address(),
                doorbell_offset(gpu),
                None,
            ),
            Source::Vram(_) | Source::System => {
                let buffer = space.new_buffer(&self.file, len, source)?;
                (buffer.mapping.address(), buffer.offset, Some(buffer))
            }
            Source::Buffer { .. } => return Err(Errno::INVALID),
        };
        if source == Source::User(host) && host != address {
            space.aliases.insert(address, host..host + len);
        }
        space.shared.remove(pages);
        let allocation = Allocation {
            len,
            host,
            writable,
            source,
            mapped: Gpus::default(),
            backing,
        };
        space.allocations.insert(address, allocation);
        Ok(offset)
    }

    pub fn free(&self, handle: u64) -> Result<(), Errno> {
        let mut space = self.write();
        if space.buffers.free(handle) {
            return Ok(());
        }
        space.allocations.remove(&handle).ok_or(Errno::INVALID)?;
        space.aliases.remove(&handle);
        space.exact_sizes.remove(&handle);
        let held_code = lock(&space.with_code).remove(&handle);
        space.frees += u64::from(held_code);
        Ok(())
    }

    /// Keeps kernels to the first `len` bytes of the allocation at `address`, if it is one of just
    /// enough pages. A larger one is a block that the runtime shares out.
    pub fn trim(&self, address: u64, len: u64) {
        let mut space = self.write();
        if (space.allocations.get(&address))
            .is_some_and(|allocation| allocation.len == len.next_multiple_of(PAGE))
        {
            space.exact_sizes.insert(address, len);
        }
    }

    /// Lets GPUs reach an allocation, or stops them.
    pub fn set_mapped(&self, address: u64, gpus: &[Gpu], mapped: bool) -> Result<(), Errno> {
        let mut space = self.write();
        let allocation = space.allocations.get_mut(&address).ok_or(Errno::INVALID)?;
        gpus.iter()
            .for_each(|&gpu| allocation.mapped.set(gpu, mapped));
        Ok(())
    }

    pub fn free_vram(&self, gpu: Gpu) -> u64 {
        VRAM_BYTES - self.read().vram_used[gpu.index()].load(Ordering::Relaxed)
    }

    /// Changes how the GPUs share some of the program's own pages.
    pub fn share_host_pages(
        &self,
        address: u64,
        len: u64,
        change: impl Fn(&mut Attributes),
    ) -> Result<(), Errno> {
        let pages = host_pages(address, len)?;
        self.write().shared.update(pages, change);
        Ok(())
    }

    /// The attributes that the pages have in common.
    pub fn host_page_attributes(&self, address: u64, len: u64) -> Result<Attributes, Errno> {
        Ok(self.read().shared.common(host_pages(address, len)?))
    }

    /// The program is about to unmap these pages. If a GPU can reach them, the result keeps the
    /// GPUs away from all memory until it is dropped.
    pub fn forget_host_pages(&self, address: u64, len: u64) -> Option<impl Sized> {
        let pages = pages(address, len).filter(|pages| self.read().reaches(pages))?;
        let mut space = self.write();
        space.shared.remove(pages);
        Some(space)
    }

    fn read(&self) -> RwLockReadGuard<'_, Space> {
        let _turn = lock(&self.turnstile);
        self.space.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Space> {
        let _turn = lock(&self.turnstile);
        self.space.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Space {
    fn check_free(&self, pages: &Range<u64>) -> Result<(), Errno> {
        match self.allocations.range(..pages.end).next_back() {
            Some((start, last)) if start + last.len > pages.start => Err(Errno(libc::EADDRINUSE)),
            _ => Ok(()),
        }
    }

    /// Whether a GPU may reach any of these pages, which the program itself manages.
    fn reaches(&self, pages: &Range<u64>) -> bool {
        let overlaps = |host: &Range<u64>| host.start < pages.end && pages.start < host.end;
        self.shared.overlaps(pages) || self.aliases.values().any(overlaps)
    }
}

/// ROCm 5.2 takes the low 32 bits of a doorbell's offset for its place among the GPU's doorbells.
fn doorbell_offset(gpu: Gpu) -> u64 {
    (gpu.index() as u64) << 32
}

/// The pages that hold `len` bytes, from the start of a page.
fn pages(address: u64, len: u64) -> Option<Range<u64>> {
    let end = address.checked_add(len)?.checked_next_multiple_of(PAGE)?;
    (len > 0 && address.is_multiple_of(PAGE)).then_some(address..end)
}

fn host_pages(address: u64, len: u64) -> Result<Range<u64>, Errno> {
    let pages = pages(address, len).ok_or(Errno::INVALID)?;
    os::is_mapped(address, len)
        .then_some(pages)
        .ok_or(Errno(libc::EFAULT))
}
