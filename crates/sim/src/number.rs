//! Floating-point formats from 4 to 64 bits, and rounding to them in any direction.

use wavetap_isa::Target;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

/// Which bit patterns are not numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Specials {
    /// The highest exponent: infinities and NaNs.
    Ieee,
    /// All ones is NaN. There is no infinity.
    AllOnes,
    /// What would be -0 is NaN. There is no infinity.
    NegativeZero,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Up,
    Down,
    TowardZero,
    /// Adds this many 2^-32 of the last place to the magnitude, then truncates.
    Stochastic(u32),
}

/// A finite number, `mantissa` times 2 to the `exponent`, with room for an unrounded product.
#[derive(Clone, Copy)]
pub struct Exact {
    negative: bool,
    /// Zero, or with its highest bit at [`Exact::TOP`]. Bit 0 also stands for all that was lost.
    mantissa: u128,
    exponent: i32,
}

impl Format {
    pub const DOUBLE: Format = Format::new(11, 52, 1023, Specials::Ieee);
    pub const SINGLE: Format = Format::new(8, 23, 127, Specials::Ieee);
    pub const HALF: Format = Format::new(5, 10, 15, Specials::Ieee);
    pub const BRAIN: Format = Format::new(8, 7, 127, Specials::Ieee);

    const fn new(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Format {
        Format {
            exponent_bits,
            mantissa_bits,
            bias,
            specials,
        }
    }

    /// By its name in a mnemonic. gfx942 has AMD's own 8-bit formats, and later targets OCP's.
    pub fn named(name: &str, target: Target) -> Option<Format> {
        Some(match (name, target) {
            ("f64", _) => Format::DOUBLE,
            ("f32", _) => Format::SINGLE,
            ("f16", _) => Format::HALF,
            ("bf16", _) => Format::BRAIN,
            ("fp8", Target::Gfx942) => Format::new(4, 3, 8, Specials::NegativeZero),
            ("bf8", Target::Gfx942) => Format::new(5, 2, 16, Specials::NegativeZero),
            ("fp8", _) => Format::new(4, 3, 7, Specials::AllOnes),
            ("bf8", _) => Format::new(5, 2, 15, Specials::Ieee),
            ("fp6", _) => Format::new(2, 3, 1, Specials::None),
            ("bf6", _) => Format::new(3, 2, 3, Specials::None),
            ("fp4", _) => Format::new(2, 1, 1, Specials::None),
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.mantissa_bits
    }

    #[inline(always)]
    fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The bits of the largest finite number.
    #[inline(always)]
    fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign() - 1 - (1 << self.mantissa_bits),
            Specials::AllOnes => self.sign() - 2,
            Specials::NegativeZero | Specials::None => self.sign() - 1,
        }
    }

    /// The number in the low bits of `bits`, for any format but [`Format::DOUBLE`].
    ///
    /// It branches only on the format, so a loop over lanes becomes vector instructions.
    #[inline(always)]
    pub fn decode(self, bits: u32) -> f32 {
        let top = bits << (32 - self.bits());
        if self.exponent_bits == 8 {
            return f32::from_bits(top);
        }
        let size = bits & (self.sign() as u32 - 1);
        let aligned = size << (23 - self.mantissa_bits);
        let last_place = f32::from_bits((128 - self.bias as u32 - self.mantissa_bits) << 23);
        let denormal = (size as i32 as f32 * last_place).to_bits();
        let normal = aligned + ((127 - self.bias as u32) << 23);
        let finite = if aligned < 1 << 23 { denormal } else { normal };
        let beyond = size > self.largest() as u32;
        let quiet = u32::from(size > self.largest() as u32 + 1) << 22;
        let mut result = if beyond {
            aligned | 0xff << 23 | quiet
        } else {
            finite
        };
        if (self.specials == Specials::NegativeZero) & (top == 1 << 31) {
            result = f32::NAN.to_bits();
        }
        f32::from_bits(result | top & 1 << 31)
    }

    /// With `saturate`, what is too large becomes the largest number, and so does an infinity.
    pub fn encode(self, value: f64, rounding: Rounding, saturate: bool) -> u64 {
        if value.is_finite() {
            return self.round(Exact::of(value), rounding, saturate);
        }
        let negative = value.is_sign_negative();
        let size = match self.specials {
            Specials::Ieee if value.is_nan() => {
                let payload = value.to_bits() << 12 >> (64 - self.mantissa_bits);
                (self.largest() + 1) | 1 << (self.mantissa_bits - 1) | payload
            }
            _ => self.too_large(saturate && !value.is_nan()),
        };
        self.signed(size, negative)
    }

    pub fn round(self, value: Exact, rounding: Rounding, saturate: bool) -> u64 {
        let Exact {
            negative,
            mantissa,
            exponent,
        } = value;
        if mantissa == 0 {
            return self.signed(0, negative);
        }
        let power = (exponent + Exact::TOP).max(1 - self.bias);
        let shift = (power - self.mantissa_bits as i32 - exponent) as u32;
        let kept = mantissa.checked_shr(shift).unwrap_or(0);
        // What is dropped, as a fraction of the last place.
        let dropped = match shift.checked_sub(128) {
            None => mantissa << (128 - shift),
            Some(further) => shift_keeping_trace(mantissa, further),
        };
        let outward = match rounding {
            Rounding::Nearest | Rounding::Stochastic(_) => true,
            Rounding::Up => !negative,
            Rounding::Down => negative,
            Rounding::TowardZero => false,
        };
        let carries = match rounding {
            Rounding::Nearest => dropped > (1 << 127) - (kept & 1),
            Rounding::Stochastic(random) => dropped.overflowing_add(u128::from(random) << 96).1,
            _ => outward && dropped != 0,
        };
        // The leading one adds the last 1 to the exponent.
        let below = ((power + self.bias - 1) as u128) << self.mantissa_bits;
        let size = match u64::try_from(below + kept + u128::from(carries)) {
            Ok(size) if size <= self.largest() => size,
            _ => self.too_large(saturate || !outward),
        };
        self.signed(size, negative)
    }

    fn too_large(self, saturate: bool) -> u64 {
        self.largest() + u64::from(!saturate && self.specials != Specials::None)
    }

    fn signed(self, size: u64, negative: bool) -> u64 {
        let unsigned_zero = size == 0 && self.specials == Specials::NegativeZero;
        match negative && !unsigned_zero {
            true => size | self.sign(),
            false => size,
        }
    }
}

impl Exact {
    /// Leaves room for the carry of a sum.
    const TOP: i32 = 125;

    fn new(negative: bool, mantissa: u128, exponent: i32) -> Exact {
        let excess = 127 - mantissa.leading_zeros() as i32 - Exact::TOP;
        Exact {
            negative,
            mantissa: match excess {
                ..=0 => mantissa << -excess,
                _ => shift_keeping_trace(mantissa, excess as u32),
            },
            exponent: exponent + excess,
        }
    }

    pub fn of(finite: f64) -> Exact {
        let (mantissa, exponent) = parts(finite);
        Exact::new(finite.is_sign_negative(), mantissa, exponent)
    }

    /// `a * b + c`, all finite. `rounding` decides only the sign of a sum that cancels.
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Exact {
        let negative = a.is_sign_negative() != b.is_sign_negative();
        let (a, b) = (parts(a), parts(b));
        let (product, addend) = (Exact::new(negative, a.0 * b.0, a.1 + b.1), Exact::of(c));
        let size = |term: Exact| (term.mantissa != 0, term.exponent, term.mantissa);
        let (large, small) = match size(product) > size(addend) {
            true => (product, addend),
            false => (addend, product),
        };
        let aligned = shift_keeping_trace(small.mantissa, large.exponent.abs_diff(small.exponent));
        if large.negative == small.negative {
            return Exact::new(large.negative, large.mantissa + aligned, large.exponent);
        }
        match large.mantissa - aligned {
            0 => Exact::new(rounding == Rounding::Down, 0, 0),
            rest => Exact::new(large.negative, rest, large.exponent),
        }
    }

    /// Times 2 to the `power`.
    pub fn scaled(mut self, power: i32) -> Exact {
        // Further than this is out of any format's range.
        self.exponent += power.clamp(-5000, 5000);
        self
    }
}

/// The integer mantissa, and its power of two.
fn parts(finite: f64) -> (u128, i32) {
    let (field, fraction) = (finite.to_bits() << 1 >> 53, finite.to_bits() << 12 >> 12);
    let mantissa = fraction | u64::from(field != 0) << 52;
    (mantissa.into(), field.max(1) as i32 - 1075)
}

/// Shifts right, and sets bit 0 if any ones fall out.
fn shift_keeping_trace(value: u128, by: u32) -> u128 {
    let lost = value != 0 && value.trailing_zeros() < by;
    value.checked_shr(by).unwrap_or(0) | u128::from(lost)
}
