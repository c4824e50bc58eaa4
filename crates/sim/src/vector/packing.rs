//! Vector instructions that turn floating-point numbers into parts of a dword, or back.

use wavetap_isa::Target;

use super::function::{Function, fast, plain};
use crate::lanes::join;
use crate::number::Format;

/// Names come without their `v_`.
pub fn function(name: &str, target: Target) -> Option<Function> {
    let small = || Format::named(name.rsplit_once('_')?.1, target);
    Some(match name {
        "cvt_f32_fp8" | "cvt_f32_bf8" => {
            let format = small()?;
            plain(move |a: u32| format.decode(a))
        }
        "cvt_pk_f32_fp8" | "cvt_pk_f32_bf8" => {
            let format = small()?;
            plain(move |a: u32| join(format.decode(a).to_bits(), format.decode(a >> 8).to_bits()))
        }
        "cvt_f32_bf16" => fast(|a: u16| Format::BRAIN.decode(a.into())),
        "cvt_pk_bf16_f32" => fast(|a: f32, b: f32| pack(brain(a), brain(b))),
        "dot2_f32_f16" | "dot2c_f32_f16" => {
            fast(|a: u32, b: u32, sum: f32| dot(Format::HALF, a, b, sum))
        }
        "dot2_f32_bf16" | "dot2c_f32_bf16" => {
            fast(|a: u32, b: u32, sum: f32| dot(Format::BRAIN, a, b, sum))
        }

        "cvt_norm_i16_f16" => plain(signed_fraction).taking_halves(),
        "cvt_norm_u16_f16" => plain(unsigned_fraction).taking_halves(),
        "cvt_pknorm_i16_f32" => {
            plain(|a: f32, b: f32| pack(signed_fraction(a), signed_fraction(b)))
        }
        "cvt_pknorm_u16_f32" => {
            plain(|a: f32, b: f32| pack(unsigned_fraction(a), unsigned_fraction(b)))
        }
        "cvt_pknorm_i16_f16" => function("cvt_pknorm_i16_f32", target)?.taking_halves(),
        "cvt_pknorm_u16_f16" => function("cvt_pknorm_u16_f32", target)?.taking_halves(),
        "cvt_pk_u8_f32" | "cvt_pkaccum_u8_f32" => plain(|a: f32, byte: u32, old: u32| {
            let shift = 8 * (byte & 3);
            old & !(0xff << shift) | u32::from(a.round_ties_even() as u8) << shift
        }),
        _ => return None,
    })
}

#[inline(always)]
fn pack(low: u16, high: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

/// Rounds to the nearest `bf16`.
#[inline(always)]
fn brain(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    let quiet = bits | 1 << 22;
    ((if value.is_nan() { quiet } else { rounded }) >> 16) as u16
}

#[inline(always)]
fn dot(format: Format, a: u32, b: u32, sum: f32) -> f32 {
    let low = f64::from(format.decode(a)) * f64::from(format.decode(b));
    let high = f64::from(format.decode(a >> 16)) * f64::from(format.decode(b >> 16));
    (low + high + f64::from(sum)) as f32
}

fn signed_fraction(value: f32) -> u16 {
    (f64::from(value).clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16 as u16
}

fn unsigned_fraction(value: f32) -> u16 {
    (f64::from(value) * 65535.0).round_ties_even() as u16
}
