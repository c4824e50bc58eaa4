//! The tables that only the root table leads to: images, the finalizer, and the one for tools.
//!
//! The first two are part of an object that the last `hsa_shut_down` frees, so their entries are
//! forgotten for the length of every such call. All here runs under `Process::hooking`.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Sources;

use super::scratch;
use crate::api::Function;
use crate::api::hsa::ALL;
use crate::link::Library;
use crate::link::table::{self, Indirect, Root};
use crate::session::Session;

/// Each table's place among the root's pointers.
const TABLES: [(Sources, usize); 2] = [(Sources::HSA_FINALIZER, 2), (Sources::HSA_IMAGE, 3)];
const TOOLS: usize = 4;

struct Located {
    root: Option<Root>,
    /// Each function that the runtime exports, and the way from that to its entry if it is known.
    exports: Vec<(&'static Function, Option<Indirect>)>,
}

static LOCATED: OnceLock<Located> = OnceLock::new();

/// `core` and `amd` are the addresses of those two tables. Needs no lock.
pub fn locate(library: &Library, core: usize, amd: usize) {
    let functions = ALL
        .iter()
        .filter(|function| is_extension(function) && library.function(function.name).is_some());
    let exports = functions
        .map(|&function| (function, Indirect::of(library, function)))
        .collect();
    let _ = LOCATED.set(Located {
        root: Root::before(library, core, amd),
        exports,
    });
}

pub fn is_extension(function: &Function) -> bool {
    TABLES.iter().any(|&(source, _)| source == function.source)
}

#[derive(Default)]
pub struct Extensions {
    /// Calls of `hsa_shut_down` in progress.
    shutting_down: AtomicU32,
}

impl Extensions {
    /// Call while the runtime is up.
    pub fn link(&self, session: &Session) {
        let sources = session.settings.sources;
        let Some(Located { root, exports }) = LOCATED.get() else {
            return;
        };
        if sources.has_any(Sources::SCRATCH)
            && !scratch::link(root.and_then(|root| root.entries(TOOLS)))
        {
            session.note("scratch memory is not recorded: this HSA runtime has no table through which to report it");
        }
        if self.shutting_down.load(Relaxed) != 0 {
            return;
        }
        for (source, place) in TABLES
            .into_iter()
            .filter(|&(source, _)| sources.has_any(source))
        {
            let exports = || {
                exports
                    .iter()
                    .filter(|(function, _)| function.source == source)
            };
            let entries = root.and_then(|root| root.entries(place));
            // These tables do not always state their size. Ours has a row for every entry.
            let rows = ALL
                .iter()
                .filter(|function| function.source == source)
                .count();
            for &(function, way) in exports() {
                match way.zip(entries).and_then(|(way, start)| way.entry_in(start..start + 8 * rows)) {
                    Some(entry) => {
                        function.slot.store(entry, Relaxed);
                        table::link(function, Some(function.wrapper()));
                    }
                    None => session.note("some image or finalizer calls are not recorded: wavetap does not recognise this runtime's table of them"),
                }
            }
        }
    }

    pub fn unlink(&self) {
        scratch::unlink();
        functions().for_each(|function| table::unlink(function, function.wrapper()));
    }

    pub fn before_shut_down(&self) {
        self.shutting_down.fetch_add(1, Relaxed);
        for function in functions() {
            table::unlink(function, function.wrapper());
            function.slot.store(0, Relaxed);
        }
    }

    pub fn after_shut_down(&self) {
        self.shutting_down.fetch_sub(1, Relaxed);
    }
}

fn functions() -> impl Iterator<Item = &'static Function> {
    ALL.iter()
        .copied()
        .filter(|function| is_extension(function))
}
