//! A Parquet data set, partitioned by rank, which every rank of a job adds to on its own.
//!
//! `docs/clusters.md` specifies the tables. Columns are only ever added.

mod file;
mod thrift;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wavetap_analysis::is_collective;
use wavetap_trace::{Direction, ProcessKey, Record, Timing};

use self::file::Value::{Null, Number, Text};
use self::file::{Table, Value};
use crate::view::{Detail, Event, View};
use crate::{ExportError, ExportOptions, Source};

/// The memory of all open row groups together.
const BUFFER_BYTES: usize = 32 << 20;

macro_rules! events {
    ($own:literal) => {
        concat!(
            "pid tid name$ start_ns end_ns duration_ns timing$ correlation ",
            $own
        )
    };
}

#[derive(Clone, Copy)]
enum Kind {
    Kernels,
    Copies,
    Calls,
    Ranges,
    Allocations,
    Processes,
}

/// In the order of [`Kind`].
#[rustfmt::skip]
const TABLES: [(&str, &str); 6] = [
    ("kernels", events!(
        "dispatch gpu_node queue stream collective grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z \
         lds_bytes scratch_bytes vector_registers accumulation_registers scalar_registers probed")),
    ("copies", events!("stream bytes source_node destination_node dispatch")),
    ("calls", events!("domain$ parent arguments$")),
    ("ranges", events!("domain$ parent")),
    ("allocations", events!("node bytes address$")),
    ("processes", "pid host$ trace$ command$ ranks simulated lost"),
];

/// Writes `parquet/TABLE/rank=N/PREFIX.parquet` in `folder`, and gives the data set's folder.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<PathBuf, ExportError> {
    let view = View::new(source, options);
    let mut set = DataSet {
        root: folder.join("parquet"),
        // Spark passes over a file whose name begins with one of these.
        name: format!("{}.parquet", prefix.trim_start_matches(['.', '_'])),
        ranks: BTreeMap::new(),
        buffered: 0,
    };
    let processes = view.definitions.processes();
    let ranks = BTreeMap::from_iter(processes.filter_map(|it| Some((it.key, it.rank()?.rank))));
    let lowest = ranks.values().min().copied().unwrap_or(0);
    let rank_of = |process| ranks.get(&process).copied().unwrap_or(lowest);
    let recording = view.definitions.recording().filter(|it| it.start_unix != 0);
    let to_unix = recording.map_or(0, |it| it.start_unix.wrapping_sub(it.start));

    let mut lost = BTreeMap::<ProcessKey, u64>::new();
    for record in source.records()? {
        let record = record?;
        if let Some(event) = view.event(&record) {
            add_event(&mut set, &view, &event, rank_of(event.process), to_unix)?;
        } else if let Record::Loss(loss) = &record {
            let count = lost.entry(loss.process).or_default();
            *count = count.saturating_add(loss.count);
        }
    }
    for process in view.definitions.processes() {
        let (rank, command) = (rank_of(process.key), process.command.join(" "));
        let host = source.job().and_then(|job| {
            let row = job.ranks.binary_search_by_key(&rank, |row| row.rank).ok()?;
            Some(&*job.files[job.ranks[row].file].host)
        });
        let row = [
            process.pid.into(),
            Text(host.unwrap_or(view.host())),
            Text(prefix),
            Text(&command),
            process.rank().map_or(Null, |own| own.size.into()),
            Number(source.summary().simulated().into()),
            Number(lost.get(&process.key).copied().unwrap_or(0)),
        ];
        set.add(rank, Kind::Processes, row)?;
    }
    if set.ranks.is_empty() {
        set.tables(lowest)?;
    }
    for table in set.ranks.values_mut().flatten() {
        table.finish().map_err(ExportError::writing(&table.path))?;
    }
    Ok(set.root)
}

fn add_event(
    set: &mut DataSet,
    view: &View,
    event: &Event,
    rank: u32,
    to_unix: u64,
) -> Result<(), ExportError> {
    let (process, duration) = (event.process, event.end - event.start);
    let node = |agent| Value::from(view.node(process, agent));
    let timed = |timing| matches!(timing, Timing::Timed { .. }).then_some(duration);
    let some = |id| if id == 0 { Null } else { Number(id) };
    let mut add = |kind, name, duration: Option<u64>, own: &[Value]| {
        let common = [
            view.pid(process).into(),
            event.tid.into(),
            Text(name),
            Number(event.start.wrapping_add(to_unix)),
            duration.map_or(Null, |_| Number(event.end.wrapping_add(to_unix))),
            duration.map_or(Null, Number),
            event.timing.map_or(Null, Text),
            some(event.correlation),
        ];
        set.add(rank, kind, common.into_iter().chain(own.iter().copied()))
    };
    match event.detail {
        Detail::Dispatch(dispatch) => {
            let name = view.definitions.kernel_name(process, dispatch.kernel);
            let kernel = view.definitions.kernel(process, dispatch.kernel);
            let ([x, y, z], [width, height, depth]) = (dispatch.grid, dispatch.workgroup);
            #[rustfmt::skip]
            let own = [
                Number(dispatch.id), node(dispatch.agent), dispatch.queue.into(),
                dispatch.origin.stream.into(), Number(is_collective(&name).into()),
                x.into(), y.into(), z.into(), width.into(), height.into(), depth.into(),
                dispatch.lds.into(), dispatch.scratch.into(),
                kernel.map_or(Null, |it| it.vector_registers.into()),
                kernel.map_or(Null, |it| it.accumulation_registers.into()),
                kernel.map_or(Null, |it| it.scalar_registers.into()),
                Number(dispatch.probed.into()),
            ];
            add(Kind::Kernels, &event.name, timed(dispatch.timing), &own)
        }
        Detail::Copy(copy) => {
            let name = match copy.direction {
                Direction::HostToHost => "host_to_host",
                Direction::HostToDevice => "host_to_device",
                Direction::DeviceToHost => "device_to_host",
                Direction::DeviceToDevice => "device_to_device",
                Direction::Fill => "fill",
                Direction::Unknown => "unknown",
            };
            let (stream, bytes) = (copy.origin.stream.into(), Number(copy.bytes));
            let own = [
                stream,
                bytes,
                node(copy.source),
                node(copy.destination),
                some(copy.dispatch),
            ];
            add(Kind::Copies, name, timed(copy.timing), &own)
        }
        Detail::Host(call, values, span) => {
            let function = view.definitions.function(call.function);
            let shown = function.filter(|_| !values.is_empty() && span.is_none());
            let arguments = shown.map(|function| function.render(values));
            let own = [
                function.map_or(Null, |function| Text(&function.domain)),
                some(call.ancestor),
                arguments.as_deref().map_or(Null, Text),
            ];
            let kind = span.map_or(Kind::Calls, |_| Kind::Ranges);
            add(kind, &event.name, Some(duration), &own)
        }
        Detail::Allocation(allocation) => {
            let address = format!("{:#x}", allocation.address);
            let own = [
                allocation.agent.map_or(Null, node),
                Number(allocation.bytes),
                Text(&address),
            ];
            add(Kind::Allocations, &event.name, Some(duration), &own)
        }
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Number(number.into())
    }
}

struct DataSet {
    root: PathBuf,
    name: String,
    ranks: BTreeMap<u32, Vec<Table>>,
    buffered: usize,
}

impl DataSet {
    /// A rank has a file in every table, so that a query never lacks one.
    fn tables(&mut self, rank: u32) -> Result<&mut Vec<Table>, ExportError> {
        let tables = self.ranks.entry(rank).or_default();
        for (table, columns) in &TABLES[tables.len()..] {
            let path = self.root.join(format!("{table}/rank={rank}/{}", self.name));
            tables.push(Table::create(path.clone(), columns).map_err(ExportError::writing(&path))?);
        }
        Ok(tables)
    }

    fn add<'a>(
        &mut self,
        rank: u32,
        kind: Kind,
        row: impl IntoIterator<Item = Value<'a>>,
    ) -> Result<(), ExportError> {
        let table = &mut self.tables(rank)?[kind as usize];
        let before = table.buffered;
        table.add(row);
        self.buffered += table.buffered - before;
        if self.buffered > BUFFER_BYTES {
            self.buffered = 0;
            for table in self.ranks.values_mut().flatten() {
                table.flush().map_err(ExportError::writing(&table.path))?;
            }
        }
        Ok(())
    }
}
