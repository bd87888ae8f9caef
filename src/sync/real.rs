//! The primitives of a normal build.

use std::time::{Duration, Instant};

pub(crate) use parking_lot::Mutex;
#[cfg(not(target_has_atomic = "64"))]
pub(crate) use portable_atomic::AtomicU64;
#[cfg(target_has_atomic = "64")]
pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, fence};
pub(crate) use std::sync::{Mutex as OsMutex, MutexGuard as OsMutexGuard};
pub(crate) use std::thread::{Thread, current as current_thread};
pub(crate) use std::thread_local;

/// Separates a `SeqCst` store from a `SeqCst` load whose order a protocol needs. The memory model
/// orders them already; loom treats both as `AcqRel`, so in a loom build this is a fence.
#[inline(always)]
pub(crate) fn store_load_barrier() {}

/// Parks until unparked, or for at most `timeout`.
pub(crate) fn park(timeout: Option<Duration>) {
    match timeout {
        Some(timeout) => std::thread::park_timeout(timeout),
        None => std::thread::park(),
    }
}

/// Parks in a loop that polls, and so does not depend on being unparked.
pub(crate) fn park_briefly(timeout: Duration) {
    std::thread::park_timeout(timeout);
}

/// Busy-waits without touching shared memory. It reads the clock because the length of a pause
/// instruction differs tenfold between processors.
pub(crate) fn spin_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

/// `std`'s cell behind loom's interface.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, access: impl FnOnce(*const T) -> R) -> R {
        access(self.0.get())
    }

    #[inline(always)]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// Passes `mutex` to a thread that is blocked on it, so that a long job in steps cannot starve one.
pub(crate) fn yield_lock<T>(mutex: &Mutex<T>) {
    if let Some(guard) = mutex.try_lock() {
        parking_lot::MutexGuard::unlock_fair(guard);
    }
}
