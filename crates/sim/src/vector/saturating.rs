//! The forms of integer instructions whose clamp bit is set. Names come without their `v_`.

use super::function::{Function, plain};
use super::integer::{distance, dot, i24, masked_distance, packed_distances, u24};

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "add_u32" => plain(u32::saturating_add),
        "sub_u32" => plain(u32::saturating_sub),
        "subrev_u32" => plain(|a: u32, b: u32| b.saturating_sub(a)),
        "add_i32" => plain(i32::saturating_add),
        "sub_i32" => plain(i32::saturating_sub),
        "add_co_u32" => plain(|a: u32, b: u32| carried(wide(a) + wide(b))),
        "sub_co_u32" => plain(|a: u32, b: u32| carried(wide(a) - wide(b))),
        "subrev_co_u32" => plain(|a: u32, b: u32| carried(wide(b) - wide(a))),
        "addc_co_u32" => plain(|a: u32, b: u32, c: bool| carried(wide(a) + wide(b) + wide(c))),
        "subb_co_u32" => plain(|a: u32, b: u32, c: bool| carried(wide(a) - wide(b) - wide(c))),
        "subbrev_co_u32" => plain(|a: u32, b: u32, c: bool| carried(wide(b) - wide(a) - wide(c))),
        "add_u16" => plain(u16::saturating_add),
        "sub_u16" => plain(u16::saturating_sub),
        "subrev_u16" => plain(|a: u16, b: u16| b.saturating_sub(a)),
        "add_i16" => plain(i16::saturating_add),
        "sub_i16" => plain(i16::saturating_sub),

        "mul_u32_u24" => plain(|a: u32, b: u32| u24(a).saturating_mul(u24(b))),
        "mul_i32_i24" => plain(|a: i32, b: i32| i24(a).saturating_mul(i24(b))),
        "mad_u32_u24" => plain(|a: u32, b: u32, c: u32| unsigned(mad(u24(a), u24(b), c))),
        "mad_i32_i24" => plain(|a: i32, b: i32, c: i32| signed(mad(i24(a), i24(b), c))),
        "mad_u32_u16" => plain(|a: u16, b: u16, c: u32| unsigned(mad(a, b, c))),
        "mad_i32_i16" => plain(|a: i16, b: i16, c: i32| signed(mad(a, b, c))),
        "mad_u16" | "mad_legacy_u16" => {
            plain(|a: u16, b: u16, c: u16| a.saturating_mul(b).saturating_add(c))
        }
        "mad_i16" | "mad_legacy_i16" => {
            plain(|a: i16, b: i16, c: i16| mad(a, b, c).clamp(-0x8000, 0x7fff) as i16)
        }
        "mad_u64_u32" => plain(|a: u32, b: u32, c: u64| {
            let product = u64::from(a) * u64::from(b);
            (product.saturating_add(c), product.overflowing_add(c).1)
        }),
        "mad_i64_i32" => plain(|a: i32, b: i32, c: i64| {
            let sum = (wide(a) * wide(b)).saturating_add(c);
            (sum, sum < 0)
        }),

        "dot2_i32_i16" => plain(|a: u32, b: u32, c: i32| signed(dot::<16, true>(a, b) + wide(c))),
        "dot4_i32_i8" => plain(|a: u32, b: u32, c: i32| signed(dot::<8, true>(a, b) + wide(c))),
        "dot8_i32_i4" => plain(|a: u32, b: u32, c: i32| signed(dot::<4, true>(a, b) + wide(c))),
        "dot2_u32_u16" => {
            plain(|a: u32, b: u32, c: u32| unsigned(dot::<16, false>(a, b) + wide(c)))
        }
        "dot4_u32_u8" => plain(|a: u32, b: u32, c: u32| unsigned(dot::<8, false>(a, b) + wide(c))),
        "dot8_u32_u4" => plain(|a: u32, b: u32, c: u32| unsigned(dot::<4, false>(a, b) + wide(c))),

        "sad_u8" => plain(|a: u32, b: u32, c: u32| distance::<8>(a, b).saturating_add(c)),
        "sad_hi_u8" => {
            plain(|a: u32, b: u32, c: u32| (distance::<8>(a, b) << 16).saturating_add(c))
        }
        "sad_u16" => plain(|a: u32, b: u32, c: u32| distance::<16>(a, b).saturating_add(c)),
        "sad_u32" => plain(|a: u32, b: u32, c: u32| a.abs_diff(b).saturating_add(c)),
        "msad_u8" => plain(|a: u32, b: u32, c: u32| masked_distance(a, b).saturating_add(c)),
        "qsad_pk_u16_u8" => packed_distances(false, u16::saturating_add),
        "mqsad_pk_u16_u8" => packed_distances(true, u16::saturating_add),
        _ => return None,
    })
}

fn wide(value: impl Into<i64>) -> i64 {
    value.into()
}

fn mad<T: Into<i64>>(a: T, b: T, c: impl Into<i64>) -> i64 {
    wide(a) * wide(b) + wide(c)
}

fn signed(value: i64) -> i32 {
    value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

fn unsigned(value: i64) -> u32 {
    value.clamp(0, u32::MAX.into()) as u32
}

fn carried(value: i64) -> (u32, bool) {
    (unsigned(value), u32::try_from(value).is_err())
}
