//! What a worker and the scheduler exchange.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::clock::Time;
use crate::cpu_limit::{Charge, Lease, RunUsage};
use crate::stats::WorkerRecord;
use crate::task::{AttemptFailure, KeyList, TaskBox};
use crate::threads::WakeHint;

/// The worker that asks for a task.
#[derive(Clone, Copy)]
pub(crate) struct Claimant<'w> {
    pub(crate) record: &'w WorkerRecord,
    /// `None` if the CPU limit does not apply to the worker.
    pub(crate) lease: Option<&'w Lease>,
}

/// Which tasks a claim considers, besides those that the scheduler has examined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intake {
    /// No other, and no command or timer. This bounds a deterministic pool's tick.
    Closed,
    /// Those below the buffered queue's tail as it was last read.
    Cached,
    /// All. Reading the tail takes its cache line from the producers.
    Fresh,
}

/// A task that a worker has claimed. It holds its keys and its group's permit.
pub(crate) struct Run<S: 'static, W: 'static> {
    pub(crate) task: TaskBox<S, W>,
    pub(crate) hint: WakeHint,
    pub(super) charge: Charge,
}

/// The end time, cost and failure of one call to `process`.
pub(crate) struct RunReport {
    pub(crate) ended_at: Time,
    pub(crate) usage: RunUsage,
    pub(crate) failure: Option<AttemptFailure>,
    pub(crate) holds_keys_until_presented: bool,
}

/// What a worker returns when it next locks the scheduler, so that one lock serves two steps.
pub(crate) enum FinishedWork<S: 'static, W: 'static> {
    /// A task that a tick presents.
    Run(Run<S, W>, RunReport),
    /// The keys of a task whose result has been delivered. Releasing them only then gives handles
    /// their results in key order.
    Keys(KeyList),
}

/// Writes of one `BatchWriter` that run as one transaction. The batch holds all their keys.
pub(crate) struct Batch<S: 'static, W: 'static> {
    /// In key order. The first is the task that the worker claimed.
    pub(crate) writes: Vec<TaskBox<S, W>>,
    pub(super) charge: Charge,
    /// The lowest limit of any write in it.
    pub(super) max_size: usize,
    /// In the order in which they joined.
    pub(super) keys: Vec<u64>,
    pub(super) key_set: FxHashSet<u64>,
    /// The keys whose first waiting task may be able to join.
    pub(super) unexamined_keys: VecDeque<u64>,
}

impl<S, W> Batch<S, W> {
    pub(super) fn new(mut leader: Run<S, W>) -> Self {
        // A probe is one write, since a batch could fail because of any other write in it.
        let is_probe = leader.task.as_write().is_some_and(|it| it.writer_gate().is_in_outage());
        let mut batch = Self {
            writes: Vec::new(),
            charge: leader.charge,
            max_size: if is_probe { 1 } else { usize::MAX },
            keys: Vec::new(),
            key_set: FxHashSet::default(),
            unexamined_keys: VecDeque::new(),
        };
        batch.add_write(leader.task);
        batch
    }

    pub(super) fn add_write(&mut self, mut write: TaskBox<S, W>) {
        let max_size = write.as_write().expect("a batch contains only writes").max_batch_size();
        self.max_size = self.max_size.min(max_size);
        for &key in write.keys() {
            if self.key_set.insert(key) {
                self.keys.push(key);
            }
            self.unexamined_keys.push_back(key);
        }
        self.writes.push(write);
    }

    pub(super) fn is_full(&self) -> bool {
        self.writes.len() >= self.max_size
    }
}
