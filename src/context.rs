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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ThreadContext {
    #[default]
    External,
    /// One of the pool's own threads, or a task that the pool runs on the calling thread.
    Task(PoolId),
    /// Inside a tick.
    Callback(PoolId),
}

#[derive(Default)]
struct ThreadState {
    context: Cell<ThreadContext>,
    /// The pool that started the thread, whatever contexts it enters.
    owner: Cell<Option<PoolId>>,
}

thread_local!(static CURRENT: ThreadState = ThreadState::default());

/// Marks the current thread as one of `pool`'s own.
pub(crate) fn set_owning_pool(pool: PoolId) {
    CURRENT.with(|thread| {
        thread.owner.set(Some(pool));
        thread.context.set(ThreadContext::Task(pool));
    });
}

pub(crate) fn is_owned_by(pool: PoolId) -> bool {
    CURRENT.with(|thread| thread.owner.get()) == Some(pool)
}

impl ThreadContext {
    pub(crate) fn current() -> Self {
        CURRENT.with(|thread| thread.context.get())
    }

    /// Sets the current thread's context until the guard is dropped.
    #[inline]
    pub(crate) fn enter(self) -> impl Drop {
        let previous = CURRENT.with(|thread| thread.context.replace(self));
        DropGuard::new(previous, |previous| CURRENT.with(|thread| thread.context.set(previous)))
    }
}
