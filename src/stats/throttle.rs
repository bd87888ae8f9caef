//! Rate-limits a recurring warning.

use std::time::Duration;

use crate::clock::Time;
use crate::sync::Counter;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Throttle {
    next_allowed_nanos: Counter,
}

impl Throttle {
    pub(crate) fn is_ready(&self, now: Time) -> bool {
        now.as_nanos() >= self.next_allowed_nanos.get()
    }

    /// Of several threads that call it at once, one succeeds.
    pub(crate) fn try_acquire(&self, now: Time) -> bool {
        let next = now.after(WARNING_INTERVAL).as_nanos();
        self.next_allowed_nanos.try_update(|allowed| (now.as_nanos() >= allowed).then_some(next))
    }
}
