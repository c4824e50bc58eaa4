//! Allocations and frees, and the copies and fills that return only when they are done.
//!
//! The hooks here keep the rules at the top of [`super::hooks`].
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Mutex;

use wavetap_wire::message::{Allocation, Body, HostCopy, MemoryOperation, Transfer, Work};
use wavetap_wire::{Lost, Sources};

use super::calls::{Calls, SUCCESS};
use super::hooks::hooks;
use crate::api::hsa as api;
use crate::api::{Function, Ptr};
use crate::process::{self, guarded};
use crate::sys;
use crate::thread::Thread;

/// Beyond this many live allocations, a free does not tell its size.
const LIVE_LIMIT: usize = 1 << 20;

/// What this recording knows of the runtime's memory.
#[derive(Default)]
pub struct Memory(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    /// A region has the same handle as its pool.
    agent_of_pool: HashMap<u64, u64>,
    live: HashMap<Name, Block>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Name {
    Address(u64),
    Virtual(u64),
    /// A queue has a main and an alternate block of scratch.
    Scratch {
        queue: u64,
        alternate: bool,
    },
}

/// Zeros where unknown.
#[derive(Clone, Copy, Default)]
pub struct Block {
    pub agent: u64,
    pub bytes: u64,
}

impl Memory {
    pub fn begin(&self, calls: Calls) {
        let pools = calls.agents().into_iter().flat_map(|agent| {
            calls
                .pools(agent)
                .into_iter()
                .map(move |pool| (pool, agent))
        });
        let agent_of_pool = pools.collect();
        *sys::lock(&self.0) = Ledger {
            agent_of_pool,
            live: HashMap::new(),
        };
    }

    pub fn add(&self, name: Name, block: Block) {
        let live = &mut sys::lock(&self.0).live;
        if live.len() < LIVE_LIMIT {
            live.insert(name, block);
        }
    }

    pub fn remove(&self, name: Name) -> Block {
        sys::lock(&self.0).live.remove(&name).unwrap_or_default()
    }

    fn agent_of(&self, pool: u64) -> u64 {
        sys::lock(&self.0)
            .agent_of_pool
            .get(&pool)
            .copied()
            .unwrap_or(0)
    }
}

/// The hook of `function`, if it has one here, and the source that it serves.
pub fn hook(function: &Function) -> Option<(usize, Sources)> {
    let (_, hook) = plain_hooks().find(|(special, _)| special.id == function.id)?;
    let moves = [
        &api::hsa_memory_copy::FUNCTION,
        &api::hsa_amd_memory_fill::FUNCTION,
    ];
    let moves = moves.iter().any(|mover| mover.id == function.id);
    Some((
        hook,
        if moves {
            Sources::COPIES
        } else {
            Sources::ALLOCATIONS
        },
    ))
}

hooks! {
    [hsa_amd_memory_pool_allocate] (pool: u64, bytes: u64, flags: u32, address: Ptr) -> u32, |real| {
        allocate(pool, bytes, address, Name::Address, real)
    }

    [hsa_memory_allocate] (region: u64, bytes: u64, address: Ptr) -> u32, |real| {
        allocate(region, bytes, address, Name::Address, real)
    }

    [hsa_amd_vmem_handle_create] (pool: u64, bytes: u64, kind: u32, flags: u64, handle: Ptr) -> u32, |real| {
        allocate(pool, bytes, handle, Name::Virtual, real)
    }

    [hsa_amd_memory_pool_free hsa_memory_free] (address: Ptr) -> u32, |real| {
        if address.is_null() { real() } else { free(Name::Address(address as u64), real) }
    }

    [hsa_amd_vmem_handle_release] (handle: u64) -> u32, |real| {
        free(Name::Virtual(handle), real)
    }

    [hsa_memory_copy] (to: Ptr, from: Ptr, bytes: u64) -> u32, |real| {
        transfer(Some(from), to, bytes, real)
    }

    [hsa_amd_memory_fill] (to: Ptr, value: u32, count: u64) -> u32, |real| {
        transfer(None, to, count.saturating_mul(4), real)
    }
}

/// This thread and the ledger, if `source` is being recorded.
pub fn tracing(source: Sources) -> Option<(&'static Thread, &'static Memory)> {
    let hsa = &process::existing()?.hsa;
    Some((hsa.tracing(source)?, &hsa.memory))
}

/// `real` stores the address or handle in `result`.
fn allocate(
    pool: u64,
    bytes: u64,
    result: Ptr,
    name: fn(u64) -> Name,
    real: impl FnOnce() -> u32,
) -> u32 {
    let Some((thread, memory)) = tracing(Sources::ALLOCATIONS) else {
        return real();
    };
    let work = thread.work();
    let status = real();
    if status == SUCCESS {
        // SAFETY: the runtime has just written there.
        let name = name(unsafe { result.cast::<u64>().read_unaligned() });
        guarded(|| {
            let block = Block {
                agent: memory.agent_of(pool),
                bytes,
            };
            memory.add(name, block);
            let is_virtual = matches!(name, Name::Virtual(_));
            report(
                thread,
                work,
                if is_virtual {
                    MemoryOperation::VirtualAllocate
                } else {
                    MemoryOperation::Allocate
                },
                name,
                block,
                0,
            );
        });
    }
    status
}

fn free(name: Name, real: impl FnOnce() -> u32) -> u32 {
    let Some(memory) = process::existing().map(|process| &process.hsa.memory) else {
        return real();
    };
    // Taken out first, and also during a pause: as soon as it is free, its address may be reused.
    let block = guarded(|| memory.remove(name)).unwrap_or_default();
    let Some((thread, _)) = tracing(Sources::ALLOCATIONS) else {
        return real();
    };
    let work = thread.work();
    let status = real();
    guarded(|| match (status, name) {
        (SUCCESS, Name::Virtual(_)) => {
            report(thread, work, MemoryOperation::VirtualFree, name, block, 0)
        }
        (SUCCESS, _) => report(thread, work, MemoryOperation::Free, name, block, 0),
        _ => memory.add(name, block),
    });
    status
}

/// Records an operation that began at `work` and ends now.
pub fn report(
    thread: &Thread,
    work: Work,
    operation: MemoryOperation,
    name: Name,
    block: Block,
    flags: u32,
) {
    let (Name::Address(place) | Name::Virtual(place) | Name::Scratch { queue: place, .. }) = name;
    let allocation = Allocation {
        work: Work { graph: 0, ..work },
        end: thread.stamp(),
        agent: block.agent,
        bytes: block.bytes,
        place,
        operation: operation as u32,
        flags,
    };
    thread.write(
        &thread.encode::<_, { Allocation::WORDS }>(&allocation),
        Some(Lost::Allocations),
    );
}

/// Asks the runtime whose memory each end is. A fill has no source.
pub fn describe_transfer(source: Option<Ptr>, destination: Ptr, bytes: u64) -> Option<Transfer> {
    let calls = Calls::new()?;
    let destination = calls.owner(destination);
    Some(Transfer {
        source: source.map_or(destination, |source| calls.owner(source)),
        destination,
        bytes,
        is_fill: source.is_none().into(),
    })
}

fn transfer(source: Option<Ptr>, destination: Ptr, bytes: u64, real: impl FnOnce() -> u32) -> u32 {
    let Some((thread, _)) = tracing(Sources::COPIES).filter(|_| bytes > 0) else {
        return real();
    };
    let transfer = guarded(|| describe_transfer(source, destination, bytes)).flatten();
    let work = thread.next_work();
    let status = real();
    if let (SUCCESS, Some(transfer)) = (status, transfer) {
        let copy = HostCopy {
            work,
            transfer,
            end: thread.stamp(),
        };
        guarded(|| {
            thread.write(
                &thread.encode::<_, { HostCopy::WORDS }>(&copy),
                Some(Lost::Copies),
            )
        });
    }
    status
}
