//! Learns from recent runs whether one kind of task computes or blocks, and for how long.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::clock::Time;

/// A wake-up takes about this long. A shorter task is not worth one, nor a reading of the CPU clock.
pub(crate) const SHORT_RUN_NANOS: u64 = 30_000;
/// Tasks that are shorter than this gain nothing from a second worker, which would mostly wait for
/// the scheduler's lock. Examining one in advance also takes about as long as running it.
pub(crate) const TINY_RUN_NANOS: u64 = 1000;
/// The averages cover about this much run time, so a kind that changes is reclassified within a tick.
const WINDOW_NANOS: f64 = 20e6;
/// They also cover at most this many runs, which bounds the same delay for tiny tasks.
const WINDOW_RUN_COUNT: f64 = 256.0;
/// A lower mean blocking time is contention on a lock, such as the allocator's, and not I/O.
const MIN_BLOCKED_NANOS: f64 = 5e3;
/// A kind that is known to compute counts as blocking once this many of its tasks in a row were seen
/// blocked. A single one may have been waiting for a lock.
const BLOCKED_SAMPLE_LIMIT: u32 = 3;
/// A kind may compute this long without a permit, so that occasional short tasks never wait for long
/// ones. It delays a tick by no more than timer jitter does.
const MAX_ALLOWANCE_NANOS: f64 = 1e6;
/// The allowance refills at this share of one core. A kind that uses more is a flood.
const ALLOWANCE_REFILL_RATE: f64 = 0.1;

/// A first task that has neither blocked nor ended after this long is unlikely to do so soon.
const PROBE_NANOS: u64 = 2_000_000;

/// How one run spent its time. Time waiting for a core is in neither field.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunUsage {
    pub(super) cpu_nanos: u64,
    pub(super) blocked_nanos: u64,
}

pub(crate) struct CpuProfile {
    // Decaying sums.
    run_count: f64,
    cpu_nanos: f64,
    blocked_nanos: f64,
    /// A decaying maximum of the CPU time of a run.
    peak_nanos: u64,
    /// Tasks in a row that the limit has seen blocked while they held a permit.
    blocked_samples: Arc<AtomicU32>,
    allowance_nanos: f64,
    refilled_at: Time,
    /// When the kind's first task started.
    probed_at: Option<Time>,
}

impl Default for CpuProfile {
    fn default() -> Self {
        Self {
            run_count: 0.0,
            cpu_nanos: 0.0,
            blocked_nanos: 0.0,
            peak_nanos: 0,
            blocked_samples: Arc::default(),
            allowance_nanos: MAX_ALLOWANCE_NANOS,
            refilled_at: Time::ZERO,
            probed_at: None,
        }
    }
}

impl CpuProfile {
    #[inline]
    pub(crate) fn record_run(&mut self, usage: RunUsage) {
        let total_nanos = self.cpu_nanos + self.blocked_nanos;
        if total_nanos > WINDOW_NANOS || self.run_count > WINDOW_RUN_COUNT {
            let factor = (WINDOW_NANOS / total_nanos).min(1.0) / 2.0;
            self.run_count *= factor;
            self.cpu_nanos *= factor;
            self.blocked_nanos = (self.blocked_nanos * factor).floor();
        }
        self.run_count += 1.0;
        self.cpu_nanos += usage.cpu_nanos as f64;
        self.blocked_nanos += usage.blocked_nanos as f64;
        self.peak_nanos = usage.cpu_nanos.max(self.peak_nanos - self.peak_nanos / 16);
        self.allowance_nanos = (self.allowance_nanos - usage.cpu_nanos as f64).max(0.0);
        if usage.cpu_nanos >= usage.blocked_nanos && self.blocked_samples.load(Relaxed) > 0 {
            self.blocked_samples.store(0, Relaxed);
        }
    }

    /// Whether any run has been measured.
    #[inline]
    pub(crate) fn is_known(&self) -> bool {
        self.run_count > 0.0
    }

    #[inline]
    pub(crate) fn is_blocking(&self) -> bool {
        let sample_limit = if self.is_known() { BLOCKED_SAMPLE_LIMIT } else { 1 };
        self.blocked_nanos > self.cpu_nanos.max(MIN_BLOCKED_NANOS * self.run_count)
            || self.blocked_samples.load(Relaxed) >= sample_limit
    }

    /// Whether a run should take less time than a wake-up.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        self.cpu_nanos < SHORT_RUN_NANOS as f64 * self.run_count && !self.is_blocking()
    }

    /// The mean CPU time of a run, or 0 if none has been measured.
    pub(crate) fn mean_nanos(&self) -> u64 {
        (self.cpu_nanos / self.run_count) as u64
    }

    /// A pessimistic estimate of the next run's CPU time.
    #[inline]
    pub(crate) fn expected_nanos(&self) -> Option<u64> {
        self.is_known().then_some(self.peak_nanos)
    }

    /// Returns `true` once, for the task that finds out what a new kind does.
    #[inline]
    pub(crate) fn take_probe(&mut self, now: Time) -> bool {
        self.probed_at.is_none() && (self.probed_at = Some(now), true).1
    }

    /// Whether the kind's first task has started so recently that it may be about to block or end.
    pub(crate) fn is_being_probed(&self, now: Time) -> bool {
        !self.is_known() && self.probed_at.is_some_and(|time| now.nanos_since(time) < PROBE_NANOS)
    }

    /// Whether the next run fits in the allowance, which does not refill while the kind has a backlog.
    #[inline]
    pub(crate) fn check_allowance(&mut self, now: Time, has_backlog: bool) -> bool {
        let elapsed = now.nanos_since(self.refilled_at);
        self.refilled_at = self.refilled_at.max(now);
        if !has_backlog {
            let refilled = self.allowance_nanos + elapsed as f64 * ALLOWANCE_REFILL_RATE;
            self.allowance_nanos = refilled.min(MAX_ALLOWANCE_NANOS);
        }
        self.cpu_nanos < self.allowance_nanos * self.run_count
    }

    pub(super) fn blocked_samples(&self) -> &Arc<AtomicU32> {
        &self.blocked_samples
    }
}
