//! What a worker and the scheduler exchange.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use crate::cpu_limit::{Charge, Lease, RunUsage};
use crate::stats::WorkerRecord;
use crate::task::{AttemptFailure, KeyList, TaskBox};
use crate::threads::WakeHint;

/// The worker that asks for a task.
pub(crate) struct Claimant<'w, S: 'static, W: 'static> {
    pub(crate) record: &'w WorkerRecord,
    /// `None` if the CPU limit does not apply to the worker.
    pub(crate) lease: Option<&'w Lease>,
    pub(crate) run: &'w mut RunState<S, W>,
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

/// One worker's current or last run. It is updated in place, since moving it for each task would cost
/// as much as a small task does.
pub(crate) struct RunState<S: 'static, W: 'static> {
    // Written by the claim.
    pub(crate) hint: WakeHint,
    pub(super) charge: Charge,
    // Written by the worker.
    pub(crate) usage: RunUsage,
    pub(crate) failure: Option<AttemptFailure>,
    pub(crate) holds_keys_until_presented: bool,
    // What the worker returns when it next locks the scheduler, so that one lock serves two steps.
    /// A task that a tick presents.
    pub(crate) finished_task: Option<TaskBox<S, W>>,
    /// The keys of a task whose result has been delivered. Releasing them only then gives handles
    /// their results in key order.
    pub(super) delivered_keys: KeyList,
}

impl<S, W> Default for RunState<S, W> {
    fn default() -> Self {
        Self {
            hint: WakeHint::Long { has_backlog: false },
            charge: Charge::default(),
            usage: RunUsage::default(),
            failure: None,
            holds_keys_until_presented: false,
            finished_task: None,
            delivered_keys: KeyList::new(),
        }
    }
}

impl<S, W> RunState<S, W> {
    pub(crate) fn has_work_to_return(&self) -> bool {
        self.finished_task.is_some() || !self.delivered_keys.is_empty()
    }
}

/// Writes of one `BatchWriter` that run as one transaction. The batch holds all their keys.
pub(crate) struct Batch<S: 'static, W: 'static> {
    /// In key order. The first is the task that the worker claimed.
    pub(crate) writes: Vec<TaskBox<S, W>>,
    /// The lowest limit of any write in it.
    pub(super) max_size: usize,
    /// In the order in which they joined.
    pub(super) keys: Vec<u64>,
    pub(super) key_set: FxHashSet<u64>,
    /// The keys whose first waiting task may be able to join, by that task's sequence number.
    pub(super) successors: BinaryHeap<Reverse<(u64, u64)>>,
    /// How many of `writes` have had their keys entered in `successors`.
    pub(super) listed_count: usize,
}

impl<S, W> Batch<S, W> {
    pub(super) fn new(mut leader: TaskBox<S, W>) -> Self {
        // A probe is one write, since a batch could fail because of any other write in it.
        let is_probe = leader.as_write().is_some_and(|it| it.writer_gate().is_in_outage());
        let mut batch = Self {
            writes: Vec::new(),
            max_size: if is_probe { 1 } else { usize::MAX },
            keys: Vec::new(),
            key_set: FxHashSet::default(),
            successors: BinaryHeap::new(),
            listed_count: 0,
        };
        batch.add_write(leader);
        batch
    }

    pub(super) fn add_write(&mut self, mut write: TaskBox<S, W>) {
        let max_size = write.as_write().expect("a batch contains only writes").max_batch_size();
        self.max_size = self.max_size.min(max_size);
        for &key in write.keys() {
            if self.key_set.insert(key) {
                self.keys.push(key);
            }
        }
        self.writes.push(write);
    }

    pub(super) fn is_full(&self) -> bool {
        self.writes.len() >= self.max_size
    }
}
