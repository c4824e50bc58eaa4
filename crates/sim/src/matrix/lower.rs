//! Reads the shape and the types of a matrix product from its mnemonic and its modifiers.

use std::array::from_fn;

use wavetap_isa::{Field, Instruction, Operand, Target};

use super::{Element, Factor, MatrixOp, Sum};
use crate::fault::FaultKind;
use crate::lanes::LANES;
use crate::number::Format;
use crate::wave::{Allocation, Source, Type};

/// What CBSZ and BLGP name in an `f8f6f4` instruction.
const CHOSEN_FORMATS: [&str; 5] = ["fp8", "bf8", "fp6", "bf6", "fp4"];

impl MatrixOp {
    pub fn lower(instruction: &Instruction, allocation: Allocation) -> Result<MatrixOp, FaultKind> {
        let (name, target) = (instruction.name(), instruction.target());
        let (size, depth, types) = parse(name).ok_or(FaultKind::Unsupported)?;
        let operand = |field| instruction.operand(field).unwrap_or(Operand::Off);
        let [cbsz, abid, blgp] =
            [Field::Cbsz, Field::Abid, Field::Blgp].map(|field| instruction.modifier(field));
        let (sparse, double) = (name.starts_with("v_smfmac"), types[0] == "f64");
        let chooses_formats = types[0] == "f8f6f4";
        let registers = usize::from(instruction.opcode().form.slots[0].dwords);
        let blocks = registers * LANES / (size * size * (1 + usize::from(double)));
        let width = size * blocks;

        let factor = |which: usize| -> Result<Factor, FaultKind> {
            let holds = match chooses_formats {
                true => CHOSEN_FORMATS.get([cbsz, blgp][which] as usize),
                false => Some(&types[which]),
            };
            let element = match holds.copied().unwrap_or_default() {
                "xf32" => Element::Truncated,
                "i8" => Element::Byte,
                name => Element::Float(
                    Format::named(name, target).ok_or(FaultKind::IllegalInstruction)?,
                ),
            };
            let depth = depth >> usize::from(sparse && which == 0);
            let count = depth * width / LANES;
            // Consecutive k fill a lane, but one that holds 32 bytes has two separate runs.
            let run = count >> usize::from(count * element.bits() == 256);
            let start = |k: usize| {
                let place = k / run * width;
                (place / LANES * run + k % run) * LANES + place % LANES
            };
            let broadcast = match which {
                _ if sparse || double || chooses_formats => None,
                0 => broadcast_of_a(cbsz, abid, blocks)?,
                _ => broadcast_of_b(blgp),
            };
            Ok(Factor {
                register: allocation.vector(operand([Field::Src0, Field::Src1][which]))?,
                element,
                count,
                starts: (0..depth).map(start).collect(),
                broadcast,
                scale: scale(instruction, which, allocation)?,
            })
        };
        let factors = [factor(0)?, factor(1)?];

        let dst = allocation.vector(operand(Field::Dst))?;
        let (addend, indices) = if sparse {
            // The register holds several sets of indices.
            let bits = 2 * factors[0].count as u32;
            let shift = if cbsz & 3 == 0 { abid * bits % 32 } else { 0 };
            let register = allocation.vector(operand(Field::Src2))?;
            (Source::Vector(dst), Some((register, shift)))
        } else {
            let holds = if double { Type::Double } else { Type::Single };
            (allocation.source(operand(Field::Src2), holds)?, None)
        };
        let negated = if target == Target::Gfx90a { 0 } else { blgp };
        let sum = match factors[0].element {
            _ if double => Sum::Double {
                negate_product: (negated ^ negated >> 1) & 1 != 0,
                negate_addend: negated & 4 != 0,
            },
            Element::Byte => Sum::Integer,
            element if element.bits() == 16 && target == Target::Gfx90a => Sum::Flushed,
            _ => Sum::Single,
        };
        Ok(MatrixOp {
            size,
            blocks,
            factors,
            addend,
            dst,
            registers,
            sum,
            indices,
        })
    }
}

/// The rows, the depth and the factors' types in a name such as `v_mfma_f32_16x16x4_4b_f16`, which
/// gfx90a spells `v_mfma_f32_16x16x4f16`.
fn parse(name: &str) -> Option<(usize, usize, [&str; 2])> {
    let (before, after) = name.split_once('x')?;
    let (_, rest) = after.split_once('x')?;
    let (depth, types) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
    let mut types = types
        .split('_')
        .filter(|word| word.starts_with(char::is_alphabetic));
    let first = types.next()?;
    Some((
        before.rsplit_once('_')?.1.parse().ok()?,
        depth.parse().ok()?,
        [first, types.next().unwrap_or(first)],
    ))
}

/// The operand that holds a factor's scales, and which of its bytes.
fn scale(
    instruction: &Instruction,
    which: usize,
    allocation: Allocation,
) -> Result<Option<(Source, u32)>, FaultKind> {
    let [low, high] =
        [Field::OpSel, Field::OpSelHi].map(|field| instruction.field(field) >> which & 1);
    Ok(
        match instruction.operand([Field::Scale0, Field::Scale1][which]) {
            None => None,
            // Of an inline float only the exponent counts.
            Some(Operand::Float(float)) => {
                Some((Source::Constant(u64::from(float.single) >> 23), 0))
            }
            Some(operand) => Some((allocation.source(operand, Type::Bits32)?, 2 * high + low)),
        },
    )
}

/// In each group of 2^`cbsz` blocks, the one numbered `abid` stands in for all.
fn broadcast_of_a(cbsz: u32, abid: u32, blocks: usize) -> Result<Option<[u8; LANES]>, FaultKind> {
    let (group, chosen, block) = (1 << cbsz, abid as usize, LANES / blocks);
    if cbsz == 0 {
        return Ok(None);
    }
    if group > blocks || chosen >= group {
        return Err(FaultKind::IllegalInstruction);
    }
    let source = |lane: usize| (lane / block / group * group + chosen) * block + lane % block;
    Ok(Some(from_fn(|lane| source(lane) as u8)))
}

fn broadcast_of_b(blgp: u32) -> Option<[u8; LANES]> {
    let source = |lane: u32| match blgp {
        1 | 2 => lane % 32 + 32 * (blgp - 1),
        3 => (lane + 16) % 64,
        _ => lane % 16 + 16 * (blgp - 4),
    };
    (blgp != 0).then(|| from_fn(|lane| source(lane as u32) as u8))
}
