//! Walks a JSON document of any size, and hands its small parts to serde one at a time.

use std::io::BufRead;

use serde::de::DeserializeOwned;

use crate::import::error::{Problem, quoted, tamed};
use crate::import::limits;

const MALFORMED: &str = "the file was edited or damaged; use it as the profiler wrote it";
const CUT: &str = "the profiler may still be writing it, or was killed while it did; \
    otherwise copy the file again";

pub struct Scanner<R> {
    input: R,
    /// The bytes and line ends that were consumed.
    offset: u64,
    lines: u64,
    depth: usize,
    piece: Vec<u8>,
}

impl<R: BufRead> Scanner<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            offset: 0,
            lines: 0,
            depth: 0,
            piece: Vec::new(),
        }
    }

    /// Where the scanner is, for a message. Upstream writes a whole file on one line.
    pub fn place(&self) -> String {
        format!("line {}, near byte {}", self.lines + 1, self.offset)
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Result<Option<u8>, Problem> {
        loop {
            let buffer = self.input.fill_buf()?;
            match buffer.iter().position(|byte| !byte.is_ascii_whitespace()) {
                Some(0) => return Ok(Some(buffer[0])),
                None if buffer.is_empty() => return Ok(None),
                found => {
                    let blank = &buffer[..found.unwrap_or(buffer.len())];
                    self.lines += memchr::memchr_iter(b'\n', blank).count() as u64;
                    let count = blank.len();
                    self.consume(count);
                }
            }
        }
    }

    /// Visits an object's members. `visit` must consume each value. `null` has none.
    pub fn members(
        &mut self,
        mut visit: impl FnMut(&mut Self, &str) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.list(*b"{}", |scanner| {
            let key: String = scanner.value()?;
            scanner.expect(b":")?;
            visit(scanner, &key)
        })
    }

    /// The same for an array.
    pub fn elements(
        &mut self,
        visit: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.list(*b"[]", visit)
    }

    /// Reads each element of an array.
    pub fn each<T: DeserializeOwned>(
        &mut self,
        mut visit: impl FnMut(T) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.elements(|scanner| visit(scanner.value()?))
    }

    /// Skips a value, and returns how many things it is: an array's length, 0 for `null`, or else 1.
    pub fn count(&mut self) -> Result<u64, Problem> {
        let mut count = 0;
        match self.peek()? {
            Some(b'[' | b'n') => self.elements(|scanner| {
                count += 1;
                scanner.skip()
            })?,
            _ => return self.skip().map(|()| 1),
        }
        Ok(count)
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        self.pass(true)?;
        // Upstream copies a program's strings byte for byte, whether or not they are UTF-8.
        serde_json::from_str(&String::from_utf8_lossy(&self.piece)).map_err(|error| {
            let message = error.to_string();
            let message = message
                .rsplit_once(" at line ")
                .map_or(&*message, |(text, _)| text);
            Problem::invalid(tamed(message), MALFORMED)
        })
    }

    pub fn skip(&mut self) -> Result<(), Problem> {
        self.pass(false)
    }

    pub fn expect_end(&mut self) -> Result<(), Problem> {
        match self.peek()? {
            Some(_) => Err(Problem::invalid(
                "more follows the end of the JSON document",
                "if files were joined, name each on its own",
            )),
            None => Ok(()),
        }
    }

    fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut visit: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        if self.peek()? == Some(b'n') {
            return self.value();
        }
        self.expect(&[open])?;
        self.depth += 1;
        while self.peek()? != Some(close) {
            visit(self)?;
            if self.peek()? != Some(close) {
                self.expect(b",")?;
            }
        }
        self.consume(1);
        self.depth -= 1;
        Ok(())
    }

    fn expect(&mut self, wanted: &[u8]) -> Result<(), Problem> {
        let found = self.peek()?.ok_or_else(cut_short)?;
        if !wanted.contains(&found) {
            let [wanted, found] =
                [wanted, &[found]].map(|bytes| quoted(&String::from_utf8_lossy(bytes)));
            return Err(Problem::invalid(
                format!("expected {wanted} but found {found}"),
                MALFORMED,
            ));
        }
        self.consume(1);
        Ok(())
    }

    fn consume(&mut self, count: usize) {
        self.input.consume(count);
        self.offset += count as u64;
    }

    /// Moves past one value, and puts its text in `piece` if it is to be kept.
    fn pass(&mut self, keep: bool) -> Result<(), Problem> {
        self.piece.clear();
        if let Some(b',' | b':' | b']' | b'}') = self.peek()? {
            return Err(Problem::invalid("a value is missing", MALFORMED));
        }
        let mut extent = Extent {
            room: limits::NESTING.saturating_sub(self.depth),
            ..Extent::default()
        };
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Err(cut_short());
            }
            let end = extent.find_end(buffer)?;
            let part = &buffer[..end.unwrap_or(buffer.len())];
            if keep {
                if self.piece.len() + part.len() > limits::RECORD_BYTES {
                    return Err(limits::long_record("a record"));
                }
                self.piece.extend_from_slice(part);
            }
            self.lines += memchr::memchr_iter(b'\n', part).count() as u64;
            let count = part.len();
            self.consume(count);
            if end.is_some() {
                return Ok(());
            }
        }
    }
}

fn cut_short() -> Problem {
    Problem::invalid("the file is cut short", CUT)
}

/// Finds where a value ends, over any number of buffers.
#[derive(Default)]
struct Extent {
    room: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Extent {
    fn find_end(&mut self, buffer: &[u8]) -> Result<Option<usize>, Problem> {
        let mut at = 0;
        while at < buffer.len() {
            let byte = buffer[at];
            at += 1;
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (true, b'"') if self.depth == 0 => return Ok(Some(at)),
                (_, b'"') => self.in_string = !self.in_string,
                (true, _) => {}
                (_, b'{' | b'[') if self.depth == self.room => {
                    let levels = limits::NESTING;
                    return Err(limits::exceeded(format!(
                        "more than {levels} levels of nesting"
                    )));
                }
                (_, b'{' | b'[') => self.depth += 1,
                (_, b',' | b':' | b'}' | b']') if self.depth == 0 => return Ok(Some(at - 1)),
                (_, b'}' | b']') if self.depth == 1 => return Ok(Some(at)),
                (_, b'}' | b']') => self.depth -= 1,
                _ => {}
            }
        }
        Ok(None)
    }
}
