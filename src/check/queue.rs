//! The public `CheckQueue`, and its workers.

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::control::Control;
use super::registry::RoundRegistry;
use crate::config::CheckQueueConfig;
use crate::error::StartError;
use crate::threads::spawn_thread;
use crate::{sys, unwind};

/// Runs a batch of checks on several threads, and returns the same result as a serial loop.
///
/// A check is any `FnOnce() -> Result<(), E> + Send`, and may borrow from the caller. Its workers
/// are its own, and are parked between rounds. While they run checks, the pools' CPU limit leaves
/// their cores to them.
///
/// ```
/// use tickpool::CheckQueue;
///
/// let queue = CheckQueue::new(3, 128)?;
/// let trades = [vec![10, 20], vec![5, -1, -2]];
/// let verdict = queue.run(|control| {
///     for trade in &trades {
///         control.add(trade.iter().map(|price| move || if *price > 0 { Ok(()) } else { Err(*price) }));
///     }
///     Ok(())
/// });
/// assert_eq!(verdict, Err(-1));
/// # anyhow::Ok(())
/// ```
pub struct CheckQueue {
    registry: Arc<RoundRegistry>,
    workers: Vec<JoinHandle<()>>,
}

impl CheckQueue {
    /// Starts `workers` threads, which take at most `batch_size` checks at a time. With 0 workers,
    /// every check runs on the caller.
    pub fn new(workers: usize, batch_size: usize) -> Result<Self, StartError> {
        Self::from_config(CheckQueueConfig { threads: workers, batch_size })
    }

    /// As [`new`](Self::new), with settings such as
    /// [`XmlConfig::check_queue`](crate::XmlConfig::check_queue) reads.
    pub fn from_config(config: CheckQueueConfig) -> Result<Self, StartError> {
        config.validate()?;
        let registry =
            Arc::new(RoundRegistry::new(config.threads, config.batch_size, sys::count_cores()));
        let mut queue = Self { registry, workers: Vec::new() };
        for index in 0..config.threads {
            let registry = queue.registry.clone();
            let handle = queue.registry.register_worker();
            let worker = spawn_thread(format!("checkqueue-{index}"), 0, move || {
                registry.run_worker(&handle)
            });
            queue.workers.push(worker.map_err(StartError::Thread)?);
        }
        Ok(queue)
    }

    /// Opens a round, lets `produce` add checks to it, and blocks until each has been run or
    /// skipped, and dropped. The caller runs checks too. Rounds may be concurrent or nested.
    ///
    /// Returns the error of the earliest-added check that fails, whatever the timing, or else what
    /// `produce` returns. Checks after a failed one are skipped unless they have started.
    ///
    /// # Panics
    /// If the earliest failure, of a check or after those of `produce`, is a panic.
    pub fn run<'env, T, E: Send + 'env>(
        &self,
        produce: impl FnOnce(&mut Control<'env, E>) -> Result<T, E>,
    ) -> Result<T, E> {
        Control::run_round(&self.registry, produce)
    }

    /// Calls `operation` on each of `items`, in parallel, and returns when all calls have. Both may
    /// borrow from the caller.
    ///
    /// ```
    /// # let queue = tickpool::CheckQueue::new(3, 128)?;
    /// let (mut positions, velocity) = (vec![0.0; 5000], 2.5);
    /// queue.for_each(&mut positions, |position| *position += velocity);
    /// assert!(positions.iter().all(|&position| position == 2.5));
    /// # anyhow::Ok(())
    /// ```
    ///
    /// # Panics
    /// If a call panics. The panic of the earliest such item resumes, and later items may be skipped.
    pub fn for_each<I: IntoIterator<Item: Send>>(
        &self,
        items: I,
        operation: impl Fn(I::Item) + Sync,
    ) {
        let operation = &operation;
        let Ok(()) = self.run::<(), !>(|control| {
            control.add(items.into_iter().map(|item| {
                move || {
                    operation(item);
                    Ok(())
                }
            }));
            Ok(())
        });
    }

    /// Whether no round is open.
    pub fn is_idle(&self) -> bool {
        self.registry.is_idle()
    }
}

impl Drop for CheckQueue {
    fn drop(&mut self) {
        self.registry.stop_workers();
        for worker in self.workers.drain(..) {
            worker.join().unwrap_or_else(unwind::drop_payload);
        }
    }
}

impl fmt::Debug for CheckQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workers = self.workers.len();
        let batch_size = self.registry.batch_size();
        write!(f, "CheckQueue {{ workers: {workers}, batch_size: {batch_size} }}")
    }
}
