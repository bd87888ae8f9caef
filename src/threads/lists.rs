//! The free, busy and all-thread lists.

use std::sync::Arc;

use crate::clock::Time;
use crate::sync::{Acquire, AtomicBool, AtomicU8, CachePadded, Parker, Release};

/// The state of one worker that other threads access.
#[derive(Default)]
pub(crate) struct WorkerHandle {
    /// The lowest index that was free when the worker was registered.
    index: usize,
    pub(super) parker: Parker,
    /// Whether and why the worker is counted as searching. `worker_set` defines the values.
    pub(super) search_state: CachePadded<AtomicU8>,
    is_stop_requested: AtomicBool,
}

impl WorkerHandle {
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub(crate) fn is_stop_requested(&self) -> bool {
        self.is_stop_requested.load(Acquire)
    }
}

/// A worker is in `all_threads` from before its thread exists until after it is joined. Once it
/// has been asked to stop, it is in no other list.
#[derive(Default)]
pub(crate) struct ThreadLists {
    /// Ordered by index.
    all_threads: Vec<Arc<WorkerHandle>>,
    /// Parked workers and the time at which each parked. The most recent is last.
    free_threads: Vec<(Arc<WorkerHandle>, Time)>,
    busy_threads: Vec<Arc<WorkerHandle>>,
    starting_threads: Vec<Arc<WorkerHandle>>,
    max_threads: usize,
    /// Set while the supervisor waits to retry a failed start. It checks for requests afterwards.
    is_backing_off: bool,
}

fn remove_worker(list: &mut Vec<Arc<WorkerHandle>>, index: usize) -> Option<Arc<WorkerHandle>> {
    let position = list.iter().rposition(|other| other.index == index)?;
    Some(list.remove(position))
}

impl ThreadLists {
    pub(crate) fn all_count(&self) -> usize {
        self.all_threads.len()
    }

    pub(crate) fn free_count(&self) -> usize {
        self.free_threads.len()
    }

    pub(crate) fn starting_count(&self) -> usize {
        self.starting_threads.len()
    }

    /// Workers that have not been asked to stop.
    pub(crate) fn active_count(&self) -> usize {
        self.free_count() + self.busy_threads.len() + self.starting_count()
    }

    pub(crate) fn remaining_capacity(&self) -> usize {
        self.max_threads.saturating_sub(self.all_count())
    }

    /// Asks the workers above `max_threads` to stop.
    pub(crate) fn set_limits(&mut self, max_threads: usize, is_backing_off: bool) {
        self.max_threads = max_threads;
        self.is_backing_off = is_backing_off;
        self.stop_workers_above(max_threads);
    }

    /// Makes the handle for a thread that is about to be started.
    pub(crate) fn register_worker(&mut self) -> Arc<WorkerHandle> {
        let mut workers = self.all_threads.iter().enumerate();
        let gap = workers.position(|(position, worker)| worker.index != position);
        let index = gap.unwrap_or(self.all_count());
        let worker = Arc::new(WorkerHandle { index, ..WorkerHandle::default() });
        self.all_threads.insert(index, worker.clone());
        self.starting_threads.push(worker.clone());
        // Waking a worker, which the main thread does, must not allocate.
        self.busy_threads.reserve(self.all_threads.len());
        self.free_threads.reserve(self.all_threads.len());
        worker
    }

    /// Removes a worker whose thread has exited, or never started.
    pub(crate) fn unregister_worker(&mut self, worker: &WorkerHandle) {
        self.request_stop(worker);
        remove_worker(&mut self.all_threads, worker.index);
    }

    /// Tells a worker to exit once its current task, if any, is done.
    fn request_stop(&mut self, worker: &WorkerHandle) {
        remove_worker(&mut self.busy_threads, worker.index);
        remove_worker(&mut self.starting_threads, worker.index);
        self.free_threads.retain(|(free, _)| free.index != worker.index);
        worker.is_stop_requested.store(true, Release);
        worker.parker.unpark();
    }

    /// Asks all but `kept_count` workers to stop: the longest idle first, and busy ones last.
    pub(crate) fn stop_workers_above(&mut self, kept_count: usize) {
        let free = self.free_threads.iter().map(|(worker, _)| worker);
        let workers = free.chain(&self.starting_threads).chain(&self.busy_threads);
        let surplus_count = self.active_count().saturating_sub(kept_count);
        let surplus: Vec<_> = workers.take(surplus_count).cloned().collect();
        surplus.iter().for_each(|worker| self.request_stop(worker));
    }

    /// When the longest idle worker parked.
    pub(crate) fn idle_since(&self) -> Option<Time> {
        self.free_threads.first().map(|(_, since)| *since)
    }

    /// Whether the supervisor would start a worker at once if one were requested.
    pub(super) fn can_grow(&self) -> bool {
        self.remaining_capacity() > 0 && self.starting_threads.is_empty() && !self.is_backing_off
    }

    pub(super) fn all_threads(&self) -> &[Arc<WorkerHandle>] {
        &self.all_threads
    }

    /// Moves a worker to the free list, unless it has been asked to stop.
    pub(super) fn push_free(&mut self, worker: &WorkerHandle, now: Time) {
        let listed = remove_worker(&mut self.busy_threads, worker.index)
            .or_else(|| remove_worker(&mut self.starting_threads, worker.index));
        self.free_threads.extend(listed.map(|worker| (worker, now)));
    }

    /// Moves the most recently parked worker to the busy list, so that the others can time out.
    pub(super) fn pop_free(&mut self) -> Option<Arc<WorkerHandle>> {
        let (worker, _) = self.free_threads.pop()?;
        self.busy_threads.push(worker.clone());
        Some(worker)
    }
}
