//! Reads what a vector memory instruction does from its mnemonic and its operands.

use wavetap_isa::{Encoding, Field, Instruction, Operand};

use super::{Action, Address, MemoryOp, Request, atomic};
use crate::fault::FaultKind;
use crate::vector::Part;
use crate::wave::{Allocation, Source, Type, scalar_register};

pub fn lower(instruction: &Instruction, allocation: Allocation) -> Result<MemoryOp, FaultKind> {
    let name = instruction
        .name()
        .split_once('_')
        .map_or("", |(_, rest)| rest);
    let is_lds = instruction.encoding() == Encoding::Ds;
    let shape = if is_lds { lds_shape(name) } else { shape(name) };
    let shape = shape.filter(|_| !instruction.has(Field::Gds));
    let Shape {
        request,
        element,
        high,
        pair_stride,
    } = shape.ok_or(FaultKind::Unsupported)?;

    let vector = |field| {
        let operand = instruction
            .operand(field)
            .filter(|operand| *operand != Operand::Off);
        operand
            .map(|operand| allocation.vector(operand))
            .transpose()
    };
    let dwords = request.bytes.div_ceil(4) as usize;
    let (mut dst, mut data) = (
        vector(Field::Dst)?,
        [vector(Field::Data)?, vector(Field::Data1)?],
    );
    if name.contains("cmpswap") {
        data[1] = data[0].map(|first| first + dwords);
    }
    // A buffer instruction has one operand for both directions.
    if instruction.encoding() == Encoding::Mubuf {
        match request.action {
            Action::Load => dst = data[0].take(),
            Action::Atomic(_) if instruction.has(Field::Glc) => dst = data[0],
            _ => {}
        }
    }
    let offset = instruction.offset();
    Ok(MemoryOp {
        address: address(instruction, vector(Field::Address)?, allocation)?,
        offset: pair_stride.map_or(offset, |stride| (offset & 0xff) * stride),
        second_offset: pair_stride.map(|stride| (offset >> 8) * stride),
        request,
        data,
        dst,
        element,
        half: high.map(Part::half),
        polls: !is_lds
            && dst.is_some()
            && (instruction.has(Field::Glc) || instruction.has(Field::Scc)),
    })
}

/// What a name such as `atomic_add_x2` asks of memory.
pub fn request(name: &str) -> Option<Request> {
    shape(name).map(|shape| shape.request)
}

pub(super) fn address(
    instruction: &Instruction,
    vector: Option<usize>,
    allocation: Allocation,
) -> Result<Address, FaultKind> {
    let source = |field| {
        allocation.source(
            instruction.operand(field).unwrap_or(Operand::Off),
            Type::Bits32,
        )
    };
    let required = vector.ok_or(FaultKind::IllegalInstruction);
    Ok(match instruction.encoding() {
        Encoding::Ds => Address::Lds(required?),
        Encoding::Flat => Address::Flat(required?),
        Encoding::Global => match source(Field::Saddr)? {
            Source::Constant(_) => Address::Global(required?),
            base => Address::Based {
                base,
                vector: required?,
            },
        },
        Encoding::Scratch => Address::Scratch {
            base: source(Field::Saddr)?,
            vector,
        },
        _ => {
            let indexed = instruction.has(Field::Idxen);
            Address::Buffer {
                resource: scalar_register(instruction.operand(Field::Resource))?,
                base: source(Field::Soffset)?,
                index: vector.filter(|_| indexed),
                vector: vector
                    .filter(|_| instruction.has(Field::Offen))
                    .map(|first| first + usize::from(indexed)),
            }
        }
    })
}

struct Shape {
    request: Request,
    /// How a loaded byte or half is extended.
    element: Part,
    /// If only half of the register is involved, whether that is the high one.
    high: Option<bool>,
    /// For the instructions with two offsets, the bytes that each counts.
    pair_stride: Option<i32>,
}

impl Shape {
    fn new(action: Action, bytes: u32) -> Shape {
        Shape {
            request: Request { action, bytes },
            element: Part::WHOLE,
            high: None,
            pair_stride: None,
        }
    }

    fn moving(action: Action, bytes: u32, signed: bool, suffix: &[&str]) -> Option<Shape> {
        let high = match suffix {
            [] => None,
            ["d16"] => Some(false),
            ["d16", "hi"] => Some(true),
            _ => return None,
        };
        let element = if signed {
            Part {
                shift: 0,
                bits: 8 * bytes as u8,
                signed,
            }
        } else {
            Part::WHOLE
        };
        Some(Shape {
            element,
            high,
            ..Shape::new(action, bytes)
        })
    }

    fn atomic(operation: &str, holds: &str) -> Option<Shape> {
        let bytes = if holds.ends_with("64") { 8 } else { 4 };
        Some(Shape::new(
            Action::Atomic(atomic::combine(operation, holds)?),
            bytes,
        ))
    }
}

/// For the flat, global, scratch and buffer instructions, which share their names.
fn shape(name: &str) -> Option<Shape> {
    let words: Vec<_> = name.split('_').filter(|word| *word != "lds").collect();
    match words[..] {
        ["atomic", "pk", "add", holds] => Shape::atomic("pk_add", holds),
        ["atomic", operation, holds @ ("f32" | "f64")] => Shape::atomic(operation, holds),
        ["atomic", operation, ref size @ ..] => {
            let [signed, unsigned] = if size.is_empty() {
                ["i32", "u32"]
            } else {
                ["i64", "u64"]
            };
            match operation {
                "smin" | "smax" => Shape::atomic(&operation[1..], signed),
                _ => Shape::atomic(operation.trim_start_matches('u'), unsigned),
            }
        }
        [direction @ ("load" | "store"), size, ref suffix @ ..] => {
            let bytes = match size {
                "byte" | "ubyte" | "sbyte" => 1,
                "short" | "ushort" | "sshort" => 2,
                "dword" => 4,
                _ => 4 * size.strip_prefix("dwordx")?.parse::<u32>().ok()?,
            };
            let action = if direction == "load" {
                Action::Load
            } else {
                Action::Store
            };
            Shape::moving(action, bytes, matches!(size, "sbyte" | "sshort"), suffix)
        }
        _ => None,
    }
}

fn lds_shape(name: &str) -> Option<Shape> {
    let words: Vec<_> = name.split('_').filter(|word| *word != "rtn").collect();
    let (&[operation, holds], suffix) = words.split_first_chunk()?;
    let (action, form) = match (
        operation.strip_prefix("read"),
        operation.strip_prefix("write"),
        suffix,
    ) {
        (Some(form), ..) => (Action::Load, form),
        (_, Some(form), _) => (Action::Store, form),
        (.., [holds]) if operation == "pk" => return Shape::atomic("pk_add", holds),
        _ => return Shape::atomic(operation, holds),
    };
    let bytes = holds[1..].parse::<u32>().ok()? / 8;
    let pair_stride = match form {
        "" => None,
        "2" => Some(bytes as i32),
        _ => Some(64 * bytes as i32),
    };
    Some(Shape {
        pair_stride,
        ..Shape::moving(action, bytes, holds.starts_with('i'), suffix)?
    })
}
