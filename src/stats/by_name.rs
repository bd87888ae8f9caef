//! Statistics for each task name.

use std::cmp::Reverse;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::histogram::{Histogram, Percentiles};
use super::intern_table::InternTable;
use super::throttle::Throttle;
use crate::clock::Time;
use crate::sync::{CachePadded, Counter};

/// Each name takes about 3 KiB, and is a label value in `metrics`.
const MAX_NAME_COUNT: usize = 256;
pub(super) const OVERFLOW_NAME: &str = "(other)";

/// What the tasks of one name have cost, from [`stats_by_name`](crate::ThreadPool::stats_by_name).
/// Counts and times cover the pool's whole life, and every run is measured.
///
/// ```
/// use tickpool::{Config, TaskStats, ThreadPool, task};
///
/// let pool = ThreadPool::<()>::new(Config::default())?;
/// pool.spawn(task(|| ()).named("save"))?.wait()?;
/// let rows = pool.stats_by_name();
/// assert_eq!((rows[0].name, rows[0].run_count), ("save", 1));
/// println!("{}", TaskStats::format_table(&rows));
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskStats {
    /// The [`Task::name`](crate::Task::name). Names after the first 256 share the row `(other)`.
    pub name: &'static str,
    /// Calls to `process` that have returned or panicked. Each attempt of a retry is one, and so is
    /// each batch of a [`BatchWriter`](crate::BatchWriter).
    pub run_count: u64,
    /// Attempts that failed and asked for another.
    pub retry_count: u64,
    /// Tasks that count in [`Stats::failed`](crate::Stats::failed).
    pub failure_count: u64,
    /// The `Debug` text of the last error that an attempt returned, on one line and cut to about 400
    /// bytes.
    pub last_error: Option<String>,
    /// The writes in all batches that a `BatchWriter` has attempted, so a retried write counts again.
    /// Divide it by `run_count` for the mean batch size.
    pub write_count: u64,
    /// The writes that a `BatchWriter` has committed.
    pub committed_count: u64,
    /// The most writes in one batch.
    pub max_batch_size: u64,
    /// Tasks that a later one replaced.
    pub superseded_count: u64,
    /// The time spent in `process`.
    #[serde(with = "crate::seconds")]
    pub total_run_time: Duration,
    /// The longest single `process`.
    #[serde(with = "crate::seconds")]
    pub max_run_time: Duration,
    /// How long `process`, or a batch's commit, took. Samples count half as much after each 30 s of work.
    pub run_time: Percentiles,
    /// From when a task was added, or its delay ended, until it started.
    pub queue_wait: Percentiles,
    /// The time spent in callbacks during [`tick_within`](crate::ThreadPool::tick_within).
    #[serde(with = "crate::seconds")]
    pub total_callback_time: Duration,
    /// The longest single callback during `tick_within`.
    #[serde(with = "crate::seconds")]
    pub max_callback_time: Duration,
}

impl TaskStats {
    /// Formats `rows` as a table with a header, one line for each row.
    pub fn format_table(rows: &[Self]) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let columns = [
                "runs",
                "retries",
                "failures",
                "replaced",
                "total",
                "max",
                "p50",
                "p99",
                "wait p99",
                "callbacks",
            ];
            columns.iter().try_for_each(|column| write!(f, "{column:>9} "))?;
            write!(f, " task")?;
            rows.iter().try_for_each(|row| write!(f, "\n{row}"))
        })
    }
}

/// One line of [`TaskStats::format_table`].
impl fmt::Display for TaskStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [self.run_count, self.retry_count, self.failure_count, self.superseded_count];
        counts.iter().try_for_each(|count| write!(f, "{count:>9} "))?;
        let times = [
            self.total_run_time,
            self.max_run_time,
            self.run_time.p50,
            self.run_time.p99,
            self.queue_wait.p99,
            self.total_callback_time,
        ];
        times.iter().try_for_each(|time| write!(f, "{time:>9.1?} "))?;
        // Escaped, so that a line break in a name cannot pass for another row.
        write!(f, " {}", self.name.escape_debug())?;
        if self.write_count > 0 {
            let mean_size = self.write_count as f64 / self.run_count.max(1) as f64;
            write!(f, " | {} writes committed", self.committed_count)?;
            write!(f, ", batch size mean {mean_size:.1} max {}", self.max_batch_size)?;
        }
        if let Some(error) = &self.last_error {
            write!(f, " | last error: {error}")?;
        }
        Ok(())
    }
}

/// Workers record runs, and only the tick records callbacks.
#[derive(Default)]
pub(crate) struct NameCounters {
    name: &'static str,
    runs: CachePadded<RunCounters>,
    run_time: Histogram,
    queue_wait: Histogram,
    ending: CachePadded<EndingCounters>,
    last_error: ArcSwapOption<String>,
    error_warnings: Throttle,
}

#[derive(Default)]
struct RunCounters {
    run_count: Counter,
    retry_count: Counter,
    total_nanos: Counter,
    write_count: Counter,
    committed_count: Counter,
    max_batch_size: Counter,
}

#[derive(Default)]
struct EndingCounters {
    failure_count: Counter,
    superseded_count: Counter,
    total_callback_nanos: Counter,
    max_callback_nanos: Counter,
}

impl NameCounters {
    #[inline]
    pub(crate) fn record_wait(&self, wait_nanos: u64) {
        self.queue_wait.record(wait_nanos);
    }

    #[inline]
    pub(crate) fn record_run(&self, run_nanos: u64) {
        self.run_time.record(run_nanos);
        self.runs.total_nanos.add(run_nanos);
        self.runs.run_count.add(1);
    }

    pub(crate) fn record_batch(&self, write_count: usize) {
        self.runs.write_count.add(write_count as u64);
        self.runs.max_batch_size.raise_to(write_count as u64);
    }

    pub(crate) fn record_commit(&self, write_count: usize) {
        self.runs.committed_count.add(write_count as u64);
    }

    /// Returns how many retries there have been.
    pub(crate) fn count_retry(&self) -> u64 {
        self.runs.retry_count.add(1);
        self.runs.retry_count.get()
    }

    pub(crate) fn set_last_error(&self, text: Arc<String>) {
        self.last_error.store(Some(text));
    }

    pub(crate) fn is_error_warning_due(&self, now: Time) -> bool {
        self.error_warnings.try_acquire(now)
    }

    #[inline]
    pub(crate) fn record_callback(&self, nanos: u64) {
        self.ending.total_callback_nanos.add_exclusive(nanos);
        self.ending.max_callback_nanos.raise_to(nanos);
    }

    pub(super) fn count_failure(&self) {
        self.ending.failure_count.add(1);
    }

    pub(super) fn count_superseded(&self) {
        self.ending.superseded_count.add(1);
    }

    fn get_stats(&self) -> TaskStats {
        let get_time = |nanos: &Counter| Duration::from_nanos(nanos.get());
        TaskStats {
            name: self.name,
            run_count: self.runs.run_count.get(),
            retry_count: self.runs.retry_count.get(),
            failure_count: self.ending.failure_count.get(),
            last_error: self.last_error.load().as_deref().cloned(),
            write_count: self.runs.write_count.get(),
            committed_count: self.runs.committed_count.get(),
            max_batch_size: self.runs.max_batch_size.get(),
            superseded_count: self.ending.superseded_count.get(),
            total_run_time: get_time(&self.runs.total_nanos),
            max_run_time: self.run_time.get_max(),
            run_time: Histogram::get_percentiles([&self.run_time]),
            queue_wait: Histogram::get_percentiles([&self.queue_wait]),
            total_callback_time: get_time(&self.ending.total_callback_nanos),
            max_callback_time: get_time(&self.ending.max_callback_nanos),
        }
    }
}

pub(crate) struct NameTable(InternTable<Arc<NameCounters>>);

impl Default for NameTable {
    fn default() -> Self {
        Self(InternTable::new(MAX_NAME_COUNT))
    }
}

impl NameTable {
    pub(super) fn intern_name(&self, name: &'static str) -> &Arc<NameCounters> {
        let can_add = || !self.0.is_full() || name == OVERFLOW_NAME;
        let make_row =
            || can_add().then(|| Arc::new(NameCounters { name, ..NameCounters::default() }));
        match self.0.intern(FxBuildHasher.hash_one(name), |row| row.name == name, make_row) {
            Some(index) => self.0.get(index),
            None => self.get_overflow_row(),
        }
    }

    #[cold]
    pub(super) fn get_overflow_row(&self) -> &Arc<NameCounters> {
        self.intern_name(OVERFLOW_NAME)
    }

    /// The costliest name first.
    pub(crate) fn get_stats(&self) -> Vec<TaskStats> {
        let mut rows: Vec<_> = self.0.list_entries().iter().map(|row| row.get_stats()).collect();
        rows.sort_by_key(|row| Reverse(row.total_run_time + row.total_callback_time));
        rows
    }

    /// The queue wait and the run time of all names together.
    pub(crate) fn get_percentiles(&self) -> (Percentiles, Percentiles) {
        let rows = self.0.list_entries();
        (
            Histogram::get_percentiles(rows.iter().map(|row| &row.queue_wait)),
            Histogram::get_percentiles(rows.iter().map(|row| &row.run_time)),
        )
    }

    pub(crate) fn decay_histograms(&self) {
        for row in self.0.list_entries() {
            row.queue_wait.decay();
            row.run_time.decay();
        }
    }
}
