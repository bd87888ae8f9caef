//! Reproduces each row of the observability page's troubleshooting table, and finds that symptom
//! and no other. The tests run one at a time, because they share the CPU limit.

mod support;

use std::thread;

use support::*;
use tickpool::{Config, RetryPolicy, task, task_with_retry};

const POLICY: RetryPolicy = RetryPolicy::exponential(millis(10), millis(200));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symptom {
    SlowTask,
    HotKey,
    StalledDatabase,
    FailingWrites,
    FailingFactory,
    TooFewWorkers,
    CpuLimit,
}

/// The table's conditions, with "long" as half a second and "many" as 32.
fn find_symptoms(pool: &Pool) -> Vec<Symptom> {
    let stats = pool.stats();
    let duration_threshold = millis(500);
    let is_saturated = stats.busy_threads == pool.config().max_create;
    let is_retrying =
        stats.waiting.delay > 0 && pool.stats_by_name().iter().any(|row| row.retry_count > 0);
    let is_stalled = stats.oldest_waiting > duration_threshold
        && is_saturated
        && stats.longest_running > duration_threshold;
    let has_long_queue = pool.longest_key_queues(1).iter().any(|queue| queue.waiting_count > 32);
    let conditions = [
        (
            Symptom::SlowTask,
            pool.stats_by_name().iter().any(|row| row.max_run_time > duration_threshold),
        ),
        (
            Symptom::HotKey,
            has_long_queue && !is_stalled && !is_retrying && !stats.is_factory_failing,
        ),
        (Symptom::StalledDatabase, is_stalled),
        (Symptom::FailingWrites, is_retrying),
        (Symptom::FailingFactory, stats.is_factory_failing),
        (
            Symptom::TooFewWorkers,
            stats.waiting.worker > 32
                && is_saturated
                && stats.longest_running <= duration_threshold,
        ),
        (Symptom::CpuLimit, stats.waiting.cpu_limit > 32),
    ];
    conditions.into_iter().filter_map(|(symptom, holds)| holds.then_some(symptom)).collect()
}

fn make_config(pool_name: &str) -> Config {
    find_log_lines("");
    Config::default().thread_name(pool_name).slow_task(millis(500))
}

fn start_pool(name: &str) -> Pool {
    Pool::new(make_config(name)).unwrap()
}

/// Ticks at 50 Hz, and calls `add_tasks` in each tick, until the fault has lasted a second and its
/// symptom shows.
#[track_caller]
fn assert_only_symptom(
    mut pool: Pool,
    expected: Symptom,
    mut add_tasks: impl FnMut(&Pool, u64),
) -> Pool {
    let mut tick = 0;
    let mut symptoms = Vec::new();
    wait_until(|| {
        add_tasks(&pool, tick);
        thread::sleep(millis(20));
        tick_once(&mut pool);
        tick += 1;
        symptoms = find_symptoms(&pool);
        tick > 50 && symptoms.contains(&expected)
    });
    assert_eq!(symptoms, [expected], "{}", pool.stats());
    for (symptom, text) in [
        (Symptom::FailingWrites, "retries task"),
        (Symptom::FailingFactory, "failed to start a worker"),
    ] {
        let text = format!("pool {:?} {text}", pool.config().thread_name);
        if symptom == expected {
            wait_for_log_line(&text);
        } else {
            assert_eq!(find_log_lines(&text), [""; 0]);
        }
    }
    pool
}

fn stop_pool(mut pool: Pool) {
    pool.shutdown(&mut Outcomes::new(), millis(0));
}

#[test]
fn a_slow_task_has_the_highest_run_time_in_stats_by_name() {
    let _guard = lock_process();
    let pool = assert_only_symptom(start_pool("slow query"), Symptom::SlowTask, |pool, tick| {
        pool.add_tasks((0..4).map(|_| task(|| thread::sleep(millis(1))).named("load"))).unwrap();
        if tick == 0 {
            pool.add_task(task(|| thread::sleep(millis(900))).named("ranking")).unwrap();
        }
    });
    assert_eq!(
        pool.stats_by_name().iter().max_by_key(|row| row.max_run_time).unwrap().name,
        "ranking"
    );
    assert!(wait_for_log_line("WARN pool \"slow query\"").contains("\"ranking\""));
}

#[test]
fn a_hot_key_is_named_with_its_task_and_the_remedy() {
    let _guard = lock_process();
    let pool = assert_only_symptom(start_pool("guild"), Symptom::HotKey, |pool, _| {
        (0..5).for_each(|n| pool.add_task_with(make_scripted(n, []), with_key(42)).unwrap());
    });
    let warning = wait_for_log_line("WARN pool \"guild\"");
    assert!(
        ["key 42", "Scripted", "holds_keys_until_presented"]
            .iter()
            .all(|text| warning.contains(text)),
        "{warning}"
    );
    stop_pool(pool);
}

#[test]
fn a_stalled_database_shows_while_its_calls_block() {
    let _guard = lock_process();
    let latch = Latch::default();
    let pool =
        assert_only_symptom(start_pool("blocked"), Symptom::StalledDatabase, |pool, tick| {
            pool.add_task_with(task(latch.make_waiter()), with_key(tick)).unwrap();
        });
    latch.open();
    stop_pool(pool);
}

/// The queues of the keys grow too, which must not pass for a hot key.
#[test]
fn writes_that_are_retried_show_their_task_and_their_error() {
    let _guard = lock_process();
    let pool = assert_only_symptom(start_pool("disk"), Symptom::FailingWrites, |pool, _| {
        for key in 0..3 {
            let write = task_with_retry(POLICY, |_| Err::<(), _>("disk full"));
            pool.add_task_with(write.named("save"), with_key(key)).unwrap();
        }
        pool.add_task(task(|| ()).named("load")).unwrap();
    });
    let errors =
        pool.stats_by_name().into_iter().filter_map(|row| Some((row.name, row.last_error?)));
    assert_eq!(Vec::from_iter(errors), [("save", "\"disk full\"".to_owned())]);
    let warning = wait_for_log_line("WARN pool \"disk\" retries task \"save\"");
    assert!(warning.ends_with("\"disk full\""), "{warning}");
    stop_pool(pool);
}

/// With one connection, the backlog must not pass for too few workers.
#[test]
fn a_failing_factory_shows_with_its_error_whether_or_not_a_worker_remains() {
    let _guard = lock_process();
    for (name, max_connections) in [("no connection", 0), ("one connection", 1)] {
        let calls = Counter::default();
        let connect = move || (calls.increment() < max_connections).ok_or("too many connections");
        let pool =
            Pool::with_resource(make_config(name).init_create(max_connections), connect).unwrap();
        let pool = assert_only_symptom(pool, Symptom::FailingFactory, |pool, _| {
            pool.add_tasks((0..5).map(|_| task(|| thread::sleep(millis(20))))).unwrap();
            pool.add_task_with(task(|| thread::sleep(millis(20))), with_key(7)).unwrap();
        });
        let error = wait_for_log_line(&format!("ERROR pool {name:?} failed to start a worker"));
        assert!(error.contains("the resource factory failed: \"too many connections\""), "{error}");
        stop_pool(pool);
    }
}

#[test]
fn too_few_workers_leave_tasks_waiting_for_one() {
    let _guard = lock_process();
    stop_pool(assert_only_symptom(start_pool("small"), Symptom::TooFewWorkers, |pool, _| {
        pool.add_tasks((0..20).map(|_| task(|| thread::sleep(millis(20))))).unwrap();
    }));
}

/// The limit treats a lack of quota as it does a lack of cores. The benchmark creates real quotas.
#[test]
fn more_cpu_work_than_the_process_may_do_waits_for_the_cpu_limit() {
    let _guard = lock_process();
    let core_count = thread::available_parallelism().unwrap().get();
    stop_pool(assert_only_symptom(start_pool("computing"), Symptom::CpuLimit, |pool, _| {
        pool.reconfigure(pool.config().max_create(core_count + 6)).unwrap();
        pool.add_tasks((0..8 * core_count).map(|_| task(|| spin_for(millis(5))))).unwrap();
    }));
}
