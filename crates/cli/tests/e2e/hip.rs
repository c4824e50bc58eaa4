//! HIP's arguments, graphs, modules and devices.

use std::collections::BTreeMap;
use std::path::PathBuf;

use wavetap_trace::Record;

use crate::job::{Job, hip_program, modes, program_source};
use crate::loaded::{Loaded, counts, tally};

pub fn program() -> PathBuf {
    hip_program(program_source("hip_sources.hip"))
}

/// For each call of `function`, each parameter's C type and values under its name.
pub fn values_of(trace: &Loaded, function: &str) -> Vec<BTreeMap<String, (String, Vec<u64>)>> {
    let calls = trace.others.iter().filter_map(|record| {
        let Record::CallWithValues(call, values) = record else {
            return None;
        };
        let definition = trace
            .definitions
            .function(call.function)
            .filter(|f| f.name == function)?;
        let mut rest = &values[..];
        let named = definition.parameters.iter().map(|parameter| {
            let own = rest.split_off(..parameter.count as usize).unwrap();
            (
                parameter.name.clone(),
                (parameter.c_type.clone(), own.to_vec()),
            )
        });
        let named = named.collect();
        assert_eq!(rest, [0; 0], "every value has a parameter");
        Some(named)
    });
    calls.collect()
}

#[test]
fn arguments_and_results_are_recorded_on_request() {
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--call-arguments"]);
        let answer = job.run("arguments");
        let (stream, event) = (answer.start, answer.end);
        let trace = job.finish();
        let typed = |c_type: &str, values: &[u64]| (c_type.to_owned(), values.to_vec());

        assert_eq!(
            values_of(&trace, "hipSetDevice"),
            [counts([
                ("deviceId", typed("int", &[-3_i64 as u64])),
                ("return", typed("hipError_t", &[101]))
            ])]
        );
        let [launch] = &values_of(&trace, "hipLaunchKernel")[..] else {
            panic!("one launch")
        };
        assert_eq!(launch["numBlocks"], typed("dim3", &[5, 3, 2]));
        assert_eq!(launch["dimBlocks"], typed("dim3", &[8, 1, 1]));
        assert_eq!(launch["sharedMemBytes"], typed("size_t", &[128]));
        assert_eq!(launch["stream"], typed("hipStream_t", &[stream]));
        let record = &values_of(&trace, "hipEventRecord")[0];
        assert_eq!(
            (record["event"].1[0], record["stream"].1[0]),
            (event, stream)
        );
        assert_eq!((trace.calls.len(), trace.dispatches.len()), (0, 1));
    }
}

#[test]
fn each_dispatch_of_a_graph_is_tied_to_its_launch_and_its_node() {
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &[]);
        job.run("graph 64 8");
        // Each is destroyed before the next is made, which lets HIP reuse its handle.
        (0..6).for_each(|_| _ = job.run("graph 3 1"));
        let trace = job.finish();

        trace.assert_complete();
        assert_eq!(trace.launchers(), counts([("hipGraphLaunch", 512 + 18)]));
        let launches = trace.calls_of("hipGraphLaunch");
        let shapes = [(1, 64); 8]
            .into_iter()
            .chain((2..8).map(|graph| (graph, 3)));
        let expected = launches
            .iter()
            .zip(shapes)
            .flat_map(|(launch, (graph, nodes))| {
                (1..=nodes).map(move |node| (launch.correlation, graph, node, node))
            });
        let found = trace.dispatches.iter().map(|d| {
            (
                d.origin.correlation,
                d.origin.graph,
                d.origin.node,
                d.workgroup[0],
            )
        });
        assert_eq!(tally(found), tally(expected));
    }
}
