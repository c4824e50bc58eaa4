//! What one instruction does, in the terms of a profile.

use serde::{Deserialize, Serialize};
use wavetap_isa::{Encoding, Field, Instruction, Registers, Unit};

use crate::probes::Direction;

/// Each instruction is in exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    Valu,
    Mfma,
    Salu,
    Smem,
    Lds,
    /// Global, buffer, scratch, image and flat loads.
    VmemRead,
    VmemWrite,
    VmemAtomic,
    /// Branches, jumps and calls.
    Branch,
    /// Waits, barriers, no-ops, messages, the vector caches' controls, and the end.
    Other,
}

/// Of the factors, for a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Precision {
    /// Eight bits or fewer.
    F8,
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    pub class: Class,
    /// Sums, products, quotients and transcendentals. A fused multiply-add is two.
    pub flops_per_lane: u32,
    /// Of a matrix product, which ignores EXEC. A sparse one counts as dense.
    pub flops_per_wave: u32,
    /// `None` if it has no FLOPs.
    pub precision: Option<Precision>,
    /// Moved to or from LDS or vector memory.
    pub bytes_per_lane: u32,
    /// Moved by a scalar access.
    pub bytes_per_wave: u32,
    /// `None` if it moves no bytes.
    pub direction: Option<Direction>,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Class::Valu => "VALU",
            Class::Mfma => "MFMA",
            Class::Salu => "SALU",
            Class::Smem => "SMEM",
            Class::Lds => "LDS",
            Class::VmemRead => "VMEM_RD",
            Class::VmemWrite => "VMEM_WR",
            Class::VmemAtomic => "VMEM_ATOMIC",
            Class::Branch => "BRANCH",
            Class::Other => "OTHER",
        }
    }
}

impl Cost {
    pub fn of(instruction: &Instruction) -> Cost {
        let (name, unit) = (instruction.name(), instruction.unit());
        let (direction, bytes) = transfer(instruction).unzip();
        let class = match (unit, direction) {
            (Unit::VectorAlu, _) => Class::Valu,
            (Unit::Matrix, _) => Class::Mfma,
            (Unit::ScalarAlu, _) => Class::Salu,
            (Unit::ScalarMemory, _) => Class::Smem,
            (Unit::Lds, _) => Class::Lds,
            (Unit::Control, _) if has(name, &["branch", "pc_b64", "s_call"]) => Class::Branch,
            (_, Some(Direction::Read)) => Class::VmemRead,
            (_, Some(Direction::Write)) => Class::VmemWrite,
            (_, Some(Direction::Atomic)) => Class::VmemAtomic,
            (_, None) => Class::Other,
        };
        let (flops, precision) = match unit {
            Unit::VectorAlu => vector_flops(name),
            Unit::Matrix => matrix_flops(name),
            _ => None,
        }
        .unzip();
        let only = |wanted: bool, amount: Option<u32>| amount.filter(|_| wanted).unwrap_or(0);
        Cost {
            class,
            flops_per_lane: only(unit == Unit::VectorAlu, flops),
            flops_per_wave: only(unit == Unit::Matrix, flops),
            precision,
            bytes_per_lane: only(unit != Unit::ScalarMemory, bytes),
            bytes_per_wave: only(unit == Unit::ScalarMemory, bytes),
            direction,
        }
    }

    /// Of an instruction with these counts.
    pub fn flops(&self, waves: u64, lanes: u64) -> u64 {
        total([self.flops_per_wave, self.flops_per_lane], waves, lanes)
    }

    pub fn bytes(&self, waves: u64, lanes: u64) -> u64 {
        total([self.bytes_per_wave, self.bytes_per_lane], waves, lanes)
    }
}

fn total([per_wave, per_lane]: [u32; 2], waves: u64, lanes: u64) -> u64 {
    (waves.saturating_mul(per_wave.into())).saturating_add(lanes.saturating_mul(per_lane.into()))
}

pub(crate) fn has(name: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| name.contains(part))
}

/// Which way an instruction moves data, and how many bytes for each lane or, if scalar, in all.
pub(crate) fn transfer(instruction: &Instruction) -> Option<(Direction, u32)> {
    let name = instruction.name();
    let direction = match instruction.unit() {
        Unit::Lds
            if has(
                name,
                &["permute", "swizzle", "gws", "nop", "append", "consume"],
            ) =>
        {
            return None;
        }
        Unit::Lds if name.starts_with("ds_read") => Direction::Read,
        Unit::Lds if name.starts_with("ds_write") => Direction::Write,
        Unit::Lds => Direction::Atomic,
        unit if !unit.is_memory() => return None,
        _ if has(name, &["_atomic"]) => Direction::Atomic,
        _ if has(name, &["_store"]) => Direction::Write,
        _ if has(name, &["_load", "_sample", "_gather"]) => Direction::Read,
        _ => return None,
    };
    let width = |part: &str| match part {
        "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => Some(1),
        "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => Some(2),
        "dword" | "b32" | "u32" | "i32" | "f32" => Some(4),
        "dwordx2" | "x2" | "b64" | "u64" | "i64" | "f64" => Some(8),
        "dwordx3" | "b96" => Some(12),
        "dwordx4" | "b128" => Some(16),
        _ => None,
    };
    let in_registers = || {
        let data = instruction.operand(Field::Data).and_then(Registers::of);
        data.map_or(4, |data| 4 * u32::from(data.count))
    };
    let named = name.split('_').find_map(width);
    let bytes = named.unwrap_or_else(|| {
        if direction == Direction::Atomic {
            4
        } else {
            in_registers()
        }
    });
    Some((
        direction,
        bytes << u32::from(has_two_addresses(instruction)),
    ))
}

pub(crate) fn has_two_addresses(instruction: &Instruction) -> bool {
    instruction.encoding() == Encoding::Ds && has(instruction.name(), &["read2", "write2", "xchg2"])
}

fn precision(part: &str) -> Option<Precision> {
    Some(match part {
        "f64" => Precision::F64,
        "f32" | "xf32" => Precision::F32,
        "f16" => Precision::F16,
        "bf16" => Precision::Bf16,
        "fp8" | "bf8" | "f8f6f4" => Precision::F8,
        _ => return None,
    })
}

fn vector_flops(name: &str) -> Option<(u32, Precision)> {
    let name = name.strip_prefix("v_")?;
    let (name, halves) = name.strip_prefix("pk_").map_or((name, 1), |name| (name, 2));
    let (operation, types) = name.split_once('_')?;
    let flops = match operation {
        "add" | "sub" | "subrev" | "mul" => 1,
        "rcp" | "rsq" | "sqrt" | "exp" | "log" | "sin" | "cos" => 1,
        "fma" | "fmac" | "fmaak" | "fmamk" | "mad" | "mac" | "madak" | "madmk" => 2,
        "div" if types.starts_with("fmas") => 2,
        "dot2" | "dot2c" => 4,
        _ => return None,
    };
    Some((flops * halves, precision(types.rsplit('_').next()?)?))
}

/// The name holds the shape, as in `v_mfma_f32_32x32x8f16` or `v_mfma_f32_4x4x4_16b_f16`.
fn matrix_flops(name: &str) -> Option<(u32, Precision)> {
    let mut parts = name
        .split('_')
        .skip_while(|part| !(part.contains('x') && part.starts_with(|c: char| c.is_ascii_digit())));
    let mut shape = parts.next()?.splitn(3, 'x');
    let (m, n): (u32, u32) = (shape.next()?.parse().ok()?, shape.next()?.parse().ok()?);
    let rest = shape.next()?;
    let (k, joined) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(rest.len()),
    );
    let k: u32 = k.parse().ok()?;
    let precision = parts.clone().chain([joined]).find_map(precision)?;
    let stated = parts.find_map(|part| part.strip_suffix('b')?.parse().ok());
    // The older names leave out the blocks, which fill up the lanes' share of a factor.
    let per_lane = match precision {
        Precision::Bf16 if !name.ends_with("_1k") => 2,
        Precision::F16 | Precision::Bf16 => 4,
        _ => 1,
    };
    let blocks = match stated {
        Some(blocks) => blocks,
        None if joined.is_empty() => 1,
        None => (64 * per_lane / (m * k).max(1)).max(1),
    };
    Some((2 * m * n * k * blocks, precision))
}
