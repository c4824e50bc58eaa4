//! `roctracer_start` and `roctracer_stop`, with which programs tell the first rocprof when to record.
//! They are hooked in their callers' imports.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use super::gate;
use crate::link::Library;
use crate::link::callers::{Callers, Detour};
use crate::process::Process;
use crate::session::Session;

const NAMES: [&CStr; 2] = [c"roctracer_start", c"roctracer_stop"];
/// Their addresses, in a library that is pinned.
static REAL: OnceLock<[usize; 2]> = OnceLock::new();

fn is_roctracer(file: &[u8]) -> bool {
    file.starts_with(b"libroctracer64")
}

pub fn hook(process: &Process, session: &Session) {
    if !gate::hears_roctracer() {
        return;
    }
    if REAL.get().is_none()
        && let Some(library) = Library::each(is_roctracer).next()
        && let [Some(start), Some(stop)] = NAMES.map(|name| library.function(name))
    {
        library.pin();
        let _ = REAL.set([start, stop]);
    }
    callers().inspect(|callers| callers.hook(process, session));
}

pub fn unhook(process: &Process) {
    callers().inspect(|callers| callers.unhook(process));
}

fn callers() -> Option<Callers> {
    let hooks = [start as *const () as usize, stop as *const () as usize];
    let detours = REAL.get()?.iter().zip(hooks);
    let detours = detours.map(|(&real, hook)| Detour { real, hook });
    Some(Callers {
        detours: NAMES.into_iter().zip(detours).collect(),
        is_callee: is_roctracer,
    })
}

extern "C-unwind" fn start() {
    gate::resume();
    pass_on(0);
}

extern "C-unwind" fn stop() {
    pass_on(1);
    gate::pause();
}

fn pass_on(index: usize) {
    // SAFETY: it is the address of one of the two functions, which take and return nothing.
    unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn()>(REAL.wait()[index])() }
}
