//! An SQLite file that we did not write, opened so that nothing in it can run.
//!
//! Only ordinary tables are read. Views and triggers are switched off, virtual tables are passed over,
//! computed columns are refused, and the work of all queries together is bounded by the file's size.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::import::error::{Problem, quoted, tamed};
use crate::import::limits;

pub const DAMAGED: &str = "the database is damaged, or the profiler is still writing it; \
    copy it again once the run has ended";
const STEPS_PER_CHECK: u16 = 1000;

pub struct Database {
    connection: Connection,
    /// The bytes of text that queries may still give. A join can repeat one string without end.
    text_left: Cell<u64>,
}

/// A table with its stored columns. One that the file lacks has none.
#[derive(Default)]
pub struct Table {
    pub name: String,
    columns: BTreeSet<String>,
}

pub struct Row<'a> {
    values: &'a rusqlite::Row<'a>,
    names: &'a [&'a str],
    database: &'a Database,
}

impl Database {
    pub fn open(path: &Path, bytes: u64) -> Result<Self, Problem> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let path = path.canonicalize()?;
        let size_of = |ending| {
            let mut name = path.clone().into_os_string();
            name.push(ending);
            Path::new(&name).metadata().map_or(0, |log| log.len())
        };
        let logged = size_of("-wal").saturating_add(size_of("-journal"));
        let bytes = bytes.saturating_add(logged);
        let mut uri = String::from("file:");
        for byte in path.as_os_str().as_encoded_bytes() {
            let _ = write!(uri, "%{byte:02x}");
        }
        // Otherwise SQLite creates files beside a database in WAL mode, even to read it.
        if logged == 0 {
            uri += "?immutable=1";
        }
        let mut connection = Connection::open_with_flags(uri, flags)?;
        for (option, value) in [
            (DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true),
            (DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
            (DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false),
            (DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false),
        ] {
            connection.set_db_config(option, value)?;
        }
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, limits::RECORD_BYTES as i32)?;
        let steps = bytes.saturating_mul(limits::SQL_STEPS_PER_BYTE);
        let mut checks_left = steps / u64::from(STEPS_PER_CHECK);
        let exhausted = move || {
            checks_left = checks_left.saturating_sub(1);
            checks_left == 0
        };
        connection.progress_handler(STEPS_PER_CHECK.into(), Some(exhausted))?;
        connection.execute_batch(
            "PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0; PRAGMA temp_store = FILE",
        )?;
        Ok(Self {
            connection,
            text_left: limits::expanded(bytes).into(),
        })
    }

    pub fn table_names(&self) -> Result<BTreeSet<String>, Problem> {
        let mut statement = self.connection.prepare(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage > 0 AND sql LIKE 'CREATE TABLE%'",
        )?;
        let names = statement.query_map([], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    /// `name` is one of [`Self::table_names`].
    pub fn table(&self, name: &str) -> Result<Table, Problem> {
        let sql = format!("PRAGMA table_xinfo({})", identifier(name));
        let mut statement = self.connection.prepare(&sql)?;
        let (mut rows, mut columns) = (statement.query([])?, BTreeSet::new());
        while let Some(row) = rows.next()? {
            if row.get::<_, i64>("hidden")? != 0 {
                let cause = format!(
                    "table {} has a computed column, which is never run",
                    quoted(name)
                );
                return Err(Problem::invalid(
                    cause,
                    "rocprofv3 writes none; use the database as it wrote it",
                ));
            }
            columns.insert(row.get::<_, String>("name")?.to_lowercase());
        }
        let name = name.into();
        Ok(Table { name, columns })
    }

    pub fn count(&self, name: &str) -> Result<u64, Problem> {
        let sql = format!("SELECT count(*) FROM {}", identifier(name));
        let count: i64 = self.connection.query_row(&sql, [], |row| row.get(0))?;
        Ok(count.cast_unsigned())
    }

    /// Visits the rows of `table` in order, with a row for each match of the joins.
    ///
    /// A join is an alias, a table, its column, and the `alias.column` that this equals. The first
    /// table's alias is `t`. `columns` is a list of `alias.column`, or of `column` for `t`, with spaces
    /// between. Whatever the file lacks is NULL, so every version of the schema can be read.
    pub fn select(
        &self,
        table: &Table,
        joins: &[(&str, &Table, &str, &str)],
        columns: &str,
        mut visit: impl FnMut(&Row) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        if table.columns.is_empty() {
            return Ok(());
        }
        let mut tables = vec![("t", table)];
        let mut from = format!("{} t", identifier(&table.name));
        for &(alias, joined, key, equal) in joins {
            if let Some(equal) = expression(&tables, equal).filter(|_| joined.has(key)) {
                from += &format!(
                    " LEFT JOIN {} {alias} ON {alias}.{key} = {equal}",
                    identifier(&joined.name)
                );
                if joined.has("guid") && table.has("guid") {
                    from += &format!(" AND +{alias}.guid IS t.guid");
                }
                tables.push((alias, joined));
            }
        }
        let names: Vec<_> = ["rowid", "guid"]
            .into_iter()
            .chain(columns.split_whitespace())
            .collect();
        let list = names
            .iter()
            .map(|name| expression(&tables, name).unwrap_or("NULL".into()));
        let sql = format!("SELECT {} FROM {from}", Vec::from_iter(list).join(", "));
        let place = || format!("table {}", quoted(&table.name));
        let failed = |error| Problem::from(error).at(place());
        let mut statement = self.connection.prepare(&sql).map_err(failed)?;
        let mut rows = statement.query([]).map_err(failed)?;
        while let Some(values) = rows.next().map_err(failed)? {
            let row = Row {
                values,
                names: &names,
                database: self,
            };
            visit(&row).map_err(|problem| problem.at(format!("{}, row {}", place(), row.id())))?;
        }
        Ok(())
    }
}

impl Table {
    pub fn has(&self, column: &str) -> bool {
        self.columns.contains(column)
    }
}

fn expression(tables: &[(&str, &Table)], name: &str) -> Option<String> {
    let (alias, column) = name.split_once('.').unwrap_or(("t", name));
    let (_, table) = tables.iter().find(|(known, _)| *known == alias)?;
    match column {
        "rowid" => Some(format!("{alias}.rowid")),
        _ => table.has(column).then(|| format!("{alias}.\"{column}\"")),
    }
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Row<'_> {
    fn value(&self, name: &str) -> ValueRef<'_> {
        let index = self.names.iter().position(|&known| known == name);
        debug_assert!(index.is_some(), "{name} was not selected");
        let value = index.and_then(|index| self.values.get_ref(index).ok());
        value.unwrap_or(ValueRef::Null)
    }

    /// Of the first table.
    pub fn id(&self) -> i64 {
        self.value("rowid").as_i64().unwrap_or(0)
    }

    /// SQLite's integers are signed, so large values are stored as negative ones.
    pub fn optional(&self, name: &str) -> Result<Option<u64>, Problem> {
        let shown = match self.value(name) {
            ValueRef::Null => return Ok(None),
            ValueRef::Integer(value) => return Ok(Some(value.cast_unsigned())),
            ValueRef::Real(value) if value.fract() == 0.0 && (0.0..9e15).contains(&value) => {
                return Ok(Some(value as u64));
            }
            // An unsigned value that upstream wrote into its SQL as digits. None of them is a time.
            ValueRef::Real(value) if value >= i64::MAX as f64 => return Ok(Some(value as u64)),
            ValueRef::Real(value) => value.to_string(),
            _ => match self.text(name)? {
                text if let Ok(value) = text.parse() => return Ok(Some(value)),
                text => quoted(&text),
            },
        };
        Err(Problem::invalid(
            format!("{name} is {shown}, which is not a whole number with all its digits"),
            DAMAGED,
        ))
    }

    pub fn number(&self, name: &str) -> Result<u64, Problem> {
        Ok(self.optional(name)?.unwrap_or(0))
    }

    /// For a column that has 32 bits upstream too.
    pub fn small(&self, name: &str) -> Result<u32, Problem> {
        Ok(self.number(name)?.try_into().unwrap_or(u32::MAX))
    }

    pub fn time(&self, name: &str) -> Result<u64, Problem> {
        self.optional(name)?
            .ok_or_else(|| Problem::invalid(format!("{name} is missing"), DAMAGED))
    }

    pub fn text(&self, name: &str) -> Result<Cow<'_, str>, Problem> {
        let text = match self.value(name) {
            ValueRef::Null => "".into(),
            ValueRef::Integer(value) => value.to_string().into(),
            ValueRef::Real(value) => value.to_string().into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes),
        };
        let left = self.database.text_left.get().checked_sub(text.len() as u64);
        self.database.text_left.set(left.ok_or_else(too_much_work)?);
        Ok(text)
    }
}

fn too_much_work() -> Problem {
    limits::exceeded("tables that take far more work to read than their size explains")
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => too_much_work(),
            Some(ErrorCode::TooBig) => limits::long_record("a value"),
            Some(ErrorCode::DiskFull) => Self::Scratch(std::io::Error::other(error)),
            _ => Self::invalid(format!("SQLite says: {}", tamed(error)), DAMAGED),
        }
    }
}
