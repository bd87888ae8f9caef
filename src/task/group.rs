//! Counts the tasks of one kind, and limits how many run at once.

use std::fmt;
use std::sync::Arc;

use super::gate::{GateId, GateKind, GateState};
use super::group_permits::GroupPermits;
use super::listener::{Listener, Notice, Notices};
use crate::sync::{AcqRel, Acquire, AtomicUsize, CachePadded, Mutex};

/// Counts the pending tasks of one kind, and can limit how many of them run at once. Clones are the
/// same group, and one group may span several pools.
///
/// A task that waits for its group holds no worker. Waiting tasks start by priority, and then in
/// the order that they became runnable. A task occupies the group's limit only during `process`.
/// Pools that share a group take turns.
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
    permits: Mutex<GroupPermits>,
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

    pub(crate) fn has_limit(&self) -> bool {
        self.0.max_running.is_some()
    }

    pub(crate) fn gate_id(&self) -> GateId {
        GateId::new(GateKind::Group, &*self.0)
    }

    /// Takes a permit for a task that starts now. After a refusal, `pool` is notified of a release.
    pub(crate) fn acquire_permit(&self, pool: &Arc<dyn Listener>) -> GateState {
        self.0.permits.lock().acquire_permit(self.0.max_running.unwrap_or(usize::MAX), pool)
    }

    /// Adds the other pools that wait for a permit to `notices`.
    pub(crate) fn release_permit(&self, pool: &Arc<dyn Listener>, notices: &mut Notices) {
        for other in self.0.permits.lock().release_permit(pool) {
            notices.push((other, Notice::GateOpened(self.gate_id())));
        }
    }

    /// For a pool in which no task waits for a permit any more.
    pub(crate) fn remove_contender(&self, pool: &Arc<dyn Listener>) {
        self.0.permits.lock().remove_contender(pool);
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
