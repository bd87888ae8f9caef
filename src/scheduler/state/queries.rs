//! What statistics and reports read from the scheduler, and the upkeep that goes with them.

use std::cmp::Reverse;

use super::State;
use crate::lifecycle::RunningTask;
use crate::stats::KeyQueue;

impl<S, W> State<S, W> {
    pub(in crate::scheduler) fn refresh_oldest_wait(&self) {
        self.counters.scheduler.oldest_runnable_at.set(self.waiting.find_oldest_wait());
    }

    /// The runs in progress and those whose outcome is deferred, and how many tasks they contain.
    pub(in crate::scheduler) fn get_unfinished_tasks(&self) -> (Vec<RunningTask>, u64) {
        let kinds = &self.counters.kinds;
        let records = || self.counters.records();
        let running = records().filter_map(|record| record.get_running_task(kinds, self.now()));
        let deferred = self.deferred_outcomes.iter().map(|(started_at, outcome)| RunningTask {
            name: kinds.get_kind(outcome.task.kind_index).name(),
            keys: outcome.task.keys().to_vec(),
            running_for: self.now().since(*started_at),
        });
        let running_count: u64 = records().map(|record| record.task_count()).sum();
        (running.chain(deferred).collect(), running_count + self.deferred_outcomes.len() as u64)
    }

    /// The `count` longest key queues of one shard, in no order.
    pub(in crate::scheduler) fn get_key_queues(
        &self,
        shard_index: usize,
        count: usize,
    ) -> Vec<KeyQueue> {
        let mut lengths: Vec<_> = self.waiting.iter_key_queues(shard_index).collect();
        if count < lengths.len() {
            lengths.select_nth_unstable_by_key(count, |&(key, length)| (Reverse(length), key));
            lengths.truncate(count);
        }
        let describe_queue = |(key, waiting_count)| {
            let task = self.waiting.get_task(self.waiting.get_first_waiter(key)?);
            let kind = self.counters.kinds.get_kind(task.kind_index);
            Some(KeyQueue {
                key,
                waiting_count,
                task_name: kind.name(),
                oldest_waiting: self.now().since(task.runnable_at),
                holds_keys_until_presented: kind.holds_keys_until_presented(),
            })
        };
        lengths.into_iter().filter_map(describe_queue).collect()
    }

    pub(in crate::scheduler) fn trim_memory(&mut self) {
        self.waiting.trim_memory();
    }
}
