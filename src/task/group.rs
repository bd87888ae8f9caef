//! Counts the tasks of one kind, and limits how many run at once.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};

use crate::sync::{AcqRel, Acquire, AtomicUsize, CachePadded, Mutex};

/// Counts the pending tasks of one kind, and can limit how many of them run at once. Clones are the
/// same group, and one group may span several pools.
///
/// A task that waits for its group holds no worker. Waiting tasks start by priority, and then in
/// the order that they became runnable. A task occupies the group's limit only during `process`.
///
/// ```
/// use tickpool::{Config, TaskGroup, TaskOptions, ThreadPool, task};
///
/// let mut pool = ThreadPool::<()>::new(Config::default())?;
/// let chunks = TaskGroup::with_max_running(2);
/// for x in 0..10 {
///     pool.add_task_with(task(move || x * x), TaskOptions::new().group(&chunks))?;
/// }
/// assert_eq!(chunks.pending_count(), 10);
/// while chunks.pending_count() > 0 {
///     pool.tick(&mut ());
/// }
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Default)]
pub struct TaskGroup(Arc<GroupState>);

#[derive(Default)]
struct GroupState {
    pending_count: CachePadded<AtomicUsize>,
    max_running: Option<usize>,
    /// Only schedulers lock it, so the main thread never does.
    permits: Mutex<Permits>,
}

#[derive(Default)]
struct Permits {
    held_count: usize,
    /// The schedulers in which tasks wait for a permit, each at most once. They are served in turn.
    listeners: VecDeque<Weak<dyn GroupListener>>,
}

pub(crate) trait GroupListener: Send + Sync {
    /// Passes one permit to the listener. It runs under the group's mutex, and must not block.
    fn on_group_permit(&self, group: &TaskGroup);
}

impl TaskGroup {
    /// A group that only counts its tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// A group of which at most `max_running` tasks run at once.
    ///
    /// # Panics
    /// If `max_running` is 0.
    pub fn with_max_running(max_running: usize) -> Self {
        assert!(max_running > 0, "a TaskGroup's max_running must be at least 1, found 0");
        Self(Arc::new(GroupState { max_running: Some(max_running), ..GroupState::default() }))
    }

    /// How many of the group's tasks have been accepted and have not ended. A task is counted until
    /// its callback has returned, or until its handle gets the result.
    pub fn pending_count(&self) -> usize {
        self.0.pending_count.load(Acquire)
    }

    pub(super) fn add_pending_task(&self) {
        self.0.pending_count.fetch_add(1, AcqRel);
    }

    pub(super) fn remove_pending_task(&self) {
        self.0.pending_count.fetch_sub(1, AcqRel);
    }

    /// Unique among the live groups.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.0.max_running.is_some()
    }

    /// Takes a permit, or else queues `listener` for one and returns `false`.
    pub(crate) fn acquire_permit(&self, listener: &Arc<dyn GroupListener>) -> bool {
        let mut permits = self.0.permits.lock();
        let is_available = self.0.max_running.is_none_or(|limit| permits.held_count < limit);
        let listener = Arc::downgrade(listener);
        if is_available {
            permits.held_count += 1;
        } else if !permits.listeners.iter().any(|other| other.ptr_eq(&listener)) {
            permits.listeners.push_back(listener);
        }
        is_available
    }

    /// Passes a permit to the next listener, if there is one. Returns `true`, with no notification,
    /// if that listener is `releaser` itself.
    pub(crate) fn release_permit(&self, releaser: &Arc<dyn GroupListener>) -> bool {
        let mut permits = self.0.permits.lock();
        while let Some(listener) = permits.listeners.pop_front() {
            match listener.upgrade() {
                Some(listener) if Arc::ptr_eq(&listener, releaser) => return true,
                Some(listener) => {
                    listener.on_group_permit(self);
                    return false;
                }
                None => {}
            }
        }
        permits.held_count -= 1;
        false
    }

    /// After this returns, `listener` receives no permit until it asks again.
    pub(crate) fn remove_listener(&self, listener: &Arc<dyn GroupListener>) {
        let listener = Arc::downgrade(listener);
        self.0.permits.lock().listeners.retain(|other| !other.ptr_eq(&listener));
    }
}

impl fmt::Debug for TaskGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskGroup")
            .field("max_running", &self.0.max_running)
            .field("pending_count", &self.pending_count())
            .finish()
    }
}
