//! What an async function can do.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::functions::Functions;
use super::handle::FunctionHandle;
use super::output::FunctionOutput;
use super::sleep::{Interval, Sleep, TimedOut};
use super::state_slot::StateSlot;
use super::timers::{TimerKind, Timers};
use crate::task::{CancelToken, TokenRef};

/// An async function's access to its [`TickExecutor`](crate::TickExecutor) and to the state `S`.
/// Clones are the same context. Keep one in the world to spawn functions from callbacks.
pub struct TickContext<S>(Rc<ContextParts<S>>);

struct ContextParts<S> {
    state: StateSlot<S>,
    timers: Rc<Timers>,
    functions: Rc<Functions>,
}

impl<S: 'static> TickContext<S> {
    pub(super) fn new(timers: Rc<Timers>, functions: Rc<Functions>) -> Self {
        Self(Rc::new(ContextParts { state: StateSlot::new(), timers, functions }))
    }

    pub(super) fn lend_state<R>(&self, state: &mut S, body: impl FnOnce() -> R) -> R {
        self.0.state.lend_state(state, body)
    }

    /// Calls `access` with the state that was passed to the current tick, and returns its result.
    /// The borrow cannot last across an `.await`.
    ///
    /// # Panics
    /// If it is called inside another `with_state`, or outside of the executor's tick.
    #[track_caller]
    pub fn with_state<R>(&self, access: impl FnOnce(&mut S) -> R) -> R {
        self.0.state.with_state(access)
    }

    /// See [`TickExecutor::spawn`](crate::TickExecutor::spawn).
    pub fn spawn<R: FunctionOutput>(
        &self,
        function: impl AsyncFnOnce(Self) -> R + 'static,
    ) -> FunctionHandle<R> {
        self.spawn_function(None, function)
    }

    /// See [`TickExecutor::spawn_cancellable`](crate::TickExecutor::spawn_cancellable).
    pub fn spawn_cancellable<R: FunctionOutput>(
        &self,
        token: &CancelToken,
        function: impl AsyncFnOnce(Self) -> R + 'static,
    ) -> FunctionHandle<R> {
        self.spawn_function(Some(token.take_reference()), function)
    }

    fn spawn_function<R: FunctionOutput, F: AsyncFnOnce(Self) -> R + 'static>(
        &self,
        token: Option<TokenRef>,
        function: F,
    ) -> FunctionHandle<R> {
        let name = std::any::type_name::<F>();
        let context = self.clone();
        let make_future = move || async move { function(context).await };
        let task = self.0.functions.spawn_future(name, token, make_future);
        FunctionHandle::new(name, task, self.0.functions.clone())
    }

    /// The executor's time: when the current tick began, or the clock's time between ticks.
    pub fn now(&self) -> Instant {
        self.0.timers.now().to_instant()
    }

    /// Completes in the first tick that begins at least `duration` after [`now`](Self::now), and
    /// never in the current one. `sleep(Duration::ZERO)` therefore waits for the next tick.
    ///
    /// A shutdown waits for a sleep that is due before its deadline. Any other never completes; the
    /// function is dropped, and counts in
    /// [`unfinished_functions`](crate::ShutdownReport::unfinished_functions). Use an
    /// [`interval`](Self::interval) for periodic work.
    pub fn sleep(&self, duration: Duration) -> Sleep {
        Sleep::start(self.0.timers.clone(), TimerKind::Sleep, duration)
    }

    /// A timer whose first tick is one `period` after [`now`](Self::now).
    ///
    /// It marks periodic work. Once a shutdown has begun it never completes, and a function that
    /// waits for it is dropped without being reported. That includes a function that races it
    /// against a future which the executor cannot observe, such as a channel's.
    ///
    /// # Panics
    /// If `period` is zero.
    pub fn interval(&self, period: Duration) -> Interval {
        Interval::new(self.0.timers.clone(), period)
    }

    /// Awaits `future` for up to `duration` after [`now`](Self::now), and then drops it. Dropping a
    /// task's handle does not cancel the task.
    ///
    /// A shutdown waits for `future` as it would without the timeout. Prefer this to a race against
    /// a [`sleep`](Self::sleep), which hides a future such as a channel's from the shutdown.
    pub fn timeout<F: IntoFuture>(
        &self,
        duration: Duration,
        future: F,
    ) -> impl Future<Output = Result<F::Output, TimedOut>> + use<S, F> {
        let mut timer = Sleep::start(self.0.timers.clone(), TimerKind::Timeout, duration);
        let functions = self.0.functions.clone();
        async move {
            let mut future = pin!(future.into_future());
            let output = poll_fn(|context| {
                match functions.waits().poll_future(|| future.as_mut().poll(context)) {
                    Poll::Ready(output) => Poll::Ready(Ok(output)),
                    Poll::Pending => Pin::new(&mut timer).poll(context).map(|()| Err(TimedOut)),
                }
            });
            output.await
        }
    }
}

impl<S> Clone for TickContext<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for TickContext<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TickContext").finish_non_exhaustive()
    }
}
