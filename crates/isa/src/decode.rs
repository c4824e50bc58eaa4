//! Bytes to instructions.

use crate::layout::{Encoding, Field, LAYOUTS, Span};
use crate::opcode::{Kind, Opcode, Slot};
use crate::operand::{LITERAL, Operand, register};
use crate::target::Target;

/// A valid instruction. `Display` gives the text that LLVM's disassembler gives.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    target: Target,
    opcode: &'static Opcode,
    bits: u128,
    size: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the code ends inside an instruction")]
    Truncated,
    #[error("{word:#010x} starts no instruction of {target}")]
    Invalid { word: u32, target: Target },
}

/// The value of Saddr that turns it off.
pub(crate) const SADDR_OFF: u32 = 0x7f;

impl Instruction {
    pub const MAX_SIZE: usize = 16;

    /// Decodes the instruction at the start of `bytes`.
    pub fn decode(bytes: &[u8], target: Target) -> Result<Instruction, DecodeError> {
        let word = u32::from_le_bytes(*bytes.first_chunk().ok_or(DecodeError::Truncated)?);
        let mut padded = [0; Self::MAX_SIZE];
        let available = bytes.len().min(Self::MAX_SIZE);
        padded[..available].copy_from_slice(&bytes[..available]);
        let bits = u128::from_le_bytes(padded);

        let invalid = DecodeError::Invalid { word, target };
        let layouts = LAYOUTS.iter();
        let mut opcodes = layouts
            .filter(|layout| word & layout.mask == layout.prefix)
            .filter_map(|layout| {
                Opcode::find(target, layout.encoding, layout.opcode.get(bits) as u16)
            });
        // Unless a whole product follows, `v_mfma_ld_scale_b32` stands alone.
        let complete = |opcode: &&Opcode| {
            let form = opcode.form;
            form.encoding != Encoding::MfmaScale || bits & form.fixed_mask == form.fixed_bits
        };
        let opcode = opcodes.find(complete).ok_or(invalid)?;
        if opcode.name == "v_mfma_ld_scale_b32" && available < Self::MAX_SIZE {
            return Err(DecodeError::Truncated);
        }

        let form = opcode.form;
        let mut instruction = Instruction {
            target,
            opcode,
            bits: word.into(),
            size: 4,
        };
        let is_literal = |slot: &Slot| match slot.kind {
            Kind::Literal => true,
            Kind::Scalar | Kind::Source => {
                slot.field != Field::Dst && instruction.field(slot.field) == LITERAL
            }
            _ => false,
        };
        let size = match form.encoding.layout().bytes {
            4 if form.slots.iter().any(is_literal) => 8,
            size => size,
        };
        if available < size.into() {
            return Err(DecodeError::Truncated);
        }
        instruction.bits = bits & u128::MAX >> (128 - 8 * u32::from(size));
        instruction.size = size;

        let valid = instruction.bits & form.fixed_mask == form.fixed_bits
            && instruction
                .slots()
                .all(|slot| instruction.read(slot).is_some());
        if valid { Ok(instruction) } else { Err(invalid) }
    }

    pub fn target(&self) -> Target {
        self.target
    }

    pub fn opcode(&self) -> &'static Opcode {
        self.opcode
    }

    pub fn name(&self) -> &'static str {
        self.opcode.name
    }

    pub fn encoding(&self) -> Encoding {
        self.opcode.form.encoding
    }

    /// The size in bytes, literal included.
    pub fn size(&self) -> usize {
        self.size.into()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.raw()[..self.size()].to_vec()
    }

    /// The raw bits of a field, or 0 if the encoding lacks it.
    pub fn field(&self, field: Field) -> u32 {
        let span = self.encoding().layout().span(field);
        span.map_or(0, |span| span.get(self.bits))
    }

    /// The value of a modifier, or 0 if it has no effect on this opcode.
    pub fn modifier(&self, field: Field) -> u32 {
        if self.opcode.accepts(field) {
            self.field(field)
        } else {
            0
        }
    }

    pub fn has(&self, field: Field) -> bool {
        self.modifier(field) != 0
    }

    /// The operands in the order of the text: results first.
    pub fn operands(&self) -> impl Iterator<Item = (Slot, Operand)> {
        self.slots()
            .filter_map(|slot| Some((slot, self.read(slot)?)))
    }

    pub fn operand(&self, field: Field) -> Option<Operand> {
        self.read(self.slots().find(|slot| slot.field == field)?)
    }

    /// The constant part of a memory address, in bytes.
    pub fn offset(&self) -> i32 {
        match self.encoding() {
            Encoding::Smem if self.has(Field::HasImm) => sign_extend(self.field(Field::Imm), 21),
            Encoding::Scratch | Encoding::Global => sign_extend(self.field(Field::Offset), 13),
            _ => self.field(Field::Offset) as i32,
        }
    }

    /// The function that `v_bitop3` computes. Bit `4a + 2b + c` is its value for these source bits.
    pub fn truth_table(&self) -> u8 {
        let parts = [(Field::Table0, 0), (Field::Table3, 3), (Field::Table6, 6)];
        let parts = parts.map(|(field, shift)| self.modifier(field) << shift);
        parts.iter().sum::<u32>() as u8
    }

    /// Where a branch or `s_call_b64` at `address` goes.
    pub fn branch_target(&self, address: u64) -> Option<u64> {
        self.slots().find(|slot| slot.kind == Kind::Branch)?;
        let dwords = i64::from(self.field(Field::Imm) as i16);
        Some(address.wrapping_add_signed(4 + 4 * dwords))
    }

    /// The opcode with its fields at zero, for the encoder to fill. It need not be valid.
    pub(crate) fn blank(target: Target, opcode: &'static Opcode) -> Instruction {
        let layout = opcode.form.encoding.layout();
        let bits = layout.opcode.set(layout.prefix.into(), opcode.code.into());
        Instruction {
            target,
            opcode,
            bits: bits | opcode.form.fixed_bits,
            size: layout.bytes,
        }
    }

    /// Cuts `value` to the field's width. Does nothing if the encoding lacks the field.
    pub(crate) fn set(&mut self, field: Field, value: u32) {
        if let Some(span) = self.encoding().layout().span(field) {
            self.bits = span.set(self.bits, value);
        }
    }

    pub(crate) fn set_literal(&mut self, value: u32) {
        self.bits = Span { low: 32, width: 32 }.set(self.bits, value);
    }

    pub(crate) fn raw(&self) -> [u8; Self::MAX_SIZE] {
        self.bits.to_le_bytes()
    }

    /// The form's slots, less those that a modifier removes.
    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        let flat = matches!(
            self.encoding(),
            Encoding::Flat | Encoding::Global | Encoding::Scratch
        );
        let silent_atomic = flat && self.name().contains("_atomic_") && !self.has(Field::Glc);
        let absent = match (silent_atomic || self.has(Field::Lds), flat) {
            (false, _) => None,
            (true, true) => Some(Field::Dst),
            (true, false) => Some(Field::Data),
        };
        let slots = self.opcode.form.slots.iter().copied();
        slots.filter(move |slot| Some(slot.field) != absent)
    }

    pub(crate) fn read(&self, slot: Slot) -> Option<Operand> {
        let value = self.field(slot.field);
        let literal = (self.encoding().layout().bytes == 4).then_some((self.bits >> 32) as u32);
        let source = |code| Operand::from_source(code, slot.dwords, literal);
        match slot.kind {
            Kind::Scalar => match slot.field {
                Field::Base => source(2 * value),
                Field::Resource | Field::Sampler => source(4 * value),
                Field::Saddr if value == SADDR_OFF => Some(Operand::Off),
                Field::Sdst
                    if self.encoding() == Encoding::VopcSdwa && !self.has(Field::ExplicitSdst) =>
                {
                    source(register::VCC.into())
                }
                Field::Dst if value >= 128 => None,
                _ => source(value),
            },
            Kind::Vector => match slot.field {
                Field::Address => self.address(slot),
                Field::Src0 if self.has(Field::Scalar0) => source(value),
                Field::Src1 if self.has(Field::Scalar1) => source(value),
                Field::Data if self.encoding() == Encoding::Mimg => {
                    let channels = self
                        .field(Field::Dmask)
                        .count_ones()
                        .max(slot.dwords.into());
                    let dwords = channels.div_ceil(1 + self.modifier(Field::D16));
                    self.vector(Slot {
                        dwords: dwords as u8,
                        ..slot
                    })
                }
                _ => self.vector(slot),
            },
            Kind::Source if value >= 256 => self.vector(slot),
            Kind::Source => source(value),
            Kind::Accumulator => Operand::vector(value as u8, slot.dwords, true),
            Kind::Vcc => source(register::VCC.into()),
            Kind::Literal => source(LITERAL),
            Kind::Offset if self.has(Field::HasSoffset) => source(self.field(Field::Soffset)),
            Kind::Offset if self.has(Field::HasImm) => Some(Operand::Immediate(self.offset())),
            Kind::Offset => source(value & 0x7f),
            _ => Some(Operand::Immediate(value as i32)),
        }
    }

    fn vector(&self, slot: Slot) -> Option<Operand> {
        let accumulator = match slot.field {
            // The global wave sync instructions keep their data in this field.
            Field::Address if !self.name().starts_with("ds_gws") => false,
            Field::Src0 => self.has(Field::Acc0),
            Field::Src1 => self.has(Field::Acc1),
            // The third source of a sparse product holds indices, not the accumulator.
            Field::Src2 if self.name().starts_with("v_smfmac") => false,
            Field::Scale0 | Field::Scale1 => false,
            _ => self.has(Field::Acc),
        };
        // Here Cbsz and Blgp choose the factors' formats: two of 8 bits, two of 6 and one of 4.
        let format = match slot.field {
            Field::Src0 => self.modifier(Field::Cbsz),
            Field::Src1 => self.modifier(Field::Blgp),
            _ => 0,
        };
        let dwords = match format {
            2..=4 if self.name().ends_with("f8f6f4") => [6, 6, 4][format as usize - 2],
            _ => slot.dwords,
        };
        Operand::vector(self.field(slot.field) as u8, dwords, accumulator)
    }

    fn address(&self, slot: Slot) -> Option<Operand> {
        let no_saddr = self.field(Field::Saddr) == SADDR_OFF;
        let dwords = match self.encoding() {
            Encoding::Global => 1 + u8::from(no_saddr),
            Encoding::Scratch if self.target.has_architected_scratch() => {
                self.field(Field::HasAddress) as u8
            }
            Encoding::Scratch => no_saddr.into(),
            Encoding::Mubuf | Encoding::Mtbuf => {
                (self.field(Field::Idxen) + self.field(Field::Offen)) as u8
            }
            _ => slot.dwords,
        };
        match dwords {
            0 => Some(Operand::Off),
            _ => self.vector(Slot { dwords, ..slot }),
        }
    }
}

fn sign_extend(value: u32, bits: u32) -> i32 {
    (value as i32) << (32 - bits) >> (32 - bits)
}
