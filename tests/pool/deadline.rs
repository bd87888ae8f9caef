//! The order of the outcomes at a shutdown's deadline.

use std::time::Duration;

use tickpool::{CancelToken, ShutdownReport, TaskError, task, task_with_retry};

use crate::saves::POLICY;
use crate::support::*;

#[test]
fn waiting_tasks_fail_in_the_order_added() {
    let mut pool = make_deterministic_pool();
    pool.hold_workers();
    // Later tasks reuse the storage of this one.
    let token = CancelToken::new();
    pool.add_task_with(make_empty_task(0), TaskOptions::new().cancel_on(&token)).unwrap();
    for number in 1..100 {
        pool.add_task_with(make_empty_task(number), with_key(7)).unwrap();
        if number == 50 {
            tick_once(&mut pool);
            token.cancel();
            assert_eq!(tick_once(&mut pool), [(0, Err(TaskError::Cancelled))]);
        }
    }
    let mut outcomes = Outcomes::new();
    pool.shutdown(&mut outcomes, Duration::ZERO);
    assert_eq!(outcomes, Vec::from_iter((1..100).map(|number| (number, Err(TaskError::ShutDown)))));
}

/// Adds task `number` behind the task of key 7 that blocks on `latch`, and shuts `pool` down. The
/// blocked run ends while the failure of task `number` is presented.
fn shut_down_during_run(pool: &mut Pool, latch: Latch, number: u32) -> (Outcomes, ShutdownReport) {
    latch.wait_for_arrivals(1);
    let submitter = pool.submitter();
    let successor = task(|| ()).on_completed(move |outcomes: &mut Outcomes, result| {
        outcomes.push((number, result));
        latch.open();
        wait_until(|| submitter.stats().busy_threads == 0);
    });
    pool.add_task_with(successor, with_key(7)).unwrap();
    let mut outcomes = Outcomes::new();
    let report = pool.shutdown(&mut outcomes, Duration::ZERO);
    (outcomes, report)
}

#[test]
fn a_run_that_ends_after_a_later_task_of_its_key_has_failed_is_reported_and_presented_later() {
    let mut pool = make_pool(1);
    let latch = Latch::default();
    pool.add_task_with(make_task(0, latch.make_waiter()), with_key(7)).unwrap();
    let (outcomes, report) = shut_down_during_run(&mut pool, latch, 1);
    assert_eq!(outcomes, [(1, Err(TaskError::ShutDown))]);
    assert_eq!(Vec::from_iter(report.still_running.iter().map(|task| &task.keys[..])), [[7]]);
    assert_eq!(tick_once(&mut pool), list_completed([0]));
}

#[test]
fn a_running_write_is_not_reported_after_a_later_one_that_was_never_examined() {
    let mut pool = make_pool(1);
    let latch = Latch::default();
    let blocker = latch.clone();
    let first = task_with_retry(POLICY, move |_| {
        blocker.wait();
        Err::<(), _>("busy")
    });
    let record = |outcomes: &mut Outcomes, _| outcomes.push((1, Ok(())));
    pool.add_task_with(first.on_completed(record), with_key(7)).unwrap();
    let (outcomes, report) = shut_down_during_run(&mut pool, latch, 2);
    assert_eq!((outcomes, report.still_running.len()), (vec![(2, Err(TaskError::ShutDown))], 1));
}
