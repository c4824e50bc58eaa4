//! Instructions to text, in the spelling of LLVM's disassembler.

mod modifier;
mod operand;

use std::fmt;

use crate::decode::Instruction;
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
        let layout = form.encoding.layout();
        for &(field, span) in layout.modifiers {
            // LLVM also spells out the `gds` or `lds` that an opcode cannot do without.
            let required = span.width == 1 && span.get(form.fixed_bits) != 0;
            if self.opcode().accepts(field) || required {
                modifier::write(f, self, field)?;
            }
        }
        Ok(())
    }
}
