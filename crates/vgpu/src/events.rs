//! Events, on which the runtime's threads sleep until the GPU interrupts them.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use wavetap_chaos::{Behaviour, Chaos};

use crate::config::Gpu;
use crate::driver::lock;
use crate::os::Errno;

/// The mailboxes in the runtime's event page. A signal event's id is its mailbox's number.
const MAILBOXES: u32 = 4096;

pub struct Events {
    events: Mutex<BTreeMap<u32, Event>>,
    mailboxes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Signal,
    MemoryFault,
    /// A kind that this GPU never raises, such as a hardware exception.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryFault {
    pub gpu: Gpu,
    pub address: u64,
}

/// One event of a wait.
#[derive(Debug, PartialEq, Eq)]
pub struct Awaited {
    pub id: u32,
    /// The age at which the waiter last saw the event, or 0 if it does not count. A signal
    /// event that fires brings it up to date.
    pub age: u64,
    pub fault: Option<MemoryFault>,
}

struct Event {
    kind: Kind,
    auto_reset: bool,
    set: bool,
    /// One more than the number of times it has fired.
    age: u64,
    fault: Option<MemoryFault>,
    waiters: Vec<Arc<Condvar>>,
}

impl Events {
    pub fn new(chaos: Chaos) -> Events {
        let few = 16 << chaos.dice(Behaviour::FewEvents as u64).below(4);
        Events {
            events: Mutex::default(),
            mailboxes: if chaos.has(Behaviour::FewEvents) {
                few
            } else {
                MAILBOXES
            },
        }
    }

    pub fn create(&self, kind: Kind, auto_reset: bool) -> Result<u32, Errno> {
        let mut events = lock(&self.events);
        let ids = if kind == Kind::Signal {
            1..self.mailboxes
        } else {
            MAILBOXES..u32::MAX
        };
        let mut taken = events.range(ids.clone()).map(|(&id, _)| id);
        let id = { ids }
            .find(|&id| taken.next() != Some(id))
            .ok_or(Errno(libc::ENOSPC))?;
        let event = Event {
            kind,
            auto_reset,
            set: false,
            age: 1,
            fault: None,
            waiters: Vec::new(),
        };
        events.insert(id, event);
        Ok(id)
    }

    pub fn destroy(&self, id: u32) -> Result<(), Errno> {
        lock(&self.events).remove(&id).ok_or(Errno::INVALID)?.fire();
        Ok(())
    }

    pub fn set(&self, id: u32) -> Result<(), Errno> {
        lock(&self.events)
            .get_mut(&id)
            .ok_or(Errno::INVALID)?
            .fire();
        Ok(())
    }

    pub fn reset(&self, id: u32) -> Result<(), Errno> {
        lock(&self.events).get_mut(&id).ok_or(Errno::INVALID)?.set = false;
        Ok(())
    }

    /// An interrupt from a packet. Like the driver, it ignores an event that is gone.
    pub fn interrupt(&self, id: u32) {
        let _ = self.set(id);
    }

    /// An interrupt from a wave, which may carry only the low byte of an id. Every event that fits
    /// fires: a waiter looks at its signal, so waking too many does no harm.
    pub fn interrupt_by_low_byte(&self, byte: u8) {
        let mut events = lock(&self.events);
        let fitting = events
            .range_mut(..MAILBOXES)
            .filter(|(id, _)| **id as u8 == byte);
        fitting.for_each(|(_, event)| event.fire());
    }

    /// Returns false if the program has no event for faults.
    pub fn raise(&self, fault: MemoryFault) -> bool {
        let mut heard = false;
        for event in lock(&self.events).values_mut() {
            if event.kind == Kind::MemoryFault {
                event.fault = Some(fault);
                event.fire();
                heard = true;
            }
        }
        heard
    }

    /// Sleeps until one or all of the events have fired. Returns false if the time ran out.
    pub fn wait(
        &self,
        awaited: &mut [Awaited],
        all: bool,
        timeout: Duration,
    ) -> Result<bool, Errno> {
        let deadline = Instant::now() + timeout;
        let mut events = lock(&self.events);
        if awaited.iter().any(|entry| !events.contains_key(&entry.id)) {
            return Err(Errno::INVALID);
        }
        let wake = Arc::new(Condvar::new());
        let quiet_ages: Vec<u64> = (awaited.iter())
            .filter_map(|entry| Some(events.get_mut(&entry.id)?.join(entry.age, &wake)))
            .collect();

        let outcome = loop {
            let fired = awaited
                .iter()
                .zip(&quiet_ages)
                .try_fold(0, |fired, (entry, &quiet)| {
                    Some(fired + usize::from(events.get(&entry.id)?.age != quiet))
                });
            let left = deadline.saturating_duration_since(Instant::now());
            match fired {
                None => break Err(Errno(libc::EIO)),
                Some(fired) if fired == awaited.len() || (fired > 0 && !all) => break Ok(true),
                Some(_) if left.is_zero() => break Ok(false),
                Some(_) => {}
            }
            events = wake
                .wait_timeout(events, left)
                .unwrap_or_else(|poison| poison.into_inner())
                .0;
        };

        for (entry, quiet) in awaited.iter_mut().zip(quiet_ages) {
            let Some(event) = events.get_mut(&entry.id) else {
                continue;
            };
            event.waiters.retain(|waiter| !Arc::ptr_eq(waiter, &wake));
            if outcome == Ok(true) && event.age != quiet {
                entry.fault = event.fault;
                if event.kind == Kind::Signal && entry.age != 0 {
                    entry.age = event.age;
                }
            }
        }
        outcome
    }
}

impl Event {
    fn fire(&mut self) {
        self.set = !self.auto_reset || self.waiters.is_empty();
        self.age += 1;
        self.waiters.iter().for_each(|waiter| waiter.notify_one());
    }

    /// Adds a waiter. Returns the age at which the event has no news for it: 0, which no event
    /// has, if there is news already.
    fn join(&mut self, seen_age: u64, wake: &Arc<Condvar>) -> u64 {
        let missed = self.kind == Kind::Signal && seen_age != 0 && seen_age != self.age;
        let news = self.set || missed;
        self.set &= !self.auto_reset;
        self.waiters.push(Arc::clone(wake));
        if news { 0 } else { self.age }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ages that a wait without sleep gives back, if it succeeds.
    fn poll(events: &Events, entries: &[(u32, u64)], all: bool) -> Option<Vec<u64>> {
        let mut awaited: Vec<_> = entries
            .iter()
            .map(|&(id, age)| Awaited {
                id,
                age,
                fault: None,
            })
            .collect();
        let fired = events.wait(&mut awaited, all, Duration::ZERO).unwrap();
        fired.then(|| awaited.iter().map(|entry| entry.age).collect())
    }

    #[test]
    fn a_waiter_with_an_old_age_hears_of_a_firing_that_another_consumed() {
        let events = Events::new(Chaos::default());
        let id = events.create(Kind::Signal, true).unwrap();
        assert_eq!(poll(&events, &[(id, 1)], false), None);
        events.interrupt(id);
        assert_eq!(poll(&events, &[(id, 0)], false), Some(vec![0]));
        assert_eq!(poll(&events, &[(id, 0)], false), None);
        assert_eq!(poll(&events, &[(id, 1)], false), Some(vec![2]));
        assert_eq!(poll(&events, &[(id, 2)], false), None);
    }

    #[test]
    fn a_wait_for_all_needs_each() {
        let events = Events::new(Chaos::default());
        let [a, b] = [(); 2].map(|()| events.create(Kind::Signal, true).unwrap());
        events.interrupt(a);
        assert_eq!(poll(&events, &[(a, 1), (b, 1)], true), None);
        assert_eq!(poll(&events, &[(a, 1), (b, 1)], false), Some(vec![2, 1]));
        events.interrupt(b);
        assert_eq!(poll(&events, &[(a, 1), (b, 1)], true), Some(vec![2, 2]));
    }

    #[test]
    fn mailboxes_run_out_and_are_reused() {
        let events = Events::new(Chaos::default());
        let made = std::iter::from_fn(|| events.create(Kind::Signal, true).ok()).count();
        assert_eq!(made, 4095);
        events.destroy(77).unwrap();
        assert_eq!(events.create(Kind::Signal, true), Ok(77));
    }
}
