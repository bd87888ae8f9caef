//! Counts the pending tasks, and decides whether one more is accepted.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::clock::Time;
use crate::context::{PoolId, ThreadContext};
use crate::error::Refusal;
use crate::sync::{AtomicU64, CachePadded, Relaxed, SeqCst, Waiters, store_load_barrier};
use crate::task::ShutdownDeadline;
use crate::threads::DeadlineParker;

/// A caller that is exempt from `max_pending` is refused at twice that limit plus this many tasks.
const EXEMPT_HEADROOM: u64 = 65_536;
/// How long a dropped pool accepts follow-up tasks. A task that always adds another must not hang it.
const DROP_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// Failed tasks that wait to be dropped count against `max_pending` beyond this many.
const UNDROPPED_HEADROOM: u64 = 1024;
const LIFECYCLE_BITS: u32 = 2;

/// Only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lifecycle {
    /// Anyone may add tasks up to `max_pending`, and callbacks beyond it.
    Open,
    /// Only the tasks and callbacks of the pools that shut down together may add tasks.
    Closing,
    /// Only the pool's own tasks may, without a delay and for `DROP_GRACE_PERIOD`.
    Dropped,
    /// No task is accepted or starts any more.
    Stopped,
}

/// The number of accepted tasks above the [`Lifecycle`]. One compare-and-swap changes either, so a
/// task is either refused or counted by whoever closes the pool.
#[derive(Clone, Copy)]
struct State(u64);

impl State {
    #[inline(always)]
    fn accepted_count(self) -> u64 {
        self.0 >> LIFECYCLE_BITS
    }

    #[inline(always)]
    fn lifecycle(self) -> Lifecycle {
        match self.0 % (1 << LIFECYCLE_BITS) {
            0 => Lifecycle::Open,
            1 => Lifecycle::Closing,
            2 => Lifecycle::Dropped,
            _ => Lifecycle::Stopped,
        }
    }

    fn with_lifecycle(self, lifecycle: Lifecycle) -> Self {
        Self(self.accepted_count() << LIFECYCLE_BITS | lifecycle.max(self.lifecycle()) as u64)
    }
}

/// What a producer accesses for every task.
#[derive(Default)]
struct ProducerFields {
    state: AtomicU64,
    max_pending: AtomicU64,
    /// An old value of `ended_count`, refreshed only when it makes the pool appear full.
    cached_ended_count: AtomicU64,
}

pub(crate) struct Admission {
    pool_id: PoolId,
    producer: CachePadded<ProducerFields>,
    ended_count: CachePadded<AtomicU64>,
    /// Ended tasks that the background thread has yet to drop.
    undropped_count: AtomicU64,
    /// The pools and executors that shut down together with this one.
    shutdown_peers: OnceLock<Vec<PoolId>>,
    shutdown_deadline: Arc<ShutdownDeadline>,
    dropped_at: OnceLock<Time>,
    /// Producers that wait for capacity, and a shutdown that waits for progress.
    waiters: Arc<Waiters>,
    /// Unparked when the last task of a dropped pool ends.
    supervisor: Arc<DeadlineParker>,
}

impl Admission {
    pub(crate) fn new(pool_id: PoolId, supervisor: Arc<DeadlineParker>) -> Self {
        Self {
            pool_id,
            producer: CachePadded::default(),
            ended_count: CachePadded::default(),
            undropped_count: AtomicU64::new(0),
            shutdown_peers: OnceLock::new(),
            shutdown_deadline: Arc::default(),
            dropped_at: OnceLock::new(),
            waiters: Arc::default(),
            supervisor,
        }
    }

    pub(crate) fn pool_id(&self) -> PoolId {
        self.pool_id
    }

    pub(crate) fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }

    pub(crate) fn shutdown_deadline(&self) -> &Arc<ShutdownDeadline> {
        &self.shutdown_deadline
    }

    pub(crate) fn dropped_at(&self) -> Option<Time> {
        self.dropped_at.get().copied()
    }

    #[inline(always)]
    fn load_state(&self) -> State {
        State(self.producer.state.load(SeqCst))
    }

    #[inline]
    pub(crate) fn lifecycle(&self) -> Lifecycle {
        self.load_state().lifecycle()
    }

    pub(crate) fn accepted_count(&self) -> u64 {
        self.load_state().accepted_count()
    }

    pub(crate) fn ended_count(&self) -> u64 {
        self.ended_count.load(SeqCst)
    }

    /// Never less than the true count at the moment of return.
    pub(crate) fn pending_count(&self) -> u64 {
        let ended_count = self.ended_count();
        self.accepted_count() - ended_count
    }

    pub(crate) fn set_max_pending(&self, max_pending: usize) {
        self.producer.max_pending.store(max_pending as u64, SeqCst);
        self.waiters.notify_all();
    }

    /// Counts one more pending task, and returns how many were accepted before it. `due` is the end
    /// of the task's delay, if it has one.
    #[inline(always)]
    pub(crate) fn try_admit(&self, due: Option<Time>) -> Result<u64, Refusal> {
        loop {
            let state = self.load_state();
            self.check_state(state, due)?;
            let next = state.0 + (1 << LIFECYCLE_BITS);
            if self.producer.state.compare_exchange(state.0, next, SeqCst, Relaxed).is_ok() {
                return Ok(state.accepted_count());
            }
        }
    }

    /// Whether the current thread would be refused a task only for lack of capacity.
    pub(crate) fn is_full(&self) -> bool {
        self.check_state(self.load_state(), None) == Err(Refusal::Full)
    }

    #[inline(always)]
    fn check_state(&self, state: State, due: Option<Time>) -> Result<(), Refusal> {
        let ended_count = self.producer.cached_ended_count.load(Relaxed);
        let has_capacity = state.accepted_count().saturating_sub(ended_count)
            < self.producer.max_pending.load(SeqCst);
        match has_capacity && state.lifecycle() == Lifecycle::Open {
            true => Ok(()),
            false => self.check_exemptions(state, due),
        }
    }

    #[cold]
    fn check_exemptions(&self, state: State, due: Option<Time>) -> Result<(), Refusal> {
        let is_exempt = match (state.lifecycle(), ThreadContext::current()) {
            (Lifecycle::Open, context) => matches!(context, ThreadContext::Callback(_)),
            (Lifecycle::Closing, ThreadContext::Task(caller) | ThreadContext::Callback(caller))
                if self.shutdown_peers.get().is_some_and(|peers| peers.contains(&caller))
                    && due.is_none_or(|due| Some(due) < self.shutdown_deadline.get_deadline()) =>
            {
                true
            }
            // A dropped pool skips delays, so a task that repeats itself after one would spin.
            (Lifecycle::Dropped, ThreadContext::Task(caller) | ThreadContext::Callback(caller))
                if caller == self.pool_id
                    && due.is_none()
                    && self
                        .dropped_at()
                        .is_some_and(|at| Time::now() < at.after(DROP_GRACE_PERIOD)) =>
            {
                true
            }
            _ => return Err(Refusal::ShutDown),
        };
        let (ended_count, max_pending) =
            (self.ended_count(), self.producer.max_pending.load(SeqCst));
        let excess_count = self.undropped_count.load(SeqCst).saturating_sub(UNDROPPED_HEADROOM);
        let ended_count = ended_count.saturating_sub(excess_count);
        self.producer.cached_ended_count.store(ended_count, Relaxed);
        let limit = match is_exempt {
            true => max_pending.saturating_mul(2).saturating_add(EXEMPT_HEADROOM),
            false => max_pending,
        };
        match state.accepted_count().saturating_sub(ended_count) < limit {
            true => Ok(()),
            false => Err(Refusal::Full),
        }
    }

    /// Stops counting `task_count` tasks as pending.
    #[inline]
    pub(crate) fn end_tasks(&self, task_count: u64) {
        self.ended_count.fetch_add(task_count, SeqCst);
        self.waiters.notify_all();
        if self.dropped_at.get().is_some() {
            self.supervisor.unpark();
        }
    }

    /// Call it before that task ends.
    pub(crate) fn add_undropped_task(&self) {
        self.undropped_count.fetch_add(1, SeqCst);
    }

    pub(crate) fn remove_undropped_task(&self) {
        if self.undropped_count.fetch_sub(1, SeqCst) > UNDROPPED_HEADROOM {
            self.waiters.notify_all();
        }
    }

    /// Begins a shutdown, in which only `peers` may add tasks that are due before `deadline`.
    pub(crate) fn close(&self, peers: &[PoolId], deadline: Time) {
        self.shutdown_peers.get_or_init(|| peers.to_vec());
        self.shutdown_deadline.set_deadline(deadline);
        self.advance_lifecycle(Lifecycle::Closing, |_| true);
    }

    pub(crate) fn mark_dropped(&self) {
        self.dropped_at.get_or_init(Time::now);
        self.advance_lifecycle(Lifecycle::Dropped, |_| true);
    }

    pub(crate) fn stop(&self) {
        self.advance_lifecycle(Lifecycle::Stopped, |_| true);
    }

    /// Stops a dropped pool if it has no pending task.
    pub(crate) fn stop_if_drained(&self) {
        self.advance_lifecycle(Lifecycle::Stopped, |state| {
            state.lifecycle() == Lifecycle::Dropped && state.accepted_count() == self.ended_count()
        });
    }

    fn advance_lifecycle(&self, lifecycle: Lifecycle, condition: impl Fn(State) -> bool) {
        let mut state = self.load_state();
        while state.lifecycle() < lifecycle && condition(state) {
            let next = state.with_lifecycle(lifecycle);
            match self.producer.state.compare_exchange(state.0, next.0, SeqCst, SeqCst) {
                Ok(_) => {
                    store_load_barrier();
                    self.waiters.notify_all();
                    return self.supervisor.unpark();
                }
                Err(current) => state = State(current),
            }
        }
    }
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_lifecycle_never_moves_back() {
        let pool_id = PoolId::allocate();
        let admission = Admission::new(pool_id, Arc::default());
        let _context = ThreadContext::Task(pool_id).enter();
        admission.close(&[pool_id], Time::NEVER);
        assert_eq!(admission.try_admit(None), Ok(0));
        admission.stop();
        admission.mark_dropped();
        admission.set_max_pending(usize::MAX);
        assert_eq!(admission.try_admit(None), Err(Refusal::ShutDown));
        assert_eq!((admission.lifecycle(), admission.pending_count()), (Lifecycle::Stopped, 1));
    }
}
