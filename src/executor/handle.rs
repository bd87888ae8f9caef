//! The result of an async function.

use std::fmt::{self, Debug};
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use async_task::Task;

use super::functions::{Completion, Functions};
use super::output::{FunctionOutput, discard_result};
use super::waits::WaitReason;
use crate::task::TaskError;

/// The output of a spawned async function. Another function can await it.
///
/// It gives `Cancelled`, `Panicked` or `ShutDown` if the function did not return. Dropping the
/// handle does not cancel the function. An `Err` that the function returns is logged if it is never
/// taken from the handle.
pub struct FunctionHandle<R: FunctionOutput> {
    name: &'static str,
    state: HandleState<R>,
    functions: Rc<Functions>,
}

enum HandleState<R: FunctionOutput> {
    Spawned(Task<Completion<R>>),
    /// The executor had been shut down or dropped.
    Refused,
    Taken,
}

impl<R: FunctionOutput> FunctionHandle<R> {
    pub(super) fn new(
        name: &'static str,
        task: Option<Task<Completion<R>>>,
        functions: Rc<Functions>,
    ) -> Self {
        Self { name, state: task.map_or(HandleState::Refused, HandleState::Spawned), functions }
    }

    /// Whether the function has ended.
    pub fn is_finished(&self) -> bool {
        match &self.state {
            HandleState::Spawned(task) => task.is_finished(),
            HandleState::Refused | HandleState::Taken => true,
        }
    }

    /// The output, if the function has ended and the output has not been taken.
    pub fn try_take(&mut self) -> Option<Result<R, TaskError>> {
        // Polling an unfinished task would replace the waker of a function that awaits it.
        if !self.is_finished() {
            return None;
        }
        self.poll_result(&mut Context::from_waker(Waker::noop()))
    }

    fn poll_result(&mut self, context: &mut Context<'_>) -> Option<Result<R, TaskError>> {
        let result = match &mut self.state {
            HandleState::Spawned(task) => match Pin::new(task).poll(context) {
                Poll::Ready(completion) => completion.into_result(),
                Poll::Pending => return None,
            },
            HandleState::Refused => Err(TaskError::ShutDown),
            HandleState::Taken => return None,
        };
        self.state = HandleState::Taken;
        Some(result)
    }
}

impl<R: FunctionOutput> Future for FunctionHandle<R> {
    type Output = Result<R, TaskError>;

    /// # Panics
    /// If the output has been taken already.
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let is_taken = matches!(self.state, HandleState::Taken);
        assert!(!is_taken, "this handle's output has been taken already");
        if let Some(result) = self.poll_result(context) {
            return Poll::Ready(result);
        }
        self.functions.waits().report_wait(WaitReason::Dependency);
        Poll::Pending
    }
}

impl<R: FunctionOutput> Drop for FunctionHandle<R> {
    fn drop(&mut self) {
        if let Some(result) = self.try_take() {
            discard_result(self.name, result);
        } else if let HandleState::Spawned(task) = mem::replace(&mut self.state, HandleState::Taken)
        {
            task.detach();
        }
    }
}

impl<R: FunctionOutput> Debug for FunctionHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionHandle").field("is_finished", &self.is_finished()).finish()
    }
}
