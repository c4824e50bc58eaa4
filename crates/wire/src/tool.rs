//! What passes between ROCAttach and the tool host, which runs custom tools inside a target.
//!
//! Their memory file holds a [`Mailbox`], and after it the attacher's request.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

use crate::{Bell, Lifeline};

/// The function that an injected tool host runs, given the descriptor of its memory file.
pub const ENTRY: &CStr = c"wavetap_tool_host_attach";
/// The variable that lists the tool libraries, with `:` between them.
pub const LIBRARIES_VARIABLE: &str = "ROCPROF_ATTACH_TOOL_LIBRARY";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Attached,
    Detached,
    /// Another attacher has the process.
    Busy,
    /// A tool, or the process, cannot be served.
    Unsupported,
    Failed,
}

/// Made only of atomic integers, so any bytes are valid and the other process may write at any time.
#[repr(C)]
pub struct Mailbox {
    /// The tools stay attached while this is held.
    pub attacher: Lifeline,
    pub host: Lifeline,
    /// Rung by either side after any change.
    pub bell: Bell,
    stage: AtomicU32,
    text: [AtomicU8; 4080],
}

impl Mailbox {
    /// `text` is the reason for a refusal, or else a warning. It is cut to fit.
    pub fn post(&self, stage: Stage, text: &str) {
        let bytes = text.bytes().chain([0]);
        self.text
            .iter()
            .zip(bytes)
            .for_each(|(cell, byte)| cell.store(byte, Relaxed));
        self.stage.store(stage as u32, Release);
        self.bell.ring();
    }

    pub fn stage(&self) -> Stage {
        use Stage::*;
        let stages = [Starting, Attached, Detached, Busy, Unsupported];
        stages
            .get(self.stage.load(Acquire) as usize)
            .copied()
            .unwrap_or(Failed)
    }

    pub fn text(&self) -> String {
        let bytes = self.text.iter().map(|cell| cell.load(Relaxed));
        String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&byte| byte != 0))).into_owned()
    }
}

const BYTES: usize = size_of::<Mailbox>();

/// One process's mapping of a [`Mailbox`].
pub struct Mapping(*mut Mailbox);

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: all access to the mapping is atomic.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Fills an empty memory file and seals its size. `request` is `NAME=value` strings, each with a NUL.
    pub fn create(file: &File, request: &[u8]) -> io::Result<Self> {
        file.set_len(BYTES as u64)?;
        file.write_all_at(request, BYTES as u64)?;
        crate::channel::seal(file)?;
        Ok(Self::open(file)?.0)
    }

    /// Maps a file that [`Mapping::create`] prepared, and reads its request. The file may then be closed.
    pub fn open(file: &File) -> io::Result<(Self, Vec<u8>)> {
        let length = (file.metadata()?.len() as usize).checked_sub(BYTES);
        let mut request = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
        file.read_exact_at(&mut request, BYTES as u64)?;
        Ok((Self(crate::channel::map(file, BYTES)?.cast()), request))
    }
}

impl Deref for Mapping {
    type Target = Mailbox;

    fn deref(&self) -> &Mailbox {
        // SAFETY: the mapping is page-aligned, is as large as a `Mailbox` and lasts as long as `self`.
        unsafe { &*self.0 }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.0.cast(), BYTES) };
    }
}
