//! The choices that every format honours. Their meanings are rocprofv3's.

/// Begin with [`Default`], and set the fields that differ.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportOptions {
    /// A kernel that was renamed has its new name in every mode.
    pub kernel_names: KernelNames,
    pub agent_index: AgentIndex,
    /// Timelines have a track for each hardware queue, and not for each stream.
    pub group_by_queue: bool,
    /// CSV gets its `*_stats.csv` files, and JSON its `summary`.
    pub stats: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KernelNames {
    #[default]
    Demangled,
    /// The symbol, with any `.kd`.
    Mangled,
    /// The function's name without scope, template arguments or parameters.
    Truncated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgentIndex {
    /// The driver's node number.
    Absolute,
    /// The position among the agents that the process saw.
    #[default]
    Relative,
    /// The position among those of its own type: `GPU 0`.
    TypeRelative,
}
