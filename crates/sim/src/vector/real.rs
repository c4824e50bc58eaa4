//! Floating-point operations as the GPU defines them, for both precisions.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::function::{Outcome, Value};

/// `f32` or `f64`.
pub trait Real:
    Value
    + Outcome
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    const NAN: Self;
    const INFINITY: Self;
    const MIN_NORMAL: Self;
    const MANTISSA_BITS: i32;
    const BIAS: i32;

    fn narrow(value: f64) -> Self;
    /// The exponent's field: 0 for zeros and denormals.
    fn exponent(self) -> i32;
    fn is_negative(self) -> bool;
    fn is_nan(self) -> bool;
    fn is_signalling(self) -> bool;
    fn abs(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
    fn round_ties_even(self) -> Self;
    fn sqrt(self) -> Self;
    fn next_up(self) -> Self;
    fn next_down(self) -> Self;
    fn fma(self, factor: Self, addend: Self) -> Self;
    /// 2 to a power within the normal range.
    fn power_of_two(power: i32) -> Self;
}

macro_rules! real {
    ($float:ty, $bits:ty: $($same:ident),*) => {
        impl Real for $float {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NAN: Self = <$float>::NAN;
            const INFINITY: Self = <$float>::INFINITY;
            const MIN_NORMAL: Self = <$float>::MIN_POSITIVE;
            const MANTISSA_BITS: i32 = <$float>::MANTISSA_DIGITS as i32 - 1;
            const BIAS: i32 = <$float>::MAX_EXP - 1;

            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as $float
            }

            #[inline(always)]
            fn exponent(self) -> i32 {
                (self.abs().to_bits() >> Self::MANTISSA_BITS) as i32
            }

            #[inline(always)]
            fn is_negative(self) -> bool {
                self.is_sign_negative()
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            #[inline(always)]
            fn is_signalling(self) -> bool {
                self.is_nan() & (self.to_bits() >> (Self::MANTISSA_BITS - 1) & 1 == 0)
            }

            #[inline(always)]
            fn fma(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }

            #[inline(always)]
            fn power_of_two(power: i32) -> Self {
                <$float>::from_bits(((power + Self::BIAS) as $bits) << Self::MANTISSA_BITS)
            }

            $(#[inline(always)]
            fn $same(self) -> Self {
                self.$same()
            })*
        }
    };
    ($float:ty, $bits:ty) => {
        real!($float, $bits: abs, floor, ceil, trunc, round_ties_even, sqrt, next_up, next_down);
    };
}

real!(f32, u32);
real!(f64, u64);

/// A quiet NaN loses to a number, a signalling one wins, and -0 is less than +0.
#[inline(always)]
pub fn min<T: Real>(a: T, b: T) -> T {
    choose(a, b, (a < b) | (a == b) & a.is_negative())
}

#[inline(always)]
pub fn max<T: Real>(a: T, b: T) -> T {
    choose(a, b, (a > b) | (a == b) & b.is_negative())
}

#[inline(always)]
fn choose<T: Real>(a: T, b: T, a_wins: bool) -> T {
    let number = if a_wins | b.is_nan() { a } else { b };
    if a.is_signalling() | b.is_signalling() {
        a + b
    } else {
        number
    }
}

pub fn median<T: Real>(a: T, b: T, c: T) -> T {
    match a.is_nan() | b.is_nan() | c.is_nan() {
        true => min(min(a, b), c),
        false => max(min(a, b), min(max(a, b), c)),
    }
}

/// Into 0 to 1. NaN becomes 0.
#[inline(always)]
pub fn clamp<T: Real>(value: T) -> T {
    let capped = if value > T::ONE { T::ONE } else { value };
    if capped > T::ZERO { capped } else { T::ZERO }
}

/// A denormal becomes a zero of its sign.
#[inline(always)]
pub fn flush<T: Real>(value: T) -> T {
    if value.exponent() == 0 {
        value * T::ZERO
    } else {
        value
    }
}

/// The part after the point, which stays at or below `limit`.
#[inline(always)]
pub fn fraction<T: Real>(value: T, limit: T) -> T {
    let rest = value - value.floor();
    if rest > limit { limit } else { rest }
}

/// `value` times 2 to the `power`, rounded once.
#[inline(always)]
pub fn ldexp<T: Real>(mut value: T, mut power: i32) -> T {
    // A step down stops short of the denormals unless the result is lost in any case.
    let (highest, lowest) = (T::BIAS, 1 - T::BIAS);
    let down = lowest + T::MANTISSA_BITS + 1;
    for _ in 0..2 {
        let step =
            if power > highest { highest } else { 0 } + if power < lowest { down } else { 0 };
        value = value * T::power_of_two(step);
        power -= step;
    }
    value * T::power_of_two(power.clamp(lowest, highest))
}

/// A mantissa from 0.5 up to 1, and its power of two. Zeros, infinities and NaNs have power 0.
#[inline(always)]
pub fn frexp<T: Real>(value: T) -> (T, i32) {
    let boost = if value.exponent() == 0 {
        T::MANTISSA_BITS
    } else {
        0
    };
    let power = (value * T::power_of_two(boost)).exponent() - boost - (T::BIAS - 1);
    let ordinary = (value != T::ZERO) & (value.abs() < T::INFINITY);
    let power = if ordinary { power } else { 0 };
    (ldexp(value, -power), power)
}

/// The number of the bit that `v_cmp_class` tests for this value.
#[inline(always)]
pub fn class<T: Real>(value: T, min_normal: T) -> u32 {
    let size = value.abs();
    let rank =
        u32::from(size > T::ZERO) + u32::from(size >= min_normal) + u32::from(size == T::INFINITY);
    let number = if value.is_negative() {
        5 - rank
    } else {
        6 + rank
    };
    if value.is_nan() {
        u32::from(!value.is_signalling())
    } else {
        number
    }
}

/// Rounds towards zero and marks an inexact result in its last bit. Rounding that again, to half
/// precision, gives what one rounding of `value` would.
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let too_far = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(too_far)) | 1)
}
