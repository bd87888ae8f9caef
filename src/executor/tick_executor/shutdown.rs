//! The executor's part in a shutdown.

use std::sync::Arc;
use std::time::Duration;

use super::TickExecutor;
use crate::clock::{Clock, Time};
use crate::context::PoolId;
use crate::lifecycle::{Member, NextWork, Participant, ShutdownReport, Stoppable, shutdown_all};
use crate::sync::Waiters;
use crate::unwind::FirstPanic;

/// After a shutdown's deadline, functions are polled in up to this many ticks, so that they can
/// handle the errors of their tasks. A function that wakes itself must not prolong that.
const MAX_FINAL_TICKS: usize = 16;

impl<S> TickExecutor<S> {
    /// Keeps ticking until every function has ended or waits for an `interval`, or until `timeout`
    /// has passed, and then drops the functions that are left. The pools that they use must go on
    /// without this thread. [`shutdown_all`] stops an executor together with the pools that it ticks.
    pub fn shutdown(&mut self, state: &mut S, timeout: Duration) -> ShutdownReport {
        shutdown_all(state, timeout, &mut [self])
    }
}

impl<S> Participant<S> for TickExecutor<S> {
    fn id(&self) -> PoolId {
        self.id
    }

    fn clock(&self) -> Clock {
        self.timers.clock().clone()
    }

    fn get_waiters(&self) -> Arc<Waiters> {
        self.receiver.queue().waiters().clone()
    }

    fn begin_shutdown(&mut self, _: &[PoolId], deadline: Time) {
        self.functions.begin_shutdown();
        self.timers.begin_shutdown(deadline);
    }

    fn ended_count(&self) -> u64 {
        0
    }

    fn accepted_count(&self) -> u64 {
        (self.functions.count_working() + self.timers.len() + self.receiver.count_queued()) as u64
    }

    fn run_tick(&mut self, state: &mut S) {
        self.tick(state);
    }

    /// A timer that is due already is `Now`. As `At` it would advance a manual clock by zero, and
    /// a loop on a zero sleep would never reach the deadline.
    fn get_next_work(&mut self) -> NextWork {
        if self.has_work() { NextWork::Now } else { NextWork::At(self.timers.next_due()) }
    }

    /// Its clock may be game time, while the tasks that it awaits run on threads.
    fn waits_in_real_time(&self) -> bool {
        let has_real_work = !self.timers.clock().is_simulated() && self.accepted_count() > 0;
        has_real_work || self.functions.is_awaiting_workers()
    }

    fn finish_shutdown(
        &mut self,
        state: &mut S,
        _: Time,
        report: &mut ShutdownReport,
        panic: &mut FirstPanic,
    ) {
        for _ in 0..MAX_FINAL_TICKS {
            if !self.has_work() {
                break;
            }
            panic.catch(|| self.tick(state));
        }
        let unfinished_count = self.functions.count_unfinished();
        report.unfinished_functions += unfinished_count;
        // Destructors may still use the state.
        self.context.clone().lend_state(state, || self.drop_functions(panic));
        if unfinished_count > 0 {
            let count = format_args!("{unfinished_count} async functions");
            panic.catch(
                || log::warn!(target: "tickpool", "the shutdown dropped {count} in progress"),
            );
        }
    }

    fn finishes_last(&self) -> bool {
        true
    }
}

impl<S> Stoppable<S> for TickExecutor<S> {
    fn as_member(&mut self) -> Member<'_, S> {
        Member(self)
    }
}
