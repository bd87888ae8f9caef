//! A mutex that the main thread can use without ever blocking on it.

use std::sync::{PoisonError, TryLockError};

use super::primitives::{AtomicBool, OsMutex, OsMutexGuard, fence};
use super::{AcqRel, Relaxed, SeqCst};

pub(crate) type CombiningGuard<'a, T> = OsMutexGuard<'a, T>;

/// A value with one fixed operation. A thread that requests the operation and finds the mutex
/// locked sets a flag, and the holder runs it after unlocking. Every call must pass the same one.
#[derive(Default)]
pub(crate) struct CombiningMutex<T> {
    /// Not `parking_lot`'s, whose unlock takes an inner lock that a descheduled waiter may hold.
    value: OsMutex<T>,
    is_requested: AtomicBool,
}

impl<T> CombiningMutex<T> {
    /// Runs `operation`, or delegates it to the holder of the mutex. Never blocks.
    pub(crate) fn request_operation(&self, operation: impl Fn(CombiningGuard<'_, T>)) {
        self.is_requested.swap(true, AcqRel);
        loop {
            // Orders a request and its failed `try_lock` with the holder's unlock and next load.
            fence(SeqCst);
            if !self.is_requested.load(Relaxed) {
                return;
            }
            let guard = match self.value.try_lock() {
                Ok(guard) => guard,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => return,
            };
            self.is_requested.swap(false, AcqRel);
            operation(guard);
        }
    }

    /// Blocks on the mutex, applies `update`, and then requests `operation`.
    pub(crate) fn update_value<R>(
        &self,
        update: impl FnOnce(&mut T) -> R,
        operation: impl Fn(CombiningGuard<'_, T>),
    ) -> R {
        let result = update(&mut self.value.lock().unwrap_or_else(PoisonError::into_inner));
        self.request_operation(operation);
        result
    }
}
