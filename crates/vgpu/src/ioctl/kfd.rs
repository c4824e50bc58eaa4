//! Requests on `/dev/kfd`.

use std::os::fd::IntoRawFd;
use std::time::Duration;

use super::{Request, abi, svm, unsupported};
use crate::clock::Clock;
use crate::config::Gpu;
use crate::driver::Driver;
use crate::engine::{self, QueueKind, Ring};
use crate::events::{Awaited, Kind};
use crate::memory::Source;
use crate::os::Errno;

type Answer = Result<(), Errno>;

/// Dispatches on the number alone, since the sizes in a request's code change between releases.
pub fn serve(driver: &'static Driver, request: Request<'_>) -> Answer {
    match request.number {
        0x01 => request.answer(version),
        0x02 => request.answer(|args| create_queue(driver, args)),
        0x03 => request.answer(|id| driver.engines.destroy_queue(driver, *id)),
        0x05 => request.answer(|args| clock_counters(driver, args)),
        0x07 => request.answer(|args| update_queue(driver, args)),
        0x08 => request.answer(|args| create_event(driver, args)),
        0x09 => request.answer(|id| driver.events.destroy(*id)),
        0x0a => request.answer(|id| driver.events.set(*id)),
        0x0b => request.answer(|id| driver.events.reset(*id)),
        0x0c => request.answer(|args| wait_events(driver, args)),
        0x12 => request.answer(tile_config),
        0x14 => request.answer(|args| apertures(driver, args)),
        0x16 => request.answer(|args| allocate(driver, args)),
        0x17 => request.answer(|handle| driver.memory.free(*handle)),
        0x18 => request.answer(|args| map(driver, args, true)),
        0x19 => request.answer(|args| map(driver, args, false)),
        // A queue's compute units. All of them run every kernel here, but the queue is mapped anew.
        0x1a => request.answer(|id| driver.engines.update_queue(driver, *id, None)),
        0x1e => request.answer(|id| driver.engines.allow_wave_sync(*id)),
        0x20 => svm::serve(driver, request.argument),
        0x21 => request.answer(xnack_mode),
        0x23 => request.answer(|args| available_memory(driver, args)),
        0x24 => request.answer(|args| export_buffer(driver, args)),
        0x25 => request.answer(runtime_enable),
        // The cache policy, the scratch base, the trap handler and the address space: hardware
        // that a simulator does without.
        0x04 | 0x11 | 0x13 | 0x15 => Ok(()),
        // ROCm 5.2 probes for a debugger interface that upstream drivers never had.
        0x82 => Err(Errno::INVALID),
        number => Err(unsupported(format_args!(
            "the driver request {number:#04x}{}",
            purpose(number)
        ))),
    }
}

fn purpose(number: u8) -> &'static str {
    match number {
        0x1c | 0x1d | 0x80 | 0x81 => " (sharing memory through a handle)",
        0x1f => " (system management events)",
        0x26 => " (debugging)",
        0x84 | 0x85 => " (hardware sampling)",
        _ => "",
    }
}

fn gpu(driver: &Driver, id: u32) -> Result<Gpu, Errno> {
    driver.config.gpu_by_id(id).ok_or(Errno::INVALID)
}

/// Events have ages from 1.14 on, and the virtual memory API needs 1.15.
fn version(args: &mut abi::Version) -> Answer {
    *args = abi::Version {
        major: 1,
        minor: 15,
    };
    Ok(())
}

fn create_queue(driver: &'static Driver, args: &mut abi::CreateQueue) -> Answer {
    let kind = match args.kind {
        2 => QueueKind::Aql,
        1 | 3 | 4 => QueueKind::Sdma,
        kind => return Err(unsupported(format_args!("queues of type {kind}"))),
    };
    let ring = Ring {
        base: args.ring,
        bytes: args.ring_bytes.into(),
        read_index: args.read_index,
        write_index: args.write_index,
    };
    (args.id, args.doorbell_offset) =
        driver
            .engines
            .create_queue(driver, gpu(driver, args.gpu_id)?, kind, ring)?;
    Ok(())
}

/// The runtime pauses a queue by giving it no share of the GPU.
fn update_queue(driver: &Driver, args: &mut abi::UpdateQueue) -> Answer {
    driver
        .engines
        .update_queue(driver, args.id, Some(args.percentage as u8 == 0))
}

fn clock_counters(driver: &Driver, args: &mut abi::ClockCounters) -> Answer {
    // The runtime also asks for the host's node, which has no counter.
    let gpu = driver.config.gpu_by_id(args.gpu_id);
    let sample = Clock::new(driver.config.chaos, gpu.unwrap_or_default()).sample();
    args.gpu = gpu.map_or(0, |_| sample.ticks);
    args.system = sample.boot.saturating_sub_signed(driver.boot_time_offset);
    args.cpu = sample.raw;
    args.system_hz = 1_000_000_000;
    Ok(())
}

fn create_event(driver: &Driver, args: &mut abi::CreateEvent) -> Answer {
    let kind = match args.kind {
        0 => Kind::Signal,
        8 => Kind::MemoryFault,
        _ => Kind::Other,
    };
    args.id = driver.events.create(kind, args.auto_reset != 0)?;
    (args.trigger_data, args.slot) = (args.id, args.id);
    // The runtime has its own event page. Anything but zero tells it that the event has a mailbox.
    args.page = u64::from(kind == Kind::Signal);
    Ok(())
}

fn wait_events(driver: &Driver, args: &mut abi::WaitEvents) -> Answer {
    // Whoever is about to sleep has probably just submitted work. HIP's thread for `printf` polls
    // for as long as the program lives, and must not keep the engines awake.
    if args.timeout_ms > 0 {
        driver.engines.wake();
    }
    let entries = args.events.get(args.count as usize)?;
    let mut awaited: Vec<_> = (entries.iter())
        .map(|entry| Awaited {
            id: entry.id,
            age: entry.age_or_reason,
            fault: None,
        })
        .collect();
    let timeout = Duration::from_millis(args.timeout_ms.into());
    args.timed_out = u32::from(!driver.events.wait(&mut awaited, args.all != 0, timeout)?);
    for (entry, awaited) in entries.iter_mut().zip(awaited) {
        entry.age_or_reason = awaited.age;
        if let Some(fault) = awaited.fault {
            const NOT_PRESENT: u64 = 1;
            (entry.age_or_reason, entry.address, entry.gpu_id) =
                (NOT_PRESENT, fault.address, fault.gpu.id());
        }
    }
    Ok(())
}

fn tile_config(args: &mut abi::TileConfig) -> Answer {
    args.counts = [0; 2];
    Ok(())
}

fn apertures(driver: &Driver, args: &mut abi::Apertures) -> Answer {
    let window = |base: u64| [base, base + u64::from(u32::MAX)];
    for (aperture, gpu) in args
        .apertures
        .get(args.count as usize)?
        .iter_mut()
        .zip(driver.config.gpus())
    {
        *aperture = abi::Aperture {
            lds: window(engine::LDS_APERTURE),
            scratch: window(engine::SCRATCH_APERTURE),
            memory: [0x1_0000, (1 << 47) - 1],
            gpu_id: gpu.id(),
            pad: 0,
        };
    }
    // A count of zero asks how many there are.
    let gpus = driver.config.gpu_count.into();
    args.count = if args.count == 0 {
        gpus
    } else {
        args.count.min(gpus)
    };
    Ok(())
}

fn allocate(driver: &Driver, args: &mut abi::Allocate) -> Answer {
    const WRITABLE: u32 = 1 << 31;
    let gpu = gpu(driver, args.gpu_id)?;
    let source = match args.flags & 0x1f {
        0x01 => Source::Vram(gpu),
        // The second is a page of registers, whose one use is to flush a cache.
        0x02 | 0x10 => Source::System,
        0x04 => Source::User(args.offset),
        0x08 => Source::Doorbells(gpu),
        _ => return Err(Errno::INVALID),
    };
    if args.address == 0 {
        (args.handle, args.offset) = driver.memory.create_buffer(args.len, source)?;
        return Ok(());
    }
    args.offset =
        driver
            .memory
            .allocate(args.address, args.len, source, args.flags & WRITABLE != 0)?;
    args.handle = args.address;
    Ok(())
}

fn export_buffer(driver: &Driver, args: &mut abi::ExportBuffer) -> Answer {
    args.fd = driver.memory.export_buffer(args.handle)?.into_raw_fd();
    Ok(())
}

fn map(driver: &Driver, args: &mut abi::Map, mapped: bool) -> Answer {
    let ids = args.gpu_ids.get(args.count as usize)?;
    let gpus: Vec<_> = ids
        .iter()
        .map(|&id| gpu(driver, id))
        .collect::<Result<_, _>>()?;
    driver.memory.set_mapped(args.handle, &gpus, mapped)?;
    args.done = args.count;
    Ok(())
}

/// A negative mode is a question. Faults are never retried, so the answer is always "off".
fn xnack_mode(mode: &mut i32) -> Answer {
    if *mode > 0 {
        return Err(unsupported(format_args!("xnack, which stays off")));
    }
    *mode = 0;
    Ok(())
}

fn available_memory(driver: &Driver, args: &mut abi::AvailableMemory) -> Answer {
    args.bytes = driver.memory.free_vram(gpu(driver, args.gpu_id)?);
    Ok(())
}

/// Unless the driver claims to write core files, the runtime writes one after each fault.
fn runtime_enable(args: &mut abi::RuntimeEnable) -> Answer {
    const CORE_DUMPS: u32 = 1 << 31;
    args.capabilities = CORE_DUMPS;
    Ok(())
}
