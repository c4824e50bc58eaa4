//! A ring of 64-bit words with one producer and one consumer, and no lock.
//!
//! Positions count words and never wrap. The producer fills words, then releases `head`; the
//! consumer copies them out, then releases `tail`. A message is published whole or not at all.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// From the parent, so that the model check can supply its own.
use super::AtomicU64;

/// A view of one ring's memory.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    head: &'a AtomicU64,
    tail: &'a AtomicU64,
    words: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    /// # Panics
    /// If the number of words is not a power of two.
    pub fn new(head: &'a AtomicU64, tail: &'a AtomicU64, words: &'a [AtomicU64]) -> Self {
        assert!(words.len().is_power_of_two());
        Self { head, tail, words }
    }

    /// Everything before this position has been published.
    pub fn head(&self) -> u64 {
        self.head.load(Acquire)
    }

    fn capacity(&self) -> u64 {
        self.words.len() as u64
    }
}

/// A message that need not lie in one piece of memory.
pub trait Words {
    fn count(&self) -> usize;

    /// Exactly [`Words::count`] of them.
    fn words(&self) -> impl Iterator<Item = u64>;
}

impl<T: AsRef<[u64]> + ?Sized> Words for T {
    #[inline(always)]
    fn count(&self) -> usize {
        self.as_ref().len()
    }

    #[inline(always)]
    fn words(&self) -> impl Iterator<Item = u64> {
        self.as_ref().iter().copied()
    }
}

/// What came of a push.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Push {
    Done,
    /// Done, but the ring is filling: wake the consumer. Said at most once a quarter ring.
    Filling,
    Full,
}

/// The writing end. A ring can pass from one producer to the next, but has one at a time.
#[derive(Clone, Copy)]
pub struct Producer {
    head: u64,
    /// Up to here, pushes need not look at the consumer's cache line.
    limit: u64,
}

impl Producer {
    pub fn resume(ring: Ring<'_>) -> Self {
        let head = ring.head();
        Self { head, limit: head }
    }

    #[inline(always)]
    pub fn push(&mut self, ring: Ring<'_>, message: &(impl Words + ?Sized)) -> Push {
        let end = self.head.wrapping_add(message.count() as u64);
        let outcome = if end <= self.limit {
            Push::Done
        } else {
            self.look_for_room(ring, end)
        };
        if outcome != Push::Full {
            let mask = ring.words.len() - 1;
            for (i, word) in message.words().enumerate() {
                ring.words[(self.head as usize).wrapping_add(i) & mask].store(word, Relaxed);
            }
            self.head = end;
            ring.head.store(end, Release);
        }
        outcome
    }

    #[cold]
    fn look_for_room(&mut self, ring: Ring<'_>, end: u64) -> Push {
        let used = end.wrapping_sub(ring.tail.load(Acquire));
        let Some(free) = ring.capacity().checked_sub(used) else {
            return Push::Full;
        };
        let quarter = ring.capacity() / 4;
        self.limit = end.wrapping_add(free.min(quarter));
        if used >= quarter {
            Push::Filling
        } else {
            Push::Done
        }
    }
}

/// The producer's position is impossible, so something wrote over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the process wrote over the memory that it shares with wavetap")]
pub struct Corrupt;

/// The reading end. It keeps its own position, so the producer's side cannot move it.
#[derive(Clone, Copy, Default)]
pub struct Consumer {
    tail: u64,
}

impl Consumer {
    /// Replaces `out` with the words up to `head`, an earlier result of [`Ring::head`], and frees them.
    pub fn take(&mut self, ring: Ring<'_>, head: u64, out: &mut Vec<u64>) -> Result<(), Corrupt> {
        out.clear();
        let count = head.wrapping_sub(self.tail);
        if count > ring.capacity() {
            return Err(Corrupt);
        }
        if count > 0 {
            let (wrapped, first) = ring.words.split_at((self.tail % ring.capacity()) as usize);
            let first = &first[..first.len().min(count as usize)];
            for part in [first, &wrapped[..count as usize - first.len()]] {
                out.extend(part.iter().map(|word| word.load(Relaxed)));
            }
            self.tail = head;
        }
        // Also when nothing was taken: a tail that was written over would block the producer for good.
        if ring.tail.load(Relaxed) != head {
            ring.tail.store(head, Release);
        }
        Ok(())
    }
}
