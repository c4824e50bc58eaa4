//! Decoded operands, and the numbering of scalar sources.

/// The numbers by which instructions name scalar registers other than `s0` to `s101`.
pub mod register {
    pub const FLAT_SCRATCH: u8 = 102;
    pub const XNACK_MASK: u8 = 104;
    pub const VCC: u8 = 106;
    pub const TTMP0: u8 = 108;
    pub const M0: u8 = 124;
    pub const EXEC: u8 = 126;
    /// Only as a source.
    pub const SCC: u8 = 253;
}

/// The source code that stands for the dword after the instruction.
pub(crate) const LITERAL: u32 = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// SGPRs, or one of [`register`].
    Scalar {
        first: u8,
        dwords: u8,
    },
    Vector {
        first: u8,
        dwords: u8,
    },
    Accumulator {
        first: u8,
        dwords: u8,
    },
    /// An inline constant from -16 to 64.
    Integer(i8),
    Float(InlineFloat),
    Literal(u32),
    State(State),
    /// A number in the instruction itself. Its slot's kind gives the meaning.
    Immediate(i32),
    /// A part of an address that is not used.
    Off,
}

/// A read-only value that hardware supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    SharedBase,
    SharedLimit,
    PrivateBase,
    PrivateLimit,
    ExitingWave,
    Vccz,
    Execz,
    Scc,
}

/// An inline constant, whose bits depend on the width of the operand that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InlineFloat {
    pub text: &'static str,
    pub half: u16,
    pub single: u32,
    pub double: u64,
}

const fn float(text: &'static str, half: u16, value: f64) -> InlineFloat {
    InlineFloat {
        text,
        half,
        single: (value as f32).to_bits(),
        double: value.to_bits(),
    }
}

/// The sources from 240 on. The last is 1/2π, which hardware truncates.
pub(crate) const FLOATS: [InlineFloat; 9] = [
    float("0.5", 0x3800, 0.5),
    float("-0.5", 0xb800, -0.5),
    float("1.0", 0x3c00, 1.0),
    float("-1.0", 0xbc00, -1.0),
    float("2.0", 0x4000, 2.0),
    float("-2.0", 0xc000, -2.0),
    float("4.0", 0x4400, 4.0),
    float("-4.0", 0xc400, -4.0),
    float("0.15915494", 0x3118, f64::from_bits(0x3fc4_5f30_6dc9_c882)),
];

impl Operand {
    pub const VCC: Operand = Operand::s(register::VCC, 2);
    pub const EXEC: Operand = Operand::s(register::EXEC, 2);

    pub const fn s(first: u8, dwords: u8) -> Operand {
        Operand::Scalar { first, dwords }
    }

    pub const fn v(first: u8, dwords: u8) -> Operand {
        Operand::Vector { first, dwords }
    }

    pub const fn a(first: u8, dwords: u8) -> Operand {
        Operand::Accumulator { first, dwords }
    }

    /// An inline constant if there is one for this integer, else a literal.
    pub const fn constant(value: i32) -> Operand {
        match value {
            -16..=64 => Operand::Integer(value as i8),
            _ => Operand::Literal(value as u32),
        }
    }

    /// What a source field holds for it. A narrower field holds the low bits.
    pub(crate) fn source_code(self) -> u32 {
        match self {
            Operand::Scalar { first, .. } => first.into(),
            Operand::Vector { first, .. } | Operand::Accumulator { first, .. } => {
                256 + u32::from(first)
            }
            Operand::Integer(value @ 0..) => 128 + value as u32,
            Operand::Integer(value) => 192 + u32::from(value.unsigned_abs()),
            Operand::Float(_) | Operand::State(_) => {
                let same = |code: &u32| Operand::from_source(*code, 1, None) == Some(self);
                (235..LITERAL).find(same).unwrap_or(0)
            }
            Operand::Literal(_) => LITERAL,
            Operand::Immediate(value) => value as u32,
            Operand::Off => 0,
        }
    }

    /// The meaning of a source field, or `None` for a reserved value.
    pub(crate) fn from_source(code: u32, dwords: u8, literal: Option<u32>) -> Option<Operand> {
        let first = code as u8;
        Some(match code {
            0..128 => return Operand::scalar(first, dwords),
            128..=192 => Operand::Integer((code - 128) as i8),
            193..=208 => Operand::Integer(-((code - 192) as i8)),
            235 => Operand::State(State::SharedBase),
            236 => Operand::State(State::SharedLimit),
            237 => Operand::State(State::PrivateBase),
            238 => Operand::State(State::PrivateLimit),
            239 => Operand::State(State::ExitingWave),
            240..=248 => Operand::Float(FLOATS[code as usize - 240]),
            251 => Operand::State(State::Vccz),
            252 => Operand::State(State::Execz),
            253 => Operand::State(State::Scc),
            LITERAL => Operand::Literal(literal?),
            256.. => return Operand::vector(first, dwords, false),
            _ => return None,
        })
    }

    /// A tuple is aligned, and lies within one kind of register.
    fn scalar(first: u8, dwords: u8) -> Option<Operand> {
        use register::*;
        let end = match first {
            0..FLAT_SCRATCH => FLAT_SCRATCH,
            TTMP0..M0 => M0,
            M0 => M0 + 1,
            125 => return None,
            _ => (first | 1) + 1,
        };
        let fits = first + dwords <= end && first.is_multiple_of(dwords.clamp(1, 4));
        fits.then_some(Operand::Scalar { first, dwords })
    }

    pub(crate) fn vector(first: u8, dwords: u8, accumulator: bool) -> Option<Operand> {
        first.checked_add(dwords.saturating_sub(1))?;
        Some(match accumulator {
            true => Operand::Accumulator { first, dwords },
            false => Operand::Vector { first, dwords },
        })
    }
}
