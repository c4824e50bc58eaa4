//! ROCTx: finds each copy of its two libraries, and puts hooks in front of whatever is there.
//!
//! `libroctx64` has one tracer callback, and `librocprofiler-sdk-roctx` has tables that it builds at
//! the first call. Both catch callers that used `dlsym`. A library with neither is hooked in its
//! callers' imports.

mod hooks;
mod places;

use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use wavetap_wire::Sources;

use self::hooks::{CALLBACK, CONTROL_TABLE, COPIES, EXPORTS, HOOKS, NEXT};
use self::places::Place;
use super::{gate, roctracer};
use crate::api::{Function, Ptr};
use crate::link::callers::{Callers, Detour};
use crate::link::{Library, Looked, imports};
use crate::process::{self, Process};
use crate::service::Runtime;
use crate::session::Session;
use crate::sys;

fn is_roctx(file: &[u8]) -> bool {
    file.starts_with(b"libroctx64") || file.starts_with(b"librocprofiler-sdk-roctx")
}

/// One loaded library. Like the hooks, it is rightly inherited by a forked child.
struct Instance {
    bias: usize,
    route: Route,
    /// Our hook is in its place, or beneath another tool's hook there.
    linked: [AtomicBool; HOOKS],
}

enum Route {
    Callback(Place),
    Tables {
        data: Vec<&'static [AtomicUsize]>,
        found: OnceLock<[&'static [AtomicUsize]; 3]>,
    },
    /// The address of each of [`EXPORTS`], or 0.
    Imports([usize; EXPORTS.len()]),
}

static LOADED: [OnceLock<Instance>; COPIES] = [const { OnceLock::new() }; _];

fn copies() -> impl Iterator<Item = (usize, &'static Instance)> {
    LOADED.iter().map_while(OnceLock::get).enumerate()
}

#[derive(Default)]
pub struct Roctx(Looked);

impl Roctx {
    pub fn is_loaded() -> bool {
        Library::each(is_roctx).next().is_some()
    }

    /// A process with no agent thread learns only now that another tool took the callback.
    pub fn check_at_exit(process: &Process) {
        if copies().next().is_some() {
            process
                .sessions
                .current()
                .inspect(|session| link_all(process, session));
        }
    }
}

impl Runtime for Roctx {
    fn functions(&self) -> &'static [&'static Function] {
        hooks::ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        if !gate::needs_roctx() && !session.settings.sources.has_any(Sources::MARKERS) {
            return;
        }
        self.0.if_new(session.generation, || {
            Library::each(is_roctx).for_each(|library| adopt(process, session, library));
            roctracer::hook(process, session);
            for callers in callers() {
                callers.hook(process, session);
                session.note("wavetap does not know the inside of this ROCTx library, so calls made through dlsym, as by Python's ctypes, are not recorded");
            }
        });
        link_all(process, session);
    }

    fn release(&self) -> bool {
        for (number, copy) in copies() {
            // Pause and resume stay hooked, so that the next attach knows which came last.
            for (row, place) in copy.places().filter(|&(row, _)| !is_control(row)) {
                let (hook, next) = (
                    hooks::addresses(number)[row],
                    NEXT[number][row].load(Acquire),
                );
                if place.compare_exchange(hook, next, AcqRel, Acquire).is_ok() || row == CALLBACK {
                    copy.linked[row].store(false, Relaxed);
                }
            }
        }
        true
    }

    fn release_imports(&self, process: &Process) {
        callers().for_each(|callers| callers.unhook(process));
        roctracer::unhook(process);
    }
}

fn is_control(row: usize) -> bool {
    EXPORTS
        .get(row)
        .is_some_and(|&(_, table, _)| table == CONTROL_TABLE)
}

impl Instance {
    /// Each hook's number, and the word that it goes in.
    fn places(&self) -> impl Iterator<Item = (usize, Place)> {
        (0..HOOKS).filter_map(|row| match (&self.route, EXPORTS.get(row)) {
            (Route::Callback(place), None) => Some((row, *place)),
            (Route::Tables { found, .. }, Some(&(_, table, entry))) => {
                Some((row, &found.get()?[table][entry]))
            }
            _ => None,
        })
    }
}

fn adopt(process: &Process, session: &Session, library: Library) {
    let bias = library.bias;
    let is_known = || copies().any(|(_, copy)| copy.bias == bias);
    if is_known() {
        return;
    }
    let data = places::data(&library);
    let register = imports::find(&library, &HashMap::from([(REGISTER, ())])).pop();
    let real_register = library.function_or_dependency(REGISTER);
    let register = register.zip(real_register);
    let route = if register.is_some() || places::tables(&data).is_some() {
        Route::Tables {
            data,
            found: OnceLock::new(),
        }
    } else if let Some(place) = places::callback(&library) {
        Route::Callback(place)
    } else {
        Route::Imports(EXPORTS.map(|(name, ..)| library.function(name).unwrap_or(0)))
    };

    let hooking = sys::lock(&process.hooking);
    if is_known() {
        return;
    }
    let Some(free) = LOADED.get(copies().count()) else {
        drop(hooking);
        return session.note(
            "more than 4 copies of ROCTx are loaded, and calls of the later ones are not recorded",
        );
    };
    if let Route::Imports(exports) = &route {
        for (next, &export) in NEXT[copies().count()].iter().zip(exports) {
            next.store(export, Release);
        }
    }
    let _ = free.set(Instance {
        bias,
        route,
        linked: Default::default(),
    });
    if let Some(((import, ()), real)) = register
        && *REAL_REGISTER.get_or_init(|| real) == real
    {
        import.set(register_tables as *const () as usize);
    }
    drop(hooking);
    library.pin();
}

fn link_all(process: &Process, session: &Session) {
    let mut evicted = false;
    let hooking = sys::lock(&process.hooking);
    for (number, copy) in copies().filter(|_| !session.is_ending()) {
        if let Route::Tables { data, found } = &copy.route
            && found.get().is_none()
        {
            places::tables(data).map(|tables| found.set(tables));
        }
        let hooks = hooks::addresses(number);
        for (row, place) in copy.places() {
            // A tool that writes to a table calls what it replaced. One that registers a callback cannot.
            let was_linked = copy.linked[row].swap(true, Relaxed);
            if !was_linked || row == CALLBACK {
                let replaced = place.fetch_update(AcqRel, Acquire, |next| {
                    (next != hooks[row]).then(|| {
                        NEXT[number][row].store(next, Release);
                        hooks[row]
                    })
                });
                evicted |= was_linked && replaced.is_ok();
            }
        }
    }
    drop(hooking);
    if evicted {
        session.note("another tool replaced ROCTx's one callback during the recording; both are served again, but markers and ranges from in between are missing");
    }
}

/// One for each library of [`Route::Imports`].
fn callers() -> impl Iterator<Item = Callers> {
    copies().filter_map(|(number, copy)| {
        let Route::Imports(exports) = copy.route else {
            return None;
        };
        let rows = EXPORTS.iter().zip(exports).zip(hooks::addresses(number));
        let detours = rows.map(|((&(name, ..), real), hook)| (name, Detour { real, hook }));
        Some(Callers {
            detours: detours.filter(|(_, detour)| detour.real != 0).collect(),
            is_callee: is_roctx,
        })
    })
}

/// The library offers its tables to AMD's tools through this, just after it has built them.
const REGISTER: &CStr = c"rocprofiler_register_library_api_table";
static REAL_REGISTER: OnceLock<usize> = OnceLock::new();

#[allow(unsafe_code)]
unsafe extern "C-unwind" fn register_tables(
    name: Ptr,
    import: Ptr,
    version: u32,
    tables: Ptr,
    count: u64,
    id: Ptr,
) -> c_int {
    type Register = unsafe extern "C-unwind" fn(Ptr, Ptr, u32, Ptr, u64, Ptr) -> c_int;
    // SAFETY: this hook goes in only after the address is known. The arguments are the caller's.
    let result = unsafe {
        std::mem::transmute::<usize, Register>(*REAL_REGISTER.wait())(
            name, import, version, tables, count, id,
        )
    };
    if crate::thread::recording().is_some() {
        process::guarded(|| {
            let process = process::get();
            let session = process.sessions.current()?;
            link_all(process, &session);
            let is_found = |copy: &Instance| matches!(&copy.route, Route::Tables { found, .. } if found.get().is_some());
            if !copies().any(|(_, copy)| is_found(copy)) && !session.is_ending() {
                session.note("ROCTx calls are not recorded: wavetap does not recognise the tables of this librocprofiler-sdk-roctx");
            }
            Some(())
        });
    }
    result
}
