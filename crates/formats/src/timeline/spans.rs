//! Spans and allocations. They need not nest with a thread's calls, so they have tracks beside its own.

use std::cmp::Reverse;
use std::io;
use std::path::Path;

use wavetap_trace::{Allocation, Call, FunctionId, ProcessKey, Shape, Span};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::canvas::Begin;
use super::{Launch, Row, Timeline};
use crate::names::{self, Domain};
use crate::sorter::Sorter;
use crate::stash::{Stash, Ticket};
use crate::view::Event;

/// What follows `THREAD <tid>` in a track's name, and whether slices nest on it.
const ROWS: [(&str, bool); 5] = [
    ("RANGES", true),
    ("PROCESS RANGES", false),
    ("OPENMP", true),
    ("OPENMP ASYNC", false),
    ("MEMORY", true),
];
const MEMORY_ROW: u32 = 4;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Item {
    start: u64,
    end: u64,
    correlation: u64,
    ancestor: u64,
    arrows: [u64; 2],
    name: Ticket,
    /// A span's values, or an allocation's [`Memory`].
    values: Ticket,
    process: u32,
    tid: u32,
    row: u32,
    function: u32,
    unfinished: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Memory {
    bytes: u64,
    address: u64,
    operation: u32,
    is_scratch: u32,
    /// Its index plus one, or 0.
    agent: u32,
    queue: u32,
}

type Key = ([u32; 3], u64, Reverse<u64>, u64);

pub struct Spans<'a> {
    items: Sorter<'a, Item, fn(&Item) -> Key>,
    stash: Stash<'a>,
}

impl<'a> Spans<'a> {
    pub fn new(folder: &'a Path) -> Self {
        let key = |item: &Item| {
            (
                [item.process, item.tid, item.row],
                item.start,
                Reverse(item.end),
                item.correlation,
            )
        };
        Self {
            items: Sorter::new(folder, key),
            stash: Stash::new(folder),
        }
    }

    pub fn add_span(
        &mut self,
        event: &Event,
        span: &Span,
        launch: Option<Launch>,
    ) -> io::Result<()> {
        let row = 2 * u32::from(event.kind.domain == Domain::OpenMp)
            + u32::from(span.shape == Shape::Free);
        let item = Item {
            ancestor: span.call.ancestor,
            arrows: launch.map_or([0; 2], |launch| [launch.first_arrow, launch.end_arrow]),
            function: span.call.function.0,
            unfinished: span.call.unfinished.into(),
            ..self.item(event, row, span.values.as_bytes())?
        };
        self.items.push(item)
    }

    /// `agent` is the index by which the export knows the allocation's agent.
    pub fn add_allocation(
        &mut self,
        event: &Event,
        allocation: &Allocation,
        agent: Option<u32>,
    ) -> io::Result<()> {
        let memory = Memory {
            bytes: allocation.bytes,
            address: allocation.address,
            operation: names::memory_operation(allocation.operation).1 as u32,
            is_scratch: (event.kind.domain == Domain::Scratch).into(),
            agent: agent.map_or(0, |index| index.saturating_add(1)),
            queue: allocation.queue,
        };
        let item = self.item(event, MEMORY_ROW, memory.as_bytes())?;
        self.items.push(item)
    }

    fn item(&mut self, event: &Event, row: u32, values: &[u8]) -> io::Result<Item> {
        Ok(Item {
            start: event.start,
            end: event.end,
            correlation: event.correlation,
            name: self.stash.put(event.name.as_bytes())?,
            values: self.stash.put(values)?,
            process: event.process.0,
            tid: event.tid,
            row,
            ..Item::new_zeroed()
        })
    }

    pub fn draw(self, timeline: &mut Timeline) -> io::Result<()> {
        let (mut items, mut row) = (self.items.finish()?, Row::default());
        while let Some(item) = items.next()? {
            let (process, (subject, may_nest)) =
                (ProcessKey(item.process), ROWS[item.row as usize]);
            let name = || format!("THREAD {} {subject}", item.tid);
            let track = row.place(
                timeline,
                (process, [item.tid, item.row, 0]),
                item.start..item.end,
                may_nest,
                name,
            )?;
            let values = self.stash.get(item.values)?;
            let kind = match Memory::read_from_bytes(&values) {
                Ok(memory) if item.row == MEMORY_ROW => annotate_memory(timeline, &item, &memory),
                _ => {
                    let values = values.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
                    timeline.annotate_call(&item.call(), &Vec::from_iter(values), 0)
                }
            };
            timeline.canvas.begin(Begin {
                track,
                time: item.start,
                end: item.end,
                category: kind.domain.category(),
                name: &String::from_utf8_lossy(&self.stash.get(item.name)?),
                arrows_out: item.arrows[0]..item.arrows[1],
                arrow_in: 0,
            })?;
            timeline.canvas.end(track, item.end)?;
        }
        Ok(())
    }
}

impl Item {
    fn call(&self) -> Call {
        Call {
            process: ProcessKey(self.process),
            tid: self.tid,
            function: FunctionId(self.function),
            correlation: self.correlation,
            ancestor: self.ancestor,
            start: self.start,
            end: self.end,
            unfinished: self.unfinished != 0,
            stack: 0,
        }
    }
}

fn annotate_memory(timeline: &mut Timeline, item: &Item, memory: &Memory) -> &'static names::Kind {
    let kind = if memory.is_scratch != 0 {
        &names::SCRATCH_MEMORY
    } else {
        &names::MEMORY_ALLOCATION
    };
    let canvas = timeline
        .canvas
        .times(item.start, item.end)
        .number("kind", kind.id)
        .number("tid", item.tid)
        .number("corr_id", item.correlation)
        .number("operation", memory.operation)
        .number("allocation_size", memory.bytes)
        .text("address", &format!("{:#018x}", memory.address));
    for (name, value) in [("agent", memory.agent), ("queue", memory.queue)] {
        if let Some(index) = value.checked_sub(1) {
            canvas.number(name, index);
        }
    }
    kind
}
