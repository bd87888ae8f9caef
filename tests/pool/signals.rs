//! Blocking until a result or queue capacity is available.

use std::thread;
use std::time::Duration;

use tickpool::{CancelToken, Config, TaskState};

use crate::support::*;

#[test]
fn there_is_one_signal_between_ticks() {
    let mut pool = make_pool(1);
    let wakes = Counter::default();
    let ready = pool.ready();
    pool.on_ready(wakes.make_incrementer());
    assert!(ready.is_empty());
    for round in 1..=3 {
        pool.add_tasks((0..100).map(make_empty_task)).unwrap();
        // The one worker has finished signalling once it has run a later task.
        pool.spawn(tickpool::task(|| ())).unwrap().wait().unwrap();
        assert_eq!((ready.len(), wakes.get()), (1, round));
        assert_eq!(tick_once(&mut pool).len(), 100);
        assert!(ready.is_empty());
    }
}

#[test]
fn no_signal_is_lost() {
    let mut pool = make_pool(4);
    let ready = pool.ready();
    let submitter = pool.submitter();
    let producer = thread::spawn(move || {
        for number in 0..20_000 {
            submitter
                .add_task_with(
                    make_empty_task(number),
                    TaskOptions::new().key((number % 50).into()),
                )
                .unwrap();
            submitter.add_task(make_empty_task(number)).unwrap();
        }
    });
    let mut outcomes = Outcomes::new();
    while outcomes.len() < 40_000 {
        ready.recv_timeout(TIMEOUT).unwrap();
        pool.tick(&mut outcomes);
    }
    producer.join().unwrap();
    assert_eq!(pool.stats().pending_tasks, 0);
}

#[test]
fn earlier_remaining_and_failed_results_are_signalled() {
    let mut pool = make_pool(1);
    let mut outcomes = Outcomes::new();
    pool.add_task(make_empty_task(0)).unwrap();
    pool.add_task(make_scripted(1, [TaskState::ContinueOnMain])).unwrap();
    wait_until(|| pool.stats().finished_tasks == 2);
    let ready = pool.ready();
    for _ in 0..3 {
        ready.recv_timeout(TIMEOUT).unwrap();
        pool.tick_within(&mut outcomes, Duration::ZERO);
    }
    assert_eq!(outcomes, list_completed(0..2));

    let token = CancelToken::new();
    pool.add_task_with(make_empty_task(2), TaskOptions::new().delay(HOUR).cancel_on(&token))
        .unwrap();
    token.cancel();
    while tick_once(&mut pool).is_empty() {
        ready.recv_timeout(TIMEOUT).unwrap();
    }
}

#[test]
fn a_producer_blocks_until_a_tick_frees_capacity() {
    let mut pool = Pool::new(Config::default().max_pending(3).max_create(1)).unwrap();
    let submitter = pool.submitter();
    let producer = thread::spawn(move || {
        (0..500).for_each(|n| {
            submitter
                .add_task_within(make_empty_task(n), TaskOptions::new(), Duration::MAX)
                .unwrap()
        });
    });
    assert_eq!(tick_until(&mut pool, 500), list_completed(0..500));
    producer.join().unwrap();
    assert_eq!((pool.stats().refused, pool.stats().peak_pending_tasks), (0, 3));
}

#[test]
fn waiting_for_capacity_ends_at_the_timeout_a_higher_limit_or_shutdown() {
    let mut pool = Pool::new(Config::default().max_pending(1)).unwrap();
    let submitter = pool.submitter();
    let add = |timeout| submitter.add_task_within(make_empty_task(1), TaskOptions::new(), timeout);
    pool.add_task(make_empty_task(0)).unwrap();
    assert!(add(Duration::ZERO).unwrap_err().is_full());
    assert!(add(Duration::from_millis(5)).unwrap_err().is_full());
    thread::scope(|scope| {
        let waiting = scope.spawn(|| add(TIMEOUT).is_ok());
        pool.reconfigure(Config::default().max_pending(2)).unwrap();
        assert!(waiting.join().unwrap());

        let waiting = scope.spawn(|| add(Duration::MAX).unwrap_err().is_shut_down());
        assert_eq!(shut_down_pool(&mut pool).len(), 2);
        assert!(waiting.join().unwrap());
    });
}
