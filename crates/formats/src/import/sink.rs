//! Takes what a reader finds, in any order, and writes it as a trace of ours.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use wavetap_trace::*;

use super::arguments::Arguments;
use super::catalogue::Catalogue;
use super::error::{Problem, quoted};
use super::events::Events;
use super::{kinds, limits};

/// Beyond this many subjects, what is left out is counted under one.
const MAX_SUBJECTS: usize = 40;
pub const LONG_ARGUMENTS: &str = "arguments that are too long";

pub struct Sink<'a> {
    folder: &'a Path,
    pub catalogue: Catalogue,
    events: Events<'a>,
    pub producer: &'static str,
    pub host: String,
    /// The latest time that the file mentions.
    pub end: u64,
    sources: BTreeSet<String>,
    left_out: BTreeMap<String, u64>,
    notes: BTreeSet<String>,
    backwards: u64,
    /// For events that the file does not number.
    numbered_calls: u64,
    numbered_dispatches: u64,
}

/// What the records of every kind have.
#[derive(Clone, Copy, Default)]
pub struct Common {
    pub process: ProcessKey,
    pub tid: u32,
    pub correlation: u64,
    pub ancestor: u64,
    pub stream: u64,
    pub start: u64,
    pub end: u64,
    pub graph: u64,
    pub node: u32,
    /// Only our own exports say so.
    pub state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Timed,
    Untimed,
    Unfinished,
}

impl State {
    pub fn named(name: &str) -> Self {
        match name {
            "untimed" => Self::Untimed,
            "unfinished" => Self::Unfinished,
            _ => Self::Timed,
        }
    }
}

impl<'a> Sink<'a> {
    /// Temporary files go in `folder`.
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            catalogue: Catalogue::default(),
            events: Events::new(folder),
            producer: "rocprofv3",
            host: String::new(),
            end: 0,
            sources: BTreeSet::new(),
            left_out: BTreeMap::new(),
            notes: BTreeSet::new(),
            backwards: 0,
            numbered_calls: 0,
            numbered_dispatches: 0,
        }
    }

    /// Counts things that the file holds and the model does not. `what` is a plural noun.
    pub fn leave_out(&mut self, what: &str, count: u64) {
        if count > 0 {
            let room = self.left_out.len() < MAX_SUBJECTS || self.left_out.contains_key(what);
            let what = if room { what } else { "other items" };
            let total = self.left_out.entry(what.into()).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn leave_out_kind(&mut self, kind: &str, count: u64) {
        self.leave_out(&format!("records of kind {}", quoted(kind)), count);
    }

    pub fn note(&mut self, text: impl Into<String>) {
        if self.notes.len() < MAX_SUBJECTS {
            self.notes.insert(text.into());
        }
    }

    /// A call, or a span with its `text`, of one of our domains.
    pub fn host(
        &mut self,
        common: Common,
        (api, operation): (&str, &str),
        text: &str,
        arguments: &Arguments,
    ) -> Result<(), Problem> {
        check_text(text)?;
        let span = kinds::span(api, operation);
        let name = span.map_or(operation, |(name, _)| name);
        let function = self.catalogue.function(api, name, &arguments.parameters)?;
        self.leave_out(LONG_ARGUMENTS, arguments.left_out);
        self.note_times(&common);
        self.numbered_calls += u64::from(common.correlation == 0);
        let call = Call {
            stack: 0,
            process: common.process,
            tid: common.tid,
            function,
            correlation: match common.correlation {
                0 => self.numbered_calls,
                given => given,
            },
            ancestor: if common.ancestor == common.correlation {
                0
            } else {
                common.ancestor
            },
            start: common.start,
            end: common.end.max(common.start),
            unfinished: common.state == State::Unfinished,
        };
        let span = span.map(|(_, shape)| (shape, text));
        (self.events.host(&call, span, &arguments.values)).map_err(Problem::Scratch)
    }

    /// A mark or range of which the file gives only the text.
    pub fn marker(&mut self, common: Common, text: &str) -> Result<(), Problem> {
        let operation = match common.start == common.end {
            true => kinds::MARK,
            false => kinds::PROCESS_RANGE,
        };
        self.host(
            common,
            (domain::MARKER, operation),
            text,
            &Arguments::default(),
        )
    }

    /// The text of a span that comes earlier or later.
    pub fn text(
        &mut self,
        process: ProcessKey,
        correlation: u64,
        text: &str,
    ) -> Result<(), Problem> {
        check_text(text)?;
        (self.events.text(process, correlation, text)).map_err(Problem::Scratch)
    }

    /// Its kernel is an index from the catalogue. Its origin and timing come from `common`, except for
    /// the time of its submission, if it has one.
    pub fn dispatch(&mut self, common: Common, mut dispatch: Dispatch) -> Result<(), Problem> {
        let submitted = dispatch.origin.submitted;
        (dispatch.origin, dispatch.timing) = self.work(&common, "kernel")?;
        if (1..common.start).contains(&submitted) {
            dispatch.origin.submitted = submitted;
            let process = self.catalogue.process_mut(common.process);
            process.start = process.start.min(submitted);
        }
        self.catalogue.note_dispatch(dispatch.kernel);
        if dispatch.id == 0 {
            self.numbered_dispatches += 1;
            dispatch.id = self.numbered_dispatches;
        }
        self.events.dispatch(&dispatch).map_err(Problem::Scratch)
    }

    pub fn copy(&mut self, common: Common, mut copy: MemoryCopy) -> Result<(), Problem> {
        (copy.origin, copy.timing) = self.work(&common, "memory-copy")?;
        self.events.copy(&copy).map_err(Problem::Scratch)
    }

    pub fn allocation(
        &mut self,
        common: Common,
        mut allocation: Allocation,
    ) -> Result<(), Problem> {
        let source = match allocation.operation >= MemoryOperation::ScratchAllocate {
            true => "scratch-memory",
            false => "memory-allocation",
        };
        allocation.origin = self.work(&common, source)?.0;
        allocation.end = common.end.max(common.start);
        self.events
            .allocation(&allocation)
            .map_err(Problem::Scratch)
    }

    fn work(&mut self, common: &Common, source: &str) -> Result<(Origin, Timing), Problem> {
        if !self.sources.contains(source) {
            self.sources.insert(source.into());
        }
        self.note_times(common);
        let &Common { start, end, .. } = common;
        let origin = Origin {
            process: common.process,
            tid: common.tid,
            correlation: common.correlation,
            stream: self.catalogue.handle(common.stream)?,
            submitted: start,
            graph: self.catalogue.handle(common.graph)?,
            node: common.node,
            ..Origin::default()
        };
        let timing = match common.state {
            State::Timed if start <= end => Timing::Timed { start, end },
            State::Timed | State::Untimed => Timing::Untimed,
            State::Unfinished => Timing::Unfinished,
        };
        Ok((origin, timing))
    }

    fn note_times(&mut self, common: &Common) {
        let process = self.catalogue.process_mut(common.process);
        process.start = process.start.min(common.start);
        self.end = self.end.max(common.start).max(common.end);
        self.backwards += u64::from(common.end < common.start);
    }

    /// The whole trace, in a file without a name.
    pub fn finish(mut self) -> Result<File, Problem> {
        self.catalogue.charge(&[&self.host])?;
        self.write().map_err(Problem::Scratch)
    }

    fn write(mut self) -> io::Result<File> {
        let mut writer = Writer::new(tempfile::tempfile_in(self.folder)?);
        writer.write(&Record::Recording(self.recording()))?;
        for text in self.all_notes() {
            writer.write(&Record::Note(Note {
                process: None,
                text,
            }))?;
        }
        let (mut definitions, kernel_ids) = self.catalogue.finish();
        definitions.try_for_each(|record| writer.write(&record))?;
        self.events.finish(|mut record| {
            if let Record::Dispatch(dispatch) = &mut record {
                dispatch.kernel = kernel_ids[dispatch.kernel.0 as usize];
            }
            writer.write(&record)
        })?;
        writer.write(&Record::End(End { time: self.end }))?;
        writer.finish()
    }

    fn recording(&mut self) -> Recording {
        self.sources
            .extend(self.catalogue.domains().map(str::to_owned));
        let processes = &mut self.catalogue.processes;
        let starts = processes.iter().map(|process| process.start);
        let start = starts
            .filter(|&start| start != u64::MAX)
            .min()
            .unwrap_or(self.end);
        for process in processes
            .iter_mut()
            .filter(|process| process.start == u64::MAX)
        {
            process.start = start;
        }
        self.end = self.end.max(start);
        Recording {
            producer: self.producer.into(),
            host: if self.host.is_empty() {
                "unknown".into()
            } else {
                self.host.clone()
            },
            attached: false,
            sources: self
                .sources
                .iter()
                .map(|source| format!("{source}-trace"))
                .collect(),
            start,
            start_unix: 0,
        }
    }

    fn all_notes(&self) -> Vec<String> {
        let counts = self.left_out.iter();
        let mut notes =
            Vec::from_iter(counts.map(|(what, count)| format!("not imported: {what} ({count})")));
        if self.backwards > 0 {
            let count = self.backwards;
            notes.push(format!(
                "imported without a duration: records that end before they start ({count})"
            ));
        }
        notes.extend(self.notes.iter().cloned());
        notes
    }
}

fn check_text(text: &str) -> Result<(), Problem> {
    match text.len() > MAX_NAME_BYTES {
        true => Err(limits::exceeded(format!(
            "a marker of more than {} KiB",
            MAX_NAME_BYTES >> 10
        ))),
        false => Ok(()),
    }
}
