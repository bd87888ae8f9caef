//! The park and wake protocol. `docs/architecture.md` explains why it loses no wake-up.

use std::sync::Arc;
use std::time::Duration;

use super::deadline_parker::{DeadlineParker, SATURATED_POLL_INTERVAL};
use super::lists::{ThreadLists, WorkerHandle};
use crate::clock::Time;
use crate::sync::{
    AtomicBool, AtomicUsize, CachePadded, CombiningGuard, CombiningMutex, MODELLED, Relaxed,
    SeqCst, spin_for, store_load_barrier,
};

// `WorkerSet::state` is `searching_count * ONE_SEARCHER`, or `REQUESTED`.
//
// | State        | Meaning                                           | A producer        |
// |--------------|---------------------------------------------------|-------------------|
// | 0            | No worker will examine the queue                  | requests a worker |
// | `REQUESTED`  | A worker was requested, and none was free         | does nothing      |
// | 2, 4, 6, ... | That many awake workers, halved, will examine it  | does nothing      |
//
// Whoever lowers the state examines the queue afterwards, and wakes a worker if work is waiting.
const REQUESTED: usize = 1;
const ONE_SEARCHER: usize = 2;

// The values of `WorkerHandle::search_state`. Both nonzero ones are counted in `searching_count`.
const NOT_SEARCHING: u8 = 0;
const SEARCHING: u8 = 1;
/// The worker runs tasks that should take less time than a wake-up. The supervisor polls it.
const RUNNING_SHORT_TASKS: u8 = 2;

/// How many times a worker polls an empty queue before it parks.
const POLL_COUNT: u32 = if MODELLED { 1 } else { 4 };
/// Each poll costs a running producer cache misses, so some work accumulates between polls.
const SPIN_INTERVAL: Duration = Duration::from_micros(2);
/// Spinning workers contend for the queue, so more than this many do not lower the latency.
const MAX_SPINNERS: usize = 4;

/// Tasks that are shorter than this gain nothing from a second worker, which would mostly wait for
/// the scheduler's lock. Examining one in advance also takes about as long as running it.
pub(crate) const LOCK_BOUND_RUN_NANOS: u64 = 1000;

/// What a worker that has found work does about the rest of the queue.
#[derive(Clone, Copy)]
pub(crate) enum WakeHint {
    /// The work may block or take long, so other workers must take over the queue.
    Long { has_backlog: bool },
    /// The worker returns sooner than another could wake, so it stays responsible for the queue.
    Short { has_backlog: bool, useful_worker_count: u16 },
}

/// Where a worker gets its work.
pub(crate) trait WorkSource {
    type Work;

    /// Takes work that is already known. It may miss recent arrivals.
    fn take_work(&mut self) -> Option<Self::Work> {
        None
    }

    /// Takes any work that has been published.
    fn poll_work(&mut self) -> Option<Self::Work>;

    /// The hint for the work that was taken last.
    fn get_hint(&self) -> WakeHint {
        WakeHint::Long { has_backlog: true }
    }

    /// How many more workers could start work now. It must see every earlier `SeqCst` store.
    fn count_waiting(&mut self) -> usize;

    /// Called when the worker starts to count as searching while it runs short tasks, and when it
    /// has woken another for them.
    fn on_short_run(&mut self) {}

    fn on_park(&mut self, _now: Time) {}

    fn on_unpark(&mut self) {}
}

pub(crate) struct WorkerSet {
    state: CachePadded<AtomicUsize>,
    lists: CombiningMutex<ThreadLists>,
    /// Unparked when a worker is requested and none is free.
    supervisor: Arc<DeadlineParker>,
    is_growth_requested: AtomicBool,
    core_count: usize,
    max_spinners: usize,
    /// How many workers each one wakes. Two make a tree; on two cores that gains nothing.
    fan_out: usize,
}

impl WorkerSet {
    pub(crate) fn new(core_count: usize, supervisor: Arc<DeadlineParker>) -> Self {
        Self {
            state: CachePadded::default(),
            lists: CombiningMutex::default(),
            supervisor,
            is_growth_requested: AtomicBool::new(false),
            core_count,
            max_spinners: (core_count / 2).clamp(1, MAX_SPINNERS),
            fan_out: if core_count > 2 { 2 } else { 1 },
        }
    }

    /// Ensures that a worker will examine the queue. Call it after the `SeqCst` store that
    /// publishes the work. Never blocks.
    #[inline(always)]
    pub(crate) fn notify_worker(&self) {
        store_load_barrier();
        if self.state.load(SeqCst) == 0 {
            self.request_worker();
        }
    }

    #[cold]
    fn request_worker(&self) {
        if self.replace_state(0, REQUESTED) {
            self.lists.request_operation(|lists| self.serve_request(lists));
        }
    }

    fn replace_state(&self, expected: usize, new: usize) -> bool {
        self.state.compare_exchange(expected, new, SeqCst, SeqCst).is_ok()
    }

    /// Runs after every change to the lists, so a request is served as soon as a worker is free.
    fn serve_request(&self, mut lists: CombiningGuard<'_, ThreadLists>) {
        if lists.free_count() == 0 {
            let can_grow = lists.can_grow();
            drop(lists);
            if !self.is_worker_requested() {
                return;
            }
            if can_grow {
                self.supervisor.unpark();
            } else {
                self.supervisor.unpark_by(Time::now().after(SATURATED_POLL_INTERVAL));
            }
        } else if self.replace_state(REQUESTED, ONE_SEARCHER) {
            let worker = lists.pop_free().expect("`free_count` is above 0");
            worker.search_state.store(SEARCHING, SeqCst);
            // The woken thread may preempt this one, so the mutex is unlocked first.
            drop(lists);
            worker.parker.unpark();
        }
    }

    /// Whether a request for a worker has not been served yet.
    pub(crate) fn is_worker_requested(&self) -> bool {
        self.state.load(SeqCst) == REQUESTED
    }

    /// Clears an unserved request, and repeats it if work is still waiting.
    pub(crate) fn renew_request(&self, has_work: impl FnOnce() -> bool) {
        if self.replace_state(REQUESTED, 0) {
            store_load_barrier();
            if has_work() {
                self.request_worker();
            }
        }
    }

    /// Wakes a free worker even if others are searching, and returns whether there was one. It may
    /// block on the lists.
    pub(crate) fn wake_additional_worker(&self) -> bool {
        let worker = self.update_lists(|lists| {
            let worker = lists.pop_free()?;
            self.set_search_state(&worker, SEARCHING);
            Some(worker)
        });
        let Some(worker) = worker else { return false };
        worker.parker.unpark();
        true
    }

    /// As [`wake_additional_worker`](Self::wake_additional_worker), but has the pool grow if no
    /// worker is free.
    pub(crate) fn wake_or_start_worker(&self) {
        if !self.wake_additional_worker() && self.update_lists(|lists| lists.can_grow()) {
            self.is_growth_requested.store(true, SeqCst);
            self.supervisor.unpark();
        }
    }

    pub(crate) fn take_growth_request(&self) -> bool {
        self.is_growth_requested.swap(false, SeqCst)
    }

    /// Blocks on the lists, so `add_task` and `tick` must not call it.
    pub(crate) fn update_lists<R>(&self, update: impl FnOnce(&mut ThreadLists) -> R) -> R {
        self.lists.update_value(update, |lists| self.serve_request(lists))
    }

    /// Stops counting the workers that run short tasks and whose index satisfies `is_stuck`.
    /// Returns whether any worker was running short tasks. The caller examines the queue afterwards.
    pub(crate) fn revoke_short_runs(&self, mut is_stuck: impl FnMut(usize) -> bool) -> bool {
        self.update_lists(|lists| {
            let mut has_short_run = false;
            for worker in lists.all_threads() {
                if worker.search_state.load(SeqCst) == RUNNING_SHORT_TASKS {
                    has_short_run = true;
                    if is_stuck(worker.index()) {
                        self.set_search_state(worker, NOT_SEARCHING);
                    }
                }
            }
            has_short_run
        })
    }

    /// Keeps `searching_count` in step, and returns the worker's previous state.
    fn set_search_state(&self, worker: &WorkerHandle, new: u8) -> u8 {
        // The increment comes first, so that a concurrent revocation cannot underflow the count.
        if new != NOT_SEARCHING {
            let mut state = self.state.load(Relaxed);
            while !self.replace_state(state, (state & !REQUESTED) + ONE_SEARCHER) {
                state = self.state.load(Relaxed);
            }
        }
        let previous = worker.search_state.swap(new, SeqCst);
        if previous != NOT_SEARCHING {
            self.state.fetch_sub(ONE_SEARCHER, SeqCst);
        }
        store_load_barrier();
        previous
    }

    fn count_searching(&self) -> usize {
        self.state.load(SeqCst) / ONE_SEARCHER
    }

    /// Ends the worker's responsibility for the queue, and wakes workers for whatever waits in it.
    pub(crate) fn stop_searching(&self, worker: &WorkerHandle, source: &mut impl WorkSource) {
        self.set_search_state(worker, NOT_SEARCHING);
        let waiting_count = source.count_waiting();
        if waiting_count > 0 {
            self.notify_worker();
        }
        if self.fan_out > 1 {
            for _ in 0..waiting_count.saturating_sub(self.count_searching()).min(self.fan_out) {
                self.wake_additional_worker();
            }
        }
    }

    /// A new worker's first call. It parks the worker until there is work.
    pub(crate) fn start_worker(&self, worker: &WorkerHandle, source: &mut impl WorkSource) {
        self.park_worker(worker, source);
    }

    /// The worker's next piece of work, for which it may park. `None` means that it must exit.
    #[inline(always)]
    pub(crate) fn find_work<Q: WorkSource>(
        &self,
        worker: &WorkerHandle,
        source: &mut Q,
    ) -> Option<Q::Work> {
        let known = if worker.is_stop_requested() { None } else { source.take_work() };
        let work = known.or_else(|| self.search_for_work(worker, source))?;
        let search_state = worker.search_state.load(Relaxed);
        match source.get_hint() {
            WakeHint::Short { has_backlog, useful_worker_count }
                if has_backlog || search_state == RUNNING_SHORT_TASKS =>
            {
                if search_state != RUNNING_SHORT_TASKS {
                    self.set_search_state(worker, RUNNING_SHORT_TASKS);
                    source.on_short_run();
                }
                let worker_count = self.core_count.min(useful_worker_count.into());
                if worker_count > 1 && self.count_searching() < worker_count {
                    self.wake_or_start_worker();
                    source.on_short_run();
                }
            }
            _ if search_state != NOT_SEARCHING => self.stop_searching(worker, source),
            WakeHint::Long { has_backlog: true } => self.notify_worker(),
            _ => {}
        }
        Some(work)
    }

    #[inline(never)]
    fn search_for_work<Q: WorkSource>(
        &self,
        worker: &WorkerHandle,
        source: &mut Q,
    ) -> Option<Q::Work> {
        // While this worker polls, producers need not pay for waking another.
        let mut is_woken = worker.search_state.load(Relaxed) == SEARCHING;
        if worker.search_state.load(Relaxed) == NOT_SEARCHING {
            self.set_search_state(worker, SEARCHING);
        }
        loop {
            for _ in 0..POLL_COUNT {
                if worker.is_stop_requested() {
                    self.stop_searching(worker, source);
                    return None;
                }
                let may_spin = self.count_searching() <= self.max_spinners;
                if may_spin && !std::mem::take(&mut is_woken) {
                    spin_for(SPIN_INTERVAL);
                }
                match source.poll_work() {
                    None if may_spin => {}
                    None => break,
                    found => return found,
                }
            }
            self.park_worker(worker, source);
            is_woken = true;
        }
    }

    fn park_worker(&self, worker: &WorkerHandle, source: &mut impl WorkSource) {
        let now = Time::now();
        // One critical section, because whoever pops a free worker sets its search state.
        self.update_lists(|lists| {
            self.set_search_state(worker, NOT_SEARCHING);
            lists.push_free(worker, now);
        });
        if source.count_waiting() > 0 {
            self.notify_worker();
        }
        source.on_park(now);
        while !worker.is_stop_requested() && !worker.parker.park(None) {}
        source.on_unpark();
    }
}
