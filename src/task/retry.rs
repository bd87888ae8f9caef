//! Closures that are attempted again after an error.

use std::any::type_name;
use std::num::NonZero;
use std::time::Duration;

use super::closure::Closure;
use super::definition::TaskError;
use super::work::{Named, Step, Work, impl_named};
use super::worker::{Continuation, Worker};

/// In seconds. A first delay of zero grows from here.
const MIN_GROWING_DELAY: f32 = 1e-6;

/// When [`task_with_retry`] attempts its closure again.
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
        let (next_delay, max_delay) = (first_delay.as_secs_f32(), max_delay.as_secs_f32());
        Self { next_delay, max_delay, remaining_attempts: None }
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

    /// Runs one attempt. If it fails and may be repeated, `worker` is told when. Returns the
    /// attempt's result and whether another follows.
    pub(super) fn run_attempt<W, T, E>(
        &mut self,
        worker: &mut Worker<W>,
        attempt: impl FnOnce(&mut Worker<W>) -> Result<T, E>,
    ) -> (Result<T, E>, bool) {
        worker.is_error_permanent = false;
        let result = attempt(worker);
        let is_last = self.remaining_attempts.is_some_and(|count| count.get() == 1);
        if result.is_ok() || is_last || worker.is_error_permanent {
            return (result, false);
        }
        self.remaining_attempts =
            self.remaining_attempts.and_then(|count| NonZero::new(count.get() - 1));
        let delay = self.next_delay.min(self.max_delay);
        self.next_delay = (2.0 * delay).max(MIN_GROWING_DELAY);
        let jittered = Duration::try_from_secs_f32(delay * (1.0 - worker.random.f32() / 2.0))
            .unwrap_or(Duration::MAX);
        worker.continuation = Some(Continuation::RetryAfter(jittered));
        (result, true)
    }
}

/// Makes a task of a closure that is attempted again whenever it returns `Err`.
///
/// The worker decides on the retry, so no tick is needed. During the back-off the task keeps its
/// keys and holds no worker. The attempts end when one succeeds, when `policy` has no more, after
/// [`Worker::stop_retrying`], when the task is cancelled or expires, or at a shutdown's deadline.
///
/// The callback or handle gets `Ok` with the last attempt's result, which is the last error if
/// none succeeded. It gets a [`TaskError`] only if there was no attempt, or if one panicked.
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
    E: Send + 'static,
{
    fn run(mut self, worker: &mut Worker<W>) -> Step<Self, Result<T, E>> {
        match self.policy.run_attempt(worker, &mut self.attempt) {
            (Err(error), true) => Step::Unfinished(Self { last_error: Some(error.into()), ..self }),
            (result, _) => Step::Done(result),
        }
    }

    fn take_partial_result(&mut self, error: TaskError) -> Result<Result<T, E>, TaskError> {
        self.last_error.take().map(|last_error| Err(*last_error)).ok_or(error)
    }

    fn is_failure(result: &Result<T, E>) -> bool {
        result.is_err()
    }
}
