//! The executor's time, and the timers that wait for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::DropGuard;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::budget::Budget;
use super::waits::{WaitReason, WaitTracker};
use crate::clock::{Clock, Time};

#[derive(Clone, Copy)]
pub(super) enum TimerKind {
    Sleep,
    Timeout,
    Interval,
}

/// Orders timers by their due time, and then by their creation.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimerKey {
    due: Time,
    sequence_number: u64,
}

impl TimerKey {
    pub(super) fn due(self) -> Time {
        self.due
    }
}

pub(super) struct Timers {
    clock: Clock,
    waits: Rc<WaitTracker>,
    /// The pending timers that can fire. Waking runs users' code, so it is not borrowed meanwhile.
    wakers: RefCell<BTreeMap<TimerKey, Waker>>,
    created_count: Cell<u64>,
    /// When the current tick began. `None` between ticks.
    tick_time: Cell<Option<Time>>,
    /// A key created as the latest tick began. Only lower keys have expired, which excludes every
    /// timer that the tick itself starts.
    cutoff: Cell<TimerKey>,
    shutdown_deadline: Cell<Option<Time>>,
}

impl Timers {
    pub(super) fn new(clock: Clock, waits: Rc<WaitTracker>) -> Self {
        Self {
            clock,
            waits,
            wakers: RefCell::default(),
            created_count: Cell::new(0),
            tick_time: Cell::new(None),
            cutoff: Cell::default(),
            shutdown_deadline: Cell::new(None),
        }
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.clock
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
        let sequence_number = self.created_count.replace(self.created_count.get() + 1);
        TimerKey { due, sequence_number }
    }

    pub(super) fn len(&self) -> usize {
        self.wakers.borrow().len()
    }

    pub(super) fn next_due(&self) -> Time {
        self.get_first_key().map_or(Time::NEVER, TimerKey::due)
    }

    /// Whether a timer that had expired when the latest tick began has not been woken yet.
    pub(super) fn has_expired_timer(&self) -> bool {
        self.get_first_key().is_some_and(|key| key < self.cutoff.get())
    }

    fn get_first_key(&self) -> Option<TimerKey> {
        self.wakers.borrow().first_key_value().map(|(&key, _)| key)
    }

    /// Wakes expired timers in order: at least one, and then until `budget` expires.
    pub(super) fn wake_expired(&self, budget: &Budget) {
        while self.has_expired_timer() {
            let (_, waker) = self.wakers.borrow_mut().pop_first().expect("a timer has expired");
            waker.wake();
            if budget.is_expired() {
                break;
            }
        }
    }

    /// Wakes every timer. Only those that can fire before `deadline` register again.
    pub(super) fn begin_shutdown(&self, deadline: Time) {
        self.shutdown_deadline.set(Some(deadline));
        for waker in self.wakers.take().into_values() {
            waker.wake();
        }
    }

    pub(super) fn poll_timer(&self, kind: TimerKind, key: TimerKey, waker: &Waker) -> Poll<()> {
        if self.can_fire(kind, key) {
            if key < self.cutoff.get() {
                self.remove_timer(key);
                return Poll::Ready(());
            }
            let _previous_waker = self.wakers.borrow_mut().insert(key, waker.clone());
        }
        match kind {
            TimerKind::Sleep => self.waits.report_wait(WaitReason::Dependency),
            TimerKind::Interval => self.waits.report_wait(WaitReason::Interval),
            // The future that it limits reports itself.
            TimerKind::Timeout => {}
        }
        Poll::Pending
    }

    pub(super) fn remove_timer(&self, key: TimerKey) {
        let _waker = self.wakers.borrow_mut().remove(&key);
    }

    fn can_fire(&self, kind: TimerKind, key: TimerKey) -> bool {
        self.shutdown_deadline.get().is_none_or(|deadline| match kind {
            TimerKind::Sleep | TimerKind::Timeout => key.due < deadline,
            TimerKind::Interval => false,
        })
    }
}
