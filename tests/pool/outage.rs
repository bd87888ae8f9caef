//! A shutdown while the database is down, or has just recovered.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures_lite::future::yield_now;
use tickpool::{
    Config, ManualClock, RetryPolicy, ShutdownTimeout, Task, ThreadPool, TickExecutor, Worker,
    shutdown_all, task_with_retry, task_with_worker, write_with_retry,
};

use crate::support::*;

const POLICY: RetryPolicy = RetryPolicy::exponential(millis(10), millis(80));

/// The numbers of the writes that are safe to replay, in the order that they came back.
type ReplayList = Vec<u32>;

fn make_pools() -> [ThreadPool<ReplayList>; 2] {
    [ThreadPool::new, ThreadPool::deterministic].map(|start| start(Config::default()).unwrap())
}

fn make_write(number: u32, attempt: fn() -> Result<(), &'static str>) -> impl Task<ReplayList> {
    let write = write_with_retry(POLICY, number, move |_, _| attempt());
    write.on_completed(|replay_list: &mut ReplayList, result| {
        if let Err(failure) = result
            && failure.is_shut_down()
        {
            replay_list.push(failure.data);
        }
    })
}

/// An attempt that fails five times, and then succeeds.
fn make_flaky_attempt() -> impl FnMut(&mut Worker) -> Result<(), &'static str> + Send {
    let attempts = Counter::default();
    move |_| (attempts.increment() >= 5).ok_or("down")
}

#[test]
fn writes_come_back_in_key_order_although_one_is_delayed_beyond_the_deadline() {
    for mut pool in make_pools() {
        for (number, options) in [(1, with_key(7)), (2, with_key(7).delay(HOUR)), (3, with_key(7))]
        {
            pool.add_task_with(make_write(number, || Err("down")), options).unwrap();
        }
        let mut replay_list = ReplayList::new();
        let timeout = ShutdownTimeout::with_grace_period(millis(200), TIMEOUT);
        let report = pool.shutdown(&mut replay_list, timeout);
        assert_eq!((replay_list, report.shut_down), (vec![1, 2, 3], 3));
    }
}

#[test]
fn a_write_that_panicked_is_not_replayed_over_a_later_one_that_committed() {
    for mut pool in make_pools() {
        pool.add_task_with(make_write(1, || panic_quietly("in the driver")), with_key(7)).unwrap();
        pool.add_task_with(make_write(2, || Ok(())), with_key(7)).unwrap();
        pool.add_task_with(make_write(3, || Err("down")), with_key(7)).unwrap();
        let mut replay_list = ReplayList::new();
        wait_until(|| {
            pool.tick(&mut replay_list);
            pool.stats().completed == 1
        });
        pool.shutdown(&mut replay_list, ShutdownTimeout::with_grace_period(millis(0), TIMEOUT));
        assert_eq!(replay_list, [3]);
    }
}

#[test]
fn a_shutdown_shortens_the_back_off_of_a_factory() {
    // The back-off after this many failures is at least 1 s.
    const FAILURE_COUNT: usize = 9;

    // A stalled machine can miss the deadline, so the scenario is repeated until it succeeds. With
    // the full back-off, it never does.
    wait_until(|| {
        let (sender, failure_times) = mpsc::channel();
        let call_count = Counter::default();
        let connect = move || {
            if call_count.increment() >= FAILURE_COUNT {
                return Ok(());
            }
            sender.send(Instant::now()).unwrap();
            Err("refused")
        };
        let config = Config::default().init_create(0).max_create(1);
        let mut pool = Pool::with_resource(config, connect).unwrap();
        pool.add_tasks((0..100).map(make_empty_task)).unwrap();
        let times = (0..FAILURE_COUNT).map(|_| failure_times.recv_timeout(TIMEOUT).unwrap());
        let deadline = times.max().unwrap() + millis(900);
        let mut outcomes = Outcomes::new();
        pool.shutdown(&mut outcomes, deadline.saturating_duration_since(Instant::now()));
        outcomes == list_completed(0..100)
    });
}

#[test]
fn a_deterministic_pool_runs_every_task_if_its_factory_recovers_shortly_before_the_deadline() {
    let outage_duration = Duration::from_secs(60);
    let timeout = Duration::from_secs(3);
    for remaining_time in [1300, 100].map(millis) {
        let clock = ManualClock::new();
        let start = clock.now();
        let recovery_time = start + outage_duration + timeout - remaining_time;
        let factory_clock = clock.clone();
        let call_count = Counter::default();
        let connect = move || {
            (call_count.increment() == 0 || factory_clock.now() >= recovery_time).ok_or("refused")
        };
        let mut pool =
            Pool::deterministic_with_resource_and_clock(Config::default(), &clock, connect)
                .unwrap();
        pool.add_task(task_with_worker(Worker::rebuild_resource)).unwrap();
        tick_once(&mut pool);
        pool.add_tasks((0..100).map(make_empty_task)).unwrap();
        while clock.now() < start + outage_duration {
            assert_eq!(tick_once(&mut pool), []);
            clock.advance(millis(50));
        }

        let mut outcomes = Outcomes::new();
        let report = pool.shutdown(&mut outcomes, timeout);
        assert!(report.is_clean(), "recovery {remaining_time:?} before the deadline: {report:?}");
        assert_eq!(outcomes, list_completed(0..100));
    }
}

#[test]
fn a_threaded_pool_gets_its_timeout_in_real_time_beside_a_busy_game_time_executor() {
    let mut pool = Pool::new(Config::default()).unwrap();
    let mut executor = TickExecutor::<Outcomes>::with_clock(&ManualClock::new());
    executor.spawn::<()>(async |_| {
        loop {
            yield_now().await;
        }
    });
    let save = pool.spawn(task_with_retry(POLICY, make_flaky_attempt())).unwrap();
    let report = shutdown_all(&mut Outcomes::new(), TIMEOUT, &mut [&mut executor, &mut pool]);
    assert_eq!((save.wait(), report.shut_down, report.unfinished_functions), (Ok(Ok(())), 0, 1));
}

#[test]
fn a_game_time_function_gets_the_results_of_a_threaded_pool_before_its_timeout() {
    let mut pool = Pool::new(Config::default()).unwrap();
    let mut executor = TickExecutor::<Outcomes>::with_clock(&ManualClock::new());
    let submitter = pool.submitter();
    executor.spawn(async move |context| {
        for number in 0..3 {
            let save = submitter.spawn(task_with_retry(POLICY, make_flaky_attempt())).unwrap();
            assert_eq!(context.timeout(TIMEOUT, save).await, Ok(Ok(Ok(()))));
            context.with_state(|outcomes| outcomes.push((number, Ok(()))));
            // The pool is idle, so the game's clock jumps.
            context.sleep(HOUR).await;
        }
    });
    let mut outcomes = Outcomes::new();
    let report = shutdown_all(&mut outcomes, 4 * HOUR, &mut [&mut executor, &mut pool]);
    assert!(report.is_clean(), "{report:?}");
    assert_eq!(outcomes, list_completed(0..3));
}
