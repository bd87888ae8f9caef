//! Turns readings of CPU clocks into leases, the number of permits, and the order between pools.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Rule;
use super::permits::{Capacity, Lease, Permit};
use super::quota_bucket::{QuotaBucket, Usage};
use super::shared::{NOT_WAITING, PoolShare, ProcessShare};
use super::tick_usage::{TickCounters, TickUsage};
use crate::clock::{Time, to_nanos};
use crate::sys::CpuQuota;

/// It bounds the delay that a task causes by blocking, and costs about 1% of a core.
pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_millis(1);
/// While the quota is used up, samples only spend more of it, so they are up to this far apart.
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);
/// Two samples, because a task that misses one has probably been preempted rather than blocked.
pub(super) const MAX_LEASE: Duration = Duration::from_millis(2);
/// Without a permit for this long, one more task starts, since running tasks may be spinning until
/// it does. It is well above the 100 ms of the longest tasks that a server commonly runs.
const PROGRESS_TIMEOUT: Duration = Duration::from_millis(250);
/// Longer runs raise that timeout up to this. A task that spins until the timeout is itself such a
/// run, so without a bound the timeout would double each time.
const MAX_PROGRESS_TIMEOUT: Duration = Duration::from_secs(2);

/// One thread, as the operating system or the simulator reports it.
pub(super) trait CpuClock {
    fn read_cpu_time(&self) -> Option<Duration>;

    /// Whether the thread is running or waiting for a core, if that is known.
    fn is_runnable(&self) -> Option<bool>;

    /// How far behind the truth `read_cpu_time` can be.
    fn get_resolution(&self) -> Duration;
}

/// A pool, as the sampler sees it.
pub(super) trait SampledPool {
    fn share(&self) -> &PoolShare;

    /// A pool that could not use a permit must not make others wait for it.
    fn has_available_worker(&self) -> bool;

    /// The cores that its threads may use, and when that was read.
    fn get_core_count(&self) -> (usize, Time);
}

/// A thread's clock, and what that thread publishes.
pub(super) struct SampledThread<C, T> {
    pub(super) clock: C,
    pub(super) state: T,
}

/// The strictest quota, and the CPU time that its cgroup has used. A failed reading is `None`.
#[derive(Clone, Copy)]
pub(super) struct QuotaReading {
    pub(super) quota: CpuQuota,
    pub(super) usage: Option<Duration>,
}

#[derive(Default)]
struct WorkerSample {
    reading: (Time, u64),
    /// The end of the lease, as samples have extended it.
    extended_until: Time,
    /// How much of the thread's CPU time is in `Sampler::task_time`.
    counted_nanos: u64,
}

pub(super) struct Sampler<C, P> {
    process: Arc<ProcessShare>,
    workers: Vec<(Weak<SampledThread<C, Lease>>, WorkerSample)>,
    tick_threads: Vec<(Weak<SampledThread<C, TickCounters>>, TickUsage)>,
    pools: Vec<Weak<P>>,
    quota: Option<(CpuQuota, QuotaBucket)>,
    /// The CPU time of all workers.
    task_time: Duration,
    last_grant: Time,
    /// The longest recent run of any kind that is running.
    longest_run: Duration,
}

impl<C: CpuClock, P: SampledPool> Sampler<C, P> {
    pub(super) fn new(process: Arc<ProcessShare>) -> Self {
        Self {
            process,
            workers: Vec::new(),
            tick_threads: Vec::new(),
            pools: Vec::new(),
            quota: None,
            task_time: Duration::ZERO,
            last_grant: Time::ZERO,
            longest_run: Duration::ZERO,
        }
    }

    pub(super) fn add_worker(&mut self, worker: &Arc<SampledThread<C, Lease>>) {
        self.workers.retain(|(other, _)| other.strong_count() > 0);
        self.workers.push((Arc::downgrade(worker), WorkerSample::default()));
    }

    /// Discards what is known of `thread`, if anything.
    pub(super) fn add_tick_thread(&mut self, thread: Weak<SampledThread<C, TickCounters>>) {
        self.tick_threads.retain(|(other, _)| other.strong_count() > 0 && !other.ptr_eq(&thread));
        self.tick_threads.push((thread, TickUsage::default()));
    }

    pub(super) fn add_pool(&mut self, pool: &Arc<P>) {
        self.pools.retain(|other| other.strong_count() > 0);
        self.pools.push(Arc::downgrade(pool));
    }

    /// Reads every clock.
    pub(super) fn take_sample(&mut self, quota: Option<QuotaReading>, now: Time) {
        self.longest_run = Duration::ZERO;
        for (worker, sample) in &mut self.workers {
            let Some(worker) = worker.upgrade() else { continue };
            if !worker.state.is_idle() {
                let longest_run = Duration::from_nanos(worker.state.longest_run_nanos());
                self.longest_run = self.longest_run.max(longest_run);
                sample.update_lease(&worker, &self.process, now);
            }
            let cpu_nanos = sample.reading.1.max(worker.state.get_reading().1);
            self.task_time += Duration::from_nanos(cpu_nanos.saturating_sub(sample.counted_nanos));
            sample.counted_nanos = cpu_nanos;
        }
        let mut has_busy_tick = false;
        for (thread, usage) in &mut self.tick_threads {
            let Some(thread) = thread.upgrade() else { continue };
            let resolution = thread.clock.get_resolution();
            usage.update_usage(&thread.state, || thread.clock.read_cpu_time(), resolution, now);
            has_busy_tick |= usage.is_busy(now);
        }
        let Some(QuotaReading { quota, usage }) = quota.filter(|_| Rule::Quota.is_enabled()) else {
            self.quota = None;
            return;
        };
        let mut bucket = self.quota.take().map_or_default(|(_, bucket)| bucket);
        if let Some(by_cgroup) = usage {
            let usage = Usage { by_cgroup, by_own_tasks: self.task_time };
            bucket.record_usage(quota, usage, has_busy_tick, now);
        }
        self.quota = Some((quota, bucket));
    }

    /// Publishes the number of permits and the order between pools. Returns the pool that is first
    /// in that order, if a core is free for it.
    pub(super) fn publish_limits(&mut self, now: Time) -> Option<Arc<P>> {
        let pools: Vec<_> = self.pools.iter().filter_map(Weak::upgrade).collect();
        // A pool reads its affinity only while it is in use, so an idle pool's may be out of date.
        let readings = || pools.iter().map(|pool| pool.get_core_count());
        let latest = readings().map(|(_, time)| time).max()?;
        let recent = readings().filter(|&(_, time)| latest.since(time) < PROGRESS_TIMEOUT);
        self.publish_capacity(recent.map(|(core_count, _)| core_count).max()?, now);
        let mut first = (NOT_WAITING, None);
        let mut second_time = NOT_WAITING;
        for (index, pool) in pools.iter().enumerate() {
            self.process.virtual_time.raise_to(pool.share().virtual_time.get());
            let waiting_time = pool.share().waiting_time.get();
            if waiting_time < second_time && pool.has_available_worker() {
                second_time = waiting_time.max(first.0);
                if waiting_time < first.0 {
                    first = (waiting_time, Some(index));
                }
            }
        }
        let (first_time, first_index) = first;
        let is_overdue = first_index.is_some() && self.is_overdue(now);
        for (index, pool) in pools.iter().enumerate() {
            let is_first = Some(index) == first_index;
            pool.share().competing_time.set(if is_first { second_time } else { first_time });
            pool.share().overdue_count.set(u64::from(is_first && is_overdue));
        }
        let has_free_core = self.process.permits.is_available(Permit::Borrowed, None);
        first_index.filter(|_| has_free_core).map(|index| pools[index].clone())
    }

    fn is_overdue(&mut self, now: Time) -> bool {
        let timeout = (2 * self.longest_run).clamp(PROGRESS_TIMEOUT, MAX_PROGRESS_TIMEOUT);
        if now.since(self.last_grant) > timeout {
            let workers = self.workers.iter().filter_map(|(worker, _)| worker.upgrade());
            let grant_times = workers.map(|worker| worker.state.granted_at());
            self.last_grant = grant_times.fold(self.last_grant, Time::max);
        }
        now.since(self.last_grant) > timeout && Rule::Progress.is_enabled()
    }

    fn publish_capacity(&self, core_count: usize, now: Time) {
        let mut busy_count = 0;
        let mut sleeping_count = 0;
        let mut lent_until = Time::NEVER;
        for (thread, usage) in &self.tick_threads {
            let Some(thread) = thread.upgrade() else { continue };
            if usage.is_busy(now)
                && thread.state.shutdown_depth.get() == 0
                && Rule::Permits.is_enabled()
            {
                busy_count += 1;
                let wake_time = Time::from_nanos(thread.state.sleeping_until.get());
                if wake_time > now {
                    sleeping_count += 1;
                    lent_until = lent_until.min(wake_time);
                }
            }
        }
        let max_count = match &self.quota {
            None => usize::MAX,
            Some((quota, bucket)) if bucket.has_tokens() => quota.cpu_count().ceil() as usize,
            Some(_) => 0,
        };
        let count_permits =
            |tick_count| core_count.saturating_sub(tick_count).max(1).min(max_count);
        let capacity = Capacity {
            regular_count: count_permits(busy_count),
            total_count: count_permits(busy_count - sleeping_count),
        };
        let is_lent = capacity.total_count > capacity.regular_count;
        self.process.lent_until.set(if is_lent { lent_until.as_nanos() } else { 0 });
        self.process.permits.set_capacity(capacity);
        self.process.busy_tick_count.set(busy_count as u64);
        let refill_time = self.quota.as_ref().map_or_default(|(_, it)| it.get_refill_time());
        self.process.sample_interval_nanos.set(to_nanos(refill_time.min(MAX_SAMPLE_INTERVAL)));
    }
}

impl WorkerSample {
    fn update_lease(
        &mut self,
        worker: &SampledThread<impl CpuClock, Lease>,
        process: &ProcessShare,
        now: Time,
    ) {
        let SampledThread { clock, state: lease } = worker;
        // The worker's own reading excludes its earlier tasks.
        let (previous_time, previous_nanos) = self.reading.max(lease.get_reading());
        let elapsed_nanos = now.nanos_since(previous_time);
        if elapsed_nanos < to_nanos(SAMPLE_INTERVAL) / 4 || !Rule::Leases.is_enabled() {
            return;
        }
        // After a failed reading, the lease runs out as a blocked task's does.
        let cpu_nanos = clock.read_cpu_time().map_or(previous_nanos, to_nanos).max(previous_nanos);
        self.reading = (now, cpu_nanos);
        let used_nanos = cpu_nanos - previous_nanos;
        let permit = lease.get_permit();
        let has_advanced = used_nanos > elapsed_nanos / 4;
        // A thread's state costs a system call, and says nothing new if the thread was running
        // throughout, or is known to be blocked.
        let is_doubtful = used_nanos < elapsed_nanos * 3 / 4 && (has_advanced || permit.is_some());
        let is_runnable = if is_doubtful { clock.is_runnable() } else { None };
        let grace_time = 2 * clock.get_resolution();
        let is_computing = is_runnable.unwrap_or(has_advanced);
        if is_computing {
            self.extended_until = now.after(MAX_LEASE + grace_time);
        }
        let has_ended = now >= self.extended_until.max(lease.ends_at().after(grace_time));
        match permit {
            None if is_computing => process.permits.recount(lease),
            // An exempt task that outlasts its lease counts like any other.
            Some(Permit::Exempt) if is_computing && now >= lease.ends_at() => {
                process.permits.expire(lease, Permit::Exempt);
                process.permits.recount(lease);
            }
            Some(permit) if has_ended || is_runnable == Some(false) => {
                process.permits.expire(lease, permit);
            }
            _ => {}
        }
    }
}
