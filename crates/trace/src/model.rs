//! What a trace holds. Times are nanoseconds on the recording host's `CLOCK_BOOTTIME`.
//!
//! A record that defines something (a process, function, agent or kernel) comes before any record
//! that refers to it. Events are in no particular order of time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One item of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Recording(Recording),
    Process(Process),
    Thread(Thread),
    Function(Function),
    Agent(Agent),
    Kernel(Kernel),
    Call(Call),
    Dispatch(Dispatch),
    Copy(MemoryCopy),
    Loss(Loss),
    Note(Note),
    End(End),
}

/// Names a process within one trace. A pid cannot: it survives `exec`, and is reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ProcessKey(pub u32);

/// Names an API function within one trace.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct FunctionId(pub u32);

/// Names a CPU or GPU within one process: its position in the runtime's list of agents.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct AgentId(pub u32);

/// Names one load of a kernel onto one agent, within one process. Counts from 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct KernelId(pub u32);

/// The first record of a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recording {
    /// The program that wrote the trace, and its version.
    pub producer: String,
    pub host: String,
    /// Whether the recording joined a process that was already running.
    pub attached: bool,
    /// What was asked for, by option name, such as `kernel-trace`.
    pub sources: Vec<String>,
    pub start: u64,
    /// The same instant as `start`, in nanoseconds since the Unix epoch.
    pub start_unix: u64,
}

/// The last record of a trace that was finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub time: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub key: ProcessKey,
    pub pid: u32,
    pub parent_pid: u32,
    pub command: Vec<String>,
    /// Only the variables that give its rank and its visible devices.
    pub environment: BTreeMap<String, String>,
    /// When its recording began.
    pub start: u64,
}

/// A thread's name. Events may name a thread that has no such record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessKey,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub id: FunctionId,
    /// The API that it belongs to: one of [`domain`], or a name that a later version added.
    pub domain: String,
    pub name: String,
}

/// The APIs whose calls are traced.
pub mod domain {
    pub const HIP_RUNTIME: &str = "hip-runtime";
    pub const HIP_COMPILER: &str = "hip-compiler";
    pub const HSA_CORE: &str = "hsa-core";
    pub const HSA_AMD: &str = "hsa-amd";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    Cpu,
    Gpu,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub process: ProcessKey,
    pub id: AgentId,
    pub kind: AgentKind,
    /// The driver's number for the device, which hiding other devices does not change.
    pub node: u32,
    /// For a GPU its architecture, such as `gfx942`.
    pub name: String,
    pub vendor: String,
    pub product: String,
    pub model: String,
    /// The device says that it is simulated, so its times are not those of hardware.
    pub simulated: bool,
    /// Numeric facts under lower-case names, such as `cu_count` and `grid_max_dim_x`.
    pub properties: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub process: ProcessKey,
    pub id: KernelId,
    /// The symbol as the code object has it: mangled, and with any `.kd` suffix.
    pub symbol: String,
    pub vector_registers: u32,
    pub accumulation_registers: u32,
    pub scalar_registers: u32,
    /// The workgroup memory that the kernel declares, in bytes.
    pub static_lds: u32,
    /// The private memory that the kernel declares, in bytes for each work-item.
    pub static_scratch: u32,
    pub argument_bytes: u32,
}

/// One finished call of an API function. A thread's calls appear in the order of their ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub process: ProcessKey,
    pub tid: u32,
    pub function: FunctionId,
    /// Unique within the process, and never 0.
    pub correlation: u64,
    /// The correlation id of the outermost call that this one ran inside, or 0.
    pub ancestor: u64,
    pub start: u64,
    pub end: u64,
}

/// Where a piece of GPU work came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub process: ProcessKey,
    pub tid: u32,
    /// The id of the outermost call that submitted the work, or 0 if none was seen. The call
    /// itself is in the trace only if its API was traced.
    pub correlation: u64,
    /// That call's function.
    pub function: Option<FunctionId>,
    /// 0 is the default stream, or none. Others count from 1 within the process.
    pub stream: u32,
    /// When the work was handed to the GPU, which is during that call.
    pub submitted: u64,
}

/// When a piece of GPU work ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    /// By the GPU's clock, converted. `start <= end`. The conversion is good to some
    /// microseconds, so work can seem to start before it was submitted, or to overlap other work.
    Timed { start: u64, end: u64 },
    /// It finished, but the GPU gave no usable times.
    Untimed,
    /// It had not finished when the recording ended.
    #[default]
    Unfinished,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dispatch {
    pub origin: Origin,
    pub timing: Timing,
    /// Counts from 1 within the process, in order of submission.
    pub id: u64,
    pub kernel: KernelId,
    pub agent: AgentId,
    /// The hardware queue. Above 0, and unique within the process.
    pub queue: u32,
    /// In work-items, not workgroups.
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    /// Bytes for each workgroup, static and dynamic together.
    pub lds: u32,
    /// Bytes for each work-item.
    pub scratch: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    #[default]
    Unknown,
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryCopy {
    pub origin: Origin,
    pub timing: Timing,
    pub direction: Direction,
    pub source: AgentId,
    pub destination: AgentId,
    pub bytes: u64,
}

/// Records that were issued and are not in the trace. Counts with the same subject add up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub process: ProcessKey,
    /// A plural noun, such as `calls`, `dispatches` or `copies`.
    pub what: String,
    /// Cause and remedy, for people.
    pub why: String,
    pub count: u64,
}

/// Something that a reader of the trace should be told, such as why a source is missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub process: Option<ProcessKey>,
    pub text: String,
}
