//! Builds the trace of one process, as its thread would make it.

use wavetap_analysis::{Filter, Options, Profile, ProfileError};
use wavetap_trace::*;

pub const US: u64 = 1000;
pub const ORIGIN: u64 = 5_000_000_000;
pub const COMPUTE_UNITS: u32 = 100;

#[derive(Clone)]
pub struct Built {
    pub definitions: Vec<Record>,
    pub events: Vec<Record>,
    /// Where the next call or work comes from. Times count from the start of the recording.
    pub process: u32,
    pub tid: u32,
    pub gpu: u32,
    pub end: u64,
    names: Vec<String>,
}

impl Built {
    /// Processes 0 and 1 have the pids 10 and 11, and each sees a CPU and two GPUs.
    pub fn new() -> Self {
        let mut definitions = vec![Record::Recording(Recording {
            producer: "a test".into(),
            host: "node".into(),
            attached: false,
            sources: Vec::new(),
            start: ORIGIN,
            start_unix: 0,
        })];
        for key in [0, 1] {
            definitions.push(Record::Process(Process {
                key: ProcessKey(key),
                pid: 10 + key,
                parent_pid: 1,
                command: vec!["app".into()],
                environment: Default::default(),
                start: ORIGIN,
            }));
            definitions.extend((0..3).map(|id| {
                Record::Agent(Agent {
                    process: ProcessKey(key),
                    id: AgentId(id),
                    kind: if id == 0 {
                        AgentKind::Cpu
                    } else {
                        AgentKind::Gpu
                    },
                    node: 2 * id,
                    name: "gfx942".into(),
                    vendor: "AMD".into(),
                    product: "A GPU".into(),
                    model: String::new(),
                    simulated: false,
                    properties: [("cu_count".into(), COMPUTE_UNITS.into())].into(),
                })
            }));
        }
        Self {
            definitions,
            events: Vec::new(),
            process: 0,
            tid: 10,
            gpu: 0,
            end: 0,
            names: Vec::new(),
        }
    }

    pub fn call(&mut self, name: &str, start: u64, end: u64) {
        let call = self.host(name, domain::HIP_RUNTIME, start, end);
        self.events.push(Record::Call(call));
    }

    pub fn range(&mut self, name: &str, start: u64, end: u64) {
        let call = self.host("roctxThreadRangeA", domain::MARKER, start, end);
        self.events.push(Record::Span(Span {
            call,
            name: name.into(),
            shape: Shape::Nested,
            values: Vec::new(),
        }));
    }

    /// It has a workgroup for each compute unit, until the caller changes that.
    pub fn kernel(&mut self, name: &str, [submitted, start, end]: [u64; 3]) -> &mut Dispatch {
        let id = KernelId(self.id(name, |id| {
            Vec::from_iter([0, 1].map(|key| {
                Record::Kernel(Kernel {
                    process: ProcessKey(key),
                    id: KernelId(id),
                    symbol: name.into(),
                    vector_registers: 100,
                    accumulation_registers: 28,
                    scalar_registers: 32,
                    ..Kernel::default()
                })
            }))
        }));
        let (origin, timing) = self.work([submitted, start, end]);
        self.events.push(Record::Dispatch(Dispatch {
            origin,
            timing,
            kernel: id,
            agent: AgentId(self.gpu + 1),
            grid: [64 * COMPUTE_UNITS, 1, 1],
            workgroup: [64, 1, 1],
            ..Dispatch::default()
        }));
        match self.events.last_mut() {
            Some(Record::Dispatch(dispatch)) => dispatch,
            _ => unreachable!(),
        }
    }

    pub fn download(&mut self, bytes: u64, times: [u64; 3]) {
        let (origin, timing) = self.work(times);
        self.events.push(Record::Copy(MemoryCopy {
            origin,
            timing,
            direction: Direction::DeviceToHost,
            source: AgentId(self.gpu + 1),
            bytes,
            ..MemoryCopy::default()
        }));
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new());
        let time = ORIGIN.saturating_add(self.end);
        let end = Record::End(End { time });
        for record in self.definitions.iter().chain(&self.events).chain([&end]) {
            writer.write(record).unwrap();
        }
        writer.finish().unwrap()
    }

    pub fn filtered(&self, filter: Filter) -> Result<Profile, ProfileError> {
        let options = Options {
            filter,
            gaps: 3,
            bins: 4,
            slices: Some(1000),
        };
        let bytes = self.bytes();
        let open = || Reader::new(std::io::Cursor::new(&bytes), "built").map(Reader::seeking);
        Profile::of(open, &options)
    }

    pub fn profile(&self) -> Profile {
        self.filtered(Filter::default()).unwrap()
    }

    fn id(&mut self, name: &str, define: impl FnOnce(u32) -> Vec<Record>) -> u32 {
        let known = self.names.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.definitions.extend(define(self.names.len() as u32));
            self.names.push(name.into());
            self.names.len() - 1
        }) as u32
    }

    fn function(&mut self, name: &str, domain: &str) -> FunctionId {
        FunctionId(self.id(name, |id| {
            vec![Record::Function(Function {
                id: FunctionId(id),
                domain: domain.into(),
                name: name.into(),
                parameters: Vec::new(),
            })]
        }))
    }

    fn host(&mut self, name: &str, domain: &str, start: u64, end: u64) -> Call {
        self.end = self.end.max(end);
        Call {
            process: ProcessKey(self.process),
            tid: self.tid,
            function: self.function(name, domain),
            correlation: self.events.len() as u64 + 1,
            start: ORIGIN.wrapping_add(start),
            end: ORIGIN.wrapping_add(end),
            ..Call::default()
        }
    }

    fn work(&mut self, times: [u64; 3]) -> (Origin, Timing) {
        self.end = self.end.max(times[2]);
        let [submitted, start, end] = times.map(|time| ORIGIN.wrapping_add(time));
        let origin = Origin {
            process: ProcessKey(self.process),
            tid: self.tid,
            function: Some(self.function("hipLaunchKernel", domain::HIP_RUNTIME)),
            submitted,
            ..Origin::default()
        };
        (origin, Timing::Timed { start, end })
    }
}
