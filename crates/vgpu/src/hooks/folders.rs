//! Lists the topology's folders.
//!
//! The program gets a real stream, of `/`, so every function that takes one is safe to call.
//! Those that read it are answered from a listing that is kept beside it.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{DIR, dirent64};

use super::fail;
use super::paths::{self, Node};
use crate::os::Errno;

hooks! {
    fn opendir(path: *const c_char) -> *mut DIR = |next| match paths::find(path) {
        None => next(path),
        Some(Ok(Node::Folder(names))) => open_listing(&names, || next(c"/".as_ptr())),
        Some(Ok(Node::File(_))) => fail(Errno(libc::ENOTDIR), ptr::null_mut()),
        Some(Err(errno)) => fail(errno, ptr::null_mut()),
    };
    fn readdir(stream: *mut DIR) -> *mut dirent64 =
        |next| listing(stream).map_or_else(|| next(stream), Listing::read);
    fn readdir64(stream: *mut DIR) -> *mut dirent64 =
        |next| listing(stream).map_or_else(|| next(stream), Listing::read);
    fn rewinddir(stream: *mut DIR) -> () =
        |next| listing(stream).map_or_else(|| next(stream), |listing| listing.position = 0);
    fn closedir(stream: *mut DIR) -> c_int = |next| {
        if let Some(slot) = slot_of(stream) {
            slot.stream.store(ptr::null_mut(), Ordering::Release);
            drop(Box::from_raw(slot.listing.swap(ptr::null_mut(), Ordering::AcqRel)));
        }
        next(stream)
    };
}

struct Listing {
    entries: Vec<dirent64>,
    position: usize,
}

/// A slot is taken while it has a listing.
struct Slot {
    stream: AtomicPtr<DIR>,
    listing: AtomicPtr<Listing>,
}

/// The open listings. Every `readdir` of the program searches them, so there is no lock.
static OPEN: [Slot; 16] = [const {
    Slot {
        stream: AtomicPtr::new(ptr::null_mut()),
        listing: AtomicPtr::new(ptr::null_mut()),
    }
}; _];

impl Listing {
    fn read(&mut self) -> *mut dirent64 {
        self.position += 1;
        self.entries
            .get_mut(self.position - 1)
            .map_or(ptr::null_mut(), ptr::from_mut)
    }
}

fn open_listing(names: &[(String, bool)], open_stream: impl FnOnce() -> *mut DIR) -> *mut DIR {
    let entries = (names.iter().zip(1..))
        .map(|((name, is_folder), number)| dirent64 {
            d_ino: number,
            d_off: number as i64,
            d_reclen: size_of::<dirent64>() as u16,
            d_type: if *is_folder {
                libc::DT_DIR
            } else {
                libc::DT_REG
            },
            d_name: std::array::from_fn(|at| {
                name.as_bytes().get(at).map_or(0, |&byte| byte as c_char)
            }),
        })
        .collect();
    let listing = Box::into_raw(Box::new(Listing {
        entries,
        position: 0,
    }));
    let take = |slot: &&Slot| {
        (slot.listing)
            .compare_exchange(
                ptr::null_mut(),
                listing,
                Ordering::AcqRel,
                Ordering::Relaxed,
            )
            .is_ok()
    };
    if let Some(slot) = OPEN.iter().find(take) {
        let stream = open_stream();
        if !stream.is_null() {
            slot.stream.store(stream, Ordering::Release);
            return stream;
        }
        slot.listing.store(ptr::null_mut(), Ordering::Release);
    } else {
        Errno(libc::EMFILE).set();
    }
    // SAFETY: no slot holds the box.
    drop(unsafe { Box::from_raw(listing) });
    ptr::null_mut()
}

fn slot_of(stream: *mut DIR) -> Option<&'static Slot> {
    OPEN.iter()
        .find(|slot| !stream.is_null() && slot.stream.load(Ordering::Acquire) == stream)
}

/// # Safety
///
/// No other thread may use `stream` while the result lives.
unsafe fn listing<'a>(stream: *mut DIR) -> Option<&'a mut Listing> {
    // SAFETY: the listing lives until its stream is closed, and the caller has the stream alone.
    unsafe { slot_of(stream)?.listing.load(Ordering::Acquire).as_mut() }
}
