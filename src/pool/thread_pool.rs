//! The pool's public interface.

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::driver::PoolDriver;
use super::engine::Mode;
use super::presenter::TickReport;
use super::submitter::{Submitter, TaskBatch, Unadded};
use super::writer::BatchWriter;
use crate::clock::ManualClock;
use crate::completion::ReadyHooks;
use crate::config::{Config, ConfigError};
use crate::error::{AddTaskError, StartError};
use crate::lifecycle::{Member, ShutdownReport, ShutdownTimeout, Stoppable, shutdown_all};
use crate::registry::{self, Registry};
use crate::stats::{KeyQueue, Stats, TaskStats, ThreadInfo};
use crate::task::{Closure, RetryPolicy, Task, TaskHandle, TaskOptions, Work, Worker};
use crate::worker::{InlineWorker, ResourceFactory};

/// An elastic thread pool whose results come back to the thread that calls [`tick`](Self::tick).
///
/// `S` is the state that ticks pass to callbacks, and `W` each worker's own resource. The pool is
/// `Send` and `Sync` whatever they are. The [crate's front page](crate) has a whole program.
///
/// End it with [`shutdown`](Self::shutdown). Dropping it instead runs every accepted `process`,
/// delayed ones at once, joins the workers, and logs how many results went unpresented. It
/// retries a failing resource factory, and tasks with a retry policy, for 10 s. A drop
/// during unwinding waits for at most 2 s, and one on the pool's own thread not at all; the tasks
/// then finish in the background.
pub struct ThreadPool<S: 'static = (), W: 'static = ()> {
    /// The mutex makes the pool `Sync`. It is never locked, since every use has `&mut self`.
    driver: Mutex<PoolDriver<S, W>>,
    submitter: Submitter<S, W>,
    hooks: Arc<ReadyHooks>,
}

impl<S> ThreadPool<S> {
    /// Starts a pool with [`init_create`](Config::init_create) workers.
    pub fn new(config: Config) -> Result<Self, StartError> {
        Self::start_pool(config, || Ok::<_, !>(()), Mode::Threads { waits_for_resources: false })
    }

    /// A pool for tests and replays. It has no threads: each tick first runs the tasks that are
    /// runnable, one by one under the usual rules, and then presents them. Its clock stands still
    /// except for [`advance`](Self::advance) and [`shutdown`](Self::shutdown).
    ///
    /// A handle too gets its result only when tasks are run, so poll it rather than wait.
    /// [`run_tasks`](Self::run_tasks), [`hold_workers`](Self::hold_workers) and
    /// [`shuffle_order`](Self::shuffle_order) reach the other orderings that threads produce.
    ///
    /// ```
    /// use tickpool::{Config, TaskOptions, ThreadPool, task};
    /// use std::time::Duration;
    ///
    /// let mut pool = ThreadPool::deterministic(Config::default())?;
    /// let autosave = task(|| ()).on_completed(|saves: &mut u32, _| *saves += 1);
    /// pool.add_task_with(autosave, TaskOptions::new().delay(Duration::from_secs(300)))?;
    ///
    /// let mut saves = 0;
    /// pool.advance(Duration::from_secs(299));
    /// pool.tick(&mut saves);
    /// assert_eq!(saves, 0);
    /// pool.advance(Duration::from_secs(1));
    /// pool.tick(&mut saves);
    /// assert_eq!(saves, 1);
    /// # anyhow::Ok(())
    /// ```
    pub fn deterministic(config: Config) -> Result<Self, StartError> {
        Self::deterministic_with_clock(config, &ManualClock::new())
    }

    /// [`deterministic`](Self::deterministic), on a clock that other pools and an executor can share.
    pub fn deterministic_with_clock(
        config: Config,
        clock: &ManualClock,
    ) -> Result<Self, StartError> {
        Self::deterministic_with_resource_and_clock(config, clock, || Ok::<_, !>(()))
    }
}

impl<S, W> ThreadPool<S, W> {
    /// Starts a pool whose workers each own a resource, such as a database connection. `factory`
    /// runs on the worker, and the resource is dropped there, so it need not be `Send`.
    ///
    /// This waits for the first workers' resources, and fails if the factory does. A later failure
    /// is logged and tried again after up to 10 ms, doubling up to 2 s, while tasks wait. A resource is
    /// built anew after a panic, and after
    /// [`Worker::rebuild_resource`](crate::Worker::rebuild_resource).
    ///
    /// ```
    /// use std::io::{self, Write};
    /// use tickpool::{Config, ThreadPool, Worker, task_with_worker};
    ///
    /// let connect = || io::Result::Ok(io::sink());
    /// let pool = ThreadPool::<(), io::Sink>::with_resource(Config::default(), connect)?;
    /// let sent = pool.spawn(task_with_worker(|worker: &mut Worker<io::Sink>| {
    ///     worker.resource().write(b"SAVE 7").inspect_err(|_| worker.rebuild_resource())
    /// }))?;
    /// assert_eq!(sent.wait()??, 6);
    /// # anyhow::Ok(())
    /// ```
    pub fn with_resource<E: Display + Send + 'static>(
        config: Config,
        factory: impl Fn() -> Result<W, E> + Send + Sync + 'static,
    ) -> Result<Self, StartError<E>> {
        Self::start_pool(config, factory, Mode::Threads { waits_for_resources: true })
    }

    /// [`deterministic`](ThreadPool::deterministic), with one resource on the ticking thread.
    pub fn deterministic_with_resource<E: Display + Send + 'static>(
        config: Config,
        factory: impl Fn() -> Result<W, E> + Send + Sync + 'static,
    ) -> Result<Self, StartError<E>> {
        Self::deterministic_with_resource_and_clock(config, &ManualClock::new(), factory)
    }

    /// [`deterministic_with_resource`](Self::deterministic_with_resource), on a shared clock.
    pub fn deterministic_with_resource_and_clock<E: Display + Send + 'static>(
        config: Config,
        clock: &ManualClock,
        factory: impl Fn() -> Result<W, E> + Send + Sync + 'static,
    ) -> Result<Self, StartError<E>> {
        Self::start_pool(config, factory, Mode::Deterministic(clock.clone()))
    }

    fn start_pool<E: Display + Send + 'static>(
        config: Config,
        factory: impl Fn() -> Result<W, E> + Send + Sync + 'static,
        mode: Mode,
    ) -> Result<Self, StartError<E>> {
        config.validate()?;
        let hooks = Arc::default();
        let driver = PoolDriver::start_pool(config, ResourceFactory::new(factory), &mode, &hooks)?;
        let submitter = Submitter::new(driver.registry().clone());
        Ok(Self { driver: driver.into(), submitter, hooks })
    }

    pub(super) fn registry(&self) -> &Arc<Registry<S, W>> {
        self.submitter.registry()
    }

    /// Queues `task` for a worker, or returns it if the pool is full or shut down. It never
    /// blocks, and for a task of up to 64 bytes a warm pool does not allocate.
    #[inline(always)]
    pub fn add_task<T: Task<S, W>>(&self, task: T) -> Result<(), AddTaskError<T>> {
        self.submitter.add_task(task)
    }

    /// As [`add_task`](Self::add_task), with [`TaskOptions`].
    #[inline(always)]
    pub fn add_task_with<T: Task<S, W>>(
        &self,
        task: T,
        options: TaskOptions,
    ) -> Result<(), AddTaskError<T>> {
        self.submitter.add_task_with(task, options)
    }

    /// Adds tasks in order. The first refusal returns that task and all after it.
    ///
    /// ```
    /// use tickpool::{Config, ThreadPool, task};
    ///
    /// let pool = ThreadPool::<()>::deterministic(Config::default().max_pending(8))?;
    /// let refused = pool.add_tasks((0..10).map(|npc| task(move || npc * 2))).unwrap_err();
    /// assert_eq!(refused.into_task().count(), 2);
    /// # anyhow::Ok(())
    /// ```
    pub fn add_tasks<I>(&self, tasks: I) -> Result<(), AddTaskError<Unadded<I>>>
    where
        I: IntoIterator<Item: Task<S, W>>,
    {
        self.submitter.add_tasks(tasks)
    }

    /// Adds a tick's tasks as one batch: parked workers are woken only when it is dropped.
    ///
    /// A worker that starts while the main thread is still adding frees captures and releases `Arc`s
    /// as the main thread allocates and clones them, and the contention slows both. Each task is
    /// accepted or refused at once, as usual. Do not wait for a task while its batch is open.
    ///
    /// ```
    /// use tickpool::{Config, TaskOptions, ThreadPool, task};
    ///
    /// let pool = ThreadPool::<()>::new(Config::default())?;
    /// let mut batch = pool.batch();
    /// for player in 0..1000 {
    ///     let row = format!("player {player}");
    ///     batch.add_task_with(task(move || row.len()), TaskOptions::new().key(player))?;
    /// }
    /// drop(batch);
    /// assert_eq!(pool.stats().accepted, 1000);
    /// # anyhow::Ok(())
    /// ```
    pub fn batch(&self) -> TaskBatch<'_, S, W> {
        self.submitter.batch()
    }

    /// Queues a closure whose result goes to a [`TaskHandle`]. The task ends on its worker, where
    /// it releases its key and its share of `max_pending`, so it needs no tick.
    #[inline(always)]
    pub fn spawn<F: Work<W, T>, T: Send + 'static>(
        &self,
        task: Closure<F, T>,
    ) -> Result<TaskHandle<T>, AddTaskError<Closure<F, T>>> {
        self.submitter.spawn(task)
    }

    /// As [`spawn`](Self::spawn), with options.
    #[inline(always)]
    pub fn spawn_with<F: Work<W, T>, T: Send + 'static>(
        &self,
        task: Closure<F, T>,
        options: TaskOptions,
    ) -> Result<TaskHandle<T>, AddTaskError<Closure<F, T>>> {
        self.submitter.spawn_with(task, options)
    }

    /// Makes a [`BatchWriter`], which passes up to `max_batch_size` writes at a time to `store`. One
    /// call must be one transaction: if it returns an error, none of its writes counts as stored.
    ///
    /// # Panics
    /// If `max_batch_size` is 0.
    pub fn batch_writer<D, E, F>(
        &self,
        policy: RetryPolicy,
        max_batch_size: usize,
        store: F,
    ) -> BatchWriter<D, E>
    where
        D: Send + 'static,
        E: Debug + Send + 'static,
        F: Fn(&mut Worker<W>, &[D]) -> Result<(), E> + Send + Sync + 'static,
    {
        self.submitter.batch_writer(policy, max_batch_size, store)
    }

    /// A way to add tasks from other threads, from tasks and from callbacks.
    pub fn submitter(&self) -> Submitter<S, W> {
        self.submitter.clone()
    }

    /// Presents every task that had finished when the call began. It never waits for a worker.
    ///
    /// # Panics
    /// If a callback does. That task is over, and all others stay for the next tick.
    #[inline]
    pub fn tick(&mut self, state: &mut S) -> TickReport {
        self.driver.get_mut().tick_pool(state, None)
    }

    /// As [`tick`](Self::tick), but stops after the callback that uses up `budget`. It presents at
    /// least one result if there is any, and keeps the rest in order. A single callback that takes
    /// longer than the whole budget is named in a warning, at most every 30 s.
    #[inline]
    pub fn tick_within(&mut self, state: &mut S, budget: Duration) -> TickReport {
        self.driver.get_mut().tick_pool(state, Some(budget))
    }

    /// Refuses outside work, and keeps running and presenting until every accepted task has ended
    /// or `timeout` has passed. Tasks added by this pool's own tasks and callbacks are still
    /// accepted, also past `max_pending`, unless their delay ends after the deadline. The CPU limit is
    /// lifted, unless another thread is still ticking. A [`ShutdownTimeout`] adds a grace period, and
    /// [`shutdown_all`] stops several pools together.
    ///
    /// At the deadline, finished results are presented once, every other task that is not running
    /// fails with [`ShutDown`](crate::TaskError::ShutDown), and the running ones are reported and
    /// left behind.
    ///
    /// A key's writes have no gap: if the shutdown fails a write, or a task between two of its
    /// attempts, every later task of that key fails too, in order.
    ///
    /// # Panics
    /// If a callback panics, the shutdown is completed first and the panic then resumes.
    pub fn shutdown(
        &mut self,
        state: &mut S,
        timeout: impl Into<ShutdownTimeout>,
    ) -> ShutdownReport {
        shutdown_all(state, timeout, &mut [self])
    }

    /// A channel for `select!` that gets a message when there is something to present: at most one
    /// between two ticks, and one after a tick that leaves something.
    ///
    /// ```
    /// use tickpool::{Config, ThreadPool, task};
    ///
    /// let mut pool = ThreadPool::<()>::new(Config::default())?;
    /// let ready = pool.ready();
    /// pool.add_task(task(|| ()))?;
    /// ready.recv()?;
    /// assert_eq!(pool.tick(&mut ()).presented, 1);
    /// # anyhow::Ok(())
    /// ```
    pub fn ready(&self) -> Receiver<()> {
        let receiver = self.registry().completion.signal().get_receiver();
        self.add_listener();
        receiver
    }

    /// Has `waker` called whenever [`ready`](Self::ready) would get a message, to wake a mio or
    /// winit loop. It may run on any thread, and delays a worker or the timers meanwhile, so it
    /// should be quick. A panic in it is contained.
    ///
    /// ```
    /// use tickpool::{Config, ThreadPool, task};
    ///
    /// let mut pool = ThreadPool::<()>::new(Config::default())?;
    /// let main_thread = std::thread::current();
    /// pool.on_ready(move || main_thread.unpark());
    /// pool.add_task(task(|| ()))?;
    /// while pool.tick(&mut ()).presented == 0 {
    ///     std::thread::park();
    /// }
    /// # anyhow::Ok(())
    /// ```
    pub fn on_ready(&self, waker: impl Fn() + Send + Sync + 'static) {
        self.hooks.push(Box::new(waker));
        self.add_listener();
    }

    fn add_listener(&self) {
        self.registry().completion.signal().add_listener();
        if self.registry().completion.finished_count() > 0 {
            self.registry().completion.notify_ready();
        }
    }

    /// Applies new settings to the running pool, or refuses them and changes nothing.
    ///
    /// Workers above a lower `max_create` leave when their task is done. A new `stack_size` or
    /// `thread_name` replaces all workers in the same way, once a thread with those settings has
    /// started. If the system refuses that thread, the old workers stay and an error is logged.
    ///
    /// ```
    /// use tickpool::{Config, ThreadPool};
    ///
    /// let pool = ThreadPool::<()>::new(Config::default())?;
    /// pool.reconfigure(pool.config().max_create(32))?;
    /// assert!(pool.reconfigure(pool.config().init_create(33)).is_err());
    /// assert_eq!(pool.config(), Config::default().max_create(32));
    /// # anyhow::Ok(())
    /// ```
    pub fn reconfigure(&self, config: Config) -> Result<(), ConfigError> {
        config.validate()?;
        registry::apply_config(self.registry(), config);
        Ok(())
    }

    /// The settings in force.
    pub fn config(&self) -> Config {
        Config::clone(&self.registry().settings.get_config())
    }

    /// The pool's statistics. It never waits for a worker.
    pub fn stats(&self) -> Stats {
        self.submitter.stats()
    }

    /// What the tasks of each name have cost, the costliest name first. It never waits for a worker.
    pub fn stats_by_name(&self) -> Vec<TaskStats> {
        self.submitter.stats_by_name()
    }

    /// The `count` keys with the most waiting tasks, the longest queue first. It scans every
    /// held key, and takes the scheduler's lock for a small part of them at a time.
    pub fn longest_key_queues(&self, count: usize) -> Vec<KeyQueue> {
        self.submitter.longest_key_queues(count)
    }

    /// What each worker is doing. Unlike `stats`, this briefly takes a lock of each worker.
    ///
    /// ```
    /// # let pool = tickpool::ThreadPool::<()>::new(Default::default())?;
    /// for thread in pool.threads() {
    ///     println!("{thread}"); // tickpool-0: Busy, 17 tasks done, running "save" for 2.4s
    /// }
    /// # anyhow::Ok(())
    /// ```
    pub fn threads(&self) -> Vec<ThreadInfo> {
        self.submitter.threads()
    }

    /// The time against which delays and deadlines are measured: the real time, unless the pool is
    /// [`deterministic`](ThreadPool::deterministic).
    pub fn now(&self) -> Instant {
        self.submitter.now()
    }

    /// Moves a [`deterministic`](ThreadPool::deterministic) pool's clock forward.
    ///
    /// # Panics
    /// If the pool runs on the real clock.
    pub fn advance(&self, time: Duration) {
        let clock = &self.registry().clock;
        assert!(clock.is_simulated(), "only a deterministic pool's clock can be advanced");
        clock.advance_to(clock.now().after(time));
    }

    /// The first half of a [`deterministic`](ThreadPool::deterministic) pool's tick: runs the tasks
    /// that can start, and returns how many ran. Handles get their results, and callbacks wait for
    /// [`present_results`](Self::present_results) or a tick.
    ///
    /// ```
    /// use tickpool::{CancelToken, Config, TaskOptions, ThreadPool, task};
    ///
    /// let (mut pool, session) = (ThreadPool::deterministic(Config::default())?, CancelToken::new());
    /// let load = task(|| "account").on_completed(|seen: &mut Vec<_>, result| seen.push(result));
    /// pool.add_task_with(load, TaskOptions::new().cancel_on(&session))?;
    ///
    /// assert_eq!(pool.run_tasks(), 1);
    /// session.cancel(); // the player disconnects before the next tick
    /// let mut seen = Vec::new();
    /// pool.present_results(&mut seen);
    /// assert_eq!(seen, [Ok("account")]);
    /// # anyhow::Ok(())
    /// ```
    ///
    /// # Panics
    /// If the pool is not deterministic, like the four methods below.
    pub fn run_tasks(&mut self) -> usize {
        self.driver.get_mut().run_inline_tasks(usize::MAX)
    }

    /// As [`run_tasks`](Self::run_tasks), for at most one task. Returns whether one ran.
    pub fn run_next_task(&mut self) -> bool {
        self.driver.get_mut().run_inline_tasks(1) > 0
    }

    /// Simulates a stall: no task of this deterministic pool runs until
    /// [`release_workers`](Self::release_workers), not even in a shutdown. Tokens, deadlines and
    /// replacement still take effect.
    pub fn hold_workers(&mut self) {
        self.get_inline_worker().hold_tasks();
    }

    /// Ends [`hold_workers`](Self::hold_workers).
    pub fn release_workers(&mut self) {
        self.get_inline_worker().release_tasks();
    }

    /// Makes this deterministic pool simulate `max_create` workers. Each claims a task under the
    /// usual rules, and `seed` decides which of them finishes next.
    pub fn shuffle_order(&mut self, seed: u64) {
        self.get_inline_worker().set_seed(seed);
    }

    /// The second half of a deterministic pool's tick: presents the finished tasks, and runs none.
    /// For a pool with threads it is the same as [`tick`](Self::tick).
    pub fn present_results(&mut self, state: &mut S) -> TickReport {
        self.driver.get_mut().present_results(state)
    }

    fn get_inline_worker(&mut self) -> &mut InlineWorker<S, W> {
        self.driver.get_mut().get_inline_worker()
    }
}

impl<S, W> Stoppable<S> for ThreadPool<S, W> {
    fn as_member(&mut self) -> Member<'_, S> {
        Member(self.driver.get_mut())
    }
}

impl<S, W> fmt::Debug for ThreadPool<S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool")
            .field("config", &self.config())
            .field("stats", &self.stats())
            .finish()
    }
}
