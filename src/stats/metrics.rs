//! Publishes statistics through the `metrics` facade.
//!
//! Every value is absolute. A recorder that was installed late, or that has expired a series, has
//! missed earlier increments. Pools or tickers that share a name are therefore summed here.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;

use super::by_name::TaskStats;
use super::histogram::Percentiles;
use super::snapshot::Stats;
use super::ticker::TickerStats;
use crate::unwind;

/// A series: its name, and its labels after `pool` or `ticker`.
type SeriesKey = (&'static str, [Option<(&'static str, &'static str)>; 2]);

/// By pool name. A name's entry outlives its pools, so that a later pool continues its counters.
/// It is locked while a sum is sent, so that an older sum cannot overwrite a newer one.
static POOL_SUMS: Mutex<BTreeMap<String, HashMap<SeriesKey, u64>>> = Mutex::new(BTreeMap::new());

/// By ticker name. It has its own lock, so that a tick never waits for a pool's thread.
static TICKER_SUMS: Mutex<BTreeMap<String, TickCounts>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Default)]
struct TickCounts {
    started: u64,
    skipped: u64,
}

/// The name, unit and description of each gauge.
const GAUGES: &[(&str, Unit, &str)] = &[
    ("tickpool_all_threads", Unit::Count, "Worker threads"),
    ("tickpool_busy_threads", Unit::Count, "Workers that are running a task"),
    ("tickpool_failing_factories", Unit::Count, "Pools whose resource factory last failed"),
    ("tickpool_starting_threads", Unit::Count, "Workers that are building their resource"),
    ("tickpool_buffered_tasks", Unit::Count, "Tasks that wait for a worker or the CPU limit"),
    ("tickpool_held_tasks", Unit::Count, "Tasks that wait for a key, a delay or a group"),
    ("tickpool_waiting_tasks", Unit::Count, "Tasks that cannot start yet, by cause"),
    ("tickpool_finished_tasks", Unit::Count, "Tasks that the next tick would present"),
    ("tickpool_pending_tasks", Unit::Count, "Tasks that were accepted and have not ended"),
    ("tickpool_oldest_waiting_seconds", Unit::Seconds, "Age of the oldest waiting task"),
    ("tickpool_longest_running_seconds", Unit::Seconds, "Age of the longest running task"),
    ("tickpool_queue_wait_seconds", Unit::Seconds, "Time until a task starts"),
    ("tickpool_run_time_seconds", Unit::Seconds, "Time that a task runs for"),
    ("tickpool_task_queue_wait_seconds", Unit::Seconds, "Time until a task starts, by name"),
    ("tickpool_task_run_time_seconds", Unit::Seconds, "Time that a task runs for, by name"),
    ("tickpool_task_max_run_time_seconds", Unit::Seconds, "The longest run of a task, by name"),
    ("tickpool_ticks_per_second", Unit::CountPerSecond, "The measured rate of a Ticker"),
    ("tickpool_tick_duration_seconds", Unit::Seconds, "Time from a tick's start to its end"),
];

const COUNTERS: &[(&str, Unit, &str)] = &[
    ("tickpool_accepted_total", Unit::Count, "Tasks accepted"),
    ("tickpool_refused_total", Unit::Count, "Tasks refused"),
    ("tickpool_completed_total", Unit::Count, "Tasks that ended with a result"),
    ("tickpool_failed_total", Unit::Count, "Tasks that ended with an error, by cause"),
    ("tickpool_threads_started_total", Unit::Count, "Worker threads created"),
    ("tickpool_threads_retired_total", Unit::Count, "Worker threads that have ended"),
    ("tickpool_task_runs_total", Unit::Count, "Runs of a task, by name"),
    ("tickpool_superseded_total", Unit::Count, "Tasks that a later snapshot replaced"),
    ("tickpool_factory_failures_total", Unit::Count, "Failed calls of the resource factory"),
    ("tickpool_task_writes_total", Unit::Count, "Writes in the batches of a BatchWriter, by name"),
    ("tickpool_task_committed_writes_total", Unit::Count, "Writes that were committed, by name"),
    ("tickpool_task_retries_total", Unit::Count, "Attempts that asked for a retry, by name"),
    ("tickpool_task_failures_total", Unit::Count, "Tasks that ended with an error, by name"),
    ("tickpool_task_run_microseconds_total", Unit::Microseconds, "Time on workers, by name"),
    (
        "tickpool_task_callback_microseconds_total",
        Unit::Microseconds,
        "Time in budgeted ticks, by name",
    ),
    ("tickpool_ticks_total", Unit::Count, "Ticks that a Ticker has started"),
    ("tickpool_skipped_ticks_total", Unit::Count, "Ticks that a Ticker has skipped"),
];

/// Describes every series. It is repeated, because the recorder may be installed late.
fn describe_series() {
    for &(name, unit, text) in GAUGES {
        describe_gauge!(name, unit, text);
    }
    for &(name, unit, text) in COUNTERS {
        describe_counter!(name, unit, text);
    }
}

fn get_quantiles(times: Percentiles) -> [((&'static str, &'static str), Duration); 3] {
    [("0.5", times.p50), ("0.9", times.p90), ("0.99", times.p99)]
        .map(|(quantile, time)| (("quantile", quantile), time))
}

/// Publishes one pool.
#[derive(Default)]
pub(crate) struct PoolMetrics {
    pool_name: String,
    /// What this pool has contributed to [`POOL_SUMS`], for counters and for counting gauges.
    counter_shares: HashMap<SeriesKey, u64>,
    gauge_shares: HashMap<SeriesKey, u64>,
}

impl PoolMetrics {
    pub(crate) fn publish(&mut self, pool_name: &str, stats: &Stats, by_name: &[TaskStats]) {
        describe_series();
        if self.pool_name != pool_name {
            self.retract_gauges();
            self.pool_name = pool_name.to_owned();
        }
        self.publish_pool(stats);
        for row in by_name {
            self.publish_task(row);
        }
    }

    /// Removes this pool's share from the counting gauges.
    pub(crate) fn retract_gauges(&mut self) {
        let mut all_sums = POOL_SUMS.lock();
        let Some(sums) = all_sums.get_mut(&self.pool_name) else { return };
        // Every sum is updated before the first call to the recorder, which may panic.
        let new_sums: Vec<_> = self
            .gauge_shares
            .drain()
            .map(|(key, share)| (key, replace_share(sums, key, share, 0)))
            .collect();
        for (key, sum) in new_sums {
            gauge!(key.0, self.get_labels(key)).set(sum as f64);
        }
    }

    fn publish_pool(&mut self, stats: &Stats) {
        let by_cause = |name, cause| (name, [Some(("cause", cause)), None]);
        let plain = |name| (name, [None; 2]);
        for (key, value) in [
            (plain("tickpool_all_threads"), stats.all_threads),
            (plain("tickpool_busy_threads"), stats.busy_threads),
            (plain("tickpool_failing_factories"), stats.is_factory_failing.into()),
            (plain("tickpool_starting_threads"), stats.starting_threads),
            (plain("tickpool_buffered_tasks"), stats.buffered_tasks),
            (plain("tickpool_held_tasks"), stats.held_tasks),
            (plain("tickpool_finished_tasks"), stats.finished_tasks),
            (plain("tickpool_pending_tasks"), stats.pending_tasks),
            (by_cause("tickpool_waiting_tasks", "worker"), stats.waiting.worker),
            (by_cause("tickpool_waiting_tasks", "key"), stats.waiting.key),
            (by_cause("tickpool_waiting_tasks", "delay"), stats.waiting.delay),
            (by_cause("tickpool_waiting_tasks", "group"), stats.waiting.group),
            (by_cause("tickpool_waiting_tasks", "cpu_limit"), stats.waiting.cpu_limit),
        ] {
            self.set_count(key, value);
        }
        for (key, value) in [
            (plain("tickpool_accepted_total"), stats.accepted),
            (plain("tickpool_refused_total"), stats.refused),
            (plain("tickpool_completed_total"), stats.completed),
            (plain("tickpool_threads_started_total"), stats.threads_started),
            (plain("tickpool_threads_retired_total"), stats.threads_retired),
            (by_cause("tickpool_failed_total", "panicked"), stats.panicked),
            (by_cause("tickpool_failed_total", "cancelled"), stats.cancelled),
            (by_cause("tickpool_failed_total", "deadline_expired"), stats.deadline_expired),
            (by_cause("tickpool_failed_total", "shut_down"), stats.shut_down),
            (by_cause("tickpool_failed_total", "rejected"), stats.rejected),
            (plain("tickpool_superseded_total"), stats.superseded),
            (plain("tickpool_factory_failures_total"), stats.factory_failures),
        ] {
            self.set_total(key, value);
        }
        self.set_time(plain("tickpool_oldest_waiting_seconds"), stats.oldest_waiting);
        self.set_time(plain("tickpool_longest_running_seconds"), stats.longest_running);
        self.set_percentiles("tickpool_queue_wait_seconds", None, stats.queue_wait);
        self.set_percentiles("tickpool_run_time_seconds", None, stats.run_time);
    }

    fn publish_task(&mut self, row: &TaskStats) {
        let task = Some(("task", row.name));
        for (name, value) in [
            ("tickpool_task_runs_total", row.run_count),
            ("tickpool_task_writes_total", row.write_count),
            ("tickpool_task_committed_writes_total", row.committed_count),
            ("tickpool_task_retries_total", row.retry_count),
            ("tickpool_task_failures_total", row.failure_count),
            ("tickpool_task_run_microseconds_total", row.total_run_time.as_micros() as u64),
            (
                "tickpool_task_callback_microseconds_total",
                row.total_callback_time.as_micros() as u64,
            ),
        ] {
            self.set_total((name, [task, None]), value);
        }
        self.set_time(("tickpool_task_max_run_time_seconds", [task, None]), row.max_run_time);
        self.set_percentiles("tickpool_task_queue_wait_seconds", task, row.queue_wait);
        self.set_percentiles("tickpool_task_run_time_seconds", task, row.run_time);
    }

    fn get_labels(&self, key: SeriesKey) -> Vec<Label> {
        let others = key.1.into_iter().flatten().map(|(name, value)| Label::new(name, value));
        [Label::new("pool", self.pool_name.clone())].into_iter().chain(others).collect()
    }

    fn set_total(&mut self, key: SeriesKey, value: u64) {
        let previous = self.counter_shares.insert(key, value).unwrap_or(0);
        let mut all_sums = POOL_SUMS.lock();
        let sums = all_sums.entry(self.pool_name.clone()).or_default();
        let sum = replace_share(sums, key, previous, value);
        counter!(key.0, self.get_labels(key)).absolute(sum);
    }

    fn set_count(&mut self, key: SeriesKey, value: usize) {
        let previous = self.gauge_shares.insert(key, value as u64).unwrap_or(0);
        let mut all_sums = POOL_SUMS.lock();
        let sums = all_sums.entry(self.pool_name.clone()).or_default();
        let sum = replace_share(sums, key, previous, value as u64);
        gauge!(key.0, self.get_labels(key)).set(sum as f64);
    }

    fn set_time(&self, key: SeriesKey, time: Duration) {
        gauge!(key.0, self.get_labels(key)).set(time);
    }

    fn set_percentiles(
        &self,
        name: &'static str,
        label: Option<(&'static str, &'static str)>,
        times: Percentiles,
    ) {
        for (quantile, time) in get_quantiles(times) {
            self.set_time((name, [label, Some(quantile)]), time);
        }
    }
}

/// A pool's last publication may have panicked before its gauges were retracted.
impl Drop for PoolMetrics {
    fn drop(&mut self) {
        unwind::suppress_panic(|| self.retract_gauges());
    }
}

/// Replaces one pool's `previous` share of a sum with `current`, and returns the new sum.
fn replace_share(
    sums: &mut HashMap<SeriesKey, u64>,
    key: SeriesKey,
    previous: u64,
    current: u64,
) -> u64 {
    let sum = sums.entry(key).or_default();
    *sum = *sum + current - previous;
    *sum
}

/// `previous` is the `stats` of this ticker's previous call.
pub(crate) fn publish_ticker_metrics(
    ticker_name: &str,
    stats: &TickerStats,
    previous: &TickerStats,
) {
    let sums = {
        let mut all_sums = TICKER_SUMS.lock();
        let sums = all_sums.entry(ticker_name.to_owned()).or_default();
        sums.started += stats.tick_count - previous.tick_count;
        sums.skipped += stats.skipped_count - previous.skipped_count;
        *sums
    };
    describe_series();
    let ticker = Label::new("ticker", ticker_name.to_owned());
    counter!("tickpool_ticks_total", vec![ticker.clone()]).absolute(sums.started);
    counter!("tickpool_skipped_ticks_total", vec![ticker.clone()]).absolute(sums.skipped);
    gauge!("tickpool_ticks_per_second", vec![ticker.clone()]).set(stats.ticks_per_second);
    for ((label_name, quantile), time) in get_quantiles(stats.tick_duration) {
        let labels = vec![ticker.clone(), Label::new(label_name, quantile)];
        gauge!("tickpool_tick_duration_seconds", labels).set(time);
    }
}
