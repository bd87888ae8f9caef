//! A token bucket of CPU time in one atomic, which needs nobody to refill it.

use super::profile::SHORT_RUN_NANOS;
use crate::clock::Time;
use crate::sync::Counter;

/// It holds at most [`SHORT_RUN_NANOS`].
pub(super) struct TokenBucket {
    /// When the bucket will be full again.
    full_at: Counter,
    /// The refill rate, as a percentage of one core.
    percent: u64,
}

impl TokenBucket {
    pub(super) fn new(percent: u64) -> Self {
        Self { full_at: Counter::default(), percent }
    }

    fn get_refill_nanos(&self, cpu_nanos: u64) -> u64 {
        cpu_nanos * 100 / self.percent
    }

    #[inline]
    pub(super) fn has_tokens(&self, now: Time) -> bool {
        self.full_at.get() < now.as_nanos() + self.get_refill_nanos(SHORT_RUN_NANOS)
    }

    pub(super) fn take_tokens(&self, cpu_nanos: u64, now: Time) {
        self.full_at.raise_to(now.as_nanos());
        self.full_at.add(self.get_refill_nanos(cpu_nanos));
    }

    /// Replaces an earlier charge of `estimated_nanos` with one of `measured_nanos`.
    pub(super) fn correct_charge(&self, estimated_nanos: u64, measured_nanos: u64) {
        let measured = self.get_refill_nanos(measured_nanos);
        self.full_at.add(measured.wrapping_sub(self.get_refill_nanos(estimated_nanos)));
    }
}
