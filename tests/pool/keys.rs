//! Keys and priorities.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickpool::{CancelToken, Config, Priority, Task, TaskError, TaskState, Worker, task};

use crate::support::*;

#[test]
fn saves_of_one_player_keep_their_order_and_never_overlap() {
    let mut pool = make_pool(8);
    let players: Arc<[Mutex<u32>; 5]> = Arc::default();
    for number in 0..2000 {
        let players = players.clone();
        let player = number % 5;
        let save = make_task(number, move || {
            let mut version = players[player as usize].try_lock().unwrap();
            assert_eq!(*version, number / 5);
            *version += 1;
        });
        let priority = [Priority::Low, Priority::Normal, Priority::High][number as usize % 3];
        let delay = Duration::from_millis(u64::from(number % 97 == 0));
        pool.add_task_with(
            save,
            TaskOptions::new().key(player.into()).priority(priority).delay(delay),
        )
        .unwrap();
    }
    let mut outcomes = shut_down_pool(&mut pool);
    outcomes.sort_by_key(|outcome| outcome.0 % 5);
    assert_eq!(outcomes, list_completed((0..5).flat_map(|player| (player..2000).step_by(5))));
}

#[test]
fn a_retried_task_is_not_overtaken() {
    let mut pool = make_pool(4);
    let steps = [
        TaskState::RetryAfter(Duration::from_millis(5)),
        TaskState::ContinueOnMain,
        TaskState::ContinueOnWorker,
    ];
    pool.add_task_with(make_scripted(0, steps), TaskOptions::new().key(u64::MAX)).unwrap();
    pool.add_task_with(
        make_empty_task(1),
        TaskOptions::new().key(u64::MAX).priority(Priority::High),
    )
    .unwrap();
    assert_eq!(tick_until(&mut pool, 2), list_completed(0..2));
}

#[test]
fn a_task_holds_its_key_until_presented_and_its_successors_occupy_no_worker() {
    let mut pool = make_pool(1);
    (0..3).for_each(|n| pool.add_task_with(make_scripted(n, []), with_key(0)).unwrap());
    pool.spawn(task(|| ())).unwrap().wait().unwrap();
    let stats = pool.stats();
    assert_eq!((stats.finished_tasks, stats.waiting.key, stats.buffered_tasks), (1, 2, 0));
    assert_eq!(tick_until(&mut pool, 3), list_completed(0..3));
}

#[test]
fn closures_release_their_key_without_a_tick_and_are_presented_in_key_order() {
    let mut pool = make_pool(8);
    (0..500).for_each(|n| pool.add_task_with(make_empty_task(n), with_key(7)).unwrap());
    wait_until(|| pool.stats().finished_tasks == 500);
    assert_eq!(tick_once(&mut pool), list_completed(0..500));
}

#[test]
fn a_task_that_releases_its_key_early_and_continues_goes_to_the_back_of_its_queue() {
    struct EarlyReleaseTask(Scripted);

    impl Task<Outcomes> for EarlyReleaseTask {
        fn process(&mut self, _: &mut Worker) {}

        fn present(&mut self, outcomes: &mut Outcomes) -> TaskState {
            self.0.present(outcomes)
        }

        fn holds_keys_until_presented(&self) -> bool {
            false
        }
    }

    let mut pool = make_deterministic_pool();
    pool.add_task_with(
        EarlyReleaseTask(make_scripted(0, [TaskState::ContinueOnWorker])),
        with_key(1),
    )
    .unwrap();
    pool.add_task_with(make_empty_task(1), with_key(1)).unwrap();
    pool.add_task_with(make_empty_task(2), with_key(1).delay(HOUR)).unwrap();
    assert_eq!([tick_once(&mut pool), tick_once(&mut pool)], [list_completed([1]), vec![]]);
    pool.advance(HOUR);
    assert_eq!(tick_once(&mut pool), list_completed([2, 0]));
}

#[test]
fn trades_in_any_key_order_exclude_each_other_and_never_deadlock() {
    let mut pool = make_pool(8);
    let mut random = fastrand::Rng::with_seed(1);
    let last_trades: Arc<[Mutex<u32>; 6]> = Arc::default();
    for number in 1..=3000 {
        let last_trades = last_trades.clone();
        let keys = [(); 3].map(|()| random.u64(..6));
        let trade = make_task(number, move || {
            let players = (0..6).filter(|player| keys.contains(player));
            let guards: Vec<_> =
                players.map(|player| last_trades[player as usize].try_lock().unwrap()).collect();
            guards
                .into_iter()
                .for_each(|mut last| assert!(std::mem::replace(&mut *last, number) < number));
        });
        pool.add_task_with(trade, TaskOptions::new().keys(keys)).unwrap();
    }
    assert_eq!(sort_outcomes(shut_down_pool(&mut pool)), list_completed(1..=3000));
}

#[test]
fn a_cancelled_trade_releases_the_keys_that_it_has_acquired_and_a_refused_one_acquires_none() {
    let mut pool = Pool::deterministic(Config::default().max_pending(3)).unwrap();
    let token = CancelToken::new();
    pool.add_task_with(make_empty_task(0), with_key(1).delay(HOUR)).unwrap();
    pool.add_task_with(make_empty_task(1), TaskOptions::new().keys([2, 1, 2]).cancel_on(&token))
        .unwrap();
    pool.add_task_with(make_empty_task(2), with_key(2)).unwrap();
    assert!(pool.add_task_with(make_empty_task(9), TaskOptions::new().keys([1, 3])).is_err());
    assert_eq!(tick_once(&mut pool), []);
    token.cancel();
    assert_eq!(tick_once(&mut pool), [(1, Err(TaskError::Cancelled)), (2, Ok(()))]);
    pool.add_task_with(make_empty_task(3), with_key(3)).unwrap();
    assert_eq!(tick_once(&mut pool), list_completed([3]));
}

#[test]
fn a_task_inherits_the_priority_of_those_that_wait_for_its_keys() {
    let mut pool = make_deterministic_pool();
    pool.add_tasks((100..6100).map(make_empty_task)).unwrap();
    for player in 0..10 {
        let key = u64::from(player);
        let number = 3 * player;
        pool.add_task_with(make_empty_task(number), with_priority(Priority::Low).key(100 + key))
            .unwrap();
        pool.add_task_with(
            make_empty_task(number + 1),
            with_priority(Priority::Low).keys([key, 100 + key]),
        )
        .unwrap();
        pool.add_task_with(make_empty_task(number + 2), with_priority(Priority::High).key(key))
            .unwrap();
    }
    assert_eq!(sort_outcomes(tick_once(&mut pool)[..30].to_vec()), list_completed(0..30));
}

#[test]
fn low_priority_tasks_never_hold_the_last_worker() {
    let mut pool = make_pool(8);
    let latch = Latch::default();
    (0..8).for_each(|n| {
        pool.add_task_with(make_task(n, latch.make_waiter()), with_priority(Priority::Low)).unwrap()
    });
    latch.wait_for_arrivals(7);
    pool.add_task_with(make_empty_task(8), with_priority(Priority::High)).unwrap();
    assert_eq!((tick_until(&mut pool, 1), latch.arrival_count()), (list_completed([8]), 7));
    latch.open();
    assert_eq!(sort_outcomes(tick_until(&mut pool, 8)), list_completed(0..8));
}

#[test]
fn a_failed_task_releases_its_key_and_a_finished_key_can_be_used_again() {
    let mut pool = make_pool(2);
    for _ in 0..200 {
        pool.add_task_with(make_task(0, || panic_quietly("save")), TaskOptions::new().key(1))
            .unwrap();
        pool.add_task_with(make_empty_task(1), TaskOptions::new().key(1)).unwrap();
        assert_eq!(tick_until(&mut pool, 2), [(0, Err(make_panic_error("save"))), (1, Ok(()))]);
    }
}

#[test]
fn higher_priorities_overtake_a_backlog() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    (30..40).for_each(|n| {
        pool.add_task_with(make_empty_task(n), TaskOptions::new().priority(Priority::Low)).unwrap()
    });
    pool.add_tasks((10..30).map(make_empty_task)).unwrap();
    (0..10).for_each(|n| {
        pool.add_task_with(make_empty_task(n), TaskOptions::new().priority(Priority::High)).unwrap()
    });
    latch.open();
    assert_eq!(tick_until(&mut pool, 40), list_completed(0..40));
}

#[test]
fn a_high_priority_overtakes_tasks_with_options_however_many_precede_it() {
    for preceding_count in [0, 2000] {
        let (mut pool, latch) = make_blocked_pool(Config::default());
        let submitter = pool.submitter();
        let first = make_task(0, move || {
            let add = |n, options| submitter.add_task_with(make_empty_task(n), options).unwrap();
            (3..3 + preceding_count).for_each(|n| add(n, TaskOptions::new().key(n.into())));
            add(1, TaskOptions::new().priority(Priority::High));
        });
        pool.add_task(first).unwrap();
        pool.add_task_with(make_empty_task(2), TaskOptions::new().key(0)).unwrap();
        latch.open();
        assert_eq!(tick_until(&mut pool, 2)[..2], list_completed([0, 1]));
    }
}

#[test]
fn no_priority_starves() {
    for (higher, lower) in [
        (Priority::High, Priority::Low),
        (Priority::High, Priority::Normal),
        (Priority::Normal, Priority::Low),
    ] {
        let mut pool = make_deterministic_pool();
        (0..2).for_each(|_| {
            pool.add_task_with(make_empty_task(0), TaskOptions::new().priority(lower)).unwrap()
        });
        (1..200).for_each(|n| {
            pool.add_task_with(make_empty_task(n), TaskOptions::new().priority(higher)).unwrap()
        });
        let outcomes = tick_once(&mut pool);
        let indices: Vec<_> = (0..outcomes.len()).filter(|&index| outcomes[index].0 == 0).collect();
        assert_eq!(indices, [64, 129]);
    }
}

#[test]
fn a_task_that_continues_inherits_the_priority_of_one_that_arrived_while_it_ran() {
    let mut pool = make_deterministic_pool();
    let continuing = make_scripted(0, [TaskState::ContinueOnWorker]);
    pool.add_task_with(continuing, with_priority(Priority::Low).key(7)).unwrap();
    pool.run_tasks();
    pool.add_task_with(make_empty_task(1), with_priority(Priority::High).key(7)).unwrap();
    assert_eq!(tick_once(&mut pool), []);
    pool.add_task(make_empty_task(2)).unwrap();
    assert_eq!(tick_once(&mut pool), list_completed([0, 2]));
}

#[test]
fn a_task_that_continues_keeps_its_low_priority_if_none_waits_for_its_key() {
    let mut pool = make_deterministic_pool();
    let continuing = make_scripted(0, [TaskState::ContinueOnWorker]);
    pool.add_task_with(continuing, with_priority(Priority::Low).key(7)).unwrap();
    assert_eq!(tick_once(&mut pool), []);
    pool.add_task(make_empty_task(1)).unwrap();
    assert_eq!(tick_once(&mut pool), list_completed([1, 0]));
}
