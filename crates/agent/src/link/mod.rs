//! Finding a runtime in the process, and putting hooks in the path of its callers.

pub mod callers;
mod decode;
mod dynamic;
pub mod fork;
pub mod imports;
mod library;
pub mod notice;
pub mod table;

pub use library::{Library, any_loaded, load_count};

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::process::Generation;

/// The recording, and the loader's count, at a runtime's last look through the loaded objects.
#[derive(Default)]
pub struct Looked {
    generation: AtomicU32,
    loads: AtomicU64,
}

impl Looked {
    /// Runs `look` if either has changed.
    pub fn if_new(&self, generation: Generation, look: impl FnOnce()) {
        let loads = load_count();
        if (self.generation.load(Acquire), self.loads.load(Acquire)) != (generation, loads) {
            look();
            self.generation.store(generation, Release);
            self.loads.store(loads, Release);
        }
    }
}
