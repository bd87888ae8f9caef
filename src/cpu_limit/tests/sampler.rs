use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::make_time;
use crate::clock::Time;
use crate::cpu_limit::permits::{Lease, Permit};
use crate::cpu_limit::sampler::{CpuClock, QuotaReading, SampledPool, SampledThread, Sampler};
use crate::cpu_limit::shared::{NOT_WAITING, PoolShare, ProcessShare};
use crate::cpu_limit::tick_usage::TickCounters;
use crate::sys::CpuQuota;

#[derive(Default)]
struct MockClock {
    cpu_micros: Cell<u64>,
    is_runnable: Cell<Option<bool>>,
    state_read_count: Cell<u32>,
    resolution: Duration,
}

impl CpuClock for MockClock {
    fn read_cpu_time(&self) -> Option<Duration> {
        Some(Duration::from_micros(self.cpu_micros.get()))
    }

    fn is_runnable(&self) -> Option<bool> {
        self.state_read_count.update(|count| count + 1);
        self.is_runnable.get()
    }

    fn get_resolution(&self) -> Duration {
        self.resolution
    }
}

struct MockPool {
    share: PoolShare,
    has_available_worker: Cell<bool>,
    core_reading: (usize, Time),
}

impl SampledPool for MockPool {
    fn share(&self) -> &PoolShare {
        &self.share
    }

    fn has_available_worker(&self) -> bool {
        self.has_available_worker.get()
    }

    fn get_core_count(&self) -> (usize, Time) {
        self.core_reading
    }
}

type Thread<T> = Arc<SampledThread<MockClock, T>>;

/// Times are in microseconds.
struct Fixture {
    process: Arc<ProcessShare>,
    sampler: Sampler<MockClock, MockPool>,
    pools: Vec<Arc<MockPool>>,
    now: u64,
}

#[expect(clippy::arc_with_non_send_sync, reason = "the sampler takes `Arc`s, on one thread here")]
impl Fixture {
    fn new(core_count: usize) -> Self {
        let process = Arc::new(ProcessShare::default());
        let sampler = Sampler::new(process.clone());
        let mut fixture = Self { process, sampler, pools: Vec::new(), now: 0 };
        fixture.add_pool(core_count);
        fixture.publish_limits();
        fixture
    }

    fn add_pool(&mut self, core_count: usize) {
        let pool = Arc::new(MockPool {
            share: PoolShare::default(),
            has_available_worker: Cell::new(true),
            core_reading: (core_count, make_time(self.now)),
        });
        self.sampler.add_pool(&pool);
        self.pools.push(pool);
    }

    /// A worker that starts a task now, with a lease of `term` and a clock of `resolution`.
    fn start_task(&mut self, permit: Option<Permit>, term: u64, resolution: u64) -> Thread<Lease> {
        let clock =
            MockClock { resolution: Duration::from_micros(resolution), ..MockClock::default() };
        let worker = Arc::new(SampledThread { clock, state: Lease::default() });
        self.sampler.add_worker(&worker);
        // Its earlier tasks have used CPU time too.
        worker.clock.cpu_micros.set(7000);
        worker.state.set_reading(make_time(self.now), 7_000_000);
        worker.state.set_term(make_time(self.now + term), 0);
        match permit {
            Some(permit) => assert!(self.process.permits.try_acquire(&worker.state, permit)),
            None => self.process.permits.start_uncounted(&worker.state),
        }
        worker
    }

    /// Takes a sample after `wall_time`, in which `worker` has used `cpu_time`. Returns its permit.
    fn run_for(&mut self, worker: &Thread<Lease>, wall_time: u64, cpu_time: u64) -> Option<Permit> {
        self.now += wall_time;
        worker.clock.cpu_micros.update(|micros| micros + cpu_time);
        self.sampler.take_sample(None, make_time(self.now));
        worker.state.get_permit()
    }

    /// It counts as busy, since it has not been measured.
    fn add_tick_thread(&mut self) -> Thread<TickCounters> {
        let thread =
            Arc::new(SampledThread { clock: MockClock::default(), state: TickCounters::default() });
        self.sampler.add_tick_thread(Arc::downgrade(&thread));
        thread
    }

    /// Returns the index of the pool to wake.
    fn publish_limits(&mut self) -> Option<usize> {
        let first = self.sampler.publish_limits(make_time(self.now))?;
        self.pools.iter().position(|pool| Arc::ptr_eq(pool, &first))
    }

    /// The numbers of regular permits and of all that stand for a core.
    fn get_capacity(&mut self) -> (usize, usize) {
        self.publish_limits();
        let permits = &self.process.permits;
        let leases: [Lease; 16] = Default::default();
        let total_count =
            leases.iter().filter(|it| permits.try_acquire(it, Permit::Borrowed)).count();
        for lease in &leases {
            permits.release(lease);
        }
        (permits.regular_capacity(), total_count)
    }

    /// A sample under a quota of 1.5 CPUs. `None` is a failed reading.
    fn sample_quota(&mut self, cgroup_time: Option<u64>) {
        let quota =
            CpuQuota { runtime: Duration::from_millis(150), period: Duration::from_millis(100) };
        let reading = QuotaReading { quota, usage: cgroup_time.map(Duration::from_micros) };
        self.sampler.take_sample(Some(reading), make_time(self.now));
    }
}

const REGULAR: Option<Permit> = Some(Permit::Regular);
const EXEMPT: Option<Permit> = Some(Permit::Exempt);

#[test]
fn a_lease_lasts_for_its_term_and_two_steps_of_a_coarse_clock() {
    for (resolution, duration) in [(0, 1500), (4000, 9500)] {
        for (wall_time, expected) in [(duration - 1, REGULAR), (duration, None)] {
            let mut fixture = Fixture::new(2);
            let worker = fixture.start_task(REGULAR, 1500, resolution);
            assert_eq!(fixture.run_for(&worker, wall_time, 0), expected);
        }
    }
}

#[test]
fn a_sample_with_over_a_quarter_of_cpu_time_extends_the_lease_by_two_milliseconds() {
    for (resolution, extension) in [(0, 2000), (300, 2600)] {
        for (wall_time, expected) in [(extension - 1, REGULAR), (extension, None)] {
            let mut fixture = Fixture::new(2);
            let worker = fixture.start_task(REGULAR, 0, resolution);
            assert_eq!(fixture.run_for(&worker, 1000, 251), REGULAR);
            assert_eq!(fixture.run_for(&worker, wall_time, 0), expected);
        }
    }
}

#[test]
fn a_task_without_a_permit_is_counted_while_it_computes() {
    let mut fixture = Fixture::new(2);
    let worker = fixture.start_task(None, 0, 0);
    assert_eq!(fixture.run_for(&worker, 1000, 250), None);
    // An interval under 250 µs is too short to judge.
    assert_eq!(fixture.run_for(&worker, 249, 249), None);
    assert_eq!(fixture.run_for(&worker, 1, 1), REGULAR);
}

#[test]
fn a_preempted_thread_keeps_its_lease_and_a_blocked_one_loses_it_at_once() {
    let mut fixture = Fixture::new(2);
    let worker = fixture.start_task(REGULAR, 0, 0);
    worker.clock.is_runnable.set(Some(true));
    assert_eq!(fixture.run_for(&worker, 5000, 0), REGULAR);
    worker.clock.is_runnable.set(Some(false));
    assert_eq!(fixture.run_for(&worker, 1000, 500), None);
}

#[test]
fn the_state_of_a_thread_is_read_only_if_its_cpu_time_leaves_a_doubt() {
    for (permit, cpu_time, read_count) in
        [(REGULAR, 750, 0), (REGULAR, 749, 1), (REGULAR, 0, 1), (None, 500, 1), (None, 0, 0)]
    {
        let mut fixture = Fixture::new(2);
        let worker = fixture.start_task(permit, 0, 0);
        fixture.run_for(&worker, 1000, cpu_time);
        assert_eq!(worker.clock.state_read_count.get(), read_count, "{permit:?}, {cpu_time} µs");
    }
}

#[test]
fn an_exempt_task_gets_a_regular_permit_only_if_it_computes_beyond_its_term() {
    for (cpu_time, expected) in [(1000, REGULAR), (0, EXEMPT)] {
        let mut fixture = Fixture::new(2);
        let worker = fixture.start_task(EXEMPT, 2000, 0);
        assert_eq!(fixture.run_for(&worker, 1000, 1000), EXEMPT);
        assert_eq!(fixture.run_for(&worker, 1000, cpu_time), expected);
    }
}

#[test]
fn every_worker_is_sampled() {
    let mut fixture = Fixture::new(2);
    let workers = [(); 3].map(|()| fixture.start_task(None, 0, 0));
    for worker in &workers {
        assert_eq!(fixture.run_for(worker, 1000, 1000), REGULAR);
    }
}

#[test]
fn each_busy_tick_thread_takes_one_core_and_one_permit_is_left() {
    let mut fixture = Fixture::new(4);
    let mut threads = Vec::new();
    for count in [4, 3, 2, 1, 1, 1] {
        assert_eq!(fixture.get_capacity(), (count, count));
        assert_eq!(fixture.process.busy_tick_count.get(), threads.len() as u64);
        threads.push(fixture.add_tick_thread());
    }
}

#[test]
fn a_tick_thread_takes_no_core_while_it_is_idle_or_in_a_shutdown() {
    let mut fixture = Fixture::new(4);
    let thread = fixture.add_tick_thread();
    thread.state.shutdown_depth.set(1);
    assert_eq!(fixture.get_capacity(), (4, 4));
    thread.state.shutdown_depth.set(0);
    for _ in 0..2 {
        assert_eq!(fixture.get_capacity(), (3, 3));
        fixture.now += 10_000;
        fixture.sampler.take_sample(None, make_time(fixture.now));
    }
    assert_eq!(fixture.get_capacity(), (4, 4));
    // Adding it again discards its measurements, and does not count it twice.
    for _ in 0..2 {
        fixture.sampler.add_tick_thread(Arc::downgrade(&thread));
        assert_eq!(fixture.get_capacity(), (3, 3));
    }
}

#[test]
fn sleeping_tick_threads_lend_their_cores_until_the_first_wakes() {
    let mut fixture = Fixture::new(4);
    let threads = [5000, 3000, 0].map(|wake_time| {
        let thread = fixture.add_tick_thread();
        thread.state.sleeping_until.set(make_time(wake_time).as_nanos());
        thread
    });
    assert_eq!(fixture.get_capacity(), (1, 3));
    assert_eq!(fixture.process.lent_until.get(), make_time(3000).as_nanos());
    fixture.now = 5000;
    assert_eq!(fixture.get_capacity(), (1, 1));
    assert_eq!(fixture.process.lent_until.get(), 0);
    drop(threads);
    assert_eq!(fixture.get_capacity(), (4, 4));
}

#[test]
fn the_core_count_is_the_highest_of_the_recent_readings() {
    let mut fixture = Fixture::new(8);
    fixture.now = 249_999;
    fixture.add_pool(2);
    assert_eq!(fixture.get_capacity(), (8, 8));
    fixture.now = 250_000;
    fixture.add_pool(3);
    assert_eq!(fixture.get_capacity(), (3, 3));
}

#[test]
fn a_quota_limits_the_permits_and_leaves_none_during_a_debt() {
    let mut fixture = Fixture::new(8);
    fixture.sample_quota(Some(0));
    assert_eq!(fixture.get_capacity(), (2, 2));
    for (cgroup_time, interval) in [(Some(2940), 2000), (None, 2000), (Some(50_000), 5000)] {
        fixture.sample_quota(cgroup_time);
        assert_eq!(fixture.get_capacity(), (0, 0));
        assert!(fixture.process.sample_interval_nanos.get().abs_diff(1000 * interval) <= 1);
    }
    fixture.sampler.take_sample(None, make_time(0));
    assert_eq!(fixture.get_capacity(), (8, 8));
}

#[test]
fn the_reserve_of_a_quota_follows_the_tasks_and_the_tick() {
    // The tasks use half a CPU, and the debt is 4% of a period.
    for (has_busy_tick, reserve) in [(false, 0.03 * 0.5), (true, 0.04)] {
        let mut fixture = Fixture::new(8);
        let worker = fixture.start_task(None, 0, 0);
        fixture.sample_quota(Some(0));
        fixture.now = 1_000_000;
        worker.clock.cpu_micros.update(|micros| micros + 500_000);
        fixture.sample_quota(Some(0));
        let _thread = has_busy_tick.then(|| fixture.add_tick_thread());
        fixture.sample_quota(Some(5000));
        fixture.sample_quota(Some(5000));
        fixture.publish_limits();
        let expected = 4_000_000.0 / (0.98 * 1.5 - reserve);
        assert!(fixture.process.sample_interval_nanos.get().abs_diff(expected as u64) <= 1);
    }
}

#[test]
fn each_pool_learns_the_lowest_waiting_time_of_the_others_that_have_a_worker() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut fixture = Fixture::new(2);
    for _ in 0..3 {
        fixture.add_pool(2);
    }
    for _ in 0..500 {
        let mut candidates = Vec::new();
        for (index, pool) in fixture.pools.iter().enumerate() {
            let time = if random.u8(..4) == 0 { NOT_WAITING } else { random.u64(..5) };
            pool.share.waiting_time.set(time);
            pool.has_available_worker.set(random.u8(..4) > 0);
            if time != NOT_WAITING && pool.has_available_worker.get() {
                candidates.push((time, index));
            }
        }
        candidates.sort_unstable();
        assert_eq!(fixture.publish_limits(), candidates.first().map(|&(_, index)| index));
        for (index, pool) in fixture.pools.iter().enumerate() {
            let competitor = candidates.iter().find(|&&(_, other)| other != index);
            let expected = competitor.map_or(NOT_WAITING, |&(time, _)| time);
            assert_eq!(pool.share.competing_time.get(), expected, "{candidates:?}");
        }
    }
}

#[test]
fn the_first_pool_is_overdue_after_twice_the_longest_run_within_the_bounds() {
    for (longest_millis, timeout) in [(10, 250_000), (400, 800_000), (5000, 2_000_000)] {
        let mut fixture = Fixture::new(1);
        fixture.add_pool(1);
        let worker = fixture.start_task(REGULAR, 0, 0);
        worker.state.set_term(Time::NEVER, 1_000_000 * longest_millis);
        worker.state.record_grant(make_time(0));
        let get_overdue_counts = |fixture: &mut Fixture| {
            assert_eq!(fixture.publish_limits(), None, "no core is free");
            Vec::from_iter(fixture.pools.iter().map(|pool| pool.share.overdue_count.get()))
        };
        fixture.pools[0].share.waiting_time.set(9);
        fixture.pools[1].share.waiting_time.set(8);
        fixture.run_for(&worker, timeout, timeout);
        assert_eq!(get_overdue_counts(&mut fixture), [0, 0]);
        fixture.now += 1;
        assert_eq!(get_overdue_counts(&mut fixture), [0, 1]);
        worker.state.record_grant(make_time(fixture.now));
        assert_eq!(get_overdue_counts(&mut fixture), [0, 0]);
    }
}
