//! Sleeps, timeouts and intervals.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::mem::DropGuard;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::clock::{Clock, Time, to_nanos};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimerKind {
    /// It does not fire during a shutdown, and does not hold one up.
    Sleep,
    Timeout,
}

/// The due time, and then the order of creation.
type TimerKey = (Time, u64);

pub(super) struct Timers {
    clock: Clock,
    /// By [`TimerKind`].
    wakers: RefCell<[BTreeMap<TimerKey, Waker>; 2]>,
    created_count: Cell<u64>,
    /// When the current tick began. `None` between ticks.
    tick_time: Cell<Option<Time>>,
    /// A key created as the latest tick began. Only lower keys are due, which excludes every timer
    /// that the tick itself starts.
    cutoff: Cell<TimerKey>,
    are_sleeps_suspended: Cell<bool>,
    /// Whether the function that is being polled has found a sleep pending.
    is_sleeping: Cell<bool>,
}

impl Timers {
    pub(super) fn new(clock: Clock) -> Self {
        let (wakers, created_count, are_sleeps_suspended, is_sleeping) = Default::default();
        Self {
            clock,
            wakers,
            created_count,
            tick_time: Cell::default(),
            cutoff: Cell::default(),
            are_sleeps_suspended,
            is_sleeping,
        }
    }

    /// The executor's time, which is constant during a tick.
    pub(super) fn now(&self) -> Time {
        self.tick_time.get().unwrap_or_else(|| self.clock.now())
    }

    /// Holds the executor's time constant until the guard is dropped.
    pub(super) fn enter_tick(&self) -> impl Drop {
        let now = self.clock.now();
        self.tick_time.set(Some(now));
        self.cutoff.set(self.create_key(now));
        DropGuard::new(&self.tick_time, |tick_time| tick_time.set(None))
    }

    pub(super) fn create_key(&self, due: Time) -> TimerKey {
        (due, self.created_count.replace(self.created_count.get() + 1))
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.clock
    }

    pub(super) fn suspend_sleeps(&self) {
        self.are_sleeps_suspended.set(true);
    }

    pub(super) fn replace_is_sleeping(&self, is_sleeping: bool) -> bool {
        self.is_sleeping.replace(is_sleeping)
    }

    /// The kind and key of the next timer to fire.
    fn find_next(&self) -> Option<(TimerKey, TimerKind)> {
        let wakers = self.wakers.borrow();
        let kinds =
            [TimerKind::Sleep, TimerKind::Timeout].into_iter().filter(|&kind| self.can_fire(kind));
        let firsts =
            kinds.filter_map(|kind| Some((*wakers[kind as usize].first_key_value()?.0, kind)));
        firsts.min_by_key(|&(key, _)| key)
    }

    fn can_fire(&self, kind: TimerKind) -> bool {
        kind == TimerKind::Timeout || !self.are_sleeps_suspended.get()
    }

    pub(super) fn next_due(&self) -> Time {
        self.find_next().map_or(Time::NEVER, |((due, _), _)| due)
    }

    pub(super) fn wake_due_timers(&self) {
        while let Some((key, kind)) = self.find_next()
            && key < self.cutoff.get()
        {
            self.remove_waker(kind, key).into_iter().for_each(Waker::wake);
        }
    }

    fn remove_waker(&self, kind: TimerKind, key: TimerKey) -> Option<Waker> {
        self.wakers.borrow_mut()[kind as usize].remove(&key)
    }
}

/// The future of [`TickContext::sleep`](crate::TickContext::sleep).
#[must_use = "a future does nothing unless it is awaited"]
pub struct Sleep {
    timers: Rc<Timers>,
    kind: TimerKind,
    key: TimerKey,
}

impl Sleep {
    pub(super) fn new(timers: Rc<Timers>, kind: TimerKind, key: TimerKey) -> Self {
        Self { timers, kind, key }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let timers = &self.timers;
        if timers.can_fire(self.kind) && self.key < timers.cutoff.get() {
            return Poll::Ready(());
        }
        let previous = timers.wakers.borrow_mut()[self.kind as usize]
            .insert(self.key, context.waker().clone());
        drop(previous);
        timers.is_sleeping.update(|is_sleeping| is_sleeping || self.kind == TimerKind::Sleep);
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.timers.remove_waker(self.kind, self.key);
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("remaining", &self.key.0.since(self.timers.now())).finish()
    }
}

/// The error of [`TickContext::timeout`](crate::TickContext::timeout).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the future did not complete within its timeout")]
pub struct TimedOut;

/// A periodic timer that does not drift, from [`TickContext::interval`](crate::TickContext::interval).
pub struct Interval {
    timers: Rc<Timers>,
    period: Duration,
    next_key: TimerKey,
}

impl Interval {
    pub(super) fn new(timers: Rc<Timers>, period: Duration) -> Self {
        assert!(!period.is_zero(), "an Interval's period must be above zero");
        Self { next_key: timers.create_key(timers.now().after(period)), timers, period }
    }

    /// Waits until the next multiple of the period, and returns that time. If several have passed
    /// already, it completes once for all of them. Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        Sleep::new(self.timers.clone(), TimerKind::Sleep, self.next_key).await;
        let late_nanos = self.timers.now().nanos_since(self.next_key.0);
        let due = self
            .next_key
            .0
            .after(Duration::from_nanos(late_nanos - late_nanos % to_nanos(self.period)));
        self.next_key = self.timers.create_key(due.after(self.period));
        due.to_instant()
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interval").field("period", &self.period).finish_non_exhaustive()
    }
}
