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
        let mut result = if beyond { aligned | 0xff << 23 } else { finite };
        if (self.specials == Specials::NegativeZero) & (top == 1 << 31) {
            result = f32::NAN.to_bits();
        }
        f32::from_bits(result | top & 1 << 31)
    }
}
