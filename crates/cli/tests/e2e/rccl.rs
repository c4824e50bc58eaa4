//! RCCL calls, through a stand-in library that is built from RCCL's real header.

use std::path::PathBuf;

use wavetap_devkit::{Toolchain, debian_package};
use wavetap_trace::{Call, Record};

use crate::job::{Job, Mode, modes, program_source};
use crate::loaded::{Loaded, counts};

fn program() -> PathBuf {
    let toolchain = Toolchain::get();
    let headers = format!(
        "-isystem{}/usr/include",
        debian_package("trixie", "librccl-dev").display()
    );
    let build = |source, flags: &[&str]| {
        toolchain.hip_program(
            program_source(source),
            &[toolchain.arch()],
            &[&[&*headers], flags].concat(),
        )
    };
    let built = build("rccl_stand_in.hip", &["-shared", "-fPIC"]);
    let library = built.with_file_name("librccl.so.1");
    // It is there already after an earlier run.
    let _ = std::fs::hard_link(built, &library);
    build("rccl.hip", &[library.to_str().unwrap()])
}

/// Each RCCL call, and its values that do not change from run to run.
fn calls(trace: &Loaded) -> Vec<(Call, String)> {
    const SHOWN: [&str; 8] = [
        "rank", "count", "datatype", "op", "peer", "root", "bytes", "return",
    ];
    let describe = |(call, values): (&Call, &[u64])| {
        let function = trace.definitions.function(call.function).unwrap();
        let names = function
            .parameters
            .iter()
            .flat_map(|each| vec![&*each.name; each.count as usize]);
        assert_eq!(names.clone().count(), values.len());
        let shown = names.zip(values).filter(|(name, _)| SHOWN.contains(name));
        let shown: String = shown
            .map(|(name, &value)| format!(" {name}={}", value as i64))
            .collect();
        (*call, format!("{}{shown}", function.name))
    };
    trace
        .others
        .iter()
        .filter_map(Record::as_call)
        .map(describe)
        .collect()
}

#[test]
fn calls_have_their_sizes_and_their_kernels() {
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &[]);
        job.run("go");
        let trace = job.finish();
        trace.assert_complete();
        let calls = calls(&trace);
        let expected = [
            "ncclCommInitRank rank=5 return=0",
            "ncclAllReduce count=1000 datatype=7 op=2 bytes=4000 return=0",
            "ncclGroupStart return=0",
            "ncclSend count=30 datatype=9 peer=3 bytes=60 return=0",
            "ncclBroadcast count=7 datatype=8 root=2 bytes=56 return=0",
            "ncclGroupEnd return=0",
            "ncclBroadcast count=1 datatype=0 root=-1 bytes=1 return=4",
        ];
        assert_eq!(Vec::from_iter(calls.iter().map(|(_, text)| text)), expected);

        let mut kernels = trace.dispatches.clone();
        kernels.sort_by_key(|kernel| kernel.id);
        let owners = [1, 5, 5].map(|index| calls[index].0.correlation);
        assert_eq!(
            Vec::from_iter(kernels.iter().map(|kernel| kernel.origin.correlation)),
            owners
        );
        assert_eq!(
            Vec::from_iter(
                trace
                    .calls_of("hipLaunchKernel")
                    .iter()
                    .map(|call| call.ancestor)
            ),
            owners
        );
        let [first, second, third] = [0, 1, 2].map(|index| kernels[index].origin.stream);
        assert!(first == third && first != second && first != 0 && second != 0);
    }
}

#[test]
fn without_the_switch_kernels_belong_to_their_hip_calls() {
    let mut job = Job::of(&program(), Mode::Launched, &["--rccl-trace=false"]);
    job.run("go");
    let trace = job.finish();
    assert_eq!(
        (calls(&trace), trace.launchers()),
        (vec![], counts([("hipLaunchKernel", 3)]))
    );
}
