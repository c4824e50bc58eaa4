//! What each atomic operation makes of the value in memory.

use half::{bf16, f16};

use crate::vector::{float_max, float_min};

/// Takes the old value and up to two operands. Narrow ones arrive zero-extended.
pub type Combine = fn(u64, u64, u64) -> u64;

/// `operation` and `holds` are parts of an LDS mnemonic, such as `min` and `i32`.
pub fn combine(operation: &str, holds: &str) -> Option<Combine> {
    Some(match (operation, holds) {
        ("add", "f32") => |old, a, _| in_single(old, a, |old, a| old + a),
        ("min", "f32") => |old, a, _| in_single(old, a, float_min),
        ("max", "f32") => |old, a, _| in_single(old, a, float_max),
        ("add", "f64") => |old, a, _| in_double(old, a, |old, a| old + a),
        ("min", "f64") => |old, a, _| in_double(old, a, float_min),
        ("max", "f64") => |old, a, _| in_double(old, a, float_max),
        ("pk_add", "f16") => |old, a, _| {
            in_halves(old, a, |old, a| {
                (f16::from_bits(old) + f16::from_bits(a)).to_bits()
            })
        },
        ("pk_add", "bf16") => |old, a, _| {
            in_halves(old, a, |old, a| {
                (bf16::from_bits(old) + bf16::from_bits(a)).to_bits()
            })
        },
        ("cmpst", "f32") => |old, expected, new| {
            let equal = f32::from_bits(old as u32) == f32::from_bits(expected as u32);
            if equal { new } else { old }
        },
        ("cmpst", "f64") => |old, expected, new| {
            let equal = f64::from_bits(old) == f64::from_bits(expected);
            if equal { new } else { old }
        },
        (_, "f32" | "f64") => return None,
        ("min", "i32") => |old, a, _| (old as i32).min(a as i32) as u64,
        ("max", "i32") => |old, a, _| (old as i32).max(a as i32) as u64,
        ("min", "i64") => |old, a, _| (old as i64).min(a as i64) as u64,
        ("max", "i64") => |old, a, _| (old as i64).max(a as i64) as u64,
        ("min", _) => |old, a, _| old.min(a),
        ("max", _) => |old, a, _| old.max(a),
        ("add", _) => |old, a, _| old.wrapping_add(a),
        ("sub", _) => |old, a, _| old.wrapping_sub(a),
        ("rsub", _) => |old, a, _| a.wrapping_sub(old),
        ("inc", _) => |old, limit, _| if old >= limit { 0 } else { old + 1 },
        ("dec", _) => |old, limit, _| {
            if old == 0 || old > limit {
                limit
            } else {
                old - 1
            }
        },
        ("wrap", _) => |old, down, up| old.checked_sub(down).unwrap_or(old + up),
        // The top bit of each dword says whether its other bits are stored.
        ("condxchg32", _) => |old, new, _| {
            let stored = (new >> 31 & 0x1_0000_0001) * 0xffff_ffff;
            old & !stored | new & stored & 0x7fff_ffff_7fff_ffff
        },
        ("and", _) => |old, a, _| old & a,
        ("or", _) => |old, a, _| old | a,
        ("xor", _) => |old, a, _| old ^ a,
        ("mskor", _) => |old, mask, bits| old & !mask | bits,
        ("swap" | "wrxchg", _) => |_, new, _| new,
        ("cmpswap", _) => |old, new, expected| if old == expected { new } else { old },
        ("cmpst", _) => |old, expected, new| if old == expected { new } else { old },
        _ => return None,
    })
}

fn in_single(old: u64, a: u64, combine: fn(f32, f32) -> f32) -> u64 {
    combine(f32::from_bits(old as u32), f32::from_bits(a as u32))
        .to_bits()
        .into()
}

fn in_double(old: u64, a: u64, combine: fn(f64, f64) -> f64) -> u64 {
    combine(f64::from_bits(old), f64::from_bits(a)).to_bits()
}

fn in_halves(old: u64, a: u64, combine: fn(u16, u16) -> u16) -> u64 {
    let half = |shift: u32| u64::from(combine((old >> shift) as u16, (a >> shift) as u16)) << shift;
    half(0) | half(16)
}
