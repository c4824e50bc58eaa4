//! Imports of files that these tests and our exporters write, and of real ones where they are at hand.

mod csv_files;
mod fuzz;
mod json_files;
mod made;
mod rocpd_files;
mod round_trip;
mod samples;

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use wavetap_analysis::Summary;
use wavetap_formats::{OpenError, Trace};
use wavetap_trace::*;

#[derive(Debug)]
struct Imported {
    records: Vec<Record>,
    summary: Summary,
}

fn open(path: &Path) -> Result<Imported, OpenError> {
    let records: Vec<_> = Trace::open(path)?.records()?.collect::<Result<_, _>>()?;
    let mut summary = Summary::new();
    records.iter().for_each(|record| summary.add(record));
    Ok(Imported { records, summary })
}

/// From a file whose name says nothing.
fn try_import(content: impl AsRef<[u8]>) -> Result<Imported, OpenError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    open(file.path())
}

#[track_caller]
fn import(content: impl AsRef<[u8]>) -> Imported {
    try_import(content).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, cause: &str) {
    let message = try_import(content).expect_err(cause).to_string();
    assert!(message.contains(cause), "{cause:?} is not in {message:?}");
    assert!(message.contains("\nhelp: "), "{message:?} has no remedy");
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

impl Imported {
    fn notes(&self) -> Vec<&str> {
        self.summary
            .notes()
            .iter()
            .map(|note| &*note.text)
            .collect()
    }

    fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.records.iter().filter_map(|record| match record {
            Record::Dispatch(dispatch) => Some(dispatch),
            _ => None,
        })
    }

    /// Each event in words, sorted.
    fn events(&self) -> Vec<String> {
        let mut lines: Vec<_> = self
            .records
            .iter()
            .filter_map(|record| self.describe(record))
            .collect();
        lines.sort();
        lines
    }

    fn describe(&self, record: &Record) -> Option<String> {
        let known = self.summary.definitions();
        let pid = |key| known.process(key).unwrap().pid;
        let host = |call: &Call, values: &[u64]| {
            let Call {
                tid,
                correlation,
                start,
                end,
                ..
            } = call;
            let text = known.function(call.function).unwrap().render(values);
            format!(
                "{}/{tid} #{correlation} {start}-{end} {text}",
                pid(call.process)
            )
        };
        let work = |origin: &Origin, timing| {
            let times = match timing {
                Timing::Timed { start, end } => format!("{start}-{end}"),
                other => format!("{other:?}"),
            };
            format!(
                "{}/{} #{} {times}",
                pid(origin.process),
                origin.tid,
                origin.correlation
            )
        };
        Some(match record {
            Record::Call(call) => host(call, &[]),
            Record::CallWithValues(call, values) => host(call, values),
            Record::Span(span) => format!("{} {}", host(&span.call, &span.values), span.name),
            Record::Dispatch(it) => format!(
                "{} {} agent {} queue {} stream {} {:?} {:?}",
                work(&it.origin, it.timing),
                known.kernel_name(it.origin.process, it.kernel),
                it.agent.0,
                it.queue,
                it.origin.stream,
                it.grid,
                it.workgroup
            ),
            Record::Copy(it) => format!(
                "{} {:?} {}>{} {} bytes",
                work(&it.origin, it.timing),
                it.direction,
                it.source.0,
                it.destination.0,
                it.bytes
            ),
            Record::Allocation(it) => format!(
                "{} {:?} {:?} {} bytes at {:#x}",
                work(
                    &it.origin,
                    Timing::Timed {
                        start: it.origin.submitted,
                        end: it.end
                    }
                ),
                it.operation,
                it.agent.map(|agent| agent.0),
                it.bytes,
                it.address
            ),
            _ => return None,
        })
    }
}

#[test]
fn files_that_are_no_traces_say_what_they_are() {
    assert_refused("", "is empty");
    assert_refused("Dear reader,\n", "it is text");
    assert_refused(
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\0\0",
        "a program or library",
    );
    assert_refused(gzip([0; 100]), "compressed with gzip");
    assert_refused(r#"{"jobs": []}"#, r#"JSON that begins with "jobs""#);
    assert_refused(r#"[{"ph": "X"}]"#, "a JSON array");
    assert_refused(
        r#"{"traceEvents": [{"ph": "X", "ts": 1}]}"#,
        "a Chrome trace",
    );
    assert_refused("Name,Calls,TotalDurationNs\nf,1,2\n", "statistics");
    assert_refused("\nROCPROFV3 HIP_API SUMMARY:\n\n", "summary");
    assert_refused(made::AGENTS_CSV, "agent_info");
    assert_refused("Kernel_Name,Counter_Name,Counter_Value\n", "counter values");
    let endless = open(Path::new("/dev/zero")).unwrap_err().to_string();
    assert!(endless.contains("is not a wavetap trace"), "{endless}");
}

#[test]
fn a_pipe_is_read_like_a_file() {
    use std::os::fd::AsRawFd;
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&gzip(made::KERNELS_CSV)).unwrap();
    drop(writer);
    let piped = open(Path::new(&format!("/proc/self/fd/{}", reader.as_raw_fd()))).unwrap();
    assert_eq!(piped.records, import(made::KERNELS_CSV).records);
}
