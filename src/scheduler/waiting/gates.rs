//! The tasks that wait at the gate of a group or of a `BatchWriter`.
//!
//! A gate that has refused a task is closed until it is notified. Workers try the open gates in turn.

use std::collections::{BTreeSet, VecDeque};

use super::nodes::{End, NodeId, Nodes};
use super::priority_queue::{PriorityQueue, PrioritySet};
use crate::clock::Time;
use crate::scheduler::sharded_map::ShardedMap;
use crate::task::{GateId, GateKind, Priority};

#[derive(Default)]
struct Gate {
    tasks: PriorityQueue,
    is_closed: bool,
    /// Whether the gate is in each list of `GateQueues::open`.
    is_listed: PrioritySet,
    /// Its tasks of each priority that wait for the CPU limit. The others stay here meanwhile, so
    /// that a backlog never moves back and forth between the two queues.
    cpu_waiter_counts: [u32; 3],
}

impl Gate {
    fn is_empty(&self) -> bool {
        self.tasks.len() == 0 && self.cpu_waiter_counts == [0; 3]
    }

    fn get_candidates(&self, allows_low: bool) -> PrioritySet {
        let has_tasks = self.tasks.get_candidates(allows_low);
        std::array::from_fn(|index| {
            has_tasks[index] && !self.is_closed && self.cpu_waiter_counts[index] == 0
        })
    }
}

#[derive(Default)]
pub(super) struct GateQueues {
    /// Only the gates that are listed, or have a task here or in the queue of the CPU limit.
    gates: ShardedMap<Gate>,
    /// For each priority, every gate that has a candidate. An entry may have become stale.
    open: [VecDeque<GateId>; 3],
    reopen_times: BTreeSet<(Time, GateId)>,
    group_waiter_count: usize,
    /// The writes whose writer is backing off.
    closed_write_count: usize,
    open_task_count: usize,
}

impl GateQueues {
    #[inline]
    pub(super) fn group_waiter_count(&self) -> usize {
        self.group_waiter_count
    }

    #[inline]
    pub(super) fn closed_write_count(&self) -> usize {
        self.closed_write_count
    }

    pub(super) fn has_gate(&self, gate_id: GateId) -> bool {
        self.gates.get(gate_id.as_number()).is_some_and(|gate| !gate.is_empty())
    }

    #[inline]
    pub(super) fn get_candidates(&self, allows_low: bool) -> PrioritySet {
        let [low, normal, high] =
            self.open.each_ref().map(|list| self.open_task_count > 0 && !list.is_empty());
        [low && allows_low, normal, high]
    }

    /// Applies `change`, and then restores the lists, the counts and the set of gates.
    fn update_gate(&mut self, gate_id: GateId, change: impl FnOnce(&mut Gate)) {
        let gate = self.gates.entry(gate_id.as_number()).or_default();
        let get_counts = |gate: &Gate| {
            let length = gate.tasks.len();
            let open_count = if gate.is_closed { 0 } else { length };
            match gate_id.get_kind() {
                GateKind::Group => [length, 0, open_count],
                GateKind::Writer => [0, length - open_count, open_count],
            }
        };
        let old_counts = get_counts(gate);
        change(gate);
        let new_counts = get_counts(gate);
        let totals =
            [&mut self.group_waiter_count, &mut self.closed_write_count, &mut self.open_task_count];
        for (index, total) in totals.into_iter().enumerate() {
            *total = *total + new_counts[index] - old_counts[index];
        }
        for (index, is_candidate) in gate.get_candidates(true).into_iter().enumerate() {
            if is_candidate && !gate.is_listed[index] {
                gate.is_listed[index] = true;
                self.open[index].push_back(gate_id);
            }
        }
        gate.is_closed &= !gate.is_empty();
        if gate.is_empty() && gate.is_listed == [false; 3] {
            self.gates.remove(gate_id.as_number());
        }
    }

    pub(super) fn push_task<T>(
        &mut self,
        nodes: &mut Nodes<T>,
        (gate_id, priority): (GateId, Priority),
        id: NodeId,
        end: End,
    ) {
        self.update_gate(gate_id, |gate| gate.tasks.get_list_mut(priority).push(nodes, id, end));
    }

    pub(super) fn remove_task<T>(
        &mut self,
        nodes: &mut Nodes<T>,
        (gate_id, priority): (GateId, Priority),
        id: NodeId,
    ) {
        self.update_gate(gate_id, |gate| gate.tasks.get_list_mut(priority).remove(nodes, id));
    }

    pub(super) fn add_cpu_waiter(&mut self, gate_id: GateId, priority: Priority) {
        self.update_gate(gate_id, |gate| gate.cpu_waiter_counts[priority as usize] += 1);
    }

    pub(super) fn remove_cpu_waiter(&mut self, gate_id: GateId, priority: Priority) {
        self.update_gate(gate_id, |gate| gate.cpu_waiter_counts[priority as usize] -= 1);
    }

    pub(super) fn close_gate(&mut self, gate_id: GateId, reopen_time: Option<Time>) {
        self.update_gate(gate_id, |gate| gate.is_closed = true);
        self.reopen_times.extend(reopen_time.map(|time| (time, gate_id)));
    }

    /// It does no harm to open a gate too often: its next task is refused, and closes it again.
    #[inline]
    pub(super) fn open_gate(&mut self, gate_id: GateId) {
        if self.has_gate(gate_id) {
            self.update_gate(gate_id, |gate| gate.is_closed = false);
        }
    }

    #[inline]
    pub(super) fn next_reopen_time(&self) -> Time {
        self.reopen_times.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    /// Opens one gate whose time has come, and returns whether there was one.
    pub(super) fn open_due_gate(&mut self, now: Time) -> bool {
        let due = self.reopen_times.first().copied().filter(|&(time, _)| time <= now);
        if let Some(entry @ (_, gate_id)) = due {
            self.reopen_times.remove(&entry);
            self.open_gate(gate_id);
        }
        due.is_some()
    }

    /// The next task of the first gate that is listed for `priority`, which the caller removes. The
    /// gate loses its turn. `None` means that its entry was stale.
    pub(super) fn choose_task(&mut self, priority: Priority, allows_low: bool) -> Option<NodeId> {
        let gate_id = self.open[priority as usize].pop_front()?;
        let gate = self.gates.get_mut(gate_id.as_number())?;
        gate.is_listed[priority as usize] = false;
        let candidates = gate.get_candidates(allows_low);
        if !candidates[priority as usize] {
            self.update_gate(gate_id, |_| ());
            return None;
        }
        let chosen = gate.tasks.choose_priority(candidates)?;
        gate.tasks.record_choice(candidates, chosen);
        gate.tasks.get_list(chosen).first()
    }

    /// The next task of one gate, whatever its state. The caller removes it.
    pub(super) fn find_next_task(&self, gate_id: GateId) -> Option<NodeId> {
        self.gates.get(gate_id.as_number())?.tasks.first_nodes().last()
    }

    /// Forgets the stale entries of a spike. No task may be waiting.
    pub(super) fn clear_lists(&mut self) {
        if self.open.iter().any(|list| list.capacity() > 0) {
            *self = Self::default();
        }
    }
}
