//! What probes inside kernels have counted. An address is one of the kernel's code object's own.
//!
//! Either record may come in parts, since a line has a limit. A later part has the same keys, and
//! adds to the lists.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::model::{ProcessKey, Record};

/// One kernel with one probe in it. It comes before its results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbedKernel {
    pub process: ProcessKey,
    /// Counts from 1 within the process.
    pub id: u32,
    /// Demangled.
    pub name: String,
    /// As the user gave it: `blocks`, `memory`, `waves` with any options, or a path.
    pub probe: String,
    /// As far as registers limit it: without the probe, and with it.
    pub waves_per_simd: [u32; 2],
    /// What the values of [`ProbeResult::counters`] are, in order.
    pub counters: Vec<Counter>,
    /// Text, as the compiler wrote it.
    pub files: Vec<String>,
    /// All that it can reach, in order of address.
    pub instructions: Vec<Instruction>,
    /// For a user's own probe, by the number that the probe is given: the address, and the function.
    pub sites: Vec<(u64, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    /// Such as `VALU` or `LDS`.
    pub class: String,
    /// An index into the files, and a line from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<(u32, u32)>,
    /// Each is the amount for an active lane, and that for a whole wave.
    #[serde(skip_serializing_if = "are_zeros")]
    pub flops: [u32; 2],
    #[serde(skip_serializing_if = "are_zeros")]
    pub bytes: [u32; 2],
    /// If it is an `if` that may turn lanes off: the address of the code that only the others run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guards: Option<u64>,
}

fn are_zeros(amounts: &[u32; 2]) -> bool {
    *amounts == [0; 2]
}

/// What one dispatch's probe found. It comes before the dispatch. Most lists are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeResult {
    pub process: ProcessKey,
    /// The id of its [`ProbedKernel`].
    pub kernel: u32,
    pub dispatch: u64,
    /// When the dispatch ended, or if that is unknown, when it was submitted.
    pub time: u64,
    pub wave_count: u64,
    /// Why the figures are incomplete. They are exact if there is nothing here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Run>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accesses: Vec<Access>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<Wave>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<Word>,
}

/// There are many of each, so the file holds their fields as a list. A new field goes last.
macro_rules! rows {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "Vec<u64>", into = "Vec<u64>")]
        pub struct $name { $($(#[$field_doc])* pub $field: u64,)* }

        impl From<Vec<u64>> for $name {
            fn from(values: Vec<u64>) -> Self {
                let mut values = values.into_iter();
                Self { $($field: values.next().unwrap_or(0),)* }
            }
        }

        impl From<$name> for Vec<u64> {
            fn from(row: $name) -> Self {
                vec![$(row.$field),*]
            }
        }
    )*};
}

rows! {
    /// The counts of each instruction from `address` up to the next run.
    Run {
        address,
        /// How often a wave ran it.
        waves,
        /// The sum of the lanes that were active just before it.
        lanes,
    }

    /// Sums over the executions of one memory instruction.
    Access {
        address,
        executions,
        lanes,
        bytes,
        /// The distinct cache lines that each execution touched.
        lines,
        /// The lines that the same bytes would take if they were adjacent and aligned.
        ideal_lines,
        /// The passes through LDS that bank conflicts added.
        conflict_cycles,
    }

    /// When and where a wave ran. Times are nanoseconds after the start of the dispatch's first wave.
    Wave {
        start,
        end,
        die,
        shader_engine,
        compute_unit,
        simd,
        /// Its workgroup, with 0 for an axis that the kernel does not ask for.
        x,
        y,
        z,
        lanes,
    }

    /// A chosen wave's entry into a block, whose instructions all ran in turn.
    Step {
        /// An index into the waves.
        wave,
        time,
        address,
        /// The address after the block.
        end,
        /// A bit for each active lane.
        mask,
    }

    /// 64 bits that are not zero in the log of a user's own probe.
    Word {
        index,
        value,
    }
}

impl ProbedKernel {
    pub fn append(&mut self, part: &Self) {
        self.instructions.extend_from_slice(&part.instructions);
        self.sites.extend_from_slice(&part.sites);
    }

    /// The index of the first instruction at `address` or after it.
    pub fn index_of(&self, address: u64) -> usize {
        self.instructions
            .partition_point(|instruction| instruction.address < address)
    }

    /// The instructions from `address` up to `end`.
    pub fn block(&self, address: u64, end: u64) -> &[Instruction] {
        self.instructions
            .get(self.index_of(address)..self.index_of(end))
            .unwrap_or_default()
    }

    /// An instruction's file and line.
    pub fn source_of(&self, instruction: &Instruction) -> Option<(&str, u32)> {
        let (file, line) = instruction.source?;
        Some((self.files.get(file as usize)?, line))
    }
}

/// Holds each result, as a trace streams by, until its dispatch comes.
#[derive(Clone, Debug, Default)]
pub struct ProbeResults(HashMap<(ProcessKey, u64), ProbeResult>);

impl ProbeResults {
    /// Gives the whole result if `record` is a dispatch that has one.
    #[inline]
    pub fn add(&mut self, record: &Record) -> Option<ProbeResult> {
        match record {
            Record::Dispatch(dispatch) if dispatch.probed => {
                self.0.remove(&(dispatch.origin.process, dispatch.id))
            }
            Record::ProbeResult(part) => {
                self.keep(part);
                None
            }
            _ => None,
        }
    }

    fn keep(&mut self, part: &ProbeResult) {
        let entry = self.0.entry((part.process, part.dispatch));
        let entry = entry.and_modify(|whole| {
            whole.runs.extend(&part.runs);
            whole.accesses.extend(&part.accesses);
            whole.waves.extend(&part.waves);
            whole.steps.extend(&part.steps);
            whole.words.extend(&part.words);
        });
        entry.or_insert_with(|| part.clone());
    }
}
