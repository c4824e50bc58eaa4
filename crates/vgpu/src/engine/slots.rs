//! The ring of a compute queue: fetching packets from its slots, and freeing them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use wavetap_chaos::Behaviour::{Eager, Garbage, LateIndex, Lazy, Overlap, Reorder, Stale};
use wavetap_chaos::{Chaos, Dice};

use super::fault::Fault;
use super::packet::{self, Words};
use super::{Context, Ring};
use crate::memory::{Stray, View};

/// What a doorbell holds until it is rung, and again once that has been noticed.
const SILENT: u64 = u64::MAX;

/// Left in the reserved word of each free slot: see [`Slots::is_whole`].
const UNWRITTEN: u64 = u64::from_le_bytes(*b"no data.");
/// How long a valid packet that still has [`UNWRITTEN`] in it waits for its doorbell.
const SETTLING_TIME: Duration = Duration::from_millis(250);
/// How long a late read index waits for its burst to fill.
const LATENESS: Duration = Duration::from_millis(1);

pub struct Slots {
    ring: Ring,
    doorbell: &'static AtomicU64,
    chaos: Chaos,
    dice: Dice,
    /// How many packets may be fetched and unfinished at once.
    depth: u64,
    /// How many slots are freed together.
    burst: u64,
    read_index: u64,
    /// Since when some slot could have been freed.
    late_since: Option<Instant>,
    /// The next packet to start.
    next: u64,
    /// The packets from `next` on. The ring is not read for them again.
    fetched: VecDeque<Option<Fetched>>,
    /// One more than the highest index that the doorbell has held.
    rung: u64,
    /// Where a lazy queue stops until its next doorbell.
    woken_until: u64,
    /// Since when the first packet that is not fetched has been valid, but perhaps half written.
    doubted_since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Fetched {
    pub words: Words,
    pub tick: u64,
}

impl Slots {
    pub fn new(
        memory: &View<'_>,
        ring: Ring,
        doorbell: &'static AtomicU64,
        chaos: Chaos,
        mut dice: Dice,
    ) -> Result<Slots, Stray> {
        for offset in (packet::RESERVED..ring.bytes).step_by(packet::BYTES as usize) {
            memory
                .long(ring.base.wrapping_add(offset))?
                .store(UNWRITTEN, Ordering::Relaxed);
        }
        doorbell.store(SILENT, Ordering::Relaxed);
        let read_index = memory.read(ring.read_index)?;
        let mut several_if = |wanted: bool| if wanted { 4 << dice.below(5) } else { 1 };
        let looks_ahead = [Eager, Stale, Reorder, Overlap].map(|behaviour| chaos.has(behaviour));
        Ok(Slots {
            depth: several_if(looks_ahead.contains(&true)),
            burst: several_if(chaos.has(LateIndex)),
            ring,
            doorbell,
            chaos,
            dice,
            read_index,
            late_since: None,
            next: read_index,
            fetched: VecDeque::new(),
            rung: 0,
            woken_until: 0,
            doubted_since: None,
        })
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn address(&self, index: u64) -> u64 {
        self.ring.base + index.wrapping_mul(packet::BYTES) % self.ring.bytes
    }

    /// The packet at [`Slots::next`], if it has been fetched.
    pub fn peek(&self) -> Option<Fetched> {
        *self.fetched.front()?
    }

    pub fn pop(&mut self) {
        self.fetched.pop_front();
        self.next += 1;
    }

    /// Copies valid packets, rung or not, as hardware may. `oldest` is the first unfinished one.
    pub fn fetch(&mut self, context: &Context<'_>, oldest: u64) -> Result<(), Fault> {
        let memory = &context.memory;
        // A slot that is not yet freed still holds its packet of the lap before.
        let lap = self.read_index + self.ring.bytes / packet::BYTES;
        let end = self.available(memory)?.min(lap).min(oldest + self.depth);
        let mut behind_a_gap = false;
        for (position, index) in (self.next..end).enumerate() {
            if self.fetched.len() == position {
                self.fetched.push_back(None);
            }
            if self.fetched[position].is_some() {
                continue;
            }
            let slot = self.address(index);
            let valid = memory.word(slot)?.load(Ordering::Acquire) as u8 != packet::INVALID;
            if valid && self.is_whole(memory, index, behind_a_gap)? {
                self.fetched[position] = Some(Fetched {
                    words: memory.read(slot)?,
                    tick: context.clock.ticks(),
                });
                continue;
            }
            if !valid {
                self.woken_until = index;
            }
            if !self.chaos.has(Stale) {
                break;
            }
            behind_a_gap = true;
        }
        Ok(())
    }

    /// How far the queue may fetch. It also checks the doorbell against the write index.
    fn available(&mut self, memory: &View<'_>) -> Result<u64, Fault> {
        // In this order a producer that reserves and then rings is never taken for a bad one.
        let doorbell = match self.doorbell.load(Ordering::Relaxed) {
            SILENT => SILENT,
            _ => self.doorbell.swap(SILENT, Ordering::AcqRel),
        };
        let write_index = memory.long(self.ring.write_index)?.load(Ordering::Acquire);
        if doorbell != SILENT {
            if doorbell >= write_index {
                return Err(Fault::Doorbell {
                    doorbell,
                    write_index,
                });
            }
            self.rung = self.rung.max(doorbell + 1);
            // Not the doorbell's value: HIP 7 rings a batch by its first index.
            self.woken_until = write_index;
        }
        Ok(match self.chaos.has(Lazy) {
            true => self.woken_until.min(write_index),
            false => write_index,
        })
    }

    /// HIP 6.3 copies a graph's packets front to back with their headers already valid, and its
    /// thread may be preempted halfway. The reserved word is in the last 16 bytes, which are stored
    /// together, so the copy is over once our mark there is gone. A producer that sets single
    /// fields never removes the mark: for its packets a doorbell vouches, or else time does.
    fn is_whole(&mut self, memory: &View<'_>, index: u64, ahead: bool) -> Result<bool, Stray> {
        let reserved = memory.long(self.address(index) + packet::RESERVED)?;
        let overwritten = reserved.load(Ordering::Acquire) != UNWRITTEN;
        if ahead {
            return Ok(overwritten);
        }
        let whole = overwritten
            || index < self.rung
            || (self.doubted_since.get_or_insert_with(Instant::now)).elapsed() > SETTLING_TIME;
        if whole {
            self.doubted_since = None;
        }
        Ok(whole)
    }

    /// Frees the slots before `end`, now or later.
    pub fn release(&mut self, memory: &View<'_>, end: u64) -> Result<(), Stray> {
        let due = end > self.read_index
            && (end - self.read_index >= self.burst
                || (self.late_since.get_or_insert_with(Instant::now)).elapsed() > LATENESS);
        if due { self.free(memory, end) } else { Ok(()) }
    }

    /// Frees the slots before `end` now.
    pub fn free(&mut self, memory: &View<'_>, end: u64) -> Result<(), Stray> {
        for index in self.read_index..end {
            let slot = self.address(index);
            if self.chaos.has(Garbage) {
                for word in (slot + 4..slot + packet::BYTES).step_by(4) {
                    let garbage = self.dice.roll() as u32;
                    memory.word(word)?.store(garbage, Ordering::Relaxed);
                }
            }
            memory
                .long(slot + packet::RESERVED)?
                .store(UNWRITTEN, Ordering::Relaxed);
            memory
                .word(slot)?
                .store(packet::INVALID.into(), Ordering::Release);
        }
        (self.read_index, self.late_since) = (end, None);
        memory
            .long(self.ring.read_index)?
            .store(end, Ordering::Release);
        Ok(())
    }
}
