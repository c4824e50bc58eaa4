//! Vector instructions on floating-point numbers, and comparisons. Names come without their `v_`.
//!
//! The approximate instructions (`rcp`, `exp`, `sin` and so on) give the host's nearly exact
//! result, so their last bit can differ from hardware's.

use std::f64::consts::TAU;

use half::f16;

use super::divide;
use super::function::{Function, Value, fast, plain};
use super::real::{self, Real, flush};
use crate::scalar::accepted_outcomes;

pub fn function(name: &str) -> Option<Function> {
    if let Some(rest) = name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_")) {
        return comparison(rest);
    }
    mixed(name).or_else(|| match name.rsplit_once('_')? {
        (operation, "f16") => Some(half(operation)?.taking_halves().giving_half()),
        (operation, "f32") => single(operation),
        (operation, "f64") => common::<f64>(operation),
        _ => None,
    })
}

fn common<T: Real>(operation: &str) -> Option<Function> {
    Some(match operation {
        "add" => fast(|a: T, b: T| a + b),
        "mul" => fast(|a: T, b: T| a * b),
        "fma" | "fmac" | "fmaak" | "fmamk" => fast(T::fma),
        "min" => fast(real::min::<T>),
        "max" => fast(real::max::<T>),
        "floor" => fast(T::floor),
        "ceil" => fast(T::ceil),
        "trunc" => fast(T::trunc),
        "rndne" => fast(T::round_ties_even),
        "fract" => fast(|a: T| real::fraction(a, T::ONE.next_down())),
        "ldexp" => fast(real::ldexp::<T>),
        "frexp_mant" => plain(|a: T| real::frexp(a).0),
        "frexp_exp_i32" => plain(|a: T| real::frexp(a).1),
        "rcp" | "rcp_iflag" => fast(|a: T| approximate(a, |a| T::ONE / a)),
        "sqrt" => fast(|a: T| approximate(a, T::sqrt)),
        "rsq" => plain(|a: T| approximate(a, |a| T::narrow(1.0 / a.into().sqrt()))),
        "div_scale" => fast(divide::scale::<T>),
        "div_fmas" => fast(divide::fmas::<T>),
        "div_fixup" | "div_fixup_legacy" => fast(divide::fixup::<T>),
        _ => return None,
    })
}

/// In single precision these instructions know no denormals, whatever the mode.
#[inline(always)]
fn approximate<T: Real>(value: T, compute: impl Fn(T) -> T) -> T {
    if size_of::<T>() == 4 {
        flush(compute(flush(value)))
    } else {
        compute(value)
    }
}

fn single(operation: &str) -> Option<Function> {
    let radians = |turns: f32| f64::from(turns - turns.round_ties_even()) * TAU;
    Some(match operation {
        "sub" => fast(|a: f32, b: f32| a - b),
        "subrev" => fast(|a: f32, b: f32| b - a),
        "mad" | "mac" | "madak" | "madmk" => {
            plain(|a: f32, b: f32, c: f32| flush(flush(flush(a) * flush(b)) + flush(c)))
        }
        "mul_legacy" => plain(|a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b }),
        "mad_legacy" => plain(|a: f32, b: f32, c: f32| {
            let (a, b) = (flush(a), flush(b));
            flush(
                if a == 0.0 || b == 0.0 {
                    0.0
                } else {
                    flush(a * b)
                } + flush(c),
            )
        }),
        "minimum3" => plain(|a: f32, b: f32, c: f32| unless_nan(real::min, [a, b, c])),
        "maximum3" => plain(|a: f32, b: f32, c: f32| unless_nan(real::max, [a, b, c])),
        "cubeid" => plain(|x: f32, y: f32, z: f32| cube_face(x, y, z)[0]),
        "cubesc" => plain(|x: f32, y: f32, z: f32| cube_face(x, y, z)[1]),
        "cubetc" => plain(|x: f32, y: f32, z: f32| cube_face(x, y, z)[2]),
        "cubema" => plain(|x: f32, y: f32, z: f32| 2.0 * cube_face(x, y, z)[3]),
        "min3" => plain(|a: f32, b: f32, c: f32| real::min(real::min(a, b), c)),
        "max3" => plain(|a: f32, b: f32, c: f32| real::max(real::max(a, b), c)),
        "med3" => plain(real::median::<f32>),
        "exp" | "exp_legacy" => plain(|a: f32| approximate(a, f32::exp2)),
        "log" | "log_legacy" => plain(|a: f32| approximate(a, f32::log2)),
        "sin" => plain(move |turns: f32| radians(turns).sin() as f32),
        "cos" => plain(move |turns: f32| radians(turns).cos() as f32),
        _ => return common::<f32>(operation),
    })
}

/// Any NaN wins, as in IEEE 754's `minimum` and `maximum`.
fn unless_nan(choose: fn(f32, f32) -> f32, [a, b, c]: [f32; 3]) -> f32 {
    match a.is_nan() || b.is_nan() || c.is_nan() {
        true => a + b + c,
        false => choose(choose(a, b), c),
    }
}

/// The face of a cube that a direction points at, the two coordinates on it, and the one across it.
fn cube_face(x: f32, y: f32, z: f32) -> [f32; 4] {
    if z.abs() >= x.abs() && z.abs() >= y.abs() {
        if z < 0.0 {
            [5.0, -x, -y, z]
        } else {
            [4.0, x, -y, z]
        }
    } else if y.abs() >= x.abs() {
        if y < 0.0 {
            [3.0, x, -z, y]
        } else {
            [2.0, x, z, y]
        }
    } else if x < 0.0 {
        [1.0, z, -y, x]
    } else {
        [0.0, -z, -y, x]
    }
}

/// Single precision is wide enough that a second rounding changes nothing, except in these.
fn half(operation: &str) -> Option<Function> {
    Some(match operation {
        "fma" | "fma_legacy" | "fmac" => {
            plain(|a: f32, b: f32, c: f32| real::round_to_odd(f64::from(a * b) + f64::from(c)))
        }
        "mad" | "mad_legacy" | "mac" | "madak" | "madmk" => {
            plain(|a: f32, b: f32, c: f32| f16::from_f32(a * b).to_f32() + c)
        }
        "fract" => plain(|a: f32| real::fraction(a, 2047.0 / 2048.0)),
        "ldexp" => plain(|a: f32, power: i16| real::ldexp(a, power.into())),
        "frexp_exp_i16" => plain(|a: f32| real::frexp(a).1 as i16),
        _ => return single(operation),
    })
}

/// Conversions, and other instructions whose operands differ in type.
fn mixed(name: &str) -> Option<Function> {
    let pack = |low: f16, high: f16| u32::from(high.to_bits()) << 16 | u32::from(low.to_bits());
    if let Some(byte) = name.strip_prefix("cvt_f32_ubyte") {
        let shift = 8 * byte.parse::<u32>().ok()?;
        return Some(plain(move |a: u32| (a >> shift & 0xff) as f32));
    }
    Some(match name {
        "cvt_f32_i32" => fast(|a: i32| a as f32),
        "cvt_f32_u32" => fast(|a: u32| a as f32),
        "cvt_f64_i32" => fast(|a: i32| f64::from(a)),
        "cvt_f64_u32" => fast(|a: u32| f64::from(a)),
        "cvt_f64_f32" => fast(|a: f32| f64::from(a)),
        "cvt_f32_f64" => fast(|a: f64| a as f32),
        "cvt_i32_f32" => plain(|a: f32| a as i32),
        "cvt_u32_f32" => plain(|a: f32| a as u32),
        "cvt_i32_f64" => plain(|a: f64| a as i32),
        "cvt_u32_f64" => plain(|a: f64| a as u32),
        "cvt_flr_i32_f32" => plain(|a: f32| a.floor() as i32),
        "cvt_rpi_i32_f32" => plain(|a: f32| (a + 0.5).floor() as i32),
        "cvt_off_f32_i4" => plain(|a: i32| (a << 28 >> 28) as f32 / 16.0),
        "cvt_f32_f16" => plain(|a: f32| a).taking_halves(),
        "cvt_f16_f32" => plain(|a: f32| a).giving_half(),
        "cvt_f16_u16" => plain(|a: u16| f32::from(a)).giving_half(),
        "cvt_f16_i16" => plain(|a: i16| f32::from(a)).giving_half(),
        "cvt_u16_f16" => plain(|a: f32| a as u16).taking_halves(),
        "cvt_i16_f16" => plain(|a: f32| a as i16).taking_halves(),
        "cvt_pkrtz_f16_f32" => plain(move |a: f32, b: f32| pack(toward_zero(a), toward_zero(b))),
        "pack_b32_f16" => {
            plain(move |a: f32, b: f32| pack(f16::from_f32(a), f16::from_f32(b))).taking_halves()
        }
        "trig_preop_f64" => plain(divide::trig_preop),
        _ => return None,
    })
}

fn toward_zero(value: f32) -> f16 {
    let nearest = f16::from_f32(value);
    f16::from_bits(nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs()))
}

/// `name` is a predicate and a type, such as `nlt_f32`.
fn comparison(name: &str) -> Option<Function> {
    fn classify<T: Real>(min_normal: T) -> Function {
        fast(move |a: T, classes: u32| classes >> real::class(a, min_normal) & 1 != 0)
    }
    fn compare<T: Value + PartialOrd>(accepted: u8) -> Function {
        let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| accepted & bit != 0);
        fast(move |a: T, b: T| {
            let (is_less, is_equal, is_greater) = (a < b, a == b, a > b);
            less & is_less
                | equal & is_equal
                | greater & is_greater
                | unordered & !(is_less | is_equal | is_greater)
        })
    }
    let (predicate, holds) = name.split_once('_')?;
    let accepted = accepted_outcomes(predicate);
    Some(match (predicate, holds) {
        ("class", "f16") => classify(f16::MIN_POSITIVE.to_f32()).taking_halves(),
        ("class", "f32") => classify(f32::MIN_POSITIVE),
        ("class", "f64") => classify(f64::MIN_POSITIVE),
        (_, "f16") => compare::<f32>(accepted?).taking_halves(),
        (_, "f32") => compare::<f32>(accepted?),
        (_, "f64") => compare::<f64>(accepted?),
        (_, "i16") => compare::<i16>(accepted?),
        (_, "u16") => compare::<u16>(accepted?),
        (_, "i32") => compare::<i32>(accepted?),
        (_, "u32") => compare::<u32>(accepted?),
        (_, "i64") => compare::<i64>(accepted?),
        (_, "u64") => compare::<u64>(accepted?),
        _ => return None,
    })
}
