//! What happens to a dispatch or a copy as the program hands it to the GPU.

use wavetap_wire::message::{Body, Dispatch, KernelCopy, MemoryCopy, Transfer, Work};
use wavetap_wire::{Lost, Sources};

use super::Hsa;
use super::abi::{Kind, Launch, Packet, Place, Queue, Signal};
use super::calls::{Calls, SUCCESS};
use super::flights::Flight;
use super::hold::Editor;
use super::memory;
use super::probes::Prepared;
use crate::api::Ptr;
use crate::process::{self, guarded};
use crate::thread::{self, Thread};

impl Editor for &Hsa {
    #[inline(always)]
    fn edit(&mut self, queue: Queue, packet: Packet) {
        let Some(thread) = self.tracing(Sources::GPU_WORK) else {
            return;
        };
        guarded(
            #[inline(always)]
            || match packet.kind() {
                Kind::Dispatch if self.is_plain(thread, packet) => {
                    self.plain_dispatch(thread, queue, packet)
                }
                Kind::Dispatch => self.dispatch(thread, queue, packet),
                Kind::Unknown if self.packets_matter() => thread::lose(Lost::UnknownPackets, 1),
                Kind::NoKernel => self.witness(thread, queue, packet),
                Kind::Unknown | Kind::Invalid => {}
            },
        );
    }

    #[inline(always)]
    fn missed(&mut self, count: u64) {
        if count > 0 && self.packets_matter() {
            thread::lose(Lost::UnseenPackets, count);
        }
    }
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct Side {
    pub address: Ptr,
    pub agent: u64,
}

impl Hsa {
    /// Behind a gate an edit can be lost. The end of a later barrier then shows it.
    #[inline(never)]
    fn witness(&self, thread: &Thread, queue: Queue, packet: Packet) {
        let place = packet.place(queue);
        let gated = self
            .queues
            .find(queue)
            .is_some_and(|holds| !holds.is_shadowed());
        if let Some(signal) = packet.signal().filter(|_| gated && place.barrier) {
            self.flights.add_witness(thread.generation(), signal, place);
        }
    }

    /// Whether a packet that this thread submits could hold something that is being recorded.
    #[cold]
    fn packets_matter(&self) -> bool {
        let is_hip = thread::outer_source() == Sources::HIP_RUNTIME;
        self.tracing(if is_hip {
            Sources::GPU_WORK
        } else {
            Sources::KERNELS
        })
        .is_some()
    }

    /// What the kernel moves, if it is one of HIP's own and copies are being recorded.
    #[inline]
    fn transfer_of(&self, packet: Packet, launch: &Launch) -> Option<Transfer> {
        let blit = self.blits.find(launch.kernel_object)?;
        self.tracing(Sources::COPIES)?;
        let Some(moved) = blit.read(&packet.arguments(blit.words), launch.grid) else {
            process::get().sessions.current()?.note("some copies or fills are shown only as the __amd_rocclr kernels that did them: wavetap cannot read their size\nhelp: --kernel-trace records those kernels");
            return None;
        };
        memory::describe_transfer(
            moved.source.map(|source| source as Ptr),
            moved.destination as Ptr,
            moved.bytes,
        )
    }

    /// Whether it is a kernel to record that has no signal, is no copy, and gets no probe, as most are.
    #[inline(always)]
    fn is_plain(&self, thread: &Thread, packet: Packet) -> bool {
        packet.signal().is_none()
            && self.traces(thread, Sources::KERNELS)
            && !self.probes.is_on()
            && !self.blits.may_have(packet.kernel_object())
    }

    /// What [`Hsa::dispatch`] comes down to for those, in few enough instructions to be inlined.
    #[inline(always)]
    fn plain_dispatch(&self, thread: &Thread, queue: Queue, packet: Packet) {
        thread.submit::<_, { Dispatch::WORDS }>(
            Lost::Dispatches,
            #[inline(always)]
            |work| message_of(work, queue, &packet.launch()),
            #[inline(always)]
            |id| {
                queue.enable_profiling();
                if !self.flights.add_own(
                    #[inline(always)]
                    |signal| {
                        packet.set_signal(signal);
                        flight_of(
                            thread,
                            id,
                            signal,
                            packet.kernel_object(),
                            packet.place(queue),
                        )
                    },
                ) {
                    self.flights.add_untimed(id);
                }
            },
        );
    }

    #[inline(never)]
    fn dispatch(&self, thread: &Thread, queue: Queue, packet: Packet) {
        let launch = packet.launch();
        let body = |work| message_of(work, queue, &launch);
        let as_kernel = self.traces(thread, Sources::KERNELS);
        let mut probe = match as_kernel {
            true => self.probes.prepare(queue, packet, &launch),
            false => Prepared::Unwanted,
        };
        let transfer = self.transfer_of(packet, &launch);
        let mut tracked = false;
        let track = |id| {
            tracked = true;
            queue.enable_profiling();
            let place = packet.place(queue);
            let flight = |signal| flight_of(thread, id, signal, launch.kernel_object, place);
            let mut redirect = || probe.settle(true).map(|ready| ready.launch(id, packet));
            if let Some(signal) = launch.signal {
                redirect();
                self.flights.add_borrowed(flight(signal));
            } else if !self.flights.add_own(|signal| {
                packet.set_signal(signal);
                redirect();
                flight(signal)
            }) {
                probe.settle(false);
                self.flights.add_untimed(id);
            }
        };
        match transfer {
            None if as_kernel => {
                thread.submit::<_, { Dispatch::WORDS }>(Lost::Dispatches, body, track)
            }
            None => _ = thread.next_work(),
            Some(transfer) => {
                let body = |work| KernelCopy {
                    dispatch: body(work),
                    transfer,
                    as_kernel: as_kernel.into(),
                };
                thread.submit::<_, { KernelCopy::WORDS }>(Lost::Copies, body, track);
                if as_kernel && !tracked {
                    thread::lose(Lost::Dispatches, 1);
                }
            }
        }
    }

    /// Runs `start`, which begins a copy that ends by dropping `signal`. `describe` gives its
    /// source, destination and size, and is called only if copies are recorded.
    pub fn copy(
        &self,
        signal: Option<Signal>,
        describe: impl FnOnce() -> Option<(Side, Side, u64)>,
        start: impl FnOnce() -> u32,
    ) -> u32 {
        let announce = |thread: &Thread| {
            let (signal, calls) = (signal?, Calls::new()?);
            // The runtime does nothing for an empty copy, and leaves its signal alone.
            let (source, destination, bytes) = describe().filter(|&(_, _, bytes)| bytes > 0)?;
            // Callers may name one GPU for both ends, whichever way the data goes.
            let agent = |side: Side| {
                if source.agent == destination.agent {
                    calls.owner(side.address)
                } else {
                    side.agent
                }
            };
            let (source, destination) = (agent(source), agent(destination));
            let mut announced = None;
            thread.submit::<_, { MemoryCopy::WORDS }>(
                Lost::Copies,
                |work| MemoryCopy {
                    work,
                    source,
                    destination,
                    bytes,
                },
                |id| {
                    let flight = Flight {
                        generation: thread.generation(),
                        id,
                        signal,
                        kernel_object: 0,
                        queue: 0,
                        place: None,
                    };
                    self.flights.add_borrowed(*announced.insert(flight));
                },
            );
            announced
        };
        let flight = match self.tracing(Sources::COPIES) {
            Some(thread) => guarded(|| announce(thread)).flatten(),
            None => self
                .tracing(Sources::KERNELS)
                .map(Thread::next_work)
                .and(None),
        };
        let status = start();
        if let Some(flight) = flight.filter(|_| status != SUCCESS) {
            guarded(|| self.flights.refused(flight));
        }
        status
    }
}

#[inline(always)]
fn message_of(work: Work, queue: Queue, launch: &Launch) -> Dispatch {
    Dispatch {
        work,
        kernel_object: launch.kernel_object,
        queue: queue.id(),
        grid: launch.grid,
        workgroup: launch.workgroup,
        lds: launch.lds,
        scratch: launch.scratch,
    }
}

#[inline(always)]
fn flight_of(thread: &Thread, id: u64, signal: Signal, kernel_object: u64, place: Place) -> Flight {
    Flight {
        generation: thread.generation(),
        id,
        signal,
        kernel_object,
        queue: place.queue.id(),
        place: Some(place),
    }
}
