//! What the MODE register does to floating-point arithmetic: denormals, rounding and overflow.
//!
//! The host rounds to nearest. In any other mode an instruction's function gives way to one that
//! works out the exact result and rounds it in software.

use super::divide;
use super::function::{Function, plain};
use super::real::{self, Real};
use crate::lanes::{Lanes, join, split};
use crate::number::{Exact, Format, Rounding};
use crate::wave::{Type, mode};

const LEAST_NORMAL_HALF: f32 = half::f16::MIN_POSITIVE.to_f32_const();

/// The bits in which MODE differs from [`mode::USUAL`], among those that bear on an instruction.
#[derive(Clone, Copy)]
pub struct Unusual(pub u32);

/// Half and double precision share their fields, which lie two bits above single precision's.
#[inline(always)]
fn field(single: u32, holds: Type) -> u32 {
    match holds {
        Type::Single => single,
        Type::Half | Type::Double => single << 2,
        _ => 0,
    }
}

/// The bits of MODE that can change a function's result.
pub fn bearing_on(function: &Function, clamps: bool) -> u32 {
    if function.name.contains("_class_") {
        return 0;
    }
    let inputs = function.parameters.iter();
    let inputs = inputs.fold(0, |bits, holds| {
        bits | field(mode::KEEP_SINGLE_INPUTS, *holds)
    });
    let result = function.value.unwrap_or(Type::Mask);
    inputs
        | field(mode::KEEP_SINGLE_RESULTS | mode::SINGLE_ROUNDING, result)
        | if result == Type::Half {
            mode::SATURATE_HALVES
        } else {
            0
        }
        | if clamps { mode::CLAMP_NAN } else { 0 }
}

impl Unusual {
    pub const NONE: Unusual = Unusual(0);

    #[inline(always)]
    pub fn flushes_input(self, holds: Type) -> bool {
        self.0 & field(mode::KEEP_SINGLE_INPUTS, holds) != 0
    }

    #[inline(always)]
    pub fn flushes_result(self, holds: Type) -> bool {
        self.0 & field(mode::KEEP_SINGLE_RESULTS, holds) != 0
    }

    #[inline(always)]
    pub fn has(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    /// What the function of this name becomes, if the rounding mode changes it.
    #[inline(never)]
    pub fn directed(self, name: &str) -> Option<Function> {
        // At most one of the two fields bears on an instruction.
        let rounding = match (self.0 | self.0 >> 2) & mode::SINGLE_ROUNDING {
            0 => return None,
            1 => Rounding::Up,
            2 => Rounding::Down,
            _ => Rounding::TowardZero,
        };
        let to = |format| Rounder {
            format,
            rounding,
            saturate: self.has(mode::SATURATE_HALVES),
        };
        let (half, single) = (to(Format::HALF), to(Format::SINGLE));
        Some(match name.rsplit_once('_')? {
            ("cvt_f32", "f64") => plain(move |a: f64| single.scale::<f64>(a, 0) as f32),
            ("cvt_f32", "i32") => plain(move |a: i32| single.scale::<f64>(a.into(), 0) as f32),
            ("cvt_f32", "u32") => plain(move |a: u32| single.scale::<f64>(a.into(), 0) as f32),
            ("cvt_f16", "f32") => plain(move |a: f32| half.scale(a, 0)),
            ("cvt_f16", "i16") => plain(move |a: i16| half.scale(f32::from(a), 0)),
            ("cvt_f16", "u16") => plain(move |a: u16| half.scale(f32::from(a), 0)),
            ("ldexp", "f16") => plain(move |a: f32, power: i16| half.scale(a, power.into())),
            (operation, "f16") => half.arithmetic::<f32>(operation)?,
            (operation, "f32") => single.arithmetic::<f32>(operation)?,
            (operation, "f64") => to(Format::DOUBLE).arithmetic::<f64>(operation)?,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
struct Rounder {
    format: Format,
    rounding: Rounding,
    saturate: bool,
}

impl Rounder {
    fn arithmetic<T: Real>(self, operation: &str) -> Option<Function> {
        let add = move |a: T, b: T| self.fused(a, T::ONE, b, 0);
        let multiply = move |a: T, b: T| self.fused(a, b, zero_of_product(a, b), 0);
        let flush = move |a: T| match self.format {
            Format::SINGLE => real::flush(a),
            _ => a,
        };
        Some(match operation {
            "add" => plain(add),
            "sub" => plain(move |a: T, b: T| add(a, -b)),
            "subrev" => plain(move |a: T, b: T| add(b, -a)),
            "mul" => plain(multiply),
            "mul_legacy" => plain(move |a: T, b: T| match a == T::ZERO || b == T::ZERO {
                true => T::ZERO,
                false => multiply(a, b),
            }),
            "fma" | "fma_legacy" | "fmac" | "fmaak" | "fmamk" => {
                plain(move |a: T, b: T, c: T| self.fused(a, b, c, 0))
            }
            "mad" | "mac" | "madak" | "madmk" => plain(move |a: T, b: T, c: T| {
                flush(add(flush(multiply(flush(a), flush(b))), flush(c)))
            }),
            "div_fmas" => plain(move |a: T, b: T, c: T, scaled: bool| {
                self.fused(a, b, c, if scaled { divide::unscaling(c) } else { 0 })
            }),
            "ldexp" => plain(move |a: T, power: i32| self.scale(a, power)),
            _ => return None,
        })
    }

    fn scale<T: Real>(self, value: T, power: i32) -> T {
        self.fused(value, T::ONE, zero_of_product(value, T::ONE), power)
    }

    /// `a * b + c` times 2 to the `power`, rounded once.
    fn fused<T: Real>(self, a: T, b: T, c: T, power: i32) -> T {
        let [a, b, c]: [f64; 3] = [a.into(), b.into(), c.into()];
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return T::narrow(a.mul_add(b, c));
        }
        let exact = Exact::fused(a, b, c, self.rounding).scaled(power);
        let bits = self.format.round(exact, self.rounding, self.saturate);
        T::narrow(match self.format {
            Format::DOUBLE => f64::from_bits(bits),
            narrower => narrower.decode(bits as u32).into(),
        })
    }
}

/// The addend that changes no product, whatever the rounding.
fn zero_of_product<T: Real>(a: T, b: T) -> T {
    match a.is_negative() == b.is_negative() {
        true => T::ZERO,
        false => -T::ZERO,
    }
}

/// Makes zeros of a source's denormals. Half precision has been widened by now.
#[inline(never)]
pub fn flush_source(rows: &mut [Lanes; 2], holds: Type) {
    match holds {
        Type::Half => rows[0].update(
            |bits| match f32::from_bits(bits).abs() < LEAST_NORMAL_HALF {
                true => bits & 1 << 31,
                false => bits,
            },
        ),
        _ => flush_result(rows, holds),
    }
}

/// Makes zeros of a result's denormals, once it is rounded.
#[inline(never)]
pub fn flush_result([low, high]: &mut [Lanes; 2], holds: Type) {
    match holds {
        Type::Half => low.update(|bits| {
            if bits & 0x7c00 == 0 {
                bits & 0x8000
            } else {
                bits
            }
        }),
        Type::Double => {
            for (low, high) in low.iter_mut().zip(high.iter_mut()) {
                [*low, *high] = split(real::flush(f64::from_bits(join(*low, *high))).to_bits());
            }
        }
        _ => flush_denormals(low),
    }
}

#[inline(never)]
pub fn flush_denormals(singles: &mut Lanes) {
    singles.update(|bits| {
        if bits & 0xff << 23 == 0 {
            bits & 1 << 31
        } else {
            bits
        }
    });
}

/// Keeps finite results within the range of half precision, before they are rounded to it.
#[inline(never)]
pub fn saturate_halves(singles: &mut Lanes) {
    let most = half::f16::MAX.to_f32();
    singles.update(|bits| match f32::from_bits(bits) {
        value if value.is_finite() => value.clamp(-most, most).to_bits(),
        _ => bits,
    });
}
