//! The ways in which a dispatch ends early.

use std::fmt;

/// Why a dispatch stopped. The dispatch cannot go on after one.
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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        let Some(site) = &self.site else {
            return Ok(());
        };
        let Site {
            pc,
            offset,
            disassembly,
            workgroup: [x, y, z],
            wave,
        } = &**site;
        let sign = if *offset < 0 { '-' } else { '+' };
        write!(
            f,
            "\n  at pc {pc:#x} (entry{sign}{:#x}): {disassembly}\n  in wave {wave} of workgroup ({x}, {y}, {z})",
            offset.unsigned_abs()
        )?;
        match self.kind {
            FaultKind::Private { .. } => f.write_str(
                "\nhelp: unless an index is out of range, the stack is too small: raise hipLimitStackSize",
            ),
            FaultKind::Unsupported => f.write_str("\nhelp: docs/instructions.md lists what it executes"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Fault {}
