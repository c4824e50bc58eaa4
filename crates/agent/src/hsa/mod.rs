//! HSA: its calls, and the kernels and copies that every ROCm runtime submits through it.

mod abi;
mod calls;
mod describe;
mod flights;
mod hold;
mod hooks;
mod lane;
mod queues;
mod submit;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use wavetap_wire::Sources;

use self::abi::Queue;
use self::calls::Calls;
use self::flights::{Flights, Sweep};
use self::hold::Editor;
use self::queues::Queues;
use crate::api::Function;
use crate::api::hsa::{self as api, ALL};
use crate::link::table::{self, Layout, Missing};
use crate::link::{Library, notice};
use crate::process::{OFF, Process, guarded};
use crate::service::Runtime;
use crate::session::Session;
use crate::sys;
use crate::thread::{self, Thread};

const LIBRARY: &str = "libhsa-runtime64";

/// Producers that write where `hsa_queue_add_write_index` tells them to, and so can be gated. One
/// that read the index, wrote there and added afterwards would hang behind a gate.
const KNOWN_PRODUCERS: [&str; 4] = [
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
        self.flights
            .collect(Sweep::Recent, || process.exiting.load(SeqCst))
    }

    fn quiesce(&self) {
        self.tracking.store(0, SeqCst);
        self.shadow_new_queues.store(false, SeqCst);
    }

    fn finish(&self) {
        self.flights.end();
    }

    fn release(&self) -> bool {
        let needed = self.queues.need_hooks();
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
    }

    /// Call as the process exits, after setting [`Process::exiting`].
    pub fn collect_at_exit(&self) {
        self.flights.collect(Sweep::All, || false);
        self.flights.wait_for_collector();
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
        if sources.has_any(Sources::KERNELS)
            && std::env::var_os("DEBUG_CLR_DIRECT_DOORBELL").is_some_and(|value| value != "0")
        {
            session.note("kernels are not recorded: with DEBUG_CLR_DIRECT_DOORBELL set, HIP rings the GPU directly, and holding its packets would stall it\nhelp: unset that variable");
            sources = sources.without(Sources::KERNELS);
        }
        let gpu_work = sources.has_any(Sources::GPU_WORK);
        for function in ALL {
            let wanted = sources.has_any(function.source)
                || gpu_work && (function.waits || special_hook(function).is_some())
                || function.id == api::hsa_shut_down::FUNCTION.id;
            table::link(function, wanted.then(|| hook(function)));
        }
        describe::agents(calls, session);
        if gpu_work {
            if sources.has_any(Sources::COPIES) {
                calls.enable_copy_times();
            }
            self.flights.begin(calls, session.clone());
            self.shadow_new_queues
                .store(from_the_start && sources.has_any(Sources::KERNELS), SeqCst);
            self.tracking.store(sources.0, SeqCst);
        }
    }

    /// Runs the runtime's `hsa_shut_down`. The last one destroys every handle and rebuilds the tables.
    fn shut_down(&self, process: &Process, real: impl FnOnce() -> u32) -> u32 {
        self.queues.pause_watchdog(|| {
            self.flights.during_shut_down(|| {
                let status = real();
                guarded(|| {
                    let _hooking = sys::lock(&process.hooking);
                    if Calls::new().is_some_and(|calls| !calls.is_up()) {
                        self.forget_runtime();
                    }
                });
                status
            })
        })
    }

    fn forget_runtime(&self) {
        self.quiesce();
        self.flights.clear();
        self.queues.clear();
        ALL.iter()
            .for_each(|function| table::recheck(function, hook(function)));
        self.started.store(OFF, Release);
    }

    /// This thread, if `source` is being recorded.
    #[inline]
    fn tracing(&self, source: Sources) -> Option<&'static Thread> {
        thread::recording().filter(|thread| {
            thread.records(source) && Sources(self.tracking.load(Acquire)).has_any(source)
        })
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
        if count == 0 || self.tracing(Sources::KERNELS).is_none() || !queue.runs_kernels() {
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
            let code = Library::find(name)
                .and_then(|library| library.main_code())
                .unwrap_or(0..0);
            start.store(code.start, Relaxed);
            end.store(code.end, Relaxed);
        }
    }
}

static UNREACHABLE_HOOK: AtomicBool = AtomicBool::new(false);

/// Finds the tables, once, and what each entry now holds.
fn locate(process: &Process, session: &Session) -> Option<Calls> {
    static LOCATED: AtomicBool = AtomicBool::new(false);
    const UNKNOWN: &str = "nothing is recorded from HSA, nor any kernel or copy: wavetap does not recognise this runtime's tables";
    if !LOCATED.load(Acquire) {
        let library = Library::find(LIBRARY)?;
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
        if found.iter().any(Result::is_ok) {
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
    special_hook(function).unwrap_or_else(|| function.wrapper())
}
