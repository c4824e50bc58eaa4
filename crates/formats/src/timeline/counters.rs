//! Counter tracks for each agent: the bytes being copied to it, allocated on it, and held as scratch.

use std::io;
use std::path::Path;

use wavetap_trace::{AgentId, MemoryOperation, ProcessKey};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Timeline;
use super::canvas::TrackKind;
use crate::sorter::Sorter;
use crate::view::{Detail, Event};

const SUBJECTS: [&str; 3] = ["COPY BYTES to", "ALLOCATE BYTES on", "SCRATCH MEMORY on"];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Change {
    time: u64,
    bytes: u64,
    /// The process, the agent and an index into [`SUBJECTS`].
    counter: [u32; 3],
    falls: u32,
}

type Key = ([u32; 3], u64, u32);

pub struct Counters<'a>(Sorter<'a, Change, fn(&Change) -> Key>);

impl<'a> Counters<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self(Sorter::new(folder, |change| {
            (change.counter, change.time, change.falls)
        }))
    }

    pub fn add(&mut self, event: &Event) -> io::Result<()> {
        use MemoryOperation::*;
        let mut change = |agent: AgentId, subject, time, bytes, falls: bool| {
            let counter = [event.process.0, agent.0, subject];
            self.0.push(Change {
                time,
                bytes,
                counter,
                falls: falls.into(),
            })
        };
        match event.detail {
            Detail::Copy(copy) if event.timing.is_none() => {
                change(copy.destination, 0, event.start, copy.bytes, false)?;
                change(copy.destination, 0, event.end, copy.bytes, true)
            }
            Detail::Allocation(allocation) => {
                // An address can be given out again before its free has returned.
                let (subject, time, falls) = match allocation.operation {
                    Allocate | VirtualAllocate => (1, event.end, false),
                    Free | VirtualFree => (1, event.start, true),
                    ScratchAllocate => (2, event.end, false),
                    ScratchFree | ScratchReclaim => (2, event.start, true),
                    Unknown => return Ok(()),
                };
                allocation.agent.map_or(Ok(()), |agent| {
                    change(agent, subject, time, allocation.bytes, falls)
                })
            }
            _ => Ok(()),
        }
    }

    pub fn draw(self, timeline: &mut Timeline) -> io::Result<()> {
        let mut changes = self.0.finish()?;
        while let Some(first) = changes.next()? {
            let [process, agent, subject] = first.counter;
            let (key, agent) = (ProcessKey(process), AgentId(agent));
            let (_, index) = timeline.view.agent_index(key, agent);
            let name = format!(
                "{} Agent [{index}] ({})",
                SUBJECTS[subject as usize],
                timeline.view.agent_type(key, agent)
            );
            let process = timeline.process(key)?;
            let track = timeline.canvas.track(TrackKind::Counter {
                process,
                name: &name,
            })?;
            let (mut next, mut level) = (Some(first), 0u64);
            while let Some(change) = next {
                level = match change.falls {
                    0 => level.saturating_add(change.bytes),
                    _ => level.saturating_sub(change.bytes),
                };
                next = changes.next_if(|&(counter, ..)| counter == first.counter)?;
                if next.is_none_or(|next| next.time != change.time) {
                    timeline.canvas.count(track, change.time, level)?;
                }
            }
        }
        Ok(())
    }
}
