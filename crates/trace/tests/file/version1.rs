//! Format 1 must open in every release, and so must what later releases add to it.
//!
//! Never write the fixture again: a change that makes this test fail breaks users' traces.

use wavetap_trace::*;

use crate::{chunk, file, read};

pub const FIXTURE: &[u8] = include_bytes!("../fixtures/version1.wavetap");

const PROCESS: ProcessKey = ProcessKey(1);
const T: u64 = 86_400_000_000_000;

pub fn kernel(symbol: &str) -> Kernel {
    Kernel {
        process: PROCESS,
        id: KernelId(1),
        symbol: symbol.into(),
        vector_registers: 12,
        accumulation_registers: 4,
        scalar_registers: 16,
        static_lds: 600,
        static_scratch: 8,
        argument_bytes: 280,
        argument_alignment: 8,
        code_object: 1,
        address: 0x7000_0540,
        entry_offset: -256,
        rename: None,
    }
}

/// In the order in which the file holds them.
pub fn records() -> Vec<Record> {
    let function = |id, domain: &str, name: &str| {
        Record::Function(Function {
            id: FunctionId(id),
            domain: domain.into(),
            name: name.into(),
            parameters: Vec::new(),
        })
    };
    let call = |function, correlation, ancestor, start, end| {
        let (function, start, end) = (FunctionId(function), T + start, T + end);
        Call {
            process: PROCESS,
            tid: 4243,
            function,
            correlation,
            ancestor,
            start,
            end,
            unfinished: false,
            stack: 0,
        }
    };
    let parameter = |name: &str, c_type: &str, format, count| Parameter {
        name: name.into(),
        c_type: c_type.into(),
        format,
        count,
    };
    let origin = |correlation, function: Option<u32>, submitted| Origin {
        process: PROCESS,
        tid: 4243,
        correlation,
        function: function.map(FunctionId),
        stream: 2,
        submitted: T + submitted,
        span: 4,
        graph: 6,
        node: 7,
        stack: 0,
    };
    let timed = |start, end| Timing::Timed {
        start: T + start,
        end: T + end,
    };
    let dispatch = |id, origin, timing| {
        Record::Dispatch(Dispatch {
            origin,
            timing,
            id,
            kernel: KernelId(1),
            agent: AgentId(1),
            queue: 3,
            grid: [1024, 6, 5],
            workgroup: [64, 2, 1],
            lds: 1624,
            scratch: 24,
            probed: false,
        })
    };
    vec![
        Record::Recording(Recording {
            producer: "wavetap 0.1.0".into(),
            host: "node7".into(),
            attached: true,
            sources: vec!["hip-trace".into(), "kernel-trace".into()],
            start: T,
            start_unix: 1_800_000_000_000_000_000,
        }),
        Record::Process(Process {
            key: PROCESS,
            pid: 4242,
            parent_pid: 4000,
            command: vec!["./app".into(), "a \"b\"\né".into()],
            environment: [("RANK".into(), "3".into())].into(),
            start: T + 1,
        }),
        Record::Thread(Thread {
            process: PROCESS,
            tid: 4243,
            name: "worker".into(),
        }),
        function(0, "hip-runtime", "hipLaunchKernel"),
        Record::Function(Function {
            id: FunctionId(7),
            domain: "hip-runtime".into(),
            name: "hipMemcpy".into(),
            parameters: vec![
                parameter("dst", "void*", ValueFormat::Address, 1),
                parameter("extent", "dim3", ValueFormat::Unsigned, 3),
                parameter("scale", "double", ValueFormat::Float, 1),
                parameter("wait", "bool", ValueFormat::Bool, 1),
                parameter("return", "int", ValueFormat::Signed, 1),
            ],
        }),
        function(8, "marker", "roctxThreadRangeA"),
        function(300, "hsa-core", "hsa_signal_store_screlease"),
        Record::Agent(Agent {
            process: PROCESS,
            id: AgentId(1),
            kind: AgentKind::Gpu,
            node: 2,
            name: "gfx942".into(),
            vendor: "AMD".into(),
            product: "Virtual GPU".into(),
            model: "virtual".into(),
            simulated: true,
            properties: [("cu_count".into(), 304), ("hive_id".into(), u64::MAX)].into(),
        }),
        Record::Kernel(kernel("_Z5scalePfi.kd")),
        Record::Kernel(Kernel {
            id: KernelId(2),
            rename: Some("step".into()),
            ..kernel("_Z5scalePfi.kd")
        }),
        Record::CodeObject(CodeObject {
            process: PROCESS,
            id: 1,
            agent: AgentId(1),
            uri: "file:///app#offset=4096&size=9000".into(),
            load_base: 0x7000_0000,
            load_size: 12_288,
            load_delta: -4096,
            time: T + 20,
        }),
        Record::Unload(Unload {
            process: PROCESS,
            code_object: 1,
            time: T + 9900,
        }),
        Record::Label(Label {
            process: PROCESS,
            stream: None,
            agent: Some(AgentId(1)),
            name: Some("left".into()),
            device: Some(0),
        }),
        Record::Loss(Loss {
            process: PROCESS,
            what: "calls".into(),
            why: "the ring was full".into(),
            count: 1200,
        }),
        Record::Note(Note {
            process: Some(PROCESS),
            text: "HSA was already running".into(),
        }),
        Record::Call(call(300, 2, 1, 1200, 1300)),
        Record::Call(call(0, 1, 0, 1000, 2500)),
        Record::CallWithValues(
            call(7, 3, 0, 3000, 9000),
            vec![0x7f00, 4, 2, 1, 1.5f64.to_bits(), 1, u64::MAX],
        ),
        Record::Call(Call {
            unfinished: true,
            ..call(0, 9, 0, 9150, 10_000)
        }),
        Record::Span(Span {
            call: call(8, 4, 0, 500, 9500),
            name: "step".into(),
            shape: Shape::Nested,
            values: vec![3],
        }),
        Record::Allocation(Allocation {
            origin: origin(1, Some(0), 1400),
            end: T + 1500,
            operation: MemoryOperation::ScratchAllocate,
            agent: Some(AgentId(1)),
            bytes: 1 << 33,
            address: 0x7100_0000,
            queue: 3,
            flags: 2,
        }),
        dispatch(1, origin(1, Some(0), 1250), timed(2000, 6000)),
        dispatch(2, origin(0, None, 9100), Timing::Untimed),
        dispatch(3, origin(9, Some(0), 9200), Timing::Unfinished),
        Record::Copy(MemoryCopy {
            origin: origin(3, Some(7), 3100),
            timing: timed(6000, 8000),
            direction: Direction::DeviceToHost,
            source: AgentId(1),
            destination: AgentId(0),
            bytes: 50_000,
            dispatch: 2,
        }),
        Record::End(End { time: T + 10_000 }),
    ]
}

#[test]
fn the_fixture_has_its_exact_contents() {
    assert_eq!(read(FIXTURE), (records(), vec![]));
}

#[test]
fn values_are_shown_by_their_parameters() {
    let mut definitions = Definitions::default();
    let mut shown = Vec::new();
    for record in records() {
        definitions.add(&record);
        if let Record::CallWithValues(call, values) = record {
            let function = definitions.function(call.function).unwrap();
            shown.extend([function.render(&values), function.render(&values[..3])]);
        }
    }
    assert_eq!(
        shown,
        [
            "hipMemcpy(dst=0x7f00, extent={4, 2, 1}, scale=1.5, wait=true) = -1",
            "hipMemcpy(dst=0x7f00)"
        ]
    );
}

#[test]
fn what_a_later_version_adds_is_skipped() {
    let lines = "future {\"frames\":[1]}\nnote {\"text\":\"hi\",\"process\":null,\"level\":[2]}\n";
    // Tag, length, values. Column 99 is unknown; the start is 64 and then 63; others are absent.
    let calls = [99, 3, 0xff, 0xff, 0xff, 6, 3, 0x80, 0x01, 1, 7, 2, 10, 0];
    // A timing and a direction that have no meaning yet.
    let copies = [7, 1, 18, 13, 1, 18];
    let bytes = file(&[
        chunk(1, 1, 2, lines.as_bytes()),
        chunk(77, 1, 10, b"a new kind"),
        chunk(2, 2, 100, b"a new version of an old kind"),
        chunk(2, 1, 2, &calls),
        chunk(4, 1, 1, &copies),
        chunk(1, 1, 1, b"end {\"time\":5}\n"),
    ]);
    let records = vec![
        Record::Note(Note {
            process: None,
            text: "hi".into(),
        }),
        Record::Call(Call {
            start: 64,
            end: 69,
            ..Call::default()
        }),
        Record::Call(Call {
            start: 63,
            end: 68,
            ..Call::default()
        }),
        Record::Copy(MemoryCopy {
            timing: Timing::Untimed,
            ..MemoryCopy::default()
        }),
        Record::End(End { time: 5 }),
    ];
    assert_eq!(
        read(&bytes),
        (records, vec![Warning::Unknown { records: 111 }])
    );
}
