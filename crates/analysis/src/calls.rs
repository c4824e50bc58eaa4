//! Durations by API function, and what each function means to the GPU.

use std::cmp::Reverse;

use foldhash::HashMap;
use wavetap_trace::{Call, Definitions, FunctionId};

use crate::Durations;
use crate::summary::{DENSE_FUNCTIONS, timing_of};

/// The functions that were called. Those with one name add up.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    rows: Vec<CallRow>,
    by_name: HashMap<String, usize>,
    dense: Vec<Option<usize>>,
    sparse: HashMap<FunctionId, usize>,
}

#[derive(Clone, Debug)]
pub struct CallRow {
    pub name: String,
    pub domain: String,
    pub durations: Durations,
    pub(crate) effect: Option<Effect>,
}

/// What a call does that can keep the GPU waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Synchronize,
    Allocate,
    /// It allocates or registers host memory that the GPU can reach.
    Pin,
    Free,
    Copy,
    AsyncCopy,
}

impl Effect {
    /// In the order of their declaration, so that `as` gives the index.
    pub const ALL: [Self; 6] = {
        use Effect::*;
        [Synchronize, Allocate, Pin, Free, Copy, AsyncCopy]
    };

    fn of(function: &str) -> Option<Self> {
        Some(match function.strip_suffix("_spt").unwrap_or(function) {
            "hipDeviceSynchronize" | "hipCtxSynchronize" => Self::Synchronize,
            "hipStreamSynchronize" | "hipEventSynchronize" => Self::Synchronize,
            "hipMalloc" | "hipMallocPitch" | "hipMalloc3D" | "hipMallocArray" => Self::Allocate,
            "hipMemAllocPitch" | "hipExtMallocWithFlags" => Self::Allocate,
            "hipHostMalloc" | "hipHostAlloc" | "hipMallocHost" | "hipMemAllocHost" => Self::Pin,
            "hipHostRegister" | "hipMallocManaged" | "hipExtHostAlloc" => Self::Pin,
            "hipFree" | "hipFreeArray" | "hipHostFree" | "hipFreeHost" => Self::Free,
            "hipHostUnregister" => Self::Free,
            name if name.starts_with("hipMemcpy") && name.ends_with("Async") => Self::AsyncCopy,
            name if name.starts_with("hipMemcpy") => Self::Copy,
            _ => return None,
        })
    }
}

impl Calls {
    /// Counts the call, and gives the index of its row in [`Calls::rows`].
    #[inline]
    pub fn add(&mut self, definitions: &Definitions, call: &Call) -> usize {
        let index = self.find(definitions, call.function);
        self.count(index, call);
        index
    }

    /// In order of first sight. A row that a filter left out has no events.
    pub fn rows(&self) -> &[CallRow] {
        &self.rows
    }

    /// The rows that have events, the largest total first. A call's time includes the calls in it.
    pub fn ranked(&self) -> Vec<&CallRow> {
        let used = |row: &&CallRow| row.durations.totals.count() > 0;
        let mut rows = Vec::from_iter(self.rows.iter().filter(used));
        rows.sort_by_key(|&row| (Reverse(row.durations.totals.total), &row.name));
        rows
    }

    #[inline]
    pub(crate) fn find(&mut self, definitions: &Definitions, id: FunctionId) -> usize {
        match self.dense.get(id.0 as usize) {
            Some(&Some(index)) => index,
            _ => self.find_slowly(definitions, id),
        }
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, index: usize, call: &Call) {
        self.rows[index].durations.add(timing_of(call));
    }

    #[cold]
    fn find_slowly(&mut self, definitions: &Definitions, id: FunctionId) -> usize {
        if let Some(&index) = self.sparse.get(&id) {
            return index;
        }
        let name = definitions.function_name(id).into_owned();
        let index = *self.by_name.entry(name).or_insert_with_key(|name| {
            let domain = definitions.function(id).map(|known| known.domain.clone());
            self.rows.push(CallRow {
                name: name.clone(),
                domain: domain.unwrap_or_default(),
                durations: Durations::default(),
                effect: Effect::of(&wavetap_trace::domain::hip_name(name)),
            });
            self.rows.len() - 1
        });
        self.sparse.insert(id, index);
        if id.0 < DENSE_FUNCTIONS {
            let slot = id.0 as usize;
            self.dense.resize(self.dense.len().max(slot + 1), None);
            self.dense[slot] = Some(index);
        }
        index
    }
}
