//! Statistics and warnings.

use std::time::Duration;

use tickpool::{Config, ManualClock, Stats, Task, TaskGroup, TaskStats, ThreadState, task};

use crate::support::*;

#[test]
fn stats_follow_tasks_through_the_pool() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    pool.add_tasks((0..32).map(make_empty_task)).unwrap();
    assert!(!pool.stats().is_busy());
    pool.add_task_with(make_empty_task(32), TaskOptions::new().key(1)).unwrap();
    let stats = pool.submitter().stats();
    assert_eq!((stats.all_threads, stats.busy_threads, stats.free_threads), (1, 1, 0));
    assert_eq!((stats.buffered_tasks, stats.finished_tasks, stats.pending_tasks), (33, 0, 34));
    assert!(stats.is_busy());

    latch.open();
    wait_until(|| pool.stats().finished_tasks == 34);
    let stats = pool.stats();
    assert_eq!((stats.free_threads, stats.buffered_tasks, stats.completed), (1, 0, 0));
    tick_once(&mut pool);
    let stats = pool.stats();
    assert_eq!(
        (stats.finished_tasks, stats.pending_tasks, stats.accepted, stats.completed),
        (0, 0, 34, 34)
    );
    assert_eq!((stats.peak_buffered_tasks, stats.peak_pending_tasks), (33, 34));

    let line = stats.to_string();
    assert!(line.starts_with(
        "threads 0/1 busy | tasks 0 buffered, 0 held, 0 finished | 34 completed, 0 failed"
    ));
    let json = serde_json::to_value(&stats).unwrap();
    assert!(json["completed"] == 34 && json["run_time"]["p99"].as_f64() > Some(0.0));
}

#[test]
fn peaks_are_recorded_without_a_call_to_stats() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    pool.add_tasks((0..500).map(make_empty_task)).unwrap();
    latch.open();
    tick_until(&mut pool, 500);
    assert_eq!((pool.stats().peak_buffered_tasks, pool.stats().peak_pending_tasks), (500, 501));
}

#[test]
fn each_thread_shows_its_task() {
    let (pool, latch) = make_blocked_pool(Config::default().thread_name("db"));
    let [thread] = &pool.threads()[..] else { panic!("there is one worker") };
    assert_eq!((&*thread.name, thread.state, thread.tasks_done), ("db-0", ThreadState::Busy, 0));
    assert!(thread.to_string().starts_with("db-0: Busy, 0 tasks done, running \"blocker\" for "));
    wait_until(|| {
        pool.threads()[0].current_task.as_ref().unwrap().running_for > Duration::from_millis(5)
    });
    latch.open();
    wait_until(|| pool.threads()[0].tasks_done == 1);
    assert_eq!(
        (pool.threads()[0].state, &pool.threads()[0].current_task),
        (ThreadState::Free, &None)
    );
}

#[test]
fn a_task_is_named_after_its_type_or_its_function() {
    assert!(Task::<Outcomes>::name(&make_scripted(0, [])).ends_with("::Scripted"));
    assert!(
        Task::<()>::name(&task(|| ())).contains("a_task_is_named_after_its_type_or_its_function")
    );
    assert_eq!(
        Task::<()>::name(&Box::new(task(|| ()).named("save").on_completed(|_, _| ()))),
        "save"
    );
}

#[test]
fn percentiles_separate_queue_wait_from_run_time() {
    let mut pool = make_deterministic_pool();
    assert_eq!(pool.stats().queue_wait.p99, Duration::ZERO);
    for millis in 1..=100 {
        pool.add_task(make_empty_task(0)).unwrap();
        pool.advance(Duration::from_millis(millis));
        tick_once(&mut pool);
    }
    let wait = pool.stats().queue_wait;
    let run = pool.stats().run_time;
    for (estimate, millis) in [(wait.p50, 50.0), (wait.p90, 90.0), (wait.p99, 99.0)] {
        assert!((0.87..1.13).contains(&(estimate.as_secs_f64() * 1e3 / millis)), "{wait:?}");
    }
    assert!(run.p99 < Duration::from_micros(1));

    let mut pool = make_pool(1);
    pool.add_task(make_task(0, || std::thread::sleep(Duration::from_millis(10)))).unwrap();
    tick_until(&mut pool, 1);
    assert!(pool.stats().run_time.p50 > Duration::from_millis(8));
}

#[test]
fn a_slow_task_is_named_once_without_a_tick_and_only_a_lasting_backlog_is_warned_of() {
    find_log_lines("");
    let pools = [("slow", 0.01), ("high-limit", 3600.0), ("silent", 0.0)];
    let pools = pools.map(|(name, limit)| {
        make_blocked_pool(
            Config::default().thread_name(name).slow_task(Duration::from_secs_f64(limit)),
        )
    });
    let mut bursts = Pool::new(Config::default().thread_name("bursts")).unwrap();
    pools[0].0.add_tasks((0..100).map(make_empty_task)).unwrap();
    wait_until(|| {
        bursts.add_tasks((0..1000).map(make_empty_task)).unwrap();
        tick_until(&mut bursts, 1000);
        std::thread::park_timeout(Duration::from_millis(10));
        !find_log_lines("\"slow\" has had a backlog for 5s").is_empty()
    });
    let slow = find_log_lines("has a slow task on slow-0");
    assert!(slow.len() == 1 && slow[0].contains("\"blocker\""), "{slow:?}");
    for absent in ["on high-limit-0", "on silent-0", "\"bursts\" has had", "\"high-limit\" has had"]
    {
        assert_eq!(find_log_lines(absent), [""; 0]);
    }
    pools.iter().for_each(|(_, latch)| latch.open());
}

#[test]
fn stats_by_name_are_exact_sorted_by_cost_and_include_budgeted_callbacks() {
    let clock = ManualClock::new();
    let mut pool = Pool::deterministic_with_clock(Config::default(), &clock).unwrap();
    let add_task = |name, run_millis, callback_millis| {
        let on_worker = clock.clone();
        let on_main = clock.clone();
        let work = task(move || {
            on_worker.advance(millis(run_millis));
            assert_ne!(run_millis, 2);
        });
        pool.add_task(
            work.named(name).on_completed(move |_, _| on_main.advance(millis(callback_millis))),
        )
        .unwrap();
    };
    (0..400).for_each(|_| add_task("fast query", 1, 0));
    add_task("fast query", 2, 0);
    add_task("slow\nquery", 900, 30);
    pool.tick_within(&mut Outcomes::new(), HOUR);
    let rows = pool.stats_by_name();
    let summarise = |row: &TaskStats| {
        (
            row.name,
            row.run_count,
            row.failure_count,
            row.total_run_time,
            row.max_run_time,
            row.total_callback_time,
        )
    };
    let expected = [
        ("slow\nquery", 1, 0, millis(900), millis(900), millis(30)),
        ("fast query", 401, 1, millis(402), millis(2), millis(0)),
    ];
    assert_eq!(Vec::from_iter(rows.iter().map(summarise)), expected);
    assert!(rows[0].queue_wait.p50 > millis(350) && rows[1].run_time.p99 < millis(2));
    let table = TaskStats::format_table(&rows).to_string();
    assert!(
        table.lines().count() == 3 && table.lines().nth(1).unwrap().ends_with(r"slow\nquery"),
        "{table}"
    );
    assert_eq!(serde_json::to_value(&rows).unwrap()[0]["max_run_time"], 0.9);
}

#[test]
fn names_beyond_the_limit_share_one_row() {
    static NAMES: std::sync::LazyLock<Vec<String>> =
        std::sync::LazyLock::new(|| Vec::from_fn(3000, |it| it.to_string()));
    let mut pool = make_deterministic_pool();
    pool.add_tasks(NAMES.iter().map(|name| task(|| ()).named(name))).unwrap();
    tick_once(&mut pool);
    let rows = pool.stats_by_name();
    assert_eq!(
        (rows.len(), rows.iter().find(|row| row.name == "(other)").unwrap().run_count),
        (257, 3000 - 256)
    );
}

#[test]
fn waiting_tasks_are_counted_by_cause_and_the_longest_key_queues_are_listed() {
    let mut pool = make_pool(1);
    let group = TaskGroup::with_max_running(1);
    let latch = Latch::default();
    let other_pool = make_pool(1);
    other_pool.add_task_with(task(latch.make_waiter()), TaskOptions::new().group(&group)).unwrap();
    latch.wait_for_arrivals(1);
    pool.add_task_with(make_empty_task(0), TaskOptions::new().group(&group)).unwrap();
    // Under the CPU limit, kinds start in any order, so each task reaches its state before the next.
    wait_until(|| pool.stats().waiting.group == 1);
    pool.add_task(task(latch.make_waiter())).unwrap();
    latch.wait_for_arrivals(2);
    for key in [1, 2, 2, 2, 3, 3, 2] {
        pool.add_task_with(task(|| ()).named("save"), with_key(key).delay(HOUR)).unwrap();
    }
    pool.add_tasks((0..2).map(make_empty_task)).unwrap();
    wait_until(|| {
        let Stats { waiting, oldest_waiting, longest_running, .. } = pool.stats();
        [waiting.worker, waiting.key, waiting.delay, waiting.group] == [2, 4, 3, 1]
            && oldest_waiting.min(longest_running) > millis(20)
    });
    let queues = pool.longest_key_queues(1);
    assert_eq!(
        (queues.len(), queues[0].key, queues[0].waiting_count, queues[0].task_name),
        (1, 2, 3, "save")
    );
    latch.open();
    tick_until(&mut pool, 3);
}

#[test]
fn every_slow_task_is_reported_or_counted() {
    find_log_lines("");
    let mut pool =
        Pool::new(Config::default().thread_name("slow-tasks").slow_task(millis(5))).unwrap();
    pool.add_tasks((0..20).map(|_| task(|| std::thread::sleep(millis(8))).named("query"))).unwrap();
    shut_down_pool(&mut pool);
    let count_tasks = |line: &String| {
        line.split_once(" ran ").map_or(1, |it| it.1.split(' ').next().unwrap().parse().unwrap())
    };
    let lines = find_log_lines("WARN pool \"slow-tasks\"");
    assert!(
        lines.iter().map(count_tasks).sum::<usize>() == 20
            && lines.iter().all(|it| it.contains("\"query\"")),
        "{lines:?}"
    );
}

#[test]
fn a_factory_that_hangs_is_shown_and_warned_of() {
    find_log_lines("");
    let latch = Latch::default();
    let hanging = latch.clone();
    let config = Config::default().init_create(0).thread_name("connecting");
    let pool = tickpool::ThreadPool::<(), ()>::with_resource(config, move || {
        hanging.wait();
        Ok::<_, String>(())
    })
    .unwrap();
    pool.add_tasks((0..20).map(|_| task(|| ()))).unwrap();
    assert!(wait_for_log_line("WARN pool \"connecting\"").contains("for its resource factory"));
    wait_until(|| pool.stats().starting_threads == 8);
    assert!(pool.stats().waiting.worker == 20 && pool.stats().oldest_waiting >= millis(2000));
    latch.open();
}

#[test]
fn the_oldest_wait_covers_tasks_that_wait_for_a_key_and_none_that_wait_for_a_delay() {
    let mut pool = make_deterministic_pool();
    pool.add_task_with(make_empty_task(0), with_key(7).delay(HOUR)).unwrap();
    tick_once(&mut pool);
    pool.advance(millis(500));
    assert_eq!(pool.stats().oldest_waiting, Duration::ZERO);
    pool.add_task_with(make_empty_task(1), with_key(7)).unwrap();
    tick_once(&mut pool);
    pool.advance(millis(300));
    assert_eq!(pool.stats().oldest_waiting, millis(300));
}
