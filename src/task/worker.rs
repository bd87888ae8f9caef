//! A running task's view of its thread.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use super::back_off::BackOff;
use super::cancel::TokenRef;
use super::error_text::format_error;
use crate::clock::{Clock, Time};
use crate::lifecycle::Lifecycle;
use crate::unwind::{self, Payload};

/// Why a run gave no result, or an error as its result. Users cannot name it.
#[derive(Debug)]
pub enum AttemptFailure {
    RetryAfter(Duration),
    /// It returned an error, and is not attempted again.
    Rejected,
    /// It panicked with this message.
    Panicked(Box<str>),
}

/// The worker that is running a task. It owns the resource that the factory of
/// [`ThreadPool::with_resource`](crate::ThreadPool::with_resource) built for it.
pub struct Worker<W = ()> {
    resource: W,
    clock: Clock,
    lifecycle: Arc<Lifecycle>,
    /// The running task's token. It is moved here, since a clone would contend with the main thread.
    pub(super) token: Option<TokenRef>,
    pub(super) deadline: Time,
    failure: Option<AttemptFailure>,
    /// The text of the error that the current run's attempt returned.
    error_text: Option<String>,
    is_error_permanent: bool,
    random: fastrand::Rng,
    needs_rebuild: bool,
}

impl<W> Worker<W> {
    pub(crate) fn new(resource: W, clock: Clock, lifecycle: Arc<Lifecycle>) -> Self {
        Self {
            resource,
            random: clock.make_random(),
            clock,
            lifecycle,
            token: None,
            deadline: Time::NEVER,
            failure: None,
            error_text: None,
            is_error_permanent: false,
            needs_rebuild: false,
        }
    }

    /// This worker's own resource.
    #[inline]
    pub fn resource(&mut self) -> &mut W {
        &mut self.resource
    }

    /// Has the resource dropped and built again once this task's `process` returns, as happens
    /// after a panic. Call it when a connection has died.
    pub fn rebuild_resource(&mut self) {
        self.needs_rebuild = true;
    }

    /// Marks the error that the current attempt of a [`task_with_retry`](crate::task_with_retry)
    /// returns as permanent, so that it goes to the callback without a further attempt. A
    /// [`BatchWriter`](crate::BatchWriter) splits its batch until the invalid write stands alone.
    pub fn stop_retrying(&mut self) {
        self.is_error_permanent = true;
    }

    /// Whether the running task's token has been cancelled, its deadline has passed, or the deadline
    /// of the pool's shutdown has. A long task can poll this and stop early.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        let shutdown = self.lifecycle.get_policy();
        let deadline = shutdown.map_or(Time::NEVER, |it| it.cancel_at()).min(self.deadline);
        self.token.as_ref().is_some_and(TokenRef::is_cancelled)
            || deadline != Time::NEVER && deadline <= self.clock.now()
    }

    #[inline]
    pub(crate) fn needs_rebuild(&self) -> bool {
        self.needs_rebuild
    }

    /// Calls `attempt`, and keeps the text of its error.
    #[inline]
    pub(crate) fn run_attempt<T, E: Debug>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.is_error_permanent = false;
        attempt(self).inspect_err(|error| self.error_text = Some(format_error(error)))
    }

    /// Undoes [`stop_retrying`](Self::stop_retrying), for an attempt that has had a further error.
    #[cfg(feature = "postgres")]
    pub(crate) fn resume_retrying(&mut self) {
        self.is_error_permanent = false;
    }

    pub(crate) fn is_error_permanent(&self) -> bool {
        self.is_error_permanent
    }

    pub(crate) fn take_error_text(&mut self) -> Option<String> {
        self.error_text.take()
    }

    pub(crate) fn set_failure(&mut self, failure: AttemptFailure) {
        self.failure = Some(failure);
    }

    #[cold]
    pub(crate) fn record_panic(&mut self, payload: Payload) {
        self.set_failure(AttemptFailure::Panicked(unwind::into_message(payload).into()));
        // The resource may be in the middle of a transaction.
        self.rebuild_resource();
    }

    #[inline(always)]
    pub(crate) fn has_failure(&self) -> bool {
        self.failure.is_some()
    }

    pub(crate) fn take_failure(&mut self) -> Option<AttemptFailure> {
        self.failure.take()
    }

    pub(super) fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.random
    }

    pub(super) fn start_back_off(&mut self, back_off: &mut BackOff) {
        back_off.record_failure(self.lifecycle.get_policy(), &mut self.random, self.clock.now());
    }
}

impl<W> fmt::Debug for Worker<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
