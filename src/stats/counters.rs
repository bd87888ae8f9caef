//! The counters behind a pool's statistics.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use super::kinds::TaskKinds;
use super::time_gauge::TimeGauge;
use super::worker_record::WorkerRecord;
use crate::sync::{CachePadded, Counter, Relaxed};
use crate::task::TaskError;

/// What the scheduler publishes whenever it is unlocked.
#[derive(Default)]
pub(crate) struct SchedulerGauges {
    pub(crate) waiting_for_key: Counter,
    pub(crate) waiting_for_group: Counter,
    pub(crate) waiting_for_cpu: Counter,
    /// When the oldest waiting task became runnable, if that is known.
    pub(crate) oldest_runnable_at: TimeGauge,
    pub(crate) peak_buffered: Counter,
}

/// Runs that exceeded `slow_task` and ended before the monitor saw them.
#[derive(Clone, Copy, Default)]
pub(crate) struct SlowRuns {
    pub(crate) count: u64,
    pub(crate) slowest_name: &'static str,
    pub(crate) slowest_time: Duration,
}

#[derive(Default)]
pub(crate) struct PoolCounters {
    pub(crate) kinds: TaskKinds,
    pub(crate) scheduler: CachePadded<SchedulerGauges>,
    /// Tasks that wait for a delay. A producer counts its own, and the scheduler corrects the sum.
    pub(crate) delayed: CachePadded<Counter>,
    pub(crate) refused: CachePadded<Counter>,
    /// Results that a dropped pool discarded.
    pub(crate) unpresented: Counter,
    /// The highest figure reported so far.
    pub(crate) completed: Counter,
    pub(crate) rejected: Counter,
    pub(crate) panicked: Counter,
    pub(crate) cancelled: Counter,
    pub(crate) deadline_expired: Counter,
    pub(crate) shut_down: Counter,
    pub(crate) superseded: Counter,
    pub(crate) threads: Counter,
    pub(crate) threads_started: Counter,
    pub(crate) threads_retired: Counter,
    pub(crate) factory_failures: Counter,
    pub(crate) peak_threads: Counter,
    pub(crate) peak_buffered: Counter,
    pub(crate) peak_pending: Counter,
    is_factory_failing: AtomicBool,
    slow_runs: Mutex<Option<SlowRuns>>,
    /// By worker index. Padded, so that workers read it without a miss.
    records: CachePadded<boxcar::Vec<CachePadded<WorkerRecord>>>,
}

impl PoolCounters {
    pub(crate) fn count_failure(&self, error: &TaskError, kind_index: u16) {
        let row = self.kinds.get_counters(kind_index);
        let counter = match error {
            TaskError::Panicked { .. } => &self.panicked,
            TaskError::Cancelled => &self.cancelled,
            TaskError::DeadlineExpired => &self.deadline_expired,
            TaskError::ShutDown => &self.shut_down,
            TaskError::Superseded => {
                self.superseded.add(1);
                return row.count_superseded();
            }
            TaskError::WouldDeadlock => unreachable!("this error ends a wait, never a task"),
        };
        counter.add(1);
        row.count_failure();
    }

    #[cold]
    pub(crate) fn count_rejection(&self, kind_index: u16) {
        self.rejected.add(1);
        self.kinds.get_counters(kind_index).count_failure();
    }

    pub(crate) fn record_factory_call<T, E>(&self, result: &Result<T, E>) {
        self.factory_failures.add(result.is_err().into());
        self.is_factory_failing.store(result.is_err(), Relaxed);
    }

    pub(crate) fn is_factory_failing(&self) -> bool {
        self.is_factory_failing.load(Relaxed)
    }

    #[cold]
    pub(crate) fn record_slow_run(&self, name: &'static str, run_time: Duration) {
        let mut slow_runs = self.slow_runs.lock();
        let summary = slow_runs.get_or_insert_default();
        summary.count += 1;
        if run_time > summary.slowest_time {
            summary.slowest_name = name;
            summary.slowest_time = run_time;
        }
    }

    pub(crate) fn take_slow_runs(&self) -> Option<SlowRuns> {
        self.slow_runs.lock().take()
    }

    /// Reports the results that a dropped pool has discarded since the last call.
    pub(crate) fn log_unpresented(&self, pool_name: &str) {
        let count = self.unpresented.take();
        if count > 0 {
            crate::unwind::suppress_panic(|| {
                log::warn!(target: "tickpool", "pool {pool_name:?} was dropped, and {count} results went unpresented");
            });
        }
    }

    pub(crate) fn get_record(&self, worker_index: usize) -> &WorkerRecord {
        while self.records.count() <= worker_index {
            self.records.push(CachePadded::default());
        }
        &self.records[worker_index]
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &WorkerRecord> {
        self.records.iter().map(|(_, record)| &**record)
    }
}
