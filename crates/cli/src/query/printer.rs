//! Prints rows as they come: as a table, as CSV or as JSON.

use std::io::{self, Write};

use serde_json::json;
use wavetap_capture::printable;
use wavetap_formats::rocpd::query::{CsvCell, Value, put_csv_line};

use crate::summary::text::shortened;

/// A table takes its columns' widths from its first rows, which it holds back.
const MEASURED_ROWS: usize = 1000;
const MEASURED_BYTES: usize = 4 << 20;
const MIN_WIDTH: usize = 8;

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq)]
pub enum Format {
    #[default]
    Table,
    Csv,
    /// An array with an object for each row
    Json,
}

pub struct Printer<W> {
    out: W,
    format: Format,
    columns: Vec<String>,
    /// The most characters in a table's cell, or 0.
    limit: usize,
    /// CSV cannot escape, so only there does it give up a name's control characters.
    is_terminal: bool,
    rows: u64,
    held: Vec<Vec<String>>,
    held_bytes: usize,
    has_numbers: Vec<bool>,
    /// Known once the table's headings are printed.
    widths: Option<Vec<usize>>,
}

impl<W: Write> Printer<W> {
    pub fn new(
        out: W,
        format: Format,
        mut columns: Vec<String>,
        limit: usize,
        is_terminal: bool,
    ) -> Self {
        // An object would keep only one of two columns with the same name.
        for index in (0..columns.len()).filter(|_| format == Format::Json) {
            let name = columns[index].clone();
            for number in 2.. {
                if !columns[..index].contains(&columns[index]) {
                    break;
                }
                columns[index] = format!("{name}:{number}");
            }
        }
        Self {
            has_numbers: vec![false; columns.len()],
            out,
            format,
            columns,
            limit,
            is_terminal,
            rows: 0,
            held: Vec::new(),
            held_bytes: 0,
            widths: None,
        }
    }

    pub fn add(&mut self, row: &[Value]) -> io::Result<()> {
        self.rows += 1;
        match self.format {
            Format::Table => self.add_to_table(row),
            Format::Csv => {
                if self.rows == 1 {
                    self.csv_header()?;
                }
                self.csv_line(row)
            }
            Format::Json => {
                let members = self.columns.iter().zip(row).map(|(name, value)| {
                    let value = match *value {
                        Value::Null => json!(null),
                        Value::Integer(number) => json!(number),
                        Value::Real(number) => json!(number),
                        _ => json!(text(value)),
                    };
                    format!("{}:{value}", json!(name))
                });
                let lead = if self.rows == 1 { '[' } else { ',' };
                write!(
                    self.out,
                    "{lead}\n{{{}}}",
                    tame_json(Vec::from_iter(members).join(","))
                )
            }
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        match (self.format, self.rows) {
            (Format::Table, _) if self.widths.is_none() => self.begin_table()?,
            (Format::Csv, 0) => self.csv_header()?,
            (Format::Json, 0) => self.out.write_all(b"[]\n")?,
            (Format::Json, _) => self.out.write_all(b"\n]\n")?,
            _ => {}
        }
        self.out.flush()
    }

    fn csv_header(&mut self) -> io::Result<()> {
        let names = self.columns.clone();
        self.csv_line(&Vec::from_iter(
            names.iter().map(|name| Value::Text(name.as_bytes())),
        ))
    }

    fn csv_line(&mut self, row: &[Value]) -> io::Result<()> {
        let cells = row.iter().map(|value| match value {
            Value::Text(_) | Value::Blob(_) if self.is_terminal => {
                CsvCell::Text(printable(&text(value)))
            }
            Value::Text(_) | Value::Blob(_) => CsvCell::Text(text(value)),
            _ => CsvCell::Bare(text(value)),
        });
        let mut line = Vec::new();
        put_csv_line(&mut line, cells);
        self.out.write_all(&line)
    }

    fn add_to_table(&mut self, row: &[Value]) -> io::Result<()> {
        let cells = Vec::from_iter(row.iter().map(|value| match *value {
            Value::Real(number) if (0.01..1e15).contains(&number.abs()) => format!("{number:.3}"),
            Value::Real(number) if number != 0.0 => format!("{number:.3e}"),
            Value::Text(_) | Value::Blob(_) if self.limit > 0 => {
                shortened(&text(value), self.limit.max(MIN_WIDTH))
            }
            _ => printable(&text(value)),
        }));
        if self.widths.is_some() {
            return self.table_line(&cells);
        }
        for (has_numbers, value) in self.has_numbers.iter_mut().zip(row) {
            *has_numbers |= matches!(value, Value::Integer(_) | Value::Real(_));
        }
        self.held_bytes += cells.iter().map(String::len).sum::<usize>();
        self.held.push(cells);
        match self.held.len() < MEASURED_ROWS && self.held_bytes < MEASURED_BYTES {
            true => Ok(()),
            false => self.begin_table(),
        }
    }

    fn begin_table(&mut self) -> io::Result<()> {
        let mut lines = std::mem::take(&mut self.held);
        lines.insert(0, self.columns.iter().map(|name| printable(name)).collect());
        let widest = |column: usize| {
            lines
                .iter()
                .map(|cells| cells[column].chars().count())
                .max()
        };
        let widths = Vec::from_iter((0..self.columns.len()).filter_map(widest));
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        self.widths = Some(widths);
        lines.iter().try_for_each(|cells| self.table_line(cells))
    }

    fn table_line(&mut self, cells: &[String]) -> io::Result<()> {
        let (widths, mut line) = (self.widths.iter().flatten(), String::new());
        for ((cell, width), &is_right) in cells.iter().zip(widths).zip(&self.has_numbers) {
            let gap = " ".repeat(width.saturating_sub(cell.chars().count()));
            line.extend(if is_right {
                [&*gap, cell, "  "]
            } else {
                [cell, &*gap, "  "]
            });
        }
        writeln!(self.out, "{}", line.trim_end())
    }
}

/// A blob is in hexadecimal, and a null is empty.
fn text(value: &Value) -> String {
    match *value {
        Value::Null => String::new(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => format!("{number:?}"),
        Value::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}

/// JSON must escape only the first 32 control characters, and a terminal obeys others too.
fn tame_json(json: String) -> String {
    if printable(&json) == json {
        return json;
    }
    let tame = |character: char| match character.to_string() {
        text if printable(&text) == text => text,
        _ => format!("\\u{:04x}", u32::from(character)),
    };
    json.chars().map(tame).collect()
}
