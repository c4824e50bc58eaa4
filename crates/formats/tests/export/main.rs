//! Exports of made-up traces, judged by other people's readers.

mod agreement;
mod csv_files;
mod details;
mod job;
mod parquet;
mod perfetto;
mod ranks;

use std::path::PathBuf;

use tempfile::TempDir;
use wavetap_devkit::{rocprof_sample as sample, workspace_root};
use wavetap_formats::Source;
use wavetap_trace::*;

const LAUNCH: FunctionId = FunctionId(1);
const REGISTER: FunctionId = FunctionId(2);
const STORE: FunctionId = FunctionId(3);
const ASYNC_COPY: FunctionId = FunctionId(4);

/// One record of every kind.
fn fixture() -> PathBuf {
    workspace_root().join("crates/trace/tests/fixtures/version1.wavetap")
}

/// Writes the functions above and then the records, flushing between the groups. Without a flush,
/// calls come before GPU work in the file.
fn source_of(groups: &[&[Record]]) -> (TempDir, Source) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.wavetap");
    let mut writer = Writer::new(std::fs::File::create(&path).unwrap());
    for (id, domain, name) in [
        (LAUNCH, domain::HIP_RUNTIME, "launch"),
        (REGISTER, domain::HIP_COMPILER, "register"),
        (STORE, domain::HSA_CORE, "store"),
        (ASYNC_COPY, domain::HSA_AMD, "async_copy"),
    ] {
        let function = Function {
            id,
            domain: domain.into(),
            name: name.into(),
            parameters: Vec::new(),
        };
        writer.write(&Record::Function(function)).unwrap();
    }
    for group in groups {
        group
            .iter()
            .for_each(|record| writer.write(record).unwrap());
        writer.flush().unwrap();
    }
    (folder, Source::open(&path).unwrap())
}

fn process(key: u32, pid: u32) -> Record {
    Record::Process(Process {
        key: ProcessKey(key),
        pid,
        parent_pid: 1,
        command: vec![format!("program{key}")],
        environment: Default::default(),
        start: 0,
    })
}

/// Kernel 0 of process 0, which [`dispatch`] runs.
fn kernel(symbol: &str) -> Record {
    let defined = Reader::open(fixture())
        .unwrap()
        .find_map(|record| match record.unwrap() {
            Record::Kernel(kernel) => Some(kernel),
            _ => None,
        });
    let (process, id) = Default::default();
    Record::Kernel(Kernel {
        process,
        id,
        symbol: symbol.into(),
        ..defined.unwrap()
    })
}

/// On thread 100 of process 0.
fn call(function: FunctionId, [correlation, ancestor]: [u64; 2], [start, end]: [u64; 2]) -> Record {
    Record::Call(Call {
        tid: 100,
        function,
        correlation,
        ancestor,
        start,
        end,
        ..Call::default()
    })
}

/// In process 0.
fn dispatch(correlation: u64, stream: u32, [start, end]: [u64; 2]) -> Record {
    let origin = Origin {
        tid: 100,
        correlation,
        stream,
        ..Origin::default()
    };
    Record::Dispatch(Dispatch {
        origin,
        timing: Timing::Timed { start, end },
        ..Dispatch::default()
    })
}

fn in_process(key: u32, mut record: Record) -> Record {
    match &mut record {
        Record::Call(call) => call.process = ProcessKey(key),
        Record::Dispatch(dispatch) => dispatch.origin.process = ProcessKey(key),
        other => panic!("{other:?} is not an event"),
    }
    record
}
