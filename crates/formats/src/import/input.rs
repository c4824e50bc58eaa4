//! A file's bytes, unpacked and in UTF-8, and the format that they are in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use tempfile::NamedTempFile;
use wavetap_trace::{ReadError, Reader};

use super::error::{OpenError, Problem};
use super::limits;

const GZIP: &[u8] = b"\x1f\x8b";
const SQLITE: &[u8] = b"SQLite format 3\0";
const SNIFF_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Wavetap,
    Json,
    Sqlite,
    Text,
}

/// A file that can be read as often as needed.
pub struct Input<'a> {
    path: &'a Path,
    /// What a pipe gave.
    saved: Option<NamedTempFile>,
}

pub fn open_file(path: &Path) -> Result<File, ReadError> {
    File::open(path).map_err(|cause| ReadError::from_io(path.into(), cause))
}

impl<'a> Input<'a> {
    pub fn open(path: &'a Path) -> Result<Self, OpenError> {
        let file = open_file(path)?;
        let saved = match file.metadata() {
            Ok(found) if found.is_file() => None,
            _ => Some(save(file, path).map_err(Problem::of(path))?),
        };
        Ok(Self { path, saved })
    }

    pub fn path(&self) -> &Path {
        self.path
    }

    /// Where the bytes are.
    pub fn location(&self) -> &Path {
        self.saved.as_ref().map_or(self.path, NamedTempFile::path)
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.location().metadata()?.len())
    }

    pub fn into_copy(self) -> Option<File> {
        self.saved.map(NamedTempFile::into_file)
    }

    pub fn format(&self) -> Result<Format, Problem> {
        let start = head(&mut File::open(self.location())?)?;
        let format = match start.starts_with(GZIP) {
            true => text_format(&head(&mut self.text()?)?).ok_or(ReadError::Compressed {
                path: self.path.into(),
                compressor: "gzip",
            })?,
            false => plain_format(&start, self.path)?,
        };
        match format != Format::Wavetap && self.size()? > limits::FILE_BYTES {
            true => Err(limits::too_large()),
            false => Ok(format),
        }
    }

    /// The content from its start, without a byte order mark. Invalid UTF-8 passes unchanged.
    pub fn text(&self) -> io::Result<impl BufRead + use<>> {
        let mut file = BufReader::new(File::open(self.location())?);
        let bytes: Box<dyn Read> = match file.fill_buf()?.starts_with(GZIP) {
            true => Box::new(Unpacked {
                decoder: MultiGzDecoder::new(file.take(u64::MAX)),
                given: 0,
            }),
            false => Box::new(file),
        };
        Ok(BufReader::with_capacity(64 << 10, decoded(bytes)?))
    }
}

fn head(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(SNIFF_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn decoded<R: Read>(mut bytes: R) -> io::Result<impl Read + use<R>> {
    let start = head(&mut bytes)?;
    let unmarked = match start[..] {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => None,
    };
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(unmarked)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(io::Cursor::new(start).chain(bytes)))
}

fn plain_format(start: &[u8], path: &Path) -> Result<Format, Problem> {
    let Err(refusal) = Reader::new(start, path) else {
        return Ok(Format::Wavetap);
    };
    if start.starts_with(SQLITE) {
        return Ok(Format::Sqlite);
    }
    match refusal {
        ReadError::Foreign { .. } => text_format(&head(&mut decoded(start)?)?),
        _ => None,
    }
    .ok_or(refusal.into())
}

fn text_format(start: &[u8]) -> Option<Format> {
    // A name may hold a control character, but a file of text does not begin with one.
    let text = start.trim_ascii_start();
    let line = text.split(|byte| b"\r\n".contains(byte)).next()?;
    let binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if start.contains(&0) && line.len() < 32 || line.iter().take(32).any(binary) {
        return None;
    }
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    Some(match (marks.next(), marks.next()) {
        (Some(b'{'), _) | (Some(b'['), Some(b'{' | b']')) => Format::Json,
        _ => Format::Text,
    })
}

/// Copies a pipe to a temporary file, unless its start already shows that it holds no trace.
fn save(mut pipe: File, path: &Path) -> Result<NamedTempFile, Problem> {
    let mut piece = head(&mut pipe)?;
    if !piece.starts_with(GZIP) {
        plain_format(&piece, path)?;
    }
    let mut saved = NamedTempFile::new().map_err(Problem::Scratch)?;
    let mut total = 0;
    while !piece.is_empty() {
        total += piece.len() as u64;
        if total > limits::FILE_BYTES {
            return Err(limits::too_large());
        }
        saved.write_all(&piece).map_err(Problem::Scratch)?;
        piece.clear();
        (&mut pipe).take(1 << 20).read_to_end(&mut piece)?;
    }
    Ok(saved)
}

struct Unpacked {
    /// The `Take` only counts.
    decoder: MultiGzDecoder<io::Take<BufReader<File>>>,
    given: u64,
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|cause| {
            let cause = match cause.kind() {
                _ if cause.raw_os_error().is_some() => return cause,
                io::ErrorKind::UnexpectedEof => "its gzip data is cut short".into(),
                _ => format!("its gzip data is damaged ({cause})"),
            };
            io::Error::other(Problem::invalid(cause, "copy or download the file again"))
        })?;
        self.given += count as u64;
        let taken = u64::MAX - self.decoder.get_ref().limit();
        let problem = if self.given > limits::FILE_BYTES {
            limits::too_large()
        } else if self.given > limits::expanded(taken) {
            let times = limits::EXPANSION;
            limits::exceeded(format!("data that unpacks to over {times} times its size"))
        } else {
            return Ok(count);
        };
        Err(io::Error::other(problem))
    }
}
