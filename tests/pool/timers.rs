//! Delays and retries.

use std::time::{Duration, Instant};

use tickpool::{Config, TaskError, TaskState, task};

use crate::support::*;

#[test]
fn a_delayed_task_starts_no_sooner_and_with_no_further_call() {
    let pool = Pool::new(Config::default().init_create(0)).unwrap();
    let _later = pool.spawn_with(task(|| ()), TaskOptions::new().delay(HOUR)).unwrap();
    for delay in [1, 20, 3].map(Duration::from_millis) {
        let added = Instant::now();
        let started = pool
            .spawn_with(task(Instant::now), TaskOptions::new().delay(delay))
            .unwrap()
            .wait_timeout(TIMEOUT);
        assert!(started.unwrap().unwrap() - added >= delay);
    }
}

#[test]
fn a_delay_behind_a_key_expires_on_an_otherwise_idle_pool() {
    let mut pool = make_pool(1);
    pool.add_task_with(make_empty_task(0), TaskOptions::new().key(1)).unwrap();
    pool.add_task_with(
        make_empty_task(1),
        TaskOptions::new().key(1).delay(Duration::from_millis(400)),
    )
    .unwrap();
    assert_eq!(tick_until(&mut pool, 2), list_completed(0..2));
}

#[test]
fn delayed_tasks_hold_no_worker() {
    let mut pool = make_pool(1);
    pool.add_task_with(make_empty_task(0), TaskOptions::new().delay(HOUR)).unwrap();
    assert_eq!((pool.stats().held_tasks, pool.stats().buffered_tasks), (1, 0));
    pool.add_task(make_scripted(1, [TaskState::RetryAfter(Duration::MAX)])).unwrap();
    pool.add_task(make_scripted(2, [TaskState::RetryAfter(Duration::ZERO)])).unwrap();
    assert_eq!(tick_until(&mut pool, 1), list_completed([2]));
    assert_eq!(pool.stats().held_tasks, 2);
}

#[test]
fn tasks_run_in_order_of_due_time() {
    let mut pool = make_deterministic_pool();
    for (number, hours) in [(2, 3), (0, 1), (1, 1), (3, 4)] {
        pool.add_task_with(make_empty_task(number), TaskOptions::new().delay(HOUR * hours))
            .unwrap();
    }
    pool.advance(3 * HOUR);
    assert_eq!(tick_once(&mut pool), list_completed(0..3));
}

#[test]
fn shutdown_runs_what_is_due_in_time_and_fails_the_rest_at_once() {
    for mut pool in [make_pool(2), make_deterministic_pool()] {
        let short_delay = Duration::from_millis(20);
        pool.add_task_with(make_empty_task(0), TaskOptions::new().delay(short_delay)).unwrap();
        pool.add_task(make_scripted(1, [TaskState::RetryAfter(short_delay)])).unwrap();
        pool.add_task_with(make_empty_task(3), TaskOptions::new().delay(2 * HOUR).key(1)).unwrap();
        pool.add_task_with(make_empty_task(4), TaskOptions::new().delay(Duration::MAX).key(1))
            .unwrap();
        pool.add_task_with(make_empty_task(2), TaskOptions::new().key(1)).unwrap();
        pool.add_task(make_scripted(5, [TaskState::RetryAfter(2 * HOUR)])).unwrap();
        let mut outcomes = Outcomes::new();
        assert_eq!(pool.shutdown(&mut outcomes, HOUR).shut_down, 3);
        let failed = [3, 4, 5].map(|number| (number, Err(TaskError::ShutDown)));
        assert_eq!(sort_outcomes(outcomes), [list_completed(0..3), failed.into()].concat());
    }
}

#[test]
fn an_infinite_delay_does_not_hang_a_shutdown_without_a_timeout() {
    let mut pool = make_pool(1);
    pool.add_task_with(make_empty_task(0), TaskOptions::new().delay(Duration::MAX)).unwrap();
    assert_eq!(pool.shutdown(&mut Outcomes::new(), Duration::MAX).shut_down, 1);
}

#[test]
fn a_task_stops_counting_as_held_however_its_wait_ends() {
    let mut pool = make_deterministic_pool();
    let token = tickpool::CancelToken::new();
    let with_delay_hours = |hours| TaskOptions::new().delay(HOUR * hours);
    let waits = [
        with_delay_hours(1).key(1),
        TaskOptions::new().key(1).cancel_on(&token),
        with_delay_hours(2).key(1),
        with_delay_hours(9).cancel_on(&token),
        with_delay_hours(9).deadline(pool.now() + HOUR * 3),
    ];
    for (number, options) in (0..).zip(waits) {
        pool.add_task_with(make_empty_task(number), options).unwrap();
    }
    let count_held_after = |pool: &mut Pool, time| {
        pool.advance(time);
        pool.tick(&mut Outcomes::new());
        pool.tick(&mut Outcomes::new());
        pool.stats().held_tasks
    };
    assert_eq!(count_held_after(&mut pool, Duration::ZERO), 5);
    token.cancel();
    assert_eq!(count_held_after(&mut pool, Duration::ZERO), 3);
    assert_eq!([HOUR; 3].map(|hour| count_held_after(&mut pool, hour)), [2, 1, 0]);
}
