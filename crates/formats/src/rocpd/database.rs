//! One process's part of a database while it is filled: its rows and its strings.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use foldhash::fast::RandomState;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Result, params_from_iter};

use super::batch::Batch;
use super::schema;

/// The memory for the ids of strings. Beyond it they are forgotten, and looked up again.
const STRING_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Cell<'a>(pub ValueRef<'a>);

/// Begins a transaction on a file that exists, or with an empty path on a temporary one.
pub fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    // An export that fails is done again from its trace, so it needs no journal.
    connection.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN",
    )?;
    Ok(connection)
}

pub struct Database {
    connection: Rc<Connection>,
    guid: String,
    suffix: String,
    /// By table. Every row of a table names the same columns.
    inserts: HashMap<&'static str, String, RandomState>,
    /// In place of those, if nothing else adds to the tables: a row's id is then known beforehand.
    batches: Option<HashMap<&'static str, Batch, RandomState>>,
    strings: HashMap<String, i64, RandomState>,
    string_bytes: usize,
}

impl Database {
    pub fn create(path: &Path, guid: &str) -> Result<Self> {
        // With `./` in front, a relative name cannot be taken for a URI.
        let connection = connect(&Path::new(".").join(path))?;
        let suffix = format!("_{}", guid.replace('-', "_"));
        connection.execute_batch(&schema::statements(guid, &suffix))?;
        connection.set_prepared_statement_cache_capacity(32);
        let sql = format!("INSERT INTO rocpd_metadata{suffix} (tag, value) VALUES (?, ?)");
        for row in [["schema_version", "3"], ["uuid", &suffix], ["guid", guid]] {
            connection.execute(&sql, row)?;
        }
        let mut database = Self::within(Rc::new(connection), guid, &suffix)?;
        database.batches = Some(HashMap::default());
        Ok(database)
    }

    /// Adds to tables that exist, and that other processes may share.
    pub fn within(connection: Rc<Connection>, guid: &str, suffix: &str) -> Result<Self> {
        let mut database = Self {
            connection,
            guid: guid.into(),
            suffix: suffix.into(),
            inserts: HashMap::default(),
            batches: None,
            strings: HashMap::default(),
            string_bytes: 0,
        };
        database.string("")?;
        Ok(database)
    }

    /// Returns the row's id, unless the row gives its own.
    pub fn insert(&mut self, table: &'static str, row: &[(&str, Cell)]) -> Result<i64> {
        // Strings are looked up in their table.
        if let Some(batches) = self.batches.as_mut().filter(|_| table != "string") {
            let name = || format!("rocpd_{table}{}", self.suffix);
            let batch = batches
                .entry(table)
                .or_insert_with(|| Batch::new(&name(), &self.guid, row));
            if batch.add(row) {
                batch.flush(&self.connection)?;
            }
            return Ok(batch.count);
        }
        let sql = self.inserts.entry(table).or_insert_with(|| {
            let columns: Vec<_> = row
                .iter()
                .map(|(column, _)| format!("\"{column}\""))
                .collect();
            let (columns, places) = (columns.join(","), vec!["?"; row.len()].join(","));
            format!(
                "INSERT INTO rocpd_{table}{} (guid,{columns}) VALUES ('{}',{places})",
                self.suffix, self.guid
            )
        });
        self.connection
            .prepare_cached(sql)?
            .insert(params_from_iter(row.iter().map(|(_, cell)| cell.0)))
    }

    /// The id of a row of `string`.
    pub fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let sql = format!(
            "SELECT id FROM rocpd_string{} WHERE string = ? AND guid = '{}'",
            self.suffix, self.guid
        );
        let found = self
            .connection
            .prepare_cached(&sql)?
            .query_row([text], |row| row.get(0));
        let id = match found {
            Err(rusqlite::Error::QueryReturnedNoRows) => {
                self.insert("string", &[("string", text.into())])?
            }
            found => found?,
        };
        if self.string_bytes > STRING_BYTES {
            self.strings.clear();
            self.string_bytes = 0;
        }
        self.string_bytes += text.len() + 64;
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    pub fn finish(self) -> Result<()> {
        for mut batch in self.batches.into_iter().flat_map(HashMap::into_values) {
            batch.flush(&self.connection)?;
        }
        self.connection.execute_batch("COMMIT")
    }
}

impl From<i64> for Cell<'_> {
    fn from(number: i64) -> Self {
        Self(ValueRef::Integer(number))
    }
}

/// SQLite's integers are signed, so the highest addresses come out negative.
impl From<u64> for Cell<'_> {
    fn from(number: u64) -> Self {
        number.cast_signed().into()
    }
}

impl From<u32> for Cell<'_> {
    fn from(number: u32) -> Self {
        i64::from(number).into()
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Cell<'a> {
    fn from(text: &'a T) -> Self {
        Self(ValueRef::Text(text.as_ref().as_bytes()))
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self(ValueRef::Null), T::into)
    }
}
