//! A timeline: a track for each thread and stream, and an arrow from each call or construct to each
//! piece of GPU work that it submitted.
//!
//! Perfetto sorts events by time and keeps the file's order among equal times. An end closes
//! whichever slice is innermost, and an arrow joins the two slices that carry its id, in order of
//! time. So a call must be written knowing all its work, which may lie anywhere in the trace, and
//! the work knowing whether its call is there. One pass collects both, sorting on disk brings them
//! together, and a second pass writes the calls.

pub mod canvas;
mod counters;
mod spans;
mod streams;
mod threads;
mod waves;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use wavetap_trace::{Call, ProbeResults, ProcessKey, ReadError, Record, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::canvas::{Canvas, Track, TrackKind};
use self::counters::Counters;
use self::spans::Spans;
use self::streams::Work;
use self::threads::Threads;
use self::waves::Waves;
use crate::ExportError;
use crate::lanes::Lanes;
use crate::names::{Domain, Kind};
use crate::sorter::Sorter;
use crate::view::{Detail, UNFINISHED, View};

/// Draws the trace in the file at `path`, and returns that. Temporary files go in `folder`.
pub fn write<C: Canvas + 'static>(
    view: &View,
    folder: &Path,
    path: PathBuf,
    canvas: fn(File) -> io::Result<C>,
) -> Result<PathBuf, ExportError> {
    let canvas = File::create(&path)
        .and_then(canvas)
        .map_err(ExportError::writing(&path))?;
    let timeline = Timeline {
        canvas: Box::new(canvas),
        view,
        processes: BTreeMap::new(),
    };
    match draw(timeline, folder) {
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

/// An outermost call or a span, which may have submitted work.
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

fn draw(mut timeline: Timeline, folder: &Path) -> Result<(), Failure> {
    let (view, source) = (timeline.view, timeline.view.source);
    let summary = source.summary();
    let mut callers = Sorter::new(folder, |call: &Caller| (call.process, call.correlation));
    let mut unlinked = Sorter::new(folder, Work::by_call);
    let (mut waves, mut results) = (Waves::new(folder), ProbeResults::default());
    if summary.all_dispatches().count() + summary.all_copies().count() > 0 {
        for (position, record) in (0..).zip(source.records()?) {
            let record = record?;
            if let (Some(result), Record::Dispatch(dispatch)) = (results.add(&record), &record) {
                waves.add(dispatch, &result)?;
            }
            match &record {
                Record::Call(call) | Record::CallWithValues(call, _) if call.ancestor != 0 => {}
                Record::Call(call)
                | Record::CallWithValues(call, _)
                | Record::Span(Span { call, .. }) => callers.push(Caller {
                    process: call.process.0.into(),
                    correlation: call.correlation,
                    start: call.start,
                    position,
                })?,
                Record::Dispatch(dispatch) => unlinked.push(Work::dispatch(view, dispatch))?,
                Record::Copy(copy) => unlinked.push(Work::copy(view, copy))?,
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
    let (mut spans, mut counters) = (Spans::new(folder), Counters::new(folder));
    for (position, record) in (0..).zip(source.records()?) {
        let record = record?;
        let launch = launches.next_if(|&wanted| wanted == position)?;
        if let Some((call, values)) = record.as_call() {
            threads.add(&mut timeline, *call, values, launch)?;
            continue;
        }
        let Some(event) = view.event(&record) else {
            continue;
        };
        counters.add(&event)?;
        match event.detail {
            Detail::Host(.., Some(span)) => spans.add_span(&event, span, launch)?,
            Detail::Allocation(allocation) => {
                let agent = allocation
                    .agent
                    .map(|id| view.agent_index(event.process, id).1);
                spans.add_allocation(&event, allocation, agent)?;
            }
            Detail::Host(.., None) | Detail::Dispatch(_) | Detail::Copy(_) => {}
        }
    }
    threads.finish(&mut timeline)?;
    spans.draw(&mut timeline)?;

    let (mut linked, mut row) = (linked.finish()?, Row::default());
    while let Some(work) = linked.next()? {
        work.draw(&mut timeline, &mut row)?;
    }
    waves.draw(&mut timeline)?;
    counters.draw(&mut timeline)?;
    Ok(timeline.canvas.finish()?)
}

/// The file, with what all kinds of track need.
struct Timeline<'a> {
    canvas: Box<dyn Canvas>,
    view: &'a View<'a>,
    processes: BTreeMap<ProcessKey, Track>,
}

impl Timeline<'_> {
    /// A process is declared only with its first track, because Perfetto gives a thread to the
    /// last process that it saw with that pid, and a pid survives `exec`.
    fn process(&mut self, key: ProcessKey) -> io::Result<Track> {
        if let Some(&track) = self.processes.get(&key) {
            return Ok(track);
        }
        let view = self.view;
        let rank = view.definitions.process(key).and_then(|it| it.rank());
        let rank = rank
            .filter(|it| it.size > 1)
            .map(|it| format!("rank {}", it.rank));
        let simulated =
            (view.source.summary().simulated()).then(|| "GPU times are simulated".into());
        let label = Vec::from_iter(rank.into_iter().chain(simulated)).join(", ");
        let track = self.canvas.track(TrackKind::Process {
            pid: view.pid(key),
            command: view
                .definitions
                .process(key)
                .map_or(&[], |process| &process.command),
            label: Some(&*label).filter(|label| !label.is_empty()),
        })?;
        self.processes.insert(key, track);
        Ok(track)
    }

    /// Annotates the next slice as a call or span, and returns its kind. Only HIP's calls show `stream`.
    #[inline]
    fn annotate_call(&mut self, call: &Call, values: &[u64], stream: u64) -> &'static Kind {
        let (kind, canvas) = (self.view.call_kind(call.function), &mut self.canvas);
        let numbers = [
            call.start,
            call.end,
            call.end.saturating_sub(call.start),
            kind.id,
            call.tid.into(),
            call.correlation,
            call.function.0.into(),
            call.ancestor,
            stream,
        ];
        canvas.annotate_call(&numbers[..numbers.len() - usize::from(kind.domain != Domain::Hip)]);
        if call.unfinished {
            canvas.text("timing", UNFINISHED);
        }
        // Parameters have names such as `kind`, which the annotations above have too.
        for argument in self.view.arguments(call.function, values) {
            canvas.text(
                &format!("arg_{}", argument.parameter.name),
                &argument.to_string(),
            );
        }
        kind
    }
}

/// What the UI shows as one track. Slices on a track must nest, so a row has as many tracks of one
/// name as it needs. Slices come row by row, in the order that [`Lanes`] takes.
#[derive(Default)]
struct Row {
    key: (ProcessKey, [u32; 3]),
    lanes: Lanes,
    tracks: Vec<Track>,
}

impl Row {
    fn place(
        &mut self,
        timeline: &mut Timeline,
        key: (ProcessKey, [u32; 3]),
        time: Range<u64>,
        may_nest: bool,
        name: impl FnOnce() -> String,
    ) -> io::Result<Track> {
        if self.key != key {
            *self = Self {
                key,
                ..Self::default()
            };
        }
        let lane = self.lanes.place(time.start, time.end, may_nest);
        if lane == self.tracks.len() {
            let (process, name) = (timeline.process(key.0)?, &name());
            self.tracks
                .push(timeline.canvas.track(TrackKind::Slices { process, name })?);
        }
        Ok(self.tracks[lane])
    }
}
