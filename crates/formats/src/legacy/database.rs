//! The first rocprof's `results.db`: a plain table for each kind of record.

use std::path::Path;

use rusqlite::{Connection, Result, params_from_iter};

use super::{KERNEL_COLUMNS, Placed, arguments, kernel_cells};
use crate::ExportError;
use crate::names::Domain;
use crate::rocpd::{Cell, connect, failed, replace};
use crate::view::{Detail, Event, View};

/// What every table but `KERN` begins with.
const COMMON: &str = "BeginNs EndNs pid tid Name Index __section __lane DurationNs";
const WORK: &str = "Data dev-id queue-id stream-id";
const TEXT_COLUMNS: [&str; 6] = ["KernelName", "sig", "obj", "Name", "Data", "args"];

#[derive(Clone, Copy)]
enum Table {
    Kernels,
    Hip,
    Hsa,
    Operations,
    Copies,
    Markers,
}

/// In the order of [`Table`].
const TABLES: [(&str, [&str; 2]); 6] = [
    ("KERN", [KERNEL_COLUMNS, ""]),
    ("HIP", [COMMON, "Data args"]),
    ("HSA", [COMMON, "Data args"]),
    ("OPS", [COMMON, WORK]),
    ("COPY", [COMMON, WORK]),
    ("rocTX", [COMMON, ""]),
];

pub fn write(view: &View, path: &Path) -> Result<(), ExportError> {
    replace(path).map_err(ExportError::writing(path))?;
    let failed = failed(path);
    let mut database = Database::create(path).map_err(&failed)?;
    view.each_event(|event| database.add(view, event).map_err(&failed))?;
    database.connection.execute_batch("COMMIT").map_err(&failed)
}

struct Database {
    connection: Connection,
    /// By table.
    inserts: Vec<String>,
    dispatches: u64,
}

impl Database {
    fn create(path: &Path) -> Result<Self> {
        let (connection, mut inserts) = (connect(&Path::new(".").join(path))?, Vec::new());
        for (table, columns) in TABLES {
            let columns = columns.into_iter().flat_map(str::split_whitespace);
            let columns = Vec::from_iter(columns.map(|name| match TEXT_COLUMNS.contains(&name) {
                true => format!("\"{name}\" TEXT"),
                false => format!("\"{name}\" INTEGER"),
            }));
            connection.execute_batch(&format!("CREATE TABLE {table} ({})", columns.join(", ")))?;
            let places = vec!["?"; columns.len()].join(",");
            inserts.push(format!("INSERT INTO {table} VALUES ({places})"));
        }
        Ok(Self {
            connection,
            inserts,
            dispatches: 0,
        })
    }

    fn add(&mut self, view: &View, event: &Event) -> Result<()> {
        let placed = Placed::new(view, event);
        let common: [Cell; 9] = [
            event.start.into(),
            event.end.into(),
            view.pid(event.process).into(),
            event.tid.into(),
            placed.name.into(),
            event.correlation.into(),
            placed.row.into(),
            placed.track.into(),
            (event.end - event.start).into(),
        ];
        let data = Cell::from(event.timing.unwrap_or(""));
        if let Some((origin, device, queue)) = placed.work {
            let own = [
                data,
                device.into(),
                queue.saturating_sub(1).into(),
                origin.stream.into(),
            ];
            let Detail::Dispatch(dispatch) = event.detail else {
                return self.insert(Table::Copies, &[&common, &own]);
            };
            let (numbers, address, times) = kernel_cells(view, event, dispatch);
            self.insert(
                Table::Kernels,
                &[
                    &[self.dispatches.into(), placed.name.into()],
                    &numbers.map(Cell::from),
                    &["0x0".into(), Cell::from(&address)],
                    &times.map(Cell::from),
                ],
            )?;
            self.dispatches += 1;
            return self.insert(Table::Operations, &[&common, &own]);
        }
        let table = match event.kind.domain {
            Domain::Hip => Table::Hip,
            Domain::Hsa => Table::Hsa,
            Domain::Marker => return self.insert(Table::Markers, &[&common]),
            _ => return Ok(()),
        };
        let arguments = arguments(view, event);
        self.insert(table, &[&common, &[data, arguments.as_deref().into()]])
    }

    fn insert(&self, table: Table, runs: &[&[Cell]]) -> Result<()> {
        let cells = runs.iter().copied().flatten().map(|cell| cell.0);
        let mut insert = self
            .connection
            .prepare_cached(&self.inserts[table as usize])?;
        insert.execute(params_from_iter(cells)).map(drop)
    }
}
