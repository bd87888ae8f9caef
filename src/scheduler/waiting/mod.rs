//! Every task that has left the buffered queue and has not started, each in exactly one queue.
//!
//! Each queue owns its protocol, and no method here takes time that grows with the backlog.

mod cancellation;
mod gates;
mod inheritance;
mod keys;
mod nodes;
mod priority_queue;
mod replacement;

pub(super) use nodes::{End, NodeId};
pub(super) use priority_queue::PrioritySet;

use std::collections::BTreeSet;
use std::sync::Arc;

use cancellation::CancellationIndex;
use gates::GateQueues;
use keys::KeyQueues;
use nodes::{AgeList, Nodes, QueueList};
use priority_queue::PriorityQueue;

use crate::clock::Time;
use crate::cpu_limit::{FairQueue, FlowId};
use crate::task::{GateId, GateKind, Listener, Priority, TaskBox, TaskFlags, TokenRef};

/// The oldest waiting task is looked for among this many of the first in the list by age.
const OLDEST_CANDIDATE_COUNT: usize = 8;

type TaskNodes<S, W> = Nodes<TaskBox<S, W>>;

/// What a task waits for. `link_node` and `unlink_node` have one arm for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Keys,
    /// It has just acquired its last key, and has not been moved on yet.
    Unblocked,
    Timer,
    Worker,
    Gate(GateKind),
    Cpu,
}

/// Where in its queue a task is put.
#[derive(Clone, Copy)]
pub(super) enum Position {
    At(End),
    /// At the back of the queue for workers, and behind the buffered tasks below this index.
    BehindBuffered(u64),
}

pub(super) struct WaitingTasks<S: 'static, W: 'static> {
    nodes: TaskNodes<S, W>,
    task_count: usize,
    keys: KeyQueues,
    /// By due time, and then by sequence number.
    timers: BTreeSet<(Time, u32, NodeId)>,
    /// The tasks that wait only for a worker.
    runnable: PriorityQueue,
    gates: GateQueues,
    /// The tasks that wait for the CPU limit, by flow index. `fair_queue` orders the flows.
    flows: Vec<QueueList>,
    cpu_waiter_count: usize,
    fair_queue: FairQueue,
    cancellation: CancellationIndex,
    by_age: AgeList,
    /// Tasks that are to inherit a priority, each with its sequence number.
    promotions: Vec<(NodeId, u32, Priority)>,
    /// The time of the scheduler's current operation.
    now: Time,
}

impl<S, W> WaitingTasks<S, W> {
    pub(super) fn new(listener: Arc<dyn Listener>) -> Self {
        Self {
            nodes: Nodes::new(),
            task_count: 0,
            keys: KeyQueues::default(),
            timers: BTreeSet::new(),
            runnable: PriorityQueue::default(),
            gates: GateQueues::default(),
            flows: Vec::new(),
            cpu_waiter_count: 0,
            fair_queue: FairQueue::default(),
            cancellation: CancellationIndex::new(listener),
            by_age: AgeList::default(),
            promotions: Vec::new(),
            now: Time::ZERO,
        }
    }

    #[inline(always)]
    pub(super) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    #[inline(always)]
    pub(super) fn now(&self) -> Time {
        self.now
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.task_count == 0
    }

    #[inline]
    pub(super) fn get_task(&self, id: NodeId) -> &TaskBox<S, W> {
        self.nodes.get_task(id)
    }

    #[inline]
    pub(super) fn get_task_mut(&mut self, id: NodeId) -> &mut TaskBox<S, W> {
        self.nodes.get_task_mut(id)
    }

    #[inline]
    pub(super) fn get_wait(&self, id: NodeId) -> Wait {
        self.nodes[id].wait
    }

    /// Whether `id` is still the node of the task with `sequence_number`.
    pub(super) fn contains_task(&self, id: NodeId, sequence_number: u32) -> bool {
        self.nodes.find_task(id).is_some_and(|task| task.sequence_number == sequence_number)
    }

    /// The tasks in one page of nodes. `None` past the last page.
    pub(super) fn iter_page(&self, page_index: usize) -> Option<impl Iterator<Item = NodeId>> {
        self.nodes.iter_page(page_index)
    }

    #[inline]
    pub(super) fn insert_task(&mut self, task: TaskBox<S, W>, wait: Wait, position: Position) {
        let id = self.nodes.insert_task(task);
        self.task_count += 1;
        let task = self.nodes.get_task(id);
        let mut token_end = End::Back;
        if task.flags.contains(TaskFlags::HOLDS_KEYS) {
            self.keys.set_holder(task.keys(), id);
            if task.token().is_some() && self.iter_successors(task.keys()).next().is_some() {
                token_end = End::Front;
            }
        }
        self.cancellation.insert_task(&mut self.nodes, id, token_end);
        self.link_node(id, wait, position);
        if wait == Wait::Keys {
            self.promote_predecessors(id);
        }
    }

    /// A task that has acquired all of its keys keeps them, and has `HOLDS_KEYS`.
    #[inline]
    pub(super) fn remove_task(&mut self, id: NodeId) -> TaskBox<S, W> {
        self.unlink_node(id);
        self.cancellation.remove_task(&mut self.nodes, id);
        self.task_count -= 1;
        let task = self.nodes.remove_node(id).expect("the node is not a proxy");
        if task.flags.contains(TaskFlags::HOLDS_KEYS) {
            self.keys.set_holder(task.keys(), NodeId::NONE);
        }
        task
    }

    #[inline]
    fn link_node(&mut self, id: NodeId, wait: Wait, position: Position) {
        let (end, buffered_index) = match position {
            Position::At(end) => (end, None),
            Position::BehindBuffered(index) => (End::Back, Some(index)),
        };
        self.nodes[id].wait = wait;
        let task = self.nodes.get_task_mut(id);
        let priority = task.priority;
        let runnable_at = task.runnable_at;
        match wait {
            Wait::Keys => self.keys.enqueue_task(&mut self.nodes, id, end),
            Wait::Unblocked => unreachable!("only the release of a key unblocks a task"),
            Wait::Timer => {
                self.timers.insert((runnable_at, task.sequence_number, id));
                return;
            }
            Wait::Worker => {
                self.nodes[id].set_position(buffered_index);
                self.runnable.get_list_mut(priority).push(&mut self.nodes, id, end);
                return;
            }
            Wait::Gate(kind) => {
                let gate_id = task.get_gate_id(kind).expect("the task has such a gate");
                self.gates.push_task(&mut self.nodes, (gate_id, priority), id, end);
            }
            Wait::Cpu => self.link_cpu_waiter(id, end),
        }
        let first = self.by_age.first().map(|first| self.nodes.get_task(first).runnable_at);
        let is_oldest = first.is_some_and(|first| runnable_at < first);
        self.by_age.push(&mut self.nodes, id, if is_oldest { End::Front } else { End::Back });
    }

    #[inline]
    fn unlink_node(&mut self, id: NodeId) {
        let wait = self.nodes[id].wait;
        let task = self.nodes.get_task_mut(id);
        let priority = task.priority;
        match wait {
            Wait::Keys => self.keys.dequeue_task(&mut self.nodes, id),
            Wait::Unblocked => {
                task.flags |= TaskFlags::HOLDS_KEYS;
                self.keys.remove_unblocked(&mut self.nodes, id);
            }
            Wait::Timer => {
                self.timers.remove(&(task.runnable_at, task.sequence_number, id));
                return;
            }
            Wait::Worker => {
                return self.runnable.get_list_mut(priority).remove(&mut self.nodes, id);
            }
            Wait::Gate(kind) => {
                let gate_id = task.get_gate_id(kind).expect("the task has such a gate");
                self.gates.remove_task(&mut self.nodes, (gate_id, priority), id);
            }
            Wait::Cpu => self.unlink_cpu_waiter(id),
        }
        self.by_age.remove(&mut self.nodes, id);
    }

    // Keys.

    #[inline]
    pub(super) fn key_waiter_count(&self) -> usize {
        self.keys.waiting_count()
    }

    #[inline]
    pub(super) fn try_acquire_keys(&mut self, keys: &[u64]) -> bool {
        self.keys.try_acquire_keys(keys)
    }

    #[inline]
    pub(super) fn release_keys(&mut self, keys: &[u64]) {
        for &key in keys {
            self.keys.release_key(&mut self.nodes, key);
        }
    }

    #[inline]
    pub(super) fn first_unblocked(&self) -> Option<NodeId> {
        self.keys.first_unblocked()
    }

    pub(super) fn get_first_waiter(&self, key: u64) -> Option<NodeId> {
        self.keys.get_first_waiter(&self.nodes, key)
    }

    /// The first waiting task of each of `keys` that has one.
    fn iter_successors(&self, keys: &[u64]) -> impl Iterator<Item = NodeId> {
        keys.iter().filter_map(|&key| self.get_first_waiter(key))
    }

    /// See [`KeyQueues::can_share_keys`].
    pub(super) fn can_share_keys(&self, id: NodeId, is_shared: impl Fn(u64) -> bool) -> bool {
        self.keys.can_share_keys(&self.nodes, id, is_shared)
    }

    /// See [`KeyQueues::share_keys`].
    pub(super) fn share_keys(&mut self, id: NodeId) {
        self.keys.share_keys(&mut self.nodes, id);
    }

    /// See [`KeyQueues::iter_queues`].
    pub(super) fn iter_key_queues(&self, shard_index: usize) -> impl Iterator<Item = (u64, usize)> {
        self.keys.iter_queues(shard_index)
    }

    // Timers and cancellation.

    /// The tasks that wait for a timer of their own or of their writer.
    #[inline]
    pub(super) fn count_delayed(&self) -> usize {
        self.timers.len() + self.gates.closed_write_count()
    }

    /// When the next delay ends, deadline passes or gate opens.
    #[inline]
    pub(super) fn next_timer(&self) -> Time {
        if self.is_empty() {
            return Time::NEVER;
        }
        let due = self.timers.first().map_or(Time::NEVER, |&(due, ..)| due);
        due.min(self.cancellation.next_deadline()).min(self.gates.next_reopen_time())
    }

    pub(super) fn find_due_timer(&self) -> Option<NodeId> {
        self.timers.first().filter(|&&(due, ..)| due <= self.now).map(|&(.., id)| id)
    }

    pub(super) fn find_expired(&self) -> Option<NodeId> {
        self.cancellation.find_expired(self.now)
    }

    pub(super) fn add_cancelled_token(&mut self, token: TokenRef) {
        self.cancellation.add_cancelled_token(token);
    }

    #[inline]
    pub(super) fn has_cancelled_tokens(&self) -> bool {
        self.cancellation.has_cancelled_tokens()
    }

    /// See [`CancellationIndex::find_cancelled`].
    pub(super) fn find_cancelled(&mut self) -> Option<NodeId> {
        self.cancellation.find_cancelled()
    }

    // Workers and gates.

    #[inline]
    pub(super) fn count_runnable(&self, allows_low: bool) -> usize {
        let low_count = self.runnable.get_list(Priority::Low).len();
        self.runnable.len() - if allows_low { 0 } else { low_count }
    }

    #[inline]
    pub(super) fn get_runnable_priorities(&self, allows_low: bool) -> PrioritySet {
        self.runnable.get_candidates(allows_low)
    }

    #[inline]
    pub(super) fn get_gate_priorities(&self, allows_low: bool) -> PrioritySet {
        self.gates.get_candidates(allows_low)
    }

    #[inline]
    pub(super) fn choose_priority(&self, candidates: PrioritySet) -> Option<Priority> {
        self.runnable.choose_priority(candidates)
    }

    #[inline]
    pub(super) fn record_choice(&mut self, candidates: PrioritySet, chosen: Priority) {
        self.runnable.record_choice(candidates, chosen);
    }

    /// The first task of `priority` that waits only for a worker. `buffered_index` is that of a
    /// competing task in the buffered queue, which goes first if it is older.
    #[inline]
    pub(super) fn get_first_runnable(
        &self,
        priority: Priority,
        buffered_index: Option<u64>,
    ) -> Option<NodeId> {
        let id = self.runnable.get_list(priority).first()?;
        buffered_index.is_none_or(|index| self.nodes[id].precedes(index)).then_some(id)
    }

    #[inline]
    pub(super) fn group_waiter_count(&self) -> usize {
        self.gates.group_waiter_count()
    }

    /// Whether any task waits at the gate, so that a new one must queue behind it.
    pub(super) fn has_gate(&self, gate_id: GateId) -> bool {
        self.gates.has_gate(gate_id)
    }

    pub(super) fn close_gate(&mut self, gate_id: GateId, reopen_time: Option<Time>) {
        self.gates.close_gate(gate_id, reopen_time);
    }

    #[inline]
    pub(super) fn open_gate(&mut self, gate_id: GateId) {
        self.gates.open_gate(gate_id);
    }

    /// See [`GateQueues::open_due_gate`].
    pub(super) fn open_due_gate(&mut self, time: Time) -> bool {
        self.gates.open_due_gate(time)
    }

    /// See [`GateQueues::choose_task`].
    pub(super) fn choose_at_gates(
        &mut self,
        priority: Priority,
        allows_low: bool,
    ) -> Option<NodeId> {
        self.gates.choose_task(priority, allows_low)
    }

    /// See [`GateQueues::find_next_task`].
    pub(super) fn find_next_at_gate(&self, gate_id: GateId) -> Option<NodeId> {
        self.gates.find_next_task(gate_id)
    }

    // The CPU limit.

    #[inline]
    pub(super) fn cpu_waiter_count(&self) -> usize {
        self.cpu_waiter_count
    }

    #[inline]
    pub(super) fn fair_queue(&self) -> &FairQueue {
        &self.fair_queue
    }

    #[inline]
    pub(super) fn fair_queue_mut(&mut self) -> &mut FairQueue {
        &mut self.fair_queue
    }

    #[inline]
    pub(super) fn get_first_in_flow(&self, flow: FlowId) -> Option<NodeId> {
        self.flows.get(flow.get_index())?.first()
    }

    fn link_cpu_waiter(&mut self, id: NodeId, end: End) {
        let task = self.nodes.get_task_mut(id);
        let flow = FlowId::new(task.kind_index, task.priority);
        for kind in GateKind::ALL {
            if let Some(gate_id) = task.get_gate_id(kind) {
                self.gates.add_cpu_waiter(gate_id, task.priority);
            }
        }
        if flow.get_index() >= self.flows.len() {
            self.flows.resize(flow.get_index() + 1, QueueList::default());
        }
        let list = &mut self.flows[flow.get_index()];
        if list.len() == 0 {
            self.fair_queue.add_flow(flow, self.now);
        }
        list.push(&mut self.nodes, id, end);
        self.cpu_waiter_count += 1;
    }

    fn unlink_cpu_waiter(&mut self, id: NodeId) {
        let task = self.nodes.get_task_mut(id);
        let flow = FlowId::new(task.kind_index, task.priority);
        for kind in GateKind::ALL {
            if let Some(gate_id) = task.get_gate_id(kind) {
                self.gates.remove_cpu_waiter(gate_id, task.priority);
            }
        }
        let list = &mut self.flows[flow.get_index()];
        list.remove(&mut self.nodes, id);
        if list.len() == 0 {
            self.fair_queue.remove_flow(flow);
        }
        self.cpu_waiter_count -= 1;
    }

    // Statistics and memory.

    #[inline]
    pub(super) fn has_undelayed_tasks(&self) -> bool {
        self.task_count > self.timers.len()
    }

    /// When the oldest task that waits for anything but a timer became runnable.
    pub(super) fn find_oldest_wait(&self) -> Option<Time> {
        let by_age = self.by_age.iter(&self.nodes).take(OLDEST_CANDIDATE_COUNT);
        by_age.chain(self.runnable.first_nodes()).map(|id| self.get_task(id).runnable_at).min()
    }

    pub(super) fn trim_memory(&mut self) {
        if self.is_empty() {
            self.gates.clear_lists();
        }
    }
}
