//! The runtime's queues, packets and signals as they lie in memory.
//!
//! Each type is a handle that a hook received from the program. Its constructor is unsafe, and
//! takes the promise that the object outlives the handle's use.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::api::Ptr;
use crate::api::hsa as api;

/// # Safety
/// The address must be aligned, and stay mapped while the result is used.
unsafe fn word(address: u64) -> &'static AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

/// An `amd_signal_t`, whose address is the signal's handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signal(u64);

impl Signal {
    const KIND: u64 = 0;
    const VALUE: u64 = 8;
    const START: u64 = 32;
    const END: u64 = 40;
    const QUEUE: u64 = 48;

    /// # Safety
    /// `handle` is 0 or a signal that is not destroyed while the result is read or written.
    pub unsafe fn new(handle: u64) -> Option<Self> {
        (handle != 0).then_some(Self(handle))
    }

    pub fn handle(self) -> u64 {
        self.0
    }

    fn field(self, offset: u64) -> &'static AtomicU64 {
        // SAFETY: a signal is 64 aligned bytes, alive by the constructor's contract.
        unsafe { word(self.0 + offset) }
    }

    pub fn value(self) -> i64 {
        self.field(Self::VALUE).load(Acquire) as i64
    }

    /// The GPU's own start and end ticks.
    pub fn ticks(self) -> (u64, u64) {
        (
            self.field(Self::START).load(Relaxed),
            self.field(Self::END).load(Relaxed),
        )
    }

    /// Readies one of our own signals for another dispatch.
    pub fn reset(self) {
        self.field(Self::START).store(0, Relaxed);
        self.field(Self::END).store(0, Relaxed);
        self.field(Self::VALUE).store(1, Release);
    }

    /// The queue that this signal is the doorbell of, if it is one.
    #[inline]
    pub fn doorbell_of(self) -> Option<Queue> {
        let is_doorbell = (self.field(Self::KIND).load(Relaxed) as i64) < 0;
        // SAFETY: a doorbell is part of its queue, and lives as long.
        is_doorbell
            .then(|| unsafe { Queue::new(self.field(Self::QUEUE).load(Relaxed) as Ptr) })
            .flatten()
    }
}

/// An `amd_queue_t`, which starts with the public `hsa_queue_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue(u64);

impl Queue {
    const KIND_AND_FEATURES: u64 = 0;
    const RING: u64 = 8;
    const DOORBELL: u64 = 16;
    const SIZE: u64 = 24;
    const ID: u64 = 32;
    const WRITE_INDEX: u64 = 56;
    const READ_INDEX: u64 = 128;
    /// The properties are the upper half of this word.
    const PROPERTIES: u64 = 176;

    /// # Safety
    /// `queue` is null or a queue that is not destroyed while the result is read or written.
    pub unsafe fn new(queue: Ptr) -> Option<Self> {
        (!queue.is_null()).then_some(Self(queue as u64))
    }

    pub fn address(self) -> u64 {
        self.0
    }

    fn field(self, offset: u64) -> &'static AtomicU64 {
        // SAFETY: a queue is 256 aligned bytes, alive by the constructor's contract.
        unsafe { word(self.0 + offset) }
    }

    pub fn id(self) -> u64 {
        self.field(Self::ID).load(Relaxed)
    }

    /// In packets. A power of two.
    pub fn size(self) -> u64 {
        self.field(Self::SIZE).load(Relaxed) & 0xffff_ffff
    }

    /// Whether it is a GPU's one cooperative queue, which the runtime gives to all who ask.
    pub fn is_shared(self) -> bool {
        self.field(Self::KIND_AND_FEATURES).load(Relaxed) as u32 == 2
    }

    pub fn runs_kernels(self) -> bool {
        self.field(Self::KIND_AND_FEATURES).load(Relaxed) >> 32 & 1 != 0
    }

    /// Whether the GPU itself reads this queue. Soft queues and other tools' proxies are not.
    pub fn is_hardware(self) -> bool {
        self.doorbell().and_then(Signal::doorbell_of) == Some(self)
    }

    fn doorbell(self) -> Option<Signal> {
        // SAFETY: a queue's doorbell lives as long as the queue.
        unsafe { Signal::new(self.field(Self::DOORBELL).load(Relaxed)) }
    }

    /// The index that the GPU sees.
    pub fn write_index(self) -> &'static AtomicU64 {
        self.field(Self::WRITE_INDEX)
    }

    /// It says which slots are free, and never that a packet has finished.
    pub fn read_index(self) -> u64 {
        self.field(Self::READ_INDEX).load(Acquire)
    }

    /// Has the GPU stamp completion signals. The bit is never cleared: the program may rely on it.
    #[inline(always)]
    pub fn enable_profiling(self) {
        if self.field(Self::PROPERTIES).load(Relaxed) >> 32 & 8 == 0 {
            self.set_profiling_bit();
        }
    }

    #[cold]
    fn set_profiling_bit(self) {
        // SAFETY: the queue is alive, so the runtime is up.
        crate::sys::keeping_errno(|| unsafe {
            api::hsa_amd_profiling_set_profiler_enabled::real(self.0 as Ptr, 1)
        });
        if self.write_index().load(Relaxed) != 0 {
            self.remap();
        }
    }

    /// A GPU may read the profiling bit only as it maps a queue. Writing back the queue's own mask
    /// of compute units changes nothing, but makes the driver map it again.
    #[cold]
    pub fn remap(self) {
        const UNITS: u32 = 2048;
        let mut mask = [0_u32; UNITS as usize / 32];
        crate::sys::keeping_errno(|| {
            let queue = self.0 as Ptr;
            // SAFETY: the queue is alive, and the mask has as many bits as it is said to.
            unsafe { api::hsa_amd_queue_cu_get_mask::real(queue, UNITS, mask.as_mut_ptr().cast()) };
            if mask.iter().any(|&units| units != 0) {
                // SAFETY: as above.
                unsafe {
                    api::hsa_amd_queue_cu_set_mask::real(queue, UNITS, mask.as_mut_ptr().cast())
                };
            }
        });
    }

    pub fn ring_doorbell(self, index: u64) {
        if let Some(doorbell) = self.doorbell() {
            // SAFETY: the queue is alive, so its doorbell is.
            unsafe { api::hsa_signal_store_screlease::real(doorbell.0, index as i64) }
        }
    }

    /// The ring's slot for `index`, once the GPU has finished with its previous packet.
    #[inline]
    pub fn slot(self, index: u64) -> Option<Packet> {
        (index < self.read_index().saturating_add(self.size())).then(|| self.packet(index))
    }

    /// The slot for `index`, which may still hold an earlier packet.
    #[inline]
    pub fn packet(self, index: u64) -> Packet {
        Packet {
            address: self.field(Self::RING).load(Relaxed) + (index & (self.size() - 1)) * 64,
            index,
        }
    }

    /// Fetches a slot that we are about to write, while its producer writes the next.
    #[inline]
    pub fn prefetch(self, index: u64) {
        crate::sys::prefetch_to_write(self.packet(index).address as usize);
    }

    /// The packet at `index`, if its producer has finished it.
    #[inline(always)]
    pub fn written(self, index: u64) -> Option<Packet> {
        self.slot(index)
            .filter(|packet| packet.kind() != Kind::Invalid)
    }
}

/// A 64-byte slot in a queue's ring.
#[derive(Clone, Copy)]
pub struct Packet {
    address: u64,
    index: u64,
}

/// Where a packet stands among its queue's others.
#[derive(Clone, Copy)]
pub struct Place {
    pub queue: Queue,
    pub index: u64,
    /// It starts only once all before it have ended.
    pub barrier: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Dispatch,
    /// A barrier or a command buffer.
    NoKernel,
    /// It may start a kernel, in a format that we cannot read.
    Unknown,
}

/// The fields of a kernel dispatch packet.
pub struct Launch {
    pub workgroup: [u32; 3],
    pub grid: [u32; 3],
    pub scratch: u32,
    pub lds: u32,
    pub kernel_object: u64,
    pub signal: Option<Signal>,
}

impl Packet {
    fn half(self, index: u64) -> &'static AtomicU32 {
        // SAFETY: the slot is inside the ring of a queue that is alive.
        unsafe { AtomicU32::from_ptr((self.address + 4 * index) as *mut u32) }
    }

    fn word(self, index: u64) -> &'static AtomicU64 {
        // SAFETY: as in `half`.
        unsafe { word(self.address + 8 * index) }
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        let [kind, _, vendor_format, _] = self.half(0).load(Acquire).to_le_bytes();
        match (kind, vendor_format) {
            (1, _) => Kind::Invalid,
            (2, _) => Kind::Dispatch,
            (3..=5, _) | (0, 1 | 2) => Kind::NoKernel,
            _ => Kind::Unknown,
        }
    }

    #[inline(always)]
    pub fn launch(self) -> Launch {
        let half = |index| self.half(index).load(Relaxed);
        Launch {
            workgroup: [half(1) & 0xffff, half(1) >> 16, half(2) & 0xffff],
            grid: [half(3), half(4), half(5)],
            scratch: half(6),
            lds: half(7),
            kernel_object: self.kernel_object(),
            signal: self.signal(),
        }
    }

    pub fn kernel_object(self) -> u64 {
        self.word(4).load(Relaxed)
    }

    /// The completion signal, of any packet whose [`Kind`] we know.
    pub fn signal(self) -> Option<Signal> {
        // SAFETY: the GPU will write to it, so it is alive. The hook on its destruction ends our use.
        unsafe { Signal::new(self.word(7).load(Relaxed)) }
    }

    pub fn place(self, queue: Queue) -> Place {
        Place {
            queue,
            index: self.index,
            barrier: self.half(0).load(Relaxed) >> 8 & 1 != 0,
        }
    }

    pub fn arguments_address(self) -> u64 {
        self.word(5).load(Relaxed)
    }

    /// The first `count` bytes of a dispatch's arguments, which it must have.
    pub fn argument_bytes(self, count: usize) -> Vec<u8> {
        match self.arguments_address() {
            0 => Vec::new(),
            // SAFETY: the producer has written them from the host, and keeps them until the kernel ends.
            address => unsafe { std::slice::from_raw_parts(address as *const u8, count) }.to_vec(),
        }
    }

    /// Points a dispatch at a rewritten kernel, and at `arguments` that start with a copy of its own.
    ///
    /// A GPU may copy the packet at any moment, so the kernel changes last: the original can run with
    /// all the rest. The fences keep an old wrapper out of the GPU's caches, and the log in memory.
    pub fn redirect(self, kernel_object: u64, arguments: u64, private_bytes: u32) {
        const SYSTEM_FENCES: u32 = 2 << 9 | 2 << 11;
        let header = self.half(0).load(Relaxed);
        self.half(0)
            .store(header & !(15 << 9) | SYSTEM_FENCES, Relaxed);
        self.half(6)
            .store(self.half(6).load(Relaxed).max(private_bytes), Relaxed);
        store_fence();
        self.word(5).store(arguments, Release);
        store_fence();
        self.word(4).store(kernel_object, Release);
        store_fence();
    }

    /// The first `count` words of a dispatch's arguments, which it must have, and then zeros.
    pub fn arguments<const N: usize>(self, count: usize) -> [u64; N] {
        let address = self.arguments_address();
        let count = if address != 0 && address.is_multiple_of(8) {
            count
        } else {
            0
        };
        let mut words = [0; N];
        for (index, value) in words.iter_mut().take(count).enumerate() {
            // SAFETY: the producer has just written them from the host, and keeps them until the kernel ends.
            *value = unsafe { word(address + 8 * index as u64) }.load(Relaxed);
        }
        words
    }

    /// One aligned store, so the packet is valid both before and after.
    pub fn set_signal(self, signal: Signal) {
        self.word(7).store(signal.0, Release);
        // The ring may be write-combined device memory, where stores are not otherwise ordered.
        store_fence();
    }

    /// Turns a slot that we reserved into a barrier that waits for nothing and fences nothing.
    pub fn make_empty(self) {
        const BARRIER_AND: u32 = 3;
        self.half(1).store(0, Relaxed);
        (1..8).for_each(|index| self.word(index).store(0, Relaxed));
        store_fence();
        self.half(0).store(BARRIER_AND, Release);
        store_fence();
    }
}

fn store_fence() {
    // SAFETY: every x86-64 processor has the instruction, and it changes no state.
    unsafe { std::arch::x86_64::_mm_sfence() }
}
