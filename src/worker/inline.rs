//! Runs tasks on the calling thread: in a deterministic pool, and as a dropped pool's last resort.

use std::sync::Arc;

use super::resource::BuildFailure;
use super::thread::WorkerEnvironment;
use crate::context::ThreadContext;
use crate::cpu_limit::CpuAccount;
use crate::scheduler::{Run, Runner};
use crate::stats::Activity;
use crate::task::{ThreadBound, Worker};
use crate::threads::WorkSource;
use crate::unwind;

pub(crate) struct InlineWorker<S: 'static, W: 'static> {
    environment: Arc<WorkerEnvironment<S, W>>,
    /// A pool that moves to another thread builds a new resource there.
    worker: Option<ThreadBound<Worker<W>>>,
    /// Tasks that simulated workers have claimed and have not run yet.
    claimed: Vec<Run<S, W>>,
    /// With a seed, up to `max_create` tasks are claimed, and a random one runs next.
    random: Option<fastrand::Rng>,
    is_held: bool,
}

impl<S, W> InlineWorker<S, W> {
    pub(crate) fn new(environment: Arc<WorkerEnvironment<S, W>>) -> Self {
        Self { environment, worker: None, claimed: Vec::new(), random: None, is_held: false }
    }

    pub(crate) fn build_resource(&mut self) -> Result<(), BuildFailure> {
        self.worker = ThreadBound::new(Box::new(self.environment.build_worker()?));
        Ok(())
    }

    pub(crate) fn drop_resource(&mut self) {
        unwind::suppress_panic(|| self.worker = None);
    }

    pub(crate) fn set_seed(&mut self, seed: u64) {
        self.random = Some(fastrand::Rng::with_seed(seed));
    }

    pub(crate) fn set_held(&mut self, is_held: bool) {
        self.is_held = is_held;
    }

    /// Whether `run_tasks` would try to run a task.
    pub(crate) fn has_work(&self) -> bool {
        let startable_count = self.environment.scheduler.drain_inbox(u64::MAX);
        if self.is_held {
            self.environment.scheduler.revoke_group_permits();
        }
        !self.is_held && startable_count + self.claimed.len() > 0
    }

    /// Runs up to `max_count` tasks, and returns how many. `None` means that tasks are waiting
    /// because the resource could not be built.
    pub(crate) fn run_tasks(&mut self, max_count: usize) -> Option<usize> {
        let (environment, activity) = (self.environment.clone(), Activity::default());
        let _context = ThreadContext::Task(environment.pool_id).enter();
        let runner = Runner::new(usize::MAX, &activity, CpuAccount::new(None));
        let mut processor = environment.make_processor(runner);
        let max_claimed =
            self.random.as_ref().map_or(1, |_| environment.settings.get_config().max_create);
        let (mut cached, mut run_count) = (self.worker.take().and_then(|mut it| it.take()), 0);
        while self.has_work() && run_count < max_count {
            let built = cached.take().map_or_else(|| environment.build_worker().map(Box::new), Ok);
            let log_failure = |failure| {
                unwind::suppress_panic(
                    || log::error!(target: "tickpool", "tasks cannot run: {failure}"),
                )
            };
            let mut worker = built.map_err(log_failure).ok()?;
            while run_count < max_count && !worker.needs_rebuild() {
                let claims = std::iter::from_fn(|| processor.poll_work());
                self.claimed.extend(claims.take(max_claimed.saturating_sub(self.claimed.len())));
                let Some(last) = self.claimed.len().checked_sub(1) else { break };
                let index = self.random.as_mut().map_or(0, |random| random.usize(..=last));
                processor.run_task(self.claimed.remove(index), &mut worker);
                processor.release_work();
                run_count += 1;
            }
            match worker.needs_rebuild() {
                true => unwind::suppress_panic(|| drop(worker)),
                false => cached = Some(worker),
            }
        }
        self.worker = cached.and_then(ThreadBound::new);
        Some(run_count)
    }
}
