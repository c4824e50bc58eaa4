//! MPI's blocking collectives, hooked in their callers' imports. They line up the clocks of a
//! job's ranks, and show who waits for whom.
//!
//! A handle is a pointer in Open MPI and an `int` in MPICH. Either takes one register or stack slot,
//! and is passed on whole, so the hooks need no header.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::CStr;
use std::mem::transmute;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use wavetap_wire::Sources;

use crate::api::{Domain, Function, Ptr};
use crate::link::callers::{Callers, Detour};
use crate::link::{Library, Looked, any_loaded};
use crate::process::Process;
use crate::service::Runtime;
use crate::session::Session;
use crate::thread::Scope;

/// `PMPI_Comm_size`, once the library has been found.
static COMM_SIZE: AtomicUsize = AtomicUsize::new(0);

/// The calls so far, recorded or not, so that a reader can tell whether it has them all.
static CALLS: AtomicU64 = AtomicU64::new(0);

/// Each row names the argument that counts elements, if there is one, and the communicator.
macro_rules! collectives {
    ($($row:literal $name:ident($($argument:ident),*) [$($count:ident)?] $comm:ident;)*) => {
        static ALL: &[&Function] = &[$(&$name::FUNCTION),*];

        $(mod $name {
            use super::*;

            pub static FUNCTION: Function =
                Function::new(Domain::Mpi, $row, concat!(stringify!($name), "\0"), hook as Ptr)
                    .with_signature(concat!(
                        $("\ni32\t", stringify!($count), "\tint",)?
                        "\ni32\tranks\tint\nu64\tsequence\t\ni32\treturn\tint"
                    ));

            unsafe extern "C-unwind" fn hook($($argument: usize),*) -> i32 {
                type Signature = unsafe extern "C-unwind" fn($($argument: usize),*) -> i32;
                let sequence = CALLS.fetch_add(1, Relaxed);
                let mut scope = Scope::enter(&FUNCTION, 0);
                scope.disown_inner_calls();
                // SAFETY: a hook goes in only after `real` is known. The arguments are the caller's.
                let result = unsafe { transmute::<usize, Signature>(FUNCTION.real())($($argument),*) };
                if scope.is_recorded() {
                    // SAFETY: MPI has just accepted the communicator.
                    let ranks = if result == 0 { unsafe { size_of_group($comm) } } else { 0 };
                    scope.finish_with(&[$($count as i32 as u64,)? ranks as u64, sequence, result as u64]);
                }
                result
            }
        })*
    };
}

collectives! {
    0 MPI_Barrier(comm) [] comm;
    1 MPI_Allreduce(from, to, count, datatype, op, comm) [count] comm;
    2 MPI_Allgather(from, sent, sent_type, to, count, datatype, comm) [count] comm;
    3 MPI_Alltoall(from, sent, sent_type, to, count, datatype, comm) [count] comm;
    4 MPI_Bcast(buffer, count, datatype, root, comm) [count] comm;
    5 MPI_Reduce(from, to, count, datatype, op, root, comm) [count] comm;
}

/// # Safety
/// `comm` must be a valid communicator, and the library must have been located.
unsafe fn size_of_group(comm: usize) -> i32 {
    type Signature = unsafe extern "C-unwind" fn(usize, *mut i32) -> i32;
    let mut size = 0;
    // SAFETY: the signature is the standard's, and the caller vouches for the rest.
    unsafe { transmute::<usize, Signature>(COMM_SIZE.load(Acquire))(comm, &raw mut size) };
    size
}

/// `libmpi`, `libmpich`, `libmpi_cray` and their language bindings.
fn is_mpi(file: &[u8]) -> bool {
    file.starts_with(b"libmpi")
}

#[derive(Default)]
pub struct Mpi(Looked);

impl Mpi {
    pub fn is_loaded() -> bool {
        any_loaded(|name, _| is_mpi(name))
    }
}

impl Runtime for Mpi {
    fn functions(&self) -> &'static [&'static Function] {
        ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        if session.settings.sources.has_any(Sources::MPI) {
            self.0.if_new(session.generation, || {
                if locate(session) {
                    callers().hook(process, session);
                }
            });
        }
    }

    fn release(&self) -> bool {
        true
    }

    fn release_imports(&self, process: &Process) {
        callers().unhook(process);
    }
}

/// Finds every function, once. Says whether MPI is loaded.
fn locate(session: &Session) -> bool {
    let with_size = |library: Library| Some((library.function(c"PMPI_Comm_size")?, library));
    if COMM_SIZE.load(Acquire) == 0
        && let Some((size, library)) = Library::each(is_mpi).find_map(with_size)
    {
        for function in ALL {
            let own = library.function(function.name).unwrap_or(0);
            // An import that is not yet bound would go to that tool, so it must be left alone.
            if global(function.name).is_some_and(|first| first != own) {
                session
                    .note("some MPI calls are not recorded: another tool stands in front of them");
            } else {
                function.set_real(own);
            }
        }
        library.pin();
        COMM_SIZE.store(size, Release);
    }
    COMM_SIZE.load(Acquire) != 0
}

/// What the dynamic loader binds the name to.
fn global(name: &CStr) -> Option<usize> {
    // SAFETY: the name is NUL-terminated.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
    if address == 0 {
        // SAFETY: the call has no precondition. It keeps our failure from the program.
        unsafe { libc::dlerror() };
    }
    (address != 0).then_some(address)
}

fn callers() -> Callers {
    let found = ALL.iter().filter(|function| function.real() != 0);
    let detours = found.map(|function| {
        let (real, hook) = (function.real(), function.wrapper());
        (function.name, Detour { real, hook })
    });
    Callers {
        detours: detours.collect(),
        is_callee: is_mpi,
    }
}
