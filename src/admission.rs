//! Counts the pending tasks, and decides whether one more is accepted.

use std::sync::Arc;

use crate::clock::Time;
use crate::context::ThreadContext;
use crate::error::Refusal;
use crate::lifecycle::{Lifecycle, Phase};
use crate::sync::{AtomicU64, CachePadded, Relaxed, SeqCst, Waiters};
use crate::threads::DeadlineParker;

/// A caller that is exempt from `max_pending` is refused at twice that limit plus this many tasks.
const EXEMPT_HEADROOM: u64 = 65_536;
/// Failed tasks that wait to be dropped count against `max_pending` beyond this many.
const UNDROPPED_HEADROOM: u64 = 1024;

/// What a producer reads for every task.
#[derive(Default)]
struct ProducerFields {
    max_pending: AtomicU64,
    /// An old value of `ended_count`, refreshed only when it makes the pool appear full.
    cached_ended_count: AtomicU64,
}

pub(crate) struct Admission {
    lifecycle: Arc<Lifecycle>,
    producer: CachePadded<ProducerFields>,
    ended_count: CachePadded<AtomicU64>,
    /// Ended tasks that the background thread has yet to drop.
    undropped_count: AtomicU64,
    /// Producers that wait for capacity, and a shutdown that waits for progress.
    waiters: Arc<Waiters>,
    /// Unparked when the last task of a dropped pool ends.
    supervisor: Arc<DeadlineParker>,
}

impl Admission {
    pub(crate) fn new(lifecycle: Arc<Lifecycle>, supervisor: Arc<DeadlineParker>) -> Self {
        Self {
            lifecycle,
            producer: CachePadded::default(),
            ended_count: CachePadded::default(),
            undropped_count: AtomicU64::new(0),
            waiters: Arc::default(),
            supervisor,
        }
    }

    pub(crate) fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }

    pub(crate) fn accepted_count(&self) -> u64 {
        self.lifecycle.accepted_count()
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
        self.lifecycle
            .try_accept(|phase, accepted_count| self.check_admission(phase, accepted_count, due))
    }

    /// Whether the current thread would be refused a task only for lack of capacity.
    pub(crate) fn is_full(&self) -> bool {
        let phase = self.lifecycle.get_phase();
        self.check_admission(phase, self.accepted_count(), None) == Err(Refusal::Full)
    }

    #[inline(always)]
    fn check_admission(
        &self,
        phase: Phase,
        accepted_count: u64,
        due: Option<Time>,
    ) -> Result<(), Refusal> {
        let ended_count = self.producer.cached_ended_count.load(Relaxed);
        let has_capacity =
            accepted_count.saturating_sub(ended_count) < self.producer.max_pending.load(SeqCst);
        if has_capacity && phase.is_open() {
            Ok(())
        } else {
            self.check_exemptions(phase, accepted_count, due)
        }
    }

    #[cold]
    fn check_exemptions(
        &self,
        phase: Phase,
        accepted_count: u64,
        due: Option<Time>,
    ) -> Result<(), Refusal> {
        let policy = self.lifecycle.get_policy().filter(|_| phase.starts_tasks());
        let is_exempt = match ThreadContext::current() {
            context if phase.is_open() => matches!(context, ThreadContext::Callback(_)),
            ThreadContext::Task(caller) | ThreadContext::Callback(caller)
                if policy.is_some_and(|policy| policy.accepts_follow_up(caller, due)) =>
            {
                true
            }
            _ => return Err(Refusal::ShutDown),
        };
        let ended_count = self.ended_count();
        let excess_count = self.undropped_count.load(SeqCst).saturating_sub(UNDROPPED_HEADROOM);
        let ended_count = ended_count.saturating_sub(excess_count);
        self.producer.cached_ended_count.store(ended_count, Relaxed);
        let mut limit = self.producer.max_pending.load(SeqCst);
        if is_exempt {
            limit = limit.saturating_mul(2).saturating_add(EXEMPT_HEADROOM);
        }
        if accepted_count.saturating_sub(ended_count) < limit { Ok(()) } else { Err(Refusal::Full) }
    }

    /// Stops counting `task_count` tasks as pending.
    #[inline]
    pub(crate) fn end_tasks(&self, task_count: u64) {
        self.ended_count.fetch_add(task_count, SeqCst);
        self.waiters.notify_all();
        if self.lifecycle.is_dropped() {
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
}
