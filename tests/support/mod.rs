//! Synchronisation helpers for tests, and tasks that record their outcomes.
#![allow(dead_code, reason = "each test program uses a part")]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, LazyLock, Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

pub use tickpool::TaskOptions;
use tickpool::{CheckQueue, Config, Task, TaskError, TaskState, ThreadPool, Worker, task};

/// The timeout of every wait. Reaching it fails the test.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Each task's number and outcome, in the order that they ended.
pub type Outcomes = Vec<(u32, Result<(), TaskError>)>;
pub type Pool = ThreadPool<Outcomes>;

pub fn make_pool(max_create: usize) -> Pool {
    ThreadPool::new(Config::default().max_create(max_create)).unwrap()
}

pub fn make_deterministic_pool() -> Pool {
    ThreadPool::deterministic(Config::default()).unwrap()
}

pub fn make_task<W: 'static>(
    number: u32,
    work: impl FnOnce() + Send + 'static,
) -> impl Task<Outcomes, W> {
    task(work).on_completed(move |outcomes: &mut Outcomes, result| outcomes.push((number, result)))
}

pub fn make_empty_task<W: 'static>(number: u32) -> impl Task<Outcomes, W> {
    make_task(number, || ())
}

pub fn list_completed(numbers: impl IntoIterator<Item = u32>) -> Outcomes {
    numbers.into_iter().map(|number| (number, Ok(()))).collect()
}

pub fn sort_outcomes(mut outcomes: Outcomes) -> Outcomes {
    outcomes.sort_by_key(|outcome| outcome.0);
    outcomes
}

/// Polls `condition` until it is true. Panics after `TIMEOUT`.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition was still false after {TIMEOUT:?}");
        thread::park_timeout(Duration::from_micros(200));
    }
}

#[track_caller]
pub fn tick_until<W>(pool: &mut ThreadPool<Outcomes, W>, count: usize) -> Outcomes {
    let mut outcomes = Outcomes::new();
    wait_until(|| {
        pool.tick(&mut outcomes);
        outcomes.len() >= count
    });
    outcomes
}

pub fn tick_once<W>(pool: &mut ThreadPool<Outcomes, W>) -> Outcomes {
    let mut outcomes = Outcomes::new();
    pool.tick(&mut outcomes);
    outcomes
}

#[track_caller]
pub fn shut_down_pool<W>(pool: &mut ThreadPool<Outcomes, W>) -> Outcomes {
    let mut outcomes = Outcomes::new();
    assert_eq!(pool.shutdown(&mut outcomes, TIMEOUT).still_running, []);
    outcomes
}

/// Blocks threads until it is opened, and counts them.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<(bool, usize)>, Condvar)>);

impl Latch {
    pub fn wait(&self) {
        let mut state = self.0.0.lock().unwrap();
        state.1 += 1;
        let (state, _) = self.0.1.wait_timeout_while(state, TIMEOUT, |state| !state.0).unwrap();
        assert!(state.0, "the latch was not opened within {TIMEOUT:?}");
    }

    pub fn make_waiter(&self) -> impl FnOnce() + Send + use<> {
        let latch = self.clone();
        move || latch.wait()
    }

    pub fn arrival_count(&self) -> usize {
        self.0.0.lock().unwrap().1
    }

    #[track_caller]
    pub fn wait_for_arrivals(&self, count: usize) {
        wait_until(|| self.arrival_count() >= count);
    }

    pub fn open(&self) {
        self.0.0.lock().unwrap().0 = true;
        self.0.1.notify_all();
    }
}

/// A pool whose only worker is blocked, by a task that records nothing, until the latch opens.
pub fn make_blocked_pool(config: Config) -> (Pool, Latch) {
    let pool = Pool::new(config.max_create(1)).unwrap();
    let latch = Latch::default();
    pool.add_task(task(latch.make_waiter()).named("blocker")).unwrap();
    latch.wait_for_arrivals(1);
    (pool, latch)
}

#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// Returns the previous count.
    pub fn increment(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub fn make_incrementer(&self) -> impl Fn() + Send + Sync + use<> {
        let count = self.clone();
        move || {
            count.increment();
        }
    }

    pub fn make_drop_guard(&self) -> OnDrop<impl Fn() + Send + Sync + use<>> {
        OnDrop(self.make_incrementer())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub fn set(&self, value: bool) {
        self.0.store(value, SeqCst);
    }
}

pub struct OnDrop<F: Fn()>(pub F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Returns each of `steps`, one for each `present`, and then completes.
pub struct Scripted {
    pub number: u32,
    pub steps: Vec<TaskState>,
    pub runs: Counter,
}

pub fn make_scripted(number: u32, steps: impl Into<Vec<TaskState>>) -> Scripted {
    Scripted { number, steps: steps.into(), runs: Counter::default() }
}

impl Task<Outcomes> for Scripted {
    fn process(&mut self, _: &mut Worker) {
        self.runs.increment();
    }

    fn present(&mut self, outcomes: &mut Outcomes) -> TaskState {
        if !self.steps.is_empty() {
            return self.steps.remove(0);
        }
        outcomes.push((self.number, Ok(())));
        TaskState::Completed
    }

    fn on_failed(&mut self, outcomes: &mut Outcomes, error: TaskError) {
        outcomes.push((self.number, Err(error)));
    }
}

/// Panics without a report from the panic hook.
pub fn panic_quietly(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}

#[track_caller]
pub fn catch_panic_message<T>(work: impl FnOnce() -> T) -> &'static str {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    *outcome.err().expect("`work` did not panic").downcast().unwrap()
}

pub fn make_panic_error(message: &str) -> TaskError {
    TaskError::Panicked { message: message.to_owned() }
}

/// The logger blocks, until the latch opens, on a line that contains this.
pub const LOGGER_BLOCK_TEXT: &str = "slow logger";
pub static LOGGER_LATCH: LazyLock<Latch> = LazyLock::new(Latch::default);
/// The logger panics on a line that contains this.
pub const LOGGER_PANIC_TEXT: &str = "unloggable";

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The log lines so far that contain `text`. The first call starts recording.
pub fn find_log_lines(text: &str) -> Vec<String> {
    struct Recorder;

    impl log::Log for Recorder {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            let line = format!("{} {}", record.level(), record.args());
            if line.contains(LOGGER_PANIC_TEXT) {
                panic_quietly("in the logger");
            }
            if line.contains(LOGGER_BLOCK_TEXT) {
                LOGGER_LATCH.wait();
            }
            LOG.lock().unwrap().push(line);
        }

        fn flush(&self) {}
    }

    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Recorder).unwrap();
        log::set_max_level(log::LevelFilter::Info);
    });
    LOG.lock().unwrap().iter().filter(|line| line.contains(text)).cloned().collect()
}

/// Waits for a log line that contains `text`, and returns the first. Recording must have started.
#[track_caller]
pub fn wait_for_log_line(text: &str) -> String {
    wait_until(|| !find_log_lines(text).is_empty());
    find_log_lines(text).remove(0)
}

pub fn with_key(key: u64) -> TaskOptions {
    TaskOptions::new().key(key)
}

pub fn with_priority(priority: tickpool::Priority) -> TaskOptions {
    TaskOptions::new().priority(priority)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Busy-waits until `duration` has passed.
pub fn spin_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {}
}

/// Runs a round with one call to `Control::add`.
pub fn run_round<E: Send>(
    queue: &CheckQueue,
    checks: impl IntoIterator<Item: FnOnce() -> Result<(), E> + Send>,
) -> Result<(), E> {
    queue.run(|control| {
        control.add(checks);
        Ok(())
    })
}

/// A check that does `work` and succeeds.
pub fn run_passing_check<T>(work: impl FnOnce() -> T) -> Result<(), &'static str> {
    work();
    Ok(())
}

/// The first seed and the number of pools of a stress test.
pub fn get_stress_settings(default_pool_count: u64) -> (u64, u64) {
    let read_number = |name| std::env::var(name).ok().map(|text| text.parse().expect(name));
    (
        read_number("TICKPOOL_STRESS_SEED").unwrap_or(1),
        read_number("TICKPOOL_STRESS_POOLS").unwrap_or(default_pool_count),
    )
}

/// Makes the tests of one program run one at a time, where they share something in the process.
pub fn lock_process() -> std::sync::MutexGuard<'static, ()> {
    static SERIAL: Mutex<()> = Mutex::new(());
    SERIAL.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
