//! Appends records to a trace.

use std::io::{self, Write};

use zerocopy::IntoBytes;

use crate::chunk::{self, Header, kind};
use crate::columns::{Encoder, RUN_ROWS};
use crate::extras::{Extras, MAX_NAME_BYTES, MAX_VALUES};
use crate::model::{Call, Record};
use crate::{lines, rows};

/// Events in a full chunk: enough to spread zstd's set-up, few enough to stay in the CPU's cache.
const CHUNK_EVENTS: usize = 1 << 15;
/// The size at which a chunk of lines is full. No line is so short that this passes the limit on
/// a chunk's records.
const CHUNK_LINE_BYTES: usize = 1 << 19;
/// The size of values and names at which a chunk of events is full.
const CHUNK_EXTRA_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 8 << 20;
const ZSTD_LEVEL: i32 = 1;

/// Writes a trace. It buffers whole chunks, so `W` needs no buffer of its own.
///
/// Events of one kind (calls are one, with values or without) keep their order,
/// and so do all other records among themselves. A record that
/// is no event reaches the file before every event that was written after it.
///
/// Once `W` has failed nothing more is sent to it, so what it holds is a trace that was cut short.
/// Dropping a writer discards what it has buffered: end with [`Writer::finish`].
pub struct Writer<W: Write> {
    output: Output<W>,
    calls: Table<{ rows::CALL_COLUMNS }>,
    spans: Table<{ rows::SPAN_COLUMNS }>,
    allocations: Table<{ rows::ALLOCATION_COLUMNS }>,
    dispatches: Table<{ rows::DISPATCH_COLUMNS }>,
    copies: Table<{ rows::COPY_COLUMNS }>,
}

/// The open chunk of one kind of event.
struct Table<const N: usize> {
    kind: u16,
    columns: Encoder<N>,
    extras: Extras,
}

impl<const N: usize> Table<N> {
    fn new(kind: u16) -> Self {
        Self {
            kind,
            columns: Encoder::new(),
            extras: Extras::default(),
        }
    }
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
            calls: Table::new(kind::CALLS),
            spans: Table::new(kind::SPANS),
            allocations: Table::new(kind::ALLOCATIONS),
            dispatches: Table::new(kind::DISPATCHES),
            copies: Table::new(kind::COPIES),
        }
    }

    /// Adds a record. One of more than 8 MiB, [`MAX_VALUES`] or [`MAX_NAME_BYTES`] is refused as
    /// [`io::ErrorKind::InvalidInput`], which leaves the writer usable.
    #[inline]
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let output = &mut self.output;
        match record {
            Record::Call(call) => output.add(&mut self.calls, rows::from_call(call, None)),
            Record::CallWithValues(call, values) => {
                within(values.len(), MAX_VALUES, "values")?;
                self.calls.extras.push_values(values);
                output.add(&mut self.calls, rows::from_call(call, Some(values)))
            }
            Record::Span(span) => {
                within(span.values.len(), MAX_VALUES, "values")?;
                within(span.name.len(), MAX_NAME_BYTES, "bytes in its name")?;
                self.spans.extras.push_values(&span.values);
                let name = self.spans.extras.intern(&span.name);
                output.add(&mut self.spans, rows::from_span(span, name))
            }
            Record::Allocation(allocation) => {
                output.add(&mut self.allocations, rows::from_allocation(allocation))
            }
            Record::Dispatch(dispatch) => {
                output.add(&mut self.dispatches, rows::from_dispatch(dispatch))
            }
            Record::Copy(copy) => output.add(&mut self.copies, rows::from_copy(copy)),
            Record::End(_) => {
                self.end_chunks()?;
                self.output.add_line(record)
            }
            _ => output.add_line(record),
        }
    }

    /// Adds each as a [`Record::Call`], faster than [`Writer::write`] would.
    pub fn write_calls(&mut self, mut calls: &[Call]) -> io::Result<()> {
        let mut run = [[0; rows::CALL_COLUMNS]; RUN_ROWS];
        while !calls.is_empty() {
            let room = CHUNK_EVENTS - self.calls.columns.rows();
            let count = calls.len().min(room).min(RUN_ROWS);
            for (row, call) in run.iter_mut().zip(&calls[..count]) {
                *row = rows::from_call(call, None);
            }
            self.calls.columns.extend(&run[..count]);
            calls = &calls[count..];
            if count == room {
                self.output.end_table(&mut self.calls)?;
            }
        }
        Ok(())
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
        self.output.end_table(&mut self.calls)?;
        self.output.end_table(&mut self.spans)?;
        self.output.end_table(&mut self.allocations)?;
        self.output.end_table(&mut self.dispatches)?;
        self.output.end_table(&mut self.copies)
    }
}

fn within(size: usize, limit: usize, unit: &str) -> io::Result<()> {
    if size <= limit {
        return Ok(());
    }
    let problem = format!("a record with {size} {unit} is over the limit of {limit}");
    Err(io::Error::new(io::ErrorKind::InvalidInput, problem))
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
    fn add<const N: usize>(&mut self, table: &mut Table<N>, row: [u64; N]) -> io::Result<()> {
        table.columns.push(row);
        if table.columns.rows() < CHUNK_EVENTS && table.extras.bytes() < CHUNK_EXTRA_BYTES {
            return Ok(());
        }
        self.end_table(table)
    }

    #[inline(never)]
    fn add_line(&mut self, record: &Record) -> io::Result<()> {
        let mut line = Vec::new();
        lines::encode(record, &mut line)?;
        within(line.len(), MAX_LINE_BYTES, "bytes")?;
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
    fn end_table<const N: usize>(&mut self, table: &mut Table<N>) -> io::Result<()> {
        let records = table.columns.rows();
        let mut payload = std::mem::take(&mut self.payload);
        payload.clear();
        table.columns.drain_into(&mut payload);
        table.extras.drain_into(&mut payload);
        self.end_lines()?;
        self.send_chunk(table.kind, records, &payload)?;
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
