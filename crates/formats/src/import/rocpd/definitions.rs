//! The `info_*` tables, and what the ids that refer to them mean.

use std::collections::HashMap;

use serde_json::Value;
use wavetap_trace::*;

use super::Set;
use super::database::Row;
use crate::import::catalogue::KernelIndex;
use crate::import::error::Problem;
use crate::import::json::agents;
use crate::import::kinds;
use crate::import::sink::Sink;

/// By process and row id.
type ById<T> = HashMap<(ProcessKey, u64), T>;

#[derive(Default)]
pub struct Ids {
    /// By GUID, and then by row id.
    processes: HashMap<String, HashMap<u64, ProcessKey>>,
    threads: ById<u32>,
    agents: ById<AgentId>,
    kernels: ById<KernelIndex>,
}

impl Ids {
    pub fn read(set: &Set, sink: &mut Sink) -> Result<Self, Problem> {
        let mut ids = Self::default();
        let mut each =
            |table, columns, add: fn(&mut Self, &Row, &mut Sink) -> Result<(), Problem>| {
                set.database.select(set.table(table), &[], columns, |row| {
                    add(&mut ids, row, sink)
                })
            };
        each("info_node", "hostname", |_, row, sink| {
            sink.host = row.text("hostname")?.into();
            Ok(())
        })?;
        // The environment is never read: it may hold secrets.
        each(
            "info_process",
            "id pid ppid init fini command",
            Self::add_process,
        )?;
        each("info_thread", "id pid tid name", Self::add_thread)?;
        each("info_stream", "id pid name", Self::add_stream)?;
        let columns = "id pid type absolute_index logical_index name model_name vendor_name product_name extdata";
        each("info_agent", columns, Self::add_agent)?;
        let columns = "id pid agent_id uri load_base load_size load_delta";
        each("info_code_object", columns, Self::add_code_object)?;
        let columns = "id pid code_object_id kernel_name display_name kernel_object \
            kernarg_segment_size kernarg_segment_alignment group_segment_size private_segment_size \
            sgpr_count arch_vgpr_count accum_vgpr_count extdata";
        each("info_kernel_symbol", columns, Self::add_kernel)?;
        Ok(ids)
    }

    /// The process that `column` refers to. One without a row is taken to have that pid.
    pub fn process(
        &mut self,
        row: &Row,
        column: &str,
        sink: &mut Sink,
    ) -> Result<ProcessKey, Problem> {
        let (guid, id) = (row.text("guid")?, row.number(column)?);
        if let Some(&process) = self.processes.get(&*guid).and_then(|known| known.get(&id)) {
            return Ok(process);
        }
        sink.catalogue.charge(&[&guid])?;
        let process = sink.catalogue.process(row.small(column)?)?;
        self.processes
            .entry(guid.into())
            .or_default()
            .insert(id, process);
        Ok(process)
    }

    pub fn thread(&self, process: ProcessKey, row: &Row, column: &str) -> Result<u32, Problem> {
        let known = self.threads.get(&(process, row.number(column)?));
        known.map_or_else(|| row.small(column), |&tid| Ok(tid))
    }

    pub fn agent(
        &self,
        process: ProcessKey,
        row: &Row,
        column: &str,
    ) -> Result<Option<AgentId>, Problem> {
        let unknown = AgentId(row.small(column)?);
        let known = |id| self.agents.get(&(process, id)).copied().unwrap_or(unknown);
        Ok(row.optional(column)?.map(known))
    }

    pub fn kernel(
        &self,
        process: ProcessKey,
        id: u64,
        sink: &mut Sink,
    ) -> Result<KernelIndex, Problem> {
        match self.kernels.get(&(process, id)) {
            Some(&index) => Ok(index),
            None => sink.catalogue.unknown_kernel(process, id),
        }
    }

    fn add_process(&mut self, row: &Row, sink: &mut Sink) -> Result<(), Problem> {
        let key = self.process(row, "id", sink)?;
        let process = sink.catalogue.process_mut(key);
        (process.pid, process.parent_pid) = (row.small("pid")?, row.small("ppid")?);
        process.start = row
            .optional("init")?
            .filter(|&time| time != 0)
            .unwrap_or(u64::MAX);
        sink.end = sink.end.max(row.number("fini")?);
        let command = row
            .text("command")?
            .split_terminator(' ')
            .map(str::to_owned)
            .collect();
        sink.catalogue.command(key, command)
    }

    fn add_thread(&mut self, row: &Row, sink: &mut Sink) -> Result<(), Problem> {
        let (process, tid) = (self.process(row, "pid", sink)?, row.small("tid")?);
        self.threads.insert((process, row.number("id")?), tid);
        match &*row.text("name")? {
            "" => sink.catalogue.charge(&[]),
            name => sink.catalogue.thread(process, tid, name),
        }
    }

    fn add_stream(&mut self, row: &Row, sink: &mut Sink) -> Result<(), Problem> {
        let (id, name) = (row.number("id")?, row.text("name")?);
        if ["", "Default Stream", &format!("Stream {id}")].contains(&&*name) {
            return Ok(());
        }
        let (process, stream) = (self.process(row, "pid", sink)?, sink.catalogue.handle(id)?);
        sink.catalogue.stream_name(process, stream, &name)
    }

    fn add_agent(&mut self, row: &Row, sink: &mut Sink) -> Result<(), Problem> {
        let process = self.process(row, "pid", sink)?;
        let first_of = |column| {
            row.small(if row.optional(column)?.is_some() {
                column
            } else {
                "id"
            })
        };
        let agent = Agent {
            id: AgentId(first_of("logical_index")?),
            kind: kinds::agent_kind(&row.text("type")?),
            node: first_of("absolute_index")?,
            name: row.text("name")?.into(),
            vendor: row.text("vendor_name")?.into(),
            product: row.text("product_name")?.into(),
            model: row.text("model_name")?.into(),
            ..agents::agent(process, &extdata(row, "extdata")?, 0)
        };
        self.agents.insert((process, row.number("id")?), agent.id);
        sink.catalogue.agent(agent)
    }

    fn add_code_object(&mut self, row: &Row, sink: &mut Sink) -> Result<(), Problem> {
        let process = self.process(row, "pid", sink)?;
        let object = CodeObject {
            process,
            agent: self.agent(process, row, "agent_id")?.unwrap_or_default(),
            uri: row.text("uri")?.into(),
            load_base: row.number("load_base")?,
            load_size: row.number("load_size")?,
            load_delta: row.number("load_delta")?.cast_signed(),
            ..CodeObject::default()
        };
        match row.number("id")? {
            0 => Ok(()),
            id => sink.catalogue.code_object(id, object),
        }
    }

    fn add_kernel(&mut self, row: &Row, sink: &mut Sink) -> Result<(), Problem> {
        let (process, id) = (self.process(row, "pid", sink)?, row.number("id")?);
        let offset = agents::number(&extdata(row, "extdata")?, "kernel_code_entry_byte_offset");
        let kernel = Kernel {
            process,
            symbol: row.text("kernel_name")?.into(),
            vector_registers: row.small("arch_vgpr_count")?,
            accumulation_registers: row.small("accum_vgpr_count")?,
            scalar_registers: row.small("sgpr_count")?,
            static_lds: row.small("group_segment_size")?,
            static_scratch: row.small("private_segment_size")?,
            argument_bytes: row.small("kernarg_segment_size")?,
            argument_alignment: row.small("kernarg_segment_alignment")?,
            code_object: row.small("code_object_id")?,
            address: row.number("kernel_object")?,
            entry_offset: offset.unwrap_or_default().0.cast_signed(),
            ..Kernel::default()
        };
        let index = sink
            .catalogue
            .kernel(id, kernel, row.text("display_name")?.into())?;
        self.kernels.insert((process, id), index);
        Ok(())
    }
}

/// A column of JSON, which only ever adds to a row. It is `null` if it is empty or malformed.
pub fn extdata(row: &Row, column: &str) -> Result<Value, Problem> {
    Ok(match &*row.text(column)? {
        "" | "{}" => Value::Null,
        text => serde_json::from_str(text).unwrap_or_default(),
    })
}
