//! Instructions in the form in which they run: operands resolved, semantics chosen.

use wavetap_isa::{Encoding, Field, Instruction, Operand, Unit, register};

use crate::fault::FaultKind;
use crate::fork;
use crate::matrix::MatrixOp;
use crate::memory::{self, MemoryOp, Shared};
use crate::scalar::ScalarOp;
use crate::system::SystemOp;
use crate::vector::{self, CrossLaneOp, VectorOp};
use crate::wave::{Allocation, Source, Type, Wave, pseudo, scalar_register};
use crate::wave_sync::WaveSyncOp;

#[repr(u8)]
pub enum Op {
    /// Waits and hints. Every result is there at once.
    Nothing,
    Scalar(ScalarOp),
    Vector(VectorOp),
    CrossLane(CrossLaneOp),
    Matrix(Box<MatrixOp>),
    Memory(MemoryOp),
    System(SystemOp),
    Rare(Box<dyn Rare>),
    WaveSync(WaveSyncOp),
    /// The target is an address until the code around it is decoded, and then an index.
    Branch {
        condition: Condition,
        target: u64,
    },
    /// A call, a return, or a jump to code that is not decoded yet. `link` takes `next`.
    Jump {
        target: Source,
        link: u8,
        next: u64,
    },
    Barrier,
    Sleep,
    End,
    /// Code is decoded ahead of the waves, so an error counts only when a wave gets here.
    Fault(FaultKind),
}

/// An instruction that is not worth a place in the inner loop, which is compiled several times.
pub trait Rare: Send + Sync {
    fn run(&self, wave: &mut Wave, shared: &mut Shared) -> Result<Next, FaultKind>;
}

/// Where a wave goes after a [`Rare`] instruction.
pub enum Next {
    Following,
    Jump(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Always,
    /// Whether the scalar pair is zero must equal the flag.
    Zero(u8, bool),
}

impl Condition {
    #[inline(always)]
    pub fn holds(self, wave: &Wave) -> bool {
        match self {
            Condition::Always => true,
            Condition::Zero(pair, wanted) => (wave.pair(pair) == 0) == wanted,
        }
    }
}

impl Op {
    pub fn lower(
        instruction: &Instruction,
        address: u64,
        allocation: Allocation,
    ) -> Result<Op, FaultKind> {
        if let Some(op) = control(instruction, address, allocation)? {
            return Ok(op);
        }
        if let Some(op) = rare(instruction, address, allocation)? {
            return Ok(Op::Rare(op));
        }
        if let Some(op) = SystemOp::lower(instruction, address, allocation)? {
            return Ok(Op::System(op));
        }
        if let Some(op) = CrossLaneOp::lower(instruction, allocation)? {
            return Ok(Op::CrossLane(op));
        }
        if let Some(op) = WaveSyncOp::lower(instruction, allocation)? {
            return Ok(Op::WaveSync(op));
        }
        use Encoding::*;
        match instruction.encoding() {
            Sop1 | Sop2 | Sopc | Sopk => ScalarOp::lower(instruction, allocation).map(Op::Scalar),
            Ds | Flat | Global | Scratch | Mubuf => {
                memory::lower(instruction, allocation).map(Op::Memory)
            }
            Mfma | MfmaScale => {
                MatrixOp::lower(instruction, allocation).map(|op| Op::Matrix(Box::new(op)))
            }
            Sopp | Smem | Mtbuf | Mimg => Err(FaultKind::Unsupported),
            _ => vector::lower(instruction, allocation).map(Op::Vector),
        }
    }

    /// Whether a wave can get to the next instruction from here, if only by returning to it.
    pub fn continues(&self) -> bool {
        match self {
            Op::Branch { condition, .. } => *condition != Condition::Always,
            Op::Jump { link, .. } => *link != pseudo::DISCARD,
            Op::End | Op::Fault(_) => false,
            _ => true,
        }
    }
}

fn rare(
    instruction: &Instruction,
    address: u64,
    allocation: Allocation,
) -> Result<Option<Box<dyn Rare>>, FaultKind> {
    match instruction.unit() {
        Unit::Control => fork::lower(instruction, address, allocation),
        Unit::VectorAlu => vector::rare::lower(instruction, allocation),
        Unit::ScalarMemory => memory::scalar::lower(instruction),
        Unit::Lds => memory::lds::lower(instruction, allocation),
        Unit::VectorMemory if instruction.name().contains("_format_") => {
            memory::typed::lower(instruction, allocation).map(Some)
        }
        Unit::VectorMemory if instruction.bypasses_registers() => {
            memory::direct::lower(instruction, allocation).map(Some)
        }
        _ => Ok(None),
    }
}

fn control(
    instruction: &Instruction,
    address: u64,
    allocation: Allocation,
) -> Result<Option<Op>, FaultKind> {
    let target = instruction.branch_target(address).unwrap_or_default();
    let branch = |condition| Op::Branch { condition, target };
    let next = address.wrapping_add(instruction.size() as u64);
    let link = || scalar_register(instruction.operand(Field::Dst));
    let computed = || {
        allocation.source(
            instruction.operand(Field::Src0).unwrap_or(Operand::Off),
            Type::Bits64,
        )
    };
    Ok(Some(match instruction.name() {
        "s_nop"
        | "v_nop"
        | "ds_nop"
        | "s_waitcnt"
        | "s_setprio"
        | "s_wakeup"
        | "s_ttracedata"
        | "s_incperflevel"
        | "s_decperflevel"
        | "v_clrexcp"
        | "s_atc_probe"
        | "s_atc_probe_buffer"
        | "s_dcache_discard"
        | "s_dcache_discard_x2" => Op::Nothing,
        // No debugger is attached.
        name if name.starts_with("s_cbranch_cdbg") => Op::Nothing,
        "s_branch" => branch(Condition::Always),
        "s_cbranch_scc0" => branch(Condition::Zero(pseudo::SCC, true)),
        "s_cbranch_scc1" => branch(Condition::Zero(pseudo::SCC, false)),
        "s_cbranch_vccz" => branch(Condition::Zero(register::VCC, true)),
        "s_cbranch_vccnz" => branch(Condition::Zero(register::VCC, false)),
        "s_cbranch_execz" => branch(Condition::Zero(register::EXEC, true)),
        "s_cbranch_execnz" => branch(Condition::Zero(register::EXEC, false)),
        "s_setpc_b64" => Op::Jump {
            target: computed()?,
            link: pseudo::DISCARD,
            next,
        },
        "s_swappc_b64" => Op::Jump {
            target: computed()?,
            link: link()?,
            next,
        },
        "s_call_b64" => Op::Jump {
            target: Source::Constant(target),
            link: link()?,
            next,
        },
        "s_barrier" => Op::Barrier,
        "s_sleep" => Op::Sleep,
        "s_endpgm" => Op::End,
        "s_trap" => Op::Fault(FaultKind::Trap {
            id: instruction.field(Field::Imm) as u16,
        }),
        _ => return Ok(None),
    }))
}
