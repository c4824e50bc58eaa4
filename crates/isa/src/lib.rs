//! AMDGPU machine code: one opcode table, its decoder and its printer.
