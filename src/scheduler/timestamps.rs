//! Timestamps for new tasks. Reading the clock costs half as much as adding a task does, so a dense
//! burst of tasks shares a few readings.

use crate::clock::{Clock, Time};
use crate::sync::Counter;

/// The most tasks that share one reading.
const MAX_STRIDE: u64 = 64;
/// Tasks share readings only while these are closer together than this.
const MAX_DENSE_GAP_NANOS: u64 = 20_000;

/// Producers race on these fields, which at worst makes a timestamp one reading too old.
#[derive(Default)]
pub(super) struct TimestampCache {
    nanos: Counter,
    /// The number of the next task that reads the clock.
    next_reading: Counter,
    stride: Counter,
}

impl TimestampCache {
    /// `task_number` counts the pool's accepted tasks.
    #[inline(always)]
    pub(super) fn get_timestamp(&self, task_number: u64, clock: &Clock) -> Time {
        if task_number < self.next_reading.get() {
            Time::from_nanos(self.nanos.get())
        } else {
            self.read_clock(task_number, clock)
        }
    }

    #[cold]
    fn read_clock(&self, task_number: u64, clock: &Clock) -> Time {
        let now = clock.now();
        let is_dense = now.as_nanos().saturating_sub(self.nanos.get()) < MAX_DENSE_GAP_NANOS;
        // Simulated time can jump between two tasks, and is cheap to read.
        let can_share = is_dense && !clock.is_simulated();
        let stride = if can_share { (2 * self.stride.get()).clamp(1, MAX_STRIDE) } else { 1 };
        self.stride.set(stride);
        self.nanos.set(now.as_nanos());
        self.next_reading.set(task_number + stride);
        now
    }

    /// Makes the next task read the clock. It is called whenever a burst has probably ended.
    #[inline]
    pub(super) fn invalidate(&self) {
        if self.next_reading.get() != 0 {
            self.next_reading.set(0);
        }
    }
}
