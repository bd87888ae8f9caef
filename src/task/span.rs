//! Carries the `tracing` dispatcher and span from `add_task` to every stage of the task.

use std::cell::Cell;
use std::mem::DropGuard;

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span, dispatcher};

use super::batched_write::BatchedWrite;
use super::definition::{Delivery, Task, TaskError, TaskState};
use super::worker::Worker;
use crate::unwind;

/// A span keeps its ancestors alive, so tasks that add each other inside new spans would nest them
/// without bound. A task this deep in such a chain runs outside of its span, which ends the chain.
const MAX_CHAIN_DEPTH: u8 = 32;

thread_local!(static CHAIN_DEPTH: Cell<u8> = const { Cell::new(0) });

pub(super) struct TraceContext {
    dispatch: Dispatch,
    /// Boxed, so that a small task that is added outside of any span still fits in its slot.
    span: Option<Box<(Span, u8)>>,
}

impl TraceContext {
    /// `None` if the current thread has no subscriber.
    #[inline]
    pub(super) fn capture() -> Option<Self> {
        // It runs while a slot is reserved, which a subscriber's panic must not leave unfilled.
        unwind::catch_panic(Self::read_current).map_err(unwind::drop_payload).ok()?
    }

    #[inline]
    fn read_current() -> Option<Self> {
        let dispatch =
            dispatcher::get_default(|it| (!it.is::<NoSubscriber>()).then(|| it.clone()))?;
        let span = Span::current();
        let depth = CHAIN_DEPTH.get() + 1;
        let is_followed = !span.is_disabled() && depth <= MAX_CHAIN_DEPTH;
        Some(Self { dispatch, span: is_followed.then(|| Box::new((span, depth))) })
    }

    pub(super) fn wrap_task<T>(self, task: T) -> Traced<T> {
        Traced { task, context: self }
    }

    fn run_inside<R>(&self, stage: impl FnOnce() -> R) -> R {
        let (span, depth) = self.span.as_deref().map(|(span, depth)| (span, *depth)).unzip();
        let previous_depth = CHAIN_DEPTH.replace(depth.unwrap_or(0));
        let _guard = DropGuard::new(previous_depth, |depth| CHAIN_DEPTH.set(depth));
        dispatcher::with_default(&self.dispatch, || {
            let _entered = span.map(Span::enter);
            stage()
        })
    }
}

impl Drop for TraceContext {
    /// A subscriber closes a span's parents through the current dispatcher.
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            dispatcher::with_default(&self.dispatch, || drop(span));
        }
    }
}

pub(super) struct Traced<T> {
    task: T,
    context: TraceContext,
}

impl<S, W, T: Task<S, W>> Task<S, W> for Traced<T> {
    fn process(&mut self, worker: &mut Worker<W>) {
        self.context.run_inside(|| self.task.process(worker));
    }

    fn present(&mut self, state: &mut S) -> TaskState {
        self.context.run_inside(|| self.task.present(state))
    }

    fn on_failed(&mut self, state: &mut S, error: TaskError) {
        self.context.run_inside(|| self.task.on_failed(state, error));
    }

    fn holds_keys_until_presented(&self) -> bool {
        self.task.holds_keys_until_presented()
    }

    fn name(&self) -> &'static str {
        self.task.name()
    }

    fn deliver(&mut self, delivery: Delivery) {
        self.task.deliver(delivery);
    }

    fn can_fail_here(&self) -> bool {
        self.task.can_fail_here()
    }

    fn is_replayable(&self) -> bool {
        self.task.is_replayable()
    }

    fn as_write(&mut self) -> Option<&mut dyn BatchedWrite<W>> {
        self.task.as_write()
    }
}
