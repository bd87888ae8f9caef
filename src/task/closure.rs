//! Closures as tasks.

use std::fmt;
use std::marker::PhantomData;

use super::callback::WithCallback;
use super::definition::{Task, TaskError};
use super::thread_bound::ThreadBound;
use super::work::{Named, Plain, Renamed, Step, WithWorker, Work};
use super::worker::Worker;

/// Makes a [`Task`] of a closure.
///
/// Without [`on_completed`](Closure::on_completed) its result is dropped and a failure is logged.
///
/// ```
/// use tickpool::{Config, ThreadPool, task};
/// # use std::time::Duration;
///
/// let mut pool = ThreadPool::new(Config::default())?;
/// pool.add_task(task(|| 6 * 7).on_completed(|score: &mut u32, result| {
///     *score += result.unwrap_or(0);
/// }))?;
///
/// let mut score = 0;
/// pool.shutdown(&mut score, Duration::from_secs(30));
/// assert_eq!(score, 42);
/// # anyhow::Ok(())
/// ```
#[inline]
pub fn task<T, F: FnOnce() -> T + Send + 'static>(work: F) -> Closure<Plain<F>, T> {
    Closure::new(Plain(work))
}

/// As [`task`], for a closure that needs its [`Worker`].
/// [`ThreadPool::with_resource`](crate::ThreadPool::with_resource) has an example.
#[inline]
pub fn task_with_worker<W, T, F>(work: F) -> Closure<WithWorker<F>, T>
where
    F: FnOnce(&mut Worker<W>) -> T + Send + 'static,
{
    Closure::new(WithWorker(work))
}

/// A closure as a [`Task`], from [`task`], [`task_with_worker`] or
/// [`task_with_retry`](crate::task_with_retry).
#[must_use = "a task does nothing until it is added to a pool"]
pub struct Closure<F: Named, T> {
    work: Option<F>,
    name: F::Name,
    result: PhantomData<fn() -> T>,
}

impl<F: Named, T> Closure<F, T> {
    #[inline]
    pub(super) fn new(work: F) -> Self {
        Self { name: F::DEFAULT_NAME, work: Some(work), result: PhantomData }
    }

    #[inline]
    pub(super) fn into_parts(self) -> (F, F::Name) {
        (self.work.expect("a closure that has run cannot be made into another task"), self.name)
    }

    /// Sets the task's name in logs and statistics. By default it is named after the function that
    /// the closure is written in.
    #[inline]
    pub fn named(self, name: &'static str) -> Closure<Renamed<F>, T> {
        Closure { work: Some(Renamed(self.into_parts().0)), name, result: PhantomData }
    }

    /// Has a tick pass the closure's result, or the reason that there is none, to `callback`.
    #[inline]
    pub fn on_completed<S, C>(self, callback: C) -> WithCallback<F, T, C>
    where
        C: FnOnce(&mut S, Result<T, TaskError>) + Send + 'static,
    {
        let (work, name) = self.into_parts();
        WithCallback::new(work, name, callback)
    }

    /// As [`on_completed`](Self::on_completed), for a callback that is not `Send`.
    ///
    /// The callback stays on this thread, which must be the one that ticks the pool. It never runs
    /// or drops on another: a tick elsewhere leaves the result for later.
    ///
    /// ```
    /// use std::{cell::Cell, rc::Rc, time::Duration};
    /// use tickpool::{Config, ThreadPool, task};
    ///
    /// let mut pool = ThreadPool::new(Config::default())?;
    /// let gold = Rc::new(Cell::new(0));
    /// let shared_gold = gold.clone();
    /// pool.add_task(task(|| 30).on_completed_local(move |_, loot| shared_gold.set(loot.unwrap())))?;
    /// pool.shutdown(&mut (), Duration::from_secs(30));
    /// assert_eq!(gold.get(), 30);
    /// # anyhow::Ok(())
    /// ```
    pub fn on_completed_local<S, C>(self, callback: C) -> WithCallback<F, T, ThreadBound<C>>
    where
        C: FnOnce(&mut S, Result<T, TaskError>) + 'static,
    {
        let callback = ThreadBound::new(Box::new(callback)).expect("this thread is not exiting");
        let (work, name) = self.into_parts();
        WithCallback::new(work, name, callback)
    }
}

impl<S, W, T: 'static, F: Work<W, T>> Task<S, W> for Closure<F, T> {
    #[inline]
    fn process(&mut self, worker: &mut Worker<W>) {
        match self.work.take().map(|work| work.run(worker)) {
            Some(Step::Unfinished(work)) => self.work = Some(work),
            Some(Step::Done(result)) if F::is_failure(&result) => {
                let name = F::get_text(self.name);
                log::error!(target: "tickpool", "task {name:?} failed: its last attempt returned an error");
            }
            _ => {}
        }
    }

    fn holds_keys_until_presented(&self) -> bool {
        false
    }

    fn name(&self) -> &'static str {
        F::get_text(self.name)
    }
}

impl<F: Named, T> fmt::Debug for Closure<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Closure").field(&F::get_text(self.name)).finish()
    }
}
