//! The helper instructions of division, and of the range reduction before a sine.
//!
//! Compiled code divides by refining a reciprocal. `scale` first moves the operands away from the
//! ends of the range, `fmas` does the last step and undoes the scaling, and `fixup` deals with
//! zeros, infinities and NaNs.

use super::real::{Real, ldexp};

/// The power of two by which operands are scaled, and the gap in exponents that calls for it.
#[inline(always)]
fn scaling<T: Real>() -> (i32, i32) {
    if T::MANTISSA_BITS == 23 {
        (64, 96)
    } else {
        (128, 768)
    }
}

/// `value` is one of the other two. The flag tells `fmas` that the quotient was scaled.
#[inline(always)]
pub fn scale<T: Real>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let (power, gap) = scaling::<T>();
    let (up, down) = (
        value * T::power_of_two(power),
        value * T::power_of_two(-power),
    );
    let tiny_reciprocal = denominator.abs() > T::ONE / T::MIN_NORMAL;
    let tiny_quotient = (numerator / denominator).abs() < T::MIN_NORMAL;
    let if_it_is = |operand: T, scaled: T| (if value == operand { scaled } else { value }, true);
    if (numerator == T::ZERO) | (denominator == T::ZERO) {
        (T::NAN, false)
    } else if numerator.exponent() - denominator.exponent() >= gap {
        if_it_is(denominator, up)
    } else if denominator.exponent() == 0 {
        (up, false)
    } else if tiny_reciprocal & tiny_quotient {
        if_it_is(denominator, down)
    } else if tiny_reciprocal {
        (down, false)
    } else if tiny_quotient {
        if_it_is(numerator, up)
    } else if numerator.exponent() <= T::MANTISSA_BITS + 1 {
        (up, false)
    } else {
        (value, false)
    }
}

/// The power of two by which `fmas` brings a scaled quotient back.
pub fn unscaling<T: Real>(quotient: T) -> i32 {
    let (power, _) = scaling::<T>();
    if quotient.exponent() > T::BIAS {
        power
    } else {
        -power
    }
}

/// A fused multiply-add whose result is scaled before its one rounding.
#[inline(always)]
pub fn fmas<T: Real>(a: T, b: T, quotient: T, scaled: bool) -> T {
    let (power, _) = scaling::<T>();
    let (up, down) = (T::power_of_two(power), T::power_of_two(-power));
    let sum = a.fma(b, quotient);
    if !scaled {
        return sum;
    }
    if quotient.exponent() > T::BIAS {
        return sum * up;
    }
    // Scaling down to a denormal rounds a second time. That goes wrong only where the first
    // rounding landed halfway between two denormals, so there its error decides.
    let half_denormal = T::power_of_two(power - T::BIAS - T::MANTISSA_BITS);
    let halfway = (sum - sum * down * up).abs() == half_denormal;
    let error = a.fma(b, quotient - sum);
    let nudged = if error > T::ZERO {
        sum.next_up()
    } else {
        sum.next_down()
    };
    (if halfway & (error != T::ZERO) {
        nudged
    } else {
        sum
    }) * down
}

#[inline(always)]
pub fn fixup<T: Real>(quotient: T, denominator: T, numerator: T) -> T {
    let (top, bottom) = (numerator.abs(), denominator.abs());
    let underflows = numerator.exponent() - denominator.exponent() < -(T::BIAS + T::MANTISSA_BITS);
    let size = if (bottom == T::ZERO) | (top == T::INFINITY) {
        T::INFINITY
    } else if (bottom == T::INFINITY) | (top == T::ZERO) | underflows {
        T::ZERO
    } else if quotient.is_nan() {
        // The refinement overflowed.
        T::INFINITY
    } else {
        quotient.abs()
    };
    let undefined = (top == bottom) & ((top == T::ZERO) | (top == T::INFINITY));
    if top.is_nan() | bottom.is_nan() {
        numerator + denominator
    } else if undefined {
        -T::NAN
    } else if numerator.is_negative() != denominator.is_negative() {
        -size
    } else {
        size
    }
}

/// The bits of 2/π after the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
    0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
];

/// One 53-bit segment of 2/π, counted from the first bit that matters for `angle`.
pub fn trig_preop(angle: f64, segment: u32) -> f64 {
    let exponent = angle.exponent();
    let skipped = 53 * (segment & 31) as i32 + (exponent - 1077).max(0);
    let word = |index: usize| {
        u128::from(
            TWO_OVER_PI
                .get(skipped as usize / 64 + index)
                .copied()
                .unwrap_or(0),
        )
    };
    let bits = (word(0) << 64 | word(1)) << (skipped % 64) >> (128 - 53);
    let headroom = if exponent >= 1968 { 128 } else { 0 };
    ldexp(bits as f64, headroom - 53 - skipped)
}
