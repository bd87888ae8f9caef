//! Async functions inside the tick.

mod support;

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;

use futures_lite::future::{or, yield_now, zip};
use support::*;
use tickpool::{
    CancelToken, ManualClock, TaskError, ThreadPool, TickExecutor, TimedOut, shutdown_all, task,
};

type Events = Vec<&'static str>;

fn make_executor() -> (TickExecutor<Events>, ManualClock) {
    let clock = ManualClock::new();
    (TickExecutor::with_clock(&clock), clock)
}

fn run_tick(executor: &mut TickExecutor<Events>) -> Events {
    let mut events = Events::new();
    executor.tick(&mut events);
    events
}

#[test]
fn a_function_awaits_pools_channels_and_other_functions_and_wakes_a_sleeping_loop() {
    let (first, second, mut executor) = (make_pool(2), make_pool(2), TickExecutor::<u32>::new());
    let ((sender, mut receiver), local) = (tokio::sync::mpsc::channel(1), Rc::new(1));
    let mut handle = executor.spawn(async move |context| {
        let (left, right) = zip(first.spawn(task(|| 10))?, second.spawn(task(|| 100))?).await;
        let child = context.spawn(async move |context| {
            context.sleep(millis(2)).await;
            receiver.recv().await.ok_or("closed")
        });
        second.add_task(task(move || sender.blocking_send(1000)))?;
        let total = *local + left? + right? + or(pending(), child).await?.unwrap();
        anyhow::Ok(context.with_state(|sum| std::mem::replace(sum, total)))
    });
    let mut sum = 7;
    while !handle.is_finished() {
        assert!(executor.wait_until_woken(TIMEOUT));
        executor.tick(&mut sum);
    }
    assert_eq!((sum, handle.try_take().unwrap().unwrap().unwrap()), (1111, 7));
    assert!(!executor.wait_until_woken(millis(1)) && executor.pending_count() == 0);
}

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
fn timers_fire_on_time_and_an_interval_does_not_drift() {
    let (mut executor, clock) = make_executor();
    let (start, due_times) = (clock.now(), Rc::new(Cell::new(Vec::new())));
    let times = due_times.clone();
    executor.spawn(async move |context| {
        let (mut interval, mut seen) = (context.interval(millis(100)), Vec::new());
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
    let events = [0, 49, 1, 59, 1, 95, 330, 70]
        .map(|step| (clock.advance(millis(step)), run_tick(&mut executor)).1);
    assert_eq!(events[..5], [vec![], vec![], vec!["timed out"], vec![], vec!["slept"]]);
    assert_eq!((due_times.take(), executor.next_timer()), (vec![100, 200, 500, 600], None));
}

#[test]
fn a_cancelled_function_is_never_polled_again_and_its_save_still_runs() {
    let ((mut executor, _), mut pool, token) =
        (make_executor(), make_deterministic_pool(), CancelToken::new());
    let (submitter, save_count, drop_count) =
        (pool.submitter(), Counter::default(), Counter::default());
    let (save, guards) =
        (save_count.make_incrementer(), [(); 2].map(|()| drop_count.make_drop_guard()));
    let [first_guard, second_guard] = guards;
    let mut handle = executor.spawn_cancellable(&token, async move |context| {
        let _guard = first_guard;
        submitter.spawn(task(save)).unwrap().await.unwrap();
        context.with_state(|events| events.push("resumed"));
    });
    executor
        .spawn_cancellable(&token, async move |_| (pending::<()>().await, drop(second_guard)).0);
    run_tick(&mut executor);
    token.cancel();
    executor.spawn_cancellable(&token, async |context| {
        context.with_state(|events| events.push("started"))
    });
    assert_eq!([run_tick(&mut executor), run_tick(&mut executor)], [[""; 0]; 2]);
    assert_eq!(
        (handle.try_take(), drop_count.get(), executor.pending_count()),
        (Some(Err(TaskError::Cancelled)), 2, 0)
    );
    tick_once(&mut pool);
    assert_eq!(save_count.get(), 1);
}

#[test]
fn an_error_is_logged_only_if_nobody_reads_it() {
    find_log_lines("");
    let (mut executor, _) = make_executor();
    executor.spawn(async |_| Err::<(), _>("unread\nerror"));
    let mut read = executor.spawn(async |_| Err::<(), _>("handled error"));
    run_tick(&mut executor);
    assert_eq!(read.try_take(), Some(Ok(Err("handled error"))));
    drop(read);
    let lines = find_log_lines("ERROR async function");
    assert!(
        lines.len() == 1 && lines[0].contains("unread") && !lines[0].contains('\n'),
        "{lines:?}"
    );
}

#[test]
fn a_panic_reaches_the_caller_and_costs_one_function() {
    let (mut executor, _) = make_executor();
    let mut handle = executor
        .spawn::<()>(async |context| context.with_state(|_| panic_quietly("in a function")));
    executor.spawn(async |context| context.with_state(|events| events.push("next")));
    assert_eq!(catch_panic_message(|| run_tick(&mut executor)), "in a function");
    assert_eq!(
        (run_tick(&mut executor), handle.try_take()),
        (vec!["next"], Some(Err(make_panic_error("in a function"))))
    );
}

#[test]
fn with_state_panics_when_it_is_nested_or_outside_of_a_tick() {
    let (mut executor, _) = make_executor();
    executor.spawn(async |context| context.with_state(|_| context.with_state(|_| ())));
    assert!(catch_panic_message(|| run_tick(&mut executor)).contains("inside another with_state"));
    assert!(catch_panic_message(|| executor.context().with_state(|_| ())).contains("outside of"));
}

#[test]
fn a_shutdown_finishes_functions_in_progress_and_does_not_wait_for_sleeps() {
    for is_deterministic in [false, true] {
        let make_pool = if is_deterministic { ThreadPool::deterministic } else { ThreadPool::new };
        let (mut pool, mut executor, mut events) =
            (make_pool(make_config()).unwrap(), TickExecutor::<Events>::new(), Events::new());
        let (submitter, autosaver) = (pool.submitter(), pool.submitter());
        executor.spawn(async move |context| {
            for step in ["load", "enter", "save"] {
                let step = submitter
                    .spawn_with(task(move || step), TaskOptions::new().delay(millis(2)))
                    .unwrap();
                let step = or(step, async { (context.sleep(HOUR).await, Ok("too late")).1 })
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
    let ((mut executor, clock), mut events) = (make_executor(), Events::new());
    let mut pool = ThreadPool::deterministic_with_clock(make_config(), &clock).unwrap();
    let (save, start) = (pool.spawn(task(|| ())).unwrap(), clock.now());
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

#[test]
fn an_executor_can_be_dropped_while_workers_wake_its_functions() {
    let (pool, drop_count) = (make_pool(2), Counter::default());
    for _ in 0..500 {
        let mut executor = TickExecutor::<()>::new();
        for _ in 0..4 {
            let (submitter, guard) = (pool.submitter(), Rc::new(drop_count.make_drop_guard()));
            executor
                .spawn(async move |_| (submitter.spawn(task(|| ())).unwrap().await, drop(guard)).0);
        }
        executor.tick(&mut ());
    }
    assert_eq!(drop_count.get(), 2000);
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
