//! What one worker keeps to itself: it claims a task, runs it, and returns it to the scheduler.

use super::recording::{record_failure, record_run};
use crate::clock::Time;
use crate::cpu_limit::{CpuAccount, RunUsage, SAMPLE_INTERVAL, WAKE_UP_COST_NANOS};
use crate::registry::Registry;
use crate::scheduler::{Claimant, Intake, RunState};
use crate::stats::WorkerRecord;
use crate::task::{TaskBox, TaskFlags, Worker};
use crate::threads::{MONITOR_INTERVAL, SHORT_RUN_CHECK_INTERVAL, WakeHint, WorkSource};

/// How the worker has spent the time since it last read the clock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recency {
    /// A short task ended then. Consecutive short tasks share their readings, so each includes the
    /// time to claim it.
    AfterShortRun,
    AfterLongRun,
    /// It has searched, parked or woken a thread.
    Stale,
}

pub(crate) struct WorkerContext<'w, S: 'static, W: 'static> {
    registry: &'w Registry<S, W>,
    record: &'w WorkerRecord,
    /// `None` while the CPU limit does not apply to the pool.
    cpu: Option<CpuAccount>,
    run: RunState<S, W>,
    /// The latest reading of the clock.
    now: Time,
    recency: Recency,
}

impl<'w, S, W> WorkerContext<'w, S, W> {
    pub(crate) fn new(registry: &'w Registry<S, W>, record: &'w WorkerRecord) -> Self {
        Self {
            registry,
            record,
            cpu: None,
            run: RunState::default(),
            now: Time::ZERO,
            recency: Recency::Stale,
        }
    }

    /// Follows `protect_tick`.
    #[inline(always)]
    fn update_account(&mut self) {
        if self.cpu.is_some() != self.registry.settings.protects_tick() {
            let registration = self.registry.cpu_limit.get().filter(|_| self.cpu.is_none());
            self.cpu = registration.and_then(|it| CpuAccount::new(it.limit()));
        }
    }

    /// A deterministic pool keeps the state of each claimed task until that task runs.
    pub(super) fn swap_run(&mut self, run: RunState<S, W>) -> RunState<S, W> {
        std::mem::replace(&mut self.run, run)
    }

    /// Returns the last run, and claims the next task.
    #[inline(never)]
    pub(crate) fn claim_task(&mut self, intake: Intake) -> Option<TaskBox<S, W>> {
        if self.recency == Recency::Stale {
            self.now = self.registry.clock.now();
        }
        let lease = self.cpu.as_ref().map(CpuAccount::lease);
        let mut claimant = Claimant { record: self.record, lease, run: &mut self.run };
        let held_permit = self.cpu.as_ref().is_some_and(CpuAccount::holds_permit);
        let task = self.registry.scheduler.claim_task(&mut claimant, intake, &mut self.now);
        if let Some(cpu) = self.cpu.as_ref().filter(|cpu| held_permit && !cpu.holds_permit()) {
            cpu.offer_core();
            self.recency = Recency::Stale;
        }
        task
    }

    /// `intake` applies to the further writes of a batch.
    #[inline(always)]
    pub(crate) fn run_task(
        &mut self,
        mut task: TaskBox<S, W>,
        worker: &mut Worker<W>,
        intake: Intake,
    ) {
        if task.flags.contains(TaskFlags::IS_BATCHED) {
            return self.run_batch(task, worker, intake);
        }
        let started_at = self.begin_run();
        task.process(worker);
        self.end_run(task.kind_index, task.runnable_at, started_at, worker);
        if task.ends_on_worker() {
            self.registry.scheduler.deliver_run(task, &mut self.run, self.record, self.now);
            self.now = self.registry.clock.now();
            return;
        }
        if task.flags.contains(TaskFlags::HAS_KEYS) {
            self.run.holds_keys_until_presented = task.check_holds_keys();
            let kind = self.registry.counters.kinds.get_kind(task.kind_index);
            kind.set_holds_keys(self.run.holds_keys_until_presented);
        }
        self.run.finished_task = Some(task);
    }

    #[inline(never)]
    fn run_batch(&mut self, leader: TaskBox<S, W>, worker: &mut Worker<W>, intake: Intake) {
        let scheduler = &self.registry.scheduler;
        let kind_index = leader.kind_index;
        let runnable_at = leader.runnable_at;
        let mut batch = scheduler.form_batch(leader, intake, self.record);
        // Forming it may have examined tasks that other workers can start.
        if intake != Intake::Closed && scheduler.count_startable() > 0 {
            self.registry.workers.notify_worker();
        }
        self.recency = Recency::Stale;
        let started_at = self.begin_run();
        let counters = self.registry.counters.kinds.get_counters(kind_index);
        counters.record_batch(batch.writes.len());
        for write in &batch.writes[1..] {
            counters.record_wait(started_at.nanos_since(write.runnable_at));
        }
        let mut writes: Vec<_> = batch.writes.iter_mut().filter_map(|it| it.as_write()).collect();
        let (first, others) = writes.split_first_mut().expect("a batch has a leader");
        match first.run_batch(others, worker) {
            None => counters.record_commit(batch.writes.len()),
            Some(failure) => worker.set_failure(failure),
        }
        self.end_run(kind_index, runnable_at, started_at, worker);
        scheduler.finish_batch(batch, &mut self.run, self.record);
        self.now = self.registry.clock.now();
    }

    /// Returns the run's start.
    #[inline(always)]
    fn begin_run(&mut self) -> Time {
        let is_current = self.recency == Recency::AfterShortRun;
        let started_at = if is_current { self.now } else { self.registry.clock.now() };
        if let Some(cpu) = &self.cpu {
            cpu.begin_run(started_at);
        }
        started_at
    }

    #[inline(always)]
    fn end_run(
        &mut self,
        kind_index: u16,
        runnable_at: Time,
        started_at: Time,
        worker: &mut Worker<W>,
    ) {
        let ended_at = self.registry.clock.now();
        let wall_nanos = ended_at.nanos_since(started_at);
        self.run.usage = RunUsage { cpu_nanos: wall_nanos, wall_nanos };
        let mut is_short = wall_nanos < WAKE_UP_COST_NANOS;
        if let Some(cpu) = &self.cpu {
            self.run.usage.cpu_nanos = cpu.measure_run(started_at, ended_at);
            is_short &= !cpu.renew_sample(SAMPLE_INTERVAL, ended_at);
        }
        self.now = ended_at;
        self.recency = if is_short { Recency::AfterShortRun } else { Recency::AfterLongRun };
        let wait_nanos = started_at.nanos_since(runnable_at);
        record_run(self.registry, self.record, kind_index, wait_nanos, wall_nanos);
        if worker.has_failure() {
            self.run.failure = record_failure(self.registry, kind_index, worker, ended_at);
        }
    }

    /// Returns the last run and any permit, as a worker must before it does anything but claim.
    pub(crate) fn release_work(&mut self) {
        self.return_finished_work();
        if let Some(cpu) = &self.cpu {
            cpu.release_permit();
        }
    }

    fn return_finished_work(&mut self) {
        self.recency = Recency::Stale;
        if self.run.has_work_to_return() {
            self.registry.scheduler.return_work(&mut self.run, self.record);
        }
    }
}

impl<S, W> WorkSource for WorkerContext<'_, S, W> {
    type Work = TaskBox<S, W>;

    #[inline(always)]
    fn take_work(&mut self) -> Option<TaskBox<S, W>> {
        self.update_account();
        match self.recency {
            Recency::AfterShortRun => self.claim_task(Intake::Cached),
            // Tasks may have accumulated, and the peak of the backlog must count them.
            Recency::AfterLongRun => self.claim_task(Intake::Fresh),
            Recency::Stale => None,
        }
    }

    fn poll_work(&mut self) -> Option<TaskBox<S, W>> {
        self.update_account();
        self.recency = Recency::Stale;
        self.claim_task(Intake::Fresh)
    }

    #[inline(always)]
    fn get_hint(&self) -> WakeHint {
        self.run.hint
    }

    fn count_waiting(&mut self) -> usize {
        self.return_finished_work();
        self.registry.scheduler.poll_inbox(0).0
    }

    /// The supervisor takes over if one of the tasks blocks after all.
    fn on_short_run(&mut self) {
        self.recency = Recency::Stale;
        self.registry.supervisor.unpark_by(self.now.after(SHORT_RUN_CHECK_INTERVAL));
    }

    /// The supervisor retires the worker if it stays idle.
    fn on_park(&mut self, now: Time) {
        self.update_account();
        self.release_work();
        if let Some(cpu) = &self.cpu {
            // No task is waiting for this worker now, and one will be when it wakes.
            cpu.renew_reading(now);
        }
        self.registry.inbox.end_burst();
        self.registry.supervisor.unpark_by(now.after(self.registry.settings.idle_timeout()));
    }

    /// The supervisor monitors the pool while it is in use.
    fn on_unpark(&mut self) {
        let now = Time::now();
        if let Some(cpu) = &self.cpu {
            cpu.end_park(now);
            // Nothing samples while the process is idle, and its ticks may have become busy.
            cpu.renew_sample(MONITOR_INTERVAL, now);
        }
        self.registry.supervisor.unpark_by(now.after(MONITOR_INTERVAL));
    }
}
