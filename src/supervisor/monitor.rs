//! Ten times a second while the pool is in use: warnings, metrics, and freeing memory.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::config::Config;
use crate::registry::{self, Registry};
use crate::stats::{KeyQueue, SlowRuns, Stats, Throttle};
use crate::threads::MONITOR_INTERVAL;

/// A backlog is reported once every check for this long has found one.
const BACKLOG_WARNING_DELAY: Duration = Duration::from_secs(5);
/// A key that is this far behind is reported, and so is a resource factory that runs for this long.
const STALL_WARNING_DELAY: Duration = Duration::from_secs(2);
/// The key that is furthest behind is looked for among this many of the longest queues.
const INSPECTED_KEY_COUNT: usize = 64;
/// The interval of memory trimming, of the summary of slow tasks, and of the search for a slow key.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// Samples count half as much after this many checks, which is 30 s of work.
const CHECKS_PER_DECAY: u64 = 300;

pub(crate) struct Monitor<S: 'static, W: 'static> {
    registry: Arc<Registry<S, W>>,
    state: MonitorState,
}

#[derive(Default)]
struct MonitorState {
    /// `None` while the pool is idle.
    next_check: Option<Time>,
    check_count: u64,
    change_count: u64,
    next_trim: Time,
    backlog_since: Option<Time>,
    backlog_warnings: Throttle,
    key_warnings: Throttle,
    factory_warnings: Throttle,
    #[cfg(feature = "metrics")]
    metrics: crate::stats::PoolMetrics,
}

impl<S, W> Monitor<S, W> {
    pub(crate) fn new(registry: Arc<Registry<S, W>>) -> Self {
        Self { registry, state: MonitorState::default() }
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
        let change_count = registry::get_change_count(&self.registry);
        let is_active = change_count != self.state.change_count || is_busy();
        if self.state.next_check.is_none() {
            self.state.next_check = is_active.then(|| now.after(MONITOR_INTERVAL));
            return self.state.next_check.unwrap_or(Time::NEVER);
        }
        self.state.change_count = change_count;
        self.registry.inbox.end_burst();
        self.registry.scheduler.run_upkeep();
        if let Some(cpu_limit) = self.registry.cpu_limit.get().filter(|_| config.protect_tick) {
            cpu_limit.refresh_core_count();
        }
        self.warn_of_slow_tasks(config, now);
        let stats = registry::get_stats(&self.registry);
        self.warn_of_backlog(&stats, config, now);
        self.warn_of_slow_factory(&stats, config, now);
        #[cfg(feature = "metrics")]
        crate::unwind::suppress_panic(|| self.publish_metrics(config, &stats));
        self.state.check_count += 1;
        if self.state.check_count.is_multiple_of(CHECKS_PER_DECAY) {
            self.registry.counters.kinds.names().decay_histograms();
        }

        let mut has_unused_memory = false;
        if !is_active || now >= self.state.next_trim {
            self.state.next_trim = now.after(TRIM_INTERVAL);
            self.summarise_slow_runs(config);
            self.warn_of_slow_key(&stats, config, now);
            has_unused_memory = registry::trim_memory(&self.registry);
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
            self.publish_metrics(config, &registry::get_stats(&self.registry));
            self.state.metrics.retract_gauges();
        }
    }

    #[cfg(feature = "metrics")]
    fn publish_metrics(&mut self, config: &Config, stats: &Stats) {
        let by_name = self.registry.counters.kinds.names().get_stats();
        self.state.metrics.publish(&config.thread_name, stats, &by_name);
    }

    fn warn_of_slow_tasks(&self, config: &Config, now: Time) {
        let counters = &self.registry.counters;
        for record in counters.records() {
            if let Some(started_at) = record.started_at()
                && now.nanos_since(started_at) >= self.registry.settings.slow_task_nanos()
                && !record.is_reported()
                && let Some(thread) = record.get_info(&counters.kinds, now)
            {
                record.mark_reported(started_at);
                self.log_warning(config, format_args!("has a slow task on {thread}"));
            }
        }
    }

    fn summarise_slow_runs(&self, config: &Config) {
        if let Some(SlowRuns { count, slowest_name, slowest_time }) =
            self.registry.counters.take_slow_runs()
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
            && self.state.key_warnings.is_ready(now)
            && let Some(queue) = self
                .registry
                .scheduler
                .get_key_queues(INSPECTED_KEY_COUNT)
                .into_iter()
                .max_by_key(|it| it.oldest_waiting)
            && queue.oldest_waiting >= STALL_WARNING_DELAY
            && self.state.key_warnings.try_acquire(now)
        {
            let KeyQueue { key, waiting_count, task_name, oldest_waiting, .. } = queue;
            let remedy = if queue.holds_keys_until_presented {
                "; it holds its keys until presented, so the key advances by one task a tick: \
                     return false from Task::holds_keys_until_presented, or use task_with_retry"
            } else {
                ""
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
            self.registry.counters.records().filter_map(|record| record.starting_since()).min();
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
        self.registry
            .background
            .log_message(log::Level::Warn, format_args!("pool {:?} {warning}", config.thread_name));
    }
}
