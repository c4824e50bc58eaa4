//! Kernels and copies, as slices on their streams' tracks.
//!
//! Slices on one track must nest, and work on a stream can overlap or seem to. So a stream has as
//! many tracks as it needs, called lanes here. They share a name, which makes the UI show one track.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use wavetap_trace::{Definitions, Dispatch, KernelId, MemoryCopy, Origin, ProcessKey, Timing};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Timeline;
use super::packets::{Begin, Track};
use super::proto::TrackDescriptor;
use crate::names;

/// The values of the `timing` annotation, indexed by `Work::timing`.
const TIMINGS: [&str; 3] = ["timed", "untimed", "unfinished"];

/// A dispatch or a copy, as plain data that can be sorted on disk.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Work {
    correlation: u64,
    /// As measured. Work without times has no length, and stands where it was submitted.
    start: u64,
    duration: u64,
    drawn_start: u64,
    /// 0 if its call is not in the trace.
    arrow: u64,
    process: u32,
    stream: u32,
    tid: u32,
    timing: u16,
    is_copy: u16,
    kernel: KernelDetails,
    copy: CopyDetails,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct KernelDetails {
    dispatch: u64,
    resources: [u64; 5],
    workgroup: u64,
    grid: u64,
    id: u32,
    agent: u32,
    queue: u32,
    lds: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct CopyDetails {
    bytes: u64,
    operation: u64,
    source: u32,
    destination: u32,
}

impl Work {
    pub fn dispatch(definitions: &Definitions, dispatch: &Dispatch) -> Self {
        let volume = |sides: [u32; 3]| {
            sides
                .map(u64::from)
                .into_iter()
                .fold(1, u64::saturating_mul)
        };
        let kernel = KernelDetails {
            dispatch: dispatch.id,
            resources: names::resources(definitions, dispatch),
            workgroup: volume(dispatch.workgroup),
            grid: volume(dispatch.grid),
            id: dispatch.kernel.0,
            agent: dispatch.agent.0,
            queue: dispatch.queue,
            lds: dispatch.lds,
        };
        Self {
            kernel,
            ..Self::new(&dispatch.origin, dispatch.timing)
        }
    }

    pub fn copy(copy: &MemoryCopy) -> Self {
        let details = CopyDetails {
            bytes: copy.bytes,
            operation: names::copy_operation(copy.direction) as u64,
            source: copy.source.0,
            destination: copy.destination.0,
        };
        Self {
            is_copy: 1,
            copy: details,
            ..Self::new(&copy.origin, copy.timing)
        }
    }

    /// Perfetto's arrows only point forward in time, so work that seems to start no later than its
    /// call is drawn from just after the call's start.
    pub fn with_arrow(self, arrow: u64, call_start: u64) -> Self {
        let drawn_start = self.start.max(call_start.saturating_add(1));
        Self {
            arrow,
            drawn_start,
            ..self
        }
    }

    pub fn stream(&self) -> u32 {
        self.stream
    }

    pub fn by_call(&self) -> (u64, u64) {
        (self.process.into(), self.correlation)
    }

    pub fn by_time(&self) -> (u32, u32, u64, u64) {
        (self.process, self.stream, self.drawn_start, self.duration)
    }

    fn new(origin: &Origin, timing: Timing) -> Self {
        let (timing, start, duration) = match timing {
            Timing::Timed { start, end } => (0, start, end.saturating_sub(start)),
            Timing::Untimed => (1, origin.submitted, 0),
            Timing::Unfinished => (2, origin.submitted, 0),
        };
        Self {
            correlation: origin.correlation,
            start,
            duration,
            drawn_start: start,
            process: origin.process.0,
            stream: origin.stream,
            tid: origin.tid,
            timing,
            ..Self::new_zeroed()
        }
    }
}

/// Takes work in the order of [`Work::by_time`], so it needs the lanes of one stream at a time.
#[derive(Default)]
pub struct Streams {
    current: (u32, u32),
    /// The lanes in use, by when they fall free.
    busy: BinaryHeap<Reverse<(u64, u64)>>,
    free: BinaryHeap<Reverse<u64>>,
}

impl Streams {
    pub fn add(&mut self, timeline: &mut Timeline, work: &Work) -> io::Result<()> {
        let end = work.drawn_start.saturating_add(work.duration);
        let track = self.take_lane(timeline, work, end)?;
        let definitions = timeline.definitions;
        let packets = match work.timing {
            0 => timeline.annotate_times(work.start, work.start + work.duration),
            other => timeline.packets.text("timing", TIMINGS[usize::from(other)]),
        };
        let (kind, name) = if work.is_copy != 0 {
            let copy = &work.copy;
            packets
                .number("operation", copy.operation)
                .number("src_agent", copy.source)
                .number("dst_agent", copy.destination)
                .number("copy_bytes", copy.bytes);
            (
                names::MEMORY_COPY,
                names::COPY_OPERATIONS[copy.operation as usize].into(),
            )
        } else {
            let kernel = &work.kernel;
            packets
                .text("agent", format!("Agent-{}", kernel.agent))
                .text("agent_type", "GPU")
                .number("queue", kernel.queue.saturating_sub(1))
                .number("kernel_id", kernel.id)
                .number("dispatch_id", kernel.dispatch)
                .number("workgroup_size", kernel.workgroup)
                .number("grid_size", kernel.grid)
                .number("lds_bytes", kernel.lds);
            for (name, value) in names::RESOURCES.into_iter().zip(kernel.resources) {
                packets.number(name, value);
            }
            let name = definitions.kernel_name(ProcessKey(work.process), KernelId(kernel.id));
            (names::KERNEL_DISPATCH, name)
        };
        packets
            .number("kind", kind.id)
            .number("tid", work.tid)
            .number("corr_id", work.correlation)
            .number("stream_ID", work.stream)
            .begin(Begin {
                track,
                time: work.drawn_start,
                category: kind.category,
                name: &name,
                arrows_out: 0..0,
                arrow_in: work.arrow,
            })?;
        packets.end(track, end)
    }

    /// Takes the first lane that is free when the work starts, until `end`.
    fn take_lane(&mut self, timeline: &mut Timeline, work: &Work, end: u64) -> io::Result<Track> {
        let current = (work.process, work.stream);
        if self.current != current {
            *self = Self {
                current,
                ..Self::default()
            };
        }
        while let Some(&Reverse((until, lane))) = self.busy.peek()
            && until <= work.drawn_start
        {
            self.busy.pop();
            self.free.push(Reverse(lane));
        }
        let track = match self.free.pop() {
            Some(Reverse(lane)) => Track(lane),
            None => {
                // rocprofv3's name to the letter, since people's queries match on it.
                let name = format!("STREAM [\" {} \"] ", work.stream);
                let descriptor = TrackDescriptor {
                    name,
                    ..Default::default()
                };
                timeline.track(ProcessKey(work.process), descriptor)?
            }
        };
        self.busy.push(Reverse((end, track.0)));
        Ok(track)
    }
}
