//! One worker's lease, and the measurement of its runs. Nothing here runs under a scheduler's lock.

use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use super::limit::CpuLimit;
use super::permits::Lease;
use super::profile::WAKE_UP_COST_NANOS;
use super::sampler::{MAX_LEASE, SampledThread};
use crate::clock::{Time, to_nanos};
use crate::sys::ThreadClock;

/// An older reading of the CPU clock is renewed before a run, because the worker may have been
/// preempted since. Tasks that are much shorter than this share one system call.
const MAX_READING_AGE_NANOS: u64 = 100_000;

pub(crate) struct CpuAccount {
    limit: &'static CpuLimit,
    thread: Arc<SampledThread<ThreadClock, Lease>>,
}

impl CpuAccount {
    /// An account for the current thread, unless it has no clock.
    pub(crate) fn new(limit: &'static CpuLimit) -> Option<Self> {
        let clock = ThreadClock::for_current_thread()?;
        let thread = Arc::new(SampledThread { clock, state: Lease::default() });
        limit.register_worker(&thread);
        Some(Self { limit, thread })
    }

    #[inline]
    pub(crate) fn lease(&self) -> &Lease {
        &self.thread.state
    }

    #[inline]
    pub(crate) fn holds_permit(&self) -> bool {
        self.lease().get_permit().is_some()
    }

    /// Reads the CPU clock, and returns the reading. A failed reading keeps the last value.
    pub(crate) fn renew_reading(&self, now: Time) -> u64 {
        let (_, previous_nanos) = self.lease().get_reading();
        let cpu_nanos = self.thread.clock.read_cpu_time().map_or(previous_nanos, to_nanos);
        self.lease().set_reading(now, cpu_nanos);
        cpu_nanos
    }

    /// A parked worker uses no CPU time, so the reading from before it parked is still current.
    pub(crate) fn end_park(&self, now: Time) {
        let (_, cpu_nanos) = self.lease().get_reading();
        self.lease().set_reading(now, cpu_nanos);
    }

    #[inline]
    pub(crate) fn begin_run(&self, start: Time) {
        let (read_at, _) = self.lease().get_reading();
        if start.nanos_since(read_at) > MAX_READING_AGE_NANOS {
            self.renew_reading(start);
        }
    }

    /// The CPU time of the run that has just ended.
    #[inline]
    pub(crate) fn measure_run(&self, start: Time, end: Time) -> u64 {
        let wall_nanos = end.nanos_since(start);
        if wall_nanos < WAKE_UP_COST_NANOS {
            return wall_nanos;
        }
        let (read_at, previous_nanos) = self.lease().get_reading();
        let used_nanos = self.renew_reading(end).saturating_sub(previous_nanos);
        // The worker was busy between the earlier reading and `start`.
        used_nanos.saturating_sub(start.nanos_since(read_at)).min(wall_nanos)
    }

    /// Runs the sampler unless it has run within `max_age`, and returns whether it did.
    #[inline]
    pub(crate) fn renew_sample(&self, max_age: Duration, now: Time) -> bool {
        let is_due = self.limit.get_sample_age(now) >= max_age;
        if is_due {
            self.limit.update_limits();
        }
        is_due
    }

    /// Offers the permit that the worker has just released to the next pool.
    pub(crate) fn offer_core(&self) {
        if self.limit.has_waiting_pool() {
            self.limit.offer_core();
        }
    }

    pub(crate) fn release_permit(&self) {
        let held_permit = self.holds_permit();
        self.limit.process().permits.release(self.lease());
        if held_permit {
            self.offer_core();
        }
    }

    /// Takes a permit whatever the limit says, for work that a tick is waiting for. The lease ends
    /// like any other if that work blocks.
    pub(crate) fn occupy_core(&self) -> impl Drop {
        let permits = &self.limit.process().permits;
        self.lease().set_term(Time::now().after(MAX_LEASE), 0);
        permits.force_acquire(self.lease());
        DropGuard::new((), |()| permits.release(self.lease()))
    }
}

impl Drop for CpuAccount {
    fn drop(&mut self) {
        self.release_permit();
    }
}
