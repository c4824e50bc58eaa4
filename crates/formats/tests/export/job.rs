//! A made-up job with every kind of event, and what a reader should find in its exports.

use std::ffi::OsStr;
use std::process::Command;

use serde_json::Value;
use wavetap_devkit::{run, system_program};

use crate::*;

/// Its category, name, start and end.
pub type Found = (String, String, u64, u64);

/// What a program can put in a name. Bad UTF-8 reaches a trace as U+FFFD.
pub const AWKWARD: &str = "a \"b\", 'c'\\\r\n\u{1b}[2J\u{fffd}é\u{2028}%s";
pub const SYMBOL: &str = "_ZN2ns5scaleIfEEvPT_i.kd";
pub const T: u64 = 900_000_000_000_000;

const RANGE: FunctionId = FunctionId(5);
const MARK: FunctionId = FunctionId(6);
const TARGET: FunctionId = FunctionId(7);
const REDUCE: FunctionId = FunctionId(8);
const PAUSE: FunctionId = FunctionId(9);

/// Runs `readers.py`.
pub fn read_with_python(reader: &str, arguments: &[impl AsRef<OsStr>]) -> Value {
    let script = workspace_root().join("crates/formats/tests/export/readers.py");
    let mut command = Command::new(system_program("python3", "python3"));
    command.arg(script).arg(reader).args(arguments);
    serde_json::from_str(&run(command).assert_success().stdout).unwrap()
}

/// Processes that all have pid 100, each with the same events a microsecond after the last one's.
pub fn job(processes: u32) -> (TempDir, Source, Vec<Found>) {
    let count = Parameter {
        name: "count".into(),
        c_type: "size_t".into(),
        format: ValueFormat::Unsigned,
        count: 1,
    };
    let functions = [
        (RANGE, domain::MARKER, "roctxThreadRangeA", vec![]),
        (MARK, domain::MARKER, "roctxMarkA", vec![]),
        (TARGET, domain::OPENMP, "omp_target", vec![]),
        (REDUCE, domain::RCCL, "ncclAllReduce", vec![count]),
        (PAUSE, domain::MARKER, "roctxProfilerPause", vec![]),
    ];
    let functions = functions.map(|(id, domain, name, parameters)| {
        Record::Function(Function {
            id,
            domain: domain.into(),
            name: name.into(),
            parameters,
        })
    });
    let (mut records, mut expected) = (functions.to_vec(), Vec::new());
    for key in (0..processes).map(ProcessKey) {
        records.extend(definitions(key));
        for (record, category, name, start, end) in events(key) {
            records.push(record);
            let base = T + u64::from(key.0) * 1000;
            expected.push((category.into(), name.into(), base + start, base + end));
        }
    }
    expected.sort();
    let (folder, source) = source_of(&[&records]);
    (folder, source, expected)
}

fn definitions(key: ProcessKey) -> Vec<Record> {
    let agent = |id, kind, node| {
        Record::Agent(Agent {
            process: key,
            id: AgentId(id),
            kind,
            node,
            name: "gfx942".into(),
            vendor: "AMD".into(),
            product: AWKWARD.into(),
            model: String::new(),
            simulated: false,
            properties: [
                ("capability".into(), 0x2280),
                ("grid_max_dim_y".into(), 65_535),
            ]
            .into(),
        })
    };
    let kernel = |id, symbol: &str, rename: Option<&str>| {
        Record::Kernel(Kernel {
            process: key,
            id: KernelId(id),
            symbol: symbol.into(),
            code_object: 2,
            rename: rename.map(String::from),
            ..Kernel::default()
        })
    };
    let object = |id, uri: &str| {
        Record::CodeObject(CodeObject {
            process: key,
            id,
            agent: AgentId(1),
            uri: uri.into(),
            ..CodeObject::default()
        })
    };
    vec![
        Record::Process(Process {
            key,
            pid: 100,
            parent_pid: 1,
            command: vec![AWKWARD.into(), AWKWARD.into()],
            environment: [("RANK".into(), key.0.to_string())].into(),
            start: T,
        }),
        Record::Thread(Thread {
            process: key,
            tid: 100,
            name: AWKWARD.into(),
        }),
        agent(0, AgentKind::Cpu, 0),
        agent(1, AgentKind::Gpu, 5),
        object(2, "memory://100#offset=0x7f00&size=640"),
        object(3, "file:///app#offset=0&size=1"),
        kernel(1, SYMBOL, None),
        kernel(3, AWKWARD, None),
        kernel(4, SYMBOL, Some("forward")),
        Record::Label(Label {
            process: key,
            stream: Some(1),
            name: Some("main".into()),
            ..Label::default()
        }),
    ]
}

/// Each with what should be found of it.
#[rustfmt::skip]
fn events(process: ProcessKey) -> Vec<(Record, &'static str, &'static str, u64, u64)> {
    use {MemoryOperation::*, Shape::{Instant, Nested}};
    let (tid, base) = (100, T + u64::from(process.0) * 1000);
    let call = |function, correlation, start, end| Call { process, tid, function, correlation, start: base + start, end: base + end, ..Call::default() };
    let span = |call, shape, name: &str| Record::Span(Span { call, shape, name: name.into(), values: Vec::new() });
    let origin = |correlation, submitted| {
        let function = Some(if correlation == 6 { TARGET } else { LAUNCH });
        Origin { process, tid, correlation, function, stream: 1, submitted: base + submitted, ..Origin::default() }
    };
    let timed = |start, end| Timing::Timed { start: base + start, end: base + end };
    let kernel = |id, kernel, origin, timing| Record::Dispatch(Dispatch {
        origin, timing, id, kernel: KernelId(kernel), agent: AgentId(1), queue: 1, grid: [128, 2, 1], workgroup: [64, 1, 1], ..Dispatch::default()
    });
    let copy = |direction, dispatch, origin, timing| Record::Copy(MemoryCopy {
        origin, timing, direction, source: AgentId(0), destination: AgentId(1), bytes: 500, dispatch
    });
    let memory = |operation, agent, bytes, start, end| Record::Allocation(Allocation {
        origin: origin(0, start), end: base + end, operation, agent, bytes, address: 0x7f00, ..Allocation::default()
    });
    let gpu = Some(AgentId(1));
    vec![
        (Record::Call(Call { ancestor: 2, ..call(STORE, 3, 11, 16) }), "hsa_api", "store", 11, 16),
        (Record::Call(call(LAUNCH, 2, 10, 20)), "hip_api", "launch", 10, 20),
        (Record::CallWithValues(call(REDUCE, 5, 30, 90), vec![4096]), "rccl_api", "ncclAllReduce", 30, 90),
        (Record::Call(call(PAUSE, 9, 400, 401)), "marker_api", "roctxProfilerPause", 400, 401),
        (Record::Call(Call { unfinished: true, ..call(LAUNCH, 10, 500, 900) }), "hip_api", "launch", 500, 900),
        (span(call(MARK, 11, 40, 40), Instant, "mark"), "marker_api", "mark", 40, 40),
        // It ends inside a call, and begins with the range around it.
        (span(call(RANGE, 4, 5, 50), Nested, AWKWARD), "marker_api", AWKWARD, 5, 50),
        (span(call(RANGE, 1, 5, 300), Nested, "outer"), "marker_api", "outer", 5, 300),
        (span(call(RANGE, 7, 100, 200), Shape::Free, "free"), "marker_api", "free", 100, 200),
        (span(call(RANGE, 8, 150, 250), Shape::Free, "free"), "marker_api", "free", 150, 250),
        (span(call(TARGET, 6, 95, 350), Nested, "main:12"), "ompt", "omp_target main:12", 95, 350),
        (kernel(1, 1, origin(2, 12), timed(25, 60)), "kernel_dispatch", "void ns::scale<float>(float*, int)", 25, 60),
        (kernel(2, 3, origin(2, 13), timed(55, 70)), "kernel_dispatch", AWKWARD, 55, 70),
        (kernel(3, 4, origin(6, 120), timed(160, 200)), "kernel_dispatch", "forward", 160, 200),
        (kernel(4, 4, origin(10, 510), Timing::Unfinished), "kernel_dispatch", "forward", 510, 510),
        (copy(Direction::Fill, 2, origin(2, 13), timed(55, 70)), "memory_copy", "MEMORY_COPY_FILL", 55, 70),
        (copy(Direction::HostToDevice, 0, origin(6, 100), timed(110, 150)), "memory_copy", "MEMORY_COPY_HOST_TO_DEVICE", 110, 150),
        (memory(Allocate, gpu, 100, 600, 610), "memory_allocation", "MEMORY_ALLOCATION_ALLOCATE", 600, 610),
        (memory(Allocate, gpu, 20, 620, 640), "memory_allocation", "MEMORY_ALLOCATION_ALLOCATE", 620, 640),
        (memory(Free, gpu, 100, 650, 660), "memory_allocation", "MEMORY_ALLOCATION_FREE", 650, 660),
        (memory(Free, None, 0, 670, 680), "memory_allocation", "MEMORY_ALLOCATION_FREE", 670, 680),
        (memory(ScratchAllocate, gpu, 7, 700, 710), "scratch_memory", "SCRATCH_MEMORY_ALLOC", 700, 710),
    ]
}
