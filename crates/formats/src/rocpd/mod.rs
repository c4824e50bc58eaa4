//! rocprofv3's SQLite databases: one for each process.

mod batch;
mod database;
pub mod query;
mod rows;
mod schema;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use wavetap_trace::ProcessKey;

use self::database::Database;
pub(crate) use self::database::{Cell, connect};
use self::rows::Rows;
use crate::json::objects;
use crate::submissions::Submissions;
use crate::view::View;
use crate::{ExportError, ExportOptions, Source, csv};

/// Each open database has its own caches, so a trace with more processes is read more than once.
const OPEN_AT_ONCE: usize = 16;

/// Writes `<prefix>_results.db` in `folder` for each process with events, and returns the paths.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<Vec<PathBuf>, ExportError> {
    let view = View::new(source, options);
    let mut paths = Vec::new();
    for batch in Vec::from_iter(csv::prefixes(source, prefix)).chunks(OPEN_AT_ONCE) {
        let mut open = BTreeMap::new();
        for (process, prefix) in batch {
            let path = folder.join(format!("{prefix}_results.db"));
            replace(&path).map_err(ExportError::writing(&path))?;
            let config = objects::config(&view, folder, prefix, "rocpd");
            let rows = Database::create(&path, &rows::guid(&view, *process, 0))
                .and_then(|database| Rows::create(&view, *process, database, &config))
                .map_err(failed(&path))?;
            open.insert(*process, (path, rows));
        }
        fill(&view, folder, &mut open)?;
        for (path, rows) in open.into_values() {
            rows.finish().map_err(failed(&path))?;
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Adds the events of some processes. Each has the path that an error names.
fn fill(
    view: &View,
    folder: &Path,
    open: &mut BTreeMap<ProcessKey, (PathBuf, Rows)>,
) -> Result<(), ExportError> {
    let has_graphs = view.source.summary().graph_nodes() > 0;
    let submissions = has_graphs.then(|| Submissions::collect(view, folder));
    let mut submissions = submissions.transpose()?;
    view.each_event(|event| {
        let work = submissions.as_mut().map(|found| found.of(event));
        let work = work.transpose().map_err(ExportError::writing(folder))?;
        let Some((path, rows)) = open.get_mut(&event.process) else {
            return Ok(());
        };
        if let Some(work) = work.filter(|work| work.graph != 0) {
            rows.add_graph_launch(event, &work).map_err(failed(path))?;
        }
        rows.add(event).map_err(failed(path))
    })
}

/// Leaves an empty file, without the logs of an earlier database, which SQLite would replay into it.
pub(crate) fn replace(path: &Path) -> io::Result<()> {
    for ending in ["db", "db-journal", "db-wal", "db-shm"] {
        match std::fs::remove_file(path.with_extension(ending)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    std::fs::File::create(path).map(drop)
}

pub(crate) fn failed(path: &Path) -> impl Fn(rusqlite::Error) -> ExportError {
    move |error| ExportError::writing(path)(io::Error::other(error))
}
