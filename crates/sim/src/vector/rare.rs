//! Vector instructions that do not fit the mould of one function with one result.

use std::array::from_fn;

use wavetap_isa::{Field, Instruction, Operand};

use super::convert::Conversion;
use super::integer::sliding_distance;
use crate::fault::FaultKind;
use crate::lanes::{self, Lanes, join};
use crate::memory::Shared;
use crate::op::{Next, Rare};
use crate::wave::{Allocation, Source, Type, Wave};

/// `None` if the instruction is not one of these.
pub fn lower(
    instruction: &Instruction,
    allocation: Allocation,
) -> Result<Option<Box<dyn Rare>>, FaultKind> {
    let operand = |field| instruction.operand(field).unwrap_or(Operand::Off);
    Ok(Some(match instruction.name() {
        name @ ("v_permlane16_swap_b32" | "v_permlane32_swap_b32") => Box::new(LaneSwap {
            registers: [
                allocation.vector(operand(Field::Dst))?,
                allocation.vector(operand(Field::Src0))?,
            ],
            distance: if name.contains("16") { 16 } else { 32 },
            reads_inactive: instruction.has(Field::FetchInactive),
            zero_fill: instruction.has(Field::BoundControl),
        }),
        "v_mqsad_u32_u8" => Box::new(WideDistances {
            dst: allocation.vector(operand(Field::Dst))?,
            bytes: allocation.source(operand(Field::Src0), Type::Bits64)?,
            reference: allocation.source(operand(Field::Src1), Type::Bits32)?,
            sums: allocation.source(operand(Field::Src2), Type::Bits32)?,
            saturate: instruction.has(Field::Clamp),
        }),
        _ => match Conversion::lower(instruction, allocation)? {
            Some(conversion) => Box::new(conversion),
            None => return Ok(None),
        },
    }))
}

/// The odd runs of `distance` lanes in the first register trade with the even ones in the second.
struct LaneSwap {
    registers: [usize; 2],
    distance: usize,
    reads_inactive: bool,
    /// Whether a lane with an inactive partner takes zero. Otherwise it is not written.
    zero_fill: bool,
}

impl Rare for LaneSwap {
    fn run(&self, wave: &mut Wave, _: &mut Shared) -> Result<Next, FaultKind> {
        let exec = wave.exec();
        let old: [Lanes; 2] = self.registers.map(|register| wave.vectors[register]);
        for lane in lanes::active(exec) {
            let (partner, even) = (lane ^ self.distance, lane & self.distance == 0);
            let slot = &mut wave.vectors[self.registers[usize::from(even)]][lane];
            if self.reads_inactive || exec >> partner & 1 != 0 {
                *slot = old[usize::from(!even)][partner];
            } else if self.zero_fill {
                *slot = 0;
            }
        }
        Ok(Next::Following)
    }
}

/// Four sums of differences, a dword each.
struct WideDistances {
    dst: usize,
    bytes: Source,
    reference: Source,
    sums: Source,
    saturate: bool,
}

impl Rare for WideDistances {
    fn run(&self, wave: &mut Wave, _: &mut Shared) -> Result<Next, FaultKind> {
        for lane in lanes::active(wave.exec()) {
            let dword = |source, index| wave.dword(source, index, lane);
            let bytes = match self.bytes {
                Source::Constant(bytes) => bytes,
                pair => join(dword(pair, 0), dword(pair, 1)),
            };
            let sums: [u32; 4] = from_fn(|index| {
                let distance = sliding_distance(bytes, dword(self.reference, 0), index, true);
                match self.saturate {
                    true => dword(self.sums, index).saturating_add(distance),
                    false => dword(self.sums, index).wrapping_add(distance),
                }
            });
            for (row, sum) in wave.vectors[self.dst..].iter_mut().zip(sums) {
                row[lane] = sum;
            }
        }
        Ok(Next::Following)
    }
}
