//! An ioctl's argument, and the program's memory that it points to.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::slice;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::os::Errno;

pub struct Request<'a> {
    pub(super) family: u8,
    pub(super) number: u8,
    pub(super) argument: &'a mut [u8],
}

/// An address in an ioctl's argument, of an array of `T`. Only a [`Request`] yields one that is
/// not null, so the promise made to [`Request::new`] covers it.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct UserArray<T>(u64, PhantomData<T>);

impl Request<'_> {
    /// Returns `None` for a request that no GPU driver takes.
    ///
    /// # Safety
    ///
    /// If it is a GPU driver's request, `argument` and every pointer in it must be what that driver
    /// expects, and must stay so while the result lives.
    pub unsafe fn new(code: u32, argument: *mut c_void) -> Option<Self> {
        let [number, family, ..] = code.to_le_bytes();
        let size = (code >> 16 & 0x3fff) as usize;
        if ![super::KFD, super::RENDER].contains(&family) || argument.is_null() {
            return None;
        }
        // SAFETY: a request's code holds the size of its argument.
        let argument = unsafe { slice::from_raw_parts_mut(argument.cast(), size) };
        Some(Request {
            family,
            number,
            argument,
        })
    }

    /// Lets `answer` read and change the argument. Structures grow from release to release: a field
    /// that the caller lacks reads as zero, and one that we lack is left alone.
    pub(super) fn answer<T: FromBytes + IntoBytes>(
        self,
        answer: impl FnOnce(&mut T) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let mut value = T::new_zeroed();
        let len = self.argument.len().min(size_of::<T>());
        value.as_mut_bytes()[..len].copy_from_slice(&self.argument[..len]);
        let result = answer(&mut value);
        self.argument[..len].copy_from_slice(&value.as_mut_bytes()[..len]);
        result
    }
}

impl<T: FromBytes + IntoBytes> UserArray<T> {
    /// The array, given the length that the same argument states for it.
    pub fn get(&mut self, len: usize) -> Result<&mut [T], Errno> {
        let start = self.0 as *mut T;
        if len == 0 {
            return Ok(&mut []);
        }
        if start.is_null() || !start.is_aligned() {
            return Err(Errno(libc::EFAULT));
        }
        // SAFETY: the promise made to `Request::new`; and any bytes are a `T`.
        Ok(unsafe { slice::from_raw_parts_mut(start, len) })
    }
}
