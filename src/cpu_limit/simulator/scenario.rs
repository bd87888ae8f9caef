//! A random machine and load. Times are in nanoseconds.

use fastrand::Rng;

use crate::task::Priority;

pub(super) const STEP_NANOS: u64 = 100_000;
pub(super) const MILLISECOND: u64 = 1_000_000;
pub(super) const SIMULATED_NANOS: u64 = 3000 * MILLISECOND;
pub(super) const POOL_COUNT: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KindRole {
    /// It always has waiting tasks.
    Backlog,
    /// It needs half of its fair share.
    Light,
    /// It computes very briefly and then blocks, as a database request does.
    Request,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KindPlan {
    pub(super) role: KindRole,
    pub(super) pool_index: usize,
    pub(super) priority: Priority,
    /// The time between two arrivals, unless it is a backlog.
    pub(super) interval: u64,
    pub(super) cpu_nanos: u64,
    pub(super) blocked_nanos: u64,
    /// The CPU time of the kind's twentieth run.
    pub(super) outlier_nanos: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TickPlan {
    pub(super) period: u64,
    pub(super) phase: u64,
    pub(super) cpu_nanos: u64,
    pub(super) uses_ticker: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct QuotaPlan {
    pub(super) cpu_count: f64,
    pub(super) period: u64,
    pub(super) phase: u64,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) core_count: usize,
    pub(super) ticks: Vec<TickPlan>,
    pub(super) quota: Option<QuotaPlan>,
    /// That of another thread's CPU clock.
    pub(super) clock_resolution: u64,
    pub(super) has_thread_states: bool,
    pub(super) kinds: Vec<KindPlan>,
}

fn choose<T: Copy>(random: &mut Rng, values: &[T]) -> T {
    values[random.usize(..values.len())]
}

impl Scenario {
    pub(super) fn generate(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let core_count: usize = choose(random, &[1, 2, 2, 2, 3, 4, 4, 8, 16, 64]);
        let ticks = Vec::from_fn(random.usize(1..=core_count.div_ceil(2).min(5)), |_| {
            let period = choose(random, &[8, 20, 50]) * MILLISECOND;
            TickPlan {
                period,
                phase: random.u64(..period),
                cpu_nanos: period * random.u64(10..40) / 100,
                uses_ticker: random.u8(..4) > 0,
            }
        });
        let mut scenario = Self {
            core_count,
            ticks,
            quota: None,
            clock_resolution: choose(random, &[0, 0, 0, 4, 16]) * MILLISECOND,
            has_thread_states: random.bool(),
            kinds: Vec::new(),
        };
        if random.u8(..5) < 2 {
            let period = random.u64(50..250) * MILLISECOND;
            // One quota in five leaves nothing for tasks.
            let spare_count = choose(random, &[0.0, 0.7, 1.0, 1.5, core_count as f64 / 2.0]);
            let cpu_count = scenario.get_tick_share() + spare_count;
            scenario.quota = Some(QuotaPlan { cpu_count, period, phase: random.u64(..period) });
        }
        scenario.add_kinds(random);
        scenario
    }

    fn add_kinds(&mut self, random: &mut Rng) {
        let roles = [KindRole::Backlog, KindRole::Light, KindRole::Request];
        let kind_count = if self.has_spare_cpu() { random.usize(3..=6) } else { 2 };
        let fair_share = self.get_task_cpu_count().max(0.1) / kind_count as f64;
        // A task cannot be paused, so no rule can keep a much longer one within a period's quota.
        let max_nanos = self.quota.map_or(60 * MILLISECOND, |quota| quota.period / 10);
        for index in 0..kind_count {
            let role = roles.get(index).copied().unwrap_or_else(|| choose(random, &roles[..2]));
            let step_count = choose(random, &[2, 5, 20, 100, 300, 600]);
            let mut plan = KindPlan {
                role,
                pool_index: random.usize(..POOL_COUNT - 1),
                priority: Priority::Normal,
                interval: 0,
                cpu_nanos: max_nanos.min(step_count * STEP_NANOS),
                blocked_nanos: 0,
                outlier_nanos: choose(random, &[0, 70]) * MILLISECOND,
            };
            match role {
                KindRole::Backlog => {
                    plan.priority = choose(random, &[Priority::Normal, Priority::Low]);
                }
                KindRole::Light => {
                    plan.priority = choose(random, &[Priority::Normal, Priority::High]);
                    plan.interval = (2.0 * plan.cpu_nanos as f64 / fair_share) as u64;
                    plan.interval = plan.interval.max(5 * MILLISECOND);
                    // A coarse clock shows that a task has blocked only after two of its steps.
                    if self.clock_resolution == 0 && plan.cpu_nanos > MILLISECOND {
                        plan.blocked_nanos = choose(random, &[0, 5, 80]) * MILLISECOND;
                    }
                }
                KindRole::Request => {
                    plan.pool_index = POOL_COUNT - 1;
                    plan.interval = 10 * MILLISECOND;
                    plan.cpu_nanos = STEP_NANOS;
                    plan.blocked_nanos = choose(random, &[1, 20]) * MILLISECOND;
                }
            }
            self.kinds.push(plan);
        }
        // A flow of low priority gets a sixty-fourth of the time, so only short ones start often
        // enough for the simulated time to show their bound.
        let has_spare_cpu = self.has_spare_cpu();
        for plan in &mut self.kinds {
            let is_long = plan.cpu_nanos > 2 * MILLISECOND || plan.outlier_nanos > 0;
            if !has_spare_cpu || plan.priority == Priority::Low && is_long {
                plan.priority = Priority::Normal;
            }
            if !has_spare_cpu {
                plan.cpu_nanos = 5 * MILLISECOND;
            }
        }
    }

    fn get_tick_share(&self) -> f64 {
        self.ticks.iter().map(|tick| tick.cpu_nanos as f64 / tick.period as f64).sum()
    }

    /// The CPUs that tasks can count on.
    fn get_task_cpu_count(&self) -> f64 {
        let tick_share = self.get_tick_share();
        let by_cores = match self.core_count - self.ticks.len() {
            0 => 1.0 - tick_share,
            core_count => core_count as f64,
        };
        self.quota.map_or(by_cores, |quota| by_cores.min(0.6 * (quota.cpu_count - tick_share)))
    }

    pub(super) fn has_spare_cpu(&self) -> bool {
        self.get_task_cpu_count() > 0.1
    }

    /// The time for one turn of every kind, outliers included, and two timeouts of the progress rule.
    pub(super) fn get_wait_bound(&self) -> u64 {
        if !self.has_spare_cpu() {
            return 1000 * MILLISECOND;
        }
        let get_longest = |plan: &KindPlan| plan.cpu_nanos.max(plan.outlier_nanos);
        let longest = self.kinds.iter().map(get_longest).max().unwrap_or(0);
        let round_nanos = longest * self.kinds.len() as u64;
        500 * MILLISECOND + (round_nanos as f64 / self.get_task_cpu_count().min(1.0)) as u64
    }
}
