//! AMDGPU machine code: one opcode table, its decoder and its printer.

mod target;

pub use target::{Target, UnknownTarget};
