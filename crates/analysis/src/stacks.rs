//! GPU time, and time spent waiting for the GPU, by the call stack that led to it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use wavetap_trace::{
    Call, Definitions, Direction, FunctionId, MemoryCopy, Origin, ProcessKey, Timing,
};

use crate::Totals;
use crate::summary::timing_of;

/// Stacks with the same frames add up, whatever their process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StackRow {
    /// The ids of its frames, from the outermost. `None` if the trace has lost them.
    pub frames: Option<Vec<u32>>,
    /// The function that the innermost frame called.
    pub function: Option<FunctionId>,
    /// By row of [`Kernels`](crate::Kernels).
    pub kernels: BTreeMap<usize, Totals>,
    pub copies: BTreeMap<Direction, Totals>,
    /// The calls that blocked until the GPU was done: synchronizations and synchronous copies.
    pub waits: Totals,
}

#[derive(Default)]
pub(crate) struct Stacks {
    totals: HashMap<(ProcessKey, u32, Option<FunctionId>, What), Totals>,
    blocks: HashMap<FunctionId, bool>,
    has_kernels: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum What {
    Kernel(usize),
    Copy(Direction),
    CopyByKernel(Direction),
    Wait,
}

impl StackRow {
    pub fn gpu_time(&self) -> u64 {
        let work = self.kernels.values().chain(self.copies.values());
        work.sum::<Totals>().total
    }
}

impl Stacks {
    #[inline]
    pub fn add_kernel(&mut self, origin: &Origin, row: usize, timing: Timing) {
        self.has_kernels = true;
        if origin.stack != 0 {
            self.add_work(origin, What::Kernel(row), timing);
        }
    }

    pub fn add_copy(&mut self, copy: &MemoryCopy) {
        let what = match copy.dispatch {
            0 => What::Copy(copy.direction),
            _ => What::CopyByKernel(copy.direction),
        };
        if copy.origin.stack != 0 {
            self.add_work(&copy.origin, what, copy.timing);
        }
    }

    #[inline(always)]
    pub fn add_call(&mut self, definitions: &Definitions, call: &Call) {
        if call.stack == 0 {
            return;
        }
        let name = || definitions.function_name(call.function);
        if *(self.blocks.entry(call.function)).or_insert_with(|| blocks(&name())) {
            let key = (call.process, call.stack, Some(call.function), What::Wait);
            self.totals.entry(key).or_default().add(timing_of(call), 0);
        }
    }

    /// Adds those that have seen nothing but calls. Only calls wait, so no key is in both.
    pub fn absorb_calls(&mut self, other: Self) {
        self.totals.extend(other.totals);
    }

    fn add_work(&mut self, origin: &Origin, what: What, timing: Timing) {
        let key = (origin.process, origin.stack, origin.function, what);
        self.totals.entry(key).or_default().add(timing, 0);
    }

    /// The most GPU time first, and then the most waiting.
    pub fn finish(self, definitions: &Definitions) -> Vec<StackRow> {
        let mut rows = BTreeMap::new();
        for ((process, stack, function, what), totals) in self.totals {
            // The kernel that did such a copy has a record of its own.
            if self.has_kernels && matches!(what, What::CopyByKernel(_)) {
                continue;
            }
            let frames = definitions.stack(process, stack);
            let row = rows.entry((frames, function)).or_insert_with(|| StackRow {
                frames: frames.map(<[u32]>::to_vec),
                function,
                ..StackRow::default()
            });
            let sum = match what {
                What::Kernel(kernel) => row.kernels.entry(kernel).or_default(),
                What::Copy(way) | What::CopyByKernel(way) => row.copies.entry(way).or_default(),
                What::Wait => &mut row.waits,
            };
            sum.merge(&totals);
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_cached_key(|row| Reverse((row.gpu_time(), row.waits.total)));
        rows
    }
}

fn blocks(function: &str) -> bool {
    function.contains("Synchronize")
        || function.contains("signal_wait")
        || function.contains("Memcpy") && !function.contains("Async")
}
