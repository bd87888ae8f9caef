//! One run of a mixed load. It has a process of its own.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tickpool::{Config, Task, ThreadPool, shutdown_all, task};

use super::scenario::{Arrival, Outliers, Routing, Scenario};
use super::work::Work;
use crate::experiment::{get_quantile, to_nanos};
use crate::system::Load;
use crate::workloads::pacer::Pacer;

const WARM_UP_TIME: Duration = Duration::from_millis(100);
const MEASURED_TIME: Duration = Duration::from_secs(3);
/// A backlog has this much work for each worker, so that it lasts through a late tick.
const BACKLOG_TIME: Duration = Duration::from_millis(100);
/// A request of the warm-up whose kind already has a history of normal runs.
const WARM_UP_OUTLIER_INDEX: usize = 3;
const REQUEST_NAME: &str = "request";

static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static BACKGROUND_STEP_COUNT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Background,
    Request { added_at: Instant },
}

#[derive(Default)]
struct Results {
    background_count: usize,
    /// When each request was added, and when it ended.
    requests: Vec<(Instant, Instant)>,
}

/// Every task has this one type, so only `name` determines its kind.
fn make_task(work: Work, role: Role, name: &'static str) -> impl Task<Results> {
    let run = move || {
        let buffers = work.run_steps(&IS_STOPPED, || {
            if role == Role::Background {
                BACKGROUND_STEP_COUNT.fetch_add(1, Relaxed);
            }
        });
        (buffers, Instant::now())
    };
    task(run).named(name).on_completed(move |results: &mut Results, result| {
        let (_buffers, ended_at) = result.unwrap();
        match role {
            Role::Background => results.background_count += 1,
            Role::Request { added_at } => results.requests.push((added_at, ended_at)),
        }
    })
}

struct Server {
    scenario: Scenario,
    worker_count: usize,
    background_pool: ThreadPool<Results>,
    request_pool: ThreadPool<Results>,
    background_names: Vec<&'static str>,
    added_background_count: usize,
    added_request_count: usize,
    tick_count: usize,
    results: Results,
}

impl Server {
    fn new(scenario: Scenario, config: Config) -> Self {
        let background_names = match scenario.background_routing {
            Routing::OwnPool { name_count } => {
                Vec::from_fn(name_count, |index| &*format!("background {index}").leak())
            }
            Routing::AsRequests => vec![REQUEST_NAME],
        };
        Self {
            scenario,
            worker_count: config.max_create,
            background_pool: ThreadPool::new(config.clone()).unwrap(),
            request_pool: ThreadPool::new(config).unwrap(),
            background_names,
            added_background_count: 0,
            added_request_count: 0,
            tick_count: 0,
            results: Results::default(),
        }
    }

    /// Returns the latency of each tick.
    fn run_ticks(&mut self, pacer: &mut Pacer, duration: Duration) -> Vec<f64> {
        let logic = Load::from_duration(self.scenario.logic_time);
        let start = Instant::now();
        let mut latencies = Vec::new();
        while start.elapsed() < duration {
            latencies.push(to_nanos(pacer.run_tick(|| {
                self.background_pool.tick(&mut self.results);
                self.request_pool.tick(&mut self.results);
                self.add_background_tasks();
                self.add_requests();
                logic.run();
            })));
            self.tick_count += 1;
        }
        latencies
    }

    fn count_arrivals(&self, arrival: Arrival, work: Work, pending_count: usize) -> usize {
        match arrival {
            Arrival::Backlog => {
                let tasks_per_worker = BACKLOG_TIME.div_duration_f64(work.get_duration()) as usize;
                self.worker_count * (tasks_per_worker + 2) - pending_count
            }
            Arrival::PerTick(count) => count,
            // In the middle of each interval, so that none is cut off by either end of the run.
            Arrival::TickInterval(interval) => {
                usize::from(self.tick_count % interval == interval / 2)
            }
        }
    }

    fn add_background_tasks(&mut self) {
        let Scenario { background, background_arrival, background_routing, .. } = self.scenario;
        let pool = match background_routing {
            Routing::OwnPool { .. } => &self.background_pool,
            Routing::AsRequests => &self.request_pool,
        };
        let pending_count = self.added_background_count - self.results.background_count;
        for _ in 0..self.count_arrivals(background_arrival, background, pending_count) {
            let name =
                self.background_names[self.added_background_count % self.background_names.len()];
            pool.add_task(make_task(background, Role::Background, name)).unwrap();
            self.added_background_count += 1;
        }
    }

    fn add_requests(&mut self) {
        let Scenario { request, request_arrival, request_outliers, .. } = self.scenario;
        let pending_count = self.added_request_count - self.results.requests.len();
        for _ in 0..self.count_arrivals(request_arrival, request, pending_count) {
            let index = self.added_request_count;
            let work = match request_outliers {
                Outliers::DuringWarmUp(work) if index == WARM_UP_OUTLIER_INDEX => work,
                // Early in each interval, so that most of the run follows an outlier.
                Outliers::OneIn(interval, work) if index % interval == interval / 10 => work,
                _ => request,
            };
            let role = Role::Request { added_at: Instant::now() };
            self.request_pool.add_task(make_task(work, role, REQUEST_NAME)).unwrap();
            self.added_request_count += 1;
        }
    }

    /// Skips the remaining work, and checks that every task has ended.
    fn shut_down(mut self) -> Results {
        IS_STOPPED.store(true, Relaxed);
        let timeout = Duration::from_secs(30);
        shutdown_all(
            &mut self.results,
            timeout,
            &mut [&mut self.background_pool, &mut self.request_pool],
        );
        assert_eq!(self.results.background_count, self.added_background_count);
        assert_eq!(self.results.requests.len(), self.added_request_count);
        self.results
    }
}

/// Gives the tick's p95, the time per background task, and the request's p90. A request that has
/// not ended counts with its age.
pub fn run_server(scenario: Scenario, config: Config) -> Vec<f64> {
    let mut server = Server::new(scenario, config);
    let mut pacer = Pacer::new(scenario.pacing);
    server.run_ticks(&mut pacer, WARM_UP_TIME);

    let start = Instant::now();
    BACKGROUND_STEP_COUNT.store(0, Relaxed);
    let tick_latencies = server.run_ticks(&mut pacer, MEASURED_TIME);
    let step_count = BACKGROUND_STEP_COUNT.load(Relaxed).max(1);
    let end = Instant::now();

    let task_count = step_count as f64 / f64::from(scenario.background.count_steps());
    let requests = server.shut_down().requests.into_iter();
    let request_latencies = requests
        .filter(|&(added_at, _)| added_at >= start)
        .map(|(added_at, ended_at)| to_nanos(ended_at.min(end) - added_at));
    vec![
        get_quantile(tick_latencies, 0.95),
        to_nanos(end - start) / task_count,
        get_quantile(request_latencies.collect(), 0.9),
    ]
}
