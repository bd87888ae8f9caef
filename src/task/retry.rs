//! Closures that are attempted again after an error.

use std::any::type_name;
use std::fmt::Debug;
use std::num::NonZero;
use std::time::Duration;

use super::closure::Closure;
use super::definition::TaskError;
use super::work::{Named, Step, Work, impl_named};
use super::worker::{AttemptFailure, Worker};

/// In seconds. A first delay of zero grows from here.
const MIN_GROWING_DELAY: f32 = 1e-6;

/// When [`task_with_retry`] or a [`BatchWriter`](crate::BatchWriter) attempts its closure again.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct RetryPolicy {
    /// Seconds in 32 bits, so that a task with a policy is more likely to fit in its slot.
    next_delay: f32,
    max_delay: f32,
    remaining_attempts: Option<NonZero<u32>>,
}

impl RetryPolicy {
    /// The back-off starts at `first_delay` and doubles up to `max_delay`. Each is shortened by a
    /// random amount of up to a half, so that tasks that failed together do not retry together.
    /// There is no limit on the number of attempts.
    pub const fn exponential(first_delay: Duration, max_delay: Duration) -> Self {
        Self {
            next_delay: first_delay.as_secs_f32(),
            max_delay: max_delay.as_secs_f32(),
            remaining_attempts: None,
        }
    }

    /// Limits the attempts, including the first.
    ///
    /// # Panics
    /// If `max_attempts` is 0.
    pub const fn max_attempts(mut self, max_attempts: u32) -> Self {
        assert!(max_attempts > 0, "a RetryPolicy's max_attempts must be at least 1, found 0");
        self.remaining_attempts = NonZero::new(max_attempts);
        self
    }

    /// The back-off after one more failed attempt, whatever the limit on attempts is.
    pub(super) fn take_delay(&mut self, random: &mut fastrand::Rng) -> Duration {
        let delay = self.next_delay.min(self.max_delay);
        self.next_delay = (2.0 * delay).max(MIN_GROWING_DELAY);
        Duration::try_from_secs_f32(delay * (1.0 - random.f32() / 2.0)).unwrap_or(Duration::MAX)
    }

    /// What follows an attempt on `worker` that has returned an error.
    pub(crate) fn judge_failure<W>(&mut self, worker: &mut Worker<W>) -> AttemptFailure {
        let is_last = self.remaining_attempts.is_some_and(|count| count.get() == 1);
        if is_last || worker.is_error_permanent() {
            return AttemptFailure::Rejected;
        }
        self.remaining_attempts =
            self.remaining_attempts.and_then(|count| NonZero::new(count.get() - 1));
        AttemptFailure::RetryAfter(self.take_delay(worker.random()))
    }

    /// Runs one attempt of a task, and tells `worker` how the task continues. Returns the attempt's
    /// result and whether another follows.
    pub(super) fn run_attempt<W, T, E: Debug>(
        &mut self,
        worker: &mut Worker<W>,
        attempt: impl FnOnce(&mut Worker<W>) -> Result<T, E>,
    ) -> (Result<T, E>, bool) {
        let result = worker.run_attempt(attempt);
        if result.is_ok() {
            return (result, false);
        }
        let failure = self.judge_failure(worker);
        let is_retried = matches!(failure, AttemptFailure::RetryAfter(_));
        worker.set_failure(failure);
        (result, is_retried)
    }
}

/// Makes a task of a closure that is attempted again whenever it returns `Err`.
///
/// The worker decides on the retry, so no tick is needed. During the back-off the task keeps its
/// keys and holds no worker. The attempts end when one succeeds, when `policy` has no more, after
/// [`Worker::stop_retrying`], when the task is cancelled or expires, or at a shutdown's deadline.
///
/// The callback or handle gets `Ok` with the last attempt's result, which is the last error if
/// none succeeded. It gets a [`TaskError`] only if there was no attempt, if one panicked, or if a
/// later snapshot replaced the task. An error's `Debug` text goes to a rate-limited warning and to
/// [`TaskStats::last_error`](crate::TaskStats::last_error).
/// [`write_with_retry`](crate::write_with_retry) also returns the data of a write that fails.
///
/// ```
/// use std::time::Duration;
/// use tickpool::{Config, RetryPolicy, ThreadPool, task_with_retry};
///
/// let pool = ThreadPool::<()>::new(Config::default())?;
/// let policy = RetryPolicy::exponential(Duration::from_millis(1), Duration::from_secs(1));
/// let mut attempt_count = 0;
/// let save = task_with_retry(policy, move |_| {
///     attempt_count += 1;
///     if attempt_count < 3 { Err("the database is busy") } else { Ok(attempt_count) }
/// });
/// assert_eq!(pool.spawn(save)?.wait()?, Ok(3));
/// # anyhow::Ok(())
/// ```
#[inline]
pub fn task_with_retry<W, T, E, F>(
    policy: RetryPolicy,
    attempt: F,
) -> Closure<Retrying<F, E>, Result<T, E>>
where
    F: FnMut(&mut Worker<W>) -> Result<T, E> + Send + 'static,
{
    Closure::new(Retrying { attempt, policy, last_error: None })
}

#[derive(Debug)]
pub struct Retrying<F, E> {
    attempt: F,
    policy: RetryPolicy,
    last_error: Option<Box<E>>,
}

impl_named!(Retrying<F, E>);

impl<W, T, E, F> Work<W, Result<T, E>> for Retrying<F, E>
where
    F: FnMut(&mut Worker<W>) -> Result<T, E> + Send + 'static,
    E: Debug + Send + 'static,
{
    fn run(mut self, worker: &mut Worker<W>) -> Step<Self, Result<T, E>> {
        match self.policy.run_attempt(worker, &mut self.attempt) {
            (Err(error), true) => Step::Unfinished(Self { last_error: Some(error.into()), ..self }),
            (result, _) => Step::Done(result),
        }
    }

    fn take_partial_result(&mut self, error: TaskError) -> Result<Result<T, E>, TaskError> {
        if error == TaskError::Superseded {
            return Err(error);
        }
        self.last_error.take().map(|last_error| Err(*last_error)).ok_or(error)
    }

    fn is_failure(result: &Result<T, E>) -> bool {
        result.is_err()
    }
}
