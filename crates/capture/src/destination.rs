//! The trace file: choosing its name before anything starts, and filling it afterwards.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use wavetap_analysis::Summary;
use wavetap_recorder::{Recorder, Sink};
use wavetap_trace::{Call, ProcessKey, Reader, Record, Writer};

use crate::Error;
use crate::flight::{Flight, Settings, now};

/// `<program>-<pid>`, with the name kept short and free of what a shell or terminal would act on.
pub fn default_prefix(program: &OsStr, pid: u32) -> String {
    let name = Path::new(program)
        .file_name()
        .unwrap_or(program)
        .to_string_lossy();
    let plain = |c: char| {
        if c.is_alphanumeric() || "+-._".contains(c) {
            c
        } else {
            '_'
        }
    };
    let name: String = name
        .trim_start_matches(['-', '.'])
        .chars()
        .take(48)
        .map(plain)
        .collect();
    format!("{name}-{pid}")
}

/// The path of the program that a process runs.
pub fn program_of(pid: u32) -> OsString {
    std::fs::read_link(format!("/proc/{pid}/exe")).map_or("process".into(), |path| {
        let path = path.to_string_lossy();
        path.strip_suffix(" (deleted)").unwrap_or(&path).into()
    })
}

/// What to do about a finished trace of the same name. One that is being written is always kept.
#[derive(Clone, PartialEq)]
pub enum Existing {
    Replace,
    /// Replace it only if its process had these variables, which give a rank. Otherwise keep it.
    ReplaceOwn(Vec<(String, String)>),
    /// Add `_1`, `_2` and so on to the new one's prefix.
    Keep,
}

/// Where a recording's files go.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub folder: PathBuf,
    /// It may lead through further folders.
    pub prefix: String,
}

impl Place {
    pub fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.wavetap", self.prefix))
    }

    /// Gives the folder that the files are in, and the rest of the prefix.
    pub fn make_folder(&self) -> Result<(PathBuf, &str), Error> {
        let (folders, prefix) = self
            .prefix
            .split_at(self.prefix.rfind('/').map_or(0, |slash| slash + 1));
        let path = self.folder.join(folders);
        match fs::create_dir_all(&path) {
            Ok(()) => Ok((path, prefix)),
            Err(error) => Err(Error::Folder { path, error }),
        }
    }
}

/// A name that is ours. Until it is used, any earlier file of that name is intact, and a new one is
/// removed on drop.
pub struct Claim {
    pub place: Place,
    /// Locked, which is how other wavetaps know that it is being written.
    file: File,
    remove_on_drop: bool,
    /// How many folders were made for it. They go with it, if they are empty.
    new_folders: usize,
}

impl Claim {
    fn new(folder: &Path, prefix: &str, existing: Existing) -> Result<Self, Error> {
        let mut place = Place {
            folder: folder.into(),
            prefix: prefix.into(),
        };
        let first = place.path();
        let new_folders = first
            .ancestors()
            .skip(1)
            .take_while(|folder| !folder.exists())
            .count();
        for number in 1_u64.. {
            let path = place.path();
            match Self::open(&path, &existing) {
                Ok(Some((file, is_new))) => {
                    return Ok(Self {
                        place,
                        file,
                        remove_on_drop: is_new,
                        new_folders,
                    });
                }
                Ok(None) => place.prefix = format!("{prefix}_{number}"),
                Err(error) => return Err(Error::Claim { path, error }),
            }
        }
        unreachable!("a folder holds fewer files than that")
    }

    /// A name for one process's exports, beside which there is no trace. Hold it until they are written.
    pub fn for_exports(wanted: &Place, existing: &Existing) -> Result<Self, Error> {
        const ENDINGS: [&str; 3] = ["results.db", "results.json", "agent_info.csv"];
        for number in 0_u64.. {
            let prefix = match number {
                0 => wanted.prefix.clone(),
                _ => format!("{}_{number}", wanted.prefix),
            };
            let claim = Self::new(&wanted.folder, &prefix, Existing::Keep)?;
            let Place { folder, prefix } = &claim.place;
            let is_there = |ending| folder.join(format!("{prefix}_{ending}")).exists();
            if *existing == Existing::Replace || !ENDINGS.into_iter().any(is_there) {
                return Ok(claim);
            }
        }
        unreachable!("a folder holds fewer files than that")
    }

    /// Removes the trace.
    pub fn discard(mut self) {
        self.remove_on_drop = self.file.metadata().is_ok_and(|found| found.is_file());
    }

    /// Gives the file and whether it is new, or `None` if the name is taken.
    fn open(path: &Path, existing: &Existing) -> io::Result<Option<(File, bool)>> {
        let create = || {
            let made = path.parent().map(fs::create_dir_all).transpose();
            made.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => {
                    io::Error::new(ErrorKind::NotADirectory, "its folder is a file")
                }
                _ => error,
            })?;
            File::create_new(path)
        };
        // Another process that made the folder may remove it again, if it leaves it empty.
        let created = create().or_else(|error| match error.kind() {
            ErrorKind::NotFound => create(),
            _ => Err(error),
        });
        let (file, is_new) = match created {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists && path.symlink_metadata().is_ok() =>
            {
                match existing {
                    Existing::Keep => return Ok(None),
                    Existing::ReplaceOwn(rank) if !is_of_rank(path, rank) => return Ok(None),
                    _ => (File::options().write(true).open(path)?, false),
                }
            }
            created => (created?, true),
        };
        // Some network file systems have no locks. Then the file is simply ours.
        Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some((file, is_new)))
    }
}

fn is_of_rank(trace: &Path, rank: &[(String, String)]) -> bool {
    let reader = trace.is_file().then(|| Reader::open(trace).ok()).flatten();
    let process =
        reader
            .into_iter()
            .flatten()
            .map_while(Result::ok)
            .find_map(|record| match record {
                Record::Process(process) => Some(process),
                _ => None,
            });
    process.is_some_and(|process| {
        rank.iter()
            .all(|(name, value)| process.environment.get(name) == Some(value))
    })
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.remove_on_drop {
            let path = self.place.path();
            let _ = fs::remove_file(&path);
            let _ = path
                .ancestors()
                .skip(1)
                .take(self.new_folders)
                .try_for_each(fs::remove_dir);
        }
    }
}

/// Writes records to the trace, and adds them up as they pass.
pub struct TraceFile {
    claim: Claim,
    state: State,
    summary: Summary,
    /// It gets the records until the recording ends, and the file then gets what it has kept.
    flight: Option<Box<Flight>>,
}

enum State {
    /// The recording may yet fail to start, so these wait, and any earlier file is untouched.
    Waiting(Vec<Record>),
    Writing(Box<Writer<File>>),
    Failed(io::Error),
}

impl TraceFile {
    /// Fails now if the file cannot be written. Leaves no mark unless [`TraceFile::begin`] follows.
    pub fn claim(folder: &Path, prefix: &str, existing: Existing) -> Result<Self, Error> {
        let claim = Claim::new(folder, prefix, existing)?;
        Ok(Self {
            claim,
            state: State::Waiting(Vec::new()),
            summary: Summary::new(),
            flight: None,
        })
    }

    pub fn place(&self) -> &Place {
        &self.claim.place
    }

    /// Makes this a flight recorder. Call it before [`TraceFile::begin`].
    pub fn keep_last(&mut self, settings: &Settings) -> io::Result<()> {
        let flight = self.flight.insert(Box::new(Flight::new(settings, now())));
        self.summary = Summary::new();
        match &mut self.state {
            State::Waiting(records) => records.drain(..).try_for_each(|record| flight.add(&record)),
            _ => Ok(()),
        }
    }

    pub fn flight(&mut self) -> Option<&mut Flight> {
        self.flight.as_deref_mut()
    }

    /// Takes another name, as one with the program's pid needs. Keeps the old one on failure.
    pub fn rename(&mut self, place: &Place) {
        if let Ok(mut claim) = Claim::new(&place.folder, &place.prefix, Existing::Keep) {
            if claim.place.path().parent() == self.claim.place.path().parent() {
                claim.new_folders = self.claim.new_folders;
            }
            self.claim = claim;
        }
    }

    /// Call once the recording has started. A failure shows at the next write.
    pub fn begin(&mut self) {
        let State::Waiting(records) = &self.state else {
            return;
        };
        let file = &self.claim.file;
        let start = || {
            // ext4 writes a file out as it is closed, if it has ever been cut to nothing.
            let found = file.metadata()?;
            if found.is_file() && found.len() > 0 {
                file.set_len(0)?;
            }
            let mut writer = Box::new(Writer::new(file.try_clone()?));
            records.iter().try_for_each(|record| writer.write(record))?;
            writer.flush().map(|()| writer)
        };
        self.state = start().map_or_else(State::Failed, State::Writing);
        self.claim.remove_on_drop = false;
    }

    /// Ends the recording and completes its file. Hold the claim until the other formats are written.
    pub fn finish(recorder: Recorder<Self>) -> Result<(Claim, Summary), Error> {
        let (mut file, failure) = recorder.finish();
        let flight = file.flight.take();
        let kept = flight.map(|mut flight| flight.snapshot(now())?.write_to(&mut file));
        file.close(failure.or(kept.and_then(Result::err)))
    }

    pub(crate) fn close(self, failure: Option<io::Error>) -> Result<(Claim, Summary), Error> {
        let closed = match self.state {
            State::Waiting(_) => Ok(()),
            State::Writing(writer) => writer.finish().map(drop),
            State::Failed(error) => Err(error),
        };
        match failure.or(closed.err()) {
            Some(error) => Err(Error::CutShort {
                path: self.claim.place.path(),
                error,
            }),
            None => Ok((self.claim, self.summary)),
        }
    }
}

impl Sink for TraceFile {
    #[inline]
    fn write(&mut self, record: &Record) -> io::Result<()> {
        if let Some(flight) = &mut self.flight {
            return flight.add(record);
        }
        self.summary.add(record);
        match &mut self.state {
            State::Writing(writer) => writer.write(record),
            State::Waiting(records) => {
                records.push(record.clone());
                Ok(())
            }
            State::Failed(_) => self.flush(),
        }
    }

    fn write_calls(&mut self, calls: &[Call]) -> io::Result<()> {
        let (None, State::Writing(writer)) = (&self.flight, &mut self.state) else {
            return (calls.iter()).try_for_each(|&call| self.write(&Record::Call(call)));
        };
        calls.iter().for_each(|call| self.summary.add_call(call));
        writer.write_calls(calls)
    }

    fn process_ended(&mut self, process: ProcessKey, status: Option<ExitStatus>) {
        if let Some(flight) = &mut self.flight {
            flight.process_ended(process, status, now());
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(flight) = &mut self.flight {
            flight.advance(now())?;
        }
        match &mut self.state {
            State::Writing(writer) => writer.flush(),
            State::Waiting(_) => Ok(()),
            State::Failed(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }
}
