//! GPU work between its submission and its end, and the signals that time it.
//!
//! A dispatch with no completion signal gets one of ours. Work that has one keeps it, and we only
//! *borrow* it: we read it when it drops, or at the latest when the program reuses or destroys it.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_queue::ArrayQueue;
use wavetap_wire::message::{Body, Completion, Refusal, Work};

use super::abi::Signal;
use super::calls::Calls;
use super::describe;
use crate::process::Generation;
use crate::session::Session;
use crate::sys;

/// Signals made ahead of need, and the most that are kept for reuse.
const FIRST_SIGNALS: usize = 256;
const SPARE_SIGNALS: usize = 16384;
const INCOMING: usize = 8192;
/// Kernels of one queue can finish out of order. A sweep looks this far past one that has not.
const LOOK_AHEAD: usize = 32;
const FILTER: usize = 4096;

/// One dispatch or copy.
#[derive(Clone, Copy)]
pub struct Flight {
    pub generation: Generation,
    pub id: u64,
    pub signal: Signal,
    /// For a dispatch. Its kernel tells which GPU's clock stamped it.
    pub kernel_object: u64,
    pub queue: u64,
}

pub struct Flights {
    spare: ArrayQueue<Signal>,
    /// Flights on our own signals, on their way from a hook to the collector.
    incoming: ArrayQueue<Flight>,
    /// Counts borrowed signals by hash, so that a store to any other signal takes no lock.
    borrowed_filter: Box<[AtomicU32]>,
    /// How many flights the collector holds.
    held: AtomicUsize,
    collector: Mutex<Collector>,
}

#[derive(Default)]
struct Collector {
    /// Where completions go, from the start of a recording on this runtime until its end.
    outlet: Option<Outlet>,
    /// Calls of `hsa_shut_down` in progress. Meanwhile signals and agents may vanish.
    shutting_down: usize,
    /// By queue, in order of submission.
    own: HashMap<u64, VecDeque<Flight>>,
    borrowed: HashMap<Signal, Loan>,
}

struct Outlet {
    calls: Calls,
    session: Arc<Session>,
    ticks_per_second: u64,
    agent_of_kernel: HashMap<u64, u64>,
    /// For a kernel that no executable owns.
    only_gpu: Option<u64>,
}

/// The flights that share one of the program's signals. It holds only the last one's times.
struct Loan {
    flights: Vec<Flight>,
    /// Its value when all have finished.
    done_at: i64,
}

/// How hard a sweep looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    Recent,
    All,
}

impl Default for Flights {
    fn default() -> Self {
        Self {
            spare: ArrayQueue::new(SPARE_SIGNALS),
            incoming: ArrayQueue::new(INCOMING),
            borrowed_filter: (0..FILTER).map(|_| 0.into()).collect(),
            held: 0.into(),
            collector: Mutex::default(),
        }
    }
}

impl Flights {
    /// Starts reporting to `session`, beginning with the kernels that are already loaded.
    pub fn begin(&self, calls: Calls, session: Arc<Session>) {
        let gpus: Vec<u64> = calls
            .agents()
            .into_iter()
            .filter(|&agent| describe::is_gpu(calls, agent))
            .collect();
        let mut outlet = Outlet {
            calls,
            session,
            ticks_per_second: calls.ticks_per_second().max(1),
            agent_of_kernel: HashMap::new(),
            only_gpu: gpus.first().copied().filter(|_| gpus.len() == 1),
        };
        let mut collector = self.lock();
        outlet.describe_kernels(None);
        collector.outlet = Some(outlet);
        for _ in self.spare.len()..FIRST_SIGNALS {
            calls.create_signal().map(|signal| self.spare.push(signal));
        }
    }

    /// Reports what has finished, and stops. Our signals that the GPU still holds are never
    /// destroyed or reused, unless a later recording sees them drop.
    pub fn end(&self) {
        let mut collector = self.lock();
        self.sweep(&mut collector, Sweep::All);
        collector.outlet = None;
        self.forget_borrowed(&mut collector);
    }

    /// Call after an executable is frozen.
    pub fn loaded(&self, executable: u64) {
        let mut collector = self.lock();
        // The new kernels may have the addresses of unloaded ones, on another GPU.
        self.sweep(&mut collector, Sweep::Recent);
        if let Some(outlet) = &mut collector.outlet {
            outlet.describe_kernels(Some(executable));
        }
    }

    /// Returns once no other thread is reading signals or kernels.
    pub fn wait_for_collector(&self) {
        drop(self.lock());
    }

    /// A signal at 1, for a packet that has none. Only a burst that empties the pool makes a new one.
    #[inline]
    pub fn take_signal(&self) -> Option<Signal> {
        self.spare.pop().or_else(|| Calls::new()?.create_signal())
    }

    #[inline]
    pub fn add_own(&self, mut flight: Flight) {
        while let Err(back) = self.incoming.push(flight) {
            flight = back;
            self.sweep(&mut self.lock(), Sweep::Recent);
        }
    }

    /// Call before the GPU can start the work.
    pub fn add_borrowed(&self, flight: Flight) {
        let mut collector = self.lock();
        if collector
            .outlet
            .as_ref()
            .is_none_or(|outlet| outlet.session.generation != flight.generation)
        {
            return;
        }
        let value = flight.signal.value();
        if collector
            .borrowed
            .get(&flight.signal)
            .is_some_and(|loan| value <= loan.done_at)
        {
            self.end_loan(&mut collector, flight.signal);
        }
        let loan = collector.borrowed.entry(flight.signal).or_insert_with(|| {
            self.filter(flight.signal).fetch_add(1, Release);
            Loan {
                flights: Vec::new(),
                done_at: value,
            }
        });
        loan.flights.push(flight);
        loan.done_at = loan.done_at.saturating_sub(1);
        self.held.fetch_add(1, Relaxed);
    }

    /// The runtime turned down work that was passed to [`Flights::add_borrowed`].
    pub fn refused(&self, flight: Flight) {
        let mut collector = self.lock();
        if let Some(loan) = collector.borrowed.get_mut(&flight.signal)
            && loan.flights.pop_if(|last| last.id == flight.id).is_some()
        {
            loan.done_at += 1;
            self.held.fetch_sub(1, Relaxed);
        }
        if let Some(outlet) = &collector.outlet {
            outlet
                .session
                .send(&Refusal { id: flight.id }.encode_with(&[]));
        }
    }

    #[inline]
    pub fn may_be_borrowed(&self, signal: Signal) -> bool {
        self.filter(signal).load(Acquire) != 0
    }

    /// Call before the program stores to or destroys a signal that [`Flights::may_be_borrowed`].
    pub fn give_back(&self, signal: Signal) {
        self.end_loan(&mut self.lock(), signal);
    }

    /// Reports what has finished, unless `skip` says otherwise under the lock. Says whether any
    /// of this recording's work is left.
    pub fn collect(&self, sweep: Sweep, skip: impl FnOnce() -> bool) -> bool {
        if self.held.load(Relaxed) == 0 && self.incoming.is_empty() {
            return false;
        }
        let mut collector = self.lock();
        if skip() {
            return false;
        }
        self.sweep(&mut collector, sweep);
        let Some(outlet) = &collector.outlet else {
            return false;
        };
        let mut newest = collector.own.values().filter_map(VecDeque::back);
        !collector.borrowed.is_empty()
            || newest.any(|flight| flight.generation == outlet.session.generation)
    }

    /// Runs `shut_down` with the collector stopped. No lock is held, since it joins threads that may be in our hooks.
    pub fn during_shut_down<T>(&self, shut_down: impl FnOnce() -> T) -> T {
        let mut collector = self.lock();
        self.sweep(&mut collector, Sweep::All);
        collector.shutting_down += 1;
        drop(collector);
        let result = shut_down();
        self.lock().shutting_down -= 1;
        result
    }

    /// Call when the runtime has shut down, and every handle with it.
    pub fn clear(&self) {
        let mut collector = self.lock();
        while self.spare.pop().is_some() || self.incoming.pop().is_some() {}
        self.forget_borrowed(&mut collector);
        collector.own.clear();
        collector.outlet = None;
        self.held.store(0, Relaxed);
    }

    fn sweep(&self, collector: &mut Collector, sweep: Sweep) {
        // Counted first, so that a thread that has just waited never sees a flight in neither place.
        self.held.fetch_add(1, Relaxed);
        while let Some(flight) = self.incoming.pop() {
            collector
                .own
                .entry(flight.queue)
                .or_default()
                .push_back(flight);
            self.held.fetch_add(1, Relaxed);
        }
        self.held.fetch_sub(1, Relaxed);
        let Some(outlet) = collector
            .outlet
            .as_ref()
            .filter(|_| collector.shutting_down == 0)
        else {
            return;
        };

        collector.own.retain(|_, flights| {
            let mut passed = 0;
            while let Some(&flight) = flights
                .get(passed)
                .filter(|_| sweep == Sweep::All || passed < LOOK_AHEAD)
            {
                if flight.signal.value() > 0 {
                    passed += 1;
                    continue;
                }
                flights.remove(passed);
                outlet.report(flight, true);
                self.held.fetch_sub(1, Relaxed);
                flight.signal.reset();
                self.spare
                    .push(flight.signal)
                    .unwrap_or_else(|signal| outlet.calls.destroy_signal(signal));
            }
            !flights.is_empty()
        });

        let finished = collector
            .borrowed
            .iter()
            .filter(|(signal, loan)| signal.value() <= loan.done_at);
        let mut finished: Vec<_> = finished
            .map(|(&signal, loan)| (loan.flights.first().map(|f| f.id), signal))
            .collect();
        finished.sort_unstable_by_key(|&(id, _)| id);
        for (_, signal) in finished {
            self.end_loan(collector, signal);
        }
    }

    /// Work whose signal is taken back before it has dropped is reported without times.
    fn end_loan(&self, collector: &mut Collector, signal: Signal) {
        let Some(loan) = collector.borrowed.remove(&signal) else {
            return;
        };
        if let Some(outlet) = &collector.outlet {
            let timed = collector.shutting_down == 0
                && loan.flights.len() == 1
                && signal.value() <= loan.done_at;
            loan.flights
                .iter()
                .for_each(|&flight| outlet.report(flight, timed));
        }
        // Last, because from here on the program may reuse the signal without our lock.
        self.filter(signal).fetch_sub(1, Release);
        self.held.fetch_sub(loan.flights.len(), Relaxed);
    }

    fn forget_borrowed(&self, collector: &mut Collector) {
        for (signal, loan) in collector.borrowed.drain() {
            self.filter(signal).fetch_sub(1, Release);
            self.held.fetch_sub(loan.flights.len(), Relaxed);
        }
    }

    #[inline]
    fn filter(&self, signal: Signal) -> &AtomicU32 {
        // Signals lie in arrays, 128 bytes apart.
        &self.borrowed_filter[(signal.handle() >> 7) as usize % FILTER]
    }

    fn lock(&self) -> MutexGuard<'_, Collector> {
        sys::lock(&self.collector)
    }
}

impl Outlet {
    fn describe_kernels(&mut self, executable: Option<u64>) {
        for kernel in self.calls.kernels(executable) {
            self.agent_of_kernel
                .insert(kernel.kernel_object, kernel.agent);
            describe::kernel(self.calls, &self.session, &kernel);
        }
    }

    fn report(&self, flight: Flight, timed: bool) {
        if flight.generation != self.session.generation {
            return;
        }
        let agent = self
            .agent_of_kernel
            .get(&flight.kernel_object)
            .copied()
            .or(self.only_gpu)
            .unwrap_or(0);
        let (start, end) = match timed {
            true if flight.id >= Work::FIRST_COPY => self.calls.copy_times(flight.signal),
            true if agent != 0 => self.calls.dispatch_times(agent, flight.signal),
            _ => (0, 0),
        };
        let nanoseconds =
            |ticks| (u128::from(ticks) * 1_000_000_000 / u128::from(self.ticks_per_second)) as u64;
        let completion = Completion {
            id: flight.id,
            agent,
            start: nanoseconds(start),
            end: nanoseconds(end),
        };
        self.session.send(&completion.encode::<5>(0, 0));
    }
}
