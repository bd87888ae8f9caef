//! One interface for tickpool and its peers, so that each workload is written once.

use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use tickpool::{Config, Submitter, TaskError, ThreadPool};

use crate::kinds::TaskKind;
use crate::peers::{Peer, PeerLink};

/// Every task returns its own number, and every run checks the sum.
#[derive(Default)]
pub struct World {
    pub count: u64,
    sum: u64,
}

impl World {
    #[inline]
    pub fn record_number(&mut self, number: u64) {
        self.count += 1;
        self.sum += number;
    }

    #[inline]
    pub fn record_result(&mut self, number: Result<u64, TaskError>) {
        self.record_number(number.unwrap());
    }

    pub fn check_sum(&self, task_count: u64) {
        assert_eq!((self.count, self.sum), (task_count, (0..task_count).sum()));
    }
}

pub trait Driver {
    fn add_tasks(&mut self, numbers: Range<u64>);

    fn drain_results(&mut self, world: &mut World);

    /// Sleeps until there is a result, and drains.
    fn drain_when_ready(&mut self, _: &mut World) {
        unimplemented!("this driver is only polled");
    }
}

pub fn make_pool<S>(thread_limit: usize) -> ThreadPool<S> {
    ThreadPool::new(Config::default().max_create(thread_limit)).unwrap()
}

/// How each tick's tasks are added.
#[derive(Clone, Copy)]
pub enum Submission {
    Individual,
    Batched,
}

pub struct TickpoolDriver<K> {
    pool: ThreadPool<World>,
    submitter: Submitter<World>,
    ready: Option<Receiver<()>>,
    kind: K,
    submission: Submission,
}

impl<K: TaskKind> TickpoolDriver<K> {
    pub fn new(thread_limit: usize, kind: K, submission: Submission) -> Self {
        let pool = make_pool(thread_limit);
        Self { submitter: pool.submitter(), pool, ready: None, kind, submission }
    }
}

impl<K: TaskKind> Driver for TickpoolDriver<K> {
    fn add_tasks(&mut self, numbers: Range<u64>) {
        match self.submission {
            Submission::Batched => {
                let mut batch = self.pool.batch();
                numbers.for_each(|number| self.kind.add_task(&mut batch, number));
            }
            Submission::Individual => {
                numbers.for_each(|number| self.kind.add_task(&mut self.submitter, number));
            }
        }
    }

    fn drain_results(&mut self, world: &mut World) {
        self.pool.tick(world);
    }

    fn drain_when_ready(&mut self, world: &mut World) {
        self.ready.get_or_insert_with(|| self.pool.ready()).recv().unwrap();
        self.drain_results(world);
    }
}

pub struct PeerDriver<P, K: TaskKind> {
    link: PeerLink<P, K::Message>,
    results: Receiver<K::Message>,
    kind: K,
}

impl<P: Peer, K: TaskKind> PeerDriver<P, K> {
    pub fn new(thread_count: usize, kind: K) -> Self {
        let (sender, results) = crossbeam_channel::unbounded();
        let link =
            PeerLink { peer: Arc::new(P::new(thread_count)), results: Box::leak(Box::new(sender)) };
        Self { link, results, kind }
    }
}

impl<P: Peer, K: TaskKind> Driver for PeerDriver<P, K> {
    fn add_tasks(&mut self, numbers: Range<u64>) {
        numbers.for_each(|number| self.kind.spawn_task(&self.link, number));
    }

    fn drain_results(&mut self, world: &mut World) {
        self.results
            .try_iter()
            .for_each(|message| self.kind.receive_message(&self.link, message, world));
    }

    fn drain_when_ready(&mut self, world: &mut World) {
        self.kind.receive_message(&self.link, self.results.recv().unwrap(), world);
        self.drain_results(world);
    }
}
