//! Tasks with options, beside what a peer's user writes.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tickpool::{CancelToken, Priority, TaskOptions, task};

use super::{TaskKind, TaskSink};
use crate::driver::World;
use crate::peers::{Peer, PeerLink};

type BoxedJob = Box<dyn FnOnce() -> u64 + Send>;

#[inline]
fn add_with_options(pool: &mut impl TaskSink, number: u64, options: TaskOptions) {
    pool.submit_task(task(move || number).on_completed(World::record_result), options);
}

/// For a peer: a map of queues on the main thread.
pub struct Keyed {
    key_count: u64,
    queues: FxHashMap<u64, VecDeque<BoxedJob>>,
}

pub fn make_keyed() -> Keyed {
    Keyed { key_count: 100_000, queues: FxHashMap::default() }
}

impl TaskKind for Keyed {
    type Message = u64;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        add_with_options(pool, number, TaskOptions::new().key(number % self.key_count));
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, u64>, number: u64) {
        match self.queues.entry(number % self.key_count) {
            Entry::Occupied(waiting) => waiting.into_mut().push_back(Box::new(move || number)),
            Entry::Vacant(entry) => {
                entry.insert(VecDeque::new());
                link.spawn(move || number);
            }
        }
    }

    fn receive_message(&mut self, link: &PeerLink<impl Peer, u64>, number: u64, world: &mut World) {
        world.record_number(number);
        if let Entry::Occupied(mut waiting) = self.queues.entry(number % self.key_count) {
            match waiting.get_mut().pop_front() {
                Some(next) => link.spawn(next),
                None => drop(waiting.remove()),
            }
        }
    }
}

/// For a peer: three locked queues, and a job that runs the highest-priority task in them.
pub struct Prioritised(&'static Mutex<[VecDeque<BoxedJob>; 3]>);

pub fn make_prioritised() -> Prioritised {
    Prioritised(Box::leak(Box::default()))
}

impl TaskKind for Prioritised {
    type Message = u64;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        let priority = [Priority::High, Priority::Normal, Priority::Low][number as usize % 3];
        add_with_options(pool, number, TaskOptions::new().priority(priority));
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, u64>, number: u64) {
        let queues = self.0;
        queues.lock()[number as usize % 3].push_back(Box::new(move || number));
        link.spawn(|| {
            let job = queues.lock().iter_mut().find_map(VecDeque::pop_front);
            job.unwrap()()
        });
    }
}

/// One token for each of 100 players. For a peer: a flag that the task reads first.
pub struct Cancellable(Vec<(CancelToken, Arc<AtomicBool>)>);

pub fn make_cancellable() -> Cancellable {
    Cancellable((0..100).map(|_| Default::default()).collect())
}

impl TaskKind for Cancellable {
    type Message = u64;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        add_with_options(
            pool,
            number,
            TaskOptions::new().cancel_on(&self.0[number as usize % 100].0),
        );
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, u64>, number: u64) {
        let is_cancelled = self.0[number as usize % 100].1.clone();
        link.spawn(move || if is_cancelled.load(Acquire) { 0 } else { number });
    }
}

/// For a peer: the task reads the clock first.
pub struct Expiring(Instant);

pub fn make_expiring() -> Expiring {
    Expiring(Instant::now() + Duration::from_secs(600))
}

impl TaskKind for Expiring {
    type Message = u64;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        add_with_options(pool, number, TaskOptions::new().deadline(self.0));
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, u64>, number: u64) {
        let deadline = self.0;
        link.spawn(move || if Instant::now() < deadline { number } else { 0 });
    }
}
