//! The executor and its tick.

mod shutdown;

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::budget::Budget;
use super::context::TickContext;
use super::functions::Functions;
use super::handle::FunctionHandle;
use super::output::FunctionOutput;
use super::timers::Timers;
use super::waits::WaitTracker;
use super::wake_queue::WakeReceiver;
use crate::clock::{Clock, ManualClock, Time};
use crate::completion::ReadyHooks;
use crate::context::{PoolId, ThreadContext};
use crate::task::CancelToken;
use crate::unwind::{self, FirstPanic};

/// Unused memory is freed after this many ticks, a second or a few at usual rates.
const TICKS_PER_TRIM: u64 = 128;

/// What an executor's tick did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutorReport {
    /// How many functions were polled.
    pub polled: usize,
    /// Wake-ups that the next tick would handle. The due timers that the budget left count as one.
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
/// let database = pool.submitter();
/// let mut executor = TickExecutor::<Vec<&str>>::new();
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
    receiver: WakeReceiver,
    hooks: Arc<ReadyHooks>,
    tick_count: u64,
}

impl<S> TickExecutor<S> {
    /// An executor on the real clock.
    pub fn new() -> Self {
        Self::from_clock(Clock::System)
    }

    /// An executor whose timers follow `clock`, for tests or for game time.
    ///
    /// A game that advances the clock in each tick that it simulates gets timers that pause with
    /// it. Functions that await tasks still run during a pause, and the budget of
    /// [`tick_within`](Self::tick_within) still limits real time.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickpool::{ManualClock, TickExecutor};
    ///
    /// const STEP: Duration = Duration::from_millis(50);
    ///
    /// let game_time = ManualClock::new();
    /// let mut executor = TickExecutor::with_clock(&game_time);
    /// let respawn_delay = executor.context().sleep(10 * STEP);
    /// executor.spawn(async move |context| {
    ///     respawn_delay.await;
    ///     context.with_state(|is_alive| *is_alive = true);
    /// });
    ///
    /// let mut is_alive = false;
    /// let mut tick_count = 0;
    /// while !is_alive {
    ///     let is_paused = (5..105).contains(&tick_count);
    ///     if !is_paused {
    ///         game_time.advance(STEP);
    ///     }
    ///     executor.tick_within(&mut is_alive, Duration::from_millis(2));
    ///     tick_count += 1;
    /// }
    /// assert_eq!(tick_count, 110);
    /// ```
    ///
    /// A shutdown advances the clock itself, so sleeps that are due before its deadline complete
    /// even if the game is paused. Keep timers that must follow real time, such as a login's
    /// timeout, on a second executor.
    pub fn with_clock(clock: &ManualClock) -> Self {
        Self::from_clock(Clock::Manual(clock.clone()))
    }

    fn from_clock(clock: Clock) -> Self {
        let hooks = Arc::default();
        let receiver = WakeReceiver::new(&hooks);
        let waits = Rc::new(WaitTracker::default());
        let timers = Rc::new(Timers::new(clock, waits.clone()));
        let functions = Rc::new(Functions::new(receiver.queue().clone(), waits));
        let context = TickContext::new(timers.clone(), functions.clone());
        Self { id: PoolId::allocate(), context, functions, timers, receiver, hooks, tick_count: 0 }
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
    /// began. The executor's time is constant until it returns.
    ///
    /// # Panics
    /// If a function does. That function is over, and all others stay for the next tick.
    pub fn tick(&mut self, state: &mut S) -> ExecutorReport {
        self.tick_with_budgets(state, &Budget::Unlimited, &Budget::Unlimited)
    }

    /// As [`tick`](Self::tick), but stops after the poll that uses up `budget`. It polls at least
    /// one function if any is woken, and keeps the rest in order.
    ///
    /// On a manual clock, `budget` is used up once it has passed either on that clock or in real
    /// time.
    pub fn tick_within(&mut self, state: &mut S, budget: Duration) -> ExecutorReport {
        // Waking gets at most half, so that a backlog of timers leaves time to poll.
        let wake_budget = Budget::start(self.timers.clock(), budget / 2);
        let poll_budget = Budget::start(self.timers.clock(), budget);
        self.tick_with_budgets(state, &wake_budget, &poll_budget)
    }

    /// Sleeps until a function is woken, a timer is due or `timeout` has passed. Returns whether a
    /// tick has something to do. On a manual clock, it does not wait for timers.
    pub fn wait_until_woken(&self, timeout: Duration) -> bool {
        let timeout = match self.timers.clock() {
            Clock::System => timeout.min(self.timers.next_due().since(Time::now())),
            Clock::Manual(_) => timeout,
        };
        self.receiver.queue().waiters().wait_until(timeout, || self.has_work())
    }

    /// When the next sleep, interval or timeout is due. [`ready`](Self::ready) does not cover these.
    pub fn next_timer(&self) -> Option<Instant> {
        Some(self.timers.next_due()).filter(|&due| due != Time::NEVER).map(Time::to_instant)
    }

    /// A channel that gets a message when a function has been woken, as
    /// [`ThreadPool::ready`](crate::ThreadPool::ready) does for results.
    pub fn ready(&self) -> Receiver<()> {
        let receiver = self.receiver.queue().signal().get_receiver();
        self.add_listener();
        receiver
    }

    /// Has `waker` called whenever [`ready`](Self::ready) would get a message, on any thread.
    pub fn on_ready(&self, waker: impl Fn() + Send + Sync + 'static) {
        self.hooks.push(Box::new(waker));
        self.add_listener();
    }

    fn add_listener(&self) {
        self.receiver.queue().signal().add_listener();
        self.signal_remaining();
    }

    fn has_work(&self) -> bool {
        self.receiver.count_queued() > 0 || self.timers.next_due() <= self.timers.clock().now()
    }

    fn signal_remaining(&self) -> usize {
        let remaining = self.receiver.count_queued() + usize::from(self.timers.has_expired_timer());
        if remaining > 0 {
            self.receiver.queue().signal().fire();
        }
        remaining
    }

    fn tick_with_budgets(
        &mut self,
        state: &mut S,
        wake_budget: &Budget,
        poll_budget: &Budget,
    ) -> ExecutorReport {
        let timers = self.timers.clone();
        let _tick = timers.enter_tick();
        self.wake_cancelled(wake_budget);
        timers.wake_expired(wake_budget);
        self.receiver.queue().signal().rearm();
        let context = self.context.clone();
        let (polled, panic) = context.lend_state(state, || self.poll_functions(poll_budget));
        self.tick_count += 1;
        if self.tick_count.is_multiple_of(TICKS_PER_TRIM) {
            self.receiver.queue().trim_memory();
            self.functions.trim_memory();
        }
        let remaining = self.signal_remaining();
        panic.resume();
        ExecutorReport { polled, remaining }
    }

    fn wake_cancelled(&mut self, budget: &Budget) {
        for token in self.receiver.receive_cancelled_tokens() {
            self.functions.wake_cancelled(&token, budget);
            if budget.is_expired() {
                break;
            }
        }
    }

    /// Polls the functions that are queued now. Returns the number of polls, and a panic that ended
    /// them.
    fn poll_functions(&mut self, budget: &Budget) -> (usize, FirstPanic) {
        let _context = ThreadContext::Callback(self.id).enter();
        let mut poll_count = 0;
        for runnable in self.receiver.receive_runnables() {
            runnable.run();
            poll_count += 1;
            let panic = self.functions.take_panic();
            if panic.is_set() || budget.is_expired() {
                return (poll_count, panic);
            }
        }
        (poll_count, FirstPanic::default())
    }

    /// Drops every function, on this thread. It waits for a wake-up that another thread has begun.
    fn drop_functions(&mut self, panic: &mut FirstPanic) {
        self.functions.close();
        while self.functions.len() > 0 {
            let (poll_count, caught) = self.poll_functions(&Budget::Unlimited);
            panic.catch(|| caught.resume());
            if poll_count == 0 {
                std::thread::yield_now();
            }
        }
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
