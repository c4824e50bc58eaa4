//! A typed wrapper for every HIP and HSA function, expanded from the generated tables.
#![allow(unsafe_code)]

mod argument;
mod function;

pub use argument::{Argument, Graph, Ptr, Stream, Struct, with_values};
pub use function::{Domain, Function, contains, is_for_each_packet, is_query};

/// Makes a module for each row, with its [`Function`], a way to call the runtime's own code and a
/// way to record a call; and `ALL`, the list of the rows.
macro_rules! api_table {
    ($($row:literal $domain:ident $name:ident($($argument:ident: $type:ty [$c_type:literal]),*) -> $result:ty [$c_result:literal];)*) => {
        pub static ALL: &[&crate::api::Function] = &[$(&$name::FUNCTION),*];

        $(
            #[allow(non_snake_case, clippy::too_many_arguments, clippy::unused_unit)]
            pub mod $name {
                use crate::api::*;

                pub static FUNCTION: Function =
                    Function::new(Domain::$domain, $row, concat!(stringify!($name), "\0"), wrapper as Ptr)
                        .with_signature(concat!(
                            $("\n", stringify!($type), "\t", stringify!($argument), "\t", $c_type,)*
                            "\n", stringify!($result), "\treturn\t", $c_result
                        ));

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

                /// Runs `call`, and records it as a call with these arguments if that was asked for.
                #[inline(always)]
                pub fn record($($argument: $type,)* call: impl FnOnce() -> $result) -> $result {
                    if const { is_query(stringify!($name)) } && crate::process::paused().has_any(FUNCTION.source) {
                        return call();
                    }
                    if const { is_for_each_packet(stringify!($name)) } && crate::thread::needs_no_scope(&FUNCTION) {
                        return call();
                    }
                    let stream = FUNCTION.stream(None$(.or($argument.stream()))*);
                    let mut scope = crate::thread::Scope::enter(&FUNCTION, stream);
                    if const { contains(stringify!($name), "hipGraphLaunch") } {
                        crate::hip::replaying(None$(.or($argument.graph()))*);
                    }
                    if const { crate::hip::gives_work(stringify!($name)) } {
                        crate::hip::number_devices();
                    }
                    if scope.wants_values() {
                        return with_values(&mut scope, &[$(&{ $argument }),*], call);
                    }
                    call()
                }

                unsafe extern "C-unwind" fn wrapper($($argument: $type),*) -> $result {
                    // SAFETY: a hook goes in only after `real` is known. The arguments are the caller's.
                    record($($argument,)* move || unsafe { real($($argument),*) })
                }
            }
        )*
    };
}

pub mod hip;
pub mod hsa;
pub mod rccl;
