//! Growing, shrinking and reconfiguring.

use std::assert_matches;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use tickpool::{Config, StartError, ThreadPool, task};

use crate::support::*;

/// Occupies `count` more workers.
fn block_workers(pool: &Pool, latch: &Latch, count: usize) {
    let before = latch.arrival_count();
    pool.add_tasks((0..count).map(|_| task(latch.make_waiter()))).unwrap();
    latch.wait_for_arrivals(before + count);
}

#[test]
fn the_pool_grows_by_pre_create_up_to_max_create_with_no_further_call() {
    find_log_lines("");
    let pool = Pool::new(Config::default().thread_name("growing")).unwrap();
    let latch = Latch::default();
    let sizes = [(); 8].map(|()| {
        wait_until(|| {
            pool.threads().iter().all(|thread| thread.state != tickpool::ThreadState::Starting)
        });
        block_workers(&pool, &latch, 1);
        pool.stats().all_threads
    });
    assert_eq!(sizes, [1, 3, 3, 5, 5, 7, 7, 8]);

    pool.add_task(make_empty_task(0)).unwrap();
    let stats = pool.stats();
    assert_eq!((stats.busy_threads, stats.free_threads, stats.buffered_tasks), (8, 0, 1));
    latch.open();
    wait_until(|| {
        pool.stats().finished_tasks == 9 && find_log_lines("\"growing\" grows").len() == 4
    });
    assert_eq!((pool.stats().peak_threads, pool.stats().threads_started), (8, 8));
    assert_eq!(find_log_lines("\"growing\" starts 1 of at most 8 workers on ").len(), 1);
}

#[test]
fn init_create_and_pre_create_change_the_steps() {
    let pool = Pool::new(Config::default().init_create(3).pre_create(4)).unwrap();
    let latch = Latch::default();
    assert_eq!(pool.stats().all_threads, 3);
    block_workers(&pool, &latch, 4);
    assert_eq!(pool.stats().all_threads, 7);
    latch.open();
}

#[test]
fn tasks_that_all_wait_for_each_other_all_start() {
    for (workers, keyed) in [(8, false), (8, true), (40, false)] {
        let mut pool = Pool::new(Config::default().init_create(0).max_create(workers)).unwrap();
        for _ in 0..20 {
            let barrier = Arc::new(Barrier::new(workers));
            for number in 0..workers as u32 {
                let barrier = barrier.clone();
                let key = TaskOptions::new().key(number.into());
                let job = make_task(number, move || {
                    barrier.wait();
                });
                pool.add_task_with(job, if keyed { key } else { TaskOptions::new() }).unwrap();
            }
            assert_eq!(tick_until(&mut pool, workers).len(), workers);
        }
    }
}

#[test]
fn idle_workers_retire_down_to_init_create_and_the_pool_grows_again() {
    find_log_lines("");
    for (init_create, timeout) in [(0, Duration::ZERO), (2, Duration::from_millis(5))] {
        let config =
            Config::default().init_create(init_create).timeout(timeout).thread_name("retiring");
        let pool = Pool::new(config).unwrap();
        for _ in 0..3 {
            let latch = Latch::default();
            block_workers(&pool, &latch, 8);
            latch.open();
            wait_until(|| pool.stats().all_threads == init_create);
        }
        let stats = pool.stats();
        assert_eq!(stats.threads_started - stats.threads_retired, init_create as u64);
        assert!(stats.threads_retired >= 18);
    }
    assert!(!find_log_lines("\"retiring\" retires").is_empty());
}

#[test]
fn idle_workers_retire_at_a_low_task_rate() {
    let mut pool = Pool::new(Config::default().timeout(Duration::from_millis(50))).unwrap();
    let latch = Latch::default();
    block_workers(&pool, &latch, 8);
    latch.open();
    wait_until(|| {
        pool.add_task(make_empty_task(0)).unwrap();
        tick_until(&mut pool, 1);
        pool.stats().all_threads <= 2
    });
}

#[test]
fn workers_stay_until_their_timeout() {
    let mut pool = Pool::new(Config::default().timeout(Duration::MAX)).unwrap();
    let latch = Latch::default();
    block_workers(&pool, &latch, 8);
    latch.open();
    pool.add_task_with(make_empty_task(0), TaskOptions::new().delay(Duration::from_millis(20)))
        .unwrap();
    tick_until(&mut pool, 1);
    assert_eq!(pool.stats().all_threads, 8);

    pool.reconfigure(Config::default().timeout(Duration::from_millis(1))).unwrap();
    wait_until(|| pool.stats().all_threads == 1);
}

#[test]
fn reconfiguring_raises_and_lowers_the_limits() {
    let (mut pool, latch) = make_blocked_pool(Config::default().max_pending(3));
    pool.add_tasks((0..2).map(|n| make_task(n, latch.make_waiter()))).unwrap();
    assert!(pool.add_task(make_empty_task(9)).is_err());

    pool.reconfigure(Config::default().max_create(4)).unwrap();
    block_workers(&pool, &latch, 1);
    latch.wait_for_arrivals(4);

    pool.reconfigure(Config::default().max_create(2)).unwrap();
    latch.open();
    assert_eq!(sort_outcomes(tick_until(&mut pool, 2)), list_completed(0..2));
    wait_until(|| pool.stats().all_threads == 2);

    pool.reconfigure(Config::default().init_create(6)).unwrap();
    wait_until(|| pool.stats().all_threads == 6);
}

#[test]
fn a_new_thread_name_replaces_the_workers() {
    let pool = make_pool(2);
    pool.reconfigure(Config::default().thread_name("renamed")).unwrap();
    wait_until(|| matches!(&pool.threads()[..], [only] if only.name.starts_with("renamed-")));
    let name = pool.spawn(task(|| thread::current().name().unwrap().to_owned())).unwrap().wait();
    assert!(name.unwrap().starts_with("renamed-"));
}

#[test]
fn invalid_settings_are_rejected_and_change_nothing() {
    let error = Pool::new(Config::default().init_create(9)).unwrap_err();
    assert_matches!(&error, StartError::Config(error) if error.key() == Some("init_create"));

    let pool = make_pool(2);
    assert!(pool.reconfigure(Config::default().max_pending(1).max_create(0)).is_err());
    assert_eq!(pool.config(), Config::default().max_create(2));
    pool.add_tasks((0..2).map(make_empty_task)).unwrap();
}

#[test]
fn reconfiguring_does_not_reopen_a_pool() {
    let mut pool = make_pool(2);
    shut_down_pool(&mut pool);
    pool.reconfigure(Config::default()).unwrap();
    assert!(pool.add_task(make_empty_task(0)).unwrap_err().is_shut_down());
}

#[test]
fn stack_size_gives_tasks_a_larger_stack() {
    let pool = ThreadPool::<()>::new(Config::default().stack_size(64 << 20)).unwrap();
    let deep = task(|| std::hint::black_box(&mut [2_u8; 8 << 20])[7]);
    assert_eq!(pool.spawn(deep).unwrap().wait(), Ok(2));
}

#[test]
fn a_refused_thread_is_an_error_at_the_start_and_survived_later() {
    find_log_lines("");
    let make_oversized_config =
        || Config::default().stack_size(usize::MAX / 4).thread_name("refused");
    assert_matches!(Pool::new(make_oversized_config()), Err(StartError::Thread(_)));

    let mut pool = Pool::new(make_oversized_config().init_create(0)).unwrap();
    pool.add_task(make_empty_task(0)).unwrap();
    wait_until(|| find_log_lines("\"refused\" failed to start a worker").len() >= 2);
    assert_eq!(pool.stats().buffered_tasks, 1);
    pool.reconfigure(Config::default()).unwrap();
    assert_eq!(tick_until(&mut pool, 1), list_completed([0]));
}

#[test]
fn a_dropped_pool_that_can_start_no_worker_still_runs_its_tasks() {
    let pool = Pool::new(Config::default().stack_size(usize::MAX / 4).init_create(0)).unwrap();
    let runs = Counter::default();
    (0..5).for_each(|_| {
        pool.add_task_with(task(runs.make_incrementer()), TaskOptions::new().key(1)).unwrap()
    });
    drop(pool);
    assert_eq!(runs.get(), 5);
}

#[test]
fn the_old_workers_stay_if_the_system_refuses_the_new_stack_size() {
    find_log_lines("");
    let pool = Pool::new(Config::default().thread_name("restacked")).unwrap();
    pool.reconfigure(pool.config().stack_size(usize::MAX / 4)).unwrap();
    assert!(wait_for_log_line("\"restacked\" keeps its old workers").starts_with("ERROR"));
    let latch = Latch::default();
    block_workers(&pool, &latch, 8);
    assert_eq!(pool.stats().threads_retired, 0);
    latch.open();
}

#[test]
#[cfg_attr(windows, ignore = "Windows starts no thread while a thread-local destructor runs")]
fn a_worker_that_is_slow_to_exit_delays_nothing() {
    thread_local!(static CONNECTION: std::cell::OnceCell<Box<dyn Send>> = const { std::cell::OnceCell::new() });
    let pool = Pool::new(Config::default().init_create(0).timeout(Duration::ZERO)).unwrap();
    let latch = Latch::default();
    let closing = latch.clone();
    let connection = Box::new(OnDrop(move || closing.wait()));
    pool.add_task(task(move || CONNECTION.with(|cell| cell.set(connection).is_ok()))).unwrap();
    latch.wait_for_arrivals(1);
    let mut later =
        pool.spawn_with(task(|| 1), TaskOptions::new().delay(Duration::from_millis(1))).unwrap();
    assert_eq!(later.wait_timeout(TIMEOUT / 2), Some(Ok(1)));
    latch.open();
}
