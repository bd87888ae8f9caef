//! What each function is waiting for during a shutdown.
//!
//! A future is opaque, so the executor's own futures report themselves when they return `Pending`.
//! Any other future is detected only by the absence of a report.

use std::cell::Cell;
use std::task::Poll;

use crate::task::{AwaitedHandle, take_awaited_handle};

/// A function that awaits several futures has the greatest of their reasons.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WaitReason {
    /// An interval. The shutdown neither waits for the function nor reports it.
    Interval,
    /// A sleep or another function, which decides whether the shutdown waits. It is reported.
    Dependency,
    /// A task or an unknown future. The shutdown waits for the function, and reports it.
    Work,
    /// As `Work`, for a task on a worker thread, which takes real time whatever the clock is.
    WorkerThread,
}

#[derive(Default)]
pub(super) struct WaitTracker {
    /// Set by a shutdown. Until then no poll is classified.
    is_enabled: Cell<bool>,
    /// The greatest reason that the current poll has reported.
    reported: Cell<Option<WaitReason>>,
    interval_count: Cell<usize>,
    dependency_count: Cell<usize>,
    worker_thread_count: Cell<usize>,
}

impl WaitTracker {
    pub(super) fn enable(&self) {
        self.is_enabled.set(true);
    }

    pub(super) fn interval_count(&self) -> usize {
        self.interval_count.get()
    }

    pub(super) fn dependency_count(&self) -> usize {
        self.dependency_count.get()
    }

    pub(super) fn worker_thread_count(&self) -> usize {
        self.worker_thread_count.get()
    }

    pub(super) fn report_wait(&self, reason: WaitReason) {
        self.reported.update(|reported| reported.max(Some(reason)));
    }

    /// Polls one of a function's futures. If it is pending and reports nothing, that counts as
    /// `Work`, even beside a sleep or an interval.
    #[inline]
    pub(super) fn poll_future<R>(&self, poll: impl FnOnce() -> Poll<R>) -> Poll<R> {
        let outer_reason = self.reported.take();
        let result = poll();
        let inner_reason = self.reported.replace(outer_reason);
        if result.is_pending() {
            self.report_wait(inner_reason.unwrap_or(WaitReason::Work));
        }
        result
    }

    /// Polls a function, and updates its `reason`, which starts as `Work`.
    #[inline]
    pub(super) fn poll_function<R>(
        &self,
        reason: &mut WaitReason,
        poll: impl FnOnce() -> Poll<R>,
    ) -> Poll<R> {
        let is_enabled = self.is_enabled.get();
        if is_enabled {
            self.clear_reports();
        }
        let result = poll();
        if is_enabled {
            self.update_reason(reason, result.is_pending());
        }
        result
    }

    #[cold]
    fn clear_reports(&self) {
        self.reported.set(None);
        take_awaited_handle();
    }

    /// `Work` has no count, so it is also the reason of a function that has ended.
    #[cold]
    fn update_reason(&self, reason: &mut WaitReason, is_pending: bool) {
        if let Some(count) = self.get_count(*reason) {
            count.update(|count| count - 1);
        }
        *reason = match (take_awaited_handle(), self.reported.get()) {
            (AwaitedHandle::OnWorkerThread, _) if is_pending => WaitReason::WorkerThread,
            (AwaitedHandle::None, Some(reported)) if is_pending => reported,
            _ => WaitReason::Work,
        };
        if let Some(count) = self.get_count(*reason) {
            count.update(|count| count + 1);
        }
    }

    fn get_count(&self, reason: WaitReason) -> Option<&Cell<usize>> {
        match reason {
            WaitReason::Interval => Some(&self.interval_count),
            WaitReason::Dependency => Some(&self.dependency_count),
            WaitReason::Work => None,
            WaitReason::WorkerThread => Some(&self.worker_thread_count),
        }
    }
}
