//! The hooks that run inside a traced program.
