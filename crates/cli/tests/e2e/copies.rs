//! Copies and fills, whether HIP gives them to a DMA engine or to one of its own kernels.

use std::ops::Range;

use wavetap_devkit::{Toolchain, Version};
use wavetap_trace::Direction::{self, *};
use wavetap_trace::MemoryCopy;

use crate::hip::{on_machine, program};
use crate::job::{Job, modes};
use crate::loaded::{Loaded, tally};

fn during<'a>(trace: &'a Loaded, period: &Range<u64>) -> Vec<&'a MemoryCopy> {
    trace
        .copies
        .iter()
        .filter(|copy| period.contains(&copy.origin.submitted))
        .collect()
}

/// Each copy that a kernel did has that dispatch's origin and times, and each such kernel has its copy.
fn assert_paired(trace: &Loaded) {
    let by_kernel = trace.copies.iter().filter(|copy| copy.dispatch != 0);
    let blits = trace.dispatches.iter().filter(|d| {
        trace
            .definitions
            .kernel_name(d.origin.process, d.kernel)
            .starts_with("__amd_rocclr_")
    });
    assert_eq!(
        by_kernel
            .map(|copy| (copy.dispatch, copy.origin, copy.timing))
            .collect::<Vec<_>>(),
        blits
            .map(|d| (d.id, d.origin, d.timing))
            .collect::<Vec<_>>()
    );
}

#[test]
fn copies_in_each_direction_have_their_bytes_agents_and_stream() {
    // The letters name the program's buffers. Node 0 is the CPU, and 1 and 2 are the GPUs.
    #[rustfmt::skip]
    const ROUTES: [(&str, Direction, [u32; 2]); 7] = [
        ("hd", HostToDevice, [0, 1]), ("dh", DeviceToHost, [1, 0]),
        ("pd", HostToDevice, [0, 1]), ("dp", DeviceToHost, [1, 0]),
        ("de", DeviceToDevice, [1, 1]), ("do", DeviceToDevice, [1, 2]), ("od", DeviceToDevice, [2, 1]),
    ];
    const SIZES: [(u64, u64); 3] = [(1003, 0), (4099, 1), (100_000, 0)];
    let selections = [
        &["--memory-copy-trace", "--clock=system"][..],
        &["--memory-copy-trace", "--clock=system", "--kernel-trace"],
    ];
    for (mode, options) in modes().flat_map(|mode| selections.map(|options| (mode, options))) {
        let mut cases = Vec::new();
        let trace = on_machine(mode, 2, &[], options, &program(), |program| {
            for (route, (bytes, offset)) in ROUTES
                .into_iter()
                .flat_map(|route| SIZES.map(|size| (route, size)))
            {
                cases.push((
                    route,
                    bytes,
                    program.run(&format!("copy {bytes} {offset} {}", route.0)),
                ));
            }
        });

        trace.assert_complete();
        for ((letters, direction, nodes), bytes, period) in cases {
            // HIP 5 writes small pageable data into the GPU's memory with the CPU.
            if Toolchain::get().version() < Version(6, 0) && letters == "hd" && bytes < 8192 {
                assert_eq!(during(&trace, &period).len(), 0);
                continue;
            }
            let found = during(&trace, &period).into_iter().map(|copy| {
                let node = |agent| {
                    trace
                        .definitions
                        .agent(copy.origin.process, agent)
                        .unwrap()
                        .node
                };
                (
                    copy.direction,
                    [copy.source, copy.destination].map(node),
                    copy.bytes,
                    copy.origin.stream,
                )
            });
            assert_eq!(
                found.collect::<Vec<_>>(),
                [(direction, nodes, bytes, 1)],
                "{letters}"
            );
        }
        let ways = tally(trace.copies.iter().map(|copy| copy.dispatch != 0));
        assert_eq!(ways.len(), 2, "both engines and kernels copied");
        if !options.contains(&"--kernel-trace") {
            assert_eq!(trace.dispatches, []);
        } else {
            assert_paired(&trace);
        }
    }
}

#[test]
fn fills_and_rectangles_have_their_bytes() {
    let cases = [
        ("fill 4096 0", Fill, 4096),
        ("fill 1001 3", Fill, 1001),
        ("fill-2d 100 7", Fill, 700),
        ("copy-2d 101 7", DeviceToDevice, 707),
        ("copy-2d 64 5", DeviceToDevice, 320),
    ];
    for mode in modes() {
        let mut job = Job::of(&program(), mode, &["--clock=system"]);
        let periods = cases.map(|(command, ..)| job.run(command));
        let trace = job.finish();
        trace.assert_complete();
        assert_paired(&trace);
        for ((command, direction, bytes), period) in cases.into_iter().zip(periods) {
            // HIP splits a fill whose ends are not aligned.
            let parts = during(&trace, &period);
            assert!(
                parts
                    .iter()
                    .all(|part| (part.direction, part.origin.stream) == (direction, 1)),
                "{parts:?}"
            );
            assert_eq!(
                parts.iter().map(|part| part.bytes).sum::<u64>(),
                bytes,
                "{command}"
            );
        }
    }
}

#[test]
fn a_graphs_copies_and_fills_are_nodes_whatever_else_is_recorded() {
    for (mode, options) in
        modes().flat_map(|mode| [(mode, &[][..]), (mode, &["--memory-copy-trace"])])
    {
        let mut job = Job::of(&program(), mode, options);
        job.run("mixed-graph 2048 3");
        let trace = job.finish();
        trace.assert_complete();
        let found = trace.copies.iter().map(|copy| {
            (
                copy.origin.graph,
                copy.origin.node,
                copy.direction,
                copy.bytes,
            )
        });
        assert_eq!(
            tally(found),
            [((1, 2, Fill, 2048), 3), ((1, 3, DeviceToDevice, 2048), 3)].into()
        );
    }
}
