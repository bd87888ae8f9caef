//! Records a run in the statistics and the log. It happens on the worker, outside of every lock.

use std::sync::Arc;

use crate::clock::Time;
use crate::registry::Registry;
use crate::stats::WorkerRecord;
use crate::task::{AttemptFailure, Worker};

#[inline(always)]
pub(super) fn record_run<S, W>(
    registry: &Registry<S, W>,
    record: &WorkerRecord,
    kind_index: u16,
    wait_nanos: u64,
    run_nanos: u64,
) {
    let kinds = &registry.counters.kinds;
    let counters = kinds.get_counters(kind_index);
    counters.record_wait(wait_nanos);
    counters.record_run(run_nanos);
    if run_nanos >= registry.settings.slow_task_nanos() && !record.is_reported() {
        let name = kinds.get_kind(kind_index).name();
        registry.counters.record_slow_run(name, std::time::Duration::from_nanos(run_nanos));
    }
}

/// Takes the failure that a run has left in `worker`, and records it.
#[cold]
pub(super) fn record_failure<S, W>(
    registry: &Registry<S, W>,
    kind_index: u16,
    worker: &mut Worker<W>,
    now: Time,
) -> Option<AttemptFailure> {
    let failure = worker.take_failure();
    let kinds = &registry.counters.kinds;
    let counters = kinds.get_counters(kind_index);
    let is_retried = matches!(failure, Some(AttemptFailure::RetryAfter(_)));
    let retry_count = is_retried.then(|| counters.count_retry());
    // A panic has no such text.
    let Some(text) = worker.take_error_text().map(Arc::new) else { return failure };
    counters.set_last_error(text.clone());
    if let Some(retry_count) = retry_count
        && counters.is_error_warning_due(now)
    {
        let pool = &registry.settings.get_config().thread_name;
        let name = kinds.get_kind(kind_index).name();
        registry.background.log_message(
            log::Level::Warn,
            format_args!("pool {pool:?} retries task {name:?}, {retry_count} times so far: {text}"),
        );
    }
    failure
}
