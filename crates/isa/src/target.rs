//! The processors whose machine code this crate knows.

use std::fmt;
use std::str::FromStr;

/// A processor, by the name that LLVM and ROCm give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// CDNA 2: the MI200 series.
    Gfx90a,
    /// CDNA 3: the MI300 series.
    Gfx942,
}

/// A name that is not one of [`Target::ALL`].
#[derive(Debug, thiserror::Error)]
#[error(
    "unknown GPU '{name}'\nhelp: choose one of {}",
    Target::ALL.map(Target::name).join(", ")
)]
pub struct UnknownTarget {
    pub name: String,
}

impl Target {
    pub const ALL: [Target; 2] = [Target::Gfx90a, Target::Gfx942];

    pub const fn name(self) -> &'static str {
        match self {
            Target::Gfx90a => "gfx90a",
            Target::Gfx942 => "gfx942",
        }
    }

    /// The low byte of `e_flags` in a code object for this processor.
    pub const fn elf_machine(self) -> u8 {
        match self {
            Target::Gfx90a => 0x3f,
            Target::Gfx942 => 0x4c,
        }
    }

    /// Whether hardware sets up a wave's scratch base. Otherwise the kernel does it, from SGPRs.
    pub const fn has_architected_scratch(self) -> bool {
        !matches!(self, Target::Gfx90a)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = UnknownTarget;

    fn from_str(name: &str) -> Result<Self, UnknownTarget> {
        let known = Target::ALL.into_iter().find(|target| target.name() == name);
        known.ok_or_else(|| UnknownTarget { name: name.into() })
    }
}
