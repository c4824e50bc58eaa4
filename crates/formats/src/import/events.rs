//! Puts a foreign trace's events in the model's order, and joins those that share a correlation id.
//!
//! Both take a sort, on disk if need be. The first brings together a marker and its text, and a call
//! and the work that it submitted. The second puts calls and spans in the order of their ends, and
//! all else back in the order of the file.

use std::io;
use std::path::Path;

use wavetap_trace::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::spill::Spill;
use crate::sorter::Sorter;

/// What an [`Item`] is. The first sort needs this order.
mod class {
    pub const TEXT: u32 = 0;
    pub const SPAN: u32 = 1;
    pub const CALL: u32 = 2;
    pub const DISPATCH: u32 = 3;
    pub const COPY: u32 = 4;
    pub const ALLOCATION: u32 = 5;
}

const NO_FUNCTION: u32 = u32::MAX;
const NO_AGENT: u64 = u64::MAX;

/// Each in the order of its declaration, so that `as` gives the index.
const SHAPES: [Shape; 3] = [Shape::Free, Shape::Nested, Shape::Instant];
const DIRECTIONS: [Direction; 6] = {
    use Direction::*;
    [
        Unknown,
        HostToHost,
        HostToDevice,
        DeviceToHost,
        DeviceToDevice,
        Fill,
    ]
};
const OPERATIONS: [MemoryOperation; 8] = {
    use MemoryOperation::*;
    [
        Unknown,
        Allocate,
        Free,
        VirtualAllocate,
        VirtualFree,
        ScratchAllocate,
        ScratchFree,
        ScratchReclaim,
    ]
};

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Item {
    process: u32,
    class: u32,
    tid: u32,
    function: u32,
    correlation: u64,
    start: u64,
    end: u64,
    /// Where the rest of it is in the spill.
    body: u64,
    /// For a span, where its text is. For GPU work, when it was submitted.
    joined: u64,
}

type ItemSorter<'a> = Sorter<'a, Item, fn(&Item) -> [u64; 4]>;

pub struct Events<'a> {
    folder: &'a Path,
    items: ItemSorter<'a>,
    spill: Spill<'a>,
}

impl<'a> Events<'a> {
    pub fn new(folder: &'a Path) -> Self {
        let by_correlation: fn(&Item) -> _ = |item| {
            let (process, class) = (item.process.into(), item.class.into());
            [process, item.correlation, class, item.body]
        };
        Self {
            folder,
            items: Sorter::new(folder, by_correlation),
            spill: Spill::new(folder),
        }
    }

    /// The text of the span with this correlation id.
    pub fn text(&mut self, process: ProcessKey, correlation: u64, text: &str) -> io::Result<()> {
        let item = Item {
            process: process.0,
            class: class::TEXT,
            correlation,
            ..Item::default()
        };
        self.push(item, &[], text)
    }

    pub fn host(
        &mut self,
        call: &Call,
        span: Option<(Shape, &str)>,
        values: &[u64],
    ) -> io::Result<()> {
        let item = Item {
            process: call.process.0,
            class: span.map_or(class::CALL, |_| class::SPAN),
            tid: call.tid,
            function: call.function.0,
            correlation: call.correlation,
            start: call.start,
            end: call.end,
            ..Item::default()
        };
        let (shape, text) = span.unwrap_or_default();
        let own = [call.ancestor, shape as u64, call.unfinished.into()];
        self.push(item, &[&own, values].concat(), text)
    }

    pub fn dispatch(&mut self, dispatch: &Dispatch) -> io::Result<()> {
        let Dispatch {
            kernel,
            agent,
            queue,
            lds,
            scratch,
            ..
        } = *dispatch;
        let small = [kernel.0, agent.0, queue, lds, scratch].into_iter();
        let small = small
            .chain(dispatch.grid)
            .chain(dispatch.workgroup)
            .chain([dispatch.probed.into()]);
        let own = Vec::from_iter([dispatch.id].into_iter().chain(small.map(u64::from)));
        self.work(class::DISPATCH, &dispatch.origin, dispatch.timing, &own)
    }

    pub fn copy(&mut self, copy: &MemoryCopy) -> io::Result<()> {
        let (source, destination) = (copy.source.0.into(), copy.destination.0.into());
        let own = [
            copy.direction as u64,
            source,
            destination,
            copy.bytes,
            copy.dispatch,
        ];
        self.work(class::COPY, &copy.origin, copy.timing, &own)
    }

    pub fn allocation(&mut self, allocation: &Allocation) -> io::Result<()> {
        let own = [
            allocation.operation as u64,
            allocation.agent.map_or(NO_AGENT, |agent| agent.0.into()),
            allocation.bytes,
            allocation.address,
            allocation.queue.into(),
            allocation.flags.into(),
        ];
        let (start, end) = (allocation.origin.submitted, allocation.end);
        let timing = Timing::Timed { start, end };
        self.work(class::ALLOCATION, &allocation.origin, timing, &own)
    }

    fn work(&mut self, class: u32, origin: &Origin, timing: Timing, own: &[u64]) -> io::Result<()> {
        let (state, start, end) = match timing {
            Timing::Timed { start, end } => (0, start, end),
            Timing::Untimed => (1, origin.submitted, origin.submitted),
            Timing::Unfinished => (2, origin.submitted, origin.submitted),
        };
        let item = Item {
            process: origin.process.0,
            class,
            tid: origin.tid,
            function: NO_FUNCTION,
            correlation: origin.correlation,
            start,
            end,
            body: 0,
            joined: origin.submitted,
        };
        let shared = [state, origin.stream, origin.graph, origin.node].map(u64::from);
        self.push(item, &[&shared, own].concat(), "")
    }

    fn push(&mut self, mut item: Item, numbers: &[u64], text: &str) -> io::Result<()> {
        item.body = self.spill.put(numbers, text)?;
        self.items.push(item)
    }

    /// Gives out every event.
    pub fn finish(mut self, mut give: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
        let in_order: fn(&Item) -> _ = |item| match item.class {
            class::SPAN | class::CALL => [1, item.end, !item.start, item.body],
            _ => [0, 0, 0, item.body],
        };
        let mut ordered: ItemSorter = Sorter::new(self.folder, in_order);
        let mut items = self.items.finish()?;
        let (mut text, mut caller) = (None::<Item>, None::<Item>);
        while let Some(mut item) = items.next()? {
            let id = (item.process, item.correlation);
            let same = |other: &Item| id.1 != 0 && (other.process, other.correlation) == id;
            match item.class {
                class::TEXT => {
                    text = Some(item);
                    continue;
                }
                class::SPAN => item.joined = text.filter(same).unwrap_or(item).body,
                class::CALL => caller = Some(item),
                _ => {
                    if let Some(caller) = caller.filter(same) {
                        item.function = caller.function;
                        item.tid = if item.tid == 0 { caller.tid } else { item.tid };
                        // No format says when within the call the work was handed over.
                        item.joined = caller.start.min(item.joined);
                    }
                }
            }
            ordered.push(item)?;
        }
        drop(items);
        let mut ordered = ordered.finish()?;
        while let Some(item) = ordered.next()? {
            give(match item.class {
                class::SPAN | class::CALL => host_record(&item, &mut self.spill)?,
                _ => work_record(&item, &self.spill.get(item.body)?.0),
            })?;
        }
        Ok(())
    }
}

fn host_record(item: &Item, spill: &mut Spill) -> io::Result<Record> {
    let (mut own, mut name) = spill.get(item.body)?;
    let values = own.split_off(3);
    let call = Call {
        process: ProcessKey(item.process),
        tid: item.tid,
        function: FunctionId(item.function),
        correlation: item.correlation,
        ancestor: own[0],
        start: item.start,
        end: item.end,
        unfinished: own[2] != 0,
        stack: 0,
    };
    Ok(match item.class {
        class::CALL if values.is_empty() => Record::Call(call),
        class::CALL => Record::CallWithValues(call, values),
        _ => {
            if item.joined != item.body {
                name = spill.get(item.joined)?.1;
            }
            let shape = SHAPES[own[1] as usize];
            Record::Span(Span {
                call,
                name,
                shape,
                values,
            })
        }
    })
}

fn work_record(item: &Item, body: &[u64]) -> Record {
    let (shared, own) = body.split_at(4);
    let small = |index: usize| own[index] as u32;
    let &Item { start, end, .. } = item;
    let timing = [
        Timing::Timed { start, end },
        Timing::Untimed,
        Timing::Unfinished,
    ][shared[0] as usize];
    let timed = shared[0] == 0 && item.class != class::ALLOCATION;
    let origin = Origin {
        process: ProcessKey(item.process),
        tid: item.tid,
        correlation: item.correlation,
        function: (item.function != NO_FUNCTION).then_some(FunctionId(item.function)),
        stream: shared[1] as u32,
        submitted: if timed { item.joined } else { start },
        span: 0,
        graph: shared[2] as u32,
        node: shared[3] as u32,
        stack: 0,
    };
    match item.class {
        class::DISPATCH => Record::Dispatch(Dispatch {
            origin,
            timing,
            id: own[0],
            kernel: KernelId(small(1)),
            agent: AgentId(small(2)),
            queue: small(3),
            lds: small(4),
            scratch: small(5),
            grid: [6, 7, 8].map(small),
            workgroup: [9, 10, 11].map(small),
            probed: own[12] != 0,
        }),
        class::COPY => Record::Copy(MemoryCopy {
            origin,
            timing,
            direction: DIRECTIONS[own[0] as usize],
            source: AgentId(small(1)),
            destination: AgentId(small(2)),
            bytes: own[3],
            dispatch: own[4],
        }),
        _ => Record::Allocation(Allocation {
            origin,
            end,
            operation: OPERATIONS[own[0] as usize],
            agent: (own[1] != NO_AGENT).then(|| AgentId(small(1))),
            bytes: own[2],
            address: own[3],
            queue: small(4),
            flags: small(5),
        }),
    }
}
