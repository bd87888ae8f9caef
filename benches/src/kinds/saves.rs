//! Saves that replace each other or are retried, beside what a peer's user writes.

use std::collections::hash_map::Entry;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tickpool::{RetryPolicy, TaskError, TaskOptions, task, task_with_retry};

use super::{KeyOrder, Message, Reply, ServerFrame, TaskKind, TaskSink};
use crate::driver::World;
use crate::peers::{Peer, PeerLink};

const PLAYER_COUNT: u64 = 1500;

type Snapshot = (u64, Box<dyn FnOnce() -> u64 + Send>);

/// For a peer: a map, on the main thread, from each player with a save in flight to the next one.
#[derive(Default)]
pub struct Replacing {
    next_snapshots: FxHashMap<u64, Option<Snapshot>>,
    superseded: Vec<u64>,
}

impl TaskKind for Replacing {
    type Message = Reply;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        let save =
            task(ServerFrame::make_save(number)).on_completed(move |world: &mut World, result| {
                assert!(result == Ok(number) || result == Err(TaskError::Superseded));
                world.record_number(number);
            });
        pool.submit_task(save, TaskOptions::new().key(number % PLAYER_COUNT).replace_pending());
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, Reply>, number: u64) {
        let key = number % PLAYER_COUNT;
        let save = ServerFrame::make_save(number);
        match self.next_snapshots.entry(key) {
            Entry::Occupied(mut next) => {
                self.superseded.extend(next.insert(Some((number, Box::new(save)))).map(|it| it.0));
            }
            Entry::Vacant(entry) => {
                entry.insert(None);
                link.spawn(move || Reply::from(save()).with_key(key));
            }
        }
    }

    fn receive_message(
        &mut self,
        link: &PeerLink<impl Peer, Reply>,
        reply: Reply,
        world: &mut World,
    ) {
        self.superseded.drain(..).for_each(|number| world.record_number(number));
        world.record_number(reply.number());
        let key = reply.key.unwrap();
        if let Entry::Occupied(mut next) = self.next_snapshots.entry(key) {
            match next.get_mut().take() {
                Some((_, save)) => link.spawn(move || Reply::from(save()).with_key(key)),
                None => drop(next.remove()),
            }
        }
    }
}

/// One keyed save in 100 fails once. For a peer: the worker sleeps and tries again, which costs the
/// main thread nothing.
pub struct Retrying(KeyOrder);

pub fn make_retrying(key_order: KeyOrder) -> Retrying {
    Retrying(key_order)
}

impl Retrying {
    const BACK_OFF: Duration = Duration::from_micros(500);

    fn make_attempt(number: u64) -> impl FnMut() -> Result<u64, ()> + Send {
        let row = black_box(String::from("name=ranger;level=12;gold=3400;zone=north"));
        let mut should_fail = number.is_multiple_of(100);
        move || {
            if std::mem::take(&mut should_fail) {
                Err(())
            } else {
                black_box(row.len());
                Ok(number)
            }
        }
    }
}

impl TaskKind for Retrying {
    type Message = Reply;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        let mut attempt = Self::make_attempt(number);
        let policy = RetryPolicy::exponential(Self::BACK_OFF, Duration::from_secs(1));
        let save = task_with_retry(policy, move |_| attempt()).on_completed(
            |world: &mut World, result| world.record_result(result.map(Result::unwrap)),
        );
        pool.submit_task(save, TaskOptions::new().key(number % 3000));
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, Reply>, number: u64) {
        let mut attempt = Self::make_attempt(number);
        self.0.spawn_job(link, number % 3000, move || {
            loop {
                match attempt() {
                    Ok(number) => return number,
                    Err(()) => thread::sleep(Self::BACK_OFF),
                }
            }
        });
    }

    fn receive_message(
        &mut self,
        link: &PeerLink<impl Peer, Reply>,
        reply: Reply,
        world: &mut World,
    ) {
        self.0.receive_reply(link, reply, world);
    }
}
