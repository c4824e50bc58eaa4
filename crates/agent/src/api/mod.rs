//! A typed wrapper for every HIP and HSA function, expanded from the generated tables.
#![allow(unsafe_code)]

mod function;

use std::ffi::c_void;

pub use function::{Domain, Function};

/// Any pointer or reference.
pub type Ptr = *mut c_void;

/// A `hipStream_t`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Stream(pub u64);

/// A structure of integers that is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Struct<T, const N: usize>([T; N]);

/// Lets a wrapper find the stream among its arguments, at compile time.
trait Argument: Copy {
    fn stream(self) -> Option<u64> {
        None
    }
}

impl Argument for Stream {
    fn stream(self) -> Option<u64> {
        Some(self.0)
    }
}

impl<T: Copy, const N: usize> Argument for Struct<T, N> {}

macro_rules! plain_arguments {
    ($($type:ty)*) => { $(impl Argument for $type {})* };
}
plain_arguments!(u8 i8 u16 i16 u32 i32 u64 i64 f32 f64 bool Ptr);

/// Makes a module for each row, with its [`Function`] and a way to call the runtime's own code,
/// and `ALL`, the list of the rows.
macro_rules! api_table {
    ($($row:literal $domain:ident $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        pub static ALL: &[&super::Function] = &[$(&$name::FUNCTION),*];

        $(
            #[allow(non_snake_case, clippy::too_many_arguments, clippy::unused_unit)]
            pub mod $name {
                use crate::api::*;

                pub static FUNCTION: Function =
                    Function::new(Domain::$domain, $row, concat!(stringify!($name), "\0"), wrapper as Ptr);

                /// Calls what our hook replaced.
                ///
                /// # Safety
                /// The function must have been found in the runtime, and its own contract holds.
                #[inline(always)]
                pub unsafe fn real($($argument: $type),*) -> $result {
                    type Signature = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    // SAFETY: the signature is the header's, and the caller vouches for the rest.
                    unsafe { std::mem::transmute::<usize, Signature>(FUNCTION.real())($($argument),*) }
                }

                unsafe extern "C-unwind" fn wrapper($($argument: $type),*) -> $result {
                    let stream = FUNCTION.stream(None$(.or($argument.stream()))*);
                    // SAFETY: a hook goes in only after `real` is known. The arguments are the caller's.
                    crate::thread::traced(&FUNCTION, stream, || unsafe { real($($argument),*) })
                }
            }
        )*
    };
}

pub mod hip;
pub mod hsa;
