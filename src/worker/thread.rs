//! A worker's loop, from its first resource until it is asked to stop.

use std::sync::Arc;

use super::processor::Processor;
use super::resource::{BuildFailure, ResourceFactory};
use crate::context::{self, PoolId};
use crate::cpu_limit::{CpuAccount, CpuLimit};
use crate::scheduler::{Runner, Scheduler};
use crate::settings::Settings;
use crate::stats::PoolCounters;
use crate::task::{HandleWaits, ShutdownDeadline, Worker};
use crate::threads::{DeadlineParker, WorkerHandle, WorkerSet};
use crate::unwind;

/// What all workers of a pool are given.
pub(crate) struct WorkerEnvironment<S: 'static, W: 'static> {
    pub(crate) pool_id: PoolId,
    pub(crate) factory: ResourceFactory<W>,
    pub(crate) scheduler: Arc<Scheduler<S, W>>,
    pub(crate) workers: Arc<WorkerSet>,
    pub(crate) supervisor: Arc<DeadlineParker>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) counters: Arc<PoolCounters>,
    pub(crate) handle_waits: Arc<HandleWaits>,
    pub(crate) shutdown_deadline: Arc<ShutdownDeadline>,
    pub(crate) cpu_limit: Option<&'static CpuLimit>,
}

impl<S, W> WorkerEnvironment<S, W> {
    pub(crate) fn build_worker(&self) -> Result<Worker<W>, BuildFailure> {
        let (clock, deadline) = (self.scheduler.clock().clone(), self.shutdown_deadline.clone());
        Ok(Worker::new(self.factory.build_resource()?, clock, deadline))
    }

    pub(crate) fn make_processor<'w>(&'w self, runner: Runner<'w>) -> Processor<'w, S, W> {
        Processor::new(&self.scheduler, &self.supervisor, &self.settings, runner)
    }

    /// Runs tasks until the worker is asked to stop or cannot build its resource. Calls `on_built`
    /// each time that it has built one.
    pub(crate) fn run_worker(
        &self,
        handle: &WorkerHandle,
        on_built: impl Fn(),
    ) -> Result<(), BuildFailure> {
        context::set_owning_pool(self.pool_id);
        let (index, cpu) = (handle.index(), CpuAccount::new(self.cpu_limit));
        let activity = self.counters.get_activity(index);
        let (mut processor, mut is_new) =
            (self.make_processor(Runner::new(index, activity, cpu)), true);
        while !handle.is_stop_requested() {
            activity.set_starting(true);
            let mut worker = self.build_worker()?;
            activity.set_starting(false);
            on_built();
            if std::mem::take(&mut is_new) {
                self.workers.start_worker(handle, &mut processor);
            }
            while let Some(run) = self.workers.find_work(handle, &mut processor) {
                processor.run_task(run, &mut worker);
                if worker.needs_rebuild() {
                    self.workers.stop_searching(handle, &mut processor);
                    break;
                }
            }
            processor.release_work();
            unwind::suppress_panic(|| drop(worker));
        }
        Ok(())
    }
}
