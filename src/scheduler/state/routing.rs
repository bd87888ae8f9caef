//! Takes a task through what it needs before it can be chosen: its keys, and then its delay. Whoever
//! releases a key only marks the next task as unblocked, and later steps move that task on.

use super::{Interrupted, STEP_LIMIT, State};
use crate::clock::Time;
use crate::completion::Outcome;
use crate::scheduler::inbox::{Command, Event};
use crate::scheduler::waiting::{End, NodeId, Position, Wait};
use crate::task::{GateKind, KeyList, Notice, Priority, TaskBox, TaskError, TaskFlags};

impl<S, W> State<S, W> {
    /// Takes every pending step, and examines the tasks below `end_index`.
    pub(in crate::scheduler) fn drain_inbox(&mut self, end_index: u64) -> Result<(), Interrupted> {
        self.refresh_inbox();
        for _ in 0..STEP_LIMIT {
            let has_stepped = self.take_pending_step()
                || self.handle_event()
                || self.examine_task(end_index)
                || self.fire_timer();
            if !has_stepped {
                return Ok(());
            }
        }
        Err(Interrupted)
    }

    /// Reloads the buffered queue's tail index.
    #[inline]
    pub(super) fn refresh_inbox(&mut self) {
        self.inbox.refresh_tasks();
        let buffered_count = self.inbox.len() + self.waiting.count_runnable(true);
        self.counters.scheduler.peak_buffered.raise_to(buffered_count as u64);
    }

    /// Moves the oldest buffered task to a queue if it is below `end_index`. Returns whether it did.
    pub(super) fn examine_task(&mut self, end_index: u64) -> bool {
        if self.inbox.peek_task().is_some_and(|(_, index)| index < end_index)
            && let Some(task) = self.inbox.pop_task()
        {
            self.enqueue_new_task(task);
            return true;
        }
        false
    }

    /// Handles one command or urgent task, and returns whether there was one.
    #[inline(always)]
    pub(super) fn handle_event(&mut self) -> bool {
        match self.inbox.pop_event() {
            None => return false,
            Some(Event::NewTask(task)) => self.enqueue_new_task(task),
            Some(Event::Command(command)) => self.apply_command(command),
        }
        true
    }

    #[inline(never)]
    fn apply_command(&mut self, command: Command<S, W>) {
        match command {
            Command::Resume(task) => self.reschedule_task(task),
            Command::ReleaseKey(key) => self.waiting.release_keys(&[key]),
            Command::Notice(Notice::Cancelled(token)) => self.waiting.add_cancelled_token(token),
            Command::Notice(Notice::GateOpened(gate_id)) => self.waiting.open_gate(gate_id),
            Command::Expedite { .. } => unreachable!("the inbox handles this command"),
        }
    }

    #[inline(always)]
    pub(super) fn has_pending_steps(&self) -> bool {
        self.waiting.first_unblocked().is_some()
            || self.waiting.has_cancelled_tokens()
            || self.waiting.has_promotions()
    }

    /// Takes one step of what an earlier operation began, and returns whether there was one.
    #[inline]
    pub(super) fn take_pending_step(&mut self) -> bool {
        if self.waiting.has_promotions() {
            self.waiting.promote_next();
        } else if let Some(id) = self.waiting.first_unblocked() {
            let mut task = self.waiting.remove_task(id);
            // Its delay may have ended while it waited for its keys.
            if task.runnable_at <= self.now() {
                task.flags -= TaskFlags::IS_DELAYED;
            }
            self.advance_holder(task);
        } else if !self.waiting.has_cancelled_tokens() {
            return false;
        } else if let Some(id) = self.waiting.find_cancelled() {
            self.fail_waiting_task(id, TaskError::Cancelled);
        }
        true
    }

    /// Handles one deadline, delay or gate whose time has come, and returns whether there was one.
    pub(super) fn fire_timer(&mut self) -> bool {
        if let Some(id) = self.waiting.find_expired() {
            self.fail_waiting_task(id, TaskError::DeadlineExpired);
        } else if let Some(id) = self.waiting.find_due_timer() {
            let mut task = self.waiting.remove_task(id);
            task.flags -= TaskFlags::IS_DELAYED;
            self.advance_holder(task);
        } else {
            return self.waiting.open_due_gate(self.now());
        }
        true
    }

    #[inline(never)]
    pub(super) fn enqueue_new_task(&mut self, task: TaskBox<S, W>) {
        if task.flags.contains(TaskFlags::IS_DELAYED) {
            self.counted_delayed += 1;
            self.is_changed = true;
        }
        if let Some(task) = self.admit_task(task) {
            self.wait_for_worker(task, Position::At(End::Back));
        }
    }

    /// Takes a task that holds no keys. Returns it if it needs only a worker, and otherwise queues or
    /// fails it.
    #[inline(always)]
    pub(super) fn admit_task(&mut self, mut task: TaskBox<S, W>) -> Option<TaskBox<S, W>> {
        task.sequence_number = self.next_sequence_number as u32;
        self.next_sequence_number += 1;
        let mut task = self.reject_cancelled(task)?;
        if task.flags.contains(TaskFlags::HAS_KEYS) {
            if !self.waiting.try_acquire_keys(task.keys()) {
                self.wait_for_keys(task);
                return None;
            }
            task.flags |= TaskFlags::HOLDS_KEYS;
        }
        self.wait_for_delay(task)
    }

    /// Restores the high half of a pending task's sequence number.
    pub(super) fn get_sequence_number(&self, task: &TaskBox<S, W>) -> u64 {
        let age = (self.next_sequence_number as u32).wrapping_sub(task.sequence_number);
        self.next_sequence_number - u64::from(age)
    }

    /// Returns the task, unless it fails because of its token or its deadline.
    #[inline(always)]
    pub(super) fn reject_cancelled(&mut self, task: TaskBox<S, W>) -> Option<TaskBox<S, W>> {
        let Some(error) = task.check_cancellation(self.now()) else { return Some(task) };
        self.fail_task(task, error);
        None
    }

    #[cold]
    fn wait_for_keys(&mut self, mut task: TaskBox<S, W>) {
        let replaceable = self.waiting.find_replaceable(&mut task, &self.counters.kinds);
        match replaceable.filter(|_| self.phase.replaces_snapshots()) {
            None => {
                self.waiting.insert_task(task.move_to_heap(), Wait::Keys, Position::At(End::Back))
            }
            Some(id) => {
                let replaced = self.waiting.replace_task(id, task);
                self.fail_task(replaced, TaskError::Superseded);
            }
        }
    }

    /// The step after the keys. Returns the task unless it fails or waits for its delay.
    #[inline(always)]
    fn wait_for_delay(&mut self, mut task: TaskBox<S, W>) -> Option<TaskBox<S, W>> {
        if !self.phase.is_open() {
            task = self.apply_shutdown(task)?;
        }
        if !task.flags.contains(TaskFlags::IS_DELAYED) {
            return Some(task);
        }
        self.waiting.insert_task(task.move_to_heap(), Wait::Timer, Position::At(End::Back));
        None
    }

    /// Moves on a task that holds all of its keys, and is in no queue.
    pub(super) fn advance_holder(&mut self, mut task: TaskBox<S, W>) {
        if task.flags.contains(TaskFlags::IS_RETRYING | TaskFlags::REPLACES_PENDING)
            && self.phase.replaces_snapshots()
            && self.waiting.pass_to_replacement(&mut task, &self.counters.kinds)
        {
            return self.fail_task(task, TaskError::Superseded);
        }
        if let Some(task) = self.reject_cancelled(task)
            && let Some(task) = self.wait_for_delay(task)
        {
            self.wait_for_worker(task, Position::BehindBuffered(self.inbox.tail_index()));
        }
    }

    /// Whether `advance_holder` would neither delay nor fail `task` if it held its keys now.
    pub(super) fn needs_only_keys(&self, task: &TaskBox<S, W>) -> bool {
        let is_delayed =
            task.flags.contains(TaskFlags::IS_DELAYED) && task.runnable_at > self.now();
        !is_delayed
            && task.check_cancellation(self.now()).is_none()
            && !self.has_failed_key(task.keys())
    }

    /// Takes a task that has run, and is to run again.
    pub(super) fn reschedule_task(&mut self, mut task: TaskBox<S, W>) {
        if task.flags.contains(TaskFlags::HOLDS_KEYS) {
            self.inherit_priority(&mut task);
            self.advance_holder(task);
        } else if let Some(task) = self.admit_task(task) {
            self.wait_for_worker(task, Position::BehindBuffered(self.inbox.tail_index()));
        }
    }

    pub(super) fn inherit_priority(&self, task: &mut TaskBox<S, W>) {
        let inherited = self.waiting.get_inherited_priority(task.keys());
        task.priority = inherited.unwrap_or(Priority::Low).max(task.priority);
    }

    /// A write waits at its writer's gate, where a batch finds it. A task stays in its slot if its
    /// neighbours are about to run too.
    #[inline]
    pub(super) fn wait_for_worker(&mut self, mut task: TaskBox<S, W>, mut position: Position) {
        // The parts of a failed batch go first, so that the write at fault is found soon.
        if task.as_write().is_some_and(|write| write.was_split()) {
            position = Position::At(End::Front);
        }
        let is_write = task.flags.contains(TaskFlags::IS_BATCHED);
        let wait = if is_write { Wait::Gate(GateKind::Writer) } else { Wait::Worker };
        let may_wait_long = is_write || task.priority == Priority::Low && !self.allows_low();
        let task = if may_wait_long { task.move_to_heap() } else { task };
        self.waiting.insert_task(task, wait, position);
    }

    pub(super) fn fail_waiting_task(&mut self, id: NodeId, error: TaskError) {
        let task = self.waiting.remove_task(id);
        self.fail_task(task, error);
    }

    /// Fails a task that is in no queue, and releases its keys.
    #[cold]
    pub(super) fn fail_task(&mut self, mut task: TaskBox<S, W>, error: TaskError) {
        // A task that is still running on one of these keys must not be presented after this one.
        if self.phase.defers_late_outcomes() {
            self.mark_failed_keys(task.keys());
        }
        if error == TaskError::ShutDown && task.flags.contains(TaskFlags::IS_BATCHED) {
            let sequence_number = self.get_sequence_number(&task);
            let keys = KeyList::from(task.keys());
            task.as_write().expect("it is a write").keep_unwritten(sequence_number, &keys);
        }
        if let Some(group) = task.limited_group()
            && !self.waiting.has_gate(group.gate_id())
        {
            group.remove_contender(&self.listener);
        }
        self.release_keys(&mut task);
        self.push_outcome(Outcome::with_error(task, error));
    }

    #[inline(always)]
    pub(super) fn release_keys(&mut self, task: &mut TaskBox<S, W>) {
        if task.flags.contains(TaskFlags::HOLDS_KEYS) {
            self.waiting.release_keys(task.keys());
            task.flags -= TaskFlags::HOLDS_KEYS;
        }
    }

    /// The next task of a key moves on only in a later step, which keeps results in key order.
    #[inline(always)]
    pub(super) fn push_outcome(&mut self, outcome: Outcome<S, W>) {
        if outcome.task.ends_on_worker() || !self.phase.presents_results() {
            self.effects.unpresented.push(outcome);
            self.is_changed = true;
        } else {
            self.completion.push_result(&mut self.next_result_slot, outcome);
            self.has_results = true;
        }
    }

    pub(in crate::scheduler) fn next_timer(&self) -> Time {
        self.waiting.next_timer()
    }
}
