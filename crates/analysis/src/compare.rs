//! Tells a change between two runs from noise.

use crate::Durations;
use crate::durations::BATCHES;

/// Two runs of one program differ by about this much even when each is steady.
const NOISE_FLOOR: f64 = 0.02;
/// The standard error that is assumed for GPU work that ran only once, as a part of its time.
const SINGLE_ERROR: f64 = 0.05;

const MIN_PAIRS: usize = 8;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Total,
    /// For recordings of different lengths.
    Mean,
}

/// One run's figure for a kernel, function or range.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub count: u64,
    pub total: u64,
    /// The variance of `total` and its degrees of freedom, if they can be told.
    spread: Option<(f64, f64)>,
    batches: [u64; BATCHES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Slower,
    Faster,
    /// The difference is within the noise.
    Same,
    /// There are too few samples to know the noise.
    Unsure,
    Added,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub verdict: Verdict,
    /// The difference, and the largest that noise explains, as parts of the earlier figure.
    pub relative: Option<f64>,
    pub noise: Option<f64>,
    /// The nanoseconds that the difference adds to the later run.
    pub impact: f64,
}

impl Sample {
    /// Of time on the host, where one sample says nothing of the next.
    pub fn of_host(durations: &Durations) -> Self {
        let (count, total) = (durations.totals.timed, durations.totals.total);
        let spread = (durations.standard_error())
            .map(|(error, freedom)| ((error * count as f64).powi(2), freedom as f64));
        Self {
            count,
            total,
            spread,
            batches: durations.batches(),
        }
    }

    /// Of time on a GPU, which is steady enough for one sample to show a large change.
    /// A dispatch that a probe slowed counts as the mean of the others.
    pub fn of_gpu(durations: &Durations) -> Self {
        let sample = Self::of_host(durations);
        let assumed = ((sample.total as f64 * SINGLE_ERROR).powi(2), f64::INFINITY);
        let (variance, freedom) = sample.spread.unwrap_or(assumed);
        let count = sample.count + durations.totals.probed;
        let scale = count.max(1) as f64 / sample.count.max(1) as f64;
        let total = u128::from(sample.total) * u128::from(count) / u128::from(sample.count.max(1));
        Self {
            count,
            total: total.try_into().unwrap_or(u64::MAX),
            spread: Some((variance * scale * scale, freedom)),
            batches: sample
                .batches
                .map(|batch| batch * u64::from(count == sample.count)),
        }
    }

    /// The sum of several. They are taken to drift together, so their errors add up in full.
    pub fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let (mut sum, mut error) = (Self::default(), 0.0);
        for part in parts {
            sum.count += part.count;
            sum.total = sum.total.saturating_add(part.total);
            error += part.spread.map_or(0.0, |(variance, _)| variance.sqrt());
        }
        sum.spread = Some((error * error, f64::INFINITY));
        sum
    }
}

impl Change {
    /// Welch's test at 99%, with a floor under the noise.
    pub fn between(before: Sample, after: Sample, measure: Measure) -> Self {
        let divisor = |sample: Sample| match measure {
            Measure::Total => 1.0,
            Measure::Mean => sample.count.max(1) as f64,
        };
        let [old, new] = [before, after].map(|sample| sample.total as f64 / divisor(sample));
        let plain = |verdict, impact| Self {
            verdict,
            relative: None,
            noise: None,
            impact,
        };
        match (before.total, after.total) {
            (0, 0) => return plain(Verdict::Same, 0.0),
            (0, total) => return plain(Verdict::Added, total as f64),
            (total, 0) => return plain(Verdict::Removed, -(total as f64)),
            _ => {}
        }
        let spread = |sample: Sample| {
            let (variance, freedom) = sample.spread?;
            Some((variance / divisor(sample).powi(2), freedom))
        };
        let noise = spread(before).zip(spread(after)).map(|((a, m), (b, n))| {
            let freedom = (a + b).powi(2) / (a * a / m + b * b / n);
            let welch = critical_value(freedom) * (a + b).sqrt() / old;
            paired_noise(&before, &after)
                .map_or(welch, |paired| paired.min(welch))
                .max(NOISE_FLOOR)
        });
        let mut change = Self::judge((new - old) / old, noise, (new - old) * divisor(after));
        // Counts have no noise. One side's few calls must not hide that the other has many more.
        let is_double = |[a, b]: [f64; 2]| a.max(b) >= 2.0 * a.min(b);
        if change.verdict == Verdict::Same
            && measure == Measure::Total
            && is_double([before.count as f64, after.count as f64])
            && is_double([old, new])
        {
            change.verdict = Verdict::Unsure;
        }
        change
    }

    /// For the change of a sum, whose noise is at most that of its `parts` together.
    pub fn narrowed_by<'a>(self, parts: impl Iterator<Item = &'a [Sample; 2]>) -> Self {
        let sums = parts.map(|&[before, after]| {
            let total = before.total as f64;
            Some([
                total,
                total * Self::between(before, after, Measure::Total).noise?,
            ])
        });
        let sums = sums.reduce(|a, b| a.zip(b).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]));
        match (self.relative, self.noise, sums.flatten()) {
            (Some(relative), Some(noise), Some([total, bound])) => {
                let narrowed = Self::judge(relative, Some(noise.min(bound / total)), self.impact);
                // Less noise can show a change. It cannot take away a doubt.
                match narrowed.verdict {
                    Verdict::Same => Self {
                        verdict: self.verdict,
                        ..narrowed
                    },
                    _ => narrowed,
                }
            }
            _ => self,
        }
    }

    fn judge(relative: f64, noise: Option<f64>, impact: f64) -> Self {
        Self {
            verdict: match noise {
                _ if relative.abs() <= noise.unwrap_or(NOISE_FLOOR) => Verdict::Same,
                None => Verdict::Unsure,
                Some(_) if relative > 0.0 => Verdict::Slower,
                Some(_) => Verdict::Faster,
            },
            relative: Some(relative),
            noise,
            impact,
        }
    }
}

/// Two runs with as many calls go through the same phases, such as a slow warm-up, which Welch's test
/// takes for noise. This compares each batch with its counterpart, by the logarithm of their ratio.
fn paired_noise(before: &Sample, after: &Sample) -> Option<f64> {
    let pairs = before
        .batches
        .iter()
        .zip(&after.batches)
        .filter(|&(&a, &b)| a > 0 && b > 0);
    let logs = Vec::from_iter(pairs.map(|(&a, &b)| (b as f64 / a as f64).ln()));
    if before.count != after.count || logs.len() < MIN_PAIRS {
        return None;
    }
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
    // What the total has changed beyond the typical batch is due to a few, and counts against it.
    let whole = (after.total as f64 / before.total as f64).ln();
    let excess = ((whole - mean) * whole.signum()).max(0.0);
    let bound = critical_value(count - 1.0) * (variance / count).sqrt() + 2.0 * excess;
    Some((bound * whole.signum()).exp_m1().abs())
}

/// Student's t for 99%, two-sided, at the nearest tabled freedom that is not higher.
fn critical_value(freedom: f64) -> f64 {
    #[rustfmt::skip]
    const TABLE: [(f64, f64); 11] = [
        (2.0, 63.66), (3.0, 9.925), (4.0, 5.841), (5.0, 4.604), (7.0, 4.032), (10.0, 3.499),
        (15.0, 3.169), (20.0, 2.947), (30.0, 2.845), (60.0, 2.750), (1000.0, 2.660),
    ];
    let row = TABLE.iter().find(|&&(below, _)| freedom < below - 1e-9);
    row.map_or(2.576, |&(_, value)| value)
}

#[test]
fn many_more_calls_are_not_the_same_however_noisy_the_few_were() {
    let sample = |count, total| Sample {
        count,
        total,
        spread: Some((1e12, 1.0)),
        ..Sample::default()
    };
    let verdict = |after| Change::between(sample(2, 3_000_000), after, Measure::Total).verdict;
    assert_eq!(verdict(sample(51, 6_000_000)), Verdict::Unsure);
    assert_eq!(verdict(sample(3, 6_000_000)), Verdict::Same);
    let part = [sample(2, 3_000_000), sample(51, 6_000_000)];
    let sum = Change::between(part[0], part[1], Measure::Total).narrowed_by([&part].into_iter());
    assert_eq!(sum.verdict, Verdict::Unsure);
    assert_eq!(verdict(sample(51, 3_500_000)), Verdict::Same);
}
