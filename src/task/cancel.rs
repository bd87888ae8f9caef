//! Cancellation of tasks that have not started.

use std::fmt;
use std::sync::{Arc, PoisonError, Weak};

use super::listener::{Listener, Notice};
use crate::queue::prefetch_for_write;
use crate::sync::{AtomicBool, CountedRef, OsMutex, OsMutexGuard, SeqCst, WeightedArc};

/// Cancels any number of tasks, in any number of pools. Clones are the same token.
///
/// A task that has not started fails promptly with [`Cancelled`](crate::TaskError::Cancelled). A
/// running one can ask
/// [`Worker::is_cancelled`](crate::Worker::is_cancelled); if it runs to the end, its result is
/// delivered as usual.
///
/// ```
/// use tickpool::{CancelToken, Config, TaskError, TaskOptions, ThreadPool, task};
/// use std::time::Duration;
///
/// let pool = ThreadPool::<()>::new(Config::default())?;
/// let session = CancelToken::new();
/// let later = TaskOptions::new().delay(Duration::from_secs(300)).cancel_on(&session);
/// let autosave = pool.spawn_with(task(|| "saved"), later)?;
///
/// session.cancel(); // the player logs out
/// assert_eq!(autosave.wait(), Err(TaskError::Cancelled));
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct CancelToken(WeightedArc<TokenState>);

/// A task's or a function's reference to a token. It is half the size of a [`CancelToken`].
pub(crate) type TokenRef = CountedRef<TokenState>;

#[derive(Default)]
pub(crate) struct TokenState {
    is_cancelled: AtomicBool,
    /// `std`'s mutex, because the main thread unlocks it: see `CombiningMutex`.
    listeners: OsMutex<Vec<Weak<dyn Listener>>>,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self(WeightedArc::new(TokenState::default()))
    }

    /// Cancels the token permanently, for tasks added later too.
    pub fn cancel(&self) {
        let token = self.0.as_counted();
        if token.is_cancelled.swap(true, SeqCst) {
            return;
        }
        let listeners = std::mem::take(&mut *token.lock_listeners());
        for listener in listeners.iter().filter_map(Weak::upgrade) {
            listener.notify(Notice::Cancelled(token.clone()));
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.as_counted().is_cancelled()
    }

    #[inline(always)]
    pub(crate) fn take_reference(&self) -> TokenRef {
        self.0.take_reference()
    }
}

impl TokenRef {
    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    /// Unique among the live tokens.
    pub(crate) fn id(&self) -> u64 {
        self.get_count_address().addr() as u64
    }

    #[inline(always)]
    pub(crate) fn prefetch_for_drop(&self) {
        prefetch_for_write(self.get_count_address());
    }

    fn lock_listeners(&self) -> OsMutexGuard<'_, Vec<Weak<dyn Listener>>> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `listener` notified of the cancellation. Returns `false` if that has happened already, in
    /// which case no notice need follow.
    #[must_use]
    pub(crate) fn add_listener(&self, listener: &Arc<dyn Listener>) -> bool {
        let weak = Arc::downgrade(listener);
        let mut listeners = self.lock_listeners();
        listeners.retain(|other| !other.ptr_eq(&weak) && other.strong_count() > 0);
        listeners.push(weak);
        drop(listeners);
        !self.is_cancelled()
    }
}

impl Default for CancelToken {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_counted().fmt(f)
    }
}

impl fmt::Debug for TokenRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}
