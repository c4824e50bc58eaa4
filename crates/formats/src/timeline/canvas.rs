//! What a timeline is drawn on.

use std::io;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Track(pub u64);

pub enum TrackKind<'a> {
    Process {
        pid: u32,
        command: &'a [String],
        label: Option<&'a str>,
    },
    Thread {
        process: Track,
        pid: u32,
        tid: u32,
        name: &'a str,
    },
    Slices {
        process: Track,
        name: &'a str,
    },
    Counter {
        process: Track,
        name: &'a str,
    },
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    Text(&'a str),
}

pub const CALL_NUMBERS: [&str; 9] = [
    "begin_ns",
    "end_ns",
    "delta_ns",
    "kind",
    "tid",
    "corr_id",
    "operation",
    "ancestor_id",
    "stream_ID",
];

/// The beginning of a slice.
pub struct Begin<'a> {
    pub track: Track,
    pub time: u64,
    pub end: u64,
    pub category: &'a str,
    pub name: &'a str,
    /// The arrows that start at it.
    pub arrows_out: Range<u64>,
    /// The arrow that ends at it, or 0.
    pub arrow_in: u64,
}

pub trait Canvas {
    fn track(&mut self, kind: TrackKind) -> io::Result<Track>;
    /// Annotates the next slice that begins.
    fn annotate(&mut self, name: &str, value: Value);
    /// The same for the numbers of a call, in the order of [`CALL_NUMBERS`]. The last may be missing.
    fn annotate_call(&mut self, numbers: &[u64]) {
        for (name, &number) in CALL_NUMBERS.iter().zip(numbers) {
            self.annotate(name, Value::Number(number));
        }
    }
    fn begin(&mut self, slice: Begin) -> io::Result<()>;
    /// Ends whichever slice is innermost on the track at that time.
    fn end(&mut self, track: Track, time: u64) -> io::Result<()>;
    /// Sets a counter, in bytes.
    fn count(&mut self, track: Track, time: u64, value: u64) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

impl dyn Canvas {
    pub fn number(&mut self, name: &str, value: impl Into<u64>) -> &mut Self {
        self.annotate(name, Value::Number(value.into()));
        self
    }

    /// For a number of which 0 means none.
    pub fn nonzero(&mut self, name: &str, value: impl Into<u64>) -> &mut Self {
        match value.into() {
            0 => self,
            value => self.number(name, value),
        }
    }

    pub fn text(&mut self, name: &str, value: &str) -> &mut Self {
        self.annotate(name, Value::Text(value));
        self
    }

    /// The measured times.
    pub fn times(&mut self, start: u64, end: u64) -> &mut Self {
        self.number("begin_ns", start)
            .number("end_ns", end)
            .number("delta_ns", end.saturating_sub(start))
    }
}
