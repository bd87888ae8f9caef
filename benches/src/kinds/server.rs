//! The tasks that a game server adds: they have a token or a key, and own heap data.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tickpool::{CancelToken, TaskError, TaskOptions, task};

use super::{Message, TaskKind, TaskSink};
use crate::driver::World;
use crate::peers::{Peer, PeerLink};

const PLAYER_COUNT: u64 = 3000;

/// A result, with the key that its task holds.
pub struct Reply {
    number: u64,
    pub(super) key: Option<u64>,
    path: Vec<u32>,
}

impl Reply {
    pub(super) fn with_key(self, key: u64) -> Self {
        Self { key: Some(key), ..self }
    }
}

impl From<u64> for Reply {
    fn from(number: u64) -> Self {
        Self { number, key: None, path: Vec::new() }
    }
}

impl Message for Reply {
    fn number(&self) -> u64 {
        black_box(&self.path);
        self.number
    }
}

type KeyedJob = Box<dyn FnOnce() -> u64 + Send>;
type KeyQueues = FxHashMap<u64, VecDeque<KeyedJob>>;

/// The two ways in which a peer's user can order tasks by key.
pub enum KeyOrder {
    /// The main thread starts a key's next task when it receives the previous result.
    MainThread(KeyQueues),
    /// The worker that finishes a task runs the key's next one.
    Workers(&'static Mutex<KeyQueues>),
}

impl KeyOrder {
    pub fn on_main_thread() -> Self {
        Self::MainThread(KeyQueues::default())
    }

    pub fn on_workers() -> Self {
        Self::Workers(Box::leak(Box::default()))
    }

    /// Returns `job` if `key` was free, and otherwise queues it.
    fn acquire_key<F>(queues: &mut KeyQueues, key: u64, job: F) -> Option<F>
    where
        F: FnOnce() -> u64 + Send + 'static,
    {
        match queues.entry(key) {
            Entry::Occupied(queue) => {
                queue.into_mut().push_back(Box::new(job));
                None
            }
            Entry::Vacant(entry) => {
                entry.insert(VecDeque::new());
                Some(job)
            }
        }
    }

    fn release_key(queues: &mut KeyQueues, key: u64) -> Option<KeyedJob> {
        let Entry::Occupied(mut queue) = queues.entry(key) else { unreachable!("key is held") };
        let next = queue.get_mut().pop_front();
        if next.is_none() {
            queue.remove();
        }
        next
    }

    pub(super) fn spawn_job(
        &mut self,
        link: &PeerLink<impl Peer, Reply>,
        key: u64,
        job: impl FnOnce() -> u64 + Send + 'static,
    ) {
        match self {
            Self::MainThread(queues) => {
                if let Some(job) = Self::acquire_key(queues, key, job) {
                    link.spawn(move || Reply::from(job()).with_key(key));
                }
            }
            &mut Self::Workers(queues) => {
                let Some(job) = Self::acquire_key(&mut queues.lock(), key, job) else { return };
                let results: &Sender<Reply> = link.results;
                link.peer.spawn(move || {
                    results.send(job().into()).unwrap();
                    while let Some(next) = { Self::release_key(&mut queues.lock(), key) } {
                        results.send(next().into()).unwrap();
                    }
                });
            }
        }
    }

    pub(super) fn receive_reply(
        &mut self,
        link: &PeerLink<impl Peer, Reply>,
        reply: Reply,
        world: &mut World,
    ) {
        world.record_number(reply.number());
        if let (Self::MainThread(queues), Some(key)) = (self, reply.key)
            && let Some(next) = Self::release_key(queues, key)
        {
            link.spawn(move || Reply::from(next()).with_key(key));
        }
    }
}

/// Three tasks in four have a player's token, capture an `Arc` and return a `Vec`. The fourth has
/// the player's key and captures a `String`.
pub struct ServerFrame {
    map: Arc<[u32; 256]>,
    tokens: Vec<CancelToken>,
    cancel_flags: Vec<Arc<AtomicBool>>,
    key_order: KeyOrder,
}

pub fn make_server_frame(key_order: KeyOrder) -> ServerFrame {
    ServerFrame {
        map: Arc::new([1; 256]),
        tokens: (0..PLAYER_COUNT).map(|_| CancelToken::new()).collect(),
        cancel_flags: (0..PLAYER_COUNT).map(|_| Arc::default()).collect(),
        key_order,
    }
}

impl ServerFrame {
    fn make_search(&self, number: u64) -> impl FnOnce() -> Vec<u32> + Send + use<> {
        let map = self.map.clone();
        move || map[number as usize % 240..][..16].to_vec()
    }

    pub(super) fn make_save(number: u64) -> impl FnOnce() -> u64 + Send {
        let row = black_box(String::from("name=ranger;level=12;gold=3400;zone=north"));
        move || {
            black_box(row.len());
            number
        }
    }

    fn get_player(number: u64) -> u64 {
        number * 7 % PLAYER_COUNT
    }
}

impl TaskKind for ServerFrame {
    type Message = Reply;

    #[inline]
    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        let player = Self::get_player(number);
        if number % 4 == 3 {
            let save = task(Self::make_save(number)).on_completed(World::record_result);
            return pool.submit_task(save, TaskOptions::new().key(player));
        }
        let apply = move |world: &mut World, path: Result<Vec<u32>, TaskError>| {
            world.record_number(Reply { path: path.unwrap(), ..number.into() }.number());
        };
        let options = TaskOptions::new().cancel_on(&self.tokens[player as usize]);
        pool.submit_task(task(self.make_search(number)).on_completed(apply), options);
    }

    #[inline]
    fn spawn_task(&mut self, link: &PeerLink<impl Peer, Reply>, number: u64) {
        let player = Self::get_player(number);
        if number % 4 == 3 {
            return self.key_order.spawn_job(link, player, Self::make_save(number));
        }
        let search = self.make_search(number);
        let is_cancelled = self.cancel_flags[player as usize].clone();
        link.spawn(move || {
            if is_cancelled.load(Acquire) {
                0.into()
            } else {
                Reply { path: search(), ..number.into() }
            }
        });
    }

    #[inline]
    fn receive_message(
        &mut self,
        link: &PeerLink<impl Peer, Reply>,
        reply: Reply,
        world: &mut World,
    ) {
        self.key_order.receive_reply(link, reply, world);
    }
}

/// Writes that block for 0.5 ms, on four keys.
pub struct KeyedWrites(KeyOrder);

pub fn make_keyed_writes(key_order: KeyOrder) -> KeyedWrites {
    KeyedWrites(key_order)
}

impl KeyedWrites {
    const KEY_COUNT: u64 = 4;

    fn make_write(number: u64) -> impl FnOnce() -> u64 + Send {
        move || {
            thread::sleep(Duration::from_micros(500));
            number
        }
    }
}

impl TaskKind for KeyedWrites {
    type Message = Reply;

    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        let write = task(Self::make_write(number)).on_completed(World::record_result);
        pool.submit_task(write, TaskOptions::new().key(number % Self::KEY_COUNT));
    }

    fn spawn_task(&mut self, link: &PeerLink<impl Peer, Reply>, number: u64) {
        self.0.spawn_job(link, number % Self::KEY_COUNT, Self::make_write(number));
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
