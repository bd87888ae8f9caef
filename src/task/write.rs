//! Retried writes whose data comes back if they fail.

use std::any::type_name;
use std::fmt;

use super::closure::Closure;
use super::definition::{Task, TaskError};
use super::retry::RetryPolicy;
use super::work::{Named, Step, Work, impl_named};
use super::worker::Worker;
use crate::unwind;

/// As [`task_with_retry`](crate::task_with_retry), but the task owns `data` and lends it to each
/// attempt. If the write does not succeed, for whatever reason, the callback gets the data back in
/// a [`FailedWrite`], so that it can be stored elsewhere.
///
/// ```
/// use std::time::Duration;
/// use tickpool::{Config, RetryPolicy, TaskOptions, ThreadPool, write_with_retry};
///
/// let mut pool = ThreadPool::deterministic(Config::default())?;
/// let policy = RetryPolicy::exponential(Duration::from_millis(10), Duration::from_secs(1));
/// for row in ["gold=10", "gold=25"] {
///     let save = write_with_retry(policy, row, |_, _row| Err::<(), _>("connection refused"));
///     let save = save.named("save").on_completed(|unwritten: &mut Vec<_>, result| {
///         unwritten.extend(result.err().map(|failure| failure.data));
///     });
///     pool.add_task_with(save, TaskOptions::new().key(7))?;
/// }
/// let mut unwritten = Vec::new();
/// pool.shutdown(&mut unwritten, Duration::from_secs(30));
/// assert_eq!(unwritten, ["gold=10", "gold=25"]);
/// # anyhow::Ok(())
/// ```
#[inline]
pub fn write_with_retry<W, D, T, E, F>(policy: RetryPolicy, data: D, attempt: F) -> WriteTask<F, D>
where
    F: FnMut(&mut Worker<W>, &D) -> Result<T, E> + Send + 'static,
{
    WriteTask { attempt, policy, data, name: type_name::<F>() }
}

/// A write that [`write_with_retry`] did not complete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedWrite<D, E> {
    /// The data that the task was given.
    pub data: D,
    /// Why the attempts ended.
    pub error: WriteError<E>,
}

/// Why a [`FailedWrite`] was not attempted again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteError<E> {
    /// The error was permanent, or the policy allowed no further attempt.
    Rejected(E),
    /// The pool ended the task.
    Aborted {
        /// The pool's reason.
        cause: TaskError,
        /// The error of the last attempt that returned one.
        last_error: Option<E>,
    },
}

impl<D, E> FailedWrite<D, E> {
    /// Whether a shutdown ended the write. Only such a write is safe to replay, because no later
    /// write of its keys has been stored.
    pub fn is_shut_down(&self) -> bool {
        matches!(self.error, WriteError::Aborted { cause: TaskError::ShutDown, .. })
    }

    /// Whether a later snapshot replaced this one, so that nothing is lost.
    pub fn is_superseded(&self) -> bool {
        matches!(self.error, WriteError::Aborted { cause: TaskError::Superseded, .. })
    }
}

impl<E: fmt::Display> fmt::Display for WriteError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(error) => write!(f, "the write was rejected: {error}"),
            Self::Aborted { cause, last_error: None } => cause.fmt(f),
            Self::Aborted { cause, last_error: Some(error) } => {
                write!(f, "{cause}; the last attempt failed: {error}")
            }
        }
    }
}

impl<E: fmt::Display + fmt::Debug> std::error::Error for WriteError<E> {}

/// A write from [`write_with_retry`]. [`on_completed`](Self::on_completed) makes it a [`Task`].
#[must_use = "a write does nothing until it has a callback and is added to a pool"]
pub struct WriteTask<F, D> {
    attempt: F,
    policy: RetryPolicy,
    data: D,
    name: &'static str,
}

impl<F, D> WriteTask<F, D> {
    /// As [`Closure::named`].
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Has a tick pass the write's result, or its data and error, to `callback`.
    pub fn on_completed<S, W, T, E, C>(
        self,
        callback: C,
    ) -> impl Task<S, W> + use<S, W, T, E, C, F, D>
    where
        F: FnMut(&mut Worker<W>, &D) -> Result<T, E> + Send + 'static,
        C: FnOnce(&mut S, Result<T, FailedWrite<D, E>>) + Send + 'static,
        D: Send + 'static,
        T: Send + 'static,
        E: fmt::Debug + Send + 'static,
    {
        let Self { attempt, policy, data, name } = self;
        let work = Writing { attempt, policy, data: Some(data), last_error: None };
        Closure::new(work).named(name).on_completed(move |state: &mut S, result| {
            callback(state, result.expect("a write keeps its data through every failure"));
        })
    }
}

impl<F, D> fmt::Debug for WriteTask<F, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WriteTask").field(&self.name).finish()
    }
}

struct Writing<F, D, E> {
    attempt: F,
    policy: RetryPolicy,
    /// `None` once it has gone to the callback.
    data: Option<D>,
    last_error: Option<E>,
}

impl_named!(Writing<F, D, E>);

impl<F, D, E> Writing<F, D, E> {
    fn take_failure(&mut self, error: WriteError<E>) -> FailedWrite<D, E> {
        FailedWrite { data: self.data.take().expect("a write fails only once"), error }
    }
}

impl<W, D, T, E, F> Work<W, Result<T, FailedWrite<D, E>>> for Writing<F, D, E>
where
    F: FnMut(&mut Worker<W>, &D) -> Result<T, E> + Send + 'static,
    D: Send + 'static,
    E: fmt::Debug + Send + 'static,
{
    const IS_REPLAYABLE: bool = true;

    fn run(mut self, worker: &mut Worker<W>) -> Step<Self, Result<T, FailedWrite<D, E>>> {
        let data = self.data.as_ref().expect("a write that has failed does not run");
        let attempt = |worker: &mut Worker<W>| (self.attempt)(worker, data);
        let step = match unwind::catch_panic(|| self.policy.run_attempt(worker, attempt)) {
            Ok((Ok(result), _)) => Ok(result),
            Ok((Err(error), false)) => Err(self.take_failure(WriteError::Rejected(error))),
            Ok((Err(error), true)) => {
                let previous_error = self.last_error.replace(error);
                unwind::suppress_panic(|| drop(previous_error));
                return Step::Unfinished(self);
            }
            Err(payload) => {
                worker.record_panic(payload);
                return Step::Unfinished(self);
            }
        };
        // A destructor that panics must not replace the result.
        unwind::suppress_panic(|| drop(self));
        Step::Done(step)
    }

    fn take_partial_result(
        &mut self,
        cause: TaskError,
    ) -> Result<Result<T, FailedWrite<D, E>>, TaskError> {
        let last_error = self.last_error.take();
        Ok(Err(self.take_failure(WriteError::Aborted { cause, last_error })))
    }
}
