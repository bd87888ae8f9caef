//! Runs tasks on the calling thread: in a deterministic pool, and as a dropped pool's last resort.

use std::sync::Arc;

use super::context::WorkerContext;
use super::resource::{BuildFailure, ResourceFactory};
use crate::context::ThreadContext;
use crate::registry::Registry;
use crate::scheduler::{Intake, RunState};
use crate::task::{TaskBox, ThreadBound, Worker};
use crate::unwind;

/// A task that has been claimed and has not run yet.
struct ClaimedTask<S: 'static, W: 'static> {
    /// That of a simulated worker.
    worker_index: usize,
    task: TaskBox<S, W>,
    run: RunState<S, W>,
}

pub(crate) struct InlineWorker<S: 'static, W: 'static> {
    registry: Arc<Registry<S, W>>,
    factory: Arc<ResourceFactory<W>>,
    /// A pool that moves to another thread builds a new resource there.
    worker: Option<ThreadBound<Worker<W>>>,
    claimed: Vec<ClaimedTask<S, W>>,
    /// With a seed, up to `max_create` tasks are claimed, and a random one runs next.
    random: Option<fastrand::Rng>,
    is_held: bool,
}

impl<S, W> InlineWorker<S, W> {
    pub(crate) fn new(registry: Arc<Registry<S, W>>, factory: Arc<ResourceFactory<W>>) -> Self {
        Self { registry, factory, worker: None, claimed: Vec::new(), random: None, is_held: false }
    }

    pub(crate) fn build_resource(&mut self) -> Result<(), BuildFailure> {
        self.worker = ThreadBound::new(Box::new(self.factory.build_worker(&self.registry)?));
        Ok(())
    }

    pub(crate) fn drop_resource(&mut self) {
        unwind::suppress_panic(|| self.worker = None);
    }

    pub(crate) fn set_seed(&mut self, seed: u64) {
        self.random = Some(fastrand::Rng::with_seed(seed));
    }

    pub(crate) fn hold_tasks(&mut self) {
        self.is_held = true;
    }

    pub(crate) fn release_tasks(&mut self) {
        self.is_held = false;
    }

    /// Examines every task, and returns whether `run_tasks` would try to run one.
    pub(crate) fn find_work(&self) -> bool {
        let startable_count = self.registry.scheduler.drain_inbox(u64::MAX);
        !self.is_held && startable_count + self.claimed.len() > 0
    }

    /// Runs up to `max_count` tasks, and returns how many. `None` means that tasks are waiting
    /// because the resource could not be built. What these tasks add or retry waits for the next
    /// call, so that the call always returns.
    pub(crate) fn run_tasks(&mut self, max_count: usize) -> Option<usize> {
        let _context = ThreadContext::Task(self.registry.pool_id).enter();
        if !self.find_work() {
            return Some(0);
        }
        let mut cached = self.worker.take().and_then(|mut worker| worker.take());
        let mut run_count = 0;
        while run_count < max_count
            && self.claimed.len() + self.registry.scheduler.count_startable() > 0
        {
            let mut worker = match cached.take() {
                Some(worker) => worker,
                None => self.build_replacement()?,
            };
            let has_run = self.run_next_task(&mut worker);
            if worker.needs_rebuild() {
                unwind::suppress_panic(|| drop(worker));
            } else {
                cached = Some(worker);
            }
            if !has_run {
                break;
            }
            run_count += 1;
        }
        self.worker = cached.and_then(ThreadBound::new);
        // These tasks may have cancelled or unblocked others.
        self.find_work();
        Some(run_count)
    }

    fn build_replacement(&self) -> Option<Box<Worker<W>>> {
        let log_failure = |failure| {
            unwind::suppress_panic(
                || log::error!(target: "tickpool", "tasks cannot run: {failure}"),
            );
        };
        self.factory.build_worker(&self.registry).map(Box::new).map_err(log_failure).ok()
    }

    /// Returns whether there was a task.
    fn run_next_task(&mut self, worker: &mut Worker<W>) -> bool {
        let registry = &*self.registry;
        let make_context =
            |index| WorkerContext::new(registry, registry.counters.get_record(index));
        let worker_count =
            self.random.as_ref().map_or(1, |_| registry.settings.get_config().max_create);
        for index in 0..worker_count {
            if self.claimed.iter().all(|other| other.worker_index != index) {
                let mut context = make_context(index);
                let Some(task) = context.claim_task(Intake::Closed) else { break };
                let run = context.swap_run(RunState::default());
                self.claimed.push(ClaimedTask { worker_index: index, task, run });
            }
        }
        if self.claimed.is_empty() {
            return false;
        }
        let position = self.random.as_mut().map_or(0, |random| random.usize(..self.claimed.len()));
        let ClaimedTask { worker_index, task, run } = self.claimed.remove(position);
        let mut context = make_context(worker_index);
        context.swap_run(run);
        context.run_task(task, worker, Intake::Closed);
        context.release_work();
        true
    }
}
