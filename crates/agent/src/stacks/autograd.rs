//! Lends the Python frames of `loss.backward()` to the threads that PyTorch runs the pass on.
//!
//! Those threads run no Python, and no thread may read another's frames. But the caller fills in the
//! first gradient itself, just before it waits, so its last stack says where it is.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use wavetap_wire::stack::END_OF_EVALUATION;

use crate::{sys, thread};

/// The thread that is in a backward pass, and its stack.
#[derive(Default)]
pub struct Caller {
    thread: AtomicUsize,
    stack: AtomicU32,
}

impl Caller {
    /// The id of the stack that the running thread works for, or 0.
    #[inline]
    pub fn of_this_thread(&self) -> u32 {
        thread_local! {
            static IS_WORKER: Cell<Option<bool>> = const { Cell::new(None) };
        }
        let stack = self.stack.load(Relaxed);
        if stack != 0 && IS_WORKER.get().is_none() {
            IS_WORKER.set(Some(sys::thread_name().starts_with(b"pt_autograd")));
        }
        if stack != 0 && IS_WORKER.get() == Some(true) {
            stack
        } else {
            0
        }
    }

    /// Call with each stack of a thread that works for no other.
    #[inline]
    pub fn saw(&self, stack: u32, starts_a_pass: bool) {
        if starts_a_pass {
            self.thread.store(thread::identity(), Relaxed);
            self.stack.store(stack, Relaxed);
        } else if self.stack.load(Relaxed) != 0 && self.thread.load(Relaxed) == thread::identity() {
            self.stack.store(0, Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Passes {
    /// The Python frames that are in `torch.autograd.backward` or `torch.autograd.grad`.
    entries: HashSet<u64>,
    /// By stack: the frames outside such a frame.
    callers: HashMap<u32, Vec<u64>>,
}

impl Passes {
    pub fn see_frame(&mut self, id: u32, function: &str, file: &str) {
        if ["backward", "grad"].contains(&function) && file.ends_with("torch/autograd/__init__.py")
        {
            self.entries.insert(id.into());
        }
    }

    /// Says whether a stack with these Python frames starts a pass.
    pub fn see_stack(&mut self, id: u32, frames: &[u64]) -> bool {
        let entry = frames.iter().position(|frame| self.entries.contains(frame));
        entry
            .inspect(|&entry| {
                let outside = frames[entry + 1..]
                    .iter()
                    .filter(|&&frame| frame != END_OF_EVALUATION);
                self.callers.insert(id, outside.copied().collect());
            })
            .is_some()
    }

    pub fn frames_of(&self, caller: u32) -> &[u64] {
        self.callers.get(&caller).map_or(&[], Vec::as_slice)
    }
}
