//! Tokens and deadlines.

use std::thread;
use std::time::{Duration, Instant};

use tickpool::TaskError::{Cancelled, DeadlineExpired};
use tickpool::{CancelToken, Config, TaskState, Worker, task, task_with_worker};

use crate::support::*;

#[test]
fn waiting_tasks_are_cancelled_promptly_even_while_all_workers_are_blocked() {
    let token = CancelToken::new();
    let other = CancelToken::new();
    let runs = Counter::default();
    let mut pools = [(); 2].map(|()| make_blocked_pool(Config::default()));
    for (pool, _) in &pools {
        pool.add_task_with(make_empty_task(9), TaskOptions::new().key(1).cancel_on(&other))
            .unwrap();
        for (number, options) in (0..).zip([
            TaskOptions::new(),
            TaskOptions::new().key(1),
            TaskOptions::new().delay(HOUR),
        ]) {
            pool.add_task_with(
                make_task(number, runs.make_incrementer()),
                options.cancel_on(&token),
            )
            .unwrap();
        }
    }
    token.cancel();
    for (pool, latch) in &mut pools {
        pool.add_task_with(
            make_task(3, runs.make_incrementer()),
            TaskOptions::new().delay(HOUR).cancel_on(&token),
        )
        .unwrap();
        assert_eq!(sort_outcomes(tick_until(pool, 4)), [0, 1, 2, 3].map(|n| (n, Err(Cancelled))));
        latch.open();
        assert_eq!(shut_down_pool(pool), list_completed([9]));
        assert_eq!((pool.stats().cancelled, pool.stats().held_tasks), (4, 0));
    }
    assert_eq!(runs.get(), 0);
}

#[test]
fn a_cancelled_autosave_does_not_delay_the_logout_save() {
    let mut pool = make_pool(2);
    let session = CancelToken::new();
    pool.add_task_with(
        make_empty_task(0),
        TaskOptions::new().key(7).delay(HOUR).cancel_on(&session),
    )
    .unwrap();
    pool.add_task_with(make_empty_task(1), TaskOptions::new().key(7)).unwrap();
    wait_until(|| pool.stats().held_tasks == 2);
    session.cancel();
    wait_until(|| pool.stats().finished_tasks == 2);
    assert_eq!(tick_once(&mut pool), [(0, Err(Cancelled)), (1, Ok(()))]);
}

#[test]
fn a_running_task_can_poll_for_cancellation_and_its_result_is_delivered() {
    let pool = make_pool(1);
    let token = CancelToken::new();
    let latch = Latch::default();
    let wait = latch.make_waiter();
    let polling_task = task_with_worker(|worker: &mut Worker| {
        let was_cancelled = worker.is_cancelled();
        wait();
        (was_cancelled, worker.is_cancelled())
    });
    let handle = pool.spawn_with(polling_task, TaskOptions::new().cancel_on(&token)).unwrap();
    latch.wait_for_arrivals(1);
    token.cancel();
    latch.open();
    assert_eq!(handle.wait(), Ok((false, true)));
    let next = task_with_worker(|worker: &mut Worker| worker.is_cancelled());
    assert_eq!(pool.spawn(next).unwrap().wait(), Ok(false));
}

#[test]
fn a_cancel_that_races_the_start_gives_one_outcome() {
    let mut pool = make_pool(4);
    for _ in 0..500 {
        let token = CancelToken::new();
        let runs = Counter::default();
        thread::scope(|scope| {
            scope.spawn(|| token.cancel());
            (0..8).for_each(|n| {
                pool.add_task_with(
                    make_task(n, runs.make_incrementer()),
                    TaskOptions::new().cancel_on(&token),
                )
                .unwrap()
            });
        });
        let outcomes = tick_until(&mut pool, 8);
        assert_eq!(
            outcomes.iter().filter(|outcome| outcome.1 == Err(Cancelled)).count(),
            8 - runs.get()
        );
        assert_eq!((outcomes.len(), pool.stats().pending_tasks), (8, 0));
    }
}

#[test]
fn a_deadline_fails_a_waiting_task_on_time_wherever_it_waits() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    let deadline = Instant::now() + Duration::from_millis(10);
    pool.add_task_with(make_empty_task(9), TaskOptions::new().key(1).deadline(deadline + HOUR))
        .unwrap();
    for (number, options) in
        (0..).zip([TaskOptions::new(), TaskOptions::new().key(1), TaskOptions::new().delay(HOUR)])
    {
        pool.add_task_with(make_empty_task(number), options.deadline(deadline)).unwrap();
    }
    assert_eq!(
        sort_outcomes(tick_until(&mut pool, 3)),
        [0, 1, 2].map(|n| (n, Err(DeadlineExpired)))
    );
    assert!(Instant::now() >= deadline);
    latch.open();
    assert_eq!(shut_down_pool(&mut pool), list_completed([9]));
    assert_eq!(pool.stats().deadline_expired, 3);
}

#[test]
fn a_deadline_from_before_the_pool_has_passed() {
    let past_deadline = Instant::now();
    let handle =
        make_pool(1).spawn_with(task(|| ()), TaskOptions::new().deadline(past_deadline)).unwrap();
    assert_eq!(handle.wait(), Err(DeadlineExpired));
}

#[test]
fn a_retry_keeps_its_token_and_its_deadline() {
    let mut pool = make_deterministic_pool();
    let token = CancelToken::new();
    let retry = [TaskState::RetryAfter(2 * HOUR)];
    pool.add_task_with(make_scripted(0, retry), TaskOptions::new().key(1).cancel_on(&token))
        .unwrap();
    pool.add_task_with(make_empty_task(1), TaskOptions::new().key(1)).unwrap();
    pool.add_task_with(make_scripted(2, retry), TaskOptions::new().deadline(pool.now() + HOUR))
        .unwrap();
    assert_eq!([tick_once(&mut pool), tick_once(&mut pool)], [[], []]);
    token.cancel();
    assert_eq!(tick_once(&mut pool), [(0, Err(Cancelled)), (1, Ok(()))]);
    pool.advance(HOUR);
    assert_eq!(tick_once(&mut pool), [(2, Err(DeadlineExpired))]);
}

#[test]
fn tasks_of_one_key_that_are_cancelled_together_fail_in_order() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    let token = CancelToken::new();
    (0..3).for_each(|n| {
        pool.add_task_with(make_empty_task(n), TaskOptions::new().key(1).cancel_on(&token)).unwrap()
    });
    wait_until(|| pool.stats().held_tasks == 2);
    token.cancel();
    assert_eq!(tick_until(&mut pool, 3), [0, 1, 2].map(|n| (n, Err(Cancelled))));
    latch.open();
}

#[test]
fn a_cancelled_task_leaves_no_worker_searching() {
    let config = Config::default().init_create(0).timeout(Duration::from_millis(1));
    let (mut pool, latch) = make_blocked_pool(config);
    let token = CancelToken::new();
    pool.add_task_with(make_empty_task(0), TaskOptions::new().key(1).cancel_on(&token)).unwrap();
    pool.add_task_with(make_empty_task(1), TaskOptions::new().key(1)).unwrap();
    wait_until(|| pool.stats().held_tasks == 1);
    token.cancel();
    assert_eq!(tick_until(&mut pool, 1), [(0, Err(Cancelled))]);
    latch.open();
    assert_eq!(tick_until(&mut pool, 1), list_completed([1]));
    wait_until(|| pool.stats().all_threads == 0);
}

#[test]
fn a_slow_destructor_or_logger_delays_no_timer() {
    find_log_lines("");
    let pool = Pool::new(Config::default().init_create(0).thread_name("timers")).unwrap();
    let token = CancelToken::new();
    let latch = Latch::default();
    pool.reconfigure(pool.config().thread_name(LOGGER_BLOCK_TEXT)).unwrap();
    let spawn_delayed = |_| {
        let latch = latch.clone();
        let capture = OnDrop(move || latch.wait());
        pool.spawn_with(
            task(move || drop(capture)),
            TaskOptions::new().delay(HOUR).cancel_on(&token),
        )
        .unwrap()
    };
    let handles = Vec::from_fn(100, spawn_delayed);
    // The pool logs that it grows.
    pool.add_task(task(|| ())).unwrap();
    LOGGER_LATCH.wait_for_arrivals(1);
    token.cancel();
    assert!(handles.into_iter().all(|handle| handle.wait() == Err(Cancelled)));
    let run_timer = || {
        pool.spawn_with(task(|| 7), TaskOptions::new().delay(millis(10)))
            .unwrap()
            .wait_timeout(TIMEOUT / 2)
    };
    assert_eq!(run_timer(), Some(Ok(7)));
    LOGGER_LATCH.open();
    latch.wait_for_arrivals(1);
    assert_eq!(run_timer(), Some(Ok(7)));
    latch.open();
}

#[test]
fn cancelled_tasks_with_a_slow_destructor_do_not_accumulate() {
    let pool = Pool::new(Config::default().max_pending(100)).unwrap();
    let token = CancelToken::new();
    let latch = Latch::default();
    token.cancel();
    let options = || TaskOptions::new().cancel_on(&token);
    let dropped = Counter::default();
    let blocker = latch.clone();
    let slow = OnDrop(move || blocker.wait());
    pool.spawn_with(task(move || drop(slow)), options()).unwrap();
    latch.wait_for_arrivals(1);
    let spawn_cancelled = |_| {
        let guard = dropped.make_drop_guard();
        pool.spawn_with(task(move || drop(guard)), options()).ok().map(|handle| handle.wait())
    };
    assert_eq!((0..3000).map_while(spawn_cancelled).count(), 1024 + 99);
    latch.open();
    pool.submitter().add_task_within(make_empty_task(0), TaskOptions::new(), TIMEOUT).unwrap();
    wait_until(|| dropped.get() == 1024 + 100);
}

#[test]
fn cancellation_and_high_priority_take_effect_behind_a_large_backlog() {
    let (mut pool, latch) = make_blocked_pool(Config::default().max_pending(200_000));
    let tokens = Vec::from_fn(100_000, |_| CancelToken::new());
    for (number, token) in (0..).zip(&tokens) {
        pool.add_task_with(make_empty_task(number), TaskOptions::new().cancel_on(token)).unwrap();
    }
    tokens[99_000].cancel();
    assert_eq!(tick_until(&mut pool, 1), [(99_000, Err(Cancelled))]);
    let high = with_priority(tickpool::Priority::High);
    pool.add_task_with(make_empty_task(100_000), high).unwrap();
    latch.open();
    assert_eq!(shut_down_pool(&mut pool)[0], (100_000, Ok(())));
}
