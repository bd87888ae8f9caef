//! The permits of the process, and the pools that wait for one.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::policy::{Claim, Policy};
use super::profile::CpuProfile;
use super::quota_budget::QuotaBudget;
use super::tick_threads::TickThreads;
use crate::clock::Time;
use crate::sys::{self, ThreadClock};

/// While tasks wait for a permit, their supervisor polls at this interval. It bounds the delay that
/// a task causes by blocking unexpectedly, and costs about 1% of a core.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The interval while tasks of an unknown kind wait, so that blocking ones start almost at once.
pub(crate) const PROBE_POLL_INTERVAL: Duration = Duration::from_micros(150);
/// A task that has held a permit this long loses it, since it may be spinning until another starts.
/// It is well above the 100 ms of the longest tasks that a server commonly runs.
const PROGRESS_TIMEOUT: Duration = Duration::from_millis(250);
/// A pool passes its permit to a waiting pool after this long. Each handover costs a wake-up.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// A thread that is woken while every core is busy may be put on a running tick's core, and stay
/// there for milliseconds. Such a wake-up waits for the tick to end, for at most this long.
const MAX_WAKE_DEFERRAL: Duration = Duration::from_millis(20);
/// A quota can change at any time, and reading it takes tens of microseconds.
const QUOTA_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

static GLOBAL: LazyLock<CpuLimit> = LazyLock::new(|| CpuLimit::new(sys::count_cores()));

/// A pool that waits for a permit.
pub(crate) trait CpuListener: Send + Sync {
    /// It runs under the limit's mutex, and must not block.
    fn on_cpu_available(&self);
}

pub(crate) struct PermitRequest<'r> {
    pub(crate) pool: &'r Arc<dyn CpuListener>,
    pub(crate) profile: &'r CpuProfile,
    pub(crate) is_high_priority: bool,
    /// The first task of a kind is never refused, since it may be short or blocking.
    pub(crate) is_probe: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) lease_end: Time,
    pub(super) has_spare_permit: bool,
}

/// What the limit samples of a worker.
pub(super) struct WorkerClock {
    pub(super) thread: ThreadClock,
    /// Between tasks a worker may wait for the scheduler's lock, which says nothing about its task.
    pub(super) is_in_task: AtomicBool,
}

impl WorkerClock {
    fn is_blocked_in_task(&self) -> bool {
        let is_in_task = || self.is_in_task.load(Relaxed);
        is_in_task() && self.thread.is_runnable() != Some(true) && is_in_task()
    }
}

struct Holder {
    /// Identifies the worker.
    clock: Arc<WorkerClock>,
    claim: Claim,
    /// When the worker acquired the permit, and when it last renewed it.
    acquired_at: Time,
    renewed_at: Time,
    /// The last reading of `clock`.
    sample: (Time, Option<Duration>),
    sample_interval: Duration,
    blocked_samples: Arc<AtomicU32>,
}

impl Holder {
    /// Samples the worker. Returns `false` if it is blocked, or has held the permit for too long.
    fn check_progress(&mut self, now: Time) -> bool {
        let elapsed = now.since(self.sample.0);
        if elapsed < self.sample_interval {
            return true;
        }
        let previous =
            std::mem::replace(&mut self.sample, (now, self.clock.thread.read_cpu_time()));
        let used =
            self.sample.1.zip(previous.1).map_or_default(|(new, old)| new.saturating_sub(old));
        let is_blocked = used < elapsed / 2 && self.clock.is_blocked_in_task();
        if is_blocked {
            self.blocked_samples.fetch_add(1, Relaxed);
        }
        !is_blocked && now.since(self.renewed_at) < PROGRESS_TIMEOUT
    }
}

struct State {
    policy: Policy,
    holders: Vec<Holder>,
    /// Each pool at most once, in the order in which they are served.
    waiting_pools: VecDeque<Weak<dyn CpuListener>>,
    /// A permit that is kept for a notified pool until the given time.
    reservation: Option<(Weak<dyn CpuListener>, Time)>,
    tick_threads: TickThreads,
    next_quota_refresh: Time,
    wake_deferred_since: Option<Time>,
}

fn is_same_pool(a: &Weak<dyn CpuListener>, b: &Arc<dyn CpuListener>) -> bool {
    std::ptr::addr_eq(a.as_ptr(), Arc::as_ptr(b))
}

impl State {
    fn refresh_inputs(&mut self, now: Time) {
        self.tick_threads.collect_demands(now, &mut self.policy.ticks);
        if now >= self.next_quota_refresh {
            self.next_quota_refresh = now.after(QUOTA_REFRESH_INTERVAL);
            let quota = sys::read_cpu_quota();
            if quota != self.policy.budget.as_ref().map(QuotaBudget::quota) {
                self.policy.budget = quota.map(QuotaBudget::new);
            }
        }
        if let Some(budget) = &mut self.policy.budget
            && let Some(cpu_time) = sys::read_process_cpu_time()
        {
            budget.record_reading(now, cpu_time);
        }
    }

    fn allows_claim(&self, pool: &Arc<dyn CpuListener>, claim: Claim, now: Time) -> bool {
        let reserved = self
            .reservation
            .iter()
            .filter(|(other, until)| now < *until && !is_same_pool(other, pool));
        let reserved =
            reserved.map(|_| Claim { expected_end: Time::ZERO, is_high_priority: false });
        let running: Vec<_> = self.holders.iter().map(|it| it.claim).chain(reserved).collect();
        self.policy.allows_claim(claim, &running, now)
    }

    /// Whether waking a worker now could displace a running tick. The caller occupies a core too.
    fn should_defer_wake(&mut self, now: Time) -> bool {
        let spare_count = self.policy.core_count.saturating_sub(self.holders.len() + 1);
        let is_risky = self.policy.ticks.len() >= spare_count
            && self.tick_threads.count_running() >= spare_count.max(1);
        let since = self.wake_deferred_since.take().unwrap_or(now);
        self.wake_deferred_since =
            (is_risky && now.since(since) < MAX_WAKE_DEFERRAL).then_some(since);
        self.wake_deferred_since.is_some()
    }

    fn remove_holder(&mut self, clock: &Arc<WorkerClock>, now: Time) -> Option<Holder> {
        let position = self.holders.iter().position(|holder| Arc::ptr_eq(&holder.clock, clock))?;
        self.policy.record_end(self.holders[position].claim, now);
        Some(self.holders.swap_remove(position))
    }

    fn enqueue_pool(&mut self, pool: &Arc<dyn CpuListener>) {
        if !self.waiting_pools.iter().any(|other| is_same_pool(other, pool)) {
            self.waiting_pools.push_back(Arc::downgrade(pool));
        }
    }

    /// Reserves a permit for the next waiting pool, and notifies it.
    fn notify_next_pool(&mut self, now: Time) {
        while let Some(next) = self.waiting_pools.pop_front() {
            if let Some(pool) = next.upgrade() {
                self.reservation = Some((next, now.after(POLL_INTERVAL)));
                return pool.on_cpu_available();
            }
        }
    }
}

pub(crate) struct CpuLimit {
    core_count: AtomicUsize,
    check_worker_count: AtomicUsize,
    /// `std`'s mutex, because a `Ticker` unlocks it: see `CombiningMutex`.
    state: Mutex<State>,
}

impl CpuLimit {
    pub(crate) fn global() -> &'static Self {
        &GLOBAL
    }

    fn new(core_count: usize) -> Self {
        let state = State {
            policy: Policy::new(core_count),
            holders: Vec::new(),
            waiting_pools: VecDeque::new(),
            reservation: None,
            tick_threads: TickThreads::default(),
            next_quota_refresh: Time::ZERO,
            wake_deferred_since: None,
        };
        Self { core_count: core_count.into(), check_worker_count: 0.into(), state: state.into() }
    }

    pub(super) fn core_count(&self) -> usize {
        self.core_count.load(Relaxed)
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the state and brings the policy's inputs up to date.
    fn refresh_state(&self) -> (MutexGuard<'_, State>, Time) {
        let (mut state, now) = (self.lock_state(), Time::now());
        state.policy.core_count = self.core_count();
        state.policy.check_worker_count = self.check_worker_count.load(Relaxed);
        state.refresh_inputs(now);
        (state, now)
    }

    /// Registers a new pool whose workers may use `core_count` cores. The current thread is assumed
    /// to tick it.
    pub(crate) fn register_pool(&self, core_count: usize) {
        self.core_count.fetch_max(core_count, Relaxed);
        let mut state = self.lock_state();
        state.next_quota_refresh = Time::ZERO;
        state.tick_threads.reset_current_thread();
    }

    /// Replaces the permit of the worker that has `clock`, if any. A refused pool is queued.
    pub(super) fn acquire_permit(
        &self,
        clock: &Arc<WorkerClock>,
        request: &PermitRequest<'_>,
    ) -> Option<Grant> {
        let ((mut state, now), pool) = (self.refresh_state(), request.pool);
        state.waiting_pools.retain(|other| !is_same_pool(other, pool));
        let mut acquired_at =
            state.remove_holder(clock, now).map_or(now, |holder| holder.acquired_at);
        if now.since(acquired_at) >= TIME_SLICE
            && !state.waiting_pools.is_empty()
            && !state.should_defer_wake(now)
        {
            state.notify_next_pool(now);
            acquired_at = now;
        }
        let expected_nanos = request.profile.expected_nanos();
        let claim = Policy::make_claim(now, expected_nanos, request.is_high_priority);
        if !request.is_probe && !state.allows_claim(pool, claim, now) {
            state.enqueue_pool(pool);
            return None;
        }
        state.reservation.take_if(|(other, _)| is_same_pool(other, pool));
        state.policy.record_start(claim, now);
        state.holders.push(Holder {
            clock: clock.clone(),
            claim,
            acquired_at,
            renewed_at: now,
            sample: (now, clock.thread.read_cpu_time()),
            sample_interval: expected_nanos.map_or(PROBE_POLL_INTERVAL, |_| POLL_INTERVAL) / 2,
            blocked_samples: request.profile.blocked_samples().clone(),
        });
        let lease_end = if expected_nanos.is_some() { claim.expected_end } else { now };
        Some(Grant { lease_end, has_spare_permit: state.allows_claim(pool, claim, now) })
    }

    pub(super) fn release_permit(&self, clock: &Arc<WorkerClock>) {
        let (mut state, now) = (self.lock_state(), Time::now());
        if state.remove_holder(clock, now).is_some() {
            state.notify_next_pool(now);
        }
    }

    /// Revokes the permits of blocked and overdue workers, and returns whether any of `requests`
    /// would now be granted. Otherwise their pool is queued.
    pub(crate) fn poll_permits<'r>(
        &self,
        requests: impl IntoIterator<Item = PermitRequest<'r>>,
    ) -> bool {
        let (mut state, now) = self.refresh_state();
        let State { holders, policy, .. } = &mut *state;
        holders
            .extract_if(.., |it| !it.check_progress(now))
            .for_each(|it| policy.record_end(it.claim, now));
        let is_available = requests.into_iter().any(|request| {
            let expected_nanos = request.profile.expected_nanos();
            let claim = Policy::make_claim(now, expected_nanos, request.is_high_priority);
            state.allows_claim(request.pool, claim, now)
                || (state.enqueue_pool(request.pool), false).1
        });
        // Under a quota, a later start costs no throughput.
        is_available && !(state.policy.budget.is_some() && state.should_defer_wake(now))
    }

    /// Tells the waiting pools that a core has become free. It never blocks: if the mutex is
    /// locked, they find out at their next poll.
    pub(crate) fn notify_core_released(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            state.notify_next_pool(Time::now());
        }
    }

    /// Keeps `worker_count` cores for a round of checks until the reservation is dropped.
    pub(crate) fn reserve_cores(&'static self, worker_count: usize) -> CoreReservation {
        self.check_worker_count.fetch_add(worker_count, Relaxed);
        CoreReservation { limit: self, worker_count }
    }
}

pub(crate) struct CoreReservation {
    limit: &'static CpuLimit,
    worker_count: usize,
}

impl Drop for CoreReservation {
    fn drop(&mut self) {
        self.limit.check_worker_count.fetch_sub(self.worker_count, Relaxed);
    }
}
