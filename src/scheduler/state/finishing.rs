//! Takes a task back from its worker.

use super::State;
use crate::completion::Outcome;
use crate::cpu_limit::{Charge, RunUsage};
use crate::scheduler::run::{FinishedWork, Run, RunReport};
use crate::stats::WorkerRecord;
use crate::task::{AttemptFailure, Priority, TaskBox, TaskError, TaskFlags};

impl<S, W> State<S, W> {
    #[inline(always)]
    pub(in crate::scheduler) fn return_work(
        &mut self,
        work: FinishedWork<S, W>,
        record: &WorkerRecord,
    ) {
        match work {
            FinishedWork::Keys(keys) => self.waiting.release_keys(&keys),
            FinishedWork::Run(run, report) => {
                let started_at = record.started_at();
                let holds_keys = report.holds_keys_until_presented && self.phase.presents_results();
                let Some(mut outcome) = self.finish_run(run, report, record) else { return };
                if !holds_keys {
                    self.release_keys(&mut outcome.task);
                }
                if self.phase.defers_late_outcomes() && self.has_failed_key(outcome.task.keys()) {
                    self.deferred_outcomes.push((started_at.unwrap_or_default(), outcome));
                } else {
                    self.push_outcome(outcome);
                }
            }
        }
    }

    /// Returns the task's outcome, unless it is to be retried. The task still holds its keys.
    #[inline(always)]
    pub(in crate::scheduler) fn finish_run(
        &mut self,
        run: Run<S, W>,
        report: RunReport,
        record: &WorkerRecord,
    ) -> Option<Outcome<S, W>> {
        let Run { task, charge, .. } = run;
        self.end_run(task.priority, charge, report.usage, record);
        self.release_group_permit(&task);
        match report.failure {
            None => Some(Outcome::with_result(task)),
            Some(failure) => self.handle_failure(task, failure),
        }
    }

    #[inline(always)]
    pub(super) fn end_run(
        &mut self,
        priority: Priority,
        charge: Charge,
        usage: RunUsage,
        record: &WorkerRecord,
    ) {
        let now = self.now();
        self.waiting.fair_queue_mut().end_run(charge, usage, now);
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
            AttemptFailure::Rejected => Some(Outcome { task, error: None, is_rejected: true }),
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
