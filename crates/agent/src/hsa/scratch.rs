//! Scratch memory, which the runtime gives to a queue when a kernel needs it. It reports that
//! through its table for tools, whose entries are null until a tool fills them.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Sources;
use wavetap_wire::message::{MemoryOperation, Work};

use super::abi::Queue;
use super::calls::{Calls, SUCCESS};
use super::memory::{self, Block, Name};
use crate::api::{Domain, Function, Ptr};
use crate::link::table;
use crate::process::{self, Generation, guarded};

/// The start and the end of an allocation, of a free, and of a reclaim. They are in no trace.
static ENTRIES: [Function; 6] = [const { Function::new(Domain::HsaAmd, 0, "\0", event as Ptr) }; 6];

/// What every `hsa_amd_event_scratch_*_t` starts with.
#[repr(C)]
struct Event {
    /// Its entry in the table, counting from 1.
    kind: u32,
    queue: Ptr,
    flags: u32,
}

#[repr(C)]
struct AllocationEnd {
    event: Event,
    dispatch: u64,
    bytes: u64,
}

/// `entries` is the address of the table's first entry. Says whether there is such a table.
pub fn link(entries: Option<usize>) -> bool {
    let Some(entries) = entries else { return false };
    for (index, entry) in ENTRIES.iter().enumerate() {
        entry.slot.store(entries + 8 * index, Relaxed);
        table::link(entry, Some(entry.wrapper()));
    }
    true
}

pub fn unlink() {
    for entry in &ENTRIES {
        table::unlink(entry, entry.wrapper());
    }
}

pub fn recheck() {
    ENTRIES
        .iter()
        .for_each(|entry| table::recheck(entry, entry.wrapper()));
}

unsafe extern "C-unwind" fn event(pointer: *const Event) -> u32 {
    // SAFETY: the runtime passes an event, which lasts for the call.
    let event = unsafe { &*pointer };
    // SAFETY: the end of an allocation has the longer form.
    let bytes = (event.kind == 2).then(|| unsafe { (*pointer.cast::<AllocationEnd>()).bytes });
    guarded(|| record(event, bytes));
    match ENTRIES
        .get((event.kind as usize).wrapping_sub(1))
        .map_or(0, Function::real)
    {
        0 => SUCCESS,
        // SAFETY: it is another tool's handler of the same event.
        other => unsafe {
            std::mem::transmute::<usize, unsafe extern "C-unwind" fn(*const Event) -> u32>(other)(
                pointer,
            )
        },
    }
}

fn record(event: &Event, bytes: Option<u64>) -> Option<()> {
    const ALTERNATE: u32 = 2;
    thread_local! {
        static BEGUN: Cell<Option<(Generation, Work)>> = const { Cell::new(None) };
    }
    let (thread, ledger) = memory::tracing(Sources::SCRATCH)?;
    let operation = match event.kind {
        2 => MemoryOperation::ScratchAllocate,
        4 => MemoryOperation::ScratchFree,
        6 => MemoryOperation::ScratchReclaim,
        _ => {
            BEGUN.set(Some((thread.generation(), thread.work())));
            return None;
        }
    };
    let (_, work) = BEGUN
        .take()
        .filter(|&(generation, _)| generation == process::generation())?;
    // SAFETY: the queue is alive while the runtime works on its scratch.
    let queue = unsafe { Queue::new(event.queue) }?;
    let name = Name::Scratch {
        queue: queue.id(),
        alternate: event.flags & ALTERNATE != 0,
    };
    let block = match bytes {
        Some(bytes) => {
            let block = Block {
                agent: Calls::new()?.agent_of_queue(queue),
                bytes,
            };
            ledger.add(name, block);
            block
        }
        None => ledger.remove(name),
    };
    memory::report(thread, work, operation, name, block, event.flags);
    Some(())
}
