//! The latest records of a recording, compressed in memory.
//!
//! Events are kept in the order of their arrival, in segments that are each a small trace. An event
//! arrives only after it has ended. So a segment that was sealed before some time has no event that
//! ended after it, and the later segments have all of those.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use wavetap_trace::{ProcessKey, Record, Writer};

use super::definitions::Kept;
use super::snapshot::Snapshot;

const SEGMENT_RECORDS: u32 = 1 << 16;
/// What a segment costs besides its content.
const SEGMENT_BYTES: usize = 128;

pub(super) struct Segment {
    pub sealed: u64,
    pub bytes: Box<[u8]>,
}

/// It ends at the latest event and not at the present, so a program that hangs, or spends a minute
/// dumping core, keeps what it did last.
pub struct Window {
    length: u64,
    room: usize,
    open: Writer<Vec<u8>>,
    open_records: u32,
    segments: VecDeque<Arc<Segment>>,
    bytes: usize,
    /// Events that ended before this time may be gone.
    whole_from: u64,
    /// The same, counting only those that went for lack of room.
    crowded_until: u64,
    latest: u64,
    /// All the events so far, and those that were reported as lost.
    issued: u64,
    pub(super) definitions: Kept,
}

impl Window {
    /// It holds `length` nanoseconds, or as much as fits in `room` bytes.
    pub fn new(length: u64, room: usize) -> Self {
        Self {
            length,
            room,
            open: Writer::new(Vec::new()),
            open_records: 0,
            segments: VecDeque::new(),
            bytes: 0,
            whole_from: 0,
            crowded_until: 0,
            latest: 0,
            issued: 0,
            definitions: Kept::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        match (record.event(), record) {
            (Some(event), _) => {
                self.issued = self.issued.saturating_add(1);
                self.latest = self.latest.max(event.end.unwrap_or(0));
                self.definitions.see_thread(event.process, event.tid);
            }
            (None, Record::Loss(loss)) => self.issued = self.issued.saturating_add(loss.count),
            (None, _) => {
                self.definitions.add(record);
                return Ok(());
            }
        }
        self.open.write(record)?;
        self.open_records += 1;
        if self.open_records < SEGMENT_RECORDS {
            return Ok(());
        }
        self.seal(super::now())
    }

    pub fn process_ended(&mut self, process: ProcessKey) {
        self.definitions.end_process(process);
    }

    /// Lets go of what is too old, as seen from `anchor` if that is before the latest event.
    /// Call it about once a second.
    pub fn advance(&mut self, now: u64, anchor: u64) -> io::Result<()> {
        self.seal(now)?;
        let start = self.start(anchor.min(now));
        while (self.segments.front()).is_some_and(|oldest| oldest.sealed < start) {
            self.drop_oldest();
        }
        self.whole_from = start;
        self.definitions.sweep(start);
        Ok(())
    }

    /// All that it holds, from a whole length before `anchor` or the latest event. This copies no event.
    pub fn snapshot(&mut self, now: u64, anchor: u64) -> io::Result<Snapshot> {
        self.seal(now)?;
        let start = self.start(anchor.min(now));
        let segments = self.segments.iter().filter(|each| each.sealed >= start);
        Ok(Snapshot {
            times: start..now,
            definitions: self.definitions.records(),
            segments: segments.cloned().collect(),
            unfinished: Vec::new(),
            issued: self.issued,
            is_crowded: start > 0 && start == self.crowded_until,
            notes: Vec::from_iter(self.definitions.caveat()),
        })
    }

    /// What its events and definitions take, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes + self.definitions.bytes()
    }

    fn start(&self, anchor: u64) -> u64 {
        let wanted = self.latest.min(anchor).saturating_sub(self.length);
        wanted.max(self.whole_from)
    }

    #[inline(never)]
    fn seal(&mut self, now: u64) -> io::Result<()> {
        self.definitions.stamp(now);
        if std::mem::take(&mut self.open_records) == 0 {
            return Ok(());
        }
        let writer = std::mem::replace(&mut self.open, Writer::new(Vec::new()));
        let bytes = Box::<[u8]>::from(&writer.finish()?[..]);
        self.bytes += bytes.len() + SEGMENT_BYTES;
        (self.segments).push_back(Arc::new(Segment { sealed: now, bytes }));
        while self.bytes > self.room && self.segments.len() > 1 {
            self.drop_oldest();
            self.crowded_until = self.whole_from;
        }
        Ok(())
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.segments.pop_front() {
            self.bytes -= oldest.bytes.len() + SEGMENT_BYTES;
            self.whole_from = self.whole_from.max(oldest.sealed + 1);
        }
    }
}
