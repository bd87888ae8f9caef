//! What each worker is doing.

use std::fmt;

use parking_lot::Mutex;
use serde::Serialize;

use super::kinds::TaskKinds;
use super::time_gauge::TimeGauge;
use crate::clock::Time;
use crate::lifecycle::RunningTask;
use crate::sync::Counter;
use crate::task::KeyList;

/// One worker, from [`ThreadPool::threads`](crate::ThreadPool::threads).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ThreadInfo {
    /// The thread's name.
    pub name: String,
    /// What it is doing.
    pub state: ThreadState,
    /// How many times it has run a task's `process`.
    pub tasks_done: u64,
    /// The task that it is running.
    pub current_task: Option<RunningTask>,
}

/// What a worker is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum ThreadState {
    /// Starting up, or building its resource.
    Starting,
    /// Parked, or searching for a task.
    Free,
    /// Running a task.
    Busy,
}

impl fmt::Display for ThreadInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}, {} tasks done", self.name, self.state, self.tasks_done)?;
        match &self.current_task {
            Some(task) => write!(f, ", running {:?} for {:.1?}", task.name, task.running_for),
            None => Ok(()),
        }
    }
}

/// The one record of what the worker with some index is doing. Only that worker writes its run, and
/// counts carry over to the next worker with the index.
#[derive(Default)]
pub(crate) struct WorkerRecord {
    /// When the current run started, or `None` between runs.
    started_at: TimeGauge,
    kind_index: Counter,
    /// The tasks in the current run, which are several for a batch of writes.
    task_count: Counter,
    /// The current run's keys, if `has_keys` is 1. Other runs then need no lock.
    keys: Mutex<KeyList>,
    has_keys: Counter,
    run_count: Counter,
    /// The `started_at` of the last run that a warning has named as slow.
    reported_start: TimeGauge,
    /// When the worker began to start or to build its resource, until it has.
    starting_since: TimeGauge,
    /// The thread's name, and `run_count` when it started. `None` while no worker has this index.
    thread: Mutex<Option<(String, u64)>>,
}

impl WorkerRecord {
    pub(crate) fn attach_thread(&self, name: String) {
        self.begin_start();
        *self.thread.lock() = Some((name, self.run_count()));
    }

    pub(crate) fn detach_thread(&self) {
        self.end_start();
        *self.thread.lock() = None;
    }

    pub(crate) fn begin_start(&self) {
        self.starting_since.set(Some(Time::now()));
    }

    pub(crate) fn end_start(&self) {
        self.starting_since.set(None);
    }

    pub(crate) fn starting_since(&self) -> Option<Time> {
        self.starting_since.get()
    }

    #[inline]
    pub(crate) fn started_at(&self) -> Option<Time> {
        self.started_at.get()
    }

    pub(crate) fn run_count(&self) -> u64 {
        self.run_count.get()
    }

    /// How many tasks the worker is running.
    pub(crate) fn task_count(&self) -> u64 {
        self.task_count.get()
    }

    #[inline(always)]
    pub(crate) fn begin_run(&self, kind_index: u16, keys: &[u64], now: Time) {
        if !keys.is_empty() {
            let mut own_keys = self.keys.lock();
            own_keys.clear();
            own_keys.extend(keys.iter().copied());
        }
        self.has_keys.set(u64::from(!keys.is_empty()));
        self.kind_index.set(kind_index.into());
        self.task_count.set(1);
        self.started_at.set(Some(now));
    }

    /// Adds writes, and the keys that they bring, to the current run.
    pub(crate) fn extend_run(&self, task_count: usize, keys: &[u64]) {
        let mut own_keys = self.keys.lock();
        if self.has_keys.get() == 0 {
            own_keys.clear();
        }
        own_keys.extend(keys.iter().copied());
        self.has_keys.set(1);
        self.task_count.add_exclusive(task_count as u64);
    }

    #[inline(always)]
    pub(crate) fn end_run(&self) {
        self.started_at.set(None);
        self.task_count.set(0);
        self.run_count.add_exclusive(1);
    }

    /// Whether a warning has named the current run as slow.
    pub(crate) fn is_reported(&self) -> bool {
        self.reported_start.get() == self.started_at.get()
    }

    pub(crate) fn mark_reported(&self, started_at: Time) {
        self.reported_start.set(Some(started_at));
    }

    pub(crate) fn get_running_task(&self, kinds: &TaskKinds, now: Time) -> Option<RunningTask> {
        let running_for = now.since(self.started_at()?);
        let mut keys = if self.has_keys.get() > 0 { self.keys.lock().to_vec() } else { Vec::new() };
        keys.sort_unstable();
        let name = kinds.get_kind(self.kind_index.get() as u16).name();
        Some(RunningTask { name, keys, running_for })
    }

    /// `None` while no thread has the record.
    pub(crate) fn get_info(&self, kinds: &TaskKinds, now: Time) -> Option<ThreadInfo> {
        let (name, initial_run_count) = self.thread.lock().clone()?;
        let current_task = self.get_running_task(kinds, now);
        let state = match (&current_task, self.starting_since()) {
            (Some(_), _) => ThreadState::Busy,
            (None, None) => ThreadState::Free,
            (None, Some(_)) => ThreadState::Starting,
        };
        let tasks_done = self.run_count() - initial_run_count;
        Some(ThreadInfo { name, state, tasks_done, current_task })
    }
}
