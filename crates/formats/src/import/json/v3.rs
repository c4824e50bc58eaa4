//! rocprofv3's JSON.
//!
//! A process's records refer to its tables, which upstream writes first. If a tool has reordered the
//! keys, the records are left for a second pass over the file.

use std::collections::{BTreeSet, HashMap};
use std::io::BufRead;

use serde_json::Value;
use wavetap_trace::*;

use super::scanner::Scanner;
use super::values::Number;
use super::{agents, records};
use crate::import::arguments::Arguments;
use crate::import::catalogue::KernelIndex;
use crate::import::error::{Problem, quoted};
use crate::import::kinds;
use crate::import::sink::{Common, Sink, State};

pub const ROOT: &str = "rocprofiler-sdk-tool";

const TABLES: [&str; 3] = ["agents", "strings", "kernel_symbols"];
const INCOMPLETE: &str = "the file was edited or filtered; use it as rocprofv3 wrote it";

#[derive(Default)]
pub struct Reader {
    processes: Vec<Tables>,
    /// In the second pass, the next process.
    revisited: Option<usize>,
}

#[derive(Default)]
struct Tables {
    process: ProcessKey,
    seen: BTreeSet<&'static str>,
    deferred: bool,
    kinds: Vec<records::Kind>,
    agents: HashMap<Number, AgentId>,
    kernels: HashMap<Number, KernelIndex>,
    /// By external correlation id.
    renames: HashMap<Number, String>,
    code_objects: Vec<records::CodeObject>,
}

impl Reader {
    /// Reads the value of [`ROOT`].
    pub fn read(
        &mut self,
        scanner: &mut Scanner<impl BufRead>,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        match scanner.peek()? {
            Some(b'{') => self.process(scanner, sink),
            _ => scanner.elements(|scanner| self.process(scanner, sink)),
        }
    }

    pub fn found(&self) -> bool {
        !self.processes.is_empty()
    }

    /// Returns whether one is needed.
    pub fn begin_second_pass(&mut self) -> bool {
        self.revisited = Some(0);
        self.processes.iter().any(|tables| tables.deferred)
    }

    fn process(
        &mut self,
        scanner: &mut Scanner<impl BufRead>,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        if let Some(next) = &mut self.revisited {
            let tables = self.processes.get(*next).filter(|tables| tables.deferred);
            *next += 1;
            return scanner.members(|scanner, key| match (key, tables) {
                ("buffer_records", Some(tables)) => tables.events(scanner, sink),
                _ => scanner.skip(),
            });
        }
        let mut tables = Tables {
            process: sink.catalogue.process(0)?,
            ..Tables::default()
        };
        scanner.members(|scanner, key| tables.member(scanner, key, sink))?;
        tables.add_code_objects(sink)?;
        self.processes.push(tables);
        Ok(())
    }
}

impl Tables {
    fn member(
        &mut self,
        scanner: &mut Scanner<impl BufRead>,
        key: &str,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        self.seen.extend(TABLES.iter().find(|&&table| table == key));
        match key {
            "metadata" => self.metadata(scanner.value()?, sink),
            "agents" => scanner.each(|object: Value| {
                let agent = agents::agent(self.process, &object, self.agents.len() as u32);
                let handle = agents::number(&object, "id").unwrap_or_default();
                self.agents.insert(handle, agent.id);
                sink.catalogue.agent(agent)
            }),
            "strings" => scanner.members(|scanner, key| self.strings(scanner, key, sink)),
            "code_objects" => scanner.each(|object: records::CodeObject| {
                if object.code_object_id.0 != 0 {
                    sink.catalogue.charge(&[&object.uri.0])?;
                    self.code_objects.push(object);
                }
                Ok(())
            }),
            "kernel_symbols" => scanner.each(|symbol| self.kernel(symbol, sink)),
            "buffer_records" if self.seen.len() == TABLES.len() && !self.deferred => {
                self.events(scanner, sink)
            }
            "buffer_records" => {
                self.deferred = true;
                scanner.skip()
            }
            "callback_records" => scanner.members(|scanner, key| {
                match key {
                    "counter_collection" => {
                        sink.leave_out("dispatches' counter values", scanner.count()?)
                    }
                    _ => sink.leave_out_kind(key, scanner.count()?),
                }
                Ok(())
            }),
            // These describe or add up records, and are none themselves.
            "summary" | "counters" | "host_functions" => scanner.skip(),
            _ => (scanner.count())
                .map(|count| sink.leave_out(&format!("items under {}", quoted(key)), count)),
        }
    }

    fn metadata(&self, metadata: records::Metadata, sink: &mut Sink) -> Result<(), Problem> {
        let process = sink.catalogue.process_mut(self.process);
        process.pid = metadata.pid.small();
        if metadata.init_time.0 != 0 {
            process.start = process.start.min(metadata.init_time.0);
        }
        sink.end = sink.end.max(metadata.fini_time.0);
        sink.host = metadata.node.hostname.0;
        let command = metadata.command.into_iter().map(|word| word.0);
        sink.catalogue.command(self.process, command.collect())
    }

    fn strings(
        &mut self,
        scanner: &mut Scanner<impl BufRead>,
        key: &str,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        match key {
            "buffer_records" => scanner.each(|kind: records::Kind| {
                for name in kind.operations.iter().flatten().chain([&kind.kind]) {
                    sink.catalogue.charge(&[&name.0])?;
                }
                self.kinds.push(kind);
                Ok(())
            }),
            "marker_api" => scanner
                .each(|entry: records::Entry| sink.text(self.process, entry.key.0, &entry.value.0)),
            "correlation_id" => scanner.members(|scanner, key| match key {
                "external" => scanner.each(|entry: records::Entry| {
                    sink.catalogue.charge(&[&entry.value.0])?;
                    self.renames.insert(entry.key, entry.value.0);
                    Ok(())
                }),
                _ => scanner.skip(),
            }),
            "att_filenames" => {
                (scanner.count()).map(|count| sink.leave_out("thread trace files", count))
            }
            _ => scanner.skip(),
        }
    }

    fn kernel(&mut self, symbol: records::Symbol, sink: &mut Sink) -> Result<(), Problem> {
        // The array is indexed by id, and has placeholders in its gaps.
        if symbol.kernel_id.0 == 0 && symbol.kernel_name.0.is_empty() {
            return Ok(());
        }
        let kernel = Kernel {
            process: self.process,
            symbol: symbol.kernel_name.0,
            vector_registers: symbol.arch_vgpr_count.small(),
            accumulation_registers: symbol.accum_vgpr_count.small(),
            scalar_registers: symbol.sgpr_count.small(),
            static_lds: symbol.group_segment_size.small(),
            static_scratch: symbol.private_segment_size.small(),
            argument_bytes: symbol.kernarg_segment_size.small(),
            argument_alignment: symbol.kernarg_segment_alignment.small(),
            code_object: symbol.code_object_id.small(),
            address: symbol.kernel_object.0,
            entry_offset: symbol.kernel_code_entry_byte_offset.0.cast_signed(),
            ..Kernel::default()
        };
        let shown = symbol.formatted_kernel_name.0;
        let index = sink.catalogue.kernel(symbol.kernel_id.0, kernel, shown)?;
        self.kernels.insert(symbol.kernel_id, index);
        Ok(())
    }

    fn add_code_objects(&mut self, sink: &mut Sink) -> Result<(), Problem> {
        for object in std::mem::take(&mut self.code_objects) {
            let loaded = CodeObject {
                process: self.process,
                agent: self.agent(object.agent_id),
                uri: object.uri.0,
                load_base: object.load_base.0,
                load_size: object.load_size.0,
                load_delta: object.load_delta.0.cast_signed(),
                ..CodeObject::default()
            };
            sink.catalogue
                .code_object(object.code_object_id.0, loaded)?;
        }
        Ok(())
    }

    fn agent(&self, handle: Number) -> AgentId {
        (self.agents.get(&handle).copied()).unwrap_or(AgentId(handle.small()))
    }

    fn events(&self, scanner: &mut Scanner<impl BufRead>, sink: &mut Sink) -> Result<(), Problem> {
        const KNOWN: [&str; 5] = [
            "kernel_dispatch",
            "memory_copy",
            "memory_allocation",
            "scratch_memory",
            "ompt",
        ];
        scanner.members(|scanner, array| {
            if KNOWN.contains(&array) || array.ends_with("_api") {
                return scanner.each(|event| self.event(event, sink));
            }
            let count = scanner.count()?;
            match array.starts_with("pc_sample") {
                true => sink.leave_out("PC samples", count),
                false => sink.leave_out_kind(array, count),
            }
            Ok(())
        })
    }

    fn event(&self, event: records::Event, sink: &mut Sink) -> Result<(), Problem> {
        let missing = |field| Problem::invalid(format!("a record has no {field:?}"), INCOMPLETE);
        let number = event.kind.ok_or_else(|| missing("kind"))?.0;
        let kind = self.kinds.get(number as usize).ok_or_else(|| {
            Problem::invalid(
                format!("strings.buffer_records does not name kind {number}"),
                INCOMPLETE,
            )
        })?;
        let unnamed;
        let operation = match kind
            .operations
            .as_ref()
            .and_then(|all| all.get(event.operation.0 as usize))
        {
            Some(name) => &name.0,
            None => {
                unnamed = format!("<operation {}>", event.operation.0);
                &unnamed
            }
        };
        let common = Common {
            process: self.process,
            tid: event.thread_id.small(),
            correlation: event.correlation_id.internal.0,
            ancestor: event.correlation_id.ancestor.0,
            stream: event.stream_id.0,
            start: event
                .start_timestamp
                .ok_or_else(|| missing("start_timestamp"))?
                .0,
            end: event
                .end_timestamp
                .ok_or_else(|| missing("end_timestamp"))?
                .0,
            graph: event.graph_exec_id.0,
            node: event.graph_node_id.small(),
            state: State::named(&event.timing.0),
        };
        match &*kind.kind.0 {
            "KERNEL_DISPATCH" => {
                let info = event
                    .dispatch_info
                    .ok_or_else(|| missing("dispatch_info"))?;
                let dispatch = self.dispatch(&info, event.correlation_id.external, sink)?;
                sink.dispatch(
                    common,
                    Dispatch {
                        probed: event.probed,
                        ..dispatch
                    },
                )
            }
            "MEMORY_COPY" => {
                let copy = MemoryCopy {
                    direction: kinds::direction(operation),
                    source: self.agent(event.src_agent_id),
                    destination: self.agent(event.dst_agent_id),
                    bytes: event.bytes.0,
                    dispatch: event.dispatch_id.0,
                    ..MemoryCopy::default()
                };
                sink.copy(common, copy)
            }
            kind @ ("MEMORY_ALLOCATION" | "SCRATCH_MEMORY") => {
                let allocation = Allocation {
                    operation: kinds::memory_operation(&format!("{kind} {operation}")),
                    agent: self.agents.get(&event.agent_id).copied(),
                    bytes: event.allocation_size.0,
                    address: event.address.0,
                    queue: sink.catalogue.handle(event.queue_id.0)?,
                    flags: event.flags.small(),
                    ..Allocation::default()
                };
                sink.allocation(common, allocation)
            }
            kind if let Some(api) = kinds::api(kind) => {
                sink.host(common, (api, operation), &event.name.0, &arguments(&event))
            }
            kind => {
                sink.leave_out_kind(kind, 1);
                Ok(())
            }
        }
    }

    fn dispatch(
        &self,
        info: &records::DispatchInfo,
        external: Number,
        sink: &mut Sink,
    ) -> Result<Dispatch, Problem> {
        let mut kernel = match self.kernels.get(&info.kernel_id) {
            Some(&index) => index,
            None => sink
                .catalogue
                .unknown_kernel(self.process, info.kernel_id.0)?,
        };
        if let Some(name) = self.renames.get(&external).filter(|_| external.0 != 0) {
            kernel = sink.catalogue.renamed_kernel(kernel, name)?;
        }
        Ok(Dispatch {
            id: info.dispatch_id.0,
            kernel,
            agent: self.agent(info.agent_id),
            queue: sink.catalogue.handle(info.queue_id.0)?,
            grid: info.grid_size.all(),
            workgroup: info.workgroup_size.all(),
            lds: info.group_segment_size.small(),
            scratch: info.private_segment_size.small(),
            ..Dispatch::default()
        })
    }
}

fn arguments(event: &records::Event) -> Arguments {
    let mut arguments = Arguments::default();
    for argument in event.args.iter().flatten() {
        arguments.push(&argument.name.0, &argument.c_type.0, &argument.value.0);
    }
    if let Some(result) = event.retval.as_ref().and_then(|all| all.uint64_t_retval) {
        arguments.push(Parameter::RESULT, "", &result.0.to_string());
    }
    arguments
}
