//! The scalar ALU.

use wavetap_isa::{Encoding, Field, Instruction, Operand, register};

use crate::fault::FaultKind;
use crate::wave::{Allocation, Source, Type, Wave, pseudo};

/// A scalar operation. Narrow sources arrive zero-extended, and a narrow result is cut to size.
#[derive(Clone, Copy)]
enum Rule {
    /// SCC stays as it is.
    Quiet(fn(u64, u64) -> u64),
    /// SCC tells whether the result is not zero.
    Tested(fn(u64, u64) -> u64),
    /// Reads SCC, and gives its new value.
    Flagged(fn(u64, u64, bool) -> (u64, bool)),
    /// SCC tells whether the sources, less, equal or greater, match these three bits.
    Compare { accepted: u8, signed: bool },
    /// Combines the source with EXEC into EXEC. The result is the old EXEC, or else the new.
    Exec {
        combine: fn(u64, u64) -> u64,
        saves_old: bool,
    },
}

pub struct ScalarOp {
    rule: Rule,
    /// Each with the mask of its width.
    sources: [(Source, u64); 2],
    dst: u8,
    wide: bool,
}

impl ScalarOp {
    pub fn lower(instruction: &Instruction, allocation: Allocation) -> Result<ScalarOp, FaultKind> {
        let name = instruction.name().trim_start_matches("s_");
        let rule = rule(name).ok_or(FaultKind::Unsupported)?;
        let slots = instruction.opcode().form.slots;
        let is_wide = |field| {
            slots
                .iter()
                .any(|slot| slot.field == field && slot.dwords == 2)
        };
        let source = |field| {
            let (holds, mask) = match is_wide(field) {
                true if name.ends_with("i64") => (Type::Signed64, !0),
                true => (Type::Bits64, !0),
                false => (Type::Bits32, u32::MAX.into()),
            };
            let operand = match instruction.operand(field) {
                Some(Operand::Immediate(value)) if !name.ends_with("u32") => {
                    Operand::Immediate((value as i16).into())
                }
                operand => operand.unwrap_or(Operand::Off),
            };
            allocation
                .source(operand, holds)
                .map(|source| (source, mask))
        };
        // An instruction with one source gets its destination as the second.
        let [a, b] = match instruction.encoding() {
            Encoding::Sopk if name.starts_with("cmpk") => [Field::Dst, Field::Imm],
            Encoding::Sopk => [Field::Imm, Field::Dst],
            Encoding::Sop1 => [Field::Src0, Field::Dst],
            _ => [Field::Src0, Field::Src1],
        };
        let dst = match instruction.operand(Field::Dst) {
            Some(Operand::Scalar { first, .. }) => first,
            _ => pseudo::DISCARD,
        };
        Ok(ScalarOp {
            rule,
            sources: [source(a)?, source(b)?],
            dst,
            wide: is_wide(Field::Dst),
        })
    }

    #[inline(always)]
    pub fn run(&self, wave: &mut Wave) {
        let [(a, a_mask), (b, b_mask)] = self.sources;
        let (a, b) = (wave.uniform(a) & a_mask, wave.uniform(b) & b_mask);
        let result = match self.rule {
            Rule::Quiet(compute) => compute(a, b),
            Rule::Tested(compute) => {
                let result = compute(a, b);
                wave.set_scc(if self.wide {
                    result != 0
                } else {
                    result as u32 != 0
                });
                result
            }
            Rule::Flagged(compute) => {
                let (result, scc) = compute(a, b, wave.scc());
                wave.set_scc(scc);
                result
            }
            Rule::Compare { accepted, signed } => {
                let order = if signed {
                    (a as i32).cmp(&(b as i32))
                } else {
                    a.cmp(&b)
                };
                return wave.set_scc(accepted >> (order as i8 + 1) & 1 != 0);
            }
            Rule::Exec { combine, saves_old } => {
                let (old, new) = (wave.exec(), combine(a, wave.exec()));
                wave.set_pair(self.dst, if saves_old { old } else { new });
                wave.set_pair(register::EXEC, new);
                return wave.set_scc(new != 0);
            }
        };
        match self.wide {
            true => wave.set_pair(self.dst, result),
            false => wave.set_scalar(self.dst, result as u32),
        }
    }
}

/// The outcomes that a comparison such as `le` accepts: less, equal, greater and unordered, from bit 0.
pub fn accepted_outcomes(predicate: &str) -> Option<u8> {
    const ORDERED: [&str; 8] = ["f", "lt", "eq", "le", "gt", "lg", "ge", "o"];
    const UNORDERED: [&str; 8] = ["u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"];
    let predicate = match predicate {
        "ne" => "lg",
        "t" => "tru",
        other => other,
    };
    ORDERED
        .iter()
        .chain(&UNORDERED)
        .position(|name| *name == predicate)
        .map(|bits| bits as u8)
}

fn logic(name: &str) -> Option<fn(u64, u64) -> u64> {
    Some(match name {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "andn1" => |a, b| !a & b,
        "andn2" => |a, b| a & !b,
        "orn1" => |a, b| !a | b,
        "orn2" => |a, b| a | !b,
        "nand" => |a, b| !(a & b),
        "nor" => |a, b| !(a | b),
        "xnor" => |a, b| !(a ^ b),
        "not" => |a, _| !a,
        _ => return None,
    })
}

fn rule(name: &str) -> Option<Rule> {
    use Rule::*;
    match name.split('_').collect::<Vec<_>>()[..] {
        ["cmp" | "cmpk", predicate, kind] => {
            return Some(Compare {
                accepted: accepted_outcomes(predicate)?,
                signed: kind == "i32",
            });
        }
        [operation, kind @ ("saveexec" | "wrexec"), _] => {
            return Some(Exec {
                combine: logic(operation)?,
                saves_old: kind == "saveexec",
            });
        }
        [operation, _] if let Some(combine) = logic(operation) => return Some(Tested(combine)),
        _ => {}
    }
    Some(match name {
        "mov_b32" | "mov_b64" | "movk_i32" => Quiet(|a, _| a),
        "cselect_b32" | "cselect_b64" | "cmov_b32" | "cmov_b64" | "cmovk_i32" => {
            Flagged(|a, b, scc| (if scc { a } else { b }, scc))
        }

        "add_u32" => Flagged(|a, b, _| carried(a + b)),
        "addc_u32" => Flagged(|a, b, carry| carried(a + b + u64::from(carry))),
        "sub_u32" => Flagged(|a, b, _| carried(a.wrapping_sub(b))),
        "subb_u32" => Flagged(|a, b, borrow| carried(a.wrapping_sub(b + u64::from(borrow)))),
        "add_i32" | "addk_i32" => Flagged(|a, b, _| overflowed(signed(a) + signed(b))),
        "sub_i32" => Flagged(|a, b, _| overflowed(signed(a) - signed(b))),
        "lshl1_add_u32" => Flagged(|a, b, _| carried((a << 1) + b)),
        "lshl2_add_u32" => Flagged(|a, b, _| carried((a << 2) + b)),
        "lshl3_add_u32" => Flagged(|a, b, _| carried((a << 3) + b)),
        "lshl4_add_u32" => Flagged(|a, b, _| carried((a << 4) + b)),
        "mul_i32" | "mulk_i32" => Quiet(|a, b| a * b),
        "mul_hi_u32" => Quiet(|a, b| (a * b) >> 32),
        "mul_hi_i32" => Quiet(|a, b| ((signed(a) * signed(b)) >> 32) as u64),
        "min_u32" => Flagged(|a, b, _| (a.min(b), a < b)),
        "max_u32" => Flagged(|a, b, _| (a.max(b), a > b)),
        "min_i32" => Flagged(|a, b, _| (signed(a).min(signed(b)) as u64, signed(a) < signed(b))),
        "max_i32" => Flagged(|a, b, _| (signed(a).max(signed(b)) as u64, signed(a) > signed(b))),
        "abs_i32" => Tested(|a, _| signed(a).unsigned_abs()),
        "absdiff_i32" => Tested(|a, b| signed(a.wrapping_sub(b)).unsigned_abs()),
        "sext_i32_i8" => Quiet(|a, _| a as i8 as u64),
        "sext_i32_i16" => Quiet(|a, _| a as i16 as u64),

        "lshl_b32" => Tested(|a, b| a << (b & 31)),
        "lshl_b64" => Tested(|a, b| a << (b & 63)),
        "lshr_b32" => Tested(|a, b| a >> (b & 31)),
        "lshr_b64" => Tested(|a, b| a >> (b & 63)),
        "ashr_i32" => Tested(|a, b| (signed(a) >> (b & 31)) as u64),
        "ashr_i64" => Tested(|a, b| (a as i64 >> (b & 63)) as u64),
        "bfm_b32" => Quiet(|a, b| ((1 << (a & 31)) - 1) << (b & 31)),
        "bfm_b64" => Quiet(|a, b| ((1 << (a & 63)) - 1) << (b & 63)),
        "bfe_u32" => Tested(|a, b| extract(a >> (b & 31), b, false)),
        "bfe_u64" => Tested(|a, b| extract(a >> (b & 63), b, false)),
        "bfe_i32" => Tested(|a, b| extract((signed(a) >> (b & 31)) as u64, b, true)),
        "bfe_i64" => Tested(|a, b| extract((a as i64 >> (b & 63)) as u64, b, true)),
        "pack_ll_b32_b16" => Quiet(|a, b| a & 0xffff | b << 16),
        "pack_lh_b32_b16" => Quiet(|a, b| a & 0xffff | b & !0xffff),
        "pack_hh_b32_b16" => Quiet(|a, b| a >> 16 | b & !0xffff),

        "brev_b32" => Quiet(|a, _| a.reverse_bits() >> 32),
        "brev_b64" => Quiet(|a, _| a.reverse_bits()),
        "bcnt0_i32_b32" => Tested(|a, _| (a as u32).count_zeros().into()),
        "bcnt0_i32_b64" => Tested(|a, _| a.count_zeros().into()),
        "bcnt1_i32_b32" | "bcnt1_i32_b64" => Tested(|a, _| a.count_ones().into()),
        "ff0_i32_b32" => Quiet(|a, _| found((a as u32).trailing_ones(), 32)),
        "ff0_i32_b64" => Quiet(|a, _| found(a.trailing_ones(), 64)),
        "ff1_i32_b32" | "ff1_i32_b64" => Quiet(|a, _| found(a.trailing_zeros(), 64)),
        "flbit_i32_b32" => Quiet(|a, _| found((a as u32).leading_zeros(), 32)),
        "flbit_i32_b64" => Quiet(|a, _| found(a.leading_zeros(), 64)),
        "flbit_i32" => Quiet(|a, _| found((a as i32 ^ a as i32 >> 31).leading_zeros(), 32)),
        "flbit_i32_i64" => Quiet(|a, _| found((a as i64 ^ a as i64 >> 63).leading_zeros(), 64)),
        "bitset0_b32" => Quiet(|bit, old| old & !(1 << (bit & 31))),
        "bitset0_b64" => Quiet(|bit, old| old & !(1 << (bit & 63))),
        "bitset1_b32" => Quiet(|bit, old| old | 1 << (bit & 31)),
        "bitset1_b64" => Quiet(|bit, old| old | 1 << (bit & 63)),
        "bitcmp0_b32" => Flagged(|a, bit, _| (0, a >> (bit & 31) & 1 == 0)),
        "bitcmp0_b64" => Flagged(|a, bit, _| (0, a >> (bit & 63) & 1 == 0)),
        "bitcmp1_b32" => Flagged(|a, bit, _| (0, a >> (bit & 31) & 1 == 1)),
        "bitcmp1_b64" => Flagged(|a, bit, _| (0, a >> (bit & 63) & 1 == 1)),
        "wqm_b32" | "wqm_b64" => Tested(|a, _| per_quad(a, |quad| 15 << (4 * quad))),
        "quadmask_b32" | "quadmask_b64" => Tested(|a, _| per_quad(a, |quad| 1 << quad)),
        "bitreplicate_b64_b32" => {
            Quiet(|a, _| (0..32).map(|bit| ((a >> bit & 1) * 3) << (2 * bit)).sum())
        }
        _ => return None,
    })
}

fn signed(value: u64) -> i64 {
    (value as i32).into()
}

fn carried(sum: u64) -> (u64, bool) {
    (sum, sum >> 32 != 0)
}

fn overflowed(sum: i64) -> (u64, bool) {
    (sum as u64, i32::try_from(sum).is_err())
}

/// The low bits of `value`, as many as bits 16 to 22 of `control` say.
fn extract(value: u64, control: u64, sign_extend: bool) -> u64 {
    match 64u64.saturating_sub(control >> 16 & 127) {
        64 => 0,
        unused if sign_extend => ((value << unused) as i64 >> unused) as u64,
        unused => value << unused >> unused,
    }
}

/// A bit's position, or -1 if the search ran through all `bits`.
fn found(position: u32, bits: u32) -> u64 {
    if position == bits {
        !0
    } else {
        position.into()
    }
}

/// The sum of `mark` over each group of four bits that is not zero.
fn per_quad(value: u64, mark: fn(u32) -> u64) -> u64 {
    (0..16)
        .filter(|quad| value >> (4 * quad) & 15 != 0)
        .map(mark)
        .sum()
}
