//! CSV's syntax, and the writing of many files at once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use wavetap_trace::ProcessKey;

use crate::ExportError;

/// The most that all files together hold back.
const BUFFER_BYTES: usize = 1 << 20;

/// A kind of file, named `<prefix>_<subject>_<form>.csv`.
#[derive(Clone, Copy)]
pub struct Table {
    pub subject: &'static str,
    pub form: &'static str,
    /// The columns, as runs of names with spaces between.
    pub header: [&'static str; 3],
}

/// Appends cells to a line.
pub struct Row<'a>(&'a mut Vec<u8>);

impl Row<'_> {
    /// Text is always quoted. If a spreadsheet would run it as a formula, it gets an apostrophe.
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0.push(b'"');
        if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
            self.0.push(b'\'');
        }
        for piece in text.split_inclusive('"') {
            self.0.extend_from_slice(piece.as_bytes());
            if piece.ends_with('"') {
                self.0.push(b'"');
            }
        }
        self.0.extend_from_slice(b"\",");
        self
    }

    pub fn texts<'t>(&mut self, texts: impl IntoIterator<Item = &'t str>) -> &mut Self {
        texts.into_iter().fold(self, Self::text)
    }

    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.bare(itoa::Buffer::new().format(number.into()))
    }

    /// A number that is already spelled out.
    pub fn bare(&mut self, number: &str) -> &mut Self {
        self.0.extend_from_slice(number.as_bytes());
        self.0.push(b',');
        self
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = impl Into<u64>>) -> &mut Self {
        numbers.into_iter().fold(self, Self::number)
    }
}

/// The files of one export. A file is open only while it is appended to, so a trace may have more
/// processes than this one may have descriptors.
pub struct Files<'a> {
    folder: &'a Path,
    prefixes: &'a BTreeMap<ProcessKey, String>,
    files: BTreeMap<(ProcessKey, &'static str, &'static str), (PathBuf, Vec<u8>)>,
    buffered: usize,
}

impl<'a> Files<'a> {
    pub fn new(folder: &'a Path, prefixes: &'a BTreeMap<ProcessKey, String>) -> Self {
        Self {
            folder,
            prefixes,
            files: BTreeMap::new(),
            buffered: 0,
        }
    }

    /// Adds a row, and begins its file if it is the first. A process with no prefix has no files.
    pub fn add_row(
        &mut self,
        process: ProcessKey,
        table: Table,
        cells: impl FnOnce(&mut Row),
    ) -> Result<(), ExportError> {
        let Some(prefix) = self.prefixes.get(&process) else {
            return Ok(());
        };
        let Table {
            subject,
            form,
            header,
        } = table;
        let (_, buffer) = match self.files.entry((process, subject, form)) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(file) => {
                let path = self.folder.join(format!("{prefix}_{subject}_{form}.csv"));
                let mut line = Vec::new();
                put_line(&mut line, |row| {
                    row.texts(header.into_iter().flat_map(str::split_whitespace));
                });
                std::fs::write(&path, line).map_err(ExportError::writing(&path))?;
                file.insert((path, Vec::new()))
            }
        };
        self.buffered += put_line(buffer, cells);
        if self.buffered >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<PathBuf>, ExportError> {
        self.flush()?;
        Ok(self.files.into_values().map(|(path, _)| path).collect())
    }

    fn flush(&mut self) -> Result<(), ExportError> {
        for (path, buffer) in self
            .files
            .values_mut()
            .filter(|(_, buffer)| !buffer.is_empty())
        {
            let rows = std::mem::take(buffer);
            let file = File::options().append(true).open(&path);
            file.and_then(|mut file| file.write_all(&rows))
                .map_err(ExportError::writing(path))?;
        }
        self.buffered = 0;
        Ok(())
    }
}

/// Returns the line's length.
pub fn put_line(buffer: &mut Vec<u8>, cells: impl FnOnce(&mut Row)) -> usize {
    let start = buffer.len();
    cells(&mut Row(buffer));
    // Every cell ends with a comma.
    buffer.pop();
    buffer.push(b'\n');
    buffer.len() - start
}
