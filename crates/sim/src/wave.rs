//! The state of one wave, and how instructions name parts of it.

use std::hash::{DefaultHasher, Hash, Hasher};

use wavetap_isa::{KernelDescriptor, Operand, State, register};

use crate::fault::FaultKind;
use crate::lanes::{Lanes, join, split};
use crate::memory::Private;

/// Places after the real scalar registers, for the read-only values that an operand can name.
pub mod pseudo {
    pub const SHARED_BASE: u8 = 128;
    pub const SHARED_LIMIT: u8 = 130;
    pub const PRIVATE_BASE: u8 = 132;
    pub const PRIVATE_LIMIT: u8 = 134;
    pub const SCC: u8 = 136;
    /// Takes the result of an instruction that has no destination.
    pub const DISCARD: u8 = 138;
    /// `TRAPSTS`, which only `s_getreg` and `s_setreg` reach.
    pub const EXCEPTIONS: u8 = 144;
}

/// The bits of the MODE register.
pub mod mode {
    /// Round to nearest even and keep denormals, as the host does, and clamp a NaN to zero.
    pub const USUAL: u32 = 0xf0 | CLAMP_NAN;
    /// Two bits for single precision, then two for half and double.
    pub const ROUNDING: u32 = 0xf;
    pub const SINGLE_ROUNDING: u32 = 3;
    pub const KEEP_SINGLE_INPUTS: u32 = 1 << 4;
    pub const KEEP_SINGLE_RESULTS: u32 = 1 << 5;
    /// `DX10_CLAMP`.
    pub const CLAMP_NAN: u32 = 1 << 8;
    /// `FP16_OVFL`. It holds for the 8-bit formats too.
    pub const SATURATE_HALVES: u32 = 1 << 23;
    pub const INDEXING: u32 = 1 << 27;
    pub const SKIP_VECTOR: u32 = 1 << 28;
}

#[derive(Hash)]
pub struct Wave {
    /// Indexed by an operand's code, so VCC, M0 and EXEC are among them.
    pub scalars: [u32; 256],
    /// Ordinary registers, then accumulators.
    pub vectors: Vec<Lanes>,
    pub private: Private,
    pub mode: u32,
    /// While it waits at a barrier of the whole grid: which opening lets it pass.
    pub awaited_opening: Option<u64>,
    /// What `HW_ID` reads.
    pub hardware_id: u32,
}

/// An operand, resolved to a place in a [`Wave`].
#[derive(Clone, Copy)]
pub enum Source {
    Constant(u64),
    Scalar(u8),
    Vector(usize),
    /// 1 if the scalar pair is zero: VCCZ and EXECZ.
    IsZero(u8),
}

/// What an operand holds. It decides the bits of a constant and the meaning of modifiers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bits16,
    Bits32,
    Bits64,
    /// Differs from `Bits64` in that a literal is sign-extended.
    Signed64,
    Half,
    Single,
    Double,
    /// One bit for each lane, in a pair of scalar registers.
    Mask,
    /// Not an operand: the lane's own number.
    Lane,
}

impl Type {
    #[inline(always)]
    pub fn is_wide(self) -> bool {
        matches!(self, Type::Bits64 | Type::Signed64 | Type::Double)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::Half | Type::Single | Type::Double)
    }
}

impl Default for Wave {
    fn default() -> Wave {
        Wave {
            scalars: [0; 256],
            vectors: Vec::new(),
            private: Private::default(),
            mode: 0,
            awaited_opening: None,
            hardware_id: 0,
        }
    }
}

impl Wave {
    /// Tells one state of the wave from another.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    #[inline(always)]
    pub fn scalar(&self, register: u8) -> u32 {
        self.scalars[usize::from(register)]
    }

    #[inline(always)]
    pub fn set_scalar(&mut self, register: u8, value: u32) {
        self.scalars[usize::from(register)] = value;
    }

    #[inline(always)]
    pub fn pair(&self, first: u8) -> u64 {
        join(self.scalar(first), self.scalar(first.wrapping_add(1)))
    }

    #[inline(always)]
    pub fn set_pair(&mut self, first: u8, value: u64) {
        let [low, high] = split(value);
        self.set_scalar(first, low);
        self.set_scalar(first.wrapping_add(1), high);
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.pair(register::EXEC)
    }

    #[inline(always)]
    pub fn scc(&self) -> bool {
        self.scalar(pseudo::SCC) != 0
    }

    #[inline(always)]
    pub fn set_scc(&mut self, value: bool) {
        self.set_scalar(pseudo::SCC, value.into());
    }

    /// A source that is the same in every lane. The caller drops the high half of a narrow one.
    #[inline(always)]
    pub fn uniform(&self, source: Source) -> u64 {
        match source {
            Source::Constant(value) => value,
            Source::Scalar(first) => self.pair(first),
            Source::Vector(register) => self.vectors[register][0].into(),
            Source::IsZero(first) => (self.pair(first) == 0).into(),
        }
    }

    /// One dword of a source, as one lane sees it. A constant stands for each dword.
    pub fn dword(&self, source: Source, index: usize, lane: usize) -> u32 {
        match source {
            Source::Vector(first) => self.vectors[first + index][lane],
            Source::Scalar(first) => self.scalar(first.wrapping_add(index as u8)),
            _ => self.uniform(source) as u32,
        }
    }
}

/// The vector registers that a kernel asked for. Operands are checked against it once, when decoded.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub vgprs: u32,
    pub accum_offset: u32,
}

impl Allocation {
    pub fn of(descriptor: &KernelDescriptor) -> Allocation {
        Allocation {
            vgprs: descriptor.vgprs(),
            accum_offset: descriptor.accum_offset(),
        }
    }

    /// The index in [`Wave::vectors`] of an operand's first register.
    pub fn vector(self, operand: Operand) -> Result<usize, FaultKind> {
        let (first, dwords) = match operand {
            Operand::Vector { first, dwords } => (first.into(), dwords),
            Operand::Accumulator { first, dwords } => {
                (self.accum_offset + u32::from(first), dwords)
            }
            _ => return Err(FaultKind::IllegalInstruction),
        };
        self.check(first as usize, dwords.into())
    }

    pub fn check(self, first: usize, dwords: usize) -> Result<usize, FaultKind> {
        let last = (first + dwords - 1) as u32;
        match last < self.vgprs {
            true => Ok(first),
            false => Err(FaultKind::Register {
                register: last,
                allocated: self.vgprs,
            }),
        }
    }

    pub fn source(self, operand: Operand, holds: Type) -> Result<Source, FaultKind> {
        Ok(match operand {
            Operand::Scalar { first, .. } => Source::Scalar(first),
            Operand::Vector { .. } | Operand::Accumulator { .. } => {
                Source::Vector(self.vector(operand)?)
            }
            Operand::Integer(value) => Source::Constant(value as u64),
            Operand::Immediate(value) => Source::Constant(value as u64),
            Operand::Float(float) => Source::Constant(match holds {
                Type::Half => float.half.into(),
                _ if holds.is_wide() => float.double,
                _ => float.single.into(),
            }),
            Operand::Literal(value) => Source::Constant(match holds {
                Type::Double => join(0, value),
                Type::Signed64 => value as i32 as u64,
                _ => value.into(),
            }),
            Operand::State(state) => Source::Scalar(match state {
                State::SharedBase => pseudo::SHARED_BASE,
                State::SharedLimit => pseudo::SHARED_LIMIT,
                State::PrivateBase => pseudo::PRIVATE_BASE,
                State::PrivateLimit => pseudo::PRIVATE_LIMIT,
                State::Scc => pseudo::SCC,
                State::Vccz => return Ok(Source::IsZero(register::VCC)),
                State::Execz => return Ok(Source::IsZero(register::EXEC)),
                State::ExitingWave => return Err(FaultKind::Unsupported),
            }),
            Operand::Off => Source::Constant(0),
        })
    }
}

/// The first register of an operand that has to be a scalar register.
pub fn scalar_register(operand: Option<Operand>) -> Result<u8, FaultKind> {
    match operand {
        Some(Operand::Scalar { first, .. }) => Ok(first),
        _ => Err(FaultKind::IllegalInstruction),
    }
}
