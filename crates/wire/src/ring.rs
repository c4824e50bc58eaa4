//! A ring of 64-bit words with one producer and one consumer, and no lock.
//!
//! Positions count words and never wrap. The producer fills words, then releases `head`; the
//! consumer copies them out, then releases `tail`. A message is published whole or not at all.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// From the parent, so that the model check can supply its own.
use super::AtomicU64;

/// A ring counts as filling at this many words, or at a quarter of its capacity if that is less.
const FILLING_WORDS: u64 = 1 << 15;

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

    /// Where the word at a position lies.
    #[inline(always)]
    pub fn address(&self, position: u64) -> usize {
        self.words
            .as_ptr()
            .wrapping_add(position as usize & (self.words.len() - 1)) as usize
    }

    /// In words.
    pub fn capacity(&self) -> u64 {
        self.words.len() as u64
    }
}

/// A message that need not lie in one piece of memory.
pub trait Words {
    fn count(&self) -> usize;

    /// Gives `take` exactly [`Words::count`] of them, in order.
    fn parts(&self, take: impl FnMut(&[u64]));
}

impl<T: AsRef<[u64]> + ?Sized> Words for T {
    #[inline(always)]
    fn count(&self) -> usize {
        self.as_ref().len()
    }

    #[inline(always)]
    fn parts(&self, mut take: impl FnMut(&[u64])) {
        take(self.as_ref());
    }
}

/// What came of a push.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Push {
    Done,
    /// Done, but the ring is filling: wake the consumer. Said at most once in each such stretch.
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
    /// Stands in until there is a ring.
    pub const NOWHERE: Self = Self { head: 0, limit: 0 };

    pub fn resume(ring: Ring<'_>) -> Self {
        let head = ring.head();
        Self { head, limit: head }
    }

    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.head
    }

    /// Makes [`Producer::push_within_limit`] stop at `position`, if not sooner.
    pub fn limit_to(&mut self, position: u64) {
        self.limit = self.limit.min(position);
    }

    pub fn push(&mut self, ring: Ring<'_>, message: &(impl Words + ?Sized)) -> Push {
        let end = self.head.wrapping_add(message.count() as u64);
        let outcome = if end <= self.limit {
            Push::Done
        } else {
            self.look_for_room(ring, end)
        };
        if outcome != Push::Full {
            let (mask, mut at) = (ring.words.len() - 1, self.head as usize);
            message.parts(|part| {
                for &word in part {
                    ring.words[at & mask].store(word, Relaxed);
                    at = at.wrapping_add(1);
                }
            });
            self.publish(ring, end);
        }
        outcome
    }

    /// Pushes only if there is known to be room, in one piece. Says whether it did.
    #[inline(always)]
    pub fn push_within_limit(&mut self, ring: Ring<'_>, message: &(impl Words + ?Sized)) -> bool {
        let (start, count) = (self.head as usize & (ring.words.len() - 1), message.count());
        let end = self.head.wrapping_add(count as u64);
        let room = ring.words.get(start..).and_then(|rest| rest.get(..count));
        let Some(room) = room.filter(|_| end <= self.limit) else {
            return false;
        };
        let mut places = room.iter();
        message.parts(|part| {
            (part.iter().zip(&mut places)).for_each(|(&word, place)| place.store(word, Relaxed));
        });
        self.publish(ring, end);
        true
    }

    #[inline(always)]
    fn publish(&mut self, ring: Ring<'_>, end: u64) {
        self.head = end;
        ring.head.store(end, Release);
    }

    #[cold]
    fn look_for_room(&mut self, ring: Ring<'_>, end: u64) -> Push {
        let used = end.wrapping_sub(ring.tail.load(Acquire));
        let Some(free) = ring.capacity().checked_sub(used) else {
            return Push::Full;
        };
        let stretch = FILLING_WORDS.min(ring.capacity() / 4);
        self.limit = end.wrapping_add(free.min(stretch));
        if used >= stretch {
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
