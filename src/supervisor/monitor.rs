//! Ten times a second while the pool is in use: warnings, metrics, and freeing memory.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::config::Config;
use crate::inspector::Inspector;
use crate::scheduler::{Scheduler, SlowRuns};
use crate::stats::{KeyQueue, PoolCounters, Stats, Throttle};
use crate::threads::{BackgroundThread, MONITOR_INTERVAL};

/// A backlog is reported once every check for this long has found one.
const BACKLOG_WARNING_DELAY: Duration = Duration::from_secs(5);
/// A key that is this far behind is reported, and so is a resource factory that runs for this long.
const STALL_WARNING_DELAY: Duration = Duration::from_secs(2);
/// The key that is furthest behind is looked for among this many of the longest queues.
const INSPECTED_KEY_COUNT: usize = 64;
/// The interval of memory trimming, and of the summary of slow tasks.
const SLOW_INTERVAL: Duration = Duration::from_secs(1);
/// Samples count half as much after this many checks, which is 30 s of work.
const CHECKS_PER_DECAY: u64 = 300;

pub(crate) struct Monitor<S: 'static, W: 'static> {
    inspector: Arc<Inspector<S, W>>,
    scheduler: Arc<Scheduler<S, W>>,
    counters: Arc<PoolCounters>,
    background: Arc<BackgroundThread>,
    state: MonitorState,
}

#[derive(Default)]
struct MonitorState {
    /// `None` while the pool is idle.
    next_check: Option<Time>,
    check_count: u64,
    change_count: u64,
    next_slow_check: Time,
    backlog_since: Option<Time>,
    backlog_warnings: Throttle,
    key_warnings: Throttle,
    factory_warnings: Throttle,
    #[cfg(feature = "metrics")]
    metrics: crate::stats::PoolMetrics,
}

impl<S, W> Monitor<S, W> {
    pub(crate) fn new(
        inspector: Arc<Inspector<S, W>>,
        scheduler: Arc<Scheduler<S, W>>,
        counters: Arc<PoolCounters>,
        background: Arc<BackgroundThread>,
    ) -> Self {
        Self { inspector, scheduler, counters, background, state: MonitorState::default() }
    }

    /// Checks the pool if that is due, and returns when the next check is. `is_busy` says whether a
    /// worker is awake, or a task is waiting for one.
    pub(super) fn check_pool(
        &mut self,
        config: &Config,
        is_busy: impl FnOnce() -> bool,
        now: Time,
    ) -> Time {
        if let Some(next_check) = self.state.next_check.filter(|&next_check| now < next_check) {
            return next_check;
        }
        let change_count = self.inspector.get_change_count();
        let is_active = change_count != self.state.change_count || is_busy();
        if self.state.next_check.is_none() {
            self.state.next_check = is_active.then(|| now.after(MONITOR_INTERVAL));
            return self.state.next_check.unwrap_or(Time::NEVER);
        }
        self.state.change_count = change_count;
        self.scheduler.end_burst();
        self.warn_of_slow_tasks(config, now);
        let stats = self.inspector.get_stats();
        self.warn_of_backlog(&stats, config, now);
        self.warn_of_slow_key(&stats, config, now);
        self.warn_of_slow_factory(&stats, config, now);
        #[cfg(feature = "metrics")]
        crate::unwind::suppress_panic(|| {
            self.state.metrics.publish(
                &config.thread_name,
                &stats,
                &self.inspector.get_stats_by_name(),
            )
        });
        self.state.check_count += 1;
        if self.state.check_count.is_multiple_of(CHECKS_PER_DECAY) {
            self.scheduler.decay_histograms();
        }

        let mut has_unused_memory = false;
        if !is_active || now >= self.state.next_slow_check {
            self.state.next_slow_check = now.after(SLOW_INTERVAL);
            self.summarise_slow_runs(config);
            has_unused_memory = self.scheduler.trim_memory();
        }
        // Tasks behind a key that only a tick releases change nothing, yet fall further behind.
        let may_warn = stats.waiting.key > 0
            && stats.finished_tasks > 0
            && stats.oldest_waiting < STALL_WARNING_DELAY;
        self.state.next_check =
            (is_active || has_unused_memory || may_warn).then(|| now.after(MONITOR_INTERVAL));
        self.state.next_check.unwrap_or(Time::NEVER)
    }

    /// The last report of a pool that has stopped.
    pub(super) fn flush_reports(&mut self, config: &Config) {
        self.summarise_slow_runs(config);
        #[cfg(feature = "metrics")]
        {
            let (stats, by_name) = (self.inspector.get_stats(), self.inspector.get_stats_by_name());
            self.state.metrics.publish(&config.thread_name, &stats, &by_name);
            self.state.metrics.retract_gauges();
        }
    }

    fn warn_of_slow_tasks(&self, config: &Config, now: Time) {
        for (worker_index, task) in self.scheduler.inspect_tasks(now) {
            if let Some(thread) = self.counters.get_activity(worker_index).get_info(Some(task)) {
                self.log_warning(config, format_args!("has a slow task on {thread}"));
            }
        }
    }

    fn summarise_slow_runs(&self, config: &Config) {
        if let Some(SlowRuns { count, slowest_name, slowest_time }) =
            self.scheduler.take_slow_runs()
        {
            let slowest = format_args!("the slowest was {slowest_name:?} at {slowest_time:.1?}");
            let threshold = config.slow_task;
            self.log_warning(
                config,
                format_args!("ran {count} slow tasks of over {threshold:?}; {slowest}"),
            );
        }
    }

    fn warn_of_backlog(&mut self, stats: &Stats, config: &Config, now: Time) {
        self.state.backlog_since = stats.is_busy().then(|| self.state.backlog_since.unwrap_or(now));
        if let Some(duration) = self.state.backlog_since.map(|since| now.since(since))
            && duration >= BACKLOG_WARNING_DELAY
            && self.state.backlog_warnings.try_acquire(now)
        {
            self.log_warning(config, format_args!("has had a backlog for {duration:.0?}: {stats}"));
        }
    }

    fn warn_of_slow_key(&mut self, stats: &Stats, config: &Config, now: Time) {
        if stats.waiting.key > 0
            && stats.oldest_waiting >= STALL_WARNING_DELAY
            && let Some(queue) = self
                .scheduler
                .get_key_queues(INSPECTED_KEY_COUNT)
                .into_iter()
                .max_by_key(|it| it.oldest_waiting)
            && queue.oldest_waiting >= STALL_WARNING_DELAY
            && self.state.key_warnings.try_acquire(now)
        {
            let KeyQueue { key, waiting_count, task_name, oldest_waiting, .. } = queue;
            let remedy = match queue.holds_keys_until_presented {
                true => {
                    "; it holds its keys until presented, so the key advances by one task a tick: \
                     return false from Task::holds_keys_until_presented, or use task_with_retry"
                }
                false => "",
            };
            let queue = format_args!("{waiting_count} tasks wait, and the first is {task_name:?}");
            self.log_warning(
                config,
                format_args!("is {oldest_waiting:.1?} behind on key {key}: {queue}{remedy}"),
            );
        }
    }

    fn warn_of_slow_factory(&mut self, stats: &Stats, config: &Config, now: Time) {
        let since =
            self.counters.activities().filter_map(|(_, activity)| activity.starting_since()).min();
        if let Some(duration) = since.map(|since| now.since(since))
            && duration >= STALL_WARNING_DELAY
            && self.state.factory_warnings.try_acquire(now)
        {
            self.log_warning(
                config,
                format_args!("has waited {duration:.1?} for its resource factory: {stats}"),
            );
        }
    }

    fn log_warning(&self, config: &Config, warning: impl Display) {
        self.background
            .log_message(log::Level::Warn, format_args!("pool {:?} {warning}", config.thread_name));
    }
}
