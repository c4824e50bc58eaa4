//! The records of copies, fills and allocations.

use wavetap_trace::{self as trace, AgentKind, Direction, MemoryOperation, Origin, Record, Timing};
use wavetap_wire::message::{self, Transfer};

use super::catalogue::Catalogue;

/// `dispatch` is the id of the kernel that did it, or 0.
pub fn copy(
    catalogue: &Catalogue,
    origin: Origin,
    timing: Timing,
    transfer: Transfer,
    dispatch: u64,
) -> Record {
    let [(source, from), (destination, to)] =
        [transfer.source, transfer.destination].map(|agent| catalogue.agent(agent, AgentKind::Cpu));
    let direction = match (from, to) {
        _ if transfer.is_fill != 0 => Direction::Fill,
        (AgentKind::Cpu, AgentKind::Cpu) => Direction::HostToHost,
        (AgentKind::Cpu, AgentKind::Gpu) => Direction::HostToDevice,
        (AgentKind::Gpu, AgentKind::Cpu) => Direction::DeviceToHost,
        (AgentKind::Gpu, AgentKind::Gpu) => Direction::DeviceToDevice,
        _ => Direction::Unknown,
    };
    Record::Copy(trace::MemoryCopy {
        origin,
        timing,
        direction,
        source,
        destination,
        bytes: transfer.bytes,
        dispatch,
    })
}

pub fn allocation(
    catalogue: &mut Catalogue,
    origin: Origin,
    end: u64,
    allocation: message::Allocation,
) -> Record {
    use message::MemoryOperation as Wire;
    #[rustfmt::skip]
    const OPERATIONS: [(Wire, MemoryOperation, bool); 7] = [
        (Wire::Allocate,        MemoryOperation::Allocate,        false),
        (Wire::Free,            MemoryOperation::Free,            false),
        (Wire::VirtualAllocate, MemoryOperation::VirtualAllocate, false),
        (Wire::VirtualFree,     MemoryOperation::VirtualFree,     false),
        (Wire::ScratchAllocate, MemoryOperation::ScratchAllocate, true),
        (Wire::ScratchFree,     MemoryOperation::ScratchFree,     true),
        (Wire::ScratchReclaim,  MemoryOperation::ScratchReclaim,  true),
    ];
    let known = OPERATIONS
        .into_iter()
        .find(|&(wire, ..)| wire as u32 == allocation.operation);
    let (operation, is_scratch) = known
        .map(|(_, operation, is_scratch)| (operation, is_scratch))
        .unwrap_or_default();
    let (agent, kind) = catalogue.agent(allocation.agent, AgentKind::Other);
    Record::Allocation(trace::Allocation {
        origin,
        end: end.max(origin.submitted),
        operation,
        agent: (kind != AgentKind::Other).then_some(agent),
        bytes: allocation.bytes,
        address: if is_scratch { 0 } else { allocation.place },
        queue: if is_scratch {
            catalogue.queue(allocation.place)
        } else {
            0
        },
        flags: allocation.flags,
    })
}
