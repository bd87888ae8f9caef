//! Takes a task back from its worker.

use super::State;
use crate::completion::{Failure, Outcome};
use crate::scheduler::run::RunState;
use crate::stats::WorkerRecord;
use crate::task::{AttemptFailure, Priority, TaskBox, TaskError, TaskFlags};

impl<S, W> State<S, W> {
    #[inline(always)]
    pub(in crate::scheduler) fn return_work(
        &mut self,
        run: &mut RunState<S, W>,
        record: &WorkerRecord,
    ) {
        let Some(task) = run.finished_task.take() else {
            self.waiting.release_keys(&run.delivered_keys);
            return run.delivered_keys.clear();
        };
        let started_at = record.started_at();
        let Some(mut outcome) = self.finish_run(task, run, record) else { return };
        if !run.holds_keys_until_presented || !self.phase.presents_results() {
            self.release_keys(&mut outcome.task);
        }
        if self.phase.defers_late_outcomes() && self.has_failed_key(outcome.task.keys()) {
            self.deferred_outcomes.push((started_at.unwrap_or_default(), outcome));
        } else {
            self.push_outcome(outcome);
        }
    }

    /// Returns the task's outcome, unless it is to be retried. The task still holds its keys.
    #[inline(always)]
    pub(in crate::scheduler) fn finish_run(
        &mut self,
        task: TaskBox<S, W>,
        run: &mut RunState<S, W>,
        record: &WorkerRecord,
    ) -> Option<Outcome<S, W>> {
        self.end_run(task.priority, run, record);
        self.release_group_permit(&task);
        if run.failure.is_none() {
            return Some(Outcome::with_result(task));
        }
        self.handle_failure(task, run.failure.take()?)
    }

    #[inline(always)]
    pub(super) fn end_run(
        &mut self,
        priority: Priority,
        run: &RunState<S, W>,
        record: &WorkerRecord,
    ) {
        let now = self.now();
        self.waiting.fair_queue_mut().end_run(run.charge, run.usage, now);
        self.low_priority_count -= usize::from(priority == Priority::Low);
        record.end_run();
    }

    #[cold]
    pub(super) fn handle_failure(
        &mut self,
        mut task: TaskBox<S, W>,
        failure: AttemptFailure,
    ) -> Option<Outcome<S, W>> {
        match failure {
            AttemptFailure::Rejected => {
                Some(Outcome { task, failure: Some(Failure::Rejected.into()) })
            }
            AttemptFailure::Panicked(message) => {
                Some(Outcome::with_error(task, TaskError::Panicked { message: message.into() }))
            }
            AttemptFailure::RetryAfter(_) if self.phase.fails_waiting_task(false) => {
                Some(Outcome::with_error(task, TaskError::ShutDown))
            }
            AttemptFailure::RetryAfter(delay) => {
                task.flags |= TaskFlags::IS_DELAYED | TaskFlags::IS_RETRYING;
                task.runnable_at = self.now().after(delay);
                self.reschedule_task(task);
                None
            }
        }
    }
}
