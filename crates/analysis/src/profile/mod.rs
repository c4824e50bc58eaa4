//! Everything that a report says of one trace.
//!
//! The trace is read three times, and only once in full. The first reading takes the definitions and
//! spans, which give the filter its meaning. The second hands each event to the accumulators: in
//! [`calls`] on one thread, and in [`intake`] on another. The third takes the few chunks that tell what
//! the host did in the longest gaps.

mod calls;
mod intake;
mod sieve;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::mpsc::{SendError, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use wavetap_trace::{Definitions, Direction, Holds, ReadError, Reader, Record, Shape, Warning};

use self::calls::CallIntake;
use self::intake::Intake;
use crate::filter::Selector;
use crate::findings::{self, Watch};
use crate::gaps::Longest;
use crate::job::Job;
use crate::places::Gpus;
use crate::usage::Meter;
use crate::work::{Recent, Work};
use crate::{
    Calls, Durations, Filter, FilterError, Finding, Gap, Gpu, Kernels, Lane, RangeRow, StackRow,
    Subject, Summary, Timeline, Usage,
};

/// How many chunks of calls may wait for their thread.
const WAITING_CHUNKS: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub filter: Filter,
    /// How many of the longest idle gaps to explain.
    pub gaps: usize,
    /// Into how many stretches [`Usage::over_time`] divides the window.
    pub bins: usize,
    /// The most slices of a timeline, if one is wanted.
    pub slices: Option<usize>,
}

/// Its size follows the number of definitions, not of events. It covers what passes the filter.
#[derive(Clone, Debug)]
pub struct Profile {
    pub summary: Summary,
    pub kernels: Kernels,
    pub calls: Calls,
    pub copies: BTreeMap<Direction, Durations>,
    /// In order of first sight.
    pub ranges: Vec<RangeRow>,
    /// The most GPU time first.
    pub stacks: Vec<StackRow>,
    pub probes: crate::Probes,
    /// GPU work that belongs to no range because the trace does not say when it was submitted.
    pub unattributed: u64,
    /// When the recording began, and the stretch that the wall time covers.
    pub origin: u64,
    pub window: Range<u64>,
    /// Every GPU, with its wall time if it passes the filter and had any work.
    pub gpus: Vec<(Gpu, Option<Usage>)>,
    pub gaps: Vec<Gap>,
    pub findings: Vec<Finding>,
    pub timeline: Option<Timeline>,
    pub warnings: Vec<Warning>,
    /// The ranks that the trace was merged from, which the caller knows. No filter applies to them.
    pub job: Option<Arc<Job>>,
    pub is_filtered: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error(
        "cannot sort the trace's events in a temporary file: {0}\n\
         help: set TMPDIR to a folder that you can write in, with room for 30 bytes an event"
    )]
    Scratch(io::Error),
}

impl Profile {
    /// `open` starts a new reading of the trace each time.
    pub fn of<R: Read>(
        open: impl Fn() -> Result<Reader<R>, ReadError>,
        options: &Options,
    ) -> Result<Self, ProfileError> {
        let mut selector = Selector::new(&options.filter);
        let (mut intake, calls) = prepare(open()?, &mut selector, options)?;
        let mut reader = open()?;
        take_in(&mut reader, &mut intake, calls)?;
        intake.kernel_choice.check()?;
        let chunks = std::mem::take(&mut intake.chunks);
        let mut profile = conclude(intake, options)?;
        profile.warnings = reader.warnings();

        let wanted = chunks.touching(&profile.gaps);
        if !wanted.is_empty() {
            for record in open()?.only(move |_, offset| wanted.contains(&offset)) {
                let record = record?;
                for gap in &mut profile.gaps {
                    gap.explain(profile.summary.definitions(), &record);
                }
            }
        }
        Ok(profile)
    }
}

fn prepare<'a>(
    reader: Reader<impl Read>,
    selector: &'a mut Selector,
    options: &Options,
) -> Result<(Intake<'a>, CallIntake<'a>), ProfileError> {
    let (mut definitions, mut has_ranges) = (Definitions::default(), false);
    for record in reader.only(|holds, _| matches!(holds, Holds::Definitions | Holds::Spans)) {
        match record? {
            Record::Span(span) => {
                has_ranges |= span.shape != Shape::Instant;
                selector.see_span(&definitions, &span)?;
            }
            Record::Recording(recording) => selector.set_origin(recording.start),
            Record::Kernel(_) | Record::ProbedKernel(_) | Record::Frame(_) | Record::Stack(_) => {}
            other => definitions.add(&other),
        }
    }
    let gpus = Gpus::of(&definitions);
    selector.resolve(&definitions, &gpus)?;
    let timeline = || options.slices.map(Timeline::new);
    Ok((
        Intake::new(selector, gpus, has_ranges, timeline()),
        CallIntake::new(definitions, selector, timeline()),
    ))
}

/// If no thread can be started for the calls, this one takes them too.
fn take_in(
    reader: &mut Reader<impl Read>,
    intake: &mut Intake,
    calls: CallIntake,
) -> Result<(), ReadError> {
    let calls = Mutex::new(calls);
    let add = |chunk| (calls.lock().unwrap_or_else(PoisonError::into_inner)).add_chunk(chunk);
    std::thread::scope(|scope| {
        let (sender, receiver) = sync_channel(WAITING_CHUNKS);
        let _ =
            std::thread::Builder::new().spawn_scoped(scope, || receiver.into_iter().for_each(add));
        reader.visit(intake, |chunk| {
            (sender.send(chunk)).unwrap_or_else(|SendError(chunk)| add(chunk));
        })
    })?;
    intake.absorb(calls.into_inner().unwrap_or_else(PoisonError::into_inner));
    Ok(())
}

/// Goes through the GPU work, and the spans, in order of time.
fn conclude(intake: Intake, options: &Options) -> Result<Profile, ProfileError> {
    let (origin, window) = intake.window(&options.filter)?;
    let never_pins = intake.never_pins();
    let principals = intake.threads.principals(intake.summary.definitions());
    let (gpus, threads, selector) = (intake.gpus.all, intake.threads.all, intake.selector);
    let mut meters = vec![Meter::new(window.clone(), options.bins); gpus.len()];
    let mut watches = Vec::from_iter(gpus.iter().map(Watch::new));
    let mut longest = Longest::new(options.gaps);
    let judge = |work: &Work, calls: &Recent| {
        let Some(step) = meters[work.gpu].add(work) else {
            return;
        };
        let counted = work.chosen && selector.times.contains(&work.start);
        watches[work.gpu].add(work, &step, calls, [counted, never_pins[work.thread]]);
        if counted {
            longest.add(&step.idle, work);
        }
    };

    let mut timeline = intake.timeline;
    let draw = |thread: usize, depth, row: usize, times| {
        if let Some(timeline) = &mut timeline {
            let (thread, depth) = (threads[thread], Some(depth));
            timeline.add(
                Lane::Thread { thread, depth },
                Subject::Range(row as u32),
                times,
            );
        }
    };
    let has_kernels = !intake.kernels.rows().is_empty();
    let (replayed, ranges) = side_by_side(
        || intake.schedule.replay(threads.len(), judge),
        || intake.ranges.finish(&principals, has_kernels, draw),
    );
    replayed.map_err(ProfileError::Scratch)?;
    timeline.iter_mut().for_each(Timeline::finish);
    // Probes slow kernels and their launches, which would pass for the program's own problems.
    let findings = match intake.summary.all_dispatches().probed {
        0 => findings::conclude(&mut watches),
        _ => Vec::new(),
    };
    Ok(Profile {
        stacks: intake.stacks.finish(intake.summary.definitions()),
        summary: intake.summary,
        probes: intake.probes,
        kernels: intake.kernels,
        calls: intake.calls,
        copies: intake.copies,
        ranges: ranges.map_err(ProfileError::Scratch)?,
        unattributed: intake.unattributed,
        origin,
        window,
        gpus: (gpus.into_iter().zip(meters.into_iter().map(Meter::finish))).collect(),
        gaps: longest.finish(&threads),
        findings,
        timeline,
        warnings: Vec::new(),
        job: None,
        is_filtered: options.filter != Filter::default(),
    })
}

/// If no thread can be started, as under a low `ulimit -u`, one runs after the other.
fn side_by_side<A, B: Send>(here: impl FnOnce() -> A, there: impl FnOnce() -> B + Send) -> (A, B) {
    let (mut there, mut second) = (Some(there), None);
    let first = std::thread::scope(|scope| {
        let _ = std::thread::Builder::new()
            .spawn_scoped(scope, || second = there.take().map(|work| work()));
        here()
    });
    let second = second.or_else(|| there.map(|work| work()));
    (first, second.expect("it ran on one thread or the other"))
}
