//! What an async function may return.

use std::fmt::Debug;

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

/// Drops a `result` that nobody has read, and logs the error that the function returned, if any.
pub(super) fn discard_result<R: FunctionOutput>(function_name: &str, result: Result<R, TaskError>) {
    if let Ok(output) = &result
        && let Some(error) = output.get_error()
    {
        // Quoted, so that a line break in the error cannot pass for another log line.
        let text = format!("{error:?}");
        log::error!(target: "tickpool", "async function {function_name:?} failed: {text:?}");
    }
}
