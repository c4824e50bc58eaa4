//! Puts hooks in the imports of every object that calls a library, and takes them out again.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::{Library, imports};
use crate::process::Process;
use crate::session::Session;
use crate::sys;

/// The addresses of a function, and of the hook that stands in front of it.
#[derive(Clone, Copy)]
pub struct Detour {
    pub real: usize,
    pub hook: usize,
}

/// The detours for those of `names` that `find` knows. Each hook finds its function in `reals`.
pub fn detours<const N: usize>(
    names: [&'static CStr; N],
    hooks: [usize; N],
    reals: &[AtomicUsize; N],
    find: impl Fn(&CStr) -> Option<usize>,
) -> HashMap<&'static CStr, Detour> {
    let detour = |index: usize| {
        let (real, hook) = (find(names[index])?, hooks[index]);
        reals[index].store(real, SeqCst);
        Some((names[index], Detour { real, hook }))
    };
    (0..N).filter_map(detour).collect()
}

pub struct Callers {
    pub detours: HashMap<&'static CStr, Detour>,
    /// Picks out the library itself by its file name. Its own calls are left alone.
    pub is_callee: fn(&[u8]) -> bool,
}

impl Callers {
    pub fn hook(&self, process: &Process, session: &Session) {
        self.edit(process, |import, Detour { real, hook }| {
            // Anything else there is another tool's hook, which must keep its place.
            if (import.get() == real || import.is_unbound()) && !session.is_ending() {
                import.set(hook);
            }
        });
    }

    pub fn unhook(&self, process: &Process) {
        self.edit(process, |import, Detour { real, hook }| {
            if import.get() == hook && process.sessions.current().is_none() {
                import.set(real);
            }
        });
    }

    /// Has hooks in while `work` runs, and tells it whether there are any. An import that has not
    /// been used yet is left alone: it may be meant for another copy of the library.
    pub fn hook_briefly<T>(&self, process: &Process, work: impl FnOnce(bool) -> T) -> T {
        let any = Cell::new(false);
        self.edit(process, |import, Detour { real, hook }| {
            if import.get() == real {
                import.set(hook);
                any.set(true);
            }
        });
        let result = work(any.get());
        self.edit(process, |import, Detour { real, hook }| {
            if import.get() == hook {
                import.set(real);
            }
        });
        result
    }

    fn edit(&self, process: &Process, edit: impl Fn(&imports::Import, Detour)) {
        for caller in Library::each(|file| !self.detours.is_empty() && !(self.is_callee)(file)) {
            for (import, detour) in imports::find(&caller, &self.detours) {
                let _hooking = sys::lock(&process.hooking);
                edit(&import, detour);
            }
        }
    }
}
