//! A window's content at one moment, and the trace that it makes.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use wavetap_recorder::Sink;
use wavetap_trace::{End, Note, Reader, Record, Recording};

use super::window::Segment;
use crate::{Error, Existing, Place, TraceFile};

/// It can be written on another thread while the recording goes on.
pub struct Snapshot {
    pub(super) times: Range<u64>,
    pub(super) definitions: Vec<Arc<Record>>,
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) issued: u64,
    pub(super) is_crowded: bool,
    /// What was running.
    pub unfinished: Vec<Record>,
    pub notes: Vec<String>,
}

impl Snapshot {
    /// Writes `<prefix>-snapshot-<number>.wavetap`, replaces nothing, and gives the file's path.
    pub fn save(&self, place: &Place, number: u64) -> Result<PathBuf, Error> {
        let prefix = format!("{}-snapshot-{number}", place.prefix);
        let mut file = TraceFile::claim(&place.folder, &prefix, Existing::Keep)?;
        file.begin();
        let failure = self.write_to(&mut file).err();
        Ok(file.close(failure)?.0.place.path())
    }

    pub fn write_to(&self, sink: &mut impl Sink) -> io::Result<()> {
        for record in &self.definitions {
            match &**record {
                Record::Recording(whole) => sink.write(&Record::Recording(self.part_of(whole)))?,
                record => sink.write(record)?,
            }
        }
        let mut left_out = self.issued;
        for segment in &self.segments {
            for record in Reader::new(&segment.bytes[..], "").map_err(io::Error::other)? {
                let record = record.map_err(io::Error::other)?;
                let end = record.event().and_then(|event| event.end);
                if end.is_none_or(|end| end >= self.times.start) {
                    left_out = left_out.saturating_sub(match &record {
                        Record::Loss(loss) => loss.count,
                        _ => 1,
                    });
                    sink.write(&record)?;
                }
            }
        }
        (self.unfinished.iter()).try_for_each(|record| sink.write(record))?;

        let earlier = (left_out > 0).then(|| {
            let text = format!("this is the end of a longer recording: {left_out} earlier events are left out");
            match self.is_crowded {
                true => text + "\nhelp: the window did not fit its memory; record fewer sources, or raise --keep-at-most",
                false => text,
            }
        });
        for text in self.notes.iter().cloned().chain(earlier) {
            sink.write(&Record::Note(Note {
                process: None,
                text,
            }))?;
        }
        let time = self.times.end;
        sink.write(&Record::End(End { time }))
    }

    fn part_of(&self, whole: &Recording) -> Recording {
        let (mut part, shift) = (whole.clone(), self.times.start.saturating_sub(whole.start));
        if shift > 0 {
            part.start += shift;
            part.start_unix += shift;
            part.sources.push(Recording::WINDOW.into());
        }
        part
    }
}
