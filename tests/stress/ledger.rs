//! Records what happens to every task of one pool.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use tickpool::TaskGroup;

pub const KEYS_PER_PRODUCER: usize = 32;
pub const GROUP_LIMIT: usize = 2;

#[derive(Default)]
pub struct Entry {
    pub accepted: AtomicBool,
    /// It has a token or a deadline, may be replaced, or is an invalid write.
    pub may_be_cancelled: AtomicBool,
    pub runs: AtomicU8,
    pub outcomes: AtomicU8,
    /// For a batched write: how often its handle says that it was committed or is to be replayed.
    pub expected_runs: OnceLock<u8>,
    drops: AtomicU8,
}

/// Only one producer uses a key, so its tasks' numbers increase.
#[derive(Default)]
struct Key {
    is_running: AtomicBool,
    last_run: AtomicUsize,
    last_presented: AtomicUsize,
}

/// How the pool was stopped.
#[derive(Clone, Copy)]
pub enum Termination {
    ShutDown,
    Dropped,
}

pub struct Ledger {
    entries: Vec<Entry>,
    issued: AtomicUsize,
    keys: Vec<Key>,
    workers: AtomicUsize,
    pub group: TaskGroup,
    running_in_group: AtomicUsize,
    /// The highest `max_create` so far.
    pub worker_limit: AtomicUsize,
    /// Counted, since the pool would catch a panic.
    violations: AtomicUsize,
}

impl Ledger {
    pub fn new(tasks: usize, producers: usize) -> Arc<Self> {
        Arc::new(Self {
            entries: (0..tasks).map(|_| Entry::default()).collect(),
            issued: AtomicUsize::new(0),
            keys: (0..producers * KEYS_PER_PRODUCER).map(|_| Key::default()).collect(),
            workers: AtomicUsize::new(0),
            group: TaskGroup::with_max_running(GROUP_LIMIT),
            running_in_group: AtomicUsize::new(0),
            worker_limit: AtomicUsize::new(0),
            violations: AtomicUsize::new(0),
        })
    }

    /// `None` once the pool has been offered all its tasks.
    pub fn issue_tag(self: &Arc<Self>, keys: [Option<u16>; 2], is_in_group: bool) -> Option<Tag> {
        let number = self.issued.fetch_add(1, SeqCst);
        (number < self.entries.len()).then(|| Tag {
            ledger: self.clone(),
            number,
            keys,
            is_in_group,
        })
    }

    pub fn get_entry(&self, number: usize) -> &Entry {
        &self.entries[number]
    }

    fn check_rule(&self, holds: bool, rule: &str) {
        if !holds {
            println!("violated: {rule}");
            self.violations.fetch_add(1, SeqCst);
        }
    }

    /// A worker's resource.
    pub fn register_worker(self: &Arc<Self>) -> WorkerGuard {
        let others = self.workers.fetch_add(1, SeqCst);
        self.check_rule(others < self.worker_limit.load(SeqCst), "at most max_create workers");
        WorkerGuard(self.clone())
    }

    /// Returns how many tasks were accepted.
    pub fn verify_counts(&self, termination: Termination, seed: u64) -> u64 {
        assert_eq!(
            (self.violations.load(SeqCst), self.workers.load(SeqCst), self.group.pending_count()),
            (0, 0, 0),
            "seed {seed}"
        );
        let issued = self.entries.iter().take(self.issued.load(SeqCst));
        let accepted = issued.enumerate().filter(|(number, entry)| {
            let [runs, outcomes, drops] =
                [&entry.runs, &entry.outcomes, &entry.drops].map(|value| value.load(SeqCst));
            let is_accepted = entry.accepted.load(SeqCst);
            let is_valid = match termination {
                _ if !is_accepted => runs == 0 && outcomes == 0,
                Termination::ShutDown => outcomes == 1,
                Termination::Dropped => {
                    outcomes <= 1 && (runs > 0 || entry.may_be_cancelled.load(SeqCst))
                }
            };
            let matches_handle = entry.expected_runs.get().is_none_or(|&expected| runs == expected);
            assert!(
                is_valid && matches_handle && drops == 1,
                "seed {seed}, task {number}: {runs} runs, {outcomes} outcomes, {drops} drops"
            );
            is_accepted
        });
        accepted.count() as u64
    }
}

pub struct WorkerGuard(Arc<Ledger>);

impl Drop for WorkerGuard {
    fn drop(&mut self) {
        self.0.workers.fetch_sub(1, SeqCst);
    }
}

/// The value that a task carries.
pub struct Tag {
    pub ledger: Arc<Ledger>,
    pub number: usize,
    /// Two different keys, one or none.
    keys: [Option<u16>; 2],
    is_in_group: bool,
}

impl Tag {
    fn get_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().flatten().map(|&key| &self.ledger.keys[usize::from(key)])
    }

    pub fn record_run(&self, work: impl FnOnce()) {
        let ledger = &self.ledger;
        let group_share = usize::from(self.is_in_group);
        for key in self.get_keys() {
            ledger.check_rule(!key.is_running.swap(true, SeqCst), "one task of a key at a time");
            ledger.check_rule(
                key.last_run.swap(self.number, SeqCst) <= self.number,
                "run in key order",
            );
        }
        let running_count = ledger.running_in_group.fetch_add(group_share, SeqCst) + group_share;
        ledger.check_rule(running_count <= GROUP_LIMIT, "at most max_running tasks of a group");
        ledger.get_entry(self.number).runs.fetch_add(1, SeqCst);
        work();
        ledger.running_in_group.fetch_sub(group_share, SeqCst);
        self.get_keys().for_each(|key| key.is_running.store(false, SeqCst));
    }

    /// One transaction, which holds the keys and group permits of all `tags`. Only a commit counts as
    /// a run of them.
    pub fn record_batch<E>(tags: &[Self], commit: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let ledger = &tags[0].ledger;
        let key_indices: BTreeSet<u16> = tags.iter().flat_map(|tag| tag.keys).flatten().collect();
        let keys = key_indices.iter().map(|&index| &ledger.keys[usize::from(index)]);
        for key in keys.clone() {
            ledger.check_rule(!key.is_running.swap(true, SeqCst), "one batch of a key at a time");
        }
        let group_share = tags.iter().filter(|tag| tag.is_in_group).count();
        let running_count = ledger.running_in_group.fetch_add(group_share, SeqCst) + group_share;
        ledger.check_rule(running_count <= GROUP_LIMIT, "at most max_running writes of a group");
        let result = commit();
        if result.is_ok() {
            for tag in tags {
                for key in tag.get_keys() {
                    let is_in_order = key.last_run.swap(tag.number, SeqCst) <= tag.number;
                    ledger.check_rule(is_in_order, "committed in key order");
                }
                ledger.get_entry(tag.number).runs.fetch_add(1, SeqCst);
            }
        }
        ledger.running_in_group.fetch_sub(group_share, SeqCst);
        keys.for_each(|key| key.is_running.store(false, SeqCst));
        result
    }

    pub fn record_presentation(&self, holds_keys: bool) {
        for key in self.get_keys() {
            let is_in_order = key.last_presented.swap(self.number, SeqCst) <= self.number;
            let is_overtaken = holds_keys && key.last_run.load(SeqCst) != self.number;
            self.ledger.check_rule(is_in_order && !is_overtaken, "presented in key order");
        }
    }

    pub fn record_outcome(&self) {
        self.ledger.get_entry(self.number).outcomes.fetch_add(1, SeqCst);
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        self.ledger.get_entry(self.number).drops.fetch_add(1, SeqCst);
    }
}
