//! The `results.*` files of the first rocprof. All processes share them.

mod database;
pub(crate) mod system;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use wavetap_trace::{AgentId, Direction, Dispatch, Origin};

use crate::csv::files::put_line;
use crate::json::Text;
use crate::names::{self, Domain};
use crate::numbers::shortest;
use crate::stats::{self, Row, Stats};
use crate::view::{Detail, Event, View};
use crate::{ExportError, ExportOptions, Source};

const KERNEL_COLUMNS: &str = "\
    Index KernelName gpu-id queue-id queue-index pid tid grd wgr lds scr arch_vgpr accum_vgpr sgpr \
    wave_size sig obj DispatchNs BeginNs EndNs CompleteNs DurationNs";

const STATS_FILES: [(Domain, &str); 4] = [
    (Domain::Kernel, "stats"),
    (Domain::Hip, "hip_stats"),
    (Domain::Hsa, "hsa_stats"),
    (Domain::Copy, "copy_stats"),
];

/// Indexed by [`names::copy_operation`].
const COPIES: [&str; 6] = [
    "Copy",
    "CopyHostToHost",
    "CopyHostToDevice",
    "CopyDeviceToHost",
    "CopyDeviceToDevice",
    "FillBuffer",
];

/// The Chrome trace's made-up processes, by pid. GPUs follow them.
const ROWS: [&str; 6] = [
    "Markers and Ranges",
    "COPY",
    "CPU HIP API",
    "CPU HSA API",
    "CPU other APIs",
    "Memory",
];

/// Writes `<base>.csv`, `<base>.json`, a `<base>.*stats.csv` for each kind of record that the trace
/// has, `<base>.db` and `<base>.sysinfo.txt`, and returns their paths.
pub fn write(
    source: &Source,
    folder: &Path,
    base: &str,
    options: &ExportOptions,
) -> Result<Vec<PathBuf>, ExportError> {
    let view = View::new(source, options);
    let mut paths = ["csv", "json"]
        .map(|ending| folder.join(format!("{base}.{ending}")))
        .to_vec();
    write_kernels(&view, &paths[0])?;
    write_timeline(&view, &paths[1])?;
    let stats = Stats::collect(&view)?;
    let processes = Vec::from_iter(source.summary().active_processes().iter().copied());
    for (domain, ending) in STATS_FILES {
        let rows = stats.rows(&processes, &[domain]);
        if !rows.is_empty() {
            let path = folder.join(format!("{base}.{ending}.csv"));
            std::fs::write(&path, stats_file(&rows)).map_err(ExportError::writing(&path))?;
            paths.push(path);
        }
    }
    let [tables, agents] =
        ["db", "sysinfo.txt"].map(|ending| folder.join(format!("{base}.{ending}")));
    database::write(&view, &tables)?;
    std::fs::write(&agents, system::text(&view)).map_err(ExportError::writing(&agents))?;
    paths.extend([tables, agents]);
    Ok(paths)
}

pub(crate) fn stats_file(rows: &[Row]) -> Vec<u8> {
    let mut file = Vec::new();
    put_line(&mut file, |row| {
        row.texts([
            "Name",
            "Calls",
            "TotalDurationNs",
            "AverageNs",
            "Percentage",
        ]);
    });
    let total = stats::sum(rows).total;
    for line in rows {
        let copy = names::COPY_OPERATIONS
            .iter()
            .position(|&name| line.domain == Domain::Copy && name == line.name);
        let mut percent = shortest(line.percent_of(total));
        if !percent.contains(['.', 'e']) {
            percent += ".0";
        }
        put_line(&mut file, |row| {
            row.text(copy.map_or(line.name, |operation| COPIES[operation]))
                .numbers([
                    line.totals.timed,
                    line.totals.total,
                    line.totals.mean().unwrap_or(0),
                ])
                .bare(&percent);
        });
    }
    file
}

fn write_kernels(view: &View, path: &Path) -> Result<(), ExportError> {
    let failed = ExportError::writing(path);
    let mut file = BufWriter::new(File::create(path).map_err(&failed)?);
    let (mut line, mut index) = (Vec::new(), 0u64);
    put_line(&mut line, |row| {
        row.texts(KERNEL_COLUMNS.split(' '));
    });
    file.write_all(&line).map_err(&failed)?;
    view.each_event(|event| {
        let Detail::Dispatch(dispatch) = event.detail else {
            return Ok(());
        };
        line.clear();
        let (numbers, address, times) = kernel_cells(view, event, dispatch);
        put_line(&mut line, |row| {
            row.number(index)
                .text(&event.name)
                .numbers(numbers)
                .texts(["0x0", &address])
                .numbers(times);
        });
        index += 1;
        file.write_all(&line).map_err(&failed)
    })?;
    file.flush().map_err(failed)
}

/// The columns from `gpu-id` to `wave_size`, `obj`, and those from `DispatchNs` on.
fn kernel_cells(view: &View, event: &Event, dispatch: &Dispatch) -> ([u64; 13], String, [u64; 5]) {
    let (definitions, process) = (view.definitions, event.process);
    let [_, scratch, vector, accumulation, scalar] = names::resources(definitions, dispatch);
    let agent = definitions.agent(process, dispatch.agent);
    let wave = agent.and_then(|agent| agent.properties.get("wave_front_size").copied());
    let address = definitions
        .kernel(process, dispatch.kernel)
        .map_or(0, |kernel| kernel.address);
    let numbers = [
        view.agent_index(process, dispatch.agent).1.into(),
        dispatch.queue.saturating_sub(1).into(),
        dispatch.id.saturating_sub(1),
        view.pid(process).into(),
        event.tid.into(),
        names::volume(dispatch.grid),
        names::volume(dispatch.workgroup),
        dispatch.lds.into(),
        scratch,
        vector,
        accumulation,
        scalar,
        wave.unwrap_or(0),
    ];
    let (start, end) = (event.start, event.end);
    let times = [dispatch.origin.submitted, start, end, end, end - start];
    (numbers, format!("{address:#x}"), times)
}

/// A call's, as in `( ptr(0x7f00) size(64))`.
fn arguments(view: &View, event: &Event) -> Option<String> {
    let Detail::Host(call, values, _) = event.detail else {
        return None;
    };
    let inputs: String = view
        .arguments(call.function, values)
        .filter(|value| !value.is_result())
        .map(|value| format!(" {}({value})", value.parameter.name))
        .collect();
    Some(format!("({inputs})"))
}

fn write_timeline(view: &View, path: &Path) -> Result<(), ExportError> {
    let failed = ExportError::writing(path);
    let file = BufWriter::new(File::create(path).map_err(&failed)?);
    let mut timeline = Timeline {
        view,
        file,
        named: BTreeSet::new(),
        arrows: 0,
    };
    write!(timeline.file, "{{ \"traceEvents\":[{{}}").map_err(&failed)?;
    view.each_event(|event| timeline.add(event).map_err(&failed))?;
    let simulated = view.source.summary().simulated();
    write!(
        timeline.file,
        "\n],\n\"otherData\":{{\"simulated\":\"{simulated}\"{}}}\n}}\n",
        system::members(view)
    )
    .map_err(&failed)?;
    timeline.file.flush().map_err(failed)
}

/// Where an event is drawn, and under what name.
struct Placed<'a> {
    row: u64,
    track: u32,
    name: &'a str,
    /// For GPU work: its origin, device and queue.
    work: Option<(&'a Origin, u64, u32)>,
}

impl<'a> Placed<'a> {
    fn new(view: &View, event: &'a Event) -> Self {
        let device = |agent: AgentId| u64::from(view.agent_index(event.process, agent).1);
        let (row, name, work) = match event.detail {
            Detail::Dispatch(dispatch) => {
                let device = device(dispatch.agent);
                (
                    ROWS.len() as u64 + device,
                    &*event.name,
                    Some((&dispatch.origin, device, dispatch.queue)),
                )
            }
            Detail::Copy(copy) => {
                let gpu = if copy.direction == Direction::DeviceToHost {
                    copy.source
                } else {
                    copy.destination
                };
                (
                    1,
                    COPIES[names::copy_operation(copy.direction)],
                    Some((&copy.origin, device(gpu), 0)),
                )
            }
            _ => (host_row(event.kind.domain), &*event.name, None),
        };
        let track = match work {
            Some((_, _, queue)) if view.options.group_by_queue => queue,
            Some((origin, ..)) => origin.stream,
            None => event.tid,
        };
        Self {
            row,
            track,
            name,
            work,
        }
    }
}

struct Timeline<'a> {
    view: &'a View<'a>,
    file: BufWriter<File>,
    named: BTreeSet<u64>,
    arrows: u64,
}

impl Timeline<'_> {
    fn add(&mut self, event: &Event) -> io::Result<()> {
        let view = self.view;
        let Placed {
            row,
            track,
            name,
            work,
        } = Placed::new(view, event);
        self.name_row(row)?;
        let (file, name, pid) = (&mut self.file, Text(name), view.pid(event.process));
        let &Event {
            start, end, tid, ..
        } = event;
        let (time, duration) = (start / 1000, end - start);
        write!(
            file,
            "\n,{{\"ph\":\"X\",\"name\":{name},\"pid\":\"{row}\",\"tid\":\"{track}\",\"ts\":\"{time}\","
        )?;
        write!(
            file,
            r#""dur":"{}","args":{{"BeginNs":"{start}","EndNs":"{end}","Name":{name},"#,
            duration / 1000
        )?;
        write!(
            file,
            r#""pid":"{pid}","tid":"{tid}","Data":"{}","DurationNs":"{duration}""#,
            event.timing.unwrap_or("")
        )?;
        if let Some(arguments) = arguments(view, event) {
            write!(file, r#","args":{}"#, Text(&arguments))?;
        }
        let Some((origin, device, queue)) = work else {
            return write!(file, "}}}}");
        };
        let (queue, stream) = (queue.saturating_sub(1), origin.stream);
        write!(
            file,
            r#","dev-id":"{device}","queue-id":"{queue}","stream-id":"{stream}"}}}}"#
        )?;
        self.add_arrow(origin, (row, track, time))
    }

    fn add_arrow(&mut self, origin: &Origin, to: (u64, u32, u64)) -> io::Result<()> {
        let summary = self.view.source.summary();
        let Some(function) = origin.function.filter(|&id| summary.was_called(id)) else {
            return Ok(());
        };
        let from = (
            host_row(self.view.call_kind(function).domain),
            origin.tid,
            (origin.submitted / 1000).min(to.2),
        );
        for (phase, (pid, tid, time)) in [('s', from), ('t', to)] {
            write!(
                self.file,
                "\n,{{\"ts\":{time},\"ph\":\"{phase}\",\"cat\":\"DataFlow\",\"id\":{},",
                self.arrows
            )?;
            write!(self.file, r#""pid":{pid},"tid":{tid},"name":"dep"}}"#)?;
        }
        self.arrows += 1;
        Ok(())
    }

    fn name_row(&mut self, row: u64) -> io::Result<()> {
        if !self.named.insert(row) {
            return Ok(());
        }
        let name = ROWS.get(row as usize).map_or_else(
            || format!("GPU{}", row - ROWS.len() as u64),
            |&name| name.into(),
        );
        write!(
            self.file,
            "\n,{{\"args\":{{\"name\":\"{name}\"}},\"ph\":\"M\",\"pid\":{row},"
        )?;
        write!(self.file, r#""name":"process_name","sort_index":{row}}}"#)
    }
}

/// An index into [`ROWS`].
fn host_row(domain: Domain) -> u64 {
    match domain {
        Domain::Marker => 0,
        Domain::Hip => 2,
        Domain::Hsa => 3,
        Domain::Allocation | Domain::Scratch => 5,
        _ => 4,
    }
}
