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
    /// CDNA 4: the MI350 series.
    Gfx950,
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
    pub const ALL: [Target; 3] = [Target::Gfx90a, Target::Gfx942, Target::Gfx950];

    pub const fn name(self) -> &'static str {
        match self {
            Target::Gfx90a => "gfx90a",
            Target::Gfx942 => "gfx942",
            Target::Gfx950 => "gfx950",
        }
    }

    /// The low byte of `e_flags` in a code object for this processor.
    pub const fn elf_machine(self) -> u8 {
        match self {
            Target::Gfx90a => 0x3f,
            Target::Gfx942 => 0x4c,
            Target::Gfx950 => 0x4f,
        }
    }

    pub fn from_elf_machine(machine: u8) -> Option<Target> {
        Target::ALL
            .into_iter()
            .find(|target| target.elf_machine() == machine)
    }

    /// Whether hardware sets up a wave's scratch base. Otherwise the kernel does it, from SGPRs.
    pub const fn has_architected_scratch(self) -> bool {
        !matches!(self, Target::Gfx90a)
    }

    /// The LDS of a compute unit, all of which one workgroup may take.
    pub const fn lds_bytes(self) -> u32 {
        match self {
            Target::Gfx90a | Target::Gfx942 => 64 << 10,
            Target::Gfx950 => 160 << 10,
        }
    }

    /// A workgroup's LDS is rounded up to a multiple of this many bytes.
    pub const fn lds_granule(self) -> u32 {
        match self {
            Target::Gfx90a | Target::Gfx942 => 512,
            Target::Gfx950 => 1280,
        }
    }

    /// LDS is interleaved over this many banks, a dword at a time.
    pub const fn lds_banks(self) -> u32 {
        match self {
            Target::Gfx90a | Target::Gfx942 => 32,
            Target::Gfx950 => 64,
        }
    }

    /// The line of the vector L1 cache.
    pub const fn cache_line_bytes(self) -> u32 {
        match self {
            Target::Gfx90a => 64,
            Target::Gfx942 | Target::Gfx950 => 128,
        }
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
