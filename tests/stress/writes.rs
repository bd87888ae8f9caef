//! Batched writes to a database that has outages and invalid rows.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use tickpool::{BatchWriter, RetryPolicy, Submitter, TaskError, TaskHandle};

use crate::ledger::{Ledger, Tag, WorkerGuard};
use crate::support::{Counter, TIMEOUT, millis, panic_quietly};

const POLICY: RetryPolicy = RetryPolicy::exponential(Duration::from_micros(20), millis(1));
/// How many consecutive attempts an outage fails.
const OUTAGE_LENGTH: usize = 6;

pub type Writer = BatchWriter<Tag, DatabaseError>;
pub type Commit = TaskHandle<Result<(), DatabaseError>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatabaseError {
    Outage,
    InvalidRow,
    /// The transaction panics instead of returning this.
    Panic,
}

/// The error of every transaction that contains write `number`.
pub fn find_fault(number: usize) -> Option<DatabaseError> {
    match number % 401 {
        7 | 8 => Some(DatabaseError::InvalidRow),
        200 => Some(DatabaseError::Panic),
        _ => None,
    }
}

pub fn make_writer(pool: &Submitter<(), WorkerGuard>, random: &mut Rng) -> Writer {
    let attempt_count = Counter::default();
    let outage_interval = random.usize(50..1000);
    pool.batch_writer(POLICY, random.usize(1..100), move |worker, tags: &[Tag]| {
        let is_down = attempt_count.increment() % outage_interval < OUTAGE_LENGTH;
        let error = if is_down {
            Some(DatabaseError::Outage)
        } else {
            tags.iter().find_map(|tag| find_fault(tag.number))
        };
        Tag::record_batch(tags, || error.map_or(Ok(()), Err)).inspect_err(|error| match error {
            DatabaseError::Outage => worker.rebuild_resource(),
            DatabaseError::InvalidRow => worker.stop_retrying(),
            DatabaseError::Panic => panic_quietly("in a transaction"),
        })
    })
}

/// Waits for the result of write `number`, and enters it in `ledger`.
pub fn record_commit(ledger: &Ledger, number: usize, mut commit: Commit) {
    let entry = ledger.get_entry(number);
    let result = commit.wait_timeout(TIMEOUT).expect("the write had no result within TIMEOUT");
    let is_possible = match &result {
        Ok(result) => result.err() == find_fault(number),
        Err(TaskError::Panicked { .. }) => find_fault(number) == Some(DatabaseError::Panic),
        Err(TaskError::ShutDown) => true,
        Err(_) => entry.may_be_cancelled.load(SeqCst),
    };
    assert!(is_possible, "write {number} ended with {result:?}");
    let is_stored = matches!(result, Ok(Ok(())) | Err(TaskError::ShutDown));
    entry.expected_runs.set(is_stored.into()).unwrap();
    entry.outcomes.fetch_add(1, SeqCst);
}

/// The ledger checks that this continues the order of each key.
pub fn replay_unwritten(writer: &Writer) {
    for tag in writer.take_unwritten() {
        tag.record_run(|| ());
    }
}
