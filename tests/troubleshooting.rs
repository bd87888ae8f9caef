//! Reproduces each row of the observability page's troubleshooting table, and finds that symptom
//! and no other. The tests run one at a time, because they share the CPU limit.

mod support;

use std::thread;

use support::*;
use tickpool::{Config, RetryPolicy, task, task_with_retry};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symptom {
    SlowTask,
    HotKey,
    StalledDatabase,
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
        && (is_saturated && stats.longest_running > duration_threshold || is_retrying);
    let has_long_queue = pool.longest_key_queues(1).iter().any(|queue| queue.waiting_count > 32);
    let conditions = [
        (
            Symptom::SlowTask,
            pool.stats_by_name().iter().any(|row| row.max_run_time > duration_threshold),
        ),
        (Symptom::HotKey, has_long_queue && !is_stalled),
        (Symptom::StalledDatabase, is_stalled),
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

/// Ticks at 50 Hz, and calls `add_tasks` in each tick, until the fault has lasted a second and its
/// symptom shows.
#[track_caller]
fn assert_only_symptom(
    name: &str,
    expected: Symptom,
    mut add_tasks: impl FnMut(&Pool, u64),
) -> Pool {
    find_log_lines("");
    let mut pool = Pool::new(Config::default().thread_name(name).slow_task(millis(500))).unwrap();
    let mut tick = 0;
    wait_until(|| {
        add_tasks(&pool, tick);
        thread::sleep(millis(20));
        tick_once(&mut pool);
        tick += 1;
        tick > 50 && find_symptoms(&pool).contains(&expected)
    });
    assert_eq!(find_symptoms(&pool), [expected], "{}", pool.stats());
    pool
}

fn stop_pool(mut pool: Pool) {
    pool.shutdown(&mut Outcomes::new(), millis(0));
}

#[test]
fn a_slow_task_has_the_highest_run_time_in_stats_by_name() {
    let _guard = lock_process();
    let pool = assert_only_symptom("slow query", Symptom::SlowTask, |pool, tick| {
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
    let pool = assert_only_symptom("guild", Symptom::HotKey, |pool, _| {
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
fn a_stalled_database_shows_while_its_calls_block_or_fail() {
    let _guard = lock_process();
    let latch = Latch::default();
    let pool = assert_only_symptom("blocked", Symptom::StalledDatabase, |pool, tick| {
        pool.add_task_with(task(latch.make_waiter()), with_key(tick)).unwrap();
    });
    latch.open();
    stop_pool(pool);
    stop_pool(assert_only_symptom("refused", Symptom::StalledDatabase, |pool, tick| {
        let write = task_with_retry(RetryPolicy::exponential(millis(10), millis(200)), |_| {
            Err::<(), _>("down")
        });
        pool.add_task_with(write, with_key(tick % 10)).unwrap();
    }));
}

#[test]
fn too_few_workers_leave_tasks_waiting_for_one() {
    let _guard = lock_process();
    stop_pool(assert_only_symptom("small", Symptom::TooFewWorkers, |pool, _| {
        pool.add_tasks((0..20).map(|_| task(|| thread::sleep(millis(20))))).unwrap();
    }));
}

/// The limit treats a lack of quota as it does a lack of cores. The benchmark creates real quotas.
#[test]
fn more_cpu_work_than_the_process_may_do_waits_for_the_cpu_limit() {
    let _guard = lock_process();
    let core_count = thread::available_parallelism().unwrap().get();
    stop_pool(assert_only_symptom("computing", Symptom::CpuLimit, |pool, _| {
        pool.reconfigure(pool.config().max_create(core_count + 6)).unwrap();
        pool.add_tasks((0..8 * core_count).map(|_| task(|| spin_for(millis(5))))).unwrap();
    }));
}
