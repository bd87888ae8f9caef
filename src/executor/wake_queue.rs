//! The queues through which any thread wakes or cancels a function.

use std::sync::Arc;

use async_task::Runnable;

use crate::completion::{ReadyHooks, ReadySignal};
use crate::queue::{Consumer, Producer, new_queue};
use crate::sync::Waiters;
use crate::task::{Listener, Notice, TokenRef};

/// The part of an executor that other threads reach.
pub(super) struct WakeQueue {
    runnables: Arc<Producer<Runnable>>,
    cancelled_tokens: Arc<Producer<TokenRef>>,
    signal: ReadySignal,
    waiters: Arc<Waiters>,
}

impl WakeQueue {
    pub(super) fn signal(&self) -> &ReadySignal {
        &self.signal
    }

    pub(super) fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }

    pub(super) fn trim_memory(&self) {
        self.runnables.trim_memory();
        self.cancelled_tokens.trim_memory();
    }

    pub(super) fn push_runnable(&self, runnable: Runnable) {
        self.runnables.push(|| runnable);
        self.notify_executor();
    }

    #[inline]
    fn notify_executor(&self) {
        self.signal.fire();
        self.waiters.notify_all();
    }
}

impl Listener for WakeQueue {
    fn notify(&self, notice: Notice) {
        if let Notice::Cancelled(token) = notice {
            self.cancelled_tokens.push(|| token);
            self.notify_executor();
        }
    }
}

/// The executor's end of a [`WakeQueue`]. Each iterator omits what is pushed after its creation,
/// which is what bounds a tick.
pub(super) struct WakeReceiver {
    queue: Arc<WakeQueue>,
    runnables: Consumer<Runnable>,
    cancelled_tokens: Consumer<TokenRef>,
}

impl WakeReceiver {
    pub(super) fn new(hooks: &Arc<ReadyHooks>) -> Self {
        let (runnable_producer, runnables) = new_queue();
        let (token_producer, cancelled_tokens) = new_queue();
        let queue = Arc::new(WakeQueue {
            runnables: runnable_producer,
            cancelled_tokens: token_producer,
            signal: ReadySignal::new(hooks),
            waiters: Arc::default(),
        });
        Self { queue, runnables, cancelled_tokens }
    }

    pub(super) fn queue(&self) -> &Arc<WakeQueue> {
        &self.queue
    }

    pub(super) fn count_queued(&self) -> usize {
        count_values(&self.queue.runnables, &self.runnables)
            + count_values(&self.queue.cancelled_tokens, &self.cancelled_tokens)
    }

    pub(super) fn receive_runnables(&mut self) -> impl Iterator<Item = Runnable> {
        receive_values(&mut self.runnables)
    }

    pub(super) fn receive_cancelled_tokens(&mut self) -> impl Iterator<Item = TokenRef> {
        receive_values(&mut self.cancelled_tokens)
    }
}

fn count_values<T: Send>(producer: &Producer<T>, consumer: &Consumer<T>) -> usize {
    (producer.tail_index() - consumer.head_index()) as usize + usize::from(consumer.has_stalled())
}

fn receive_values<T: Send>(consumer: &mut Consumer<T>) -> impl Iterator<Item = T> {
    consumer.refresh_tail();
    std::iter::from_fn(|| consumer.pop_value())
}
