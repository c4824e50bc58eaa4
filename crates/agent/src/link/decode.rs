//! Reads an exported function's machine code to learn which table entry it jumps through.
//!
//! Entries move between releases and the libraries are stripped, so the export is the only
//! reliable witness. Code that does anything but fetch a table and jump gives no answer.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

/// How an export gets the address of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// From the pointer at this address.
    Variable(usize),
    /// From a call to this function.
    Getter(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub table: Source,
    pub offset: usize,
}

#[derive(Clone, Copy)]
enum Value {
    Unknown,
    Address(usize),
    Table(Source),
    Entry(Entry),
}

/// What each general register is known to hold.
struct Registers([Value; 16]);

/// Follows the straight-line code at the start of `code`, which is loaded at `address`.
pub fn table_entry(code: &[u8], address: usize) -> Option<Entry> {
    let mut registers = Registers([Value::Unknown; 16]);
    let mut effects = InstructionInfoFactory::new();
    for instruction in Decoder::with_ip(64, code, address as u64, DecoderOptions::NONE) {
        match instruction.flow_control() {
            FlowControl::IndirectBranch | FlowControl::IndirectCall => {
                let Value::Entry(entry) = registers.operand(&instruction, 0) else {
                    return None;
                };
                return Some(entry);
            }
            FlowControl::Call => {
                registers.0 = [Value::Unknown; 16];
                registers.set(
                    Register::RAX,
                    Value::Table(Source::Getter(instruction.near_branch64() as usize)),
                );
            }
            FlowControl::Next => {
                let moved = match instruction.mnemonic() {
                    Mnemonic::Mov => Some(registers.operand(&instruction, 1)),
                    Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                        Some(Value::Address(instruction.memory_displacement64() as usize))
                    }
                    _ => None,
                };
                for used in effects.info(&instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        registers.set(used.register().full_register(), Value::Unknown);
                    }
                }
                if let Some(value) = moved {
                    registers.set(instruction.op0_register(), value);
                }
            }
            _ => return None,
        }
    }
    None
}

impl Registers {
    fn get(&self, register: Register) -> Value {
        if register.is_gpr64() {
            self.0[register.number()]
        } else {
            Value::Unknown
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr64() {
            self.0[register.number()] = value;
        }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Value {
        let offset = instruction.memory_displacement64() as usize;
        match instruction.op_kind(index) {
            OpKind::Register => self.get(instruction.op_register(index)),
            OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
                Value::Table(Source::Variable(offset))
            }
            OpKind::Memory if instruction.memory_index() == Register::None => {
                match self.get(instruction.memory_base()) {
                    Value::Table(table) => Value::Entry(Entry { table, offset }),
                    Value::Address(address) => {
                        Value::Table(Source::Variable(address.wrapping_add(offset)))
                    }
                    _ => Value::Unknown,
                }
            }
            _ => Value::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    /// `mov rax, [rip + 0x100]`
    const LOAD: &[u8] = &[0x48, 0x8b, 0x05, 0, 1, 0, 0];
    /// `call .+0x205`
    const CALL: &[u8] = &[0xe8, 0, 2, 0, 0];
    /// `jmp [rax + 0x160]`
    const JUMP: &[u8] = &[0xff, 0xa0, 0x60, 1, 0, 0];

    fn decode(parts: &[&[u8]]) -> Option<Entry> {
        table_entry(&parts.concat(), 0x1000)
    }

    #[test]
    fn a_table_from_a_variable() {
        let entry = |variable, offset| {
            Some(Entry {
                table: Source::Variable(variable),
                offset,
            })
        };
        assert_eq!(decode(&[LOAD, JUMP]), entry(0x1107, 0x160));
        // `lea rax, [rip + 0x100]; mov rax, [rax]`
        assert_eq!(
            decode(&[&[0x48, 0x8d, 0x05, 0, 1, 0, 0, 0x48, 0x8b, 0], JUMP]),
            entry(0x1107, 0x160)
        );
        // With `movzx edi, dil` and a short `jmp [rax + 0x28]`.
        assert_eq!(
            decode(&[ENDBR, LOAD, &[0x40, 0x0f, 0xb6, 0xff], &[0xff, 0x60, 0x28]]),
            entry(0x110b, 0x28)
        );
    }

    #[test]
    fn a_table_from_a_getter_through_other_registers() {
        // `mov rcx, rax; mov rax, [rsp]; mov r10, [rcx + 0x10]; jmp r10`
        let rest = [
            0x48, 0x89, 0xc1, 0x48, 0x8b, 0x04, 0x24, 0x4c, 0x8b, 0x51, 0x10, 0x41, 0xff, 0xe2,
        ];
        assert_eq!(
            decode(&[CALL, &rest]),
            Some(Entry {
                table: Source::Getter(0x1205),
                offset: 0x10
            })
        );
    }

    #[test]
    fn anything_else_gives_no_answer() {
        let (clobber, branch, ret): (&[u8], &[u8], &[u8]) = (&[0xff, 0xc0], &[0x74, 0], &[0xc3]);
        for between in [clobber, branch, ret] {
            assert_eq!(decode(&[LOAD, between, JUMP]), None);
        }
        assert_eq!(decode(&[LOAD, &JUMP[..3]]), None);
    }
}
