//! Results that need no tick.

use std::time::Duration;

use tickpool::{Config, Priority, TaskError, ThreadPool, task};

use crate::support::*;

#[test]
fn a_handle_is_polled_or_waited_on() {
    let (pool, latch) = make_blocked_pool(Config::default());
    let mut polled = pool.spawn(task(|| 1)).unwrap();
    let mut waited = pool.spawn(task(|| 2)).unwrap();
    assert_eq!((polled.try_take(), waited.wait_timeout(Duration::ZERO)), (None, None));
    assert_eq!(waited.wait_timeout(Duration::from_millis(2)), None);
    latch.open();
    assert_eq!(waited.wait_timeout(Duration::MAX), Some(Ok(2)));
    assert_eq!((polled.try_take(), polled.try_take()), (Some(Ok(1)), None));
    assert_eq!(waited.wait_timeout(Duration::MAX), None);
}

#[test]
fn a_handle_is_awaited() {
    let pool = make_pool(2);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let slow =
        pool.spawn_with(task(|| 1), TaskOptions::new().delay(Duration::from_millis(5))).unwrap();
    let failing = pool.spawn(task(|| panic_quietly("awaited"))).unwrap();
    assert_eq!(runtime.block_on(runtime.spawn(slow)).unwrap(), Ok(1));
    assert_eq!(runtime.block_on(failing).err(), Some(make_panic_error("awaited")));
}

#[test]
fn a_handle_releases_its_key_and_its_capacity_on_the_worker() {
    let pool = ThreadPool::<()>::new(Config::default().max_pending(2)).unwrap();
    for number in 0..2000 {
        let [first, second] = [0, 1]
            .map(|n| pool.spawn_with(task(move || number + n), TaskOptions::new().key(1)).unwrap());
        let mut first = first;
        assert_eq!((second.wait(), first.try_take()), (Ok(number + 1), Some(Ok(number))));
    }
    assert_eq!((pool.stats().pending_tasks, pool.stats().completed), (0, 4000));
}

#[test]
fn results_whose_handles_are_dropped_are_freed() {
    let pool = make_pool(2);
    let drops = Counter::default();
    for _ in 0..100_000 {
        let result = drops.make_drop_guard();
        drop(pool.spawn(task(move || result)).unwrap());
    }
    wait_until(|| drops.get() == 100_000 && pool.stats().pending_tasks == 0);
}

#[test]
fn a_wait_inside_a_task_completes_on_another_worker() {
    let pool = make_pool(2);
    let inner = pool.submitter();
    let outer = pool.spawn(task(move || inner.spawn(task(|| 7)).unwrap().wait()));
    assert_eq!(outer.unwrap().wait_timeout(TIMEOUT), Some(Ok(Ok(7))));
}

#[test]
fn a_panic_whose_handle_is_dropped_is_logged() {
    find_log_lines("");
    let (pool, latch) = make_blocked_pool(Config::default());
    drop(pool.spawn(task(|| panic_quietly("nobody waits"))).unwrap());
    latch.open();
    wait_until(|| find_log_lines("nobody waits").len() == 1);
}

#[test]
fn the_wait_that_would_complete_a_deadlock_returns_an_error() {
    for priority in [Priority::Normal, Priority::Low] {
        let pool = make_pool(4);
        let latch = Latch::default();
        let worker_count = if priority == Priority::Low { 3 } else { 4 };
        let parents = Vec::from_fn(worker_count, |_| {
            let inner = pool.submitter();
            let wait = latch.make_waiter();
            let parent = task(move || {
                wait();
                inner.spawn_with(task(|| ()), with_priority(priority)).unwrap().wait()
            });
            pool.spawn_with(parent, with_priority(priority)).unwrap()
        });
        latch.wait_for_arrivals(worker_count);
        latch.open();
        let errors: Vec<_> =
            parents.into_iter().filter_map(|parent| parent.wait().unwrap().err()).collect();
        assert_eq!(errors, vec![TaskError::WouldDeadlock; worker_count - 3], "{priority:?}");
    }
}

#[test]
fn a_deterministic_pools_handle_can_be_waited_on_only_by_another_thread() {
    let mut pool = make_deterministic_pool();
    let [own, other] = [1, 2].map(|number| pool.spawn(task(move || number)).unwrap());
    assert_eq!((own.is_finished(), own.wait()), (false, Err(TaskError::WouldDeadlock)));
    let waiter = std::thread::spawn(|| other.wait());
    tick_once(&mut pool);
    assert_eq!(waiter.join().unwrap(), Ok(2));
}
