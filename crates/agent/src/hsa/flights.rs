//! GPU work between its submission and its end, and the signals that time it.
//!
//! A dispatch with no completion signal gets one of ours. Work that has one keeps it, and we only
//! *borrow* it: we read it when it drops, or at the latest when the program reuses or destroys it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_queue::ArrayQueue;
use wavetap_wire::message::{Body, Completion, Refusal, Work};

use super::abi::{Place, Queue, Signal};
use super::calls::{Calls, KernelSymbol};
use super::conveyor::Conveyor;
use super::describe;
use super::lane::{End, Lane};
use crate::process::{self, Generation, guarded};
use crate::session::Session;
use crate::sys;

/// Signals made ahead of need, and the most that are kept for reuse.
const FIRST_SIGNALS: usize = 256;
const CONVEYED_SIGNALS: usize = 2048;
const SPARE_SIGNALS: usize = 16384;
const INCOMING: usize = 8192;
/// Signals that may be given up for good, at about 200 bytes each, before we hand out no more.
const ABANDONED_SIGNALS: usize = 65536;
const FILTER: usize = 4096;
/// The id of a barrier, which is followed only for what its end says of the kernels before it.
const WITNESS: u64 = 0;

const LOST_EDIT: &str = "some kernels ran without times: the GPU had copied their packets before wavetap could add a signal\nhelp: start the program with `wavetap record`, which holds packets in another way";
const NO_SIGNAL: &str = "some kernels have no times: wavetap had no signal left to time them with";
const NO_TICKS: &str =
    "some kernels ran without times: the GPU had not yet noticed that their queue is profiled";
const NO_COPY_TIMES: &str = "some copies ran without times: the runtime did them on a queue of its own, and the GPU has not noticed that it is profiled";

/// One dispatch or copy.
#[derive(Clone, Copy)]
pub struct Flight {
    pub generation: Generation,
    pub id: u64,
    pub signal: Signal,
    /// For a dispatch. Its kernel tells which GPU's clock stamped it.
    pub kernel_object: u64,
    pub queue: u64,
    /// For a packet.
    pub place: Option<Place>,
}

pub struct Flights {
    /// Our own signals on their way to a hook, and their flights on their way to the collector.
    conveyor: Conveyor<Signal, Flight, CONVEYED_SIGNALS>,
    /// The same, for a burst that has emptied the conveyor.
    spare: ArrayQueue<Signal>,
    incoming: ArrayQueue<Flight>,
    /// Counts borrowed signals by hash, so that a store to any other signal takes no lock.
    borrowed_filter: Box<[AtomicU32]>,
    /// How many flights the collector holds.
    held: AtomicUsize,
    /// Signals that a packet may still name, though its kernel has ended. They are never used again.
    abandoned: AtomicUsize,
    /// Held while asking the loader for kernels, and taken before the collector. The collector must
    /// not be held then: a thread may enter our hooks while it has the loader's own lock.
    listing: Mutex<()>,
    collector: Mutex<Collector>,
}

#[derive(Default)]
struct Collector {
    /// Where completions go, from the start of a recording on this runtime until its end.
    outlet: Option<Outlet>,
    /// Calls of `hsa_shut_down` in progress. Meanwhile signals and agents may vanish.
    shutting_down: usize,
    /// By queue.
    own: HashMap<u64, Lane>,
    borrowed: HashMap<Signal, Loan>,
}

struct Outlet {
    calls: Calls,
    session: Arc<Session>,
    ticks_per_second: u64,
    agent_of_kernel: HashMap<u64, u64>,
    /// For a kernel that no executable owns.
    only_gpu: Option<u64>,
    /// The ids of the queues that have given no ticks, and those among them still to be remapped.
    unstamped: HashSet<u64>,
    to_remap: Vec<Queue>,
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
            conveyor: Conveyor::default(),
            spare: ArrayQueue::new(SPARE_SIGNALS),
            incoming: ArrayQueue::new(INCOMING),
            borrowed_filter: (0..FILTER).map(|_| 0.into()).collect(),
            held: 0.into(),
            abandoned: 0.into(),
            listing: Mutex::default(),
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
            unstamped: HashSet::new(),
            to_remap: Vec::new(),
        };
        // An attach gives back a reference to the runtime next, and the spare signals with it.
        let ahead = if outlet.session.launched {
            FIRST_SIGNALS
        } else {
            0
        };
        let _listing = sys::lock(&self.listing);
        describe::code_objects(calls, &outlet.session, None);
        outlet.describe_kernels(calls.kernels(None));
        self.lock().outlet = Some(outlet);
        for signal in (self.conveyor.stock()..ahead).filter_map(|_| calls.create_signal()) {
            let refused = self.conveyor.keeper().offer(signal);
            refused.unwrap_or_else(|signal| self.keep(calls, signal));
        }
    }

    /// Reports what has finished, and stops. Our signals that the GPU still holds are never
    /// destroyed or reused, unless a later recording sees them drop.
    pub fn end(&self) {
        let mut collector = self.lock();
        self.sweep(&mut collector, Sweep::All);
        self.destroy_spares(&collector);
        collector.outlet = None;
        self.forget_borrowed(&mut collector);
    }

    /// Call after an executable is frozen.
    pub fn loaded(&self, executable: u64) {
        let _listing = sys::lock(&self.listing);
        let outlet = self
            .lock()
            .outlet
            .as_ref()
            .map(|outlet| (outlet.calls, outlet.session.clone()));
        let kernels = outlet.map(|(calls, session)| {
            describe::code_objects(calls, &session, Some(executable));
            calls.kernels(Some(executable))
        });
        let mut collector = self.lock();
        // The new kernels may have the addresses of unloaded ones, on another GPU.
        self.sweep(&mut collector, Sweep::Recent);
        if let Some(outlet) = &mut collector.outlet {
            outlet.describe_kernels(kernels.unwrap_or_default());
        }
    }

    /// Returns once no other thread is reading signals or kernels.
    pub fn wait_for_collector(&self) {
        drop(sys::lock(&self.listing));
        drop(self.lock());
    }

    /// Gives `edit` a signal at 1 for a packet that has none, and follows the flight that it returns.
    /// Says whether there was a signal.
    #[inline(always)]
    pub fn add_own(&self, mut edit: impl FnMut(Signal) -> Flight) -> bool {
        self.conveyor.exchange(
            #[inline(always)]
            |signal| Some(edit(signal)),
        ) || self.take_spare().is_some_and(|signal| {
            self.add_incoming(edit(signal));
            true
        })
    }

    /// Only a burst that empties the pool makes a new one.
    #[cold]
    fn take_spare(&self) -> Option<Signal> {
        self.spare.pop().or_else(|| {
            let calls = Calls::new().filter(|_| self.abandoned.load(Relaxed) < ABANDONED_SIGNALS);
            calls?.create_signal()
        })
    }

    /// Reports a dispatch for which [`Flights::add_own`] had no signal.
    pub fn add_untimed(&self, id: u64) {
        if let Some(Outlet { session, .. }) = &self.lock().outlet {
            session.note(NO_SIGNAL);
            let completion = Completion {
                id,
                ..Completion::default()
            };
            session.send(&completion.encode::<{ Completion::WORDS }>(0, 0));
        }
    }

    /// Borrows the signal of a packet that is no kernel, if kernels may be waiting for a verdict.
    pub fn add_witness(&self, generation: Generation, signal: Signal, place: Place) {
        if !self.is_empty() {
            self.add_borrowed(Flight {
                generation,
                id: WITNESS,
                signal,
                kernel_object: 0,
                queue: place.queue.id(),
                place: Some(place),
            });
        }
    }

    #[cold]
    fn add_incoming(&self, mut flight: Flight) {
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

    /// Runs `add`, by which the program adds `by` to a signal that [`Flights::may_be_borrowed`].
    /// A producer may count its work so, and the GPU's part must be told from the program's.
    pub fn shift(&self, signal: Signal, by: i64, add: impl FnOnce()) {
        let mut collector = self.lock();
        match collector.borrowed.get_mut(&signal) {
            Some(loan) if signal.value() > loan.done_at => {
                loan.done_at = loan.done_at.wrapping_add(by)
            }
            _ => _ = guarded(|| self.end_loan(&mut collector, signal)),
        }
        add();
    }

    /// Reports what has finished, unless `skip` says otherwise under the lock. Says whether any
    /// of this recording's work is left.
    pub fn collect(&self, sweep: Sweep, skip: impl FnOnce() -> bool) -> bool {
        if self.is_empty() {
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
        let newest = collector.own.values().filter_map(Lane::newest);
        let borrowed = collector.borrowed.values().flat_map(|loan| &loan.flights);
        (newest.map(|(flight, _)| flight).chain(borrowed))
            .any(|flight| flight.id != WITNESS && flight.generation == outlet.session.generation)
    }

    /// Does the collector's work that touches queues. Those that are `readable` stay so meanwhile.
    pub fn look_at_queues(&self, readable: impl Fn(Queue) -> bool, detaching: bool) {
        let Collector {
            outlet: Some(outlet),
            own,
            ..
        } = &mut *self.lock()
        else {
            return;
        };
        (outlet.to_remap.drain(..))
            .filter(|&queue| readable(queue))
            .for_each(Queue::remap);
        for (&id, lane) in own {
            // The queue of an earlier recording's flight may have been destroyed unseen.
            if let Some(&(flight, Place { queue, .. })) = lane.newest()
                && flight.generation == outlet.session.generation
                && readable(queue)
                && queue.id() == id
            {
                lane.look_at(queue, detaching);
            }
        }
    }

    /// Runs `shut_down` with the collector stopped. No lock is held, since it joins threads that may be in our hooks.
    pub fn during_shut_down<T>(&self, shut_down: impl FnOnce() -> T) -> T {
        let mut collector = self.lock();
        self.sweep(&mut collector, Sweep::All);
        self.destroy_spares(&collector);
        collector.shutting_down += 1;
        drop(collector);
        let result = shut_down();
        self.lock().shutting_down -= 1;
        result
    }

    /// Call when the runtime has shut down, and every handle with it.
    pub fn clear(&self) {
        let mut collector = self.lock();
        self.remove_spares(drop);
        self.conveyor.keeper().collect(drop);
        while self.incoming.pop().is_some() {}
        self.forget_borrowed(&mut collector);
        collector.own.clear();
        collector.outlet = None;
        self.held.store(0, Relaxed);
        self.abandoned.store(0, Relaxed);
    }

    /// In this order: a flight on its way from the one place to the other is counted meanwhile.
    fn is_empty(&self) -> bool {
        self.conveyor.is_idle() && self.incoming.is_empty() && self.held.load(SeqCst) == 0
    }

    /// ROCm 7 warns at exit of each signal that is left.
    fn destroy_spares(&self, collector: &Collector) {
        if let Some(outlet) = collector
            .outlet
            .as_ref()
            .filter(|_| collector.shutting_down == 0)
        {
            self.remove_spares(|signal| outlet.calls.destroy_signal(signal));
        }
    }

    fn remove_spares(&self, mut take: impl FnMut(Signal)) {
        while self.conveyor.exchange(|signal| {
            take(signal);
            None
        }) {}
        std::iter::from_fn(|| self.spare.pop()).for_each(take);
    }

    /// For a signal that the conveyor has no room for.
    fn keep(&self, calls: Calls, signal: Signal) {
        (self.spare.push(signal)).unwrap_or_else(|signal| calls.destroy_signal(signal));
    }

    fn sweep(&self, collector: &mut Collector, sweep: Sweep) {
        // Counted first, so that a thread that has just waited never sees a flight in neither place.
        self.held.fetch_add(1, SeqCst);
        let mut arrived = Vec::new();
        self.conveyor
            .keeper()
            .collect(|flight| arrived.push(flight));
        arrived.extend(std::iter::from_fn(|| self.incoming.pop()));
        arrived.sort_unstable_by_key(|flight| (flight.generation, flight.id));
        for run in arrived.chunk_by(|a, b| a.queue == b.queue) {
            let lane = collector.own.entry(run[0].queue).or_default();
            let placed = run
                .iter()
                .filter_map(|&flight| Some((flight, flight.place?)));
            self.held.fetch_add(placed.clone().count(), Relaxed);
            placed.for_each(|(flight, place)| lane.push(flight, place));
        }
        self.held.fetch_sub(1, Relaxed);
        if collector.outlet.is_none() || collector.shutting_down > 0 {
            return;
        }

        // These first, since their ends may settle the others.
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

        let Collector {
            outlet: Some(outlet),
            own,
            ..
        } = collector
        else {
            return;
        };
        let mut keeper = self.conveyor.keeper();
        own.retain(|_, lane| {
            lane.sweep(sweep, |flight, end| {
                if let Some(Err(signal)) = self
                    .land(outlet, flight, end)
                    .map(|free| keeper.offer(free))
                {
                    self.keep(outlet.calls, signal);
                }
            });
            lane.newest().is_some()
        });
    }

    /// Reports a flight on one of our own signals, and gives that if it can be used again.
    fn land(&self, outlet: &mut Outlet, flight: Flight, end: End) -> Option<Signal> {
        outlet.report(flight, end == End::Signalled);
        process::get().hsa.probes.landed(&flight, true);
        self.held.fetch_sub(1, Relaxed);
        if end == End::Signalled {
            flight.signal.reset();
            return Some(flight.signal);
        }
        self.abandoned.fetch_add(1, Relaxed);
        if flight.generation == outlet.session.generation {
            outlet.session.note(LOST_EDIT);
        }
        None
    }

    /// Work whose signal is taken back before it has dropped is reported without times.
    fn end_loan(&self, collector: &mut Collector, signal: Signal) {
        let Some(loan) = collector.borrowed.remove(&signal) else {
            return;
        };
        let done = collector.shutting_down == 0 && signal.value() <= loan.done_at;
        for &flight in &loan.flights {
            if let Some(place) = flight.place.filter(|_| done) {
                // The kernels before it may still be on their way to their lane.
                collector
                    .own
                    .entry(flight.queue)
                    .or_default()
                    .started(place);
            }
            if let Some(outlet) = &mut collector.outlet {
                outlet.report(flight, done && loan.flights.len() == 1);
            }
            process::get().hsa.probes.landed(&flight, done);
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
    fn describe_kernels(&mut self, kernels: Vec<KernelSymbol>) {
        for kernel in kernels {
            self.agent_of_kernel
                .insert(kernel.kernel_object, kernel.agent);
            describe::kernel(self.calls, &self.session, &kernel);
        }
    }

    fn report(&mut self, flight: Flight, timed: bool) {
        if flight.generation != self.session.generation || flight.id == WITNESS {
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
        match flight.place {
            Some(place) if timed && flight.signal.ticks().1 == 0 => {
                self.session.note(NO_TICKS);
                if self.unstamped.insert(flight.queue) {
                    self.to_remap.push(place.queue);
                }
            }
            None if timed && start == end => self.session.note(NO_COPY_TIMES),
            _ => {}
        }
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
