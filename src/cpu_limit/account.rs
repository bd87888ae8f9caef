//! One worker's permit, and the measurement of its runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::limit::{CpuLimit, PermitRequest, WorkerClock};
use super::profile::{RunUsage, SHORT_RUN_NANOS};
use crate::clock::{Time, to_nanos};
use crate::sys::{self, ThreadClock};

/// An older reading of the CPU clock is renewed before a run, because the worker may have been
/// preempted since.
const MAX_READING_AGE_NANOS: u64 = 100_000;

#[derive(Clone, Copy, Default)]
struct Reading {
    time: Time,
    cpu_nanos: u64,
    switch_count: Option<u64>,
}

pub(crate) struct CpuAccount {
    /// `None` where the CPU limit does not apply: without threads, or without a CPU clock.
    source: Option<(&'static CpuLimit, Arc<WorkerClock>)>,
    reading: Reading,
    /// While the worker holds a permit: until when it may start tasks without renewing it.
    lease_end: Option<Time>,
    /// Whether one more permit was available when this one was granted.
    has_spare_permit: bool,
}

impl CpuAccount {
    /// An account for the current thread.
    pub(crate) fn new(limit: Option<&'static CpuLimit>) -> Self {
        let source = limit.and_then(|limit| {
            let thread = ThreadClock::for_current_thread()?;
            Some((limit, Arc::new(WorkerClock { thread, is_in_task: false.into() })))
        });
        Self { source, reading: Reading::default(), lease_end: None, has_spare_permit: false }
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.source.is_some()
    }

    #[inline]
    pub(crate) fn holds_permit(&self) -> bool {
        self.lease_end.is_some()
    }

    #[inline]
    pub(crate) fn take_spare_permit_hint(&mut self) -> bool {
        std::mem::take(&mut self.has_spare_permit)
    }

    /// Keeps, renews or acquires a permit for one task. After a refusal the worker holds none.
    #[inline]
    pub(crate) fn acquire_permit(&mut self, request: &PermitRequest<'_>, now: Time) -> bool {
        let expected_end = request.profile.expected_nanos().map(|nanos| now.as_nanos() + nanos);
        if let (Some(lease_end), Some(expected_end)) = (self.lease_end, expected_end)
            && expected_end <= lease_end.as_nanos()
        {
            return true;
        }
        let Some((limit, clock)) = &self.source else { return true };
        let grant = limit.acquire_permit(clock, request);
        self.lease_end = grant.map(|grant| grant.lease_end);
        self.has_spare_permit = grant.is_some_and(|grant| grant.has_spare_permit);
        grant.is_some()
    }

    #[inline]
    pub(crate) fn release_permit(&mut self) {
        if let (Some(_), Some((limit, clock))) = (self.lease_end.take(), &self.source) {
            self.has_spare_permit = false;
            limit.release_permit(clock);
        }
    }

    /// Reads the CPU clock while no task is waiting, so that a woken worker need not.
    pub(crate) fn begin_park(&mut self, now: Time) {
        self.renew_reading(now);
    }

    pub(crate) fn end_park(&mut self, now: Time) {
        self.reading.time = now;
        self.reading.switch_count = self.reading.switch_count.map(|count| count + 1);
    }

    /// A long task with a permit gets a fresh reading. Otherwise a wait before its start, followed
    /// by a preemption, would make its kind appear to block.
    #[inline]
    pub(crate) fn begin_run(&mut self, start: Time, is_long: bool) {
        if is_long && self.holds_permit()
            || start.nanos_since(self.reading.time) > MAX_READING_AGE_NANOS
        {
            self.renew_reading(start);
        }
        self.set_in_task(true);
    }

    #[inline]
    fn set_in_task(&self, is_in_task: bool) {
        self.source.iter().for_each(|(_, clock)| clock.is_in_task.store(is_in_task, Relaxed));
    }

    /// `running_count` is the number of tasks that the pool ran at once.
    #[inline]
    pub(crate) fn end_run(&mut self, start: Time, end: Time, running_count: usize) -> RunUsage {
        self.set_in_task(false);
        let wall_nanos = end.nanos_since(start);
        match &self.source {
            Some((limit, _)) if wall_nanos >= SHORT_RUN_NANOS => {
                let oversubscription = (running_count as f64 / limit.core_count() as f64).max(1.0);
                self.measure_run(start, end, oversubscription)
            }
            _ => RunUsage { cpu_nanos: wall_nanos, blocked_nanos: 0 },
        }
    }

    fn measure_run(&mut self, start: Time, end: Time, oversubscription: f64) -> RunUsage {
        let (before, wall_nanos) = (self.reading, end.nanos_since(start));
        self.renew_reading(end);
        // The worker was busy between the earlier reading and `start`.
        let cpu_nanos = (self.reading.cpu_nanos.saturating_sub(before.cpu_nanos))
            .saturating_sub(start.nanos_since(before.time))
            .min(wall_nanos);
        let has_blocked =
            before.switch_count.is_none() || before.switch_count != self.reading.switch_count;
        // Tasks that outnumber the cores wait for one in turn, and that is not blocking.
        let runnable_nanos = (cpu_nanos as f64 * oversubscription) as u64;
        let blocked_nanos = if has_blocked { wall_nanos.saturating_sub(runnable_nanos) } else { 0 };
        RunUsage { cpu_nanos, blocked_nanos }
    }

    #[cold]
    fn renew_reading(&mut self, time: Time) {
        self.reading.time = time;
        if let Some((_, clock)) = &self.source {
            self.reading.cpu_nanos = clock.thread.read_cpu_time().map_or(0, to_nanos);
            self.reading.switch_count = sys::count_voluntary_switches();
        }
    }
}

impl Drop for CpuAccount {
    fn drop(&mut self) {
        self.release_permit();
    }
}
