//! Shutting down and dropping.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tickpool::{Config, Refusal, Submitter, TaskError, TaskState, task};

use crate::support::*;

#[test]
fn everything_queued_is_run_and_presented() {
    find_log_lines("");
    let mut pool = Pool::new(Config::default().thread_name("finishing")).unwrap();
    (0..100).for_each(|n| {
        pool.add_task_with(make_empty_task(n), TaskOptions::new().key((n % 3).into())).unwrap()
    });
    pool.add_task(make_scripted(100, [TaskState::ContinueOnMain, TaskState::ContinueOnWorker]))
        .unwrap();
    let mut outcomes = Outcomes::new();
    assert!(pool.shutdown(&mut outcomes, Duration::MAX).is_clean());
    assert_eq!(sort_outcomes(outcomes), list_completed(0..101));
    assert_eq!(pool.stats().all_threads, 0);
    assert!(pool.add_task(make_empty_task(0)).unwrap_err().is_shut_down());
    assert_eq!(find_log_lines("\"finishing\" has shut down, and every task").len(), 1);
    assert!(pool.shutdown(&mut Outcomes::new(), Duration::MAX).is_clean());
}

#[test]
fn follow_ups_are_accepted_and_external_tasks_are_refused() {
    let (mut pool, latch) = make_blocked_pool(Config::default().max_pending(2));
    let inner = pool.submitter();
    let outer = pool.submitter();
    let other_pool = make_pool(1);
    let chain = task(move || {
        inner.add_tasks((0..3).map(make_empty_task)).unwrap();
        inner
    });
    pool.add_task(
        chain.on_completed(|_, inner| {
            inner.unwrap().add_tasks((3..6).map(make_empty_task)).unwrap()
        }),
    )
    .unwrap();
    let external_task = other_pool.spawn(task(move || {
        wait_until(|| outer.add_task(make_empty_task(9)).unwrap_err().is_shut_down());
        latch.open();
    }));
    assert_eq!(shut_down_pool(&mut pool), list_completed(0..6));
    assert_eq!(external_task.unwrap().wait(), Ok(()));
}

#[test]
fn at_the_deadline_every_task_is_accounted_for_and_the_running_one_is_named() {
    find_log_lines("");
    let mut pool = Pool::new(Config::default().max_create(1).thread_name("stuck")).unwrap();
    let latch = Latch::default();
    pool.add_task(make_empty_task(0)).unwrap();
    pool.add_task(make_scripted(1, [TaskState::ContinueOnWorker])).unwrap();
    let stuck = task(latch.make_waiter()).named("never returns");
    pool.add_task_with(
        stuck.on_completed(|outcomes: &mut Outcomes, result| outcomes.push((9999, result))),
        TaskOptions::new().key(1),
    )
    .unwrap();
    latch.wait_for_arrivals(1);
    pool.add_task_with(make_empty_task(2), TaskOptions::new().key(1)).unwrap();
    pool.add_task_with(make_empty_task(3), TaskOptions::new().delay(HOUR)).unwrap();
    pool.add_tasks((4..3000).map(make_empty_task)).unwrap();
    let handle = pool.spawn(task(|| ())).unwrap();

    let mut outcomes = Outcomes::new();
    let report = pool.shutdown(&mut outcomes, Duration::from_millis(20));
    let failed = (1..3000).map(|number| (number, Err(TaskError::ShutDown)));
    assert_eq!(sort_outcomes(outcomes), [list_completed([0]), failed.collect()].concat());
    assert_eq!(handle.wait(), Err(TaskError::ShutDown));
    assert_eq!((report.shut_down, report.still_running[0].name), (3000, "never returns"));
    assert!(!report.is_clean() && report.still_running.len() == 1);
    assert!(find_log_lines("WARN pool \"stuck\" has shut down")[0].contains("never returns"));

    latch.open();
    assert_eq!(tick_until(&mut pool, 1), list_completed([9999]));
}

#[test]
fn a_task_that_continues_for_ever_fails_at_the_deadline() {
    struct Endless(TaskState);
    impl tickpool::Task<Outcomes> for Endless {
        fn process(&mut self, _: &mut tickpool::Worker) {}
        fn present(&mut self, _: &mut Outcomes) -> TaskState {
            self.0
        }
        fn on_failed(&mut self, outcomes: &mut Outcomes, error: TaskError) {
            outcomes.push((0, Err(error)));
        }
    }
    for mut pool in [make_pool(2), make_deterministic_pool()] {
        pool.add_tasks([TaskState::ContinueOnMain, TaskState::ContinueOnWorker].map(Endless))
            .unwrap();
        let mut outcomes = Outcomes::new();
        let late = pool.shutdown(&mut outcomes, Duration::from_millis(10)).still_running.len();
        outcomes.extend(tick_until(&mut pool, late));
        assert_eq!(outcomes, vec![(0, Err(TaskError::ShutDown)); 2]);
    }
}

#[test]
fn a_task_left_running_outlives_the_pool_and_is_freed() {
    let mut pool = make_pool(1);
    let latch = Latch::default();
    let drops = Counter::default();
    let submitter = pool.submitter();
    let wait = latch.make_waiter();
    let result = drops.make_drop_guard();
    let job = task(move || {
        wait();
        assert!(submitter.add_task(make_empty_task(0)).is_err());
        (result, submitter)
    });
    pool.add_task(job.on_completed(|_, _| ())).unwrap();
    latch.wait_for_arrivals(1);
    assert_eq!(pool.shutdown(&mut Outcomes::new(), Duration::ZERO).still_running.len(), 1);
    let remaining_submitter = pool.submitter();
    drop(pool);
    assert_eq!(drops.get(), 0);
    latch.open();
    wait_until(|| drops.get() == 1 && remaining_submitter.stats().all_threads == 0);
    assert_eq!(remaining_submitter.stats().panicked, 0);
}

#[test]
fn a_task_that_races_shutdown_ends_or_is_refused() {
    for round in 0..300 {
        let mut pool = make_pool(2);
        let submitter = pool.submitter();
        let mut outcomes = Outcomes::new();
        let options = move |n| {
            if round % 3 == 0 { TaskOptions::new().key(u64::from(n)) } else { TaskOptions::new() }
        };
        let producer = thread::spawn(move || {
            (0..5000)
                .take_while(|&n| submitter.add_task_with(make_empty_task(n), options(n)).is_ok())
                .count()
        });
        while pool.stats().accepted == 0 {
            thread::yield_now();
        }
        let late =
            pool.shutdown(&mut outcomes, if round % 2 == 0 { TIMEOUT } else { Duration::ZERO });
        outcomes.extend(tick_until(&mut pool, late.still_running.len()));
        let accepted = producer.join().unwrap() as u32;
        assert!(sort_outcomes(outcomes).iter().map(|outcome| outcome.0).eq(0..accepted));
    }
}

#[test]
fn a_panicking_callback_does_not_abort_the_shutdown() {
    let mut pool = make_pool(1);
    for (number, message) in [(0, "first"), (1, "second")] {
        pool.add_task(task(|| ()).on_completed(move |_, _| panic_quietly(message))).unwrap();
        pool.add_task(make_empty_task(number)).unwrap();
    }
    let mut outcomes = Outcomes::new();
    assert_eq!(catch_panic_message(|| pool.shutdown(&mut outcomes, TIMEOUT)), "first");
    assert_eq!((outcomes, pool.stats().pending_tasks), (list_completed(0..2), 0));
}

#[test]
fn dropping_runs_every_process_in_key_order_and_frees_every_capture() {
    find_log_lines("");
    for make in [Pool::new, Pool::deterministic] {
        let pool = make(Config::default().thread_name("dropped")).unwrap();
        let order = Arc::new(Mutex::new(Vec::new()));
        let drops = Counter::default();
        let remaining_submitter = pool.submitter();
        for number in 0..50 {
            let order = order.clone();
            let capture = drops.make_drop_guard();
            let job = task(move || order.lock().unwrap().push(number))
                .on_completed(move |_, _| drop(capture));
            pool.add_task_with(job, TaskOptions::new().key(1).delay(HOUR * (number % 2))).unwrap();
        }
        let handle = pool.spawn_with(task(|| 7), TaskOptions::new().delay(Duration::MAX)).unwrap();
        drop(pool);
        assert!(order.lock().unwrap().iter().copied().eq(0..50));
        assert_eq!((drops.get(), handle.wait()), (50, Ok(7)));
        assert!(remaining_submitter.add_task(make_empty_task(0)).unwrap_err().is_shut_down());
    }
    assert_eq!(find_log_lines("\"dropped\" was dropped, and 50 results went unpresented").len(), 2);
}

#[test]
fn dropping_finishes_a_chain_and_ends_an_endless_one() {
    fn add_repeating_task(
        submitter: Submitter<Outcomes>,
        delay: Duration,
        runs: Counter,
    ) -> Result<(), Refusal> {
        let inner = submitter.clone();
        let job = task(move || {
            runs.increment();
            add_repeating_task(inner, delay, runs)
        });
        Ok(submitter.add_task_with(job, TaskOptions::new().delay(delay))?)
    }
    let count_runs_until_dropped = |delay| {
        let pool = make_deterministic_pool();
        let runs = Counter::default();
        add_repeating_task(pool.submitter(), delay, runs.clone()).unwrap();
        drop(pool);
        runs.get()
    };
    assert!(count_runs_until_dropped(Duration::ZERO) > 1);
    assert_eq!(count_runs_until_dropped(HOUR), 1);
}

#[test]
fn a_pool_can_be_dropped_or_shut_down_by_its_own_task() {
    for shuts_down in [false, true] {
        let pool = make_pool(2);
        let runs = Counter::default();
        let latch = Latch::default();
        let submitter = pool.submitter();
        let wait = latch.make_waiter();
        let last = submitter.spawn(task(move || {
            let mut pool = pool;
            wait();
            shuts_down
                && pool.shutdown(&mut Outcomes::new(), Duration::MAX).still_running.len() == 1
        }));
        submitter.add_tasks((0..20).map(|_| task(runs.make_incrementer()))).unwrap();
        latch.open();
        assert_eq!(last.unwrap().wait(), Ok(shuts_down));
        wait_until(|| runs.get() == 20 && submitter.stats().all_threads == 0);
    }
}

#[test]
fn a_drop_during_unwinding_stops_waiting_and_loses_no_task() {
    let (pool, latch) = make_blocked_pool(Config::default());
    let runs = Counter::default();
    pool.add_task(task(runs.make_incrementer())).unwrap();
    catch_panic_message(move || {
        let _pool = pool;
        panic_quietly("in the game")
    });
    assert_eq!(runs.get(), 0);
    latch.open();
    wait_until(|| runs.get() == 1);
}

#[test]
fn thousands_of_short_lived_pools_each_return() {
    let runs = Counter::default();
    for round in 0..3000 {
        let mut pool = Pool::new(Config::default().init_create(round % 3)).unwrap();
        pool.add_tasks((0..round % 4).map(|_| task(runs.make_incrementer()))).unwrap();
        if round % 5 == 0 {
            shut_down_pool(&mut pool);
        }
    }
    assert_eq!(runs.get(), 4500);
}

#[test]
fn a_follow_up_that_races_the_end_of_a_drop_runs_or_is_refused() {
    let accepted = Counter::default();
    let runs = Counter::default();
    for _ in 0..1500 {
        let pool = make_pool(1);
        let submitter = pool.submitter();
        let accepted = accepted.clone();
        let runs = runs.clone();
        let result = OnDrop(move || {
            if submitter.add_task(task(runs.make_incrementer())).is_ok() {
                accepted.increment();
            }
        });
        drop(pool.spawn(task(move || result)).unwrap());
    }
    assert_eq!(runs.get(), accepted.get());
}

#[test]
fn a_pool_can_be_dropped_by_another_pools_callback_on_its_own_worker() {
    let pool = make_pool(1);
    let nested = pool.submitter().spawn(task(move || {
        let mut inner = make_deterministic_pool();
        inner.add_task(task(|| ()).on_completed(move |_, _| drop(pool))).unwrap();
        inner.tick(&mut Outcomes::new()).presented
    }));
    assert_eq!(nested.unwrap().wait_timeout(TIMEOUT), Some(Ok(1)));
}

#[test]
fn a_pool_in_a_thread_local_runs_its_tasks_when_the_thread_exits() {
    thread_local!(static POOL: std::cell::RefCell<Option<Pool>> = const { std::cell::RefCell::new(None) });
    let runs = Counter::default();
    let work = runs.make_incrementer();
    let store_pool = move || {
        POOL.with_borrow_mut(|pool| {
            pool.insert(make_deterministic_pool()).add_task(task(work)).unwrap()
        })
    };
    thread::spawn(store_pool).join().unwrap();
    assert_eq!(runs.get(), 1);
}

#[test]
fn a_leaked_pool_or_handle_keeps_working() {
    let pool = make_pool(1);
    let runs = Counter::default();
    let submitter = pool.submitter();
    let handle =
        submitter.spawn_with(task(runs.make_incrementer()), TaskOptions::new().key(1)).unwrap();
    // Never dropped, yet reachable, so that a leak checker reports only what the pool loses.
    static LEAKED: Mutex<Option<(Pool, tickpool::TaskHandle<()>)>> = Mutex::new(None);
    *LEAKED.lock().unwrap() = Some((pool, handle));
    submitter
        .spawn_with(task(runs.make_incrementer()), TaskOptions::new().key(1))
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!((runs.get(), submitter.stats().pending_tasks), (2, 0));
}

#[test]
fn a_follow_up_that_cannot_be_due_in_time_is_refused() {
    fn add_autosave(submitter: Submitter<Outcomes>) -> Result<(), Refusal> {
        let inner = submitter.clone();
        let repeat = move |outcomes: &mut Outcomes, result| {
            outcomes.push((0, result));
            assert_eq!(add_autosave(inner), Err(Refusal::ShutDown));
        };
        Ok(submitter
            .add_task_with(task(|| ()).on_completed(repeat), TaskOptions::new().delay(2 * HOUR))?)
    }
    let mut pool = make_pool(1);
    add_autosave(pool.submitter()).unwrap();
    assert_eq!(shut_down_pool(&mut pool), [(0, Err(TaskError::ShutDown))]);
}

#[test]
fn a_running_task_is_cancelled_from_the_deadline_on_and_is_reported_with_its_keys() {
    let mut pool = make_pool(1);
    let latch = Latch::default();
    let wait = latch.make_waiter();
    let deadline = std::time::Instant::now() + millis(30);
    let is_polling = Counter::default();
    let signal = is_polling.make_incrementer();
    let poll = tickpool::task_with_worker(move |worker| {
        signal();
        wait_until(|| worker.is_cancelled());
        let is_past_deadline = std::time::Instant::now() >= deadline;
        wait();
        is_past_deadline
    });
    let handle = pool.spawn_with(poll.named("trade"), with_key(9).key(4)).unwrap();
    wait_until(|| is_polling.get() == 1);
    let report = pool.shutdown(&mut Outcomes::new(), millis(30));
    assert_eq!(
        (report.still_running[0].name, &report.still_running[0].keys[..]),
        ("trade", &[4, 9][..])
    );
    latch.open();
    assert_eq!(handle.wait(), Ok(true));
}

#[test]
fn several_pools_stop_together_while_chains_cross_between_them() {
    fn add_hop(from: Submitter<Outcomes>, to: Submitter<Outcomes>, remaining: u32) {
        let submitter = from.clone();
        let mut add_next = Some(move || add_hop(to, from, remaining - 1));
        // Odd hops continue from the task, and even ones from the callback.
        let in_task = add_next.take_if(|_| remaining % 2 == 1);
        let hop = task(move || {
            if let Some(add) = in_task {
                add();
            }
        })
        .on_completed(move |outcomes: &mut Outcomes, result| {
            outcomes.push((remaining, result));
            if let Some(add) = add_next.filter(|_| remaining > 0) {
                add()
            }
        });
        submitter
            .add_task_with(
                hop,
                TaskOptions::new().delay(millis(remaining.is_multiple_of(50).into())),
            )
            .unwrap();
    }
    let make_pools: [fn() -> Pool; 2] = [|| make_pool(2), make_deterministic_pool];
    for (make_first, make_second) in [(0, 0), (0, 1), (1, 1)] {
        let mut first = make_pools[make_first]();
        let mut second = make_pools[make_second]();
        let mut outcomes = Outcomes::new();
        add_hop(first.submitter(), second.submitter(), 300);
        assert!(
            tickpool::shutdown_all(&mut outcomes, TIMEOUT, &mut [&mut first, &mut second])
                .is_clean()
        );
        assert_eq!(sort_outcomes(outcomes), list_completed(0..=300));
        assert!(second.add_task(make_empty_task(0)).unwrap_err().is_shut_down());
    }
}
