//! A snapshot of a pool's statistics.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::histogram::Percentiles;
#[cfg(doc)]
use crate::TaskError;

/// More buffered tasks than this make a pool busy.
const BUSY_BACKLOG: usize = 32;

/// A pool's statistics. It prints as one line.
///
/// They are read one by one without stopping the pool, so while tasks move they need not add up.
/// Tasks that a tick ends are counted when it returns.
///
/// ```
/// use tickpool::{Config, ThreadPool, task};
/// # use std::time::Duration;
///
/// let mut pool = ThreadPool::new(Config::default())?;
/// pool.add_task(task(|| ()))?;
/// pool.shutdown(&mut (), Duration::from_secs(30));
///
/// let stats = pool.stats();
/// assert_eq!((stats.accepted, stats.completed, stats.pending_tasks), (1, 1, 0));
/// println!("{stats}");
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Workers.
    pub all_threads: usize,
    /// Workers that are not running a task, including those that are starting.
    pub free_threads: usize,
    /// Workers that are running a task.
    pub busy_threads: usize,
    /// Workers that are starting, or building their resource.
    pub starting_threads: usize,
    /// Whether the last call of the resource factory failed.
    pub is_factory_failing: bool,
    /// Runnable tasks that wait for a worker or for the CPU limit.
    pub buffered_tasks: usize,
    /// Tasks that wait for a key, a delay or a group.
    pub held_tasks: usize,
    /// The buffered and held tasks, by cause.
    pub waiting: WaitingCounts,
    /// Tasks that the next tick would present.
    pub finished_tasks: usize,
    /// Tasks that have been accepted and have not ended.
    pub pending_tasks: usize,
    /// How long the oldest waiting task has waited, not counting delays. After that task has
    /// started, this can be stale for up to 0.1 s.
    #[serde(with = "crate::seconds")]
    pub oldest_waiting: Duration,
    /// How long the longest running `process` has run so far.
    #[serde(with = "crate::seconds")]
    pub longest_running: Duration,

    /// Tasks accepted since the pool was made, like all the totals.
    pub accepted: u64,
    /// Tasks returned to their caller because the pool was full or shut down.
    pub refused: u64,
    /// Tasks that ended with a result, unless they count as `rejected`.
    pub completed: u64,
    /// Tasks and writes with a retry policy whose last attempt returned an error.
    pub rejected: u64,
    /// Tasks that ended with [`TaskError::Panicked`].
    pub panicked: u64,
    /// Tasks that ended with [`TaskError::Cancelled`].
    pub cancelled: u64,
    /// Tasks that ended with [`TaskError::DeadlineExpired`].
    pub deadline_expired: u64,
    /// Tasks that ended with [`TaskError::ShutDown`], or unpresented in a dropped pool.
    pub shut_down: u64,
    /// Tasks that ended with [`TaskError::Superseded`].
    pub superseded: u64,
    /// Worker threads created.
    pub threads_started: u64,
    /// Worker threads that have ended.
    pub threads_retired: u64,
    /// Calls of the resource factory that returned an error or panicked.
    pub factory_failures: u64,

    /// The most workers there have been.
    pub peak_threads: usize,
    /// The most buffered tasks seen by a worker, by `stats`, or ten times a second under load.
    pub peak_buffered_tasks: usize,
    /// The most pending tasks seen by a tick, by `stats`, or ten times a second under load.
    pub peak_pending_tasks: usize,

    /// From when a task was added, or its delay was over, until it started. It includes waiting for
    /// a key. Samples count half as much after each 30 s of work.
    pub queue_wait: Percentiles,
    /// How long `process` took.
    pub run_time: Percentiles,
}

/// The tasks that cannot start yet, by cause. While every worker is busy, a new task counts as
/// waiting for a worker for up to 10 ms, whatever else it needs. The CPU limit is not checked until
/// a worker is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WaitingCounts {
    /// No worker is free.
    pub worker: usize,
    /// An earlier task holds one of their keys.
    pub key: usize,
    /// Their delay, their retry back-off or that of their `BatchWriter` has not ended.
    pub delay: usize,
    /// Their [`TaskGroup`](crate::TaskGroup) is at its limit.
    pub group: usize,
    /// They compute, and the CPU limit or the CPU quota allows no further such task.
    pub cpu_limit: usize,
}

/// The tasks that wait for one key, from
/// [`longest_key_queues`](crate::ThreadPool::longest_key_queues).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KeyQueue {
    /// The key.
    pub key: u64,
    /// How many tasks wait for it, not counting the one that holds it.
    pub waiting_count: usize,
    /// The name of the first of them.
    pub task_name: &'static str,
    /// How long that task has waited.
    #[serde(with = "crate::seconds")]
    pub oldest_waiting: Duration,
    /// Whether tasks of that name hold their keys until presented, so that the key advances by one
    /// task a tick.
    pub holds_keys_until_presented: bool,
}

impl Stats {
    /// Whether more than 32 tasks are buffered, in which case optional work is best postponed.
    pub fn is_busy(&self) -> bool {
        self.buffered_tasks > BUSY_BACKLOG
    }

    /// Tasks whose work was not done: the `rejected` ones, and those that ended with any
    /// [`TaskError`] except `Superseded`.
    pub fn failed(&self) -> u64 {
        self.rejected + self.panicked + self.cancelled + self.deadline_expired + self.shut_down
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "threads {}/{} busy | tasks {} buffered, {} held, {} finished | \
             {} completed, {} failed, {} refused | wait {} | run {}",
            self.busy_threads,
            self.all_threads,
            self.buffered_tasks,
            self.held_tasks,
            self.finished_tasks,
            self.completed,
            self.failed(),
            self.refused,
            self.queue_wait,
            self.run_time,
        )?;
        let WaitingCounts { worker, key, delay, group, cpu_limit } = self.waiting;
        if self.buffered_tasks + self.held_tasks > 0 {
            write!(
                f,
                " | waiting for worker {worker}, key {key}, delay {delay}, group {group}, \
                 CPU limit {cpu_limit}, oldest {:.1?}",
                self.oldest_waiting
            )?;
        }
        if self.busy_threads > 0 {
            write!(f, " | longest running {:.1?}", self.longest_running)?;
        }
        if self.starting_threads > 0 {
            write!(f, " | {} threads starting", self.starting_threads)?;
        }
        if self.is_factory_failing {
            write!(f, " | resource factory failing, {} times so far", self.factory_failures)?;
        }
        Ok(())
    }
}
