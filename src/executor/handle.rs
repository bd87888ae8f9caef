//! The result of an async function.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Debug};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::timers::Timers;
use crate::task::TaskError;

/// What an async function of a [`TickExecutor`](crate::TickExecutor) may return: `()`, `!` or a
/// `Result`. Wrap any other value in `Ok`.
pub trait FunctionOutput: 'static {
    /// The error to log if nobody reads this output.
    fn get_error(&self) -> Option<&dyn Debug> {
        None
    }
}

impl FunctionOutput for () {}

impl FunctionOutput for ! {}

impl<T: 'static, E: Debug + 'static> FunctionOutput for Result<T, E> {
    fn get_error(&self) -> Option<&dyn Debug> {
        self.as_ref().err().map(|error| error as &dyn Debug)
    }
}

/// Shared by a function and its handle.
pub(super) struct OutputCell<R: FunctionOutput> {
    name: &'static str,
    output: RefCell<Option<Result<R, TaskError>>>,
    is_finished: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl<R: FunctionOutput> OutputCell<R> {
    /// Only the first call has an effect.
    pub(super) fn set_output(&self, output: Result<R, TaskError>) {
        if !self.is_finished.replace(true) {
            self.output.replace(Some(output));
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl<R: FunctionOutput> Drop for OutputCell<R> {
    fn drop(&mut self) {
        if let Some(Ok(output)) = self.output.get_mut()
            && let Some(error) = output.get_error()
        {
            // Quoted, so that a line break in the error cannot pass for another log line.
            log::error!(target: "tickpool", "async function {:?} failed: {:?}", self.name, format!("{error:?}"));
        }
    }
}

/// The output of a spawned async function. Another function can await it.
///
/// It gives `Cancelled`, `Panicked` or `ShutDown` if the function did not return. Dropping the
/// handle does not cancel the function. An `Err` that the function returns is logged if it is never
/// taken from the handle.
pub struct FunctionHandle<R: FunctionOutput> {
    cell: Rc<OutputCell<R>>,
    timers: Rc<Timers>,
}

impl<R: FunctionOutput> FunctionHandle<R> {
    pub(super) fn new(name: &'static str, timers: Rc<Timers>) -> (Self, Rc<OutputCell<R>>) {
        let (output, is_finished, waker) = Default::default();
        let cell = Rc::new(OutputCell { name, output, is_finished, waker });
        (Self { cell: cell.clone(), timers }, cell)
    }

    /// Whether the function has ended.
    pub fn is_finished(&self) -> bool {
        self.cell.is_finished.get()
    }

    /// The output, if the function has ended and the output has not been taken.
    pub fn try_take(&mut self) -> Option<Result<R, TaskError>> {
        self.cell.output.take()
    }
}

impl<R: FunctionOutput> Future for FunctionHandle<R> {
    type Output = Result<R, TaskError>;

    /// # Panics
    /// If the output has been taken already.
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_finished() {
            return Poll::Ready(
                self.try_take().expect("this handle's output has been taken already"),
            );
        }
        self.cell.waker.set(Some(context.waker().clone()));
        // Whether a shutdown waits is decided by the awaited function.
        self.timers.replace_is_sleeping(true);
        Poll::Pending
    }
}

impl<R: FunctionOutput> Debug for FunctionHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionHandle").field("is_finished", &self.is_finished()).finish()
    }
}
