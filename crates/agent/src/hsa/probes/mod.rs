//! Dispatches that run a rewritten copy of their kernel, and the logs that they leave.
//!
//! The recorder does the rewriting. Here the copy is loaded beside the original, and a held packet
//! is pointed at it and at a wrapper around its arguments. If any step fails, the original runs.
//! Nothing that the GPU may still use is freed: what is in flight at a detach stays for good.

mod arena;
mod device;
mod guest;
mod twins;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};

use wavetap_isa::WrapperTail;
use wavetap_wire::message::{Body, Part, Probing};
use wavetap_wire::probe::PART_BYTES;
use wavetap_wire::{Lost, Sources};

use self::arena::{Arena, Lease};
use self::device::Buffer;
use self::twins::{Choice, Twin, Twins};
use super::abi::{Launch, Packet, Queue};
use super::calls::Calls;
use super::flights::Flight;
use crate::process;
use crate::session::Session;
use crate::sys::lock;

#[derive(Default)]
pub struct Probes {
    is_on: AtomicBool,
    active: Mutex<Option<Arc<Active>>>,
    /// Held while logs are read or memory is freed. It counts the calls of `hsa_shut_down` in progress.
    reading: Mutex<usize>,
}

struct Active {
    session: Arc<Session>,
    twins: Twins,
    /// By agent.
    arenas: Mutex<HashMap<u64, Arena>>,
    /// By agent: the host memory through which logs are read.
    windows: Mutex<HashMap<u64, Buffer>>,
    /// By dispatch.
    running: Mutex<HashMap<u64, Run>>,
    ended: Mutex<Vec<(u64, Run)>>,
}

/// What a dispatch of a twin keeps alive.
struct Run {
    twin: Arc<Twin>,
    lease: Lease,
}

/// What is to become of a dispatch.
#[derive(Default)]
pub enum Prepared {
    #[default]
    Unwanted,
    /// It was chosen for a probe, and runs as it is.
    Missed,
    Ready(Ready),
}

/// A twin with its wrapper's memory. Only [`Ready::launch`] puts a twin in a packet.
pub struct Ready {
    active: Arc<Active>,
    run: Run,
}

impl Probes {
    pub fn begin(&self, calls: Calls, session: &Arc<Session>) {
        if session.settings.sources.has_any(Sources::PROBES) {
            *lock(&self.active) = Some(Arc::new(Active {
                session: session.clone(),
                twins: Twins::new(calls, session.clone()),
                arenas: Mutex::default(),
                windows: Mutex::default(),
                running: Mutex::default(),
                ended: Mutex::default(),
            }));
            self.is_on.store(true, Release);
        }
    }

    #[inline]
    pub fn prepare(&self, queue: Queue, packet: Packet, launch: &Launch) -> Prepared {
        (self.current()).map_or(Prepared::Unwanted, |active| {
            active.prepare(queue, packet, launch)
        })
    }

    /// Call when a flight is over. Unless it `has_ended`, its kernel may still be running.
    #[inline]
    pub fn landed(&self, flight: &Flight, has_ended: bool) {
        if let Some(active) = self
            .current()
            .filter(|active| active.session.generation == flight.generation)
        {
            let run = lock(&active.running).remove(&flight.id);
            match run {
                Some(run) if has_ended => lock(&active.ended).push((flight.id, run)),
                unknown => std::mem::forget(unknown),
            }
        }
    }

    /// Sends the logs of the dispatches that have ended. It waits for copies, so hold no lock.
    #[inline]
    pub fn collect(&self) {
        if let Some(active) = self.current() {
            let shutting_down = lock(&self.reading);
            if *shutting_down == 0 && !process::get().exiting.load(SeqCst) {
                active.collect();
            }
        }
    }

    /// Returns once no other thread is reading a log.
    pub fn wait_for_collector(&self) {
        drop(lock(&self.reading));
    }

    pub fn unloading(&self, executable: u64) {
        if let Some(active) = self.current() {
            active.twins.forget(executable);
        }
    }

    pub fn during_shut_down<T>(&self, shut_down: impl FnOnce() -> T) -> T {
        process::guarded(|| self.collect());
        *lock(&self.reading) += 1;
        let result = shut_down();
        *lock(&self.reading) -= 1;
        result
    }

    /// Sends the last logs, and frees what no dispatch has.
    pub fn end(&self) {
        self.collect();
        let shutting_down = lock(&self.reading);
        let Some(active) = self.take().and_then(Arc::into_inner) else {
            return;
        };
        std::mem::forget(std::mem::take(&mut *lock(&active.running)));
        if *shutting_down == 0 && !process::get().exiting.load(SeqCst) {
            lock(&active.arenas)
                .drain()
                .for_each(|(_, arena)| arena.free());
            lock(&active.windows)
                .drain()
                .for_each(|(_, window)| window.free());
            active.twins.free();
        }
    }

    /// Call when the runtime has shut down, and every handle with it.
    pub fn clear(&self) {
        self.take();
    }

    fn take(&self) -> Option<Arc<Active>> {
        self.is_on.store(false, Release);
        lock(&self.active).take()
    }

    #[inline]
    fn current(&self) -> Option<Arc<Active>> {
        self.is_on().then(|| lock(&self.active).clone())?
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Acquire)
    }
}

impl Active {
    #[inline(never)]
    fn prepare(self: Arc<Self>, queue: Queue, packet: Packet, launch: &Launch) -> Prepared {
        let twin = match self.twins.choose(launch.kernel_object) {
            Choice::Unwanted => return Prepared::Unwanted,
            Choice::Missed => return Prepared::Missed,
            Choice::Twin(twin) => twin,
        };
        match self.lease(&twin, queue, packet, launch) {
            Ok(lease) => Prepared::Ready(Ready {
                run: Run { twin, lease },
                active: self,
            }),
            Err(why) => {
                (self.session).note(&format!("some dispatches ran without their probe: {why}"));
                Prepared::Missed
            }
        }
    }

    fn lease(
        &self,
        twin: &Twin,
        queue: Queue,
        packet: Packet,
        launch: &Launch,
    ) -> Result<Lease, &'static str> {
        let plan = &twin.plan;
        let items: u64 = launch
            .workgroup
            .iter()
            .map(|&size| u64::from(size))
            .product();
        if items > plan.max_workgroup_size.into() {
            return Err("with the probe's registers their workgroups do not fit a compute unit");
        }
        if queue.is_shared() && plan.lowers_occupancy != 0 {
            return Err(
                "they are cooperative, and with the probe's registers fewer of their waves fit",
            );
        }
        if packet.arguments_address() == 0 && plan.kernarg_bytes != 0 {
            return Err("their packets have no arguments");
        }
        if !self.session.settings.wait_when_full && !self.session.flush(false) {
            return Err(
                "logs came faster than wavetap could take them\nhelp: choose fewer with --kernel-include-regex, or use `--when-full wait`",
            );
        }
        let groups = (launch.grid.iter().zip(launch.workgroup))
            .map(|(grid, size)| u64::from(grid.div_ceil(size.max(1))));
        let waves = groups
            .fold(items.div_ceil(64), u64::saturating_mul)
            .min(plan.log_max_waves);
        let log_bytes = waves
            .saturating_mul(plan.log_bytes_per_wave)
            .saturating_add(plan.log_fixed_bytes);
        let wrapper_bytes = u64::from(plan.tail_offset) + WrapperTail::SIZE as u64;
        let mut arenas = lock(&self.arenas);
        let lease =
            arenas
                .entry(twin.agent)
                .or_default()
                .lease(twin.device, wrapper_bytes, log_bytes);
        lease.ok_or("there was no memory for their logs, which may take 256 MiB of each GPU\nhelp: choose fewer with --kernel-include-regex or --kernel-iteration-range")
    }

    fn collect(&self) {
        let ended = std::mem::take(&mut *lock(&self.ended));
        if ended.is_empty() {
            return;
        }
        for (id, run) in ended {
            if self.send_log(id, &run).is_none() {
                self.session.note(
                    "some probes' logs are missing: the runtime would not copy them from the GPU",
                );
            }
        }
        lock(&self.arenas).values_mut().for_each(Arena::tidy);
        self.twins.tidy();
    }

    fn send_log(&self, id: u64, Run { twin, lease }: &Run) -> Option<()> {
        let mut windows = lock(&self.windows);
        let window = match windows.remove(&twin.agent) {
            Some(window) => window,
            None => twin.device.host_buffer(PART_BYTES as u64)?,
        };
        let (window, total) = (windows.entry(twin.agent).or_insert(window), lease.log_bytes);
        for offset in (0..total).step_by(PART_BYTES) {
            let bytes = window.fetch(
                &lease.block.logs,
                lease.log + offset,
                (total - offset).min(PART_BYTES as u64),
            )?;
            self.session.send(
                &Part {
                    what: Part::LOG,
                    subject: id,
                    offset,
                    total,
                }
                .encode_with(bytes),
            );
        }
        Some(())
    }
}

impl Prepared {
    /// Call once the dispatch is in the trace, so that no loss is counted for one that is not.
    /// Gives the twin only if the dispatch `is_followed` to its end.
    #[inline]
    pub fn settle(&mut self, is_followed: bool) -> Option<Ready> {
        match std::mem::take(self) {
            Self::Unwanted => None,
            Self::Ready(ready) if is_followed => Some(ready),
            Self::Ready(_) | Self::Missed => {
                crate::thread::lose(Lost::Probes, 1);
                None
            }
        }
    }
}

impl Ready {
    /// Edits a held packet, whose flight must then be followed to its end.
    pub fn launch(self, id: u64, packet: Packet) {
        let Run { twin, lease } = &self.run;
        let (plan, block) = (&twin.plan, &lease.block);
        let tail = WrapperTail {
            guest_kernarg: packet.arguments_address(),
            log: block.logs.address() + lease.log,
            variant: plan.variant,
            dispatch: id as u32,
            log_bytes: lease.log_bytes,
        };
        let mut wrapper = packet.argument_bytes(plan.kernarg_bytes as usize);
        wrapper.resize(plan.tail_offset as usize, 0);
        wrapper.extend(tail.to_words().into_iter().flat_map(u64::to_le_bytes));
        block.wrappers.write(lease.wrapper, &wrapper);
        let (descriptor, arguments, private) = (
            twin.executable.descriptor,
            block.wrappers.address() + lease.wrapper,
            plan.private_segment_size,
        );
        let probing = Probing {
            id,
            twin: plan.twin,
            ticks_per_second: twin.device.ticks_per_second(),
        };
        self.active.session.send(&probing.encode_with(&[]));
        lock(&self.active.running).insert(id, self.run);
        packet.redirect(descriptor, arguments, private);
    }
}
