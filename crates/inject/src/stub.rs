//! The code that runs in the target (`stub.s`), the data that it shares with us, and its address.
#![allow(unsafe_code)]

use std::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::procfs::{Backing, Maps, Memory, PAGE};

pub const NAME_BYTES: usize = 32;
pub const SYMBOL_BYTES: usize = 256;
pub const PATH_BYTES: usize = libc::PATH_MAX as usize;
const TEXT_BYTES: usize = 1024;

/// The first argument of the `getpid` with which the borrowed thread says that it has finished.
pub const MARKER: u64 = u64::from_le_bytes(*b"wavetap\0");

/// glibc signals every thread with this to change ids, and waits for each. It is never blocked.
const SIGSETXID: i32 = 33;
pub const BLOCKABLE_SIGNALS: u64 = !signal_bit(SIGSETXID);

pub const fn signal_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Addresses in the target's C library.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Functions {
    pub errno_location: u64,
    pub pthread_create: u64,
    pub pthread_detach: u64,
    pub dlopen: u64,
    pub dlsym: u64,
    /// Zero if there is none.
    pub dlerror: u64,
}

/// What the borrowed thread is given, on its stack.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parameters {
    pub functions: Functions,
    /// How long the new thread waits for each request.
    pub patience_ns: u64,
    /// Nonzero to undo the CPU affinity and scheduling policy that the new thread inherits.
    pub reset_scheduling: u64,
    /// The name of the memfds. It is random, and identifies this injection.
    pub name: [u8; NAME_BYTES],
}

/// The start of the new thread's memory, which we read and never write.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Greeting {
    pub parameters: Parameters,
    /// Zero at first; then 1 when the fields below are set, or a negated `errno`.
    pub state: i64,
    pub control_fd: u64,
    pub channel_fd: u64,
    pub image_fd: u64,
    /// What `/proc/thread-self` links to, for the new thread. Empty if it has no `/proc`.
    pub own_folder: [u8; 32],
}

#[derive(Clone, Copy)]
pub enum Operation {
    /// `dlopen` the path, and look up the symbol.
    Load = 1,
    /// The same, after copying the image to that path. The copy is then removed.
    CopyAndLoad,
    /// Call the symbol that was found last.
    Run,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    pub operation: u64,
    pub dlopen_flags: u64,
    pub image_size: u64,
    /// For `Run`: nonzero to keep the image's descriptor open until the entry point returns.
    pub keep_image: u64,
    pub symbol: [u8; SYMBOL_BYTES],
    pub path: [u8; PATH_BYTES],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Reply {
    /// The symbol's address, or zero.
    pub entry: u64,
    /// A negated `errno` if the copy failed.
    pub error: i64,
    /// From `dlerror`.
    pub text: [u8; TEXT_BYTES],
}

/// The control memfd. Each side writes a body first and its count after, and reads them in the
/// opposite order, so neither sees half a message.
#[repr(C)]
pub struct Control {
    pub requests: u64,
    pub cancelled: u64,
    pub request: Request,
    pub replies: u64,
    pub reply: Reply,
}

/// The new thread's memory. The borrowed thread maps it, and the new thread unmaps it.
#[repr(C)]
struct Block {
    greeting: Greeting,
    /// A private copy.
    control: Control,
}

std::arch::global_asm!(
    include_str!("stub.s"),
    PAGE = const PAGE,
    MARKER = const MARKER,
    BLOCKABLE_SIGNALS = const BLOCKABLE_SIGNALS as i64,
    BLOCK_SIZE = const size_of::<Block>(),
    PARAMETERS_SIZE = const size_of::<Parameters>(),
    REQUEST_SIZE = const size_of::<Request>(),
    REPLY_SIZE = const size_of::<Reply>(),
    TEXT_BYTES = const TEXT_BYTES,
    ERRNO_LOCATION = const offset_of!(Block, greeting.parameters.functions.errno_location),
    PTHREAD_CREATE = const offset_of!(Block, greeting.parameters.functions.pthread_create),
    PTHREAD_DETACH = const offset_of!(Block, greeting.parameters.functions.pthread_detach),
    DLOPEN = const offset_of!(Block, greeting.parameters.functions.dlopen),
    DLSYM = const offset_of!(Block, greeting.parameters.functions.dlsym),
    DLERROR = const offset_of!(Block, greeting.parameters.functions.dlerror),
    PATIENCE = const offset_of!(Block, greeting.parameters.patience_ns),
    RESET_SCHEDULING = const offset_of!(Block, greeting.parameters.reset_scheduling),
    NAME = const offset_of!(Block, greeting.parameters.name),
    STATE = const offset_of!(Block, greeting.state),
    CONTROL_FD = const offset_of!(Block, greeting.control_fd),
    CHANNEL_FD = const offset_of!(Block, greeting.channel_fd),
    IMAGE_FD = const offset_of!(Block, greeting.image_fd),
    OWN_FOLDER = const offset_of!(Block, greeting.own_folder),
    CONTROL = const offset_of!(Block, control),
    REQUESTS = const offset_of!(Block, control.requests),
    CANCELLED = const offset_of!(Block, control.cancelled),
    REQUEST = const offset_of!(Block, control.request),
    OPERATION = const offset_of!(Block, control.request.operation),
    DLOPEN_FLAGS = const offset_of!(Block, control.request.dlopen_flags),
    IMAGE_SIZE = const offset_of!(Block, control.request.image_size),
    KEEP_IMAGE = const offset_of!(Block, control.request.keep_image),
    SYMBOL = const offset_of!(Block, control.request.symbol),
    PATH = const offset_of!(Block, control.request.path),
    REPLIES = const offset_of!(Block, control.replies),
    REPLY = const offset_of!(Block, control.reply),
    ENTRY = const offset_of!(Block, control.reply.entry),
    ERROR = const offset_of!(Block, control.reply.error),
    TEXT = const offset_of!(Block, control.reply.text),
    COPY_AND_LOAD = const Operation::CopyAndLoad as u64,
    RUN = const Operation::Run as u64,
);

// SAFETY: `stub.s` defines the symbol as one page of read-only bytes.
unsafe extern "C" {
    /// The stub, padded with zeros. The borrowed thread enters at its start.
    #[link_name = "wavetap_inject_stub"]
    pub safe static CODE: [u8; PAGE as usize];
}

/// The page of the target in which the stub lives. It is mapped once and then reused.
///
/// An attacher can die between mapping the page and filling it, so the page cannot be known by its
/// contents alone. It is known by its address too, whose low 32 bits follow from libc's address
/// (which keeps it as random as that) and from the stub's code (so each version has its own).
#[derive(Clone, Copy)]
pub struct Home {
    pub address: u64,
    pub mapped: bool,
}

impl Home {
    pub fn find(memory: &Memory, maps: &Maps, libc_base: u64) -> Option<Self> {
        const STRIDE: u64 = 1 << 32;
        const PLACES: u64 = 4096;
        let version = u64::from(object::elf::gnu_hash(&CODE)) * PAGE % STRIDE;
        let places =
            (1..PLACES).filter_map(|index| libc_base.checked_sub(index * STRIDE + version));
        let mut free = None;
        for address in places {
            if maps.at(address).is_none() {
                free = free.or(Some(address));
            } else if Self::is_at(memory, maps, address) {
                let mapped = true;
                return Some(Self { address, mapped });
            }
        }
        let mapped = false;
        free.map(|address| Self { address, mapped })
    }

    /// Whether `address` is a page of its own that holds the stub, a part of it, or only zeros.
    fn is_at(memory: &Memory, maps: &Maps, address: u64) -> bool {
        let fits = maps.at(address).is_some_and(|map| {
            map.range == (address..address + PAGE)
                && map.backing == Backing::Anonymous
                && &map.permissions == b"r-xp"
        });
        let is_ours = |page: Vec<u8>| page.iter().zip(&CODE).all(|(a, b)| a == b || *a == 0);
        fits && memory.bytes(address, PAGE).is_some_and(is_ours)
    }
}
