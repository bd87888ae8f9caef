//! Chooses a task for a worker, and takes it through what it acquires as it starts: its writer's
//! gate, its group's permit and a permit of the CPU limit. A refused task holds none of them.

use super::{Interrupted, STEP_LIMIT, State};
use crate::cpu_limit::{FlowId, Grant, WAKE_UP_COST_NANOS};
use crate::scheduler::run::{Claimant, Intake};
use crate::scheduler::waiting::{End, Position, PrioritySet, Wait};
use crate::task::{GateKind, GateState, Priority, TaskBox, TaskFlags, TaskGroup};
use crate::threads::{LOCK_BOUND_RUN_NANOS, WakeHint};

/// A claim takes at most this many steps for other tasks before it chooses one. So a million due
/// timers, cancelled tasks or examined tasks delay no task that can start.
const MAX_SIDE_STEPS: usize = STEP_LIMIT / 4;
/// A backlog of short tasks is worth one more worker for each such amount of work.
const SHARED_BACKLOG_NANOS: u64 = 8 * WAKE_UP_COST_NANOS;

/// What one step of a claim did.
enum Step<S: 'static, W: 'static> {
    Started(TaskBox<S, W>),
    /// It moved a task to another queue, or failed it.
    Moved,
    /// It gave the CPU limit a flow that it had not considered.
    AddedFlow,
    Exhausted,
}

impl<S, W> State<S, W> {
    #[inline(always)]
    pub(in crate::scheduler) fn claim_task(
        &mut self,
        worker: &mut Claimant<'_, S, W>,
        intake: Intake,
    ) -> Result<Option<TaskBox<S, W>>, Interrupted> {
        if !self.is_cpu_limited() {
            self.release_permit(worker);
            worker.lease = None;
        }
        let run = if self.phase.starts_tasks() { self.select_task(worker, intake)? } else { None };
        if run.is_none() {
            self.release_permit(worker);
        }
        Ok(run)
    }

    #[inline(always)]
    fn release_permit(&self, worker: &Claimant<'_, S, W>) {
        if let Some(lease) = worker.lease {
            self.waiting.fair_queue().release_permit(lease);
        }
    }

    #[inline(always)]
    fn select_task(
        &mut self,
        worker: &mut Claimant<'_, S, W>,
        intake: Intake,
    ) -> Result<Option<TaskBox<S, W>>, Interrupted> {
        let is_inbox_open = intake != Intake::Closed;
        // A waiting task must not overtake a recent one of a higher priority.
        if intake == Intake::Fresh || !self.waiting.is_empty() && self.inbox.len() == 0 {
            self.refresh_inbox();
        }
        let mut is_cpu_refused = false;
        let mut side_step_count = 0;
        for step_count in 0..STEP_LIMIT {
            let may_step_aside = side_step_count < MAX_SIDE_STEPS;
            if may_step_aside && !self.waiting.is_empty() && self.take_side_step(intake) {
                side_step_count += 1;
                continue;
            }
            if is_inbox_open && self.handle_event() {
                continue;
            }
            let step = if self.waiting.is_empty() && is_inbox_open {
                self.take_buffered_task(worker)
            } else if may_step_aside && is_inbox_open && self.inbox.has_special_task() {
                side_step_count += 1;
                self.take_buffered_task(worker)
            } else if !is_cpu_refused && self.is_cpu_queue_next(step_count) {
                let step = self.take_cpu_waiter(worker);
                is_cpu_refused = matches!(step, Step::Exhausted);
                if is_cpu_refused { Step::Moved } else { step }
            } else {
                self.take_candidate(worker, intake)
            };
            match step {
                Step::Started(run) => return Ok(Some(run)),
                Step::Moved => {}
                Step::AddedFlow => is_cpu_refused = false,
                Step::Exhausted if may_step_aside => return Ok(None),
                Step::Exhausted => break,
            }
        }
        Err(Interrupted)
    }

    #[inline(never)]
    fn take_side_step(&mut self, intake: Intake) -> bool {
        self.take_pending_step() || intake != Intake::Closed && self.fire_timer()
    }

    /// Examined tasks join the fair order first, so that a backlog there does not hide them.
    fn is_cpu_queue_next(&self, step_count: usize) -> bool {
        let is_early = step_count < 2 * MAX_SIDE_STEPS;
        self.waiting.cpu_waiter_count() > 0
            && !(is_early && self.get_examined_priorities().contains(&true))
    }

    #[inline]
    fn get_examined_priorities(&self) -> PrioritySet {
        let runnable = self.waiting.get_runnable_priorities(self.allows_low());
        let at_gates = self.waiting.get_gate_priorities(self.allows_low());
        std::array::from_fn(|index| runnable[index] || at_gates[index])
    }

    /// Tries the oldest task of the priority whose turn it is.
    #[inline(never)]
    fn take_candidate(&mut self, worker: &mut Claimant<'_, S, W>, intake: Intake) -> Step<S, W> {
        let buffered = self.inbox.peek_task().filter(|_| intake != Intake::Closed);
        let buffered_index = buffered.map(|(_, index)| index);
        let mut candidates = self.get_examined_priorities();
        candidates[Priority::Normal as usize] |= buffered_index.is_some();
        let Some(priority) = self.waiting.choose_priority(candidates) else {
            return Step::Exhausted;
        };
        // A task that cannot start uses up the turn too, or a million of them would keep it.
        self.waiting.record_choice(candidates, priority);
        let buffered_index = buffered_index.filter(|_| priority == Priority::Normal);
        let runnable = self.waiting.get_first_runnable(priority, buffered_index);
        let has_other_task = runnable.is_some() || buffered_index.is_some();
        let is_at_gate = self.waiting.get_gate_priorities(true)[priority as usize]
            && (self.is_gate_next || !has_other_task);
        self.is_gate_next = !is_at_gate;
        if is_at_gate {
            let Some(id) = self.waiting.choose_at_gates(priority, self.allows_low()) else {
                return Step::Moved;
            };
            let origin = self.waiting.get_wait(id);
            let task = self.waiting.remove_task(id);
            self.reject_cancelled(task)
                .map_or(Step::Moved, |task| self.approach_gates(task, origin, worker))
        } else if let Some(id) = runnable {
            let task = self.waiting.remove_task(id);
            self.reject_cancelled(task)
                .map_or(Step::Moved, |task| self.approach_gates(task, Wait::Worker, worker))
        } else {
            self.take_buffered_task(worker)
        }
    }

    #[inline(always)]
    fn take_buffered_task(&mut self, worker: &mut Claimant<'_, S, W>) -> Step<S, W> {
        let Some(task) = self.inbox.pop_task() else { return Step::Exhausted };
        if task.priority != Priority::Normal || task.flags.contains(TaskFlags::IS_DELAYED) {
            self.enqueue_new_task(task);
            return Step::Moved;
        }
        match self.admit_task(task) {
            Some(task) => self.approach_gates(task, Wait::Worker, worker),
            None => Step::Moved,
        }
    }

    /// Queues the task behind those at any gate that it has yet to reach. `origin` is where it waited.
    #[inline(always)]
    fn approach_gates(
        &mut self,
        mut task: TaskBox<S, W>,
        origin: Wait,
        worker: &mut Claimant<'_, S, W>,
    ) -> Step<S, W> {
        let kinds: &[GateKind] = match origin {
            Wait::Gate(GateKind::Group) => &[],
            Wait::Gate(GateKind::Writer) => &[GateKind::Group],
            _ => &[GateKind::Writer, GateKind::Group],
        };
        for &kind in kinds {
            if task.get_gate_id(kind).is_some_and(|gate_id| self.waiting.has_gate(gate_id)) {
                let position = Position::At(End::Back);
                self.waiting.insert_task(task.move_to_heap(), Wait::Gate(kind), position);
                return Step::Moved;
            }
        }
        self.request_cpu(task, worker)
    }

    #[inline(always)]
    fn request_cpu(&mut self, task: TaskBox<S, W>, worker: &mut Claimant<'_, S, W>) -> Step<S, W> {
        let flow = FlowId::new(task.kind_index, task.priority);
        let now = self.now();
        if self.waiting.cpu_waiter_count() == 0
            && let Some(grant) =
                self.waiting.fair_queue_mut().request_start(flow, worker.lease, now)
        {
            return self.start_run(task, grant, worker);
        }
        self.wait_for_cpu(task, End::Back)
    }

    #[inline(never)]
    fn wait_for_cpu(&mut self, task: TaskBox<S, W>, end: End) -> Step<S, W> {
        let flow = FlowId::new(task.kind_index, task.priority);
        let is_new_flow = self.waiting.get_first_in_flow(flow).is_none();
        // A flood of short tasks fills whole segments and drains quickly, so it stays in its slots.
        let is_short = self.waiting.fair_queue().get_short_run_nanos(flow).is_some();
        let task = if is_short { task } else { task.move_to_heap() };
        self.waiting.insert_task(task, Wait::Cpu, Position::At(end));
        if is_new_flow { Step::AddedFlow } else { Step::Moved }
    }

    #[inline(never)]
    fn take_cpu_waiter(&mut self, worker: &mut Claimant<'_, S, W>) -> Step<S, W> {
        let fair_queue = self.waiting.fair_queue();
        let Some((flow, grant)) =
            fair_queue.choose_flow(self.allows_low(), worker.lease, self.now())
        else {
            return Step::Exhausted;
        };
        let id = self.waiting.get_first_in_flow(flow).expect("a listed flow has a task");
        let task = self.waiting.remove_task(id);
        self.reject_cancelled(task).map_or(Step::Moved, |task| self.start_run(task, grant, worker))
    }

    #[inline(always)]
    fn start_run(
        &mut self,
        mut task: TaskBox<S, W>,
        grant: Grant,
        worker: &mut Claimant<'_, S, W>,
    ) -> Step<S, W> {
        let has_gate = task.flags.contains(TaskFlags::IS_BATCHED) || task.limited_group().is_some();
        if has_gate {
            let Some(passed) = self.pass_gates(task) else { return Step::Moved };
            task = passed;
        }
        let flow = FlowId::new(task.kind_index, task.priority);
        let now = self.now();
        let Some(charge) = self.waiting.fair_queue_mut().start_run(flow, grant, worker.lease, now)
        else {
            self.release_group_permit(&task);
            return self.wait_for_cpu(task, End::Front);
        };
        if let Some(write) = task.as_write() {
            write.writer_gate().begin_attempt();
        }
        task.flags |= TaskFlags::HAS_STARTED;
        self.low_priority_count += usize::from(task.priority == Priority::Low);
        worker.record.begin_run(task.kind_index, task.keys(), now);
        worker.run.charge = charge;
        worker.run.hint = self.get_wake_hint(flow, worker);
        Step::Started(task)
    }

    /// Returns the task with its group's permit, unless it waits at a gate or fails.
    #[inline(never)]
    fn pass_gates(&mut self, mut task: TaskBox<S, W>) -> Option<TaskBox<S, W>> {
        let Some(write) = task.as_write() else { return self.acquire_group_permit(task) };
        let state = write.writer_gate().get_state(self.get_policy(), self.now());
        if self.is_outage_final(write.writer_gate(), state) {
            self.fail_at_shutdown(task);
        } else if state == GateState::Open {
            return self.acquire_group_permit(task);
        } else {
            self.wait_at_gate(task, GateKind::Writer, state);
        }
        None
    }

    fn acquire_group_permit(&mut self, task: TaskBox<S, W>) -> Option<TaskBox<S, W>> {
        let state = self.try_acquire_group(&task);
        if state == GateState::Open {
            return Some(task);
        }
        self.wait_at_gate(task, GateKind::Group, state);
        None
    }

    /// `Open` means that the task has its group's permit, or needs none.
    pub(super) fn try_acquire_group(&self, task: &TaskBox<S, W>) -> GateState {
        task.limited_group().map_or(GateState::Open, |group| group.acquire_permit(&self.listener))
    }

    /// The task was the next to start, so it goes to the front.
    fn wait_at_gate(&mut self, mut task: TaskBox<S, W>, kind: GateKind, state: GateState) {
        let gate_id = task.get_gate_id(kind).expect("the gate has refused the task");
        let reopen_time = match state {
            GateState::ClosedFor(duration) => Some(self.now().after(duration)),
            GateState::Open | GateState::Closed => None,
        };
        self.waiting.insert_task(task.move_to_heap(), Wait::Gate(kind), Position::At(End::Front));
        self.waiting.close_gate(gate_id, reopen_time);
    }

    #[inline(always)]
    pub(super) fn release_group_permit(&mut self, task: &TaskBox<S, W>) {
        if let Some(group) = task.limited_group() {
            self.release_group(group);
        }
    }

    fn release_group(&mut self, group: &TaskGroup) {
        group.release_permit(&self.listener, &mut self.effects.notices);
        self.waiting.open_gate(group.gate_id());
        self.is_changed = true;
    }

    /// How many more workers could start a task, as far as the last reading of the tail shows.
    #[inline]
    pub(in crate::scheduler) fn count_startable(&mut self) -> usize {
        if !self.phase.starts_tasks() {
            return 0;
        }
        let buffered_count =
            if self.inbox.peek_task().is_some() { self.inbox.len().max(1) } else { 0 };
        buffered_count + if self.waiting.is_empty() { 0 } else { self.count_startable_waiters() }
    }

    #[inline(never)]
    fn count_startable_waiters(&self) -> usize {
        let allows_low = self.allows_low();
        let fair_queue = self.waiting.fair_queue();
        let has_cpu_waiter = if self.is_cpu_limited() {
            self.waiting.cpu_waiter_count() > 0
                && fair_queue.has_startable_flow(allows_low, self.now())
        } else {
            fair_queue.choose_flow(allows_low, None, self.now()).is_some()
        };
        // Whoever starts one of these wakes a worker for the next.
        let has_open_gate = self.waiting.get_gate_priorities(allows_low).contains(&true);
        self.waiting.count_runnable(allows_low)
            + usize::from(has_cpu_waiter)
            + usize::from(has_open_gate)
            + usize::from(self.has_pending_steps())
    }

    #[inline(always)]
    fn get_wake_hint(&mut self, flow: FlowId, worker: &Claimant<'_, S, W>) -> WakeHint {
        let startable_count = self.count_startable();
        let fair_queue = self.waiting.fair_queue();
        let Some(run_nanos) = fair_queue.get_short_run_nanos(flow) else {
            return WakeHint::Long { has_backlog: startable_count > 0 };
        };
        let backlog_count = (startable_count + self.waiting.cpu_waiter_count()) as u64;
        let mut worker_count = 1;
        if run_nanos >= LOCK_BOUND_RUN_NANOS {
            let max_count = match worker.lease {
                Some(_) => fair_queue.get_spare_capacity().unwrap_or(1),
                None => usize::MAX,
            };
            worker_count = (1 + backlog_count * run_nanos / SHARED_BACKLOG_NANOS)
                .min(max_count.min(u16::MAX.into()) as u64) as u16;
        }
        WakeHint::Short { has_backlog: backlog_count > 0, useful_worker_count: worker_count }
    }
}
