//! The kinds of closure that a task can be made of.

use std::any::type_name;

use super::definition::TaskError;
use super::worker::Worker;

/// The closure inside a [`Closure`](crate::Closure), which makes a `T` on a worker whose resource is
/// `W`. Only this crate implements it; name it to write a function that returns
/// `Closure<impl Work<W, T>, T>`.
pub trait Work<W, T>: Named + Send + Sized + 'static {
    /// See `Task::is_replayable`.
    #[doc(hidden)]
    const IS_REPLAYABLE: bool = false;

    #[doc(hidden)]
    fn run(self, worker: &mut Worker<W>) -> Step<Self, T>;

    /// What the recipient gets if the pool ends the task with `error` before it is done.
    #[doc(hidden)]
    fn take_partial_result(&mut self, error: TaskError) -> Result<T, TaskError> {
        Err(error)
    }

    /// Whether `result` is a failure, which must be logged if the task has no recipient.
    #[doc(hidden)]
    fn is_failure(_result: &T) -> bool {
        false
    }
}

#[derive(Debug)]
pub enum Step<F, T> {
    Done(T),
    /// The work has told its `Worker` how it continues.
    Unfinished(F),
}

pub trait Named {
    /// Stored beside the closure, because it outlives it. It takes no space if it is the type's.
    type Name: Copy + Send + 'static;
    const DEFAULT_NAME: Self::Name;

    fn get_text(name: Self::Name) -> &'static str;
}

#[derive(Debug)]
pub struct Plain<F>(pub(super) F);
#[derive(Debug)]
pub struct WithWorker<F>(pub(super) F);
#[derive(Debug)]
pub struct Renamed<F>(pub(super) F);

/// Names a wrapper after the closure that is its first type parameter.
macro_rules! impl_named {
    ($wrapper:ident<F $(, $parameter:ident)*>) => {
        impl<F $(, $parameter)*> Named for $wrapper<F $(, $parameter)*> {
            type Name = ();
            const DEFAULT_NAME: () = ();

            fn get_text((): ()) -> &'static str {
                type_name::<F>()
            }
        }
    };
}
pub(super) use impl_named;

impl_named!(Plain<F>);
impl_named!(WithWorker<F>);

impl<F> Named for Renamed<F> {
    type Name = &'static str;
    const DEFAULT_NAME: &'static str = "";

    fn get_text(name: &'static str) -> &'static str {
        name
    }
}

impl<W, T, F: FnOnce() -> T + Send + 'static> Work<W, T> for Plain<F> {
    #[inline]
    fn run(self, _: &mut Worker<W>) -> Step<Self, T> {
        Step::Done(self.0())
    }
}

impl<W, T, F: FnOnce(&mut Worker<W>) -> T + Send + 'static> Work<W, T> for WithWorker<F> {
    #[inline]
    fn run(self, worker: &mut Worker<W>) -> Step<Self, T> {
        Step::Done(self.0(worker))
    }
}

impl<W, T, F: Work<W, T>> Work<W, T> for Renamed<F> {
    const IS_REPLAYABLE: bool = F::IS_REPLAYABLE;

    #[inline]
    fn run(self, worker: &mut Worker<W>) -> Step<Self, T> {
        match self.0.run(worker) {
            Step::Done(result) => Step::Done(result),
            Step::Unfinished(work) => Step::Unfinished(Self(work)),
        }
    }

    fn take_partial_result(&mut self, error: TaskError) -> Result<T, TaskError> {
        self.0.take_partial_result(error)
    }

    fn is_failure(result: &T) -> bool {
        F::is_failure(result)
    }
}
