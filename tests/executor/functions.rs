//! A function's life cycle and its handle.

use std::future::pending;
use std::rc::Rc;

use futures_lite::future::{or, zip};
use tickpool::{CancelToken, Config, TaskError, TickExecutor, task};

use crate::support::*;
use crate::{make_executor, run_tick};

#[test]
fn a_function_awaits_pools_channels_and_other_functions_and_wakes_a_sleeping_loop() {
    let [first, second] = [(); 2].map(|()| Pool::new(Config::default()).unwrap());
    let mut executor = TickExecutor::<u32>::new();
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let local = Rc::new(1);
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
fn a_cancelled_function_is_never_polled_again_and_its_save_still_runs() {
    let (mut executor, _) = make_executor();
    let mut pool = Pool::deterministic(Config::default()).unwrap();
    let token = CancelToken::new();
    let submitter = pool.submitter();
    let save_count = Counter::default();
    let drop_count = Counter::default();
    let save = save_count.make_incrementer();
    let [first_guard, second_guard] = [(); 2].map(|()| drop_count.make_drop_guard());
    let mut handle = executor.spawn_cancellable(&token, async move |context| {
        let _guard = first_guard;
        submitter.spawn(task(save)).unwrap().await.unwrap();
        context.with_state(|events| events.push("resumed"));
    });
    executor.spawn_cancellable(&token, async move |_| {
        let _guard = second_guard;
        pending::<()>().await
    });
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
fn an_executor_can_be_dropped_while_workers_wake_its_functions() {
    let pool = Pool::new(Config::default().max_create(2)).unwrap();
    let drop_count = Counter::default();
    for _ in 0..500 {
        let mut executor = TickExecutor::<()>::new();
        for _ in 0..4 {
            let submitter = pool.submitter();
            let guard = Rc::new(drop_count.make_drop_guard());
            executor.spawn(async move |_| {
                let _guard = guard;
                submitter.spawn(task(|| ())).unwrap().await
            });
        }
        executor.tick(&mut ());
    }
    assert_eq!(drop_count.get(), 2000);
}

#[test]
fn a_panic_in_the_drop_of_an_unread_output_reaches_whoever_drops_it() {
    let (mut executor, _) = make_executor();
    let make_output = async |_| Ok::<_, ()>(OnDrop(|| panic_quietly("in a drop")));
    executor.spawn(make_output);
    assert_eq!(catch_panic_message(|| run_tick(&mut executor)), "in a drop");

    let handle = executor.spawn(make_output);
    run_tick(&mut executor);
    assert_eq!(catch_panic_message(|| drop(handle)), "in a drop");
    assert_eq!(executor.pending_count(), 0);
}

#[test]
fn a_handle_outlives_its_executor_and_gives_its_output_once() {
    let (mut executor, _) = make_executor();
    let context = executor.context();
    let mut finished = executor.spawn(async |_| ());
    let mut unfinished = executor.spawn(async |_| pending::<()>().await);
    run_tick(&mut executor);
    assert_eq!(unfinished.try_take(), None);
    drop(executor);
    let mut refused = context.spawn(async |_| ());
    assert_eq!([finished.try_take(), finished.try_take()], [Some(Ok(())), None]);
    for handle in [&mut unfinished, &mut refused] {
        assert_eq!([handle.try_take(), handle.try_take()], [Some(Err(TaskError::ShutDown)), None]);
    }
}
