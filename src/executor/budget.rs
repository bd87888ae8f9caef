//! The time limit of one tick.

use std::time::Duration;

use crate::clock::{Clock, Time};

/// It expires on the system's clock or on the executor's manual clock, whichever is first. A manual
/// clock may be game time, which does not advance during a tick.
pub(super) enum Budget {
    Unlimited,
    Limited { system_deadline: Time, manual_deadline: Option<(Clock, Time)> },
}

impl Budget {
    pub(super) fn start(clock: &Clock, duration: Duration) -> Self {
        Self::Limited {
            system_deadline: Time::now().after(duration),
            manual_deadline: clock
                .is_simulated()
                .then(|| (clock.clone(), clock.now().after(duration))),
        }
    }

    #[inline]
    pub(super) fn is_expired(&self) -> bool {
        let Self::Limited { system_deadline, manual_deadline } = self else { return false };
        Time::now() >= *system_deadline
            || manual_deadline.as_ref().is_some_and(|(clock, deadline)| clock.now() >= *deadline)
    }
}
