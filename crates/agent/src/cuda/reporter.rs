//! Turns CUPTI's records into messages, each joined to the call that gave the work.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::message::{
    self, Body, Completion, Header, MemoryOperation, RangeName, Transfer, Work,
};
use wavetap_wire::{Lost, Sources};

use super::calls::Launch;
use super::records::{self, Any, Context, Kernel, Memcpy, Memory, Memset, PeerCopy};
use super::{cupti, driver, leaving};
use crate::process;
use crate::session::Session;

/// A call is remembered for at least this many later ones. The driver queues far fewer.
const LAUNCHES_KEPT: usize = 1 << 16;
/// Keeps CUPTI's stream ids clear of the handles that have a meaning.
const FIRST_STREAM: u64 = Work::THREAD_STREAM + 1;

/// The device, registers and static shared memory, in which kernels of one name can differ.
type Variant = (u32, u16, u32);

pub struct Reporter {
    pub session: Arc<Session>,
    /// The newer calls, and the older.
    launches: [HashMap<u32, Launch>; 2],
    /// By name: the handle of each variant.
    kernels: HashMap<Box<[u8]>, Vec<(Variant, u64)>>,
    kernels_defined: u64,
    /// When the recording began and ended, on CUPTI's clock.
    began: u64,
    pub ended: Option<u64>,
    first_stamp: u64,
    /// How far this process's time namespace has moved its clock.
    clock_offset: i64,
    /// There is no room for messages, so work is only counted.
    pub losing: bool,
}

/// What kernels, copies and fills have in common.
struct Piece {
    correlation: u32,
    stream: u32,
    graph: u32,
    start: u64,
    end: u64,
}

macro_rules! piece {
    ($record:expr) => {
        Piece {
            correlation: $record.correlation,
            stream: $record.stream,
            graph: $record.graph,
            start: $record.start,
            end: $record.end,
        }
    };
}

impl Reporter {
    pub fn new(session: Arc<Session>) -> Self {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset = offsets.lines().find_map(|line| {
            let mut fields = line
                .strip_prefix("boottime")?
                .split_whitespace()
                .map(str::parse::<i64>);
            Some(fields.next()?.ok()? * 1_000_000_000 + fields.next()?.ok()?)
        });
        Self {
            launches: Default::default(),
            kernels: HashMap::new(),
            kernels_defined: 0,
            began: leaving::now(),
            ended: None,
            first_stamp: session.stamp(),
            clock_offset: offset.unwrap_or(0),
            losing: false,
            session,
        }
    }

    pub fn remember(&mut self, launch: Launch) {
        if self.launches[0].len() >= LAUNCHES_KEPT {
            self.launches.swap(0, 1);
            let without_work = self.launches[0]
                .drain()
                .filter(|(_, launch)| launch.awaited);
            self.session
                .channel
                .control()
                .await_work(-(without_work.count() as i64));
        }
        self.launches[0].insert(launch.correlation, launch);
    }

    /// `None` if the record is cut short, of a kind that is not read, or not wanted.
    /// `null_streams` gathers the ids of the contexts' default streams.
    pub fn report(&mut self, record: &[u8], null_streams: &mut HashSet<u32>) -> Option<()> {
        let (piece, [source, destination], bytes, is_fill) = match Any::read(record)?.kind {
            records::CONTEXT => {
                null_streams.insert(Context::read(record)?.null_stream.into());
                return Some(());
            }
            records::KERNEL => return self.kernel(Kernel::read(record)?, null_streams),
            records::MEMORY => return self.memory(Memory::read(record)?),
            records::COPY => {
                let copy = Memcpy::read(record)?;
                let device = driver::handle(copy.device);
                let ends = match copy.direction {
                    records::HOST_TO_DEVICE | records::HOST_TO_ARRAY => [0, device],
                    records::DEVICE_TO_HOST | records::ARRAY_TO_HOST => [device, 0],
                    records::HOST_TO_HOST => [0, 0],
                    _ => [device, device],
                };
                (piece!(copy), ends, copy.bytes, 0)
            }
            records::PEER_COPY => {
                let copy = PeerCopy::read(record)?;
                (
                    piece!(copy),
                    [copy.source, copy.destination].map(driver::handle),
                    copy.bytes,
                    0,
                )
            }
            records::FILL => {
                let fill = Memset::read(record)?;
                (
                    piece!(fill),
                    [driver::handle(fill.device); 2],
                    fill.bytes,
                    1,
                )
            }
            _ => return None,
        };
        let Launch {
            header, mut work, ..
        } = self.origin(&piece, Sources::COPIES, null_streams)?;
        work.id = self.session.next_copy.fetch_add(1, Relaxed);
        let transfer = Transfer {
            source,
            destination,
            bytes,
            is_fill,
        };
        self.send(header, &message::EngineCopy { work, transfer });
        self.complete(work.id, 0, &piece);
        Some(())
    }

    fn kernel(&mut self, kernel: Kernel, null_streams: &HashSet<u32>) -> Option<()> {
        let piece = piece!(kernel);
        let Launch {
            header,
            mut work,
            range,
            ..
        } = self.origin(&piece, Sources::KERNELS, null_streams)?;
        work.id = self.session.next_dispatch.fetch_add(1, Relaxed);
        let workgroup = [kernel.block_x, kernel.block_y, kernel.block_z];
        let blocks = [kernel.grid_x, kernel.grid_y, kernel.grid_z];
        let dispatch = message::Dispatch {
            work,
            kernel_object: self.define(&kernel),
            queue: u64::from(kernel.device) << 32 | u64::from(kernel.channel),
            grid: [0, 1, 2].map(|axis| blocks[axis].saturating_mul(workgroup[axis])),
            workgroup,
            lds: kernel.static_shared.saturating_add(kernel.dynamic_shared),
            scratch: kernel.local,
        };
        // The thread has long left its range, so the recorder is told of it around this one message.
        let tell = |left, name: &[u8]| {
            let mut words = RangeName { index: 0, left }.encode_with(name);
            words[0] = Header::new(RangeName::KIND, words.len(), 0, header.tid()).0;
            self.session.send(&words);
        };
        range.iter().for_each(|name| tell(RangeName::PUSH, name));
        self.send(header, &dispatch);
        range.iter().for_each(|_| tell(0, &[]));
        self.complete(work.id, driver::handle(kernel.device), &piece);
        Some(())
    }

    fn define(&mut self, kernel: &Kernel) -> u64 {
        let name = cupti::text(kernel.name).to_bytes();
        let variant = (kernel.device, kernel.registers, kernel.static_shared);
        let mut variants = self.kernels.get(name).into_iter().flatten();
        if let Some(&(_, handle)) = variants.find(|&&(known, _)| known == variant) {
            return handle;
        }
        self.kernels_defined += 1;
        let handle = self.kernels_defined;
        self.kernels
            .entry(name.into())
            .or_default()
            .push((variant, handle));
        let facts = message::Kernel {
            kernel_object: handle,
            agent: driver::handle(kernel.device),
            vector_registers: kernel.registers.into(),
            lds: kernel.static_shared,
            scratch: kernel.local,
            ..Default::default()
        };
        self.session.send(&facts.encode_with(name));
        handle
    }

    fn memory(&mut self, memory: Memory) -> Option<()> {
        // The other kinds are a module's variables, which no call asks for.
        if !(records::PINNED..=records::MANAGED).contains(&memory.memory) {
            return None;
        }
        let piece = Piece {
            correlation: memory.correlation,
            stream: 0,
            graph: 0,
            start: memory.time,
            end: memory.time,
        };
        let launch = self.origin(&piece, Sources::ALLOCATIONS, &HashSet::from([0]))?;
        let allocates = memory.operation == records::ALLOCATE;
        let allocation = message::Allocation {
            work: launch.work,
            end: launch.end,
            agent: if memory.memory == records::PINNED {
                driver::HOST
            } else {
                driver::handle(memory.device)
            },
            bytes: memory.bytes,
            place: memory.address,
            operation: if allocates {
                MemoryOperation::Allocate
            } else {
                MemoryOperation::Free
            } as u32,
            flags: 0,
        };
        self.send(launch.header, &allocation);
        Some(())
    }

    /// The call behind a piece of work, if the work is to be recorded.
    fn origin(
        &mut self,
        piece: &Piece,
        source: Sources,
        null_streams: &HashSet<u32>,
    ) -> Option<Launch> {
        let known =
            (self.launches.iter_mut()).find_map(|launches| launches.get_mut(&piece.correlation));
        let mut launch = match known {
            Some(launch) => {
                if std::mem::take(&mut launch.awaited) {
                    self.session.channel.control().await_work(-1);
                }
                let copy = launch.clone();
                launch.work.ordinal += 1;
                copy
            }
            None => self.unannounced(piece)?,
        };
        if !launch.sources.has_any(source) {
            return None;
        }
        if self.losing {
            self.session.lose(Lost::Undelivered, 1);
            return None;
        }
        launch.work.graph = piece.graph.into();
        if !null_streams.contains(&piece.stream) {
            launch.work.stream = FIRST_STREAM + u64::from(piece.stream);
        }
        Some(launch)
    }

    /// Work that no call announced is recorded if it ran during the recording.
    fn unannounced(&self, piece: &Piece) -> Option<Launch> {
        if !(self.began..self.ended.unwrap_or(u64::MAX)).contains(&piece.start) {
            return None;
        }
        let (stamps, time) = (
            self.session.stamp().saturating_sub(self.first_stamp),
            leaving::now() - self.began,
        );
        let elapsed =
            u128::from(piece.start - self.began) * u128::from(stamps) / u128::from(time.max(1));
        let stamp = self.first_stamp.saturating_add(elapsed as u64);
        Some(Launch {
            correlation: piece.correlation,
            header: Header::new(0, 0, Header::NO_FUNCTION, 0),
            work: Work {
                stamp,
                ..Work::default()
            },
            end: stamp,
            sources: self.session.settings.sources.without(process::paused()),
            awaited: false,
            range: None,
        })
    }

    fn send<T: Body>(&self, origin: Header, body: &T) {
        let mut words = body.encode_with(&[]);
        words[0] = Header::new(T::KIND, words.len(), origin.function(), origin.tid()).0;
        self.session.send(&words);
    }

    /// Work that a forced flush hands over before its end has no times, and so stays unfinished.
    fn complete(&self, id: u64, agent: u64, piece: &Piece) {
        if piece.end != 0 {
            let [start, end] =
                [piece.start, piece.end].map(|time| time.saturating_add_signed(-self.clock_offset));
            self.session.send(
                &Completion {
                    id,
                    agent,
                    start,
                    end,
                }
                .encode::<5>(0, 0),
            );
        }
    }
}
