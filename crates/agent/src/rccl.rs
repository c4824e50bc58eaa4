//! RCCL: its calls, hooked in their callers' imports. The GPU work inside each is put down to it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use wavetap_wire::Sources;

use crate::api::Function;
use crate::api::rccl::ALL;
use crate::link::callers::{Callers, Detour};
use crate::link::{Library, Looked};
use crate::process::Process;
use crate::service::Runtime;
use crate::session::Session;

/// Its plugins, such as `librccl-net.so`, pass too.
fn is_rccl(file: &[u8]) -> bool {
    file.starts_with(b"librccl")
}

static LOCATED: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Rccl(Looked);

impl Runtime for Rccl {
    fn functions(&self) -> &'static [&'static Function] {
        ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        if session.settings.sources.has_any(Sources::RCCL) {
            self.0.if_new(session.generation, || {
                if locate() {
                    callers().hook(process, session);
                    session.note("RCCL calls made through dlsym, as by Python's ctypes, are not recorded; their kernels are");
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

/// Finds every function, once. Says whether RCCL is loaded.
fn locate() -> bool {
    if !LOCATED.load(Acquire)
        && let Some(library) =
            Library::each(is_rccl).find(|library| library.function(c"ncclAllReduce").is_some())
    {
        for function in ALL {
            function.set_real(library.function(function.name).unwrap_or(0));
        }
        library.pin();
        LOCATED.store(true, Release);
    }
    LOCATED.load(Acquire)
}

fn callers() -> Callers {
    let detour = |function: &&Function| {
        (
            function.name,
            Detour {
                real: function.real(),
                hook: function.wrapper(),
            },
        )
    };
    Callers {
        detours: ALL
            .iter()
            .filter(|function| function.real() != 0)
            .map(detour)
            .collect(),
        is_callee: is_rccl,
    }
}
