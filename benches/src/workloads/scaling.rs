//! A backlog with many groups, keys, names or timers, beside unrelated high-priority requests.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{mem, thread};

use serde::{Deserialize, Serialize};
use tickpool::{Config, Priority, TaskGroup, TaskHandle, TaskOptions, ThreadPool, task};

use crate::driver::World;
use crate::experiment::{Contender, Experiment, Goal, Metric, Side, to_nanos};
use crate::subprocess::{Job, run_in_children};
use crate::system::read_process_cpu_time;

/// A run that has not drained its backlog by then is judged on the tasks that did end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_micros(500);
/// How long a backlog waits for busy workers.
const WORKER_BLOCK_TIME: Duration = Duration::from_millis(100);
/// Long enough to include work that the pool does once a second.
const KEY_BLOCK_TIME: Duration = Duration::from_millis(1100);
/// An upper estimate of the time to add a timer, so that none is due before the last is added.
const TIME_PER_TIMER: Duration = Duration::from_micros(2);
/// The measurement of the drain starts this long before the timers are due.
const TIMER_MARGIN: Duration = Duration::from_millis(3);
const BLOCKED_KEY: u64 = u64::MAX;

/// What the backlog has one of for each task.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Dimension {
    /// A group with a limit. The tasks are added while every worker is blocked.
    Groups,
    /// A key. Each task also has one shared key, which a blocked task holds.
    KeyQueues,
    /// A name. The tasks are added while every worker is blocked.
    Names,
    /// A delay. All end at the same time.
    Timers,
}

/// Tasks that block their workers until they are released.
struct Blockers(Arc<Barrier>);

impl Blockers {
    /// Returns once all of them run.
    fn start(pool: &ThreadPool<World>, count: usize, make_options: fn() -> TaskOptions) -> Self {
        let barrier = Arc::new(Barrier::new(count + 1));
        for barrier in vec![barrier.clone(); count] {
            let block = task(move || {
                barrier.wait();
                barrier.wait();
            });
            pool.add_task_with(block, make_options()).unwrap();
        }
        barrier.wait();
        Self(barrier)
    }

    fn release_workers(self) {
        self.0.wait();
    }
}

struct Request {
    added_at: Instant,
    start_time: TaskHandle<Instant>,
}

/// A main loop that keeps one request pending.
struct MainLoop {
    pool: ThreadPool<World>,
    world: World,
    request: Option<Request>,
    max_latency: Duration,
}

impl MainLoop {
    /// Adds the backlog, and waits until just before it can run. Returns the CPU time that adding it
    /// took, and the tasks that block it.
    fn prepare_backlog(
        &mut self,
        dimension: Dimension,
        count: u64,
    ) -> (Duration, Option<Blockers>) {
        let add_beside_blocked_workers = |describe: &dyn Fn(u64) -> _| {
            let blockers =
                Blockers::start(&self.pool, self.pool.config().max_create, TaskOptions::new);
            let cpu_time = self.add_tasks(count, describe);
            thread::sleep(WORKER_BLOCK_TIME);
            (cpu_time, Some(blockers))
        };
        match dimension {
            Dimension::Groups => {
                let groups = Vec::from_fn(count as usize, |_| TaskGroup::with_max_running(1));
                add_beside_blocked_workers(&|number| {
                    ("task", TaskOptions::new().group(&groups[number as usize]))
                })
            }
            Dimension::Names => {
                let names = Vec::from_fn(count as usize, |index| &*format!("task {index}").leak());
                add_beside_blocked_workers(&|number| (names[number as usize], TaskOptions::new()))
            }
            Dimension::KeyQueues => {
                let blockers =
                    Blockers::start(&self.pool, 1, || TaskOptions::new().key(BLOCKED_KEY));
                let cpu_time = self.add_tasks(count, |number| {
                    ("task", TaskOptions::new().keys([BLOCKED_KEY, number]))
                });
                self.poll_until(Instant::now() + KEY_BLOCK_TIME, count);
                (cpu_time, Some(blockers))
            }
            Dimension::Timers => {
                let added_at = Instant::now() + TIME_PER_TIMER * count as u32;
                let due_at = added_at + TIMER_MARGIN;
                let cpu_time = self.add_tasks(count, |_| {
                    let delay = due_at.saturating_duration_since(Instant::now());
                    ("task", TaskOptions::new().delay(delay))
                });
                self.poll_until(added_at, count);
                (cpu_time, None)
            }
        }
    }

    /// `describe` gives each task's name and options. Returns the process's CPU time.
    fn add_tasks(
        &self,
        count: u64,
        describe: impl Fn(u64) -> (&'static str, TaskOptions),
    ) -> Duration {
        let start = read_process_cpu_time();
        for number in 0..count {
            let (name, options) = describe(number);
            let job = task(move || number).named(name).on_completed(World::record_result);
            self.pool.add_task_with(job, options).unwrap();
        }
        read_process_cpu_time() - start
    }

    /// Ticks until `deadline`, or until `task_count` tasks have ended.
    fn poll_until(&mut self, deadline: Instant, task_count: u64) {
        while self.world.count < task_count && Instant::now() < deadline {
            self.request.get_or_insert_with(|| {
                let options = TaskOptions::new().priority(Priority::High);
                let added_at = Instant::now();
                let start_time = self.pool.spawn_with(task(Instant::now), options).unwrap();
                Request { added_at, start_time }
            });
            thread::sleep(POLL_INTERVAL);
            self.pool.tick_within(&mut self.world, 4 * POLL_INTERVAL);
            self.record_latency();
        }
    }

    /// A request that has not ended counts with its age, and stays pending.
    fn record_latency(&mut self) {
        let Some(Request { added_at, start_time }) = &mut self.request else { return };
        let now = Instant::now();
        let started_at = start_time.try_take().map(Result::unwrap);
        self.max_latency = self.max_latency.max(started_at.unwrap_or(now) - *added_at);
        if started_at.is_some() {
            self.request = None;
        }
    }
}

/// Gives the process's CPU time to add and drain the backlog, per task that ended, and the longest
/// time until a request started. It leaks the pool, so it needs a process of its own.
pub fn run_backlog(dimension: Dimension, count: u64) -> Vec<f64> {
    let pool = ThreadPool::new(Config::default()).unwrap();
    let mut main_loop =
        MainLoop { pool, world: World::default(), request: None, max_latency: Duration::ZERO };
    let (add_time, blockers) = main_loop.prepare_backlog(dimension, count);
    let start = read_process_cpu_time();
    if let Some(blockers) = blockers {
        blockers.release_workers();
    }
    main_loop.poll_until(Instant::now() + DRAIN_TIMEOUT, count);
    let drain_time = read_process_cpu_time() - start;

    let ended_count = main_loop.world.count;
    if ended_count == count {
        main_loop.world.check_sum(count);
    } else {
        eprintln!("only {ended_count} of {count} tasks ended within {DRAIN_TIMEOUT:?}");
    }
    // Dropping the pool would process the rest of the backlog, with no bound on the time.
    mem::forget(main_loop.pool);
    let nanos_per_task =
        to_nanos(add_time) / count as f64 + to_nanos(drain_time) / ended_count.max(1) as f64;
    vec![nanos_per_task, to_nanos(main_loop.max_latency)]
}

pub fn measure_scaling(name: &str, dimension: Dimension, count: u64) -> Experiment {
    let run_round = move || run_in_children(Job::Scaling { dimension, count }, 1).remove(0);
    let metrics = [
        Metric::new(format!("{count} {name}: CPU time per task"), 0, Goal::Unspecified),
        Metric::new(format!("{count} {name}: worst latency of a request"), 1, Goal::Unspecified),
    ];
    Experiment::new(metrics, vec![Contender::new(Side::Tickpool, "tickpool", run_round)])
}
