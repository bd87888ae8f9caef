//! What a shutdown needs from a pool or an executor.

use std::any::Any;
use std::sync::Arc;

use super::phase::Event;
use super::report::ShutdownReport;
use crate::clock::{Clock, Time};
use crate::context::PoolId;
use crate::sync::Waiters;
use crate::unwind::FirstPanic;

/// A [`ThreadPool`](crate::ThreadPool) or a [`TickExecutor`](crate::TickExecutor), as a member of
/// [`shutdown_all`](crate::shutdown_all).
pub trait Stoppable<S> {
    #[doc(hidden)]
    fn as_member(&mut self) -> Member<'_, S>;
}

#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Member<'m, S>(pub(crate) &'m mut dyn Participant<S>);

/// When a member next needs a tick, on its own clock. Its waiters are notified of anything sooner.
pub(crate) enum NextWork {
    Now,
    At(Time),
}

pub(crate) trait Participant<S> {
    fn id(&self) -> PoolId;

    fn clock(&self) -> Clock;

    fn get_waiters(&self) -> Arc<Waiters>;

    /// Tells the CPU limit that the current thread has no tick to protect, until the guard is dropped.
    fn suspend_protection(&self) -> Option<Box<dyn Any>> {
        None
    }

    /// Refuses work from all but `peers`.
    fn begin_shutdown(&mut self, peers: &[PoolId], deadline: Time);

    /// The two counts only grow while other threads change them. Their difference is what the
    /// shutdown still waits for.
    fn ended_count(&self) -> u64;

    fn accepted_count(&self) -> u64;

    fn run_tick(&mut self, state: &mut S);

    fn get_next_work(&mut self) -> NextWork;

    /// Whether it has pending work that no jump of a simulated clock would speed up.
    fn waits_in_real_time(&self) -> bool;

    /// An executor has no phases.
    fn apply_event(&mut self, _event: Event) {}

    /// Waits for the running tasks until `end`, on the system's clock.
    fn wait_for_running(&mut self, _end: Time) {}

    /// Ends everything that is not running, and adds to `report`.
    fn finish_shutdown(
        &mut self,
        state: &mut S,
        deadline: Time,
        report: &mut ShutdownReport,
        panic: &mut FirstPanic,
    );

    /// Executors finish last, so that their functions see the errors of the tasks that they await.
    fn finishes_last(&self) -> bool {
        false
    }
}
