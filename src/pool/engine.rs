//! Starts whatever runs a pool's tasks.

use std::fmt;
use std::sync::Arc;

use crate::clock::{Clock, ManualClock};
use crate::error::StartError;
use crate::registry::Registry;
use crate::supervisor::{Supervisor, SupervisorHandle, WorkerManager};
use crate::worker::{BuildFailure, InlineWorker, ResourceFactory};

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
    /// With the factory, for a drop while the system refuses to start threads.
    Threads(SupervisorHandle, Arc<ResourceFactory<W>>),
    Inline(InlineWorker<S, W>),
}

impl<S, W> Engine<S, W> {
    pub(super) fn start_engine<E: 'static>(
        registry: &Arc<Registry<S, W>>,
        factory: Arc<ResourceFactory<W>>,
        mode: &Mode,
        core_count: usize,
    ) -> Result<Self, StartError<E>> {
        let &Mode::Threads { waits_for_resources } = mode else {
            let mut worker = InlineWorker::new(registry.clone(), factory);
            worker.build_resource().map_err(BuildFailure::into_start_error)?;
            return Ok(Self::Inline(worker));
        };
        let mut manager = WorkerManager::new(registry.clone(), factory.clone());
        let init_create = registry.settings.get_config().init_create;
        manager.start_workers(init_create).map_err(StartError::Thread)?;
        if waits_for_resources {
            manager.wait_for_resources().map_err(BuildFailure::into_start_error)?;
        }
        log_start(registry, core_count);
        let supervisor = Supervisor::start_thread(registry, manager).map_err(StartError::Thread)?;
        Ok(Self::Threads(supervisor, factory))
    }
}

fn log_start<S, W>(registry: &Registry<S, W>, core_count: usize) {
    let config = registry.settings.get_config();
    let cpu_limit = fmt::from_fn(|f| {
        if !config.protect_tick {
            Ok(())
        } else if registry.cpu_limit.get().is_none() {
            write!(f, "; protect_tick is off, because this system has no CPU clock for threads")
        } else if let Some(quota) = crate::sys::read_cpu_quota() {
            write!(f, ", under a quota of {:.2} CPUs", quota.cpu_count())
        } else {
            Ok(())
        }
    });
    log::info!(
        target: "tickpool",
        "pool {:?} starts {} of at most {} workers on {core_count} CPUs{cpu_limit}",
        config.thread_name,
        config.init_create,
        config.max_create
    );
}
