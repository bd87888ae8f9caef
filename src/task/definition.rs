//! The `Task` trait, and the ways in which a task continues or ends.

use std::time::Duration;

use super::batched_write::BatchedWrite;
use super::worker::Worker;

/// Work that runs on a worker and then comes back to the main loop.
///
/// `S` is the main loop's state, which need not be `Send`. `W` is each worker's own resource. Every
/// accepted task ends exactly once, inside a tick: either [`present`](Self::present) returns
/// [`TaskState::Completed`], or [`on_failed`](Self::on_failed) is called. For one-off work,
/// [`task`](crate::task()) makes a `Task` of a closure.
///
/// ```
/// use tickpool::{Config, Task, TaskState, ThreadPool, Worker};
/// # use std::time::Duration;
///
/// struct CountPrimes { below: u32, found: usize }
///
/// impl Task<Vec<usize>> for CountPrimes {
///     fn process(&mut self, _: &mut Worker) {
///         self.found = (2..self.below).filter(|n| (2..*n).all(|d| n % d != 0)).count();
///     }
///
///     fn present(&mut self, answers: &mut Vec<usize>) -> TaskState {
///         answers.push(self.found);
///         TaskState::Completed
///     }
/// }
///
/// let mut pool = ThreadPool::new(Config::default())?;
/// let mut answers = Vec::new();
/// pool.add_task(CountPrimes { below: 100, found: 0 })?;
/// pool.shutdown(&mut answers, Duration::from_secs(30));
/// assert_eq!(answers, [25]);
/// # anyhow::Ok(())
/// ```
pub trait Task<S = (), W = ()>: Send + 'static {
    /// Does the slow part, on a worker. It may block. If it panics, the task fails with
    /// [`TaskError::Panicked`] and the pool continues.
    fn process(&mut self, worker: &mut Worker<W>);

    /// Applies the result, inside a tick. If it panics, the task is over and the panic reaches the
    /// caller of `tick`.
    fn present(&mut self, state: &mut S) -> TaskState {
        let _ = state;
        TaskState::Completed
    }

    /// Ends a task that has no result, inside a tick. By default it logs every error except
    /// [`TaskError::Superseded`].
    fn on_failed(&mut self, state: &mut S, error: TaskError) {
        let _ = state;
        log_failure(self.name(), &error);
    }

    /// Whether the task keeps its [keys](crate::TaskOptions::key) until a tick has ended it. It is
    /// called on the worker, after `process`.
    ///
    /// With `true`, the default, a task that returns [`TaskState::RetryAfter`] is never overtaken,
    /// but its keys advance by one task a tick. With `false`, which closures return, the next task
    /// starts as soon as `process` returns. Results are presented in key order either way. A task
    /// that returns `false` and then continues on a worker goes to the back of its keys' queues.
    fn holds_keys_until_presented(&self) -> bool {
        true
    }

    /// The task's name in logs and statistics. By default, its type's name. The pool calls it
    /// when the task is added, and whenever a tick sends the task back to the workers.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// Ends a task whose result goes to a handle, in place of `present` and `on_failed`.
    #[doc(hidden)]
    fn deliver(&mut self, _: Delivery) {}

    /// Whether `on_failed` may be called on the current thread.
    #[doc(hidden)]
    fn can_fail_here(&self) -> bool {
        true
    }

    /// Whether the task's data may be stored later if a shutdown fails it.
    #[doc(hidden)]
    fn is_replayable(&self) -> bool {
        false
    }

    /// The task, if it is a write of a `BatchWriter`.
    #[doc(hidden)]
    fn as_write(&mut self) -> Option<&mut dyn BatchedWrite<W>> {
        None
    }
}

/// The failure, if any, with which a task ends outside of a tick. Users cannot name it.
#[derive(Debug)]
pub struct Delivery(pub(crate) Option<TaskError>);

impl<S, W, T: Task<S, W> + ?Sized> Task<S, W> for Box<T> {
    fn process(&mut self, worker: &mut Worker<W>) {
        (**self).process(worker);
    }

    fn present(&mut self, state: &mut S) -> TaskState {
        (**self).present(state)
    }

    fn on_failed(&mut self, state: &mut S, error: TaskError) {
        (**self).on_failed(state, error);
    }

    fn name(&self) -> &'static str {
        (**self).name()
    }

    fn deliver(&mut self, delivery: Delivery) {
        (**self).deliver(delivery);
    }

    fn holds_keys_until_presented(&self) -> bool {
        (**self).holds_keys_until_presented()
    }

    fn can_fail_here(&self) -> bool {
        (**self).can_fail_here()
    }

    fn is_replayable(&self) -> bool {
        (**self).is_replayable()
    }

    fn as_write(&mut self) -> Option<&mut dyn BatchedWrite<W>> {
        (**self).as_write()
    }
}

#[cold]
pub(super) fn log_failure(name: &str, error: &TaskError) {
    if *error == TaskError::Superseded {
        return;
    }
    // Quoted, so that a line break in a panic's message cannot pass for another log line.
    log::error!(target: "tickpool", "task {name:?} failed: {:?}", error.to_string());
}

/// What happens to a task after [`Task::present`].
///
/// A task that continues is never refused, and keeps its [`TaskOptions`](crate::TaskOptions).
///
/// ```
/// use tickpool::{Config, Task, TaskState, ThreadPool, Worker};
/// use std::time::Duration;
///
/// struct Save { attempts: u32 }
///
/// impl Task<u32> for Save {
///     fn process(&mut self, _: &mut Worker) {
///         self.attempts += 1;
///     }
///
///     fn present(&mut self, attempts: &mut u32) -> TaskState {
///         *attempts = self.attempts;
///         let database_was_busy = self.attempts < 3;
///         if database_was_busy {
///             return TaskState::RetryAfter(Duration::from_millis(5));
///         }
///         TaskState::Completed
///     }
/// }
///
/// let mut pool = ThreadPool::new(Config::default())?;
/// let mut attempts = 0;
/// pool.add_task(Save { attempts: 0 })?;
/// pool.shutdown(&mut attempts, Duration::from_secs(30));
/// assert_eq!(attempts, 3);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskState {
    /// The task is over.
    Completed,
    /// Present it again on the next tick.
    ContinueOnMain,
    /// Put it back in the buffered queue, to be processed and presented again.
    ContinueOnWorker,
    /// As `ContinueOnWorker`, after a pause during which it holds no worker.
    RetryAfter(Duration),
}

/// Why a task ended without a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// [`Task::process`] panicked.
    #[error("the task panicked: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// The pool's shutdown deadline came before the task could start, or shutdown failed an earlier
    /// task of its key that is a write or had been attempted.
    #[error("the pool shut down before the task was done")]
    ShutDown,
    /// Its [`CancelToken`](crate::CancelToken) was cancelled before it started.
    #[error("the task was cancelled before it started")]
    Cancelled,
    /// Its [deadline](crate::TaskOptions::deadline) passed before it started.
    #[error("the task's deadline passed before it started")]
    DeadlineExpired,
    /// A later task [replaced](crate::TaskOptions::replace_pending) it before it started, or
    /// between two of its attempts.
    #[error("the task was replaced by a later one before it started")]
    Superseded,
    /// [`TaskHandle::wait`](crate::TaskHandle::wait) could never have returned. The task itself is
    /// still pending.
    #[error("waiting for the task would deadlock, because no thread is left to run it")]
    WouldDeadlock,
}
