//! The pairs of instructions that hardware does not keep apart by itself.
//!
//! The rewriter has a table of its own, so that the two do not share a mistake. This one is tested
//! against LLVM's hazard pass.

use wavetap_isa::{
    Effect, Encoding, Field, File, Instruction, Operand, RegisterSet, Registers, State, Target,
    Unit,
};

const NONE: RegisterSet = RegisterSet::EMPTY;
const SCALARS: RegisterSet = RegisterSet::file(File::Scalar);

/// If the registers of `first` and `then` meet, wait states must lie between the two.
struct Row {
    /// Follows the words "after".
    what: &'static str,
    first: fn(&Facts) -> (RegisterSet, u8),
    then: fn(&Facts) -> RegisterSet,
}

#[rustfmt::skip]
const ROWS: &[Row] = &[
    Row { what: "the vector ALU wrote it, vector memory may read",
          first: |i| (i.valu_writes() & SCALARS, 5),
          then: |i| only(matches!(i.unit, Unit::VectorMemory | Unit::Flat), i.reads) },
    Row { what: "the vector ALU wrote it, a lane may be selected by",
          first: |i| (i.valu_writes() & SCALARS, 4),
          then: |i| only(i.named(&["v_readlane", "v_writelane"]), i.operand(Field::Src1)) },
    Row { what: "the vector ALU wrote it, the vector ALU may read",
          first: |i| (i.valu_writes() & SCALARS, i.by_target([0, 2, 2])),
          then: |i| only(i.unit == Unit::VectorAlu, (i.shown_reads() | i.reads & Registers::VCC.into()) - i.carry_in()) },
    Row { what: "the vector ALU wrote it, v_div_fmas may read",
          first: |i| (i.valu_writes() & SCALARS, 4),
          then: |i| only(i.named(&["v_div_fmas"]), Registers::VCC.into()) },
    Row { what: "the vector ALU wrote it, the vector ALU may read the zero flag of",
          first: |i| (i.valu_writes() & SCALARS, 5),
          then: |i| i.flag(State::Vccz, Registers::VCC) | i.flag(State::Execz, Registers::EXEC) },
    Row { what: "the vector ALU wrote it, DPP may run under",
          first: |i| (i.valu_writes() & SCALARS, 5),
          then: |i| only(i.instruction.is_dpp(), Registers::EXEC.into()) },
    Row { what: "the vector ALU wrote it, a single lane may be accessed under",
          first: |i| (i.valu_writes() & SCALARS, i.by_target([0, 4, 4])),
          then: |i| only(i.named(&["v_readlane", "v_writelane", "v_readfirstlane"]), Registers::EXEC.into()) },
    Row { what: "the vector ALU wrote it, a matrix product or a lane swap may run under",
          first: |i| (i.valu_writes() & SCALARS, 4),
          then: |i| only(i.unit == Unit::Matrix || i.named(&["v_permlane"]), Registers::EXEC.into()) },
    Row { what: "the vector ALU wrote it, DPP or a lane swap may read",
          first: |i| (i.valu_writes() - SCALARS, 2),
          then: |i| only(i.instruction.is_dpp() || i.named(&["v_permlane"]), i.reads) },
    Row { what: "the vector ALU wrote it, a matrix product may read",
          first: |i| (only(!i.named(&["v_dot"]), i.valu_writes() - SCALARS), 2),
          then: |i| only(i.unit == Unit::Matrix, i.reads) },
    Row { what: "the vector ALU wrote it, a single lane may be read from",
          first: |i| (i.valu_writes() - SCALARS, i.by_target([0, 1, 1])),
          then: |i| only(i.named(&["v_readlane", "v_readfirstlane"]), i.reads) },
    Row { what: "a transcendental wrote it, an ordinary vector instruction may read",
          first: |i| (only(i.is_transcendental(), i.writes), i.by_target([0, 1, 1])),
          then: |i| only(i.computes() && !i.is_transcendental(), i.reads) },
    Row { what: "SDWA wrote a part of it, the vector ALU may read",
          first: |i| (only(i.instruction.selects_part_of_result(), i.writes - SCALARS), i.by_target([0, 1, 1])),
          then: |i| only(i.computes(), i.reads) },
    Row { what: DOT,
          first: |i| (only(i.named(&["v_dot"]), i.writes), 3),
          then: |i| only(i.unit == Unit::VectorAlu, i.writes) | only(i.unit != Unit::Matrix, i.reads) },
    Row { what: "a wide store read it, the vector ALU may overwrite",
          first: |i| (i.wide_store(), i.by_target([1, 2, 2])),
          then: |i| only(i.computes(), i.writes) },
    Row { what: "the scalar ALU wrote it, this instruction may use",
          first: |i| (only(i.unit == Unit::ScalarAlu, i.writes & Registers::M0.into()), 1),
          then: |i| only(i.named(&["s_movrel", "s_sendmsg", "addtid"]) || i.instruction.bypasses_registers(), i.reads) },
    Row { what: SETREG,
          first: |i| (only(i.named(&["s_setreg"]), i.hardware_register()), 2),
          then: |i| only(i.named(&["s_getreg"]), i.hardware_register()) },
    Row { what: "a matrix product wrote it, the vector ALU or a product's A or B may read",
          first: |i| (i.writes, i.product().before_read),
          then: |i| match i.unit {
              Unit::Matrix => i.operand(Field::Src0) | i.operand(Field::Src1),
              unit => only(unit == Unit::VectorAlu, i.reads),
          } },
    Row { what: "a matrix product wrote it, the vector ALU may overwrite",
          first: |i| (i.writes, i.product().before_write),
          then: |i| i.valu_writes() },
    Row { what: "a matrix product wrote it, memory may read",
          first: |i| (i.writes, i.product().before_store),
          then: |i| only(i.unit.is_memory(), i.reads) },
    Row { what: "a matrix product read it as C, the vector ALU may overwrite",
          first: |i| (only(i.named(&["v_mfma"]), i.operand(Field::Src2)), i.product().before_reuse),
          then: |i| i.valu_writes() },
];

const DOT: &str = "a dot product wrote it, another opcode may use";
const SETREG: &str = "s_setreg wrote it, s_getreg may read";

/// An instruction's part in the table.
pub struct Hazards {
    /// A bit for each row in which it may come first.
    pub opens: u32,
    /// The same for coming second.
    pub meets: u32,
    /// The most wait states that it demands.
    pub reach: u8,
    /// The wait states that it provides.
    pub states: u8,
    name: &'static str,
    /// By row.
    sides: Box<[Side]>,
}

struct Side {
    row: usize,
    /// `None` on the side that comes second.
    states: Option<u8>,
    registers: RegisterSet,
}

/// The wait states that one instruction needs after another, and why.
pub struct Demand {
    pub states: u8,
    what: &'static str,
    registers: RegisterSet,
}

/// The wait states that strict mode demands between two instructions.
pub fn wait_states(first: &Instruction, then: &Instruction) -> u8 {
    let demand = Hazards::of(first).demand(&Hazards::of(then));
    demand.map_or(0, |demand| demand.states)
}

impl Hazards {
    pub fn of(instruction: &Instruction) -> Hazards {
        let facts = Facts {
            instruction,
            unit: instruction.unit(),
            effects: instruction.effects(),
            reads: instruction.reads(),
            writes: instruction.writes(),
        };
        let sides = ROWS.iter().enumerate().flat_map(|(row, rule)| {
            let (written, states) = (rule.first)(&facts);
            [(Some(states), written), (None, (rule.then)(&facts))].map(|(states, registers)| Side {
                row,
                states,
                registers,
            })
        });
        let sides: Box<[_]> = sides
            .filter(|side| side.states != Some(0) && !side.registers.is_empty())
            .collect();
        let rows = |first| {
            let chosen = sides.iter().filter(|side| side.states.is_some() == first);
            chosen.fold(0, |rows, side| rows | 1 << side.row)
        };
        Hazards {
            opens: rows(true),
            meets: rows(false),
            reach: (sides.iter().filter_map(|side| side.states).max()).unwrap_or(0),
            states: match instruction.name() {
                "s_nop" => 1 + (instruction.field(Field::Imm) & 15) as u8,
                _ => 1,
            },
            name: instruction.name(),
            sides,
        }
    }

    /// The greatest of this instruction's demands on a later one.
    pub fn demand(&self, then: &Hazards) -> Option<Demand> {
        let rows = self.opens & then.meets;
        let candidates = self.sides.iter().filter(|side| rows >> side.row & 1 != 0);
        let demands = candidates.filter_map(|first| {
            let states = first.states?;
            let mut sides = then.sides.iter();
            let second = sides.find(|side| side.row == first.row && side.states.is_none())?;
            let (what, registers) = (ROWS[first.row].what, first.registers & second.registers);
            let exempt = registers.is_empty() || what == DOT && self.name == then.name;
            (!exempt).then_some(Demand {
                states,
                what,
                registers,
            })
        });
        demands.max_by_key(|demand| demand.states)
    }
}

impl std::fmt::Display for Demand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plural = if self.states == 1 { "" } else { "s" };
        write!(
            f,
            "only {} wait state{plural} after {} ",
            self.states, self.what
        )?;
        match self.what {
            SETREG => f.write_str("a hardware register"),
            _ => super::first_run(self.registers).fmt(f),
        }
    }
}

struct Facts<'a> {
    instruction: &'a Instruction,
    unit: Unit,
    effects: Vec<Effect>,
    reads: RegisterSet,
    writes: RegisterSet,
}

/// The wait states after a matrix product, before its result is read, overwritten or stored, and
/// before its C is overwritten.
#[derive(Default)]
struct Product {
    before_read: u8,
    before_write: u8,
    before_store: u8,
    before_reuse: u8,
}

fn only(condition: bool, registers: RegisterSet) -> RegisterSet {
    if condition { registers } else { NONE }
}

impl Facts<'_> {
    fn named(&self, parts: &[&str]) -> bool {
        (parts.iter()).any(|part| self.instruction.name().contains(part))
    }

    fn by_target(&self, [gfx90a, gfx942, gfx950]: [u8; 3]) -> u8 {
        match self.instruction.target() {
            Target::Gfx90a => gfx90a,
            Target::Gfx942 => gfx942,
            Target::Gfx950 => gfx950,
        }
    }

    fn computes(&self) -> bool {
        matches!(self.unit, Unit::VectorAlu | Unit::Matrix)
    }

    fn valu_writes(&self) -> RegisterSet {
        only(self.unit == Unit::VectorAlu, self.writes)
    }

    fn operand(&self, field: Field) -> RegisterSet {
        (self.instruction.operand(field).and_then(Registers::of)).map_or(NONE, RegisterSet::from)
    }

    fn shown_reads(&self) -> RegisterSet {
        let shown = self.effects.iter().filter(|effect| effect.field.is_some());
        (shown.filter(|effect| effect.access.reads()))
            .map(|effect| effect.registers)
            .collect()
    }

    /// LLVM pads before a carry is read too. The runtime's own copy kernels do not, on any target.
    fn carry_in(&self) -> RegisterSet {
        let named = self.operand(Field::Src2);
        let carry = named | only(named.is_empty(), Registers::VCC.into());
        only(self.named(&["v_addc_", "v_subb"]), carry)
    }

    fn flag(&self, state: State, registers: Registers) -> RegisterSet {
        let mut operands = self.instruction.operands();
        let reads = operands.any(|(_, operand)| operand == Operand::State(state));
        only(self.unit == Unit::VectorAlu && reads, registers.into())
    }

    /// Stands for the register that `s_setreg` or `s_getreg` names.
    fn hardware_register(&self) -> RegisterSet {
        let id = self.instruction.field(Field::Imm) & 63;
        File::Scalar.run(128 + id as u8, 1).into()
    }

    fn is_transcendental(&self) -> bool {
        self.named(&[
            "v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_", "v_sin_", "v_cos_",
        ])
    }

    /// A buffer store with a register for its scalar offset has time enough to read its data.
    fn wide_store(&self) -> RegisterSet {
        let data = self.operand(Field::Data);
        let is_slow = matches!(
            self.instruction.encoding(),
            Encoding::Mubuf | Encoding::Mtbuf
        ) && !self.operand(Field::Soffset).is_empty();
        let stores = matches!(self.unit, Unit::VectorMemory | Unit::Flat)
            && self.named(&["_store", "_atomic"]);
        only(stores && !is_slow && data.iter().count() > 2, data)
    }

    fn product(&self) -> Product {
        let (name, target) = (self.instruction.name(), self.instruction.target());
        if self.unit != Unit::Matrix {
            return Product::default();
        }
        if self.named(&["f64"]) {
            let is_small = self.named(&["_4x4"]);
            return Product {
                before_read: if is_small {
                    6
                } else {
                    self.by_target([11, 11, 19])
                },
                before_write: if is_small { 6 } else { 11 },
                before_store: if is_small { 9 } else { 18 },
                before_reuse: 0,
            };
        }
        let is_single = name.ends_with("f32") && !name.ends_with("xf32");
        let is_wide_float = |field| self.instruction.field(field) < 2;
        let is_full_length = target == Target::Gfx90a
            || is_single
            || self.named(&["_2b_", "_4b_"])
            || self.named(&["f8f6f4"])
                && (is_wide_float(Field::Cbsz) || is_wide_float(Field::Blgp));
        let passes = match () {
            _ if self.named(&["_4x4"]) => 2,
            _ if self.named(&["_16x16"]) => 4 << u8::from(is_full_length),
            _ => 8 << u8::from(is_full_length),
        };
        // From gfx942 on, single precision has a unit of its own.
        let (after, before_reuse) = match is_single && target != Target::Gfx90a {
            true => (passes + 2, 0),
            false => (
                passes + 3 + u8::from(target == Target::Gfx950 && passes > 2),
                passes - 1,
            ),
        };
        Product {
            before_read: after,
            before_write: after,
            before_store: after,
            before_reuse,
        }
    }
}
