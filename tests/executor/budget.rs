//! The budget of `tick_within`.

use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_lite::future::yield_now;
use tickpool::{CancelToken, ManualClock};

use crate::support::*;
use crate::{Events, make_executor, run_tick};

#[test]
fn a_tick_polls_each_woken_function_once_and_keeps_to_its_budget() {
    let (mut executor, clock) = make_executor();
    let ready = executor.ready();
    executor.spawn(async |_| pending::<()>().await);
    for name in ["a", "b"] {
        let clock = clock.clone();
        executor.spawn::<()>(async move |context| {
            loop {
                clock.advance(millis(3));
                context.with_state(|events| events.push(name));
                yield_now().await;
            }
        });
    }
    let mut events = Events::new();
    assert_eq!([(); 2].map(|()| executor.tick(&mut events).polled), [3, 2]);
    let report = executor.tick_within(&mut events, millis(2));
    executor.tick_within(&mut events, millis(0));
    assert_eq!(
        (report.polled, report.remaining, ready.len(), events),
        (1, 2, 1, ["a", "b"].repeat(3))
    );
}

#[test]
fn waking_a_backlog_of_due_sleeps_counts_against_the_budget() {
    /// Each wake-up takes 1 µs on the clock.
    struct TimedWaker(ManualClock);

    impl Wake for TimedWaker {
        fn wake(self: Arc<Self>) {
            self.0.advance(Duration::from_micros(1));
        }
    }

    let (mut executor, clock) = make_executor();
    let waker = Waker::from(Arc::new(TimedWaker(clock.clone())));
    let mut sleeps = Vec::from_fn(500_000, |_| executor.context().sleep(millis(1)));
    for sleep in &mut sleeps {
        assert!(Pin::new(sleep).poll(&mut Context::from_waker(&waker)).is_pending());
    }
    clock.advance(millis(1));
    let first_start = clock.now();
    let mut remaining = 1;
    while remaining > 0 {
        let start = clock.now();
        remaining = executor.tick_within(&mut Events::new(), millis(2)).remaining;
        assert!(clock.now() - start <= millis(2));
    }
    assert_eq!((clock.now() - first_start, executor.next_timer()), (millis(500), None));
}

#[test]
fn a_backlog_of_cancellations_is_spread_over_ticks() {
    for token_count in [1, 1000] {
        let (mut executor, _) = make_executor();
        let tokens = Vec::from_fn(token_count, |_| CancelToken::new());
        for token in tokens.iter().cycle().take(1000) {
            executor.spawn_cancellable(token, async |_| pending::<()>().await);
        }
        run_tick(&mut executor);
        tokens.iter().for_each(CancelToken::cancel);
        for pending_count in (0..1000).rev() {
            let report = executor.tick_within(&mut Events::new(), millis(0));
            assert_eq!((report.polled, executor.pending_count()), (1, pending_count));
            // Only tokens remain queued: no function was woken beyond the one that was polled.
            assert_eq!(report.remaining, pending_count.min(token_count));
        }
    }
}

#[test]
fn a_function_that_uses_up_every_budget_does_not_starve_timers() {
    let (mut executor, _) = make_executor();
    executor.spawn::<()>(async |_| {
        loop {
            yield_now().await;
        }
    });
    let sleeper = executor.spawn(async |context| context.sleep(millis(0)).await);
    for _ in 0..4 {
        executor.tick_within(&mut Events::new(), millis(0));
    }
    assert!(sleeper.is_finished());
}

#[test]
fn the_budget_limits_real_time_while_game_time_is_paused() {
    let (mut executor, _paused_clock) = make_executor();
    for _ in 0..3 {
        executor.spawn(async |_| spin_for(millis(2)));
    }
    let report = executor.tick_within(&mut Events::new(), millis(1));
    assert_eq!((report.polled, report.remaining), (1, 2));
}
