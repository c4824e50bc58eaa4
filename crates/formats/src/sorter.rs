//! Sorts more items than fit in memory: sorted runs go to a temporary file and are merged from it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::{FromBytes, Immutable, IntoBytes};

const MEMORY_BYTES: usize = 8 << 20;

/// Plain data, which can be written to a file as it lies in memory.
pub trait Item: Copy + FromBytes + IntoBytes + Immutable {}
impl<T: Copy + FromBytes + IntoBytes + Immutable> Item for T {}

/// Collects items, to give them back in the order of their keys. Equal keys come in any order.
pub struct Sorter<'a, T, F> {
    /// Where the temporary file goes. The system's temporary folder is often memory.
    folder: &'a Path,
    key: F,
    capacity: usize,
    items: Vec<T>,
    file: Option<File>,
    /// Where each run lies in the file, in bytes.
    runs: Vec<Range<u64>>,
}

impl<'a, T: Item, K: Ord, F: Fn(&T) -> K> Sorter<'a, T, F> {
    pub fn new(folder: &'a Path, key: F) -> Self {
        let capacity = MEMORY_BYTES / size_of::<T>();
        Self {
            folder,
            key,
            capacity,
            items: Vec::new(),
            file: None,
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, item: T) -> io::Result<()> {
        if self.items.len() == self.capacity {
            self.spill()?;
        }
        self.items.push(item);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted<T, K, F>> {
        self.items.sort_unstable_by_key(&self.key);
        let batch = (self.capacity / self.runs.len().max(1)).max(1);
        let spilled = self.runs.into_iter().map(|unread| (Vec::new(), unread));
        let runs = spilled.chain([(self.items, 0..0)]);
        let mut sorted = Sorted {
            key: self.key,
            file: self.file,
            batch,
            runs: runs
                .map(|(items, unread)| Run {
                    items,
                    next: 0,
                    unread,
                })
                .collect(),
            heads: BinaryHeap::new(),
        };
        (0..sorted.runs.len()).try_for_each(|run| sorted.offer(run))?;
        Ok(sorted)
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(self.folder)?),
        };
        self.items.sort_unstable_by_key(&self.key);
        let bytes = self.items.as_bytes();
        file.write_all(bytes)?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + bytes.len() as u64);
        self.items.clear();
        Ok(())
    }
}

/// The items of a [`Sorter`], in order.
pub struct Sorted<T, K, F> {
    key: F,
    file: Option<File>,
    /// How many items a run reads at a time. The runs share the memory that one took to sort.
    batch: usize,
    runs: Vec<Run<T>>,
    /// The key of each run's next item, with the run's index.
    heads: BinaryHeap<Reverse<(K, usize)>>,
}

struct Run<T> {
    items: Vec<T>,
    next: usize,
    unread: Range<u64>,
}

impl<T: Item, K: Ord, F: Fn(&T) -> K> Sorted<T, K, F> {
    pub fn next(&mut self) -> io::Result<Option<T>> {
        self.next_if(|_| true)
    }

    /// Takes the next item only if its key is wanted.
    #[inline]
    pub fn next_if(&mut self, wanted: impl Fn(&K) -> bool) -> io::Result<Option<T>> {
        let index = match self.heads.peek() {
            Some(Reverse((key, index))) if wanted(key) => *index,
            _ => return Ok(None),
        };
        let run = &mut self.runs[index];
        let item = run.items[run.next];
        run.next += 1;
        // A trace is nearly in order, so the same run mostly stays on top.
        if let Some((next, mut top)) = run.items.get(run.next).zip(self.heads.peek_mut()) {
            top.0.0 = (self.key)(next);
            return Ok(Some(item));
        }
        self.heads.pop();
        self.offer(index)?;
        Ok(Some(item))
    }

    /// Puts a run's next item among the heads, if it has one.
    fn offer(&mut self, index: usize) -> io::Result<()> {
        let run = &mut self.runs[index];
        if let Some(file) = &self.file
            && run.next == run.items.len()
        {
            let left = (run.unread.end - run.unread.start) as usize / size_of::<T>();
            run.items.resize(left.min(self.batch), T::new_zeroed());
            let bytes = run.items.as_mut_bytes();
            file.read_exact_at(bytes, run.unread.start)?;
            run.unread.start += bytes.len() as u64;
            run.next = 0;
        }
        if let Some(item) = run.items.get(run.next) {
            self.heads.push(Reverse(((self.key)(item), index)));
        }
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
        fn agrees_with_sorting_in_memory(mut items: Vec<u16>, capacity in 1..40usize) {
            let folder = tempfile::tempdir()?;
            let mut sorter = Sorter::new(folder.path(), |item: &u16| *item);
            sorter.capacity = capacity;
            items.iter().try_for_each(|&item| sorter.push(item))?;
            let mut sorted = sorter.finish()?;
            prop_assert_eq!(folder.path().read_dir()?.count(), 0);
            items.sort();
            for item in items {
                prop_assert_eq!(sorted.next_if(|&key| key < item)?, None);
                prop_assert_eq!(sorted.next()?, Some(item));
            }
            prop_assert_eq!(sorted.next()?, None);
        }
    }
}
