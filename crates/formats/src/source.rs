//! A trace that an exporter can read as often as it needs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use wavetap_analysis::Summary;
use wavetap_analysis::job::Job;
use wavetap_trace::{ProcessKey, ReadError, Record, Warning};

use crate::{ExportError, Trace, import, ranks};

/// A trace file, with what a first pass over it found.
pub struct Source {
    trace: Trace,
    records: usize,
    summary: Summary,
    warnings: Vec<Warning>,
    pub(crate) prefixes: BTreeMap<ProcessKey, String>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, ExportError> {
        if path
            .metadata()
            .is_ok_and(|found| !found.is_file() && !found.is_dir())
        {
            return Err(ExportError::NotAFile { path: path.into() });
        }
        Self::of(Trace::open(path)?)
    }

    fn of(trace: Trace) -> Result<Self, ExportError> {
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
            prefixes: BTreeMap::new(),
        })
    }

    /// Opens a trace, or one after another those in a folder. A run often leaves the same events in
    /// several formats, so only one is read: the first of `.wavetap`, rocpd, JSON and CSV that is there.
    /// Returns how many files of the others were passed over.
    pub fn open_each<E: From<ExportError>>(
        path: &Path,
        mut visit: impl FnMut(&Path, Self) -> Result<(), E>,
    ) -> Result<usize, E> {
        let groups = match path.is_dir() {
            true => import::by_format(path).map_err(ExportError::from)?,
            false => Default::default(),
        };
        // Traces that are not of one job are still worth a query, each on its own clock.
        let job = (groups[0].len() > 1)
            .then(|| ranks::find(path).ok()?)
            .flatten();
        if let Some(job) =
            job.filter(|job| job.size.is_some() && job.files.len() == groups[0].len())
        {
            let job = Arc::new(job);
            for (index, file) in job.files.iter().enumerate() {
                let trace = Trace::of_ranks(job.clone(), index..index + 1, &file.path);
                visit(&file.path, Self::of(trace.map_err(ExportError::from)?)?)?;
            }
            return Ok(groups[1..].iter().map(Vec::len).sum());
        }
        for (index, files) in groups.iter().enumerate().take(groups.len() - 1) {
            let mut found = false;
            for file in files {
                match Self::open(file) {
                    Err(ExportError::Open(error)) if error.is_other_file() => {}
                    opened => {
                        let source = opened?;
                        // As a configuration file is.
                        if source.is_imported() && source.summary.active_processes().is_empty() {
                            continue;
                        }
                        visit(file, source)?;
                        found = true;
                    }
                }
            }
            if found {
                return Ok(groups[index + 1..].iter().map(Vec::len).sum());
            }
        }
        visit(path, Self::open(path)?).map(|()| 0)
    }

    /// Makes the files that hold only this process begin with `prefix`, a whole path in a folder that exists.
    pub fn place_apart(&mut self, process: ProcessKey, prefix: String) {
        self.prefixes.insert(process, prefix);
    }

    /// How many kernels have no symbol, as in a CSV file that has only their demangled names.
    pub fn kernels_without_symbols(&self) -> usize {
        let kernels = self.summary.definitions().kernels();
        kernels
            .filter(|kernel| self.is_imported() && kernel.symbol.contains(['(', '<', ':', ' ']))
            .count()
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Whether another profiler wrote it. Its notes then say what was not imported.
    pub fn is_imported(&self) -> bool {
        self.trace.is_imported()
    }

    /// The ranks that it was merged from, if it is a folder of them.
    pub fn job(&self) -> Option<&Job> {
        self.trace.job().map(|job| &**job)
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
