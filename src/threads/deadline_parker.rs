//! Lets any thread, without blocking, wake the supervisor by a given time.

use std::time::Duration;

use crate::clock::Time;
use crate::sync::{AtomicBool, AtomicU64, Parker, SeqCst, fence, store_load_barrier};

/// The supervisor handles timers and cancellations at most this often, so a burst of them costs one
/// wake-up.
pub(crate) const TIMER_RESOLUTION: Duration = Duration::from_micros(500);
/// The supervisor checks a worker that runs short tasks this often, in case one of them blocks.
pub(crate) const SHORT_RUN_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// While every worker is busy, the supervisor examines new tasks at this interval.
pub(crate) const SATURATED_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The interval of warnings, metrics and memory trimming while a pool is in use.
pub(crate) const MONITOR_INTERVAL: Duration = Duration::from_millis(100);

/// A requester stores its reason and then lowers `deadline`. The owner resets `deadline` and then
/// reads every reason, so a request is either kept or derived again. Likewise, the owner sets
/// `is_parked` and then reads `deadline`, so a lower one is either seen or unparks it.
pub(crate) struct DeadlineParker {
    /// The earliest time requested since the last reset.
    deadline: AtomicU64,
    is_parked: AtomicBool,
    parker: Parker,
}

impl Default for DeadlineParker {
    fn default() -> Self {
        let deadline = AtomicU64::new(Time::NEVER.as_nanos());
        Self { deadline, is_parked: AtomicBool::new(false), parker: Parker::default() }
    }
}

impl DeadlineParker {
    pub(crate) fn unpark(&self) {
        self.parker.unpark();
    }

    /// Unparks the owner, unless it wakes by `time` anyway, and returns whether it did. The owner
    /// must be able to derive `time` again from state that the caller has stored.
    #[inline]
    pub(crate) fn unpark_by(&self, time: Time) -> bool {
        store_load_barrier();
        let nanos = time.as_nanos();
        let is_earliest =
            nanos < self.deadline.load(SeqCst) && nanos < self.deadline.fetch_min(nanos, SeqCst);
        store_load_barrier();
        let should_unpark = is_earliest && self.is_parked.load(SeqCst);
        if should_unpark {
            self.unpark();
        }
        should_unpark
    }

    /// Runs the owner's `step`, and parks until the time that it returns or an earlier requested
    /// one. Returns `false` without parking if `step` returns `None`.
    pub(crate) fn run_and_park(&self, step: impl FnOnce() -> Option<Time>) -> bool {
        self.deadline.swap(Time::NEVER.as_nanos(), SeqCst);
        fence(SeqCst);
        let Some(time) = step() else { return false };
        self.is_parked.store(true, SeqCst);
        store_load_barrier();
        let time = time.min(Time::from_nanos(self.deadline.fetch_min(time.as_nanos(), SeqCst)));
        self.parker.park((time != Time::NEVER).then(|| time.since(Time::now())));
        self.is_parked.store(false, SeqCst);
        true
    }
}
