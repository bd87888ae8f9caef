//! What a shutdown leaves behind.

use std::time::Duration;

use serde::Serialize;

/// A task that is on a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunningTask {
    /// Its [`Task::name`](crate::Task::name).
    pub name: &'static str,
    /// Its keys, sorted. For a batch of writes, those of all its writes.
    pub keys: Vec<u64>,
    /// How long it has run.
    #[serde(with = "crate::seconds")]
    pub running_for: Duration,
}

/// What a shutdown could not finish. It has been logged already.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// How many tasks failed with [`ShutDown`](crate::TaskError::ShutDown).
    pub shut_down: usize,
    /// The tasks that were running at the deadline, with their keys. They go on; a later tick
    /// presents their results, or these are dropped with the pool.
    pub still_running: Vec<RunningTask>,
    /// The workers that ran no task and had not exited in time, as when a resource's `Drop` blocks.
    pub stuck_workers: Vec<String>,
    /// How many async functions were dropped while they waited for anything but an `interval`.
    pub unfinished_functions: usize,
}

impl ShutdownReport {
    /// Whether every task has run to its end, every function has ended or was waiting for an
    /// `interval`, and every worker has exited. It is false if a write came back with `ShutDown`.
    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}
