//! `replace_pending`: which snapshot a task replaces, and how it takes over that one's position.

use std::mem;

use super::nodes::{End, NodeId};
use super::{Position, Wait, WaitingTasks};
use crate::stats::TaskKinds;
use crate::task::{GateKind, TaskBox, TaskFlags};

/// Whether `next` may replace `previous`, which is directly before it on its keys.
fn can_replace<S, W>(
    previous: &mut TaskBox<S, W>,
    next: &mut TaskBox<S, W>,
    kinds: &TaskKinds,
) -> bool {
    // A task that a tick has sent back has presented part of its result.
    let is_unpresented = |task: &TaskBox<S, W>| {
        !task.flags.contains(TaskFlags::HAS_STARTED) || task.flags.contains(TaskFlags::IS_RETRYING)
    };
    let are_snapshots = (previous.flags & next.flags).contains(TaskFlags::REPLACES_PENDING)
        && is_unpresented(previous)
        && is_unpresented(next);
    if !are_snapshots || next.is_cancellable() || previous.keys() != next.keys() {
        return false;
    }
    let has_same_name = kinds.have_same_name(previous.kind_index, next.kind_index);
    match (previous.as_write(), next.as_write()) {
        (None, None) => has_same_name,
        (Some(previous), Some(next)) => next.can_replace(previous),
        _ => false,
    }
}

/// `next` must not be waiting for a timer.
fn inherit_progress<S, W>(previous: &mut TaskBox<S, W>, next: &mut TaskBox<S, W>) {
    next.runnable_at = next.runnable_at.min(previous.runnable_at);
    if let (Some(previous), Some(next)) = (previous.as_write(), next.as_write()) {
        next.inherit_failures(previous);
    }
}

impl<S, W> WaitingTasks<S, W> {
    /// The waiting task that the new `task` replaces, if any.
    pub(in crate::scheduler) fn find_replaceable(
        &mut self,
        task: &mut TaskBox<S, W>,
        kinds: &TaskKinds,
    ) -> Option<NodeId> {
        if !task.flags.contains(TaskFlags::REPLACES_PENDING) {
            return None;
        }
        let get_last = |&key: &u64| self.keys.get_last_task(&self.nodes, key);
        let id = get_last(&task.keys()[0])?;
        let is_adjacent = task.keys().iter().all(|key| get_last(key) == Some(id));
        (is_adjacent && can_replace(self.get_task_mut(id), task, kinds)).then_some(id)
    }

    /// If the task directly behind `holder` replaces it, passes its due time on and returns `true`.
    /// That task could not replace it when it was added, if an attempt of `holder` was running then.
    pub(in crate::scheduler) fn pass_to_replacement(
        &mut self,
        holder: &mut TaskBox<S, W>,
        kinds: &TaskKinds,
    ) -> bool {
        let Some(id) = self.iter_successors(holder.keys()).next() else { return false };
        let is_replaced = holder.keys().iter().all(|&key| self.get_first_waiter(key) == Some(id))
            && can_replace(holder, self.get_task_mut(id), kinds);
        if is_replaced {
            inherit_progress(holder, self.get_task_mut(id));
        }
        is_replaced
    }

    /// Puts `task` in the position of the one in `id`, and returns that one. So a key whose snapshot
    /// is replaced in every tick still reaches the front of a backlog, and the end of a delay.
    pub(in crate::scheduler) fn replace_task(
        &mut self,
        id: NodeId,
        mut task: TaskBox<S, W>,
    ) -> TaskBox<S, W> {
        let wait = self.get_wait(id);
        let previous = self.nodes.get_task_mut(id);
        let has_same_group =
            previous.get_gate_id(GateKind::Group) == task.get_gate_id(GateKind::Group);
        let new_wait = match wait {
            Wait::Timer => Some(Wait::Timer),
            Wait::Gate(GateKind::Group) | Wait::Cpu if !has_same_group => Some(Wait::Worker),
            Wait::Keys | Wait::Unblocked | Wait::Worker | Wait::Gate(_) | Wait::Cpu => None,
        };
        if new_wait.is_some() {
            self.unlink_node(id);
        }
        self.cancellation.remove_task(&mut self.nodes, id);

        let previous = self.nodes.get_task_mut(id);
        let priority = mem::replace(&mut task.priority, previous.priority);
        let is_delayed = (previous.flags & task.flags).contains(TaskFlags::IS_DELAYED);
        task.flags.set(TaskFlags::IS_DELAYED, is_delayed || wait == Wait::Timer);
        task.flags |= previous.flags & TaskFlags::HOLDS_KEYS;
        previous.flags -= TaskFlags::HOLDS_KEYS;
        inherit_progress(previous, &mut task);
        task.kind_index = previous.kind_index;
        task.sequence_number = previous.sequence_number;
        let replaced = mem::replace(previous, task.move_to_heap());

        if let Some(new_wait) = new_wait {
            self.link_node(id, new_wait, Position::At(End::Back));
        }
        self.promote_task(id, priority);
        replaced
    }
}
