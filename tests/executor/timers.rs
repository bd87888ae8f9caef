//! Sleeps, timeouts and intervals.

use std::cell::Cell;
use std::rc::Rc;

use futures_lite::future::{poll_once, yield_now};
use tickpool::{TickExecutor, TimedOut};

use crate::support::*;
use crate::{make_executor, run_tick};

#[test]
fn timers_fire_on_time_and_an_interval_does_not_drift() {
    let (mut executor, clock) = make_executor();
    let start = clock.now();
    let due_times = Rc::new(Cell::new(Vec::new()));
    let times = due_times.clone();
    executor.spawn(async move |context| {
        let mut interval = context.interval(millis(100));
        let mut seen = Vec::new();
        for _ in 0..4 {
            seen.push((interval.tick().await - start).as_millis());
        }
        times.set(seen);
    });
    executor.spawn(async |context| {
        assert_eq!(context.timeout(millis(50), context.sleep(HOUR)).await, Err(TimedOut));
        context.with_state(|events| events.push("timed out"));
        assert_eq!(context.timeout(HOUR, context.sleep(millis(60))).await, Ok(()));
        context.with_state(|events| events.push("slept"));
    });
    let events = [0, 49, 1, 59, 1, 95, 330, 70].map(|step| {
        clock.advance(millis(step));
        run_tick(&mut executor)
    });
    assert_eq!(events[..5], [vec![], vec![], vec!["timed out"], vec![], vec!["slept"]]);
    assert_eq!((due_times.take(), executor.next_timer()), (vec![100, 200, 500, 600], None));
}

#[test]
fn an_interval_loop_whose_body_outlasts_its_period_runs_once_per_tick() {
    let (mut executor, clock) = make_executor();
    let body_clock = clock.clone();
    executor.spawn(async move |context| {
        let mut interval = context.interval(millis(10));
        for _ in 0..100 {
            interval.tick().await;
            let tick_time = context.now();
            body_clock.advance(millis(25));
            assert_eq!(context.now(), tick_time);
            context.with_state(|events| events.push("saved"));
        }
    });
    run_tick(&mut executor);
    clock.advance(millis(10));
    assert_eq!([(); 3].map(|()| run_tick(&mut executor)), [["saved"]; 3]);
}

#[test]
fn a_loop_on_a_zero_sleep_runs_once_per_tick() {
    for mut executor in [TickExecutor::new(), make_executor().0] {
        executor.spawn(async |context| {
            for _ in 0..100 {
                context.with_state(|events| events.push("iteration"));
                context.sleep(millis(0)).await;
            }
        });
        assert_eq!([(); 3].map(|()| run_tick(&mut executor)), [["iteration"]; 3]);
    }
}

#[test]
fn a_loop_on_a_completed_sleep_runs_once_per_tick() {
    let (mut executor, _) = make_executor();
    executor.spawn(async |context| {
        let mut sleep = context.sleep(millis(0));
        for _ in 0..100 {
            context.with_state(|events| events.push("iteration"));
            (&mut sleep).await;
        }
    });
    assert_eq!([(); 3].map(|()| run_tick(&mut executor)), [["iteration"]; 3]);
}

#[test]
fn an_interval_completes_even_if_its_future_is_recreated_in_every_tick() {
    let (mut executor, clock) = make_executor();
    let handle = executor.spawn(async |context| {
        let mut interval = context.interval(millis(10));
        while poll_once(interval.tick()).await.is_none() {
            yield_now().await;
        }
    });
    run_tick(&mut executor);
    assert!(!handle.is_finished());
    clock.advance(millis(10));
    run_tick(&mut executor);
    assert!(handle.is_finished());
}
