//! Pads the pairs of instructions that hardware does not keep apart, where either is the tool's.
//!
//! Insertion only widens the gaps between the guest's own. The rows are coarser than the hardware's,
//! and are not shared with the simulator that judges them.

use wavetap_isa::{Field, File, Instruction, Operand, RegisterSet, Registers, Target, Unit};

use super::code::{Body, Code, Owner};
use crate::analysis::{Flow, Image, Op};
use crate::cost::has;
use crate::safeguard::Safeguard;

const SCALARS: RegisterSet = RegisterSet::file(File::Scalar);
/// After the vector ALU wrote a scalar, and after the longest matrix product.
const SLOW_SCALAR: u8 = 5;
const PRODUCT: u8 = 20;

/// The wait states that the second instruction needs after the first.
type Rule = fn(&Op, &Op) -> u8;

const RULES: [(Safeguard, Rule); 7] = [
    (Safeguard::PadSlowScalarRead, |first, then| {
        let written = valu_writes(first) & SCALARS;
        when(
            !written.is_empty() && meet(written, slow_scalar_reads(then)),
            SLOW_SCALAR,
        )
    }),
    (Safeguard::PadScalarOperand, |first, then| {
        let written = valu_writes(first) & SCALARS;
        let states = if is_cdna2(first) {
            u8::from(written.meets(Registers::VCC))
        } else {
            2
        };
        when(computes(then) && meet(written, then.reads), states)
    }),
    (Safeguard::PadCrossLaneRead, |first, then| {
        // DPP also reads the old value of its destination.
        let reads = if then.instruction.is_dpp() {
            then.reads | then.writes
        } else {
            then.reads
        };
        when(
            meet(valu_writes(first) - SCALARS, reads) && crosses_lanes(then),
            2,
        )
    }),
    (Safeguard::PadLaneRead, |first, then| {
        let reads_it = !is_cdna2(first) && meet(valu_writes(first) - SCALARS, then.reads);
        when(
            reads_it && has(then.name(), &["readlane", "readfirstlane"]),
            1,
        )
    }),
    (Safeguard::PadLateResult, |first, then| {
        const TRANSCENDENTAL: [&str; 7] = [
            "v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_", "v_sin_", "v_cos_",
        ];
        let is_partial = || {
            first.instruction.selects_part_of_result()
                || first.instruction.has(Field::OpSel)
                || has(first.name(), &["mixhi", "fp8", "bf8", "fp4"])
        };
        match meet(valu_writes(first) - SCALARS, then.reads | then.writes) {
            true if first.name().starts_with("v_dot") => 4,
            true => when(
                !is_cdna2(first) && (has(first.name(), &TRANSCENDENTAL) || is_partial()),
                1,
            ),
            false => 0,
        }
    }),
    (Safeguard::PadWideStore, |first, then| {
        when(computes(then) && meet(wide_data(first), then.writes), 2)
    }),
    (Safeguard::PadProduct, |first, then| {
        let overwrites = meet((first.reads | first.writes) - SCALARS, then.writes);
        when(
            first.unit == Unit::Matrix && (overwrites || meet(first.writes, then.reads)),
            PRODUCT,
        )
    }),
];

fn when(condition: bool, states: u8) -> u8 {
    if condition { states } else { 0 }
}

fn meet(a: RegisterSet, b: RegisterSet) -> bool {
    !(a & b).is_empty()
}

fn is_cdna2(op: &Op) -> bool {
    op.instruction.target() == Target::Gfx90a
}

fn computes(op: &Op) -> bool {
    matches!(op.unit, Unit::VectorAlu | Unit::Matrix)
}

fn crosses_lanes(op: &Op) -> bool {
    op.instruction.is_dpp() || op.unit == Unit::Matrix || op.name().starts_with("v_permlane")
}

fn valu_writes(op: &Op) -> RegisterSet {
    if op.unit == Unit::VectorAlu {
        op.writes
    } else {
        RegisterSet::EMPTY
    }
}

fn operand(op: &Op, field: Field) -> RegisterSet {
    op.instruction
        .operand(field)
        .and_then(Registers::of)
        .into_iter()
        .collect()
}

/// The scalars that an instruction reads early, or outside the vector ALU's forwarding.
fn slow_scalar_reads(op: &Op) -> RegisterSet {
    let reads_flag = || {
        op.instruction
            .operands()
            .any(|(_, operand)| matches!(operand, Operand::State(_)))
    };
    match op.unit {
        Unit::VectorMemory | Unit::Flat => op.reads,
        _ if !computes(op) => RegisterSet::EMPTY,
        _ if has(op.name(), &["lane_b32"]) => operand(op, Field::Src1) | Registers::EXEC.into(),
        _ if crosses_lanes(op) || op.name().starts_with("v_div_fmas") || reads_flag() => op.reads,
        _ => RegisterSet::EMPTY,
    }
}

/// The data of a store of more than 64 bits.
fn wide_data(op: &Op) -> RegisterSet {
    if !matches!(op.unit, Unit::VectorMemory | Unit::Flat) {
        return RegisterSet::EMPTY;
    }
    let data = operand(op, Field::Data) & op.reads;
    if data.iter().count() > 2 {
        data
    } else {
        RegisterSet::EMPTY
    }
}

/// The most wait states that any rule asks for after an instruction.
fn reach(op: &Op) -> u8 {
    match op.unit {
        Unit::Matrix => PRODUCT,
        Unit::VectorAlu => SLOW_SCALAR,
        Unit::VectorMemory | Unit::Flat => 2,
        _ => 0,
    }
}

struct Pass<'a> {
    code: &'a Code,
    /// By item.
    ops: Vec<Option<&'a Op>>,
    padding: Vec<u8>,
    /// The item of each label.
    places: Vec<usize>,
    waiting: Vec<(usize, u8)>,
    seen: Vec<(usize, u8)>,
}

pub fn pad(code: &mut Code, image: &Image, guest: &[Op], tool_registers: RegisterSet) {
    let tool = code
        .items
        .iter()
        .filter(|item| matches!(item.owner, Owner::Tool(_)));
    let tool: Vec<Op> = tool
        .filter_map(|item| Some(image.op(0, *instruction(&item.body)?)))
        .collect();
    let (mut tool, mut places) = (tool.iter(), vec![0; code.labels]);
    let ops = code
        .items
        .iter()
        .enumerate()
        .map(|(index, item)| match (&item.body, item.owner) {
            (Body::Label(label), _) => {
                places[label.0] = index;
                None
            }
            (_, Owner::Guest(op)) => guest.get(op),
            (body, _) => instruction(body).and_then(|_| tool.next()),
        });
    let ops = ops.collect();
    let mut pass = Pass {
        code,
        ops,
        padding: vec![0; code.items.len()],
        places,
        waiting: Vec::new(),
        seen: Vec::new(),
    };
    let may_multiply = guest
        .iter()
        .any(|op| op.unit == Unit::Matrix || op.is_unresolved());
    let heeds_unknown = code.has(Safeguard::PadUnknownNeighbour);

    for (index, item) in code.items.iter().enumerate() {
        if matches!(item.body, Body::Landing) && heeds_unknown {
            pass.walk(index, PRODUCT, |then, is_tool| {
                let is_guests = !((then.reads | then.writes) - SCALARS - tool_registers).is_empty();
                when(
                    is_tool && then.unit.is_vector(),
                    if is_guests && may_multiply {
                        PRODUCT
                    } else {
                        SLOW_SCALAR
                    },
                )
            });
        }
        let Some(first) = pass.ops[index] else {
            continue;
        };
        let first_is_tool = matches!(item.owner, Owner::Tool(_));
        pass.walk(index, reach(first), |then, is_tool| match () {
            _ if !first_is_tool && !is_tool => 0,
            _ if !is_tool && then.has_unknown_target() => when(
                heeds_unknown && !(valu_writes(first) - tool_registers).is_empty(),
                SLOW_SCALAR,
            ),
            _ if !then.unit.is_vector() => 0,
            _ => {
                let rules = RULES.iter().filter(|(safeguard, _)| code.has(*safeguard));
                rules.map(|(_, rule)| rule(first, then)).max().unwrap_or(0)
            }
        });
    }
    pass.break_clauses();
    let padding = pass.padding;
    for (item, padding) in code.items.iter_mut().zip(padding) {
        item.padding = padding;
    }
}

fn instruction(body: &Body) -> Option<&Instruction> {
    match body {
        Body::Plain(instruction) | Body::Branch(instruction, _) | Body::Return(instruction, _) => {
            Some(instruction)
        }
        _ => None,
    }
}

impl Pass<'_> {
    /// Pads what can run within `reach` wait states after an item. Padding only grows, so what an
    /// earlier walk has made safe stays safe.
    fn walk(&mut self, from: usize, reach: u8, needs: impl Fn(&Op, bool) -> u8) {
        self.seen.clear();
        self.waiting.push((from + 1, 0));
        while let Some((index, mut passed)) = self.waiting.pop() {
            let Some(item) = self.code.items.get(index).filter(|_| passed < reach) else {
                continue;
            };
            let mut falls = true;
            if let Some(op) = self.ops[index] {
                let needed = needs(op, matches!(item.owner, Owner::Tool(_)));
                self.padding[index] = self.padding[index].max(needed.saturating_sub(passed));
                passed += self.padding[index] + 1;
                if op.name() == "s_nop" {
                    passed += op.instruction.field(Field::Imm) as u8 & 15;
                }
                falls = matches!(op.flow, Flow::Next | Flow::Branch(_));
            }
            let targets = match &item.body {
                Body::Branch(_, label) => std::slice::from_ref(label),
                Body::Return(_, labels) => labels,
                Body::Label(_)
                    if self
                        .seen
                        .iter()
                        .any(|seen| seen.0 == index && seen.1 <= passed) =>
                {
                    continue;
                }
                Body::Label(_) => {
                    // The returns from a routine are many, and each is reached from it alone.
                    if self.seen.len() < 64 {
                        self.seen.push((index, passed));
                    }
                    &[]
                }
                _ => &[],
            };
            self.waiting
                .extend(targets.iter().map(|label| (self.places[label.0], passed)));
            self.waiting.extend(falls.then_some((index + 1, passed)));
        }
    }

    /// A page fault replays a run of adjacent memory instructions, so none may overwrite another's
    /// source. The tool's start and end no such run with the guest's.
    fn break_clauses(&mut self) {
        let mut previous = None;
        for (index, item) in self.code.items.iter().enumerate() {
            let Some(op) = self.ops[index] else { continue };
            let is_tool = matches!(item.owner, Owner::Tool(_));
            let is_memory = op.unit.is_memory() && op.unit != Unit::Lds;
            if is_memory && previous == Some(!is_tool) && self.code.has(Safeguard::BreakClause) {
                self.padding[index] = self.padding[index].max(1);
            }
            previous = is_memory.then_some(is_tool);
        }
    }
}
