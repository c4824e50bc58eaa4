//! Instructions to text, in the spelling of LLVM's disassembler.

mod modifier;
mod operand;

use std::fmt;

use crate::decode::Instruction;
use crate::layout::Field;
use crate::operand::Operand;

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = self.opcode().form;
        write!(f, "{}{}", self.name(), form.suffix)?;
        for (position, (slot, value)) in self.operands().enumerate() {
            if self.name() == "s_endpgm" && value == Operand::Immediate(0) {
                continue;
            }
            f.write_str(if position == 0 { " " } else { ", " })?;
            operand::write(f, self, slot, value)?;
        }
        let modifiers = form.encoding.layout().modifiers;
        for &(field, _) in modifiers
            .iter()
            .filter(|(field, _)| self.opcode().accepts(*field))
        {
            modifier::write(f, self, field)?;
            if field == Field::Offset {
                // A `gds` or `lds` that the opcode cannot do without is spelled out here.
                let required = modifiers.iter().filter(|(field, span)| {
                    matches!(field, Field::Gds | Field::Lds) && span.get(form.fixed_bits) != 0
                });
                for &(field, _) in required {
                    modifier::write(f, self, field)?;
                }
            }
        }
        Ok(())
    }
}
