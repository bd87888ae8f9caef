//! Adding tasks, from any thread.
//!
//! Inlining is forced only in optimised builds. A debug build would keep every copy of a large task
//! in one stack frame.

use std::fmt::{self, Debug};
use std::iter::{self, Chain, Once};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::writer::BatchWriter;
use crate::error::{AddTaskError, Refusal};
use crate::registry::{self, Registry};
use crate::stats::{KeyQueue, Stats, TaskStats, ThreadInfo};
use crate::task::{
    Closure, HandleOrigin, RetryPolicy, Task, TaskFlags, TaskHandle, TaskOptions, Work, Worker,
    attach_handle, fits_inline,
};

/// The task that [`add_tasks`](Submitter::add_tasks) was refused, followed by the rest.
pub type Unadded<I> = Chain<Once<<I as IntoIterator>::Item>, <I as IntoIterator>::IntoIter>;

/// Adds tasks to a [`ThreadPool`](crate::ThreadPool) from any thread, task or callback. It does not
/// keep the pool running: once that has shut down, every task is refused.
///
/// ```
/// use tickpool::{Config, ThreadPool, task};
/// # use std::time::Duration;
///
/// let mut pool = ThreadPool::new(Config::default())?;
/// let submitter = pool.submitter();
/// let network = std::thread::spawn(move || {
///     submitter.add_task(task(|| 3).on_completed(|sum: &mut u32, n| *sum += n.unwrap()))
/// });
/// network.join().unwrap()?;
///
/// let mut sum = 0;
/// pool.shutdown(&mut sum, Duration::from_secs(30));
/// assert_eq!(sum, 3);
/// # anyhow::Ok(())
/// ```
pub struct Submitter<S: 'static = (), W: 'static = ()> {
    registry: Arc<Registry<S, W>>,
}

impl<S, W> Submitter<S, W> {
    pub(super) fn new(registry: Arc<Registry<S, W>>) -> Self {
        Self { registry }
    }

    #[inline]
    pub(super) fn registry(&self) -> &Arc<Registry<S, W>> {
        &self.registry
    }

    /// See [`ThreadPool::add_task`](crate::ThreadPool::add_task).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn add_task<T: Task<S, W>>(&self, task: T) -> Result<(), AddTaskError<T>> {
        self.add_task_with(task, TaskOptions::new())
    }

    /// See [`ThreadPool::add_task_with`](crate::ThreadPool::add_task_with).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn add_task_with<T: Task<S, W>>(
        &self,
        task: T,
        options: TaskOptions,
    ) -> Result<(), AddTaskError<T>> {
        self.push_task(task, options)?;
        self.registry.workers.notify_worker();
        Ok(())
    }

    /// See [`ThreadPool::batch`](crate::ThreadPool::batch).
    pub fn batch(&self) -> TaskBatch<'_, S, W> {
        TaskBatch { submitter: self, is_empty: true }
    }

    /// See [`ThreadPool::add_tasks`](crate::ThreadPool::add_tasks).
    pub fn add_tasks<I>(&self, tasks: I) -> Result<(), AddTaskError<Unadded<I>>>
    where
        I: IntoIterator<Item: Task<S, W>>,
    {
        let mut tasks = tasks.into_iter();
        tasks.try_for_each(|task| self.add_task(task)).map_err(|error| {
            AddTaskError::new(error.reason(), iter::once(error.into_task()).chain(tasks))
        })
    }

    /// As [`add_task_with`](Self::add_task_with), but waits for up to `timeout` while the pool is
    /// full. Ticks free the capacity, so this is for threads other than the ticking one.
    ///
    /// ```
    /// use tickpool::{Config, TaskOptions, ThreadPool, task};
    /// use std::time::Duration;
    ///
    /// let mut pool = ThreadPool::<()>::new(Config::default().max_pending(2))?;
    /// let submitter = pool.submitter();
    /// let importer = std::thread::spawn(move || {
    ///     for row in 0..10 {
    ///         let (import, timeout) = (task(move || row), Duration::from_secs(30));
    ///         submitter.add_task_within(import, TaskOptions::new(), timeout).unwrap();
    ///     }
    /// });
    /// while pool.stats().completed < 10 {
    ///     pool.tick(&mut ());
    /// }
    /// importer.join().unwrap();
    /// # anyhow::Ok(())
    /// ```
    pub fn add_task_within<T: Task<S, W>>(
        &self,
        mut task: T,
        mut options: TaskOptions,
        timeout: Duration,
    ) -> Result<(), AddTaskError<T>> {
        let admission = &self.registry.admission;
        let start = Instant::now();
        while let Err(refused) =
            self.try_add_task(task, options, TaskFlags::empty(), |task| (task, ()))
        {
            let reason;
            (reason, task, options) = refused;
            let remaining =
                timeout.checked_sub(start.elapsed()).filter(|_| reason == Refusal::Full);
            if !remaining
                .is_some_and(|it| admission.waiters().wait_until(it, || !admission.is_full()))
            {
                return Err(self.refuse_task(reason, task));
            }
        }
        self.registry.workers.notify_worker();
        Ok(())
    }

    /// See [`ThreadPool::spawn`](crate::ThreadPool::spawn).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn spawn<F: Work<W, T>, T: Send + 'static>(
        &self,
        task: Closure<F, T>,
    ) -> Result<TaskHandle<T>, AddTaskError<Closure<F, T>>> {
        self.spawn_with(task, TaskOptions::new())
    }

    /// See [`ThreadPool::spawn_with`](crate::ThreadPool::spawn_with).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn spawn_with<F: Work<W, T>, T: Send + 'static>(
        &self,
        task: Closure<F, T>,
        options: TaskOptions,
    ) -> Result<TaskHandle<T>, AddTaskError<Closure<F, T>>> {
        let origin = self.get_handle_origin();
        self.add_without_tick(task, options, TaskFlags::empty(), |task| attach_handle(task, origin))
    }

    /// See [`ThreadPool::batch_writer`](crate::ThreadPool::batch_writer).
    pub fn batch_writer<D, E, F>(
        &self,
        policy: RetryPolicy,
        max_batch_size: usize,
        store: F,
    ) -> BatchWriter<D, E>
    where
        D: Send + 'static,
        E: Debug + Send + 'static,
        F: Fn(&mut Worker<W>, &[D]) -> Result<(), E> + Send + Sync + 'static,
    {
        BatchWriter::new(self.clone(), policy, max_batch_size, store)
    }

    /// See [`ThreadPool::stats`](crate::ThreadPool::stats).
    pub fn stats(&self) -> Stats {
        registry::get_stats(&self.registry)
    }

    /// See [`ThreadPool::stats_by_name`](crate::ThreadPool::stats_by_name).
    pub fn stats_by_name(&self) -> Vec<TaskStats> {
        self.registry.counters.kinds.names().get_stats()
    }

    /// See [`ThreadPool::longest_key_queues`](crate::ThreadPool::longest_key_queues).
    pub fn longest_key_queues(&self, count: usize) -> Vec<KeyQueue> {
        self.registry.scheduler.get_key_queues(count)
    }

    /// See [`ThreadPool::threads`](crate::ThreadPool::threads).
    pub fn threads(&self) -> Vec<ThreadInfo> {
        registry::get_threads(&self.registry)
    }

    /// See [`ThreadPool::now`](crate::ThreadPool::now).
    pub fn now(&self) -> Instant {
        self.registry.clock.now().to_instant()
    }

    #[inline]
    pub(super) fn get_handle_origin(&self) -> HandleOrigin {
        match &self.registry.inline_thread {
            None => HandleOrigin::Workers(self.registry.pool_id),
            Some(thread) => HandleOrigin::TickThread(*thread.lock()),
        }
    }

    /// As [`try_add_task`](Self::try_add_task), for a task that ends on its worker.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn add_without_tick<I, T: Task<S, W>, R>(
        &self,
        input: I,
        options: TaskOptions,
        flags: TaskFlags,
        prepare: impl FnOnce(I) -> (T, R),
    ) -> Result<R, AddTaskError<I>> {
        let added = self.try_add_task(input, options, flags | TaskFlags::ENDS_ON_WORKER, prepare);
        let output = added.map_err(|(reason, input, _)| self.refuse_task(reason, input))?;
        self.registry.workers.notify_worker();
        Ok(output)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn push_task<T: Task<S, W>>(
        &self,
        task: T,
        options: TaskOptions,
    ) -> Result<(), AddTaskError<T>> {
        let added = self.try_add_task(task, options, TaskFlags::empty(), |task| (task, ()));
        added.map_err(|(reason, task, _)| self.refuse_task(reason, task))
    }

    /// If the pool accepts a task, makes one of `input` with `prepare`, and queues it. The caller
    /// then notifies a worker.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_add_task<I, T: Task<S, W>, R>(
        &self,
        input: I,
        options: TaskOptions,
        flags: TaskFlags,
        prepare: impl FnOnce(I) -> (T, R),
    ) -> Result<R, (Refusal, I, TaskOptions)> {
        // Nothing here unwinds. Without a destructor to call in that case, the compiler keeps the
        // options in registers, and a task takes half as long to add.
        let options = ManuallyDrop::new(options);
        let input = ManuallyDrop::new(input);
        let Registry { admission, inbox, clock, .. } = &*self.registry;
        let delay = options.get_delay();
        let due = (!delay.is_zero()).then(|| clock.now().after(delay));
        match admission.try_admit(due) {
            Ok(task_number) => {
                let (task, output) = prepare(ManuallyDrop::into_inner(input));
                if const { fits_inline::<T>() } {
                    inbox.push_task(ManuallyDrop::new(task), options, flags, task_number, due);
                } else {
                    let boxed = ManuallyDrop::new(Box::new(task));
                    inbox.push_task(boxed, options, flags, task_number, due);
                }
                Ok(output)
            }
            Err(reason) => {
                Err((reason, ManuallyDrop::into_inner(input), ManuallyDrop::into_inner(options)))
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn refuse_task<T>(&self, reason: Refusal, task: T) -> AddTaskError<T> {
        self.registry.counters.refused.add(1);
        AddTaskError::new(reason, task)
    }
}

impl<S, W> Clone for Submitter<S, W> {
    fn clone(&self) -> Self {
        Self { registry: self.registry.clone() }
    }
}

impl<S, W> fmt::Debug for Submitter<S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Submitter").field(&self.registry.settings.get_config().thread_name).finish()
    }
}

/// Adds many tasks, and wakes the workers only when it is dropped. See
/// [`ThreadPool::batch`](crate::ThreadPool::batch).
#[derive(Debug)]
pub struct TaskBatch<'s, S: 'static = (), W: 'static = ()> {
    submitter: &'s Submitter<S, W>,
    is_empty: bool,
}

impl<S, W> TaskBatch<'_, S, W> {
    /// See [`ThreadPool::add_task`](crate::ThreadPool::add_task).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn add_task<T: Task<S, W>>(&mut self, task: T) -> Result<(), AddTaskError<T>> {
        self.add_task_with(task, TaskOptions::new())
    }

    /// See [`ThreadPool::add_task_with`](crate::ThreadPool::add_task_with).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn add_task_with<T: Task<S, W>>(
        &mut self,
        task: T,
        options: TaskOptions,
    ) -> Result<(), AddTaskError<T>> {
        self.is_empty = false;
        self.submitter.push_task(task, options)
    }
}

impl<S, W> Drop for TaskBatch<'_, S, W> {
    fn drop(&mut self) {
        if !self.is_empty {
            self.submitter.registry.workers.notify_worker();
        }
    }
}
