//! Detects the waits on task handles that could never end.

use std::cell::OnceCell;
use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Wake;
use std::thread::{self, Thread, ThreadId};

use parking_lot::Mutex;

use crate::context::PoolId;

thread_local!(static OWN_POOL_WAITS: OnceCell<Arc<HandleWaits>> = const { OnceCell::new() });

pub(super) struct ThreadWaker {
    thread: Thread,
    is_woken: AtomicBool,
}

impl ThreadWaker {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current(), is_woken: AtomicBool::new(false) })
    }
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// The workers of one pool that are waiting, with no timeout, on that pool's handles.
pub(crate) struct HandleWaits {
    pool_id: PoolId,
    max_workers: AtomicUsize,
    waiters: Mutex<Vec<Arc<ThreadWaker>>>,
}

impl HandleWaits {
    pub(crate) fn new(pool_id: PoolId) -> Self {
        Self { pool_id, max_workers: AtomicUsize::new(usize::MAX), waiters: Mutex::default() }
    }

    pub(crate) fn set_max_workers(&self, max_workers: usize) {
        self.max_workers.store(max_workers, SeqCst);
    }

    pub(crate) fn count_waiters(&self) -> usize {
        self.waiters.lock().len()
    }

    /// Makes the current thread's waits count as those of a worker.
    pub(crate) fn attach_to_thread(self: &Arc<Self>) {
        OWN_POOL_WAITS.with(|waits| {
            waits.get_or_init(|| self.clone());
        });
    }

    /// Returns `false` if `waker` would be the last worker that is not blocked.
    fn add_waiter(&self, waker: &Arc<ThreadWaker>) -> bool {
        let mut waiters = self.waiters.lock();
        let blocked_count = waiters.iter().filter(|other| !other.is_woken.load(SeqCst)).count();
        let can_wait = blocked_count + 1 < self.max_workers.load(SeqCst);
        if can_wait {
            waiters.push(waker.clone());
        }
        can_wait
    }
}

/// Which threads can run a handle's task.
#[derive(Clone, Copy)]
pub(crate) enum HandleOrigin {
    Workers(PoolId),
    /// The thread that last ticked a deterministic pool.
    TickThread(ThreadId),
}

impl HandleOrigin {
    /// Counts the current thread as waiting until the guard is dropped. `None` means a deadlock.
    pub(super) fn register_wait(self, waker: &Arc<ThreadWaker>) -> Option<impl Drop + use<>> {
        let own_pool = match self {
            Self::TickThread(thread) if thread == waker.thread.id() => return None,
            Self::TickThread(_) => None,
            Self::Workers(pool_id) => {
                let waits = OWN_POOL_WAITS.try_with(|waits| waits.get().cloned());
                waits.ok().flatten().filter(|waits| waits.pool_id == pool_id)
            }
        };
        own_pool.as_ref().is_none_or(|waits| waits.add_waiter(waker)).then(|| {
            DropGuard::new((own_pool, waker.clone()), |(own_pool, waker)| {
                if let Some(waits) = own_pool {
                    waits.waiters.lock().retain(|other| !Arc::ptr_eq(other, &waker));
                }
            })
        })
    }
}
