//! Rate-limits a recurring warning.

use std::time::Duration;

use crate::clock::Time;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Throttle {
    next_allowed_at: Time,
}

impl Throttle {
    pub(crate) fn try_acquire(&mut self, now: Time) -> bool {
        let is_allowed = now >= self.next_allowed_at;
        if is_allowed {
            self.next_allowed_at = now.after(WARNING_INTERVAL);
        }
        is_allowed
    }
}
