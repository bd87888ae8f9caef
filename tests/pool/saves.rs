//! Retries, and what a shutdown does with them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickpool::TaskError::{Cancelled, ShutDown, Superseded};
use tickpool::{
    CancelToken, Config, RetryPolicy, ShutdownTimeout, Task, TaskState, ThreadPool, Worker,
    WriteError, shutdown_all, task, task_with_retry, write_with_retry,
};

use crate::support::*;

pub const POLICY: RetryPolicy = RetryPolicy::exponential(millis(10), millis(80));

#[test]
fn a_retry_needs_no_tick_holds_no_worker_and_is_not_overtaken() {
    let pool = make_pool(1);
    let attempt_count = Counter::default();
    let is_available = Counter::default();
    let attempts = attempt_count.clone();
    let available = is_available.clone();
    let write = task_with_retry(POLICY, move |_| {
        attempts.increment();
        (available.get() > 0).ok_or("down")
    });
    let first = pool.spawn_with(write.named("save"), with_key(7).replace_pending()).unwrap();
    wait_until(|| attempt_count.get() >= 2);
    let second = pool.spawn_with(task(|| ()).named("save"), with_key(7)).unwrap();
    assert_eq!(pool.spawn(task(|| 7)).unwrap().wait(), Ok(7));
    assert!(!first.is_finished() && !second.is_finished());
    is_available.increment();
    assert_eq!((second.wait(), first.is_finished(), first.wait()), (Ok(()), true, Ok(Ok(()))));
}

#[test]
fn the_back_off_doubles_up_to_its_limit_with_jitter_and_the_last_error_arrives() {
    let mut pool = make_deterministic_pool();
    let times = Arc::new(Mutex::new(Vec::new()));
    let submitter = pool.submitter();
    let attempt_times = times.clone();
    let write = task_with_retry(POLICY.max_attempts(8), move |_| {
        attempt_times.lock().unwrap().push(submitter.now());
        Err::<(), _>(attempt_times.lock().unwrap().len())
    });
    let handle = pool.spawn(write).unwrap();
    shut_down_pool(&mut pool);
    assert_eq!(handle.wait(), Ok(Err(8)));
    let delays: Vec<_> = times.lock().unwrap().array_windows().map(|&[a, b]| b - a).collect();
    for (delay, limit) in delays.iter().zip([10, 20, 40, 80, 80, 80, 80].map(millis)) {
        assert!((limit / 2..=limit).contains(delay), "{delays:?}");
    }
    assert!(delays[4] != delays[5] && pool.stats_by_name()[0].retry_count == 7);
}

#[test]
fn retries_end_with_a_permanent_error_a_cancellation_or_a_deadline() {
    #[derive(Clone, Copy, PartialEq)]
    enum ErrorKind {
        Permanent,
        Transient,
    }

    find_log_lines("");
    let mut pool = make_deterministic_pool();
    let token = CancelToken::new();
    let make_write = |kind: ErrorKind| {
        task_with_retry(POLICY, move |worker: &mut Worker| {
            if kind == ErrorKind::Permanent {
                worker.stop_retrying();
            }
            Err::<(), _>("refused")
        })
    };
    let handles = [
        pool.spawn(make_write(ErrorKind::Permanent)),
        pool.spawn_with(make_write(ErrorKind::Transient), TaskOptions::new().cancel_on(&token)),
        pool.spawn_with(
            make_write(ErrorKind::Transient),
            TaskOptions::new().deadline(pool.now() + millis(1)),
        ),
        pool.spawn_with(
            make_write(ErrorKind::Transient),
            TaskOptions::new().cancel_on(&token).delay(HOUR),
        ),
    ];
    pool.add_task(make_write(ErrorKind::Permanent).named("retry without callback")).unwrap();
    tick_once(&mut pool);
    token.cancel();
    pool.advance(millis(1));
    tick_once(&mut pool);
    let results = handles.map(|handle| handle.unwrap().wait());
    assert_eq!(
        results,
        [Ok(Err("refused")), Ok(Err("refused")), Ok(Err("refused")), Err(Cancelled)]
    );
    assert_eq!(find_log_lines("retry without callback").len(), 1);
}

#[test]
fn a_write_returns_its_data_with_every_kind_of_failure() {
    let mut pool = ThreadPool::<Vec<_>>::deterministic(Config::default()).unwrap();
    for (row, key) in [
        ("superseded", 1),
        ("rejected", 1),
        ("panics", 2),
        ("retried", 3),
        ("behind", 3),
        ("written", 4),
    ] {
        let write = write_with_retry(POLICY, row, |worker, &row| match row {
            "rejected" => {
                worker.stop_retrying();
                Err("constraint")
            }
            "panics" => panic_quietly("in the driver"),
            "retried" => Err("down"),
            _ => Ok(()),
        });
        let write = write.on_completed(|failures: &mut Vec<_>, result| {
            failures.extend(result.err().map(|failure| (failure.data, failure.error)))
        });
        let options = if key == 1 { with_key(key).replace_pending() } else { with_key(key) };
        pool.add_task_with(write, options).unwrap();
        if row == "retried" {
            pool.run_tasks();
        }
    }
    let mut failures = Vec::new();
    pool.shutdown(&mut failures, HOUR);
    let aborted = |cause, last_error| WriteError::Aborted { cause, last_error };
    let expected = [
        ("superseded", aborted(Superseded, None)),
        ("rejected", WriteError::Rejected("constraint")),
        ("panics", aborted(make_panic_error("in the driver"), None)),
        ("retried", aborted(ShutDown, Some("down"))),
        ("behind", aborted(ShutDown, None)),
    ];
    assert_eq!(failures, expected);
}

#[test]
fn a_shutdown_that_fails_a_started_task_fails_those_behind_it_in_order() {
    for mut pool in [make_pool(4), make_deterministic_pool()] {
        pool.add_task_with(make_scripted(0, [TaskState::RetryAfter(2 * HOUR)]), with_key(1))
            .unwrap();
        pool.add_task_with(make_empty_task(1), with_key(1)).unwrap();
        pool.add_task_with(make_empty_task(2), with_key(1).key(2)).unwrap();
        pool.add_task_with(make_empty_task(3), with_key(2)).unwrap();
        let mut outcomes = Outcomes::new();
        assert_eq!(pool.shutdown(&mut outcomes, HOUR).shut_down, 4);
        assert_eq!(outcomes, [0, 1, 2, 3].map(|number| (number, Err(ShutDown))));
    }
}

#[test]
fn a_back_off_that_would_outlast_the_shutdown_or_a_drop_is_shortened() {
    fn make_flaky_write(attempt_count: Counter) -> impl Task<Outcomes> {
        let policy = RetryPolicy::exponential(HOUR, HOUR);
        task_with_retry(policy, move |_| (attempt_count.increment() >= 3).ok_or("down"))
    }
    for is_dropped in [false, true] {
        let mut pool = make_deterministic_pool();
        let attempt_count = Counter::default();
        pool.add_task(make_flaky_write(attempt_count.clone())).unwrap();
        tick_once(&mut pool);
        if !is_dropped {
            assert!(pool.shutdown(&mut Outcomes::new(), Duration::from_secs(5)).is_clean());
        }
        drop(pool);
        assert_eq!(attempt_count.get(), 4);
    }
}

#[test]
fn a_dropped_deterministic_pool_ends_retries_that_have_no_delay() {
    let pool = make_deterministic_pool();
    let attempts = Counter::default();
    let policy = RetryPolicy::exponential(millis(0), millis(0));
    let counter = attempts.clone();
    pool.add_task(task_with_retry(policy, move |_| Err::<(), _>(counter.increment()))).unwrap();
    drop(pool);
    assert!(attempts.get() > 1);
}

#[test]
fn a_grace_period_returns_the_write_that_is_running_at_the_deadline_in_key_order() {
    let mut pool = ThreadPool::<Vec<u32>>::new(Config::default()).unwrap();
    let attempts = Counter::default();
    for number in 0..3 {
        let attempts = attempts.clone();
        let write = write_with_retry(POLICY, number, move |worker, _| {
            attempts.increment();
            wait_until(|| worker.is_cancelled());
            std::thread::sleep(millis(20));
            Err::<(), _>("timed out")
        });
        let write = write.on_completed(|unwritten: &mut Vec<_>, result| {
            unwritten.push(result.unwrap_err().data)
        });
        pool.add_task_with(write, with_key(7)).unwrap();
    }
    wait_until(|| attempts.get() == 1);
    let timeout = ShutdownTimeout::with_grace_period(Duration::ZERO, TIMEOUT);
    let mut unwritten = Vec::new();
    let report = shutdown_all(&mut unwritten, timeout, &mut [&mut pool]);
    assert_eq!((unwritten, report.still_running, attempts.get()), (vec![0, 1, 2], vec![], 1));
}

#[test]
fn a_grace_period_defers_no_handle_or_permit_that_a_running_task_waits_for() {
    let mut pool = make_pool(1);
    let other_pool = make_pool(1);
    let latch = Latch::default();
    let in_group = TaskOptions::new().group(&tickpool::TaskGroup::with_max_running(1));
    other_pool.add_task_with(task(latch.make_waiter()), in_group.clone()).unwrap();
    latch.wait_for_arrivals(1);
    pool.add_task_with(make_empty_task(1), in_group.clone()).unwrap();
    let mut child = pool.spawn_with(task(|| ()), in_group.clone()).unwrap();
    wait_until(|| pool.stats().waiting.group == 2);
    let mut outside = other_pool.spawn_with(task(|| ()), in_group).unwrap();
    let parent = make_task(0, move || {
        wait_until(|| child.is_finished());
        assert_eq!(child.try_take(), Some(Err(ShutDown)));
        latch.open();
        assert_eq!(outside.wait_timeout(TIMEOUT), Some(Ok(())));
    });
    pool.add_task(parent).unwrap();
    wait_until(|| pool.stats().busy_threads == 1);
    let timeout = ShutdownTimeout::with_grace_period(millis(0), Duration::MAX);
    let mut outcomes = Vec::new();
    shutdown_all(&mut outcomes, timeout, &mut [&mut pool]);
    assert_eq!(outcomes, [(0, Ok(())), (1, Err(ShutDown))]);
}
