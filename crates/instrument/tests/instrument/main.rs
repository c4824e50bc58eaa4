//! The strict simulator judges every twin: against the rules of hardware, the guest's results, and
//! its own counts.

mod assembly;
mod bad_input;
mod compiled;
mod corpora;
mod costs;
mod custom;
mod fixtures;
#[allow(dead_code)]
#[path = "../../../sim/tests/sim/gpu.rs"]
mod gpu;
mod judge;
mod memory;
mod mutation;
mod properties;
mod waves;
