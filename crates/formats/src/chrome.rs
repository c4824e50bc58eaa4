//! Chrome's trace JSON, with the same tracks, annotations and arrows as the Perfetto file.

use std::collections::BTreeSet;
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::json::Text;
use crate::timeline::canvas::{Begin, Canvas, Track, TrackKind, Value};
use crate::view::View;
use crate::{ExportError, ExportOptions, Source, timeline};

/// Linux has no pid or thread id this high, so ids from here on can be made up.
const MADE_UP: u64 = 1 << 22;

/// Writes `<prefix>_chrome.json` in `folder`, and returns its path.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<PathBuf, ExportError> {
    let path = folder.join(format!("{prefix}_chrome.json"));
    timeline::write(&View::new(source, options), folder, path, Events::new)
}

struct Events {
    file: BufWriter<File>,
    /// What goes before the next event.
    separator: &'static str,
    /// Each track's pid and thread id, and a counter's name.
    tracks: Vec<(u64, u64, String)>,
    pids: BTreeSet<u32>,
    /// For the next slice, each after a comma.
    annotations: String,
}

/// Nanoseconds, shown as microseconds without loss.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Events {
    fn new(file: File) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 18, file);
        write!(file, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self {
            file,
            separator: "\n",
            tracks: Vec::new(),
            pids: BTreeSet::new(),
            annotations: String::new(),
        })
    }

    fn put(&mut self, phase: char, track: Track, fields: fmt::Arguments) -> io::Result<()> {
        let (pid, tid, _) = &self.tracks[track.0 as usize];
        let separator = std::mem::replace(&mut self.separator, ",\n");
        write!(
            self.file,
            r#"{separator}{{"ph":"{phase}","pid":{pid},"tid":{tid},{fields}}}"#
        )
    }

    fn describe(&mut self, track: Track, subject: &str, key: &str, text: &str) -> io::Result<()> {
        self.put(
            'M',
            track,
            format_args!(r#""name":"{subject}","args":{{"{key}":{}}}"#, Text(text)),
        )
    }
}

impl Canvas for Events {
    fn track(&mut self, kind: TrackKind) -> io::Result<Track> {
        let track = Track(self.tracks.len() as u64);
        let made_up = MADE_UP + track.0;
        let pid_of = |process: Track| self.tracks[process.0 as usize].0;
        match kind {
            TrackKind::Process {
                pid,
                command,
                label,
            } => {
                let pid = if self.pids.insert(pid) {
                    pid.into()
                } else {
                    made_up
                };
                self.tracks.push((pid, pid, String::new()));
                self.describe(
                    track,
                    "process_name",
                    "name",
                    command.first().map_or("", |name| name),
                )?;
                label.map_or(Ok(()), |label| {
                    self.describe(track, "process_labels", "labels", label)
                })?;
            }
            TrackKind::Thread {
                process, tid, name, ..
            } => {
                self.tracks
                    .push((pid_of(process), tid.into(), String::new()));
                self.describe(track, "thread_name", "name", name)?;
            }
            TrackKind::Slices { process, name } => {
                self.tracks.push((pid_of(process), made_up, String::new()));
                self.describe(track, "thread_name", "name", name)?;
            }
            TrackKind::Counter { process, name } => {
                self.tracks
                    .push((pid_of(process), pid_of(process), Text(name).to_string()));
            }
        }
        Ok(track)
    }

    fn annotate(&mut self, name: &str, value: Value) {
        // Writing to a string does not fail.
        let _ = match value {
            Value::Number(number) => write!(self.annotations, ",{}:{number}", Text(name)),
            Value::Text(text) => write!(self.annotations, ",{}:{}", Text(name), Text(text)),
        };
    }

    fn begin(&mut self, slice: Begin) -> io::Result<()> {
        let (time, duration) = (Micros(slice.time), Micros(slice.end - slice.time));
        let (name, category) = (Text(slice.name), slice.category);
        let annotations = std::mem::take(&mut self.annotations);
        let args = annotations.get(1..).unwrap_or("");
        self.put(
            'X',
            slice.track,
            format_args!(
                r#""ts":{time},"dur":{duration},"cat":"{category}","name":{name},"args":{{{args}}}"#
            ),
        )?;
        let incoming = (slice.arrow_in != 0).then_some(('f', slice.arrow_in));
        for (phase, id) in slice.arrows_out.map(|id| ('s', id)).chain(incoming) {
            self.put(
                phase,
                slice.track,
                format_args!(r#""ts":{time},"cat":"submit","name":"submit","id":{id},"bp":"e""#),
            )?;
        }
        Ok(())
    }

    /// A slice's one event holds its duration.
    fn end(&mut self, _: Track, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn count(&mut self, track: Track, time: u64, value: u64) -> io::Result<()> {
        let (name, time) = (self.tracks[track.0 as usize].2.clone(), Micros(time));
        self.put(
            'C',
            track,
            format_args!(r#""ts":{time},"name":{name},"args":{{"bytes":{value}}}"#),
        )
    }

    fn finish(&mut self) -> io::Result<()> {
        self.file.write_all(b"\n]}\n")?;
        self.file.flush()
    }
}
