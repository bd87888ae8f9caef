//! A pool's part in the steps of `lifecycle`: in a shutdown, and in its own drop.

use std::any::Any;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::driver::PoolDriver;
use super::engine::Engine;
use crate::clock::{Clock, Time};
use crate::context::{self, PoolId};
use crate::lifecycle::{
    Event, NextWork, Participant, RunningTask, STALL_INTERVAL, ShutdownPolicy, ShutdownReport,
};
use crate::registry::{self, Registry};
use crate::sync::Waiters;
use crate::task::{BackOff, drop_abandoned_values};
use crate::unwind::{self, FirstPanic};
use crate::worker::{FACTORY_RETRY_POLICY, InlineWorker};

/// The longest wait of a drop during unwinding, or after a shutdown.
const BOUNDED_JOIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Idle workers get at least this long to drop their resources, even after the deadline.
const MIN_EXIT_TIMEOUT: Duration = Duration::from_millis(250);
/// How often a waiting drop checks whether the system refuses to start workers.
const REFUSAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The simulated time of a dropped pool's pass in which no task ends, so that retries without a
/// delay reach the deadline.
const SIMULATED_RETRY_TIME: Duration = Duration::from_millis(1);

impl<S, W> PoolDriver<S, W> {
    fn is_stopped(&self) -> bool {
        !self.registry.lifecycle.get_phase().starts_tasks()
    }

    /// A task that ends its own pool cannot wait for itself.
    fn is_on_own_thread(&self) -> bool {
        context::is_owned_by(self.registry.pool_id)
    }

    /// Fails every task that is not running, presents all outcomes, and returns the running tasks.
    fn end_waiting_tasks(&mut self, state: &mut S, panic: &mut FirstPanic) -> Vec<RunningTask> {
        loop {
            self.registry.scheduler.apply_phase();
            let presented = panic.catch(|| self.present_results(state).presented);
            // Read first, so that it can only be too high.
            let pending_count = self.registry.admission.pending_count();
            let (running, running_count) = self.registry.scheduler.get_unfinished_tasks();
            if pending_count <= running_count {
                return running;
            } else if presented == Some(0) {
                // A task is counted in `pending_count`, but is not queued, running or finished yet.
                thread::sleep(STALL_INTERVAL);
            }
        }
    }

    /// Waits for the workers that run no task to exit, and returns the names of those that have not.
    fn join_idle_workers(&mut self, deadline: Time, has_running_tasks: bool) -> Vec<String> {
        let is_on_own_thread = self.is_on_own_thread();
        let Engine::Threads(supervisor, _) = &mut self.engine else { return Vec::new() };
        let start = Instant::now();
        let timeout = deadline.since(Time::now()).max(MIN_EXIT_TIMEOUT);
        if !has_running_tasks && !is_on_own_thread {
            supervisor.join_threads(timeout);
        }
        let is_caller = |name: &str| is_on_own_thread && Some(name) == thread::current().name();
        loop {
            let threads = registry::get_threads(&self.registry).into_iter();
            let idle = threads.filter(|it| it.current_task.is_none() && !is_caller(&it.name));
            let names: Vec<_> = idle.map(|it| it.name).collect();
            if names.is_empty() || start.elapsed() >= timeout {
                return names;
            }
            thread::sleep(STALL_INTERVAL);
        }
    }
}

impl<S, W> Participant<S> for PoolDriver<S, W> {
    fn id(&self) -> PoolId {
        self.registry.pool_id
    }

    fn clock(&self) -> Clock {
        self.registry.clock.clone()
    }

    fn get_waiters(&self) -> Arc<Waiters> {
        self.registry.admission.waiters().clone()
    }

    fn suspend_protection(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.registry.cpu_limit.get()?.suspend_protection()))
    }

    fn begin_shutdown(&mut self, peers: &[PoolId], deadline: Time) {
        let registry = &*self.registry;
        self.initial_shut_down_count = registry.counters.shut_down.get();
        let policy = ShutdownPolicy::for_shutdown(peers, registry.clock.now(), deadline);
        registry.lifecycle.set_policy(policy);
        registry.completion.signal().add_listener();
        registry::apply_event(registry, Event::Shutdown);
    }

    fn ended_count(&self) -> u64 {
        if self.is_stopped() {
            // An earlier shutdown has reported what is left.
            return self.registry.admission.accepted_count();
        }
        self.registry.admission.ended_count() + u64::from(self.is_on_own_thread())
    }

    fn accepted_count(&self) -> u64 {
        self.registry.admission.accepted_count()
    }

    fn run_tick(&mut self, state: &mut S) {
        self.tick_pool(state, None);
    }

    fn get_next_work(&mut self) -> NextWork {
        let Registry { completion, scheduler, .. } = &*self.registry;
        let next_work = match &self.engine {
            Engine::Inline(worker) if worker.find_work() => NextWork::Now,
            Engine::Inline(_) => NextWork::At(scheduler.get_next_timer()),
            Engine::Threads(..) => NextWork::At(Time::NEVER),
        };
        // A signal that fired during the last tick wakes nobody until the next tick has rearmed it.
        let needs_tick = completion.finished_count() > 0 || completion.signal().has_fired();
        if needs_tick { NextWork::Now } else { next_work }
    }

    fn waits_in_real_time(&self) -> bool {
        let ended_count = self.ended_count();
        matches!(self.engine, Engine::Threads(..)) && self.accepted_count() > ended_count
    }

    fn apply_event(&mut self, event: Event) {
        registry::apply_event(&self.registry, event);
    }

    fn wait_for_running(&mut self, end: Time) {
        let should_wait = self.registry.admission.pending_count() > 0 && !self.is_on_own_thread();
        if should_wait && let Engine::Threads(supervisor, _) = &mut self.engine {
            supervisor.join_threads(end.since(Time::now()));
        }
    }

    fn finish_shutdown(
        &mut self,
        state: &mut S,
        deadline: Time,
        report: &mut ShutdownReport,
        panic: &mut FirstPanic,
    ) {
        let still_running = self.end_waiting_tasks(state, panic);
        let stuck_workers = self.join_idle_workers(deadline, !still_running.is_empty());
        let shut_down =
            (self.registry.counters.shut_down.get() - self.initial_shut_down_count) as usize;
        let own =
            ShutdownReport { shut_down, still_running, stuck_workers, unfinished_functions: 0 };
        panic.catch(|| log_report(&self.registry.settings.get_config().thread_name, &own));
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

/// Does for a dropped pool without threads what its workers and its supervisor would.
fn drain_inline<S, W>(registry: &Registry<S, W>, worker: &mut InlineWorker<S, W>) {
    let Registry { admission, clock, lifecycle, .. } = registry;
    let policy = lifecycle.get_policy().expect("the pool has been dropped");
    let mut back_off = BackOff::new(FACTORY_RETRY_POLICY);
    let mut random = clock.make_random();
    worker.release_tasks();
    loop {
        registry::apply_event(registry, Event::Drained);
        if admission.pending_count() == 0 && !lifecycle.get_phase().starts_tasks() {
            break;
        }
        let now = clock.now();
        let ended_count = admission.ended_count();
        let next_attempt = match worker.run_tasks(usize::MAX) {
            None => {
                back_off.record_failure(Some(policy), &mut random, now);
                back_off.get_retry_time(Some(policy))
            }
            Some(_) if admission.ended_count() > ended_count => continue,
            Some(0) => registry.scheduler.get_next_timer(),
            Some(_) => now.after(SIMULATED_RETRY_TIME),
        };
        if next_attempt == Time::NEVER {
            // Another thread is adding a task, or holds a permit that a task waits for.
            thread::sleep(STALL_INTERVAL);
        } else if now < policy.deadline() {
            clock.advance_to(next_attempt.min(policy.deadline()));
        } else {
            registry::apply_event(registry, Event::Deadline);
            break;
        }
    }
    worker.drop_resource();
}

impl<S, W> Drop for PoolDriver<S, W> {
    fn drop(&mut self) {
        let was_shut_down = self.is_stopped();
        let is_on_own_thread = self.is_on_own_thread();
        let registry = &self.registry;
        registry
            .lifecycle
            .set_policy(ShutdownPolicy::for_drop(registry.pool_id, registry.clock.now()));
        registry::apply_event(registry, Event::Drop);
        while let Err(payload) = unwind::catch_panic(|| self.presenter.present_results(None, None))
        {
            unwind::drop_payload(payload);
        }
        match &mut self.engine {
            Engine::Inline(worker) => drain_inline(registry, worker),
            Engine::Threads(..) if is_on_own_thread => {}
            Engine::Threads(..) if was_shut_down && registry.admission.pending_count() > 0 => {}
            Engine::Threads(supervisor, _) if was_shut_down || thread::panicking() => {
                supervisor.join_threads(BOUNDED_JOIN_TIMEOUT);
            }
            Engine::Threads(supervisor, factory) => {
                let _guard = registry.cpu_limit.get().map(|it| it.suspend_protection());
                while !supervisor.join_threads(REFUSAL_CHECK_INTERVAL) {
                    // The system refuses to start a worker, so the tasks run on this thread.
                    if supervisor.is_thread_refused() {
                        let mut worker = InlineWorker::new(registry.clone(), factory.clone());
                        while worker.run_tasks(usize::MAX).is_some_and(|count| count > 0) {}
                    }
                }
            }
        }
        registry.counters.log_unpresented(&registry.settings.get_config().thread_name);
        unwind::suppress_panic(drop_abandoned_values);
    }
}
