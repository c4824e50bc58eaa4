//! Why a trace cannot be read, or was read only in part.

use std::io;
use std::path::PathBuf;

use crate::chunk::FILE_VERSION;

const WHERE_FROM: &str = "name a .wavetap file, which `wavetap record` and `wavetap attach` write, \
    or a JSON, rocpd or CSV trace of rocprofv3";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot open {path:?}: there is no such file\nhelp: {WHERE_FROM}")]
    Missing { path: PathBuf },
    #[error(
        "cannot open {path:?}: permission denied\n\
         help: a trace belongs to the user who recorded it; have them give you read access"
    )]
    Forbidden { path: PathBuf },
    #[error("{path:?} is a folder, not a trace\nhelp: {WHERE_FROM}")]
    Folder { path: PathBuf },
    #[error(
        "{path:?} is empty\n\
         help: its recording ended before anything was written, or a copy of it failed"
    )]
    Empty { path: PathBuf },
    #[error("{path:?} is not a wavetap trace{}", foreign_advice(*.looks_like))]
    Foreign {
        path: PathBuf,
        looks_like: Option<&'static str>,
    },
    #[error(
        "{path:?} is compressed with {compressor}, so it cannot be read as a trace\n\
         help: if it holds a trace, decompress it first"
    )]
    Compressed {
        path: PathBuf,
        compressor: &'static str,
    },
    #[error(
        "{path:?} was a trace, but something changed it as if it were text\n\
         help: copy the original again, in binary mode"
    )]
    Converted { path: PathBuf },
    #[error(
        "{path:?} is in trace format {version}, and this wavetap reads format {FILE_VERSION}\n\
         help: open it with a newer wavetap"
    )]
    Version { path: PathBuf, version: u32 },
    #[error("cannot read {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

/// A reason why the records that were read are not all that was recorded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error(
        "the trace is damaged: skipped {bytes} bytes, the first at offset {offset}; \
         the records in them are missing"
    )]
    Damaged { offset: u64, bytes: u64 },
    #[error(
        "the trace is cut short: it was read up to its last whole chunk, which ends at offset \
         {offset}"
    )]
    Cut { offset: u64 },
    #[error(
        "the trace has no end record: its recording is still running or was killed, or the file \
         was cut short"
    )]
    NoEnd,
    #[error("skipped {records} record(s) of kinds that only a newer wavetap reads")]
    Unknown { records: u64 },
}

impl ReadError {
    /// Gives the common causes their own advice.
    pub fn from_io(path: PathBuf, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path },
            io::ErrorKind::PermissionDenied => Self::Forbidden { path },
            io::ErrorKind::IsADirectory => Self::Folder { path },
            _ => Self::Io { path, cause },
        }
    }

    /// Tells what a file without our signature is, from its first bytes.
    pub(crate) fn from_content(path: PathBuf, start: &[u8]) -> Self {
        const COMPRESSORS: &[(&[u8], &str)] = &[
            (b"\x1f\x8b", "gzip"),
            (b"\x28\xb5\x2f\xfd", "zstd"),
            (b"\xfd7zXZ\0", "xz"),
            (b"BZh", "bzip2"),
            (b"PK\x03\x04", "zip"),
        ];
        if let Some(compressor) = by_prefix(COMPRESSORS, start) {
            return Self::Compressed { path, compressor };
        }
        // Conversion changes the line ends after the name, or the byte before it.
        if start
            .windows(8)
            .take(6)
            .any(|bytes| matches!(bytes, b"WAVETAP\r" | b"WAVETAP\n"))
        {
            return Self::Converted { path };
        }
        let looks_like = appearance(start);
        Self::Foreign { path, looks_like }
    }
}

fn appearance(start: &[u8]) -> Option<&'static str> {
    const BINARY: &[(&[u8], &str)] = &[
        (b"SQLite format 3\0", "an SQLite database"),
        (b"\x7fELF", "a program or library"),
        (b"\xff\xfe", "UTF-16 text"),
    ];
    if let Some(name) = by_prefix(BINARY, start) {
        return Some(name);
    }
    if start
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
    {
        // Each packet of a Perfetto trace is field 1 of a protobuf message.
        return start.starts_with(b"\n").then_some("a Perfetto trace");
    }
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    Some(match text.lines().next() {
        Some(line) if line.starts_with(['{', '[']) => "JSON",
        Some(line) if line.matches([',', ';']).count() > 1 => "CSV",
        _ => "text",
    })
}

fn by_prefix(table: &[(&[u8], &'static str)], start: &[u8]) -> Option<&'static str> {
    let found = table.iter().find(|(prefix, _)| start.starts_with(prefix));
    found.map(|&(_, name)| name)
}

fn foreign_advice(looks_like: Option<&str>) -> String {
    let guess = looks_like.map(|kind| format!(": it looks like {kind}"));
    format!("{}\nhelp: {WHERE_FROM}", guess.unwrap_or_default())
}
