//! Percentiles of durations, with any number of concurrent writers and readers.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use crate::sync::Counter;

/// Four buckets per doubling, from 4 ns to about five hours.
const BUCKET_COUNT: usize = 43 * 4;
/// The weight of a new sample. [`Histogram::decay`] halves it.
const SAMPLE_WEIGHT: u64 = 256;

/// Percentiles of durations, each within 13% of a measured one and at most the longest. Zero until
/// there is a measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median. It is serialised in seconds, like the others.
    #[serde(with = "crate::seconds")]
    pub p50: Duration,
    /// The 90th percentile.
    #[serde(with = "crate::seconds")]
    pub p90: Duration,
    /// The 95th percentile.
    #[serde(with = "crate::seconds")]
    pub p95: Duration,
    /// The 99th percentile.
    #[serde(with = "crate::seconds")]
    pub p99: Duration,
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p50 {:.1?} p99 {:.1?}", self.p50, self.p99)
    }
}

pub(crate) struct Histogram {
    weights: [Counter; BUCKET_COUNT],
    /// The longest sample so far. It does not decay.
    max_nanos: Counter,
    /// Two decays that both subtracted half of the same reading could make a weight wrap.
    decay_lock: Mutex<()>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            weights: std::array::from_fn(|_| Counter::default()),
            max_nanos: Counter::default(),
            decay_lock: Mutex::new(()),
        }
    }
}

impl Histogram {
    /// One atomic addition, unless `nanos` is a new maximum.
    #[inline]
    pub(crate) fn record(&self, nanos: u64) {
        // First, so that a reader who sees the sample sees a maximum that covers it.
        self.max_nanos.raise_to(nanos);
        self.weights[get_bucket_index(nanos)].add(SAMPLE_WEIGHT);
    }

    /// Halves the weight of every sample so far. It subtracts, so that no concurrent sample is lost.
    pub(crate) fn decay(&self) {
        let _guard = self.decay_lock.lock();
        for weight in &self.weights {
            let excess = weight.get().div_ceil(2);
            if excess > 0 {
                weight.add(excess.wrapping_neg());
            }
        }
    }

    pub(crate) fn get_max(&self) -> Duration {
        Duration::from_nanos(self.max_nanos.get())
    }

    /// The percentiles of all samples in `histograms` together.
    pub(crate) fn get_percentiles<'h>(
        histograms: impl IntoIterator<Item = &'h Self>,
    ) -> Percentiles {
        let mut cumulative = [0; BUCKET_COUNT];
        let mut max = Duration::ZERO;
        for histogram in histograms {
            let mut total = 0;
            for (sum, weight) in cumulative.iter_mut().zip(&histogram.weights) {
                total += weight.get();
                *sum += total;
            }
            max = max.max(histogram.get_max());
        }
        let total = cumulative[BUCKET_COUNT - 1];
        if total == 0 {
            return Percentiles::default();
        }
        let [p50, p90, p95, p99] = [50, 90, 95, 99].map(|percent| {
            let index = cumulative.partition_point(|&weight| weight * 100 < total * percent);
            get_bucket_midpoint(index).min(max)
        });
        Percentiles { p50, p90, p95, p99 }
    }
}

#[inline]
fn get_bucket_index(nanos: u64) -> usize {
    let nanos = nanos.max(4);
    let doublings = nanos.ilog2() as usize - 2;
    (doublings * 4 + (nanos >> doublings) as usize % 4).min(BUCKET_COUNT - 1)
}

fn get_bucket_midpoint(index: usize) -> Duration {
    Duration::from_nanos((9 + 2 * (index as u64 % 4)) << (index / 4) >> 1)
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use std::thread;

    use super::*;

    const THREAD_COUNT: u64 = 4;

    fn run_concurrently(operation: impl Fn() + Sync) {
        thread::scope(|scope| {
            for _ in 0..THREAD_COUNT {
                scope.spawn(&operation);
            }
        });
    }

    fn sum_weights(histogram: &Histogram) -> u64 {
        histogram.weights.iter().map(Counter::get).sum()
    }

    #[test]
    fn a_percentile_is_near_the_sample_and_never_above_the_maximum() {
        for nanos in (0..2000).map(|step| step * step * step) {
            let histograms = [Histogram::default(), Histogram::default()];
            histograms[0].record(nanos);
            let Percentiles { p50, p99, .. } = Histogram::get_percentiles(&histograms);
            let sample = Duration::from_nanos(nanos);
            assert!(p50 >= sample * 87 / 100 && p99 <= sample, "{sample:?}: {p50:?}, {p99:?}");
        }
    }

    #[test]
    fn concurrent_writers_lose_no_sample() {
        let histogram = Histogram::default();
        run_concurrently(|| (0..100_000).for_each(|_| histogram.record(1000)));
        assert_eq!(sum_weights(&histogram), THREAD_COUNT * 100_000 * SAMPLE_WEIGHT);
    }

    #[test]
    fn concurrent_decays_and_writers_leave_the_weight_in_range() {
        let histogram = Histogram::default();
        run_concurrently(|| {
            for _ in 0..5000 {
                histogram.record(1000);
                histogram.decay();
                // Each thread has at most one sample that it has not followed with a decay.
                assert!(sum_weights(&histogram) <= 2 * THREAD_COUNT * SAMPLE_WEIGHT);
            }
        });
        (0..64).for_each(|_| histogram.decay());
        assert_eq!(Histogram::get_percentiles([&histogram]), Percentiles::default());
    }
}
