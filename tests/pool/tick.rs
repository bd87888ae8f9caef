//! What a tick presents, and when it stops.

use std::time::Duration;

use tickpool::{Config, TaskState, task};

use crate::support::*;

#[test]
fn a_tick_defers_tasks_that_finish_after_it_starts() {
    let mut pool = make_pool(2);
    let latch = Latch::default();
    let opener = latch.clone();
    let submitter = pool.submitter();
    pool.add_task(task(|| ()).on_completed(move |_, _| {
        opener.open();
        submitter.add_task_with(make_empty_task(2), TaskOptions::new().key(1)).unwrap();
        wait_until(|| submitter.stats().finished_tasks == 3);
    }))
    .unwrap();
    pool.add_task(make_task(1, latch.make_waiter())).unwrap();
    latch.wait_for_arrivals(1);
    wait_until(|| pool.stats().finished_tasks == 1);

    let report = pool.tick(&mut Outcomes::new());
    assert_eq!((report.presented, report.remaining), (1, 2));
    assert_eq!(sort_outcomes(tick_once(&mut pool)), list_completed(1..3));
}

#[test]
fn a_blocked_task_delays_neither_start_nor_presentation() {
    let mut pool = make_pool(2);
    let latch = Latch::default();
    pool.add_task(make_task(0, latch.make_waiter())).unwrap();
    pool.add_tasks((1..1000).map(make_empty_task)).unwrap();
    assert_eq!(sort_outcomes(tick_until(&mut pool, 999)), list_completed(1..1000));
    latch.open();
    assert_eq!(tick_until(&mut pool, 1), list_completed([0]));
}

#[test]
fn a_backlog_is_presented_in_order_at_least_one_task_per_tick() {
    let mut pool = make_pool(1);
    for number in 0..500 {
        let options = if number % 3 == 0 {
            TaskOptions::new().key(number.into())
        } else {
            TaskOptions::new()
        };
        pool.add_task_with(make_empty_task(number), options).unwrap();
    }
    wait_until(|| pool.stats().finished_tasks == 500);
    let mut outcomes = Outcomes::new();
    for remaining in (0..500).rev() {
        let report = pool.tick_within(&mut outcomes, Duration::ZERO);
        assert_eq!((report.presented, report.remaining), (1, remaining));
    }
    assert_eq!(outcomes, list_completed(0..500));
}

#[test]
fn a_tick_ends_after_the_callback_that_exhausts_its_budget() {
    const BUDGET: Duration = Duration::from_millis(20);
    find_log_lines("");
    let mut pool = make_pool(1);
    for number in 0..1000 {
        let cost = if number % 100 == 99 { BUDGET + BUDGET / 10 } else { Duration::ZERO };
        let job = task(|| ()).named("costly callback");
        pool.add_task(job.on_completed(move |outcomes: &mut Outcomes, result| {
            spin_for(cost);
            outcomes.push((number, result));
        }))
        .unwrap();
    }
    wait_until(|| pool.stats().finished_tasks == 1000);
    let mut all = Outcomes::new();
    while all.len() < 1000 {
        let mut outcomes = Outcomes::new();
        pool.tick_within(&mut outcomes, BUDGET);
        assert!(outcomes[..outcomes.len() - 1].iter().all(|outcome| outcome.0 % 100 != 99));
        all.extend(outcomes);
    }
    assert_eq!(all, list_completed(0..1000));
    assert_eq!(find_log_lines("\"costly callback\" took").len(), 1);
}

#[test]
fn a_large_budget_presents_every_task() {
    for budget in [HOUR, Duration::MAX] {
        let mut pool = make_pool(1);
        pool.add_tasks((0..100).map(make_empty_task)).unwrap();
        wait_until(|| pool.stats().finished_tasks == 100);
        assert_eq!(pool.tick_within(&mut Outcomes::new(), budget).presented, 100);
    }
}

#[test]
fn a_task_that_keeps_continuing_does_not_starve_others_of_a_small_budget() {
    let mut pool = make_deterministic_pool();
    pool.add_task(make_scripted(0, [TaskState::ContinueOnMain; 100])).unwrap();
    pool.add_task(make_empty_task(1)).unwrap();
    let mut outcomes = Outcomes::new();
    pool.tick_within(&mut outcomes, Duration::ZERO);
    pool.tick_within(&mut outcomes, Duration::ZERO);
    assert_eq!(outcomes, list_completed([1]));
}

#[test]
fn a_callback_panic_propagates_to_the_caller_and_affects_only_its_task() {
    for options in [TaskOptions::new(), TaskOptions::new().key(1)] {
        let mut pool = make_deterministic_pool();
        pool.add_task(make_empty_task(0)).unwrap();
        pool.add_task_with(
            task(|| ()).on_completed(|_, _| panic_quietly("in present")),
            options.clone(),
        )
        .unwrap();
        pool.add_task_with(make_empty_task(2), options).unwrap();

        let mut outcomes = Outcomes::new();
        assert_eq!(catch_panic_message(|| pool.tick(&mut outcomes)), "in present");
        assert_eq!((&outcomes, pool.stats().pending_tasks), (&list_completed([0]), 1));
        assert_eq!(tick_once(&mut pool), list_completed([2]));
    }
}

#[test]
fn a_thousand_blocked_tasks_do_not_delay_the_results_between_them() {
    let mut pool =
        Pool::new(Config::default().max_create(1001).pre_create(50).stack_size(1 << 17)).unwrap();
    let latch = Latch::default();
    for round in 0..1000 {
        pool.add_task(task(latch.make_waiter())).unwrap();
        pool.add_tasks((5 * round..5 * round + 5).map(make_empty_task)).unwrap();
    }
    wait_until(|| latch.arrival_count() == 1000 && pool.stats().finished_tasks == 5000);
    let report = pool.tick(&mut Outcomes::new());
    assert_eq!((report.presented, report.remaining, pool.stats().pending_tasks), (5000, 0, 1000));
    latch.open();
}
