//! Every row of the table, with its goal.

use std::time::Duration;

use crate::experiment::{Contender, Experiment, Goal, Metric, PARITY, Side, Unit};
use crate::kinds::*;
use crate::system::count_cores;
use crate::workloads::checks::{Shape, compare_checks};
use crate::workloads::functions::compare_functions;
use crate::workloads::handles::compare_handles;
use crate::workloads::loops::*;
use crate::workloads::overload::{Scenario, compare_overload};

pub fn list_experiments() -> Vec<(&'static str, Vec<Experiment>)> {
    vec![
        ("Server overload", list_overload()),
        ("Server tasks", list_server_tasks()),
        ("Options in a frame of 2000", list_options()),
        ("Plain tasks", list_plain_tasks()),
        ("Checks", list_checks()),
    ]
}

fn list_overload() -> Vec<Experiment> {
    let task_time = Duration::from_millis(10);
    let base =
        Scenario { task_time, thread_limit: 8, pool_count: 1, uses_ticker: true, quota: None };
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
        Metric::with_speedup("200 Hz loop: tick p95, peers with 8 threads", 4.0),
        Metric::new(
            "200 Hz loop: tick p95, peers with one a core",
            0,
            Goal::Speedup(Side::PeerPerCore, 2.0),
        ),
    ];
    vec![
        compare_overload("10 ms tasks", base, true),
        compare_overload(
            "10 ms tasks, no `Ticker`",
            Scenario { uses_ticker: false, ..base },
            false,
        ),
        compare_overload(
            "0.5 ms tasks, two pools of 32",
            Scenario { thread_limit: 32, pool_count: 2, ..with_micros(500) },
            false,
        ),
        compare_overload("30 ms tasks", with_micros(30_000), false),
        compare_overload(
            "quota of 1 CPU, 10 ms tasks",
            Scenario { quota: Some(1.0), ..base },
            true,
        ),
        compare_overload(
            "quota of 1.5 CPUs, 30 ms tasks",
            Scenario { quota: Some(1.5), ..with_micros(30_000) },
            false,
        ),
        compare_overload(
            "quota of 0.5 CPUs, 2 ms tasks",
            Scenario { quota: Some(0.5), ..with_micros(2000) },
            false,
        ),
        Experiment::new(fast_tick_metrics, contenders),
    ]
}

fn list_server_tasks() -> Vec<Experiment> {
    let mut all = Vec::from([(300, 1.3), (1000, 2.5), (5000, 2.5)].map(|(task_count, goal)| {
        let metric =
            Metric::with_speedup(format!("server frame of {task_count}: main thread"), goal);
        let kinds = [
            || make_server_frame(KeyOrder::on_main_thread()),
            || make_server_frame(KeyOrder::on_workers()),
        ];
        let workload = run_frames(task_count);
        Experiment::with_tuned_peers(metric, &kinds, workload.clone())
            .add_batched_row(kinds[0], &workload)
    }));
    all.push(Experiment::with_tuned_peers(
        Metric::with_speedup("key backlog: 40 writes on each of 4 keys, per write", PARITY),
        &[
            || make_keyed_writes(KeyOrder::on_workers()),
            || make_keyed_writes(KeyOrder::on_main_thread()),
        ],
        run_bursts(160, Session::tick_until_done),
    ));
    all.extend([100, 10_000].map(|count| {
        compare_functions(
            Metric::with_speedup(
                format!("{count} async functions: main thread, per function"),
                2.0,
            ),
            count,
        )
    }));
    all
}

fn list_options() -> Vec<Experiment> {
    fn compare_frames<K: TaskKind>(label: &str, kinds: &[fn() -> K]) -> Experiment {
        Experiment::with_tuned_peers(
            Metric::with_speedup(format!("{label}: main thread"), 2.0),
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
        compare_handles(Metric::with_speedup("handles: main thread", 2.0), 2000),
    ]
}

fn list_plain_tasks() -> Vec<Experiment> {
    let row = |label: &str, goal| Metric::with_speedup(label, goal);
    let mut all = Vec::from([(50, PARITY), (1000, 2.0), (5000, 4.0)].map(|(task_count, goal)| {
        let metric = row(&format!("frame of {task_count} empty tasks: main thread"), goal);
        Experiment::with_tuned_peers(metric, &[make_empty], run_frames(task_count))
    }));
    all.extend([2, 64].map(|limit| {
        let metric =
            row(&format!("burst of 2000 empty tasks, thread limit {limit}: per task"), 2.0);
        Experiment::with_equal_limits(
            metric,
            limit,
            make_empty,
            run_bursts(2000, Session::poll_until_done),
        )
    }));
    all.extend([100_000, 1_000_000].map(|count| {
        let metric = row(&format!("burst of {count} keyed tasks: per task"), PARITY);
        Experiment::with_equal_limits(
            metric,
            8,
            make_keyed,
            run_bursts(count, Session::poll_until_done),
        )
    }));
    let memory = Metric {
        unit: Unit::Bytes,
        ..Metric::new("memory per pending keyed task", 0, Goal::Limit(200.0))
    };
    let run_asleep = |task_count| run_bursts(task_count, Session::sleep_until_done);
    all.extend([
        Experiment::with_equal_limits(memory, 8, make_keyed, measure_memory()),
        Experiment::with_equal_limits(
            row("wake-up: until one task starts", PARITY),
            8,
            make_timestamping,
            measure_wake_up(),
        ),
        Experiment::with_equal_limits(
            row("new pool: 64 tasks that block for 2 ms", PARITY),
            8,
            make_blocking,
            run_on_new_pool(64),
        ),
        Experiment::with_equal_limits(
            row("0.6 ms tasks, main thread asleep: per task", PARITY),
            8,
            make_computing::<600>,
            run_asleep(100),
        ),
        Experiment::with_equal_limits(
            row("10 µs tasks, main thread asleep: per task", PARITY),
            8,
            make_computing::<10>,
            run_asleep(3000),
        ),
        Experiment::with_equal_limits(
            row("busy host, 0.6 ms tasks: per task", 0.25),
            8,
            make_computing::<600>,
            run_on_busy_host(run_asleep(100)),
        ),
        Experiment::with_equal_limits(
            row("busy host, blocking tasks: per task", 0.8),
            8,
            make_blocking,
            run_on_busy_host(run_asleep(256)),
        ),
    ]);
    all
}

fn list_checks() -> Vec<Experiment> {
    let rows = [
        ("round of 3030 empty checks", 1.2, Shape::Round, 3030, 0),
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
        compare_checks(Metric::with_speedup(label, goal), shape, count, nanos)
    };
    rows.map(compare).into()
}
