//! Forms a batch around a write that has started, and takes it apart again.
//!
//! A batch holds the keys of all its writes. A waiting write may join once it is next on every key
//! that it lacks, and the batch holds each of those. So the batch's order is the key order, and no
//! other task can come between two of its writes.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Interrupted, STEP_LIMIT, State};
use crate::completion::Outcome;
use crate::scheduler::run::{Batch, RunState};
use crate::scheduler::waiting::{End, NodeId, Position, Wait};
use crate::stats::WorkerRecord;
use crate::task::{AttemptFailure, GateId, GateKind, GateState, TaskBox, TaskFlags};

impl<S, W> State<S, W> {
    /// Adds the writes of the same writer that can start, the oldest first. Buffered tasks below
    /// `end_index` are examined before, since they may be such writes.
    pub(in crate::scheduler) fn fill_batch(
        &mut self,
        batch: &mut Batch<S, W>,
        end_index: u64,
        record: &WorkerRecord,
    ) -> Result<(), Interrupted> {
        let gate_id = batch.writes[0].get_gate_id(GateKind::Writer).expect("it is a write");
        let write_count = batch.writes.len();
        let key_count = batch.keys.len();
        if batch.is_full() || !self.phase.starts_tasks() {
            return Ok(());
        }
        // The claim has moved on only a few of the writes that an earlier batch unblocked.
        let has_pending_steps = (0..STEP_LIMIT).all(|_| self.take_pending_step());
        // The writes of a failed batch are unblocked last first, so all must move before it is split.
        if let Some(id) = self.waiting.first_unblocked()
            && self.waiting.get_task_mut(id).as_write().is_some_and(|write| write.was_split())
        {
            return Err(Interrupted);
        }
        let is_exhausted =
            (0..STEP_LIMIT).any(|_| batch.is_full() || !self.grow_batch(batch, gate_id, end_index));
        let added_count = batch.writes.len() - write_count;
        record.extend_run(added_count, &batch.keys[key_count..]);
        // Pending steps continue only while they yield writes, which keeps the cost linear.
        let may_grow = !is_exhausted || has_pending_steps && added_count > 0;
        if may_grow { Err(Interrupted) } else { Ok(()) }
    }

    /// The index below which a batch of `max_size` examines the buffered tasks. It leaves room for
    /// other tasks and for writes that cannot start, and keeps the batch's cost linear in its size.
    pub(in crate::scheduler) fn find_batch_end_index(&mut self, max_size: usize) -> u64 {
        self.refresh_inbox();
        let head_index = self.inbox.peek_task().map_or(0, |(_, index)| index);
        head_index + self.inbox.len().min(max_size.saturating_mul(4)) as u64
    }

    /// Takes one step, and returns whether there was one to take.
    fn grow_batch(&mut self, batch: &mut Batch<S, W>, gate_id: GateId, end_index: u64) -> bool {
        if self.examine_task(end_index) {
            return true;
        }
        self.list_successors(batch);
        let runnable = self.find_runnable_write(batch, gate_id);
        // Strictly the oldest first. Any other order fills a hot key's batch with writes that other
        // workers could take, and halves the throughput of a load with a guild bank.
        let oldest_number = runnable.map(|id| self.get_sequence_number(self.waiting.get_task(id)));
        if let Some(&Reverse((number, key))) = batch.successors.peek()
            && oldest_number.is_none_or(|oldest_number| number < oldest_number)
        {
            batch.successors.pop();
            if let Some(id) = self.waiting.get_first_waiter(key) {
                self.add_successor(batch, id, gate_id);
            }
            return true;
        }
        let Some(id) = runnable else { return false };
        if let Some(error) = self.waiting.get_task(id).check_cancellation(self.now()) {
            self.fail_waiting_task(id, error);
        } else if self.try_acquire_group(self.waiting.get_task(id)) == GateState::Open {
            batch.add_write(self.waiting.remove_task(id));
        } else {
            // It lacks a permit, and leads a later batch.
            batch.max_size = batch.writes.len();
        }
        true
    }

    /// The next write at the gate of the leader's group, or else at that of its writer. One that
    /// is in a smaller part of a failed batch is left to lead a later batch.
    fn find_runnable_write(&mut self, batch: &mut Batch<S, W>, gate_id: GateId) -> Option<NodeId> {
        let group_gate_id = batch.writes[0].get_gate_id(GateKind::Group);
        let in_group = group_gate_id.and_then(|id| self.waiting.find_next_at_gate(id));
        let in_group = in_group.filter(|&id| self.fits_batch(batch, id, gate_id));
        in_group.or_else(|| {
            let id = self.waiting.find_next_at_gate(gate_id)?;
            self.fits_batch(batch, id, gate_id).then_some(id)
        })
    }

    fn list_successors(&self, batch: &mut Batch<S, W>) {
        for &key in batch.writes[batch.listed_count..].iter().flat_map(|write| write.keys()) {
            if let Some(id) = self.waiting.get_first_waiter(key) {
                let number = self.get_sequence_number(self.waiting.get_task(id));
                batch.successors.push(Reverse((number, key)));
            }
        }
        batch.listed_count = batch.writes.len();
    }

    fn fits_batch(&mut self, batch: &Batch<S, W>, id: NodeId, gate_id: GateId) -> bool {
        self.waiting.get_task_mut(id).as_write().is_some_and(|write| {
            write.writer_gate().id() == gate_id && write.max_batch_size() > batch.writes.len()
        })
    }

    /// Adds the task in `id`, which waits for keys, if it can start behind the writes in `batch`.
    fn add_successor(&mut self, batch: &mut Batch<S, W>, id: NodeId, gate_id: GateId) {
        if !self.fits_batch(batch, id, gate_id) {
            return;
        }
        let write = self.waiting.get_task(id);
        if self.needs_only_keys(write)
            && self.waiting.can_share_keys(id, |key| batch.key_set.contains(&key))
            && self.try_acquire_group(write) == GateState::Open
        {
            self.waiting.share_keys(id);
            batch.add_write(self.waiting.remove_task(id));
        }
    }

    /// The first step after a batch has run.
    pub(in crate::scheduler) fn end_batch(
        &mut self,
        batch: &mut Batch<S, W>,
        run: &RunState<S, W>,
        record: &WorkerRecord,
    ) {
        let leader = &mut batch.writes[0];
        self.end_run(leader.priority, run, record);
        self.waiting.open_gate(leader.get_gate_id(GateKind::Writer).expect("it is a write"));
    }

    pub(in crate::scheduler) fn release_group_permits(&mut self, writes: &[TaskBox<S, W>]) {
        for write in writes {
            self.release_group_permit(write);
        }
    }

    /// Returns the outcome of a lone write whose attempt has ended it.
    pub(in crate::scheduler) fn end_lone_write(
        &mut self,
        write: TaskBox<S, W>,
        failure: AttemptFailure,
    ) -> Outcome<S, W> {
        self.handle_failure(write, failure).expect("the write is not retried")
    }

    /// Puts a write of a failed batch back at the front of its keys' queues, so the batch's last write
    /// must come first. The batch releases the keys afterwards.
    pub(in crate::scheduler) fn requeue_write(
        &mut self,
        mut write: TaskBox<S, W>,
        delay: Duration,
    ) {
        write.flags |= TaskFlags::HAS_STARTED | TaskFlags::IS_RETRYING;
        write.flags -= TaskFlags::HOLDS_KEYS;
        write.flags.set(TaskFlags::IS_DELAYED, !delay.is_zero());
        if !delay.is_zero() {
            write.runnable_at = self.now().after(delay);
        }
        if write.keys().is_empty() {
            return self.advance_holder(write);
        }
        self.inherit_priority(&mut write);
        self.waiting.insert_task(write.move_to_heap(), Wait::Keys, Position::At(End::Front));
    }
}
