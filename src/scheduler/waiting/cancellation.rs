//! Finds, one at a time, the waiting tasks that a token or a deadline cancels.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::TaskNodes;
use super::nodes::{End, NodeId, TokenList};
use crate::clock::Time;
use crate::scheduler::sharded_map::ShardedMap;
use crate::task::{Listener, TokenRef};

pub(super) struct CancellationIndex {
    /// By token ID. Only non-empty lists, each in key order.
    by_token: ShardedMap<TokenList>,
    /// Cancelled tokens whose lists may not be empty yet. The references keep their IDs unique.
    cancelled: VecDeque<TokenRef>,
    /// By deadline, and then by sequence number.
    by_deadline: BTreeSet<(Time, u32, NodeId)>,
    listener: Arc<dyn Listener>,
}

impl CancellationIndex {
    pub(super) fn new(listener: Arc<dyn Listener>) -> Self {
        Self {
            by_token: ShardedMap::default(),
            cancelled: VecDeque::new(),
            by_deadline: BTreeSet::new(),
            listener,
        }
    }

    /// A task that later ones wait behind goes to the `Front`, so that it fails before they do.
    #[inline]
    pub(super) fn insert_task<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, id: NodeId, end: End) {
        let task = nodes.get_task(id);
        if task.deadline() != Time::NEVER {
            self.by_deadline.insert((task.deadline(), task.sequence_number, id));
        }
        if let Some(token) = task.token() {
            let list = self.by_token.entry(token.id()).or_insert_with(|| {
                if !token.add_listener(&self.listener) {
                    self.cancelled.push_back(token.clone());
                }
                TokenList::default()
            });
            list.push(nodes, id, end);
        }
    }

    #[inline]
    pub(super) fn remove_task<S, W>(&mut self, nodes: &mut TaskNodes<S, W>, id: NodeId) {
        let task = nodes.get_task(id);
        if task.deadline() != Time::NEVER {
            self.by_deadline.remove(&(task.deadline(), task.sequence_number, id));
        }
        if let Some(token_id) = task.token().map(TokenRef::id) {
            let list = self.by_token.get_mut(token_id).expect("the task is in its token's list");
            list.remove(nodes, id);
            if list.len() == 0 {
                self.by_token.remove(token_id);
            }
        }
    }

    pub(super) fn add_cancelled_token(&mut self, token: TokenRef) {
        if self.by_token.get(token.id()).is_some() {
            self.cancelled.push_back(token);
        }
    }

    #[inline]
    pub(super) fn has_cancelled_tokens(&self) -> bool {
        !self.cancelled.is_empty()
    }

    /// The next task of the first cancelled token. If it has none, that token is forgotten.
    pub(super) fn find_cancelled(&mut self) -> Option<NodeId> {
        let list = self.by_token.get(self.cancelled.front()?.id());
        if list.is_none() {
            self.cancelled.pop_front();
        }
        list?.first()
    }

    #[inline]
    pub(super) fn find_expired(&self, now: Time) -> Option<NodeId> {
        self.by_deadline.first().filter(|&&(deadline, ..)| deadline <= now).map(|&(.., id)| id)
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Time {
        self.by_deadline.first().map_or(Time::NEVER, |&(deadline, ..)| deadline)
    }
}
