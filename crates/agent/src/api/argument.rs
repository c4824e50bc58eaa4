//! The types in the API tables, and their values as a trace holds them.

use std::ffi::c_void;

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
    /// Gives `add` each of its values.
    fn values(&self, add: &mut dyn FnMut(u64));

    fn stream(&self) -> Option<u64> {
        None
    }

    fn graph(&self) -> Option<u64> {
        None
    }
}

impl Argument for Stream {
    fn values(&self, add: &mut dyn FnMut(u64)) {
        add(self.0);
    }

    fn stream(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl Argument for Graph {
    fn values(&self, add: &mut dyn FnMut(u64)) {
        add(self.0);
    }

    fn graph(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl<T: Argument, const N: usize> Argument for Struct<T, N> {
    fn values(&self, add: &mut dyn FnMut(u64)) {
        self.0.iter().for_each(|element| element.values(add));
    }
}

impl Argument for () {
    fn values(&self, _: &mut dyn FnMut(u64)) {}
}

macro_rules! scalars {
    ($($($type:ty)+: $convert:expr;)*) => {$($(
        impl Argument for $type {
            fn values(&self, add: &mut dyn FnMut(u64)) {
                add(($convert)(*self));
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
    scope: Scope,
    arguments: &[&dyn Argument],
    call: impl FnOnce() -> R,
) -> R {
    let result = call();
    finish(scope, arguments, &result);
    result
}

#[inline(never)]
fn finish(scope: Scope, arguments: &[&dyn Argument], result: &dyn Argument) {
    let (mut values, mut count) = ([0; VALUES_LIMIT], 0);
    for argument in arguments.iter().chain([&result]) {
        argument.values(&mut |value| {
            if let Some(place) = values.get_mut(count) {
                (*place, count) = (value, count + 1);
            }
        });
    }
    scope.finish_with(&values[..count]);
}
