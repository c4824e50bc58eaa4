//! The types in the API tables, and their values as a trace holds them.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::thread::Scope;

/// More than any function has. An IPC handle, the longest argument, is 64.
const VALUES_LIMIT: usize = 96;

/// Any pointer or reference.
pub type Ptr = *mut c_void;

/// A `hipStream_t`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Stream(pub u64);

/// A `hipGraphExec_t`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Graph(pub u64);

/// A structure of integers that is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Struct<T, const N: usize>([T; N]);

/// An argument or a result. A wrapper finds the stream and the graph among them at compile time.
pub trait Argument {
    /// Adds its values.
    fn values(&self, all: &mut Values);

    #[inline(always)]
    fn stream(&self) -> Option<u64> {
        None
    }

    #[inline(always)]
    fn graph(&self) -> Option<u64> {
        None
    }
}

impl Argument for Stream {
    fn values(&self, all: &mut Values) {
        all.add(self.0);
    }

    #[inline(always)]
    fn stream(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl Argument for Graph {
    fn values(&self, all: &mut Values) {
        all.add(self.0);
    }

    #[inline(always)]
    fn graph(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl<T: Argument, const N: usize> Argument for Struct<T, N> {
    fn values(&self, all: &mut Values) {
        self.0.iter().for_each(|element| element.values(all));
    }
}

impl Argument for () {
    fn values(&self, _: &mut Values) {}
}

macro_rules! scalars {
    ($($($type:ty)+: $convert:expr;)*) => {$($(
        impl Argument for $type {
            fn values(&self, all: &mut Values) {
                all.add(($convert)(*self));
            }
        }
    )+)*};
}

scalars! {
    u8 u16 u32 u64 bool: u64::from;
    i8 i16 i32 i64: |value| value as u64;
    f32: |value| f64::from(value).to_bits();
    f64: f64::to_bits;
    Ptr: |value| value as u64;
}

/// Runs `call`, and ends `scope` with the values of its arguments and its result.
#[cold]
#[inline(never)]
pub fn with_values<R: Argument>(
    scope: &mut Scope,
    arguments: &[&dyn Argument],
    call: impl FnOnce() -> R,
) -> R {
    let result = call();
    finish(scope, arguments, &result);
    result
}

#[inline(never)]
fn finish(scope: &mut Scope, arguments: &[&dyn Argument], result: &dyn Argument) {
    let mut room = [MaybeUninit::uninit(); VALUES_LIMIT];
    let mut all = Values {
        room: &mut room,
        count: 0,
    };
    arguments
        .iter()
        .for_each(|argument| argument.values(&mut all));
    result.values(&mut all);
    // SAFETY: `add` has written that many.
    scope.finish_with(unsafe { all.room[..all.count].assume_init_ref() });
}

/// Clearing the room would take longer than filling the part that a call needs.
pub struct Values<'a> {
    room: &'a mut [MaybeUninit<u64>; VALUES_LIMIT],
    count: usize,
}

impl Values<'_> {
    #[inline(always)]
    fn add(&mut self, value: u64) {
        if let Some(place) = self.room.get_mut(self.count) {
            place.write(value);
            self.count += 1;
        }
    }
}
