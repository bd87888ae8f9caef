//! The writer backs off as a whole while the database is down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tickpool::{CancelToken, Config, RetryPolicy, TaskError, ThreadPool};

use crate::database::*;
use crate::support::*;

/// Returns once the writer has detected the outage, with `write_count` writes waiting.
fn start_outage(write_count: u32, key_count: u32) -> (Pool, Database, Writer) {
    let (mut pool, database, writer) = make_fixture(100);
    database.set_down(true);
    add_writes(&writer, 0..write_count, |write| write % key_count);
    run_until_idle(&mut pool);
    let attempts = database.take_attempts();
    assert!((1..=30).contains(&attempts.len()), "{key_count} keys: {attempts:?}");
    (pool, database, writer)
}

#[test]
fn an_outage_costs_few_attempts_however_many_writes_wait() {
    for key_count in [1, 2, 50, 5000] {
        let (mut pool, database, writer) = start_outage(5000, key_count);
        for write in 5000..5020 {
            add_writes(&writer, [write], |write| write % key_count);
            run_after_back_off(&mut pool);
            let attempts = database.take_attempts();
            assert!((1..=2).contains(&attempts.len()), "{key_count} keys: {attempts:?}");
            assert!(attempts.iter().all(|batch| batch.len() == 1), "{attempts:?}");
        }
        let stats = pool.stats();
        assert_eq!((stats.pending_tasks, stats.held_tasks, stats.failed()), (5020, 5020, 0));
    }
}

#[test]
fn the_first_success_restores_full_batches() {
    for key_count in [1, 2, 50, 5000] {
        let (mut pool, database, _writer) = start_outage(5000, key_count);
        (0..20).for_each(|_| run_after_back_off(&mut pool));
        database.take_attempts();
        database.set_down(false);
        run_after_back_off(&mut pool);
        assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..5000), "{key_count} keys");
        assert_key_order(&database.get_rows(), |write| write % key_count);
        // 50 full batches, and smaller ones for the writes that have failed.
        let sizes = Vec::from_iter(database.take_attempts().iter().map(Vec::len));
        assert!(sizes.len() <= 100, "{key_count} keys: {sizes:?}");
    }
}

#[test]
fn the_back_off_doubles_up_to_max_delay_and_restarts_after_a_success() {
    let (mut pool, database, writer) = make_fixture(100);
    for outage_index in 0..2 {
        database.set_down(true);
        add_writes(&writer, 1000 * outage_index..1000 * (outage_index + 1), |write| write);
        run_until_idle(&mut pool);
        for max_millis in [10, 20, 40, 80, 160, 320, 640, 1000, 1000] {
            let elapsed_millis = (1..=2000).find(|_| {
                pool.advance(millis(1));
                pool.run_tasks() > 0
            });
            let expected = max_millis / 2..=max_millis + 1;
            assert!(expected.contains(&elapsed_millis.unwrap()), "{elapsed_millis:?} {expected:?}");
        }
        database.set_down(false);
        run_after_back_off(&mut pool);
        assert_eq!(pool.stats().pending_tasks, 0);
    }
}

#[test]
fn a_policy_without_delay_still_lets_a_deterministic_pool_become_idle() {
    let mut pool = make_deterministic_pool();
    let database = Database::default();
    let policy = RetryPolicy::exponential(Duration::ZERO, Duration::ZERO);
    let writer = database.make_writer_with_policy(&pool, policy, 4);
    database.set_down(true);
    add_writes(&writer, 0..20, |write| write);
    (0..3).for_each(|_| run_after_back_off(&mut pool));
    database.set_down(false);
    run_after_back_off(&mut pool);
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..20));
}

#[test]
fn an_outage_delays_no_other_writer_and_no_task_of_other_keys() {
    let (mut pool, database, _writer) = start_outage(500, 500);
    let other_database = Database::default();
    add_writes(&other_database.make_writer(&pool, 100), 500..502, |write| write);
    let mut unrelated_read = database.spawn_read(&pool, with_key(600));
    let mut blocked_read = database.spawn_read(&pool, with_key(499));
    run_until_idle(&mut pool);
    assert_eq!(other_database.get_rows(), [500, 501]);
    assert_eq!((unrelated_read.try_take(), blocked_read.try_take()), (Some(Ok(vec![])), None));
    database.set_down(false);
    run_after_back_off(&mut pool);
    assert!(blocked_read.try_take().unwrap().unwrap().contains(&499));
}

#[test]
fn an_invalid_probe_does_not_prolong_the_outage() {
    let (mut pool, database, _writer) = start_outage(500, 500);
    (0..500).filter(|write| write % 10 != 9).for_each(|it| database.set_fault(it, Fault::Invalid));
    database.set_down(false);
    run_after_back_off(&mut pool);
    assert_eq!((database.get_rows().len(), pool.stats().rejected), (50, 450));
}

#[test]
fn replacement_cancellation_and_deadlines_apply_during_an_outage() {
    let (mut pool, database, writer) = start_outage(500, 500);
    let token = CancelToken::new();
    let option_list = [
        with_key(500).replace_pending(),
        with_key(501).cancel_on(&token),
        with_key(502).deadline(pool.now() + MAX_BACK_OFF),
    ];
    let mut commits = option_list.map(|options| writer.spawn_write(999, options).unwrap());
    run_until_idle(&mut pool);
    writer.add_write(500, with_key(500).replace_pending()).unwrap();
    token.cancel();
    run_after_back_off(&mut pool);
    assert_eq!(
        commits.each_mut().map(|commit| commit.try_take()),
        [TaskError::Superseded, TaskError::Cancelled, TaskError::DeadlineExpired]
            .map(|error| Some(Err(error)))
    );
    database.set_down(false);
    run_after_back_off(&mut pool);
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..=500));
}

#[test]
fn threads_recover_from_an_outage_of_the_resource_factory_without_a_tick() {
    let is_refused = Arc::new(AtomicBool::new(false));
    let shared_flag = is_refused.clone();
    let connect = move || if shared_flag.load(SeqCst) { Err("refused") } else { Ok(()) };
    let pool: Pool = ThreadPool::with_resource(Config::default().max_create(3), connect).unwrap();
    let database = Database::default();
    let shared_database = database.clone();
    let writer = pool.batch_writer(POLICY, 16, move |worker, writes| {
        shared_database.store_batch(worker, writes).inspect_err(|_| worker.rebuild_resource())
    });
    is_refused.store(true, SeqCst);
    database.set_down(true);
    let commits = spawn_writes(&writer, 0..300, |write| write % 20);
    wait_until(|| pool.stats().factory_failures >= 3);
    database.set_down(false);
    is_refused.store(false, SeqCst);
    assert!(commits.into_iter().all(|commit| wait_for_result(commit) == Ok(Ok(()))));
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..300));
    assert_key_order(&database.get_rows(), |write| write % 20);
}

#[test]
fn the_writes_of_an_outage_count_as_delayed_until_they_are_stored() {
    let (mut pool, database, _writer) = start_outage(50, 50);
    assert_eq!(pool.stats().waiting.delay, 50);
    database.set_down(false);
    run_after_back_off(&mut pool);
    assert_eq!((pool.stats().waiting.delay, database.get_rows().len()), (0, 50));
}
