//! Kinds of task, each written for tickpool and as a user of a peer would write it.

mod options;
mod plain;
mod saves;
mod server;

pub use options::*;
pub use plain::*;
pub use saves::*;
pub use server::*;

use tickpool::{Submitter, Task, TaskBatch, TaskOptions};

use crate::driver::World;
use crate::peers::{Peer, PeerLink};

/// The two ways to add a task to tickpool.
pub trait TaskSink {
    fn submit_task(&mut self, task: impl Task<World>, options: TaskOptions);
}

impl TaskSink for Submitter<World> {
    #[inline]
    fn submit_task(&mut self, task: impl Task<World>, options: TaskOptions) {
        self.add_task_with(task, options).unwrap();
    }
}

impl TaskSink for TaskBatch<'_, World> {
    #[inline]
    fn submit_task(&mut self, task: impl Task<World>, options: TaskOptions) {
        self.add_task_with(task, options).unwrap();
    }
}

/// A result that carries its task's number.
pub trait Message: From<u64> + Send + 'static {
    fn number(&self) -> u64;
}

impl Message for u64 {
    fn number(&self) -> u64 {
        *self
    }
}

pub trait TaskKind: 'static {
    type Message: Message;

    /// Adds the task to tickpool.
    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64);

    /// Adds the task to a peer.
    fn spawn_task(&mut self, link: &PeerLink<impl Peer, Self::Message>, number: u64);

    /// Handles a peer's result on the main thread.
    #[inline]
    fn receive_message(
        &mut self,
        _: &PeerLink<impl Peer, Self::Message>,
        message: Self::Message,
        world: &mut World,
    ) {
        world.record_number(message.number());
    }
}
