//! Puts rows of integers in the order of their first column, in bounded memory.
//!
//! Sorted runs go to a temporary file as differences, about a quarter of their size in memory. A
//! trace is nearly in order, so few runs overlap, and only those hold a buffer during the merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use wavetap_trace::{put_varint, take_varint, unzigzag, zigzag};

const RUN_ROWS: usize = if cfg!(test) { 7 } else { 1 << 16 };
const READ_BYTES: u64 = if cfg!(test) { 32 } else { 32 << 10 };
const MAX_VARINT_BYTES: usize = 10;

#[derive(Default)]
pub struct Unordered<const N: usize> {
    rows: Vec<[u64; N]>,
    keys: Vec<u128>,
    encoded: Vec<u8>,
    file: Option<File>,
    runs: Vec<Run<N>>,
    /// Kept for [`Unordered::finish`], so that adding a row cannot fail.
    failure: Option<io::Error>,
}

/// Rows with equal first columns come in the order in which they were added.
pub struct Ordered<const N: usize> {
    file: Option<File>,
    runs: Vec<Run<N>>,
    /// The first column of each run's `head`, with the run's index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
}

struct Run<const N: usize> {
    head: [u64; N],
    /// The rows after `head`: some in `buffer` from `taken` on, and the others in the file.
    buffer: Vec<u8>,
    taken: usize,
    unread: Range<u64>,
}

impl<const N: usize> Unordered<N> {
    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        if self.rows.len() == RUN_ROWS
            && let Err(error) = self.spill()
        {
            self.failure.get_or_insert(error);
        }
        self.rows.push(row);
    }

    pub fn finish(mut self) -> io::Result<Ordered<N>> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        if !self.rows.is_empty() {
            let run = self.encode();
            self.runs.push(Run {
                buffer: self.encoded,
                ..run
            });
        }
        let heads = self.runs.iter().map(|run| run.head[0]).zip(0..);
        Ok(Ordered {
            heads: heads.map(Reverse).collect(),
            file: self.file,
            runs: self.runs,
        })
    }

    #[inline(never)]
    fn spill(&mut self) -> io::Result<()> {
        let run = self.encode();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.encoded)?;
        let start = self.runs.last().map_or(0, |run| run.unread.end);
        let unread = start..start + self.encoded.len() as u64;
        self.runs.push(Run { unread, ..run });
        Ok(())
    }

    /// Moves the rows, of which there must be one, to the head of a run and to `encoded`.
    fn encode(&mut self) -> Run<N> {
        let keys = self.rows.iter().zip(0..);
        self.keys.clear();
        (self.keys).extend(keys.map(|(row, index)| u128::from(row[0]) << 64 | index));
        self.keys.sort();
        let row = |key: u128| &self.rows[key as u64 as usize];
        self.encoded.clear();
        for pair in self.keys.windows(2) {
            for (before, value) in row(pair[0]).iter().zip(row(pair[1])) {
                put_varint(&mut self.encoded, zigzag(value.wrapping_sub(*before)));
            }
        }
        let head = *row(self.keys[0]);
        self.rows.clear();
        Run {
            head,
            buffer: Vec::new(),
            taken: 0,
            unread: 0..0,
        }
    }
}

impl<const N: usize> Ordered<N> {
    /// The first column of the next row.
    #[inline]
    pub fn peek(&self) -> Option<u64> {
        self.heads.peek().map(|&Reverse((key, _))| key)
    }

    /// Takes the next row, unless its first column is above `limit`.
    #[inline]
    pub fn next_up_to(&mut self, limit: u64) -> io::Result<Option<[u64; N]>> {
        let Some(mut top) = self.heads.peek_mut().filter(|top| top.0.0 <= limit) else {
            return Ok(None);
        };
        let run = &mut self.runs[top.0.1];
        let row = run.head;
        if run.buffer.len() - run.taken < N * MAX_VARINT_BYTES
            && !run.unread.is_empty()
            && let Some(file) = &self.file
        {
            run.refill(file)?;
        }
        let mut rest = &run.buffer[run.taken..];
        if rest.is_empty() {
            run.buffer = Vec::new();
            PeekMut::pop(top);
            return Ok(Some(row));
        }
        for value in &mut run.head {
            *value = value.wrapping_add(unzigzag(take_varint(&mut rest).unwrap_or(0)));
        }
        run.taken = run.buffer.len() - rest.len();
        top.0.0 = run.head[0];
        Ok(Some(row))
    }
}

impl<const N: usize> Run<N> {
    #[inline(never)]
    fn refill(&mut self, file: &File) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let kept = self.buffer.len();
        let count = READ_BYTES.min(self.unread.end - self.unread.start);
        self.buffer.resize(kept + count as usize, 0);
        file.read_exact_at(&mut self.buffer[kept..], self.unread.start)?;
        self.unread.start += count;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_a_stable_sort(pairs: Vec<(u8, u64)>) {
            let mut rows = Vec::from_iter(pairs.iter().map(|&(a, b)| [u64::from(a) << 56 | 1, b]));
            let mut unordered = Unordered::default();
            rows.iter().for_each(|&row| unordered.push(row));
            let mut ordered = unordered.finish()?;
            rows.sort_by_key(|row| row[0]);
            for row in rows {
                prop_assert_eq!(ordered.next_up_to(row[0] - 1)?, None);
                prop_assert_eq!(ordered.next_up_to(row[0])?, Some(row));
            }
            prop_assert_eq!(ordered.peek(), None);
        }
    }
}
