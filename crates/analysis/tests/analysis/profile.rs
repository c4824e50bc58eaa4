//! Wall time, gaps, ranges, filters and the timeline.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wavetap_analysis::{Filter, Lane, Profile};
use wavetap_trace::Record;

use crate::built::{Built, ORIGIN};

/// Two steps that run long after they were enqueued, and another process on both GPUs.
fn job() -> Built {
    let mut built = Built::new();
    built.range("step 1", 10, 20);
    built.range("step 2", 20, 30);
    built.range("epoch", 5, 800);
    built.kernel("blur", [11, 100, 200]);
    built.kernel("sharpen", [21, 200, 250]);
    built.download(4096, [22, 240, 300]);
    built.call("hipMalloc", 280, 400);
    built.call("hipMalloc", 410, 420);
    built.call("hipFree", 450, 460);
    built.range("load", 390, 690);
    built.kernel("blur", [695, 700, 750]);
    (built.process, built.tid) = (1, 11);
    built.call("hipFree", 300, 700);
    built.kernel("sharpen", [12, 760, 800]);
    built.gpu = 1;
    built.kernel("blur", [12, 0, 30]);
    built.end = 1000;
    built
}

/// Kernels, copies, filtered out and idle, for each GPU that has them.
fn split(profile: &Profile) -> Vec<[u64; 4]> {
    let used = profile.gpus.iter().filter_map(|(_, usage)| usage.as_ref());
    Vec::from_iter(used.map(|usage| [usage.kernels, usage.copies, usage.other, usage.idle]))
}

#[test]
fn a_gap_names_the_calls_and_the_range_of_the_thread_that_ended_it() {
    let profile = job().profile();
    assert_eq!(split(&profile), [[240, 50, 0, 710], [30, 0, 0, 970]]);
    let usage = profile.gpus[0].1.as_ref().unwrap();
    assert_eq!((usage.idle_before, usage.idle_after), (100, 200));
    assert_eq!(usage.over_time, [[150, 0], [0, 50], [50, 0], [40, 0]]);
    let [long, short] = &profile.gaps[..] else {
        panic!("{:?}", profile.gaps)
    };
    assert_eq!(
        (long.times.start - ORIGIN, long.length(), long.queued),
        (300, 400, false)
    );
    assert_eq!(
        Vec::from_iter(long.calls.values().copied()),
        [(110, 2), (10, 1)]
    );
    assert_eq!(long.range.as_ref().unwrap().1, "load");
    assert_eq!(
        (short.length(), short.queued, short.thread.tid),
        (10, true, 11)
    );
}

#[test]
fn ranges_get_the_work_that_was_submitted_in_them() {
    let profile = job().profile();
    let rows = profile.ranges.iter();
    let rows =
        Vec::from_iter(rows.map(|row| (&*row.name, row.kernels, row.kernel_time, row.copy_time)));
    let expected = [
        ("step 1", 1, 100, 0),
        ("step 2", 1, 50, 60),
        ("epoch", 3, 200, 60),
        ("load", 0, 0, 0),
    ];
    assert_eq!(rows, expected);

    // An import without calls has only the time at which the work ran, which would mislead.
    let mut built = Built::new();
    built.range("step", 0, 100);
    built.kernel("blur", [50, 50, 60]).origin.function = None;
    let profile = built.profile();
    assert_eq!((profile.ranges[0].kernels, profile.unattributed), (0, 1));
}

#[test]
fn an_autograd_threads_work_counts_for_the_main_threads_ranges() {
    let mut built = Built::new();
    built.range("backward", 100, 200);
    for (tid, name, submitted) in [
        (10, "python", 110),
        (12, "pt_autograd_0", 120),
        (12, "pt_autograd_0", 210),
        (13, "pt_data_pin", 130),
    ] {
        let (process, name) = (wavetap_trace::ProcessKey(0), name.into());
        let thread = wavetap_trace::Thread { process, tid, name };
        built
            .definitions
            .push(wavetap_trace::Record::Thread(thread));
        built.tid = tid;
        built.kernel("step", [submitted, submitted, submitted + 5]);
    }
    assert_eq!(built.profile().ranges[0].kernels, 2);
    let ranges = vec!["backward".into()];
    let filtered = built
        .filtered(Filter {
            ranges,
            ..Filter::default()
        })
        .unwrap();
    assert_eq!(filtered.kernels.rows()[0].durations.totals.count(), 2);
}

#[test]
fn work_that_a_filter_leaves_out_is_not_idle_time() {
    let filtered = |edit: fn(&mut Filter)| {
        let mut filter = Filter::default();
        edit(&mut filter);
        let profile = job().filtered(filter).unwrap();
        let summary = &profile.summary;
        let totals = [
            summary.all_dispatches(),
            summary.all_copies(),
            summary.all_calls(),
        ];
        (totals.map(|totals| totals.count()), split(&profile))
    };
    assert_eq!(
        filtered(|f| f.gpus = vec![1]),
        ([1, 0, 4], vec![[30, 0, 0, 970]])
    );
    assert_eq!(
        filtered(|f| f.kernels = vec!["h*pe".into()]),
        ([2, 0, 4], vec![[90, 0, 200, 710], [0, 0, 30, 970]])
    );
    assert_eq!(
        filtered(|f| f.pids = vec![10]),
        ([3, 1, 3], vec![[200, 50, 40, 710], [0, 0, 30, 970]])
    );
    assert_eq!(
        filtered(|f| f.ranges = vec!["step 2".into()]),
        ([1, 1, 0], vec![[50, 50, 100, 80], [0, 0, 10, 270]])
    );
    assert_eq!(
        filtered(|f| (f.from, f.to) = (Some(150), Some(290))),
        ([1, 1, 1], vec![[100, 40, 0, 0]])
    );
}

#[test]
fn a_long_trace_in_reverse_gives_the_same_split_and_a_bounded_timeline() {
    const KERNELS: u64 = 70_000;
    let mut built = Built::new();
    for index in (0..KERNELS).rev() {
        built.kernel("k", [0, index * 1000, index * 1000 + 600]);
    }
    let profile = built.profile();
    assert_eq!(
        split(&profile),
        [[KERNELS * 600, 0, 0, (KERNELS - 1) * 400]]
    );
    let timeline = profile.timeline.unwrap();
    let (lane, slices) = timeline.lanes.first_key_value().unwrap();
    assert!(matches!(lane, Lane::Stream { gpu: 0, .. }) && (250..=1000).contains(&slices.len()));
    assert_eq!(
        slices.iter().map(|slice| slice.events).sum::<u64>(),
        KERNELS
    );
    assert_eq!(
        slices.iter().map(|slice| slice.busy).sum::<u64>(),
        KERNELS * 600
    );
    assert!(
        slices
            .iter()
            .all(|slice| slice.end - slice.start <= timeline.resolution)
    );
}

#[test]
fn calls_and_kernels_share_the_timelines_bound() {
    let mut built = Built::new();
    for start in (0..900).map(|index| index * 1000) {
        built.call("hipLaunchKernel", start, start + 10);
        built.kernel("k", [start, start + 20, start + 50]);
    }
    let lanes = built.profile().timeline.unwrap().lanes;
    let sums = lanes.values().map(|slices| {
        let sum = |[events, busy]: [u64; 2], slice: &wavetap_analysis::Slice| {
            [events + slice.events, busy + slice.busy]
        };
        slices.iter().fold([0, 0], sum)
    });
    assert_eq!(Vec::from_iter(sums), [[900, 900 * 30], [900, 900 * 10]]);
    assert!(lanes.values().map(Vec::len).sum::<usize>() <= 1000);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_split_agrees_with_looking_at_each_nanosecond(
        work in prop::collection::vec((0..200u64, 0..30u64, any::<bool>()), 1..20),
    ) {
        let mut built = Built::new();
        for &(start, length, is_kernel) in &work {
            match is_kernel {
                true => _ = built.kernel("k", [0, start, start + length]),
                false => built.download(1, [0, start, start + length]),
            }
        }
        let mut expected = [0; 4];
        for time in 0..built.end {
            let runs = |kind| work.iter().any(|&(s, l, k)| k == kind && (s..s + l).contains(&time));
            expected[if runs(true) { 0 } else if runs(false) { 1 } else { 3 }] += 1;
        }
        prop_assert_eq!(split(&built.profile()), [expected]);
    }

    #[test]
    fn any_times_are_survived(
        events in prop::collection::vec(
            (0..6u8, prop::array::uniform3(prop_oneof![any::<u64>(), 0..9u64, !ORIGIN - 9..=!ORIGIN])),
            0..30,
        ),
    ) {
        let mut built = Built::new();
        for (kind, times) in events {
            match kind {
                0 => built.call("hipFree", times[0], times[1]),
                1 => built.call("hipDeviceSynchronize", times[0], times[1]),
                2 => built.range("r", times[0], times[1]),
                3 => built.download(times[0], times),
                _ => built.kernel("k", times).grid = [times[0] as u32; 3],
            }
        }
        let profile = built.profile();
        let kernels = built.events.iter().filter(|event| matches!(event, Record::Dispatch(_)));
        prop_assert_eq!(profile.summary.all_dispatches().count(), kernels.count() as u64);
        for parts in split(&profile) {
            prop_assert_eq!(parts.iter().sum::<u64>(), profile.window.end - profile.window.start);
        }
    }
}
