//! `replace_pending`.

use tickpool::TaskError::Superseded;
use tickpool::{CancelToken, Config, RetryPolicy, Task, TaskGroup, task, task_with_retry};

use crate::support::*;

fn with_replacement() -> TaskOptions {
    with_key(7).replace_pending()
}

#[test]
fn the_backlog_of_an_outage_is_bounded_by_the_number_of_players() {
    find_log_lines("");
    let (mut pool, latch) = make_blocked_pool(Config::default());
    for number in 0..1000 {
        pool.add_task_with(
            make_empty_task(number),
            with_key((number % 10).into()).replace_pending(),
        )
        .unwrap();
    }
    (0..2).for_each(|_| {
        pool.add_task_with(
            task(|| ()).named("snapshot without callback"),
            with_key(99).replace_pending(),
        )
        .unwrap()
    });
    assert_eq!(
        tick_until(&mut pool, 990),
        Vec::from_iter((0..990).map(|number| (number, Err(Superseded))))
    );
    latch.open();
    assert_eq!(shut_down_pool(&mut pool), list_completed(990..1000));
    assert_eq!(
        (pool.stats().superseded, find_log_lines("snapshot without callback").len()),
        (991, 0)
    );
}

#[test]
fn only_the_directly_preceding_unstarted_snapshot_of_the_same_name_and_keys_is_replaced() {
    let token = CancelToken::new();
    let deadline = std::time::Instant::now() + HOUR;
    let cases = [
        (vec![("save", with_replacement()), ("save", with_replacement())], 1),
        (vec![("save", with_replacement().cancel_on(&token)), ("save", with_replacement())], 1),
        (vec![("save", with_replacement().delay(HOUR)), ("save", with_replacement())], 1),
        (
            vec![
                ("save", with_replacement().key(8)),
                ("save", with_key(8).key(7).replace_pending()),
            ],
            1,
        ),
        (vec![("save", with_key(7)), ("save", with_replacement())], 0),
        (vec![("save", with_replacement()), ("save", with_key(7))], 0),
        (vec![("save", with_replacement()), ("inventory", with_replacement())], 0),
        (vec![("save", with_replacement()), ("save", with_replacement().key(8))], 0),
        (vec![("save", with_replacement()), ("save", with_replacement().cancel_on(&token))], 0),
        (vec![("save", with_replacement()), ("save", with_replacement().deadline(deadline))], 0),
        (
            vec![
                ("save", with_replacement()),
                ("trade", with_key(7).key(8)),
                ("save", with_replacement()),
            ],
            0,
        ),
        (
            vec![
                ("save", with_replacement().key(8)),
                ("delta", with_key(8)),
                ("save", with_replacement().key(8)),
            ],
            0,
        ),
    ];
    for (index, (tasks, superseded_count)) in cases.into_iter().enumerate() {
        let mut pool = make_deterministic_pool();
        let task_count = tasks.len() as u32;
        for (number, (name, options)) in (0..).zip(tasks) {
            let record = move |outcomes: &mut Outcomes, result| outcomes.push((number, result));
            pool.add_task_with(task(|| ()).on_completed(record).named(name), options).unwrap();
        }
        let expected = (0..task_count)
            .map(|n| (n, if n < superseded_count { Err(Superseded) } else { Ok(()) }));
        assert_eq!(tick_once(&mut pool), Vec::from_iter(expected), "case {index}");
    }
}

#[test]
fn a_replacement_keeps_its_position_in_a_backlog() {
    let mut pool = make_deterministic_pool();
    pool.add_task_with(make_empty_task(0), with_replacement()).unwrap();
    pool.add_task(make_empty_task(1)).unwrap();
    pool.add_task_with(make_empty_task(2), with_replacement()).unwrap();
    assert_eq!(tick_once(&mut pool), [(0, Err(Superseded)), (2, Ok(())), (1, Ok(()))]);
}

/// A snapshot that runs `attempt` until it succeeds, with a back-off that outlasts the test.
fn make_snapshot(
    number: u32,
    mut attempt: impl FnMut() -> Result<(), &'static str> + Send + 'static,
) -> impl Task<Outcomes> {
    let save = task_with_retry(RetryPolicy::exponential(HOUR, HOUR), move |_| attempt());
    save.named("save").on_completed(move |outcomes: &mut Outcomes, result| {
        outcomes.push((number, result.map(Result::unwrap)));
    })
}

#[test]
fn a_delayed_snapshot_that_is_replaced_in_every_tick_is_saved_once_in_each_delay() {
    let mut pool = make_deterministic_pool();
    let mut outcomes = Outcomes::new();
    for tick in 0..1200 {
        pool.add_task_with(make_empty_task(tick), with_replacement().delay(millis(500))).unwrap();
        pool.advance(millis(50));
        pool.tick(&mut outcomes);
    }
    outcomes.retain(|outcome| outcome.1 != Err(Superseded));
    assert_eq!(outcomes, list_completed((9..1200).step_by(10)));
}

#[test]
fn a_replacement_keeps_its_own_due_time_if_that_is_earlier() {
    let mut pool = make_deterministic_pool();
    pool.add_task_with(make_empty_task(0), with_replacement().delay(HOUR)).unwrap();
    pool.add_task_with(make_empty_task(1), with_replacement().delay(millis(500))).unwrap();
    assert_eq!(tick_once(&mut pool), [(0, Err(Superseded))]);
    pool.advance(millis(500));
    assert_eq!(tick_once(&mut pool), list_completed([1]));
}

#[test]
fn a_snapshot_in_its_back_off_is_replaced() {
    for mut pool in [Pool::new(Config::default()).unwrap(), make_deterministic_pool()] {
        pool.add_task_with(make_snapshot(0, || Err("too large")), with_replacement()).unwrap();
        wait_until(|| {
            assert_eq!(tick_once(&mut pool), []);
            pool.stats().waiting.delay == 1
        });
        pool.add_task_with(make_snapshot(1, || Ok(())), with_replacement()).unwrap();
        assert_eq!(tick_until(&mut pool, 2), [(0, Err(Superseded)), (1, Ok(()))]);
    }
}

#[test]
fn a_snapshot_that_is_added_during_a_failing_attempt_replaces_it_afterwards() {
    let mut pool = Pool::new(Config::default()).unwrap();
    let latch = Latch::default();
    let blocker = latch.clone();
    let failing = make_snapshot(0, move || {
        blocker.wait();
        Err("too large")
    });
    pool.add_task_with(failing, with_replacement()).unwrap();
    latch.wait_for_arrivals(1);
    pool.add_task_with(make_snapshot(1, || Ok(())), with_replacement()).unwrap();
    wait_until(|| pool.stats().waiting.key == 1);
    latch.open();
    assert_eq!(tick_until(&mut pool, 2), [(0, Err(Superseded)), (1, Ok(()))]);
}

#[test]
fn a_replacement_that_waits_for_its_key_keeps_the_delay() {
    let mut pool = make_deterministic_pool();
    pool.add_task_with(make_empty_task(0), with_key(7)).unwrap();
    for number in 1..=2 {
        pool.add_task_with(make_empty_task(number), with_replacement().delay(HOUR)).unwrap();
    }
    assert_eq!(tick_once(&mut pool), [(1, Err(Superseded)), (0, Ok(()))]);
    pool.advance(HOUR);
    assert_eq!(tick_once(&mut pool), list_completed([2]));
}

#[test]
fn a_replacement_keeps_its_position_at_its_group_and_leaves_another_group() {
    for has_group in [true, false] {
        let mut pool = make_pool(2);
        let group = TaskGroup::with_max_running(1);
        let in_group = TaskOptions::new().group(&group);
        let latch = Latch::default();
        pool.add_task_with(task(latch.make_waiter()), in_group.clone()).unwrap();
        latch.wait_for_arrivals(1);
        pool.add_task_with(make_empty_task(0), with_replacement().group(&group)).unwrap();
        pool.add_task_with(make_empty_task(1), in_group).unwrap();
        wait_until(|| pool.stats().waiting.group == 2);
        let options = if has_group { with_replacement().group(&group) } else { with_replacement() };
        pool.add_task_with(make_empty_task(2), options).unwrap();
        let mut outcomes = tick_until(&mut pool, if has_group { 1 } else { 2 });
        latch.open();
        outcomes.extend(shut_down_pool(&mut pool));
        assert_eq!(outcomes, [(0, Err(Superseded)), (2, Ok(())), (1, Ok(()))]);
    }
}
