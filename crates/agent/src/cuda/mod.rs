//! CUDA, through NVIDIA's CUPTI library.
//!
//! Calls are recorded on the program's threads, from CUPTI's callbacks. Kernels, copies and
//! allocations come later, in buffers of records, which the agent's thread joins to their calls.

mod arriving;
mod buffers;
mod calls;
mod cupti;
mod driver;
mod leaving;
mod records;
mod refusals;
mod reporter;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, TryLockError};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use wavetap_wire::{Lost, Sources, When};

use self::arriving::Halt;
use self::buffers::Buffers;
use self::calls::{Launch, Role};
use self::cupti::{Cupti, Subscriber};
use self::driver::Driver;
use self::leaving::Moments;
use self::reporter::Reporter;
use crate::api::Function;
use crate::link::{Looked, notice};
use crate::process::{self, Process};
use crate::service::Runtime;
use crate::session::Session;
use crate::{sys, thread};

const FLUSH_INTERVAL: Duration = Duration::from_millis(40);
/// The launches that can wait for the agent's thread, which comes at least every 50 ms.
const LAUNCHES_LIMIT: usize = 1 << 15;
/// The records that can wait for a slow recorder. Beyond it they are counted as lost.
const BACKLOG_LIMIT: usize = 64 << 20;
/// How long a program's thread waits for the agent's.
const PATIENCE: Duration = Duration::from_secs(2);

const WANTED: Sources = Sources::GPU_WORK
    .with(Sources::ALLOCATIONS)
    .with(Sources::HIP_RUNTIME)
    .with(Sources::HSA_CORE);

#[derive(Default)]
pub struct Cuda {
    /// Held by whoever calls CUPTI. A callback must never wait for it.
    client: Mutex<Option<Client>>,
    /// Counts the starts of CUPTI. 0 while it is not ours.
    epoch: AtomicU32,
    /// The generation for which CUPTI was started or refused, and the one that knows the functions.
    tried: AtomicU32,
    described: AtomicU32,
    hears_profiler: AtomicBool,
    /// The generation that knows the devices.
    has_devices: Mutex<u32>,
    /// Since when CUPTI has been waiting to be finalized, or 0.
    leaving_since: AtomicU64,
    launches: OnceLock<ArrayQueue<Launch>>,
    launches_overflowed: AtomicBool,
    /// The announced calls that have not returned.
    open: AtomicU32,
    buffers: Buffers,
    halt: Halt,
    moments: Moments,
    looked_for_rivals: Looked,
    has_rival_hooks: AtomicBool,
}

struct Client {
    cupti: &'static Cupti,
    subscriber: Subscriber,
    null_streams: HashSet<u32>,
    /// `None` between a detach and the end of CUPTI.
    recording: Option<Recording>,
}

struct Recording {
    reporter: Reporter,
    flushed: Instant,
    /// Stands for the buffers that hold the last of its work.
    last_buffers: Option<u64>,
}

thread_local! {
    /// This thread holds [`Cuda::client`], and makes a call only to finalize at the end of it.
    static FINALIZE: std::cell::Cell<Option<(&'static Cupti, Subscriber)>> = const { std::cell::Cell::new(None) };
}

impl Runtime for Cuda {
    /// CUPTI names them, and so they are described only when it starts.
    fn functions(&self) -> &'static [&'static Function] {
        &[]
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        if notice::starting().is_some() {
            return;
        }
        // CUPTI waits until the program has started CUDA, since it may yet fork.
        if let Some(driver) = Driver::find()
            && self.describe_devices(session)
        {
            self.begin(driver, session, |cupti| {
                arriving::with_stops(process, |can_halt| {
                    self.start_recording(cupti, session, can_halt)
                })
            });
        }
        self.watch_for_rivals(process, session);
    }

    fn tick(&self, _: &Process) -> bool {
        let mut client = sys::lock(&self.client);
        let Some(client) = client.as_mut() else {
            return false;
        };
        self.collect(client, false);
        let Some(recording) = client
            .recording
            .as_mut()
            .filter(|it| it.reporter.ended.is_some())
        else {
            return false;
        };
        if recording.last_buffers.is_none() && self.open.load(SeqCst) == 0 {
            recording.last_buffers = Some(self.buffers.mark());
        }
        !recording
            .last_buffers
            .is_some_and(|mark| self.buffers.all_read(mark))
    }

    fn quiesce(&self) {
        let mut client = sys::lock(&self.client);
        if let Some(recording) = client.as_mut().and_then(|client| client.recording.as_mut()) {
            recording.reporter.ended = Some(leaving::now());
        }
    }

    fn finish(&self) {
        if let Some(client) = sys::lock(&self.client).as_mut()
            && let Some(session) = self.stop_recording(client)
            && self.moments.is_contested(leaving::now())
        {
            session.note("CUPTI stays in the process, and slows its launches, for as long as several threads launch CUDA graphs: taking it out then can fault the GPU");
        }
    }

    fn release(&self) -> bool {
        self.epoch.load(SeqCst) == 0 && !self.has_rival_hooks.load(SeqCst)
    }

    fn release_imports(&self, process: &Process) {
        if self.epoch.load(SeqCst) == 0 && self.has_rival_hooks.swap(false, SeqCst) {
            leaving::rivals().unhook(process);
        }
    }
}

impl Cuda {
    /// Call from inside `cuInit`, before the program can give any work.
    pub fn driver_is_starting(&self, process: &'static Process, session: &Arc<Session>) {
        if let Some(driver) = Driver::find() {
            self.begin(driver, session, |cupti| {
                self.start_recording(cupti, session, false)
            });
            self.watch_for_rivals(process, session);
        }
    }

    fn begin(
        &self,
        driver: &Driver,
        session: &Session,
        start: impl FnOnce(&'static Cupti) -> Result<(), String>,
    ) {
        if self.tried.swap(session.generation, SeqCst) == session.generation {
            return;
        }
        let sources = session.settings.sources;
        refusals::tell(session);
        let outcome = match sources.has_any(WANTED) {
            true => Cupti::load(driver.version()).and_then(start),
            false => Ok(()),
        };
        if let Err(why) = outcome {
            session.note(&format!("CUDA is not recorded: {why}"));
        }
    }

    fn start_recording(
        &self,
        cupti: &'static Cupti,
        session: &Arc<Session>,
        can_halt: bool,
    ) -> Result<(), String> {
        let mut place = self
            .lock_patiently()
            .ok_or("CUPTI is still busy with the last recording\nhelp: try again")?;
        let is_new = place.is_none();
        let halted = self.halt.ask_if(is_new && can_halt);
        if halted.is_some() && Driver::known().and_then(Driver::devices).is_none() {
            return Err("the program has shut it down".into());
        }
        let client = match &mut *place {
            Some(client) => client,
            None => {
                let subscriber = cupti.subscribe(calls::callback)?;
                static EPOCHS: AtomicU32 = AtomicU32::new(1);
                self.buffers.reclaim();
                self.moments.reset();
                self.open.store(0, SeqCst);
                self.epoch.store(EPOCHS.fetch_add(1, Relaxed), SeqCst);
                place.insert(Client {
                    cupti,
                    subscriber,
                    null_streams: HashSet::new(),
                    recording: None,
                })
            }
        };
        self.leaving_since.store(0, SeqCst);
        let launches = self
            .launches
            .get_or_init(|| ArrayQueue::new(LAUNCHES_LIMIT));
        while launches.pop().is_some() {}
        let selection = session.channel.control().selection.load();
        self.hears_profiler
            .store(matches!(selection.when, When::Resumed { .. }), Relaxed);
        for known in calls::known(cupti) {
            known.function.describe(session);
            if known.role != Role::Plain
                || known.function.name == FINAL_CALL
                || session.settings.sources.has_any(known.function.source)
            {
                cupti.hear(&client.subscriber, known.domain, known.id);
            }
        }
        self.buffers.want(true);
        if is_new && let Err(why) = cupti.collect(clock, buffers::request, buffers::complete) {
            self.buffers.want(false);
            self.leaving_since.store(leaving::now(), SeqCst);
            return Err(why);
        }
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| sys::at_exit(at_exit));
        let reporter = Reporter::new(session.clone());
        client.recording = Some(Recording {
            reporter,
            flushed: Instant::now(),
            last_buffers: None,
        });
        self.described.store(session.generation, Release);
        Ok(())
    }

    /// Tells the recorder once, and says whether it knows: that is not before CUDA has started.
    fn describe_devices(&self, session: &Session) -> bool {
        let mut told = sys::lock(&self.has_devices);
        if *told != session.generation
            && Driver::known().is_some_and(|driver| driver.describe(session))
        {
            *told = session.generation;
        }
        *told == session.generation
    }

    fn watch_for_rivals(&self, process: &Process, session: &Session) {
        if self.epoch.load(SeqCst) != 0 {
            self.looked_for_rivals.if_new(session.generation, || {
                self.has_rival_hooks.store(true, SeqCst);
                leaving::rivals().hook(process, session);
            });
        }
    }

    fn lock_patiently(&self) -> Option<MutexGuard<'_, Option<Client>>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.client.try_lock() {
                Ok(client) => return Some(client),
                Err(TryLockError::Poisoned(client)) => return Some(client.into_inner()),
                Err(_) if Instant::now() > deadline => return None,
                Err(_) => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }

    #[inline]
    fn launched(&self, launch: Launch) {
        if self
            .launches
            .get()
            .is_some_and(|launches| launches.push(launch).is_err())
        {
            self.launches_overflowed.store(true, Relaxed);
        }
    }

    /// Reports the records that CUPTI has ready. The `last` time it takes all, finished or not.
    fn collect(&self, client: &mut Client, last: bool) {
        let Some(Recording {
            reporter, flushed, ..
        }) = &mut client.recording
        else {
            return;
        };
        let session = reporter.session.clone();
        self.describe_devices(&session);
        if last || reporter.ended.is_some() || flushed.elapsed() >= FLUSH_INTERVAL {
            session.lose(Lost::Undelivered, client.cupti.flush(last));
            *flushed = Instant::now();
        }
        if self.launches_overflowed.swap(false, Relaxed) {
            session.note(
                "some CUDA work is recorded without its call and thread, since wavetap fell behind",
            );
        }
        loop {
            let has_room = last || session.flush(false);
            reporter.losing = !has_room && self.buffers.filled_bytes() > BACKLOG_LIMIT;
            let buffer = (has_room || reporter.losing)
                .then(|| self.buffers.next_filled())
                .flatten();
            // A call is announced before its work has a record, so these cover the buffer.
            while let Some(launch) = self.launches.get().and_then(ArrayQueue::pop) {
                reporter.remember(launch);
            }
            let Some(buffer) = buffer else { return };
            for record in client.cupti.records(buffer.bytes()) {
                reporter.report(record, &mut client.null_streams);
            }
        }
    }

    /// Reports all that is left, and has CUPTI finalized at the next safe moment.
    fn stop_recording(&self, client: &mut Client) -> Option<Arc<Session>> {
        self.described.store(0, SeqCst);
        self.collect(client, true);
        let session = client.recording.take()?.reporter.session;
        self.buffers.want(false);
        // `cudaProfilerStop` speaks only to a recording that asked for it, and must not pause the next.
        if self.hears_profiler.swap(false, Relaxed) {
            crate::markers::gate::reset();
        }
        session.channel.control().await_no_work();
        self.leaving_since.store(leaving::now(), SeqCst);
        Some(session)
    }

    /// Runs on a program's thread, as its outermost call returns.
    #[inline]
    fn at_exit_of_call(&self, role: Role) {
        let since = self.leaving_since.load(Relaxed);
        if since != 0 && role != Role::Plain {
            let now = leaving::now();
            if (role == Role::Wait || !leaving::is_recent(since, now))
                && self.moments.is_safe(thread::identity(), now)
                && let Ok(mut place) = self.client.try_lock()
                && let Some(client) = place.take_if(|client| client.recording.is_none())
            {
                self.finalize(client.cupti, client.subscriber);
            }
        }
    }

    fn at_exit_of_our_call(&self) {
        if let Some((cupti, subscriber)) = FINALIZE.take() {
            self.finalize(cupti, subscriber);
        }
    }

    fn finalize(&self, cupti: &Cupti, subscriber: Subscriber) {
        self.unsubscribe(cupti, subscriber);
        cupti.finalize();
    }

    fn unsubscribe(&self, cupti: &Cupti, subscriber: Subscriber) {
        self.leaving_since.store(0, SeqCst);
        self.epoch.store(0, SeqCst);
        cupti.unsubscribe(subscriber);
    }

    /// Leaves CUPTI to a profiler that this thread is about to start.
    fn give_way(&self) {
        let place = (self.epoch.load(SeqCst) != 0)
            .then(|| self.lock_patiently())
            .flatten();
        let Some(mut place) = place else { return };
        let Some(mut client) = place.take() else {
            return;
        };
        if let Some(session) = self.stop_recording(&mut client) {
            session.note("CUDA is recorded only until the program started a profiler of its own, which needs CUPTI to itself");
        }
        FINALIZE.set(Some((client.cupti, client.subscriber)));
        if self.moments.is_safe(thread::identity(), leaving::now()) {
            Driver::known().map(Driver::devices);
        }
        if let Some((cupti, subscriber)) = FINALIZE.take() {
            self.unsubscribe(cupti, subscriber);
        }
    }
}

/// The call that [`Driver::devices`] makes.
const FINAL_CALL: &std::ffi::CStr = c"cuDeviceGetCount";

extern "C" fn clock() -> u64 {
    leaving::now()
}

/// Registered after CUPTI has started, and so runs before it ends.
extern "C" fn at_exit() {
    process::guarded(|| {
        let cuda = &process::existing()?.cuda;
        let mut client = cuda.lock_patiently()?;
        let session = cuda.stop_recording(client.as_mut()?);
        // The runtime's own exit handlers make calls, at whose ends nothing should be finalized.
        cuda.leaving_since.store(0, SeqCst);
        session.map(|session| session.flush(true))
    });
}
