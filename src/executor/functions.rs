//! The async functions that have not ended.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use async_task::Task;
use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::output::{FunctionOutput, discard_result};
use super::waits::{WaitReason, WaitTracker};
use super::wake_queue::WakeQueue;
use crate::task::{Listener, Notice, TaskError, TokenRef};
use crate::unwind::{self, FirstPanic, Payload};

/// The table of wakers shrinks once its capacity is this many times its length. Shrinking moves
/// every entry inside a tick, so it waits until there are few.
const SHRINK_RATIO: usize = 16;

/// Increases in the order of spawning.
type FunctionId = u64;

pub(super) struct Functions {
    queue: Arc<WakeQueue>,
    waits: Rc<WaitTracker>,
    next_id: Cell<FunctionId>,
    /// Not a slab, which could not shrink past a long-lived function that was spawned in a burst.
    /// Waking runs users' hooks, so neither this nor `by_token` is borrowed meanwhile.
    wakers: RefCell<FxHashMap<FunctionId, Waker>>,
    /// Each cancellable function after its token's ID, until the cancellation has woken it.
    by_token: RefCell<BTreeSet<(u64, FunctionId)>>,
    is_closed: Cell<bool>,
    /// The panic of the function that has just been polled.
    panic: Cell<FirstPanic>,
}

impl Functions {
    pub(super) fn new(queue: Arc<WakeQueue>, waits: Rc<WaitTracker>) -> Self {
        Self {
            queue,
            waits,
            next_id: Cell::new(0),
            wakers: RefCell::default(),
            by_token: RefCell::default(),
            is_closed: Cell::new(false),
            panic: Cell::default(),
        }
    }

    pub(super) fn waits(&self) -> &WaitTracker {
        &self.waits
    }

    pub(super) fn len(&self) -> usize {
        self.wakers.borrow().len()
    }

    /// The functions that a shutdown reports if it drops them now.
    pub(super) fn count_unfinished(&self) -> usize {
        self.len() - self.waits.interval_count()
    }

    /// The functions that a shutdown waits for, even if no timer is pending.
    pub(super) fn count_working(&self) -> usize {
        self.count_unfinished() - self.waits.dependency_count()
    }

    /// Whether, during a shutdown, any function awaits a task on a worker thread.
    pub(super) fn is_awaiting_workers(&self) -> bool {
        self.waits.worker_thread_count() > 0
    }

    pub(super) fn take_panic(&self) -> FirstPanic {
        self.panic.take()
    }

    pub(super) fn trim_memory(&self) {
        let mut wakers = self.wakers.borrow_mut();
        if wakers.len() < wakers.capacity() / SHRINK_RATIO {
            wakers.shrink_to_fit();
        }
    }

    /// Wakes the functions of `token`, so that they are dropped. If `budget` expires first, `token`
    /// is queued again.
    pub(super) fn wake_cancelled(&self, token: &TokenRef, budget: &Budget) {
        while let Some(id) = self.find_by_token(token) {
            self.by_token.borrow_mut().remove(&(token.id(), id));
            self.wake_function(id);
            if budget.is_expired() && self.find_by_token(token).is_some() {
                return self.queue.notify(Notice::Cancelled(token.clone()));
            }
        }
    }

    /// Wakes every function, so that its next poll shows what it is waiting for.
    pub(super) fn begin_shutdown(&self) {
        self.waits.enable();
        self.wake_all();
    }

    /// Wakes every function, so that it is dropped. Later ones never start.
    pub(super) fn close(&self) {
        self.is_closed.set(true);
        self.wake_all();
    }

    fn wake_all(&self) {
        let mut ids: Vec<_> = self.wakers.borrow().keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            self.wake_function(id);
        }
    }

    fn wake_function(&self, id: FunctionId) {
        let waker = self.wakers.borrow()[&id].clone();
        waker.wake();
    }

    /// Queues a function for the next tick, or returns `None` if the executor is closed. Every
    /// function ends inside a poll, where its destructors run on this thread and their panics can
    /// be caught.
    ///
    /// The task is the function's only allocation. It would hold a future that was passed by value
    /// twice, as a capture and pinned, so it calls `make_future` instead.
    pub(super) fn spawn_future<R: FunctionOutput, F: Future<Output = R> + 'static>(
        self: &Rc<Self>,
        name: &'static str,
        token: Option<TokenRef>,
        make_future: impl FnOnce() -> F + 'static,
    ) -> Option<Task<Completion<R>>> {
        if self.is_closed.get() {
            return None;
        }
        let id = self.next_id.replace(self.next_id.get() + 1);
        if let Some(token) = &token {
            self.index_token(token, id);
        }
        let functions = self.clone();
        let supervised = async move {
            let mut future = pin!(Some(make_future()));
            let mut wait_reason = WaitReason::Work;
            let result = poll_fn(|context| {
                let future = future.as_mut().as_pin_mut().expect("the function has not ended");
                functions.waits.poll_function(&mut wait_reason, || {
                    functions.poll_guarded(token.as_ref(), || future.poll(context))
                })
            })
            .await;
            functions.remove_function(id, token.as_ref());
            functions.catch_panic(|| future.set(None));
            Completion { name, result: Some(result), functions }
        };
        let queue = self.queue.clone();
        let (runnable, task) =
            async_task::spawn_local(supervised, move |runnable| queue.push_runnable(runnable));
        self.wakers.borrow_mut().insert(id, runnable.waker());
        self.queue.push_runnable(runnable);
        Some(task)
    }

    fn find_by_token(&self, token: &TokenRef) -> Option<FunctionId> {
        let range = (token.id(), FunctionId::MIN)..=(token.id(), FunctionId::MAX);
        self.by_token.borrow().range(range).next().map(|&(_, id)| id)
    }

    fn index_token(&self, token: &TokenRef, id: FunctionId) {
        let is_first = self.find_by_token(token).is_none();
        self.by_token.borrow_mut().insert((token.id(), id));
        if is_first && !token.add_listener(&(self.queue.clone() as Arc<dyn Listener>)) {
            self.queue.notify(Notice::Cancelled(token.clone()));
        }
    }

    /// Converts a cancellation, the executor's closing or a panic of `poll` into an error.
    #[inline]
    fn poll_guarded<R>(
        &self,
        token: Option<&TokenRef>,
        poll: impl FnOnce() -> Poll<R>,
    ) -> Poll<Result<R, TaskError>> {
        if token.is_some_and(TokenRef::is_cancelled) {
            return Poll::Ready(Err(TaskError::Cancelled));
        }
        if self.is_closed.get() {
            return Poll::Ready(Err(TaskError::ShutDown));
        }
        match unwind::catch_panic(poll) {
            Ok(poll) => poll.map(Ok),
            Err(payload) => {
                let message = unwind::get_message(&payload);
                self.store_panic(payload);
                Poll::Ready(Err(TaskError::Panicked { message }))
            }
        }
    }

    fn remove_function(&self, id: FunctionId, token: Option<&TokenRef>) {
        self.wakers.borrow_mut().remove(&id);
        if let Some(token) = token {
            self.by_token.borrow_mut().remove(&(token.id(), id));
        }
    }

    fn catch_panic(&self, operation: impl FnOnce()) {
        if let Err(payload) = unwind::catch_panic(operation) {
            self.store_panic(payload);
        }
    }

    /// Keeps the first panic of a poll.
    #[cold]
    fn store_panic(&self, payload: Payload) {
        let mut panic = self.panic.take();
        panic.store_payload(payload);
        self.panic.set(panic);
    }
}

/// The output of a function's task.
pub(super) struct Completion<R: FunctionOutput> {
    name: &'static str,
    /// `None` once it has been taken.
    result: Option<Result<R, TaskError>>,
    functions: Rc<Functions>,
}

impl<R: FunctionOutput> Completion<R> {
    pub(super) fn into_result(mut self) -> Result<R, TaskError> {
        self.result.take().expect("only this method and `drop` take the result")
    }
}

/// The result is still present if the handle was dropped before the function ended. This then runs
/// inside `async_task`, which would abort the process on a panic.
impl<R: FunctionOutput> Drop for Completion<R> {
    fn drop(&mut self) {
        if let Some(result) = self.result.take() {
            self.functions.catch_panic(|| discard_result(self.name, result));
        }
    }
}
