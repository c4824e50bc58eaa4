//! Writes a thread's messages to its ring.

use std::ops::Range;

use wavetap_wire::{Lost, Push, RING_WORDS, Ring, Words};

use super::{Link, Thread};
use crate::process::{self, OFF};
use crate::session::{FULL_RING_PAUSE, Session};
use crate::sys;

const LINE_WORDS: usize = 8;
const PAGE_WORDS: u64 = 512;

impl Thread {
    /// Says whether the message is in the ring. If it found no room, one `loss` is counted.
    #[inline(always)]
    pub(super) fn push(
        &self,
        session: &Session,
        link: &Link,
        message: &impl Words,
        loss: Option<Lost>,
    ) -> bool {
        self.push_quickly(link.ring, message) || self.push_slowly(session, link.ring, message, loss)
    }

    /// As [`Thread::push`]. Only the slow way needs the words in memory, so only it makes a copy there.
    #[inline(always)]
    pub(super) fn push_words<const N: usize>(
        &self,
        session: &Session,
        link: &Link,
        message: [u64; N],
        loss: Option<Lost>,
    ) -> bool {
        self.push_quickly(link.ring, &message) || {
            let copy: [u64; N] = std::array::from_fn(|index| message[index]);
            self.push_slowly(session, link.ring, &copy, loss)
        }
    }

    /// Does it only if that needs no look at the recorder's side.
    #[inline(always)]
    pub(super) fn push_quickly(&self, ring: Ring<'_>, message: &impl Words) -> bool {
        let mut producer = self.producer.get();
        let is_done = producer.push_within_limit(ring, message);
        if is_done {
            self.producer.set(producer);
            // The recorder's core has had these lines since the last lap.
            for word in (0..message.count()).step_by(LINE_WORDS) {
                let ahead = producer
                    .head()
                    .wrapping_add((word + 16 * LINE_WORDS) as u64);
                sys::prefetch_to_write(ring.address(ahead));
            }
        }
        is_done
    }

    pub(super) fn try_push(&self, ring: Ring<'_>, message: &impl Words) -> Push {
        let mut producer = self.producer.get();
        let mapped = self.map_ahead(
            ring,
            producer.head()..producer.head().saturating_add(message.count() as u64),
        );
        let outcome = producer.push(ring, message);
        producer.limit_to(mapped);
        self.producer.set(producer);
        outcome
    }

    /// Has the kernel map pages in a few growing steps, where each would otherwise fault by itself.
    /// A thread that writes little still takes little memory. Gives the position that it reached.
    fn map_ahead(&self, ring: Ring<'_>, next: Range<u64>) -> u64 {
        let words = ring.capacity();
        if next.start < words && next.end > self.mapped.get() {
            let start = next.start / PAGE_WORDS * PAGE_WORDS;
            let end = next.end + (3 * next.end).min(RING_WORDS as u64 / 4);
            let end = end.next_multiple_of(PAGE_WORDS).min(words);
            sys::populate(ring.address(start), (end - start) as usize * 8);
            self.mapped.set(end);
        }
        match next.start.max(self.mapped.get()) {
            mapped if mapped >= words => u64::MAX,
            mapped => mapped,
        }
    }

    #[cold]
    #[inline(never)]
    fn push_slowly(
        &self,
        session: &Session,
        ring: Ring<'_>,
        message: &impl Words,
        loss: Option<Lost>,
    ) -> bool {
        let control = session.channel.control();
        let outcome = sys::keeping_errno(|| {
            let mut outcome = self.try_push(ring, message);
            if outcome == Push::Filling {
                control.recorder_bell.ring();
            }
            while outcome == Push::Full
                && session.settings.wait_when_full
                && !control.recorder.is_broken()
            {
                control.recorder_bell.ring();
                std::thread::sleep(FULL_RING_PAUSE);
                outcome = self.try_push(ring, message);
            }
            outcome
        });
        if outcome == Push::Full {
            loss.inspect(|&loss| session.lose(loss, 1));
            if control.recorder.is_broken() {
                // A process that has not started the GPU has no agent thread to notice.
                process::set_generation(OFF);
            }
        }
        outcome != Push::Full
    }
}
