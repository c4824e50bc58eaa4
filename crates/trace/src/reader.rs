//! Streams the records of a trace, and steps over what is damaged or unknown.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::vec;

use crate::chunk::{self, Header, kind};
use crate::error::{ReadError, Warning};
use crate::extras::{self, Values};
use crate::model::{Call, Record};
use crate::table::Table;
use crate::{lines, rows};

/// How much of a foreign file is looked at, to say what it is.
const SNIFF_BYTES: usize = 256;

/// An iterator over a trace's records, which holds one chunk at a time.
///
/// Only a failure to read the file is an error, and ends the iteration. A cut or damaged trace
/// gives what can be read, and [`Reader::warnings`] then says what could not.
pub struct Reader<R = File> {
    input: BufReader<R>,
    path: PathBuf,
    /// The bytes taken from `input` so far.
    offset: u64,
    pending: Pending,
    stopped: bool,
    saw_end: bool,
    cut_at: Option<u64>,
    first_damage: Option<u64>,
    damaged_bytes: u64,
    unknown_records: u64,
    chunk_offset: u64,
    wanted: Box<dyn Fn(Holds, u64) -> bool + Send>,
    skip: Option<Skip<R>>,
}

/// Passes over so many bytes without reading them.
type Skip<R> = fn(&mut BufReader<R>, i64) -> io::Result<()>;

/// What a chunk holds, for [`Reader::only`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// Every record that is no event.
    Definitions,
    Calls,
    Spans,
    OtherEvents,
}

/// For [`Reader::visit`]. Unlike a closure, its method can be marked to be inlined in each loop.
pub trait Visitor {
    /// Gets each record but calls. `chunk` is where in the file the record's chunk begins.
    fn see(&mut self, record: &Record, chunk: u64);
}

/// The calls of one chunk, without their values. It is checked already, and any thread can decode it.
pub struct CallChunk {
    /// Where in the file it begins.
    pub offset: u64,
    table: Table<{ rows::CALL_COLUMNS }>,
}

impl Iterator for CallChunk {
    type Item = Call;

    #[inline(always)]
    fn next(&mut self) -> Option<Call> {
        self.table.next_row().map(|&row| rows::to_call(row))
    }
}

/// What is left of the current chunk.
#[derive(Default)]
enum Pending {
    #[default]
    Nothing,
    Records(vec::IntoIter<Record>),
    Calls(Table<{ rows::CALL_COLUMNS }>, Values),
    Spans(Table<{ rows::SPAN_COLUMNS }>, Values, Vec<String>),
    Allocations(Table<{ rows::ALLOCATION_COLUMNS }>),
    Dispatches(Table<{ rows::DISPATCH_COLUMNS }>),
    Copies(Table<{ rows::COPY_COLUMNS }>),
}

impl Reader {
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| ReadError::from_io(path.into(), cause))?;
        Self::new(file, path)
    }
}

impl<R: Read> Reader<R> {
    /// Reads a trace from any source. Errors call it `path`.
    pub fn new(source: R, path: impl Into<PathBuf>) -> Result<Self, ReadError> {
        let mut reader = Self {
            input: BufReader::new(source),
            path: path.into(),
            offset: 0,
            pending: Pending::default(),
            stopped: false,
            saw_end: false,
            cut_at: None,
            first_damage: None,
            damaged_bytes: 0,
            unknown_records: 0,
            chunk_offset: 0,
            wanted: Box::new(|_, _| true),
            skip: None,
        };
        reader.read_file_header()?;
        Ok(reader)
    }

    /// Decodes only the chunks that are wanted, by their content and their offset. The
    /// [warnings](Reader::warnings) then say nothing of the others.
    pub fn only(mut self, wanted: impl Fn(Holds, u64) -> bool + Send + 'static) -> Self {
        self.wanted = Box::new(wanted);
        self
    }

    /// Lets [`Reader::only`] pass over the other chunks without reading them.
    pub fn seeking(mut self) -> Self
    where
        R: Seek,
    {
        self.skip = Some(BufReader::seek_relative);
        self
    }

    /// Gives each chunk of calls to `calls`, and shows every other record to `visitor`. That is much
    /// faster than iterating: the most numerous kinds have loops of their own, and are never moved.
    pub fn visit(
        &mut self,
        visitor: &mut impl Visitor,
        mut calls: impl FnMut(CallChunk),
    ) -> Result<(), ReadError> {
        while self.advance()? {
            let offset = self.chunk_offset;
            match std::mem::take(&mut self.pending) {
                Pending::Calls(table, _) => calls(CallChunk { offset, table }),
                Pending::Dispatches(mut table) => {
                    // One record is filled in place, since moving one takes longer than reading it.
                    let mut record = Record::Dispatch(Default::default());
                    while let (Record::Dispatch(place), Some(row)) = (&mut record, table.next_row())
                    {
                        *place = rows::to_dispatch(row);
                        visitor.see(&record, offset);
                    }
                }
                mut others => {
                    while let Some(record) = others.next() {
                        visitor.see(&record, offset);
                    }
                }
            }
        }
        Ok(())
    }

    /// Where in the file the chunk of the last record begins.
    pub fn chunk_offset(&self) -> u64 {
        self.chunk_offset
    }

    /// What kept records from being read. The list is complete once the iteration has ended.
    pub fn warnings(&self) -> Vec<Warning> {
        let damaged = self.first_damage.map(|offset| Warning::Damaged {
            offset,
            bytes: self.damaged_bytes,
        });
        let ending = match self.cut_at {
            Some(offset) => Some(Warning::Cut { offset }),
            None => (self.stopped && !self.saw_end).then_some(Warning::NoEnd),
        };
        let records = self.unknown_records;
        let unknown = (records > 0).then_some(Warning::Unknown { records });
        [damaged, ending, unknown].into_iter().flatten().collect()
    }

    fn read_file_header(&mut self) -> Result<(), ReadError> {
        let path = self.path.clone();
        let failed = |cause| ReadError::from_io(path.clone(), cause);
        let mut start = self.take(chunk::FILE_HEADER_BYTES).map_err(failed)?;
        if start.is_empty() {
            return Err(ReadError::Empty { path });
        }
        let (signature, version) = start.split_at(start.len().min(chunk::SIGNATURE.len()));
        if !chunk::SIGNATURE.starts_with(signature) {
            start.extend(self.take(SNIFF_BYTES).map_err(failed)?);
            return Err(ReadError::from_content(path, &start));
        }
        match version.try_into().map(u32::from_le_bytes) {
            Ok(chunk::FILE_VERSION) => {}
            Ok(version) => return Err(ReadError::Version { path, version }),
            Err(_) => (self.cut_at, self.stopped) = (Some(0), true),
        }
        Ok(())
    }

    /// Goes on to the next chunk, unless the trace has ended or failed.
    fn advance(&mut self) -> Result<bool, ReadError> {
        let more = match self.stopped {
            true => Ok(false),
            false => self.read_chunk(),
        };
        self.stopped = !matches!(more, Ok(true));
        more.map_err(|cause| ReadError::from_io(self.path.clone(), cause))
    }

    /// Takes in one chunk, and returns whether there was one.
    fn read_chunk(&mut self) -> io::Result<bool> {
        let Some(header) = self.find_header()? else {
            return Ok(false);
        };
        let start = self.offset - Header::BYTES as u64;
        let holds = match header.kind.get() {
            kind::LINES => Holds::Definitions,
            kind::CALLS => Holds::Calls,
            kind::SPANS => Holds::Spans,
            _ => Holds::OtherEvents,
        };
        let (is_wanted, bytes) = ((self.wanted)(holds, start), header.stored_bytes.get());
        if let Some(skip) = self.skip.filter(|_| !is_wanted) {
            self.offset += u64::from(bytes);
            return skip(&mut self.input, bytes.into()).map(|()| true);
        }
        let stored = self.take(bytes as usize)?;
        if stored.len() < bytes as usize {
            self.cut_at = Some(start);
            return Ok(false);
        }
        self.chunk_offset = start;
        if is_wanted && self.decode(&header, &stored).is_none() {
            self.note_damage(start, self.offset - start);
        }
        Ok(true)
    }

    /// Reads the next intact header. Whatever lies in front of it is damage.
    fn find_header(&mut self) -> io::Result<Option<Header>> {
        let start = self.offset;
        let mut window = self.take(Header::BYTES)?;
        if window.len() < Header::BYTES {
            self.cut_at = (!window.is_empty()).then_some(start);
            return Ok(None);
        }
        loop {
            if let Some(header) = Header::parse(&window) {
                self.note_damage(start, self.offset - start - Header::BYTES as u64);
                return Ok(Some(header));
            }
            let Some(&byte) = self.input.fill_buf()?.first() else {
                self.note_damage(start, self.offset - start);
                return Ok(None);
            };
            self.input.consume(1);
            self.offset += 1;
            window.remove(0);
            window.push(byte);
        }
    }

    /// Makes the chunk's records pending, or returns `None` if it is damaged.
    fn decode(&mut self, header: &Header, stored: &[u8]) -> Option<()> {
        if crc32fast::hash(stored) != header.payload_checksum.get() {
            return None;
        }
        let count = header.records.get() as usize;
        let plain = || zstd::bulk::decompress(stored, header.plain_bytes.get() as usize).ok();
        self.pending = match (header.kind.get(), header.version.get()) {
            (kind::LINES, chunk::CHUNK_VERSION) => {
                let records = lines::decode(&plain()?, count)?;
                self.unknown_records += (count - records.len()) as u64;
                self.saw_end |= records
                    .iter()
                    .any(|record| matches!(record, Record::End(_)));
                Pending::Records(records.into_iter())
            }
            (kind::CALLS, chunk::CHUNK_VERSION) => {
                let (table, values) = with_values(plain()?, count)?;
                Pending::Calls(table, values)
            }
            (kind::SPANS, chunk::CHUNK_VERSION) => {
                let (table, values) = with_values(plain()?, count)?;
                let names = extras::decode_names(table.payload(), count)?;
                Pending::Spans(table, values, names)
            }
            (kind::ALLOCATIONS, chunk::CHUNK_VERSION) => {
                Pending::Allocations(Table::new(plain()?, count)?)
            }
            (kind::DISPATCHES, chunk::CHUNK_VERSION) => {
                Pending::Dispatches(Table::new(plain()?, count)?)
            }
            (kind::COPIES, chunk::CHUNK_VERSION) => Pending::Copies(Table::new(plain()?, count)?),
            _ => {
                self.unknown_records += count as u64;
                return Some(());
            }
        };
        Some(())
    }

    fn note_damage(&mut self, offset: u64, bytes: u64) {
        if bytes > 0 {
            self.first_damage.get_or_insert(offset);
            self.damaged_bytes += bytes;
        }
    }

    /// Reads `count` bytes, or all that are left.
    fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        let read = (&mut self.input)
            .take(count as u64)
            .read_to_end(&mut bytes)?;
        self.offset += read as u64;
        Ok(bytes)
    }
}

fn with_values<const N: usize>(payload: Vec<u8>, count: usize) -> Option<(Table<N>, Values)> {
    let table = Table::new(payload, count)?;
    let counts = table.non_zero(rows::VALUES_COLUMN).map(|coded| coded - 1);
    let values = Values::decode(table.payload(), counts)?;
    Some((table, values))
}

impl Pending {
    #[inline]
    fn next(&mut self) -> Option<Record> {
        Some(match self {
            Self::Nothing => return None,
            Self::Records(records) => records.next()?,
            Self::Calls(table, values) => {
                let &row = table.next_row()?;
                match rows::value_count(&row) {
                    None => Record::Call(rows::to_call(row)),
                    Some(count) => Record::CallWithValues(rows::to_call(row), values.take(count)),
                }
            }
            Self::Spans(table, values, names) => {
                let &row = table.next_row()?;
                let values = values.take(rows::value_count(&row).unwrap_or(0));
                Record::Span(rows::to_span(row, names, values))
            }
            Self::Allocations(table) => Record::Allocation(rows::to_allocation(*table.next_row()?)),
            Self::Dispatches(table) => Record::Dispatch(rows::to_dispatch(table.next_row()?)),
            Self::Copies(table) => Record::Copy(rows::to_copy(*table.next_row()?)),
        })
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Record, ReadError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(record) = self.pending.next() {
                return Some(Ok(record));
            }
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
