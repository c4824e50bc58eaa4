//! The probes: where each runs, its device code, and the layout of its log.

mod access;
mod blocks;
mod custom;
mod memory;
mod routines;
mod waves;

use serde::{Deserialize, Serialize};
use wavetap_isa::Target;

pub use self::access::{Direction, Space};
pub use self::custom::Custom;
use crate::analysis::{Point, Program};
use crate::emit::{Demand, Spare, Writer};
use crate::launch::LogSize;
use crate::refusal::Refusal;
use crate::request::Probe;

/// The dwords that start every log.
pub mod header {
    pub const WAVES_IN: u32 = 0;
    pub const WAVES_OUT: u32 = 4;
    /// The indirect jumps and calls that led out of the copy.
    pub const UNCOVERED: u32 = 8;
    pub const BYTES: u32 = 64;

    pub fn dword(bytes: &[u8], offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
    }

    pub fn qword(bytes: &[u8], offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
    }
}

/// What it takes to read the log after its header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Blocks(blocks::Layout),
    Memory(memory::Layout),
    Waves(waves::Layout),
    Custom,
}

/// A probe at work on one kernel. An `index` is that of an op.
pub trait Tool {
    fn demand(&self) -> Demand;

    /// In each entry stub, once the guest has its kernarg pointer back.
    fn enter(&mut self, writer: &mut Writer, point: &Point) -> Result<(), Refusal>;

    /// `block` is the one that the op starts, if any.
    fn before(
        &mut self,
        writer: &mut Writer,
        index: usize,
        block: Option<usize>,
    ) -> Result<(), Refusal>;

    /// On the way to the next op, so after a branch only if it is not taken. Never after a call.
    fn after(&mut self, _writer: &mut Writer, _index: usize) -> Result<(), Refusal> {
        Ok(())
    }

    /// The last thing before `s_endpgm`.
    fn leave(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal>;

    /// Writes the routines that the sites call.
    fn finish(self: Box<Self>, writer: &mut Writer) -> (Layout, LogSize);
}

pub fn tool<'a>(
    probe: &'a Probe,
    program: &Program,
    target: Target,
    spare: Spare,
) -> Result<Box<dyn Tool + 'a>, Refusal> {
    Ok(match probe {
        Probe::Blocks => Box::new(blocks::Blocks::new(program, spare)?),
        Probe::Memory => Box::<memory::Memory>::default(),
        Probe::Waves(trace) => Box::new(waves::Waves::new(trace.clone())),
        Probe::Custom(custom) => Box::new(custom.tool(program, target)?),
    })
}

impl LogSize {
    fn fixed(after_header: u64) -> LogSize {
        LogSize {
            fixed_bytes: u64::from(header::BYTES) + after_header,
            bytes_per_wave: 0,
            max_waves: 0,
        }
    }
}
