//! A pool's components, in one `Arc` that its owner, submitters, workers and supervisor share.
//!
//! The registry has no logic of its own, and each component is passed only what it uses. It leaves
//! out the resource factory and the ready hooks, which a `Submitter` must not keep alive.

mod control;
mod inspection;

pub(crate) use control::{apply_config, apply_event, apply_limits, trim_memory};
pub(crate) use inspection::{get_change_count, get_stats, get_threads};

use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::admission::Admission;
use crate::clock::Clock;
use crate::completion::{Completion, Outcome, ReadyHooks};
use crate::config::Config;
use crate::context::PoolId;
use crate::cpu_limit::PoolRegistration;
use crate::lifecycle::Lifecycle;
use crate::queue::Consumer;
use crate::scheduler::{Inbox, InboxSender, Scheduler};
use crate::settings::Settings;
use crate::stats::PoolCounters;
use crate::task::HandleWaits;
use crate::threads::{BackgroundThread, DeadlineParker, WorkerSet};

pub(crate) struct Registry<S: 'static, W: 'static> {
    pub(crate) pool_id: PoolId,
    pub(crate) clock: Clock,
    pub(crate) settings: Settings,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) inbox: Arc<InboxSender<S, W>>,
    pub(crate) scheduler: Scheduler<S, W>,
    pub(crate) completion: Arc<Completion<S, W>>,
    pub(crate) counters: Arc<PoolCounters>,
    pub(crate) workers: Arc<WorkerSet>,
    pub(crate) supervisor: Arc<DeadlineParker>,
    pub(crate) background: Arc<BackgroundThread>,
    pub(crate) handle_waits: Arc<HandleWaits>,
    /// Set once `protect_tick` first applies to the pool.
    pub(crate) cpu_limit: OnceLock<Arc<PoolRegistration>>,
    /// In a pool without threads, the thread that last ran its tasks.
    pub(crate) inline_thread: Option<Mutex<ThreadId>>,
}

impl<S, W> Registry<S, W> {
    /// Also returns the consumer of the finished list. A simulated `clock` makes a pool without threads.
    pub(crate) fn new(
        config: Config,
        clock: Clock,
        core_count: usize,
        hooks: &Arc<ReadyHooks>,
    ) -> (Arc<Self>, Consumer<Outcome<S, W>>) {
        let pool_id = PoolId::allocate();
        let has_threads = !clock.is_simulated();
        let supervisor = Arc::<DeadlineParker>::default();
        let counters = Arc::<PoolCounters>::default();
        let lifecycle = Arc::<Lifecycle>::default();
        let background_name = has_threads.then(|| format!("{}:log", config.thread_name));
        let background = Arc::new(BackgroundThread::new(pool_id, background_name));
        let admission = Arc::new(Admission::new(lifecycle.clone(), supervisor.clone()));
        let workers = Arc::new(WorkerSet::new(core_count, supervisor.clone()));
        let (completion, finished) =
            Completion::new(hooks, admission.clone(), counters.clone(), background.clone());
        let completion = Arc::new(completion);
        let inbox =
            Inbox::new(clock.clone(), counters.clone(), workers.clone(), supervisor.clone());
        let registry = Arc::new(Self {
            pool_id,
            inbox: inbox.sender().clone(),
            scheduler: Scheduler::new(
                inbox,
                clock.clone(),
                lifecycle.clone(),
                completion.clone(),
                counters.clone(),
                workers.clone(),
                supervisor.clone(),
            ),
            clock,
            settings: Settings::default(),
            lifecycle,
            admission,
            completion,
            counters,
            workers,
            supervisor,
            background,
            handle_waits: Arc::new(HandleWaits::new(pool_id)),
            cpu_limit: OnceLock::new(),
            inline_thread: (!has_threads).then(|| thread::current().id().into()),
        });
        apply_config(&registry, config);
        (registry, finished)
    }
}
