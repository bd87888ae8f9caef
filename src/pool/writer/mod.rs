//! `BatchWriter`: writes that are ordered like tasks, and stored many to a transaction.
//!
//! Each write is a task (`write`), so keys, options and shutdown need nothing new. The scheduler
//! forms the batches, in `scheduler/state/batches.rs`.

mod replay;
mod unwritten;
mod write;

use std::fmt::{self, Debug};
use std::sync::{Arc, OnceLock};

pub use replay::ReplayError;
use unwritten::UnwrittenWrites;
use write::{QueuedWrite, Writer};

use super::submitter::Submitter;
use crate::error::AddTaskError;
use crate::sync::{Counter, WeightedArc};
use crate::task::{
    ResultSender, RetryPolicy, TaskFlags, TaskHandle, TaskOptions, Worker, WriterGate,
};

/// Stores writes of type `D` in batches, in key order, from any thread. Clones are the same writer.
/// [`ThreadPool::batch_writer`](crate::ThreadPool::batch_writer) makes one.
///
/// A free worker takes the writes that can start, together with those that they unblock, and passes
/// them to the writer's closure in key order. Several batches run at once on disjoint keys. A lone
/// write starts at once, and batches form because commits take time. Against every other task of its
/// keys, a write is ordered as if it ran alone. Writes end on the worker, so they need no tick.
///
/// - **An invalid write.** After [`Worker::stop_retrying`] or a panic, the batch is split until that
///   write stands alone. Only it fails, and it is logged.
/// - **Any other error** splits the batch too. A write that fails alone is retried by the writer's
///   policy, and delays only its own keys. Only its attempts alone count against `max_attempts`.
/// - **An outage.** Once three different batches have failed with no success in between, the writer
///   attempts one write after each back-off, until one succeeds.
///
/// An attempt that reports an error may have been committed, so make each write idempotent.
///
/// ```
/// use std::time::Duration;
/// use tickpool::{Config, RetryPolicy, TaskOptions, ThreadPool};
///
/// let mut db = ThreadPool::new(Config::default())?;
/// let policy = RetryPolicy::exponential(Duration::from_millis(10), Duration::from_secs(2));
/// let writer = db.batch_writer(policy, 100, |_worker, rows: &[String]| {
///     println!("BEGIN; {} COMMIT;", rows.concat());
///     std::io::Result::Ok(())
/// });
/// let player = TaskOptions::new().key(7);
/// writer.add_write("gold += 10;".to_owned(), player.clone())?;
/// writer.spawn_write("gold -= 4;".to_owned(), player)?.wait()??;
///
/// db.shutdown(&mut (), Duration::from_secs(30));
/// assert!(writer.take_unwritten().is_empty());
/// # anyhow::Ok(())
/// ```
pub struct BatchWriter<D, E>(Arc<dyn WriteSink<D, E>>);

/// Hides the pool's `S` and `W`.
trait WriteSink<D, E>: Send + Sync {
    fn add_write(&self, write: D, options: TaskOptions) -> Result<(), AddTaskError<D>>;

    fn spawn_write(&self, write: D, options: TaskOptions) -> Result<Commit<E>, AddTaskError<D>>;

    fn take_unwritten(&self) -> Vec<D>;

    fn get_exhausted_count(&self) -> u64;

    fn set_name(&self, name: &'static str);

    fn get_name(&self) -> &'static str;
}

type Commit<E> = TaskHandle<Result<(), E>>;

struct PoolSink<S: 'static, W: 'static, D, E> {
    submitter: Submitter<S, W>,
    /// Weighted, so that adding a write does not contend with the workers that drop earlier ones.
    writer: WeightedArc<Writer<W, D, E>>,
}

impl<D: Send + 'static, E: Debug + Send + 'static> BatchWriter<D, E> {
    pub(super) fn new<S, W, F>(
        submitter: Submitter<S, W>,
        policy: RetryPolicy,
        max_batch_size: usize,
        store: F,
    ) -> Self
    where
        F: Fn(&mut Worker<W>, &[D]) -> Result<(), E> + Send + Sync + 'static,
    {
        assert!(max_batch_size > 0, "a BatchWriter's max_batch_size must be at least 1, found 0");
        let writer = WeightedArc::new(Writer {
            store: Box::new(store),
            policy,
            max_batch_size,
            gate: WriterGate::new(policy),
            default_name: std::any::type_name::<F>(),
            name: OnceLock::new(),
            unwritten: UnwrittenWrites::default(),
            exhausted_count: Counter::default(),
        });
        Self(Arc::new(PoolSink { submitter, writer }))
    }
}

impl<D, E> BatchWriter<D, E> {
    /// Sets the writer's name in logs and statistics. By default it is named after the function that
    /// its closure is written in. Only the first call has an effect.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        self.0.set_name(name);
        self
    }

    /// Queues `write`, or returns it if the pool is full or shut down. It never blocks.
    ///
    /// Every option applies. [`replace_pending`](TaskOptions::replace_pending) replaces only a write
    /// of this writer with the same keys and, if `D` is an enum, the same variant. Each write of a
    /// batch takes one permit of its group.
    #[inline]
    pub fn add_write(&self, write: D, options: TaskOptions) -> Result<(), AddTaskError<D>> {
        self.0.add_write(write, options)
    }

    /// As [`add_write`](Self::add_write), with a handle. That gives `Ok(Ok(()))` once the write is
    /// committed, `Ok(Err(_))` if it was rejected, and a [`TaskError`](crate::TaskError) otherwise.
    #[inline]
    pub fn spawn_write(
        &self,
        write: D,
        options: TaskOptions,
    ) -> Result<TaskHandle<Result<(), E>>, AddTaskError<D>> {
        self.0.spawn_write(write, options)
    }

    /// Takes the writes that a shutdown or a drop of the pool has left unstored, in an order that is
    /// safe for [`replay_writes`](Self::replay_writes). It returns none before the shutdown has ended,
    /// and it leaves out those that were rejected, cancelled or replaced. Writes that nobody takes are
    /// logged as an error when the last clone of the writer is dropped.
    ///
    /// A batch that the shutdown reports as still running is not included. If it fails later, a
    /// further call returns its writes, unless later writes of their keys have been taken already.
    /// Give the shutdown a grace period that is longer than the database's timeout to avoid that.
    pub fn take_unwritten(&self) -> Vec<D> {
        self.0.take_unwritten()
    }
}

impl<S, W, D: Send + 'static, E: Debug + Send + 'static> WriteSink<D, E> for PoolSink<S, W, D, E> {
    fn add_write(&self, write: D, options: TaskOptions) -> Result<(), AddTaskError<D>> {
        self.submitter.add_without_tick(write, options, TaskFlags::IS_BATCHED, |write| {
            (QueuedWrite::new(write, self.writer.take_reference()), ())
        })
    }

    fn spawn_write(&self, write: D, options: TaskOptions) -> Result<Commit<E>, AddTaskError<D>> {
        self.submitter.add_without_tick(write, options, TaskFlags::IS_BATCHED, |write| {
            let origin = self.submitter.get_handle_origin();
            let (sender, handle) = ResultSender::new(self.get_name(), origin);
            (QueuedWrite::new(write, self.writer.take_reference()).with_sender(sender), handle)
        })
    }

    fn take_unwritten(&self) -> Vec<D> {
        // Until then, an earlier write of a key may fail after a later one.
        if !self.submitter.registry().lifecycle.get_phase().has_ended() {
            return Vec::new();
        }
        self.writer.as_counted().unwritten.take_writes()
    }

    fn get_exhausted_count(&self) -> u64 {
        self.writer.as_counted().exhausted_count.get()
    }

    fn set_name(&self, name: &'static str) {
        self.writer.as_counted().name.get_or_init(|| name);
    }

    fn get_name(&self) -> &'static str {
        self.writer.as_counted().get_name()
    }
}

impl<D, E> Clone for BatchWriter<D, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D, E> Debug for BatchWriter<D, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BatchWriter").field(&self.0.get_name()).finish()
    }
}
