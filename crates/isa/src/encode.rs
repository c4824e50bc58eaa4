//! Opcodes, operands and modifiers to bytes.
//!
//! Whatever is built is decoded again and must show the operands that were asked for, so the rules
//! for what a field can hold are written once, in the decoder.

use crate::decode::{Instruction, SADDR_OFF};
use crate::layout::{Encoding, Field};
use crate::opcode::{Kind, Opcode, Slot};
use crate::operand::{Operand, register};
use crate::target::Target;

/// An instruction as values, which need not fit together yet.
///
/// ```
/// use wavetap_isa::{Draft, Field, Operand, Target};
///
/// let operands = [Operand::v(1, 1), Operand::v(2, 2), Operand::Off];
/// let load = Draft::new(Target::Gfx942, "global_load_dword", &operands);
/// let load = load.offset(-8).with(Field::Glc, 1).encode()?;
/// assert_eq!(load.to_string(), "global_load_dword v1, v[2:3], off offset:-8 sc0");
///
/// let mut moved = load.draft();
/// moved.operands[0] = Operand::a(7, 1);
/// assert_eq!(moved.encode()?.bytes().len(), 8);
/// # Ok::<(), wavetap_isa::EncodeError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Draft<'a> {
    target: Target,
    choice: Choice<'a>,
    /// In the order of the text.
    pub operands: Vec<Operand>,
    modifiers: Vec<(Field, u32)>,
    offset: i32,
}

#[derive(Clone, Copy, Debug)]
enum Choice<'a> {
    Mnemonic(&'a str),
    Opcode(&'static Opcode),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode {mnemonic} for {target}: {misfit}")]
pub struct EncodeError {
    pub mnemonic: String,
    pub target: Target,
    pub misfit: Misfit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("there is no such instruction")]
    Opcode,
    #[error("it takes {0} operands")]
    OperandCount(usize),
    #[error("operand {0} cannot be {1:?}")]
    Operand(usize, Operand),
    #[error("its {0:?} cannot be {1}")]
    Modifier(Field, u32),
    #[error("its offset cannot be {0}")]
    Offset(i32),
    #[error("operand {0} must start at an even register")]
    Misaligned(usize),
    #[error("the vector ALU reads at most one scalar register or literal")]
    ConstantBus,
}

/// The modifiers that follow from the operands or the offset.
const IMPLIED: [Field; 9] = {
    use Field::*;
    [
        Scalar0, Scalar1, Acc, Acc0, Acc1, HasAddress, HasImm, Soffset, Offset,
    ]
};

impl<'a> Draft<'a> {
    /// A mnemonic with no suffix such as `_e64` gets the shortest plain encoding that fits.
    pub fn new(target: Target, mnemonic: &'a str, operands: &[Operand]) -> Draft<'a> {
        Draft {
            target,
            choice: Choice::Mnemonic(mnemonic),
            operands: operands.to_vec(),
            modifiers: Vec::new(),
            offset: 0,
        }
    }

    pub fn of(target: Target, opcode: &'static Opcode, operands: &[Operand]) -> Draft<'a> {
        Draft {
            choice: Choice::Opcode(opcode),
            ..Draft::new(target, "", operands)
        }
    }

    /// Sets a modifier. One that is not set has the value that LLVM's assembler gives it.
    pub fn with(mut self, modifier: Field, value: u32) -> Draft<'a> {
        self.modifiers.push((modifier, value));
        self
    }

    /// Sets the constant part of a memory address, in bytes.
    pub fn offset(mut self, offset: i32) -> Draft<'a> {
        self.offset = offset;
        self
    }

    pub fn encode(&self) -> Result<Instruction, EncodeError> {
        let (mnemonic, mut outcome) = match self.choice {
            Choice::Opcode(opcode) => (opcode.name, self.encode_as(opcode)),
            Choice::Mnemonic(mnemonic) => (mnemonic, Err(Misfit::Opcode)),
        };
        if let Choice::Mnemonic(mnemonic) = self.choice {
            for opcode in Opcode::named(self.target, mnemonic) {
                outcome = outcome.or_else(|_| self.encode_as(opcode));
            }
        }
        outcome.map_err(|misfit| EncodeError {
            mnemonic: mnemonic.into(),
            target: self.target,
            misfit,
        })
    }

    fn encode_as(&self, opcode: &'static Opcode) -> Result<Instruction, Misfit> {
        if !opcode.targets.contains(self.target) {
            return Err(Misfit::Opcode);
        }
        let mut built = Instruction::blank(self.target, opcode);
        for (field, value) in defaults(opcode) {
            if opcode.accepts(*field) || opcode.form.encoding == Encoding::Vop3p {
                built.set(*field, *value);
            }
        }
        for &(field, value) in &self.modifiers {
            built.set(field, value);
            if !opcode.accepts(field) || built.field(field) != value {
                return Err(Misfit::Modifier(field, value));
            }
        }
        let slots: Vec<Slot> = built.slots().collect();
        if slots.len() != self.operands.len() {
            return Err(Misfit::OperandCount(slots.len()));
        }
        let pairs = || {
            slots
                .iter()
                .copied()
                .zip(self.operands.iter().copied())
                .enumerate()
        };
        for (_, (slot, operand)) in pairs() {
            place(&mut built, slot, operand);
        }
        if self.offset != 0 {
            place_offset(&mut built, self.offset);
            let applies = opcode.accepts(Field::Offset) || opcode.accepts(Field::HasImm);
            let in_range = built.encoding() != Encoding::Flat || self.offset < 4096;
            if !applies || !in_range || built.offset() != self.offset {
                return Err(Misfit::Offset(self.offset));
            }
        }
        for (index, (slot, operand)) in pairs() {
            if built.read(slot) != Some(operand) {
                return Err(Misfit::Operand(index, operand));
            }
            if let Operand::Vector { first, dwords: 2.. }
            | Operand::Accumulator { first, dwords: 2.. } = operand
                && first % 2 == 1
                && opcode.name != "ds_read_b96_tr_b6"
            {
                return Err(Misfit::Misaligned(index));
            }
        }
        check_constant_bus(&built)?;
        match Instruction::decode(&built.raw(), self.target) {
            Ok(decoded) if std::ptr::eq(decoded.opcode(), opcode) => Ok(decoded),
            // The operands are good, so a modifier has set a bit that this opcode fixes.
            _ => Err(self
                .modifiers
                .last()
                .map_or(Misfit::Opcode, |&(field, value)| {
                    Misfit::Modifier(field, value)
                })),
        }
    }
}

impl Instruction {
    /// Its opcode, operands and modifiers, to change and encode again.
    pub fn draft(&self) -> Draft<'static> {
        let operands: Vec<_> = self.operands().map(|(_, operand)| operand).collect();
        let modifiers = self.opcode().form.modifiers.iter();
        let modifiers = modifiers.filter(|field| !IMPLIED.contains(field));
        let mut draft = Draft::of(self.target(), self.opcode(), &operands);
        draft.modifiers = modifiers.map(|&field| (field, self.field(field))).collect();
        // With a register to add, a scalar access has an offset even if that is 0.
        let both = self.has(Field::HasSoffset) && self.has(Field::HasImm);
        if both {
            draft.modifiers.push((Field::HasImm, 1));
        }
        if both || self.opcode().accepts(Field::Offset) {
            draft.offset = self.offset();
        }
        draft
    }
}

fn defaults(opcode: &Opcode) -> &'static [(Field, u32)] {
    use Field::*;
    match opcode.form.encoding {
        Encoding::Vop3p if !opcode.name.contains("_mix") => &[(OpSelHi, 3), (OpSelHi2, 1)],
        Encoding::Vop1Dpp | Encoding::Vop2Dpp => {
            &[(RowMask, 15), (BankMask, 15), (DppControl, 0xe4)]
        }
        Encoding::Vop1Sdwa | Encoding::Vop2Sdwa | Encoding::VopcSdwa => {
            &[(DstSel, 6), (DstUnused, 2), (Src0Sel, 6), (Src1Sel, 6)]
        }
        Encoding::Mtbuf => &[(Format, 1)],
        _ => &[],
    }
}

/// Writes what it can of an operand. The caller reads it back to see whether that was all.
fn place(built: &mut Instruction, slot: Slot, operand: Operand) {
    let (field, code) = (slot.field, operand.source_code());
    let is_vector = matches!(
        operand,
        Operand::Vector { .. } | Operand::Accumulator { .. }
    );
    let accepted = |built: &mut Instruction, flag: Field| {
        if built.opcode().accepts(flag) {
            built.set(flag, 1);
        }
    };
    match (slot.kind, field, operand) {
        (.., Operand::Literal(value)) if built.encoding().layout().bytes == 4 => {
            built.set_literal(value);
            if slot.kind != Kind::Literal {
                built.set(field, code);
            }
        }
        (Kind::Vcc, ..) => {}
        (Kind::Offset, _, Operand::Immediate(offset)) => {
            built.set(Field::HasImm, 1);
            built.set(Field::Imm, offset as u32);
        }
        (Kind::Offset, ..) if built.has(Field::HasSoffset) => built.set(Field::Soffset, code),
        (_, Field::Base, _) => built.set(field, code / 2),
        (_, Field::Resource | Field::Sampler, _) => built.set(field, code / 4),
        (_, Field::Saddr, Operand::Off) => built.set(field, SADDR_OFF),
        (_, Field::Sdst, _) if built.encoding() == Encoding::VopcSdwa => {
            if built.has(Field::ExplicitSdst) || code != register::VCC.into() {
                built.set(Field::ExplicitSdst, 1);
                built.set(field, code);
            }
        }
        _ => built.set(field, code),
    }
    match (slot.kind, field, operand) {
        (Kind::Accumulator, ..) => {}
        (_, Field::Src0, Operand::Accumulator { .. }) => accepted(built, Field::Acc0),
        (_, Field::Src1, Operand::Accumulator { .. }) => accepted(built, Field::Acc1),
        (.., Operand::Accumulator { .. }) => accepted(built, Field::Acc),
        (Kind::Vector, Field::Src0, _) if !is_vector => accepted(built, Field::Scalar0),
        (Kind::Vector, Field::Src1, _) if !is_vector => accepted(built, Field::Scalar1),
        (_, Field::Address, _) if is_vector && built.target().has_architected_scratch() => {
            built.set(Field::HasAddress, 1)
        }
        _ => {}
    }
}

fn place_offset(built: &mut Instruction, offset: i32) {
    if built.encoding() != Encoding::Smem {
        return built.set(Field::Offset, offset as u32);
    }
    if !built.has(Field::HasImm) && !built.has(Field::HasSoffset) {
        built.set(Field::Soffset, built.field(Field::Imm));
        built.set(Field::HasSoffset, 1);
    }
    built.set(Field::HasImm, 1);
    built.set(Field::Imm, offset as u32);
}

fn check_constant_bus(built: &Instruction) -> Result<(), Misfit> {
    if !built.name().starts_with("v_") {
        return Ok(());
    }
    let mut used = None;
    for (place, (slot, operand)) in built.operands().enumerate() {
        let is_result = slot.field == Field::Dst || slot.field == Field::Sdst && place < 2;
        let is_lane = slot.field == Field::Src1 && built.name() == "v_writelane_b32";
        let on_bus = match operand {
            Operand::Scalar { first, .. } => !(is_result || is_lane && first == register::M0),
            Operand::Literal(_) | Operand::State(_) => true,
            _ => false,
        };
        if on_bus && *used.get_or_insert(operand.source_code()) != operand.source_code() {
            return Err(Misfit::ConstantBus);
        }
    }
    Ok(())
}
