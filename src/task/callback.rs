//! Carries a closure's result to its recipient.

use std::{fmt, mem};

use super::definition::{Task, TaskError, TaskState, log_failure};
use super::thread_bound::ThreadBound;
use super::work::{Named, Renamed, Step, Work};
use super::worker::Worker;

/// Where a [`WithCallback`] sends its result.
pub trait Callback<S, T>: Send + 'static {
    fn is_callable_here(&self) -> bool {
        true
    }

    fn call(self, state: &mut S, result: Result<T, TaskError>);
}

impl<S, T, C: FnOnce(&mut S, Result<T, TaskError>) + Send + 'static> Callback<S, T> for C {
    #[inline]
    fn call(self, state: &mut S, result: Result<T, TaskError>) {
        self(state, result);
    }
}

impl<S, T, C: FnOnce(&mut S, Result<T, TaskError>) + 'static> Callback<S, T> for ThreadBound<C> {
    fn is_callable_here(&self) -> bool {
        self.is_on_owner_thread()
    }

    fn call(mut self, state: &mut S, result: Result<T, TaskError>) {
        match (self.take(), result) {
            (Some(callback), result) => callback(state, result),
            // Only the last tick of a shutdown on another thread gets here.
            (None, result) => {
                let error = result.err().unwrap_or(TaskError::ShutDown);
                log_failure("with a callback on another thread", &error);
            }
        }
    }
}

/// One tag for all stages, so that the closure and its result share their space in the slot.
pub(super) enum Stage<F, T, C> {
    Waiting(F, C),
    /// Also the stage after a panic.
    Running(C),
    Done(T, C),
    Ended,
}

impl<F, T, C> Stage<F, T, C> {
    #[inline]
    pub(super) fn process<W>(&mut self, worker: &mut Worker<W>)
    where
        F: Work<W, T>,
    {
        match mem::replace(self, Self::Ended) {
            Self::Waiting(work, recipient) => {
                *self = Self::Running(recipient);
                let step = work.run(worker);
                if let Self::Running(recipient) = mem::replace(self, Self::Ended) {
                    *self = match step {
                        Step::Done(result) => Self::Done(result, recipient),
                        Step::Unfinished(work) => Self::Waiting(work, recipient),
                    };
                }
            }
            // A wrapping task may ask for another run. The first result stands.
            later => *self = later,
        }
    }

    /// Passes the result, or `error` if there is one, to the recipient.
    #[inline]
    pub(super) fn send_result<W>(
        &mut self,
        error: Option<TaskError>,
        send: impl FnOnce(C, Result<T, TaskError>),
    ) where
        F: Work<W, T>,
    {
        // What is left of the task is dropped after `send`, so that a panic there loses nothing.
        match (mem::replace(self, Self::Ended), error) {
            (Self::Done(result, recipient), None) => send(recipient, Ok(result)),
            (Self::Done(_result, recipient), Some(error)) => send(recipient, Err(error)),
            (Self::Waiting(mut work, recipient), Some(error)) => {
                send(recipient, work.take_partial_result(error))
            }
            (Self::Running(recipient), Some(error)) => send(recipient, Err(error)),
            (unfinished, _) => *self = unfinished,
        }
    }

    fn get_recipient(&self) -> Option<&C> {
        match self {
            Self::Waiting(_, recipient) | Self::Running(recipient) | Self::Done(_, recipient) => {
                Some(recipient)
            }
            Self::Ended => None,
        }
    }
}

/// A closure and the callback for its result, as a [`Task`].
#[must_use = "a task does nothing until it is added to a pool"]
pub struct WithCallback<F: Named, T, C> {
    stage: Stage<F, T, C>,
    name: F::Name,
}

impl<F: Named, T, C> WithCallback<F, T, C> {
    #[inline]
    pub(super) fn new(work: F, name: F::Name, callback: C) -> Self {
        Self { name, stage: Stage::Waiting(work, callback) }
    }

    /// As [`Closure::named`](crate::Closure::named).
    #[inline]
    pub fn named(self, name: &'static str) -> WithCallback<Renamed<F>, T, C> {
        let Stage::Waiting(work, callback) = self.stage else {
            panic!("a closure that has run cannot be made into another task");
        };
        WithCallback::new(Renamed(work), name, callback)
    }
}

impl<S, W, T, F, C> Task<S, W> for WithCallback<F, T, C>
where
    T: Send + 'static,
    F: Work<W, T>,
    C: Callback<S, T>,
{
    #[inline]
    fn process(&mut self, worker: &mut Worker<W>) {
        self.stage.process(worker);
    }

    #[inline]
    fn present(&mut self, state: &mut S) -> TaskState {
        if !Task::<S, W>::can_fail_here(self) {
            return TaskState::ContinueOnMain;
        }
        self.stage.send_result::<W>(None, |callback, result| callback.call(state, result));
        TaskState::Completed
    }

    fn on_failed(&mut self, state: &mut S, error: TaskError) {
        self.stage.send_result::<W>(Some(error), |callback, result| callback.call(state, result));
    }

    fn holds_keys_until_presented(&self) -> bool {
        false
    }

    fn name(&self) -> &'static str {
        F::get_text(self.name)
    }

    #[inline]
    fn can_fail_here(&self) -> bool {
        self.stage.get_recipient().is_none_or(C::is_callable_here)
    }

    fn is_replayable(&self) -> bool {
        F::IS_REPLAYABLE
    }
}

impl<F: Named, T, C> fmt::Debug for WithCallback<F, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WithCallback").field(&F::get_text(self.name)).finish()
    }
}
