//! Compute queues: fetching packets, barriers and completion.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use wavetap_sim::Launch;

use super::fault::Fault;
use super::kernel::{Kernel, Stage};
use super::kernels::Kernels;
use super::packet::{self, Body, Control, Packet};
use super::signal::Signal;
use super::{Context, LDS_APERTURE, Processor, Ring, SCRATCH_APERTURE, Turn};
use crate::clock;
use crate::memory::{Stray, View};

// Offsets in an `amd_queue_t`.
const READ_INDEX: u64 = 128;
pub const PROPERTIES: u64 = 180;

const PROFILING: u32 = 1 << 3;

/// What a doorbell holds until it is first rung.
const SILENT: u64 = u64::MAX;

/// Left in the reserved word of each free slot: see [`AqlQueue::is_whole`].
const UNWRITTEN: u64 = u64::from_le_bytes(*b"no data.");
/// How long a valid packet that still has [`UNWRITTEN`] in it waits for its doorbell.
const SETTLING_TIME: Duration = Duration::from_millis(250);

/// Runs one packet at a time, in order.
pub struct AqlQueue {
    ring: Ring,
    doorbell: &'static AtomicU64,
    /// The packet in hand, or else the next.
    index: u64,
    /// One more than the highest index that the doorbell has held.
    rung: u64,
    /// Since when the next packet has been valid but perhaps half written.
    doubted_since: Option<Instant>,
    work: Option<Work>,
}

/// A packet that has been fetched. The ring is not read for it again.
struct Work {
    task: Task,
    completion: Signal,
    start_tick: u64,
}

enum Task {
    Kernel(Box<Kernel>),
    Control(Control),
}

impl AqlQueue {
    pub fn new(
        memory: &View<'_>,
        ring: Ring,
        doorbell: &'static AtomicU64,
    ) -> Result<AqlQueue, Stray> {
        for offset in (packet::RESERVED..ring.bytes).step_by(packet::BYTES as usize) {
            memory
                .long(ring.base.wrapping_add(offset))?
                .store(UNWRITTEN, Ordering::Relaxed);
        }
        doorbell.store(SILENT, Ordering::Relaxed);
        let index = memory.read(ring.read_index)?;
        Ok(AqlQueue {
            ring,
            doorbell,
            index,
            rung: 0,
            doubted_since: None,
            work: None,
        })
    }

    /// The address of the `amd_queue_t`.
    fn descriptor(&self) -> u64 {
        self.ring.read_index - READ_INDEX
    }

    /// The address of the current packet.
    fn slot(&self) -> u64 {
        self.ring.base + self.index.wrapping_mul(packet::BYTES) % self.ring.bytes
    }

    /// Reads the write index, and checks the doorbell against it.
    fn write_index(&mut self, memory: &View<'_>) -> Result<u64, Fault> {
        // In this order a producer that reserves and then rings is never taken for a bad one.
        let doorbell = self.doorbell.load(Ordering::Acquire);
        let write_index = memory.long(self.ring.write_index)?.load(Ordering::Acquire);
        if doorbell != SILENT {
            if doorbell >= write_index {
                return Err(Fault::Doorbell {
                    doorbell,
                    write_index,
                });
            }
            self.rung = self.rung.max(doorbell + 1);
        }
        Ok(write_index)
    }

    /// Takes the next packet if it is valid, rung or not, as hardware may.
    fn fetch(&mut self, memory: &View<'_>) -> Result<Option<Packet>, Fault> {
        let slot = self.slot();
        if memory.word(slot)?.load(Ordering::Acquire) as u8 == packet::INVALID
            || !self.is_whole(memory)?
        {
            return Ok(None);
        }
        self.doubted_since = None;
        Packet::parse(memory.read(slot)?).map(Some)
    }

    /// HIP 6.3 copies a graph's packets front to back with their headers already valid, and its
    /// thread may be preempted halfway. The reserved word is in the last 16 bytes, which are stored
    /// together, so the copy is over once our mark there is gone. A producer that sets single
    /// fields never removes the mark: for its packets a doorbell vouches, or else time does.
    fn is_whole(&mut self, memory: &View<'_>) -> Result<bool, Stray> {
        Ok(memory
            .long(self.slot() + packet::RESERVED)?
            .load(Ordering::Acquire)
            != UNWRITTEN
            || self.index < self.rung
            || self
                .doubted_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                > SETTLING_TIME)
    }

    fn begin(&self, packet: Packet) -> Work {
        let task = match packet.body {
            Body::Dispatch(dispatch) => Task::Kernel(Box::new(Kernel::new(Launch {
                kernel_object: dispatch.kernel_object,
                kernarg_address: dispatch.kernarg_address,
                packet_address: self.slot(),
                queue_address: self.descriptor(),
                dispatch_id: self.index,
                grid: dispatch.grid,
                workgroup: dispatch.workgroup,
                group_segment_size: dispatch.group_segment_size,
                private_segment_size: dispatch.private_segment_size,
                lds_aperture: LDS_APERTURE,
                scratch_aperture: SCRATCH_APERTURE,
            }))),
            Body::Control(control) => Task::Control(control),
        };
        Work {
            task,
            completion: packet.completion,
            start_tick: clock::ticks(),
        }
    }

    /// Frees the slot, which kernels may read until they end, and then completes the signal.
    fn retire(
        &mut self,
        context: &Context<'_>,
        completion: Signal,
        ticks: [u64; 2],
    ) -> Result<(), Stray> {
        let memory = &context.memory;
        let properties: u32 = memory.read(self.descriptor() + PROPERTIES)?;
        memory
            .long(self.slot() + packet::RESERVED)?
            .store(UNWRITTEN, Ordering::Relaxed);
        memory
            .word(self.slot())?
            .store(packet::INVALID.into(), Ordering::Release);
        self.index += 1;
        memory
            .long(self.ring.read_index)?
            .store(self.index, Ordering::Release);
        if let Some(signal) = completion.present() {
            if properties & PROFILING != 0 {
                signal.set_ticks(context, ticks[0], ticks[1])?;
            }
            signal.change(context, |value| value.wrapping_sub(1))?;
        }
        Ok(())
    }
}

impl Processor for AqlQueue {
    fn turn(&mut self, context: &Context<'_>, kernels: &mut Kernels) -> Result<Turn, Fault> {
        let write_index = self.write_index(&context.memory)?;
        if self.work.is_none() && self.index < write_index {
            self.work = self
                .fetch(&context.memory)?
                .map(|packet| self.begin(packet));
        }
        let Some(work) = &mut self.work else {
            return Ok(Turn::Idle);
        };
        let ticks = match &mut work.task {
            Task::Kernel(kernel) => match kernel.advance(context, kernels)? {
                Stage::Unfinished(turn) => return Ok(turn),
                Stage::Finished { ticks } => ticks,
            },
            Task::Control(control) if perform(control, context, kernels)? => {
                [work.start_tick, clock::ticks()]
            }
            Task::Control(_) => return Ok(Turn::Idle),
        };
        let completion = work.completion;
        self.work = None;
        self.retire(context, completion, ticks)?;
        Ok(Turn::Worked)
    }
}

/// Returns false while the packet has to wait.
fn perform(control: &Control, context: &Context<'_>, kernels: &mut Kernels) -> Result<bool, Fault> {
    // How many of the signals there are, and how many of those are zero.
    let count = |signals: &[Signal; 5]| {
        (signals.iter().filter_map(|signal| signal.present())).try_fold(
            (0, 0),
            |(present, zero), signal| {
                Ok::<_, Stray>((present + 1, zero + u8::from(signal.value(context)? == 0)))
            },
        )
    };
    match control {
        Control::BarrierAnd(signals) => Ok(count(signals).map(|(present, zero)| zero == present)?),
        Control::BarrierOr(signals) => {
            Ok(count(signals).map(|(present, zero)| zero > 0 || present == 0)?)
        }
        Control::BarrierValue(barrier) => match barrier.signal.present() {
            Some(signal) => Ok(barrier.passes(signal.value(context)?)),
            None => Ok(true),
        },
        &Control::Commands { address, words } => {
            run_commands(address, words, context, kernels).map(|()| true)
        }
    }
}

/// The runtime uses PM4 for one thing: to invalidate caches after it has loaded code.
fn run_commands(
    address: u64,
    words: u32,
    context: &Context<'_>,
    kernels: &mut Kernels,
) -> Result<(), Fault> {
    const NOP: u8 = 0x10;
    const ACQUIRE_MEMORY: u8 = 0x58;
    let mut at = 0;
    while at < words {
        let header: u32 = context.memory.read(address + 4 * u64::from(at))?;
        match (header >> 30, (header >> 8) as u8) {
            (3, NOP) => {}
            (3, ACQUIRE_MEMORY) => kernels.invalidate(),
            _ => {
                return Err(Fault::Packet {
                    family: "PM4",
                    header,
                });
            }
        }
        at += 2 + (header >> 16 & 0x3fff);
    }
    Ok(())
}
