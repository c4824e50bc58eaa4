//! The examples, recorded and attached to. Each checks its results against the host.

use std::process::Command;

use wavetap_devkit::{Child, Finished, perfetto, run, workspace_root};

use crate::job::{Attachment, Out, can_attach, hip_program, sim};
use crate::loaded::{counts, tally};

/// Each example, and the bare names of its kernels.
const EXAMPLES: [(&str, &[&str]); 5] = [
    ("vector_add", &["vector_add"]),
    ("matmul", &["matmul"]),
    ("reduction", &["reduce"]),
    ("histogram", &["histogram"]),
    (
        "streams",
        &["count_edges", "find_edges", "void blur<1>", "void blur<4>"],
    ),
];

fn example(name: &str) -> std::path::PathBuf {
    hip_program(workspace_root().join(format!("examples/{name}.hip")))
}

/// The program's own count.
fn launched(finished: &Finished) -> usize {
    let line = finished.stdout.lines().last().unwrap();
    line.strip_prefix("PASS: launched ")
        .unwrap()
        .strip_suffix(" kernels")
        .unwrap()
        .parse()
        .unwrap()
}

/// From ROCm 6.4 on, HIP does small copies with such a kernel.
const HIPS_OWN: &str = "__amd_rocclr_";

fn bare_names(trace: &crate::loaded::Loaded) -> Vec<String> {
    trace
        .kernels()
        .keys()
        .filter(|name| !name.starts_with(HIPS_OWN))
        .map(|name| name.split('(').next().unwrap().into())
        .collect()
}

#[test]
fn recorded_they_pass_and_give_one_dispatch_for_each_launch() {
    for (name, kernels) in EXAMPLES {
        let out = Out::new();
        let finished = run(out.record(&[], example(name)).arg("3")).assert_success();
        let trace = out.load();
        trace.assert_complete();
        assert_eq!(bare_names(&trace), kernels);
        let mut launchers = trace.launchers();
        let copies = trace.kernels().remove("__amd_rocclr_copyBuffer");
        assert_eq!(
            launchers
                .extract_if(.., |name, _| name.starts_with("hipMemcpy"))
                .map(|(_, count)| count)
                .sum::<usize>(),
            copies.unwrap_or(0)
        );
        assert_eq!(
            launchers,
            counts([("hipLaunchKernel", launched(&finished))])
        );
    }
}

#[test]
fn three_attaches_in_a_row_each_name_the_kernels_and_they_pass() {
    for (name, kernels) in EXAMPLES.into_iter().filter(|_| can_attach()) {
        let mut program = Child::spawn(sim(example(name)).arg("--loop"));
        program.wait_for_line("ready");
        for _ in 0..3 {
            let attachment = Attachment::to(program.pid(), &[]);
            // Lines from before the attach may be waiting. Two new ones enclose a whole round.
            program.skip_output();
            for _ in 0..3 {
                program.wait_for_line("round");
            }
            let trace = attachment.detach();
            trace.assert_complete();
            assert_eq!(bare_names(&trace), kernels);
            assert!(!trace.copies.is_empty());
        }
        program.close_stdin();
        assert!(launched(&program.wait().assert_success()) >= 10);
    }
}

#[test]
fn perfetto_and_a_csv_reader_count_what_the_program_and_the_gpu_counted() {
    let out = Out::new();
    let mut record: Command =
        out.record(&["--sys-trace", "-f", "csv", "pftrace"], example("streams"));
    let finished = run(record.arg("4").env("WAVETAP_SIM_LOG", out.file(".log"))).assert_success();
    let kernels = launched(&finished);

    let log = std::fs::read_to_string(out.file(".log")).unwrap();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("edges") || line.contains("blur"))
            .count(),
        kernels
    );

    let column = |file: &str, name: &str| -> Vec<String> {
        let mut reader = csv::Reader::from_path(out.file(file)).unwrap();
        let index = reader
            .headers()
            .unwrap()
            .iter()
            .position(|header| header == name)
            .unwrap();
        reader
            .records()
            .map(|row| row.unwrap()[index].into())
            .collect()
    };
    let calls = column("_hip_api_trace.csv", "Function")
        .into_iter()
        .zip(column("_hip_api_trace.csv", "Correlation_Id"));
    let launches = tally(
        calls
            .filter(|(function, _)| function == "hipLaunchKernel")
            .map(|(_, id)| id),
    );
    assert_eq!(launches.len(), kernels);
    let rows = column("_kernel_trace.csv", "Kernel_Name")
        .into_iter()
        .zip(column("_kernel_trace.csv", "Correlation_Id"));
    let own = rows.filter(|(name, _)| !name.starts_with(HIPS_OWN));
    assert_eq!(tally(own.map(|(_, id)| id)), launches);
    assert_eq!(column("_agent_info.csv", "Agent_Type"), ["CPU", "GPU"]);

    let answers = perfetto::query(
        &out.file("_results.pftrace"),
        &[
            "select count(*) from slice where category = 'kernel_dispatch' and dur > 0",
            "select count(distinct k.id) from flow join slice c on c.id = slice_out join slice k on k.id = slice_in \
             where c.name = 'hipLaunchKernel' and k.category = 'kernel_dispatch'",
            "select count(*) from slice where category != 'memory_allocation'",
        ],
    );
    let trace = out.load();
    let events = trace.calls.len() + trace.dispatches.len() + trace.copies.len();
    assert_eq!(
        answers,
        [kernels + log.matches(HIPS_OWN).count(), kernels, events]
            .map(|count| [[count.to_string()]])
    );
}
