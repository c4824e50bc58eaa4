//! Runtime and driver calls, which CUPTI announces on the program's own threads.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use wavetap_wire::Sources;
use wavetap_wire::message::{Header, Work};

use super::Cuda;
use super::cupti::Cupti;
use super::records::{self, DRIVER_CALLS, RUNTIME_CALLS};
use crate::api::{Domain, Function};
use crate::markers::{gate, nvtx};
use crate::process;
use crate::thread::{self, Scope, Thread};

/// CUDA 13's ids end near 900.
const IDS_LIMIT: u32 = 2048;
const DEPTH_LIMIT: usize = 8;

/// What a function means to us beyond being a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Kernel,
    Graph,
    Copy,
    Memory,
    Wait,
    BeginCapture,
    EndCapture,
    Resume,
    Pause,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let name = name.trim_start_matches("cuda").trim_start_matches("cu");
        let starts = |parts: &[&str]| parts.iter().any(|part| name.starts_with(part));
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        match () {
            () if starts(&["GraphLaunch"]) => Self::Graph,
            () if starts(&["Graph", "LaunchHostFunc"]) => Self::Plain,
            () if starts(&["Launch"]) => Self::Kernel,
            () if starts(&["Memcpy", "Memset"]) => Self::Copy,
            () if starts(&[
                "Malloc",
                "Free",
                "HostAlloc",
                "MemAlloc",
                "MemFree",
                "MemHostAlloc",
            ]) || starts(&[
                "MemCreate",
                "MemRelease",
                "ArrayCreate",
                "Array3DCreate",
                "ArrayDestroy",
            ]) =>
            {
                Self::Memory
            }
            () if has(&["Synchronize"]) => Self::Wait,
            () if starts(&["StreamBeginCapture"]) => Self::BeginCapture,
            () if starts(&["StreamEndCapture"]) => Self::EndCapture,
            () if starts(&["ProfilerStart"]) => Self::Resume,
            () if starts(&["ProfilerStop"]) => Self::Pause,
            () => Self::Plain,
        }
    }

    fn gives_work(self) -> bool {
        matches!(self, Self::Kernel | Self::Graph | Self::Copy | Self::Memory)
    }
}

pub struct Known {
    pub domain: u32,
    pub id: u32,
    pub role: Role,
    pub function: Function,
}

/// By id, for the driver and then the runtime.
static KNOWN: OnceLock<Vec<Option<Box<Known>>>> = OnceLock::new();

/// Every function that CUPTI can announce.
pub fn known(cupti: &Cupti) -> impl Iterator<Item = &'static Known> + use<> {
    let row = |domain, id| {
        let name = plain_name(cupti.function_name(domain, id).filter(|_| id != 0)?);
        let role = Role::of(name);
        let api = if domain == DRIVER_CALLS {
            Domain::CudaDriver
        } else {
            Domain::CudaRuntime
        };
        let name = format!("{name}\0").leak();
        let mut function = Function::new(api, id as u16, name, std::ptr::null_mut())
            .with_signature("\nu32\treturn\t");
        if role != Role::Plain {
            // Libraries and Triton launch through the driver, where a program would use the runtime.
            function.source = function.source.with(Sources::HIP_RUNTIME);
        }
        Some(Box::new(Known {
            domain,
            id,
            role,
            function,
        }))
    };
    let table = |domain| (0..IDS_LIMIT).map(move |id| row(domain, id));
    let all = KNOWN.get_or_init(|| table(DRIVER_CALLS).chain(table(RUNTIME_CALLS)).collect());
    all.iter().flatten().map(|known| &**known)
}

/// `cudaLaunchKernel_v7000` and `cuMemAlloc_v2` as a program spells them.
pub fn plain_name(name: &str) -> &str {
    let is_version = |part: &str| {
        part.strip_prefix('v')
            .is_some_and(|n| n.parse::<u32>().is_ok())
    };
    let mut name = name;
    while let Some((stem, last)) = name.rsplit_once('_')
        && (is_version(last) || last == "ptsz" || last == "ptds")
    {
        name = stem;
    }
    name
}

/// A call that may give GPU work, as the program's thread saw it.
#[derive(Clone)]
pub struct Launch {
    /// CUPTI's id, which the records of its work have too.
    pub correlation: u32,
    pub header: Header,
    pub work: Work,
    /// When it returned, for a call that allocates or frees. Otherwise 0.
    pub end: u64,
    /// Those that were being recorded when it began.
    pub sources: Sources,
    /// It is counted in [`wavetap_wire::Control::await_work`].
    pub awaited: bool,
    /// The name for its kernels, if they are renamed.
    pub range: Option<Arc<[u8]>>,
}

/// A call in progress.
struct Frame {
    known: &'static Known,
    correlation: u32,
    scope: Option<Scope>,
    launch: Option<Launch>,
}

struct Stack {
    /// The start of CUPTI that the frames are from. A call that outlasts one has no exit.
    epoch: Cell<u32>,
    depth: Cell<usize>,
    /// The calls are the agent's own.
    ours: Cell<bool>,
    frames: [Cell<Option<ManuallyDrop<Frame>>>; DEPTH_LIMIT],
}

thread_local! {
    static STACK: Stack = const {
        Stack { epoch: Cell::new(0), depth: Cell::new(0), ours: Cell::new(false), frames: [const { Cell::new(None) }; _] }
    };
}

/// Keeps the CUDA calls that `work` makes out of the trace.
pub fn as_ours<T>(work: impl FnOnce() -> T) -> T {
    let before = STACK.with(|stack| stack.ours.replace(true));
    let result = work();
    STACK.with(|stack| stack.ours.set(before));
    result
}

/// # Safety
/// For the domains of calls, `data` must point to a `CUpti_CallbackData`.
pub unsafe extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const u8) {
    let index = domain.wrapping_sub(DRIVER_CALLS) as usize * IDS_LIMIT as usize + id as usize;
    let known = KNOWN.get().and_then(|all| all.get(index)?.as_deref());
    // A forked child has CUPTI's callbacks, but not our state.
    let cuda = process::existing().map(|process| &process.cuda);
    let (Some(known), Some(cuda)) = (known, cuda.filter(|cuda| cuda.epoch.load(Relaxed) != 0))
    else {
        return;
    };
    // SAFETY: the caller's promise.
    let call =
        records::Call::read(unsafe { std::slice::from_raw_parts(data, records::Call::SIZE) });
    let Some(call) = call else { return };
    // SAFETY: at an exit it is null, or points to the result, which is a status for all but a few
    // functions, and never smaller.
    let status = || unsafe { (call.result as *const u32).as_ref() }.map_or(0, |&status| status);
    process::guarded(|| {
        STACK.with(|stack| {
            if stack.ours.get() {
                if call.site != records::ENTER {
                    cuda.at_exit_of_our_call();
                }
            } else if call.site == records::ENTER {
                stack.enter(cuda, known, call.correlation);
            } else {
                stack.exit(cuda, known, call.correlation, status);
            }
        })
    });
}

impl Stack {
    fn enter(&self, cuda: &Cuda, known: &'static Known, correlation: u32) {
        let epoch = cuda.epoch.load(Relaxed);
        if self.epoch.replace(epoch) != epoch {
            self.depth.set(0);
        }
        let depth = self.depth.get();
        let Some(place) = self.frames.get(depth) else {
            return;
        };
        // A driver call that serves a runtime call has the same id.
        let serves_outer = depth > 0 && {
            let outer = self.frames[depth - 1].take();
            let same = (outer.as_ref()).is_some_and(|outer| {
                outer.correlation == correlation && outer.known.role != Role::Plain
            });
            self.frames[depth - 1].set(outer);
            same
        };
        cuda.moments.enter(known.role, depth == 0);
        let mut frame = Frame {
            known,
            correlation,
            scope: None,
            launch: None,
        };
        let described = |thread: &&Thread| thread.generation() == cuda.described.load(Acquire);
        if let Some(thread) = thread::recording().filter(described) {
            if depth == 0 || thread.records(Sources::HSA_CORE) {
                frame.scope = Some(Scope::enter(&known.function, 0));
            }
            match known.role {
                _ if serves_outer => {}
                Role::Resume if cuda.hears_profiler.load(Relaxed) => gate::resume(),
                Role::Pause if cuda.hears_profiler.load(Relaxed) => gate::pause(),
                role if role.gives_work() => {
                    frame.launch = Some(announce(cuda, thread, role, correlation))
                }
                _ => {}
            }
        }
        place.set(Some(ManuallyDrop::new(frame)));
        self.depth.set(depth + 1);
    }

    fn exit(&self, cuda: &Cuda, known: &Known, correlation: u32, status: impl Fn() -> u32) {
        let current = self.epoch.get() == cuda.epoch.load(Relaxed);
        let Some(depth) = self.depth.get().checked_sub(1).filter(|_| current) else {
            return;
        };
        let frame = match self.frames[depth].take() {
            Some(frame) if frame.correlation == correlation && std::ptr::eq(frame.known, known) => {
                ManuallyDrop::into_inner(frame)
            }
            // The call began before it was listened for.
            other => return self.frames[depth].set(other),
        };
        self.depth.set(depth);
        if let Some(launch) = frame.launch {
            if let (Role::Memory, Some(thread)) = (known.role, thread::recording()) {
                cuda.launched(Launch {
                    end: thread.stamp(),
                    ..launch
                });
            }
            cuda.open.fetch_sub(1, SeqCst);
        }
        match frame.scope {
            Some(mut scope) if scope.wants_values() => scope.finish_with(&[status().into()]),
            scope => drop(scope),
        }
        cuda.moments.exit(known.role, depth == 0, || status() == 0);
        if depth == 0 {
            cuda.at_exit_of_call(known.role);
        }
    }
}

fn announce(cuda: &Cuda, thread: &Thread, role: Role, correlation: u32) -> Launch {
    let each = [Sources::KERNELS, Sources::COPIES, Sources::ALLOCATIONS];
    let sources = (each.into_iter().filter(|&source| thread.records(source)))
        .fold(Sources::NONE, Sources::with);
    let awaited = !cuda.moments.is_capturing()
        && sources.has_any(match role {
            Role::Kernel => Sources::KERNELS,
            Role::Copy => Sources::COPIES,
            Role::Graph => Sources::GPU_WORK,
            _ => Sources::NONE,
        });
    if awaited {
        thread.await_work();
    }
    let launch = Launch {
        correlation,
        header: thread.header(),
        work: thread.next_work(),
        end: 0,
        sources,
        awaited,
        range: gate::renames_kernels().then(nvtx::innermost).flatten(),
    };
    cuda.open.fetch_add(1, SeqCst);
    cuda.launched(launch.clone());
    launch
}
