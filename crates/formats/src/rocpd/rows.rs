//! A process's records as rows.
//!
//! The views use inner joins, so an event would vanish from them unless its thread, agent, queue,
//! stream and kernel have rows. Each gets one before its first event, even if the trace lacks it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rusqlite::Result;
use serde_json::{Map, Value};
use wavetap_trace::*;

use super::database::{Cell, Database};
use crate::json::objects;
use crate::names::HIP_GRAPH;
use crate::submissions::Submitted;
use crate::view::{Detail, Event, View};

/// Inserts a row, written as `column: value, ...`.
macro_rules! insert {
    ($rows:expr, $table:literal, $($column:tt: $value:expr),* $(,)?) => {
        $rows.database.insert($table, &[$((stringify!($column), Cell::from($value))),*])
    };
}

pub struct Rows<'a> {
    view: &'a View<'a>,
    database: Database,
    process: ProcessKey,
    nid: u64,
    pid: u32,
    /// The threads, agents, queues, streams and kernels that have rows.
    defined: BTreeSet<(Subject, u32)>,
    /// By thread and name.
    tracks: BTreeMap<(u32, i64), i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Thread,
    Agent,
    Queue,
    Stream,
    Kernel,
    CodeObject,
}

impl<'a> Rows<'a> {
    pub fn create(
        view: &'a View<'a>,
        process: ProcessKey,
        database: Database,
        config: &Value,
    ) -> Result<Self> {
        let (definitions, pid) = (view.definitions, view.pid(process));
        let nid = FixedState::default().hash_one(view.host()) >> 1;
        let mut rows = Self {
            view,
            database,
            process,
            nid,
            pid,
            defined: BTreeSet::new(),
            tracks: BTreeMap::new(),
        };
        insert!(rows, "info_node", id: nid, hash: nid, machine_id: &format!("{nid:032x}"),
            system_name: "Linux", hostname: view.host(), release: "", version: "",
            hardware_name: "", domain_name: "")?;
        let (known, (start, end)) = (definitions.process(process), view.lifetime(process));
        let command = known
            .map(|known| known.command.join(" "))
            .unwrap_or_default();
        // The trace has only the variables that give the rank and the visible devices.
        let environment = known
            .into_iter()
            .flat_map(|known| known.environment.clone());
        insert!(rows, "info_process", id: pid, nid: nid, ppid: rows.parent(), pid: pid, init: start,
            fini: end, start: start, end: end, command: &command,
            environment: &Value::from_iter(environment).to_string(), extdata: &config.to_string())?;
        for agent in definitions
            .agents()
            .filter(|agent| agent.process == process)
        {
            rows.agent(agent.id)?;
        }
        for object in definitions
            .code_objects()
            .filter(|object| object.process == process)
        {
            rows.code_object(object.id, Some(object))?;
        }
        for kernel in definitions
            .kernels()
            .filter(|kernel| kernel.process == process)
        {
            rows.kernel(kernel.id)?;
        }
        for (agent, place, counter) in view.counters(process) {
            insert!(rows, "info_pmc", id: counter_id(agent.id, place), nid: nid, pid: pid, agent_id: agent.id.0,
                target_arch: "GPU", name: &counter.name, symbol: &counter.name, description: &counter.description,
                component: "wavetap", value_type: "ABS", block: "SQ", expression: "", is_constant: 0u32, is_derived: 0u32)?;
        }
        Ok(rows)
    }

    pub fn finish(self) -> Result<()> {
        self.database.finish()
    }

    pub fn add(&mut self, event: &Event) -> Result<()> {
        self.thread(event.tid)?;
        let (mut notes, mut parent) = (Map::new(), event.correlation);
        if let Some(timing) = event.timing {
            notes.insert("timing".into(), timing.into());
        }
        if let Detail::Host(call, _, span) = event.detail {
            parent = call.ancestor;
            notes.extend(span.map(|span| ("message".into(), span.name.as_str().into())));
        }
        let category = self.database.string(event.kind.name)?;
        let notes = (!notes.is_empty()).then(|| Value::from(notes).to_string());
        let id = insert!(self, "event", category_id: category, stack_id: event.correlation,
            parent_stack_id: parent, correlation_id: 0u32, extdata: notes.as_deref().unwrap_or("{}"))?;
        match event.detail {
            Detail::Host(call, values, _) => self.add_call(event, id, call, values),
            Detail::Dispatch(dispatch) => self.add_dispatch(event, id, dispatch),
            Detail::Copy(copy) => self.add_copy(event, id, copy),
            Detail::Allocation(allocation) => self.add_allocation(event, id, allocation),
        }
        .map(drop)
    }

    /// `event` is the call that launched the graph.
    pub fn add_graph_launch(&mut self, event: &Event, work: &Submitted) -> Result<()> {
        let (agent, queue) = (self.agent(AgentId(work.agent))?, self.queue(work.queue)?);
        let category = self.database.string(HIP_GRAPH.name)?;
        let id = insert!(self, "event", category_id: category, stack_id: event.correlation,
            parent_stack_id: event.correlation, correlation_id: 0u32, extdata: "{}")?;
        insert!(self, "graph_launch", nid: self.nid, pid: self.pid, tid: event.tid, agent_id: agent,
            queue_id: queue, start: event.start, end: event.end, graph_exec_id: work.graph,
            kernel_dispatch_count: work.dispatches, event_id: id)
        .map(drop)
    }

    fn add_call(&mut self, event: &Event, id: i64, call: &Call, values: &[u64]) -> Result<i64> {
        for (position, argument) in (0u32..).zip(self.view.arguments(call.function, values)) {
            let Parameter { name, c_type, .. } = argument.parameter;
            insert!(self, "arg", event_id: id, position: position, type: c_type, name: name,
                value: &argument.to_string())?;
        }
        let name = self
            .database
            .string(&self.view.function_name(call.function))?;
        if event.start < event.end {
            return insert!(self, "region", nid: self.nid, pid: self.pid, tid: event.tid,
                start: event.start, end: event.end, name_id: name, event_id: id);
        }
        // A sample has no name but its track's, so each function has a track of its own.
        let track = match self.tracks.get(&(event.tid, name)) {
            Some(&track) => track,
            None => {
                insert!(self, "track", nid: self.nid, pid: self.pid, tid: event.tid, name_id: name)?
            }
        };
        self.tracks.insert((event.tid, name), track);
        insert!(self, "sample", track_id: track, timestamp: event.start, event_id: id)
    }

    fn add_dispatch(&mut self, event: &Event, id: i64, dispatch: &Dispatch) -> Result<i64> {
        let (agent, kernel) = (self.agent(dispatch.agent)?, self.kernel(dispatch.kernel)?);
        let (queue, stream) = (
            self.queue(dispatch.queue)?,
            self.stream(dispatch.origin.stream)?,
        );
        let known = self.view.definitions.kernel(self.process, dispatch.kernel);
        let region = self.database.string(
            known
                .and_then(|known| known.rename.as_deref())
                .unwrap_or(""),
        )?;
        for (place, &value) in
            (1..).zip(event.probe.into_iter().flat_map(|result| &result.counters))
        {
            insert!(self, "pmc_event", event_id: id, pmc_id: counter_id(dispatch.agent, place), value: value)?;
        }
        let (grid, workgroup) = (dispatch.grid, dispatch.workgroup);
        insert!(self, "kernel_dispatch", nid: self.nid, pid: self.pid, tid: event.tid,
            agent_id: agent, kernel_id: kernel, dispatch_id: dispatch.id, queue_id: queue,
            stream_id: stream, start: event.start, end: event.end,
            private_segment_size: dispatch.scratch, group_segment_size: dispatch.lds,
            workgroup_size_x: workgroup[0], workgroup_size_y: workgroup[1],
            workgroup_size_z: workgroup[2], grid_size_x: grid[0], grid_size_y: grid[1],
            grid_size_z: grid[2], region_name_id: region, event_id: id,
            extdata: &extdata(&dispatch.origin, ("probed", dispatch.probed.into())))
    }

    fn add_copy(&mut self, event: &Event, id: i64, copy: &MemoryCopy) -> Result<i64> {
        let (source, destination) = (self.agent(copy.source)?, self.agent(copy.destination)?);
        let (queue, stream) = (self.queue(0)?, self.stream(copy.origin.stream)?);
        let (name, region) = (
            self.database.string(&event.name)?,
            self.database.string("")?,
        );
        insert!(self, "memory_copy", nid: self.nid, pid: self.pid, tid: event.tid,
            start: event.start, end: event.end, name_id: name, dst_agent_id: destination,
            src_agent_id: source, size: copy.bytes, queue_id: queue, stream_id: stream,
            region_name_id: region, event_id: id, extdata: &extdata(&copy.origin, ("dispatch_id", copy.dispatch)))
    }

    fn add_allocation(&mut self, event: &Event, id: i64, allocation: &Allocation) -> Result<i64> {
        let (action, level) = match allocation.operation {
            MemoryOperation::Unknown => (None, "REAL"),
            MemoryOperation::Allocate => (Some("ALLOC"), "REAL"),
            MemoryOperation::Free => (Some("FREE"), "REAL"),
            MemoryOperation::VirtualAllocate => (Some("ALLOC"), "VIRTUAL"),
            MemoryOperation::VirtualFree => (Some("FREE"), "VIRTUAL"),
            MemoryOperation::ScratchAllocate => (Some("ALLOC"), "SCRATCH"),
            MemoryOperation::ScratchFree => (Some("FREE"), "SCRATCH"),
            MemoryOperation::ScratchReclaim => (Some("RECLAIM"), "SCRATCH"),
        };
        let agent = allocation
            .agent
            .map(|agent| self.agent(agent))
            .transpose()?;
        let (queue, stream) = (
            self.queue(allocation.queue)?,
            self.stream(allocation.origin.stream)?,
        );
        insert!(self, "memory_allocate", nid: self.nid, pid: self.pid, tid: event.tid,
            agent_id: agent, type: action, level: level, start: event.start, end: event.end,
            address: allocation.address, size: allocation.bytes, queue_id: queue, stream_id: stream,
            event_id: id, extdata: &format!(r#"{{"flags":{}}}"#, allocation.flags))
    }

    fn parent(&self) -> Option<u32> {
        self.view
            .definitions
            .process(self.process)
            .map(|process| process.parent_pid)
    }

    fn thread(&mut self, tid: u32) -> Result<()> {
        if self.defined.insert((Subject::Thread, tid)) {
            let (start, end) = self.view.lifetime(self.process);
            insert!(self, "info_thread", id: tid, nid: self.nid, ppid: self.parent(), pid: self.pid,
                tid: tid, name: self.view.definitions.thread_name(self.process, tid),
                start: start, end: end)?;
        }
        Ok(())
    }

    fn queue(&mut self, id: u32) -> Result<u32> {
        if self.defined.insert((Subject::Queue, id)) {
            insert!(self, "info_queue", id: id, nid: self.nid, pid: self.pid, name: &numbered("Queue", id))?;
        }
        Ok(id)
    }

    fn stream(&mut self, id: u32) -> Result<u32> {
        if self.defined.insert((Subject::Stream, id)) {
            let given = self.view.definitions.stream_name(self.process, id);
            let name = given.map_or_else(|| numbered("Stream", id), String::from);
            insert!(self, "info_stream", id: id, nid: self.nid, pid: self.pid, name: &name)?;
        }
        Ok(id)
    }

    fn agent(&mut self, id: AgentId) -> Result<u32> {
        if self.defined.insert((Subject::Agent, id.0)) {
            let (view, process) = (self.view, self.process);
            let agent = view.definitions.agent(process, id);
            let text = |field: fn(&Agent) -> &str| agent.map_or("", field);
            let kind = Some(view.agent_type(process, id)).filter(|&kind| kind != "UNK");
            let given = view
                .definitions
                .agent_label(process, id)
                .and_then(|label| label.name.as_deref());
            let uuid = agent.and_then(|agent| agent.properties.get("unique_id").copied());
            let object = agent.map_or("{}".into(), |agent| objects::agent(view, agent).to_string());
            insert!(self, "info_agent", id: id.0, nid: self.nid, pid: self.pid, type: kind,
                absolute_index: view.node(process, id), logical_index: id.0,
                type_index: view.type_index(process, id), uuid: uuid.unwrap_or(0),
                name: text(|agent| &agent.name), model_name: text(|agent| &agent.model),
                vendor_name: text(|agent| &agent.vendor), product_name: text(|agent| &agent.product),
                user_name: given.unwrap_or(text(|agent| &agent.product)), extdata: &object)?;
        }
        Ok(id.0)
    }

    fn code_object(&mut self, id: u32, known: Option<&CodeObject>) -> Result<u32> {
        if self.defined.insert((Subject::CodeObject, id)) {
            let agent = known.map(|known| self.agent(known.agent)).transpose()?;
            let (extdata, object) = (
                objects::code_object(known),
                known.cloned().unwrap_or_default(),
            );
            let storage = match extdata["storage_type"].as_u64() {
                Some(1) => Some("FILE"),
                Some(2) => Some("MEMORY"),
                _ => None,
            };
            insert!(self, "info_code_object", id: id, nid: self.nid, pid: self.pid, agent_id: agent,
                uri: &object.uri, load_base: object.load_base, load_size: object.load_size,
                load_delta: object.load_delta, storage_type: storage, extdata: &extdata.to_string())?;
        }
        Ok(id)
    }

    fn kernel(&mut self, id: KernelId) -> Result<u32> {
        if self.defined.insert((Subject::Kernel, id.0)) {
            let (view, process) = (self.view, self.process);
            let kernel = view
                .definitions
                .kernel(process, id)
                .cloned()
                .unwrap_or_default();
            let object = self.code_object(kernel.code_object, None)?;
            insert!(self, "info_kernel_symbol", id: id.0, nid: self.nid, pid: self.pid,
                code_object_id: object, kernel_name: &kernel.symbol,
                display_name: &view.kernel_name(process, id), kernel_object: kernel.address,
                kernarg_segment_size: kernel.argument_bytes,
                kernarg_segment_alignment: kernel.argument_alignment,
                group_segment_size: kernel.static_lds, private_segment_size: kernel.static_scratch,
                sgpr_count: kernel.scalar_registers, arch_vgpr_count: kernel.vector_registers,
                accum_vgpr_count: kernel.accumulation_registers,
                extdata: &objects::kernel(view, process, id).to_string())?;
        }
        Ok(id.0)
    }
}

fn counter_id(agent: AgentId, place: u64) -> u64 {
    u64::from(agent.0) << 16 | place
}

fn numbered(noun: &str, id: u32) -> String {
    if id == 0 {
        format!("Default {noun}")
    } else {
        format!("{noun} {id}")
    }
}

/// What this version of the schema has no columns for.
fn extdata(origin: &Origin, own: (&str, u64)) -> String {
    let fields = [
        ("graph_exec_id", origin.graph.into()),
        ("graph_node_id", origin.node.into()),
        own,
    ];
    Value::from_iter(fields.into_iter().filter(|&(_, value)| value != 0)).to_string()
}

/// A version 7 UUID: the recording's time, and a hash of what tells the process from every other.
/// `trace` counts the traces of one database, of which two may be copies.
pub fn guid(view: &View, process: ProcessKey, trace: u64) -> String {
    let start = view
        .definitions
        .recording()
        .map_or(0, |recording| recording.start_unix);
    let identity = (
        view.host(),
        start,
        view.lifetime(process),
        view.pid(process),
        process,
        trace,
    );
    let [high, low] = [1, 2].map(|seed| FixedState::with_seed(seed).hash_one(identity));
    let time = start / 1_000_000;
    format!(
        "{:08x}-{:04x}-7{:03x}-{:04x}-{:012x}",
        time >> 16,
        time & 0xffff,
        high & 0xfff,
        0x8000 | high >> 50,
        low >> 16
    )
}
