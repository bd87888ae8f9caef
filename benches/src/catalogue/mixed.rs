//! The rows of the "Mixed loads" group.

use std::time::Duration;

use crate::cgroup::Quota;
use crate::experiment::{Experiment, Goal};
use crate::workloads::mixed::{
    Arrival, Goals, Host, Outliers, Routing, Scenario, Work, compare_mixed,
};
use crate::workloads::pacer::Pacing;

/// A goal is met within this factor of its reference figure.
const TOLERANCE: f64 = 1.2;
/// The p95, in milliseconds, of a 6 ms tick that is on time.
const ON_TIME: f64 = 6.1;
/// The goal, with no tolerance, for loads whose tasks or requests block for most of their time.
const BLOCKING_THROUGHPUT: Goal = Goal::Speedup(0.7);

pub fn list_mixed_loads() -> Vec<Experiment> {
    [list_cpu_loads(), list_blocking_loads(), list_allocating_loads(), list_quota_loads()]
        .into_iter()
        .flatten()
        .collect()
}

fn from_millis(millis: f64) -> Duration {
    Duration::from_secs_f64(millis / 1e3)
}

fn make_cpu_backlog(task_millis: f64) -> Scenario {
    Scenario::with_backlog(Work::Compute(from_millis(task_millis)))
}

fn make_quota_host(cpu_count: f64) -> Host {
    Host::Quota(Quota::from_cpu_count(cpu_count))
}

/// The reference figures. `throughput` is relative to `protect_tick(false)`.
fn make_goals(tick_millis: f64, throughput: f64, request_millis: f64) -> Goals {
    Goals {
        tick_p95: Goal::Limit(tick_millis * 1e6 * TOLERANCE),
        throughput: Goal::Speedup(throughput / TOLERANCE),
        request_p90: Goal::Limit(request_millis * 1e6 * TOLERANCE),
    }
}

fn compare_on_idle_host(name: &str, scenario: Scenario, goals: Goals) -> Experiment {
    compare_mixed(name, scenario, Host::Idle, goals)
}

fn list_cpu_loads() -> Vec<Experiment> {
    let without_ticker = Scenario { pacing: Pacing::Sleep, ..make_cpu_backlog(100.0) };
    vec![
        compare_on_idle_host(
            "backlog of 10 ms tasks",
            make_cpu_backlog(10.0),
            make_goals(6.2, 0.81, 2.0),
        ),
        compare_on_idle_host(
            "backlog of 0.5 ms tasks",
            make_cpu_backlog(0.5),
            make_goals(6.5, 0.89, 2.0),
        ),
        compare_on_idle_host(
            "backlog of 0.2 ms tasks with 30 names",
            Scenario {
                background_routing: Routing::OwnPool { name_count: 30 },
                ..make_cpu_backlog(0.2)
            },
            make_goals(6.5, 0.9, 2.0),
        ),
        compare_on_idle_host(
            "backlog of 500 ms tasks",
            make_cpu_backlog(500.0),
            make_goals(6.2, 0.5, 1.0),
        ),
        compare_on_idle_host(
            "backlog of 100 ms tasks, no `Ticker`, two requests that compute for 2 ms",
            Scenario {
                request: Work::Compute(from_millis(2.0)),
                request_arrival: Arrival::PerTick(2),
                ..without_ticker
            },
            make_goals(6.2, 0.43, 94.0),
        ),
        compare_on_idle_host(
            "backlog of 100 ms tasks, no `Ticker`, 110 requests a tick",
            Scenario { request_arrival: Arrival::PerTick(110), ..without_ticker },
            make_goals(7.5, 0.59, 15.0),
        ),
        compare_on_idle_host(
            "backlog of 10 ms tasks, two requests that block for 50 ms",
            Scenario {
                request: Work::Block(from_millis(50.0)),
                request_arrival: Arrival::PerTick(2),
                ..make_cpu_backlog(10.0)
            },
            Goals { throughput: BLOCKING_THROUGHPUT, ..make_goals(7.0, 0.62, 51.0) },
        ),
        compare_on_idle_host(
            "a 60 ms task every 80 ms, of the requests' kind",
            Scenario {
                background_arrival: Arrival::TickInterval(4),
                background_routing: Routing::AsRequests,
                ..make_cpu_backlog(60.0)
            },
            make_goals(6.2, 1.0, 1.0),
        ),
        compare_mixed(
            "backlog of 10 ms tasks on a busy host",
            make_cpu_backlog(10.0),
            Host::Busy,
            make_goals(23.0, 0.39, 3.0),
        ),
    ]
}

fn list_blocking_loads() -> Vec<Experiment> {
    let compute_time = from_millis(2.0);
    let block_time = from_millis(5.0);
    vec![
        compare_on_idle_host(
            "backlog that computes and then blocks",
            Scenario::with_backlog(Work::ComputeThenBlock(compute_time, block_time)),
            Goals { throughput: BLOCKING_THROUGHPUT, ..make_goals(7.2, 0.45, 2.0) },
        ),
        compare_on_idle_host(
            "backlog that blocks and then computes",
            Scenario::with_backlog(Work::BlockThenCompute(block_time, compute_time)),
            make_goals(9.8, 0.63, 1.0),
        ),
        compare_on_idle_host(
            "backlog that only blocks",
            Scenario::with_backlog(Work::Block(block_time)),
            make_goals(6.4, 1.1, 1.0),
        ),
    ]
}

/// Each has the goals of the same load without allocation.
fn list_allocating_loads() -> Vec<Experiment> {
    let make_backlog = |millis| Scenario::with_backlog(Work::Allocate(from_millis(millis)));
    vec![
        compare_on_idle_host(
            "allocating 10 ms tasks",
            make_backlog(10.0),
            make_goals(6.2, 0.81, 2.0),
        ),
        compare_on_idle_host(
            "allocating 0.2 ms tasks with 30 names",
            Scenario {
                background_routing: Routing::OwnPool { name_count: 30 },
                ..make_backlog(0.2)
            },
            make_goals(6.5, 0.9, 2.0),
        ),
        compare_mixed(
            "quota of 1 CPU, allocating 10 ms tasks",
            make_backlog(10.0),
            make_quota_host(1.0),
            make_goals(6.2, 0.71, 1.0),
        ),
    ]
}

fn list_quota_loads() -> Vec<Experiment> {
    // With the tick's logic, 10 ms of CPU time in each 20 ms.
    let half_used = Scenario { background_arrival: Arrival::PerTick(1), ..make_cpu_backlog(4.0) };
    let outlier = Work::Compute(from_millis(70.0));
    let one_cpu = make_quota_host(1.0);
    vec![
        compare_mixed(
            "quota of 1 CPU, backlog of 10 ms tasks",
            make_cpu_backlog(10.0),
            one_cpu,
            make_goals(6.2, 0.71, 1.0),
        ),
        compare_mixed(
            "quota of 0.7 CPUs, backlog of 20 ms tasks",
            make_cpu_backlog(20.0),
            make_quota_host(0.7),
            make_goals(ON_TIME, 0.56, 1.0),
        ),
        compare_mixed(
            "quota of 0.5 CPUs, backlog of 2 ms tasks",
            make_cpu_backlog(2.0),
            make_quota_host(0.5),
            make_goals(6.1, 0.36, 1.0),
        ),
        compare_mixed(
            "half-used quota, one earlier request computed for 70 ms",
            Scenario { request_outliers: Outliers::DuringWarmUp(outlier), ..half_used },
            one_cpu,
            make_goals(6.2, 1.0, 1.0),
        ),
        compare_mixed(
            "half-used quota, one request in 500 computes for 70 ms",
            Scenario {
                request_arrival: Arrival::PerTick(4),
                request_outliers: Outliers::OneIn(500, outlier),
                ..half_used
            },
            one_cpu,
            make_goals(6.2, 1.0, 2.0),
        ),
        compare_mixed(
            "half-used quota, one 80 ms request a second",
            Scenario {
                request: Work::Compute(from_millis(80.0)),
                request_arrival: Arrival::TickInterval(50),
                ..half_used
            },
            one_cpu,
            make_goals(6.1, 1.0, 80.0),
        ),
        compare_mixed(
            "quota of 1 CPU, no tick logic, backlog of 120 ms tasks",
            Scenario { logic_time: Duration::ZERO, ..make_cpu_backlog(120.0) },
            one_cpu,
            make_goals(0.1, 0.99, 1.0),
        ),
        // A task is as long as the period, so the only goal is to use most of the quota.
        compare_mixed(
            "quota of 10 ms in each 10 ms, backlog of 10 ms tasks",
            make_cpu_backlog(10.0),
            Host::Quota(Quota::new(from_millis(10.0), from_millis(10.0))),
            Goals {
                tick_p95: Goal::Unspecified,
                throughput: Goal::Speedup(0.5),
                request_p90: Goal::Unspecified,
            },
        ),
        compare_mixed(
            "two servers share a quota of 1 CPU, 3 ms ticks, backlogs of 10 ms tasks",
            Scenario { logic_time: from_millis(3.0), ..make_cpu_backlog(10.0) },
            Host::SharedQuota(Quota::from_cpu_count(1.0)),
            make_goals(ON_TIME / 2.0, 0.71, 2.0),
        ),
    ]
}
