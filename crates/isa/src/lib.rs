//! AMDGPU machine code: one opcode table with its decoder, encoder and printer, and the files around it.
//!
//! An instruction is its bits and a row of the table. [`Layout`] says where an encoding keeps its
//! fields, and a row's [`Form`] says which of them that opcode uses, and as what. The table is
//! generated from LLVM's disassembler, which also judges the printer.
//!
//! This crate does no I/O, and no bytes make it panic. What an instruction does is left to others.

mod code_object;
#[cfg(feature = "containers")]
mod container;
mod decode;
mod descriptor;
mod effects;
mod encode;
mod layout;
#[cfg(feature = "containers")]
mod metadata;
mod occupancy;
mod opcode;
mod operand;
mod print;
mod source;
#[rustfmt::skip]
mod table;
mod registers;
mod target;
mod twin;

pub use code_object::{CodeObject, CodeObjectError, Function, Kernel, Segment};
#[cfg(feature = "containers")]
pub use container::{Container, ContainerError, Embedded, bundle};
pub use decode::{DecodeError, Instruction};
pub use descriptor::{KernelDescriptor, UserSgpr};
pub use effects::{Access, Effect, Unit};
pub use encode::{Draft, EncodeError, Misfit};
pub use layout::{Encoding, Field, Layout, Span};
#[cfg(feature = "containers")]
pub use metadata::{Argument, KernelMetadata, Metadata, MetadataError};
pub use occupancy::{Limit, Occupancy, Resources};
pub use opcode::{Constants, Form, Kind, Opcode, Slot, Targets};
pub use operand::{InlineFloat, Operand, State, register};
pub use registers::{File, RegisterSet, Registers};
pub use source::{Line, Source, SourceLines};
pub use target::{Target, UnknownTarget};
pub use twin::{ToolSpan, TwinRecord, WrapperTail};
