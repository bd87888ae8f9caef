//! A 64-bit statistic. No synchronisation protocol depends on it, so loom does not model it.

#[cfg(not(target_has_atomic = "64"))]
use portable_atomic::AtomicU64;
#[cfg(target_has_atomic = "64")]
use std::sync::atomic::AtomicU64;

use super::{AcqRel, Acquire, Release};

/// A wrapping statistic. Loads are `Acquire` and stores are `Release`.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) const fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Release);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, AcqRel);
    }

    pub(crate) fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, AcqRel);
    }

    /// Applies `update` atomically, unless it returns `None`. Returns whether it applied it.
    pub(crate) fn try_update(&self, update: impl FnMut(u64) -> Option<u64>) -> bool {
        self.0.try_update(AcqRel, Acquire, update).is_ok()
    }

    pub(crate) fn take(&self) -> u64 {
        self.0.swap(0, AcqRel)
    }

    /// [`add`](Self::add) without the locked instruction, for a counter that has one writer at a time.
    #[inline]
    pub(crate) fn add_exclusive(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Sets the counter to the maximum of its current value and `value`.
    #[inline]
    pub(crate) fn raise_to(&self, value: u64) {
        if value > self.get() {
            self.0.fetch_max(value, AcqRel);
        }
    }
}
