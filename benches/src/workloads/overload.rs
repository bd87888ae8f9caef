//! A server's tick beside more CPU work than there are cores, and one database request a tick.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tickpool::{ThreadPool, task};

use super::pacer::{Pacer, Pacing, TICK_PERIOD};
use crate::cgroup::Quota;
use crate::driver::make_pool;
use crate::experiment::{Contender, Experiment, Goal, Metric, Side, get_quantile, to_nanos};
use crate::peers::{self, Peer};
use crate::system::{Load, count_cores};

const LOGIC_TIME: Duration = Duration::from_millis(6);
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
    pub pacing: Pacing,
    pub quota: Option<Quota>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PeerSet {
    /// threadpool at the same thread limit, and a channel that leaves one core free.
    Basic,
    /// Also the further peers that the chart shows.
    Charted,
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
        for pool in self {
            pool.tick(replies);
        }
    }
}

struct PeerPools<P> {
    pools: Vec<P>,
    sender: Sender<Reply>,
    receiver: Receiver<Reply>,
}

impl<P: Peer> Pools for PeerPools<P> {
    fn spawn_job(&self, pool_index: usize, job: impl FnOnce() -> Reply + Send + 'static) {
        let sender = self.sender.clone();
        // The receiver is gone once the run has ended.
        self.pools[pool_index].spawn(move || drop(sender.send(job())));
    }

    fn drain_replies(&mut self, replies: &mut Vec<Reply>) {
        replies.extend(self.receiver.try_iter());
    }
}

/// Computes in 32 steps, each of which allocates a buffer that the main thread frees.
fn build_buffers(step: Load, is_stopped: &AtomicBool) -> Vec<Vec<u8>> {
    let steps = (0..32).take_while(|_| !is_stopped.load(Relaxed));
    steps
        .map(|index| {
            step.run();
            black_box(vec![1; 256 << (index % 6)])
        })
        .collect()
}

/// Gives the tick's p95 and p99 from its due time to its end, the request's p95, and the time per
/// background task.
fn run_server(
    mut pools: impl Pools,
    scenario: Scenario,
    backlog_size: usize,
    tick_count: usize,
) -> Vec<f64> {
    let logic = Load::from_duration(LOGIC_TIME);
    let step = Load::from_duration(scenario.task_time / 32);
    let is_stopped = Arc::new(AtomicBool::new(false));
    let mut pending_counts = vec![0; scenario.pool_count];
    let mut tick_latencies = Vec::new();
    let mut query_latencies = Vec::new();
    let mut replies = Vec::new();
    let mut done_count = 0;
    let mut pacer = Pacer::new(scenario.pacing);
    let mut start = Instant::now();
    for tick in 0..WARM_UP_TICKS + tick_count {
        let latency = pacer.run_tick(|| {
            pools.drain_replies(&mut replies);
            for reply in replies.drain(..) {
                match reply {
                    Reply::Buffers { pool_index, buffers } => {
                        assert_eq!(buffers.len(), 32);
                        pending_counts[pool_index] -= 1;
                        done_count += 1;
                    }
                    Reply::Query { latency } => query_latencies.push(to_nanos(latency)),
                }
            }
            if tick == WARM_UP_TICKS {
                tick_latencies.clear();
                query_latencies.clear();
                done_count = 0;
                start = Instant::now();
            }
            for (pool_index, count) in pending_counts.iter_mut().enumerate() {
                for _ in std::mem::replace(count, backlog_size)..backlog_size {
                    let is_stopped = is_stopped.clone();
                    pools.spawn_job(pool_index, move || Reply::Buffers {
                        pool_index,
                        buffers: build_buffers(step, &is_stopped),
                    });
                }
            }
            let added_at = Instant::now();
            pools.spawn_job(scenario.pool_count, move || {
                thread::sleep(QUERY_TIME);
                Reply::Query { latency: added_at.elapsed() }
            });
            logic.run();
        });
        tick_latencies.push(to_nanos(latency));
    }
    let nanos_per_task = to_nanos(start.elapsed()) / f64::from(done_count);
    is_stopped.store(true, Relaxed);
    vec![
        get_quantile(tick_latencies.clone(), 0.95),
        get_quantile(tick_latencies, 0.99),
        get_quantile(query_latencies, 0.95),
        nanos_per_task,
    ]
}

/// Enough tasks to keep every core and every thread busy through a late tick.
fn get_backlog_size(scenario: Scenario) -> usize {
    let tasks_per_core = (3 * TICK_PERIOD).div_duration_f64(scenario.task_time);
    (count_cores() as f64 * tasks_per_core) as usize + 2 * scenario.thread_limit
}

fn make_peer<P: Peer>(scenario: Scenario, thread_count: usize) -> Contender {
    Contender::new(Side::Peer, format!("{}, {thread_count}", P::NAME), move || {
        let mut pools = Vec::from_fn(scenario.pool_count, |_| P::new(thread_count));
        pools.push(P::new(8));
        let (sender, receiver) = crossbeam_channel::unbounded();
        let pools = PeerPools { pools, sender, receiver };
        run_server(pools, scenario, get_backlog_size(scenario), PEER_TICK_COUNT)
    })
}

pub fn compare_overload(name: &str, scenario: Scenario, peer_set: PeerSet) -> Experiment {
    let make_tickpool = |side, name, backlog_size| {
        Contender::new(side, name, move || {
            let mut pools = Vec::from_fn(scenario.pool_count, |_| make_pool(scenario.thread_limit));
            pools.push(make_pool(8));
            run_server(pools, scenario, backlog_size, TICK_COUNT)
        })
    };
    let mut contenders = vec![
        make_tickpool(Side::Tickpool, "tickpool", get_backlog_size(scenario)),
        make_tickpool(Side::NoBacklog, "no backlog", 0),
        make_peer::<peers::ThreadPool>(scenario, scenario.thread_limit),
        make_peer::<peers::Channel>(scenario, (count_cores() - 1).max(1)),
    ];
    if peer_set == PeerSet::Charted {
        contenders.push(make_peer::<peers::Rayon>(scenario, count_cores()));
        contenders.push(make_peer::<peers::TokioBlocking>(scenario, scenario.thread_limit));
    }
    let make_latency_metric = |label, figure_index, slowdown| Metric {
        reference: Side::NoBacklog,
        ..Metric::new(format!("{name}: {label}"), figure_index, Goal::Slowdown(slowdown))
    };
    let metrics = [
        make_latency_metric("tick p95", 0, 1.2),
        make_latency_metric("tick p99", 1, 1.3),
        make_latency_metric("database request p95", 2, 2.0),
        Metric::new(format!("{name}: time per background task"), 3, Goal::Unspecified),
    ];
    Experiment { quota: scenario.quota, ..Experiment::new(metrics, contenders) }
}
