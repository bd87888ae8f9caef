//! Which pool's code the current thread is running. Admission and deadlock detection depend on it.

use std::cell::Cell;
use std::mem::DropGuard;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sync::thread_local;

/// Identifies a pool or an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolId(usize);

impl PoolId {
    pub(crate) fn allocate() -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        Self(NEXT_ID.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadContext {
    External,
    /// One of the pool's own threads, or a task that the pool runs on the calling thread.
    Task(PoolId),
    /// Inside a tick.
    Callback(PoolId),
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static CONTEXT: Cell<ThreadContext> = Cell::new(ThreadContext::External);
    #[allow(clippy::missing_const_for_thread_local, reason = "as above")]
    static OWNING_POOL: Cell<Option<PoolId>> = Cell::new(None);
}

/// Marks the current thread as one of `pool`'s own, whatever contexts it enters later.
pub(crate) fn set_owning_pool(pool: PoolId) {
    OWNING_POOL.with(|owner| owner.set(Some(pool)));
    CONTEXT.with(|context| context.set(ThreadContext::Task(pool)));
}

pub(crate) fn is_owned_by(pool: PoolId) -> bool {
    OWNING_POOL.with(Cell::get) == Some(pool)
}

impl ThreadContext {
    pub(crate) fn current() -> Self {
        CONTEXT.with(Cell::get)
    }

    /// Sets the current thread's context until the guard is dropped.
    #[inline]
    pub(crate) fn enter(self) -> impl Drop {
        let previous = CONTEXT.with(|context| context.replace(self));
        DropGuard::new(previous, |previous| CONTEXT.with(|context| context.set(previous)))
    }
}
