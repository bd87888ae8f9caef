//! Parks one thread until another unparks it.

use std::sync::OnceLock;
use std::time::Duration;

use super::primitives::{AtomicU8, Thread, current_thread, park};
use super::{AcqRel, Acquire};

const EMPTY: u8 = 0;
const PARKED: u8 = 1;
const NOTIFIED: u8 = 2;

/// A notification is stored until `park` consumes it. `unpark` never blocks, and makes a system
/// call only if the owner is parked.
#[derive(Default)]
pub(crate) struct Parker {
    state: AtomicU8,
    /// The one thread that parks here, set by its first call.
    owner: OnceLock<Thread>,
}

impl Parker {
    pub(crate) fn unpark(&self) {
        if self.state.swap(NOTIFIED, AcqRel) == PARKED
            && let Some(owner) = self.owner.get()
        {
            owner.unpark();
        }
    }

    /// Returns whether it consumed a notification. It may return `false` before `timeout`.
    pub(crate) fn park(&self, timeout: Option<Duration>) -> bool {
        self.owner.get_or_init(current_thread);
        if self.state.compare_exchange(EMPTY, PARKED, AcqRel, Acquire).is_ok() {
            park(timeout);
        }
        self.state.swap(EMPTY, AcqRel) == NOTIFIED
    }
}
