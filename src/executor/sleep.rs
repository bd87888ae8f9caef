//! The futures that wait for a timer.

use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::timers::{TimerKey, TimerKind, Timers};
use crate::clock::to_nanos;

/// The future of [`TickContext::sleep`](crate::TickContext::sleep).
#[must_use = "a future does nothing unless it is awaited"]
pub struct Sleep {
    timers: Rc<Timers>,
    kind: TimerKind,
    key: TimerKey,
}

impl Sleep {
    pub(super) fn start(timers: Rc<Timers>, kind: TimerKind, duration: Duration) -> Self {
        let key = timers.create_key(timers.now().after(duration));
        Self { timers, kind, key }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        ready!(self.timers.poll_timer(self.kind, self.key, context.waker()));
        // A loop that awaits a completed sleep by reference then runs once per tick.
        self.key = self.timers.create_key(self.timers.now());
        Poll::Ready(())
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.timers.remove_timer(self.key);
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("remaining", &self.key.due().since(self.timers.now()))
            .finish()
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
    /// already, it completes once for all of them, so at most once per tick of the executor.
    /// Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        Sleep { timers: self.timers.clone(), kind: TimerKind::Interval, key: self.next_key }.await;
        let late_nanos = self.timers.now().nanos_since(self.next_key.due());
        let skipped_nanos = late_nanos - late_nanos % to_nanos(self.period);
        let due = self.next_key.due().after(Duration::from_nanos(skipped_nanos));
        self.next_key = self.timers.create_key(due.after(self.period));
        due.to_instant()
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interval").field("period", &self.period).finish_non_exhaustive()
    }
}
