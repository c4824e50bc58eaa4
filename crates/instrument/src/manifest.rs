//! What the rewriter says about its work. An address is the guest's, as in its code object's file.

use serde::{Deserialize, Serialize};

use crate::launch::LaunchPlan;
use crate::probes::Layout;
use crate::refusal::Refusal;

/// Of a whole code object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// FNV-1a of the input.
    pub input_hash: u64,
    pub probe: String,
    pub twins: Vec<Twin>,
    pub refused: Vec<Refused>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub kernel: String,
    #[serde(flatten)]
    pub refusal: Refusal,
}

/// One rewritten kernel. Only [`Twin::wrap`] tells where it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Twin {
    /// The guest's mangled name, without `.kd`.
    pub kernel: String,
    pub guest_descriptor: u64,
    pub launch: LaunchPlan,
    pub before: Footprint,
    pub after: Footprint,
    pub storage: Storage,
    /// Where the probe runs, in order of address. A user's probe knows a site by its index here.
    pub sites: Vec<Site>,
    /// Where the probe should run but cannot.
    pub skipped_sites: Vec<Site>,
    /// The indirect jumps and calls that may lead into the guest's own code, where no probe runs.
    pub unresolved_transfers: Vec<u64>,
    /// Where the guest's instructions went, in order of `offset`.
    pub pc_map: Vec<Moved>,
    /// The address of the twin's descriptor in the rewritten code object.
    pub(crate) descriptor: u64,
    pub(crate) layout: Layout,
}

/// What a wave takes of a compute unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub sgprs: u32,
    /// Ordinary and accumulating together.
    pub vgprs: u32,
    pub accum_offset: u32,
    pub private_segment_size: u32,
    /// As far as registers limit it.
    pub waves_per_simd: u32,
}

/// Where the tool's values live, besides registers that the guest never uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    /// The first of the two SGPRs that hold the log's address, unless it is spilled.
    pub log_sgpr: Option<u8>,
    /// The registers that only the tool uses, such as `s[10:15]`.
    pub tool_registers: Vec<String>,
    pub borrows_dead_registers: bool,
    pub spills_to_lanes: bool,
    pub spills_to_accumulators: bool,
    pub spills_to_scratch: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub address: u64,
    /// What runs there: `waves`, `lanes`, `access`, `block`, or the function of a user's probe.
    pub what: String,
}

/// A run of the guest's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moved {
    /// From the load base of the rewritten code object.
    pub offset: u64,
    pub address: u64,
    pub bytes: u32,
}

impl Twin {
    /// The guest's address for the code this far from the twin's load base, unless it is the tool's.
    pub fn guest_address(&self, offset: u64) -> Option<u64> {
        let after = (self.pc_map).partition_point(|run| run.offset <= offset);
        let run = self.pc_map.get(after.checked_sub(1)?)?;
        let within = offset - run.offset;
        (within < run.bytes.into()).then(|| run.address.wrapping_add(within))
    }
}
