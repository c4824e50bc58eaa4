//! Binds the function of a vector instruction to its operands and modifiers.

use wavetap_isa::{Encoding, Field, Instruction, Operand, register};

use super::cross_lane::Dpp;
use super::function::{Function, MAX_PARAMETERS};
use super::modifier::{Incoming, Outgoing, Part};
use super::{Input, Operands, Output, VectorOp, float, integer};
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
    let function = lowering.function(name)?;
    let mut operands = lowering.operands(&function)?;
    if instruction.encoding() == Encoding::Vop3p {
        lowering.check_no_packed_modifiers()?;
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
    fn function(&self, name: &str) -> Result<Function, FaultKind> {
        let integer = if self.instruction.has(Field::Clamp) {
            integer::saturating
        } else {
            integer::function
        };
        float::function(name)
            .or_else(|| integer(name))
            .ok_or(FaultKind::Unsupported)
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
                from: self.allocation.source(operand, holds)?,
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

    fn check_no_packed_modifiers(&self) -> Result<(), FaultKind> {
        let swapped =
            self.instruction.opcode().accepts(Field::OpSelHi) && self.high_selectors() & 3 != 3;
        let changed = [Field::OpSel, Field::NegLo, Field::NegHi]
            .into_iter()
            .any(|field| self.instruction.has(field));
        if swapped || changed {
            Err(FaultKind::Unsupported)
        } else {
            Ok(())
        }
    }

    /// A packed instruction is the plain one of the same name, twice.
    fn packed(&self, name: &str) -> Result<VectorOp, FaultKind> {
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
            function = function.giving_half();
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
