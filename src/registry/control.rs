//! The changes that concern several of a pool's components.

use super::Registry;
use crate::config::Config;
use crate::cpu_limit::CpuLimit;
use crate::lifecycle::Event;
use crate::scheduler::SchedulerLimits;

/// Every change of a pool's phase goes through here.
pub(crate) fn apply_event<S, W>(registry: &Registry<S, W>, event: Event) {
    if !registry.lifecycle.apply_event(event, registry.admission.ended_count()) {
        return;
    }
    if !registry.lifecycle.get_phase().starts_tasks() {
        registry.workers.update_lists(|lists| lists.set_limits(0, false));
    }
    registry.scheduler.apply_phase();
    registry.admission.waiters().notify_all();
    registry.supervisor.unpark();
}

/// The supervisor applies the settings that concern threads.
pub(crate) fn apply_config<S, W>(registry: &Registry<S, W>, config: Config) {
    if config.protect_tick
        && registry.inline_thread.is_none()
        && let Some(limit) = CpuLimit::global()
    {
        registry.cpu_limit.get_or_init(|| {
            let registration = limit.register_pool(registry.workers.clone());
            registry.scheduler.join_cpu_limit(&registration);
            registration
        });
    }
    registry.admission.set_max_pending(config.max_pending);
    apply_limits(registry, &config);
    registry.settings.set_config(config);
    registry.supervisor.unpark();
}

/// Applies the settings that the scheduler and deadlock detection depend on. Returns the number of
/// workers that are waiting on handles, which the limit on low priorities does not count.
pub(crate) fn apply_limits<S, W>(registry: &Registry<S, W>, config: &Config) -> usize {
    let waiter_count = registry.handle_waits.count_waiters();
    registry.handle_waits.set_max_workers(config.max_create);
    registry.scheduler.set_limits(SchedulerLimits {
        max_low_priority_count: (config.max_create - 1).max(1) + waiter_count,
        protects_tick: config.protect_tick && registry.cpu_limit.get().is_some(),
    });
    waiter_count
}

/// Frees the queues' memory that has gone unused since the last call. Returns whether to call again.
pub(crate) fn trim_memory<S, W>(registry: &Registry<S, W>) -> bool {
    registry.inbox.trim_memory() | registry.completion.trim_memory()
}
