//! Which task holds each key, and which tasks wait for it.
//!
//! A task joins the queues of all its keys in one step, so any two tasks have the same order in
//! every queue that they share. A task can therefore wait only for earlier ones, and no cycle forms.

use std::collections::hash_map::Entry;

use smallvec::SmallVec;

use super::nodes::{End, NodeId, Nodes, QueueList};
use super::{TaskNodes, Wait};
use crate::scheduler::sharded_map::ShardedMap;
use crate::task::KeyList;

/// The state of a waiting task with several keys.
struct MultiKeyWait {
    /// Its entry in the queue of each key, or `NONE` once it holds that key.
    proxies: SmallVec<NodeId, 4>,
    missing_count: usize,
}

#[derive(Default)]
pub(super) struct KeyQueues {
    /// Has a key exactly while a task holds it. The value is `NONE` unless that task is waiting.
    holders: ShardedMap<NodeId>,
    /// Only non-empty queues.
    queues: ShardedMap<QueueList>,
    multi_key_waits: ShardedMap<MultiKeyWait>,
    /// Tasks that have acquired their last key, for the caller to move on.
    unblocked: QueueList,
    waiting_count: usize,
}

impl KeyQueues {
    #[inline]
    pub(super) fn waiting_count(&self) -> usize {
        self.waiting_count
    }

    #[inline]
    pub(super) fn first_unblocked(&self) -> Option<NodeId> {
        self.unblocked.first()
    }

    /// Each key of one shard that tasks wait for, with their number.
    pub(super) fn iter_queues(&self, shard_index: usize) -> impl Iterator<Item = (u64, usize)> {
        self.queues.iter_shard(shard_index).map(|(key, queue)| (key, queue.len()))
    }

    /// Acquires all of `keys`, or none.
    #[inline]
    pub(super) fn try_acquire_keys(&mut self, keys: &[u64]) -> bool {
        if let &[key] = keys {
            let Entry::Vacant(entry) = self.holders.entry(key) else { return false };
            entry.insert(NodeId::NONE);
            return true;
        }
        let are_free = keys.iter().all(|&key| self.holders.get(key).is_none());
        if are_free {
            for &key in keys {
                self.holders.insert(key, NodeId::NONE);
            }
        }
        are_free
    }

    #[inline]
    pub(super) fn set_holder(&mut self, keys: &[u64], holder: NodeId) {
        for &key in keys {
            self.holders.insert(key, holder);
        }
    }

    /// Queues a task of which at least one key is held, and gives it the others.
    pub(super) fn enqueue_task<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, id: NodeId, end: End) {
        self.waiting_count += 1;
        let keys = KeyList::from(nodes.get_task(id).keys());
        if let [key] = keys[..] {
            return self.queues.entry(key).or_default().push(nodes, id, end);
        }
        let acquire_or_wait = |&key: &u64| match self.holders.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(id);
                NodeId::NONE
            }
            Entry::Occupied(_) => {
                let proxy = nodes.insert_proxy(id);
                self.queues.entry(key).or_default().push(nodes, proxy, end);
                proxy
            }
        };
        let proxies: SmallVec<_, 4> = keys.iter().map(acquire_or_wait).collect();
        let missing_count = proxies.iter().filter(|&&proxy| proxy != NodeId::NONE).count();
        self.multi_key_waits.insert(id.as_number(), MultiKeyWait { proxies, missing_count });
    }

    /// Passes `key` to the first task in its queue, or frees it.
    #[inline]
    pub(super) fn release_key<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, key: u64) {
        match self.queues.get(key).and_then(QueueList::first) {
            None => drop(self.holders.remove(key)),
            Some(entry) => self.grant_key(nodes, key, entry),
        }
    }

    fn grant_key<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, key: u64, entry: NodeId) {
        let id = nodes.resolve_proxy(entry);
        self.remove_entry(nodes, key, entry);
        self.holders.insert(key, id);
        if entry != id {
            let wait = self.multi_key_waits.get_mut(id.as_number()).expect("the task has a proxy");
            let keys = nodes.get_task(id).keys();
            wait.proxies[keys.binary_search(&key).expect("it is the task's key")] = NodeId::NONE;
            wait.missing_count -= 1;
            if wait.missing_count > 0 {
                return;
            }
            self.multi_key_waits.remove(id.as_number());
        }
        self.waiting_count -= 1;
        nodes[id].wait = Wait::Unblocked;
        self.unblocked.push(nodes, id, End::Back);
    }

    /// Whether a waiting task is first in the queue of each key that it lacks, and `is_shared`
    /// accepts each of those keys.
    pub(super) fn can_share_keys<S, W>(
        &self,
        nodes: &TaskNodes<S, W>,
        id: NodeId,
        is_shared: impl Fn(u64) -> bool,
    ) -> bool {
        self.get_entries(nodes, id).into_iter().all(|(key, entry)| {
            entry == NodeId::NONE
                || is_shared(key) && QueueList::get_previous(nodes, entry).is_none()
        })
    }

    /// Gives a task that passed `can_share_keys` the keys that it lacks. Their holder keeps them too.
    pub(super) fn share_keys<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, id: NodeId) {
        for (key, entry) in self.get_entries(nodes, id) {
            if entry != NodeId::NONE {
                self.grant_key(nodes, key, entry);
            }
        }
    }

    /// Takes a task out of its keys' queues, and releases those keys that it has acquired so far.
    pub(super) fn dequeue_task<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, id: NodeId) {
        self.waiting_count -= 1;
        let entries = self.get_entries(nodes, id);
        self.multi_key_waits.remove(id.as_number());
        for (key, entry) in entries {
            if entry == NodeId::NONE {
                self.release_key(nodes, key);
            } else {
                self.remove_entry(nodes, key, entry);
            }
        }
    }

    pub(super) fn remove_unblocked<T>(&mut self, nodes: &mut Nodes<T>, id: NodeId) {
        self.unblocked.remove(nodes, id);
    }

    /// The waiting tasks directly before `id` on its keys. `id` must be waiting for keys.
    pub(super) fn get_predecessors<S, W>(
        &self,
        nodes: &TaskNodes<S, W>,
        id: NodeId,
    ) -> impl Iterator<Item = NodeId> {
        self.get_entries(nodes, id).into_iter().filter_map(|(key, entry)| {
            match QueueList::get_previous(nodes, entry.to_option()?) {
                Some(previous) => Some(nodes.resolve_proxy(previous)),
                None => self.holders.get(key)?.to_option(),
            }
        })
    }

    /// The first task that waits for `key`.
    #[inline]
    pub(super) fn get_first_waiter<T>(&self, nodes: &Nodes<T>, key: u64) -> Option<NodeId> {
        Some(nodes.resolve_proxy(self.queues.get(key)?.first()?))
    }

    /// The task that was added last with `key`, if it is waiting.
    pub(super) fn get_last_task<T>(&self, nodes: &Nodes<T>, key: u64) -> Option<NodeId> {
        match self.queues.get(key) {
            Some(queue) => Some(nodes.resolve_proxy(queue.last()?)),
            None => self.holders.get(key)?.to_option(),
        }
    }

    /// Each key of a waiting task with its entry in that key's queue, or `NONE` if it holds the key.
    fn get_entries<S, W>(&self, nodes: &TaskNodes<S, W>, id: NodeId) -> SmallVec<(u64, NodeId), 2> {
        match nodes.get_task(id).keys() {
            &[key] => [(key, id)].into(),
            keys => {
                let wait = self.multi_key_waits.get(id.as_number()).expect("it waits for keys");
                keys.iter().copied().zip(wait.proxies.iter().copied()).collect()
            }
        }
    }

    fn remove_entry<T>(&mut self, nodes: &mut Nodes<T>, key: u64, entry: NodeId) {
        let queue = self.queues.get_mut(key).expect("the entry is in the key's queue");
        queue.remove(nodes, entry);
        if queue.len() == 0 {
            self.queues.remove(key);
        }
        if nodes[entry].task.is_none() {
            nodes.remove_node(entry);
        }
    }
}
