//! The executor's tick, and its part in a shutdown.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::context::TickContext;
use super::functions::{Functions, WakeEvent, WakeQueue};
use super::handle::{FunctionHandle, FunctionOutput};
use super::timers::Timers;
use crate::clock::{Clock, ManualClock, Time};
use crate::completion::ReadyHooks;
use crate::context::{PoolId, ThreadContext};
use crate::queue::Consumer;
use crate::shutdown::{Member, NextWork, Participant, ShutdownReport, Stoppable};
use crate::sync::Waiters;
use crate::task::CancelToken;
use crate::unwind::{self, FirstPanic};

/// The wake queue's unused memory is freed after this many ticks, a second or a few at usual rates.
const TICKS_PER_TRIM: u64 = 128;
/// After a shutdown's deadline, functions are polled in up to this many ticks, so that they can
/// handle the errors of their tasks. A function that wakes itself must not prolong that.
const MAX_FINAL_TICKS: usize = 16;

/// What an executor's tick did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutorReport {
    /// How many functions were polled.
    pub polled: usize,
    /// Wake-ups that the next tick would handle.
    pub remaining: usize,
}

/// Runs async functions on the main thread, inside its [`tick`](Self::tick).
///
/// A function need not be `Send`. It can await the [`TaskHandle`](crate::TaskHandle)s of any pool and
/// any other future that needs no particular runtime, and it reaches the world between awaits
/// through [`TickContext::with_state`].
///
/// ```
/// use tickpool::{Config, ThreadPool, TickExecutor, task};
///
/// let pool = ThreadPool::<()>::new(Config::default())?;
/// let (mut executor, database) = (TickExecutor::<Vec<&str>>::new(), pool.submitter());
/// executor.spawn(async move |context| {
///     let name = database.spawn(task(|| "ranger"))?.await?;
///     context.with_state(|online| online.push(name));
///     anyhow::Ok(())
/// });
///
/// let mut online = Vec::new();
/// while executor.pending_count() > 0 {
///     executor.wait_until_woken(std::time::Duration::from_secs(1));
///     executor.tick(&mut online);
/// }
/// assert_eq!(online, ["ranger"]);
/// # anyhow::Ok(())
/// ```
///
/// Stop it together with the pools, through [`shutdown_all`](crate::shutdown_all). Dropping it drops
/// its functions. That never cancels a task which a pool has accepted.
pub struct TickExecutor<S: 'static = ()> {
    id: PoolId,
    context: TickContext<S>,
    functions: Rc<Functions>,
    timers: Rc<Timers>,
    queue: Arc<WakeQueue>,
    events: Consumer<WakeEvent>,
    hooks: Arc<ReadyHooks>,
    tick_count: u64,
}

impl<S> TickExecutor<S> {
    /// An executor on the real clock.
    pub fn new() -> Self {
        Self::from_clock(Clock::System)
    }

    /// For tests: an executor whose timers follow `clock`.
    pub fn with_clock(clock: &ManualClock) -> Self {
        Self::from_clock(Clock::Manual(clock.clone()))
    }

    fn from_clock(clock: Clock) -> Self {
        let (hooks, timers) = (Arc::default(), Rc::new(Timers::new(clock)));
        let (queue, events) = WakeQueue::new(&hooks);
        let functions = Rc::new(Functions::new(queue.clone(), timers.clone()));
        let context = TickContext::new(timers.clone(), functions.clone());
        Self {
            id: PoolId::allocate(),
            context,
            functions,
            timers,
            queue,
            events,
            hooks,
            tick_count: 0,
        }
    }

    /// Starts `function` in the next tick. Like a callback, it may add tasks past `max_pending`.
    pub fn spawn<R: FunctionOutput>(
        &self,
        function: impl AsyncFnOnce(TickContext<S>) -> R + 'static,
    ) -> FunctionHandle<R> {
        self.context.spawn(function)
    }

    /// As [`spawn`](Self::spawn), but once `token` is cancelled the function is never polled again,
    /// and a tick drops it.
    pub fn spawn_cancellable<R: FunctionOutput>(
        &self,
        token: &CancelToken,
        function: impl AsyncFnOnce(TickContext<S>) -> R + 'static,
    ) -> FunctionHandle<R> {
        self.context.spawn_cancellable(token, function)
    }

    /// The context that functions are given.
    pub fn context(&self) -> TickContext<S> {
        self.context.clone()
    }

    /// How many functions have been spawned and have not ended.
    pub fn pending_count(&self) -> usize {
        self.functions.len()
    }

    /// Polls, once each, the functions that had been woken or whose timers were due when the call
    /// began.
    ///
    /// # Panics
    /// If a function does. That function is over, and all others stay for the next tick.
    pub fn tick(&mut self, state: &mut S) -> ExecutorReport {
        self.poll_functions(state, None)
    }

    /// As [`tick`](Self::tick), but stops after the poll that uses up `budget`. It polls at least
    /// one function if any is woken, and keeps the rest in order.
    pub fn tick_within(&mut self, state: &mut S, budget: Duration) -> ExecutorReport {
        self.poll_functions(state, Some(self.timers.clock().now().after(budget)))
    }

    /// Sleeps until a function is woken, a timer is due or `timeout` has passed. Returns whether a
    /// tick has something to do. On a manual clock, it does not wait for timers.
    pub fn wait_until_woken(&self, timeout: Duration) -> bool {
        let (clock, due, head_index) =
            (self.timers.clock(), self.timers.next_due(), self.events.head_index());
        let until_due = clock.as_manual().map_or_else(|| due.since(clock.now()), |_| timeout);
        let has_work = || self.queue.tail_index() > head_index || due <= clock.now();
        self.events.has_stalled()
            || self.queue.waiters().wait_until(timeout.min(until_due), has_work)
    }

    /// When the next sleep, interval or timeout is due. [`ready`](Self::ready) does not cover these.
    pub fn next_timer(&self) -> Option<Instant> {
        Some(self.timers.next_due()).filter(|&due| due != Time::NEVER).map(Time::to_instant)
    }

    /// A channel that gets a message when a function has been woken, as
    /// [`ThreadPool::ready`](crate::ThreadPool::ready) does for results.
    pub fn ready(&self) -> Receiver<()> {
        let receiver = self.queue.signal().get_receiver();
        self.add_listener();
        receiver
    }

    /// Has `waker` called whenever [`ready`](Self::ready) would get a message, on any thread.
    pub fn on_ready(&self, waker: impl Fn() + Send + Sync + 'static) {
        self.hooks.push(Box::new(waker));
        self.add_listener();
    }

    fn add_listener(&self) {
        self.queue.signal().add_listener();
        self.signal_remaining();
    }

    fn count_woken(&self) -> usize {
        (self.queue.tail_index() - self.events.head_index()) as usize
            + usize::from(self.events.has_stalled())
    }

    fn signal_remaining(&self) -> usize {
        let remaining = self.count_woken();
        if remaining > 0 {
            self.queue.signal().fire();
        }
        remaining
    }

    fn poll_functions(&mut self, state: &mut S, budget_end: Option<Time>) -> ExecutorReport {
        let timers = self.timers.clone();
        let _tick = timers.enter_tick();
        timers.wake_due_timers();
        self.queue.signal().rearm();
        let context = self.context.clone();
        let (polled, panic) = context.lend_state(state, || self.run_events(budget_end));
        self.tick_count += 1;
        if self.tick_count.is_multiple_of(TICKS_PER_TRIM) {
            self.queue.trim_memory();
        }
        let remaining = self.signal_remaining();
        panic.resume();
        ExecutorReport { polled, remaining }
    }

    /// Handles the events that are queued now. Returns the number of polls, and a panic that ended
    /// them.
    fn run_events(&mut self, budget_end: Option<Time>) -> (usize, FirstPanic) {
        let (_context, mut polled) = (ThreadContext::Callback(self.id).enter(), 0);
        self.events.refresh_tail();
        while let Some(event) = self.events.pop_value() {
            match event {
                WakeEvent::Cancelled(token) => self.functions.wake_cancelled(&token),
                WakeEvent::Woken(runnable) => {
                    runnable.run();
                    polled += 1;
                    let panic = self.functions.take_panic();
                    if panic.is_set()
                        || budget_end.is_some_and(|end| self.timers.clock().now() >= end)
                    {
                        return (polled, panic);
                    }
                }
            }
        }
        (polled, FirstPanic::default())
    }

    /// Drops every function, on this thread. It waits for a wake-up that another thread has begun.
    fn drop_functions(&mut self, panic: &mut FirstPanic) {
        self.functions.close();
        while self.functions.len() > 0 {
            let (polled, caught) = self.run_events(None);
            panic.catch(|| caught.resume());
            if polled == 0 {
                std::thread::yield_now();
            }
        }
    }
}

impl<S> Participant<S> for TickExecutor<S> {
    fn id(&self) -> PoolId {
        self.id
    }

    fn clock(&self) -> Clock {
        self.timers.clock().clone()
    }

    fn get_waiters(&self) -> Arc<Waiters> {
        self.queue.waiters().clone()
    }

    fn begin_shutdown(&mut self, _: &[PoolId], _: Time) {
        self.timers.suspend_sleeps();
    }

    fn ended_count(&self) -> u64 {
        0
    }

    fn accepted_count(&self) -> u64 {
        (self.functions.count_in_progress() + self.count_woken()) as u64
    }

    fn run_tick(&mut self, state: &mut S) {
        self.tick(state);
    }

    fn get_next_work(&mut self) -> NextWork {
        if self.count_woken() > 0 { NextWork::Now } else { NextWork::At(self.timers.next_due()) }
    }

    fn stop_work(&mut self, _: bool) {}

    fn finish_shutdown(
        &mut self,
        state: &mut S,
        _: Time,
        report: &mut ShutdownReport,
        panic: &mut FirstPanic,
    ) {
        let mut final_ticks = 0..MAX_FINAL_TICKS;
        while self.count_woken() > 0 && final_ticks.next().is_some() {
            panic.catch(|| self.tick(state));
        }
        let unfinished_count = self.functions.count_in_progress();
        report.unfinished_functions += unfinished_count;
        // Destructors may still use the state.
        self.context.clone().lend_state(state, || self.drop_functions(panic));
        if unfinished_count > 0 {
            let count = format_args!("{unfinished_count} async functions");
            panic.catch(
                || log::warn!(target: "tickpool", "the shutdown dropped {count} in progress"),
            );
        }
    }

    fn finishes_last(&self) -> bool {
        true
    }
}

impl<S> Stoppable<S> for TickExecutor<S> {
    fn as_member(&mut self) -> Member<'_, S> {
        Member(self)
    }
}

impl<S> Default for TickExecutor<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Drop for TickExecutor<S> {
    fn drop(&mut self) {
        let mut panic = FirstPanic::default();
        self.drop_functions(&mut panic);
        unwind::suppress_panic(|| panic.resume());
    }
}

impl<S> fmt::Debug for TickExecutor<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TickExecutor").field("pending_count", &self.pending_count()).finish()
    }
}
