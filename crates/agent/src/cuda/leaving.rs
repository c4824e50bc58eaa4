//! When CUPTI can be taken out of a running program.
//!
//! Only `cuptiFinalize` ends its cost. With CUDA graphs, two ways of getting there fault the GPU,
//! as seen with CUDA 13.0 on an H100:
//!
//! - A graph is launched after a kind of record was switched off, and CUPTI is then finalized. So
//!   every kind is on from the start to the end, and unwanted records are thrown away.
//! - One thread finalizes while another launches a graph. So the thread that launches graphs does
//!   it, at the end of one of its calls. While several threads launch graphs, none does.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use wavetap_wire::Clock;

use super::calls::Role;
use super::cupti::Cupti;
use crate::link::callers::{Callers, detours};
use crate::{process, sys, thread};

/// A thread that has launched no graph for this many nanoseconds is taken to have stopped. It is
/// also how long a wait is preferred to other calls, since the GPU has least to do after one.
const QUIET: u64 = 1_000_000_000;

/// What the program's threads are in the middle of.
#[derive(Default)]
pub struct Moments {
    captures: AtomicU32,
    graph_launches: AtomicU32,
    graph_thread: AtomicUsize,
    /// The last graph launch of `graph_thread`, and of any other.
    last_graph: AtomicU64,
    last_of_others: AtomicU64,
}

pub fn now() -> u64 {
    sys::stamp(Clock::Boot)
}

impl Moments {
    pub fn reset(&self) {
        self.captures.store(0, SeqCst);
        self.graph_launches.store(0, SeqCst);
    }

    #[inline]
    pub fn enter(&self, role: Role, outermost: bool) {
        match role {
            Role::BeginCapture if outermost => _ = self.captures.fetch_add(1, SeqCst),
            Role::Graph => _ = self.graph_launches.fetch_add(1, SeqCst),
            _ => {}
        }
    }

    #[inline]
    pub fn exit(&self, role: Role, outermost: bool, succeeded: impl FnOnce() -> bool) {
        let count_down =
            |count: &AtomicU32| _ = count.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1));
        match role {
            Role::BeginCapture if outermost && !succeeded() => count_down(&self.captures),
            Role::EndCapture if outermost => count_down(&self.captures),
            Role::Graph => {
                self.launched_graph(thread::identity(), now());
                count_down(&self.graph_launches);
            }
            _ => {}
        }
    }

    pub fn launched_graph(&self, thread: usize, now: u64) {
        let before = self.last_graph.swap(now, SeqCst);
        if self.graph_thread.swap(thread, SeqCst) != thread {
            self.last_of_others.fetch_max(before, SeqCst);
        }
    }

    pub fn is_capturing(&self) -> bool {
        self.captures.load(Relaxed) > 0
    }

    /// Whether several threads have launched graphs of late.
    pub fn is_contested(&self, now: u64) -> bool {
        is_recent(self.last_of_others.load(SeqCst), now)
    }

    /// Whether `thread` may finalize, at the end of a call.
    pub fn is_safe(&self, thread: usize, now: u64) -> bool {
        !self.is_capturing()
            && self.graph_launches.load(SeqCst) == 0
            && !self.is_contested(now)
            && (self.graph_thread.load(SeqCst) == thread
                || !is_recent(self.last_graph.load(SeqCst), now))
    }
}

pub fn is_recent(time: u64, now: u64) -> bool {
    time != 0 && now.saturating_sub(time) < QUIET
}

/// What a profiler in the program calls first. None has more than four arguments, all integers.
const CLAIMS: [&CStr; 6] = [
    c"cuptiSubscribe",
    c"cuptiSubscribe_v2",
    c"cuptiActivityRegisterCallbacks",
    c"cuptiActivityRegisterTimestampCallback",
    c"cuptiActivitySetAttribute",
    c"cuptiActivityEnable",
];
static REAL: [AtomicUsize; CLAIMS.len()] = [const { AtomicUsize::new(0) }; _];

type Claim = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

#[allow(unsafe_code)]
unsafe extern "C" fn claim<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> u32 {
    process::guarded(|| process::existing().map(|process| process.cuda.give_way()));
    // SAFETY: a hook goes in only after its function is known. The arguments are the caller's.
    unsafe { std::mem::transmute::<usize, Claim>(REAL[INDEX].load(SeqCst))(a, b, c, d) }
}

/// The hooks through which we step aside when the program starts a profiler of its own.
pub fn rivals() -> Callers {
    let hooks: [Claim; CLAIMS.len()] = [
        claim::<0>, claim::<1>, claim::<2>, claim::<3>, claim::<4>, claim::<5>,
    ];
    Callers {
        detours: detours(
            CLAIMS,
            hooks.map(|hook| hook as usize),
            &REAL,
            Cupti::address,
        ),
        is_callee: |file| file.starts_with(b"libcupti"),
    }
}
