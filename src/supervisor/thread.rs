//! The supervisor's loop, and the handle by which its pool waits for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::manager::WorkerManager;
use super::monitor::Monitor;
use super::poller::QueuePoller;
use crate::clock::Time;
use crate::config::Config;
use crate::lifecycle::Event;
use crate::registry::{self, Registry};
use crate::threads::{TIMER_RESOLUTION, spawn_thread};
use crate::{context, unwind};

pub(crate) struct Supervisor<S: 'static, W: 'static> {
    registry: Arc<Registry<S, W>>,
    manager: WorkerManager<S, W>,
    poller: QueuePoller<S, W>,
    monitor: Monitor<S, W>,
    /// The config and the number of waiting workers with which this thread last applied the limits.
    applied_config: Arc<Config>,
    applied_waiter_count: usize,
}

pub(crate) struct SupervisorHandle {
    thread: Option<JoinHandle<()>>,
    /// Disconnects when every other thread of the pool has been joined.
    is_alive: Receiver<!>,
    is_thread_refused: Arc<AtomicBool>,
}

impl SupervisorHandle {
    /// Waits for up to `timeout` until all of the pool's threads are gone, and returns whether they
    /// are.
    pub(crate) fn join_threads(&mut self, timeout: Duration) -> bool {
        let has_exited = self.is_alive.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout);
        if let Some(thread) = self.thread.take_if(|_| has_exited) {
            thread.join().unwrap_or_else(unwind::drop_payload);
        }
        has_exited
    }

    /// Whether the pool has no worker, because the system refuses to start one.
    pub(crate) fn is_thread_refused(&self) -> bool {
        self.is_thread_refused.load(SeqCst)
    }
}

impl<S, W> Supervisor<S, W> {
    pub(crate) fn start_thread(
        registry: &Arc<Registry<S, W>>,
        manager: WorkerManager<S, W>,
    ) -> io::Result<SupervisorHandle> {
        let config = registry.settings.get_config();
        let name = format!("{}:watch", config.thread_name);
        let supervisor = Self {
            registry: registry.clone(),
            manager,
            poller: QueuePoller::new(registry.clone()),
            monitor: Monitor::new(registry.clone()),
            applied_config: config,
            applied_waiter_count: 0,
        };
        let (sender, is_alive) = crossbeam_channel::bounded(0);
        let is_thread_refused = Arc::<AtomicBool>::default();
        let flag = is_thread_refused.clone();
        let thread = spawn_thread(name, 0, move || {
            let _is_alive = sender;
            supervisor.run_until_stopped(&flag);
        })?;
        Ok(SupervisorHandle { thread: Some(thread), is_alive, is_thread_refused })
    }

    fn run_until_stopped(mut self, is_thread_refused: &AtomicBool) {
        let registry = self.registry.clone();
        context::set_owning_pool(registry.pool_id);
        // A user's metrics recorder may panic, and the pool must not lose this thread.
        let mut run_step = || {
            let next_step = unwind::catch_panic(|| self.run_step());
            is_thread_refused.store(self.manager.is_thread_refused(), SeqCst);
            next_step.unwrap_or_else(|payload| {
                unwind::drop_payload(payload);
                Some(Time::now().after(TIMER_RESOLUTION))
            })
        };
        while registry.supervisor.run_and_park(&mut run_step) {}
        let config = registry.settings.get_config();
        unwind::suppress_panic(|| self.monitor.flush_reports(&config));
        registry.background.close();
        registry.counters.log_unpresented(&config.thread_name);
    }

    /// Returns when the next step is due, or `None` once the pool has stopped.
    fn run_step(&mut self) -> Option<Time> {
        let registry = &*self.registry;
        let now = Time::now();
        let config = registry.settings.get_config();
        if !Arc::ptr_eq(&self.applied_config, &config)
            || self.applied_waiter_count != registry.handle_waits.count_waiters()
        {
            self.applied_waiter_count = registry::apply_limits(registry, &config);
            self.applied_config = config.clone();
        }
        let next_poll = self.poller.poll_queues(now);
        // A dropped pool has nobody else to take it through its phases.
        let is_dropped = !registry.lifecycle.get_phase().presents_results();
        if let Some(policy) = registry.lifecycle.get_policy().filter(|_| is_dropped) {
            let has_no_worker = now >= policy.deadline() && self.manager.is_failing();
            registry::apply_event(
                registry,
                if has_no_worker { Event::Deadline } else { Event::Drained },
            );
        }
        let is_stopped = !registry.lifecycle.get_phase().starts_tasks();
        let next_adjustment = self.manager.adjust_workers(&config, now);
        if is_stopped && self.manager.is_empty() {
            // A task that was being added as the pool stopped must still be failed.
            let is_task_in_flight = is_dropped && registry.admission.pending_count() > 0;
            return is_task_in_flight.then(|| {
                registry.scheduler.apply_phase();
                Time::now().after(TIMER_RESOLUTION)
            });
        }
        let is_busy = || {
            registry.workers.is_worker_requested()
                || registry.workers.update_lists(|lists| lists.all_count() > lists.free_count())
        };
        let next_check = self.monitor.check_pool(&config, is_busy, now);
        Some(next_poll.min(next_adjustment).min(next_check))
    }
}
