//! Kernels and copies, as slices on the tracks of their streams or queues.

use std::io;

use wavetap_trace::{AgentId, Dispatch, KernelId, MemoryCopy, Origin, ProcessKey, Timing};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::canvas::Begin;
use super::{Row, Timeline};
use crate::names;
use crate::view::{UNFINISHED, UNTIMED, View};

/// The values of the `timing` annotation, indexed by `Work::timing`.
const TIMINGS: [&str; 3] = ["timed", UNTIMED, UNFINISHED];

/// The kinds of row. Each is followed by the stream, by an agent and queue, or by an agent and thread.
const STREAM: u32 = 0;
const QUEUE: u32 = 1;
const COPIES_TO: u32 = 2;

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
    span: u64,
    row: [u32; 3],
    graph: u32,
    node: u32,
    process: u32,
    stream: u32,
    tid: u32,
    timing: u32,
    is_copy: u16,
    probed: u16,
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
    dispatch: u64,
    operation: u64,
    source: u32,
    destination: u32,
}

impl Work {
    pub fn dispatch(view: &View, dispatch: &Dispatch) -> Self {
        let kernel = KernelDetails {
            dispatch: dispatch.id,
            resources: names::resources(view.definitions, dispatch),
            workgroup: names::volume(dispatch.workgroup),
            grid: names::volume(dispatch.grid),
            id: dispatch.kernel.0,
            agent: dispatch.agent.0,
            queue: dispatch.queue,
            lds: dispatch.lds,
        };
        Self {
            kernel,
            probed: dispatch.probed.into(),
            ..Self::new(
                view,
                &dispatch.origin,
                dispatch.timing,
                [QUEUE, dispatch.agent.0, dispatch.queue],
            )
        }
    }

    pub fn copy(view: &View, copy: &MemoryCopy) -> Self {
        let details = CopyDetails {
            bytes: copy.bytes,
            dispatch: copy.dispatch,
            operation: names::copy_operation(copy.direction) as u64,
            source: copy.source.0,
            destination: copy.destination.0,
        };
        Self {
            is_copy: 1,
            copy: details,
            ..Self::new(
                view,
                &copy.origin,
                copy.timing,
                [COPIES_TO, copy.destination.0, copy.origin.tid],
            )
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

    pub fn by_time(&self) -> (u32, [u32; 3], u64, u64, u16) {
        (
            self.process,
            self.row,
            self.drawn_start,
            self.duration,
            self.is_copy,
        )
    }

    fn new(view: &View, origin: &Origin, timing: Timing, queue_row: [u32; 3]) -> Self {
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
            span: origin.span,
            row: if view.options.group_by_queue {
                queue_row
            } else {
                [STREAM, origin.stream, 0]
            },
            graph: origin.graph,
            node: origin.node,
            process: origin.process.0,
            stream: origin.stream,
            tid: origin.tid,
            timing,
            ..Self::new_zeroed()
        }
    }

    /// Work is drawn in the order of [`Work::by_time`].
    pub fn draw(&self, timeline: &mut Timeline, row: &mut Row) -> io::Result<()> {
        let (view, process) = (timeline.view, ProcessKey(self.process));
        let end = self.drawn_start.saturating_add(self.duration);
        let track = row.place(
            timeline,
            (process, self.row),
            self.drawn_start..end,
            false,
            || self.row_name(view),
        )?;
        let canvas = match self.timing {
            0 => timeline
                .canvas
                .times(self.start, self.start + self.duration),
            other => timeline.canvas.text("timing", TIMINGS[other as usize]),
        };
        let (kind, name) = if self.is_copy != 0 {
            let copy = &self.copy;
            let index = |agent| view.agent_index(process, AgentId(agent)).1;
            canvas
                .number("operation", copy.operation)
                .number("src_agent", index(copy.source))
                .number("dst_agent", index(copy.destination))
                .number("copy_bytes", copy.bytes)
                .nonzero("dispatch_id", copy.dispatch);
            (
                names::MEMORY_COPY,
                names::COPY_OPERATIONS[copy.operation as usize].into(),
            )
        } else {
            let kernel = &self.kernel;
            let (word, index) = view.agent_index(process, AgentId(kernel.agent));
            canvas
                .text("agent", &format!("{word}-{index}"))
                .text("agent_type", "GPU")
                .number("queue", kernel.queue.saturating_sub(1))
                .number("kernel_id", kernel.id)
                .number("dispatch_id", kernel.dispatch)
                .number("workgroup_size", kernel.workgroup)
                .number("grid_size", kernel.grid)
                .number("lds_bytes", kernel.lds)
                .nonzero("probed", self.probed);
            for (name, value) in names::RESOURCES.into_iter().zip(kernel.resources) {
                canvas.number(name, value);
            }
            if let Some(label) = view.definitions.agent_label(process, AgentId(kernel.agent)) {
                if let Some(name) = &label.name {
                    canvas.text("agent_name", name);
                }
                if let Some(device) = label.device {
                    canvas.number("device", device);
                }
            }
            let id = KernelId(kernel.id);
            if view
                .definitions
                .kernel(process, id)
                .is_some_and(|kernel| kernel.rename.is_some())
            {
                canvas.text("kernel", view.definitions.demangled_name(process, id));
            }
            (names::KERNEL_DISPATCH, view.kernel_name(process, id))
        };
        canvas
            .number("kind", kind.id)
            .number("tid", self.tid)
            .number("corr_id", self.correlation)
            .number("stream_ID", self.stream)
            .nonzero("span_id", self.span)
            .nonzero("graph_exec_id", self.graph)
            .nonzero("graph_node_id", self.node)
            .begin(Begin {
                track,
                time: self.drawn_start,
                end,
                category: kind.domain.category(),
                name: &name,
                arrows_out: 0..0,
                arrow_in: self.arrow,
            })?;
        canvas.end(track, end)
    }

    /// rocprofv3's names to the letter, since people's queries match on them.
    fn row_name(&self, view: &View) -> String {
        let (process, [kind, first, second]) = (ProcessKey(self.process), self.row);
        let (_, index) = view.agent_index(process, AgentId(first));
        match kind {
            STREAM => format!(
                "STREAM [\" {first} \"] {}",
                view.definitions.stream_name(process, first).unwrap_or("")
            ),
            QUEUE => format!(
                "COMPUTE Agent [{index}] QUEUE [{}] GPU",
                second.saturating_sub(1)
            ),
            _ => format!(
                "COPY to AGENT [{index}] THREAD [{second}] ({})",
                view.agent_type(process, AgentId(first))
            ),
        }
    }
}
