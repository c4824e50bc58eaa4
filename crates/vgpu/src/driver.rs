//! All that the driver knows about one process.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock;
use crate::config::Config;
use crate::engine::Engines;
use crate::events::Events;
use crate::memory::Memory;
use crate::os::{self, Errno};

pub struct Driver {
    pub config: &'static Config,
    pub memory: Memory,
    pub events: Events,
    pub engines: Engines,
    /// What this process's time namespace adds to the boot clock.
    pub boot_time_offset: i64,
    pid: u32,
    file_identity: Option<(u64, u64)>,
}

impl Driver {
    /// Starts no thread: a GPU's engine starts with its first queue.
    pub fn new(config: &'static Config) -> Result<Driver, Errno> {
        let memory = Memory::new(config)?;
        Ok(Driver {
            config,
            file_identity: os::file_identity(memory.file().as_raw_fd()),
            memory,
            events: Events::new(config.chaos),
            boot_time_offset: clock::boot_time_offset(),
            engines: Engines::new(config),
            pid: process::id(),
        })
    }

    /// A forked child has a copy of its parent's driver, without the threads and perhaps with
    /// locks held. It must leave that copy alone.
    pub fn is_inherited(&self) -> bool {
        self.pid != process::id()
    }

    /// Whether `fd` is one of the GPU's device files. The number proves nothing, since libdrm
    /// works on duplicates.
    pub fn owns(&self, fd: c_int) -> bool {
        os::file_identity(fd) == self.file_identity
    }
}

/// Locks, even after a panic: that was reported, and failing each later call would help nobody.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
