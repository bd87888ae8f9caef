//! The counters behind a pool's statistics. No protocol depends on them.

use super::activity::Activity;
use super::by_name::{NameIndex, NameTable};
use super::time_gauge::TimeGauge;
use crate::sync::{CachePadded, Counter};
use crate::task::TaskError;

/// What the scheduler publishes whenever it is unlocked.
#[derive(Default)]
pub(crate) struct SchedulerGauges {
    pub(crate) running: Counter,
    pub(crate) waiting_for_key: Counter,
    pub(crate) waiting_for_group: Counter,
    pub(crate) waiting_for_cpu: Counter,
    /// When the oldest waiting task became runnable, if that is known.
    pub(crate) oldest_runnable_at: TimeGauge,
    pub(crate) peak_buffered: Counter,
}

#[derive(Default)]
pub(crate) struct PoolCounters {
    pub(crate) names: NameTable,
    pub(crate) scheduler: CachePadded<SchedulerGauges>,
    /// Tasks that wait for a delay. A producer counts its own, and the scheduler corrects the sum.
    pub(crate) delayed: CachePadded<Counter>,
    pub(crate) refused: CachePadded<Counter>,
    /// Results that a dropped pool discarded.
    pub(crate) unpresented: Counter,
    /// The highest figure reported so far.
    pub(crate) completed: Counter,
    pub(crate) panicked: Counter,
    pub(crate) cancelled: Counter,
    pub(crate) deadline_expired: Counter,
    pub(crate) shut_down: Counter,
    pub(crate) superseded: Counter,
    pub(crate) threads: Counter,
    pub(crate) threads_started: Counter,
    pub(crate) threads_retired: Counter,
    pub(crate) peak_threads: Counter,
    pub(crate) peak_buffered: Counter,
    pub(crate) peak_pending: Counter,
    /// By worker index.
    activities: boxcar::Vec<CachePadded<Activity>>,
}

impl PoolCounters {
    pub(crate) fn count_failure(&self, error: &TaskError, name_index: NameIndex) {
        let counter = match error {
            TaskError::Panicked { .. } => &self.panicked,
            TaskError::Cancelled => &self.cancelled,
            TaskError::DeadlineExpired => &self.deadline_expired,
            TaskError::ShutDown => &self.shut_down,
            TaskError::Superseded => &self.superseded,
            TaskError::WouldDeadlock => unreachable!("this error ends a wait, never a task"),
        };
        counter.add(1);
        self.names.get(name_index).count_failure(error);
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

    pub(crate) fn get_activity(&self, worker_index: usize) -> &Activity {
        while self.activities.count() <= worker_index {
            self.activities.push(CachePadded::default());
        }
        &self.activities[worker_index]
    }

    /// With each one's worker index.
    pub(crate) fn activities(&self) -> impl Iterator<Item = (usize, &Activity)> {
        self.activities.iter().map(|(index, activity)| (index, &**activity))
    }
}
