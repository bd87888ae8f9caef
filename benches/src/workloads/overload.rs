//! A server's tick beside more CPU work than there are cores, and one database request a tick.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tickpool::{ThreadPool, Ticker, task};

use crate::driver::make_pool;
use crate::experiment::{Contender, Experiment, Goal, Metric, Side, get_quantile, to_nanos};
use crate::peers::{self, Peer};
use crate::system::{Load, count_cores};

const PERIOD: Duration = Duration::from_millis(20);
const LOGIC: Duration = Duration::from_millis(6);
const QUERY_TIME: Duration = Duration::from_millis(1);
const WARM_UP_TICKS: usize = 5;
/// The runs whose p99 is reported are longer than a peer's.
const TICK_COUNT: usize = 105;
const PEER_TICK_COUNT: usize = 40;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub task_time: Duration,
    pub thread_limit: usize,
    pub pool_count: usize,
    pub uses_ticker: bool,
    pub quota: Option<f64>,
}

enum Reply {
    Buffers { pool_index: usize, buffers: Vec<Vec<u8>> },
    Query { latency: Duration },
}

/// Some pools for CPU tasks, and after them one for the database.
trait Pools {
    fn spawn_job(&self, pool_index: usize, job: impl FnOnce() -> Reply + Send + 'static);

    fn drain_replies(&mut self, replies: &mut Vec<Reply>);
}

impl Pools for Vec<ThreadPool<Vec<Reply>>> {
    fn spawn_job(&self, pool_index: usize, job: impl FnOnce() -> Reply + Send + 'static) {
        let job =
            task(job).on_completed(|replies: &mut Vec<Reply>, reply| replies.push(reply.unwrap()));
        self[pool_index].add_task(job).unwrap();
    }

    fn drain_replies(&mut self, replies: &mut Vec<Reply>) {
        self.iter_mut().for_each(|pool| _ = pool.tick(replies));
    }
}

impl<P: Peer> Pools for (Vec<P>, (Sender<Reply>, Receiver<Reply>)) {
    fn spawn_job(&self, pool_index: usize, job: impl FnOnce() -> Reply + Send + 'static) {
        let sender = self.1.0.clone();
        // The receiver is gone once the run has ended.
        self.0[pool_index].spawn(move || drop(sender.send(job())));
    }

    fn drain_replies(&mut self, replies: &mut Vec<Reply>) {
        replies.extend(self.1.1.try_iter());
    }
}

/// Computes in 32 steps, each of which allocates a buffer that the main thread frees.
fn build_buffers(step: Load, is_stopped: &AtomicBool) -> Vec<Vec<u8>> {
    let steps = (0..32).take_while(|_| !is_stopped.load(Relaxed));
    steps.map(|index| (step.run(), black_box(vec![1; 256 << (index % 6)])).1).collect()
}

/// Gives the tick's p95 and p99 from its due time to its end, the request's p95, and the time per
/// background task.
fn run_server(
    mut pools: impl Pools,
    scenario: Scenario,
    has_backlog: bool,
    tick_count: usize,
) -> Vec<f64> {
    let (logic, step) = (Load::from_duration(LOGIC), Load::from_duration(scenario.task_time / 32));
    // Enough to keep every core and every thread busy through a late tick.
    let backlog = (count_cores() as f64 * (3 * PERIOD).div_duration_f64(scenario.task_time))
        as usize
        + 2 * scenario.thread_limit;
    let (is_stopped, mut outstanding) =
        (Arc::new(AtomicBool::new(false)), vec![0; scenario.pool_count]);
    let (mut ticks, mut queries, mut replies, mut done_count) =
        (Vec::new(), Vec::new(), Vec::new(), 0);
    let (mut ticker, mut due, mut start) = (Ticker::new(PERIOD), Instant::now(), Instant::now());
    for tick in 0..WARM_UP_TICKS + tick_count {
        if scenario.uses_ticker {
            // A skipped tick was due too, and counts as that much later.
            let info = ticker.wait_for_tick();
            due = info.scheduled_at - PERIOD * info.skipped_count as u32;
        } else {
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        pools.drain_replies(&mut replies);
        for reply in replies.drain(..) {
            match reply {
                Reply::Buffers { pool_index, buffers } => {
                    assert_eq!(buffers.len(), 32);
                    (outstanding[pool_index], done_count) =
                        (outstanding[pool_index] - 1, done_count + 1);
                }
                Reply::Query { latency } => queries.push(to_nanos(latency)),
            }
        }
        if tick == WARM_UP_TICKS {
            (ticks, queries, done_count, start) = (Vec::new(), Vec::new(), 0, Instant::now());
        }
        for (pool_index, count) in outstanding.iter_mut().enumerate().filter(|_| has_backlog) {
            for _ in std::mem::replace(count, backlog)..backlog {
                let is_stopped = is_stopped.clone();
                pools.spawn_job(pool_index, move || Reply::Buffers {
                    pool_index,
                    buffers: build_buffers(step, &is_stopped),
                });
            }
        }
        let added_at = Instant::now();
        pools.spawn_job(scenario.pool_count, move || {
            (thread::sleep(QUERY_TIME), Reply::Query { latency: added_at.elapsed() }).1
        });
        logic.run();
        ticks.push(to_nanos(due.elapsed()));
        due += PERIOD.max(due.elapsed());
    }
    let per_task = to_nanos(start.elapsed()) / f64::from(done_count);
    is_stopped.store(true, Relaxed);
    vec![
        get_quantile(ticks.clone(), 0.95),
        get_quantile(ticks, 0.99),
        get_quantile(queries, 0.95),
        per_task,
    ]
}

fn make_peer<P: Peer>(scenario: Scenario, thread_count: usize) -> Contender {
    Contender::new(Side::Peer, format!("{}, {thread_count}", P::NAME), move || {
        let mut pools = Vec::from_fn(scenario.pool_count, |_| P::new(thread_count));
        pools.push(P::new(8));
        run_server((pools, crossbeam_channel::unbounded()), scenario, true, PEER_TICK_COUNT)
    })
}

/// With `has_all_peers` it includes the further peers that the chart shows.
pub fn compare_overload(name: &str, scenario: Scenario, has_all_peers: bool) -> Experiment {
    let make_tickpool = |side, name, has_backlog| {
        Contender::new(side, name, move || {
            let mut pools = Vec::from_fn(scenario.pool_count, |_| make_pool(scenario.thread_limit));
            pools.push(make_pool(8));
            run_server(pools, scenario, has_backlog, TICK_COUNT)
        })
    };
    let mut contenders = vec![
        make_tickpool(Side::Tickpool, "tickpool", true),
        make_tickpool(Side::NoBacklog, "no backlog", false),
        make_peer::<peers::ThreadPool>(scenario, scenario.thread_limit),
        make_peer::<peers::Channel>(scenario, (count_cores() - 1).max(1)),
    ];
    if has_all_peers {
        contenders.push(make_peer::<peers::Rayon>(scenario, count_cores()));
        contenders.push(make_peer::<peers::TokioBlocking>(scenario, scenario.thread_limit));
    }
    let throughput = match (scenario.quota, scenario.uses_ticker) {
        (Some(_), _) => 0.6,
        (None, true) => 0.8,
        (None, false) => 0.5,
    };
    let metrics = [
        Metric::new(format!("{name}: tick p95"), 0, Goal::Slowdown(1.2)),
        Metric::new(format!("{name}: tick p99"), 1, Goal::Slowdown(1.3)),
        Metric::new(format!("{name}: database request p95"), 2, Goal::Slowdown(2.0)),
        Metric::new(
            format!("{name}: time per background task"),
            3,
            Goal::Speedup(Side::Peer, throughput),
        ),
    ];
    Experiment { quota: scenario.quota, ..Experiment::new(metrics, contenders) }
}
