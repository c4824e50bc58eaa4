//! Instructions that move values between lanes, or between lanes and scalar registers.

use wavetap_isa::{Field, Instruction, Operand};

use crate::fault::FaultKind;
use crate::lanes::{self, LANES, Lanes};
use crate::wave::{Allocation, Source, Type, Wave, scalar_register};

/// For each lane, the lane that it reads.
type Pattern = [u8; LANES];

pub enum CrossLaneOp {
    /// Without a lane, the first active one.
    ReadLane {
        dst: u8,
        from: usize,
        lane: Option<Source>,
    },
    WriteLane {
        dst: usize,
        from: Source,
        lane: Source,
    },
    Swap(usize, usize),
    /// Each lane reads the lane that its address names.
    Pull(Permutation),
    /// Each lane writes to the lane that its address names.
    Push(Permutation),
    Swizzle {
        dst: usize,
        from: usize,
        pattern: Pattern,
    },
}

pub struct Permutation {
    dst: usize,
    address: usize,
    offset: u32,
    data: usize,
}

impl CrossLaneOp {
    /// `None` if the instruction is not one of these.
    pub fn lower(
        instruction: &Instruction,
        allocation: Allocation,
    ) -> Result<Option<CrossLaneOp>, FaultKind> {
        let operand = |field| instruction.operand(field).unwrap_or(Operand::Off);
        let vector = |field| allocation.vector(operand(field));
        let source = |field| allocation.source(operand(field), Type::Bits32);
        let offset = instruction.offset() as u32;
        let permutation = || -> Result<Permutation, FaultKind> {
            Ok(Permutation {
                dst: vector(Field::Dst)?,
                address: vector(Field::Address)?,
                offset,
                data: vector(Field::Data)?,
            })
        };
        Ok(Some(match instruction.name() {
            name @ ("v_readlane_b32" | "v_readfirstlane_b32") => CrossLaneOp::ReadLane {
                dst: scalar_register(instruction.operand(Field::Dst))?,
                from: vector(Field::Src0)?,
                lane: (name == "v_readlane_b32").then_some(source(Field::Src1)?),
            },
            "v_writelane_b32" => CrossLaneOp::WriteLane {
                dst: vector(Field::Dst)?,
                from: source(Field::Src0)?,
                lane: source(Field::Src1)?,
            },
            "v_swap_b32" => CrossLaneOp::Swap(vector(Field::Dst)?, vector(Field::Src0)?),
            "ds_bpermute_b32" => CrossLaneOp::Pull(permutation()?),
            "ds_permute_b32" => CrossLaneOp::Push(permutation()?),
            "ds_swizzle_b32" => CrossLaneOp::Swizzle {
                dst: vector(Field::Dst)?,
                from: vector(Field::Address)?,
                pattern: swizzle(offset),
            },
            _ => return Ok(None),
        }))
    }

    #[inline(always)]
    pub fn run(&self, wave: &mut Wave) {
        let exec = wave.exec();
        let number = |wave: &Wave, lane| wave.uniform(lane) as usize % LANES;
        match *self {
            CrossLaneOp::ReadLane { dst, from, lane } => {
                let lane = lane.map_or(lanes::first(exec), |lane| number(wave, lane));
                wave.set_scalar(dst, wave.vectors[from][lane]);
            }
            CrossLaneOp::WriteLane { dst, from, lane } => {
                let (lane, value) = (number(wave, lane), wave.uniform(from));
                wave.vectors[dst][lane] = value as u32;
            }
            CrossLaneOp::Swap(a, b) => {
                let (old_a, old_b) = (wave.vectors[a], wave.vectors[b]);
                wave.vectors[a].merge(&old_b, exec);
                wave.vectors[b].merge(&old_a, exec);
            }
            CrossLaneOp::Pull(ref permutation) => {
                pull(
                    wave,
                    permutation.dst,
                    permutation.data,
                    &permutation.pattern(wave),
                );
            }
            CrossLaneOp::Swizzle {
                dst,
                from,
                ref pattern,
            } => pull(wave, dst, from, pattern),
            CrossLaneOp::Push(ref permutation) => {
                let (pattern, mut result) = (permutation.pattern(wave), Lanes::ZERO);
                for lane in lanes::active(exec) {
                    result[usize::from(pattern[lane])] = wave.vectors[permutation.data][lane];
                }
                wave.vectors[permutation.dst].merge(&result, exec);
            }
        }
    }
}

impl Permutation {
    #[inline(always)]
    fn pattern(&self, wave: &Wave) -> Pattern {
        wave.vectors[self.address].map(|address| (address.wrapping_add(self.offset) / 4 % 64) as u8)
    }
}

/// An inactive lane reads as zero.
#[inline(always)]
fn pull(wave: &mut Wave, dst: usize, from: usize, pattern: &Pattern) {
    let (exec, mut data) = (wave.exec(), Lanes::ZERO);
    data.merge(&wave.vectors[from], exec);
    wave.vectors[dst].merge(
        &Lanes(pattern.map(|lane| data[usize::from(lane) % LANES])),
        exec,
    );
}

fn within_quad(lane: u32, selectors: u32) -> u32 {
    lane & !3 | selectors >> (2 * (lane & 3)) & 3
}

fn swizzle(control: u32) -> Pattern {
    let (mask, second, third) = (control & 31, control >> 5 & 31, control >> 10 & 31);
    let within_half = |lane: u32| match control {
        0..0x8000 => (lane & mask | second) ^ third,
        0x8000..0xc000 => within_quad(lane, control),
        0xc000..0xe000 => {
            let rotation = if third & 1 == 0 { second } else { 32 - second };
            lane & mask | (lane + rotation) & !mask & 31
        }
        // The order of a fast Fourier transform.
        _ => lane & mask | lane.reverse_bits() >> 27 >> mask.count_ones(),
    };
    std::array::from_fn(|lane| (lane & 32) as u8 | within_half(lane as u32 % 32) as u8)
}

/// Data-parallel primitives: an instruction's first source comes from another lane.
pub struct Dpp {
    pattern: Pattern,
    /// The lanes whose source lies within the wave, or the row.
    in_range: u64,
    /// The lanes in the chosen rows and banks.
    enabled: u64,
    /// Whether a lane with no source reads zero. Otherwise it is not written.
    zero_fill: bool,
}

impl Dpp {
    pub fn lower(instruction: &Instruction) -> Result<Dpp, FaultKind> {
        let [control, rows, banks] = [Field::DppControl, Field::RowMask, Field::BankMask]
            .map(|field| instruction.field(field));
        let mut dpp = Dpp {
            pattern: [0; LANES],
            in_range: 0,
            enabled: 0,
            zero_fill: instruction.has(Field::BoundControl),
        };
        for lane in 0..LANES as u32 {
            let (row, column, amount) = (lane & !15, lane & 15, control & 15);
            let from = match control {
                0..=0xff => Some(within_quad(lane, control)),
                0x101..=0x10f => (column + amount < 16).then_some(lane + amount),
                0x111..=0x11f => column.checked_sub(amount).map(|column| row + column),
                0x121..=0x12f => Some(row + (column + 16 - amount) % 16),
                0x130 => (lane < 63).then_some(lane + 1),
                0x134 => Some((lane + 1) % 64),
                0x138 => lane.checked_sub(1),
                0x13c => Some((lane + 63) % 64),
                0x140 => Some(lane ^ 15),
                0x141 => Some(lane ^ 7),
                0x142 => row.checked_sub(1),
                0x143 => (lane >= 32).then_some(31),
                0x150..=0x15f => Some(row + amount),
                _ => return Err(FaultKind::IllegalInstruction),
            };
            dpp.pattern[lane as usize] = from.unwrap_or(0) as u8;
            dpp.in_range |= u64::from(from.is_some()) << lane;
            dpp.enabled |= u64::from(rows >> (lane / 16) & banks >> (column / 4) & 1) << lane;
        }
        Ok(dpp)
    }

    /// Permutes a source, and gives the lanes that the instruction writes.
    #[inline(never)]
    pub fn apply(&self, rows: &mut [Lanes], exec: u64) -> u64 {
        let has_active_source = |lane: usize| (exec >> self.pattern[lane] & 1) << lane;
        let supplied = self.in_range
            & if exec == !0 {
                !0
            } else {
                (0..LANES).map(has_active_source).sum()
            };
        for row in rows {
            let moved = Lanes(self.pattern.map(|lane| row[usize::from(lane) % LANES]));
            *row = Lanes::ZERO;
            row.merge(&moved, supplied);
        }
        exec & self.enabled & if self.zero_fill { !0 } else { supplied }
    }
}
