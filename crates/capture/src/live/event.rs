//! A record as a tool sees it: with names in place of ids.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use wavetap_trace::{
    AgentId, AgentKind, Definitions, Direction, FunctionId, KernelId, MemoryOperation, Origin,
    ProcessKey, Record, Timing, domain,
};

/// The numbers are those of the C API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A process joined the recording. The name is its command line.
    Process = 1,
    /// A GPU that the process sees. The name is its architecture.
    Gpu = 2,
    /// A call of an API function.
    Call = 3,
    /// One run of a kernel. The name is demangled.
    Dispatch = 4,
    /// A memory copy. The name is its direction, such as `host-to-device`.
    Copy = 5,
    /// Records that will not arrive. The name says which, and why.
    Loss = 6,
    /// Something that the user should be told, such as a descendant that was refused.
    Note = 7,
    /// A ROCTx or Kokkos range, or a marker, which ends as it starts. The name is the program's text.
    Marker = 8,
    /// An OpenMP construct or event.
    OpenMp = 9,
    /// Memory was allocated or freed. The name is the operation, such as `allocate` or `scratch-free`.
    Allocation = 10,
}

/// A field that does not apply to the kind is zero or `None`. Events are in no order of time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    pub kind: Kind,
    /// Text from the traced program, which may hold any character.
    pub name: Arc<str>,
    pub pid: u32,
    /// The thread that made the call, or submitted the work.
    pub tid: u32,
    /// Nanoseconds on `CLOCK_BOOTTIME`. `None` for what did not finish, and for GPU work that got no times.
    pub time: Option<Range<u64>>,
    /// A call's id within its process. GPU work has that of the call that submitted it, or 0.
    pub correlation: u64,
    /// The GPU's id within its process. For a copy, the destination if that is a GPU, else the source.
    pub gpu: Option<u32>,
    /// That GPU is the virtual one, so its times are not those of hardware.
    pub simulated: bool,
    /// 0 is the default stream.
    pub stream: u32,
    /// In work-items.
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    /// The size of a copy or an allocation. A free has it if the allocation was recorded too.
    pub bytes: u64,
    /// How many records were lost.
    pub lost: u64,
    /// What was allocated or freed. For virtual memory it is the handle.
    pub address: u64,
}

impl Event {
    pub(super) fn note(text: &str) -> Self {
        Self::new(Kind::Note, text.into(), 0)
    }

    fn new(kind: Kind, name: Arc<str>, pid: u32) -> Self {
        Self {
            kind,
            name,
            pid,
            tid: 0,
            time: None,
            correlation: 0,
            gpu: None,
            simulated: false,
            stream: 0,
            grid: [0; 3],
            workgroup: [0; 3],
            bytes: 0,
            lost: 0,
            address: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Names {
    definitions: Definitions,
    functions: HashMap<FunctionId, Arc<str>>,
    kernels: HashMap<(ProcessKey, KernelId), Arc<str>>,
    announced: HashSet<(ProcessKey, AgentId)>,
}

impl Names {
    pub fn event(&mut self, record: &Record) -> Option<Event> {
        self.definitions.add(record);
        Some(match record {
            Record::Process(process) => {
                self.of(process.key, Kind::Process, process.command.join(" "))
            }
            Record::Agent(agent)
                if agent.kind == AgentKind::Gpu
                    && self.announced.insert((agent.process, agent.id)) =>
            {
                Event {
                    gpu: Some(agent.id.0),
                    simulated: agent.simulated,
                    ..self.of(agent.process, Kind::Gpu, &*agent.name)
                }
            }
            Record::Call(call) | Record::CallWithValues(call, _) => {
                let name = self.functions.entry(call.function);
                let name = name
                    .or_insert_with(|| self.definitions.function_name(call.function).into())
                    .clone();
                Event {
                    tid: call.tid,
                    time: (!call.unfinished).then_some(call.start..call.end),
                    correlation: call.correlation,
                    ..self.of(call.process, Kind::Call, name)
                }
            }
            Record::Dispatch(dispatch) => {
                let (process, kernel) = (dispatch.origin.process, dispatch.kernel);
                let name = self.kernels.entry((process, kernel));
                let name = name
                    .or_insert_with(|| self.definitions.kernel_name(process, kernel).into())
                    .clone();
                let event = Event {
                    grid: dispatch.grid,
                    workgroup: dispatch.workgroup,
                    ..self.of(process, Kind::Dispatch, name)
                };
                self.on_gpu(event, &dispatch.origin, dispatch.timing, &[dispatch.agent])
            }
            Record::Copy(copy) => {
                let name = match copy.direction {
                    Direction::Unknown => "unknown",
                    Direction::HostToHost => "host-to-host",
                    Direction::HostToDevice => "host-to-device",
                    Direction::DeviceToHost => "device-to-host",
                    Direction::DeviceToDevice => "device-to-device",
                    Direction::Fill => "fill",
                };
                let event = Event {
                    bytes: copy.bytes,
                    ..self.of(copy.origin.process, Kind::Copy, name)
                };
                self.on_gpu(
                    event,
                    &copy.origin,
                    copy.timing,
                    &[copy.destination, copy.source],
                )
            }
            Record::Span(span) => {
                let call = &span.call;
                let kind = match self
                    .definitions
                    .function(call.function)
                    .map(|function| &*function.domain)
                {
                    Some(domain::MARKER) => Kind::Marker,
                    Some(domain::OPENMP) => Kind::OpenMp,
                    _ => Kind::Call,
                };
                Event {
                    tid: call.tid,
                    time: (!call.unfinished).then_some(call.start..call.end),
                    correlation: call.correlation,
                    ..self.of(
                        call.process,
                        kind,
                        self.definitions.span_name(call.function, &span.name),
                    )
                }
            }
            Record::Allocation(allocation) => {
                let name = match allocation.operation {
                    MemoryOperation::Unknown => "unknown",
                    MemoryOperation::Allocate => "allocate",
                    MemoryOperation::Free => "free",
                    MemoryOperation::VirtualAllocate => "virtual-allocate",
                    MemoryOperation::VirtualFree => "virtual-free",
                    MemoryOperation::ScratchAllocate => "scratch-allocate",
                    MemoryOperation::ScratchFree => "scratch-free",
                    MemoryOperation::ScratchReclaim => "scratch-reclaim",
                };
                let (origin, end) = (&allocation.origin, allocation.end);
                let event = Event {
                    bytes: allocation.bytes,
                    address: allocation.address,
                    ..self.of(origin.process, Kind::Allocation, name)
                };
                let timing = Timing::Timed {
                    start: origin.submitted,
                    end,
                };
                self.on_gpu(event, origin, timing, allocation.agent.as_slice())
            }
            Record::Loss(loss) => Event {
                lost: loss.count,
                ..self.of(
                    loss.process,
                    Kind::Loss,
                    format!("{} ({})", loss.what, loss.why),
                )
            },
            Record::Note(note) => Event {
                pid: note.process.map_or(0, |key| self.pid(key)),
                ..Event::note(&note.text)
            },
            _ => return None,
        })
    }

    fn pid(&self, key: ProcessKey) -> u32 {
        self.definitions
            .process(key)
            .map_or(0, |process| process.pid)
    }

    fn of(&self, process: ProcessKey, kind: Kind, name: impl Into<Arc<str>>) -> Event {
        Event::new(kind, name.into(), self.pid(process))
    }

    fn on_gpu(&self, event: Event, origin: &Origin, timing: Timing, agents: &[AgentId]) -> Event {
        let mut agents = agents
            .iter()
            .filter_map(|&id| self.definitions.agent(origin.process, id));
        let gpu = agents.find(|agent| agent.kind == AgentKind::Gpu);
        Event {
            tid: origin.tid,
            time: match timing {
                Timing::Timed { start, end } => Some(start..end),
                _ => None,
            },
            correlation: origin.correlation,
            gpu: gpu.map(|gpu| gpu.id.0),
            simulated: gpu.is_some_and(|gpu| gpu.simulated),
            stream: origin.stream,
            ..event
        }
    }
}
