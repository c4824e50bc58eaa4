//! Each finding's cost, and both sides of its thresholds.

use wavetap_analysis::Problem::{self, *};

use crate::built::{Built, US};

/// The findings of a loop whose rounds begin `period` microseconds apart, with costs in the same unit.
fn found(
    rounds: u64,
    period: u64,
    round: impl Fn(&mut Built, &dyn Fn(u64) -> u64),
) -> Vec<(Problem, u64)> {
    let mut built = Built::new();
    for index in 0..rounds {
        round(&mut built, &|time| (1000 + index * period + time) * US);
    }
    let findings = built.profile().findings.into_iter();
    Vec::from_iter(findings.map(|finding| (finding.problem, finding.cost / US)))
}

#[test]
fn launches_bind_only_when_many_short_kernels_come_just_in_time() {
    let launches = |rounds, period, length: u64| {
        found(rounds, period, |built, at| {
            _ = built.kernel("k", [0, 5, 5 + length].map(at))
        })
    };
    assert_eq!(launches(101, 30, 10), [(LaunchBound, 100 * 20)]);
    assert_eq!(launches(100, 30, 10), []);
    assert_eq!(launches(101, 510, 10), [(LaunchBound, 100 * 500)]);
    assert_eq!(launches(101, 511, 10), []);
    assert_eq!(launches(101, 600, 501), []);
    // Just over and under a twentieth of the time.
    assert_eq!(launches(101, 190, 180), [(LaunchBound, 100 * 10)]);
    assert_eq!(launches(101, 200, 190), []);
    let queued = found(200, 30, |built, at| {
        _ = built.kernel("k", [0, at(5), at(15)])
    });
    assert_eq!(queued, []);
    let graph = found(200, 30, |built, at| {
        built.kernel("k", [0, 5, 15].map(at)).origin.graph = 1
    });
    assert_eq!(graph, []);
}

#[test]
fn a_wait_is_needless_unless_the_host_reads_or_works_after_it() {
    let waits = |rounds, period, reads: bool| {
        found(rounds, period, |built, at| {
            built.kernel("k", [0, 5, 105].map(at));
            if reads {
                built.download(1 << 20, [1, 105, 106].map(at));
            }
            built.call("hipStreamSynchronize", at(2), at(120));
        })
    };
    assert_eq!(waits(21, 130, false), [(NeedlessSynchronization, 20 * 30)]);
    assert_eq!(waits(20, 130, false), []);
    // These gaps are not put down to the launches as well.
    assert_eq!(
        waits(201, 130, false),
        [(NeedlessSynchronization, 200 * 30)]
    );
    assert_eq!(waits(201, 130, true), []);
    assert_eq!(waits(201, 621, false), []);
}

#[test]
fn only_the_waits_of_the_thread_that_launches_count() {
    let waits = |launcher_waits: bool| {
        found(21, 130, |built, at| {
            // Calls and kernels are read apart, and here they meet the threads in different orders.
            built.tid = 11;
            built.call("hipStreamSynchronize", at(1), at(120));
            built.tid = 10;
            built.kernel("k", [0, 5, 105].map(at));
            if launcher_waits {
                built.call("hipStreamSynchronize", at(2), at(120));
            }
        })
    };
    assert_eq!(waits(true), [(NeedlessSynchronization, 20 * 30)]);
    assert_eq!(waits(false), []);
}

#[test]
fn small_copies_cost_what_kernels_do_not_hide() {
    let copies = |rounds, bytes| {
        found(rounds, 12, |built, at| {
            built.download(bytes, [0, 5, 7].map(at))
        })
    };
    assert_eq!(copies(100, 65_535), [(SmallCopies, 100 * 2 + 99 * 10)]);
    assert_eq!(
        [copies(99, 8), copies(100, 65_536), copies(100, 0)],
        [[]; 3]
    );
    let hidden = found(200, 12, |built, at| {
        built.kernel("k", [0, at(0), at(12)]);
        built.download(8, [0, 5, 7].map(at));
    });
    assert_eq!(hidden, []);
}

#[test]
fn copies_are_pageable_if_an_asynchronous_call_waits_or_nothing_was_pinned() {
    let copies = |rounds, set_up: &[&str], function, returns| {
        found(rounds, 300, |built, at| {
            set_up.iter().for_each(|name| built.call(name, 0, 1));
            built.call(function, at(0), at(returns));
            built.download(1 << 20, [10, 50, 250].map(at));
        })
    };
    let pageable = [(PageableCopies, 10 * 200 + 9 * 100)];
    let (plain, pinned) = (&["hipMalloc"][..], &["hipMalloc", "hipHostMalloc"][..]);
    assert_eq!(copies(10, pinned, "hipMemcpyAsync", 260), pageable);
    assert_eq!(copies(9, pinned, "hipMemcpyAsync", 260), []);
    assert_eq!(copies(10, pinned, "hipMemcpyAsync", 20), []);
    assert_eq!(copies(10, plain, "hipMemcpy", 260), pageable);
    assert_eq!(copies(10, pinned, "hipMemcpy", 260), []);
    // The set-up was not recorded, and may have pinned.
    assert_eq!(copies(10, &[], "hipMemcpy", 260), []);
}

#[test]
fn allocations_cost_only_the_time_that_the_gpu_idles() {
    let rounds = |rounds, frees: bool| {
        found(rounds, 200, |built, at| {
            built.call("hipMalloc", at(0), at(40));
            built.kernel("k", [45, 50, 150].map(at));
            if frees {
                built.call("hipFree", at(48), at(180));
            }
        })
    };
    assert_eq!(rounds(11, true), [(AllocationInLoop, 10 * (40 + 30))]);
    assert_eq!([rounds(10, true), rounds(200, false)], [[]; 2]);
}

#[test]
fn scratch_and_narrow_grids_count_only_in_the_programs_own_kernels() {
    let kernels = |name, length: u64, workgroups: u32, scratch| {
        found(3, 1000, |built, at| {
            let kernel = built.kernel(name, [0, 0, length].map(at));
            (kernel.grid[0], kernel.scratch) = (64 * workgroups - 1, scratch);
        })
    };
    assert_eq!(kernels("k", 900, 100, 16), [(ScratchSpills, 3 * 900)]);
    assert_eq!(kernels("k", 20, 100, 16), []);
    assert_eq!(kernels("k", 900, 10, 0), [(TooFewWorkgroups, 3 * 810)]);
    assert_eq!(kernels("k", 900, 50, 0), [(TooFewWorkgroups, 3 * 450)]);
    assert_eq!([kernels("k", 900, 51, 0), kernels("k", 99, 1, 0)], [[]; 2]);
    assert_eq!(kernels("ncclDevKernel_Generic", 900, 1, 512), []);
    let side_by_side = found(3, 1000, |built, at| {
        built.kernel("k", [0, 0, 900].map(at)).grid[0] = 64 * 50;
        built.kernel("k", [0, 1, 900].map(at)).grid[0] = 64 * 50;
    });
    assert_eq!(side_by_side, []);
}

#[test]
fn a_gpu_lags_even_if_the_others_wait_for_it_in_a_collective() {
    let ranks = |fast: u64| {
        found(5, 1100, |built, at| {
            for (rank, length) in [(0, fast), (1, 1000)] {
                (built.process, built.gpu) = (rank, rank);
                built.kernel("k", [0, 0, length].map(at));
                built.kernel("ncclDevKernel_Generic", [0, length, 1100].map(at));
            }
        })
    };
    assert_eq!(ranks(800), [(GpuLagging, 5 * 200)]);
    assert_eq!([ranks(801), ranks(50)], [[]; 2]);
}
