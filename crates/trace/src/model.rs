//! What a trace holds. Times are nanoseconds on the recording host's `CLOCK_BOOTTIME`.
//!
//! A record that defines something (a process, function, agent or kernel) comes before any record
//! that refers to it. Events are in no particular order of time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Frame, ProbeResult, ProbedKernel, Stack};

/// One item of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Recording(Recording),
    Process(Process),
    Thread(Thread),
    Function(Function),
    Agent(Agent),
    Kernel(Kernel),
    CodeObject(CodeObject),
    Unload(Unload),
    Label(Label),
    Frame(Frame),
    Stack(Stack),
    ProbedKernel(Box<ProbedKernel>),
    ProbeResult(Box<ProbeResult>),
    Call(Call),
    /// A call with the values of its arguments and result. It is one call, as [`Record::Call`] is.
    CallWithValues(Call, Vec<u64>),
    Span(Span),
    Allocation(Allocation),
    Dispatch(Dispatch),
    Copy(MemoryCopy),
    Loss(Loss),
    Note(Note),
    End(End),
}

impl Record {
    /// The call and its values, if this is a call of either form.
    #[inline]
    pub fn as_call(&self) -> Option<(&Call, &[u64])> {
        match self {
            Self::Call(call) => Some((call, &[])),
            Self::CallWithValues(call, values) => Some((call, values)),
            _ => None,
        }
    }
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
    /// What the values of its calls or spans mean, in order. A result is last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// [`Parameter::RESULT`] for what the function returned.
    pub name: String,
    /// Its type as C spells it, or empty.
    pub c_type: String,
    pub format: ValueFormat,
    /// How many of the values are its own: one, or one for each element of a structure.
    pub count: u32,
}

impl Parameter {
    pub const RESULT: &str = "return";
}

/// How a 64-bit value is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueFormat {
    Signed,
    /// The bits of a 64-bit float.
    Float,
    Bool,
    /// A pointer or a handle, shown in hexadecimal.
    Address,
    /// UTF-8 in all the parameter's values together, lowest byte first, padded with zeros.
    Text,
    #[serde(other)]
    Unsigned,
}

/// The APIs whose calls are traced.
pub mod domain {
    pub const HIP_RUNTIME: &str = "hip-runtime";
    pub const HIP_COMPILER: &str = "hip-compiler";
    pub const HSA_CORE: &str = "hsa-core";
    pub const HSA_AMD: &str = "hsa-amd";
    pub const HSA_IMAGE: &str = "hsa-image";
    pub const HSA_FINALIZER: &str = "hsa-finalizer";
    pub const CUDA_RUNTIME: &str = "cuda-runtime";
    pub const CUDA_DRIVER: &str = "cuda-driver";
    pub const RCCL: &str = "rccl";
    /// Blocking collectives, each with the number of `ranks` in its communicator.
    pub const MPI: &str = "mpi";
    /// Spans of `roctxMarkA`, `roctxThreadRangeA` and `roctxProcessRangeA`, and calls of the other
    /// ROCTx functions. Kokkos regions are ranges here too, under functions named `kokkos*`.
    pub const MARKER: &str = "marker";
    /// Spans of OpenMP constructs, such as `omp_parallel` and `omp_target`.
    pub const OPENMP: &str = "ompt";

    /// Advice in HIP's words, for the users of a GPU with this architecture.
    pub fn reworded(advice: &str, architecture: &str) -> String {
        if !architecture.starts_with("sm_") {
            return advice.into();
        }
        let advice = advice.replace("hipHostMalloc", "cudaMallocHost");
        advice.replace(" hip", " cuda").replace("HIP", "CUDA")
    }

    /// What HIP calls a function of another vendor's, so that one table can say what each does.
    pub fn hip_name(function: &str) -> std::borrow::Cow<'_, str> {
        match function {
            "cuMemAlloc" => "hipMalloc".into(),
            "cuMemHostAlloc" => "hipHostAlloc".into(),
            "cuMemHostRegister" => "hipHostRegister".into(),
            "cuMemFree" | "cuMemFreeHost" => "hipFree".into(),
            _ => (function
                .strip_prefix("cuda")
                .or(function.strip_prefix("cu")))
            .map_or(function.into(), |rest| format!("hip{rest}").into()),
        }
    }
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    #[serde(default)]
    pub argument_alignment: u32,
    /// The id of its [`CodeObject`], or 0.
    #[serde(default)]
    pub code_object: u32,
    /// The address of its descriptor, and how far from there its code starts.
    #[serde(default)]
    pub address: u64,
    #[serde(default)]
    pub entry_offset: i64,
    /// Shown in place of the symbol's name. A kernel has one record for each name that it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rename: Option<String>,
}

/// One load of a file of GPU code onto one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeObject {
    pub process: ProcessKey,
    /// Counts from 1 within the process.
    pub id: u32,
    pub agent: AgentId,
    /// `file://PATH#offset=N&size=N` or `memory://PID#offset=0xADDRESS&size=N`. Text, never opened.
    pub uri: String,
    pub load_base: u64,
    pub load_size: u64,
    pub load_delta: i64,
    /// When it was loaded, or first seen if that was before the recording.
    pub time: u64,
}

/// The end of a [`CodeObject`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unload {
    pub process: ProcessKey,
    pub code_object: u32,
    pub time: u64,
}

/// More about a stream or an agent, learned after it was first used. A later one overrides an earlier.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    pub process: ProcessKey,
    /// One of these two says what is meant.
    pub stream: Option<u32>,
    pub agent: Option<AgentId>,
    /// The name that the program gave it.
    pub name: Option<String>,
    /// The program's own number for a GPU, as in `hipSetDevice`.
    pub device: Option<u32>,
}

/// One call of an API function. A thread's calls appear in the order of their ends.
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
    /// It had not returned when the recording ended, which is then its `end`.
    pub unfinished: bool,
    /// The id of its [`Stack`], or 0. A span has none.
    pub stack: u32,
}

/// A named stretch of a program's time: a marker, a range, or an OpenMP construct.
///
/// Spans need not nest with calls. They appear in the order of their ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Its kind, the thread that began it, and its times. Ids are shared with calls. `ancestor` is the
    /// innermost span that was open on the thread, or 0.
    pub call: Call,
    /// The program's text, or where in its source the construct is. It may be empty.
    pub name: String,
    pub shape: Shape,
    /// As its function's parameters describe them.
    pub values: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    /// It may overlap others, and may end on another thread.
    #[default]
    Free,
    /// It nests with the thread's other spans of its domain.
    Nested,
    Instant,
}

/// Memory was allocated or freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// `submitted` is when the operation began.
    pub origin: Origin,
    pub end: u64,
    pub operation: MemoryOperation,
    /// For a free, these are known only if the allocation was recorded too.
    pub agent: Option<AgentId>,
    pub bytes: u64,
    /// For virtual memory its handle, and for scratch 0.
    pub address: u64,
    /// For scratch, the queue that it serves and the runtime's flags. Otherwise 0.
    pub queue: u32,
    pub flags: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemoryOperation {
    #[default]
    Unknown,
    Allocate,
    Free,
    VirtualAllocate,
    VirtualFree,
    ScratchAllocate,
    ScratchFree,
    ScratchReclaim,
}

/// Where a piece of GPU work came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub process: ProcessKey,
    pub tid: u32,
    /// The id of the outermost call, or of the OpenMP construct, that submitted the work, or 0. The call
    /// itself is in the trace only if its API was traced.
    pub correlation: u64,
    /// That call's function.
    pub function: Option<FunctionId>,
    /// 0 is the default stream, or none. Others count from 1 within the process.
    pub stream: u32,
    /// When the work was handed to the GPU, which is during that call.
    pub submitted: u64,
    /// The id of the innermost [`Span`] that was open on the thread, or 0.
    pub span: u64,
    /// For work of a replayed graph: which graph, from 1 within the process, and which of its
    /// nodes, from 1 in the order in which they reach the GPU. Otherwise 0.
    pub graph: u32,
    pub node: u32,
    /// The id of the [`Stack`] that submitted it, or 0.
    pub stack: u32,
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
    /// It ran with a probe in it, so its duration is not the kernel's own.
    pub probed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    #[default]
    Unknown,
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// Not a copy: the destination was set to a value.
    Fill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryCopy {
    pub origin: Origin,
    pub timing: Timing,
    pub direction: Direction,
    pub source: AgentId,
    pub destination: AgentId,
    pub bytes: u64,
    /// The [`Dispatch::id`] of the kernel that did the copy, or 0 if it was not done by one. If
    /// kernels were recorded, that dispatch is in the trace too, with the same times.
    pub dispatch: u64,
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
