//! What only a pool's owner does: it ticks the pool, shuts it down, or drops it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::components::{Components, Frontend};
use super::engine::Engine;
use super::presenter::{Presenter, TickReport};
use crate::admission::Lifecycle;
use crate::clock::{Clock, Time};
use crate::completion::Completion;
use crate::context::{self, PoolId};
use crate::cpu_limit::{self, TickSource};
use crate::shutdown::{NextWork, POLL_INTERVAL, Participant, ShutdownReport};
use crate::stats::RunningTask;
use crate::supervisor::{DROP_RETRY_TIMEOUT, SupervisorHandle};
use crate::sync::Waiters;
use crate::task::drop_abandoned_values;
use crate::unwind::{self, FirstPanic};
use crate::worker::{InlineWorker, WorkerEnvironment};

/// The longest wait of a drop during unwinding, or after a shutdown.
const BOUNDED_JOIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Idle workers get at least this long to drop their resources, even after the deadline.
const MIN_EXIT_TIMEOUT: Duration = Duration::from_millis(250);
/// How often a waiting drop checks whether the system refuses to start workers.
const REFUSAL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The simulated time between a dropped deterministic pool's calls to a failing resource factory.
const SIMULATED_BACK_OFF: Duration = Duration::from_secs(1);
/// The simulated time of a pass in which its tasks are only retried, so that retries without a
/// delay end.
const SIMULATED_RETRY_TIME: Duration = Duration::from_millis(1);

pub(super) struct PoolDriver<S: 'static, W: 'static> {
    presenter: Presenter<S, W>,
    engine: Engine<S, W>,
    frontend: Arc<Frontend<S, W>>,
    environment: Arc<WorkerEnvironment<S, W>>,
    completion: Arc<Completion<S, W>>,
    /// The count of `ShutDown` failures when the current shutdown began.
    initial_shut_down_count: u64,
}

impl<S, W> PoolDriver<S, W> {
    pub(super) fn new(components: Components<S, W>, engine: Engine<S, W>) -> Self {
        let Components { frontend, environment, completion, finished, .. } = components;
        let presenter = Presenter::new(
            finished,
            completion.clone(),
            frontend.clone(),
            environment.supervisor.clone(),
        );
        Self { presenter, engine, frontend, environment, completion, initial_shut_down_count: 0 }
    }

    #[inline]
    pub(super) fn tick_pool(&mut self, state: &mut S, budget: Option<Duration>) -> TickReport {
        match self.engine {
            Engine::Threads(_) if self.completion.signal().has_fired() => {
                cpu_limit::record_tick(TickSource::Signal)
            }
            Engine::Threads(_) => cpu_limit::record_tick(TickSource::Pool),
            Engine::Inline(_) => drop(self.run_inline_tasks(usize::MAX)),
        }
        self.presenter.present_results(Some(state), budget)
    }

    pub(super) fn present_results(&mut self, state: &mut S) -> TickReport {
        self.presenter.present_results(Some(state), None)
    }

    pub(super) fn get_inline_worker(&mut self) -> &mut InlineWorker<S, W> {
        match &mut self.engine {
            Engine::Inline(worker) => worker,
            Engine::Threads(_) => panic!("only a deterministic pool's workers can be controlled"),
        }
    }

    #[inline(never)]
    pub(super) fn run_inline_tasks(&mut self, max_count: usize) -> usize {
        self.frontend.tick_thread.iter().for_each(|thread| *thread.lock() = thread::current().id());
        // A task that always adds another must not keep the tick from returning.
        let max_count = max_count.min(self.frontend.admission.pending_count() as usize);
        let run_count = self.get_inline_worker().run_tasks(max_count).unwrap_or(0);
        self.frontend.scheduler.trim_memory();
        run_count
    }

    fn is_stopped(&self) -> bool {
        self.frontend.admission.lifecycle() == Lifecycle::Stopped
    }

    /// A task that ends its own pool cannot wait for itself.
    fn is_on_own_thread(&self) -> bool {
        context::is_owned_by(self.id())
    }

    /// Fails every task that is not running, presents all outcomes, and returns the running tasks.
    fn end_waiting_tasks(&mut self, state: &mut S, panic: &mut FirstPanic) -> Vec<RunningTask> {
        loop {
            self.frontend.scheduler.fail_waiting_tasks();
            let presented = panic.catch(|| self.present_results(state).presented);
            // Read first, so that it can only be too high.
            let pending_count = self.frontend.admission.pending_count();
            let running = self.frontend.scheduler.get_unfinished_tasks();
            if pending_count <= running.len() as u64 {
                return running;
            } else if presented == Some(0) {
                // A task is counted in `pending_count`, but is not queued, running or finished yet.
                thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Waits for the workers that run no task to exit, and returns the names of those that have not.
    fn join_idle_workers(&mut self, deadline: Time, has_running_tasks: bool) -> Vec<String> {
        let is_on_own_thread = self.is_on_own_thread();
        let Engine::Threads(supervisor) = &mut self.engine else { return Vec::new() };
        let (start, timeout) = (Instant::now(), deadline.since(Time::now()).max(MIN_EXIT_TIMEOUT));
        let may_join = !has_running_tasks && !is_on_own_thread;
        if may_join {
            supervisor.join_threads(timeout);
        }
        loop {
            let idle = self
                .frontend
                .scheduler
                .get_threads()
                .into_iter()
                .filter(|it| it.current_task.is_none());
            let is_other = |name: &String| Some(name.as_str()) != thread::current().name();
            let names: Vec<_> =
                idle.map(|it| it.name).filter(|it| !is_on_own_thread || is_other(it)).collect();
            if names.is_empty() || start.elapsed() >= timeout {
                return names;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Ends every task of a dropped deterministic pool.
    fn drain_inline(&mut self, retry_deadline: Time) {
        let Frontend { admission, scheduler, .. } = &*self.frontend.clone();
        let (clock, worker) = (scheduler.clock().as_manual().cloned(), self.get_inline_worker());
        worker.set_held(false);
        while admission.pending_count() > 0
            || (admission.stop_if_drained(), admission.pending_count() > 0).1
        {
            let (now, pending_count) = (scheduler.clock().now(), admission.pending_count());
            let ended_count = admission.ended_count();
            let next_attempt = match worker.run_tasks(pending_count as usize) {
                None => now.after(SIMULATED_BACK_OFF),
                Some(0) => scheduler.get_next_timer(),
                Some(_) if admission.ended_count() > ended_count => continue,
                Some(_) => now.after(SIMULATED_RETRY_TIME),
            };
            if next_attempt == Time::NEVER {
                // Another thread is adding a task, or holds a permit that a task waits for.
                thread::sleep(POLL_INTERVAL);
            } else if now < retry_deadline {
                clock.iter().for_each(|clock| clock.advance_to(next_attempt.min(retry_deadline)));
            } else {
                admission.stop();
                scheduler.fail_waiting_tasks();
                break;
            }
        }
        worker.drop_resource();
    }

    /// Waits until a dropped pool's threads are gone. If the system refuses to start a worker, the
    /// tasks run on this thread.
    fn join_dropped(supervisor: &mut SupervisorHandle, environment: &Arc<WorkerEnvironment<S, W>>) {
        while !supervisor.join_threads(REFUSAL_POLL_INTERVAL) {
            if supervisor.is_thread_refused() {
                InlineWorker::new(environment.clone()).run_tasks(usize::MAX);
            }
        }
    }
}

impl<S, W> Participant<S> for PoolDriver<S, W> {
    fn id(&self) -> PoolId {
        self.frontend.admission.pool_id()
    }

    fn clock(&self) -> Clock {
        self.frontend.scheduler.clock().clone()
    }

    fn get_waiters(&self) -> Arc<Waiters> {
        self.frontend.admission.waiters().clone()
    }

    fn begin_shutdown(&mut self, peers: &[PoolId], deadline: Time) {
        self.initial_shut_down_count = self.frontend.counters.shut_down.get();
        self.frontend.admission.close(peers, deadline);
        self.completion.signal().add_listener();
        self.frontend.scheduler.begin_shutdown(deadline);
    }

    fn ended_count(&self) -> u64 {
        match self.is_stopped() {
            // An earlier shutdown has reported what is left.
            true => self.frontend.admission.accepted_count(),
            false => self.frontend.admission.ended_count() + u64::from(self.is_on_own_thread()),
        }
    }

    fn accepted_count(&self) -> u64 {
        self.frontend.admission.accepted_count()
    }

    fn run_tick(&mut self, state: &mut S) {
        self.tick_pool(state, None);
    }

    fn get_next_work(&mut self) -> NextWork {
        let has_inline_work = matches!(&self.engine, Engine::Inline(worker) if worker.has_work());
        // A signal that fired during the last tick wakes nobody until the next tick has rearmed it.
        let needs_tick =
            self.completion.finished_count() > 0 || self.completion.signal().has_fired();
        match &self.engine {
            _ if has_inline_work || needs_tick => NextWork::Now,
            Engine::Inline(_) => NextWork::At(self.frontend.scheduler.get_next_timer()),
            Engine::Threads(_) if self.accepted_count() > self.ended_count() => {
                NextWork::Concurrent
            }
            Engine::Threads(_) => NextWork::At(Time::NEVER),
        }
    }

    fn stop_work(&mut self, has_grace_period: bool) {
        self.frontend.admission.stop();
        self.environment.workers.update_lists(|lists| lists.close());
        if has_grace_period {
            self.frontend.scheduler.halt_tasks();
        }
    }

    fn fail_waiting_work(&mut self, grace_end: Time) {
        let should_wait = self.frontend.admission.pending_count() > 0 && !self.is_on_own_thread();
        if should_wait && let Engine::Threads(supervisor) = &mut self.engine {
            supervisor.join_threads(grace_end.since(Time::now()));
        }
        self.frontend.scheduler.set_withholding(true);
        self.frontend.scheduler.fail_waiting_tasks();
    }

    fn finish_shutdown(
        &mut self,
        state: &mut S,
        deadline: Time,
        report: &mut ShutdownReport,
        panic: &mut FirstPanic,
    ) {
        let still_running = self.end_waiting_tasks(state, panic);
        self.frontend.scheduler.set_withholding(false);
        let stuck_workers = self.join_idle_workers(deadline, !still_running.is_empty());
        let shut_down =
            (self.frontend.counters.shut_down.get() - self.initial_shut_down_count) as usize;
        let own =
            ShutdownReport { shut_down, still_running, stuck_workers, unfinished_functions: 0 };
        panic.catch(|| log_report(&self.frontend.settings.get_config().thread_name, &own));
        report.shut_down += own.shut_down;
        report.still_running.extend(own.still_running);
        report.stuck_workers.extend(own.stuck_workers);
    }
}

fn log_report(name: &str, report: &ShutdownReport) {
    if report.is_clean() {
        return log::info!(target: "tickpool", "pool {name:?} has shut down, and every task has ended");
    }
    let running: Vec<_> = report.still_running.iter().map(|task| (task.name, &task.keys)).collect();
    log::warn!(
        target: "tickpool",
        "pool {name:?} has shut down: {} tasks failed with ShutDown; still running, with their keys: \
         {running:?}; idle workers that have not exited: {:?}",
        report.shut_down,
        report.stuck_workers
    );
}

impl<S, W> Drop for PoolDriver<S, W> {
    fn drop(&mut self) {
        let (was_shut_down, is_on_own_thread) = (self.is_stopped(), self.is_on_own_thread());
        let retry_deadline = self.clock().now().after(DROP_RETRY_TIMEOUT);
        self.frontend.admission.mark_dropped();
        self.frontend.scheduler.begin_drop(retry_deadline);
        while let Err(payload) = unwind::catch_panic(|| self.presenter.present_results(None, None))
        {
            unwind::drop_payload(payload);
        }
        match &mut self.engine {
            Engine::Inline(_) => self.drain_inline(retry_deadline),
            Engine::Threads(_) if is_on_own_thread => {}
            Engine::Threads(_) if was_shut_down && self.frontend.admission.pending_count() > 0 => {}
            Engine::Threads(supervisor) if was_shut_down || thread::panicking() => {
                supervisor.join_threads(BOUNDED_JOIN_TIMEOUT);
            }
            Engine::Threads(supervisor) => Self::join_dropped(supervisor, &self.environment),
        }
        self.frontend.counters.log_unpresented(&self.frontend.settings.get_config().thread_name);
        unwind::suppress_panic(drop_abandoned_values);
    }
}
