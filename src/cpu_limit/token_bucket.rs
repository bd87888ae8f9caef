//! A token bucket of CPU time in one atomic, which needs nobody to refill it.

use crate::clock::Time;
use crate::sync::Counter;

pub(super) struct TokenBucket {
    /// When the bucket will be full again.
    full_at: Counter,
    /// The refill rate, as a percentage of one core.
    percent: u64,
    capacity_nanos: u64,
}

impl TokenBucket {
    pub(super) fn new(percent: u64, capacity_nanos: u64) -> Self {
        Self { full_at: Counter::default(), percent, capacity_nanos }
    }

    fn get_refill_nanos(&self, cpu_nanos: u64) -> u64 {
        cpu_nanos * 100 / self.percent
    }

    #[inline]
    pub(super) fn has_tokens(&self, now: Time) -> bool {
        self.full_at.get() < now.as_nanos() + self.get_refill_nanos(self.capacity_nanos)
    }

    /// Charges `cpu_nanos`, of which `prepaid_nanos` were charged earlier. The debt is at most the
    /// capacity, so that one outlier does not empty the bucket for long.
    pub(super) fn charge_tokens(&self, cpu_nanos: u64, prepaid_nanos: u64, now: Time) {
        let latest = now.as_nanos() + self.get_refill_nanos(2 * self.capacity_nanos);
        self.full_at.try_update(|full_at| {
            let charged = full_at.max(now.as_nanos()) + self.get_refill_nanos(cpu_nanos);
            Some(charged.saturating_sub(self.get_refill_nanos(prepaid_nanos)).min(latest))
        });
    }
}
