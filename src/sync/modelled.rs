//! The primitives of a loom build. `real.rs` documents them.

use std::time::Duration;

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence,
};
pub(crate) use loom::sync::{Mutex as OsMutex, MutexGuard as OsMutexGuard};
pub(crate) use loom::thread::{Thread, current as current_thread};
pub(crate) use loom::thread_local;

pub(crate) fn store_load_barrier() {
    fence(super::SeqCst);
}

/// Only a timeout of zero fires, so a lost wake-up shows as a deadlock.
pub(crate) fn park(timeout: Option<Duration>) {
    if timeout == Some(Duration::ZERO) { loom::thread::yield_now() } else { loom::thread::park() }
}

pub(crate) fn park_briefly(_timeout: Duration) {
    loom::thread::yield_now();
}

pub(crate) fn spin_for(_duration: Duration) {}

/// Loom's mutex behind `parking_lot`'s interface.
#[derive(Default)]
pub(crate) struct Mutex<T>(OsMutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(OsMutex::new(value))
    }

    pub(crate) fn lock(&self) -> OsMutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(crate) fn try_lock(&self) -> Option<OsMutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

pub(crate) fn yield_lock<T>(_mutex: &Mutex<T>) {}

/// Explores every interleaving of `body` with up to `preemptions` preemptions, unless
/// `LOOM_MAX_PREEMPTIONS` overrides it.
#[cfg(test)]
pub(crate) fn model(preemptions: usize, body: impl Fn() + Send + Sync + Copy + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 20_000;
    builder.check(move || spawn(body).join().unwrap());
}

/// Loom's default stack is too small for a pool.
#[cfg(test)]
pub(crate) fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(body).unwrap()
}
