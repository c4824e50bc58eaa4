//! What the checker knows of an instruction before any wave runs it.

use std::sync::atomic::{AtomicU16, Ordering};

use wavetap_isa::{
    Effect, Field, File, Instruction, Operand, RegisterSet, Registers, State, Unit, register,
};

use super::hazards::Hazards;
use super::loads::Traffic;
use super::{Breach, Rule};
use crate::code::Kernel;
use crate::wave::{Wave, mode};

/// The SGPRs at the top of an allocation that hold VCC, XNACK_MASK and FLAT_SCRATCH.
const TAIL: u32 = 6;

pub struct Check {
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    pub hazards: Hazards,
    pub traffic: Traffic,
    pub special: Special,
    /// `None` unless it writes VCC.
    pub writes_half_of_vcc: Option<bool>,
    pub unit: Unit,
    /// Whether it is `s_movrels` or `s_movreld`.
    is_relative: bool,
    pub in_tool: bool,
    pub address: u64,
    pub instruction: Instruction,
    /// A bit for each rule that has been reported here.
    reported: AtomicU16,
}

pub enum Special {
    None,
    /// It breaks a rule whenever it runs.
    Flawed(Rule, String),
    ReadsVccz,
    /// It names SGPRs that are free only in a kernel without VCC.
    NearVcc(Registers),
    ScalarLoad {
        base: u8,
        offset: i32,
    },
    /// `s_nop 0`, which is also what padding is made of.
    Nop,
}

/// An instruction's registers after M0 has moved some.
pub struct Displaced {
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    flaw: Option<String>,
}

impl Check {
    pub fn new(instruction: Instruction, address: u64, kernel: &Kernel) -> Check {
        let effects = instruction.effects();
        let (reads, writes) = sets(&effects);
        let in_tool = kernel.span_at(address).is_some();
        let vcc_written = (writes & Registers::VCC.into()).iter().count();
        Check {
            reads,
            writes,
            hazards: Hazards::of(&instruction),
            traffic: Traffic::of(&instruction, kernel),
            special: special(&instruction, &effects, address, kernel),
            writes_half_of_vcc: (vcc_written > 0).then_some(vcc_written == 1),
            unit: instruction.unit(),
            is_relative: instruction.name().starts_with("s_movrel"),
            in_tool,
            address,
            instruction,
            reported: AtomicU16::new(0),
        }
    }

    pub fn is_first_breach_of(&self, rule: Rule) -> bool {
        let bit = 1 << rule as u16;
        self.reported.fetch_or(bit, Ordering::Relaxed) & bit == 0
    }

    #[inline(always)]
    pub fn is_indexed(&self, wave: &Wave) -> bool {
        self.is_relative || wave.mode & mode::INDEXING != 0 && self.unit == Unit::VectorAlu
    }

    #[inline(never)]
    pub fn displaced(&self, kernel: &Kernel, wave: &Wave) -> Displaced {
        let m0 = wave.scalar(register::M0);
        let distance = |effect: &Effect| match (effect.field, self.instruction.name()) {
            (Some(Field::Src0), "s_movrels_b32" | "s_movrels_b64") => m0,
            (Some(Field::Dst), "s_movreld_b32" | "s_movreld_b64") => m0,
            _ if effect.registers.file != File::Vector => 0,
            (field, _) => {
                let fields = [Field::Src0, Field::Src1, Field::Src2, Field::Dst];
                let which = fields.iter().position(|one| Some(*one) == field);
                which.map_or(0, |which| (m0 >> (12 + which) & 1) * (m0 & 0xff))
            }
        };
        let (mut effects, mut flaw) = (self.instruction.effects(), None);
        for effect in &mut effects {
            let (named, distance) = (effect.registers, distance(effect));
            if distance == 0 {
                continue;
            }
            let limit = limit(named.file, self.in_tool, kernel);
            match named.end().saturating_add(distance) <= limit {
                true => effect.registers.first += distance as u8,
                false => {
                    let text = format!(
                        "m0 moves {named} by {distance}, beyond the {limit} such registers of the kernel"
                    );
                    flaw = Some(text);
                }
            }
        }
        if self.in_tool && !self.is_relative {
            flaw = Some("the tool uses the vector ALU while the guest has GPR indexing on".into());
        }
        let (reads, writes) = sets(&effects);
        Displaced {
            reads,
            writes,
            flaw,
        }
    }
}

impl Displaced {
    pub fn flaw(&self) -> Result<(), Box<Breach>> {
        (self.flaw.as_ref()).map_or(Ok(()), |text| {
            Err(Breach::new(Rule::Allocation, format_args!("{text}"), None))
        })
    }
}

fn sets(effects: &[Effect]) -> (RegisterSet, RegisterSet) {
    let reads = effects.iter().filter(|effect| effect.access.reads());
    let writes = effects.iter().filter(|effect| effect.access.writes());
    (
        reads.map(|effect| effect.registers).collect(),
        writes.map(|effect| effect.registers).collect(),
    )
}

/// How many registers of a file the code may name. On gfx90a the tail is as long as the guest needs.
fn limit(file: File, in_tool: bool, kernel: &Kernel) -> u32 {
    let descriptor = &kernel.descriptor;
    let has_tail = in_tool || kernel.target.has_architected_scratch();
    match file {
        File::Scalar => {
            (descriptor.sgprs() - TAIL * u32::from(has_tail)).min(register::FLAT_SCRATCH.into())
        }
        File::Vector => descriptor.accum_offset().min(descriptor.vgprs()),
        File::Accumulator => descriptor.vgprs().saturating_sub(descriptor.accum_offset()),
    }
}

fn special(
    instruction: &Instruction,
    effects: &[Effect],
    address: u64,
    kernel: &Kernel,
) -> Special {
    if let Some(start) = kernel.instruction_around(address) {
        let text = format!("the wave has jumped into the middle of the instruction at {start:#x}");
        return Special::Flawed(Rule::Execution, text);
    }
    let in_tool = kernel.span_at(address).is_some();
    let named = effects.iter().map(|effect| effect.registers);
    let mut numbered = named.filter(|run| run.file != File::Scalar || run.are_sgprs());
    for run in numbered.clone() {
        let limit = limit(run.file, in_tool, kernel);
        let text = if run.end() > limit {
            format!(
                "{run} is beyond the {limit} such registers that the kernel's descriptor allows"
            )
        } else if run.file != File::Scalar && run.count > 1 && run.first % 2 == 1 {
            format!("the tuple {run} does not start at an even register")
        } else {
            continue;
        };
        return Special::Flawed(Rule::Allocation, text);
    }
    let name = instruction.name();
    let uses_lds =
        instruction.unit() == Unit::Lds && !name.contains("permute") && !name.contains("swizzle");
    if in_tool && (uses_lds || name == "s_barrier") {
        return Special::Flawed(
            Rule::Memory,
            "the tool uses the guest's LDS or barrier".into(),
        );
    }
    let sgprs = kernel.descriptor.sgprs();
    if let Some(run) = numbered.find(|run| run.are_sgprs() && run.end() + 2 > sgprs) {
        return Special::NearVcc(run);
    }
    let mut operands = instruction.operands();
    match instruction.operand(Field::Base) {
        Some(Operand::Scalar { first, .. }) if name.starts_with("s_load") => Special::ScalarLoad {
            base: first,
            offset: instruction.offset(),
        },
        _ if name == "s_nop" && instruction.field(Field::Imm) == 0 => Special::Nop,
        _ if name.starts_with("s_cbranch_vcc") => Special::ReadsVccz,
        _ if operands.any(|(_, operand)| operand == Operand::State(State::Vccz)) => {
            Special::ReadsVccz
        }
        _ => Special::None,
    }
}
