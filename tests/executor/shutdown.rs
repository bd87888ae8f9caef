//! Which functions a shutdown waits for, and which it reports.

use std::future::pending;
use std::time::Duration;

use futures_lite::future::or;
use tickpool::{Config, TaskError, ThreadPool, TickContext, TickExecutor, shutdown_all, task};
use tokio::sync::oneshot;

use crate::support::*;
use crate::{Events, make_executor, run_tick};

#[test]
fn a_shutdown_finishes_functions_in_progress_and_does_not_wait_for_intervals() {
    for is_deterministic in [false, true] {
        let make_pool = if is_deterministic { ThreadPool::deterministic } else { ThreadPool::new };
        let mut pool = make_pool(Config::default()).unwrap();
        let mut executor = TickExecutor::<Events>::new();
        let mut events = Events::new();
        let submitter = pool.submitter();
        let autosaver = pool.submitter();
        executor.spawn(async move |context| {
            for step in ["load", "enter", "save"] {
                let step = submitter
                    .spawn_with(task(move || step), TaskOptions::new().delay(millis(2)))
                    .unwrap();
                let step = or(step, async {
                    context.sleep(HOUR).await;
                    Ok("too late")
                })
                .await
                .unwrap();
                context.with_state(|events| events.push(step));
            }
        });
        let mut autosave = executor.spawn::<()>(async move |context| {
            let mut interval = context.interval(millis(1));
            loop {
                interval.tick().await;
                autosaver.spawn(task(|| std::thread::sleep(millis(3)))).unwrap().await.unwrap();
            }
        });
        assert!(shutdown_all(&mut events, HOUR, &mut [&mut executor, &mut pool]).is_clean());
        assert_eq!(
            (events, autosave.try_take()),
            (vec!["load", "enter", "save"], Some(Err(TaskError::ShutDown)))
        );
    }
}

#[test]
fn at_the_deadline_functions_see_their_tasks_fail_and_the_rest_are_counted() {
    let (mut executor, clock) = make_executor();
    let mut events = Events::new();
    let mut pool = ThreadPool::deterministic_with_clock(Config::default(), &clock).unwrap();
    let save = pool.spawn(task(|| ())).unwrap();
    let start = clock.now();
    pool.hold_workers();
    executor.spawn(async |context| {
        assert_eq!(save.await, Err(TaskError::ShutDown));
        context.with_state(|events| events.push("spilled"));
    });
    executor.spawn(async |_| pending::<()>().await);
    let report = shutdown_all(&mut events, HOUR, &mut [&mut executor, &mut pool]);
    assert_eq!(
        (report.shut_down, report.unfinished_functions, events, clock.now() - start),
        (1, 1, vec!["spilled"], HOUR)
    );
}

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const LONG_SLEEP: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
struct Outcome {
    events: Events,
    unfinished_count: usize,
    elapsed: Duration,
}

/// Runs one tick of `function` on a manual clock, and then shuts the executor down.
fn shut_down_function(function: impl AsyncFnOnce(TickContext<Events>) + 'static) -> Outcome {
    let (mut executor, clock) = make_executor();
    executor.spawn(function);
    let mut events = run_tick(&mut executor);
    let start = clock.now();
    let report = shutdown_all(&mut events, SHUTDOWN_TIMEOUT, &mut [&mut executor]);
    assert_eq!(report.is_clean(), report.unfinished_functions == 0);
    assert_eq!(executor.pending_count(), 0);
    Outcome { events, unfinished_count: report.unfinished_functions, elapsed: clock.now() - start }
}

async fn run_periodically(context: TickContext<Events>) {
    let mut interval = context.interval(millis(10));
    loop {
        interval.tick().await;
        context.with_state(|events| events.push("periodic"));
    }
}

#[test]
fn a_function_that_sleeps_between_writes_completes_all_of_them() {
    let (simulated_executor, clock) = make_executor();
    for (pool, mut executor) in [
        (ThreadPool::new(Config::default()), TickExecutor::new()),
        (ThreadPool::deterministic_with_clock(Config::default(), &clock), simulated_executor),
    ] {
        let mut pool = pool.unwrap();
        let submitter = pool.submitter();
        executor.spawn(async move |context| {
            for _ in 0..10 {
                let write = submitter.spawn(task(|| "write")).unwrap().await.unwrap();
                context.with_state(|events| events.push(write));
                context.sleep(millis(5)).await;
            }
        });
        let mut events = run_tick(&mut executor);
        assert!(shutdown_all(&mut events, TIMEOUT, &mut [&mut executor, &mut pool]).is_clean());
        assert_eq!(events, ["write"; 10]);
    }
}

#[test]
fn a_sleep_fires_if_it_is_due_before_the_deadline_and_is_reported_otherwise() {
    for (duration, expected) in [
        (
            millis(2999),
            Outcome { events: vec!["slept"], unfinished_count: 0, elapsed: millis(2999) },
        ),
        (millis(3000), Outcome { events: vec![], unfinished_count: 1, elapsed: millis(0) }),
    ] {
        let outcome = shut_down_function(async move |context| {
            context.sleep(duration).await;
            context.with_state(|events| events.push("slept"));
        });
        assert_eq!(outcome, expected);
    }
}

#[test]
fn a_loop_on_a_sleep_runs_until_the_deadline_and_is_reported() {
    for duration in [millis(0), millis(100)] {
        let outcome = shut_down_function(async move |context| {
            loop {
                context.sleep(duration).await;
            }
        });
        assert_eq!(outcome.unfinished_count, 1);
        assert!(outcome.elapsed + duration >= SHUTDOWN_TIMEOUT, "{outcome:?}");
    }
}

#[test]
fn a_loop_on_an_interval_ends_immediately_and_is_not_reported() {
    let expected = Outcome { events: vec![], unfinished_count: 0, elapsed: millis(0) };
    assert_eq!(shut_down_function(run_periodically), expected);
}

#[test]
fn an_interval_is_not_reported_by_a_shutdown_with_a_zero_timeout() {
    let (mut executor, _) = make_executor();
    executor.spawn(run_periodically);
    let mut events = run_tick(&mut executor);
    assert!(shutdown_all(&mut events, Duration::ZERO, &mut [&mut executor]).is_clean());
}

#[test]
fn a_reply_that_races_a_long_sleep_is_applied_or_reported() {
    for is_reply_sent in [true, false] {
        let (sender, receiver) = oneshot::channel();
        let outcome = shut_down_function(async move |context| {
            let mut sender = Some(sender);
            if let Some(sender) = sender.take_if(|_| is_reply_sent) {
                context.spawn(async |context| {
                    context.sleep(millis(100)).await;
                    sender.send("reply")
                });
            }
            let fallback = async {
                context.sleep(LONG_SLEEP).await;
                Ok("no reply")
            };
            let event = or(receiver, fallback).await.unwrap();
            context.with_state(|events| events.push(event));
        });
        let expected = if is_reply_sent { (vec!["reply"], 0) } else { (vec![], 1) };
        assert_eq!((outcome.events, outcome.unfinished_count), expected);
    }
}

#[test]
fn a_future_inside_a_timeout_is_awaited_even_beside_an_interval() {
    let outcome = shut_down_function(async |context| {
        let reply = async { context.timeout(LONG_SLEEP, pending::<()>()).await.unwrap() };
        or(reply, run_periodically(context.clone())).await;
    });
    assert_eq!(outcome, Outcome { events: vec![], unfinished_count: 1, elapsed: SHUTDOWN_TIMEOUT });
}

#[test]
fn a_timeout_that_is_due_before_the_deadline_fires() {
    let outcome = shut_down_function(async |context| {
        context.timeout(millis(100), context.sleep(LONG_SLEEP)).await.unwrap_err();
        context.with_state(|events| events.push("timed out"));
    });
    let expected = Outcome { events: vec!["timed out"], unfinished_count: 0, elapsed: millis(100) };
    assert_eq!(outcome, expected);
}

#[test]
fn a_function_that_awaits_another_completes_with_it_or_is_reported() {
    for (duration, expected) in [(millis(100), (vec!["joined"], 0)), (LONG_SLEEP, (vec![], 2))] {
        let outcome = shut_down_function(async move |context| {
            context.spawn(async move |context| context.sleep(duration).await).await.unwrap();
            context.with_state(|events| events.push("joined"));
        });
        assert!(outcome.elapsed < SHUTDOWN_TIMEOUT, "{outcome:?}");
        assert_eq!((outcome.events, outcome.unfinished_count), expected);
    }
    let outcome =
        shut_down_function(async |context| context.spawn(run_periodically).await.unwrap());
    assert_eq!(outcome.unfinished_count, 1);
    assert!(outcome.elapsed < SHUTDOWN_TIMEOUT, "{outcome:?}");
}
