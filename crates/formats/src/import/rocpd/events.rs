//! The tables of events.

use serde_json::Value;
use wavetap_trace::*;

use super::Set;
use super::database::{Row, Table};
use super::definitions::{Ids, extdata};
use crate::import::arguments::Arguments;
use crate::import::error::Problem;
use crate::import::json::agents::number;
use crate::import::sink::{Common, LONG_ARGUMENTS, Sink, State};
use crate::import::{kinds, limits};

/// What every event has in `event`.
const EVENT: &str = "e.stack_id e.parent_stack_id e.extdata";
const WORK: &str = "pid tid start end stream_id graph_exec_id graph_node_id extdata n.string";

type Join<'a> = (&'a str, &'a Table, &'a str, &'a str);

pub fn read(set: &Set, ids: &mut Ids, sink: &mut Sink) -> Result<(), Problem> {
    let mut reader = Reader { set, ids, sink };
    reader.hosts("region", None, ["pid", "tid", "start", "end", "name_id"])?;
    let track = ("k", set.table("track"), "id", "track_id");
    reader.hosts(
        "sample",
        Some(track),
        ["k.pid", "k.tid", "timestamp", "timestamp", "k.name_id"],
    )?;
    let columns = "agent_id kernel_id dispatch_id queue_id private_segment_size group_segment_size \
        workgroup_size_x workgroup_size_y workgroup_size_z grid_size_x grid_size_y grid_size_z";
    reader.work(
        "kernel_dispatch",
        "region_name_id",
        columns,
        Reader::dispatch,
    )?;
    reader.work(
        "memory_copy",
        "name_id",
        "src_agent_id dst_agent_id size",
        Reader::copy,
    )?;
    let columns = "agent_id type level address size queue_id";
    reader.work("memory_allocate", "name_id", columns, Reader::allocation)
}

struct Reader<'a, 's> {
    set: &'a Set<'a>,
    ids: &'a mut Ids,
    sink: &'a mut Sink<'s>,
}

/// A call or span whose arguments are still arriving, a row each.
struct Host {
    id: i64,
    common: Common,
    kind: String,
    name: String,
    message: String,
    /// By position: the name, type and value.
    arguments: Vec<(u64, [String; 3])>,
}

impl Reader<'_, '_> {
    fn common(
        &mut self,
        row: &Row,
        [pid, tid, start, end]: [&str; 4],
        notes: &Value,
    ) -> Result<Common, Problem> {
        let process = self.ids.process(row, pid, self.sink)?;
        Ok(Common {
            process,
            tid: self.ids.thread(process, row, tid)?,
            correlation: row.number("e.stack_id")?,
            ancestor: row.number("e.parent_stack_id")?,
            start: row.time(start)?,
            end: row.time(end)?,
            state: State::named(notes["timing"].as_str().unwrap_or_default()),
            ..Common::default()
        })
    }

    fn hosts(&mut self, table: &str, track: Option<Join>, own: [&str; 5]) -> Result<(), Problem> {
        let (set, [pid, tid, start, end, name]) = (self.set, own);
        let joins = Vec::from_iter(track.into_iter().chain([
            ("e", set.table("event"), "id", "event_id"),
            ("c", set.table("string"), "id", "e.category_id"),
            ("n", set.table("string"), "id", name),
            ("a", set.table("arg"), "event_id", "event_id"),
        ]));
        let columns = format!(
            "{pid} {tid} {start} {end} {EVENT} c.string n.string a.position a.name a.type a.value"
        );
        let mut open = None::<Host>;
        set.database
            .select(set.table(table), &joins, &columns, |row| {
                if let Some(whole) = open.take_if(|host| host.id != row.id()) {
                    self.host(whole)?;
                }
                let host = match &mut open {
                    Some(host) => host,
                    none => {
                        let notes = extdata(row, "e.extdata")?;
                        none.insert(Host {
                            id: row.id(),
                            common: self.common(row, [pid, tid, start, end], &notes)?,
                            kind: row.text("c.string")?.into(),
                            name: row.text("n.string")?.into(),
                            message: message(&notes, &row.text("e.extdata")?),
                            arguments: Vec::new(),
                        })
                    }
                };
                if let Some(position) = row.optional("a.position")? {
                    let texts = [
                        row.text("a.name")?,
                        row.text("a.type")?,
                        row.text("a.value")?,
                    ];
                    let fits = texts.iter().all(|text| text.len() <= 1024);
                    match fits && host.arguments.len() < limits::ARGUMENTS {
                        true => host.arguments.push((position, texts.map(String::from))),
                        false => self.sink.leave_out(LONG_ARGUMENTS, 1),
                    }
                }
                Ok(())
            })?;
        open.map_or(Ok(()), |last| self.host(last))
    }

    fn host(&mut self, mut host: Host) -> Result<(), Problem> {
        let Some(api) = kinds::api(&host.kind) else {
            self.sink.leave_out_kind(&host.kind, 1);
            return Ok(());
        };
        // Upstream names a sample's track after its kind.
        let is_mark = kinds::has_messages(&host.kind) && host.name == host.kind;
        let operation = if is_mark { kinds::MARK } else { &host.name };
        let mut arguments = Arguments::default();
        host.arguments.sort();
        for (_, [name, c_type, value]) in &host.arguments {
            arguments.push(name, c_type, value);
        }
        self.sink
            .host(host.common, (api, operation), &host.message, &arguments)
    }

    /// `name` is the column that refers to a string.
    fn work(
        &mut self,
        table: &str,
        name: &str,
        columns: &str,
        add: fn(&mut Self, &Row, Common, &Value) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let set = self.set;
        let joins = [
            ("e", set.table("event"), "id", "event_id"),
            ("n", set.table("string"), "id", name),
        ];
        let (columns, mut last) = (format!("{WORK} {EVENT} {columns}"), None);
        set.database
            .select(set.table(table), &joins, &columns, |row| {
                // A table that has an id twice matches twice.
                if last.replace(row.id()) == Some(row.id()) {
                    return Ok(());
                }
                let own = extdata(row, "extdata")?;
                let either = |name| {
                    Ok::<_, Problem>(
                        row.optional(name)?
                            .or(number(&own, name).map(|value| value.0)),
                    )
                };
                let common = Common {
                    stream: row.number("stream_id")?,
                    graph: either("graph_exec_id")?.unwrap_or(0),
                    node: either("graph_node_id")?
                        .and_then(|node| node.try_into().ok())
                        .unwrap_or(0),
                    ..self.common(
                        row,
                        ["pid", "tid", "start", "end"],
                        &extdata(row, "e.extdata")?,
                    )?
                };
                add(self, row, common, &own)
            })
    }

    fn dispatch(&mut self, row: &Row, common: Common, own: &Value) -> Result<(), Problem> {
        let mut kernel = self
            .ids
            .kernel(common.process, row.number("kernel_id")?, self.sink)?;
        let region = row.text("n.string")?;
        if !region.is_empty() {
            kernel = self.sink.catalogue.renamed_kernel(kernel, &region)?;
        }
        let sides =
            |[x, y, z]: [&str; 3]| Ok::<_, Problem>([row.small(x)?, row.small(y)?, row.small(z)?]);
        let dispatch = Dispatch {
            id: row.number("dispatch_id")?,
            kernel,
            agent: self
                .ids
                .agent(common.process, row, "agent_id")?
                .unwrap_or_default(),
            queue: self.sink.catalogue.handle(row.number("queue_id")?)?,
            grid: sides(["grid_size_x", "grid_size_y", "grid_size_z"])?,
            workgroup: sides(["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"])?,
            lds: row.small("group_segment_size")?,
            scratch: row.small("private_segment_size")?,
            probed: number(own, "probed").is_some_and(|mark| mark.0 != 0),
            ..Dispatch::default()
        };
        self.sink.dispatch(common, dispatch)
    }

    fn copy(&mut self, row: &Row, common: Common, own: &Value) -> Result<(), Problem> {
        let agent = |column| self.ids.agent(common.process, row, column);
        let copy = MemoryCopy {
            direction: kinds::direction(&row.text("n.string")?),
            source: agent("src_agent_id")?.unwrap_or_default(),
            destination: agent("dst_agent_id")?.unwrap_or_default(),
            bytes: row.number("size")?,
            dispatch: number(own, "dispatch_id").unwrap_or_default().0,
            ..MemoryCopy::default()
        };
        self.sink.copy(common, copy)
    }

    fn allocation(&mut self, row: &Row, common: Common, own: &Value) -> Result<(), Problem> {
        let allocation = Allocation {
            operation: kinds::memory_operation(&(row.text("level")? + row.text("type")?)),
            agent: self.ids.agent(common.process, row, "agent_id")?,
            bytes: row.number("size")?,
            address: row.number("address")?,
            queue: self.sink.catalogue.handle(row.number("queue_id")?)?,
            flags: number(own, "flags").unwrap_or_default().small(),
            ..Allocation::default()
        };
        self.sink.allocation(common, allocation)
    }
}

/// A marker's text, also where `raw` is not JSON because its quotes were not escaped.
fn message(notes: &Value, raw: &str) -> String {
    let unescaped = || {
        let (_, rest) = raw.split_once("\"message\"")?;
        Some(rest.split_once('"')?.1.rsplit_once('"')?.0)
    };
    notes["message"]
        .as_str()
        .or_else(unescaped)
        .unwrap_or_default()
        .into()
}
