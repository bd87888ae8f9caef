//! A condition variable whose notifier never blocks.

use std::mem::DropGuard;
use std::time::{Duration, Instant};

use super::combining_mutex::{CombiningGuard, CombiningMutex};
use super::primitives::{
    AtomicBool, AtomicUsize, Thread, current_thread, fence, park, store_load_barrier,
};
use super::{AcqRel, Relaxed, SeqCst};

#[derive(Default)]
pub(crate) struct Waiters {
    waiter_count: AtomicUsize,
    is_notified: AtomicBool,
    threads: CombiningMutex<Vec<Thread>>,
}

impl Waiters {
    /// Makes every waiter test its condition again. Call it after a `SeqCst` store to the condition.
    #[inline]
    pub(crate) fn notify_all(&self) {
        store_load_barrier();
        if self.waiter_count.load(SeqCst) > 0 {
            self.is_notified.swap(true, AcqRel);
            self.threads.request_operation(|threads| self.unpark_if_notified(threads));
        }
    }

    fn unpark_if_notified(&self, threads: CombiningGuard<'_, Vec<Thread>>) {
        if self.is_notified.swap(false, AcqRel) {
            threads.iter().for_each(Thread::unpark);
        }
    }

    fn update_threads(&self, update: impl FnOnce(&mut Vec<Thread>)) {
        self.threads.update_value(update, |threads| self.unpark_if_notified(threads));
    }

    /// Until the guard is dropped, `notify_all` unparks the current thread.
    pub(crate) fn register_thread(&self) -> impl Drop {
        self.update_threads(|threads| threads.push(current_thread()));
        self.waiter_count.fetch_add(1, SeqCst);
        fence(SeqCst);
        DropGuard::new(current_thread().id(), |id| {
            self.waiter_count.fetch_sub(1, Relaxed);
            self.update_threads(|threads| {
                if let Some(index) = threads.iter().position(|thread| thread.id() == id) {
                    threads.remove(index);
                }
            });
        })
    }

    /// Parks until `condition` holds or `timeout` has passed, and returns whether it holds.
    pub(crate) fn wait_until(&self, timeout: Duration, condition: impl Fn() -> bool) -> bool {
        let start = Instant::now();
        let _registration = self.register_thread();
        let mut is_met = condition();
        while !is_met && let Some(remaining) = timeout.checked_sub(start.elapsed()) {
            park(Some(remaining));
            is_met = condition();
        }
        is_met
    }
}
