//! Binds the function of a vector instruction to its operands and modifiers.

use wavetap_isa::{Encoding, Field, Instruction, Operand, register};

use super::cross_lane::Dpp;
use super::function::{Function, MAX_PARAMETERS, plain};
use super::modifier::{Incoming, Outgoing, Pair, Part};
use super::{Input, Operands, Output, VectorOp, float, integer, packing, saturating};
use crate::fault::FaultKind;
use crate::wave::{Allocation, Source, Type, scalar_register};

/// The modifiers of each source: abs, neg, sext and the SDWA selector.
const SOURCES: [(Field, [Field; 3], Option<Field>); 3] = [
    (
        Field::Src0,
        [Field::Abs0, Field::Neg0, Field::Sext0],
        Some(Field::Src0Sel),
    ),
    (
        Field::Src1,
        [Field::Abs1, Field::Neg1, Field::Sext1],
        Some(Field::Src1Sel),
    ),
    (Field::Src2, [Field::Abs2, Field::Neg2, Field::Sext2], None),
];

pub fn lower(instruction: &Instruction, allocation: Allocation) -> Result<VectorOp, FaultKind> {
    let name = instruction.name().trim_start_matches("v_");
    let lowering = Lowering {
        instruction,
        allocation,
    };
    if let Some(name) = name.strip_prefix("pk_") {
        return lowering.packed(name);
    }
    if let Some(result) = name.strip_prefix("fma_mix") {
        return lowering.mixed(result);
    }
    if name == "cvt_pk_f16_f32" {
        return lowering.two_conversions();
    }
    let function = lowering.function(name)?;
    let mut operands = lowering.operands(&function)?;
    if instruction.encoding() == Encoding::Vop3p {
        lowering.dot_product(&mut operands)?;
    } else if instruction.opcode().accepts(Field::OpSel) {
        let chosen = instruction.field(Field::OpSel);
        let is_short = |holds| matches!(holds, Type::Bits16 | Type::Half);
        for (index, input) in operands
            .inputs
            .iter_mut()
            .enumerate()
            .filter(|(_, input)| is_short(input.holds))
        {
            input.modifiers.part = Part::half(chosen >> index & 1 != 0);
        }
        if let Some(output) = operands
            .output
            .as_mut()
            .filter(|output| is_short(output.holds))
        {
            output.write_half(chosen >> 3 != 0);
        }
    }
    let dpp = instruction
        .opcode()
        .accepts(Field::DppControl)
        .then(|| Dpp::lower(instruction));
    Ok(VectorOp::new(function, operands, None, dpp.transpose()?))
}

impl Output {
    fn write_half(&mut self, high: bool) {
        self.modifiers.part = Part::half(high);
        self.modifiers.preserve = true;
    }
}

struct Lowering<'a> {
    instruction: &'a Instruction,
    allocation: Allocation,
}

impl Lowering<'_> {
    fn function(&self, name: &'static str) -> Result<Function, FaultKind> {
        let instruction = self.instruction;
        let clamps = instruction.has(Field::Clamp);
        let function = match name {
            "bitop3_b16" | "bitop3_b32" => Some(integer::truth_table(
                instruction.truth_table(),
                name.ends_with("16"),
            )),
            "cvt_pk_bf16_f32" if clamps || instruction.has(Field::Omod) => None,
            _ => packing::function(name, instruction.target())
                .or_else(|| float::function(name))
                .or_else(|| match clamps {
                    true => saturating::function(name),
                    false => integer::function(name),
                }),
        };
        Ok(Function {
            name,
            ..function.ok_or(FaultKind::Unsupported)?
        })
    }

    /// Where a function takes 16-bit floats as bits, an inline constant has their format.
    fn source(&self, operand: Operand, holds: Type) -> Result<Source, FaultKind> {
        let name = self.instruction.name();
        match operand {
            Operand::Float(float) if name.ends_with("_bf16") && !holds.is_float() => {
                Ok(Source::Constant((float.single >> 16).into()))
            }
            _ if name.starts_with("v_dot2") && name.ends_with("_f16") && !holds.is_float() => {
                self.allocation.source(operand, Type::Half)
            }
            _ => self.allocation.source(operand, holds),
        }
    }

    fn operands(&self, function: &Function) -> Result<Operands, FaultKind> {
        let instruction = self.instruction;
        let mut given = instruction
            .operands()
            .map(|(slot, operand)| (slot.field, operand));
        let dst = function
            .value
            .and_then(|_| given.next())
            .map(|(_, operand)| operand);
        let flag = function
            .has_flag
            .then(|| scalar_register(given.next().map(|(_, operand)| operand)));

        let unused = Input {
            from: Source::Constant(0),
            holds: Type::Lane,
            modifiers: Incoming::NONE,
        };
        let mut inputs = [unused; MAX_PARAMETERS];
        for (input, &holds) in inputs.iter_mut().zip(&function.parameters) {
            // A parameter that the text does not show is VCC, or the destination's old value.
            let (field, operand) = match (given.next(), holds) {
                (Some(shown), _) => shown,
                (None, Type::Lane) => continue,
                (None, Type::Mask) => (
                    Field::Sdst,
                    Operand::Scalar {
                        first: register::VCC,
                        dwords: 2,
                    },
                ),
                (None, _) => (Field::Dst, dst.unwrap_or(Operand::Off)),
            };
            *input = Input {
                from: self.source(operand, holds)?,
                holds,
                modifiers: self.incoming(field)?,
            };
        }
        let output = function
            .value
            .zip(dst)
            .map(|(holds, dst)| -> Result<Output, FaultKind> {
                Ok(Output {
                    register: self.allocation.vector(dst)?,
                    holds,
                    modifiers: self.outgoing(holds)?,
                })
            });
        Ok(Operands {
            inputs,
            output: output.transpose()?,
            flag: flag.transpose()?,
            writes_exec: instruction.name().starts_with("v_cmpx"),
        })
    }

    fn incoming(&self, field: Field) -> Result<Incoming, FaultKind> {
        let Some((_, flags, selector)) = SOURCES.into_iter().find(|(source, ..)| *source == field)
        else {
            return Ok(Incoming::NONE);
        };
        let [abs, neg, sext] = flags.map(|flag| self.instruction.has(flag));
        Ok(Incoming {
            part: self.part(selector, sext)?,
            abs,
            neg,
            ..Incoming::NONE
        })
    }

    fn outgoing(&self, holds: Type) -> Result<Outgoing, FaultKind> {
        let unused = self.instruction.modifier(Field::DstUnused);
        let float = |field| {
            if holds.is_float() {
                self.instruction.modifier(field)
            } else {
                0
            }
        };
        Ok(Outgoing {
            factor: [1.0, 2.0, 4.0, 0.5][float(Field::Omod) as usize],
            clamp: float(Field::Clamp) != 0,
            part: self.part(Some(Field::DstSel), unused == 1)?,
            preserve: unused == 2,
        })
    }

    fn part(&self, selector: Option<Field>, signed: bool) -> Result<Part, FaultKind> {
        match selector.filter(|selector| self.instruction.opcode().accepts(*selector)) {
            Some(selector) => Part::selected(self.instruction.field(selector), signed)
                .ok_or(FaultKind::IllegalInstruction),
            None => Ok(Part::WHOLE),
        }
    }

    /// For each source, whether the high result reads its high element.
    fn high_selectors(&self) -> u32 {
        match self.instruction.encoding() {
            Encoding::Vop3p => {
                self.instruction.field(Field::OpSelHi)
                    | self.instruction.field(Field::OpSelHi2) << 2
            }
            _ => 7,
        }
    }

    /// Only the dot products of two elements can choose them, and only floats can be negated.
    fn dot_product(&self, operands: &mut Operands) -> Result<(), FaultKind> {
        let instruction = self.instruction;
        let selectors = [instruction.modifier(Field::OpSel), self.high_selectors()];
        let negated = [Field::NegLo, Field::NegHi].map(|field| instruction.modifier(field));
        let [a, b, sum, _] = &mut operands.inputs;
        let chooses = instruction.opcode().accepts(Field::OpSelHi)
            && selectors.map(|bits| bits & 3) != [0, 3];
        let has_halves = instruction.name().starts_with("v_dot2");
        if chooses && !has_halves || negated != [0, 0] && !sum.holds.is_float() {
            return Err(FaultKind::Unsupported);
        }
        if has_halves {
            let bit = |fields: [u32; 2], index: u32| fields.map(|bits| bits >> index & 1 != 0);
            for (input, index) in [(a, 0), (b, 1)] {
                input.modifiers.pair = Pair {
                    from_high: bit(selectors, index),
                    neg: bit(negated, index),
                };
            }
            [sum.modifiers.neg, sum.modifiers.abs] = bit(negated, 2);
        }
        Ok(())
    }

    /// `v_cvt_pk_f16_f32` is `v_cvt_f16_f32` for each source.
    fn two_conversions(&self) -> Result<VectorOp, FaultKind> {
        let both = self.operands(&plain(|a: f32, _: f32| a).giving_half())?;
        let [low, high] = [0, 1].map(|which| {
            let mut operands = both;
            operands.inputs.swap(0, which);
            if let Some(output) = &mut operands.output {
                output.write_half(which == 1);
            }
            operands
        });
        Ok(VectorOp::new(
            self.function("cvt_f16_f32")?,
            low,
            Some(high),
            None,
        ))
    }

    /// A packed instruction is the plain one of the same name, twice.
    fn packed(&self, name: &'static str) -> Result<VectorOp, FaultKind> {
        let instruction = self.instruction;
        let function = self.function(name)?;
        let short = name.ends_with("16");
        let is_move = name == "mov_b32";
        let mut halves = [self.operands(&function)?; 2];
        let mut selectors = [instruction.modifier(Field::OpSel), self.high_selectors()];
        if is_move {
            // Each element of the result comes from a source of its own.
            let second = instruction.operand(Field::Src1).unwrap_or(Operand::Off);
            halves[1].inputs[0].from = self.allocation.source(second, Type::Bits32)?;
            selectors[1] = selectors[0] >> 1;
        }
        for (which, negated) in [Field::NegLo, Field::NegHi].into_iter().enumerate() {
            let operands = &mut halves[which];
            for (index, input) in operands
                .inputs
                .iter_mut()
                .take(function.parameters.len())
                .enumerate()
            {
                let high = selectors[which] >> index & 1 != 0;
                input.modifiers.neg = instruction.modifier(negated) >> index & 1 != 0;
                if input.modifiers.neg && !input.holds.is_float() {
                    return Err(FaultKind::Unsupported);
                }
                if short {
                    input.modifiers.part = Part::half(high);
                } else if high {
                    input.from = match input.from {
                        Source::Constant(value) => Source::Constant(value >> 32),
                        Source::Scalar(first) => Source::Scalar(first + 1),
                        Source::Vector(first) => Source::Vector(first + 1),
                        Source::IsZero(_) => Source::Constant(0),
                    };
                }
            }
            match &mut operands.output {
                Some(output) if short => output.write_half(which == 1),
                Some(output) => output.register += which,
                None => {}
            }
        }
        Ok(VectorOp::new(function, halves[0], Some(halves[1]), None))
    }

    /// `v_fma_mix*`: each source is single precision or a half of a register.
    fn mixed(&self, result: &str) -> Result<VectorOp, FaultKind> {
        let mut function = self.function("fma_f32")?;
        for (index, holds) in function.parameters.iter_mut().enumerate() {
            if self.high_selectors() >> index & 1 != 0 {
                *holds = Type::Half;
            }
        }
        if result != "_f32" {
            function = Function {
                name: "fma_f16",
                ..function.giving_half()
            };
        }
        let mut operands = self.operands(&function)?;
        for (index, input) in operands
            .inputs
            .iter_mut()
            .enumerate()
            .filter(|(_, input)| input.holds == Type::Half)
        {
            input.modifiers.part =
                Part::half(self.instruction.field(Field::OpSel) >> index & 1 != 0);
        }
        if let Some(output) = operands
            .output
            .as_mut()
            .filter(|output| output.holds == Type::Half)
        {
            output.write_half(result == "hi_f16");
        }
        Ok(VectorOp::new(function, operands, None, None))
    }
}
