//! The process's one sampler, on the operating system's clocks.
//!
//! It has no thread of its own. A supervisor runs it while its pool has tasks that wait for a permit,
//! a worker after a task, and a `Ticker` as it lends its core. None of them waits for another.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use super::fair_queue::FairQueue;
use super::permits::Lease;
use super::sampler::{
    CpuClock, QuotaReading, SAMPLE_INTERVAL, SampledPool, SampledThread, Sampler,
};
use super::shared::{PoolShare, ProcessShare};
use super::tick_thread;
use crate::clock::Time;
use crate::sync::{Counter, MODELLED};
use crate::sys::{self, CpuQuota, QuotaReader, ThreadClock};
use crate::threads::WorkerSet;

/// A quota can change at any time, and finding it takes about 100 µs.
const QUOTA_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

static GLOBAL: LazyLock<Option<CpuLimit>> = LazyLock::new(CpuLimit::new);

impl CpuClock for ThreadClock {
    fn read_cpu_time(&self) -> Option<Duration> {
        self.read_cpu_time()
    }

    fn is_runnable(&self) -> Option<bool> {
        self.is_runnable()
    }

    fn get_resolution(&self) -> Duration {
        Self::RESOLUTION
    }
}

/// A pool's entry in the sampler. It is removed by dropping it.
pub(crate) struct PoolRegistration {
    limit: &'static CpuLimit,
    share: Arc<PoolShare>,
    workers: Arc<WorkerSet>,
    core_count: Counter,
    core_count_read_at: Counter,
}

impl SampledPool for PoolRegistration {
    fn share(&self) -> &PoolShare {
        &self.share
    }

    fn has_available_worker(&self) -> bool {
        !self.workers.is_worker_requested()
    }

    fn get_core_count(&self) -> (usize, Time) {
        (self.core_count.get() as usize, Time::from_nanos(self.core_count_read_at.get()))
    }
}

impl PoolRegistration {
    pub(crate) fn limit(&self) -> &'static CpuLimit {
        self.limit
    }

    /// Makes `queue` compete with those of the process's other pools.
    pub(crate) fn attach_queue(&self, queue: &mut FairQueue) {
        queue.attach(self.limit.process.clone(), self.share.clone());
    }

    /// The current thread keeps no core until the guard is dropped, because it waits for the pool.
    pub(crate) fn suspend_protection(&self) -> impl Drop + use<> {
        let guard = tick_thread::suspend_protection();
        self.limit.update_limits();
        guard
    }

    /// Reads the affinity of the current thread, which must be that of the pool's workers.
    pub(crate) fn refresh_core_count(&self) {
        self.core_count.set(sys::count_cores() as u64);
        self.core_count_read_at.set(Time::now().as_nanos());
    }
}

struct State {
    sampler: Sampler<ThreadClock, PoolRegistration>,
    quota_reader: QuotaReader,
    quota: Option<CpuQuota>,
    next_quota_refresh: Time,
}

impl State {
    fn add_new_threads(&mut self) {
        for thread in tick_thread::take_new_threads() {
            self.sampler.add_tick_thread(thread);
        }
    }
}

pub(crate) struct CpuLimit {
    process: Arc<ProcessShare>,
    sampled_at: Counter,
    /// `std`'s mutex, because a `Ticker` unlocks it: see `CombiningMutex`.
    state: Mutex<State>,
}

impl CpuLimit {
    /// `None` on a system whose threads have no working CPU clock.
    pub(crate) fn global() -> Option<&'static Self> {
        if MODELLED { None } else { GLOBAL.as_ref() }
    }

    fn new() -> Option<Self> {
        ThreadClock::for_current_thread()?;
        let process = Arc::<ProcessShare>::default();
        let state = State {
            sampler: Sampler::new(process.clone()),
            quota_reader: QuotaReader::new(),
            quota: None,
            next_quota_refresh: Time::ZERO,
        };
        Some(Self { process, sampled_at: Counter::default(), state: state.into() })
    }

    pub(super) fn process(&self) -> &ProcessShare {
        &self.process
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Registers a pool. The current thread is assumed to tick it, and counts as busy until it has
    /// been measured.
    pub(crate) fn register_pool(&'static self, workers: Arc<WorkerSet>) -> Arc<PoolRegistration> {
        let pool = Arc::new(PoolRegistration {
            limit: self,
            share: Arc::default(),
            workers,
            core_count: Counter::default(),
            core_count_read_at: Counter::default(),
        });
        pool.refresh_core_count();
        let mut state = self.lock_state();
        state.sampler.add_pool(&pool);
        state.next_quota_refresh = Time::ZERO;
        self.take_sample(&mut state, Time::now());
        // After the sample, since what the thread does before the first task is probably no tick.
        tick_thread::register_current_thread();
        state.add_new_threads();
        state.sampler.publish_limits(Time::now());
        pool
    }

    pub(super) fn register_worker(&self, worker: &Arc<SampledThread<ThreadClock, Lease>>) {
        self.lock_state().sampler.add_worker(worker);
    }

    #[inline]
    pub(super) fn get_sample_age(&self, now: Time) -> Duration {
        now.since(Time::from_nanos(self.sampled_at.get()))
    }

    #[inline]
    pub(super) fn has_waiting_pool(&self) -> bool {
        self.process.waiting_pool_count.get() > 0
    }

    /// Brings the limit up to date, unless another thread is doing so.
    pub(crate) fn update_limits(&self) {
        self.run_sampler();
    }

    /// As [`update_limits`](Self::update_limits), after a core has become free. It wakes a worker of
    /// the next pool, which would otherwise find out at its supervisor's next sample.
    pub(super) fn offer_core(&self) {
        if let Some(pool) = self.run_sampler() {
            pool.workers.notify_worker();
        }
    }

    fn run_sampler(&self) -> Option<Arc<PoolRegistration>> {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        let now = Time::now();
        // Half an interval, so that a supervisor whose timer is a little early still gets a sample.
        if self.get_sample_age(now) >= SAMPLE_INTERVAL / 2 {
            self.take_sample(&mut state, now);
        }
        state.sampler.publish_limits(now)
    }

    fn take_sample(&self, state: &mut State, now: Time) {
        self.sampled_at.set(now.as_nanos());
        state.add_new_threads();
        if now >= state.next_quota_refresh {
            state.next_quota_refresh = now.after(QUOTA_REFRESH_INTERVAL);
            state.quota = state.quota_reader.refresh_quota();
        }
        let reading =
            state.quota.map(|quota| QuotaReading { quota, usage: state.quota_reader.read_usage() });
        state.sampler.take_sample(reading, now);
    }
}
