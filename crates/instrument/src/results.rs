//! What a log says. An address is the guest's, as in its code object's file.

use serde::{Deserialize, Serialize};

use crate::manifest::Twin;
use crate::probes::{Direction, Layout, Space, header};

/// Of one dispatch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Results {
    pub waves_in: u64,
    /// The waves that ended in the twin.
    pub waves_out: u64,
    /// Records of waves, and steps of their traces, for which the log had no room.
    pub dropped: u64,
    /// Why `data` is incomplete. It is exact if there is nothing here.
    pub gaps: Vec<Gap>,
    pub data: Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Gap {
    #[error("{0} waves did not end in the instrumented code")]
    WavesLeft(u64),
    #[error("{0} indirect jumps or calls led to code without probes")]
    Uncovered(u64),
    #[error("{0} sites have no probe")]
    SkippedSites(u64),
    #[error("the log had no room for {0} records")]
    Dropped(u64),
    #[error("a wave ran so long that its 32-bit counters may have wrapped")]
    Overflow,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Data {
    /// Every instruction that the kernel can reach, in order of address.
    Blocks(Vec<InstructionCount>),
    /// Every access that has a probe, in order of address.
    Memory(Vec<AccessCount>),
    /// In the order in which they started.
    Waves(Vec<Wave>),
    /// The bytes that the probe's `WAVETAP_LOG` pointed to.
    Custom(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstructionCount {
    pub address: u64,
    /// How often a wave ran it.
    pub waves: u64,
    /// The sum of the lanes that were active just before it.
    pub lanes: u64,
    /// How often it jumped, if it is a conditional branch.
    pub taken: Option<u64>,
}

/// Sums over the executions of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessCount {
    pub address: u64,
    pub space: Space,
    pub direction: Direction,
    pub executions: u64,
    /// Those that were active and, for a buffer, within its range.
    pub lanes: u64,
    pub bytes: u64,
    /// The distinct cache lines that each execution touched. LDS has none.
    pub lines: u64,
    /// The lines that the same bytes would take if they were adjacent and aligned, at most `lines`.
    pub ideal_lines: u64,
    /// The passes through LDS beyond those of an access with no bank conflict.
    pub conflict_cycles: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wave {
    /// In ticks of `s_memrealtime`.
    pub start: u64,
    /// `None` if it did not end in the twin.
    pub end: Option<u64>,
    /// The register `HW_ID`. The methods take it apart.
    pub hardware_id: u32,
    /// The die, which is 0 on gfx90a.
    pub xcc: u32,
    /// `None` for an axis whose id the kernel does not ask for.
    pub workgroup: [Option<u32>; 3],
    /// The id of its first work-item within the workgroup, with 0 for axes that the kernel ignores.
    pub first_item: [u32; 3],
    pub lanes: u32,
    /// The blocks that it ran, if it was chosen.
    pub steps: Vec<Step>,
    pub dropped_steps: u64,
}

/// A wave's entry into a block, whose instructions all run in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub address: u64,
    /// The address after its last instruction.
    pub end: u64,
    pub clock: u64,
    pub exec: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the probe's log has {given} bytes, and should have at least {needed}")]
    Short { given: usize, needed: u64 },
    #[error("the probe's log does not agree with its manifest")]
    Damaged,
}

impl Results {
    pub fn is_incomplete(&self) -> bool {
        !self.gaps.is_empty()
    }
}

impl Wave {
    pub fn slot(&self) -> u32 {
        self.hardware_id & 15
    }

    pub fn simd(&self) -> u32 {
        self.hardware_id >> 4 & 3
    }

    /// Within its shader engine, with the shader array's number as the high bit.
    pub fn compute_unit(&self) -> u32 {
        self.hardware_id >> 8 & 31
    }

    pub fn shader_engine(&self) -> u32 {
        self.hardware_id >> 13 & 7
    }
}

impl Twin {
    /// Reads the whole log of a dispatch that has ended.
    pub fn decode(&self, log: &[u8]) -> Result<Results, LogError> {
        let needed = self.launch.log.fixed_bytes.max(header::BYTES.into());
        if (log.len() as u64) < needed {
            return Err(LogError::Short {
                given: log.len(),
                needed,
            });
        }
        let word = |offset| header::dword(log, offset as usize).map_or(0, u64::from);
        let mut results = Results {
            waves_in: word(header::WAVES_IN),
            waves_out: word(header::WAVES_OUT),
            dropped: 0,
            gaps: Vec::new(),
            data: Data::Custom(Vec::new()),
        };
        let body = &log[header::BYTES as usize..];
        let data = match &self.layout {
            Layout::Blocks(layout) => layout.decode(body, &mut results),
            Layout::Memory(layout) => layout.decode(body),
            Layout::Waves(layout) => layout.decode(body, &mut results),
            Layout::Custom => Some(Data::Custom(body.to_vec())),
        };
        results.data = data.ok_or(LogError::Damaged)?;
        let gaps = [
            (
                results.waves_in.abs_diff(results.waves_out),
                Gap::WavesLeft as fn(u64) -> Gap,
            ),
            (word(header::UNCOVERED), Gap::Uncovered),
            (self.skipped_sites.len() as u64, Gap::SkippedSites),
            (results.dropped, Gap::Dropped),
        ];
        let found = gaps.into_iter().filter(|(count, _)| *count != 0);
        results.gaps.extend(found.map(|(count, gap)| gap(count)));
        Ok(results)
    }
}
