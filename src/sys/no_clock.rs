//! The thread clock of Miri and of unsupported systems. It cannot be constructed.

use std::time::Duration;

pub(crate) struct ThreadClock(!);

impl ThreadClock {
    pub(crate) const RESOLUTION: Duration = Duration::ZERO;

    pub(crate) fn for_current_thread() -> Option<Self> {
        None
    }

    pub(crate) fn read_cpu_time(&self) -> Option<Duration> {
        self.0
    }

    pub(crate) fn is_runnable(&self) -> Option<bool> {
        self.0
    }
}
