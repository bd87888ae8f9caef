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

#[cfg(test)]
#[cfg(not(tickpool_loom))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::clock::ManualClock;

    /// Returns the time after a gap that is not dense.
    fn wait_for_gap() -> Time {
        std::thread::sleep(Duration::from_nanos(2 * MAX_DENSE_GAP_NANOS));
        Time::now()
    }

    /// Adds tasks densely until the next `MAX_STRIDE - 1` would share a reading. Returns the number of
    /// the next task.
    fn add_burst(cache: &TimestampCache) -> u64 {
        let has_full_stride = |&task_number: &u64| {
            cache.get_timestamp(task_number, &Clock::System);
            cache.next_reading.get() == task_number + MAX_STRIDE
        };
        (0..10_000_000).find(has_full_stride).expect("the stride never reached MAX_STRIDE") + 1
    }

    #[test]
    fn a_burst_shares_one_reading_for_each_stride_and_a_gap_ends_that() {
        let cache = TimestampCache::default();
        let first_number = add_burst(&cache);
        let end_number = first_number + MAX_STRIDE - 1;
        let now = wait_for_gap();
        assert!((first_number..end_number).all(|it| cache.get_timestamp(it, &Clock::System) < now));
        for task_number in end_number..end_number + 3 {
            assert!(wait_for_gap() <= cache.get_timestamp(task_number, &Clock::System));
        }
    }

    #[test]
    fn an_invalidated_cache_reads_the_clock() {
        let cache = TimestampCache::default();
        let task_number = add_burst(&cache);
        cache.invalidate();
        assert!(wait_for_gap() <= cache.get_timestamp(task_number, &Clock::System));
    }

    #[test]
    fn simulated_time_is_read_for_every_task() {
        let cache = TimestampCache::default();
        let manual_clock = ManualClock::new();
        let clock = Clock::Manual(manual_clock.clone());
        for task_number in 0..100 {
            manual_clock.advance(Duration::from_nanos(1));
            assert_eq!(cache.get_timestamp(task_number, &clock), clock.now());
        }
    }
}
