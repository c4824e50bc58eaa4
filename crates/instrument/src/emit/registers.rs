//! The registers that the guest never uses, what the tool keeps in them, and the twin's descriptor.

use wavetap_isa::{
    File, KernelDescriptor, KernelMetadata, RegisterSet, Target, UserSgpr, register,
};

use crate::analysis::Program;
use crate::manifest::Footprint;
use crate::refusal::{Reason, Refusal};
use crate::safeguard::Safeguard;

pub const SGPRS: u32 = register::FLAT_SCRATCH as u32;
/// VCC, XNACK_MASK and FLAT_SCRATCH take the top of the allocation.
const TAIL: u32 = 6;
/// With an allocation above this, seven waves fit a SIMD, and not eight.
const FULL_OCCUPANCY_SGPRS: u32 = 96;
const FILE_VGPRS: u32 = 256;
const LANE_VGPRS: u32 = 512;
/// A scratch instruction's offset reaches no further.
const MAX_SCRATCH_OFFSET: u32 = 4096;

/// How much of each kind of storage is taken.
#[derive(Clone, Copy)]
pub struct Level {
    pub scalars: u32,
    pub vectors: u32,
    pub accumulators: u32,
    pub scratch: u32,
}

/// A place for a vector that is no VGPR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cell {
    Accumulator(u8),
    Scratch(u32),
}

/// Where the tool keeps a vector from entry to exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Vector(u8),
    Cell(Cell),
}

/// Where it keeps its scalars: the log's address, then the probe's own.
#[derive(Clone, Copy)]
pub enum Kept {
    Scalars(u8),
    Lanes(Home),
}

/// What a probe keeps from entry to exit.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// After the log's address.
    pub scalars: u8,
    pub vectors: usize,
    /// Whether the first of the scalars starts as the log's size.
    pub wants_log_bytes: bool,
}

/// What a probe can keep, beside the log's address and a few temporaries.
#[derive(Clone, Copy)]
pub struct Spare {
    /// At no cost in occupancy.
    pub scalars: u32,
    pub vectors: u32,
}

impl Demand {
    /// The zeros before a wrapper's tail, from which one load can clear sixteen scalars.
    pub fn zero_bytes(self) -> u32 {
        if self.scalars >= 4 { 64 } else { 0 }
    }
}

#[derive(Clone)]
pub struct Room {
    target: Target,
    descriptor: KernelDescriptor,
    /// The guest's share.
    pub floor: Level,
    /// Above this, everything is free for a site's temporaries.
    pub pool: Level,
    top: Level,
}

/// The SGPRs that hardware sets before the first instruction.
pub fn launch_sgprs(descriptor: &KernelDescriptor, target: Target) -> u32 {
    let has_offset = descriptor.rsrc2 & 1 != 0 && !target.has_architected_scratch();
    let system = descriptor
        .workgroup_ids()
        .into_iter()
        .chain([descriptor.has_workgroup_info(), has_offset]);
    let enabled = descriptor.user_sgprs().map(UserSgpr::dwords).sum();
    descriptor.user_sgpr_count().max(enabled) + system.map(u32::from).sum::<u32>()
}

impl Room {
    pub fn new(
        target: Target,
        descriptor: KernelDescriptor,
        note: &KernelMetadata,
        program: &Program,
    ) -> Room {
        let named = |file: File| {
            let registers = program.named.iter().filter(|one| one.file == file);
            let numbered = registers.filter(|one| file != File::Scalar || one.are_sgprs());
            numbered.last().map_or(0, |one| one.end())
        };
        let offset = descriptor.accum_offset().min(descriptor.vgprs());
        let if_unseen = |is_unseen: bool, declared: u32| if is_unseen { declared } else { 0 };
        // The descriptor rounds up to eights, and counts the tail.
        let declared_sgprs = note.sgprs.max(descriptor.sgprs().saturating_sub(7 + TAIL));
        let declared_sgprs = if_unseen(
            program.may_leave || program.indexes_scalars,
            declared_sgprs.min(SGPRS),
        );
        let floor = Level {
            scalars: named(File::Scalar)
                .max(launch_sgprs(&descriptor, target))
                .max(declared_sgprs),
            vectors: named(File::Vector).max(1).max(if_unseen(
                program.may_leave || program.indexes_vectors,
                offset,
            )),
            accumulators: named(File::Accumulator)
                .max(if_unseen(program.may_leave, descriptor.vgprs() - offset)),
            scratch: descriptor.private_segment_size.saturating_add(3) & !3,
        };
        Room {
            target,
            descriptor,
            floor,
            pool: floor,
            top: floor,
        }
    }

    pub fn spare(&self) -> Spare {
        const TEMPORARY_VECTORS: u32 = 6;
        let is_full = self.descriptor.sgprs() <= FULL_OCCUPANCY_SGPRS
            && self.descriptor.vgprs() <= LANE_VGPRS / 8;
        let limit = if is_full {
            FULL_OCCUPANCY_SGPRS - TAIL
        } else {
            SGPRS
        };
        let mut trial = self.clone();
        let homes = std::iter::from_fn(|| trial.home().ok()).count() as u32;
        Spare {
            scalars: limit.saturating_sub(quad_half(self.floor.scalars) + 2 + 4) & !1,
            vectors: homes.saturating_sub(TEMPORARY_VECTORS),
        }
    }

    /// Gives what the probe keeps its places, in order of cost.
    pub fn settle(&mut self, demand: Demand) -> Result<(Kept, Vec<Home>), Refusal> {
        let count = 2 + u32::from(demand.scalars);
        let starts = [
            quad_half(self.floor.scalars),
            self.floor.scalars.next_multiple_of(2),
        ];
        let kept = match starts.into_iter().find(|first| first + count <= SGPRS) {
            Some(first) => {
                self.pool.scalars = first + count;
                Kept::Scalars(first as u8)
            }
            None => Kept::Lanes(self.home()?),
        };
        let homes = (0..demand.vectors)
            .map(|_| self.home())
            .collect::<Result<_, _>>()?;
        self.claim(self.pool);
        Ok((kept, homes))
    }

    fn home(&mut self) -> Result<Home, Refusal> {
        let mut level = self.pool;
        level.vectors += 1;
        let home = match self.claim(level) {
            true => Home::Vector(self.pool.vectors as u8),
            false => {
                level = self.pool;
                Home::Cell(self.cell(&mut level)?)
            }
        };
        self.pool = level;
        Ok(home)
    }

    /// Takes the next cell above `level`.
    pub fn cell(&mut self, level: &mut Level) -> Result<Cell, Refusal> {
        let accumulator = Level {
            accumulators: level.accumulators + 1,
            ..*level
        };
        let scratch = Level {
            scratch: level.scratch.saturating_add(4),
            ..*level
        };
        let (cell, taken) = if self.claim(accumulator) {
            (Cell::Accumulator(level.accumulators as u8), accumulator)
        } else if self.can_spill() && scratch.scratch <= MAX_SCRATCH_OFFSET && self.claim(scratch) {
            (Cell::Scratch(level.scratch), scratch)
        } else {
            return Err(Reason::NoRegisters.because(
                "it leaves no vector register, and has no scratch memory to spill one to",
            ));
        };
        *level = taken;
        Ok(cell)
    }

    /// On gfx90a, scratch is out of reach until the guest has set it up.
    fn can_spill(&self) -> bool {
        let descriptor = &self.descriptor;
        self.target.has_architected_scratch()
            && descriptor.private_segment_size != 0
            && descriptor.rsrc2 & 1 != 0
            && !descriptor.has_dynamic_stack()
    }

    /// Raises the twin's allocation to a level, unless hardware has no such thing.
    pub fn claim(&mut self, level: Level) -> bool {
        let top = Level {
            scalars: self.top.scalars.max(level.scalars),
            vectors: self.top.vectors.max(level.vectors),
            accumulators: self.top.accumulators.max(level.accumulators),
            scratch: self.top.scratch.max(level.scratch),
        };
        let fits = top.scalars <= SGPRS
            && top.vectors.max(top.accumulators) <= FILE_VGPRS
            && self.vector_split(top).1 <= LANE_VGPRS;
        if fits {
            self.top = top;
        }
        fits
    }

    /// The twin's `accum_offset` and its total.
    fn vector_split(&self, top: Level) -> (u32, u32) {
        let offset = self
            .descriptor
            .accum_offset()
            .max(top.vectors.next_multiple_of(4));
        (
            offset,
            self.descriptor
                .vgprs()
                .max((offset + top.accumulators).next_multiple_of(8)),
        )
    }

    pub fn tool_registers(&self) -> RegisterSet {
        let (floor, top) = (self.floor, self.top);
        let ranges = [
            floor.scalars..top.scalars,
            floor.vectors..top.vectors,
            floor.accumulators..top.accumulators,
        ];
        let files = File::ALL.into_iter().zip(ranges);
        files
            .flat_map(|(file, range)| range.map(move |number| file.run(number as u8, 1)))
            .collect()
    }

    pub fn spill(&self) -> std::ops::Range<u32> {
        self.floor.scratch..self.top.scratch
    }

    /// The guest's descriptor with room for the tool. Nothing in it is lowered.
    pub fn twin_descriptor(&self, has: impl Fn(Safeguard) -> bool) -> KernelDescriptor {
        let mut twin = self.descriptor;
        let (offset, total) = self.vector_split(self.top);
        if has(Safeguard::RaiseSgprs) {
            let sgprs = twin
                .sgprs()
                .max((self.top.scalars + TAIL).next_multiple_of(8));
            twin.rsrc1 = twin.rsrc1 & !(15 << 6) | (sgprs / 8 - 1) << 6;
        }
        if has(Safeguard::RaiseVgprs) {
            twin.rsrc1 = twin.rsrc1 & !63 | (total / 8 - 1);
        }
        if has(Safeguard::RaiseAccumOffset) {
            twin.rsrc3 = twin.rsrc3 & !63 | (offset / 4 - 1);
        }
        if has(Safeguard::RaisePrivateSize) && !self.spill().is_empty() {
            twin.private_segment_size = self.top.scratch;
        }
        twin
    }
}

/// The first pair from `floor` on that is the upper half of an aligned four, which one load can fill.
fn quad_half(floor: u32) -> u32 {
    (floor + 2).next_multiple_of(4) - 2
}

impl Footprint {
    pub(crate) fn of(descriptor: &KernelDescriptor) -> Footprint {
        let by_scalars = if descriptor.sgprs() > FULL_OCCUPANCY_SGPRS {
            7
        } else {
            8
        };
        Footprint {
            sgprs: descriptor.sgprs(),
            vgprs: descriptor.vgprs(),
            accum_offset: descriptor.accum_offset(),
            private_segment_size: descriptor.private_segment_size,
            waves_per_simd: (LANE_VGPRS / descriptor.vgprs()).min(by_scalars),
        }
    }
}
