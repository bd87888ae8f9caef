//! A mock database whose writes are numbers, and helpers to drive a writer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tickpool::{BatchWriter, RetryPolicy, TaskError, TaskHandle, TaskStats, Worker, task};

use crate::support::*;

pub const MAX_BACK_OFF: Duration = Duration::from_secs(1);
pub const POLICY: RetryPolicy = RetryPolicy::exponential(millis(10), MAX_BACK_OFF);

pub type Writer = BatchWriter<u32, DatabaseError>;
pub type Commit = TaskHandle<Result<(), DatabaseError>>;
pub type CommitResult = Result<Result<(), DatabaseError>, TaskError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseError {
    ConnectionRefused,
    InvalidRow(u32),
    LockedRow(u32),
}

/// What happens to a transaction that contains a certain write.
#[derive(Clone, Copy)]
pub enum Fault {
    /// An error after `stop_retrying`.
    Invalid,
    /// An error that is retried.
    Locked,
    Panic,
}

#[derive(Default)]
struct State {
    attempts: Vec<Vec<u32>>,
    rows: Vec<u32>,
    is_down: bool,
    faults: HashMap<u32, Fault>,
    latches: HashMap<u32, Latch>,
}

#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<State>>);

impl Database {
    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn make_writer(&self, pool: &Pool, max_batch_size: usize) -> Writer {
        self.make_writer_with_policy(pool, POLICY, max_batch_size)
    }

    pub fn make_writer_with_policy(
        &self,
        pool: &Pool,
        policy: RetryPolicy,
        max_batch_size: usize,
    ) -> Writer {
        let database = self.clone();
        pool.batch_writer(policy, max_batch_size, move |worker, writes| {
            database.store_batch(worker, writes)
        })
    }

    pub fn store_batch<W>(
        &self,
        worker: &mut Worker<W>,
        writes: &[u32],
    ) -> Result<(), DatabaseError> {
        self.lock_state().attempts.push(writes.to_vec());
        for write in writes {
            let latch = self.lock_state().latches.get(write).cloned();
            if let Some(latch) = latch {
                latch.wait();
            }
        }
        let mut state = self.lock_state();
        if state.is_down {
            return Err(DatabaseError::ConnectionRefused);
        }
        match writes.iter().find_map(|write| Some((*write, *state.faults.get(write)?))) {
            None => {
                state.rows.extend(writes);
                Ok(())
            }
            Some((write, Fault::Invalid)) => {
                worker.stop_retrying();
                Err(DatabaseError::InvalidRow(write))
            }
            Some((write, Fault::Locked)) => Err(DatabaseError::LockedRow(write)),
            Some((_, Fault::Panic)) => {
                drop(state);
                panic_quietly("in the transaction")
            }
        }
    }

    pub fn set_down(&self, is_down: bool) {
        self.lock_state().is_down = is_down;
    }

    pub fn set_fault(&self, write: u32, fault: Fault) {
        self.lock_state().faults.insert(write, fault);
    }

    pub fn clear_faults(&self) {
        self.lock_state().faults.clear();
    }

    /// A transaction that contains `write` blocks until the returned latch opens.
    pub fn block_write(&self, write: u32) -> Latch {
        self.lock_state().latches.entry(write).or_default().clone()
    }

    /// The committed writes, in commit order.
    pub fn get_rows(&self) -> Vec<u32> {
        self.lock_state().rows.clone()
    }

    pub fn get_sorted_rows(&self) -> Vec<u32> {
        let mut rows = self.get_rows();
        rows.sort_unstable();
        rows
    }

    /// The batches that have been attempted since the last call.
    pub fn take_attempts(&self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.lock_state().attempts)
    }

    /// Spawns an ordinary task that returns the committed writes.
    pub fn spawn_read(&self, pool: &Pool, options: TaskOptions) -> TaskHandle<Vec<u32>> {
        let database = self.clone();
        pool.spawn_with(task(move || database.get_rows()), options).unwrap()
    }
}

/// A deterministic pool with one writer.
pub fn make_fixture(max_batch_size: usize) -> (Pool, Database, Writer) {
    let pool = make_deterministic_pool();
    let database = Database::default();
    let writer = database.make_writer(&pool, max_batch_size);
    (pool, database, writer)
}

/// Adds each of `writes` with the key that `get_key` returns for it.
pub fn add_writes(
    writer: &Writer,
    writes: impl IntoIterator<Item = u32>,
    get_key: impl Fn(u32) -> u32,
) {
    for write in writes {
        writer.add_write(write, with_key(get_key(write).into())).unwrap();
    }
}

/// As `add_writes`, with handles.
pub fn spawn_writes(
    writer: &Writer,
    writes: impl IntoIterator<Item = u32>,
    get_key: impl Fn(u32) -> u32,
) -> Vec<Commit> {
    let spawn_write = |write| writer.spawn_write(write, with_key(get_key(write).into())).unwrap();
    writes.into_iter().map(spawn_write).collect()
}

/// Runs a deterministic pool's tasks until none can start. Its clock does not advance.
#[track_caller]
pub fn run_until_idle<W>(pool: &mut tickpool::ThreadPool<Outcomes, W>) {
    let is_idle = (0..10_000).any(|_| pool.run_tasks() == 0);
    assert!(is_idle, "tasks keep running although the clock does not advance");
}

/// Advances a deterministic pool's clock past one back-off, and runs its tasks.
#[track_caller]
pub fn run_after_back_off(pool: &mut Pool) {
    pool.advance(MAX_BACK_OFF);
    run_until_idle(pool);
}

#[track_caller]
pub fn wait_for_result<T>(mut handle: TaskHandle<T>) -> Result<T, TaskError> {
    handle.wait_timeout(TIMEOUT).expect("the handle had no result within TIMEOUT")
}

/// The statistics of a pool that has run tasks of one name only.
#[track_caller]
pub fn get_writer_stats(pool: &Pool) -> TaskStats {
    let [stats] = pool.stats_by_name().try_into().expect("the pool has one task name");
    stats
}

/// Asserts that the writes of each key, which `get_key` returns, are in increasing order.
#[track_caller]
pub fn assert_key_order(writes: &[u32], get_key: impl Fn(u32) -> u32) {
    let mut last_writes = HashMap::new();
    for &write in writes {
        let previous = last_writes.insert(get_key(write), write);
        assert!(previous < Some(write), "write {write} follows {previous:?} in {writes:?}");
    }
}
