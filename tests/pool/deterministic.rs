//! The pool without threads.

use std::thread;
use std::time::Duration;

use tickpool::{Config, ManualClock, Submitter, TaskError, TaskState, task};

use crate::support::*;

#[test]
fn tasks_run_inside_the_tick_on_its_thread() {
    let mut pool = make_deterministic_pool();
    let mut ran_on = pool.spawn(task(|| thread::current().id())).unwrap();
    assert_eq!((ran_on.try_take(), pool.stats().all_threads, pool.threads()), (None, 0, vec![]));
    tick_once(&mut pool);
    assert_eq!(ran_on.try_take(), Some(Ok(thread::current().id())));
}

#[test]
fn the_clock_changes_only_on_advance() {
    let mut pool = make_deterministic_pool();
    let start = pool.now();
    tick_once(&mut pool);
    assert_eq!(pool.submitter().now(), start);
    pool.advance(HOUR);
    assert_eq!(pool.now(), start + HOUR);

    pool.add_task_with(make_empty_task(0), TaskOptions::new().delay(HOUR)).unwrap();
    pool.advance(Duration::MAX);
    assert_eq!(tick_once(&mut pool), list_completed([0]));
}

#[test]
#[should_panic = "only a deterministic pool's clock"]
fn a_real_clock_cannot_be_advanced() {
    make_pool(1).advance(HOUR);
}

#[test]
fn a_task_that_always_adds_another_lets_the_tick_return() {
    fn add_repeating_task(submitter: Submitter<Outcomes>, number: u32) {
        let inner = submitter.clone();
        let _ =
            submitter.add_task(make_task(number, move || add_repeating_task(inner, number + 1)));
    }
    let mut pool = make_deterministic_pool();
    add_repeating_task(pool.submitter(), 0);
    assert_eq!(
        [tick_once(&mut pool), tick_once(&mut pool)],
        [list_completed([0]), list_completed([1])]
    );
    assert_eq!(pool.shutdown(&mut Outcomes::new(), Duration::from_secs(1)).shut_down, 1);
}

#[test]
fn unrelated_timers_do_not_change_the_tick_in_which_a_follow_up_runs() {
    for timer_count in [0, 5] {
        let mut pool = make_deterministic_pool();
        for _ in 0..timer_count {
            pool.add_task_with(task(|| ()), TaskOptions::new().delay(HOUR)).unwrap();
        }
        let submitter = pool.submitter();
        pool.add_task(make_task(0, move || submitter.add_task(make_empty_task(1)).unwrap()))
            .unwrap();
        assert_eq!(
            [tick_once(&mut pool), tick_once(&mut pool)],
            [list_completed([0]), list_completed([1])],
            "{timer_count} timers"
        );
    }
}

#[test]
fn a_long_key_queue_ends_in_a_shutdown_as_it_does_with_threads() {
    for mut pool in [make_deterministic_pool(), make_pool(2)] {
        let timeout = if pool.threads().is_empty() { Duration::from_secs(1) } else { TIMEOUT };
        (0..2000).for_each(|n| {
            pool.add_task_with(make_scripted(n, [TaskState::ContinueOnWorker]), with_key(1))
                .unwrap()
        });
        pool.add_task(make_scripted(
            2000,
            [TaskState::RetryAfter(millis(900)), TaskState::RetryAfter(HOUR)],
        ))
        .unwrap();
        let mut outcomes = Outcomes::new();
        assert_eq!(pool.shutdown(&mut outcomes, timeout).shut_down, 1);
        assert_eq!(sort_outcomes(outcomes)[..2000], list_completed(0..2000));
    }
}

#[test]
fn tasks_run_and_are_presented_in_separate_steps() {
    let mut pool = make_deterministic_pool();
    let mut outcomes = Outcomes::new();
    pool.add_tasks((0..3).map(make_empty_task)).unwrap();
    assert_eq!((pool.present_results(&mut outcomes).presented, pool.run_next_task()), (0, true));
    assert_eq!((pool.present_results(&mut outcomes).presented, pool.run_tasks()), (1, 2));
    assert_eq!(
        (pool.run_next_task(), pool.stats().finished_tasks, outcomes),
        (false, 2, list_completed([0]))
    );
}

#[test]
fn held_workers_run_nothing_while_deadlines_still_pass() {
    let mut pool = make_deterministic_pool();
    pool.hold_workers();
    pool.add_task(make_empty_task(0)).unwrap();
    pool.add_task_with(make_empty_task(1), TaskOptions::new().deadline(pool.now() + HOUR)).unwrap();
    pool.advance(HOUR);
    assert_eq!(
        (tick_once(&mut pool), pool.stats().oldest_waiting),
        (vec![(1, Err(TaskError::DeadlineExpired))], HOUR)
    );
    pool.release_workers();
    assert_eq!(tick_once(&mut pool), list_completed([0]));
    pool.hold_workers();
    pool.add_task(make_empty_task(2)).unwrap();
    assert_eq!(shut_down_pool(&mut pool), [(2, Err(TaskError::ShutDown))]);
}

#[test]
fn seeds_reach_every_order_that_keys_allow_and_each_seed_repeats() {
    let get_order = |seed| {
        let mut pool = make_deterministic_pool();
        pool.shuffle_order(seed);
        for (number, key) in [(0, 1), (1, 1), (2, 2), (3, 3)] {
            pool.add_task_with(make_empty_task(number), with_key(key)).unwrap();
        }
        Vec::from_iter(tick_once(&mut pool).into_iter().map(|outcome| outcome.0))
    };
    let orders: std::collections::HashSet<_> = (0..300).map(get_order).collect();
    assert!(orders.iter().all(|order| order.iter().filter(|&&number| number < 2).eq(&[0, 1])));
    assert_eq!((orders.len(), get_order(5)), (12, get_order(5)));
}

#[test]
fn pools_share_a_manual_clock() {
    let clock = ManualClock::new();
    let [first, mut second] =
        [(); 2].map(|()| Pool::deterministic_with_clock(Config::default(), &clock).unwrap());
    second.add_task_with(make_empty_task(0), TaskOptions::new().delay(2 * HOUR)).unwrap();
    first.advance(HOUR);
    assert_eq!(tick_once(&mut second), []);
    clock.advance(HOUR);
    assert_eq!((tick_once(&mut second), first.now()), (list_completed([0]), clock.now()));
}
