//! CSV's syntax, and the writing of many files at once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use wavetap_trace::ProcessKey;

use crate::ExportError;

/// The most that all files together hold back.
const BUFFER_BYTES: usize = 1 << 18;
/// With more files than this, each gives its memory back after a write.
const FEW_FILES: usize = 16;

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

    #[inline]
    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.bare(itoa::Buffer::new().format(number.into()))
    }

    /// A number, or a run of cells, that is already spelled out.
    #[inline]
    pub fn bare(&mut self, cells: &(impl AsRef<[u8]> + ?Sized)) -> &mut Self {
        self.0.extend_from_slice(cells.as_ref());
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
    indexes: BTreeMap<(ProcessKey, &'static str, &'static str), usize>,
    files: Vec<(PathBuf, Vec<u8>)>,
    buffered: usize,
}

impl<'a> Files<'a> {
    pub fn new(folder: &'a Path, prefixes: &'a BTreeMap<ProcessKey, String>) -> Self {
        Self {
            folder,
            prefixes,
            indexes: BTreeMap::new(),
            files: Vec::new(),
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
        match self.open(process, table)? {
            Some(file) => self.add_row_to(file, cells),
            None => Ok(()),
        }
    }

    /// The number of a file, which must then get a row.
    pub fn open(
        &mut self,
        process: ProcessKey,
        table: Table,
    ) -> Result<Option<usize>, ExportError> {
        let Some(prefix) = self.prefixes.get(&process) else {
            return Ok(None);
        };
        let Table {
            subject,
            form,
            header,
        } = table;
        Ok(Some(match self.indexes.entry((process, subject, form)) {
            Entry::Occupied(file) => *file.get(),
            Entry::Vacant(file) => {
                let path = self.folder.join(format!("{prefix}_{subject}_{form}.csv"));
                let mut line = Vec::new();
                put_line(&mut line, |row| {
                    row.texts(header.into_iter().flat_map(str::split_whitespace));
                });
                std::fs::write(&path, line).map_err(ExportError::writing(&path))?;
                self.files.push((path, Vec::new()));
                *file.insert(self.files.len() - 1)
            }
        }))
    }

    #[inline]
    pub fn add_row_to(
        &mut self,
        file: usize,
        cells: impl FnOnce(&mut Row),
    ) -> Result<(), ExportError> {
        self.buffered += put_line(&mut self.files[file].1, cells);
        if self.buffered >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<PathBuf>, ExportError> {
        self.flush()?;
        Ok(self
            .indexes
            .values()
            .map(|&file| self.files[file].0.clone())
            .collect())
    }

    fn flush(&mut self) -> Result<(), ExportError> {
        let kept = if self.files.len() > FEW_FILES {
            0
        } else {
            usize::MAX
        };
        for (path, rows) in self.files.iter_mut().filter(|(_, rows)| !rows.is_empty()) {
            let file = File::options().append(true).open(&path);
            file.and_then(|mut file| file.write_all(rows))
                .map_err(ExportError::writing(path))?;
            rows.clear();
            rows.shrink_to(kept);
        }
        self.buffered = 0;
        Ok(())
    }
}

/// Returns the line's length.
#[inline]
pub fn put_line(buffer: &mut Vec<u8>, cells: impl FnOnce(&mut Row)) -> usize {
    let start = buffer.len();
    cells(&mut Row(buffer));
    // Every cell ends with a comma.
    buffer.pop();
    buffer.push(b'\n');
    buffer.len() - start
}
