//! Percentiles of durations, with one writer at a time and lock-free readers.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::sync::Counter;

/// Four buckets per doubling, from 4 ns to about five hours.
const BUCKET_COUNT: usize = 43 * 4;
/// The weight of a new sample. [`Histogram::decay`] halves it.
const SAMPLE_WEIGHT: u64 = 256;

/// Percentiles of durations, each within 13% of a measured one. Zero until there is a measurement.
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

pub(crate) struct Histogram([Counter; BUCKET_COUNT]);

impl Default for Histogram {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}

impl Histogram {
    #[inline]
    pub(crate) fn record(&self, nanos: u64) {
        let nanos = nanos.max(4);
        let doublings = nanos.ilog2() as usize - 2;
        let bucket = doublings * 4 + (nanos >> doublings) as usize % 4;
        self.0[bucket.min(BUCKET_COUNT - 1)].add_exclusive(SAMPLE_WEIGHT);
    }

    /// Halves the weight of every sample so far. It counts as a write.
    pub(crate) fn decay(&self) {
        self.0.iter().for_each(|weight| weight.set(weight.get() / 2));
    }

    /// The percentiles of all samples in `histograms` together.
    pub(crate) fn get_percentiles<'h>(
        histograms: impl IntoIterator<Item = &'h Self>,
    ) -> Percentiles {
        let mut cumulative = [0; BUCKET_COUNT];
        for histogram in histograms {
            let mut total = 0;
            for (sum, weight) in cumulative.iter_mut().zip(&histogram.0) {
                total += weight.get();
                *sum += total;
            }
        }
        let total = cumulative[BUCKET_COUNT - 1];
        let [p50, p90, p95, p99] = [50, 90, 95, 99].map(|percent| {
            let bucket = cumulative.partition_point(|&weight| weight * 100 < total * percent);
            let middle = (9 + 2 * (bucket as u64 % 4)) << (bucket / 4) >> 1;
            Duration::from_nanos(if total == 0 { 0 } else { middle })
        });
        Percentiles { p50, p90, p95, p99 }
    }
}
