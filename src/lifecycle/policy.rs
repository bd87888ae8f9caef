//! What still runs between the start of a shutdown or a drop and its deadline.

use std::time::Duration;

use crate::clock::Time;
use crate::context::PoolId;

/// How long a dropped pool retries its resource factory, and tasks that have a retry policy.
const DROP_RETRY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a dropped pool accepts follow-up tasks. A task that always adds another must not hang it.
const DROP_FOLLOW_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// No back-off is shortened once less than this remains. An attempt that starts later would probably
/// still be running at the deadline.
const MIN_REMAINING_TIME: Duration = Duration::from_millis(50);

/// Times are on the pool's clock, unless they say otherwise.
pub(crate) struct ShutdownPolicy {
    began_at: Time,
    deadline: Time,
    /// The pools and executors whose tasks and callbacks may add follow-ups.
    peers: Vec<PoolId>,
    cause: Cause,
}

enum Cause {
    Shutdown,
    /// Delays are skipped, and the deadline ends only retries. `follow_up_end` is on the system's
    /// clock, since tasks take no simulated time.
    Drop {
        follow_up_end: Time,
    },
}

impl ShutdownPolicy {
    pub(crate) fn for_shutdown(peers: &[PoolId], now: Time, deadline: Time) -> Self {
        Self { began_at: now, deadline, peers: peers.to_vec(), cause: Cause::Shutdown }
    }

    pub(crate) fn for_drop(pool: PoolId, now: Time) -> Self {
        Self {
            began_at: now,
            deadline: now.after(DROP_RETRY_TIMEOUT),
            peers: vec![pool],
            cause: Cause::Drop { follow_up_end: Time::now().after(DROP_FOLLOW_UP_TIMEOUT) },
        }
    }

    /// Nothing that waits for a timer starts from then on.
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// From when `Worker::is_cancelled` is true.
    #[inline]
    pub(crate) fn cancel_at(&self) -> Time {
        match self.cause {
            Cause::Shutdown => self.deadline,
            Cause::Drop { .. } => Time::NEVER,
        }
    }

    /// Whether a delay that is not a back-off ends at once.
    pub(crate) fn skips_delays(&self) -> bool {
        matches!(self.cause, Cause::Drop { .. })
    }

    /// `due` is the end of the task's delay, if it has one.
    pub(crate) fn accepts_follow_up(&self, caller: PoolId, due: Option<Time>) -> bool {
        let is_in_time = match self.cause {
            Cause::Shutdown => due.is_none_or(|due| due < self.deadline),
            // A task that repeats itself after a skipped delay would spin.
            Cause::Drop { follow_up_end } => due.is_none() && Time::now() < follow_up_end,
        };
        is_in_time && self.peers.contains(&caller)
    }

    /// The end of a back-off that would last from `start` until `end`. It takes at most half of the
    /// remaining time, so that an attempt which succeeds leaves time for the tasks behind it.
    pub(crate) fn shorten_back_off(&self, start: Time, end: Time) -> Time {
        let start = start.max(self.began_at);
        let remaining = self.deadline.since(start);
        if remaining < MIN_REMAINING_TIME { end } else { end.min(start.after(remaining / 2)) }
    }
}
