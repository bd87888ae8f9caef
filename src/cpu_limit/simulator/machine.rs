//! A kernel with time slices and a quota, and pools that use the shipped fair queue and sampler.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::scenario::{
    KindRole, MILLISECOND, POOL_COUNT, SIMULATED_NANOS, STEP_NANOS, Scenario, TickPlan,
};
use crate::clock::Time;
use crate::cpu_limit::fair_queue::{Charge, FairQueue, FlowId};
use crate::cpu_limit::permits::Lease;
use crate::cpu_limit::profile::RunUsage;
use crate::cpu_limit::sampler::{CpuClock, QuotaReading, SampledPool, SampledThread, Sampler};
use crate::cpu_limit::shared::{PoolShare, ProcessShare};
use crate::cpu_limit::tick_usage::{TickCounters, TickSource};
use crate::sync::Counter;
use crate::sys::CpuQuota;

const TIME_SLICE_NANOS: u64 = 3 * MILLISECOND;
/// The load begins once the tick threads have run for a while, as it does in a server.
const START_NANOS: u64 = 200 * MILLISECOND;

#[derive(Default)]
struct SimulatedClock {
    cpu_nanos: Counter,
    /// What other threads read. It catches up at each multiple of `resolution`.
    visible_nanos: Counter,
    /// The CPU time that the thread needs before it blocks or ends.
    remaining_nanos: Counter,
    resolution: u64,
    has_state: bool,
}

impl CpuClock for SimulatedClock {
    fn read_cpu_time(&self) -> Option<Duration> {
        let nanos = if self.resolution == 0 { &self.cpu_nanos } else { &self.visible_nanos };
        Some(Duration::from_nanos(nanos.get()))
    }

    fn is_runnable(&self) -> Option<bool> {
        self.has_state.then(|| self.remaining_nanos.get() > 0)
    }

    fn get_resolution(&self) -> Duration {
        Duration::from_nanos(self.resolution)
    }
}

type Worker = Arc<SampledThread<SimulatedClock, Lease>>;

struct SimulatedPool {
    share: Arc<PoolShare>,
    core_count: usize,
}

impl SampledPool for SimulatedPool {
    fn share(&self) -> &PoolShare {
        &self.share
    }

    fn has_available_worker(&self) -> bool {
        true
    }

    fn get_core_count(&self) -> (usize, Time) {
        (self.core_count, Time::ZERO)
    }
}

struct SimulatedRun {
    worker: Worker,
    pool_index: usize,
    charge: Charge,
    started_at: u64,
    cpu_nanos: u64,
    blocked_nanos: u64,
}

struct TickThread {
    plan: TickPlan,
    thread: Arc<SampledThread<SimulatedClock, TickCounters>>,
    due: u64,
    is_running: bool,
}

#[derive(Default)]
pub(super) struct KindState {
    arrivals: VecDeque<u64>,
    next_arrival: u64,
    stalled_since: u64,
    waits: Vec<u64>,
    /// The longest time for which the kind had waiting tasks and started none.
    pub(super) longest_stall: u64,
    /// The greatest age that a waiting task reached.
    pub(super) longest_wait: u64,
}

impl KindState {
    pub(super) fn get_median_wait(&self) -> u64 {
        let mut waits = self.waits.clone();
        waits.sort_unstable();
        waits.get(waits.len() / 2).copied().unwrap_or(u64::MAX)
    }
}

impl fmt::Debug for KindState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stall, wait] = [self.longest_stall, self.longest_wait].map(Duration::from_nanos);
        write!(f, "{} starts, stall {stall:?}, wait {wait:?}", self.waits.len())
    }
}

#[derive(Debug, Default)]
pub(super) struct Measurements {
    pub(super) kinds: Vec<KindState>,
    pub(super) tick_count: u64,
    pub(super) late_tick_count: u64,
}

pub(super) struct Machine<'s> {
    scenario: &'s Scenario,
    random: fastrand::Rng,
    now: u64,
    sampler: Sampler<SimulatedClock, SimulatedPool>,
    pools: Vec<(FairQueue, Arc<SimulatedPool>)>,
    idle_workers: Vec<Worker>,
    runs: Vec<SimulatedRun>,
    ticks: Vec<TickThread>,
    /// The first runnable thread that has a core in this time slice.
    slice_offset: usize,
    total_usage: u64,
    period_usage: u64,
    measured: Measurements,
}

impl<'s> Machine<'s> {
    pub(super) fn run_scenario(scenario: &'s Scenario, seed: u64) -> Measurements {
        let mut machine = Self::new(scenario, seed);
        while machine.now < START_NANOS + SIMULATED_NANOS {
            machine.take_step();
        }
        machine.measured
    }

    fn new(scenario: &'s Scenario, seed: u64) -> Self {
        let process = Arc::<ProcessShare>::default();
        let mut sampler = Sampler::new(process.clone());
        let pools = Vec::from_fn(POOL_COUNT, |_| {
            let pool =
                Arc::new(SimulatedPool { share: Arc::default(), core_count: scenario.core_count });
            let mut queue = FairQueue::default();
            queue.attach(process.clone(), pool.share.clone());
            sampler.add_pool(&pool);
            (queue, pool)
        });
        let make_tick = |&plan: &TickPlan| {
            let thread = make_thread(scenario);
            sampler.add_tick_thread(Arc::downgrade(&thread));
            TickThread { plan, thread, due: plan.phase, is_running: false }
        };
        let ticks = scenario.ticks.iter().map(make_tick).collect();
        let make_kind = |_| KindState { next_arrival: START_NANOS, ..KindState::default() };
        let kinds = Vec::from_fn(scenario.kinds.len(), make_kind);
        Self {
            scenario,
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            sampler,
            pools,
            idle_workers: Vec::new(),
            runs: Vec::new(),
            ticks,
            slice_offset: 0,
            total_usage: 0,
            period_usage: 0,
            measured: Measurements { kinds, ..Measurements::default() },
        }
    }

    fn take_step(&mut self) {
        self.add_arrivals();
        if !self.is_throttled() {
            self.advance_ticks();
            self.end_runs();
            if self.now.is_multiple_of(MILLISECOND) {
                self.take_sample();
            }
            for pool_index in 0..POOL_COUNT {
                while self.start_run(pool_index) {}
                self.pools[pool_index].0.age_flows(Time::from_nanos(self.now));
                self.pools[pool_index].0.publish_demand(true);
            }
            self.run_threads();
        }
        self.now += STEP_NANOS;
    }

    fn is_throttled(&mut self) -> bool {
        let Some(quota) = self.scenario.quota else { return false };
        let runtime = (quota.cpu_count * quota.period as f64) as u64;
        if (self.now + quota.phase) % quota.period < STEP_NANOS {
            self.period_usage = self.period_usage.saturating_sub(runtime);
        }
        self.period_usage >= runtime
    }

    fn get_flow(&self, kind_index: usize) -> FlowId {
        FlowId::new(kind_index as u16, self.scenario.kinds[kind_index].priority)
    }

    fn add_arrivals(&mut self) {
        for (index, plan) in self.scenario.kinds.iter().enumerate() {
            let flow = self.get_flow(index);
            let kind = &mut self.measured.kinds[index];
            let is_full = plan.role == KindRole::Backlog && !kind.arrivals.is_empty();
            if self.now >= kind.next_arrival && !is_full {
                kind.next_arrival += self.random.u64(plan.interval / 2..=plan.interval * 3 / 2);
                if kind.arrivals.is_empty() {
                    self.pools[plan.pool_index].0.add_flow(flow, Time::from_nanos(self.now));
                    kind.stalled_since = self.now;
                }
                kind.arrivals.push_back(self.now);
            }
            if let Some(oldest) = kind.arrivals.front() {
                kind.longest_stall = kind.longest_stall.max(self.now - kind.stalled_since);
                kind.longest_wait = kind.longest_wait.max(self.now - oldest);
            }
        }
    }

    fn advance_ticks(&mut self) {
        for tick in &mut self.ticks {
            let SampledThread { clock, state } = &*tick.thread;
            if tick.is_running && clock.remaining_nanos.get() == 0 {
                let max_duration = tick.plan.cpu_nanos * 6 / 5 + MILLISECOND;
                self.measured.tick_count += 1;
                self.measured.late_tick_count += u64::from(self.now - tick.due > max_duration);
                tick.is_running = false;
                tick.due += tick.plan.period;
                if tick.plan.uses_ticker {
                    state.sleeping_until.set(tick.due);
                }
            } else if !tick.is_running && self.now >= tick.due {
                tick.is_running = true;
                clock.remaining_nanos.set(tick.plan.cpu_nanos);
                state.tick_counts[TickSource::Ticker as usize].add(1);
            }
        }
    }

    fn take_sample(&mut self) {
        let reading = self.scenario.quota.map(|plan| {
            let period = Duration::from_nanos(plan.period);
            let quota = CpuQuota { runtime: period.mul_f64(plan.cpu_count), period };
            // One reading in a hundred fails.
            let usage = (self.random.u8(..100) > 0).then(|| Duration::from_nanos(self.total_usage));
            QuotaReading { quota, usage }
        });
        self.sampler.take_sample(reading, Time::from_nanos(self.now));
        self.sampler.publish_limits(Time::from_nanos(self.now));
    }

    fn end_runs(&mut self) {
        let has_ended = |run: &mut SimulatedRun| {
            let is_blocked = run.worker.clock.remaining_nanos.get() == 0;
            let has_ended = is_blocked && run.blocked_nanos == 0;
            if is_blocked {
                run.blocked_nanos = run.blocked_nanos.saturating_sub(STEP_NANOS);
            }
            has_ended
        };
        for run in self.runs.extract_if(.., has_ended) {
            let queue = &mut self.pools[run.pool_index].0;
            let usage =
                RunUsage { cpu_nanos: run.cpu_nanos, wall_nanos: self.now - run.started_at };
            queue.end_run(run.charge, usage, Time::from_nanos(self.now));
            queue.release_permit(&run.worker.state);
            self.idle_workers.push(run.worker);
        }
    }

    /// Returns whether a task started. Pools have as many workers as they need.
    fn start_run(&mut self, pool_index: usize) -> bool {
        if self.idle_workers.is_empty() {
            self.idle_workers.push(make_thread(self.scenario));
            self.sampler.add_worker(&self.idle_workers[0]);
        }
        let worker = self.idle_workers[self.idle_workers.len() - 1].clone();
        let now = Time::from_nanos(self.now);
        let lease = Some(&worker.state);
        let Some((flow, grant)) = self.pools[pool_index].0.choose_flow(true, lease, now) else {
            return false;
        };
        let mut indices = 0..self.scenario.kinds.len();
        let kind_index = indices.find(|&index| self.get_flow(index) == flow).unwrap();
        let plan = self.scenario.kinds[kind_index];
        let queue = &mut self.pools[pool_index].0;
        let kind = &mut self.measured.kinds[kind_index];
        kind.waits.push(self.now - kind.arrivals.pop_front().unwrap());
        kind.stalled_since = self.now;
        if plan.role == KindRole::Backlog {
            kind.arrivals.push_back(self.now);
        } else if kind.arrivals.is_empty() {
            queue.remove_flow(flow);
        }
        let charge = queue.start_run(flow, grant, lease, now).expect("no other worker competes");
        let is_outlier = kind.waits.len() == 20 && plan.outlier_nanos > 0;
        let usual_nanos = self.random.u64(plan.cpu_nanos * 9 / 10..=plan.cpu_nanos);
        let cpu_nanos = if is_outlier { plan.outlier_nanos } else { usual_nanos };
        worker.clock.remaining_nanos.set(cpu_nanos);
        worker.state.set_reading(now, worker.clock.cpu_nanos.get());
        self.idle_workers.pop();
        self.runs.push(SimulatedRun {
            worker,
            pool_index,
            charge,
            started_at: self.now,
            cpu_nanos,
            blocked_nanos: plan.blocked_nanos,
        });
        true
    }

    /// Gives each core to one runnable thread. A tick thread has no advantage.
    fn run_threads(&mut self) {
        let worker_clocks = self.runs.iter().map(|run| &run.worker.clock);
        let clocks = worker_clocks.chain(self.ticks.iter().map(|tick| &tick.thread.clock));
        let mut runnable = Vec::new();
        for clock in clocks {
            if clock.resolution > 0 && self.now.is_multiple_of(clock.resolution) {
                clock.visible_nanos.set(clock.cpu_nanos.get());
            }
            if clock.remaining_nanos.get() > 0 {
                runnable.push(clock);
            }
        }
        if self.now.is_multiple_of(TIME_SLICE_NANOS) {
            self.slice_offset = self.random.usize(..1 << 20);
        }
        for index in 0..runnable.len().min(self.scenario.core_count) {
            let clock = runnable[(self.slice_offset + index) % runnable.len()];
            let used_nanos = clock.remaining_nanos.get().min(STEP_NANOS);
            clock.cpu_nanos.add_exclusive(used_nanos);
            clock.remaining_nanos.set(clock.remaining_nanos.get() - used_nanos);
            self.total_usage += used_nanos;
            self.period_usage += used_nanos;
        }
    }
}

fn make_thread<T: Default>(scenario: &Scenario) -> Arc<SampledThread<SimulatedClock, T>> {
    let clock = SimulatedClock {
        resolution: scenario.clock_resolution,
        has_state: scenario.has_thread_states,
        ..SimulatedClock::default()
    };
    Arc::new(SampledThread { clock, state: T::default() })
}
