//! Main loops that work with any driver.

use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::driver::{Driver, World};
use crate::experiment::{Workload, get_quantile, to_nanos};
use crate::kinds::{PlainTask, TaskKind};
use crate::system::{
    BusyProcesses, Load, count_heap_bytes, measure_time, read_process_cpu_time,
    wait_for_other_threads,
};

const FRAME_PAUSE: Duration = Duration::from_millis(3);
const WARM_UP_COUNT: usize = 5;
const SAMPLE_DURATION: Duration = Duration::from_millis(70);

/// A driver, and the count of the tasks that it has been given.
pub struct Session {
    driver: Box<dyn Driver>,
    world: World,
    added_count: u64,
}

impl Session {
    fn new(driver: Box<dyn Driver>) -> Self {
        Self { driver, world: World::default(), added_count: 0 }
    }

    #[inline]
    fn add_tasks(&mut self, count: u64) {
        self.driver.add_tasks(self.added_count..self.added_count + count);
        self.added_count += count;
    }

    fn count_outstanding(&self) -> u64 {
        self.added_count - self.world.count
    }

    #[inline]
    fn drain_results(&mut self) {
        self.driver.drain_results(&mut self.world);
    }

    /// Drains until all results are back, and yields whenever there was none.
    pub fn poll_until_done(&mut self) {
        while self.count_outstanding() > 0 {
            let previous_count = self.world.count;
            self.drain_results();
            if self.world.count == previous_count {
                thread::yield_now();
            }
        }
    }

    /// Drains until all results are back, and sleeps until each is ready.
    pub fn sleep_until_done(&mut self) {
        while self.count_outstanding() > 0 {
            self.driver.drain_when_ready(&mut self.world);
        }
    }

    /// Drains every 5 ms until all results are back.
    pub fn tick_until_done(&mut self) {
        while self.count_outstanding() > 0 {
            thread::sleep(Duration::from_millis(5));
            self.drain_results();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.poll_until_done();
        self.world.check_sum(self.added_count);
    }
}

/// Repeats `step` for about 70 ms after a warm-up, and returns the median of what it measured.
pub fn measure_median(mut step: impl FnMut() -> Duration) -> f64 {
    let start = Instant::now();
    for _ in (0..WARM_UP_COUNT).take_while(|_| start.elapsed() < SAMPLE_DURATION / 2) {
        step();
    }
    let start = Instant::now();
    let mut figures = vec![to_nanos(step())];
    while start.elapsed() < SAMPLE_DURATION {
        figures.push(to_nanos(step()));
    }
    get_quantile(figures, 0.5)
}

/// Drain, add `task_count` tasks, sleep. Gives the main thread's median time per tick, and the
/// process's median CPU time per tick.
///
/// No pool gains by falling behind: until 99% are back, the tick sleeps and drains again, and those
/// drains count.
pub fn run_frames(task_count: u64) -> Workload {
    Rc::new(move |make_driver| {
        let mut session = Session::new(make_driver());
        let mut cpu_times = Vec::new();
        let main_nanos = measure_median(|| {
            let initial_cpu_time = read_process_cpu_time();
            let mut main_time = measure_time(|| session.drain_results());
            while session.count_outstanding() > task_count / 100 {
                thread::sleep(FRAME_PAUSE);
                main_time += measure_time(|| session.drain_results());
            }
            main_time += measure_time(|| session.add_tasks(task_count));
            thread::sleep(FRAME_PAUSE);
            cpu_times.push(to_nanos(read_process_cpu_time() - initial_cpu_time));
            main_time
        });
        vec![main_nanos, get_quantile(cpu_times, 0.5)]
    })
}

/// Add `task_count` tasks, and call `finish`. Gives the time per task.
pub fn run_bursts(task_count: u64, finish: fn(&mut Session)) -> Workload {
    Rc::new(move |make_driver| {
        let mut session = Session::new(make_driver());
        let mut run_burst = || {
            session.add_tasks(task_count);
            finish(&mut session);
        };
        vec![measure_median(|| measure_time(&mut run_burst)) / task_count as f64]
    })
}

/// From creating a pool until `task_count` results are back.
pub fn run_on_new_pool(task_count: u64) -> Workload {
    Rc::new(move |make_driver| {
        vec![measure_median(|| {
            wait_for_other_threads();
            let mut session = None;
            measure_time(|| {
                let session = session.insert(Session::new(make_driver()));
                session.add_tasks(task_count);
                session.sleep_until_done();
            })
        })]
    })
}

/// `workload` beside one busy process for each core.
pub fn run_on_busy_host(workload: Workload) -> Workload {
    Rc::new(move |make_driver| {
        let _processes = BusyProcesses::start();
        workload(make_driver)
    })
}

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static STARTED_AT: AtomicU64 = AtomicU64::new(0);

/// For [`measure_wake_up`].
pub fn make_timestamping() -> impl TaskKind {
    PlainTask(|| STARTED_AT.store(EPOCH.elapsed().as_nanos() as u64, Relaxed))
}

/// One task on an idle pool. Gives the median time until it starts.
pub fn measure_wake_up() -> Workload {
    Rc::new(|make_driver| {
        let mut session = Session::new(make_driver());
        vec![measure_median(|| {
            let added_at = EPOCH.elapsed();
            session.add_tasks(1);
            thread::sleep(Duration::from_millis(1));
            session.poll_until_done();
            Duration::from_nanos(STARTED_AT.load(Relaxed)) - added_at
        })]
    })
}

/// Gives the heap bytes for each of a million tasks, half a second after they were added.
pub fn measure_memory() -> Workload {
    const TASK_COUNT: u64 = 1_000_000;
    Rc::new(|make_driver| {
        let mut session = Session::new(make_driver());
        let initial_bytes = count_heap_bytes();
        session.add_tasks(TASK_COUNT);
        thread::sleep(Duration::from_millis(500));
        vec![(count_heap_bytes() - initial_bytes) as f64 / TASK_COUNT as f64]
    })
}

/// 2 ms of logic every 5 ms, beside a standing backlog. Gives the p95 from a tick's due time to its
/// end. A late tick does not make the next one late.
pub fn run_fast_ticks() -> Workload {
    const PERIOD: Duration = Duration::from_millis(5);
    const BACKLOG: u64 = 100;
    Rc::new(move |make_driver| {
        let mut session = Session::new(make_driver());
        let logic = Load::from_duration(Duration::from_millis(2));
        let mut due = Instant::now();
        let run_tick = |_| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            session.drain_results();
            session.add_tasks(BACKLOG - session.count_outstanding());
            logic.run();
            let latency = due.elapsed();
            due += PERIOD.max(latency);
            to_nanos(latency)
        };
        let latencies = Vec::from_fn(100, run_tick);
        session.sleep_until_done();
        vec![get_quantile(latencies, 0.95)]
    })
}
