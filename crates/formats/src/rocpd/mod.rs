//! rocprofv3's SQLite databases: one for each process.

mod database;
mod rows;
mod schema;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use self::rows::Rows;
use crate::json::objects;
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
            let rows = Rows::create(&view, *process, &path, &config).map_err(failed(&path))?;
            open.insert(*process, (path, rows));
        }
        view.each_event(|event| match open.get_mut(&event.process) {
            Some((path, rows)) => rows.add(event).map_err(failed(path)),
            None => Ok(()),
        })?;
        for (path, rows) in open.into_values() {
            rows.finish().map_err(failed(&path))?;
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Leaves an empty file, without the logs of an earlier database, which SQLite would replay into it.
fn replace(path: &Path) -> io::Result<()> {
    for ending in ["db", "db-journal", "db-wal", "db-shm"] {
        match std::fs::remove_file(path.with_extension(ending)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    std::fs::File::create(path).map(drop)
}

fn failed(path: &Path) -> impl Fn(rusqlite::Error) -> ExportError {
    move |error| ExportError::writing(path)(io::Error::other(error))
}
