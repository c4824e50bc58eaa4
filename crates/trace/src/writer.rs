//! Appends records to a trace.

use std::io::{self, Write};

use zerocopy::IntoBytes;

use crate::chunk::{self, Header, kind};
use crate::columns::Encoder;
use crate::model::Record;
use crate::{lines, rows};

/// Events in a full chunk: enough to spread zstd's set-up, few enough to stay in the CPU's cache.
const CHUNK_EVENTS: usize = 1 << 15;
/// The size at which a chunk of lines is full. No line is so short that this passes the limit on
/// a chunk's records.
const CHUNK_LINE_BYTES: usize = 1 << 19;
const MAX_LINE_BYTES: usize = 8 << 20;
const ZSTD_LEVEL: i32 = 1;

/// Writes a trace. It buffers whole chunks, so `W` needs no buffer of its own.
///
/// Events of one kind keep their order, and so do all other records among themselves. A record that
/// is no event reaches the file before every event that was written after it.
///
/// Once `W` has failed nothing more is sent to it, so what it holds is a trace that was cut short.
/// Dropping a writer discards what it has buffered: end with [`Writer::finish`].
pub struct Writer<W: Write> {
    output: Output<W>,
    calls: Encoder<{ rows::CALL_COLUMNS }>,
    dispatches: Encoder<{ rows::DISPATCH_COLUMNS }>,
    copies: Encoder<{ rows::COPY_COLUMNS }>,
}

impl<W: Write> Writer<W> {
    pub fn new(sink: W) -> Self {
        let mut unsent = chunk::SIGNATURE.to_vec();
        unsent.extend_from_slice(&chunk::FILE_VERSION.to_le_bytes());
        Self {
            output: Output {
                sink,
                unsent,
                failure: None,
                lines: Vec::new(),
                line_count: 0,
                payload: Vec::new(),
                compressor: None,
            },
            calls: Encoder::new(),
            dispatches: Encoder::new(),
            copies: Encoder::new(),
        }
    }

    /// Adds a record. One of more than 8 MiB is refused as [`io::ErrorKind::InvalidInput`], which
    /// leaves the writer usable.
    #[inline]
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let output = &mut self.output;
        match record {
            Record::Call(call) => output.add(kind::CALLS, &mut self.calls, rows::from_call(call)),
            Record::Dispatch(dispatch) => output.add(
                kind::DISPATCHES,
                &mut self.dispatches,
                rows::from_dispatch(dispatch),
            ),
            Record::Copy(copy) => output.add(kind::COPIES, &mut self.copies, rows::from_copy(copy)),
            Record::End(_) => {
                self.end_chunks()?;
                self.output.add_line(record)
            }
            _ => output.add_line(record),
        }
    }

    /// Ends the open chunks, so that all that was written can be read even if this process dies.
    /// With nothing new it adds nothing to the file.
    pub fn flush(&mut self) -> io::Result<()> {
        self.end_chunks()?;
        self.output.send()?;
        self.output.sink.flush()
    }

    /// Flushes, and returns the sink. The caller writes [`Record::End`] first.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.output.sink)
    }

    fn end_chunks(&mut self) -> io::Result<()> {
        self.output.end_lines()?;
        self.output.end_table(kind::CALLS, &mut self.calls)?;
        self.output
            .end_table(kind::DISPATCHES, &mut self.dispatches)?;
        self.output.end_table(kind::COPIES, &mut self.copies)
    }
}

/// The sink, with the lines that must reach it before any more events do.
struct Output<W> {
    sink: W,
    unsent: Vec<u8>,
    failure: Option<(io::ErrorKind, String)>,
    lines: Vec<u8>,
    line_count: usize,
    payload: Vec<u8>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
}

impl<W: Write> Output<W> {
    #[inline]
    fn add<const N: usize>(
        &mut self,
        kind: u16,
        table: &mut Encoder<N>,
        row: [u64; N],
    ) -> io::Result<()> {
        table.push(row);
        if table.rows() < CHUNK_EVENTS {
            return Ok(());
        }
        self.end_table(kind, table)
    }

    #[inline(never)]
    fn add_line(&mut self, record: &Record) -> io::Result<()> {
        let mut line = Vec::new();
        lines::encode(record, &mut line)?;
        if line.len() > MAX_LINE_BYTES {
            let limit = MAX_LINE_BYTES >> 20;
            let problem = format!(
                "a record of {} bytes is over the limit of {limit} MiB",
                line.len()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        self.lines.append(&mut line);
        self.line_count += 1;
        if self.lines.len() < CHUNK_LINE_BYTES {
            return Ok(());
        }
        self.end_lines()
    }

    fn end_lines(&mut self) -> io::Result<()> {
        let records = std::mem::take(&mut self.line_count);
        let lines = std::mem::take(&mut self.lines);
        self.send_chunk(kind::LINES, records, &lines)
    }

    #[inline(never)]
    fn end_table<const N: usize>(&mut self, kind: u16, table: &mut Encoder<N>) -> io::Result<()> {
        let records = table.rows();
        let mut payload = std::mem::take(&mut self.payload);
        payload.clear();
        table.drain_into(&mut payload);
        self.end_lines()?;
        self.send_chunk(kind, records, &payload)?;
        self.payload = payload;
        Ok(())
    }

    fn send_chunk(&mut self, kind: u16, records: usize, payload: &[u8]) -> io::Result<()> {
        if records == 0 {
            return Ok(());
        }
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            none => none.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
        };
        let stored = compressor.compress(payload)?;
        let header = Header::new(kind, records, payload.len(), &stored);
        self.unsent.extend_from_slice(header.as_bytes());
        self.unsent.extend_from_slice(&stored);
        self.send()
    }

    fn send(&mut self) -> io::Result<()> {
        let result = match &self.failure {
            Some((kind, message)) => Err(io::Error::new(*kind, message.as_str())),
            None => self.sink.write_all(&self.unsent),
        };
        self.unsent.clear();
        result.inspect_err(|error| self.failure = Some((error.kind(), error.to_string())))
    }
}
