//! An optional time that other threads read without a lock.

use crate::clock::Time;
use crate::sync::Counter;

/// Holds the nanoseconds plus one, so that 0 can stand for `None`.
#[derive(Default)]
pub(crate) struct TimeGauge(Counter);

impl TimeGauge {
    #[inline]
    pub(crate) fn get(&self) -> Option<Time> {
        self.0.get().checked_sub(1).map(Time::from_nanos)
    }

    #[inline(always)]
    pub(crate) fn set(&self, time: Option<Time>) {
        self.0.set(time.map_or(0, |time| time.as_nanos().saturating_add(1)));
    }
}
