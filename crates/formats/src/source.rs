//! A trace that an exporter can read as often as it needs.

use std::path::Path;

use wavetap_analysis::Summary;
use wavetap_trace::{ReadError, Record, Warning};

use crate::{ExportError, Trace};

/// A trace file, with what a first pass over it found.
pub struct Source {
    trace: Trace,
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
        let trace = Trace::open(path)?;
        let mut reader = trace.records()?;
        let mut summary = Summary::new();
        let mut records = 0;
        for record in &mut reader {
            summary.add(&record?);
            records += 1;
        }
        Ok(Self {
            trace,
            records,
            summary,
            warnings: reader.warnings(),
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Whether another profiler wrote it. Its notes then say what was not imported.
    pub fn is_imported(&self) -> bool {
        self.trace.is_imported()
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The records of the first pass and no more, although a running recording may have added some.
    pub(crate) fn records(
        &self,
    ) -> Result<impl Iterator<Item = Result<Record, ReadError>>, ReadError> {
        Ok(self.trace.records()?.take(self.records))
    }
}
