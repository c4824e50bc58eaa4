//! The crate's tests, in one binary.

mod against_llvm;
mod bad_bytes;
mod containers;
mod corpora;
mod encoder;
mod llvm;
mod occupancy;
