//! HSA: its calls, and the kernels and copies that every ROCm runtime submits through it.

mod abi;
mod blits;
mod calls;
mod conveyor;
mod describe;
mod extensions;
mod flights;
mod hold;
mod hooks;
mod lane;
mod memory;
mod probes;
mod queues;
mod scratch;
mod submit;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use wavetap_wire::Sources;
use wavetap_wire::message::{Body, Unload};

use self::abi::Queue;
use self::blits::Blits;
use self::calls::Calls;
use self::extensions::Extensions;
use self::flights::{Flights, Sweep};
use self::hold::Editor;
use self::memory::Memory;
use self::probes::Probes;
use self::queues::Queues;
use crate::api::Function;
use crate::api::hsa::{self as api, ALL};
use crate::link::table::{self, Layout, Missing};
use crate::link::{Library, notice};
use crate::process::{self, OFF, Process, guarded};
use crate::service::Runtime;
use crate::session::Session;
use crate::sys;
use crate::thread::{self, Thread};

const LIBRARY: &str = "libhsa-runtime64";

/// The name under which `wavetap doctor` runs its own program, which is no library.
const SELF_TEST: &str = "wavetap-self-test";

/// Producers that write where `hsa_queue_add_write_index` tells them to, and so can be gated. One
/// that read the index, wrote there and added afterwards would hang behind a gate.
const KNOWN_PRODUCERS: [&str; 5] = [
    SELF_TEST,
    "libamdhip64",
    "libamdocl64",
    "libomptarget.rtl.amdgpu",
    "libomptarget.so",
];

#[derive(Default)]
pub struct Hsa {
    /// The generation that the tables are hooked for.
    started: AtomicU32,
    /// The kinds of GPU work, as [`Sources`], whose hooks are in and whose kernels are described.
    tracking: AtomicU32,
    shadow_new_queues: AtomicBool,
    /// The code of each of [`KNOWN_PRODUCERS`], as start and end.
    producers: [[AtomicUsize; 2]; KNOWN_PRODUCERS.len()],
    queues: Queues,
    flights: Flights,
    probes: Probes,
    /// Packets may be held until we have read them.
    may_hold: AtomicBool,
    blits: Blits,
    memory: Memory,
    extensions: Extensions,
}

impl Runtime for Hsa {
    fn functions(&self) -> &'static [&'static Function] {
        ALL
    }

    fn start(&self, process: &'static Process, session: &Arc<Session>) {
        // The runtime loads libraries as it starts, and so `hsa_init` must not be called from the loader.
        if self.started.load(Acquire) == session.generation || notice::starting().is_some() {
            return;
        }
        // Our own reference keeps the runtime up while we read its lists.
        if let Some(calls) = locate(process, session).filter(|calls| calls.is_up() && calls.init())
        {
            another_copy_runs(Some(session));
            self.begin(process, calls, session, false);
            self.shut_down(process, || calls.shut_down());
        }
    }

    fn tick(&self, process: &Process) -> bool {
        let mut editor = self;
        if !process.exiting.load(SeqCst) {
            self.queues.watch(&mut editor);
            let detaching = self.tracking.load(SeqCst) == 0;
            self.queues.while_none_is_destroyed(|is_alive| {
                let readable = |queue| !process.exiting.load(SeqCst) && is_alive(queue);
                self.flights.look_at_queues(readable, detaching);
            });
        }
        let busy = self
            .flights
            .collect(Sweep::Recent, || process.exiting.load(SeqCst));
        self.probes.collect();
        busy
    }

    fn quiesce(&self) {
        self.tracking.store(0, SeqCst);
        self.shadow_new_queues.store(false, SeqCst);
    }

    fn finish(&self) {
        self.flights.end();
        self.probes.end();
    }

    fn release(&self) -> bool {
        let needed = self.queues.need_hooks();
        self.extensions.unlink();
        for function in ALL
            .iter()
            .filter(|function| !needed || special_hook(function).is_none())
        {
            table::unlink(function, hook(function));
        }
        !needed
    }
}

impl Hsa {
    /// Call from inside the `hsa_init` that starts the runtime.
    pub fn runtime_started(&self, process: &Process, session: Option<&Arc<Session>>) {
        // The notice is then the other copy's, unless ours has just been started too.
        let is_down = || Calls::new().is_some_and(|calls| !calls.is_up());
        if another_copy_runs(session.map(|session| &**session))
            && (self.started.load(Acquire) > OFF || is_down())
        {
            return;
        }
        {
            let _hooking = sys::lock(&process.hooking);
            self.forget_runtime();
        }
        if let Some((session, calls)) =
            session.and_then(|session| Some((session, locate(process, session)?)))
        {
            self.begin(process, calls, session, session.launched);
        }
    }

    /// Reports the work that the program has just waited for.
    pub fn collect(&self) {
        self.flights.collect(Sweep::Recent, || false);
        self.probes.collect();
    }

    /// Call as the process exits, after setting [`Process::exiting`].
    pub fn collect_at_exit(&self) {
        self.flights.collect(Sweep::All, || false);
        self.flights.wait_for_collector();
        self.probes.wait_for_collector();
    }

    fn begin(&self, process: &Process, calls: Calls, session: &Arc<Session>, from_the_start: bool) {
        self.find_producers();
        let _hooking = sys::lock(&process.hooking);
        if session.is_ending()
            || self.started.swap(session.generation, Release) == session.generation
        {
            return;
        }
        let mut sources = session.settings.sources;
        // A function that an older runtime lacks needs no hook. One that it has but we cannot reach does.
        if sources.has_any(Sources::GPU_WORK) && UNREACHABLE_HOOK.load(Relaxed) {
            session.note("kernels and copies are not recorded: this HSA runtime's queue functions are not in a table that wavetap knows");
            sources = sources.without(Sources::GPU_WORK);
        }
        let may_hold =
            std::env::var_os("DEBUG_CLR_DIRECT_DOORBELL").is_none_or(|value| value == "0");
        self.may_hold.store(may_hold, SeqCst);
        if sources.has_any(Sources::GPU_WORK) && !may_hold {
            session.note("kernels, and the copies that they do, are not recorded: with DEBUG_CLR_DIRECT_DOORBELL set, HIP rings the GPU directly, and holding its packets would stall it\nhelp: unset that variable");
            sources = sources.without(Sources::KERNELS);
        }
        let gpu_work = sources.has_any(Sources::GPU_WORK);
        for function in ALL
            .iter()
            .filter(|function| !extensions::is_extension(function))
        {
            let wanted = sources.has_any(function.source)
                || memory::hook(function).is_some_and(|(_, serves)| sources.has_any(serves))
                || gpu_work && (function.waits || special_hook(function).is_some())
                || function.id == api::hsa_shut_down::FUNCTION.id;
            table::link(function, wanted.then(|| hook(function)));
        }
        self.extensions.link(session);
        if let Some(Some(note)) = UNKNOWN_FUNCTIONS
            .get()
            .filter(|_| sources.has_any(Sources::HSA_CORE.with(Sources::HSA_AMD)))
        {
            session.note(note);
        }
        describe::agents(calls, session);
        self.memory.begin(calls);
        if gpu_work {
            if sources.has_any(Sources::COPIES) {
                calls.enable_copy_times();
            }
            self.flights.begin(calls, session.clone());
            self.probes.begin(calls, session);
            self.shadow_new_queues
                .store(from_the_start && may_hold, SeqCst);
        }
        self.tracking.store(sources.0, SeqCst);
    }

    /// Call before an executable is destroyed, or with [`Unload::EVERYTHING`].
    fn unloading(&self, executable: u64) {
        self.probes.unloading(executable);
        if Sources(self.tracking.load(Acquire)).has_any(Sources::GPU_WORK)
            && let Some(session) = process::get().sessions.current()
        {
            session.send(
                &Unload {
                    stamp: session.stamp(),
                    executable,
                }
                .encode::<3>(0, 0),
            );
        }
    }

    /// Runs the runtime's `hsa_shut_down`. The last one destroys every handle and rebuilds the tables.
    fn shut_down(&self, process: &Process, real: impl FnOnce() -> u32) -> u32 {
        self.queues.pause_watchdog(|| {
            self.flights.during_shut_down(|| {
                guarded(|| {
                    let _hooking = sys::lock(&process.hooking);
                    self.extensions.before_shut_down();
                });
                let status = self.probes.during_shut_down(real);
                guarded(|| {
                    let _hooking = sys::lock(&process.hooking);
                    self.extensions.after_shut_down();
                    let is_hooked = |session: &Arc<Session>| {
                        !session.is_ending() && self.started.load(Acquire) == session.generation
                    };
                    if Calls::new().is_some_and(|calls| !calls.is_up()) {
                        self.unloading(Unload::EVERYTHING);
                        self.forget_runtime();
                    } else if let Some(session) = process.sessions.current().filter(is_hooked) {
                        self.extensions.link(&session);
                    }
                });
                status
            })
        })
    }

    fn forget_runtime(&self) {
        self.quiesce();
        self.flights.clear();
        self.probes.clear();
        self.queues.clear();
        ALL.iter()
            .for_each(|function| table::recheck(function, hook(function)));
        scratch::recheck();
        self.started.store(OFF, Release);
    }

    /// This thread, if `source` is being recorded.
    #[inline(always)]
    fn tracing(&self, source: Sources) -> Option<&'static Thread> {
        thread::recording().filter(|thread| self.traces(thread, source))
    }

    #[inline(always)]
    fn traces(&self, thread: &Thread, source: Sources) -> bool {
        thread.records(source) && Sources(self.tracking.load(Acquire)).has_any(source)
    }

    fn queue_created(&self, queue: Queue) {
        // A shared queue that is already shadowed stays so, and must be counted.
        let shadowed = self
            .queues
            .find(queue)
            .is_some_and(|holds| holds.is_shadowed());
        if shadowed || self.shadow_new_queues.load(SeqCst) && queue.is_hardware() {
            queue.enable_profiling();
            self.queues.shadow(queue);
        }
    }

    /// Gives the first of `count` slots behind a gate, or `None` if the runtime should reserve them.
    #[inline]
    fn reserve_gated(mut self: &Self, queue: Queue, count: u64, caller: usize) -> Option<u64> {
        if count == 0
            || self.tracing(Sources::GPU_WORK).is_none()
            || !self.may_hold.load(Relaxed)
            || !queue.runs_kernels()
        {
            return None;
        }
        // Another tool's hook may be the caller, and then only the thread tells that HIP is above it.
        let known = self
            .producers
            .iter()
            .any(|[start, end]| (start.load(Relaxed)..end.load(Relaxed)).contains(&caller))
            || thread::outer_source() == Sources::HIP_RUNTIME;
        let holds = (known && queue.is_hardware()).then(|| {
            self.queues
                .find(queue)
                .or_else(|| guarded(|| self.queues.adopt(queue))?)
        });
        let start = holds.flatten().and_then(|holds| {
            holds.reserve_gated(queue, thread::identity(), count, || {
                self.tracking.load(SeqCst) != 0
            })
        });
        if start.is_none() {
            self.missed(count);
        }
        start
    }

    fn find_producers(&self) {
        for (name, [start, end]) in KNOWN_PRODUCERS.iter().zip(&self.producers) {
            let code = find_producer(name)
                .and_then(|library| library.main_code())
                .unwrap_or(0..0);
            start.store(code.start, Relaxed);
            end.store(code.end, Relaxed);
        }
    }
}

fn find_producer(name: &str) -> Option<Library> {
    if name != SELF_TEST {
        return Library::find(name);
    }
    let is_self_test = sys::program_path().ends_with(SELF_TEST.as_bytes());
    is_self_test.then(|| Library::each(<[u8]>::is_empty).next())?
}

static UNREACHABLE_HOOK: AtomicBool = AtomicBool::new(false);
/// What to say of the functions that have no wrapper.
static UNKNOWN_FUNCTIONS: OnceLock<Option<String>> = OnceLock::new();

/// The copy of the runtime that has been started, or else one that we cannot read.
fn library_in_use() -> Option<Library> {
    let with_state = |state| copies().find(|copy| calls::is_started(copy) == state);
    with_state(Some(true)).or_else(|| with_state(None))
}

fn copies() -> impl Iterator<Item = Library> {
    Library::each(|name| name.starts_with(LIBRARY.as_bytes()))
}

/// The bias of the copy of the runtime whose tables were found, or 0.
static HOOKED_COPY: AtomicUsize = AtomicUsize::new(0);

/// Says whether another copy of the runtime than ours has been started, and tells the user if so.
fn another_copy_runs(session: Option<&Session>) -> bool {
    let ours = HOOKED_COPY.load(Relaxed);
    let runs = ours != 0
        && copies().any(|copy| copy.bias != ours && calls::is_started(&copy) == Some(true));
    if let (true, Some(session)) = (runs, session) {
        session.note("several copies of the HSA runtime are loaded, and the calls, kernels and copies of only one are recorded\nhelp: make the program and its libraries use one copy");
    }
    runs
}

/// Finds the tables, once, and what each entry now holds.
fn locate(process: &Process, session: &Session) -> Option<Calls> {
    static LOCATED: AtomicBool = AtomicBool::new(false);
    const UNKNOWN: &str = "nothing is recorded from HSA, nor any kernel or copy: wavetap does not recognise this runtime's tables";
    if !LOCATED.load(Acquire) {
        let library = library_in_use()?;
        let core = [
            &api::hsa_signal_store_screlease::FUNCTION,
            &api::hsa_queue_create::FUNCTION,
            &api::hsa_shut_down::FUNCTION,
        ];
        let amd = [
            &api::hsa_amd_memory_async_copy::FUNCTION,
            &api::hsa_amd_signal_create::FUNCTION,
            &api::hsa_amd_pointer_info::FUNCTION,
        ];
        let found =
            [core, amd].map(|witnesses| table::locate(&library, Layout::Hsa, &witnesses, ALL));
        let unreachable = hooks::all().any(|(function, _)| {
            function.slot.load(Relaxed) == 0 && library.function(function.name).is_some()
        });
        if let [Ok(core), Ok(amd)] = &found {
            extensions::locate(&library, core.address, amd.address);
            let _ = UNKNOWN_FUNCTIONS.set(table::unknown_functions(
                "HSA",
                core.unknown.union(&amd.unknown).cloned(),
            ));
        }
        if found.iter().any(Result::is_ok) {
            HOOKED_COPY.store(library.bias, Relaxed);
            library.pin();
        }
        match found.into_iter().find_map(Result::err) {
            Some(Missing::NotYet) => return None,
            Some(Missing::Unrecognised) => {}
            None => UNREACHABLE_HOOK.store(unreachable, Relaxed),
        }
        LOCATED.store(true, Release);
    }
    let _hooking = sys::lock(&process.hooking);
    calls::NEEDED
        .iter()
        .for_each(|function| table::link(function, None));
    Calls::new().or_else(|| {
        session.note(UNKNOWN);
        None
    })
}

fn special_hook(function: &Function) -> Option<usize> {
    hooks::all()
        .find(|(special, _)| special.id == function.id)
        .map(|(_, hook)| hook)
}

fn hook(function: &Function) -> usize {
    special_hook(function)
        .or_else(|| Some(memory::hook(function)?.0))
        .unwrap_or_else(|| function.wrapper())
}
