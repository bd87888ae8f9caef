//! The pools that tickpool is compared with, each with its defaults and a thread limit.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use tokio::runtime::{Builder, Runtime};

pub trait Peer: Send + Sync + Sized + 'static {
    const NAME: &str;

    fn new(thread_count: usize) -> Self;

    fn spawn(&self, work: impl FnOnce() + Send + 'static);
}

/// Makes a vector of `$make`, with `$peer` standing for each peer in turn.
macro_rules! for_each_peer {
    ($peer:ident => $make:expr) => {
        for_each_peer!($peer => $make; Rayon, ThreadPool, RustyPool, TokioBlocking, TokioSpawn, Bevy, Channel)
    };
    ($peer:ident => $make:expr; $($name:ident),*) => {
        vec![$({
            type $peer = $crate::peers::$name;
            $make
        }),*]
    };
}
pub(crate) use for_each_peer;

pub struct Rayon(pub rayon::ThreadPool);

impl Peer for Rayon {
    const NAME: &str = "rayon";

    fn new(thread_count: usize) -> Self {
        Self(rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap())
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn(work);
    }
}

pub struct ThreadPool(pub threadpool::ThreadPool);

impl Peer for ThreadPool {
    const NAME: &str = "threadpool";

    fn new(thread_count: usize) -> Self {
        Self(threadpool::ThreadPool::new(thread_count))
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.execute(work);
    }
}

pub struct RustyPool(rusty_pool::ThreadPool);

impl Peer for RustyPool {
    const NAME: &str = "rusty_pool";

    fn new(thread_count: usize) -> Self {
        Self(rusty_pool::ThreadPool::new(thread_count, thread_count, Duration::from_secs(300)))
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.execute(work);
    }
}

/// A runtime that may be dropped on its own thread, as it is when a task holds the last `Arc`.
pub struct Tokio(Option<Runtime>);

impl Tokio {
    pub fn runtime(&self) -> &Runtime {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Tokio {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

pub struct TokioBlocking(pub Tokio);

impl Peer for TokioBlocking {
    const NAME: &str = "tokio blocking";

    fn new(thread_count: usize) -> Self {
        Self(Tokio(Builder::new_current_thread().max_blocking_threads(thread_count).build().ok()))
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.runtime().spawn_blocking(work);
    }
}

pub struct TokioSpawn(Tokio);

impl Peer for TokioSpawn {
    const NAME: &str = "tokio spawn";

    fn new(thread_count: usize) -> Self {
        Self(Tokio(Builder::new_multi_thread().worker_threads(thread_count).build().ok()))
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.runtime().spawn(async { work() });
    }
}

pub struct Bevy(pub bevy_tasks::TaskPool);

impl Peer for Bevy {
    const NAME: &str = "bevy_tasks";

    fn new(thread_count: usize) -> Self {
        Self(bevy_tasks::TaskPoolBuilder::new().num_threads(thread_count).build())
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn(async { work() }).detach();
    }
}

/// Plain threads on a crossbeam channel.
pub struct Channel(Sender<Box<dyn FnOnce() + Send>>);

impl Peer for Channel {
    const NAME: &str = "channel";

    fn new(thread_count: usize) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        for receiver in vec![receiver; thread_count] {
            thread::spawn(move || receiver.iter().for_each(|work| work()));
        }
        Self(sender)
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(work)).unwrap();
    }
}

/// A peer, and the cheapest way to return a result from it: an unboxed message, through a sender
/// that needs no reference count.
pub struct PeerLink<P, M: 'static> {
    pub peer: Arc<P>,
    pub results: &'static Sender<M>,
}

impl<P: Peer, M: Send> PeerLink<P, M> {
    #[inline]
    pub fn spawn(&self, work: impl FnOnce() -> M + Send + 'static) {
        let results = self.results;
        self.peer.spawn(move || results.send(work()).unwrap());
    }
}

impl<P, M> Clone for PeerLink<P, M> {
    fn clone(&self) -> Self {
        Self { peer: self.peer.clone(), results: self.results }
    }
}
