//! The finished list, and the signal that it is not empty.

mod ready_signal;

pub(crate) use ready_signal::{ReadyHooks, ReadySignal};

use std::sync::Arc;

use crate::admission::Admission;
use crate::queue::{Consumer, Producer, new_queue};
use crate::stats::PoolCounters;
use crate::sync::{CachePadded, Counter};
use crate::task::{TaskBox, TaskError};
use crate::threads::BackgroundThread;
use crate::unwind;

/// A task that has run or failed. Only the pointer moves: the task stays in its slot.
pub(crate) struct Outcome<S: 'static, W: 'static> {
    pub(crate) task: TaskBox<S, W>,
    /// Boxed, so that an outcome is two words and moves in registers.
    pub(crate) failure: Option<Box<Failure>>,
}

pub(crate) enum Failure {
    /// The task has a result, which is the error of its last attempt.
    Rejected,
    Error(TaskError),
}

impl<S, W> Outcome<S, W> {
    #[inline(always)]
    pub(crate) fn with_result(task: TaskBox<S, W>) -> Self {
        Self { task, failure: None }
    }

    pub(crate) fn with_error(task: TaskBox<S, W>, error: TaskError) -> Self {
        Self { task, failure: Some(Failure::Error(error).into()) }
    }

    /// Takes the error with which the task ends instead of a result.
    pub(crate) fn take_error(&mut self) -> Option<TaskError> {
        match *self.failure.take_if(|it| matches!(**it, Failure::Error(_)))? {
            Failure::Error(error) => Some(error),
            Failure::Rejected => None,
        }
    }

    #[inline(always)]
    pub(crate) fn has_result(&self) -> bool {
        !matches!(self.failure.as_deref(), Some(Failure::Error(_)))
    }
}

/// Ends tasks: through the finished list, which a tick consumes, or directly.
pub(crate) struct Completion<S: 'static, W: 'static> {
    finished: Arc<Producer<Outcome<S, W>>>,
    /// How many outcomes ticks have taken from the finished list.
    presented_count: CachePadded<Counter>,
    signal: ReadySignal,
    admission: Arc<Admission>,
    counters: Arc<PoolCounters>,
    background: Arc<BackgroundThread>,
}

impl<S, W> Completion<S, W> {
    pub(crate) fn new(
        hooks: &Arc<ReadyHooks>,
        admission: Arc<Admission>,
        counters: Arc<PoolCounters>,
        background: Arc<BackgroundThread>,
    ) -> (Self, Consumer<Outcome<S, W>>) {
        let (finished, consumer) = new_queue();
        let presented_count = CachePadded::default();
        let signal = ReadySignal::new(hooks);
        (Self { finished, presented_count, signal, admission, counters, background }, consumer)
    }

    pub(crate) fn signal(&self) -> &ReadySignal {
        &self.signal
    }

    /// Appends to the finished list. The scheduler calls it under its lock, so it runs no hook.
    #[inline(always)]
    pub(crate) fn push_completion(&self, outcome: Outcome<S, W>) {
        self.finished.push(|| outcome);
    }

    /// As [`push_completion`](Self::push_completion), for the workers: see
    /// [`Producer::push_contended`].
    #[inline(always)]
    pub(crate) fn push_result(&self, next_slot: &mut usize, outcome: Outcome<S, W>) {
        self.finished.push_contended(next_slot, outcome);
    }

    /// Signals that the finished list is not empty, and returns whether any listener was notified.
    #[inline(always)]
    pub(crate) fn notify_ready(&self) -> bool {
        let has_fired = self.signal.fire();
        if has_fired {
            self.admission.waiters().notify_all();
        }
        has_fired
    }

    /// Tasks that the next tick would present.
    pub(crate) fn finished_count(&self) -> u64 {
        let presented_count = self.presented_count.get();
        self.finished.tail_index() - presented_count
    }

    /// Records that a tick has taken `presented_count` outcomes, and has ended `ended_count` tasks.
    pub(crate) fn record_tick(&self, presented_count: u64, ended_count: u64) {
        self.presented_count.add_exclusive(presented_count);
        if ended_count > 0 {
            self.counters.peak_pending.raise_to(self.admission.pending_count());
            self.admission.end_tasks(ended_count);
        }
    }

    /// Ends a task that no tick presents, because it ends on its worker or its pool has been dropped.
    /// Whoever receives the result finds the task counted. Returns what is left to be dropped.
    #[inline]
    fn end_without_tick(&self, mut outcome: Outcome<S, W>) -> TaskBox<S, W> {
        let mut error = outcome.take_error();
        let Outcome { mut task, failure } = outcome;
        if !task.ends_on_worker() {
            error.get_or_insert(TaskError::ShutDown);
            self.counters.unpresented.add(1);
        }
        if let Some(error) = &error {
            self.counters.count_failure(error, task.kind_index);
        } else if failure.is_some() {
            self.counters.count_rejection(task.kind_index);
        }
        self.admission.end_tasks(1);
        task.deliver(error);
        task
    }

    /// Ends a task without a tick, and drops it on the current thread.
    #[inline]
    pub(crate) fn end_and_drop(&self, outcome: Outcome<S, W>) {
        let task = self.end_without_tick(outcome);
        unwind::suppress_panic(|| drop(task));
    }

    /// Ends tasks that did not run, without a tick. Their captures are dropped in the background.
    pub(crate) fn end_failures(&self, outcomes: Vec<Outcome<S, W>>) {
        let admission = self.admission.clone();
        let end_task = |outcome| {
            admission.add_undropped_task();
            self.end_without_tick(outcome)
        };
        let tasks: Vec<_> = outcomes.into_iter().map(end_task).collect();
        self.background.run_job(move || {
            for task in tasks {
                unwind::suppress_panic(|| drop(task));
                admission.remove_undropped_task();
            }
        });
    }

    /// See [`Producer::trim_memory`].
    pub(crate) fn trim_memory(&self) -> bool {
        self.finished.trim_memory()
    }
}
