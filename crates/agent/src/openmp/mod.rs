//! OpenMP: its constructs as spans, and the construct that each piece of GPU work belongs to.
//!
//! A launched program is followed through OMPT, the runtime's interface for tools. That cannot be
//! started late, and GCC's runtime lacks it, so the runtimes' entry points are hooked as well. Those
//! hooks step aside wherever OMPT reports the same construct.

mod callbacks;
mod entries;
mod guest;
mod kinds;
mod loader;
mod nest;
mod place;
mod tool;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Release};

use wavetap_wire::Sources;

use crate::api::Function;
use crate::link;
use crate::process::{self, Process};
use crate::service::Runtime;
use crate::session::Session;

/// Call as a launched program starts, and as it loads a library. It joins the recorder only when it first uses OpenMP.
pub fn prepare() {
    if link::any_loaded(|name, _| loader::is_runtime(name)) {
        tool::come_first(process::get());
        entries::hook(process::get(), || true);
    }
}

#[derive(Default)]
pub struct OpenMp {
    /// The loader's count of objects at this recording's last look for callers.
    loads_seen: AtomicU64,
}

impl Runtime for OpenMp {
    fn functions(&self) -> &'static [&'static Function] {
        kinds::ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        if !session.settings.sources.has_any(Sources::OPENMP) {
            return;
        }
        let loads = link::load_count();
        if self.loads_seen.swap(loads, AcqRel) != loads {
            entries::hook(process, || !session.is_ending());
        }
    }

    fn finish(&self) {
        self.loads_seen.store(0, Release);
    }

    fn release(&self) -> bool {
        true
    }

    fn release_imports(&self, process: &Process) {
        entries::unhook(process);
    }
}
