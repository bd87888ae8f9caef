//! The tick: takes finished tasks, and ends or reschedules them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::completion::Outcome;
use crate::context::ThreadContext;
use crate::queue::{Consumer, SlotReleaser};
use crate::registry::Registry;
use crate::stats::Throttle;
use crate::task::{QueuedTask, TaskBox, TaskError, TaskFlags, TaskState};
use crate::threads::MONITOR_INTERVAL;
use crate::unwind::FirstPanic;

/// Tasks are prefetched this many at a time. A worker wrote to each last, so each is a cache miss.
const PREFETCH_COUNT: usize = 16;
/// A task's token is prefetched this many tasks ahead, by when the task itself has arrived.
const TOKEN_PREFETCH_DISTANCE: usize = 5;

/// A tick with more results than this may have filled the cache of free segments.
const SPIKE_RESULT_COUNT: u64 = 1000;

/// What a tick did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TickReport {
    /// Calls to `present` and `on_failed`.
    pub presented: usize,
    /// Tasks that the next tick would present: those left over, those that continue on the main
    /// thread, and those that finished meanwhile.
    pub remaining: usize,
}

/// The consumer of a pool's finished list.
pub(super) struct Presenter<S: 'static, W: 'static> {
    finished: Consumer<Outcome<S, W>>,
    /// The next outcomes, whose tasks are being prefetched.
    prefetched: VecDeque<Outcome<S, W>>,
    registry: Arc<Registry<S, W>>,
    slow_callback_warnings: Throttle,
}

struct Budget {
    duration: Duration,
    ends_at: Time,
    callback_started_at: Time,
}

impl<S, W> Presenter<S, W> {
    pub(super) fn new(finished: Consumer<Outcome<S, W>>, registry: Arc<Registry<S, W>>) -> Self {
        Self {
            finished,
            prefetched: VecDeque::with_capacity(2 * PREFETCH_COUNT),
            registry,
            slow_callback_warnings: Throttle::default(),
        }
    }

    /// Presents to `state`. With `None`, it discards the results of a dropped pool.
    #[inline]
    pub(super) fn present_results(
        &mut self,
        state: Option<&mut S>,
        budget: Option<Duration>,
    ) -> TickReport {
        self.registry.completion.signal().rearm();
        self.registry.inbox.end_burst();
        self.finished.refresh_tail();
        if self.finished.peek().is_none() && self.prefetched.is_empty() {
            return TickReport::default();
        }
        self.present_all(state, budget)
    }

    #[inline(always)]
    fn pop_outcome(&mut self) -> Option<Outcome<S, W>> {
        if self.prefetched.len() <= PREFETCH_COUNT {
            self.prefetch_outcomes();
        }
        let upcoming = self.prefetched.get(TOKEN_PREFETCH_DISTANCE);
        if let Some(token) = upcoming.and_then(|outcome| outcome.task.token()) {
            token.prefetch_for_drop();
        }
        self.prefetched.pop_front()
    }

    #[inline(never)]
    fn prefetch_outcomes(&mut self) {
        self.finished.pop_values(PREFETCH_COUNT as u64, |outcome| {
            outcome.task.prefetch();
            self.prefetched.push_back(outcome);
        });
    }

    fn present_all(&mut self, mut state: Option<&mut S>, budget: Option<Duration>) -> TickReport {
        let _context = ThreadContext::Callback(self.registry.pool_id).enter();
        let mut budget = budget.map(|duration| {
            let now = self.registry.clock.now();
            Budget { duration, ends_at: now.after(duration), callback_started_at: now }
        });
        let mut presented_count = 0;
        let mut ended_count = 0;
        let mut panic = FirstPanic::default();
        let mut releaser = SlotReleaser::new();
        while let Some(outcome) = self.pop_outcome() {
            let kind_index = outcome.task.kind_index;
            presented_count += 1;
            if let Some(task) = self.present_outcome(outcome, state.as_deref_mut(), &mut panic) {
                self.end_task(task, &mut releaser, &mut panic);
                ended_count += 1;
            }
            let is_over_budget =
                budget.as_mut().is_some_and(|it| self.charge_callback(it, kind_index, &mut panic));
            if is_over_budget || panic.is_set() {
                break;
            }
        }
        self.registry.completion.record_tick(presented_count, ended_count);
        // The monitor frees the memory of a spike, and publishes the new counts.
        if cfg!(feature = "metrics") || presented_count > SPIKE_RESULT_COUNT {
            self.registry.supervisor.unpark_by(Time::now().after(MONITOR_INTERVAL));
        }
        let remaining = self.registry.completion.finished_count();
        if remaining > 0 {
            self.registry.completion.notify_ready();
        }
        panic.resume();
        TickReport { presented: presented_count as usize, remaining: remaining as usize }
    }

    /// Returns the task if it has ended, as one whose callback panics has.
    #[inline(always)]
    fn present_outcome(
        &self,
        mut outcome: Outcome<S, W>,
        state: Option<&mut S>,
        panic: &mut FirstPanic,
    ) -> Option<TaskBox<S, W>> {
        match state {
            Some(state) if outcome.has_result() => {
                match panic.catch(|| outcome.task.job.present(state)) {
                    None | Some(TaskState::Completed) => {
                        if outcome.failure.is_some() {
                            self.registry.counters.count_rejection(outcome.task.kind_index);
                        }
                        Some(outcome.task)
                    }
                    Some(next) => self.continue_task(outcome, next, state, panic),
                }
            }
            state => self.fail_task(outcome, state, panic),
        }
    }

    #[inline(always)]
    fn end_task(
        &self,
        task: TaskBox<S, W>,
        releaser: &mut SlotReleaser<QueuedTask<S, W>>,
        panic: &mut FirstPanic,
    ) {
        if task.flags.contains(TaskFlags::HOLDS_KEYS) {
            self.registry.inbox.release_keys(task.keys());
        }
        panic.catch(|| releaser.drop_box(task));
    }

    #[cold]
    fn fail_task(
        &self,
        mut outcome: Outcome<S, W>,
        state: Option<&mut S>,
        panic: &mut FirstPanic,
    ) -> Option<TaskBox<S, W>> {
        // A callback that is bound to another thread waits for that thread's tick.
        if state.is_some() && !self.is_stopped() && !outcome.task.job.can_fail_here() {
            self.registry.completion.push_completion(outcome);
            return None;
        }
        let error = outcome.take_error().unwrap_or(TaskError::ShutDown);
        self.registry.counters.count_failure(&error, outcome.task.kind_index);
        match state {
            Some(state) => drop(panic.catch(|| outcome.task.job.fail(state, error))),
            None => self.registry.counters.unpresented.add(1),
        }
        Some(outcome.task)
    }

    #[inline(never)]
    fn continue_task(
        &self,
        outcome: Outcome<S, W>,
        next: TaskState,
        state: &mut S,
        panic: &mut FirstPanic,
    ) -> Option<TaskBox<S, W>> {
        match next {
            _ if self.is_stopped() => return self.fail_task(outcome, Some(state), panic),
            TaskState::ContinueOnMain => {
                self.registry
                    .completion
                    .push_completion(Outcome { task: outcome.task.move_to_heap(), ..outcome });
            }
            TaskState::RetryAfter(delay) => self.registry.inbox.resume_task(outcome.task, delay),
            _ => self.registry.inbox.resume_task(outcome.task, Duration::ZERO),
        }
        None
    }

    fn is_stopped(&self) -> bool {
        !self.registry.lifecycle.get_phase().starts_tasks()
    }

    /// Records the time of the callback that has just returned, and returns whether the budget is
    /// used up.
    #[inline]
    fn charge_callback(
        &mut self,
        budget: &mut Budget,
        kind_index: u16,
        panic: &mut FirstPanic,
    ) -> bool {
        let now = self.registry.clock.now();
        let kinds = &self.registry.counters.kinds;
        let started_at = std::mem::replace(&mut budget.callback_started_at, now);
        kinds.get_counters(kind_index).record_callback(now.nanos_since(started_at));
        if now < budget.ends_at {
            return false;
        }
        let name = kinds.get_kind(kind_index).name();
        let elapsed = now.since(started_at);
        let duration = budget.duration;
        if elapsed > duration && !duration.is_zero() && self.slow_callback_warnings.try_acquire(now)
        {
            let excess = format_args!("{elapsed:.1?}, in a tick budget of {duration:.1?}");
            panic.catch(
                || log::warn!(target: "tickpool", "the callback of task {name:?} took {excess}"),
            );
        }
        true
    }
}
