//! SQL over rocpd's views, for any number of traces at once.
//!
//! All processes go into one set of tables in a temporary database. A union of one set for each, as
//! AMD's tool makes, would keep the views' joins from using their keys.

use std::path::Path;
use std::rc::Rc;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
pub use rusqlite::types::ValueRef as Value;
use rusqlite::{Connection, ErrorCode, Statement, params};

use super::database::{Database, connect};
use super::rows::{self, Rows};
use super::{OPEN_AT_ONCE, fill, schema};
use crate::csv::files::put_line;
use crate::json::objects;
use crate::view::View;
use crate::{ExportError, ExportOptions, Source};

/// Named first in help, and in this order.
const MAIN_VIEWS: [&str; 3] = ["kernels", "regions", "memory_copies"];

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("cannot run the query: {cause}\nhelp: {help}")]
    Sql { cause: String, help: String },
    #[error(
        "the query's temporary database failed: {0}\n\
         help: set TMPDIR to a folder that you can write to and that has room"
    )]
    Scratch(#[from] rusqlite::Error),
    #[error(transparent)]
    Export(#[from] ExportError),
}

/// The traces that queries run on. Its file has no name, and memory holds only SQLite's cache.
pub struct Store {
    connection: Rc<Connection>,
    traces: u64,
}

impl Store {
    pub fn new() -> Result<Self, QueryError> {
        let mut connection = connect("".as_ref())?;
        connection.authorizer(Some(authorize))?;
        connection.execute_batch(&schema::merged())?;
        connection.execute_batch(
            "CREATE TABLE traces (guid TEXT PRIMARY KEY, pid INTEGER, path TEXT, simulated INTEGER, rank INTEGER);
             COMMIT",
        )?;
        connection.set_prepared_statement_cache_capacity(32 * OPEN_AT_ONCE);
        Ok(Self {
            connection: Rc::new(connection),
            traces: 0,
        })
    }

    /// `path` is what the table `traces` calls it.
    pub fn add(
        &mut self,
        source: &Source,
        path: &Path,
        options: &ExportOptions,
    ) -> Result<(), QueryError> {
        let (view, scratch) = (View::new(source, options), std::env::temp_dir());
        let config = objects::config(&view, "".as_ref(), "", "rocpd");
        let processes = Vec::from_iter(source.summary().active_processes().iter().copied());
        self.connection.execute_batch("BEGIN")?;
        for batch in processes.chunks(OPEN_AT_ONCE) {
            let open = batch.iter().map(|&process| {
                let guid = rows::guid(&view, process, self.traces);
                let (pid, simulated) = (view.pid(process), source.summary().simulated());
                let rank = view
                    .definitions
                    .process(process)
                    .and_then(|it| Some(it.rank()?.rank));
                self.connection.execute(
                    "INSERT INTO traces VALUES (?, ?, ?, ?, ?)",
                    params![guid, pid, path.to_string_lossy(), simulated, rank],
                )?;
                let database = Database::within(self.connection.clone(), &guid, "")?;
                let rows = Rows::create(&view, process, database, &config)?;
                Ok((process, (scratch.clone(), rows)))
            });
            fill(&view, &scratch, &mut open.collect::<rusqlite::Result<_>>()?)?;
        }
        self.traces += 1;
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    /// Each view with its columns, and the table `traces`. The plain tables are left out.
    pub fn views(&self) -> Result<Vec<(String, Vec<String>)>, QueryError> {
        let mut views = self.relations()?;
        views.retain(|(name, _)| !name.starts_with("rocpd_"));
        Ok(views)
    }

    /// The names of the columns of a query's result. It needs no trace, so a mistake shows at once.
    pub fn columns(&self, sql: &str) -> Result<Vec<String>, QueryError> {
        let statement = self.prepare(sql)?;
        Ok(Vec::from_iter(statement.column_names().map(String::from)))
    }

    /// Gives each row to `visit`, until that returns false.
    pub fn run(
        &self,
        sql: &str,
        mut visit: impl FnMut(&[Value]) -> bool,
    ) -> Result<(), QueryError> {
        self.connection.execute_batch("PRAGMA query_only = ON")?;
        let mut statement = self.prepare(sql)?;
        let count = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(|error| self.explain(sql, error))? {
            let cells = (0..count).map(|column| row.get_ref(column));
            if !visit(&cells.collect::<Result<Vec<_>, _>>()?) {
                break;
            }
        }
        Ok(())
    }

    fn prepare(&self, sql: &str) -> Result<Statement<'_>, QueryError> {
        let prepared = self.connection.prepare(sql);
        let statement = prepared.map_err(|error| self.explain(sql, error))?;
        if !statement.readonly() || statement.column_count() == 0 {
            return Err(not_a_query());
        }
        if statement.parameter_count() > 0 {
            return Err(QueryError::Sql {
                cause: "it has a parameter, such as ? or $name, which nothing fills".into(),
                help: "write the value in its place, with single quotes around text".into(),
            });
        }
        Ok(statement)
    }

    fn relations(&self) -> Result<Vec<(String, Vec<String>)>, QueryError> {
        let mut names = (self.connection)
            .prepare("SELECT name FROM sqlite_schema WHERE type IN ('view', 'table')")?;
        let mut relations = Vec::new();
        for name in names.query_map([], |row| row.get::<_, String>(0))? {
            let name = name?;
            let all = self.connection.prepare(&format!("SELECT * FROM {name}"))?;
            let columns = all.column_names().map(String::from).collect();
            relations.push((name, columns));
        }
        let rank = |name: &str| MAIN_VIEWS.iter().position(|&main| main == name);
        relations.sort_by_key(|(name, _)| (rank(name).unwrap_or(usize::MAX), name.clone()));
        Ok(relations)
    }

    fn explain(&self, sql: &str, error: rusqlite::Error) -> QueryError {
        use ErrorCode::*;
        let cause = match (&error, error.sqlite_error_code()) {
            (_, Some(DiskFull | SystemIoFailure | CannotOpen)) => return error.into(),
            (_, Some(AuthorizationForStatementDenied | ReadOnly)) => return not_a_query(),
            (rusqlite::Error::SqlInputError { msg, .. }, _) => msg.clone(),
            (rusqlite::Error::MultipleStatement, _) => "it has several statements".into(),
            _ => error.to_string(),
        };
        if cause.contains("because it is a view") {
            return not_a_query();
        }
        let relations = self.relations().unwrap_or_default();
        let words = Vec::from_iter(sql.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let named = relations
            .iter()
            .filter(|(name, _)| words.iter().any(|word| word.eq_ignore_ascii_case(name)))
            .map(|(name, columns)| format!("{name} has {}", columns.join(", ")));
        let named = Vec::from_iter(named);
        let help = if cause.starts_with("no such column") && !named.is_empty() {
            named.join("\nhelp: ")
        } else if cause.starts_with("no such") && !cause.starts_with("no such function") {
            let views = relations.iter().map(|(name, _)| &**name);
            let views = Vec::from_iter(views.filter(|name| !name.starts_with("rocpd_")));
            format!("select from {}", views.join(", "))
        } else {
            "give one SELECT in SQLite's dialect, in quotes; `wavetap query --schema` lists the views".into()
        };
        QueryError::Sql { cause, help }
    }
}

/// SQLite counts these as reading, and carries out some pragmas while it parses them.
fn authorize(context: AuthContext) -> Authorization {
    match context.action {
        AuthAction::Pragma {
            pragma_name: "query_only",
            pragma_value: Some("ON"),
        } => Authorization::Allow,
        AuthAction::Attach { .. } | AuthAction::Detach { .. } | AuthAction::Pragma { .. } => {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    }
}

fn not_a_query() -> QueryError {
    QueryError::Sql {
        cause: "it is not a SELECT, and a query only reads".into(),
        help: "for a database to change, write one with `wavetap export -f rocpd`".into(),
    }
}

/// A cell of a CSV file of results.
pub enum CsvCell {
    Text(String),
    /// A number, or nothing.
    Bare(String),
}

/// Appends a line, quoted and guarded as those of the CSV exports are.
pub fn put_csv_line(buffer: &mut Vec<u8>, cells: impl Iterator<Item = CsvCell>) {
    put_line(buffer, |row| {
        for cell in cells {
            match cell {
                CsvCell::Text(text) => row.text(&text),
                CsvCell::Bare(number) => row.bare(&number),
            };
        }
    });
}
