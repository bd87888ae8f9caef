//! A write of a `BatchWriter`, as the scheduler and the workers see it.

use std::any::Any;

use super::worker::{AttemptFailure, Worker};
use super::writer_gate::WriterGate;

/// Users cannot name it. Only `run_batch` runs their code, and it is never called under a
/// scheduler's lock.
pub trait BatchedWrite<W>: Any {
    fn writer_gate(&self) -> &WriterGate;

    /// The largest batch that the write may be in. It halves whenever one fails.
    fn max_batch_size(&self) -> usize;

    /// Whether `previous` belongs to the same writer, and is the same variant of its enum.
    fn can_replace(&self, previous: &dyn BatchedWrite<W>) -> bool;

    /// Takes over what the failures of the write that it replaces have shown. A snapshot that keeps
    /// failing would otherwise look like a new failure each time that it is replaced.
    fn inherit_failures(&mut self, previous: &dyn BatchedWrite<W>);

    /// Whether its last attempt was a batch of several writes.
    fn was_split(&self) -> bool;

    /// Stores this write and `others`, which belong to the same writer, in one transaction. With more
    /// than one write, a failure is always `RetryAfter`.
    fn run_batch(
        &mut self,
        others: &mut [&mut dyn BatchedWrite<W>],
        worker: &mut Worker<W>,
    ) -> Option<AttemptFailure>;

    /// Passes the data of a write that a shutdown has failed to `take_unwritten`, which sorts by
    /// `sequence_number`.
    fn keep_unwritten(&mut self, sequence_number: u64, keys: &[u64]);
}
