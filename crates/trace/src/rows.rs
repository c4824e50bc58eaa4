//! Events as rows of integers. A value's position is its column's tag in the file, so a new value
//! goes at the end of its row, and 0 must mean what its absence means in older traces.

use crate::model::*;

pub const CALL_COLUMNS: usize = 7;
pub const DISPATCH_COLUMNS: usize = 21;
pub const COPY_COLUMNS: usize = 13;
/// Dispatches and copies begin with the same columns.
const WORK_COLUMNS: usize = 9;

/// Indexed by the number that stands for each in the file.
const DIRECTIONS: [Direction; 5] = [
    Direction::Unknown,
    Direction::HostToHost,
    Direction::HostToDevice,
    Direction::DeviceToHost,
    Direction::DeviceToDevice,
];

const UNFINISHED: u64 = 0;
const TIMED: u64 = 1;
const UNTIMED: u64 = 2;

#[inline]
pub fn from_call(call: &Call) -> [u64; CALL_COLUMNS] {
    [
        call.process.0.into(),
        call.tid.into(),
        call.function.0.into(),
        call.correlation,
        call.ancestor,
        call.start,
        call.end.wrapping_sub(call.start),
    ]
}

pub fn to_call(row: [u64; CALL_COLUMNS]) -> Call {
    let [
        process,
        tid,
        function,
        correlation,
        ancestor,
        start,
        duration,
    ] = row;
    Call {
        process: ProcessKey(process as u32),
        tid: tid as u32,
        function: FunctionId(function as u32),
        correlation,
        ancestor,
        start,
        end: start.wrapping_add(duration),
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
    from_work(&dispatch.origin, dispatch.timing, &own)
}

pub fn to_dispatch(row: [u64; DISPATCH_COLUMNS]) -> Dispatch {
    let (origin, timing, own) = to_work(&row);
    let [id, narrow @ ..]: [u64; DISPATCH_COLUMNS - WORK_COLUMNS] = own;
    let [kernel, agent, queue, gx, gy, gz, wx, wy, wz, lds, scratch] = narrow.map(|v| v as u32);
    Dispatch {
        origin,
        timing,
        id,
        kernel: KernelId(kernel),
        agent: AgentId(agent),
        queue,
        grid: [gx, gy, gz],
        workgroup: [wx, wy, wz],
        lds,
        scratch,
    }
}

pub fn from_copy(copy: &MemoryCopy) -> [u64; COPY_COLUMNS] {
    let direction = DIRECTIONS.iter().position(|&known| known == copy.direction);
    let own = [
        direction.unwrap_or(0) as u64,
        copy.source.0.into(),
        copy.destination.0.into(),
        copy.bytes,
    ];
    from_work(&copy.origin, copy.timing, &own)
}

pub fn to_copy(row: [u64; COPY_COLUMNS]) -> MemoryCopy {
    let (origin, timing, [direction, source, destination, bytes]) = to_work(&row);
    let direction = DIRECTIONS.get(direction as usize).copied();
    MemoryCopy {
        origin,
        timing,
        direction: direction.unwrap_or_default(),
        source: AgentId(source as u32),
        destination: AgentId(destination as u32),
        bytes,
    }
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
    ]);
    row[WORK_COLUMNS..].copy_from_slice(own);
    row
}

fn to_work<const OWN: usize>(row: &[u64]) -> (Origin, Timing, [u64; OWN]) {
    let origin = Origin {
        process: ProcessKey(row[0] as u32),
        tid: row[1] as u32,
        correlation: row[2],
        function: row[3].checked_sub(1).map(|id| FunctionId(id as u32)),
        stream: row[4] as u32,
        submitted: row[5],
    };
    let timing = match (row[6], row[7], row[7].checked_add(row[8])) {
        (UNFINISHED, ..) => Timing::Unfinished,
        (TIMED, start, Some(end)) => Timing::Timed { start, end },
        _ => Timing::Untimed,
    };
    let own = std::array::from_fn(|index| row[WORK_COLUMNS + index]);
    (origin, timing, own)
}
