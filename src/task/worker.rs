//! A running task's view of its thread.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::cancel::TokenRef;
use crate::clock::{Clock, Time};

/// The deadline of a pool's shutdown, once that has begun.
#[derive(Default)]
pub(crate) struct ShutdownDeadline(OnceLock<Time>);

impl ShutdownDeadline {
    /// Only the first call has an effect.
    pub(crate) fn set_deadline(&self, deadline: Time) {
        self.0.get_or_init(|| deadline);
    }

    #[inline]
    pub(crate) fn get_deadline(&self) -> Option<Time> {
        self.0.get().copied()
    }
}

/// What a closure with a retry policy asks for when an attempt has not finished it.
pub(crate) enum Continuation {
    RetryAfter(Duration),
    /// The attempt panicked with this message. The closure has kept its data for the callback.
    Panicked(String),
}

/// The worker that is running a task. It owns the resource that the factory of
/// [`ThreadPool::with_resource`](crate::ThreadPool::with_resource) built for it.
pub struct Worker<W = ()> {
    resource: W,
    clock: Clock,
    shutdown_deadline: Arc<ShutdownDeadline>,
    /// The running task's token. It is moved here, since a clone would contend with the main thread.
    pub(super) token: Option<TokenRef>,
    pub(super) deadline: Time,
    pub(super) continuation: Option<Continuation>,
    pub(super) is_error_permanent: bool,
    /// For jitter. Its seed is fixed in a deterministic pool.
    pub(super) random: fastrand::Rng,
    needs_rebuild: bool,
}

impl<W> Worker<W> {
    pub(crate) fn new(resource: W, clock: Clock, shutdown_deadline: Arc<ShutdownDeadline>) -> Self {
        Self {
            resource,
            random: clock
                .as_manual()
                .map_or_else(fastrand::Rng::new, |_| fastrand::Rng::with_seed(0)),
            clock,
            shutdown_deadline,
            token: None,
            deadline: Time::NEVER,
            continuation: None,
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
    /// returns as permanent, so that it goes to the callback without a further attempt.
    pub fn stop_retrying(&mut self) {
        self.is_error_permanent = true;
    }

    /// Whether the running task's token has been cancelled, its deadline has passed, or the deadline
    /// of the pool's shutdown has. A long task can poll this and stop early.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        let deadline =
            self.shutdown_deadline.get_deadline().unwrap_or(Time::NEVER).min(self.deadline);
        self.token.as_ref().is_some_and(TokenRef::is_cancelled)
            || deadline != Time::NEVER && deadline <= self.clock.now()
    }

    #[inline]
    pub(crate) fn needs_rebuild(&self) -> bool {
        self.needs_rebuild
    }
}

impl<W> fmt::Debug for Worker<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
