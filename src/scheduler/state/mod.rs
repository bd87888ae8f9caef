//! What the scheduler's lock guards. Each file is one part of a task's path through it:
//!
//! 1. `routing` takes a task through its keys and its delay, and fails it if need be.
//! 2. `selection` chooses a task for a worker, and takes it through its gates and the CPU limit.
//! 3. `batches` adds further writes to a write that has started.
//! 4. `finishing` takes a task back when it has run.
//!
//! `ending` applies a shutdown's phase to the waiting tasks, and `queries` only reads. No method runs
//! a user's code, makes a system call, or takes more than `STEP_LIMIT` steps.

mod batches;
mod ending;
mod finishing;
mod queries;
mod routing;
mod selection;

use std::sync::Arc;

use super::effects::Effects;
use super::inbox::Inbox;
use super::sharded_map::ShardedMap;
use super::waiting::WaitingTasks;
use crate::clock::Time;
use crate::completion::{Completion, Outcome};
use crate::cpu_limit::PoolRegistration;
use crate::lifecycle::{Lifecycle, Phase};
use crate::stats::PoolCounters;
use crate::task::Listener;
use crate::threads::TIMER_RESOLUTION;

/// The most tasks and commands that one thread handles before it releases the lock. That takes about
/// as long as a wake-up.
pub(super) const STEP_LIMIT: usize = 128;

/// The step limit was reached. The caller releases the lock and calls again.
pub(super) struct Interrupted;

#[derive(Clone, Copy, Default)]
pub(crate) struct SchedulerLimits {
    pub(crate) max_low_priority_count: usize,
    pub(crate) protects_tick: bool,
}

pub(super) struct State<S: 'static, W: 'static> {
    inbox: Inbox<S, W>,
    waiting: WaitingTasks<S, W>,
    limits: SchedulerLimits,
    /// The runs of low priority.
    low_priority_count: usize,
    /// Whether an open gate goes before other tasks of its priority. It alternates.
    is_gate_next: bool,
    /// A task stores its low half.
    next_sequence_number: u64,
    /// How many of the tasks in `PoolCounters::delayed` have left the inbox.
    counted_delayed: u64,

    /// The phase that has been applied to the waiting tasks. It follows `lifecycle`, whose own
    /// cache line the producers write.
    phase: Phase,
    /// Keys on which a shutdown has failed a write. A later task of such a key would leave a gap.
    failed_keys: ShardedMap<()>,
    /// See [`Phase::defers_late_outcomes`]. Each has the start of its run.
    deferred_outcomes: Vec<(Time, Outcome<S, W>)>,

    /// Whether the finished list has grown since the lock was taken.
    has_results: bool,
    /// See `Producer::push_contended`.
    next_result_slot: usize,
    /// Whether `effects` or the published gauges may be out of date.
    is_changed: bool,
    effects: Effects<S, W>,

    listener: Arc<dyn Listener>,
    lifecycle: Arc<Lifecycle>,
    completion: Arc<Completion<S, W>>,
    counters: Arc<PoolCounters>,
}

impl<S, W> State<S, W> {
    pub(super) fn new(
        inbox: Inbox<S, W>,
        lifecycle: Arc<Lifecycle>,
        completion: Arc<Completion<S, W>>,
        counters: Arc<PoolCounters>,
    ) -> Self {
        let listener: Arc<dyn Listener> = inbox.sender().clone();
        Self {
            inbox,
            waiting: WaitingTasks::new(listener.clone()),
            limits: SchedulerLimits::default(),
            low_priority_count: 0,
            is_gate_next: true,
            next_sequence_number: 0,
            counted_delayed: 0,
            phase: Phase::Open,
            failed_keys: ShardedMap::default(),
            deferred_outcomes: Vec::new(),
            has_results: false,
            next_result_slot: 0,
            is_changed: false,
            effects: Effects::default(),
            listener,
            lifecycle,
            completion,
            counters,
        }
    }

    pub(super) fn join_cpu_limit(&mut self, registration: &PoolRegistration) {
        registration.attach_queue(self.waiting.fair_queue_mut());
    }

    pub(super) fn set_limits(&mut self, limits: SchedulerLimits) {
        self.limits = limits;
    }

    #[inline(always)]
    fn now(&self) -> Time {
        self.waiting.now()
    }

    /// Whether a task of low priority may get a worker.
    #[inline(always)]
    fn allows_low(&self) -> bool {
        self.low_priority_count < self.limits.max_low_priority_count
    }

    /// A pool that is shutting down uses every core, unless another thread is still ticking.
    #[inline(always)]
    fn is_cpu_limited(&self) -> bool {
        self.limits.protects_tick
            && (self.phase.is_open() || self.waiting.fair_queue().has_busy_tick_thread())
    }

    /// The first step under the lock.
    #[inline(always)]
    pub(super) fn begin_operation(&mut self, now: Time) {
        self.waiting.set_time(now);
        self.is_changed = !self.waiting.is_empty();
    }

    /// The last step under the lock. Returns whether the finished list has grown, and what else must
    /// follow the release.
    #[inline(always)]
    pub(super) fn end_operation(&mut self) -> (bool, Option<Effects<S, W>>) {
        let has_results = std::mem::take(&mut self.has_results);
        if !self.is_changed && self.waiting.is_empty() {
            return (has_results, None);
        }
        self.publish_gauges();
        let mut effects = std::mem::take(&mut self.effects);
        effects.needs_worker = self.inbox.set_has_key_waiters(self.waiting.key_waiter_count() > 0);
        effects.wake_time = self.find_wake_time();
        let now = self.now();
        self.waiting.fair_queue_mut().age_flows(now);
        self.waiting.fair_queue().publish_demand(self.allows_low());
        (has_results, Some(effects))
    }

    fn publish_gauges(&mut self) {
        let gauges = &self.counters.scheduler;
        gauges.waiting_for_key.set(self.waiting.key_waiter_count() as u64);
        gauges.waiting_for_group.set(self.waiting.group_waiter_count() as u64);
        gauges.waiting_for_cpu.set(self.waiting.cpu_waiter_count() as u64);
        let delayed_count = self.waiting.count_delayed() as u64;
        if delayed_count != self.counted_delayed {
            self.counters.delayed.add(delayed_count.wrapping_sub(self.counted_delayed));
            self.counted_delayed = delayed_count;
        }
        if !self.waiting.has_undelayed_tasks() {
            gauges.oldest_runnable_at.set(None);
        } else if gauges.oldest_runnable_at.get().is_none() {
            self.refresh_oldest_wait();
        }
    }

    /// When the supervisor is next needed.
    fn find_wake_time(&self) -> Time {
        let mut time = self.waiting.next_timer();
        if self.has_pending_steps() {
            time = time.min(self.now());
        }
        time = time.round_up(TIMER_RESOLUTION);
        if self.waiting.cpu_waiter_count() > 0 {
            time = time.min(self.now().after(self.waiting.fair_queue().get_sample_interval()));
        }
        time
    }
}
