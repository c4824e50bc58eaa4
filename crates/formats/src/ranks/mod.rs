//! A folder of traces, read as the ranks of one job.
//!
//! They are merged into a file without a name, in which every id is distinct and every time is on
//! the job's axis. So each command reads a folder as it reads a trace.

mod ids;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use wavetap_analysis::job::{self, Basis, Job};
use wavetap_trace::*;

use self::ids::Ids;
use crate::{OpenError, import};

/// Each further host's GPU nodes are numbered from a multiple of this.
const NODES_PER_HOST: u32 = 1000;

/// `None` for a folder that is to be read as CSV files.
pub(crate) fn find(folder: &Path) -> Result<Option<Job>, OpenError> {
    let files = import::files_in(folder)?;
    let ends_in = |path: &PathBuf, ending| {
        path.extension()
            .is_some_and(|it| it.eq_ignore_ascii_case(ending))
    };
    let paths = Vec::from_iter(
        files
            .iter()
            .filter(|path| ends_in(path, "wavetap"))
            .cloned(),
    );
    if paths.is_empty() {
        return Ok(None);
    }
    let job = Job::of(&paths, |path| Reader::open(path))?;
    let has_csv = files.iter().any(|path| ends_in(path, "csv"));
    Ok((job.size.is_some() || paths.len() == 1 || !has_csv).then_some(job))
}

/// Merges some of the job's files.
pub(crate) fn merge(job: &Job, files: Range<usize>, folder: &Path) -> Result<File, OpenError> {
    let failed = |cause| OpenError::Scratch {
        path: folder.into(),
        folder: std::env::temp_dir(),
        cause,
    };
    let mut merger = Merger {
        writer: Writer::new(tempfile::tempfile().map_err(failed)?),
        ids: Ids::default(),
        end: None,
        notes: BTreeSet::new(),
    };
    let mut hosts = BTreeMap::new();
    let start_of = |file: &job::File| (file.start as i64).saturating_add(file.alignment.shift);
    // The reference's host may have booted after another rank began.
    let lift = job
        .files
        .iter()
        .map(start_of)
        .fold(0, i64::min)
        .saturating_neg();
    let start = job.files[files.clone()]
        .iter()
        .map(start_of)
        .min()
        .unwrap_or(0);
    for index in files.clone() {
        let file = &job.files[index];
        let next = hosts.len() as u32;
        let first_node = *hosts.entry(&file.host).or_insert(next) * NODES_PER_HOST;
        merger.ids.begin(file.alignment.shift.saturating_add(lift));
        let mut kernels = HashMap::default();
        for record in Reader::open(&file.path)? {
            let mut record = record?;
            match &mut record {
                Record::Recording(_) if index != files.start => continue,
                Record::Recording(recording) => {
                    let reference = &job.files[0];
                    let since = start.saturating_sub(start_of(reference));
                    recording.start_unix = reference.start_unix.saturating_add_signed(since);
                    recording.start = start.saturating_add(lift) as u64;
                    merger.writer.write(&record).map_err(failed)?;
                    continue;
                }
                Record::Process(process) if process.rank().is_none() => {
                    let own = file.processes.iter().find(|(key, _)| *key == process.key);
                    let rank = own.map_or(0, |&(_, rank)| rank);
                    let size = job.size.unwrap_or(job.files.len() as u32);
                    process.set_rank(Rank { rank, size });
                }
                Record::Agent(agent) => agent.node = agent.node.saturating_add(first_node),
                // Programs load thousands of kernels that they never run.
                Record::Kernel(kernel) => {
                    kernels.insert((kernel.process, kernel.id), record);
                    continue;
                }
                Record::Dispatch(dispatch) => {
                    if let Some(kernel) =
                        kernels.remove(&(dispatch.origin.process, dispatch.kernel))
                    {
                        merger.add(kernel).map_err(failed)?;
                    }
                }
                _ => {}
            }
            merger.add(record).map_err(failed)?;
        }
        for warning in &file.warnings {
            merger
                .note(format!("{}: {warning}", file.path.display()))
                .map_err(failed)?;
        }
        merger.writer.flush().map_err(failed)?;
    }
    for text in remarks(job) {
        merger.note(text).map_err(failed)?;
    }
    merger.finish().map_err(failed)
}

/// What every reader of the merged trace should be told.
fn remarks(job: &Job) -> Vec<String> {
    let mut remarks = Vec::new();
    let count = |basis| {
        job.files
            .iter()
            .filter(|file| file.alignment.basis == basis)
            .count()
    };
    if job.files.len() > 1 {
        let bases = [
            (Basis::WallClock, "wall clocks"),
            (Basis::Mpi, "MPI's collectives"),
            (Basis::Rccl, "RCCL's collectives"),
            (
                Basis::Drifting,
                "collectives between which the clocks drift",
            ),
        ];
        let used = bases.iter().filter(|(basis, _)| count(*basis) > 0);
        let by = Vec::from_iter(used.map(|(_, words)| *words)).join(" and ");
        remarks.push(match job.error() {
            Some(error) => format!("the ranks share a time axis to within {} us, by {by}", error.div_ceil(1000)),
            None => format!(
                "the ranks share a time axis by {by}, so its error is that of the hosts' clocks, which is not known\n\
                 help: record the whole of a job that has collectives, or see `chronyc tracking` on each host"
            ),
        });
        if job.size.is_none() {
            remarks.push(
                "the traces name no ranks, so they are numbered in the order of their names".into(),
            );
        }
    }
    if let (missing @ 1.., first) = job.missing() {
        let more = if missing > first.len() { ", ..." } else { "" };
        let first = Vec::from_iter(first.iter().map(u32::to_string)).join(", ");
        let size = job.size.unwrap_or(0);
        remarks.push(format!(
            "nothing was recorded of {missing} of the {size} ranks: {first}{more}"
        ));
    }
    remarks
}

struct Merger {
    writer: Writer<File>,
    ids: Ids,
    end: Option<u64>,
    /// Ranks mostly have the same ones.
    notes: BTreeSet<String>,
}

impl Merger {
    fn add(&mut self, mut record: Record) -> io::Result<()> {
        match &record {
            definition if self.ids.is_known(definition) => return Ok(()),
            Record::Note(note) if !self.notes.insert(note.text.clone()) => return Ok(()),
            _ => record.rebase(&mut self.ids),
        }
        let seen = match &record {
            Record::End(End { time }) => {
                self.end = self.end.max(Some(*time));
                return Ok(());
            }
            Record::Dispatch(Dispatch {
                timing: Timing::Timed { end, .. },
                ..
            }) => Some(*end),
            other => other.as_call().map(|(call, _)| call.end),
        };
        // A trace that was cut short has no end of its own.
        self.end = self.end.max(seen);
        self.writer.write(&record)
    }

    fn note(&mut self, text: String) -> io::Result<()> {
        self.add(Record::Note(Note {
            process: None,
            text,
        }))
    }

    fn finish(mut self) -> io::Result<File> {
        let time = self.end.unwrap_or(0);
        self.writer.write(&Record::End(End { time }))?;
        self.writer.finish()
    }
}
