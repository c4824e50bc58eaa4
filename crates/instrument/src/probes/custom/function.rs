//! A compiled probe: checked once, and renamed into the registers of each site.
//!
//! It follows LLVM's calling convention, with its arguments from `v0` on and its link in `s[30:31]`.

use std::ops::Range;

use wavetap_isa::{
    CodeObject, Field, File, Instruction, Operand, RegisterSet, Registers, Unit, register,
};

use crate::analysis::{Flow, Op};
use crate::cost::has;
use crate::emit::Names;
use crate::emit::code::{Body, Code, Label, k};
use crate::safeguard::Safeguard;

const LINK: u8 = 30;
const MAX_BYTES: u64 = 64 << 10;
/// In fours. The rest of a VGPR's lanes must hold a site's other scalars, if all are saved there.
const MAX_GROUPS: usize = 12;
const MAX_VECTORS: u32 = 64;
/// What a caller would supply: the scratch descriptor, pointers and ids, the stack, and the work-item's id.
const INPUTS: [Registers; 3] = [
    File::Scalar.run(0, 16),
    File::Scalar.run(32, 2),
    File::Vector.run(31, 1),
];

#[derive(Clone, Debug)]
pub struct Function {
    /// Each with the index of the one that it branches to.
    instructions: Vec<(Instruction, Option<usize>)>,
    /// The fours of SGPRs that it uses, which are moved together.
    groups: Vec<u8>,
    pub vectors: u8,
    /// Registers that it may read before writing, as compilers do with values that do not matter.
    unset: RegisterSet,
    pub writes_vcc: bool,
}

impl Function {
    /// The error follows the function's name.
    pub fn new(
        object: &CodeObject,
        code: Range<u64>,
        relocated: &[u64],
        arguments: u8,
    ) -> Result<Function, String> {
        if code.end - code.start > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes"));
        }
        if relocated.iter().any(|address| code.contains(address)) {
            return Err("needs the loader to edit it".into());
        }
        let (mut ops, mut address) = (Vec::new(), code.start);
        while address < code.end {
            let instruction = Instruction::decode(object.bytes_at(address), object.target);
            let op = Op::new(
                address,
                instruction.map_err(|error| format!("cannot be decoded: {error}"))?,
            );
            if let Some(what) = offence(&op) {
                return Err(format!("{what}, in `{}`", op.instruction));
            }
            address = op.end();
            ops.push(op);
        }
        if ops.last().is_none_or(|last| last.continues) {
            return Err("does not end in a return".into());
        }

        let link = RegisterSet::from(File::Scalar.run(LINK, 2));
        let supplied = link | File::Vector.run(0, arguments).into();
        let named = ops
            .iter()
            .fold(supplied, |named, op| named | op.reads | op.writes);
        let all_writes = ops
            .iter()
            .fold(RegisterSet::EMPTY, |all, op| all | op.writes);
        let (mut certain, mut likely, mut unset, mut is_straight) =
            (supplied, supplied, RegisterSet::EMPTY, true);
        for op in &ops {
            if let Some(input) = ((op.reads & RegisterSet::from_iter(INPUTS)) - likely)
                .iter()
                .next()
            {
                return Err(format!(
                    "reads {input}, which stands for an id, a pointer or a stack that it is not given"
                ));
            }
            if !(op.writes & link).is_empty() {
                return Err("overwrites its return address".into());
            }
            unset |= op.reads - certain;
            likely |= op.writes;
            if op.flow != Flow::Next || op.writes_exec() {
                (is_straight, likely) = (false, likely | all_writes);
            } else if is_straight {
                certain |= op.writes;
            }
        }

        let mut groups = Vec::from_iter(
            named
                .iter()
                .filter(|one| one.are_sgprs())
                .map(|one| one.first / 4),
        );
        groups.dedup();
        let vectors = (named & RegisterSet::file(File::Vector))
            .iter()
            .last()
            .map_or(0, Registers::end);
        if groups.len() > MAX_GROUPS || vectors > MAX_VECTORS {
            return Err(format!(
                "uses more than {} SGPRs or {MAX_VECTORS} VGPRs",
                4 * MAX_GROUPS
            ));
        }
        let link_to = |op: &Op| match op.flow {
            Flow::Jump(target) | Flow::Branch(target) => {
                let index = ops.binary_search_by_key(&target, |op| op.address);
                Ok((
                    op.instruction,
                    Some(index.map_err(|_| "branches out of itself")?),
                ))
            }
            _ => Ok((op.instruction, None)),
        };
        Ok(Function {
            instructions: ops.iter().map(link_to).collect::<Result<_, &str>>()?,
            groups,
            vectors: vectors as u8,
            unset: unset
                .iter()
                .filter(|one| one.file == File::Vector || one.are_sgprs())
                .collect(),
            writes_vcc: all_writes.meets(Registers::VCC),
        })
    }

    pub fn scalars(&self) -> u8 {
        4 * self.groups.len() as u8
    }

    pub fn link(&self, names: Names) -> u8 {
        self.scalar(LINK, names)
    }

    fn scalar(&self, number: u8, names: Names) -> u8 {
        names.s + 4 * self.groups.partition_point(|group| *group < number / 4) as u8 + number % 4
    }

    fn rename(&self, operand: Operand, names: Names) -> Operand {
        match operand {
            Operand::Scalar {
                first: first @ ..register::FLAT_SCRATCH,
                dwords,
            } => Operand::s(self.scalar(first, names), dwords),
            Operand::Vector { first, dwords } => Operand::v(names.v + first, dwords),
            _ => operand,
        }
    }

    pub fn write(&self, code: &mut Code, names: Names, callers: &[Label]) {
        for one in self.unset.iter() {
            let (mnemonic, operand) = match one.file {
                File::Scalar => ("s_mov_b32", Operand::s(one.first, 1)),
                _ => ("v_mov_b32", Operand::v(one.first, 1)),
            };
            code.op(mnemonic, &[self.rename(operand, names), k(0)]);
        }
        let labels = Vec::from_iter(self.instructions.iter().map(|_| code.label()));
        for ((instruction, target), label) in self.instructions.iter().zip(&labels) {
            code.bind(*label);
            if instruction.name() == "s_setpc_b64" {
                code.wait(Safeguard::WaitForUsersProbe);
                code.ret(self.link(names), callers);
                continue;
            }
            let mut draft = instruction.draft();
            draft
                .operands
                .iter_mut()
                .for_each(|operand| *operand = self.rename(*operand, names));
            code.encode(&draft, |renamed| match target {
                Some(target) => Body::Branch(renamed, labels[*target]),
                None => Body::Plain(renamed),
            });
        }
    }
}

/// What an instruction does that a probe may not.
fn offence(op: &Op) -> Option<&'static str> {
    let (name, named) = (op.name(), op.reads | op.writes);
    let is_return = op.flow == Flow::IndirectJump
        && op.instruction.operand(Field::Src0) == Some(Operand::s(LINK, 2));
    let specials = [
        Registers::M0,
        File::Scalar.run(register::XNACK_MASK, 2),
        File::Scalar.run(register::TTMP0, 16),
    ];
    Some(match op.flow {
        _ if is_return => return None,
        Flow::Call(_) | Flow::IndirectCall | Flow::IndirectJump => "calls a function",
        Flow::End => "ends the wave",
        _ if name == "s_getpc_b64" => "uses a global variable or calls a function",
        _ if name.starts_with("scratch_") || named.meets(File::Scalar.run(32, 2)) => "uses a stack",
        _ if op.unit == Unit::Lds && !has(name, &["permute", "swizzle"]) => "uses LDS",
        _ if name == "s_barrier" => "waits at a barrier",
        _ if op.unit == Unit::Matrix
            || !(named & RegisterSet::file(File::Accumulator)).is_empty() =>
        {
            "uses the matrix cores or their registers"
        }
        _ if has(
            name,
            &[
                "s_setreg",
                "s_setvskip",
                "gpr_idx",
                "_fork",
                "_join",
                "s_rfe",
                "s_setprio",
            ],
        ) || specials.iter().any(|special| named.meets(*special))
            || op.writes.meets(Registers::FLAT_SCRATCH) =>
        {
            "changes or uses the wave's special registers"
        }
        _ => return None,
    })
}
