//! Records a run in the statistics and the log. It happens on the worker, outside of every lock.

use std::sync::Arc;

use crate::clock::Time;
use crate::registry::Registry;
use crate::stats::WorkerRecord;
use crate::task::AttemptFailure;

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

/// `error_text` is that of the error which the attempt returned, unless it panicked.
#[cold]
pub(super) fn record_failure<S, W>(
    registry: &Registry<S, W>,
    kind_index: u16,
    failure: &AttemptFailure,
    error_text: Option<String>,
    now: Time,
) {
    let kinds = &registry.counters.kinds;
    let counters = kinds.get_counters(kind_index);
    let retry_count =
        matches!(failure, AttemptFailure::RetryAfter(_)).then(|| counters.count_retry());
    let Some(text) = error_text.map(Arc::new) else { return };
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
}
