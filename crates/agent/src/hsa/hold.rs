//! Keeps the GPU from a packet between its being written and our having edited it.
//!
//! A producer reserves slots, writes them and rings the doorbell. The GPU may fetch a packet as
//! soon as it is valid and below the write index, so the doorbell is too late to start holding it.
//! Each reservation therefore takes a [`Hold`], in one of two ways:
//!
//! - **Shadow index**, for a queue that we have seen from its creation. Producers count on an index
//!   of ours, and the real one advances only up to the first slot that is still held.
//! - **Gate slot**, for a queue already in use. We reserve one more slot, ahead of the producer's,
//!   and leave it invalid until the doorbell. The real index stays the only one, so hooked and
//!   unhooked producers mix freely.
//!
//! No producer ever waits for another to finish writing.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence};

use super::abi::{Packet, Queue};

/// Reservations that can be open on one queue. A further one goes unheld, and is counted as lost.
const HOLDS: usize = 256;
/// The owner of no hold, for the watchdog to act as.
pub const NOBODY: usize = 0;

const FREE: u8 = 0;
/// Its owner is reserving.
const OPENING: u8 = 1;
const OPEN: u8 = 2;
/// A thread is editing its packets.
const EDITING: u8 = 3;

/// One reservation. With a gate, the gate is the slot before `start`.
#[repr(align(64))]
struct Hold {
    state: AtomicU8,
    owner: AtomicUsize,
    start: AtomicU64,
    /// The first slot not yet edited, or `u64::MAX` when nothing is held.
    next: AtomicU64,
    end: AtomicU64,
}

/// What a doorbell lets us do with the packets behind it.
pub trait Editor {
    fn edit(&mut self, queue: Queue, packet: Packet);
    /// These slots went to the GPU unread.
    fn missed(&mut self, count: u64);
}

/// The holds on one queue.
pub struct Holds {
    shadowed: AtomicBool,
    shadow_index: AtomicU64,
    /// Holds from this index on have never been used.
    used: AtomicUsize,
    holds: Box<[Hold]>,
}

impl Default for Holds {
    fn default() -> Self {
        let hold = || Hold {
            state: FREE.into(),
            owner: NOBODY.into(),
            start: 0.into(),
            next: u64::MAX.into(),
            end: 0.into(),
        };
        Self {
            shadowed: false.into(),
            shadow_index: 0.into(),
            used: 0.into(),
            holds: (0..HOLDS).map(|_| hold()).collect(),
        }
    }
}

impl Holds {
    /// Starts afresh, for a queue that no producer is using. With an index, it becomes the shadow.
    pub fn reset(&self, shadow_index: Option<u64>) {
        self.in_use().iter().for_each(Hold::free);
        self.shadow_index.store(shadow_index.unwrap_or(0), SeqCst);
        self.shadowed.store(shadow_index.is_some(), SeqCst);
    }

    #[inline]
    pub fn is_shadowed(&self) -> bool {
        self.shadowed.load(Relaxed)
    }

    pub fn is_idle(&self) -> bool {
        self.in_use()
            .iter()
            .all(|hold| hold.state.load(SeqCst) == FREE)
    }

    pub fn shadow_index(&self) -> u64 {
        self.shadow_index.load(SeqCst)
    }

    /// Moves the shadow index to where `step` says, unless it gives `None`. Gives the earlier
    /// index, and how many slots were reserved without a hold.
    #[inline(always)]
    pub fn advance_shadow(
        &self,
        queue: Queue,
        owner: usize,
        step: impl Fn(u64) -> Option<u64>,
    ) -> (u64, u64) {
        let hold = self.claim(owner);
        // Until the real start is known, a lower bound keeps others from publishing past it. Whoever
        // sees the index move sees the bound.
        let bound = self.shadow_index();
        hold.inspect(|hold| hold.next.store(bound, Release));
        let (start, end) = match self.shadow_index.fetch_update(SeqCst, SeqCst, &step) {
            Ok(start) => (start, step(start).unwrap_or(start)),
            Err(start) => (start, start),
        };
        if end < start {
            queue.write_index().fetch_min(end, SeqCst);
        }
        let held = hold.filter(|_| end > start);
        match held {
            Some(hold) => hold.open(start, end),
            None => hold.into_iter().for_each(Hold::free),
        }
        // The bound may have held back another producer's packets, whose doorbell has come and gone.
        if start != bound || held.is_none() {
            fence(SeqCst);
            if self.publish(queue) {
                self.ring_for_published(queue);
            }
        }
        (
            start,
            if held.is_some() {
                0
            } else {
                end.saturating_sub(start)
            },
        )
    }

    /// Reserves `count` slots that nobody will edit, on a shadowed queue. Gives the first.
    #[inline]
    pub fn advance_unheld(&self, queue: Queue, count: u64) -> u64 {
        let start = self.shadow_index.fetch_add(count, SeqCst);
        let end = start.wrapping_add(count);
        // Otherwise the index moves past packets of others, whose doorbell may have come and gone.
        let only_ours = queue
            .write_index()
            .compare_exchange(start, end, SeqCst, SeqCst);
        if only_ours.is_err() && self.publish(queue) {
            self.ring_for_published(queue);
        }
        start
    }

    /// Reserves `count` slots behind a gate, if `allowed` still says so once the hold is visible.
    #[inline(always)]
    pub fn reserve_gated(
        &self,
        queue: Queue,
        owner: usize,
        count: u64,
        allowed: impl FnOnce() -> bool,
    ) -> Option<u64> {
        // The gate and the batch must fit in the ring together, and HIP keeps one slot empty.
        let hold = (count <= queue.size().saturating_sub(2)).then(|| self.claim(owner))??;
        if !allowed() {
            hold.free();
            return None;
        }
        let start = queue.write_index().fetch_add(count + 1, SeqCst) + 1;
        queue.prefetch(start - 1);
        hold.open(start, start + count);
        Some(start)
    }

    /// Edits and releases what the doorbell value `rung` vouches for: the reservation that it falls
    /// in, and the ringer's own earlier ones. Another thread's packets may look valid half written.
    #[inline(always)]
    pub fn release(&self, queue: Queue, ringer: usize, rung: u64, editor: &mut impl Editor) {
        let gated = !self.is_shadowed();
        for hold in self.in_use() {
            let contains = || {
                (hold.start.load(SeqCst) - u64::from(gated)..hold.end.load(SeqCst)).contains(&rung)
            };
            if !hold.begin_editing(|| hold.owner.load(SeqCst) == ringer || contains()) {
                continue;
            }
            let (start, next, end) = (
                hold.start.load(Relaxed),
                hold.next.load(Relaxed),
                hold.end.load(Relaxed),
            );
            let written = (next..end)
                .find(|&index| queue.written(index).is_none())
                .unwrap_or(end);
            // A gate opens once, so it stays shut on a half-written batch unless that was rung for.
            let gate = queue
                .slot(start.wrapping_sub(1))
                .filter(|_| gated && (written == end || contains()));
            if gated && gate.is_none() {
                hold.state.store(OPEN, SeqCst);
                continue;
            }
            for index in next..written {
                editor.edit(queue, queue.packet(index));
            }
            if let Some(gate) = gate {
                gate.make_empty();
                if written < end {
                    editor.missed(end - written);
                }
            }
            if gated {
                hold.free_gate();
            } else if written == end {
                hold.free();
            } else {
                hold.next.store(written, SeqCst);
                hold.state.store(OPEN, SeqCst);
            }
        }
    }

    /// Advances the real index as far as nothing is held, and says whether it moved.
    #[inline(always)]
    pub fn publish(&self, queue: Queue) -> bool {
        // In this order: a reservation that the index includes has already set its bound.
        let reserved = self.shadow_index();
        let limit = self
            .in_use()
            .iter()
            .map(|hold| hold.next.load(SeqCst))
            .fold(reserved, u64::min);
        let raise = |index| (index < limit).then_some(limit);
        (queue.write_index().fetch_update(SeqCst, SeqCst, raise)).is_ok()
    }

    /// A doorbell beyond the real write index makes the GPU overrun, so the producer's value is not used.
    #[inline(always)]
    pub fn ring_for_published(&self, queue: Queue) {
        if let Some(last) = queue.write_index().load(SeqCst).checked_sub(1) {
            queue.ring_doorbell(last);
        }
    }

    /// The first held slot of each reservation, where that slot has been written.
    pub fn waiting(&self, queue: Queue) -> impl Iterator<Item = u64> {
        let open = self
            .in_use()
            .iter()
            .filter(|hold| hold.state.load(SeqCst) == OPEN);
        open.map(|hold| hold.next.load(SeqCst))
            .filter(move |&next| queue.written(next).is_some())
    }

    fn in_use(&self) -> &[Hold] {
        &self.holds[..self.used.load(SeqCst)]
    }

    #[inline(always)]
    fn claim(&self, owner: usize) -> Option<&Hold> {
        let take = |hold: &Hold| {
            hold.state.load(Relaxed) == FREE
                && hold
                    .state
                    .compare_exchange(FREE, OPENING, SeqCst, Relaxed)
                    .is_ok()
        };
        let index = self.holds.iter().position(take)?;
        if self.used.load(SeqCst) <= index {
            self.used.fetch_max(index + 1, SeqCst);
        }
        self.holds[index].owner.store(owner, Relaxed);
        Some(&self.holds[index])
    }
}

impl Hold {
    fn open(&self, start: u64, end: u64) {
        self.start.store(start, Relaxed);
        self.end.store(end, Relaxed);
        self.next.store(start, Relaxed);
        self.state.store(OPEN, Release);
    }

    /// Behind a gate no producer depends on seeing another's hold go, so this needs no fence.
    fn free_gate(&self) {
        self.next.store(u64::MAX, Relaxed);
        self.state.store(FREE, Release);
    }

    /// Of two producers that free their holds and then publish, at least one sees both go.
    fn free(&self) {
        self.next.store(u64::MAX, Relaxed);
        self.state.store(FREE, SeqCst);
    }

    /// Takes an open hold that `concerns` the caller.
    #[inline(always)]
    fn begin_editing(&self, concerns: impl Fn() -> bool) -> bool {
        loop {
            let state = self.state.load(SeqCst);
            if state < OPEN || !concerns() {
                return false;
            }
            if self
                .state
                .compare_exchange(OPEN, EDITING, SeqCst, SeqCst)
                .is_ok()
            {
                // It may have been freed and opened again since `concerns` looked.
                if concerns() {
                    return true;
                }
                self.state.store(OPEN, SeqCst);
                return false;
            }
            // Only when two threads ring for one reservation. The other is editing, not writing.
            std::thread::yield_now();
        }
    }
}
