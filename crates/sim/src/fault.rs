//! The ways in which a dispatch ends early.

use std::fmt;

use crate::memory::AddressSpace;
use crate::strict::{Finding, Place, Rule};

/// Why a dispatch stopped, or a warning of strict mode's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// The instruction at fault. A launch that is refused has none.
    pub site: Option<Box<Site>>,
}

/// Where a wave was when it faulted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub pc: u64,
    /// The distance from the kernel's entry. It may be negative in a called function.
    pub offset: i64,
    pub disassembly: String,
    pub workgroup: [u32; 3],
    /// The wave's number within its workgroup.
    pub wave: u32,
    /// Whether a tool put the instruction into a rewritten kernel.
    pub in_tool: bool,
    /// The file and line, once [`Fault::add_sources`] has given them.
    pub source: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    #[error("{access} at {address:#x}, which is not mapped for it")]
    Memory { address: u64, access: Access },
    #[error("atomic operation at {address:#x}, which is not aligned to its size")]
    Misaligned { address: u64 },
    #[error("access at byte {offset} of private memory, of which a work-item has {size} bytes")]
    Private { offset: i64, size: u32 },
    #[error("access at byte {offset} of LDS, of which the workgroup has {size} bytes")]
    Lds { offset: u32, size: u32 },
    #[error("register v{register} is beyond the {allocated} that the kernel's descriptor asks for")]
    Register { register: u32, allocated: u32 },
    #[error("atomic operation on private memory")]
    PrivateAtomic,
    #[error("it waits for the whole grid, but was not launched as a cooperative kernel")]
    NoWaveSync,
    #[error("illegal instruction")]
    IllegalInstruction,
    #[error("the virtual GPU does not execute this instruction")]
    Unsupported,
    #[error("trap {id}: the kernel aborted or failed an assertion")]
    Trap { id: u16 },
    #[error("cannot launch the kernel: {reason}")]
    Launch { reason: String },
    #[error("{0}")]
    Strict(Box<Finding>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Access::Read => "read",
            Access::Write => "write",
            Access::Execute => "instruction fetch",
        })
    }
}

impl From<FaultKind> for Fault {
    fn from(kind: FaultKind) -> Fault {
        Fault { kind, site: None }
    }
}

impl FaultKind {
    /// `None` for a trap, and for a limit of the virtual GPU's own.
    pub fn rule(&self) -> Option<Rule> {
        use FaultKind::*;
        match self {
            Memory { .. } | Misaligned { .. } | Private { .. } | Lds { .. } | PrivateAtomic => {
                Some(Rule::Memory)
            }
            Register { .. } => Some(Rule::Allocation),
            IllegalInstruction => Some(Rule::Execution),
            Launch { .. } => Some(Rule::Launch),
            Strict(finding) => Some(finding.rule),
            _ => None,
        }
    }
}

impl Site {
    #[cold]
    pub(crate) fn new(
        place: Place,
        entry: u64,
        workgroup: [u32; 3],
        wave: u32,
        memory: &mut AddressSpace,
    ) -> Site {
        let mut word = [0];
        let disassembly = match place.disassembly.is_empty() {
            false => place.disassembly,
            true if memory.read(place.pc, &mut word, Access::Execute).is_ok() => {
                format!(".long {:#010x}", word[0])
            }
            true => "(not mapped)".to_owned(),
        };
        Site {
            pc: place.pc,
            offset: place.pc.wrapping_sub(entry) as i64,
            disassembly,
            workgroup,
            wave,
            in_tool: place.in_tool,
            source: None,
        }
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, word: &str, place: &Place) -> fmt::Result {
        let offset = self
            .offset
            .wrapping_add(place.pc.wrapping_sub(self.pc) as i64);
        let sign = if offset < 0 { '-' } else { '+' };
        let owner = if place.in_tool { ", the tool's" } else { "" };
        let (pc, offset) = (place.pc, offset.unsigned_abs());
        write!(
            f,
            "\n  {word} pc {pc:#x} (entry{sign}{offset:#x}{owner}): {}",
            place.disassembly
        )?;
        (place.source.iter()).try_for_each(|source| write!(f, "\n    from {source}"))
    }
}

impl Fault {
    /// Gives each instruction that it names the file and line that `source` has for its address.
    pub fn add_sources(&mut self, mut source: impl FnMut(u64) -> Option<String>) {
        if let Some(site) = &mut self.site {
            site.source = source(site.pc);
        }
        if let FaultKind::Strict(finding) = &mut self.kind
            && let Some(earlier) = &mut finding.earlier
        {
            earlier.source = source(earlier.pc);
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        match &self.kind {
            FaultKind::Private { .. } => Some(
                "unless an index is out of range, the stack is too small: raise hipLimitStackSize",
            ),
            FaultKind::Unsupported => Some("docs/instructions.md lists what it executes"),
            FaultKind::Strict(finding) => finding.rule.remedy(),
            _ => None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(site) = &self.site {
            let place = Place {
                pc: site.pc,
                disassembly: site.disassembly.clone(),
                in_tool: site.in_tool,
                source: site.source.clone(),
            };
            site.describe(f, "at", &place)?;
            if let FaultKind::Strict(finding) = &self.kind
                && let Some(earlier) = &finding.earlier
            {
                site.describe(f, "after", earlier)?;
            }
            let (wave, [x, y, z]) = (site.wave, site.workgroup);
            write!(f, "\n  in wave {wave} of workgroup ({x}, {y}, {z})")?;
        }
        if let Some(rule) = self.kind.rule() {
            write!(f, "\n  rule: {rule}")?;
        }
        (self.remedy().iter()).try_for_each(|remedy| write!(f, "\nhelp: {remedy}"))
    }
}

impl std::error::Error for Fault {}
