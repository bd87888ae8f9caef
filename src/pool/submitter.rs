//! Adding tasks, from any thread.
//!
//! Inlining is forced only in optimised builds. A debug build would keep every copy of a large task
//! in one stack frame.

use std::fmt;
use std::iter::{self, Chain, Once};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::components::Frontend;
use crate::error::{AddTaskError, Refusal};
use crate::stats::{KeyQueue, Stats, TaskStats, ThreadInfo};
use crate::task::{
    Closure, HandleOrigin, Task, TaskFlags, TaskHandle, TaskOptions, Work, attach_handle,
    fits_inline,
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
    frontend: Arc<Frontend<S, W>>,
}

impl<S, W> Submitter<S, W> {
    pub(super) fn new(frontend: Arc<Frontend<S, W>>) -> Self {
        Self { frontend }
    }

    #[inline]
    pub(super) fn frontend(&self) -> &Arc<Frontend<S, W>> {
        &self.frontend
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
        self.push_task(task, options).inspect(|()| self.frontend.scheduler.notify_worker())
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
        let (admission, start) = (&self.frontend.admission, Instant::now());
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
        self.frontend.scheduler.notify_worker();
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
        let origin = match &self.frontend.tick_thread {
            None => HandleOrigin::Workers(self.frontend.admission.pool_id()),
            Some(thread) => HandleOrigin::TickThread(*thread.lock()),
        };
        let added = self
            .try_add_task(task, options, TaskFlags::HAS_HANDLE, |task| attach_handle(task, origin));
        added
            .inspect(|_| self.frontend.scheduler.notify_worker())
            .map_err(|(reason, task, _)| self.refuse_task(reason, task))
    }

    /// See [`ThreadPool::stats`](crate::ThreadPool::stats).
    pub fn stats(&self) -> Stats {
        self.frontend.inspector.get_stats()
    }

    /// See [`ThreadPool::stats_by_name`](crate::ThreadPool::stats_by_name).
    pub fn stats_by_name(&self) -> Vec<TaskStats> {
        self.frontend.inspector.get_stats_by_name()
    }

    /// See [`ThreadPool::longest_key_queues`](crate::ThreadPool::longest_key_queues).
    pub fn longest_key_queues(&self, count: usize) -> Vec<KeyQueue> {
        self.frontend.scheduler.get_key_queues(count)
    }

    /// See [`ThreadPool::threads`](crate::ThreadPool::threads).
    pub fn threads(&self) -> Vec<ThreadInfo> {
        self.frontend.scheduler.get_threads()
    }

    /// See [`ThreadPool::now`](crate::ThreadPool::now).
    pub fn now(&self) -> Instant {
        self.frontend.scheduler.clock().now().to_instant()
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
        let (options, input, scheduler) =
            (ManuallyDrop::new(options), ManuallyDrop::new(input), &self.frontend.scheduler);
        let delay = options.get_delay();
        let due = (!delay.is_zero()).then(|| scheduler.clock().now().after(delay));
        match self.frontend.admission.try_admit(due) {
            Ok(task_number) => {
                let (task, output) = prepare(ManuallyDrop::into_inner(input));
                match const { fits_inline::<T>() } {
                    true => scheduler.push_task(
                        ManuallyDrop::new(task),
                        options,
                        flags,
                        task_number,
                        due,
                    ),
                    false => {
                        let boxed = ManuallyDrop::new(Box::new(task));
                        scheduler.push_task(boxed, options, flags, task_number, due);
                    }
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
        self.frontend.counters.refused.add(1);
        AddTaskError::new(reason, task)
    }
}

impl<S, W> Clone for Submitter<S, W> {
    fn clone(&self) -> Self {
        Self { frontend: self.frontend.clone() }
    }
}

impl<S, W> fmt::Debug for Submitter<S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Submitter").field(&self.frontend.settings.get_config().thread_name).finish()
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
            self.submitter.frontend.scheduler.notify_worker();
        }
    }
}
