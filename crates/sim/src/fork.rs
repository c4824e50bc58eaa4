//! Branches that split a wave's lanes, and keep the other path on a stack in the first SGPRs.

use wavetap_isa::{Field, Instruction, Operand, register};

use crate::fault::FaultKind;
use crate::memory::Shared;
use crate::op::{Next, Rare};
use crate::wave::{Allocation, Source, Type, Wave};

/// The stack's depth is the top three bits of MODE.
const DEPTH_SHIFT: u32 = 29;

struct Fork {
    /// The lanes that take the branch.
    mask: Source,
    target: Source,
    next: u64,
}

/// Holds the depth that the stack had before the fork.
struct Join(Source);

/// `None` if the instruction is not one of these.
pub fn lower(
    instruction: &Instruction,
    address: u64,
    allocation: Allocation,
) -> Result<Option<Box<dyn Rare>>, FaultKind> {
    let source = |field| {
        let operand = instruction.operand(field).unwrap_or(Operand::Off);
        allocation.source(operand, Type::Bits64)
    };
    let (mask, target) = match instruction.name() {
        "s_cbranch_g_fork" => (source(Field::Src0)?, source(Field::Src1)?),
        "s_cbranch_i_fork" => {
            let target = instruction.branch_target(address).unwrap_or_default();
            (source(Field::Dst)?, Source::Constant(target))
        }
        "s_cbranch_join" => return Ok(Some(Box::new(Join(source(Field::Src0)?)))),
        _ => return Ok(None),
    };
    let next = address.wrapping_add(instruction.size() as u64);
    Ok(Some(Box::new(Fork { mask, target, next })))
}

/// The first of the four registers that hold a path's lanes and its address.
fn top(wave: &Wave) -> u8 {
    4 * (wave.mode >> DEPTH_SHIFT) as u8
}

impl Rare for Fork {
    fn run(&self, wave: &mut Wave, _: &mut Shared) -> Result<Next, FaultKind> {
        let (exec, mask) = (wave.exec(), wave.uniform(self.mask));
        let taken = (exec & mask, wave.uniform(self.target));
        let passed = (exec & !mask, self.next);
        if taken.0 == exec {
            return Ok(Next::Jump(taken.1));
        }
        if passed.0 == exec {
            return Ok(Next::Following);
        }
        // The path with fewer lanes goes first, which keeps the stack shallow.
        let (now, later) = match passed.0.count_ones() < taken.0.count_ones() {
            true => (passed, taken),
            false => (taken, passed),
        };
        wave.set_pair(top(wave), later.0);
        wave.set_pair(top(wave) + 2, later.1);
        wave.mode = wave.mode.wrapping_add(1 << DEPTH_SHIFT);
        wave.set_pair(register::EXEC, now.0);
        Ok(Next::Jump(now.1))
    }
}

impl Rare for Join {
    fn run(&self, wave: &mut Wave, _: &mut Shared) -> Result<Next, FaultKind> {
        if wave.mode >> DEPTH_SHIFT == wave.uniform(self.0) as u32 {
            return Ok(Next::Following);
        }
        wave.mode = wave.mode.wrapping_sub(1 << DEPTH_SHIFT);
        wave.set_pair(register::EXEC, wave.pair(top(wave)));
        Ok(Next::Jump(wave.pair(top(wave) + 2)))
    }
}
