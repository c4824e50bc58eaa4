//! The queues that the hooks have seen, and the watchdog over their holds.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::abi::Queue;
use super::hold::{Editor, Holds, NOBODY};
use crate::sys;

/// Queues that can be watched at once. A GPU has about two dozen.
const QUEUES: usize = 1024;
/// A packet that has been written this long with no doorbell is let through.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Queues {
    /// The address of each entry's queue, or 0. Searched without a lock.
    addresses: Box<[AtomicU64]>,
    holds: Box<[OnceLock<Holds>]>,
    used: AtomicUsize,
    /// Held to add or remove a queue, and by the watchdog, which so never reads a destroyed one.
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    /// By entry: the queue, and how often it was created. A cooperative queue is handed out many times.
    queues: HashMap<usize, (Queue, usize)>,
    /// By entry and slot: since when the watchdog has seen it waiting.
    waiting: HashMap<(usize, u64), Instant>,
    pauses: usize,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            addresses: (0..QUEUES).map(|_| 0.into()).collect(),
            holds: (0..QUEUES).map(|_| OnceLock::new()).collect(),
            used: 0.into(),
            registry: Mutex::default(),
        }
    }
}

impl Queues {
    #[inline]
    pub fn find(&self, queue: Queue) -> Option<&Holds> {
        self.holds[self.position(queue.address())?].get()
    }

    #[inline]
    fn position(&self, address: u64) -> Option<usize> {
        self.addresses[..self.used.load(Acquire)]
            .iter()
            .position(|known| known.load(Acquire) == address)
    }

    /// A queue that was made before we were there to see it.
    #[cold]
    pub fn adopt(&self, queue: Queue) -> Option<&Holds> {
        let mut registry = sys::lock(&self.registry);
        self.find(queue).or_else(|| {
            // Before any thread can find the queue, so that no gated packet outruns the bit.
            queue.enable_profiling();
            self.add(&mut registry, queue, None)
        })
    }

    /// A queue that no producer has seen yet, unless the runtime has handed it out before.
    pub fn shadow(&self, queue: Queue) {
        let mut registry = sys::lock(&self.registry);
        match self
            .position(queue.address())
            .and_then(|index| registry.queues.get_mut(&index))
        {
            Some((_, references)) => *references += 1,
            None => _ = self.add(&mut registry, queue, Some(queue.write_index().load(SeqCst))),
        }
    }

    fn add(
        &self,
        registry: &mut Registry,
        queue: Queue,
        shadow_index: Option<u64>,
    ) -> Option<&Holds> {
        let index = self
            .addresses
            .iter()
            .position(|address| address.load(Relaxed) == 0)?;
        let holds = self.holds[index].get_or_init(Holds::default);
        holds.reset(shadow_index);
        registry.queues.insert(index, (queue, 1));
        self.addresses[index].store(queue.address(), Release);
        self.used.fetch_max(index + 1, Release);
        Some(holds)
    }

    /// Call before the queue is destroyed.
    pub fn remove(&self, queue: Queue) {
        let mut registry = sys::lock(&self.registry);
        let Some(index) = self.position(queue.address()) else {
            return;
        };
        match registry.queues.get_mut(&index) {
            Some((_, references)) if *references > 1 => *references -= 1,
            // We did not count an adopted queue's users, and another of them may be behind a gate.
            _ if queue.is_shared()
                && self.find(queue).is_some_and(|holds| !holds.is_shadowed()) => {}
            _ => {
                registry.queues.remove(&index);
                self.addresses[index].store(0, Release);
            }
        }
    }

    /// Call when the runtime has shut down.
    pub fn clear(&self) {
        let mut registry = sys::lock(&self.registry);
        registry.queues.clear();
        self.addresses
            .iter()
            .for_each(|address| address.store(0, Release));
    }

    /// Runs `work`, which may destroy any queue, with the watchdog stopped.
    pub fn pause_watchdog<T>(&self, work: impl FnOnce() -> T) -> T {
        sys::lock(&self.registry).pauses += 1;
        let result = work();
        sys::lock(&self.registry).pauses -= 1;
        result
    }

    /// Runs `work` while no queue can be destroyed, and lets it ask whether one has been. The
    /// answer holds only for a queue that was seen since the hooks last went in.
    pub fn while_none_is_destroyed(&self, work: impl FnOnce(&dyn Fn(Queue) -> bool)) {
        let registry = sys::lock(&self.registry);
        if registry.pauses == 0 {
            work(&|queue| self.position(queue.address()).is_some());
        }
    }

    /// Whether taking the hooks out would leave some packet held for good.
    pub fn need_hooks(&self) -> bool {
        let known = self
            .addresses
            .iter()
            .zip(&self.holds)
            .filter(|(address, _)| address.load(SeqCst) != 0);
        known
            .filter_map(|(_, holds)| holds.get())
            .any(|holds| holds.is_shadowed() || !holds.is_idle())
    }

    /// Lets through the packets of a producer that rings its doorbell behind our back, or not at all.
    pub fn watch(&self, editor: &mut impl Editor) {
        let Registry {
            queues,
            waiting,
            pauses: 0,
        } = &mut *sys::lock(&self.registry)
        else {
            return;
        };
        let earlier = std::mem::take(waiting);
        for (&index, &(queue, _)) in queues.iter() {
            // A queue with no open hold is not read: it may have been destroyed between two attaches.
            let Some(holds) = self.holds[index].get().filter(|holds| !holds.is_idle()) else {
                continue;
            };
            for slot in holds.waiting(queue) {
                let since = earlier
                    .get(&(index, slot))
                    .copied()
                    .unwrap_or_else(Instant::now);
                waiting.insert((index, slot), since);
                if since.elapsed() >= PATIENCE {
                    holds.release(queue, NOBODY, slot, editor);
                    if holds.is_shadowed() {
                        holds.publish(queue);
                    }
                    holds.ring_for_published(queue);
                }
            }
        }
    }
}
