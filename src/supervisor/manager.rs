//! Starts, retires and joins workers.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use log::Level;

use crate::clock::Time;
use crate::config::Config;
use crate::registry::Registry;
use crate::task::BackOff;
use crate::threads::{ThreadExitHook, ThreadLists, WorkerHandle, spawn_thread};
use crate::unwind;
use crate::worker::{BuildFailure, FACTORY_RETRY_POLICY, ResourceFactory, run_worker};

/// How long growth waits for workers that are still building their resources.
const STARTUP_TIMEOUT: Duration = Duration::from_millis(100);

enum WorkerEvent {
    ResourceBuilt,
    Exited(Arc<WorkerHandle>, Result<(), BuildFailure>),
}

pub(crate) struct WorkerManager<S: 'static, W: 'static> {
    registry: Arc<Registry<S, W>>,
    factory: Arc<ResourceFactory<W>>,
    config: Arc<Config>,
    /// The settings with which threads are started. They lag behind `config` while the system
    /// refuses a thread with the new ones.
    thread_config: Arc<Config>,
    /// By worker index.
    threads: HashMap<usize, JoinHandle<()>>,
    events: (Sender<WorkerEvent>, Receiver<WorkerEvent>),
    /// For attempts that produced no working thread.
    back_off: BackOff,
    is_thread_refused: bool,
    is_backing_off: bool,
    last_start: Time,
}

impl<S, W> WorkerManager<S, W> {
    pub(crate) fn new(registry: Arc<Registry<S, W>>, factory: Arc<ResourceFactory<W>>) -> Self {
        let config = registry.settings.get_config();
        Self {
            registry,
            factory,
            thread_config: config.clone(),
            config,
            threads: HashMap::new(),
            events: crossbeam_channel::unbounded(),
            back_off: BackOff::new(FACTORY_RETRY_POLICY),
            is_thread_refused: false,
            is_backing_off: false,
            last_start: Time::ZERO,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Whether no worker exists, and the last attempt to start one failed.
    pub(super) fn is_failing(&self) -> bool {
        self.is_empty() && self.back_off.is_failing()
    }

    /// Whether that was because the system refused the thread.
    pub(super) fn is_thread_refused(&self) -> bool {
        self.is_failing() && self.is_thread_refused
    }

    /// Waits until the first workers all have their resources, or one has failed.
    pub(crate) fn wait_for_resources(&mut self) -> Result<(), BuildFailure> {
        for _ in 0..self.threads.len() {
            if let Ok(WorkerEvent::Exited(worker, result)) = self.events.1.recv() {
                self.join_worker(&worker);
                result?;
            }
        }
        Ok(())
    }

    /// Starts up to `count` workers, as far as `max_create` allows.
    pub(crate) fn start_workers(&mut self, count: usize) -> io::Result<()> {
        let workers = self.update_lists(|lists| {
            Vec::from_fn(count.min(lists.remaining_capacity()), |_| lists.register_worker())
        });
        self.last_start = Time::now();
        let mut result = Ok(());
        for worker in workers {
            result = result.and_then(|()| self.start_thread(worker.clone()));
            if result.is_err() {
                self.unregister_worker(&worker);
            }
        }
        self.is_thread_refused = result.is_err();
        self.registry.counters.peak_threads.raise_to(self.threads.len() as u64);
        result
    }

    fn start_thread(&mut self, worker: Arc<WorkerHandle>) -> io::Result<()> {
        let registry = self.registry.clone();
        let factory = self.factory.clone();
        let events = self.events.0.clone();
        let index = worker.index();
        let name = format!("{}-{index}", self.thread_config.thread_name);
        registry.counters.get_record(index).attach_thread(name.clone());
        let thread = spawn_thread(name, self.thread_config.stack_size, move || {
            let exit_hook = ThreadExitHook::install();
            registry.handle_waits.attach_to_thread();
            // Nobody receives these events only if the pool has failed to start.
            let on_built = || drop(events.send(WorkerEvent::ResourceBuilt));
            let result = run_worker(&registry, &factory, &worker, on_built);
            // A slow destructor of a task's thread-local must not block the supervisor's join.
            exit_hook.set_callback(move || {
                let _ = events.send(WorkerEvent::Exited(worker, result));
                registry.supervisor.unpark();
            });
        })?;
        self.threads.insert(index, thread);
        self.registry.counters.threads_started.add(1);
        Ok(())
    }

    /// Updates the lists under the current limit, and publishes the number of workers.
    fn update_lists<R>(&self, update: impl FnOnce(&mut ThreadLists) -> R) -> R {
        self.registry.workers.update_lists(|lists| {
            // Read under the lists' lock, so that no worker which a shutdown has stopped is replaced.
            let keeps_workers = self.registry.lifecycle.get_phase().starts_tasks();
            let max_threads = if keeps_workers { self.config.max_create } else { 0 };
            lists.set_limits(max_threads, self.is_backing_off);
            let result = update(lists);
            self.registry.counters.threads.set(lists.all_count() as u64);
            result
        })
    }

    fn unregister_worker(&self, worker: &WorkerHandle) {
        self.registry.counters.get_record(worker.index()).detach_thread();
        self.update_lists(|lists| lists.unregister_worker(worker));
    }

    fn join_worker(&mut self, worker: &WorkerHandle) {
        if let Some(Err(payload)) = self.threads.remove(&worker.index()).map(JoinHandle::join) {
            unwind::drop_payload(payload);
        }
        self.registry.counters.threads_retired.add(1);
        self.unregister_worker(worker);
    }

    /// Matches the workers to `config` and the load. Returns when to call again.
    pub(super) fn adjust_workers(&mut self, config: &Arc<Config>, now: Time) -> Time {
        if !Arc::ptr_eq(&self.config, config) {
            self.config = config.clone();
            self.apply_thread_settings();
        }
        while let Ok(event) = self.events.1.try_recv() {
            match event {
                WorkerEvent::ResourceBuilt => self.record_success(),
                WorkerEvent::Exited(worker, result) => {
                    self.join_worker(&worker);
                    if let Err(failure) = result {
                        self.record_failure(&failure, now);
                        self.registry.background.run_job(|| drop(failure));
                    }
                }
            }
        }
        let retry_time = self.get_retry_time();
        self.is_backing_off = now < retry_time;
        let next_retirement = self.retire_workers(now);
        next_retirement.min(if self.is_backing_off { retry_time } else { self.grow_pool(now) })
    }

    fn get_retry_time(&self) -> Time {
        self.back_off.get_retry_time(self.registry.lifecycle.get_policy())
    }

    /// Replaces the workers if `stack_size` or `thread_name` has changed, but only once a thread
    /// with the new settings has started.
    fn apply_thread_settings(&mut self) {
        if self.thread_config.has_same_thread_settings(&self.config) {
            return;
        }
        let Config { thread_name, stack_size, .. } = &*self.config;
        match spawn_thread(thread_name.clone(), *stack_size, || ()).map(JoinHandle::join) {
            Ok(_) => {
                self.thread_config = self.config.clone();
                self.update_lists(|lists| lists.stop_workers_above(0));
            }
            Err(error) => self.log_event(
                Level::Error,
                format_args!("keeps its old workers: failed to start a thread with stack_size {stack_size}: {error}"),
            ),
        }
    }

    fn retire_workers(&self, now: Time) -> Time {
        let Config { init_create, timeout, .. } = *self.config;
        let mut retired_count = 0;
        let mut kept_count = 0;
        let next_retirement = self.update_lists(|lists| {
            loop {
                kept_count = lists.active_count();
                match lists.idle_since().filter(|_| kept_count > init_create) {
                    None => return Time::NEVER,
                    Some(since) if since.after(timeout) > now => return since.after(timeout),
                    Some(_) => lists.stop_workers_above(kept_count - 1),
                }
                retired_count += 1;
            }
        });
        if retired_count > 0 {
            self.log_event(
                Level::Info,
                format_args!("retires {retired_count} idle workers, and keeps {kept_count}"),
            );
        }
        next_retirement
    }

    fn grow_pool(&mut self, now: Time) -> Time {
        let (capacity, starting_count, active_count) = self.update_lists(|lists| {
            (lists.remaining_capacity(), lists.starting_count(), lists.active_count())
        });
        // After a failure only waiting work is a reason to try again, so an idle pool stays idle.
        let min_count = if self.back_off.is_failing() { 0 } else { self.config.init_create };
        let missing_count = min_count.saturating_sub(active_count);
        let workers = &self.registry.workers;
        let is_requested = workers.take_growth_request() | workers.is_worker_requested();
        let (count, earliest_start) = match (is_requested, starting_count) {
            (true, 0) => (missing_count.max(self.config.pre_create), now),
            _ if missing_count > 0 => (missing_count, now),
            (true, _) => (self.config.pre_create, self.last_start.after(STARTUP_TIMEOUT)),
            (false, _) => return Time::NEVER,
        };
        if capacity == 0 {
            return Time::NEVER;
        } else if now < earliest_start {
            return earliest_start;
        }
        if let Err(error) = self.start_workers(count) {
            self.record_failure(&format_args!("the system refused a thread: {error}"), now);
            return self.get_retry_time();
        }
        // During a back-off this is only a retry, and its result is logged instead.
        if !self.back_off.is_failing() {
            self.log_event(Level::Info, format_args!("grows to {} workers", self.threads.len()));
        }
        Time::NEVER
    }

    fn record_success(&mut self) {
        if self.back_off.is_failing() {
            self.log_event(Level::Info, "has started a worker again, after failures");
        }
        self.back_off.record_success();
    }

    fn record_failure(&mut self, cause: &dyn Display, now: Time) {
        let shutdown = self.registry.lifecycle.get_policy();
        let mut random = self.registry.clock.make_random();
        if let Some(delay) = self.back_off.record_failure(shutdown, &mut random, now) {
            self.log_event(
                Level::Error,
                format_args!("failed to start a worker: {cause}; retrying in {delay:.0?}"),
            );
        }
    }

    fn log_event(&self, level: Level, event: impl Display) {
        let name = &self.config.thread_name;
        self.registry.background.log_message(level, format_args!("pool {name:?} {event}"));
    }
}

impl<S, W> Drop for WorkerManager<S, W> {
    /// Only a pool that failed to start has workers left by now.
    fn drop(&mut self) {
        self.registry.workers.update_lists(|lists| lists.stop_workers_above(0));
        for (_, thread) in self.threads.drain() {
            thread.join().unwrap_or_else(unwind::drop_payload);
        }
    }
}
