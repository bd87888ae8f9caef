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
use crate::admission::{Admission, Lifecycle};
use crate::clock::Time;
use crate::config::Config;
use crate::scheduler::SchedulerLimits;
use crate::threads::{BackgroundThread, TIMER_RESOLUTION, spawn_thread};
use crate::worker::WorkerEnvironment;
use crate::{context, unwind};

/// How long a dropped pool retries its resource factory, and tasks that have a retry policy.
pub(crate) const DROP_RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// Applies the settings that the scheduler and deadlock detection depend on. Returns the number of
/// workers that are waiting on handles, which the limit on low priorities does not count.
pub(crate) fn apply_limits<S, W>(environment: &WorkerEnvironment<S, W>, config: &Config) -> usize {
    let waiter_count = environment.handle_waits.count_waiters();
    environment.handle_waits.set_max_workers(config.max_create);
    environment.scheduler.set_limits(SchedulerLimits {
        max_low_priority_count: (config.max_create - 1).max(1) + waiter_count,
        slow_threshold: if config.slow_task.is_zero() { Duration::MAX } else { config.slow_task },
        limits_cpu: config.protect_tick,
    });
    waiter_count
}

pub(crate) struct Supervisor<S: 'static, W: 'static> {
    pub(crate) manager: WorkerManager<S, W>,
    pub(crate) poller: QueuePoller<S, W>,
    pub(crate) monitor: Monitor<S, W>,
    pub(crate) environment: Arc<WorkerEnvironment<S, W>>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) background: Arc<BackgroundThread>,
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
    pub(crate) fn start_thread(self) -> io::Result<SupervisorHandle> {
        let ((sender, is_alive), is_thread_refused) =
            (crossbeam_channel::bounded(0), Arc::<AtomicBool>::default());
        let name = format!("{}:watch", self.environment.settings.get_config().thread_name);
        let flag = is_thread_refused.clone();
        let thread = spawn_thread(name, 0, move || {
            let _is_alive = sender;
            self.run_until_stopped(&flag);
        })?;
        Ok(SupervisorHandle { thread: Some(thread), is_alive, is_thread_refused })
    }

    fn run_until_stopped(mut self, is_thread_refused: &AtomicBool) {
        context::set_owning_pool(self.environment.pool_id);
        let parker = self.environment.supervisor.clone();
        let mut applied = (self.environment.settings.get_config(), 0);
        // A user's metrics recorder may panic, and the pool must not lose this thread.
        let mut run_step = || {
            let next_step = unwind::catch_panic(|| self.run_step(&mut applied));
            is_thread_refused.store(self.manager.is_thread_refused(), SeqCst);
            next_step
                .map_err(unwind::drop_payload)
                .unwrap_or_else(|()| Some(Time::now().after(TIMER_RESOLUTION)))
        };
        while parker.run_and_park(&mut run_step) {}
        let config = self.environment.settings.get_config();
        unwind::suppress_panic(|| self.monitor.flush_reports(&config));
        self.background.close();
        self.environment.counters.log_unpresented(&config.thread_name);
    }

    /// Returns when the next step is due, or `None` once the pool has stopped. `applied` holds the
    /// config and the number of waiting workers with which this thread last applied the limits.
    fn run_step(&mut self, applied: &mut (Arc<Config>, usize)) -> Option<Time> {
        let (environment, now) = (&*self.environment, Time::now());
        let config = environment.settings.get_config();
        if !Arc::ptr_eq(&applied.0, &config)
            || applied.1 != environment.handle_waits.count_waiters()
        {
            *applied = (config.clone(), apply_limits(environment, &config));
        }
        let next_poll = self.poller.poll_queues(now);
        let give_up_at =
            self.admission.dropped_at().map_or(Time::NEVER, |at| at.after(DROP_RETRY_TIMEOUT));
        if now >= give_up_at && self.manager.is_failing() {
            self.admission.stop();
            environment.scheduler.fail_waiting_tasks();
        }
        self.admission.stop_if_drained();
        let is_stopped = self.admission.lifecycle() == Lifecycle::Stopped;
        let next_adjustment = self.manager.adjust_workers(&config, is_stopped, now);
        if is_stopped && self.manager.is_empty() {
            return self.finish_drop();
        }
        let workers = &environment.workers;
        let is_busy = || {
            workers.is_worker_requested()
                || workers.update_lists(|it| it.all_count() > it.free_count())
        };
        let next_check = self.monitor.check_pool(&config, is_busy, now);
        Some([next_poll, next_adjustment, next_check].into_iter().fold(Time::NEVER, Time::min))
    }

    /// A dropped pool has nobody else to fail a task that was being added while it stopped.
    fn finish_drop(&self) -> Option<Time> {
        let is_task_in_flight =
            self.admission.dropped_at().is_some() && self.admission.pending_count() > 0;
        is_task_in_flight.then(|| {
            self.environment.scheduler.fail_waiting_tasks();
            Time::now().after(TIMER_RESOLUTION)
        })
    }
}
