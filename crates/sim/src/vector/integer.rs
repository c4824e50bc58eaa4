//! Vector instructions on integers and bits. Names come without their `v_`.

use super::function::{Function, Lane, Outcome, Value, fast, plain};
use crate::lanes::join;

pub fn function(name: &str) -> Option<Function> {
    bits(name)
        .or_else(|| arithmetic(name))
        .or_else(|| short(name))
        .or_else(|| elements(name))
}

/// `v_bitop3`, for 16 bits if `short`. Bit `4a + 2b + c` of the table is the result for those bits.
pub fn truth_table(table: u8, short: bool) -> Function {
    let rows: [u32; 8] = std::array::from_fn(|row| u32::from(table >> row & 1).wrapping_neg());
    match short {
        true => {
            plain(move |a: u16, b: u16, c: u16| look_up(rows, a.into(), b.into(), c.into()) as u16)
        }
        false => fast(move |a: u32, b: u32, c: u32| look_up(rows, a, b, c)),
    }
}

#[inline(always)]
fn look_up(rows: [u32; 8], a: u32, b: u32, c: u32) -> u32 {
    let pick = |mask: u32, clear: u32, set: u32| mask & set | !mask & clear;
    let by_c = |first: usize| pick(c, rows[first], rows[first + 1]);
    pick(a, pick(b, by_c(0), by_c(2)), pick(b, by_c(4), by_c(6)))
}

/// One step of the shift register behind `v_prng_b32`.
pub fn next_random(state: u32) -> u32 {
    state << 1 ^ ((state >> 31) * 197)
}

fn bits(name: &str) -> Option<Function> {
    Some(match name {
        "mov_b32" | "accvgpr_mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" => {
            fast(|a: u32| a)
        }
        "mov_b64" => fast(|a: u64| a),
        "cndmask_b32" => fast(|a: u32, b: u32, second: bool| if second { b } else { a }),
        "not_b32" => fast(|a: u32| !a),
        "and_b32" => fast(|a: u32, b: u32| a & b),
        "or_b32" => fast(|a: u32, b: u32| a | b),
        "xor_b32" => fast(|a: u32, b: u32| a ^ b),
        "xnor_b32" => plain(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => fast(|a: u32, b: u32, c: u32| a | b | c),
        "and_or_b32" => fast(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => fast(|mask: u32, a: u32, b: u32| mask & a | !mask & b),

        "lshlrev_b32" => fast(|by: u32, a: u32| a << (by & 31)),
        "lshrrev_b32" => fast(|by: u32, a: u32| a >> (by & 31)),
        "ashrrev_i32" => fast(|by: u32, a: i32| a >> (by & 31)),
        "lshlrev_b64" => fast(|by: u32, a: u64| a << (by & 63)),
        "lshrrev_b64" => fast(|by: u32, a: u64| a >> (by & 63)),
        "ashrrev_i64" => fast(|by: u32, a: i64| a >> (by & 63)),
        "lshl_or_b32" => fast(|a: u32, by: u32, b: u32| a << (by & 31) | b),
        "alignbit_b32" => {
            fast(|high: u32, low: u32, by: u32| (join(low, high) >> (by & 31)) as u32)
        }
        "alignbyte_b32" => {
            plain(|high: u32, low: u32, by: u32| (join(low, high) >> (8 * (by & 3))) as u32)
        }
        "bfm_b32" => plain(|width: u32, offset: u32| ones(width) << (offset & 31)),
        "bfe_u32" => fast(|a: u32, offset: u32, width: u32| a >> (offset & 31) & ones(width)),
        "bfe_i32" => fast(|a: i32, offset: u32, width: u32| {
            let (field, sign) = (
                (a >> (offset & 31)) as u32 & ones(width),
                1 << (width & 31) >> 1,
            );
            (field ^ sign).wrapping_sub(sign)
        }),
        "perm_b32" => plain(|high: u32, low: u32, selectors: u32| {
            u32::from_le_bytes(
                selectors
                    .to_le_bytes()
                    .map(|selector| permute(join(low, high), selector)),
            )
        }),

        "prng_b32" => plain(next_random),
        "bfrev_b32" => plain(u32::reverse_bits),
        "bcnt_u32_b32" => fast(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        "ffbh_u32" => fast(|a: u32| found(a.leading_zeros())),
        "ffbh_i32" => plain(|a: i32| found((a ^ a >> 31).leading_zeros())),
        "ffbl_b32" => plain(|a: u32| found(a.trailing_zeros())),
        "mbcnt_lo_u32_b32" => fast(|mask: u32, b: u32, Lane(lane)| {
            let below = if lane < 32 { ones(lane) } else { !0 };
            (mask & below).count_ones().wrapping_add(b)
        }),
        "mbcnt_hi_u32_b32" => fast(|mask: u32, b: u32, Lane(lane)| {
            (mask & ones(lane.saturating_sub(32)))
                .count_ones()
                .wrapping_add(b)
        }),
        _ => return None,
    })
}

fn arithmetic(name: &str) -> Option<Function> {
    Some(match name {
        "add_u32" | "add_i32" => fast(u32::wrapping_add),
        "sub_u32" | "sub_i32" => fast(u32::wrapping_sub),
        "subrev_u32" => fast(|a: u32, b: u32| b.wrapping_sub(a)),
        "add_co_u32" => fast(|a: u32, b: u32| add(a, b, false)),
        "addc_co_u32" => fast(add),
        "sub_co_u32" => fast(|a: u32, b: u32| subtract(a, b, false)),
        "subb_co_u32" => fast(subtract),
        "subrev_co_u32" => fast(|a: u32, b: u32| subtract(b, a, false)),
        "subbrev_co_u32" => fast(|a: u32, b: u32, borrow: bool| subtract(b, a, borrow)),
        "add3_u32" => fast(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => plain(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "lshl_add_u32" => fast(|a: u32, by: u32, b: u32| (a << (by & 31)).wrapping_add(b)),
        "add_lshl_u32" => fast(|a: u32, b: u32, by: u32| a.wrapping_add(b) << (by & 31)),
        "lshl_add_u64" => fast(|a: u64, by: u32, b: u64| (a << (by & 7)).wrapping_add(b)),

        "mul_lo_u32" => fast(u32::wrapping_mul),
        "mul_hi_u32" => fast(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => fast(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => fast(|a: u32, b: u32| u24(a).wrapping_mul(u24(b))),
        "mul_i32_i24" => fast(|a: i32, b: i32| i24(a).wrapping_mul(i24(b))),
        "mul_hi_u32_u24" => {
            plain(|a: u32, b: u32| ((u64::from(u24(a)) * u64::from(u24(b))) >> 32) as u32)
        }
        "mul_hi_i32_i24" => {
            plain(|a: i32, b: i32| ((i64::from(i24(a)) * i64::from(i24(b))) >> 32) as i32)
        }
        "mad_u32_u24" => fast(|a: u32, b: u32, c: u32| u24(a).wrapping_mul(u24(b)).wrapping_add(c)),
        "mad_i32_i24" => fast(|a: i32, b: i32, c: i32| i24(a).wrapping_mul(i24(b)).wrapping_add(c)),
        "mad_u32_u16" => {
            plain(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c))
        }
        "mad_i32_i16" => {
            plain(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c))
        }
        "mad_u64_u32" => fast(|a: u32, b: u32, c: u64| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (sum, sum < c)
        }),
        "mad_i64_i32" => fast(|a: i32, b: i32, c: i64| {
            let product = i64::from(a) * i64::from(b);
            let sum = product.wrapping_add(c);
            // The flag is bit 64 of the exact sum.
            (sum, (product & c | (product | c) & !sum) < 0)
        }),

        "min_u32" => fast(u32::min),
        "max_u32" => fast(u32::max),
        "min_i32" => fast(i32::min),
        "max_i32" => fast(i32::max),
        _ => {
            return match name.split_once('_')? {
                (operation, "u32") => of_three::<u32>(operation),
                (operation, "i32") => of_three::<i32>(operation),
                (operation, "u16") => of_three::<u16>(operation),
                (operation, "i16") => of_three::<i16>(operation),
                _ => None,
            };
        }
    })
}

fn of_three<T: Ord + Value + Outcome>(operation: &str) -> Option<Function> {
    Some(match operation {
        "min3" => plain(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => plain(|a: T, b: T, c: T| a.max(b).max(c)),
        "med3" => plain(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        _ => return None,
    })
}

fn short(name: &str) -> Option<Function> {
    Some(match name {
        "add_u16" | "add_i16" => plain(u16::wrapping_add),
        "sub_u16" | "sub_i16" => plain(u16::wrapping_sub),
        "subrev_u16" => plain(|a: u16, b: u16| b.wrapping_sub(a)),
        "mul_lo_u16" => plain(u16::wrapping_mul),
        "mad_u16" | "mad_i16" | "mad_legacy_u16" | "mad_legacy_i16" => {
            plain(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c))
        }
        "lshlrev_b16" => plain(|by: u16, a: u16| a << (by & 15)),
        "lshrrev_b16" => plain(|by: u16, a: u16| a >> (by & 15)),
        "ashrrev_i16" => plain(|by: u16, a: i16| a >> (by & 15)),
        "min_u16" => plain(u16::min),
        "max_u16" => plain(u16::max),
        "min_i16" => plain(i16::min),
        "max_i16" => plain(i16::max),
        _ => return None,
    })
}

/// Instructions that treat a dword as several small numbers.
fn elements(name: &str) -> Option<Function> {
    let pack = |low: u16, high: u16| u32::from(high) << 16 | u32::from(low);
    let short = |value: i32| value.clamp(i16::MIN.into(), i16::MAX.into()) as u16;
    let byte = |value: i16| value.clamp(0, 255) as u16;
    Some(match name {
        "dot2_i32_i16" | "dot2c_i32_i16" => plain(wrapping_dot::<16, true>),
        "dot4_i32_i8" | "dot4c_i32_i8" => fast(wrapping_dot::<8, true>),
        "dot8_i32_i4" | "dot8c_i32_i4" => plain(wrapping_dot::<4, true>),
        "dot2_u32_u16" => plain(wrapping_dot::<16, false>),
        "dot4_u32_u8" => plain(wrapping_dot::<8, false>),
        "dot8_u32_u4" => plain(wrapping_dot::<4, false>),
        "sad_u8" => plain(|a: u32, b: u32, c: u32| distance::<8>(a, b).wrapping_add(c)),
        "sad_hi_u8" => plain(|a: u32, b: u32, c: u32| (distance::<8>(a, b) << 16).wrapping_add(c)),
        "sad_u16" => plain(|a: u32, b: u32, c: u32| distance::<16>(a, b).wrapping_add(c)),
        "sad_u32" => plain(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "msad_u8" => plain(|a: u32, b: u32, c: u32| masked_distance(a, b).wrapping_add(c)),
        "qsad_pk_u16_u8" => packed_distances(false, u16::wrapping_add),
        "mqsad_pk_u16_u8" => packed_distances(true, u16::wrapping_add),
        "lerp_u8" => plain(|a: u32, b: u32, round_up: u32| {
            let [a, b, up] = [a, b, round_up].map(|dword| dword.to_le_bytes().map(u16::from));
            u32::from_le_bytes([0, 1, 2, 3].map(|i| ((a[i] + b[i] + (up[i] & 1)) / 2) as u8))
        }),
        "ashr_pk_i8_i32" => plain(|a: i32, b: i32, by: u32| {
            u16::from_le_bytes([a, b].map(|value| (value >> (by & 31)).clamp(-128, 127) as u8))
        }),
        "ashr_pk_u8_i32" => plain(|a: i32, b: i32, by: u32| {
            u16::from_le_bytes([a, b].map(|value| (value >> (by & 31)).clamp(0, 255) as u8))
        }),
        "cvt_pk_u16_u32" => {
            plain(move |a: u32, b: u32| pack(a.min(0xffff) as u16, b.min(0xffff) as u16))
        }
        "cvt_pk_i16_i32" => plain(move |a: i32, b: i32| pack(short(a), short(b))),
        "sat_pk_u8_i16" => plain(move |a: i32| byte((a >> 16) as i16) << 8 | byte(a as i16)),
        _ => return None,
    })
}

#[inline(always)]
fn ones(count: u32) -> u32 {
    (1 << (count & 31)) - 1
}

#[inline(always)]
fn found(position: u32) -> u32 {
    if position == 32 { !0 } else { position }
}

#[inline(always)]
pub fn u24(value: u32) -> u32 {
    value & 0xff_ffff
}

#[inline(always)]
pub fn i24(value: i32) -> i32 {
    value << 8 >> 8
}

#[inline(always)]
fn add(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = a.wrapping_add(b).wrapping_add(carry.into());
    (sum, (sum < a) | carry & (sum == a))
}

#[inline(always)]
fn subtract(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    (
        a.wrapping_sub(b).wrapping_sub(borrow.into()),
        (a < b) | borrow & (a == b),
    )
}

fn permute(bytes: u64, selector: u8) -> u8 {
    match selector {
        0..8 => (bytes >> (8 * selector)) as u8,
        // The sign of one of the four halves.
        8..12 => ((bytes >> (16 * (selector - 8))) as i16 >> 15) as u8,
        12 => 0,
        _ => 0xff,
    }
}

#[inline(always)]
fn element<const BITS: u32, const SIGNED: bool>(value: u32, index: u32) -> i64 {
    let top = value << (32 - BITS * (index + 1));
    if SIGNED {
        (top as i32 >> (32 - BITS)).into()
    } else {
        (top >> (32 - BITS)).into()
    }
}

#[inline(always)]
pub fn dot<const BITS: u32, const SIGNED: bool>(a: u32, b: u32) -> i64 {
    (0..32 / BITS)
        .map(|index| element::<BITS, SIGNED>(a, index) * element::<BITS, SIGNED>(b, index))
        .sum()
}

#[inline(always)]
fn wrapping_dot<const BITS: u32, const SIGNED: bool>(a: u32, b: u32, sum: u32) -> u32 {
    sum.wrapping_add(dot::<BITS, SIGNED>(a, b) as u32)
}

pub fn distance<const BITS: u32>(a: u32, b: u32) -> u32 {
    let each =
        |index| element::<BITS, false>(a, index).abs_diff(element::<BITS, false>(b, index)) as u32;
    (0..32 / BITS).map(each).sum()
}

/// Leaves out the bytes that are zero in `reference`.
pub fn masked_distance(bytes: u32, reference: u32) -> u32 {
    let mask = reference
        .to_le_bytes()
        .map(|byte| if byte == 0 { 0 } else { 0xff });
    distance::<8>(bytes & u32::from_le_bytes(mask), reference)
}

/// The distance between `reference` and the four bytes from `start` on.
pub fn sliding_distance(bytes: u64, reference: u32, start: usize, masked: bool) -> u32 {
    let window = (bytes >> (8 * start)) as u32;
    match masked {
        true => masked_distance(window, reference),
        false => distance::<8>(window, reference),
    }
}

/// Adds the distances at four starts to four sums of 16 bits.
pub fn packed_distances(masked: bool, add: fn(u16, u16) -> u16) -> Function {
    plain(move |bytes: u64, reference: u32, sums: u64| {
        let sum = |start: usize| {
            let distance = sliding_distance(bytes, reference, start, masked) as u16;
            u64::from(add((sums >> (16 * start)) as u16, distance)) << (16 * start)
        };
        (0..4).map(sum).sum::<u64>()
    })
}
