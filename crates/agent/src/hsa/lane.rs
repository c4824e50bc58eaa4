//! The dispatches of one queue that carry our signals, and how to tell that one has lost its signal.
//!
//! A GPU may copy a packet from behind a gate, before our edit, and run that copy. Our signal then
//! never drops. The read index alone never means that a kernel has ended, but a packet with the
//! barrier bit starts only once all before it have. So the evidence is always a later packet's.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::abi::{Place, Queue};
use super::flights::{Flight, Sweep};

/// Kernels of one queue can finish out of order. A sweep looks this far past one that has not.
const LOOK_AHEAD: usize = 32;
/// A packet this far behind the read index has started, however far the GPU reads ahead.
const LONG_PAST: u64 = 256;
/// How long a detach gives a signal whose packet the GPU has left behind.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// Its signal has dropped.
    Signalled,
    /// It has ended, and its signal has not dropped.
    Silent,
}

#[derive(Default)]
pub struct Lane {
    /// In order of submission.
    flights: VecDeque<(Flight, Place)>,
    /// Every packet before this index has ended.
    ended: u64,
    /// During a detach: what `ended` becomes, and when.
    presumed: Option<(u64, Instant)>,
}

impl Lane {
    pub fn push(&mut self, flight: Flight, place: Place) {
        self.flights.push_back((flight, place));
    }

    pub fn newest(&self) -> Option<&(Flight, Place)> {
        self.flights.back()
    }

    /// The packet at `place` has started.
    pub fn started(&mut self, place: Place) {
        if place.barrier {
            self.ended = self.ended.max(place.index);
        }
    }

    /// Takes out the flights that have ended.
    pub fn sweep(&mut self, sweep: Sweep, mut take: impl FnMut(Flight, End)) {
        let mut passed = 0;
        while let Some(&(flight, place)) =
            (self.flights.get(passed)).filter(|_| sweep == Sweep::All || passed < LOOK_AHEAD)
        {
            let end = match flight.signal.value() {
                ..=0 => End::Signalled,
                _ if place.index < self.ended => End::Silent,
                _ => {
                    passed += 1;
                    continue;
                }
            };
            self.flights.remove(passed);
            take(flight, end);
            if place.barrier && place.index > self.ended {
                // That settles the flights that were passed over.
                (self.ended, passed) = (place.index, 0);
            }
        }
    }

    /// Learns what it can from the queue's indices, for when no later signal tells.
    pub fn look_at(&mut self, queue: Queue, detaching: bool) {
        let read = queue.read_index();
        let places = self.flights.iter().map(|&(_, place)| place);
        let far_behind = places
            .clone()
            .take_while(|place| place.index + LONG_PAST < read);
        let in_order = |place: &Place| place.barrier;
        let started = far_behind.filter(in_order).last();

        // Later packets now pass unseen, so they are taken to have the barrier bit if ours had.
        // The very next one may be a gate, which has none, unless it is the last of all.
        let drained = queue
            .write_index()
            .load(std::sync::atomic::Ordering::Acquire)
            == read;
        let overtaken = |place: &Place| detaching && place.index + 2 - u64::from(drained) < read;
        let last_overtaken = places.take_while(overtaken).filter(in_order).last();
        match self.presumed {
            Some((_, due)) if Instant::now() < due => {}
            presumed => {
                let settled = presumed.filter(|_| detaching).map_or(0, |(index, _)| index);
                self.ended = self.ended.max(settled);
                self.presumed =
                    last_overtaken.map(|place| (place.index + 1, Instant::now() + GRACE));
            }
        }
        started.into_iter().for_each(|place| self.started(place));
    }
}
