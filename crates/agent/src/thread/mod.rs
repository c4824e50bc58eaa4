//! The hot path: each thread's ring, and what the thread is in the middle of.
//!
//! A thread caches what it needs of the recording in thread-local storage, with no reference
//! count. It marks its [`Slot`] busy and checks the generation before each use of the channel; a
//! detach changes the generation, then waits for every slot to be idle before it unmaps.
#![allow(unsafe_code)]

mod call;
mod local;
mod output;
mod span;
mod stack;

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::time::{Duration, Instant};

use wavetap_wire::message::{self, Body, Header, Work};
use wavetap_wire::{Clock, Lost, Producer, RINGS, Ring, Running, Sources, Words};

pub use self::call::{Scope, needs_no_scope, traced};
pub use self::span::{OpenSpan, Span};
use crate::api::Function;
use crate::process::{self, Generation, OFF};
use crate::session::Session;
use crate::{service, sys};

/// Correlation ids are taken in blocks, so that threads do not contend for the counter.
const IDS_AT_A_TIME: u64 = 1024;

/// This thread, if a recording is on.
#[inline(always)]
pub fn recording() -> Option<&'static Thread> {
    let generation = process::generation();
    if generation == OFF {
        return None;
    }
    let thread = this_thread();
    (thread.generation.get() == generation || thread.bind()).then_some(thread)
}

/// A number that no other living thread has. Never 0.
#[inline]
pub fn identity() -> usize {
    ptr::from_ref(this_thread()) as usize
}

/// The source of the outermost hooked call that this thread is in, if it is in one.
/// RCCL reaches the GPU only through HIP, and so counts as HIP.
#[inline]
pub fn outer_source() -> Sources {
    match this_thread().outer.source() {
        Some(Sources::RCCL) => Sources::HIP_RUNTIME,
        source => source.unwrap_or(Sources::NONE),
    }
}

/// Counts a loss in the current recording, if there is one.
#[cold]
pub fn lose(what: Lost, count: u64) {
    process::guarded(|| {
        process::get()
            .sessions
            .current()
            .map(|session| session.lose(what, count))
    });
}

/// Not `Sync`, so a reference cannot leave the thread that it describes.
pub struct Thread {
    generation: Cell<Generation>,
    sources: Cell<Sources>,
    clock: Cell<Clock>,
    tid: Cell<u32>,
    next_id: Cell<u64>,
    end_of_ids: Cell<u64>,
    outer: Outer,
    /// How many recorded calls it is in.
    depth: Cell<u8>,
    /// The innermost open span, or 0.
    span: Cell<u64>,
    /// `None` if every ring is taken.
    link: Cell<Option<Link>>,
    producer: Cell<Producer>,
    /// The position up to which the ring has its pages.
    mapped: Cell<u64>,
}

/// The outermost call in progress. GPU work is put down to it.
struct Outer {
    /// Without one, the other fields mean nothing.
    function: Cell<Option<&'static Function>>,
    correlation: Cell<u64>,
    stream: Cell<u64>,
    graph: Cell<u64>,
    /// How many dispatches and copies it has made.
    submitted: Cell<u64>,
    /// Its call stack, once that is taken.
    stack: Cell<u32>,
}

impl Outer {
    const fn none() -> Self {
        Self {
            function: Cell::new(None),
            correlation: Cell::new(0),
            stream: Cell::new(0),
            graph: Cell::new(0),
            submitted: Cell::new(0),
            stack: Cell::new(0),
        }
    }

    #[inline(always)]
    fn begin(&self, function: &'static Function, correlation: u64, stream: u64) {
        self.function.set(Some(function));
        self.correlation.set(correlation);
        self.stream.set(stream);
        self.graph.set(0);
        self.submitted.set(0);
        self.stack.set(0);
    }

    #[inline(always)]
    fn end(&self) {
        self.function.set(None);
    }

    #[inline(always)]
    fn is_open(&self) -> bool {
        self.function.get().is_some()
    }

    #[inline]
    fn source(&self) -> Option<Sources> {
        self.function.get().map(|function| function.source)
    }
}

/// All but `slot` may be used only inside [`Thread::with_link`].
#[derive(Clone, Copy)]
struct Link {
    slot: &'static Slot,
    session: *const Session,
    ring: Ring<'static>,
    running: &'static Running,
}

#[inline(always)]
fn this_thread() -> &'static Thread {
    let shortcut = local::shortcut();
    shortcut.get().unwrap_or_else(|| find_this_thread(shortcut))
}

#[cold]
#[inline(never)]
fn find_this_thread(shortcut: &Cell<Option<&'static Thread>>) -> &'static Thread {
    thread_local! {
        static THREAD: Thread = const {
            Thread {
                generation: Cell::new(OFF),
                sources: Cell::new(Sources::NONE),
                clock: Cell::new(Clock::Boot),
                tid: Cell::new(0),
                next_id: Cell::new(0),
                end_of_ids: Cell::new(0),
                outer: Outer::none(),
                depth: Cell::new(0),
                span: Cell::new(0),
                link: Cell::new(None),
                producer: Cell::new(Producer::NOWHERE),
                mapped: Cell::new(0),
            }
        };
    }
    // SAFETY: the value has no destructor, so it lasts as long as the only thread that can use it.
    let thread = unsafe { &*THREAD.with(ptr::from_ref) };
    shortcut.set(Some(thread));
    thread
}

impl Thread {
    #[inline]
    pub fn records(&self, sources: Sources) -> bool {
        self.sources
            .get()
            .without(process::paused())
            .has_any(sources)
    }

    pub fn generation(&self) -> Generation {
        self.generation.get()
    }

    #[inline(always)]
    pub fn stamp(&self) -> u64 {
        sys::stamp(self.clock.get())
    }

    /// Notes that the outermost call replays this graph.
    pub fn set_graph(&self, graph: u64) {
        self.outer.graph.set(graph);
    }

    /// Where something that the thread does now comes from. Its `id` is 0.
    #[inline(always)]
    pub fn work(&self) -> Work {
        let work = Work {
            stamp: self.stamp(),
            span: self.span.get(),
            ..Work::default()
        };
        match &self.outer {
            outer if outer.is_open() => Work {
                correlation: outer.correlation.get(),
                stream: outer.stream.get(),
                graph: outer.graph.get(),
                ordinal: outer.submitted.get() + 1,
                ..work
            },
            _ => work,
        }
    }

    /// As [`Thread::work`] with the stack, and counts one piece of GPU work. Call it also for work that
    /// is not recorded, so that a graph's nodes keep their numbers.
    #[inline(always)]
    pub fn next_work(&self) -> Work {
        let stack = self.stack().into();
        let work = Work {
            stack,
            ..self.work()
        };
        self.outer.submitted.set(work.ordinal);
        work
    }

    /// A message whose header names this thread and its outermost call.
    #[inline(always)]
    pub fn encode<T: Body, const N: usize>(&self, body: &T) -> [u64; N] {
        let function = self.outer.function.get();
        body.encode(
            function.map_or(Header::NO_FUNCTION, |it| it.id),
            self.tid.get(),
        )
    }

    /// The same for a message that another thread writes later.
    #[inline]
    pub fn header(&self) -> Header {
        Header(self.encode::<_, 2>(&message::Refusal::default())[0])
    }

    /// Counts a call whose GPU work will be reported only when it is done.
    #[inline]
    pub fn await_work(&self) {
        self.with_link(None, |session, _| session.channel.control().await_work(1));
    }

    /// Announces GPU work and passes its id to `track`, unless the message is lost or the recording
    /// is over. A detach waits for `track`, so that it does not take the work for unfinished.
    #[inline(always)]
    pub fn submit<T: Body, const N: usize>(
        &self,
        kind: Lost,
        body: impl FnOnce(Work) -> T,
        track: impl FnOnce(u64),
    ) {
        let work = self.next_work();
        self.with_link(
            Some(kind),
            #[inline(always)]
            |session, link| {
                let counter = if T::KIND == message::MemoryCopy::KIND {
                    &session.next_copy
                } else {
                    &session.next_dispatch
                };
                let id = counter.fetch_add(1, Relaxed);
                let message = self.encode::<T, N>(&body(Work { id, ..work }));
                if self.push_words(session, link, message, Some(kind)) {
                    track(id);
                }
            },
        );
    }

    /// Says whether the message is in the ring. If it found no room, one `loss` is counted.
    pub fn write(&self, message: &impl Words, loss: Option<Lost>) -> bool {
        self.with_link(loss, |session, link| {
            self.push(session, link, message, loss)
        }) == Some(true)
    }

    /// Runs `work` if the recording is still on. A thread that cannot write counts one `loss`.
    #[inline(always)]
    fn with_link<T>(
        &self,
        loss: Option<Lost>,
        work: impl FnOnce(&Session, &Link) -> T,
    ) -> Option<T> {
        let Some(link) = self.link.get() else {
            loss.inspect(|&loss| lose(loss, 1));
            return None;
        };
        let interrupted = link.slot.busy.load(Relaxed);
        link.slot.busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        let mut result = None;
        if process::generation() == self.generation.get() {
            // SAFETY: the generation is current and the slot is busy, so the session is not yet dropped.
            let session = unsafe { &*link.session };
            if interrupted {
                // This is a signal handler, and the code beneath it is halfway through a message.
                loss.inspect(|&loss| session.lose(loss, 1));
            } else {
                result = Some(work(session, &link));
            }
        }
        link.slot.busy.store(interrupted, Release);
        result
    }

    #[inline(always)]
    fn new_correlation(&self) -> u64 {
        if self.next_id.get() == self.end_of_ids.get() {
            self.take_ids();
        }
        self.next_id.replace(self.next_id.get() + 1)
    }

    #[cold]
    fn take_ids(&self) {
        // A thread with no ring writes no id, so any will do that is not 0.
        let first = self.with_link(None, |session, _| {
            session.next_correlation.fetch_add(IDS_AT_A_TIME, Relaxed)
        });
        let (first, count) = first.map_or((1 << 63, 1), |first| (first, IDS_AT_A_TIME));
        self.next_id.set(first);
        self.end_of_ids.set(first + count);
    }

    /// Joins the current recording, and says whether there is one.
    #[cold]
    fn bind(&self) -> bool {
        process::guarded(|| {
            let process = process::get();
            service::look_for_recorder(process);
            let session = process.sessions.current()?;
            if session.generation != process::generation() {
                return None;
            }
            self.sources.set(session.settings.sources);
            self.clock.set(session.settings.clock);
            self.tid.set(sys::thread_id());
            self.end_of_ids.set(self.next_id.get());
            self.outer.end();
            self.depth.set(0);
            self.span.set(0);

            let slot = process
                .threads
                .keep_or_take(self.link.get().map(|link| link.slot));
            self.link.set(slot.map(|(index, slot)| {
                session.channel.control().use_ring(index);
                // SAFETY: what comes of it is used only while the session is known to be alive. See `Link`.
                let channel = unsafe { &*ptr::from_ref(&session.channel) };
                let ring = channel.ring(index);
                self.producer.set(Producer::resume(ring));
                self.mapped.set(0);
                let name = message::Thread {
                    tid: self.tid.get().into(),
                }
                .encode_with(&sys::thread_name());
                // A name is not worth waiting for, and its absence loses no event.
                let _ = self.try_push(ring, &name);
                Link {
                    slot,
                    session: &*session,
                    ring,
                    running: channel.running(index),
                }
            }));
            self.generation.set(session.generation);
            Some(())
        })
        .flatten()
        .is_some()
    }
}

/// The right to write to the ring of the same index, in every recording. Kept until the thread ends.
#[derive(Default)]
#[repr(align(128))]
pub struct Slot {
    taken: AtomicBool,
    busy: AtomicBool,
}

pub struct Slots(Box<[Slot]>);

impl Default for Slots {
    fn default() -> Self {
        Self((0..RINGS).map(|_| Slot::default()).collect())
    }
}

impl Slots {
    /// `held` is ignored if it came from the process that this one was forked from.
    fn keep_or_take(&'static self, held: Option<&Slot>) -> Option<(usize, &'static Slot)> {
        let slots = || {
            self.0
                .iter()
                .enumerate()
                .skip(wavetap_wire::DEFINITIONS_RING + 1)
        };
        let kept = held.and_then(|held| slots().find(|(_, slot)| ptr::eq(*slot, held)));
        kept.or_else(|| {
            let taken = slots()
                .find(|(_, slot)| !slot.taken.load(Relaxed) && !slot.taken.swap(true, Acquire))?;
            // SAFETY: the key is from `pthread_key_create`, or invalid and then refused.
            unsafe {
                libc::pthread_setspecific(EXIT_KEY.load(Relaxed), ptr::from_ref(taken.1).cast())
            };
            Some(taken)
        })
    }

    /// After the generation has changed, waits until no thread can still be using the old session.
    pub fn wait_until_idle(&self, limit: Duration) -> bool {
        let deadline = Instant::now() + limit;
        loop {
            // Threads set `busy` with no fence. The pause lets such a store leave its processor.
            std::thread::sleep(Duration::from_millis(1));
            if self.0.iter().all(|slot| !slot.busy.load(Acquire)) {
                return true;
            }
            if Instant::now() > deadline {
                return false;
            }
        }
    }
}

static EXIT_KEY: AtomicU32 = AtomicU32::new(u32::MAX);

/// Runs once, as the library is loaded.
pub fn initialize() {
    extern "C" fn release_slot(_: *mut c_void) {
        // A later destructor that makes a call binds again, and brings this one back.
        let thread = this_thread();
        thread.generation.set(OFF);
        if let Some(link) = thread.link.take() {
            link.slot.taken.store(false, Release);
        }
    }
    let mut key = 0;
    // SAFETY: the pointer is to a local, and the library that holds the destructor is never unloaded.
    if unsafe { libc::pthread_key_create(&mut key, Some(release_slot)) } == 0 {
        EXIT_KEY.store(key, Relaxed);
    }
}
