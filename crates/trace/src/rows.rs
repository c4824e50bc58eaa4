//! Events as rows of integers. A value's position is its column's tag in the file, so a new value
//! goes at the end of its row, and 0 must mean what its absence means in older traces.

use crate::model::*;

pub const CALL_COLUMNS: usize = 10;
pub const SPAN_COLUMNS: usize = 11;
pub const DISPATCH_COLUMNS: usize = 26;
pub const COPY_COLUMNS: usize = 18;
pub const ALLOCATION_COLUMNS: usize = 19;
/// Calls and spans begin with the same columns.
const HOST_COLUMNS: usize = 9;
/// So do dispatches, copies and allocations. Their own columns follow, and then the stack.
const WORK_COLUMNS: usize = 12;
/// A dispatch has this one after its stack.
const PROBED: usize = 25;

/// Indexed by the number that stands for each in the file.
const DIRECTIONS: [Direction; 6] = [
    Direction::Unknown,
    Direction::HostToHost,
    Direction::HostToDevice,
    Direction::DeviceToHost,
    Direction::DeviceToDevice,
    Direction::Fill,
];
const SHAPES: [Shape; 3] = [Shape::Free, Shape::Nested, Shape::Instant];
const OPERATIONS: [MemoryOperation; 8] = [
    MemoryOperation::Unknown,
    MemoryOperation::Allocate,
    MemoryOperation::Free,
    MemoryOperation::VirtualAllocate,
    MemoryOperation::VirtualFree,
    MemoryOperation::ScratchAllocate,
    MemoryOperation::ScratchFree,
    MemoryOperation::ScratchReclaim,
];

const UNFINISHED: u64 = 0;
const TIMED: u64 = 1;
const UNTIMED: u64 = 2;

#[inline]
pub fn from_call(call: &Call, values: Option<&[u64]>) -> [u64; CALL_COLUMNS] {
    [
        call.process.0.into(),
        call.tid.into(),
        call.function.0.into(),
        call.correlation,
        call.ancestor,
        call.start,
        call.end.wrapping_sub(call.start),
        call.unfinished.into(),
        values.map_or(0, |values| values.len() as u64 + 1),
        call.stack.into(),
    ]
}

/// Holds the number of a call's or a span's values plus 1, or 0.
pub const VALUES_COLUMN: usize = HOST_COLUMNS - 1;

/// How many values a call's or a span's row has, if it has any.
#[inline]
pub fn value_count(row: &[u64]) -> Option<u64> {
    row[VALUES_COLUMN].checked_sub(1)
}

#[inline]
pub fn to_call(row: [u64; CALL_COLUMNS]) -> Call {
    let [
        process,
        tid,
        function,
        correlation,
        ancestor,
        start,
        duration,
        unfinished,
        _,
        stack,
    ] = row;
    Call {
        process: ProcessKey(process as u32),
        tid: tid as u32,
        function: FunctionId(function as u32),
        correlation,
        ancestor,
        start,
        end: start.wrapping_add(duration),
        unfinished: unfinished != 0,
        stack: stack as u32,
    }
}

pub fn from_span(span: &Span, name: u64) -> [u64; SPAN_COLUMNS] {
    let mut row = [0; SPAN_COLUMNS];
    row[..CALL_COLUMNS].copy_from_slice(&from_call(&span.call, Some(&span.values)));
    row[HOST_COLUMNS..].copy_from_slice(&[number_of(&SHAPES, span.shape), name]);
    row
}

pub fn to_span(row: [u64; SPAN_COLUMNS], names: &[String], values: Vec<u64>) -> Span {
    let [call @ .., name] = row;
    let [.., shape] = call;
    Span {
        call: Call {
            stack: 0,
            ..to_call(call)
        },
        name: names.get(name as usize).cloned().unwrap_or_default(),
        shape: meaning_of(&SHAPES, shape),
        values,
    }
}

pub fn from_allocation(allocation: &Allocation) -> [u64; ALLOCATION_COLUMNS] {
    let own = [
        number_of(&OPERATIONS, allocation.operation),
        allocation.agent.map_or(0, |id| u64::from(id.0) + 1),
        allocation.bytes,
        allocation.address,
        allocation.queue.into(),
        allocation.flags.into(),
    ];
    let (start, end) = (allocation.origin.submitted, allocation.end);
    from_work(&allocation.origin, Timing::Timed { start, end }, &own)
}

pub fn to_allocation(row: [u64; ALLOCATION_COLUMNS]) -> Allocation {
    let (origin, timing, [operation, agent, bytes, address, queue, flags]) = to_work(&row);
    Allocation {
        origin,
        end: match timing {
            Timing::Timed { end, .. } => end,
            _ => origin.submitted,
        },
        operation: meaning_of(&OPERATIONS, operation),
        agent: agent.checked_sub(1).map(|id| AgentId(id as u32)),
        bytes,
        address,
        queue: queue as u32,
        flags: flags as u32,
    }
}

pub fn from_dispatch(dispatch: &Dispatch) -> [u64; DISPATCH_COLUMNS] {
    let own = [
        dispatch.id,
        dispatch.kernel.0.into(),
        dispatch.agent.0.into(),
        dispatch.queue.into(),
        dispatch.grid[0].into(),
        dispatch.grid[1].into(),
        dispatch.grid[2].into(),
        dispatch.workgroup[0].into(),
        dispatch.workgroup[1].into(),
        dispatch.workgroup[2].into(),
        dispatch.lds.into(),
        dispatch.scratch.into(),
    ];
    let mut row = from_work(&dispatch.origin, dispatch.timing, &own);
    row[PROBED] = dispatch.probed.into();
    row
}

#[inline(always)]
pub fn to_dispatch(row: &[u64; DISPATCH_COLUMNS]) -> Dispatch {
    let (
        origin,
        timing,
        [
            id,
            kernel,
            agent,
            queue,
            gx,
            gy,
            gz,
            wx,
            wy,
            wz,
            lds,
            scratch,
        ],
    ) = to_work(row);
    Dispatch {
        origin,
        timing,
        id,
        kernel: KernelId(kernel as u32),
        agent: AgentId(agent as u32),
        queue: queue as u32,
        grid: [gx as u32, gy as u32, gz as u32],
        workgroup: [wx as u32, wy as u32, wz as u32],
        lds: lds as u32,
        scratch: scratch as u32,
        probed: row[PROBED] != 0,
    }
}

pub fn from_copy(copy: &MemoryCopy) -> [u64; COPY_COLUMNS] {
    let own = [
        number_of(&DIRECTIONS, copy.direction),
        copy.source.0.into(),
        copy.destination.0.into(),
        copy.bytes,
        copy.dispatch,
    ];
    from_work(&copy.origin, copy.timing, &own)
}

#[inline]
pub fn to_copy(row: [u64; COPY_COLUMNS]) -> MemoryCopy {
    let (origin, timing, [direction, source, destination, bytes, dispatch]) = to_work(&row);
    MemoryCopy {
        origin,
        timing,
        direction: meaning_of(&DIRECTIONS, direction),
        source: AgentId(source as u32),
        destination: AgentId(destination as u32),
        bytes,
        dispatch,
    }
}

fn number_of<T: PartialEq>(table: &[T], value: T) -> u64 {
    table.iter().position(|known| *known == value).unwrap_or(0) as u64
}

fn meaning_of<T: Copy + Default>(table: &[T], number: u64) -> T {
    table.get(number as usize).copied().unwrap_or_default()
}

fn from_work<const N: usize>(origin: &Origin, timing: Timing, own: &[u64]) -> [u64; N] {
    // Work without times repeats its submission, which keeps the column's differences small.
    let (state, start, end) = match timing {
        Timing::Timed { start, end } => (TIMED, start, end),
        Timing::Untimed => (UNTIMED, origin.submitted, origin.submitted),
        Timing::Unfinished => (UNFINISHED, origin.submitted, origin.submitted),
    };
    let mut row = [0; N];
    row[..WORK_COLUMNS].copy_from_slice(&[
        origin.process.0.into(),
        origin.tid.into(),
        origin.correlation,
        origin.function.map_or(0, |id| u64::from(id.0) + 1),
        origin.stream.into(),
        origin.submitted,
        state,
        start,
        end.wrapping_sub(start),
        origin.span,
        origin.graph.into(),
        origin.node.into(),
    ]);
    row[WORK_COLUMNS..][..own.len()].copy_from_slice(own);
    row[WORK_COLUMNS + own.len()] = origin.stack.into();
    row
}

#[inline(always)]
fn to_work<const OWN: usize>(row: &[u64]) -> (Origin, Timing, [u64; OWN]) {
    let origin = Origin {
        process: ProcessKey(row[0] as u32),
        tid: row[1] as u32,
        correlation: row[2],
        function: row[3].checked_sub(1).map(|id| FunctionId(id as u32)),
        stream: row[4] as u32,
        submitted: row[5],
        span: row[9],
        graph: row[10] as u32,
        node: row[11] as u32,
        stack: row[WORK_COLUMNS + OWN] as u32,
    };
    let timing = match (row[6], row[7], row[7].checked_add(row[8])) {
        (UNFINISHED, ..) => Timing::Unfinished,
        (TIMED, start, Some(end)) => Timing::Timed { start, end },
        _ => Timing::Untimed,
    };
    let own = std::array::from_fn(|index| row[WORK_COLUMNS + index]);
    (origin, timing, own)
}
