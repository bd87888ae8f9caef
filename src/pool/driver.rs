//! What only a pool's owner has: the consumer of its results, and whatever runs its tasks.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::engine::{Engine, Mode};
use super::presenter::{Presenter, TickReport};
use crate::completion::ReadyHooks;
use crate::config::Config;
use crate::cpu_limit::{self, TickSource};
use crate::error::StartError;
use crate::registry::{self, Registry};
use crate::worker::{InlineWorker, ResourceFactory};

/// `ending` has its shutdown and its drop.
pub(super) struct PoolDriver<S: 'static, W: 'static> {
    pub(super) registry: Arc<Registry<S, W>>,
    pub(super) presenter: Presenter<S, W>,
    pub(super) engine: Engine<S, W>,
    /// The count of `ShutDown` failures when the current shutdown began.
    pub(super) initial_shut_down_count: u64,
}

impl<S, W> PoolDriver<S, W> {
    pub(super) fn start_pool<E: 'static>(
        config: Config,
        factory: ResourceFactory<W>,
        mode: &Mode,
        hooks: &Arc<ReadyHooks>,
    ) -> Result<Self, StartError<E>> {
        let core_count = crate::sys::count_cores();
        let (registry, finished) = Registry::new(config, mode.get_clock(), core_count, hooks);
        let engine = Engine::start_engine(&registry, Arc::new(factory), mode, core_count)?;
        let presenter = Presenter::new(finished, registry.clone());
        Ok(Self { registry, presenter, engine, initial_shut_down_count: 0 })
    }

    pub(super) fn registry(&self) -> &Arc<Registry<S, W>> {
        &self.registry
    }

    #[inline]
    pub(super) fn tick_pool(&mut self, state: &mut S, budget: Option<Duration>) -> TickReport {
        if let Engine::Inline(_) = self.engine {
            self.run_inline_tasks(usize::MAX);
        } else if self.registry.settings.protects_tick() {
            let is_signalled = self.registry.completion.signal().has_fired();
            cpu_limit::record_tick(if is_signalled {
                TickSource::Signal
            } else {
                TickSource::Pool
            });
        }
        self.presenter.present_results(Some(state), budget)
    }

    pub(super) fn present_results(&mut self, state: &mut S) -> TickReport {
        self.presenter.present_results(Some(state), None)
    }

    pub(super) fn get_inline_worker(&mut self) -> &mut InlineWorker<S, W> {
        match &mut self.engine {
            Engine::Inline(worker) => worker,
            Engine::Threads(..) => panic!("only a deterministic pool's workers can be controlled"),
        }
    }

    #[inline(never)]
    pub(super) fn run_inline_tasks(&mut self, max_count: usize) -> usize {
        if let Some(thread) = &self.registry.inline_thread {
            *thread.lock() = thread::current().id();
        }
        let run_count = self.get_inline_worker().run_tasks(max_count).unwrap_or(0);
        self.registry.scheduler.run_upkeep();
        registry::trim_memory(&self.registry);
        run_count
    }
}
