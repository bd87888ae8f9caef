//! Backlogs so large that they would take minutes if the cost were quadratic in their size.

use std::thread;

use tickpool::{Config, ShutdownTimeout, TaskError, TaskGroup, task};

use crate::support::*;

const GROUP_COUNT: u32 = 20_000;
const BLOCKING_TASK_COUNT: u32 = 32;
const BACKLOG_LENGTH: u32 = 100_000;

/// Adds tasks that block, and then one short task in each of `GROUP_COUNT` limited groups.
fn add_group_backlog(pool: &Pool) -> Vec<TaskGroup> {
    for number in GROUP_COUNT..GROUP_COUNT + BLOCKING_TASK_COUNT {
        pool.add_task(make_task(number, || thread::sleep(millis(100)))).unwrap();
    }
    let groups = Vec::from_iter((0..GROUP_COUNT).map(|_| TaskGroup::with_max_running(1)));
    for (number, group) in (0..).zip(&groups) {
        let work = make_task(number, || spin_for(std::time::Duration::from_micros(150)));
        pool.add_task_with(work, TaskOptions::new().group(group)).unwrap();
    }
    groups
}

#[test]
fn the_tasks_of_20_000_limited_groups_all_complete() {
    let mut pool = Pool::new(Config::default()).unwrap();
    let groups = add_group_backlog(&pool);
    let task_count = GROUP_COUNT + BLOCKING_TASK_COUNT;
    let mut outcomes = Outcomes::new();
    // `TIMEOUT` applies to each part, because the whole takes seconds of CPU time.
    while outcomes.len() < task_count as usize {
        let part_length = (task_count as usize - outcomes.len()).min(5000);
        outcomes.extend(tick_until(&mut pool, part_length));
    }
    assert_eq!(sort_outcomes(outcomes), list_completed(0..task_count));
    assert!(groups.iter().all(|group| group.pending_count() == 0));
}

#[test]
fn a_shutdown_ends_each_task_of_20_000_limited_groups_once() {
    let mut pool = Pool::new(Config::default()).unwrap();
    let groups = add_group_backlog(&pool);
    let mut outcomes = Outcomes::new();
    let report =
        pool.shutdown(&mut outcomes, ShutdownTimeout::with_grace_period(millis(200), TIMEOUT));

    let outcomes = sort_outcomes(outcomes);
    assert!(outcomes.iter().map(|outcome| outcome.0).eq(0..GROUP_COUNT + BLOCKING_TASK_COUNT));
    let errors = Vec::from_iter(outcomes.into_iter().filter_map(|outcome| outcome.1.err()));
    assert_eq!(errors, vec![TaskError::ShutDown; report.shut_down]);
    assert!(report.shut_down > 0, "the shutdown ran the whole backlog despite its timeout");
    assert_eq!(report.still_running, []);
    assert!(groups.iter().all(|group| group.pending_count() == 0));
}

#[test]
fn unrelated_requests_complete_beside_many_blocked_key_queues() {
    let mut pool = Pool::new(Config::default()).unwrap();
    // Each of these holds its key until the first tick.
    for number in 0..BACKLOG_LENGTH {
        pool.add_task_with(make_scripted(number, []), with_key(number.into())).unwrap();
    }
    for key in 0..BACKLOG_LENGTH {
        pool.add_task_with(make_empty_task(BACKLOG_LENGTH + key), with_key(key.into())).unwrap();
    }
    wait_until(|| pool.stats().finished_tasks == BACKLOG_LENGTH as usize);

    for number in 0..100 {
        let mut request = pool.spawn_with(task(move || number), with_key(u64::MAX)).unwrap();
        assert_eq!(request.wait_timeout(TIMEOUT), Some(Ok(number)));
    }
    wait_until(|| pool.stats().waiting.key == BACKLOG_LENGTH as usize);
    assert_eq!(pool.longest_key_queues(1)[0].waiting_count, 1);
    assert_eq!(sort_outcomes(shut_down_pool(&mut pool)), list_completed(0..2 * BACKLOG_LENGTH));
}

#[test]
fn many_timers_that_are_due_together_all_fire() {
    let mut pool = make_deterministic_pool();
    for number in 0..BACKLOG_LENGTH {
        pool.add_task_with(make_empty_task(number), TaskOptions::new().delay(HOUR)).unwrap();
    }
    assert_eq!(tick_once(&mut pool), []);
    pool.advance(HOUR);
    assert_eq!(tick_once(&mut pool), list_completed(0..BACKLOG_LENGTH));
}
