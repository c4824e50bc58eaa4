//! AMDGPU machine code: one opcode table, its decoder and its printer, and the code objects around it.
//!
//! An instruction is its bits and a row of the table. [`Layout`] says where an encoding keeps its
//! fields, and a row's [`Form`] says which of them that opcode uses, and as what. The table is
//! generated from LLVM's disassembler, which also judges the printer.
//!
//! This crate does no I/O, and no bytes make it panic. What an instruction does is left to others.

mod code_object;
mod decode;
mod descriptor;
mod effects;
mod layout;
mod opcode;
mod operand;
mod print;
#[rustfmt::skip]
mod table;
mod registers;
mod target;
mod twin;

pub use code_object::{CodeObject, CodeObjectError, Kernel, Segment};
pub use decode::{DecodeError, Instruction};
pub use descriptor::{KernelDescriptor, UserSgpr};
pub use effects::{Access, Effect, Unit};
pub use layout::{Encoding, Field, Layout, Span};
pub use opcode::{Constants, Form, Kind, Opcode, Slot, Targets};
pub use operand::{InlineFloat, Operand, State, register};
pub use registers::{File, RegisterSet, Registers};
pub use target::{Target, UnknownTarget};
pub use twin::{ToolSpan, TwinRecord, WrapperTail};
