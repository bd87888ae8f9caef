//! One list of tasks for each priority, and the choice between them.

use super::nodes::{NodeId, QueueList};
use crate::task::Priority::{self, High, Low, Normal};

/// How many times a waiting priority is skipped before it goes first.
const STARVATION_LIMIT: u8 = 64;

/// Whether a task waits at each priority, indexed by `Priority as usize`.
pub(in crate::scheduler) type PrioritySet = [bool; 3];

#[derive(Default)]
pub(super) struct PriorityQueue {
    lists: [QueueList; 3],
    skip_counts: [u8; 3],
}

impl PriorityQueue {
    #[inline]
    pub(super) fn get_list(&self, priority: Priority) -> &QueueList {
        &self.lists[priority as usize]
    }

    #[inline]
    pub(super) fn get_list_mut(&mut self, priority: Priority) -> &mut QueueList {
        &mut self.lists[priority as usize]
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.lists.iter().map(QueueList::len).sum()
    }

    /// The first task of each list.
    pub(super) fn first_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.lists.iter().filter_map(QueueList::first)
    }

    #[inline]
    pub(super) fn get_candidates(&self, allows_low: bool) -> PrioritySet {
        let [low, normal, high] = self.lists.each_ref().map(|list| list.len() > 0);
        [low && allows_low, normal, high]
    }

    #[inline]
    pub(super) fn choose_priority(&self, candidates: PrioritySet) -> Option<Priority> {
        let is_starved = |priority: Priority| {
            candidates[priority as usize] && self.skip_counts[priority as usize] >= STARVATION_LIMIT
        };
        let starved = [Low, Normal].into_iter().find(|&priority| is_starved(priority));
        starved.or_else(|| [High, Normal, Low].into_iter().find(|&it| candidates[it as usize]))
    }

    /// Counts the other `candidates` as skipped. A priority keeps its count while it cannot start.
    #[inline]
    pub(super) fn record_choice(&mut self, candidates: PrioritySet, chosen: Priority) {
        for (index, skip_count) in self.skip_counts.iter_mut().enumerate() {
            if index == chosen as usize {
                *skip_count = 0;
            } else if candidates[index] {
                *skip_count = skip_count.saturating_add(1);
            }
        }
    }
}
