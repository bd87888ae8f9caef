//! Groups of tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tickpool::{CancelToken, Config, Priority, TaskError, TaskGroup, task};

use crate::support::*;

fn with_group(group: &TaskGroup) -> TaskOptions {
    TaskOptions::new().group(group)
}

#[test]
fn a_task_that_waits_for_its_group_holds_no_worker_and_starts_by_priority() {
    let mut pool = make_pool(2);
    let latch = Latch::default();
    let group = TaskGroup::with_max_running(1);
    pool.add_task_with(make_task(0, latch.make_waiter()), with_group(&group)).unwrap();
    latch.wait_for_arrivals(1);
    for (number, priority) in
        [(4, Priority::Low), (2, Priority::Normal), (3, Priority::Normal), (1, Priority::High)]
    {
        pool.add_task_with(make_empty_task(number), with_group(&group).priority(priority)).unwrap();
    }
    assert_eq!(pool.spawn(task(|| 7)).unwrap().wait(), Ok(7));
    wait_until(|| pool.stats().waiting.group == 4);
    latch.open();
    wait_until(|| pool.stats().finished_tasks == 5);
    assert_eq!(group.pending_count(), 5, "a task is pending until it is presented");
    assert_eq!((tick_once(&mut pool), group.pending_count()), (list_completed(0..5), 0));
}

#[test]
fn the_limit_is_reached_and_holds_across_pools() {
    let group = TaskGroup::with_max_running(3);
    let running_count = Arc::new(AtomicUsize::new(0));
    let latch = Latch::default();
    let mut pools = [make_pool(8), make_pool(8)];
    for number in 0..2000 {
        let running_count = running_count.clone();
        let wait = latch.make_waiter();
        let counted = make_task(number, move || {
            assert!(running_count.fetch_add(1, SeqCst) < 3);
            wait();
            running_count.fetch_sub(1, SeqCst);
        });
        pools[number as usize % 2]
            .add_task_with(counted, with_group(&group).key(u64::from(number % 50)))
            .unwrap();
    }
    latch.wait_for_arrivals(3);
    latch.open();
    assert_eq!(
        sort_outcomes(pools.each_mut().map(|pool| tick_until(pool, 1000)).concat()),
        list_completed(0..2000)
    );
}

#[test]
fn no_permit_is_lost_to_a_cancellation_a_panic_or_a_stopped_pool() {
    let group = TaskGroup::with_max_running(1);
    let token = CancelToken::new();
    let latch = Latch::default();
    let [mut first, mut second] = [make_pool(2), make_pool(2)];
    let wait = latch.make_waiter();
    first
        .add_task_with(
            make_task(0, || {
                wait();
                panic_quietly("in a group")
            }),
            with_group(&group),
        )
        .unwrap();
    latch.wait_for_arrivals(1);
    first.add_task_with(make_empty_task(1), with_group(&group).cancel_on(&token)).unwrap();
    let stopped = second.spawn_with(task(|| ()), with_group(&group)).unwrap();
    wait_until(|| first.stats().waiting.group + second.stats().waiting.group == 2);
    token.cancel();
    second.shutdown(&mut Outcomes::new(), millis(0));
    assert_eq!(
        (stopped.wait(), tick_until(&mut first, 1)),
        (Err(TaskError::ShutDown), vec![(1, Err(TaskError::Cancelled))])
    );
    latch.open();
    assert_eq!(first.spawn_with(task(|| 7), with_group(&group)).unwrap().wait(), Ok(7));
    assert_eq!((tick_once(&mut first).len(), group.pending_count()), (1, 0));
}

#[test]
fn a_group_without_a_limit_counts_accepted_tasks_only() {
    let mut pool = Pool::deterministic(Config::default().max_pending(2)).unwrap();
    let group = TaskGroup::new();
    let accepted_count = (0..5)
        .filter(|&n| pool.add_task_with(make_empty_task(n), with_group(&group)).is_ok())
        .count();
    assert_eq!((accepted_count, group.pending_count()), (2, 2));
    assert_eq!((tick_once(&mut pool).len(), group.pending_count()), (2, 0));
}

#[test]
fn a_pool_with_no_free_worker_releases_its_permit() {
    let first = make_pool(2);
    let second = make_pool(1);
    let latch = Latch::default();
    let group = TaskGroup::with_max_running(1);
    first.spawn_with(task(latch.make_waiter()), with_group(&group)).unwrap();
    latch.wait_for_arrivals(1);
    let in_second = second.spawn_with(task(|| 2), with_group(&group)).unwrap();
    wait_until(|| second.stats().waiting.group == 1);
    let in_first = first.spawn_with(task(|| 1), with_group(&group)).unwrap();
    let mut waiter = second.spawn(task(move || in_first.wait())).unwrap();
    wait_until(|| second.stats().busy_threads == 1 && first.stats().waiting.group == 1);
    latch.open();
    assert_eq!(waiter.wait_timeout(TIMEOUT), Some(Ok(Ok(1))));
    assert_eq!(in_second.wait(), Ok(2));
}

#[test]
fn a_task_of_low_priority_that_can_get_no_worker_holds_no_permit() {
    let pool = make_pool(2);
    let group = TaskGroup::with_max_running(1);
    let [holder, blocker] = [Latch::default(), Latch::default()];
    pool.spawn_with(task(holder.make_waiter()), with_group(&group)).unwrap();
    holder.wait_for_arrivals(1);
    let low = pool.spawn_with(task(|| 1), with_group(&group).priority(Priority::Low)).unwrap();
    wait_until(|| pool.stats().waiting.group == 1);
    pool.spawn_with(task(blocker.make_waiter()), with_priority(Priority::Low)).unwrap();
    blocker.wait_for_arrivals(1);
    holder.open();
    wait_until(|| pool.stats().completed == 1);
    let mut normal = pool.spawn_with(task(|| 2), with_group(&group)).unwrap();
    assert_eq!(normal.wait_timeout(TIMEOUT), Some(Ok(2)));
    blocker.open();
    assert_eq!(low.wait(), Ok(1));
}

#[test]
fn permit_holders_start_in_order_on_one_worker() {
    let mut pool = make_pool(2);
    let latch = Latch::default();
    let group = TaskGroup::with_max_running(2);
    let other_pool = make_pool(2);
    let holders = Latch::default();
    pool.add_task(task(latch.make_waiter())).unwrap();
    for _ in 0..2 {
        other_pool.add_task_with(task(holders.make_waiter()), with_group(&group)).unwrap();
    }
    holders.wait_for_arrivals(2);
    (0..12).for_each(|n| pool.add_task_with(make_empty_task(n), with_group(&group)).unwrap());
    wait_until(|| pool.stats().waiting.group == 12);
    holders.open();
    assert_eq!(tick_until(&mut pool, 12), list_completed(0..12));
    latch.open();
}

#[test]
fn a_pool_that_is_busy_with_long_tasks_still_gets_a_permit() {
    let mut first = make_pool(1);
    let mut second = make_pool(1);
    let group = TaskGroup::with_max_running(1);
    let make_sleep = |duration| task(move || std::thread::sleep(millis(duration)));
    (0..20_000).for_each(|_| first.add_task_with(make_sleep(5), with_group(&group)).unwrap());
    let other_group = TaskGroup::with_max_running(1);
    (0..1000).for_each(|_| second.add_task_with(make_sleep(80), with_group(&other_group)).unwrap());
    wait_until(|| first.stats().finished_tasks > 0);
    let mut handle =
        second.spawn_with(task(|| 7), with_group(&group).priority(Priority::High)).unwrap();
    assert_eq!(handle.wait_timeout(TIMEOUT), Some(Ok(7)));
    tickpool::shutdown_all(&mut Outcomes::new(), millis(0), &mut [&mut first, &mut second]);
}

#[test]
fn no_permit_is_reserved_for_a_pool_whose_waiting_task_was_cancelled() {
    let running_pool = make_pool(1);
    let mut cancelling_pool = make_deterministic_pool();
    let mut next_pool = make_deterministic_pool();
    let group = TaskGroup::with_max_running(1);
    let latch = Latch::default();
    let running = running_pool.spawn_with(task(latch.make_waiter()), with_group(&group)).unwrap();
    latch.wait_for_arrivals(1);
    let token = CancelToken::new();
    cancelling_pool
        .add_task_with(make_empty_task(0), with_group(&group).cancel_on(&token))
        .unwrap();
    assert_eq!(cancelling_pool.run_tasks(), 0);
    token.cancel();
    assert_eq!(tick_once(&mut cancelling_pool).len(), 1);
    latch.open();
    running.wait().unwrap();

    next_pool.add_task_with(make_empty_task(1), with_group(&group)).unwrap();
    assert_eq!(tick_once(&mut next_pool), list_completed([1]));
}
