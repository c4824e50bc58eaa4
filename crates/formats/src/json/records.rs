//! Events as the elements of `buffer_records`, and the tables that name their kinds and operations.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use wavetap_trace::{AgentId, Argument, Dispatch, FunctionId, Origin, ProcessKey};

use super::Text;
use super::objects::agent_handle;
use crate::names::{self, Domain};
use crate::submissions::Submitted;
use crate::view::{Detail, Event, View};

/// In the order of their numbers.
const BUFFER_KINDS: &str = "\
    NONE HSA_CORE_API HSA_AMD_EXT_API HSA_IMAGE_EXT_API HSA_FINALIZE_EXT_API HIP_RUNTIME_API \
    HIP_COMPILER_API MARKER_CORE_API MARKER_CONTROL_API MARKER_NAME_API MEMORY_COPY \
    KERNEL_DISPATCH SCRATCH_MEMORY CORRELATION_ID_RETIREMENT RCCL_API OMPT MEMORY_ALLOCATION \
    RUNTIME_INITIALIZATION ROCDECODE_API ROCJPEG_API HIP_STREAM HIP_RUNTIME_API_EXT \
    HIP_COMPILER_API_EXT ROCDECODE_API_EXT KFD_EVENT_PAGE_MIGRATE KFD_EVENT_PAGE_FAULT \
    KFD_EVENT_QUEUE KFD_EVENT_UNMAP_FROM_GPU KFD_EVENT_DROPPED_EVENTS KFD_PAGE_MIGRATE \
    KFD_PAGE_FAULT KFD_QUEUE MARKER_CORE_RANGE_API";
const CALLBACK_KINDS: &str = "\
    NONE HSA_CORE_API HSA_AMD_EXT_API HSA_IMAGE_EXT_API HSA_FINALIZE_EXT_API HIP_RUNTIME_API \
    HIP_COMPILER_API MARKER_CORE_API MARKER_CONTROL_API MARKER_NAME_API CODE_OBJECT SCRATCH_MEMORY \
    KERNEL_DISPATCH MEMORY_COPY RCCL_API OMPT MEMORY_ALLOCATION RUNTIME_INITIALIZATION \
    ROCDECODE_API ROCJPEG_API HIP_STREAM MARKER_CORE_RANGE_API";

const DISPATCH_OPERATIONS: [&str; 3] = [
    "KERNEL_DISPATCH_NONE",
    "KERNEL_DISPATCH_ENQUEUE",
    "KERNEL_DISPATCH_COMPLETE",
];
/// Readers know these by number, so they keep rocprofv3's.
const RANGE_OPERATIONS: [&str; 4] = [
    "roctxMarkA",
    "roctxThreadRangeA",
    "roctxProcessRangeA",
    "roctxGetThreadId",
];
const CONTROL_OPERATIONS: [&str; 2] = ["roctxProfilerPause", "roctxProfilerResume"];

/// The operations of each kind. Those of an API are the functions that the trace defines.
pub struct Operations<'a> {
    by_kind: BTreeMap<&'static str, Vec<&'a str>>,
    numbers: BTreeMap<FunctionId, usize>,
}

impl<'a> Operations<'a> {
    pub fn new(view: &View<'a>) -> Self {
        let mut by_kind = BTreeMap::from([
            (names::OTHER_API.name, vec!["<unknown function>"]),
            (names::KERNEL_DISPATCH.name, DISPATCH_OPERATIONS.to_vec()),
            (names::MEMORY_COPY.name, names::COPY_OPERATIONS.to_vec()),
            (
                names::MEMORY_ALLOCATION.name,
                names::ALLOCATION_OPERATIONS.to_vec(),
            ),
            (
                names::SCRATCH_MEMORY.name,
                names::SCRATCH_OPERATIONS.to_vec(),
            ),
            ("MARKER_CORE_RANGE_API", RANGE_OPERATIONS.to_vec()),
            ("MARKER_CONTROL_API", CONTROL_OPERATIONS.to_vec()),
        ]);
        if view.source.summary().graph_nodes() > 0 {
            by_kind.insert(names::HIP_GRAPH.name, vec!["HIP_GRAPH_EXEC_LAUNCH"]);
        }
        let numbered = view.definitions.functions().map(|function| {
            let known = by_kind.entry(view.call_kind(function.id).name).or_default();
            let fixed = known
                .iter()
                .take(RANGE_OPERATIONS.len())
                .position(|&name| name == function.name);
            let number = fixed.unwrap_or_else(|| {
                known.push(&function.name);
                known.len() - 1
            });
            (function.id, number)
        });
        Self {
            numbers: numbered.collect(),
            by_kind,
        }
    }

    pub fn buffer_kinds(&self) -> impl Iterator<Item = Value> {
        let graphs = Some(names::HIP_GRAPH.name).filter(|kind| self.by_kind.contains_key(kind));
        (BUFFER_KINDS.split(' ').chain(graphs)).map(|kind| self.table(kind))
    }

    pub fn callback_kinds(&self) -> impl Iterator<Item = Value> {
        CALLBACK_KINDS.split(' ').map(|kind| self.table(kind))
    }

    /// HIP's plain kinds have the operations of their `_EXT` twins.
    fn table(&self, kind: &str) -> Value {
        let operations = self
            .by_kind
            .get(kind)
            .or(self.by_kind.get(&*format!("{kind}_EXT")));
        json!({"kind": kind, "operations": operations.map_or(&[][..], Vec::as_slice)})
    }
}

/// `stream` is that of the work that a HIP call submitted.
pub fn write(
    out: &mut Vec<u8>,
    view: &View,
    operations: &Operations,
    event: &Event,
    stream: u32,
) -> io::Result<()> {
    let (mut external, mut ancestor) = (0, None);
    // The size is that of rocprofv3's structure in C, which says nothing about the JSON.
    let (size, operation) = match event.detail {
        Detail::Host(call, ..) => {
            ancestor = Some(call.ancestor);
            (
                64,
                operations.numbers.get(&call.function).copied().unwrap_or(0),
            )
        }
        Detail::Dispatch(dispatch) => {
            let kernel = view.definitions.kernel(event.process, dispatch.kernel);
            external = kernel
                .filter(|kernel| kernel.rename.is_some())
                .map_or(0, |kernel| kernel.id.0);
            (184, 2)
        }
        Detail::Copy(copy) => (128, names::copy_operation(copy.direction)),
        Detail::Allocation(allocation) => {
            ancestor = Some(0);
            (128, names::memory_operation(allocation.operation).1)
        }
    };
    let &Event {
        tid,
        correlation,
        start,
        end,
        ..
    } = event;
    write!(
        out,
        r#"{{"size":{size},"kind":{},"operation":{operation},"thread_id":{tid},"#,
        event.kind.id
    )?;
    write!(
        out,
        r#""correlation_id":{{"internal":{correlation},"external":{external}"#
    )?;
    if let Some(ancestor) = ancestor {
        write!(out, r#","ancestor":{ancestor}"#)?;
    }
    write!(out, r#"}},"start_timestamp":{start},"end_timestamp":{end}"#)?;
    if let Some(timing) = event.timing {
        write!(out, r#","timing":"{timing}""#)?;
    }
    write_detail(out, view, event)?;
    if event.kind.domain == Domain::Hip {
        handle(out, "stream_id", stream.into())?;
    }
    out.write_all(b"}")
}

/// `call` launched the graph.
pub fn write_graph_launch(out: &mut Vec<u8>, call: &Event, work: &Submitted) -> io::Result<()> {
    let record = json!({
        "size": 96, "kind": names::HIP_GRAPH.id, "operation": 0, "thread_id": call.tid,
        "correlation_id": {"internal": call.correlation, "external": 0},
        "start_timestamp": call.start, "end_timestamp": call.end,
        "agent_id": {"handle": agent_handle(AgentId(work.agent))}, "queue_id": {"handle": work.queue},
        "graph_exec_id": work.graph, "kernel_dispatch_count": work.dispatches,
    });
    write!(out, "{record}")
}

fn write_detail(out: &mut Vec<u8>, view: &View, event: &Event) -> io::Result<()> {
    match event.detail {
        Detail::Host(call, values, span) => {
            if let Some(span) = span.filter(|_| event.kind.domain != Domain::Marker) {
                write!(out, r#","name":{}"#, Text(&span.name))?;
            }
            if event.kind.domain == Domain::Hip || !values.is_empty() {
                write_arguments(out, view.arguments(call.function, values))?;
            }
            Ok(())
        }
        Detail::Dispatch(dispatch) => {
            write_dispatch_info(out, dispatch)?;
            if dispatch.probed {
                write!(out, r#","probed":true"#)?;
            }
            write_origin(out, &dispatch.origin)
        }
        Detail::Copy(copy) => {
            handle(out, "dst_agent_id", agent_handle(copy.destination))?;
            handle(out, "src_agent_id", agent_handle(copy.source))?;
            write!(out, r#","bytes":{}"#, copy.bytes)?;
            if copy.dispatch != 0 {
                write!(out, r#","dispatch_id":{}"#, copy.dispatch)?;
            }
            write_origin(out, &copy.origin)
        }
        Detail::Allocation(allocation) => {
            handle(out, "agent_id", allocation.agent.map_or(0, agent_handle))?;
            write!(out, r#","allocation_size":{}"#, allocation.bytes)?;
            if event.kind.domain == Domain::Scratch {
                handle(out, "queue_id", allocation.queue.into())?;
                return write!(out, r#","flags":{}"#, allocation.flags);
            }
            write!(out, r#","address":"{:#018x}""#, allocation.address)?;
            handle(out, "stream_id", allocation.origin.stream.into())
        }
    }
}

fn write_dispatch_info(out: &mut Vec<u8>, dispatch: &Dispatch) -> io::Result<()> {
    write!(out, r#","dispatch_info":{{"size":72"#)?;
    handle(out, "agent_id", agent_handle(dispatch.agent))?;
    handle(out, "queue_id", dispatch.queue.into())?;
    write!(
        out,
        r#","kernel_id":{},"dispatch_id":{}"#,
        dispatch.kernel.0, dispatch.id
    )?;
    write!(
        out,
        r#","private_segment_size":{},"group_segment_size":{}"#,
        dispatch.scratch, dispatch.lds
    )?;
    for (name, [x, y, z]) in [
        ("workgroup_size", dispatch.workgroup),
        ("grid_size", dispatch.grid),
    ] {
        write!(out, r#","{name}":{{"x":{x},"y":{y},"z":{z}}}"#)?;
    }
    out.write_all(b"}")
}

/// A counter's id is its place among the `values`, from 1.
pub fn write_counters(
    out: &mut Vec<u8>,
    event: &Event,
    dispatch: &Dispatch,
    values: &[u64],
) -> io::Result<()> {
    let &Event {
        tid,
        correlation,
        start,
        end,
        ..
    } = event;
    write!(out, r#"{{"thread_id":{tid},"dispatch_data":{{"size":112,"#)?;
    write!(
        out,
        r#""correlation_id":{{"internal":{correlation},"external":0}},"#
    )?;
    write!(out, r#""start_timestamp":{start},"end_timestamp":{end}"#)?;
    write_dispatch_info(out, dispatch)?;
    let records = (1..)
        .zip(values)
        .map(|(id, &value)| json!({"counter_id": {"handle": id}, "value": value as f64}));
    write!(out, r#"}},"records":{}"#, Value::from_iter(records))?;
    handle(out, "stream_id", dispatch.origin.stream.into())?;
    out.write_all(b"}")
}

/// The counters of a process's probes, once for each of its GPUs.
pub fn counters<'a>(view: &'a View, process: ProcessKey) -> impl Iterator<Item = Value> + 'a {
    view.counters(process).map(|(agent, id, counter)| json!({
        "agent_id": {"handle": agent_handle(agent.id)}, "id": {"handle": id}, "is_constant": 0, "is_derived": 0,
        "name": counter.name, "description": counter.description, "block": "SQ", "expression": "",
        "dimensions": [], "instances": [],
    }))
}

fn write_arguments<'a>(
    out: &mut Vec<u8>,
    arguments: impl Iterator<Item = Argument<'a>>,
) -> io::Result<()> {
    let (mut result, mut separator) = (0, "");
    write!(out, r#","args":["#)?;
    for argument in arguments {
        if argument.is_result() {
            result = argument.values.first().copied().unwrap_or(0);
            continue;
        }
        let (c_type, name) = (
            Text(&argument.parameter.c_type),
            Text(&argument.parameter.name),
        );
        write!(
            out,
            r#"{separator}{{"type":{c_type},"name":{name},"value":{}}}"#,
            Text(&argument.to_string())
        )?;
        separator = ",";
    }
    write!(out, r#"],"retval":{{"uint64_t_retval":{result}}}"#)
}

fn write_origin(out: &mut Vec<u8>, origin: &Origin) -> io::Result<()> {
    if origin.graph != 0 {
        write!(
            out,
            r#","graph_exec_id":{},"graph_node_id":{}"#,
            origin.graph, origin.node
        )?;
    }
    handle(out, "stream_id", origin.stream.into())
}

fn handle(out: &mut Vec<u8>, name: &str, handle: u64) -> io::Result<()> {
    write!(out, r#","{name}":{{"handle":{handle}}}"#)
}
