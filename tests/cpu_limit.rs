//! The CPU limit with real threads. All pools of a process share it, so the tests run one at a time.
//! Its policy is tested on an injected clock in `src/cpu_limit/tests.rs`.

mod support;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use support::*;
use tickpool::{Config, Priority, Task, task};

fn count_cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// A pool with more workers than the machine has cores.
fn make_large_pool() -> Pool {
    Pool::new(Config::default().max_create(count_cores() + 6)).unwrap()
}

/// CPU tasks that record how many of them were running at each start.
#[derive(Clone, Default)]
struct Backlog {
    running_count: Arc<AtomicUsize>,
    crowded_starts: Counter,
    is_stopped: Counter,
}

impl Backlog {
    fn make_task(&self, duration: Duration) -> impl Task<Outcomes> {
        let this = self.clone();
        task(move || {
            let others = this.running_count.fetch_add(1, SeqCst);
            (others >= count_cores().max(2)).then(|| this.crowded_starts.increment());
            spin_for(if this.is_stopped.get() == 0 { duration } else { Duration::ZERO });
            this.running_count.fetch_sub(1, SeqCst);
        })
    }

    /// Returns once `pool` has more tasks of `duration` waiting than any test can run.
    fn start_on(pool: &Pool, duration: Duration) -> OnDrop<impl Fn() + use<>> {
        let backlog = Self::default();
        pool.add_tasks((0..5000 * count_cores()).map(|_| backlog.make_task(duration))).unwrap();
        wait_until(|| pool.stats().waiting.cpu_limit > 0);
        backlog.is_stopped.make_drop_guard()
    }
}

#[test]
fn cpu_tasks_of_all_pools_together_do_not_outnumber_the_cores() {
    let _guard = lock_process();
    for (duration, task_count) in
        [(Duration::from_micros(10), 5000), (millis(5), 30), (millis(100), 3)]
    {
        let (mut pools, backlog) = ([make_large_pool(), make_large_pool()], Backlog::default());
        let task_count = task_count * count_cores();
        pools.iter().for_each(|pool| {
            pool.add_tasks((0..task_count).map(|_| backlog.make_task(duration))).unwrap()
        });
        wait_until(|| {
            pools.iter_mut().all(|pool| (tick_once(pool), pool.stats().pending_tasks == 0).1)
        });
        // Each pool's first task starts regardless, and so does a first millisecond of short ones.
        assert!(
            backlog.crowded_starts.get() <= 2 + task_count / 10,
            "{duration:?}: {:?}",
            backlog.crowded_starts
        );
    }
}

#[test]
fn without_protect_tick_and_in_a_shutdown_every_worker_runs() {
    let _guard = lock_process();
    for protects_tick in [false, true] {
        let mut pool = make_large_pool();
        let (stop, worker_count) = (Backlog::start_on(&pool, millis(20)), pool.config().max_create);
        let submitter = pool.submitter();
        let watcher = thread::spawn(move || {
            (wait_until(|| submitter.stats().busy_threads == worker_count), drop(stop))
        });
        match protects_tick {
            true => drop(shut_down_pool(&mut pool)),
            false => pool.reconfigure(pool.config().protect_tick(false)).unwrap(),
        }
        watcher.join().unwrap();
    }
}

#[test]
fn blocking_tasks_reach_the_thread_limit_beside_a_cpu_backlog() {
    let _guard = lock_process();
    for duration in [Duration::from_micros(50), millis(20)] {
        let (pool, latch) = (make_large_pool(), Latch::default());
        let _stop = Backlog::start_on(&pool, duration);
        pool.add_tasks((0..6).map(|_| task(latch.make_waiter()))).unwrap();
        latch.wait_for_arrivals(6);
        assert!(pool.stats().waiting.cpu_limit > 0, "the blocking tasks waited for the backlog");
        latch.open();
    }
}

#[test]
fn short_and_high_priority_tasks_start_while_a_long_task_holds_each_permit() {
    let _guard = lock_process();
    let pool = make_large_pool();
    let spawn_task = |name, duration, priority| {
        let submitter = pool.submitter();
        let count_runs = move || {
            submitter
                .stats_by_name()
                .iter()
                .filter(|it| it.name.contains("Backlog"))
                .map(|it| it.run_count)
                .sum::<u64>()
        };
        let (before, work) = (count_runs(), task(move || (count_runs(), spin_for(duration)).0));
        pool.spawn_with(work.named(name), with_priority(priority)).unwrap().wait().unwrap()
            == before
    };
    let _stop = Backlog::start_on(&pool, millis(150));
    for (name, duration, priority) in
        [("short", Duration::ZERO, Priority::Normal), ("urgent", millis(5), Priority::High)]
    {
        // A task that had to wait would always see a long one end first.
        let prompt_count = (0..10).filter(|_| spawn_task(name, duration, priority)).count();
        assert!(prompt_count >= 5, "{name}: {prompt_count}");
    }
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
    let _stop = Backlog::start_on(&pool, millis(1));
    let in_child = task(|| thread::spawn(read_scheduling).join().unwrap());
    assert_eq!(pool.spawn(in_child).unwrap().wait(), Ok(read_scheduling()));
}
