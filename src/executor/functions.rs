//! The async functions that have not ended, and the queue of those that have been woken.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use async_task::Runnable;
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::handle::{FunctionOutput, OutputCell};
use super::timers::Timers;
use crate::completion::{ReadyHooks, ReadySignal};
use crate::queue::{Consumer, Producer, new_queue};
use crate::sync::Waiters;
use crate::task::{CancelListener, TaskError, TokenRef, take_is_handle_awaited};
use crate::unwind::{self, FirstPanic, Payload};

pub(super) enum WakeEvent {
    Woken(Runnable),
    Cancelled(TokenRef),
}

/// The part of an executor that other threads reach.
pub(super) struct WakeQueue {
    events: Arc<Producer<WakeEvent>>,
    signal: ReadySignal,
    waiters: Arc<Waiters>,
}

impl WakeQueue {
    pub(super) fn new(hooks: &Arc<ReadyHooks>) -> (Arc<Self>, Consumer<WakeEvent>) {
        let (events, consumer) = new_queue();
        (
            Arc::new(Self { events, signal: ReadySignal::new(hooks), waiters: Arc::default() }),
            consumer,
        )
    }

    pub(super) fn signal(&self) -> &ReadySignal {
        &self.signal
    }

    pub(super) fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }

    pub(super) fn tail_index(&self) -> u64 {
        self.events.tail_index()
    }

    pub(super) fn trim_memory(&self) {
        self.events.trim_memory();
    }

    fn push_event(&self, event: WakeEvent) {
        self.events.push(|| event);
        self.signal.fire();
        self.waiters.notify_all();
    }
}

impl CancelListener for WakeQueue {
    fn on_cancel(&self, token: &TokenRef) {
        self.push_event(WakeEvent::Cancelled(token.clone()));
    }
}

struct FunctionRecord {
    /// `None` only until the function has been spawned.
    waker: Option<Waker>,
    is_sleeping: bool,
}

pub(super) struct Functions {
    queue: Arc<WakeQueue>,
    timers: Rc<Timers>,
    records: RefCell<Slab<FunctionRecord>>,
    /// The keys of the functions that are tied to each token, by token ID.
    by_token: RefCell<FxHashMap<usize, FxHashSet<usize>>>,
    sleeping_count: Cell<usize>,
    is_closed: Cell<bool>,
    /// The panic of the function that has just been polled.
    panic: Cell<FirstPanic>,
}

impl Functions {
    pub(super) fn new(queue: Arc<WakeQueue>, timers: Rc<Timers>) -> Self {
        let (records, by_token, sleeping_count, is_closed, panic) = Default::default();
        Self { queue, timers, records, by_token, sleeping_count, is_closed, panic }
    }

    pub(super) fn len(&self) -> usize {
        self.records.borrow().len()
    }

    /// The functions whose last poll left them waiting for anything but a sleep.
    pub(super) fn count_in_progress(&self) -> usize {
        self.len() - self.sleeping_count.get()
    }

    pub(super) fn take_panic(&self) -> FirstPanic {
        self.panic.take()
    }

    /// Wakes the functions that are tied to `token`, so that they are dropped.
    pub(super) fn wake_cancelled(&self, token: &TokenRef) {
        let mut keys =
            Vec::from_iter(self.by_token.borrow().get(&token.id()).into_iter().flatten().copied());
        keys.sort_unstable();
        self.wake_functions(keys);
    }

    /// Wakes every function, so that it is dropped. Later ones never start.
    pub(super) fn close(&self) {
        self.is_closed.set(true);
        let keys = self.records.borrow().iter().map(|(key, _)| key).collect();
        self.wake_functions(keys);
    }

    /// Waking runs users' hooks, so nothing is borrowed meanwhile.
    fn wake_functions(&self, keys: Vec<usize>) {
        let get_waker = |key| self.records.borrow()[key].waker.clone();
        keys.into_iter().filter_map(get_waker).for_each(Waker::wake);
    }

    /// Queues `future` for the next tick. Every function ends inside a poll, where its destructors
    /// run on this thread and their panics can be caught.
    pub(super) fn spawn_future<R: FunctionOutput>(
        self: &Rc<Self>,
        future: impl Future<Output = R> + 'static,
        token: Option<TokenRef>,
        cell: Rc<OutputCell<R>>,
    ) {
        if self.is_closed.get() {
            return cell.set_output(Err(TaskError::ShutDown));
        }
        let key =
            self.records.borrow_mut().insert(FunctionRecord { waker: None, is_sleeping: false });
        token.iter().for_each(|token| self.index_token(token, key));
        let (this, queue) = (self.clone(), self.queue.clone());
        let supervised = async move {
            let mut future = pin!(Some(future));
            let output = poll_fn(|context| {
                this.poll_function(key, token.as_ref(), || {
                    future.as_mut().as_pin_mut().expect("it has not ended").poll(context)
                })
            });
            let output = output.await;
            this.remove_function(key, token.as_ref());
            this.catch_panic(|| future.set(None));
            this.catch_panic(move || cell.set_output(output));
        };
        let schedule = move |runnable| queue.push_event(WakeEvent::Woken(runnable));
        let (runnable, task) = async_task::spawn_local(supervised, schedule);
        task.detach();
        self.records.borrow_mut()[key].waker = Some(runnable.waker());
        self.queue.push_event(WakeEvent::Woken(runnable));
    }

    fn index_token(&self, token: &TokenRef, key: usize) {
        let mut by_token = self.by_token.borrow_mut();
        let keys = by_token.entry(token.id()).or_default();
        let is_first = keys.insert(key) && keys.len() == 1;
        drop(by_token);
        if is_first {
            token.add_listener(&(self.queue.clone() as Arc<dyn CancelListener>));
        }
    }

    #[inline]
    fn poll_function<R>(
        &self,
        key: usize,
        token: Option<&TokenRef>,
        poll: impl FnOnce() -> Poll<R>,
    ) -> Poll<Result<R, TaskError>> {
        if token.is_some_and(TokenRef::is_cancelled) {
            return Poll::Ready(Err(TaskError::Cancelled));
        } else if self.is_closed.get() {
            return Poll::Ready(Err(TaskError::ShutDown));
        }
        take_is_handle_awaited();
        self.timers.replace_is_sleeping(false);
        let polled = unwind::catch_panic(poll).map(|poll| poll.map(Ok)).unwrap_or_else(|payload| {
            let message = unwind::get_message(&payload);
            self.store_panic(payload);
            Poll::Ready(Err(TaskError::Panicked { message }))
        });
        self.set_sleeping(key, self.timers.replace_is_sleeping(false) && !take_is_handle_awaited());
        polled
    }

    fn set_sleeping(&self, key: usize, is_sleeping: bool) {
        let was_sleeping =
            std::mem::replace(&mut self.records.borrow_mut()[key].is_sleeping, is_sleeping);
        self.sleeping_count
            .update(|count| count + usize::from(is_sleeping) - usize::from(was_sleeping));
    }

    fn remove_function(&self, key: usize, token: Option<&TokenRef>) {
        self.set_sleeping(key, false);
        self.records.borrow_mut().remove(key);
        if let Some(token) = token {
            let mut by_token = self.by_token.borrow_mut();
            if by_token
                .get_mut(&token.id())
                .is_some_and(|keys| keys.remove(&key) && keys.is_empty())
            {
                by_token.remove(&token.id());
            }
        }
    }

    fn catch_panic(&self, operation: impl FnOnce()) {
        unwind::catch_panic(operation).unwrap_or_else(|payload| self.store_panic(payload));
    }

    /// Keeps the first panic of a poll.
    #[cold]
    fn store_panic(&self, payload: Payload) {
        let mut panic = self.panic.take();
        panic.store_payload(payload);
        self.panic.set(panic);
    }
}
