//! Assembles a pool's statistics, without the scheduler's lock.

use super::Registry;
use crate::stats::{Stats, ThreadInfo, WaitingCounts};

/// A number that changes whenever a task is added, runs, is presented or ends.
pub(crate) fn get_change_count<S, W>(registry: &Registry<S, W>) -> u64 {
    let Registry { admission, counters, .. } = registry;
    let run_count: u64 = counters.records().map(|record| record.run_count()).sum();
    run_count
        + admission.accepted_count()
        + admission.ended_count()
        + counters.threads_retired.get()
}

pub(crate) fn get_threads<S, W>(registry: &Registry<S, W>) -> Vec<ThreadInfo> {
    let Registry { counters, clock, .. } = registry;
    counters.records().filter_map(|record| record.get_info(&counters.kinds, clock.now())).collect()
}

/// It takes no lock.
pub(crate) fn get_stats<S, W>(registry: &Registry<S, W>) -> Stats {
    let Registry { admission, counters, completion, clock, .. } = registry;
    let gauges = &counters.scheduler;
    let now = clock.now();
    // Read in the order in which tasks move, so that a moving one is not counted as buffered.
    let accepted = admission.accepted_count();
    let delay = counters.delayed.get();
    let key = gauges.waiting_for_key.get();
    let group = gauges.waiting_for_group.get();
    let running: u64 = counters.records().map(|record| record.task_count()).sum();
    let finished = completion.finished_count();
    let ended = admission.ended_count();
    let buffered = accepted.saturating_sub(delay + key + group + running + finished + ended);
    let pending = admission.pending_count();
    counters.peak_buffered.raise_to(buffered);
    counters.peak_pending.raise_to(pending);

    let start_times = || counters.records().filter_map(|record| record.started_at());
    let all_threads = counters.threads.get() as usize;
    let busy_threads = start_times().count().min(all_threads);
    // Without a free worker, the CPU limit is not what keeps its queue waiting.
    let is_saturated = busy_threads == all_threads;
    let cpu_limit = if is_saturated { 0 } else { gauges.waiting_for_cpu.get().min(buffered) };
    let (queue_wait, run_time) = counters.kinds.names().get_percentiles();
    let mut stats = Stats {
        all_threads,
        free_threads: all_threads - busy_threads,
        busy_threads,
        starting_threads: counters.records().filter_map(|it| it.starting_since()).count(),
        is_factory_failing: counters.is_factory_failing(),
        buffered_tasks: buffered as usize,
        held_tasks: (key + delay + group) as usize,
        waiting: WaitingCounts {
            worker: (buffered - cpu_limit) as usize,
            key: key as usize,
            delay: delay as usize,
            group: group as usize,
            cpu_limit: cpu_limit as usize,
        },
        finished_tasks: finished as usize,
        pending_tasks: pending as usize,
        oldest_waiting: gauges.oldest_runnable_at.get().map_or_default(|at| now.since(at)),
        longest_running: start_times().min().map_or_default(|at| now.since(at)),
        accepted,
        refused: counters.refused.get(),
        completed: 0,
        rejected: counters.rejected.get(),
        panicked: counters.panicked.get(),
        cancelled: counters.cancelled.get(),
        deadline_expired: counters.deadline_expired.get(),
        shut_down: counters.shut_down.get(),
        superseded: counters.superseded.get(),
        threads_started: counters.threads_started.get(),
        threads_retired: counters.threads_retired.get(),
        factory_failures: counters.factory_failures.get(),
        peak_threads: counters.peak_threads.get() as usize,
        peak_buffered_tasks: counters.peak_buffered.get().max(gauges.peak_buffered.get()) as usize,
        peak_pending_tasks: counters.peak_pending.get() as usize,
        queue_wait,
        run_time,
    };
    // A tick counts failures as it goes and endings when it returns, and a total must not fall.
    counters.completed.raise_to(ended.saturating_sub(stats.failed() + stats.superseded));
    stats.completed = counters.completed.get();
    stats
}
