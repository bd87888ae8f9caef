//! Keeps the cgroup's CPU time within its quota, so that the kernel never suspends the tick.

use std::time::Duration;

use super::profile::SHORT_RUN_NANOS;
use crate::clock::{Time, to_nanos};
use crate::sys::CpuQuota;

/// The kernel hands the quota to each core in slices of 5 ms, so the last few percent can be
/// stranded on one core while another is throttled.
const USABLE_SHARE: f64 = 0.95;
/// At most this share of what the ticks leave is set aside for overshoots. A task that is long
/// compared with the period overshoots whatever is set aside.
const MAX_RESERVE_SHARE: f64 = 0.3;
/// The deepest debt is forgotten over about this long, which is ten periods of a default quota.
const DEBT_MEMORY: Duration = Duration::from_secs(1);

/// A token bucket of CPU nanoseconds.
#[derive(Default)]
pub(super) struct QuotaBucket {
    balance: f64,
    /// A decaying maximum of the debt.
    peak_debt: f64,
    /// The last reading of the cgroup's usage.
    previous: Option<(Time, Duration)>,
}

impl QuotaBucket {
    pub(super) fn has_tokens(&self) -> bool {
        self.balance >= 0.0
    }

    /// Refills the bucket, and drains it by the growth of `usage`. `tick_share` is the number of
    /// CPUs that busy tick threads use.
    pub(super) fn record_usage(
        &mut self,
        quota: CpuQuota,
        usage: Duration,
        tick_share: f64,
        now: Time,
    ) {
        let Some((previous_time, previous_usage)) = self.previous.replace((now, usage)) else {
            return;
        };
        let elapsed = now.since(previous_time);
        let refill = self.get_refill_rate(quota, tick_share) * to_nanos(elapsed) as f64;
        let used = to_nanos(usage.saturating_sub(previous_usage)) as f64;
        let max_debt = to_nanos(quota.runtime) as f64;
        self.balance = (self.balance + refill - used).clamp(-max_debt, SHORT_RUN_NANOS as f64);
        let decay = (-elapsed.div_duration_f64(DEBT_MEMORY)).exp();
        self.peak_debt = (self.peak_debt * decay).max(-self.balance);
    }

    /// One period can contain a whole refill and the deepest debt, so the rate leaves room for that
    /// debt if there is a tick to protect.
    fn get_refill_rate(&self, quota: CpuQuota, tick_share: f64) -> f64 {
        let rate = USABLE_SHARE * quota.cpu_count();
        if tick_share == 0.0 {
            return rate;
        }
        let reserve = self.peak_debt / to_nanos(quota.period) as f64;
        rate - reserve.min(MAX_RESERVE_SHARE * (rate - tick_share).max(0.0))
    }
}
