//! The HSA hooks that do more than record the call.
//!
//! Every hook here may run at any time, also long after a detach, and then only passes the call on.
//! Each is installed only after its `real` is known, and hands it the caller's own arguments: that
//! is why every call of `real` below is sound, and why the handles among them are alive.
#![allow(unsafe_code)]

use std::arch::naked_asm;

use wavetap_wire::Sources;

use super::Hsa;
use super::abi::{Queue, Signal};
use super::calls::SUCCESS;
use super::hold::{Editor, Holds};
use super::submit::Side;
use crate::api::hsa as api;
use crate::api::{Function, Ptr};
use crate::process::{self, guarded};
use crate::thread;

/// Declares hooks that share a body, in which `$real` calls the runtime with the same arguments.
macro_rules! hooks {
    ($([$($name:ident)+] $arguments:tt -> $result:ty, |$real:ident| $body:block)*) => {
        $($($crate::hsa::hooks::hooks!(@one $name $arguments -> $result, $real $body);)+)*

        /// The functions that have a hook here, each with its hook.
        fn plain_hooks() -> impl Iterator<Item = (&'static Function, usize)> {
            [$($((&api::$name::FUNCTION, $name as *const () as usize),)+)*].into_iter()
        }
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) -> $result:ty, $real:ident $body:block) => {
        #[allow(clippy::too_many_arguments, clippy::unused_unit)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: see the top of the module.
            let $real = || unsafe { api::$name::real($($argument),*) };
            api::$name::record($($argument,)* || $body)
        }
    };
}

pub(super) use hooks;

/// Declares the hooks that reserve slots. They need their caller's address, so each starts with a
/// stub that adds it as a third argument.
macro_rules! reserving_hooks {
    ($($name:ident)+) => {
        $(
            #[unsafe(naked)]
            unsafe extern "C-unwind" fn $name(queue: Ptr, count: u64) -> u64 {
                unsafe extern "C-unwind" fn body(queue: Ptr, count: u64, caller: usize) -> u64 {
                    // SAFETY: see the top of the module.
                    let real = || unsafe { api::$name::real(queue, count) };
                    api::$name::record(queue, count, || reserve(queue, count, caller).unwrap_or_else(real))
                }
                naked_asm!(".cfi_startproc", "endbr64", "mov rdx, [rsp]", "jmp {}", ".cfi_endproc", sym body)
            }
        )+

        fn reserving_hooks() -> impl Iterator<Item = (&'static Function, usize)> {
            [$((&api::$name::FUNCTION, $name as *const () as usize)),+].into_iter()
        }
    };
}

pub fn all() -> impl Iterator<Item = (&'static Function, usize)> {
    plain_hooks().chain(reserving_hooks())
}

reserving_hooks!(
    hsa_queue_add_write_index_relaxed
    hsa_queue_add_write_index_scacquire
    hsa_queue_add_write_index_screlease
    hsa_queue_add_write_index_scacq_screl
);

hooks! {
    [hsa_queue_load_write_index_relaxed hsa_queue_load_write_index_scacquire]
    (queue: Ptr) -> u64, |real| {
        shadowed(queue).map_or_else(real, |(_, _, holds)| holds.shadow_index())
    }

    [hsa_queue_store_write_index_relaxed hsa_queue_store_write_index_screlease]
    (queue: Ptr, index: u64) -> (), |real| {
        if move_index(queue, |_| Some(index)).is_none() {
            real();
        }
    }

    [hsa_queue_cas_write_index_relaxed hsa_queue_cas_write_index_scacquire
     hsa_queue_cas_write_index_screlease hsa_queue_cas_write_index_scacq_screl]
    (queue: Ptr, expected: u64, index: u64) -> u64, |real| {
        move_index(queue, |current| (current == expected).then_some(index)).unwrap_or_else(real)
    }

    [hsa_signal_store_relaxed hsa_signal_store_screlease hsa_signal_silent_store_relaxed hsa_signal_silent_store_screlease]
    (signal: u64, value: i64) -> (), |real| {
        if store(signal, value as u64) {
            real();
        }
    }

    [hsa_signal_add_relaxed hsa_signal_add_scacquire hsa_signal_add_screlease hsa_signal_add_scacq_screl]
    (signal: u64, value: i64) -> (), |real| { shift(signal, value, real) }

    [hsa_signal_subtract_relaxed hsa_signal_subtract_scacquire hsa_signal_subtract_screlease hsa_signal_subtract_scacq_screl]
    (signal: u64, value: i64) -> (), |real| { shift(signal, value.wrapping_neg(), real) }

    [hsa_signal_destroy] (signal: u64) -> u32, |real| {
        give_back(signal);
        real()
    }

    [hsa_queue_create]
    (agent: u64, size: u32, kind: u32, callback: Ptr, data: Ptr, private: u32, group: u32, queue: Ptr) -> u32, |real| {
        let status = real();
        if status == SUCCESS {
            // SAFETY: the runtime has just stored the new queue's address there.
            let queue = unsafe { Queue::new(*queue.cast::<Ptr>()) };
            with_hsa(|hsa| queue.map(|queue| hsa.queue_created(queue)));
        }
        status
    }

    [hsa_queue_destroy] (queue: Ptr) -> u32, |real| {
        with_hsa(|hsa| queue_handle(queue).map(|queue| hsa.queues.remove(queue)));
        real()
    }

    [hsa_executable_freeze] (executable: u64, options: Ptr) -> u32, |real| {
        let status = real();
        if status == SUCCESS {
            with_hsa(|hsa| hsa.flights.loaded(executable));
        }
        status
    }

    [hsa_executable_destroy] (executable: u64) -> u32, |real| {
        with_hsa(|hsa| {
            hsa.flights.wait_for_collector();
            // Said first, since another thread may load code at the same address at once.
            hsa.unloading(executable);
        });
        real()
    }

    [hsa_shut_down] () -> u32, |real| {
        process::existing().map_or_else(real, |process| process.hsa.shut_down(process, real))
    }

    [hsa_amd_profiling_async_copy_enable] (enable: bool) -> u32, |real| {
        if !enable && hsa().is_some_and(|hsa| hsa.tracing(Sources::COPIES).is_some()) { SUCCESS } else { real() }
    }

    [hsa_amd_memory_async_copy]
    (to: Ptr, to_agent: u64, from: Ptr, from_agent: u64, bytes: u64, waits: u32, wait_for: Ptr, signal: u64) -> u32, |real| {
        copy(signal, || Some((Side { address: from, agent: from_agent }, Side { address: to, agent: to_agent }, bytes)), real)
    }

    [hsa_amd_memory_async_copy_on_engine]
    (to: Ptr, to_agent: u64, from: Ptr, from_agent: u64, bytes: u64, waits: u32, wait_for: Ptr, signal: u64, engine: u32, force: bool) -> u32, |real| {
        copy(signal, || Some((Side { address: from, agent: from_agent }, Side { address: to, agent: to_agent }, bytes)), real)
    }

    [hsa_amd_memory_async_copy_rect]
    (to: Ptr, to_offset: Ptr, from: Ptr, from_offset: Ptr, range: Ptr, agent: u64, direction: u32, waits: u32, wait_for: Ptr, signal: u64) -> u32, |real| {
        let describe = || {
            // SAFETY: each is null or the caller's `hsa_pitched_ptr_t`, which starts with the address, or its `hsa_dim3_t`.
            let (from, to, range) = unsafe { (from.cast::<Ptr>().as_ref()?, to.cast::<Ptr>().as_ref()?, range.cast::<[u32; 3]>().as_ref()?) };
            let bytes = range.iter().fold(1_u64, |bytes, &extent| bytes.saturating_mul(extent.into()));
            Some((Side { address: *from, agent }, Side { address: *to, agent }, bytes))
        };
        copy(signal, describe, real)
    }
}

#[inline]
fn hsa() -> Option<&'static Hsa> {
    process::existing().map(|process| &process.hsa)
}

fn with_hsa<T>(work: impl FnOnce(&Hsa) -> T) {
    guarded(|| hsa().map(work));
}

#[inline]
fn queue_handle(queue: Ptr) -> Option<Queue> {
    // SAFETY: see the top of the module. The hook on its destruction ends our use.
    unsafe { Queue::new(queue) }
}

#[inline]
fn signal_handle(signal: u64) -> Option<Signal> {
    // SAFETY: see the top of the module. The hook on its destruction ends our use.
    unsafe { Signal::new(signal) }
}

#[inline(always)]
fn shadowed(queue: Ptr) -> Option<(&'static Hsa, Queue, &'static Holds)> {
    let (hsa, queue) = (hsa()?, queue_handle(queue)?);
    Some((
        hsa,
        queue,
        hsa.queues.find(queue).filter(|holds| holds.is_shadowed())?,
    ))
}

/// Gives the earlier index.
#[inline(always)]
fn advance_shadow(
    (mut hsa, queue, holds): (&Hsa, Queue, &Holds),
    step: impl Fn(u64) -> Option<u64>,
) -> u64 {
    let (earlier, unheld) = holds.advance_shadow(queue, thread::identity(), step);
    hsa.missed(unheld);
    earlier
}

/// Gives the earlier index, or `None` if the runtime should do it: a producer that names its own
/// index cannot be gated.
fn move_index(queue: Ptr, step: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    shadowed(queue)
        .map(|it| advance_shadow(it, &step))
        .or_else(|| {
            let (mut hsa, queue) = (
                hsa()?,
                queue_handle(queue).filter(|queue| queue.runs_kernels())?,
            );
            let current = queue
                .write_index()
                .load(std::sync::atomic::Ordering::Relaxed);
            hsa.missed(step(current)?.saturating_sub(current));
            None
        })
}

#[inline(never)]
fn reserve(queue: Ptr, count: u64, caller: usize) -> Option<u64> {
    match shadowed(queue) {
        Some((hsa, queue, holds)) if hsa.tracing(Sources::GPU_WORK).is_none() => {
            Some(holds.advance_unheld(queue, count))
        }
        Some(shadowed) => Some(advance_shadow(shadowed, |index| {
            Some(index.wrapping_add(count))
        })),
        None => hsa()?.reserve_gated(queue_handle(queue)?, count, caller),
    }
}

/// Says whether the runtime should still do the store.
#[inline(never)]
fn store(signal: u64, value: u64) -> bool {
    let Some(queue) = signal_handle(signal).and_then(Signal::doorbell_of) else {
        give_back(signal);
        return true;
    };
    let Some((mut hsa, holds)) = hsa().and_then(|hsa| Some((hsa, hsa.queues.find(queue)?))) else {
        return true;
    };
    holds.release(queue, thread::identity(), value, &mut hsa);
    if holds.is_shadowed() {
        holds.publish(queue);
        holds.ring_for_published(queue);
    }
    !holds.is_shadowed()
}

#[inline]
fn give_back(signal: u64) {
    if let Some((hsa, signal)) = hsa().zip(signal_handle(signal))
        && hsa.flights.may_be_borrowed(signal)
    {
        guarded(|| hsa.flights.give_back(signal));
    }
}

#[inline]
fn shift(signal: u64, by: i64, real: impl FnOnce()) {
    match hsa().zip(signal_handle(signal)) {
        Some((hsa, signal)) if hsa.flights.may_be_borrowed(signal) => {
            hsa.flights.shift(signal, by, real)
        }
        _ => real(),
    }
}

fn copy(
    signal: u64,
    describe: impl FnOnce() -> Option<(Side, Side, u64)>,
    start: impl FnOnce() -> u32,
) -> u32 {
    match hsa() {
        Some(hsa) => hsa.copy(signal_handle(signal), describe, start),
        None => start(),
    }
}
