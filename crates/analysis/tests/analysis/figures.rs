//! Percentiles, noise and short names.

use wavetap_analysis::{Change, Durations, Measure, Sample, Verdict, short_name};
use wavetap_trace::Timing;

fn durations(values: impl IntoIterator<Item = u64>) -> Durations {
    let mut durations = Durations::default();
    (values.into_iter()).for_each(|end| durations.add(Timing::Timed { start: 0, end }));
    durations
}

/// Numbers below `limit` that look random.
fn scattered(seed: u64, count: usize, limit: u64) -> impl Iterator<Item = u64> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next).skip(2).take(count);
    states.map(move |state| (state >> 24) % limit)
}

#[test]
fn percentiles_are_exact_for_few_and_close_for_many() {
    for (count, tolerance) in [
        (1, 0.0),
        (100, 0.0),
        (4096, 0.0),
        (4097, 0.004),
        (50_000, 0.004),
    ] {
        let mut values = Vec::from_iter(scattered(7, count, 3000).map(|root| root * root * root));
        let durations = durations(values.iter().copied());
        values.sort();
        for (percent, found) in [1, 50, 99]
            .into_iter()
            .zip(durations.percentiles([1, 50, 99]).unwrap())
        {
            let exact = values[(count * percent).div_ceil(100) - 1];
            assert!(
                found.abs_diff(exact) as f64 <= exact as f64 * tolerance,
                "{count}: {found} {exact}"
            );
        }
        assert_eq!(durations.histogram(20).iter().sum::<u64>(), count as u64);
    }
    assert_eq!(durations([]).percentiles([50]), None);
    assert_eq!(durations([10, 20, 110, 900, 1000]).histogram(2), [2, 3]);
}

#[test]
fn noise_is_seldom_taken_for_change_nor_change_for_noise() {
    let verdicts = |count, extra: u64| {
        let run =
            |seed, base| Sample::of_host(&durations(scattered(seed, count, 600).map(|n| base + n)));
        let pairs = (0..200).map(move |seed| (run(2 * seed, 700), run(2 * seed + 1, 700 + extra)));
        Vec::from_iter(pairs.map(|(a, b)| Change::between(a, b, Measure::Total).verdict))
    };
    let count = |verdicts: Vec<Verdict>, wanted| verdicts.iter().filter(|&&v| v == wanted).count();
    for samples in [2, 5, 50, 500] {
        assert!(
            count(verdicts(samples, 0), Verdict::Same) >= 195,
            "{samples}"
        );
    }
    assert_eq!(count(verdicts(500, 80), Verdict::Slower), 200);
    assert!(count(verdicts(5, 80), Verdict::Same) >= 180);
}

#[test]
fn drift_counts_and_single_samples_are_judged_with_care() {
    let judge = |before: &[u64], after: &[u64], of: fn(&Durations) -> Sample, measure| {
        let [before, after] = [before, after].map(|values| of(&durations(values.iter().copied())));
        Change::between(before, after, measure).verdict
    };
    // The slow phase lasted a little longer. As 4,096 independent samples that would be a change.
    let phases = |slow| [vec![2000; slow], vec![1000; 4096 - slow]].concat();
    assert_eq!(
        judge(&phases(2048), &phases(2400), Sample::of_gpu, Measure::Total),
        Verdict::Same
    );
    assert_eq!(
        judge(&[100; 9], &[100; 18], Sample::of_gpu, Measure::Total),
        Verdict::Slower
    );
    assert_eq!(
        judge(&[100; 9], &[100; 18], Sample::of_gpu, Measure::Mean),
        Verdict::Same
    );
    assert_eq!(
        judge(&[100; 9], &[101; 9], Sample::of_gpu, Measure::Total),
        Verdict::Same
    );
    assert_eq!(
        judge(&[100], &[110], Sample::of_gpu, Measure::Total),
        Verdict::Same
    );
    assert_eq!(
        judge(&[100], &[50], Sample::of_gpu, Measure::Total),
        Verdict::Faster
    );
    assert_eq!(
        judge(&[100], &[200], Sample::of_host, Measure::Total),
        Verdict::Unsure
    );
    assert_eq!(
        judge(&[], &[200], Sample::of_host, Measure::Total),
        Verdict::Added
    );
}

#[test]
fn a_long_warm_up_neither_hides_a_change_nor_makes_one() {
    let run = |seed, warm_up: u64, base: u64| {
        let steps = scattered(seed, 999, 200).map(|n| base + n);
        Sample::of_gpu(&durations([warm_up].into_iter().chain(steps)))
    };
    let before = run(1, 1_000_000, 1000);
    for (after, expected) in [
        (run(2, 1_000_000, 1300), Verdict::Slower),
        (run(2, 1_000_000, 700), Verdict::Faster),
        (run(2, 2_000_000, 1030), Verdict::Same),
        (run(2, 300_000, 1000), Verdict::Same),
    ] {
        assert_eq!(
            Change::between(before, after, Measure::Total).verdict,
            expected
        );
        let [old, new] = [before, after].map(|part| Sample::sum([part].into_iter()));
        let sum = Change::between(old, new, Measure::Total).narrowed_by([[before, after]].iter());
        assert_eq!(sum.verdict, expected);
    }
}

#[test]
fn a_short_name_keeps_what_tells_kernels_apart() {
    let lambda = "lib::(anonymous namespace)::copy_rows(lib::Iterator&)::{lambda()#3}::operator()() const::{lambda(float)#1}";
    let each = format!(
        "void lib::for_each<4, lib::wrap<{lambda}>, std::array<char*, 2ul> >(int, {lambda})"
    );
    for (name, width, short) in [
        ("scale(float*, int)", 18, "scale(float*, int)"),
        ("scale(float*, int)", 17, "scale"),
        (&each, 60, "for_each<4, wrap<copy_rows>, array<char*, 2ul>>"),
        (&each, 30, "for_each<copy_rows>"),
        (&each, 17, "for...<copy_rows>"),
        (
            "Cijk_Ailk_Bljk_SB_Bias_MT64x32x8_MI16x16x1_SN_WG32_8_1",
            40,
            "Cijk_Ailk_Bljk_SB...MT64x32x8",
        ),
        ("unbalanced<a, (b>, and so on", 15, "unbalance... on"),
    ] {
        assert_eq!(short_name(name, width), short);
    }
    for name in [
        &each,
        &"é<".repeat(9000),
        &"(".repeat(50),
        "a<,>::<>>",
        "a<b",
    ] {
        assert!((0..70).all(|width| short_name(name, width).chars().count() <= width));
    }
}
