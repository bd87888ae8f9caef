//! A pool's threads and wake-ups as `/proc` reports them, and growth under `RLIMIT_AS`. The tests
//! run serially.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod support;

use std::time::Duration;
use std::{fs, thread};

use support::*;
use tickpool::{CancelToken, CheckQueue, Config, TaskError, TaskHandle, task};

/// The number after `field` in a `status` file.
fn parse_number(status: &str, field: &str) -> u64 {
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The voluntary context switch count of each thread whose name starts with `name`.
fn count_parks(name: &str) -> Vec<u64> {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        threads.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("status")).ok());
    let named = statuses.filter(|status| status.starts_with(&format!("Name:\t{name}")));
    named.map(|status| parse_number(&status, "\nvoluntary_ctxt_switches:")).collect()
}

#[test]
fn an_idle_pool_and_an_idle_queue_never_wake() {
    let _guard = lock_process();
    let mut pool = Pool::new(Config::default().thread_name("idle")).unwrap();
    let queue = CheckQueue::new(2, 8).unwrap();
    let token = CancelToken::new();
    run_round(&queue, [|| Ok::<_, ()>(()); 100]).unwrap();
    pool.add_task_with(make_empty_task(0), TaskOptions::new().delay(HOUR).cancel_on(&token))
        .unwrap();
    (0..20_000).for_each(|n| {
        pool.add_task_with(make_empty_task(n), TaskOptions::new().key((n / 2).into())).unwrap()
    });
    tick_until(&mut pool, 20_000);
    // The supervisor samples only while tasks wait for the CPU limit, as some of these do.
    pool.add_tasks((0..100).map(|number| make_task(number, || spin_for(millis(3))))).unwrap();
    tick_until(&mut pool, 100);

    // Longer than any period in the pool, and the main loop keeps ticking.
    wait_until(|| {
        let before = [count_parks("idle"), count_parks("checkqueue")];
        for _ in 0..25 {
            thread::sleep(Duration::from_millis(100));
            tick_once(&mut pool);
        }
        before.iter().all(|threads| threads.len() >= 2)
            && before == [count_parks("idle"), count_parks("checkqueue")]
    });
}

#[test]
fn an_idle_pool_wakes_for_a_delay_a_deadline_and_a_cancellation() {
    let _guard = lock_process();
    let pool = Pool::new(Config::default().thread_name("parked")).unwrap();
    let token = CancelToken::new();
    // The supervisor of an active pool wakes periodically, which would mask a missing notification.
    let wait_until_idle = || {
        wait_until(|| {
            let before = count_parks("parked:");
            thread::sleep(Duration::from_millis(250));
            before == count_parks("parked:")
        })
    };
    let add = |options| pool.spawn_with(task(|| ()), options).unwrap();
    let wait_for_outcome = |mut handle: TaskHandle<()>| handle.wait_timeout(TIMEOUT).unwrap();
    let short_delay = Duration::from_millis(5);

    let autosave = add(TaskOptions::new().delay(HOUR).cancel_on(&token));
    wait_until_idle();
    assert_eq!(wait_for_outcome(add(TaskOptions::new().delay(short_delay))), Ok(()));
    wait_until_idle();
    let expiring = add(TaskOptions::new().delay(HOUR).deadline(pool.now() + short_delay));
    assert_eq!(wait_for_outcome(expiring), Err(TaskError::DeadlineExpired));
    wait_until_idle();
    token.cancel();
    assert_eq!(wait_for_outcome(autosave), Err(TaskError::Cancelled));
    wait_until_idle();
    let added_after_cancel = add(TaskOptions::new().delay(HOUR).cancel_on(&token));
    assert_eq!(wait_for_outcome(added_after_cancel), Err(TaskError::Cancelled));
}

#[test]
fn tasks_at_a_low_rate_cost_about_one_wake_up_each() {
    let _guard = lock_process();
    let mut pool = Pool::new(Config::default().thread_name("low-rate").init_create(8)).unwrap();
    let count_total_parks = || count_parks("low-rate-").iter().sum::<u64>();
    wait_until(|| count_parks("low-rate-").len() == 8);
    let before = count_total_parks();
    for number in 0..300 {
        pool.add_task(make_empty_task(number)).unwrap();
        thread::sleep(Duration::from_micros(300));
        tick_until(&mut pool, 1);
    }
    assert!((1..450).contains(&(count_total_parks() - before)));
}

#[test]
fn no_thread_outlives_its_pool_or_queue() {
    let _guard = lock_process();
    let pool = Pool::new(Config::default().thread_name("brief")).unwrap();
    let latch = Latch::default();
    let queue = CheckQueue::new(3, 8).unwrap();
    let exits = Counter::default();
    thread_local!(static EXIT: std::cell::Cell<Option<Box<dyn Send>>> = const { std::cell::Cell::new(None) });
    for _ in 0..8 {
        let wait = latch.make_waiter();
        let exit = exits.make_drop_guard();
        pool.add_task(task(move || {
            EXIT.set(Some(Box::new(exit)));
            wait();
        }))
        .unwrap();
    }
    latch.wait_for_arrivals(8);
    wait_until(|| (count_parks("brief").len(), count_parks("checkqueue").len()) == (9, 3));
    latch.open();
    drop((pool, queue));
    assert_eq!(exits.get(), 8);
    wait_until(|| count_parks("brief").is_empty() && count_parks("checkqueue").is_empty());
}

#[test]
fn workers_continue_when_thread_creation_fails_and_grow_once_it_succeeds() {
    fn limit_address_space(bytes: libc::rlim_t) {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is valid for both calls.
        unsafe {
            assert_eq!(libc::getrlimit(libc::RLIMIT_AS, &raw mut limit), 0);
            limit.rlim_cur = bytes.min(limit.rlim_max);
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &raw const limit), 0);
        }
    }
    const STACK_SIZE: usize = 512 << 20;
    let _guard = lock_process();
    find_log_lines("");
    let mut pool = Pool::new(Config::default().stack_size(STACK_SIZE)).unwrap();
    let first = Latch::default();
    let second = Latch::default();
    pool.add_task(make_task(0, first.make_waiter())).unwrap();
    first.wait_for_arrivals(1);

    let bytes_in_use =
        1024 * parse_number(&fs::read_to_string("/proc/self/status").unwrap(), "VmSize:");
    limit_address_space((bytes_in_use + STACK_SIZE as u64 / 2) as libc::rlim_t);
    pool.add_tasks((1..3).map(|n| make_task(n, second.make_waiter()))).unwrap();
    wait_until(|| !find_log_lines("the system refused a thread").is_empty());
    first.open();
    assert_eq!(tick_until(&mut pool, 1), list_completed([0]));
    second.wait_for_arrivals(1);
    assert_eq!(pool.stats().threads_started, 1);

    limit_address_space(libc::RLIM_INFINITY);
    second.wait_for_arrivals(2);
    second.open();
    assert_eq!(sort_outcomes(shut_down_pool(&mut pool)), list_completed(1..3));
}

#[test]
fn the_supervisor_sleeps_between_attempts_to_start_a_worker() {
    let _guard = lock_process();
    let attempts = Counter::default();
    let counted = attempts.clone();
    let config = Config::default().init_create(0).pre_create(1).thread_name("outage");
    let pool =
        tickpool::ThreadPool::<(), ()>::with_resource(config, move || Err(counted.increment()))
            .unwrap();
    pool.add_task(task(|| ())).unwrap();
    wait_until(|| attempts.get() >= 7);
    // The six back-off delays so far add up to 630 ms, and Linux counts in hundredths of a second.
    let stats = fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    let fields = stats
        .filter_map(|stat| Some(stat.split_once("(outage:watch)")?.1.to_owned()))
        .next()
        .unwrap();
    assert!(
        fields
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|time| time.parse::<u32>().unwrap())
            .sum::<u32>()
            < 10
    );
}
