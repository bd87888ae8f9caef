//! Looks after the tasks that no worker is free to examine.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::cpu_limit::{POLL_INTERVAL, TINY_RUN_NANOS};
use crate::scheduler::Scheduler;
use crate::stats::PoolCounters;
use crate::threads::{SATURATED_POLL_INTERVAL, WorkerSet};

pub(crate) struct QueuePoller<S: 'static, W: 'static> {
    scheduler: Arc<Scheduler<S, W>>,
    workers: Arc<WorkerSet>,
    counters: Arc<PoolCounters>,
    /// The tail of the buffered queue at an earlier time. Tasks below it have waited since then.
    tail_mark: (Time, u64),
    /// When workers that run short tasks were last checked, and each one's run count then.
    checked_at: Time,
    run_counts: Vec<u64>,
    /// Whether that check found tasks waiting behind such a worker.
    had_backlog: bool,
    /// Whether it found tasks running as fast as they could be examined in advance.
    is_draining_fast: bool,
}

impl<S, W> QueuePoller<S, W> {
    pub(crate) fn new(
        scheduler: Arc<Scheduler<S, W>>,
        workers: Arc<WorkerSet>,
        counters: Arc<PoolCounters>,
    ) -> Self {
        let (tail_mark, checked_at, run_counts, had_backlog, is_draining_fast) = Default::default();
        Self {
            scheduler,
            workers,
            counters,
            tail_mark,
            checked_at,
            run_counts,
            had_backlog,
            is_draining_fast,
        }
    }

    /// Handles commands and timers, and wakes a worker for whatever can start. Returns when to call
    /// again; the scheduler requests its timers by itself.
    pub(crate) fn poll_queues(&mut self, now: Time) -> Time {
        let is_check_due = now.since(self.checked_at) >= POLL_INTERVAL / 2;
        let mut new_run_count = 0;
        let has_short_run = self.workers.revoke_short_runs(|index| {
            self.run_counts.resize(self.run_counts.len().max(index + 1), 0);
            let run_count = self.counters.get_activity(index).run_count();
            let previous_count = self.run_counts[index];
            if is_check_due {
                self.run_counts[index] = run_count;
                new_run_count += run_count - previous_count;
            }
            is_check_due && run_count == previous_count
        });
        if is_check_due {
            self.is_draining_fast =
                new_run_count * TINY_RUN_NANOS > now.nanos_since(self.checked_at);
        }
        let cpu_interval = self.scheduler.poll_cpu_limit(now);
        // Tokens and deadlines take effect once a task is examined. A recent task is left to the
        // workers, who examine it while it is in their cache.
        let mut end_index = 0;
        if now.since(self.tail_mark.0) >= SATURATED_POLL_INTERVAL && !self.is_draining_fast {
            end_index =
                std::mem::replace(&mut self.tail_mark, (now, self.scheduler.tail_index())).1;
        }
        let has_backlog = self.scheduler.drain_inbox(end_index) > 0;
        match has_backlog {
            true => self.workers.notify_worker(),
            false => self.workers.renew_request(|| self.scheduler.drain_inbox(0) > 0),
        }
        if is_check_due {
            // A flood of short tasks may hide tasks that need no CPU permit, or may get another.
            if has_short_run && has_backlog && self.had_backlog && !self.is_draining_fast {
                self.workers.wake_or_start_worker();
            }
            (self.checked_at, self.had_backlog) = (now, has_short_run && has_backlog);
        }
        let is_saturated = self.workers.is_worker_requested();
        if is_saturated {
            self.scheduler.expire_group_permits(now);
        }
        let intervals = [
            cpu_interval,
            has_short_run.then_some(POLL_INTERVAL),
            is_saturated.then_some(SATURATED_POLL_INTERVAL),
        ];
        now.after(intervals.into_iter().flatten().min().unwrap_or(Duration::MAX))
    }
}
