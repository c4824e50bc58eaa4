//! The program's own number for each GPU, which only HIP can tell.
//!
//! HIP is asked at the start of a call that gives it work. The thread holds none of HIP's locks
//! there, and that call would start HIP and set the thread's last error in any case.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Sources;
use wavetap_wire::message::{Body, Device};

use super::WORK;
use crate::api::contains;
use crate::api::hip::{hipDeviceGetPCIBusId, hipGetDeviceCount};
use crate::process::{self, Process, guarded};
use crate::thread;

pub const fn gives_work(function: &str) -> bool {
    contains(function, "hip")
        && (contains(function, "Launch")
            || contains(function, "Malloc")
            || contains(function, "Memcpy")
            || contains(function, "Memset"))
}

/// Tells the recorder the numbers, once in each recording.
#[inline(always)]
pub fn number_devices() {
    let is_due = |process: &Process| process.hip.numbered.load(Relaxed) != process::generation();
    if process::existing().is_some_and(is_due) && WORK.without(process::paused()) != Sources::NONE {
        number_devices_now();
    }
}

#[cold]
fn number_devices_now() {
    if let Some((thread, process)) = thread::recording().zip(process::existing())
        && process.hip.numbered.load(Relaxed) != thread.generation()
        && thread.records(WORK)
    {
        process.hip.numbered.store(thread.generation(), Relaxed);
        guarded(send);
    }
}

#[cold]
fn send() -> Option<()> {
    if hipGetDeviceCount::FUNCTION.real() == 0 || hipDeviceGetPCIBusId::FUNCTION.real() == 0 {
        return None;
    }
    let mut count = 0_i32;
    // SAFETY: the function was found, and the pointer is to a local.
    unsafe { hipGetDeviceCount::real((&raw mut count).cast()) };
    let device = |number| {
        let mut text = [0_u8; 32];
        // SAFETY: the function was found, and is told the buffer's size.
        unsafe { hipDeviceGetPCIBusId::real(text.as_mut_ptr().cast(), text.len() as i32, number) };
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
        let mut parts = text
            .split([':', '.'])
            .map(|part| u32::from_str_radix(part, 16).ok());
        let [domain, bus, slot, function] = [
            parts.next()??,
            parts.next()??,
            parts.next()??,
            parts.next()??,
        ];
        Some(Device {
            number: number as u64,
            domain,
            location: bus << 8 | slot << 3 | function,
        })
    };
    let devices: Vec<Device> = (0..count).filter_map(device).collect();
    let session = process::get().sessions.current()?;
    let addresses: HashSet<_> = devices
        .iter()
        .map(|device| (device.domain, device.location))
        .collect();
    if addresses.len() < devices.len() {
        session.note(
            "the program's device numbers are not shown: HIP gives several GPUs one PCI address",
        );
        return None;
    }
    devices
        .iter()
        .for_each(|device| session.send(&device.encode::<3>(0, 0)));
    Some(())
}
