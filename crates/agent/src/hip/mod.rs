//! HIP: its calls, and the stream and call that each piece of GPU work belongs to.
//!
//! From ROCm 6.1 the exports jump through two tables. Earlier releases have none, and a few old
//! entry points still bypass them, so those are hooked in their callers instead.

mod devices;

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use wavetap_wire::Sources;
use wavetap_wire::message::{Body, StreamEnd};

pub use self::devices::{gives_work, number_devices};
use crate::api::hip::{self as api, ALL};
use crate::api::{Function, Graph, Stream, is_query};
use crate::link::table::{self, Layout};
use crate::link::{self, Library, imports};
use crate::process::{self, Process};
use crate::service::Runtime;
use crate::session::Session;
use crate::{sys, thread};

const LIBRARY: &str = "libamdhip64";

/// What is put down to the HIP call that caused it, and so needs HIP's hooks.
const WORK: Sources = Sources::GPU_WORK.with(Sources::ALLOCATIONS);

pub fn is_loaded() -> bool {
    Library::find(LIBRARY).is_some()
}

#[derive(Default)]
pub struct Hip {
    /// The generation that the tables are hooked for.
    started: AtomicU32,
    /// The loader's count of objects at the last look for HIP and its callers.
    loads_seen: AtomicU64,
    /// The generation that has been told the device numbers.
    numbered: AtomicU32,
}

impl Hip {
    pub fn is_started(&self, session: &Session) -> bool {
        self.started.load(Acquire) == session.generation
    }
}

impl Runtime for Hip {
    fn functions(&self) -> &'static [&'static Function] {
        ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        let loads = link::load_count();
        if self.loads_seen.load(Acquire) == loads
            && (self.is_started(session) || !LOCATED.load(Acquire))
        {
            return;
        }
        if let Some(has_tables) = locate() {
            let sources = session.settings.sources;
            let wanted = |function: &Function| {
                sources.has_any(function.source)
                    || sources.has_any(WORK)
                        && function.source == Sources::HIP_RUNTIME
                        && !function.name.to_str().is_ok_and(is_query)
            };
            {
                let _hooking = sys::lock(&process.hooking);
                if session.is_ending() {
                    return;
                }
                for function in ALL {
                    table::link(function, wanted(function).then(|| hook(function)));
                }
                self.started.store(session.generation, Release);
            }
            let is_alone = Library::each(|name| name.starts_with(LIBRARY.as_bytes())).count() <= 1;
            if !is_alone {
                session.note("several copies of HIP are loaded, and only the calls of the first are recorded\nhelp: make the program and its libraries use one copy");
            }
            edit_imports(process, wanted, |import, function| {
                // The loader might bind it to another copy.
                let unbound = is_alone && import.is_unbound();
                // Anything else there is another tool's hook, which must keep its place.
                if (import.get() == function.real() || unbound) && !session.is_ending() {
                    import.set(hook(function));
                }
            });
            if let Some(Some(note)) = UNKNOWN
                .get()
                .filter(|_| sources.has_any(Sources::HIP_RUNTIME))
            {
                session.note(note);
            }
            if !has_tables && sources.has_any(Sources::HIP_RUNTIME) {
                session.note("this HIP has no dispatch table that wavetap knows (ROCm 6.1 added it), so calls made through dlsym are not recorded");
            }
        }
        self.loads_seen.store(loads, Release);
    }

    fn release(&self) -> bool {
        for function in ALL {
            table::unlink(function, hook(function));
        }
        true
    }

    fn release_imports(&self, process: &Process) {
        edit_imports(
            process,
            |_| true,
            |import, function| {
                if import.get() == hook(function) && process.sessions.current().is_none() {
                    import.set(function.real());
                }
            },
        );
    }
}

static LOCATED: AtomicBool = AtomicBool::new(false);
/// What to say of the functions that have no wrapper.
static UNKNOWN: OnceLock<Option<String>> = OnceLock::new();

/// Finds every function, once. If HIP is loaded, says whether it has its tables.
fn locate() -> Option<bool> {
    let runtime = [
        &api::hipDeviceSynchronize::FUNCTION,
        &api::hipMalloc::FUNCTION,
        &api::hipLaunchKernel::FUNCTION,
    ];
    let compiler = [
        &api::__hipPushCallConfiguration::FUNCTION,
        &api::__hipPopCallConfiguration::FUNCTION,
    ];
    if !LOCATED.load(Acquire) {
        let library = Library::find(LIBRARY)?;
        // Without a table, its functions are hooked in their callers.
        let tables = [&runtime[..], &compiler]
            .map(|witnesses| table::locate(&library, Layout::Hip, witnesses, ALL));
        let _ = UNKNOWN.set(table::unknown_functions(
            "HIP",
            tables.into_iter().flatten().flat_map(|table| table.unknown),
        ));
        for function in ALL.iter().filter(|function| !in_table(function)) {
            function.set_real(library.function(function.name).unwrap_or(0));
        }
        library.pin();
        LOCATED.store(true, Release);
    }
    Some(in_table(runtime[0]))
}

fn in_table(function: &Function) -> bool {
    function.slot.load(Relaxed) != 0
}

/// Calls `edit` for each import, in any object but HIP itself, of a wanted function that is in no table.
fn edit_imports(
    process: &Process,
    wanted: impl Fn(&Function) -> bool,
    edit: impl Fn(&imports::Import, &Function),
) {
    let functions = ALL
        .iter()
        .filter(|function| function.real() != 0 && !in_table(function) && wanted(function));
    let functions: HashMap<&CStr, &Function> = functions
        .map(|&function| (function.name, function))
        .collect();
    if functions.is_empty() {
        return;
    }
    for caller in Library::each(|name| !name.starts_with(LIBRARY.as_bytes())) {
        for (import, function) in imports::find(&caller, &functions) {
            let _hooking = sys::lock(&process.hooking);
            edit(&import, function);
        }
    }
}

fn hook(function: &Function) -> usize {
    if function.id == api::hipStreamDestroy::FUNCTION.id {
        stream_destroy as *const () as usize
    } else if function.id == api::hipGraphExecDestroy::FUNCTION.id {
        graph_destroy as *const () as usize
    } else {
        function.wrapper()
    }
}

/// Call inside a call that launches `graph`.
pub fn replaying(graph: Option<u64>) {
    if let Some((thread, graph)) = thread::recording().zip(graph) {
        thread.set_graph(graph);
    }
}

#[allow(unsafe_code)]
unsafe extern "C-unwind" fn stream_destroy(stream: Stream) -> u32 {
    retire(stream.0);
    // SAFETY: a hook goes in only after `real` is known. The argument is the caller's.
    api::hipStreamDestroy::record(stream, || unsafe { api::hipStreamDestroy::real(stream) })
}

#[allow(unsafe_code)]
unsafe extern "C-unwind" fn graph_destroy(graph: Graph) -> u32 {
    retire(graph.0);
    // SAFETY: as in `stream_destroy`.
    api::hipGraphExecDestroy::record(graph, || unsafe { api::hipGraphExecDestroy::real(graph) })
}

/// HIP reuses the handles of destroyed streams and graphs, and the trace must not take two for one.
fn retire(handle: u64) {
    if thread::recording().is_some() {
        process::guarded(|| {
            let session = process::get().sessions.current()?;
            let end = StreamEnd {
                stamp: session.stamp(),
                stream: handle,
            };
            session.send(&end.encode::<3>(0, 0));
            Some(())
        });
    }
}
