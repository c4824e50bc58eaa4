//! Executes AMDGPU waves on the host.
//!
//! A [`Dispatch`] runs one kernel, a slice at a time, against a [`Device`] that supplies global
//! memory. LDS and private memory are its own. Code is decoded once into ops, which a [`CodeCache`]
//! keeps. A vector register is 64 aligned dwords, so one instruction is a few of the host's.
//!
//! Results are exact and timing is not modelled: every load completes at once. What cannot be
//! executed is a [`Fault`], and so is what [`Strictness`] finds that hardware would get wrong. Queues,
//! packets, signals and threads are the caller's business.

mod code;
mod device;
mod dispatch;
mod execute;
mod fault;
mod fork;
mod group;
mod lanes;
mod launch;
mod matrix;
mod memory;
mod number;
mod op;
mod scalar;
mod simd;
mod strict;
mod system;
mod vector;
mod wave;
mod wave_sync;
mod worker;

pub use code::CodeCache;
pub use device::{Device, Region};
pub use dispatch::{Dispatch, Helper, Progress};
pub use fault::{Access, Fault, FaultKind, Site};
pub use launch::Launch;
pub use simd::Simd;
pub use strict::{Count, Finding, Place, Rule, Strictness, wait_states};
pub use wave_sync::WaveSync;

/// Whether this instruction would run, given enough registers, rather than be refused as unsupported.
pub fn executes(instruction: &wavetap_isa::Instruction) -> bool {
    let allocation = wave::Allocation {
        vgprs: 512,
        accum_offset: 256,
    };
    op::Op::lower(instruction, 0, allocation).is_ok()
}
