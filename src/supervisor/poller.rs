//! Drains the buffered queue while every worker is busy, and samples for tasks that wait for a CPU.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::registry::Registry;
use crate::threads::{LOCK_BOUND_RUN_NANOS, SATURATED_POLL_INTERVAL, SHORT_RUN_CHECK_INTERVAL};

pub(crate) struct QueuePoller<S: 'static, W: 'static> {
    registry: Arc<Registry<S, W>>,
    /// The tail of the buffered queue at an earlier time. Tasks below it have waited since then.
    tail_snapshot: (Time, u64),
    /// The tasks below this index are examined, so that their tokens and deadlines take effect.
    end_index: u64,
    /// When workers that run short tasks were last checked, and each one's run count then.
    checked_at: Time,
    run_counts: Vec<u64>,
    /// Whether that check found tasks waiting behind such a worker.
    had_backlog: bool,
    /// Whether it found tasks running as fast as they could be examined in advance.
    is_draining_fast: bool,
}

impl<S, W> QueuePoller<S, W> {
    pub(crate) fn new(registry: Arc<Registry<S, W>>) -> Self {
        Self {
            registry,
            tail_snapshot: (Time::ZERO, 0),
            end_index: 0,
            checked_at: Time::ZERO,
            run_counts: Vec::new(),
            had_backlog: false,
            is_draining_fast: false,
        }
    }

    /// Handles commands and timers, and wakes a worker for whatever can start. Returns when to call
    /// again; the scheduler requests its timers and samples by itself.
    pub(crate) fn poll_queues(&mut self, now: Time) -> Time {
        let is_check_due = now.since(self.checked_at) >= SHORT_RUN_CHECK_INTERVAL / 2;
        let has_short_run = self.revoke_stuck_runs(is_check_due, now);
        self.advance_end_index(now);
        let Registry { scheduler, workers, counters, cpu_limit, .. } = &*self.registry;
        if let Some(registration) = cpu_limit.get()
            && counters.scheduler.waiting_for_cpu.get() > 0
        {
            registration.limit().update_limits();
        }
        // The supervisor's other work, such as starting a worker, must not wait for a long drain.
        let (startable_count, is_drained) = scheduler.poll_inbox(self.end_index);
        let has_backlog = startable_count > 0;
        if has_backlog {
            workers.notify_worker();
        } else {
            workers.renew_request(|| scheduler.poll_inbox(0).0 > 0);
        }
        if is_check_due {
            // A flood of short tasks may hide tasks that need no CPU permit, or may get another.
            if has_short_run && has_backlog && self.had_backlog && !self.is_draining_fast {
                workers.wake_or_start_worker();
            }
            self.checked_at = now;
            self.had_backlog = has_short_run && has_backlog;
        }
        now.after(if !is_drained {
            Duration::ZERO
        } else if has_short_run {
            SHORT_RUN_CHECK_INTERVAL
        } else if workers.is_worker_requested() {
            SATURATED_POLL_INTERVAL
        } else {
            Duration::MAX
        })
    }

    /// Takes over from each worker that runs short tasks and has finished none since the last check.
    /// Returns whether any worker was running short tasks.
    fn revoke_stuck_runs(&mut self, is_check_due: bool, now: Time) -> bool {
        let mut new_run_count = 0;
        let has_short_run = self.registry.workers.revoke_short_runs(|index| {
            if !is_check_due {
                return false;
            }
            self.run_counts.resize(self.run_counts.len().max(index + 1), 0);
            let run_count = self.registry.counters.get_record(index).run_count();
            let previous_count = std::mem::replace(&mut self.run_counts[index], run_count);
            new_run_count += run_count - previous_count;
            run_count == previous_count
        });
        if is_check_due {
            self.is_draining_fast =
                new_run_count * LOCK_BOUND_RUN_NANOS > now.nanos_since(self.checked_at);
        }
        has_short_run
    }

    /// A recent task is left to the workers, who examine it while it is in their cache.
    fn advance_end_index(&mut self, now: Time) {
        let (taken_at, tail_index) = self.tail_snapshot;
        if now.since(taken_at) >= SATURATED_POLL_INTERVAL && !self.is_draining_fast {
            self.end_index = tail_index;
            self.tail_snapshot = (now, self.registry.inbox.tail_index());
        }
    }
}
