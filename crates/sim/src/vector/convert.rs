//! Conversions that pack numbers of 4, 6 or 8 bits, that scale, or that round stochastically.
//!
//! All have one shape: a run of elements is read from one operand, or from two in turn, and is
//! written to a run of bits in the destination, whose other bits stay.

use wavetap_isa::{Field, Instruction, Operand};

use super::integer::next_random;
use crate::fault::FaultKind;
use crate::lanes;
use crate::memory::Shared;
use crate::number::{Format, Rounding};
use crate::op::{Next, Rare};
use crate::wave::{Allocation, Source, Type, Wave, mode};

pub struct Conversion {
    from: Format,
    to: Format,
    count: u32,
    /// Each with its `abs` and `neg`.
    data: Vec<(Source, [bool; 2])>,
    first_read_bit: u32,
    dst: usize,
    first_written_bit: u32,
    seed: Option<Source>,
    /// Only its exponent counts. The narrower side stands for its numbers times this.
    scale: Option<Source>,
}

impl Conversion {
    /// `None` if the instruction is not one of these.
    pub fn lower(
        instruction: &Instruction,
        allocation: Allocation,
    ) -> Result<Option<Conversion>, FaultKind> {
        let words: Vec<_> = instruction.name().split('_').collect();
        let ["v", "cvt", ref manner @ .., to, from] = words[..] else {
            return Ok(None);
        };
        let [scaled, stochastic] = ["scalef32", "sr"].map(|word| manner.contains(&word));
        if !(scaled || stochastic || matches!(to, "fp8" | "bf8")) {
            return Ok(None);
        }
        let format = |name| Format::named(name, instruction.target()).ok_or(FaultKind::Unsupported);
        let (to, from) = (format(to)?, format(from)?);
        let count = match manner.last() {
            Some(&"pk") => 2,
            Some(&"pk32" | &"2xpk16") => 32,
            _ => 1,
        };

        let mut sources: Vec<_> = instruction
            .operands()
            .skip(1)
            .map(|shown| shown.1)
            .collect();
        let mut last_if = |present: bool| {
            let operand = sources.pop_if(|_| present);
            operand.map(|operand| allocation.source(operand, Type::Single))
        };
        let (scale, seed) = (last_if(scaled), last_if(stochastic));
        let modifiers = [[Field::Abs0, Field::Neg0], [Field::Abs1, Field::Neg1]];
        let data = sources.into_iter().zip(modifiers).map(|(operand, fields)| {
            let source = match (operand, from) {
                (Operand::Float(float), Format::BRAIN) => {
                    Source::Constant((float.single >> 16).into())
                }
                (_, Format::HALF) => allocation.source(operand, Type::Half)?,
                _ => allocation.source(operand, Type::Single)?,
            };
            Ok((source, fields.map(|field| instruction.has(field))))
        });
        let selectors = instruction.modifier(Field::OpSel);
        Ok(Some(Conversion {
            from,
            to,
            count,
            data: data.collect::<Result<_, FaultKind>>()?,
            first_read_bit: (selectors & 3) * count * from.bits() % 32,
            dst: allocation.vector(instruction.operand(Field::Dst).unwrap_or(Operand::Off))?,
            first_written_bit: match count * to.bits() {
                8 => 8 * (selectors >> 2),
                16 => 16 * (selectors >> 3),
                _ => 0,
            },
            seed: seed.transpose()?,
            scale: scale.transpose()?,
        }))
    }

    fn factor(&self, wave: &Wave, lane: usize) -> f64 {
        let exponent = self
            .scale
            .map(|scale| wave.dword(scale, 0, lane) >> 23 & 0xff);
        let power = match exponent {
            None => return 1.0,
            Some(0xff) => return f64::NAN,
            Some(exponent) if self.from.bits() < self.to.bits() => exponent as i32 - 127,
            Some(exponent) => 127 - exponent as i32,
        };
        f64::from_bits(((power + 1023) as u64) << 52)
    }

    fn element(&self, wave: &Wave, lane: usize, index: u32) -> f64 {
        let operands = self.data.len() as u32;
        let (source, [abs, neg]) = self.data[(index % operands) as usize];
        let first = self.first_read_bit + index / operands * self.from.bits();
        let [low, high] = [first, first + self.from.bits() - 1]
            .map(|bit| wave.dword(source, bit as usize / 32, lane));
        let value = self
            .from
            .decode((lanes::join(low, high) >> (first % 32)) as u32);
        let value = if abs { value.abs() } else { value };
        (if neg { -value } else { value }).into()
    }
}

impl Rare for Conversion {
    fn run(&self, wave: &mut Wave, _: &mut Shared) -> Result<Next, FaultKind> {
        let bits = self.to.bits();
        let dwords = (self.count * bits).div_ceil(32) as usize;
        let saturating = wave.mode & mode::SATURATE_HALVES != 0;
        for lane in lanes::active(wave.exec()) {
            let factor = self.factor(wave, lane);
            let mut random = self.seed.map(|seed| wave.dword(seed, 0, lane));
            // One dword more than any result has, so that each element lies within a pair.
            let mut result = [0; 33];
            result[0] = wave.vectors[self.dst][lane];
            for index in 0..self.count {
                let value = self.element(wave, lane, index) * factor;
                let saturate =
                    saturating && (bits <= 8 || self.to == Format::HALF && value.is_finite());
                let rounding = random.map_or(Rounding::Nearest, Rounding::Stochastic);
                random = random.map(next_random);

                let first = self.first_written_bit + index * bits;
                let (at, shift) = (first as usize / 32, first % 32);
                let others =
                    lanes::join(result[at], result[at + 1]) & !(((1 << bits) - 1) << shift);
                let encoded = self.to.encode(value, rounding, saturate);
                [result[at], result[at + 1]] = lanes::split(others | encoded << shift);
            }
            for (row, dword) in wave.vectors[self.dst..][..dwords].iter_mut().zip(result) {
                row[lane] = dword;
            }
        }
        Ok(Next::Following)
    }
}
