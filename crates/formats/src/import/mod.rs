//! Traces that rocprofv3 and rocprof wrote, read as if they were ours.
//!
//! A foreign trace is converted once, into a `.wavetap` file without a name in the temporary folder.
//! So every command reads one kind of stream, with the order that the model promises, however often
//! it needs to. `docs/import.md` says what each format keeps.

mod arguments;
mod catalogue;
mod csv;
mod error;
mod events;
mod input;
mod json;
mod kinds;
mod limits;
mod rocpd;
mod sink;
mod spill;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavetap_analysis::job::Job;
use wavetap_trace::{ReadError, Reader};

pub use self::error::OpenError;
use self::error::Problem;
use self::input::{Format, Input};
use self::sink::Sink;
use crate::ranks;

/// A trace in any format that we read, told from its content.
pub struct Trace {
    path: PathBuf,
    /// In our format, if the file at `path` is not, or cannot be read twice.
    copy: Option<Arc<File>>,
    job: Option<Arc<Job>>,
}

impl Trace {
    /// Opens a file, a pipe, a folder of ranks or one of CSV files. A folder or a foreign trace is read whole by this call.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let scratch = std::env::temp_dir();
        let mut sink = Sink::new(&scratch);
        let opened = |copy: Option<File>| Self {
            path: path.into(),
            copy: copy.map(Arc::new),
            job: None,
        };
        if path.is_dir() {
            if let Some(job) = ranks::find(path)? {
                let all = 0..job.files.len();
                return Self::of_ranks(Arc::new(job), all, path);
            }
            csv::read_folder(path, &mut sink)?;
        } else {
            let input = Input::open(path)?;
            match input.format().map_err(Problem::of(path))? {
                Format::Wavetap => return Ok(opened(input.into_copy())),
                Format::Json => json::read(&input, &mut sink),
                Format::Sqlite => rocpd::read(&input, &mut sink),
                Format::Text => csv::read_file(&input, &mut sink),
            }
            .map_err(Problem::of(path))?;
        }
        Ok(opened(Some(sink.finish().map_err(Problem::of(path))?)))
    }

    /// Some of a job's files, on its time axis.
    pub(crate) fn of_ranks(
        job: Arc<Job>,
        files: Range<usize>,
        path: &Path,
    ) -> Result<Self, OpenError> {
        Ok(Self {
            path: path.into(),
            copy: Some(Arc::new(ranks::merge(&job, files, path)?)),
            job: Some(job),
        })
    }

    /// The ranks that it was merged from, if it is a folder of them.
    pub fn job(&self) -> Option<&Arc<Job>> {
        self.job.as_ref()
    }

    /// Whether it was converted. That of a pipe may also be a plain copy of one of ours.
    pub(crate) fn is_imported(&self) -> bool {
        self.copy.is_some() && self.job.is_none()
    }

    /// Streams the records from the first.
    pub fn records(&self) -> Result<Reader<impl Read + use<>>, ReadError> {
        let file = match self.copy.clone() {
            Some(file) => file,
            None => Arc::new(input::open_file(&self.path)?),
        };
        Ok(Reader::new(Shared { file, offset: 0 }, &self.path)?.seeking())
    }
}

/// The files in a folder and below it, in order.
pub(crate) fn files_in(folder: &Path) -> Result<Vec<PathBuf>, OpenError> {
    csv::files(folder, &mut Sink::new(folder))
}

/// The files in a folder and below it that look like ours, like SQLite, like JSON, and like other text.
pub(crate) fn by_format(folder: &Path) -> Result<[Vec<PathBuf>; 4], OpenError> {
    let mut groups: [Vec<_>; 4] = Default::default();
    for path in files_in(folder)? {
        let group = match Input::open(&path)?.format().map_err(Problem::of(&path)) {
            Ok(Format::Wavetap) => 0,
            Ok(Format::Sqlite) => 1,
            Ok(Format::Json) => 2,
            Ok(Format::Text) => 3,
            Err(error) if error.is_other_file() => continue,
            Err(error) => return Err(error),
        };
        groups[group].push(path);
    }
    Ok(groups)
}

/// One of several readers of a file, each with a position of its own.
struct Shared {
    file: Arc<File>,
    offset: u64,
}

impl Seek for Shared {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.offset.checked_add_signed(step),
            SeekFrom::End(step) => self.file.metadata()?.len().checked_add_signed(step),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
