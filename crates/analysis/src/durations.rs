//! The distribution of a group's durations, in bounded memory.

use wavetap_trace::Timing;

use crate::Totals;

/// Up to this many durations are kept as they are.
const EXACT: usize = 4096;
/// Beyond that each doubling has 2^7 buckets, so a bucket's middle is within 0.4% of its contents.
const PRECISION: u32 = 7;
/// Buckets are filled this many durations at a time, since those of hundreds of kernels outgrow the cache.
const WAITING: usize = 511;
pub(crate) const BATCHES: usize = 32;

/// Totals, percentiles, and how steady the mean is.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    pub totals: Totals,
    exact: Vec<u64>,
    /// Counts from the bucket `lowest` on. It is empty until `exact` first overflows.
    buckets: Vec<u64>,
    lowest: usize,
    /// The sums of consecutive batches of `1 << batch_bits` durations, and of the one being filled.
    batches: Vec<u64>,
    batch_bits: u32,
    open_batch: u64,
}

impl Durations {
    #[inline(always)]
    pub fn add(&mut self, timing: Timing) {
        self.totals.add(timing, 0);
        let Timing::Timed { start, end } = timing else {
            return;
        };
        let duration = end.saturating_sub(start);
        self.exact.push(duration);
        if self.exact.len()
            > if self.buckets.is_empty() {
                EXACT
            } else {
                WAITING
            }
        {
            self.fill_buckets();
        }
        self.open_batch = self.open_batch.saturating_add(duration);
        if self.totals.timed & ((1 << self.batch_bits) - 1) == 0 {
            self.close_batch();
        }
    }

    /// For each percentage, the least duration that so many of all do not exceed.
    pub fn percentiles<const N: usize>(&self, percents: [u64; N]) -> Option<[u64; N]> {
        let values = self.values();
        let at = |percent: u64| {
            let (rank, mut seen) = ((self.totals.timed * percent).div_ceil(100), 0);
            let found = values.iter().find(|(_, count)| {
                seen += count;
                seen >= rank
            });
            found.map_or(self.totals.max, |&(value, _)| value)
        };
        (self.totals.timed > 0).then(|| percents.map(at))
    }

    /// Counts in bins of equal ratio, from the shortest duration to the longest.
    pub fn histogram(&self, bins: usize) -> Vec<u64> {
        let log = |value: u64| (value.max(1) as f64).ln();
        let (low, high) = (log(self.totals.min), log(self.totals.max));
        let mut counts = vec![0; if high > low { bins.max(1) } else { 1 }];
        let last = counts.len() - 1;
        for (value, count) in self.values() {
            let bin = (log(value) - low) / (high - low) * bins as f64;
            counts[(bin as usize).min(last)] += count;
        }
        counts
    }

    /// The standard error of the mean and its degrees of freedom, given two durations or more.
    ///
    /// It comes from the means of consecutive batches. Neighbouring durations are alike, because
    /// clocks and caches change slowly, so their own spread would promise too much.
    pub fn standard_error(&self) -> Option<(f64, usize)> {
        let freedom = self.batches.len().checked_sub(1).filter(|&n| n > 0)?;
        let (size, count) = ((1u64 << self.batch_bits) as f64, self.batches.len() as f64);
        let means = self.batches.iter().map(|&sum| sum as f64 / size);
        let mean = means.clone().sum::<f64>() / count;
        let squares: f64 = means.map(|each| (each - mean).powi(2)).sum();
        Some(((squares / freedom as f64 / count).sqrt(), freedom))
    }

    /// The sums of those batches, and then zeros. As many durations give as many batches.
    pub(crate) fn batches(&self) -> [u64; BATCHES] {
        std::array::from_fn(|index| self.batches.get(index).copied().unwrap_or(0))
    }

    /// Durations with their counts, the shortest first.
    fn values(&self) -> Vec<(u64, u64)> {
        let mut values = Vec::from_iter(self.exact.iter().map(|&value| (value, 1)));
        let used = (self.lowest..).zip(&self.buckets).filter(|(_, n)| **n > 0);
        let (min, max) = (self.totals.min, self.totals.max);
        values.extend(used.map(|(bucket, &count)| (middle_of(bucket).clamp(min, max), count)));
        values.sort_unstable();
        values
    }

    #[inline(never)]
    fn fill_buckets(&mut self) {
        if self.buckets.is_empty() {
            self.lowest = bucket_of(self.totals.min);
        }
        let lowest = bucket_of(self.totals.min);
        let below = std::iter::repeat_n(0, self.lowest - lowest);
        self.buckets.splice(..0, below);
        self.lowest = lowest;
        (self.buckets).resize(bucket_of(self.totals.max) - lowest + 1, 0);
        for value in self.exact.drain(..) {
            self.buckets[bucket_of(value) - lowest] += 1;
        }
        self.exact.shrink_to(WAITING + 1);
    }

    #[cold]
    fn close_batch(&mut self) {
        self.batches.push(std::mem::take(&mut self.open_batch));
        if self.batches.len() == BATCHES {
            let pairs = self.batches.chunks(2);
            self.batches = pairs.map(|two| two[0].saturating_add(two[1])).collect();
            self.batch_bits += 1;
        }
    }
}

#[inline]
fn bucket_of(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(PRECISION);
    ((shift as usize) << PRECISION) + (value >> shift) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    (((bucket - (shift << PRECISION)) as u64) << shift) + (1 << shift >> 1)
}
