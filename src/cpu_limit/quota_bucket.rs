//! Keeps the cgroup's CPU time within its quota, so that the kernel never suspends the tick.

use std::time::Duration;

use super::profile::SHORT_RUN_NANOS;
use crate::clock::{Time, to_nanos};
use crate::sys::CpuQuota;

/// The kernel hands the quota to each core in slices of 5 ms, so the last few percent can be
/// stranded on one core while another is throttled. With the least reserve, a backlog gets 95%.
const USABLE_SHARE: f64 = 0.98;
/// The reserve for overshoots, as a share of what the process's own tasks use. Of the processes that
/// share a cgroup, the one that uses less therefore refills faster, and none starves. The upper bound
/// is for tasks that are so long compared with the period that no reserve would do.
const RESERVE_SHARES: (f64, f64) = (0.03, 0.4);
/// The deepest debt and the tasks' usage are forgotten over about ten periods of a default quota.
const MEMORY: Duration = Duration::from_secs(1);

/// CPU times since any fixed moment.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) by_cgroup: Duration,
    pub(super) by_own_tasks: Duration,
}

/// A token bucket of CPU nanoseconds.
#[derive(Default)]
pub(super) struct QuotaBucket {
    balance: f64,
    /// In CPUs.
    refill_rate: f64,
    /// A decaying maximum of the debt.
    peak_debt: f64,
    /// A decaying mean of the CPUs that the process's own tasks use.
    task_share: f64,
    previous: Option<(Time, Usage)>,
}

impl QuotaBucket {
    pub(super) fn has_tokens(&self) -> bool {
        self.balance >= 0.0
    }

    /// The least time until it has tokens.
    pub(super) fn get_refill_time(&self) -> Duration {
        Duration::from_nanos((-self.balance / self.refill_rate) as u64)
    }

    /// Refills the bucket, and drains it by the growth of the cgroup's usage.
    pub(super) fn record_usage(
        &mut self,
        quota: CpuQuota,
        usage: Usage,
        has_busy_tick: bool,
        now: Time,
    ) {
        let Some((previous_time, previous)) = self.previous.replace((now, usage)) else { return };
        let elapsed = now.since(previous_time);
        // One period can contain a whole refill and the deepest debt, so the rate leaves room for it.
        let overshoot =
            if has_busy_tick { self.peak_debt / to_nanos(quota.period) as f64 } else { 0.0 };
        let (min_share, max_share) = RESERVE_SHARES;
        let reserve = overshoot.clamp(min_share * self.task_share, max_share * self.task_share);
        self.refill_rate =
            (USABLE_SHARE * quota.cpu_count() - reserve).max(quota.cpu_count() / 2.0);

        let refill = self.refill_rate * to_nanos(elapsed) as f64;
        let used = to_nanos(usage.by_cgroup.saturating_sub(previous.by_cgroup)) as f64;
        let max_debt = to_nanos(quota.runtime) as f64;
        self.balance = (self.balance + refill - used).clamp(-max_debt, SHORT_RUN_NANOS as f64);

        let decay = (-elapsed.div_duration_f64(MEMORY)).exp();
        let task_time = usage.by_own_tasks.saturating_sub(previous.by_own_tasks);
        self.task_share = self.task_share * decay + task_time.div_duration_f64(MEMORY.max(elapsed));
        self.peak_debt = (self.peak_debt * decay).max(-self.balance);
    }
}
