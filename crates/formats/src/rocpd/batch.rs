//! Rows that wait to go into one table with one statement, which takes half the time of one each.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};

use super::Cell;

const ROWS: usize = 64;
const TEXT_BYTES: usize = 1 << 18;

pub struct Batch {
    /// The statement up to its values, and the literal that begins each row.
    start: String,
    guid: String,
    /// By column: whether it has ever differed within a batch. The others are bound only once.
    varies: Vec<bool>,
    /// For a full batch, or empty if it must be made anew.
    statement: String,
    cells: Vec<Held>,
    text: Vec<u8>,
    /// How many rows it has been given in all.
    pub count: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Held {
    Null,
    Integer(i64),
    Real(f64),
    Text(u32, u32),
    Blob(u32, u32),
}

impl Batch {
    /// Every row must name the same columns as `row`.
    pub fn new(table: &str, guid: &str, row: &[(&str, Cell)]) -> Self {
        let columns = Vec::from_iter(row.iter().map(|(column, _)| format!("\"{column}\"")));
        Self {
            start: format!("INSERT INTO {table} (guid,{}) VALUES ", columns.join(",")),
            guid: guid.into(),
            varies: vec![false; row.len()],
            statement: String::new(),
            cells: Vec::new(),
            text: Vec::new(),
            count: 0,
        }
    }

    /// Says whether the batch is now full.
    #[inline]
    pub fn add(&mut self, row: &[(&str, Cell)]) -> bool {
        for (column, &(_, Cell(value))) in row.iter().enumerate() {
            let first = self.cells.get(column).copied();
            let held = match (value, first) {
                (ValueRef::Null, _) => Held::Null,
                (ValueRef::Integer(number), _) => Held::Integer(number),
                (ValueRef::Real(number), _) => Held::Real(number),
                (ValueRef::Text(_), Some(first)) if self.value(first) == value => first,
                (ValueRef::Text(bytes), _) => self.keep(bytes, Held::Text),
                (ValueRef::Blob(bytes), _) => self.keep(bytes, Held::Blob),
            };
            if !self.varies[column] && first.is_some_and(|first| first != held) {
                self.varies[column] = true;
                self.statement.clear();
            }
            self.cells.push(held);
        }
        self.count += 1;
        self.cells.len() == ROWS * row.len() || self.text.len() > TEXT_BYTES
    }

    pub fn flush(&mut self, connection: &Connection) -> Result<()> {
        let width = self.varies.len();
        // What is left at the end goes row by row, so that a table needs only two statements.
        let rows = if self.cells.len() == ROWS * width {
            ROWS
        } else {
            1
        };
        if rows == ROWS && self.statement.is_empty() {
            self.statement = self.statement_for(ROWS);
        }
        let single = (rows == 1).then(|| self.statement_for(1));
        let mut statement =
            connection.prepare_cached(single.as_ref().unwrap_or(&self.statement))?;
        for cells in self.cells.chunks(rows * width) {
            let mut place = 0;
            for (index, row) in cells.chunks(width).enumerate() {
                for (&held, &varies) in row.iter().zip(&self.varies) {
                    if varies || index == 0 {
                        place += 1;
                        statement.raw_bind_parameter(place, self.value(held))?;
                    }
                }
            }
            statement.raw_execute()?;
        }
        self.cells.clear();
        self.text.clear();
        Ok(())
    }

    fn statement_for(&self, rows: usize) -> String {
        let rows = (0..rows).map(|row| {
            let places =
                (1..)
                    .zip(&self.varies)
                    .map(|(column, &varies)| match varies || row == 0 {
                        true => ",?".into(),
                        false => format!(",?{column}"),
                    });
            format!("('{}'{})", self.guid, String::from_iter(places))
        });
        self.start.clone() + &Vec::from_iter(rows).join(",")
    }

    fn keep(&mut self, bytes: &[u8], kind: fn(u32, u32) -> Held) -> Held {
        let start = self.text.len() as u32;
        self.text.extend_from_slice(bytes);
        kind(start, self.text.len() as u32)
    }

    #[inline]
    fn value(&self, held: Held) -> ValueRef<'_> {
        match held {
            Held::Null => ValueRef::Null,
            Held::Integer(number) => ValueRef::Integer(number),
            Held::Real(number) => ValueRef::Real(number),
            Held::Text(start, end) => ValueRef::Text(&self.text[start as usize..end as usize]),
            Held::Blob(start, end) => ValueRef::Blob(&self.text[start as usize..end as usize]),
        }
    }
}
