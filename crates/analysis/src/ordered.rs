//! Puts rows of integers in the order of their first column, in bounded memory.
//!
//! Sorted runs go to a temporary file as differences, about a third of their size in memory. A
//! trace is nearly in order, so few runs overlap, and only those hold a buffer during the merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use wavetap_trace::{unzigzag, zigzag};

const RUN_ROWS: usize = if cfg!(test) { 7 } else { 1 << 16 };
const READ_BYTES: u64 = if cfg!(test) { 24 } else { 32 << 10 };
/// A row begins with the length of each of its values in bytes, four bits each.
const LENGTH_BYTES: usize = 3;
/// The most that is touched for a row, whose values are written and read as whole words.
const ROW_BYTES: usize = 128;

/// By a value's length.
static MASKS: [u64; 16] = {
    let (mut masks, mut length) = ([u64::MAX; 16], 0);
    while length < 8 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[derive(Default)]
pub struct Unordered<const N: usize> {
    rows: Vec<[u64; N]>,
    spill: Arc<Mutex<Spill<N>>>,
    /// It writes one run while the next is collected.
    writer: Option<JoinHandle<()>>,
}

/// The runs so far, and the rows of the one that is being written.
#[derive(Default)]
struct Spill<const N: usize> {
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
    /// The first column of each run's `head`, with the run's index. The least is kept out of the
    /// heap, since the next row is nearly always of the same run.
    least: Option<(u64, usize)>,
    heads: BinaryHeap<Reverse<(u64, usize)>>,
}

struct Run<const N: usize> {
    head: [u64; N],
    /// The rows after `head`: some in `buffer`, which has [`ROW_BYTES`] to spare, and the others in the file.
    buffer: Vec<u8>,
    untaken: Range<usize>,
    unread: Range<u64>,
}

impl<const N: usize> Unordered<N> {
    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        if self.rows.len() == RUN_ROWS {
            self.start_writing();
        }
        self.rows.push(row);
    }

    pub fn finish(mut self) -> io::Result<Ordered<N>> {
        std::mem::take(&mut *self.hand_over()).finish()
    }

    #[inline(never)]
    fn start_writing(&mut self) {
        drop(self.hand_over());
        let spill = self.spill.clone();
        let write = move || lock(&spill).write_or_keep_error();
        match std::thread::Builder::new().spawn(write.clone()) {
            Ok(writer) => self.writer = Some(writer),
            Err(_) => write(),
        }
    }

    /// Gives the rows to the spill, once that is free.
    fn hand_over(&mut self) -> MutexGuard<'_, Spill<N>> {
        if let Some(Err(panic)) = self.writer.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        let mut spill = lock(&self.spill);
        std::mem::swap(&mut self.rows, &mut spill.rows);
        spill
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<const N: usize> Spill<N> {
    fn finish(mut self) -> io::Result<Ordered<N>> {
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
        let mut heads = BinaryHeap::from_iter(heads.map(Reverse));
        Ok(Ordered {
            least: heads.pop().map(|head| head.0),
            heads,
            file: self.file,
            runs: self.runs,
        })
    }

    fn write_or_keep_error(&mut self) {
        if let Err(error) = self.write() {
            self.failure.get_or_insert(error);
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let run = self.encode();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.encoded[run.untaken.clone()])?;
        let start = self.runs.last().map_or(0, |run| run.unread.end);
        let (unread, untaken) = (start..start + run.untaken.len() as u64, 0..0);
        self.runs.push(Run {
            unread,
            untaken,
            ..run
        });
        Ok(())
    }

    /// Moves the rows, of which there must be one, to the head of a run and to `encoded`.
    fn encode(&mut self) -> Run<N> {
        const { assert!(N <= 2 * LENGTH_BYTES) };
        if !self.rows.is_sorted_by_key(|row| row[0]) {
            let keys = self.rows.iter().zip(0..);
            self.keys.clear();
            (self.keys).extend(keys.map(|(row, index)| u128::from(row[0]) << 64 | index));
            self.keys.sort();
            self.rows = Vec::from_iter(self.keys.iter().map(|&key| self.rows[key as u64 as usize]));
        }
        let (head, mut used) = (self.rows[0], 0);
        self.encoded
            .resize(self.rows.len() * (LENGTH_BYTES + 8 * N) + ROW_BYTES, 0);
        for pair in self.rows.windows(2) {
            let (bytes, mut lengths, mut at) =
                (&mut self.encoded[used..][..ROW_BYTES], 0, LENGTH_BYTES);
            for (column, (before, value)) in pair[0].iter().zip(pair[1]).enumerate() {
                let difference = zigzag(value.wrapping_sub(*before));
                let length = (u64::BITS - difference.leading_zeros()).div_ceil(8);
                bytes[at..at + 8].copy_from_slice(&difference.to_le_bytes());
                (lengths, at) = (lengths | length << (4 * column), at + length as usize);
            }
            bytes[..LENGTH_BYTES].copy_from_slice(&lengths.to_le_bytes()[..LENGTH_BYTES]);
            used += at;
        }
        self.rows.clear();
        Run {
            head,
            buffer: Vec::new(),
            untaken: 0..used,
            unread: 0..0,
        }
    }
}

impl<const N: usize> Ordered<N> {
    /// The first column of the next row.
    #[inline]
    pub fn peek(&self) -> Option<u64> {
        self.least.map(|(key, _)| key)
    }

    /// Takes the next row, unless its first column is above `limit`.
    #[inline(always)]
    pub fn next_up_to(&mut self, limit: u64) -> io::Result<Option<[u64; N]>> {
        let Some((_, index)) = self.least.filter(|&(key, _)| key <= limit) else {
            return Ok(None);
        };
        let run = &mut self.runs[index];
        let row = run.head;
        while run.untaken.len() < ROW_BYTES
            && !run.unread.is_empty()
            && let Some(file) = &self.file
        {
            run.refill(file)?;
        }
        if run.untaken.is_empty() {
            run.buffer = Vec::new();
            self.least = self.heads.pop().map(|head| head.0);
            return Ok(Some(row));
        }
        let (bytes, mut at) = (&run.buffer[run.untaken.start..][..ROW_BYTES], LENGTH_BYTES);
        let word = |at: usize| {
            bytes[at..]
                .first_chunk()
                .map_or(0, |&word| u64::from_le_bytes(word))
        };
        let lengths = word(0);
        for (column, value) in run.head.iter_mut().enumerate() {
            let length = (lengths >> (4 * column) & 15) as usize;
            *value = value.wrapping_add(unzigzag(word(at) & MASKS[length]));
            at += length;
        }
        run.untaken.start += at;
        let next = (run.head[0], index);
        self.least = Some(next);
        if self.heads.peek().is_some_and(|other| other.0 < next) {
            self.heads.push(Reverse(next));
            self.least = self.heads.pop().map(|head| head.0);
        }
        Ok(Some(row))
    }
}

impl<const N: usize> Run<N> {
    #[inline(never)]
    fn refill(&mut self, file: &File) -> io::Result<()> {
        self.buffer.copy_within(self.untaken.clone(), 0);
        let kept = self.untaken.len();
        let count = READ_BYTES.min(self.unread.end - self.unread.start);
        self.untaken = 0..kept + count as usize;
        self.buffer.resize(self.untaken.end + ROW_BYTES, 0);
        file.read_exact_at(&mut self.buffer[kept..self.untaken.end], self.unread.start)?;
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
