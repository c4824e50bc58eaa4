//! Runs and sets of registers, across the three files.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use crate::operand::{Operand, register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    /// Numbered as operands are, so VCC, M0, EXEC and SCC are in it.
    Scalar,
    Vector,
    Accumulator,
}

/// Consecutive registers of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registers {
    pub file: File,
    pub first: u8,
    pub count: u8,
}

/// Any registers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RegisterSet([u64; 12]);

impl File {
    pub const ALL: [File; 3] = [File::Scalar, File::Vector, File::Accumulator];

    pub const fn run(self, first: u8, count: u8) -> Registers {
        Registers {
            file: self,
            first,
            count,
        }
    }
}

impl Registers {
    pub const VCC: Registers = File::Scalar.run(register::VCC, 2);
    pub const EXEC: Registers = File::Scalar.run(register::EXEC, 2);
    pub const M0: Registers = File::Scalar.run(register::M0, 1);
    pub const FLAT_SCRATCH: Registers = File::Scalar.run(register::FLAT_SCRATCH, 2);
    pub const SCC: Registers = File::Scalar.run(register::SCC, 1);

    /// The registers that an operand names, if it names any.
    pub fn of(operand: Operand) -> Option<Registers> {
        Some(match operand {
            Operand::Scalar { first, dwords } => File::Scalar.run(first, dwords),
            Operand::Vector { first, dwords } => File::Vector.run(first, dwords),
            Operand::Accumulator { first, dwords } => File::Accumulator.run(first, dwords),
            _ => return None,
        })
    }

    /// The number after the last.
    pub fn end(self) -> u32 {
        u32::from(self.first) + u32::from(self.count)
    }

    /// Each of them alone.
    pub fn each(self) -> impl Iterator<Item = Registers> {
        (self.first..=u8::MAX)
            .take(self.count.into())
            .map(move |number| self.file.run(number, 1))
    }

    /// Whether these are among `s0` to `s101`.
    pub fn are_sgprs(self) -> bool {
        self.file == File::Scalar && self.first < register::FLAT_SCRATCH
    }

    fn bit(self) -> usize {
        256 * self.file as usize + usize::from(self.first)
    }
}

impl fmt::Display for Registers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use register::*;
        let (prefix, first) = match (self.file, self.first) {
            (File::Vector, first) => ("v", first),
            (File::Accumulator, first) => ("a", first),
            (_, first @ ..FLAT_SCRATCH) => ("s", first),
            (_, first @ TTMP0..M0) => ("ttmp", first - TTMP0),
            (_, M0) => return f.write_str("m0"),
            (_, SCC) => return f.write_str("scc"),
            (_, first) => {
                let pair = match first & !1 {
                    FLAT_SCRATCH => "flat_scratch",
                    XNACK_MASK => "xnack_mask",
                    VCC => "vcc",
                    EXEC => "exec",
                    _ => return write!(f, "source {first}"),
                };
                let half = ["_lo", "_hi"][usize::from(first & 1)];
                return write!(f, "{pair}{}", if self.count == 1 { half } else { "" });
            }
        };
        match self.count {
            0 | 1 => write!(f, "{prefix}{first}"),
            count => write!(
                f,
                "{prefix}[{first}:{}]",
                u32::from(first) + u32::from(count) - 1
            ),
        }
    }
}

impl RegisterSet {
    pub const EMPTY: RegisterSet = RegisterSet([0; 12]);
    pub const ALL: RegisterSet = RegisterSet([!0; 12]);

    /// Every register of one file.
    pub const fn file(file: File) -> RegisterSet {
        let (mut set, first) = (RegisterSet::EMPTY, 4 * file as usize);
        (
            set.0[first],
            set.0[first + 1],
            set.0[first + 2],
            set.0[first + 3],
        ) = (!0, !0, !0, !0);
        set
    }

    pub fn insert(&mut self, registers: Registers) {
        for bit in registers.each().map(Registers::bit) {
            self.0[bit / 64] |= 1 << (bit % 64);
        }
    }

    pub fn remove(&mut self, registers: Registers) {
        for bit in registers.each().map(Registers::bit) {
            self.0[bit / 64] &= !(1 << (bit % 64));
        }
    }

    /// Whether any of `registers` is in the set.
    pub fn meets(&self, registers: Registers) -> bool {
        let mut bits = registers.each().map(Registers::bit);
        bits.any(|bit| self.0[bit / 64] >> (bit % 64) & 1 != 0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    /// Each register alone: scalar ones first, then vector ones, then accumulators.
    pub fn iter(&self) -> impl Iterator<Item = Registers> + use<> {
        (self.0.into_iter().enumerate()).flat_map(|(index, mut word)| {
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| 64 * index + word.trailing_zeros() as usize)?;
                word &= word - 1;
                Some(File::ALL[bit / 256].run(bit as u8, 1))
            })
        })
    }

    /// The fewest runs that make up the set, in the order of [`RegisterSet::iter`].
    pub fn runs(&self) -> Vec<Registers> {
        let mut runs: Vec<Registers> = Vec::new();
        for one in self.iter() {
            match runs.last_mut() {
                Some(run)
                    if (run.file, run.end()) == (one.file, one.first.into())
                        && run.count < u8::MAX =>
                {
                    run.count += 1
                }
                _ => runs.push(one),
            }
        }
        runs
    }

    #[inline]
    fn combine(self, other: RegisterSet, with: impl Fn(u64, u64) -> u64) -> RegisterSet {
        RegisterSet(std::array::from_fn(|word| {
            with(self.0[word], other.0[word])
        }))
    }
}

impl From<Registers> for RegisterSet {
    fn from(registers: Registers) -> RegisterSet {
        RegisterSet::from_iter([registers])
    }
}

impl FromIterator<Registers> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Registers>>(runs: I) -> RegisterSet {
        let mut set = RegisterSet::EMPTY;
        runs.into_iter().for_each(|run| set.insert(run));
        set
    }
}

impl BitOr for RegisterSet {
    type Output = RegisterSet;

    #[inline]
    fn bitor(self, other: RegisterSet) -> RegisterSet {
        self.combine(other, |a, b| a | b)
    }
}

impl BitOrAssign for RegisterSet {
    #[inline]
    fn bitor_assign(&mut self, other: RegisterSet) {
        *self = *self | other;
    }
}

impl BitAnd for RegisterSet {
    type Output = RegisterSet;

    #[inline]
    fn bitand(self, other: RegisterSet) -> RegisterSet {
        self.combine(other, |a, b| a & b)
    }
}

impl Sub for RegisterSet {
    type Output = RegisterSet;

    #[inline]
    fn sub(self, other: RegisterSet) -> RegisterSet {
        self.combine(other, |a, b| a & !b)
    }
}

impl fmt::Debug for RegisterSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs: Vec<_> = self.runs().iter().map(Registers::to_string).collect();
        write!(f, "{{{}}}", runs.join(", "))
    }
}
