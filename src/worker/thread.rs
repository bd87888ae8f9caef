//! A worker's loop, from its first resource until it is asked to stop.

use super::context::WorkerContext;
use super::resource::{BuildFailure, ResourceFactory};
use crate::registry::Registry;
use crate::scheduler::Intake;
use crate::threads::WorkerHandle;
use crate::{context, unwind};

/// Runs tasks until the worker is asked to stop or cannot build its resource. Calls `on_built` each
/// time that it has built one.
pub(crate) fn run_worker<S, W>(
    registry: &Registry<S, W>,
    factory: &ResourceFactory<W>,
    handle: &WorkerHandle,
    on_built: impl Fn(),
) -> Result<(), BuildFailure> {
    context::set_owning_pool(registry.pool_id);
    let workers = &registry.workers;
    let record = registry.counters.get_record(handle.index());
    let mut context = WorkerContext::new(registry, record);
    let mut is_new = true;
    while !handle.is_stop_requested() {
        record.begin_start();
        let mut worker = factory.build_worker(registry)?;
        record.end_start();
        on_built();
        if std::mem::take(&mut is_new) {
            workers.start_worker(handle, &mut context);
        }
        while let Some(task) = workers.find_work(handle, &mut context) {
            context.run_task(task, &mut worker, Intake::Fresh);
            if worker.needs_rebuild() {
                workers.stop_searching(handle, &mut context);
                break;
            }
        }
        context.release_work();
        unwind::suppress_panic(|| drop(worker));
    }
    Ok(())
}
