//! A Perfetto timeline: a track for each thread and stream, and an arrow from each call to each
//! piece of GPU work that it submitted.
//!
//! Perfetto sorts events by time and keeps the file's order among equal times. An end closes
//! whichever slice is innermost, and an arrow joins the two slices that carry its id, in order of
//! time. So a call must be written knowing all its work, which may lie anywhere in the trace, and
//! the work knowing whether its call is there. One pass collects both, sorting on disk brings them
//! together, and a second pass writes the calls.

mod packets;
mod proto;
mod streams;
mod threads;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use wavetap_trace::{Definitions, ProcessKey, ReadError, Record};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::packets::{Packets, Track};
use self::proto::{ProcessDescriptor, TrackDescriptor};
use self::streams::{Streams, Work};
use self::threads::Threads;
use crate::sorter::Sorter;
use crate::{ExportError, Source};

/// Writes `<prefix>_results.pftrace` in `folder`, and returns its path.
pub fn write(source: &Source, folder: &Path, prefix: &str) -> Result<PathBuf, ExportError> {
    let path = folder.join(format!("{prefix}_results.pftrace"));
    match write_file(source, folder, &path) {
        Ok(()) => Ok(path),
        Err(Failure::Read(error)) => Err(error.into()),
        Err(Failure::Write(cause)) => Err(ExportError::Write { path, cause }),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Failure {
    Read(#[from] ReadError),
    Write(#[from] io::Error),
}

/// An outermost call, which may have submitted work.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Caller {
    process: u64,
    correlation: u64,
    start: u64,
    /// Its place among the trace's records.
    position: u64,
}

/// What one call submitted: the work with the arrows `first_arrow..end_arrow`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Launch {
    position: u64,
    first_arrow: u64,
    end_arrow: u64,
    stream: u64,
}

fn write_file(source: &Source, folder: &Path, path: &Path) -> Result<(), Failure> {
    let summary = source.summary();
    let definitions = summary.definitions();
    let mut timeline = Timeline {
        packets: Packets::new(File::create(path)?)?,
        definitions,
        simulated: summary.simulated(),
        processes: BTreeMap::new(),
    };

    let mut callers = Sorter::new(folder, |call: &Caller| (call.process, call.correlation));
    let mut unlinked = Sorter::new(folder, Work::by_call);
    if summary.all_dispatches().count() + summary.all_copies().count() > 0 {
        for (position, record) in (0..).zip(source.records()?) {
            match record? {
                Record::Call(call) | Record::CallWithValues(call, _) if call.ancestor == 0 => {
                    callers.push(Caller {
                        process: call.process.0.into(),
                        correlation: call.correlation,
                        start: call.start,
                        position,
                    })?
                }
                Record::Dispatch(dispatch) => {
                    unlinked.push(Work::dispatch(definitions, &dispatch))?
                }
                Record::Copy(copy) => unlinked.push(Work::copy(&copy))?,
                _ => {}
            }
        }
    }

    let (mut callers, mut unlinked) = (callers.finish()?, unlinked.finish()?);
    let mut launches = Sorter::new(folder, |launch: &Launch| launch.position);
    let mut linked = Sorter::new(folder, Work::by_time);
    let mut next_arrow = 1;
    while let Some(caller) = callers.next()? {
        let call = (caller.process, caller.correlation);
        while let Some(work) = unlinked.next_if(|&wanted| wanted < call)? {
            linked.push(work)?;
        }
        let (first_arrow, mut stream) = (next_arrow, None);
        while let Some(work) = unlinked.next_if(|&wanted| wanted == call)? {
            stream = Some(work.stream().into());
            linked.push(work.with_arrow(next_arrow, caller.start))?;
            next_arrow += 1;
        }
        if let Some(stream) = stream {
            let position = caller.position;
            launches.push(Launch {
                position,
                first_arrow,
                end_arrow: next_arrow,
                stream,
            })?;
        }
    }
    while let Some(work) = unlinked.next()? {
        linked.push(work)?;
    }
    drop((callers, unlinked));

    let mut launches = launches.finish()?;
    let mut threads = Threads::default();
    for (position, record) in (0..).zip(source.records()?) {
        if let Record::Call(call) | Record::CallWithValues(call, _) = record? {
            let launch = launches.next_if(|&wanted| wanted == position)?;
            threads.add(&mut timeline, call, launch)?;
        }
    }
    threads.finish(&mut timeline)?;

    let mut linked = linked.finish()?;
    let mut streams = Streams::default();
    while let Some(work) = linked.next()? {
        streams.add(&mut timeline, &work)?;
    }
    Ok(timeline.packets.flush()?)
}

/// The file, with what threads and streams both need.
struct Timeline<'a> {
    packets: Packets,
    definitions: &'a Definitions,
    simulated: bool,
    processes: BTreeMap<ProcessKey, Track>,
}

impl Timeline<'_> {
    fn pid(&self, key: ProcessKey) -> u32 {
        self.definitions
            .process(key)
            .map_or(0, |process| process.pid)
    }

    /// Declares a track inside a process.
    ///
    /// The process is declared only with its first track, because Perfetto gives a thread to the
    /// last process that it saw with that pid, and a pid survives `exec`.
    fn track(&mut self, key: ProcessKey, descriptor: TrackDescriptor) -> io::Result<Track> {
        let Track(parent_uuid) = match self.processes.get(&key) {
            Some(&track) => track,
            None => self.declare_process(key)?,
        };
        self.packets.track(TrackDescriptor {
            parent_uuid,
            ..descriptor
        })
    }

    fn declare_process(&mut self, key: ProcessKey) -> io::Result<Track> {
        let command = self
            .definitions
            .process(key)
            .map_or(&[][..], |process| &process.command);
        let label = self.simulated.then(|| "GPU times are simulated".to_owned());
        let process = Some(ProcessDescriptor {
            pid: self.pid(key),
            cmdline: command.to_vec(),
            process_name: command.first().cloned().unwrap_or_default(),
            process_labels: label.into_iter().collect(),
        });
        let track = self.packets.track(TrackDescriptor {
            process,
            ..Default::default()
        })?;
        self.processes.insert(key, track);
        Ok(track)
    }

    /// Annotates the next slice with its measured times.
    fn annotate_times(&mut self, start: u64, end: u64) -> &mut Packets {
        self.packets
            .number("begin_ns", start)
            .number("end_ns", end)
            .number("delta_ns", end.saturating_sub(start))
    }
}
