//! The CPU limit with real threads. All pools of a process share it, so the tests run one at a time.
//! Its policy is tested on an injected clock in `src/cpu_limit/simulator`.

mod support;

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use support::*;
use tickpool::{CheckQueue, Config, Priority, task};

fn count_cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// A pool with more workers than the machine has cores.
fn make_large_pool() -> Pool {
    Pool::new(Config::default().max_create(count_cores() + 6)).unwrap()
}

/// Returns once `pool` has more CPU tasks of `duration` waiting than any test can run. Dropping the
/// guard makes the remaining ones return immediately.
fn start_backlog(pool: &Pool, duration: Duration, priority: Priority) -> OnDrop<impl Fn() + use<>> {
    let is_stopped = Flag::default();
    for _ in 0..5000 * count_cores() {
        let is_stopped = is_stopped.clone();
        let work = task(move || spin_for(if is_stopped.get() { Duration::ZERO } else { duration }));
        pool.add_task_with(work.named("backlog"), with_priority(priority)).unwrap();
    }
    let guard = OnDrop(move || is_stopped.set(true));
    wait_until(|| pool.stats().waiting.cpu_limit > 0);
    guard
}

/// Runs CPU tasks one after the other. Without a free permit, the limit still starts four tasks a
/// second, so these are too many to complete within `TIMEOUT` in that way.
#[track_caller]
fn assert_permit_is_free(pool: &Pool) {
    let start = Instant::now();
    for number in 0..300 {
        let work = task(move || {
            spin_for(millis(2));
            number
        });
        let remaining_time = TIMEOUT.saturating_sub(start.elapsed());
        assert_eq!(pool.spawn(work).unwrap().wait_timeout(remaining_time), Some(Ok(number)));
    }
}

#[test]
fn without_protect_tick_and_in_a_shutdown_every_worker_runs() {
    let _guard = lock_process();
    for protects_tick in [false, true] {
        let mut pool = make_large_pool();
        let backlog = start_backlog(&pool, millis(20), Priority::Normal);
        let worker_count = pool.config().max_create;
        let submitter = pool.submitter();
        let watcher = thread::spawn(move || {
            wait_until(|| submitter.stats().busy_threads == worker_count);
            drop(backlog);
        });
        if protects_tick {
            shut_down_pool(&mut pool);
        } else {
            pool.reconfigure(pool.config().protect_tick(false)).unwrap();
        }
        watcher.join().unwrap();
    }
}

#[test]
fn blocking_tasks_reach_the_thread_limit_beside_a_cpu_backlog() {
    let _guard = lock_process();
    for duration in [Duration::from_micros(50), millis(20)] {
        let (pool, latch) = (make_large_pool(), Latch::default());
        let _backlog = start_backlog(&pool, duration, Priority::Normal);
        pool.add_tasks((0..6).map(|_| task(latch.make_waiter()))).unwrap();
        latch.wait_for_arrivals(6);
        // `waiting.cpu_limit` would be 0 whenever these tasks leave no worker free.
        assert!(pool.stats().buffered_tasks > 0, "the blocking tasks waited for the backlog");
        latch.open();
    }
}

#[test]
fn short_tasks_start_while_a_long_task_holds_each_permit() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let _backlog = start_backlog(&pool, millis(150), Priority::Normal);
    // A task that had to wait would always see a long one end first.
    let starts_before_next_run_ends = || {
        let submitter = pool.submitter();
        let count_runs = move || {
            let rows = submitter.stats_by_name();
            rows.iter().find(|row| row.name == "backlog").map_or(0, |row| row.run_count)
        };
        let previous_count = count_runs();
        pool.spawn(task(count_runs)).unwrap().wait() == Ok(previous_count)
    };
    let prompt_count = (0..10).filter(|_| starts_before_next_run_ends()).count();
    assert!(prompt_count >= 5, "{prompt_count}");
}

#[test]
fn high_priority_tasks_wait_for_the_limit_while_workers_are_available() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let _backlog = start_backlog(&pool, millis(20), Priority::High);
    wait_until(|| {
        let stats = pool.stats();
        stats.finished_tasks > 20
            && stats.waiting.cpu_limit > 0
            && stats.busy_threads <= count_cores()
    });
}

#[test]
fn long_high_priority_tasks_keep_overtaking_a_backlog() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let _backlog = start_backlog(&pool, millis(20), Priority::Low);
    for _ in 0..5 {
        let work = task(|| spin_for(millis(80)));
        let mut handle = pool.spawn_with(work, with_priority(Priority::High)).unwrap();
        assert_eq!(handle.wait_timeout(TIMEOUT), Some(Ok(())));
    }
    wait_until(|| pool.stats().waiting.cpu_limit > 0);
}

#[test]
fn blocking_requests_with_one_long_outlier_all_run_beside_a_backlog() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let _backlog = start_backlog(&pool, millis(20), Priority::Normal);
    let completed = Counter::default();
    pool.add_tasks((0..500).map(|number| {
        let completed = completed.clone();
        task(move || {
            if number == 13 {
                spin_for(millis(70));
            }
            thread::sleep(millis(1));
            completed.increment();
        })
    }))
    .unwrap();
    wait_until(|| completed.get() == 500);
    wait_until(|| pool.stats().waiting.cpu_limit > 0);
}

#[test]
fn a_result_that_blocks_in_drop_after_its_handle_was_dropped_holds_no_permit() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let latch = Latch::default();
    for index in 0..count_cores() {
        let is_handle_dropped = Flag::default();
        let may_return = is_handle_dropped.clone();
        let blocker = latch.clone();
        let work = task(move || {
            wait_until(|| may_return.get());
            spin_for(millis(5));
            OnDrop(move || blocker.wait())
        });
        drop(pool.spawn(work).unwrap());
        is_handle_dropped.set(true);
        latch.wait_for_arrivals(index + 1);
    }
    assert_permit_is_free(&pool);
    latch.open();
}

#[test]
fn a_check_round_whose_closure_waits_for_pool_tasks_holds_no_permit() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let queue = CheckQueue::new(count_cores(), 1).unwrap();
    let arrivals = Counter::default();
    let result = queue.run(|control| {
        // These return only once every worker has joined the round.
        control.add((0..count_cores()).map(|_| {
            || {
                arrivals.increment();
                run_passing_check(|| wait_until(|| arrivals.get() == count_cores()))
            }
        }));
        wait_until(|| arrivals.get() == count_cores());
        assert_permit_is_free(&pool);
        Ok(())
    });
    assert_eq!(result, Ok(()));
}

#[test]
fn tasks_that_spin_until_a_low_priority_task_of_another_pool_runs_complete() {
    let _guard = lock_process();
    let mut spinning_pool = make_large_pool();
    let other_pool = make_large_pool();
    let run_cpu_task = || {
        let work = task(|| spin_for(millis(5)));
        other_pool.spawn_with(work, with_priority(Priority::Low)).unwrap().wait_timeout(TIMEOUT)
    };
    // After this run, the kind is not exempt as short.
    assert_eq!(run_cpu_task(), Some(Ok(())));
    let has_run = Flag::default();
    let start = Instant::now();
    for _ in 0..count_cores() {
        let has_run = has_run.clone();
        let work = make_task(0, move || {
            while !has_run.get() {
                assert!(start.elapsed() < TIMEOUT);
            }
        });
        spinning_pool.add_task(work).unwrap();
    }
    wait_until(|| spinning_pool.stats().busy_threads == count_cores());
    assert_eq!(run_cpu_task(), Some(Ok(())));
    has_run.set(true);
    assert_eq!(
        tick_until(&mut spinning_pool, count_cores()),
        list_completed(vec![0; count_cores()])
    );
}

#[test]
fn tasks_that_block_or_spin_for_each_other_all_start_under_a_name_that_computed_before() {
    let _guard = lock_process();
    for (earlier_time, spins) in
        [(Duration::ZERO, false), (millis(5), false), (Duration::ZERO, true), (millis(5), true)]
    {
        let (mut pool, task_count) = (make_large_pool(), count_cores() + 2);
        let (barrier, arrivals, start) =
            (Arc::new(Barrier::new(task_count)), Counter::default(), Instant::now());
        let make_member = |is_waiting: bool| {
            let (barrier, arrivals) = (barrier.clone(), arrivals.clone());
            make_task(0, move || match (is_waiting, spins) {
                (false, _) => spin_for(earlier_time),
                (true, false) => drop(barrier.wait()),
                (true, true) => {
                    arrivals.increment();
                    while arrivals.get() < task_count {
                        assert!(start.elapsed() < TIMEOUT);
                    }
                }
            })
        };
        for is_waiting in [false, true] {
            pool.add_tasks((0..task_count).map(|_| make_member(is_waiting))).unwrap();
            assert_eq!(tick_until(&mut pool, task_count), list_completed(vec![0; task_count]));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn workers_keep_the_priority_and_affinity_that_their_threads_and_processes_inherit() {
    fn read_scheduling() -> (String, String) {
        let [stat, status] = ["stat", "status"]
            .map(|name| std::fs::read_to_string(format!("/proc/thread-self/{name}")).unwrap());
        let nice = stat.rsplit(')').next().unwrap().split_whitespace().nth(16).unwrap();
        (
            nice.to_owned(),
            status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned(),
        )
    }
    let _guard = lock_process();
    let pool = make_large_pool();
    let _backlog = start_backlog(&pool, millis(1), Priority::Normal);
    let in_child = task(|| thread::spawn(read_scheduling).join().unwrap());
    assert_eq!(pool.spawn(in_child).unwrap().wait(), Ok(read_scheduling()));
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "`std` has neither affinity nor a thread's CPU clock")]
mod affinity {
    use std::sync::Mutex;
    use std::{fs, mem};

    use super::*;

    /// No exemption lets this many tasks in a row start beside another.
    const PARALLEL_START_COUNT: usize = 20;

    fn read_thread_cpu_time() -> Duration {
        let mut time = libc::timespec::default();
        // SAFETY: the only write is to `time`.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The current thread's affinity, and a set of only the core that it is running on.
    fn read_core_sets() -> [libc::cpu_set_t; 2] {
        // SAFETY: a `cpu_set_t` of zeroes is the empty set, and the kernel writes at most its size.
        unsafe {
            let [mut all, mut current]: [libc::cpu_set_t; 2] = mem::zeroed();
            assert_eq!(libc::sched_getaffinity(0, size_of_val(&all), &raw mut all), 0);
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut current);
            [all, current]
        }
    }

    /// Returns whether it succeeded. A `thread_id` of 0 is the current thread.
    fn set_affinity(thread_id: libc::pid_t, cores: &libc::cpu_set_t) -> bool {
        // SAFETY: the kernel only reads `cores`, whose size it is given.
        unsafe { libc::sched_setaffinity(thread_id, size_of_val(cores), cores) == 0 }
    }

    #[derive(Default)]
    struct Concurrency {
        running_count: usize,
        /// Consecutive tasks that started while another was running, and the maximum of that.
        streak: usize,
        max_streak: usize,
    }

    /// Runs 100 CPU tasks. Returns the most that consecutively started while another was running.
    fn count_parallel_starts(pool: &Pool) -> usize {
        let concurrency = Arc::new(Mutex::new(Concurrency::default()));
        let spawn_task = |_| {
            let concurrency = concurrency.clone();
            pool.spawn(task(move || {
                {
                    let mut state = concurrency.lock().unwrap();
                    state.streak = if state.running_count > 0 { state.streak + 1 } else { 0 };
                    state.max_streak = state.max_streak.max(state.streak);
                    state.running_count += 1;
                }
                let end = read_thread_cpu_time() + millis(3);
                while read_thread_cpu_time() < end {}
                concurrency.lock().unwrap().running_count -= 1;
            }))
        };
        for handle in Vec::from_iter((0..100).map(spawn_task)) {
            assert_eq!(handle.unwrap().wait_timeout(TIMEOUT), Some(Ok(())));
        }
        concurrency.lock().unwrap().max_streak
    }

    #[test]
    fn tasks_use_a_second_core_once_the_affinity_includes_it() {
        let _guard = lock_process();
        if count_cores() < 2 {
            eprintln!("skipped: the test needs 2 cores");
            return;
        }
        let [all_cores, one_core] = read_core_sets();
        // The pool's threads inherit this thread's affinity. It exits, so no core is kept for it.
        let creator = thread::spawn(move || {
            assert!(set_affinity(0, &one_core));
            make_large_pool()
        });
        let pool = creator.join().unwrap();
        wait_until(|| count_parallel_starts(&pool) < PARALLEL_START_COUNT);

        wait_until(|| {
            // Repeated, because a worker may start or exit while the threads are listed.
            for entry in fs::read_dir("/proc/self/task").unwrap() {
                let thread_id = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
                set_affinity(thread_id, &all_cores);
            }
            count_parallel_starts(&pool) >= PARALLEL_START_COUNT
        });
    }
}
