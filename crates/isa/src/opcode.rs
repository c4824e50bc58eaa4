//! The rows of the opcode table.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::layout::{Encoding, Field, LAYOUTS, Layout};
use crate::table::OPCODES;
use crate::target::Target;

/// One operation in one encoding.
#[derive(Debug)]
pub struct Opcode {
    /// The mnemonic without the encoding's suffix, such as `v_add_f32`.
    pub name: &'static str,
    pub code: u16,
    pub targets: Targets,
    pub form: &'static Form,
}

/// The operands and modifiers of an opcode. Many opcodes share one.
#[derive(Debug)]
pub struct Form {
    pub encoding: Encoding,
    /// What LLVM adds to the name: `_e32`, `_e64`, `_sdwa`, `_dpp` or nothing.
    pub suffix: &'static str,
    /// In the order of the text: results first.
    pub slots: &'static [Slot],
    /// The modifiers that have an effect.
    pub modifiers: &'static [Field],
    /// An instruction is valid only if `bits & fixed_mask == fixed_bits`.
    pub fixed_mask: u128,
    pub fixed_bits: u128,
}

/// The place of one operand.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub field: Field,
    pub kind: Kind,
    /// How many registers it spans. The modifiers of a memory instruction can change that.
    pub dwords: u8,
    pub constants: Constants,
}

/// Where the text of a constant shows that an operand has only 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constants {
    Full,
    /// A literal is cut to 16 bits.
    Half,
    /// So it is here, and an inline float shows as its half-precision bits.
    Short,
}

impl Slot {
    pub(crate) const fn half(self) -> Slot {
        Slot {
            constants: Constants::Half,
            ..self
        }
    }

    pub(crate) const fn short(self) -> Slot {
        Slot {
            constants: Constants::Short,
            ..self
        }
    }
}

/// How to read an operand's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A scalar register or a constant.
    Scalar,
    Vector,
    Accumulator,
    /// A scalar register, a constant or, from 256 on, a vector register.
    Source,

    /// VCC, which no field names.
    Vcc,
    /// The dword after the instruction, which no field names.
    Literal,
    /// The offset of a scalar memory access: a number, a register or both.
    Offset,
    /// A signed distance in dwords from the next instruction.
    Branch,
    Integer,
    Hex,
    HardwareRegister,
    Message,
    WaitCounts,
    IndexMode,
}

/// A set of [`Target`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Targets(u8);

impl Targets {
    pub const ALL: Targets = Targets::of(&Target::ALL);

    pub const fn of(targets: &[Target]) -> Targets {
        match targets {
            [] => Targets(0),
            [first, rest @ ..] => Targets(1 << *first as u8 | Targets::of(rest).0),
        }
    }

    pub fn contains(self, target: Target) -> bool {
        self.0 >> target as u8 & 1 != 0
    }
}

impl Opcode {
    /// Every opcode of a target, ordered by encoding and code.
    pub fn all(target: Target) -> impl Iterator<Item = &'static Opcode> {
        OPCODES
            .iter()
            .filter(move |opcode| opcode.targets.contains(target))
    }

    pub fn find(target: Target, encoding: Encoding, code: u16) -> Option<&'static Opcode> {
        /// By encoding, then by code.
        type Index = Vec<Vec<Option<&'static Opcode>>>;
        static INDEX: LazyLock<[Index; Target::ALL.len()]> = LazyLock::new(|| {
            Target::ALL.map(|target| {
                let empty = |layout: &Layout| vec![None; layout.opcode_limit.into()];
                let mut index: Index = LAYOUTS.iter().map(empty).collect();
                for opcode in Opcode::all(target) {
                    index[opcode.form.encoding as usize][usize::from(opcode.code)] = Some(opcode);
                }
                index
            })
        });
        *INDEX[target as usize][encoding as usize].get(usize::from(code))?
    }

    /// The opcodes that a mnemonic can mean, shortest first. SDWA and DPP need their suffix.
    pub fn named(target: Target, mnemonic: &str) -> impl Iterator<Item = &'static Opcode> {
        static INDEX: LazyLock<HashMap<String, Vec<&'static Opcode>>> = LazyLock::new(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for opcode in OPCODES {
                let (name, suffix) = (opcode.name, opcode.form.suffix);
                index
                    .entry(format!("{name}{suffix}"))
                    .or_default()
                    .push(opcode);
                if matches!(suffix, "_e32" | "_e64") {
                    index.entry(name.to_owned()).or_default().push(opcode);
                }
            }
            index.values_mut().for_each(|opcodes| {
                opcodes.sort_by_key(|opcode| opcode.form.encoding.layout().bytes)
            });
            index
        });
        let opcodes = INDEX.get(mnemonic).into_iter().flatten().copied();
        opcodes.filter(move |opcode| opcode.targets.contains(target))
    }

    pub fn accepts(&self, modifier: Field) -> bool {
        self.form.modifiers.contains(&modifier)
    }
}

pub(crate) const fn opcode(
    name: &'static str,
    code: u16,
    targets: Targets,
    form: &'static Form,
) -> Opcode {
    Opcode {
        name,
        code,
        targets,
        form,
    }
}

pub(crate) const fn form(
    encoding: Encoding,
    suffix: &'static str,
    slots: &'static [Slot],
    modifiers: &'static [Field],
    fixed_mask: u128,
    fixed_bits: u128,
) -> Form {
    Form {
        encoding,
        suffix,
        slots,
        modifiers,
        fixed_mask,
        fixed_bits,
    }
}

pub(crate) const fn slot(field: Field, kind: Kind, dwords: u8) -> Slot {
    Slot {
        field,
        kind,
        dwords,
        constants: Constants::Full,
    }
}
