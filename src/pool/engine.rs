//! Starts whatever runs a pool's tasks.

use super::components::Components;
use crate::clock::{Clock, ManualClock};
use crate::config::Config;
use crate::error::StartError;
use crate::supervisor::{Monitor, QueuePoller, Supervisor, SupervisorHandle, WorkerManager};
use crate::worker::{BuildFailure, InlineWorker};

pub(super) enum Mode {
    /// Building `()` cannot fail, so a pool without resources need not wait for them.
    Threads {
        waits_for_resources: bool,
    },
    Deterministic(ManualClock),
}

impl Mode {
    pub(super) fn get_clock(&self) -> Clock {
        match self {
            Self::Threads { .. } => Clock::System,
            Self::Deterministic(clock) => Clock::Manual(clock.clone()),
        }
    }
}

pub(super) enum Engine<S: 'static, W: 'static> {
    Threads(SupervisorHandle),
    Inline(InlineWorker<S, W>),
}

impl<S, W> Engine<S, W> {
    pub(super) fn start_engine<E: 'static>(
        components: &Components<S, W>,
        mode: &Mode,
        core_count: usize,
    ) -> Result<Self, StartError<E>> {
        let Components { frontend, environment, background, .. } = components;
        let &Mode::Threads { waits_for_resources } = mode else {
            let mut worker = InlineWorker::new(environment.clone());
            worker.build_resource().map_err(BuildFailure::into_start_error)?;
            return Ok(Self::Inline(worker));
        };
        let (config, scheduler, counters) =
            (frontend.settings.get_config(), &frontend.scheduler, &frontend.counters);
        environment.cpu_limit.inspect(|limit| limit.register_pool(core_count));
        let mut manager = WorkerManager::new(environment.clone(), background.clone());
        manager.start_workers(config.init_create).map_err(StartError::Thread)?;
        if waits_for_resources {
            manager.wait_for_resources().map_err(BuildFailure::into_start_error)?;
        }
        log_start(&config, core_count);
        let supervisor = Supervisor {
            manager,
            poller: QueuePoller::new(
                scheduler.clone(),
                environment.workers.clone(),
                counters.clone(),
            ),
            monitor: Monitor::new(
                frontend.inspector.clone(),
                scheduler.clone(),
                counters.clone(),
                background.clone(),
            ),
            environment: environment.clone(),
            admission: frontend.admission.clone(),
            background: background.clone(),
        };
        supervisor.start_thread().map(Self::Threads).map_err(StartError::Thread)
    }
}

fn log_start(config: &Config, core_count: usize) {
    let Config { thread_name, init_create, max_create, .. } = config;
    let describe_quota = || {
        let quota = crate::sys::read_cpu_quota();
        quota.map_or_default(|quota| format!(", under a quota of {:.2} CPUs", quota.cpu_count()))
    };
    log::info!(
        target: "tickpool",
        "pool {thread_name:?} starts {init_create} of at most {max_create} workers on {core_count} CPUs{}",
        describe_quota()
    );
}
