//! Compute queues: starting packets, barriers and completion.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use wavetap_chaos::Behaviour::{EarlyIndex, Latch, Reorder, Stale, Vendor};
use wavetap_chaos::{Chaos, Dice};
use wavetap_sim::Launch;

use super::fault::Fault;
use super::kernel::{Kernel, Stage};
use super::kernels::Kernels;
use super::pace::Pace;
use super::packet::{Body, Control, Dispatch, Packet, Words};
use super::signal::Signal;
use super::slots::{Fetched, Slots};
use super::{Context, LDS_APERTURE, Processor, Ring, SCRATCH_APERTURE, Turn};
use crate::memory::{Stray, View};

// Offsets in an `amd_queue_t`.
const READ_INDEX: u64 = 128;
pub const PROPERTIES: u64 = 180;

const PROFILING: u32 = 1 << 3;

/// The most packets of one queue that run together, when they may.
const AT_ONCE: usize = 4;

pub struct AqlQueue {
    /// The address of the `amd_queue_t`.
    descriptor: u64,
    slots: Slots,
    /// In the order of the ring.
    running: VecDeque<Work>,
    /// The profiling bit, from the queue's first packet or its last update.
    latched: Option<bool>,
    /// The latest tick at which a packet that has started was fetched.
    fetch_tick: u64,
    pace: Pace,
    dice: Dice,
}

/// A packet that has started.
struct Work {
    index: u64,
    task: Task,
    completion: Signal,
    fetch_tick: u64,
    start_tick: u64,
    /// Until it ends, someone may read its slot.
    needs_slot: bool,
    /// Until it ends, no later packet starts.
    blocks: bool,
    /// Its slot was changed after it was fetched.
    outdated: bool,
    /// For a kernel that has run: when it ends, and the tick of its start.
    lingering: Option<(Instant, u64)>,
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
        chaos: Chaos,
        id: u32,
    ) -> Result<AqlQueue, Stray> {
        let dice = |part: u64| chaos.dice(part << 32 | u64::from(id));
        Ok(AqlQueue {
            descriptor: ring.read_index.wrapping_sub(READ_INDEX),
            slots: Slots::new(memory, ring, doorbell, chaos, dice(1))?,
            running: VecDeque::new(),
            latched: None,
            fetch_tick: 0,
            pace: Pace::new(dice(2)),
            dice: dice(3),
        })
    }

    /// Starts the next packet if it may, and says whether it did.
    fn start(&mut self, context: &Context<'_>) -> Result<bool, Fault> {
        let chaos = context.chaos();
        let has_room = self.running.is_empty()
            || chaos.has(Reorder)
                && self.running.len() < AT_ONCE
                && !self.running.iter().any(|work| work.blocks);
        let Some(Fetched { words, tick }) = self.slots.peek().filter(|_| has_room) else {
            return Ok(false);
        };
        let packet = Packet::parse(words, chaos.has(Vendor))?;
        let needs_scratch =
            matches!(&packet.body, Body::Dispatch(dispatch) if dispatch.private_segment_size > 0);
        let waits = packet.barrier
            || needs_scratch
            || matches!(packet.body, Body::Control(Control::Commands { .. }));
        if waits && !self.running.is_empty() {
            return Ok(false);
        }

        let (memory, index) = (&context.memory, self.slots.next());
        if needs_scratch {
            // The runtime finds the size that is wanted in the packet at the read index.
            self.slots.free(memory, index)?;
        }
        self.profiling(context)?;
        let (task, blocks, needs_slot) = match packet.body {
            Body::Dispatch(dispatch) => (
                Task::Kernel(Box::new(Kernel::new(self.launch(&dispatch, index)))),
                needs_scratch,
                needs_scratch || !chaos.has(EarlyIndex) || reads_its_packet(memory, &dispatch),
            ),
            Body::Control(control) => (Task::Control(control), true, true),
        };
        // A packet from behind a gap was not ready to run until the gap was filled.
        self.fetch_tick = self.fetch_tick.max(tick);
        self.running.push_back(Work {
            index,
            task,
            completion: packet.completion,
            fetch_tick: self.fetch_tick,
            start_tick: context.clock.ticks(),
            needs_slot,
            blocks,
            outdated: chaos.has(Stale) && memory.read::<Words>(self.slots.address(index))? != words,
            lingering: None,
        });
        self.slots.pop();
        Ok(true)
    }

    fn launch(&self, dispatch: &Dispatch, index: u64) -> Launch {
        Launch {
            kernel_object: dispatch.kernel_object,
            kernarg_address: dispatch.kernarg_address,
            packet_address: self.slots.address(index),
            queue_address: self.descriptor,
            dispatch_id: index,
            grid: dispatch.grid,
            workgroup: dispatch.workgroup,
            group_segment_size: dispatch.group_segment_size,
            private_segment_size: dispatch.private_segment_size,
            lds_aperture: LDS_APERTURE,
            scratch_aperture: SCRATCH_APERTURE,
            old_firmware: false,
        }
    }

    /// Whether completion signals get ticks.
    fn profiling(&mut self, context: &Context<'_>) -> Result<bool, Stray> {
        let properties: u32 = context.memory.read(self.descriptor + PROPERTIES)?;
        let now = properties & PROFILING != 0;
        Ok(match context.chaos().has(Latch) {
            true => *self.latched.get_or_insert(now),
            false => now,
        })
    }

    /// Gives a turn to the running packet at `position`.
    fn advance(
        &mut self,
        position: usize,
        context: &Context<'_>,
        kernels: &mut Kernels,
    ) -> Result<Turn, Fault> {
        let work = &mut self.running[position];
        let ticks = match &mut work.task {
            Task::Kernel(kernel) => {
                let ticks = match work.lingering {
                    Some((until, _)) if Instant::now() < until => return Ok(Turn::Idle),
                    Some((_, start)) => [start, context.clock.ticks()],
                    None => match kernel.advance(context, kernels)? {
                        Stage::Unfinished(turn) => return Ok(turn),
                        Stage::Finished { ticks } => {
                            let delay = self.pace.delay(context);
                            if !delay.is_zero() {
                                work.lingering = Some((Instant::now() + delay, ticks[0]));
                                return Ok(Turn::Worked);
                            }
                            ticks
                        }
                    },
                };
                kernel.log(context, kernels, work.outdated);
                self.pace.ticks(context, work.fetch_tick, ticks)
            }
            Task::Control(control) if perform(control, context, kernels)? => {
                [work.start_tick, context.clock.ticks()]
            }
            Task::Control(_) => return Ok(Turn::Idle),
        };
        let completion = work.completion;
        self.running.remove(position);
        self.release_slots(&context.memory)?;
        if let Some(signal) = completion.present() {
            let ticks = self.profiling(context)?.then_some(ticks);
            signal.complete(context, ticks)?;
        }
        Ok(Turn::Worked)
    }

    fn release_slots(&mut self, memory: &View<'_>) -> Result<(), Stray> {
        let needed = self.running.iter().find(|work| work.needs_slot);
        let end = needed.map_or(self.slots.next(), |work| work.index);
        self.slots.release(memory, end)
    }
}

impl Processor for AqlQueue {
    fn turn(&mut self, context: &Context<'_>, kernels: &mut Kernels) -> Result<Turn, Fault> {
        let oldest = (self.running.front()).map_or(self.slots.next(), |work| work.index);
        self.slots.fetch(context, oldest)?;
        let started = self.start(context)?;
        self.release_slots(&context.memory)?;
        let count = self.running.len();
        let first = self.dice.below(count as u64) as usize;
        for position in (first..count).chain(0..first) {
            if self.advance(position, context, kernels)? == Turn::Worked {
                return Ok(Turn::Worked);
            }
        }
        Ok(if started { Turn::Worked } else { Turn::Idle })
    }

    fn remap(&mut self, context: &Context<'_>) {
        if self.latched.take().is_some() {
            context.log(format_args!("(remap)"));
        }
    }
}

/// Whether the kernel's descriptor asks for the address of its packet.
fn reads_its_packet(memory: &View<'_>, dispatch: &Dispatch) -> bool {
    const ENABLES: u64 = 56;
    const DISPATCH_POINTER: u16 = 1 << 1;
    let enables = memory.read::<u16>(dispatch.kernel_object.wrapping_add(ENABLES));
    enables.is_ok_and(|enables| enables & DISPATCH_POINTER != 0)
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
        Control::Unknown(words) => {
            let words = words.map(|word| format!("{word:016x}")).join(" ");
            context.log(format_args!("(vendor) {words}"));
            Ok(true)
        }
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
