//! A trace that an exporter can read as often as it needs.

use std::path::{Path, PathBuf};

use wavetap_analysis::Summary;
use wavetap_trace::{ReadError, Reader, Record, Warning};

use crate::ExportError;

/// A trace file, with what a first pass over it found.
pub struct Source {
    path: PathBuf,
    records: usize,
    summary: Summary,
    warnings: Vec<Warning>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, ExportError> {
        if path
            .metadata()
            .is_ok_and(|found| !found.is_file() && !found.is_dir())
        {
            return Err(ExportError::NotAFile { path: path.into() });
        }
        let mut reader = Reader::open(path)?;
        let mut summary = Summary::new();
        let mut records = 0;
        for record in &mut reader {
            summary.add(&record?);
            records += 1;
        }
        Ok(Self {
            path: path.into(),
            records,
            summary,
            warnings: reader.warnings(),
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The records of the first pass and no more, although a running recording may have added some.
    pub(crate) fn records(
        &self,
    ) -> Result<impl Iterator<Item = Result<Record, ReadError>>, ReadError> {
        Ok(Reader::open(&self.path)?.take(self.records))
    }
}
