//! A task inherits the priority of those that wait for its keys.
//!
//! No task in a key's queue has a higher priority than the one before it, so a promotion ends at the
//! first task that is as high. It advances by one task in each step.

use super::nodes::{End, NodeId};
use super::{Position, Wait, WaitingTasks};
use crate::task::Priority;

impl<S, W> WaitingTasks<S, W> {
    /// The highest priority among the tasks that wait for any of `keys`.
    pub(in crate::scheduler) fn get_inherited_priority(&self, keys: &[u64]) -> Option<Priority> {
        self.iter_successors(keys).map(|id| self.get_task(id).priority).max()
    }

    #[inline]
    pub(in crate::scheduler) fn has_promotions(&self) -> bool {
        !self.promotions.is_empty()
    }

    /// Schedules the promotion of the tasks directly before `id`, which waits for keys.
    pub(super) fn promote_predecessors(&mut self, id: NodeId) {
        let priority = self.get_task(id).priority;
        for predecessor in self.keys.get_predecessors(&self.nodes, id) {
            let task = self.nodes.get_task(predecessor);
            if task.priority < priority {
                self.promotions.push((predecessor, task.sequence_number, priority));
            }
        }
    }

    pub(in crate::scheduler) fn promote_next(&mut self) {
        if let Some((id, sequence_number, priority)) = self.promotions.pop()
            && self.contains_task(id, sequence_number)
        {
            self.promote_task(id, priority);
        }
    }

    pub(super) fn promote_task(&mut self, id: NodeId, priority: Priority) {
        if self.get_task(id).priority >= priority {
            return;
        }
        match self.get_wait(id) {
            Wait::Keys => {
                self.get_task_mut(id).priority = priority;
                self.promote_predecessors(id);
            }
            Wait::Unblocked | Wait::Timer => self.get_task_mut(id).priority = priority,
            wait @ (Wait::Worker | Wait::Gate(_) | Wait::Cpu) => {
                self.unlink_node(id);
                self.get_task_mut(id).priority = priority;
                self.link_node(id, wait, Position::At(End::Back));
            }
        }
    }
}
