//! One dispatch, from asking for scratch memory to giving it back.
//!
//! The simulator keeps private memory itself. The runtime is asked for scratch all the same, since
//! it and its tools act on those requests.

use std::sync::atomic::Ordering;

use wavetap_chaos::Behaviour;
use wavetap_sim::{Device, Dispatch, Launch, Progress, Region, WaveSync};

use super::aql::PROPERTIES;
use super::fault::Fault;
use super::kernels::Kernels;
use super::signal::Signal;
use super::{Context, Turn, source};
use crate::memory::Stray;
use crate::os;

/// The wave instructions in a turn. Other queues, and the host's allocations, wait this long.
pub const TIME_SLICE: u64 = 20_000;

// Offsets in an `amd_queue_t`.
const SCRATCH_PER_LANE: u64 = 176;
const INACTIVE_SIGNAL: u64 = 192;

/// The property by which the runtime lends scratch memory for one dispatch only.
const USE_SCRATCH_ONCE: u32 = 1 << 4;

// Requests to the runtime, made through the inactive signal.
const NEED_SCRATCH: u64 = 1;
const RECLAIM_SCRATCH: u64 = 512;

pub struct Kernel {
    launch: Launch,
    state: State,
}

pub enum Stage {
    Unfinished(Turn),
    /// It ran from the first tick to the second.
    Finished {
        ticks: [u64; 2],
    },
}

enum State {
    New,
    AwaitingScratch,
    Running {
        dispatch: Box<Dispatch>,
        start_tick: u64,
        has_helpers: bool,
    },
    ReturningScratch {
        ticks: [u64; 2],
    },
}

impl Kernel {
    pub fn new(launch: Launch) -> Kernel {
        Kernel {
            launch,
            state: State::New,
        }
    }

    pub fn advance(
        &mut self,
        context: &Context<'_>,
        kernels: &mut Kernels,
    ) -> Result<Stage, Fault> {
        self.state = match &mut self.state {
            State::New => self.start(context, kernels, context.chaos().has(Behaviour::Scratch))?,
            State::AwaitingScratch => match self.inactive_signal(context)?.value(context)? {
                0 => self.start(context, kernels, false)?,
                _ => return Ok(Stage::Unfinished(Turn::Idle)),
            },
            State::Running {
                dispatch,
                start_tick,
                has_helpers,
            } => {
                let (launch, progress) = (&self.launch, dispatch.run(context, TIME_SLICE));
                if context.driver.config.is_strict() {
                    for warning in dispatch.take_warnings() {
                        let warning = blame(launch, warning, context, kernels);
                        os::say(format_args!(
                            "warning on GPU {} {warning}",
                            context.memory.gpu().index()
                        ));
                    }
                }
                match progress.map_err(|fault| blame(launch, fault, context, kernels))? {
                    Progress::Running => {
                        if !std::mem::replace(has_helpers, true) {
                            context.driver.engines.helpers.enlist(dispatch, context);
                        }
                        return Ok(Stage::Unfinished(Turn::Worked));
                    }
                    Progress::Waiting => return Ok(Stage::Unfinished(Turn::Idle)),
                    Progress::Done => {}
                }
                let ticks = [*start_tick, context.clock.ticks()];
                if context.driver.config.counts {
                    log_counts(launch, dispatch, context, kernels);
                }
                if !self.holds_lent_scratch(context)? {
                    return Ok(Stage::Finished { ticks });
                }
                self.inactive_signal(context)?
                    .change(context, |_| RECLAIM_SCRATCH)?;
                State::ReturningScratch { ticks }
            }
            &mut State::ReturningScratch { ticks } => {
                return Ok(match self.holds_lent_scratch(context)? {
                    true => Stage::Unfinished(Turn::Idle),
                    false => Stage::Finished { ticks },
                });
            }
        };
        Ok(Stage::Unfinished(Turn::Worked))
    }

    /// With `forget`, the scratch memory that the queue already has does not count.
    fn start(
        &self,
        context: &Context<'_>,
        kernels: &mut Kernels,
        forget: bool,
    ) -> Result<State, Fault> {
        let scratch: u32 = context
            .memory
            .read(self.launch.queue_address + SCRATCH_PER_LANE)?;
        if self.launch.private_segment_size > if forget { 0 } else { scratch } {
            self.inactive_signal(context)?
                .change(context, |_| NEED_SCRATCH)?;
            return Ok(State::AwaitingScratch);
        }
        let start_tick = context.clock.ticks();
        let launch = Launch {
            // Strict mode plays both kinds of firmware, by turns.
            old_firmware: context.driver.config.is_strict() && self.launch.dispatch_id % 2 == 1,
            ..self.launch
        };
        match Dispatch::new(
            &launch,
            kernels.code(&context.memory, launch.kernel_object),
            context,
        ) {
            Ok(dispatch) => Ok(State::Running {
                dispatch: Box::new(dispatch),
                start_tick,
                has_helpers: false,
            }),
            Err(fault) => Err(blame(&launch, fault, context, kernels)),
        }
    }

    fn inactive_signal(&self, context: &Context<'_>) -> Result<Signal, Stray> {
        context
            .memory
            .read(self.launch.queue_address + INACTIVE_SIGNAL)
    }

    fn holds_lent_scratch(&self, context: &Context<'_>) -> Result<bool, Stray> {
        let properties = context
            .memory
            .word(self.launch.queue_address + PROPERTIES)?;
        Ok(properties.load(Ordering::Acquire) & USE_SCRATCH_ONCE != 0)
    }

    /// `outdated` says that the GPU ran a copy of the packet from before its last change.
    pub fn log(&self, context: &Context<'_>, kernels: &mut Kernels, outdated: bool) {
        if context.driver.engines.log.is_some() {
            let symbol = kernels.symbol(&context.memory, self.launch.kernel_object);
            let [x, y, z] = self.launch.grid;
            let remark = if outdated { " stale" } else { "" };
            context.log(format_args!("{symbol} {x} {y} {z}{remark}"));
        }
    }
}

fn blame(
    launch: &Launch,
    mut fault: wavetap_sim::Fault,
    context: &Context<'_>,
    kernels: &mut Kernels,
) -> Fault {
    let symbol = kernels.symbol(&context.memory, launch.kernel_object);
    let demangled = cpp_demangle::Symbol::new(symbol)
        .ok()
        .and_then(|symbol| symbol.demangle().ok());
    fault.add_sources(source::line_at);
    Fault::Kernel {
        name: demangled.unwrap_or_else(|| symbol.into()),
        fault,
    }
}

/// One line for the dispatch: each instruction's distance from the descriptor, its waves and its lanes.
fn log_counts(launch: &Launch, dispatch: &Dispatch, context: &Context<'_>, kernels: &mut Kernels) {
    let counts = dispatch.counts().into_iter().map(|(pc, count)| {
        let offset = pc.wrapping_sub(launch.kernel_object) as i64;
        format!(" {offset}:{}:{}", count.waves, count.lanes)
    });
    let symbol = kernels.symbol(&context.memory, launch.kernel_object);
    context.log(format_args!(
        "(counts) {symbol}{}",
        counts.collect::<String>()
    ));
}

impl Device for Context<'_> {
    fn region(&self, address: u64) -> Option<Region> {
        self.memory.region(address)
    }

    fn clock(&self) -> u64 {
        self.clock.ticks()
    }

    fn wave_slots(&self) -> u32 {
        32 * self.driver.config.compute_units()
    }

    fn interrupt(&self, m0: u32) {
        self.driver.events.interrupt_by_low_byte(m0 as u8);
    }

    fn wave_sync(&self) -> Option<&WaveSync> {
        self.control.wave_sync.get()
    }
}
