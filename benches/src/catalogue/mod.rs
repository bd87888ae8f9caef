//! Every row of the table, with its goal.

mod mixed;

use std::time::Duration;

use crate::cgroup::Quota;
use crate::experiment::Goal::{Limit, Slowdown, Speedup, Unspecified};
use crate::experiment::{Contender, Experiment, Metric, PARITY, Side, Unit};
use crate::kinds::*;
use crate::system::count_cores;
use crate::workloads::checks::{Shape, compare_checks};
use crate::workloads::functions::compare_functions;
use crate::workloads::handles::compare_handles;
use crate::workloads::loops::*;
use crate::workloads::overload::{PeerSet, Scenario, compare_overload};
use crate::workloads::pacer::Pacing;
use crate::workloads::scaling::{Dimension, measure_scaling};
use crate::workloads::writes::{Mix, compare_additions, compare_backlogs, compare_lone_writes};

pub fn list_experiments() -> Vec<(&'static str, Vec<Experiment>)> {
    vec![
        ("Server overload", list_overload()),
        ("Mixed loads", mixed::list_mixed_loads()),
        ("Writes", list_writes()),
        ("Server tasks", list_server_tasks()),
        ("Options in a frame of 2000", list_options()),
        ("Plain tasks", list_plain_tasks()),
        ("Scaling", list_scaling()),
        ("Checks", list_checks()),
    ]
}

fn list_overload() -> Vec<Experiment> {
    let task_time = Duration::from_millis(10);
    let base =
        Scenario { task_time, thread_limit: 8, pool_count: 1, pacing: Pacing::Ticker, quota: None };
    let with_micros = |micros| Scenario { task_time: Duration::from_micros(micros), ..base };
    let fast_ticks = run_fast_ticks();
    let mut contenders = vec![Contender::for_tickpool(8, make_computing::<600>, &fast_ticks)];
    for (side, thread_count) in [(Side::Peer, 8), (Side::PeerPerCore, count_cores())] {
        contenders.extend(Contender::for_peers(
            side,
            thread_count,
            make_computing::<600>,
            &fast_ticks,
        ));
    }
    let fast_tick_metrics = [
        Metric::with_goal("200 Hz loop: tick p95, peers with 8 threads", Unspecified),
        Metric {
            reference: Side::PeerPerCore,
            ..Metric::with_goal("200 Hz loop: tick p95, peers with one a core", Unspecified)
        },
    ];
    vec![
        compare_overload("10 ms tasks", base, PeerSet::Charted),
        compare_overload(
            "10 ms tasks, no `Ticker`",
            Scenario { pacing: Pacing::Sleep, ..base },
            PeerSet::Basic,
        ),
        compare_overload(
            "0.5 ms tasks, two pools of 32",
            Scenario { thread_limit: 32, pool_count: 2, ..with_micros(500) },
            PeerSet::Basic,
        ),
        compare_overload("30 ms tasks", with_micros(30_000), PeerSet::Basic),
        compare_overload(
            "quota of 1 CPU, 10 ms tasks",
            Scenario { quota: Some(Quota::from_cpu_count(1.0)), ..base },
            PeerSet::Charted,
        ),
        compare_overload(
            "quota of 1.5 CPUs, 30 ms tasks",
            Scenario { quota: Some(Quota::from_cpu_count(1.5)), ..with_micros(30_000) },
            PeerSet::Basic,
        ),
        compare_overload(
            "quota of 0.5 CPUs, 2 ms tasks",
            Scenario { quota: Some(Quota::from_cpu_count(0.5)), ..with_micros(2000) },
            PeerSet::Basic,
        ),
        Experiment::new(fast_tick_metrics, contenders),
    ]
}

fn list_writes() -> Vec<Experiment> {
    vec![
        compare_backlogs(
            Metric::with_goal("writes with trades and a bank: per write", Speedup(4.0)),
            Mix::Players,
        ),
        compare_backlogs(
            Metric::with_goal("writes that are all deposits: per write", PARITY),
            Mix::Deposits,
        ),
        compare_lone_writes(Metric::with_goal(
            "one write in an idle pool: until committed",
            Slowdown(1.1),
        )),
        compare_additions(Metric::with_goal("`add_write`: main thread, per write", Slowdown(1.0))),
    ]
}

fn list_server_tasks() -> Vec<Experiment> {
    let mut experiments =
        Vec::from([(300, 1.3), (1000, 2.5), (5000, 2.5)].map(|(task_count, goal)| {
            let metric = Metric::with_goal(
                format!("server frame of {task_count}: main thread"),
                Speedup(goal),
            );
            let kinds = [
                || make_server_frame(KeyOrder::on_main_thread()),
                || make_server_frame(KeyOrder::on_workers()),
            ];
            let workload = run_frames(task_count);
            Experiment::with_tuned_peers(metric, &kinds, workload.clone())
                .add_batched_row(kinds[0], &workload)
        }));
    experiments.push(Experiment::with_tuned_peers(
        Metric::with_goal("key backlog: 40 writes on each of 4 keys, per write", PARITY),
        &[
            || make_keyed_writes(KeyOrder::on_workers()),
            || make_keyed_writes(KeyOrder::on_main_thread()),
        ],
        run_bursts(160, Session::tick_until_done),
    ));
    experiments.extend([100, 10_000].map(|count| {
        compare_functions(
            Metric::with_goal(
                format!("{count} async functions: main thread, per function"),
                Unspecified,
            ),
            count,
        )
    }));
    experiments
}

fn list_options() -> Vec<Experiment> {
    fn compare_frames<K: TaskKind>(label: &str, kinds: &[fn() -> K]) -> Experiment {
        Experiment::with_tuned_peers(
            Metric::with_goal(format!("{label}: main thread"), Unspecified),
            kinds,
            run_frames(2000),
        )
    }
    vec![
        compare_frames("`replace_pending`", &[Replacing::default])
            .add_batched_row(Replacing::default, &run_frames(2000)),
        compare_frames(
            "`task_with_retry`",
            &[
                || make_retrying(KeyOrder::on_main_thread()),
                || make_retrying(KeyOrder::on_workers()),
            ],
        )
        .add_batched_row(|| make_retrying(KeyOrder::on_main_thread()), &run_frames(2000)),
        compare_frames("priorities", &[make_prioritised]),
        compare_frames("cancel tokens", &[make_cancellable]),
        compare_frames("deadlines", &[make_expiring]),
        compare_handles(Metric::with_goal("handles: main thread", Unspecified), 2000),
    ]
}

fn list_plain_tasks() -> Vec<Experiment> {
    let compare_frames = |task_count, goal| {
        let metric =
            Metric::with_goal(format!("frame of {task_count} empty tasks: main thread"), goal);
        Experiment::with_tuned_peers(metric, &[make_empty], run_frames(task_count))
    };
    let process_cpu_time =
        Metric::new("frame of 5000 empty tasks: CPU time of the process", 1, Speedup(2.0));
    let mut experiments = vec![
        compare_frames(50, PARITY),
        compare_frames(1000, Speedup(2.0)),
        compare_frames(5000, Speedup(4.0)).add_row(process_cpu_time),
    ];
    experiments.extend([2, 8, 64].map(|limit| {
        let metric = Metric::with_goal(
            format!("burst of 2000 empty tasks, thread limit {limit}: per task"),
            Speedup(1.0),
        );
        Experiment::with_equal_limits(
            metric,
            limit,
            make_empty,
            run_bursts(2000, Session::poll_until_done),
        )
    }));
    experiments.extend([100_000, 1_000_000].map(|count| {
        let metric =
            Metric::with_goal(format!("burst of {count} keyed tasks: per task"), Unspecified);
        Experiment::with_equal_limits(
            metric,
            8,
            make_keyed,
            run_bursts(count, Session::poll_until_done),
        )
    }));
    let memory = Metric {
        unit: Unit::Bytes,
        ..Metric::new("memory per pending keyed task", 0, Limit(200.0))
    };
    let run_asleep = |task_count| run_bursts(task_count, Session::sleep_until_done);
    experiments.extend([
        Experiment::with_equal_limits(memory, 8, make_keyed, measure_memory()),
        Experiment::with_equal_limits(
            Metric::with_goal("wake-up: until one task starts", PARITY),
            8,
            make_timestamping,
            measure_wake_up(),
        ),
        Experiment::with_equal_limits(
            Metric::with_goal("new pool: 64 tasks that block for 2 ms", PARITY),
            8,
            make_blocking,
            run_on_new_pool(64),
        ),
        Experiment::with_equal_limits(
            Metric::with_goal("0.6 ms tasks, main thread asleep: per task", PARITY),
            8,
            make_computing::<600>,
            run_asleep(100),
        ),
        Experiment::with_equal_limits(
            Metric::with_goal("100 µs tasks, main thread asleep: per task", PARITY),
            8,
            make_computing::<100>,
            run_asleep(500),
        ),
        Experiment::with_equal_limits(
            Metric::with_goal("10 µs tasks, main thread asleep: per task", PARITY),
            8,
            make_computing::<10>,
            run_asleep(3000),
        ),
        Experiment::with_equal_limits(
            Metric::with_goal("busy host, 0.6 ms tasks: per task", Unspecified),
            8,
            make_computing::<600>,
            run_on_busy_host(run_asleep(100)),
        ),
        Experiment::with_equal_limits(
            Metric::with_goal("busy host, blocking tasks: per task", Speedup(0.8)),
            8,
            make_blocking,
            run_on_busy_host(run_asleep(256)),
        ),
    ]);
    experiments
}

fn list_scaling() -> Vec<Experiment> {
    let dimensions = [
        ("limited groups", Dimension::Groups),
        ("blocked key queues", Dimension::KeyQueues),
        ("task names", Dimension::Names),
        ("due timers", Dimension::Timers),
    ];
    let measure_counts = |(name, dimension)| {
        [10_000, 100_000, 1_000_000].map(|count| measure_scaling(name, dimension, count))
    };
    dimensions.into_iter().flat_map(measure_counts).collect()
}

fn list_checks() -> Vec<Experiment> {
    let rows = [
        ("round of 3030 empty checks", Speedup(2.0), Shape::Round, 3030, 0),
        ("round of 30 empty checks", PARITY, Shape::Round, 30, 0),
        ("round of 3030 checks of 100 ns", PARITY, Shape::Round, 3030, 100),
        ("round of 3030 checks of 1 µs", PARITY, Shape::Round, 3030, 1000),
        ("`for_each` over 5000 entities of 100 ns", PARITY, Shape::ForEach, 5000, 100),
        ("`for_each` over 5000 entities of 1 µs", PARITY, Shape::ForEach, 5000, 1000),
        (
            "the same `for_each` beside a CPU backlog",
            PARITY,
            Shape::ForEachBesideBacklog,
            5000,
            1000,
        ),
    ];
    let compare = |(label, goal, shape, count, nanos)| {
        compare_checks(Metric::with_goal(label, goal), shape, count, nanos)
    };
    rows.map(compare).into()
}
