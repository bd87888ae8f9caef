//! Statistics for each task name.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::histogram::{Histogram, Percentiles};
use crate::sync::{CachePadded, Counter};
use crate::task::TaskError;

/// Each name takes about 3 KiB, and is a label value in `metrics`.
const MAX_NAME_COUNT: usize = 256;
pub(crate) const OVERFLOW_NAME: &str = "(other)";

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
    /// Calls to `process` that have returned or panicked. Each attempt of a retry is one.
    pub run_count: u64,
    /// Attempts of a [`task_with_retry`](crate::task_with_retry) that failed and asked for another.
    pub retry_count: u64,
    /// Tasks that ended with a [`TaskError`] other than `Superseded`.
    pub failure_count: u64,
    /// Tasks that a later one replaced.
    pub superseded_count: u64,
    /// The time spent in `process`.
    #[serde(with = "crate::seconds")]
    pub total_run_time: Duration,
    /// The longest single `process`.
    #[serde(with = "crate::seconds")]
    pub max_run_time: Duration,
    /// How long `process` took. Samples count half as much after each 30 s of work.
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
        write!(f, " {}", self.name.escape_debug())
    }
}

/// An index into a [`NameTable`].
#[derive(Clone, Copy, Default)]
pub(crate) struct NameIndex(u16);

/// Only the holder of the scheduler's lock records runs, and only the tick records callbacks.
#[derive(Default)]
pub(crate) struct NameCounters {
    name: &'static str,
    run_count: Counter,
    retry_count: Counter,
    total_run_nanos: Counter,
    max_run_nanos: Counter,
    run_time: Histogram,
    queue_wait: Histogram,
    ending: CachePadded<EndingCounters>,
}

#[derive(Default)]
struct EndingCounters {
    failure_count: Counter,
    superseded_count: Counter,
    total_callback_nanos: Counter,
    max_callback_nanos: Counter,
}

impl NameCounters {
    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    #[inline]
    pub(crate) fn record_run(&self, wait_nanos: u64, run_nanos: u64, is_retried: bool) {
        self.queue_wait.record(wait_nanos);
        self.run_time.record(run_nanos);
        self.total_run_nanos.add_exclusive(run_nanos);
        self.max_run_nanos.raise_to(run_nanos);
        self.retry_count.add_exclusive(is_retried.into());
        self.run_count.add_exclusive(1);
    }

    #[inline]
    pub(crate) fn record_callback(&self, nanos: u64) {
        self.ending.total_callback_nanos.add_exclusive(nanos);
        self.ending.max_callback_nanos.raise_to(nanos);
    }

    pub(super) fn count_failure(&self, error: &TaskError) {
        match error {
            TaskError::Superseded => self.ending.superseded_count.add(1),
            _ => self.ending.failure_count.add(1),
        }
    }

    fn get_stats(&self) -> TaskStats {
        let get_time = |nanos: &Counter| Duration::from_nanos(nanos.get());
        TaskStats {
            name: self.name,
            run_count: self.run_count.get(),
            retry_count: self.retry_count.get(),
            failure_count: self.ending.failure_count.get(),
            superseded_count: self.ending.superseded_count.get(),
            total_run_time: get_time(&self.total_run_nanos),
            max_run_time: get_time(&self.max_run_nanos),
            run_time: Histogram::get_percentiles([&self.run_time]),
            queue_wait: Histogram::get_percentiles([&self.queue_wait]),
            total_callback_time: get_time(&self.ending.total_callback_nanos),
            max_callback_time: get_time(&self.ending.max_callback_nanos),
        }
    }
}

/// Append-only, and readable without a lock.
#[derive(Default)]
pub(crate) struct NameTable(boxcar::Vec<Box<NameCounters>>);

impl NameTable {
    #[inline]
    pub(crate) fn get(&self, index: NameIndex) -> &NameCounters {
        &self.0[usize::from(index.0)]
    }

    fn iter(&self) -> impl Iterator<Item = &NameCounters> {
        self.0.iter().map(|(_, counters)| &**counters)
    }

    /// Finds or adds `name`. Only the holder of the scheduler's lock calls it.
    pub(crate) fn intern_name(&self, name: &'static str) -> NameIndex {
        let index = self.iter().position(|counters| counters.name == name).unwrap_or_else(|| {
            let name = match self.0.count() {
                ..MAX_NAME_COUNT => name,
                MAX_NAME_COUNT => OVERFLOW_NAME,
                _ => return MAX_NAME_COUNT,
            };
            self.0.push(Box::new(NameCounters { name, ..NameCounters::default() }))
        });
        NameIndex(index as u16)
    }

    /// The costliest name first.
    pub(crate) fn get_stats(&self) -> Vec<TaskStats> {
        let mut rows: Vec<_> = self.iter().map(NameCounters::get_stats).collect();
        rows.sort_by_key(|row| Reverse(row.total_run_time + row.total_callback_time));
        rows
    }

    /// The queue wait and the run time of all names together.
    pub(crate) fn get_percentiles(&self) -> (Percentiles, Percentiles) {
        (
            Histogram::get_percentiles(self.iter().map(|counters| &counters.queue_wait)),
            Histogram::get_percentiles(self.iter().map(|counters| &counters.run_time)),
        )
    }

    /// Only the holder of the scheduler's lock calls it.
    pub(crate) fn decay_histograms(&self) {
        for counters in self.iter() {
            counters.queue_wait.decay();
            counters.run_time.decay();
        }
    }
}
