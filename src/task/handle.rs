//! Receiving a result without a tick.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;

use super::callback::Stage;
use super::closure::Closure;
use super::definition::{Delivery, Task, TaskError, log_failure};
use super::handle_waits::{HandleOrigin, ThreadWaker};
use super::work::{Named, Work};
use super::worker::Worker;

/// Of several handles, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AwaitedHandle {
    None,
    InDeterministicPool,
    OnWorkerThread,
}

thread_local!(static AWAITED: Cell<AwaitedHandle> = const { Cell::new(AwaitedHandle::None) });

/// What polls on this thread have found pending since the last call.
pub(crate) fn take_awaited_handle() -> AwaitedHandle {
    AWAITED.replace(AwaitedHandle::None)
}

const ALREADY_TAKEN: &str = "this handle's result has been taken already";

/// The result of a task given to [`spawn`](crate::ThreadPool::spawn). Poll it each frame, wait for
/// it, or `.await` it on any runtime. Nobody needs to call `tick`.
///
/// Dropping the handle drops the result, and does not cancel the task.
///
/// ```
/// use tickpool::{Config, ThreadPool, task};
/// use std::time::Duration;
///
/// let pool = ThreadPool::<()>::new(Config::default())?;
/// let mut map = pool.spawn(task(|| "a freshly generated map"))?;
/// assert_eq!(map.wait_timeout(Duration::from_secs(30)), Some(Ok("a freshly generated map")));
/// assert_eq!(map.try_take(), None); // there is only one result
/// # anyhow::Ok(())
/// ```
pub struct TaskHandle<T> {
    /// `None` once the result has been taken.
    cell: Option<Arc<ResultCell<T>>>,
    origin: HandleOrigin,
}

struct ResultCell<T> {
    /// Set after `result` is written, so the handle never finds that mutex locked.
    is_ready: AtomicBool,
    result: Mutex<Option<Result<T, TaskError>>>,
    waker: AtomicWaker,
    task_name: &'static str,
}

impl<T> Drop for ResultCell<T> {
    fn drop(&mut self) {
        // With its handle gone, a panic would otherwise be reported nowhere.
        if let Ok(Some(Err(error @ TaskError::Panicked { .. }))) = self.result.get_mut() {
            log_failure(self.task_name, error);
        }
    }
}

impl<T> TaskHandle<T> {
    /// Whether the task has ended. It stays `true` after the result has been taken.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.cell.as_ref().is_none_or(|cell| cell.is_ready.load(Acquire))
    }

    /// The result, if the task has ended and the result has not been taken. Never blocks.
    #[inline]
    pub fn try_take(&mut self) -> Option<Result<T, TaskError>> {
        let cell = self.cell.take_if(|cell| cell.is_ready.load(Acquire))?;
        cell.result.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// As [`try_take`](Self::try_take), but waits for up to `timeout`.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T, TaskError>> {
        if self.is_finished() {
            return self.try_take();
        }
        let start = Instant::now();
        let waker = Waker::from(ThreadWaker::new());
        loop {
            match self.poll_result(&waker) {
                Poll::Ready(result) => return Some(result),
                Poll::Pending => thread::park_timeout(timeout.checked_sub(start.elapsed())?),
            }
        }
    }

    /// Waits for the result.
    ///
    /// It returns [`TaskError::WouldDeadlock`] at once if no thread would be left to run the task:
    /// inside a task when all other workers up to `max_create` are waiting on this pool's handles
    /// too, and on the thread that ticks a [deterministic](crate::ThreadPool::deterministic) pool.
    ///
    /// # Panics
    /// If the result has been taken already.
    pub fn wait(mut self) -> Result<T, TaskError> {
        if self.is_finished() {
            return self.try_take().expect(ALREADY_TAKEN);
        }
        let thread_waker = ThreadWaker::new();
        let waker = Waker::from(thread_waker.clone());
        let mut registration = None;
        loop {
            match self.poll_result(&waker) {
                Poll::Ready(result) => return result,
                Poll::Pending if registration.is_some() => thread::park(),
                Poll::Pending => match self.origin.register_wait(&thread_waker) {
                    None => return self.try_take().unwrap_or(Err(TaskError::WouldDeadlock)),
                    registered => registration = registered,
                },
            }
        }
    }

    fn poll_result(&mut self, waker: &Waker) -> Poll<Result<T, TaskError>> {
        let cell = self.cell.as_ref().expect(ALREADY_TAKEN);
        if !cell.is_ready.load(Acquire) {
            cell.waker.register(waker);
        }
        self.try_take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, TaskError>;

    /// # Panics
    /// If the result has been taken already.
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let poll = self.poll_result(context.waker());
        if poll.is_pending() {
            let awaited = match self.origin {
                HandleOrigin::Workers(_) => AwaitedHandle::OnWorkerThread,
                HandleOrigin::TickThread(_) => AwaitedHandle::InDeterministicPool,
            };
            AWAITED.set(awaited.max(AWAITED.get()));
        }
        poll
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").field("is_finished", &self.is_finished()).finish()
    }
}

/// The task's end of a [`ResultCell`].
pub(crate) struct ResultSender<T>(Arc<ResultCell<T>>);

impl<T> ResultSender<T> {
    #[inline]
    pub(crate) fn new(task_name: &'static str, origin: HandleOrigin) -> (Self, TaskHandle<T>) {
        let cell = Arc::new(ResultCell {
            is_ready: AtomicBool::new(false),
            result: Mutex::new(None),
            waker: AtomicWaker::new(),
            task_name,
        });
        (Self(cell.clone()), TaskHandle { cell: Some(cell), origin })
    }

    pub(crate) fn send_result(&self, result: Result<T, TaskError>) {
        *self.0.result.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
        self.0.is_ready.store(true, Release);
        self.0.waker.wake();
    }
}

impl<T> Drop for ResultSender<T> {
    fn drop(&mut self) {
        if !self.0.is_ready.load(Acquire) {
            self.send_result(Err(TaskError::ShutDown));
        }
    }
}

struct WithHandle<F: Named, T> {
    stage: Stage<F, T, ResultSender<T>>,
    name: F::Name,
}

/// Splits `closure` into a task that ends by [`Task::deliver`], and the handle that it delivers to.
#[inline]
pub(crate) fn attach_handle<S, W, T, F>(
    closure: Closure<F, T>,
    origin: HandleOrigin,
) -> (impl Task<S, W>, TaskHandle<T>)
where
    T: Send + 'static,
    F: Work<W, T>,
{
    let (work, name) = closure.into_parts();
    let (sender, handle) = ResultSender::new(F::get_text(name), origin);
    (WithHandle { name, stage: Stage::Waiting(work, sender) }, handle)
}

impl<S, W, T: Send + 'static, F: Work<W, T>> Task<S, W> for WithHandle<F, T> {
    fn process(&mut self, worker: &mut Worker<W>) {
        self.stage.process(worker);
    }

    fn name(&self) -> &'static str {
        F::get_text(self.name)
    }

    fn deliver(&mut self, delivery: Delivery) {
        match (&mut self.stage, delivery.0) {
            // The supervisor may be delivering, so the captures stay to be dropped with the task.
            (Stage::Waiting(work, sender), Some(error)) => {
                sender.send_result(work.take_partial_result(error))
            }
            (stage, error) => {
                stage.send_result::<W>(error, |sender, result| sender.send_result(result))
            }
        }
    }
}
