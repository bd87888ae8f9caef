//! The scheduler's mutex. Each method takes it for a bounded number of steps at a time, and carries
//! out their effects after releasing it.

use std::cmp::Reverse;
use std::sync::Arc;

use super::effects::Effects;
use super::inbox::Inbox;
use super::run::{Batch, Claimant, Intake, RunState};
use super::sharded_map::SHARD_COUNT;
use super::state::{Interrupted, STEP_LIMIT, SchedulerLimits, State};
use crate::clock::{Clock, Time};
use crate::completion::{Completion, Outcome};
use crate::cpu_limit::PoolRegistration;
use crate::lifecycle::{Lifecycle, RunningTask};
use crate::stats::{KeyQueue, PoolCounters, WorkerRecord};
use crate::sync::{CachePadded, Mutex, yield_lock};
use crate::task::{AttemptFailure, TaskBox};
use crate::threads::{DeadlineParker, WorkerSet};

pub(crate) struct Scheduler<S: 'static, W: 'static> {
    state: CachePadded<Mutex<State<S, W>>>,
    clock: Clock,
    completion: Arc<Completion<S, W>>,
    workers: Arc<WorkerSet>,
    supervisor: Arc<DeadlineParker>,
}

impl<S, W> Scheduler<S, W> {
    pub(crate) fn new(
        inbox: Inbox<S, W>,
        clock: Clock,
        lifecycle: Arc<Lifecycle>,
        completion: Arc<Completion<S, W>>,
        counters: Arc<PoolCounters>,
        workers: Arc<WorkerSet>,
        supervisor: Arc<DeadlineParker>,
    ) -> Self {
        let state = State::new(inbox, lifecycle, completion.clone(), counters);
        Self { state: Mutex::new(state).into(), clock, completion, workers, supervisor }
    }

    /// Runs `operation` under the lock, and then its effects. `now` is a recent reading of the clock.
    /// It is renewed after anything that takes longer than a short task.
    #[inline(always)]
    fn run_locked<R>(&self, now: &mut Time, operation: impl FnOnce(&mut State<S, W>) -> R) -> R {
        let uncontended = self.state.try_lock();
        let has_waited = uncontended.is_none();
        let mut state = uncontended.unwrap_or_else(|| self.state.lock());
        state.begin_operation(*now);
        let result = operation(&mut state);
        let (has_results, effects) = state.end_operation();
        drop(state);
        let has_notified = has_results && self.completion.notify_ready();
        if effects.is_some_and(|effects| self.apply_effects(effects)) || has_notified || has_waited
        {
            *now = self.clock.now();
        }
        result
    }

    /// Returns whether that may have woken a thread or run a user's code.
    #[inline(never)]
    fn apply_effects(&self, effects: Effects<S, W>) -> bool {
        let Effects { unpresented, notices, needs_worker, wake_time } = effects;
        let has_slow_effect = needs_worker || !notices.is_empty() || !unpresented.is_empty();
        if needs_worker {
            self.workers.notify_worker();
        }
        for (listener, notice) in notices {
            listener.notify(notice);
        }
        if !unpresented.is_empty() {
            self.completion.end_failures(unpresented);
        }
        let has_unparked = wake_time != Time::NEVER && self.supervisor.unpark_by(wake_time);
        has_slow_effect || has_unparked
    }

    fn with_state<R>(&self, operation: impl FnOnce(&mut State<S, W>) -> R) -> R {
        self.run_locked(&mut self.clock.now(), operation)
    }

    /// Repeats `operation` until it is not interrupted. Other threads get the lock in between.
    fn run_in_steps<R>(
        &self,
        mut operation: impl FnMut(&mut State<S, W>) -> Result<R, Interrupted>,
    ) -> R {
        loop {
            match self.with_state(&mut operation) {
                Ok(result) => return result,
                Err(Interrupted) => yield_lock(&self.state),
            }
        }
    }

    /// Returns the worker's last run, and claims the next task. That holds its keys and its group's
    /// permit. `now` is as in `run_locked`, so that it can serve as the start of the claimed task.
    #[inline(always)]
    pub(crate) fn claim_task(
        &self,
        worker: &mut Claimant<'_, S, W>,
        intake: Intake,
        now: &mut Time,
    ) -> Option<TaskBox<S, W>> {
        loop {
            let claim = self.run_locked(
                now,
                #[inline(always)]
                |state| {
                    state.return_work(worker.run, worker.record);
                    state.claim_task(worker, intake)
                },
            );
            if let Ok(task) = claim {
                return task;
            }
            yield_lock(&self.state);
            *now = self.clock.now();
        }
    }

    /// As [`claim_task`](Self::claim_task), without the claim.
    #[inline(never)]
    pub(crate) fn return_work(&self, run: &mut RunState<S, W>, record: &WorkerRecord) {
        self.with_state(|state| state.return_work(run, record));
    }

    /// Finishes the run of a task with a handle, and delivers its result.
    #[inline(never)]
    pub(crate) fn deliver_run(
        &self,
        task: TaskBox<S, W>,
        run: &mut RunState<S, W>,
        record: &WorkerRecord,
        mut now: Time,
    ) {
        if let Some(outcome) =
            self.run_locked(&mut now, |state| state.finish_run(task, run, record))
        {
            run.delivered_keys.extend(outcome.task.keys().iter().copied());
            self.completion.end_and_drop(outcome);
        }
    }

    /// Forms a batch around the write that a worker has claimed.
    pub(crate) fn form_batch(
        &self,
        leader: TaskBox<S, W>,
        intake: Intake,
        record: &WorkerRecord,
    ) -> Batch<S, W> {
        let mut batch = Batch::new(leader);
        let mut end_index = (intake == Intake::Closed).then_some(0);
        self.run_in_steps(|state| {
            let end_index =
                end_index.get_or_insert_with(|| state.find_batch_end_index(batch.max_size));
            state.fill_batch(&mut batch, *end_index, record)
        });
        batch
    }

    /// Ends or requeues the writes of a batch that has run.
    pub(crate) fn finish_batch(
        &self,
        mut batch: Batch<S, W>,
        run: &mut RunState<S, W>,
        record: &WorkerRecord,
    ) {
        self.with_state(|state| state.end_batch(&mut batch, run, record));
        let Batch { mut writes, mut keys, .. } = batch;
        for chunk in writes.chunks(STEP_LIMIT) {
            if chunk.iter().any(|write| write.limited_group().is_some()) {
                self.with_state(|state| state.release_group_permits(chunk));
            }
        }
        match run.failure.take() {
            None => {
                for write in writes {
                    self.completion.end_and_drop(Outcome::with_result(write));
                }
            }
            Some(AttemptFailure::RetryAfter(delay)) => {
                // Each write goes to the front of a queue, so the last must be the first to move.
                keys.reverse();
                let mut remaining = writes.into_iter().rev().peekable();
                self.run_in_steps(|state| {
                    for write in remaining.by_ref().take(STEP_LIMIT) {
                        state.requeue_write(write, delay);
                    }
                    if remaining.peek().is_none() { Ok(()) } else { Err(Interrupted) }
                });
            }
            Some(failure) => {
                let write = writes.pop().expect("only a lone write fails");
                let outcome = self.with_state(|state| state.end_lone_write(write, failure));
                self.completion.end_and_drop(outcome);
            }
        }
        for chunk in keys.chunks(STEP_LIMIT) {
            if run.has_work_to_return() {
                self.return_work(run, record);
            }
            run.delivered_keys.extend(chunk.iter().copied());
        }
    }

    /// As [`drain_inbox`](Self::drain_inbox), for one hold of the lock. Also returns whether that was
    /// enough. A step that is left over counts as a task that could start.
    pub(crate) fn poll_inbox(&self, end_index: u64) -> (usize, bool) {
        let (startable_count, is_done) = self.with_state(|state| {
            let is_done = state.drain_inbox(end_index).is_ok();
            (state.count_startable(), is_done)
        });
        if !is_done {
            yield_lock(&self.state);
        }
        (startable_count.max(usize::from(!is_done)), is_done)
    }

    /// Handles the commands and due timers, and examines the tasks below `end_index`. Returns how
    /// many workers could then start a task.
    pub(crate) fn drain_inbox(&self, end_index: u64) -> usize {
        self.run_in_steps(|state| state.drain_inbox(end_index).map(|()| state.count_startable()))
    }

    /// How many workers could start a task, without any step of [`drain_inbox`](Self::drain_inbox).
    pub(crate) fn count_startable(&self) -> usize {
        self.with_state(State::count_startable)
    }

    /// When the next delay ends, deadline passes or gate opens.
    pub(crate) fn get_next_timer(&self) -> Time {
        self.with_state(|state| state.next_timer())
    }

    pub(crate) fn join_cpu_limit(&self, registration: &PoolRegistration) {
        self.with_state(|state| state.join_cpu_limit(registration));
    }

    pub(crate) fn set_limits(&self, limits: SchedulerLimits) {
        self.with_state(|state| state.set_limits(limits));
        if self.drain_inbox(0) > 0 {
            self.workers.notify_worker();
        }
    }

    /// Applies the lifecycle's current phase to the waiting tasks, and to all later ones.
    pub(crate) fn apply_phase(&self) {
        self.drain_inbox(u64::MAX);
        let mut sweep = self.with_state(State::begin_sweep);
        self.run_in_steps(|state| state.collect_tasks(&mut sweep));
        sweep.sort_tasks();
        self.run_in_steps(|state| state.sweep_tasks(&mut sweep));
        if self.drain_inbox(0) > 0 {
            self.workers.notify_worker();
        }
    }

    /// See [`State::get_unfinished_tasks`].
    pub(crate) fn get_unfinished_tasks(&self) -> (Vec<RunningTask>, u64) {
        self.with_state(|state| state.get_unfinished_tasks())
    }

    /// The `count` longest key queues, the longest first.
    pub(crate) fn get_key_queues(&self, count: usize) -> Vec<KeyQueue> {
        let mut queues = Vec::new();
        for shard_index in 0..SHARD_COUNT {
            queues.extend(self.with_state(|state| state.get_key_queues(shard_index, count)));
            yield_lock(&self.state);
        }
        queues.sort_unstable_by_key(|queue| (Reverse(queue.waiting_count), queue.key));
        queues.truncate(count);
        queues
    }

    /// Refreshes the age of the oldest waiting task, and frees what a spike has left.
    pub(crate) fn run_upkeep(&self) {
        self.with_state(|state| {
            state.refresh_oldest_wait();
            state.trim_memory();
        });
    }

    #[cfg(all(test, not(tickpool_loom)))]
    pub(crate) fn hold_lock<R>(&self, operation: impl FnOnce() -> R) -> R {
        self.with_state(|_| operation())
    }
}
