//! The block at the start of a channel, through which each side tells the other what it is doing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::{Bell, Lifeline, SharedSelection};

/// Any bytes are a valid `Control`, and all zeros are a fresh one.
#[repr(C)]
pub struct Control {
    sources: AtomicU32,
    wait_when_full: AtomicU32,
    use_tsc: AtomicU32,
    detach: AtomicU32,
    state: AtomicU32,
    rings_used: AtomicU32,
    /// Rung by the agent when a ring is filling or its state has changed.
    pub recorder_bell: Bell,
    /// Rung by the recorder when it has asked for something.
    pub agent_bell: Bell,
    pub recorder: Lifeline,
    /// Held by the agent's own thread, once there is one. `exec` breaks it.
    pub agent: Lifeline,
    awaited: AtomicU64,
    lost: [AtomicU64; Lost::ALL.len()],
    pub selection: SharedSelection,
}

impl Control {
    pub fn set_settings(&self, settings: Settings) {
        self.sources.store(settings.sources.0, Relaxed);
        self.wait_when_full
            .store(settings.wait_when_full.into(), Relaxed);
        self.use_tsc
            .store((settings.clock == Clock::Tsc).into(), Relaxed);
    }

    pub fn settings(&self) -> Settings {
        Settings {
            sources: Sources(self.sources.load(Relaxed)),
            wait_when_full: self.wait_when_full.load(Relaxed) != 0,
            clock: if self.use_tsc.load(Relaxed) != 0 {
                Clock::Tsc
            } else {
                Clock::Boot
            },
        }
    }

    pub fn request_detach(&self) {
        self.detach.store(1, Release);
        self.agent_bell.ring();
    }

    /// Whether the recorder has asked for an end, or is gone.
    pub fn should_detach(&self) -> bool {
        self.detach.load(Acquire) != 0 || self.recorder.is_broken()
    }

    pub fn set_state(&self, state: AgentState) {
        self.state.store(state as u32, Release);
        self.recorder_bell.ring();
    }

    pub fn state(&self) -> AgentState {
        use AgentState::{Busy, Detached, Recording, Starting};
        let state = self.state.load(Acquire);
        [Recording, Detached, Busy]
            .into_iter()
            .find(|&s| s as u32 == state)
            .unwrap_or(Starting)
    }

    /// Announces a ring, before anything is written to it.
    pub fn use_ring(&self, index: usize) {
        self.rings_used.fetch_max(index as u32 + 1, Release);
    }

    /// Rings from this index on are empty. At least 1, and at most [`RINGS`](crate::RINGS).
    pub fn rings_used(&self) -> usize {
        (self.rings_used.load(Acquire) as usize).clamp(1, crate::RINGS)
    }

    pub fn lose(&self, what: Lost, count: u64) {
        self.lost[what as usize].fetch_add(count, Relaxed);
    }

    /// Counts calls whose GPU work is known only inside the process until it is done.
    #[inline]
    pub fn await_work(&self, change: i64) {
        self.awaited.fetch_add(change as u64, Relaxed);
    }

    /// Gives that count, and clears it.
    pub fn await_no_work(&self) -> u64 {
        (self.awaited.swap(0, Relaxed) as i64).max(0) as u64
    }

    pub fn lost(&self, what: Lost) -> u64 {
        self.lost[what as usize].load(Relaxed)
    }
}

/// What the recorder asks of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub sources: Sources,
    /// A thread whose ring is full waits for the recorder. Otherwise it drops the record.
    pub wait_when_full: bool,
    pub clock: Clock,
}

/// A set of things to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources(pub u32);

impl Sources {
    pub const NONE: Self = Self(0);
    pub const HIP_RUNTIME: Self = Self(1);
    pub const HIP_COMPILER: Self = Self(1 << 1);
    pub const HSA_CORE: Self = Self(1 << 2);
    pub const HSA_AMD: Self = Self(1 << 3);
    pub const KERNELS: Self = Self(1 << 4);
    pub const COPIES: Self = Self(1 << 5);
    pub const HSA_IMAGE: Self = Self(1 << 6);
    pub const HSA_FINALIZER: Self = Self(1 << 7);
    pub const ALLOCATIONS: Self = Self(1 << 8);
    pub const SCRATCH: Self = Self(1 << 9);
    pub const MARKERS: Self = Self(1 << 10);
    pub const KOKKOS: Self = Self(1 << 11);
    /// Never asked for. It marks a function as CUDA's counterpart of the source beside it.
    pub const CUDA: Self = Self(1 << 22);
    pub const RCCL: Self = Self(1 << 12);
    pub const OPENMP: Self = Self(1 << 13);
    /// The arguments and results of whichever calls are recorded.
    pub const ARGUMENTS: Self = Self(1 << 14);
    pub const MPI: Self = Self(1 << 23);
    /// The call stack of whichever launches, copies and waits are recorded.
    pub const STACKS: Self = Self(1 << 15);
    /// The recorder rewrites kernels, and says which launches run the rewritten ones.
    pub const PROBES: Self = Self(1 << 16);
    /// The parts of [`Self::OPENMP`], each of which is recorded only if its bit is set too.
    pub const OPENMP_THREAD: Self = Self(1 << 24);
    pub const OPENMP_PARALLEL: Self = Self(1 << 25);
    pub const OPENMP_TASK: Self = Self(1 << 26);
    pub const OPENMP_SYNC: Self = Self(1 << 27);
    pub const OPENMP_MUTEX: Self = Self(1 << 28);
    pub const OPENMP_TARGET: Self = Self(1 << 29);
    pub const OPENMP_DEVICE: Self = Self(1 << 30);
    pub const OPENMP_ERROR: Self = Self(1 << 31);
    pub const GPU_WORK: Self = Self::KERNELS.with(Self::COPIES);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline]
    pub const fn has_any(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Where the stamps in messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The processor's time stamp counter.
    Tsc,
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    Boot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentState {
    Starting,
    Recording,
    /// It will write nothing more.
    Detached,
    /// Another recorder has this process, so it wrote nothing.
    Busy,
}

/// The ways in which a record can be lost, each with its own counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    /// The thread's ring was full, or there was no ring left for it.
    Calls,
    Dispatches,
    Copies,
    /// Finished work that the vendor's tracing library, or the agent after it, had no room for.
    Undelivered,
    /// Calls whose work was still awaited when the process ended.
    Awaited,
    Spans,
    Allocations,
    /// Dispatches that should have had a probe.
    Probes,
    /// Queue packets that reached the GPU without the agent's reading them.
    UnseenPackets,
    /// Queue packets in a format that the agent does not know.
    UnknownPackets,
    Stacks,
}

impl Lost {
    pub const ALL: [Self; 11] = [
        Self::Calls,
        Self::Dispatches,
        Self::Copies,
        Self::Undelivered,
        Self::Awaited,
        Self::Spans,
        Self::Allocations,
        Self::Probes,
        Self::UnseenPackets,
        Self::UnknownPackets,
        Self::Stacks,
    ];
}
