//! The shared mapping and its layout.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::AtomicU64;

use crate::probe::Mailbox;
use crate::{Control, Ring, Running};

/// Rings in a channel. The file is sparse, so only those in use take memory.
pub const RINGS: usize = 1024;
/// Words in a ring: 1 MiB, or 32,768 calls.
pub const RING_WORDS: usize = 1 << 17;
/// The ring of the first thread to record, which in most programs is by far the busiest. It has
/// 8 MiB, which lasts a thread that calls flat out for longer than a scheduler keeps the recorder away.
pub const LARGE_RING: usize = 1;
const LARGE_RING_WORDS: usize = 1 << 20;
/// The ring for definitions and completions, which no thread owns.
pub const DEFINITIONS_RING: usize = 0;

/// A position on its own pair of cache lines, since processors fetch lines in pairs.
#[repr(C, align(128))]
struct Position(AtomicU64);

#[repr(C, align(4096))]
struct Words<const N: usize>([AtomicU64; N]);

/// Made only of atomic integers, so any bytes are valid and the other process may write at any time.
#[repr(C)]
struct Layout {
    control: Control,
    positions: [[Position; 2]; RINGS],
    running: [Running; RINGS],
    words: [Words<RING_WORDS>; RINGS],
    large: Words<LARGE_RING_WORDS>,
    mailbox: Mailbox,
}

const BYTES: usize = size_of::<Layout>();

/// One process's mapping of the memory that an agent and a recorder share.
pub struct Channel(*mut Layout);

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Channel {}
// SAFETY: all access to the mapping is atomic.
unsafe impl Sync for Channel {}

impl Channel {
    /// Sizes an empty memory file, seals it so that the other side cannot shrink it, and maps it.
    pub fn create(file: &File) -> io::Result<Self> {
        file.set_len(BYTES as u64)?;
        seal(file)?;
        Self::open(file)
    }

    /// Maps a file that [`Channel::create`] prepared. The file may then be closed.
    pub fn open(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() != BYTES as u64 {
            return Err(io::Error::other("the shared memory has the wrong size"));
        }
        Ok(Self(map(file, BYTES)?.cast()))
    }

    #[inline(always)]
    pub fn control(&self) -> &Control {
        &self.layout().control
    }

    /// # Panics
    /// If `index` is not below [`RINGS`].
    #[inline(always)]
    pub fn ring(&self, index: usize) -> Ring<'_> {
        let [head, tail] = &self.layout().positions[index];
        let words: &[AtomicU64] = match index {
            LARGE_RING => &self.layout().large.0,
            _ => &self.layout().words[index].0,
        };
        Ring::new(&head.0, &tail.0, words)
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.layout().mailbox
    }

    /// The calls in progress on the thread that has the ring of this index.
    pub fn running(&self, index: usize) -> &Running {
        &self.layout().running[index]
    }

    #[inline(always)]
    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is page-aligned, is as large as `Layout` and lasts as long as `self`.
        unsafe { &*self.0 }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.0.cast(), BYTES) };
    }
}

/// Fixes a memory file's size, so that the other side cannot cut a mapping short.
pub(crate) fn seal(file: &File) -> io::Result<()> {
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: this command takes an integer and touches no memory.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Maps the start of a memory file, for this process alone and not its children.
pub(crate) fn map(file: &File, bytes: usize) -> io::Result<*mut libc::c_void> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let base = unsafe {
        libc::mmap(
            ptr::null_mut(),
            bytes,
            access,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        )
    };
    if base == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // A core dump would fill in the whole sparse file.
    for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
        // SAFETY: the range is the mapping just made, and neither advice changes its contents.
        unsafe { libc::madvise(base, bytes, advice) };
    }
    Ok(base)
}
