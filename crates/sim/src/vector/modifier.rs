//! What happens to a value on its way into and out of a vector instruction.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::modes::{self, Unusual};
use super::real::{self, Real};
use crate::lanes::{LANES, Lanes, join, split};
use crate::wave::{Type, mode};

/// A byte, a half or all of a dword.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub shift: u8,
    pub bits: u8,
    /// Whether its sign, rather than zeros, fills the bits above it.
    pub signed: bool,
}

impl Part {
    pub const WHOLE: Part = Part {
        shift: 0,
        bits: 32,
        signed: false,
    };

    pub fn half(high: bool) -> Part {
        Part {
            shift: 16 * u8::from(high),
            bits: 16,
            signed: false,
        }
    }

    /// From a selector of SDWA.
    pub fn selected(selector: u32, signed: bool) -> Option<Part> {
        match selector as u8 {
            byte @ 0..4 => Some(Part {
                shift: 8 * byte,
                bits: 8,
                signed,
            }),
            word @ 4..6 => Some(Part {
                signed,
                ..Part::half(word == 5)
            }),
            6 => Some(Part::WHOLE),
            _ => None,
        }
    }

    /// Moves this part of each lane to the bottom.
    #[inline(always)]
    pub fn extract(self, lanes: &mut Lanes) {
        let (up, down) = (32 - self.bits - self.shift, 32 - self.bits);
        match self.signed {
            true => lanes.update(|value| ((value << up) as i32 >> down) as u32),
            false => lanes.update(|value| value << up >> down),
        }
    }

    /// Moves the bottom of each lane to this part. The rest comes from `old`, if there is one.
    #[inline(always)]
    pub fn insert(self, lanes: &mut Lanes, old: Option<&Lanes>) {
        Part { shift: 0, ..self }.extract(lanes);
        lanes.update(|value| value << self.shift);
        if let Some(old) = old {
            let mask = !0 >> (32 - self.bits) << self.shift;
            for (new, old) in lanes.iter_mut().zip(old.iter()) {
                *new = *new & mask | old & !mask;
            }
        }
    }
}

/// How a dot product sees the two halves of a source, the low one first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pair {
    pub from_high: [bool; 2],
    pub neg: [bool; 2],
}

impl Pair {
    const SAME: Pair = Pair {
        from_high: [false, true],
        neg: [false; 2],
    };

    #[inline(never)]
    fn apply(self, lanes: &mut Lanes) {
        let [low, high] = self.from_high.map(|high| 16 * u32::from(high));
        let signs = u32::from(self.neg[0]) << 15 | u32::from(self.neg[1]) << 31;
        lanes.update(|bits| (bits >> low & 0xffff | bits >> high << 16) ^ signs);
    }
}

/// Applied to a source, in the order of the fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Incoming {
    pub pair: Pair,
    pub part: Part,
    pub abs: bool,
    pub neg: bool,
}

impl Incoming {
    pub const NONE: Incoming = Incoming {
        pair: Pair::SAME,
        part: Part::WHOLE,
        abs: false,
        neg: false,
    };

    #[inline(always)]
    pub fn apply(self, rows: &mut [Lanes; 2], holds: Type) {
        if self.pair != Pair::SAME {
            self.pair.apply(&mut rows[0]);
        }
        if self.part != Part::WHOLE {
            self.part.extract(&mut rows[0]);
        }
        if holds == Type::Half {
            widen(&mut rows[0]);
        }
        if self.abs | self.neg {
            let sign = if holds == Type::Bits16 { 15 } else { 31 };
            let (clear, flip) = (u32::from(self.abs) << sign, u32::from(self.neg) << sign);
            rows[usize::from(holds.is_wide())].update(|value| value & !clear ^ flip);
        }
    }
}

/// Applied to a result, in the order of the fields.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub factor: f32,
    pub clamp: bool,
    pub part: Part,
    /// Whether the rest of the destination keeps its bits.
    pub preserve: bool,
}

impl Outgoing {
    pub fn is_none(&self) -> bool {
        self.factor == 1.0 && !self.clamp && self.part == Part::WHOLE
    }

    /// `old` is the destination's value.
    #[inline(always)]
    pub fn apply(&self, rows: &mut [Lanes; 2], holds: Type, old: &Lanes, unusual: Unusual) {
        if self.clamp || self.factor != 1.0 {
            self.scale(rows, holds, unusual.has(mode::CLAMP_NAN));
        }
        if holds == Type::Half {
            if unusual.has(mode::SATURATE_HALVES) {
                modes::saturate_halves(&mut rows[0]);
            }
            narrow(&mut rows[0]);
        }
        if unusual.flushes_result(holds) {
            modes::flush_result(rows, holds);
        }
        if self.part != Part::WHOLE {
            self.part.insert(&mut rows[0], self.preserve.then_some(old));
        }
    }

    #[inline(never)]
    fn scale(self, [low, high]: &mut [Lanes; 2], holds: Type, keep_nan: bool) {
        if holds != Type::Double {
            return low.update(|bits| self.scaled(f32::from_bits(bits), keep_nan).to_bits());
        }
        for (low, high) in low.iter_mut().zip(high.iter_mut()) {
            [*low, *high] = split(
                self.scaled(f64::from_bits(join(*low, *high)), keep_nan)
                    .to_bits(),
            );
        }
    }

    fn scaled<T: Real>(self, value: T, keep_nan: bool) -> T {
        let value = value * T::narrow(self.factor.into());
        if self.clamp && !(keep_nan && value.is_nan()) {
            real::clamp(value)
        } else {
            value
        }
    }
}

/// Half precision in the low bits becomes single precision.
#[inline(never)]
fn widen(lanes: &mut Lanes) {
    let mut singles = [0.0; LANES];
    lanes
        .map(|bits| f16::from_bits(bits as u16))
        .convert_to_f32_slice(&mut singles);
    lanes.set_each(|lane| singles[lane].to_bits());
}

#[inline(never)]
fn narrow(lanes: &mut Lanes) {
    let mut halves = [f16::ZERO; LANES];
    halves.convert_from_f32_slice(&lanes.map(f32::from_bits));
    lanes.set_each(|lane| halves[lane].to_bits().into());
}
