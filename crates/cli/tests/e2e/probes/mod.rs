//! `--probe` and `--pmc`, through the real runtime, with the virtual GPU in strict mode.

mod counts;
mod lifetime;
mod outputs;

use std::collections::BTreeMap;
use std::path::PathBuf;

use wavetap_devkit::{Toolchain, workspace_root};
use wavetap_trace::{Dispatch, ProbeResult, ProbeResults, ProbedKernel, Record};

use crate::loaded::{Loaded, tally};

fn inside() -> PathBuf {
    let toolchain = Toolchain::get();
    toolchain.hip_program(
        workspace_root().join("examples/inside.hip"),
        &[toolchain.arch()],
        &["-g"],
    )
}

/// Each probed dispatch, in order of submission.
fn results(trace: &Loaded) -> Vec<(Dispatch, &ProbedKernel, ProbeResult)> {
    let mut waiting = ProbeResults::default();
    trace
        .others
        .iter()
        .for_each(|record| _ = waiting.add(record));
    let probed = trace.dispatches.iter().filter(|dispatch| dispatch.probed);
    let mut found = Vec::from_iter(probed.map(|&dispatch| {
        let result = waiting.add(&Record::Dispatch(dispatch)).expect("a result");
        assert_eq!(result.gaps, [""; 0]);
        (
            dispatch,
            trace
                .definitions
                .probed_kernel(result.process, result.kernel)
                .unwrap(),
            result,
        )
    }));
    found.sort_by_key(|(dispatch, ..)| dispatch.id);
    found
}

/// How many dispatches had each kernel, by its name without parameters, and each probe.
fn tallied(trace: &Loaded) -> BTreeMap<String, usize> {
    let name = |kernel: &ProbedKernel| {
        format!(
            "{} {}",
            kernel.name.split('(').next().unwrap(),
            kernel.probe
        )
    };
    tally(
        results(trace)
            .into_iter()
            .map(|(_, kernel, _)| name(kernel)),
    )
}

fn own_probe(arch: &str) -> PathBuf {
    let include = format!(
        "-I{}",
        workspace_root().join("crates/instrument/include").display()
    );
    let source = workspace_root().join("examples/probes/misaligned.hip");
    Toolchain::for_arch(arch).code_object(source, arch, &[&include, "-O2"])
}
