//! Applies a shutdown's phase and policy to the tasks that are not running.
//!
//! A task fails when it holds its keys, so failures are in key order by themselves. A sweep visits
//! the tasks that would not move again without it: those that wait for a timer, or behind a task that
//! may never end.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Interrupted, STEP_LIMIT, State};
use crate::clock::Time;
use crate::lifecycle::ShutdownPolicy;
use crate::scheduler::waiting::{NodeId, Wait};
use crate::task::{GateState, TaskBox, TaskError, TaskFlags, WriterGate};

/// One pass over the tasks that were waiting when a phase began.
pub(in crate::scheduler) struct Sweep {
    /// The sequence number of the first task that is too recent for it.
    end_number: u64,
    next_page: usize,
    /// Each with its sequence number.
    tasks: Vec<(NodeId, u64)>,
}

impl Sweep {
    /// Puts the oldest task last, where it is taken first. It needs no lock.
    pub(in crate::scheduler) fn sort_tasks(&mut self) {
        self.tasks.sort_unstable_by_key(|&(_, number)| Reverse(number));
    }
}

impl<S, W> State<S, W> {
    /// Adopts the lifecycle's current phase.
    pub(in crate::scheduler) fn begin_sweep(&mut self) -> Sweep {
        self.phase = self.lifecycle.get_phase();
        if !self.phase.defers_late_outcomes() {
            for (_, outcome) in std::mem::take(&mut self.deferred_outcomes) {
                self.push_outcome(outcome);
            }
        }
        // The policy may shorten a writer's back-off.
        while self.waiting.open_due_gate(Time::NEVER) {}
        Sweep { end_number: self.next_sequence_number, next_page: 0, tasks: Vec::new() }
    }

    pub(in crate::scheduler) fn collect_tasks(&self, sweep: &mut Sweep) -> Result<(), Interrupted> {
        for _ in 0..STEP_LIMIT / 8 {
            let Some(ids) = self.waiting.iter_page(sweep.next_page) else { return Ok(()) };
            sweep.next_page += 1;
            let is_affected = |&id: &NodeId| {
                !self.phase.starts_tasks() || self.waiting.get_wait(id) == Wait::Timer
            };
            for id in ids.filter(is_affected) {
                let number = self.get_sequence_number(self.waiting.get_task(id));
                if number < sweep.end_number {
                    sweep.tasks.push((id, number));
                }
            }
        }
        Err(Interrupted)
    }

    pub(in crate::scheduler) fn sweep_tasks(
        &mut self,
        sweep: &mut Sweep,
    ) -> Result<(), Interrupted> {
        for _ in 0..STEP_LIMIT {
            let Some((id, number)) = sweep.tasks.pop() else { return Ok(()) };
            if !self.waiting.contains_task(id, number as u32) {
                continue;
            }
            if self.phase.fails_waiting_task(self.waiting.get_task(id).ends_on_worker()) {
                self.fail_waiting_task(id, TaskError::ShutDown);
            } else if self.phase.starts_tasks() && self.waiting.get_wait(id) == Wait::Timer {
                let task = self.waiting.remove_task(id);
                self.advance_holder(task);
            }
        }
        Err(Interrupted)
    }

    /// For a task that holds its keys: adjusts its delay, and returns it if it may still run.
    #[cold]
    pub(super) fn apply_shutdown(&mut self, mut task: TaskBox<S, W>) -> Option<TaskBox<S, W>> {
        let policy = self.get_policy().expect("the pool is not open");
        if task.flags.contains(TaskFlags::IS_DELAYED | TaskFlags::IS_RETRYING) {
            task.runnable_at = policy.shorten_back_off(self.now(), task.runnable_at);
        } else if policy.skips_delays() {
            task.flags -= TaskFlags::IS_DELAYED;
        }
        let is_too_late =
            task.flags.contains(TaskFlags::IS_DELAYED) && task.runnable_at >= policy.deadline();
        if is_too_late
            || self.phase.fails_waiting_task(task.ends_on_worker())
            || self.has_failed_key(task.keys())
        {
            self.fail_at_shutdown(task);
            return None;
        }
        Some(task)
    }

    /// Whether a write that finds its writer's gate in `state` could no longer be stored in time.
    pub(super) fn is_outage_final(&self, gate: &WriterGate, state: GateState) -> bool {
        let wait = match state {
            GateState::ClosedFor(duration) => duration,
            GateState::Open | GateState::Closed => Duration::ZERO,
        };
        self.get_policy().is_some_and(|policy| self.now().after(wait) >= policy.deadline())
            && gate.is_in_outage()
    }

    /// `None` until a phase that has a policy has been applied.
    pub(super) fn get_policy(&self) -> Option<&ShutdownPolicy> {
        self.lifecycle.get_policy().filter(|_| !self.phase.is_open())
    }

    /// Fails a task that holds its keys. If it has started, can be replayed, or is itself behind such
    /// a task, the tasks behind it fail too. The stored writes then have no gap.
    pub(super) fn fail_at_shutdown(&mut self, mut task: TaskBox<S, W>) {
        if task.flags.contains(TaskFlags::HAS_STARTED)
            || task.job.is_replayable()
            || self.has_failed_key(task.keys())
        {
            self.mark_failed_keys(task.keys());
        }
        self.fail_task(task, TaskError::ShutDown);
    }

    pub(super) fn mark_failed_keys(&mut self, keys: &[u64]) {
        for &key in keys {
            self.failed_keys.insert(key, ());
        }
    }

    pub(super) fn has_failed_key(&self, keys: &[u64]) -> bool {
        keys.iter().any(|&key| self.failed_keys.get(key).is_some())
    }
}
