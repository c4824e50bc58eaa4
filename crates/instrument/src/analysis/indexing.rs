//! Instructions that reach registers which they do not name, or switch the vector ALU off.

use wavetap_isa::{Field, File, Operand, Registers, register};

use super::addresses::constant;
use super::{Op, Program};
use crate::refusal::{Reason, Refusal};

const MODE: u32 = 1;
/// The bits of MODE that turn on GPR indexing, and the skipping of vector instructions.
const DANGEROUS_MODES: u64 = 3 << 27;

pub fn check(program: &mut Program) -> Result<(), Refusal> {
    for block in &program.blocks {
        let mut highest_m0 = None;
        for op in program.ops[block.ops.clone()]
            .iter()
            .filter(|op| !op.unit.is_vector() || op.writes.meets(Registers::M0))
        {
            let refuse = |reason: Reason, why| {
                Err(reason.because(format!("{} at {:#x} {why}", op.name(), op.address)))
            };
            match op.name() {
                "s_movrels_b32" | "s_movrels_b64" => program.indexes_scalars = true,
                "s_movreld_b32" | "s_movreld_b64" => {
                    let Some(reach) = reach(op, highest_m0) else {
                        return refuse(
                            Reason::IndirectRegisters,
                            "may write any SGPR, since the range of M0 is not known",
                        );
                    };
                    program.named.insert(reach);
                    program.indexes_scalars = true;
                }
                "s_set_gpr_idx_on" => program.indexes_vectors = true,
                "s_cbranch_g_fork" | "s_cbranch_i_fork" | "s_cbranch_join" => {
                    return refuse(Reason::IndirectRegisters, "keeps a stack in SGPRs");
                }
                "s_setvskip" => {
                    return refuse(
                        Reason::UnsupportedInstruction,
                        "would skip the probe's instructions too",
                    );
                }
                "s_rfe_b64" | "s_rfe_restore_b64" => {
                    return refuse(Reason::UnsupportedInstruction, "belongs to a trap handler");
                }
                "s_setreg_b32" | "s_setreg_imm32_b32" if sets_dangerous_mode(op) => {
                    return refuse(
                        Reason::IndirectRegisters,
                        "may turn on GPR indexing or vector skipping",
                    );
                }
                _ => {}
            }
            if op.writes.meets(Registers::M0) {
                highest_m0 = highest_result(op);
            }
        }
    }
    Ok(())
}

fn highest_result(op: &Op) -> Option<u32> {
    let sources = [Field::Src0, Field::Src1].map(|field| constant(op.instruction.operand(field)));
    let is_bounded = matches!(op.name(), "s_mov_b32" | "s_and_b32" | "s_min_u32");
    sources.into_iter().flatten().min().filter(|_| is_bounded)
}

/// The SGPRs that `s_movreld` may write.
fn reach(op: &Op, highest_m0: Option<u32>) -> Option<Registers> {
    let Operand::Scalar { first, dwords } = op.instruction.operand(Field::Dst)? else {
        return None;
    };
    let reach = File::Scalar.run(first, u8::try_from(highest_m0?).ok()?.checked_add(dwords)?);
    (reach.end() <= register::FLAT_SCRATCH.into()).then_some(reach)
}

fn sets_dangerous_mode(op: &Op) -> bool {
    let field = op.instruction.field(Field::Imm);
    let (id, shift, width) = (field & 63, field >> 6 & 31, (field >> 11 & 31) + 1);
    id == MODE && ((1u64 << width) - 1) << shift & DANGEROUS_MODES != 0
}
