//! When, and in what order, a task may run.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::cancel::{CancelToken, TokenRef};
use super::group::TaskGroup;
use crate::clock::{Time, to_nanos};

/// Which waiting task a worker takes first. Within one priority it is the one that became runnable
/// first. A priority that has been passed over 64 times goes next, so none starves.
///
/// A task inherits the priority of any task that waits for one of its keys.
///
/// ```
/// use tickpool::{Config, Priority, TaskOptions, ThreadPool, task};
///
/// let mut pool = ThreadPool::deterministic(Config::default())?;
/// for priority in [Priority::Low, Priority::Normal, Priority::High] {
///     let job = task(|| ()).on_completed(move |order: &mut Vec<_>, _| order.push(priority));
///     pool.add_task_with(job, TaskOptions::new().priority(priority))?;
/// }
/// let mut order = Vec::new();
/// pool.tick(&mut order);
/// assert_eq!(order, [Priority::High, Priority::Normal, Priority::Low]);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Runs after the others. Unless `max_create` is 1, these tasks never occupy every worker.
    Low,
    /// What `add_task` gives.
    #[default]
    Normal,
    /// Runs before the others. It does not interrupt a running task.
    High,
}

/// Options for [`add_task_with`](crate::ThreadPool::add_task_with). They combine freely.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TaskOptions {
    pub(super) key: Option<u64>,
    pub(super) priority: Priority,
    pub(super) replaces_pending: bool,
    pub(super) delay_nanos: u64,
    pub(super) deadline: Option<Time>,
    pub(super) token: Option<TokenRef>,
    pub(super) extended_options: Option<Box<ExtendedOptions>>,
}

/// The options that do not fit in a task's slot.
#[derive(Clone, Debug, Default)]
pub(super) struct ExtendedOptions {
    /// The keys after the first. Once the task is accepted: all keys, sorted, without repeats.
    pub(super) keys: KeyList,
    pub(super) group: Option<TaskGroup>,
}

/// A copy of a task's keys. Those of a trade need no allocation.
pub(crate) type KeyList = SmallVec<u64, 2>;

impl TaskOptions {
    /// No key, normal priority, no delay, no deadline, no token and no group.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    #[inline(always)]
    pub(crate) fn get_delay(&self) -> Duration {
        Duration::from_nanos(self.delay_nanos)
    }

    /// Whether the scheduler must examine the task before it starts any older one.
    #[inline(always)]
    pub(crate) fn is_urgent(&self) -> bool {
        self.priority == Priority::High || self.replaces_pending
    }

    #[inline(always)]
    pub(crate) fn has_keys(&self) -> bool {
        self.key.is_some()
    }

    /// Tasks with one key run one at a time and are presented in the order added, whatever their
    /// priority or delay.
    ///
    /// A closure releases its key when it returns, and a [`Task`](crate::Task) as
    /// [`holds_keys_until_presented`](crate::Task::holds_keys_until_presented) says. A task that is
    /// cancelled, expires or is superseded while it waits for its key is presented immediately, ahead
    /// of that order. A second call adds a second key, as [`keys`](Self::keys) does.
    ///
    /// ```
    /// use tickpool::{Config, TaskOptions, ThreadPool, task};
    /// # use std::time::Duration;
    ///
    /// let mut pool = ThreadPool::new(Config::default())?;
    /// let player = 7;
    /// for version in 1..=3 {
    ///     let save = task(move || version).on_completed(|saved: &mut Vec<_>, v| saved.push(v));
    ///     pool.add_task_with(save, TaskOptions::new().key(player))?;
    /// }
    /// let mut saved = Vec::new();
    /// pool.shutdown(&mut saved, Duration::from_secs(30));
    /// assert_eq!(saved, [Ok(1), Ok(2), Ok(3)]);
    /// # anyhow::Ok(())
    /// ```
    #[inline]
    pub fn key(mut self, key: u64) -> Self {
        match self.key {
            None => self.key = Some(key),
            Some(_) => self.extended_options.get_or_insert_default().keys.push(key),
        }
        self
    }

    /// Orders the task against every one of `keys`, which may be in any order and may repeat. It
    /// starts once all earlier tasks of all these keys have released them. It cannot deadlock,
    /// because it joins the queues of all its keys in one step.
    ///
    /// ```
    /// use tickpool::{Config, TaskOptions, ThreadPool, task};
    /// # use std::time::Duration;
    ///
    /// let mut pool = ThreadPool::new(Config::default())?;
    /// let write = |name| task(move || name).on_completed(|log: &mut Vec<_>, it| log.extend(it));
    /// let (buyer, seller) = (7, 8);
    /// pool.add_task_with(write("buyer's save"), TaskOptions::new().key(buyer))?;
    /// pool.add_task_with(write("trade"), TaskOptions::new().keys([buyer, seller]))?;
    /// pool.add_task_with(write("seller's save"), TaskOptions::new().key(seller))?;
    ///
    /// let mut log = Vec::new();
    /// pool.shutdown(&mut log, Duration::from_secs(30));
    /// assert_eq!(log, ["buyer's save", "trade", "seller's save"]);
    /// # anyhow::Ok(())
    /// ```
    pub fn keys(self, keys: impl IntoIterator<Item = u64>) -> Self {
        keys.into_iter().fold(self, Self::key)
    }

    /// Makes the latest snapshot win. The task replaces the one directly before it on its keys, if
    /// that one also has this option, has the same name and keys, and has not started or is
    /// between two attempts. It keeps that task's due time if that is earlier than its own. The
    /// replaced task ends with [`Superseded`](crate::TaskError::Superseded).
    ///
    /// A task that has a token or a deadline replaces nothing, since it might never run itself. The
    /// option has no effect on a task without keys.
    ///
    /// ```
    /// use tickpool::{Config, TaskError::Superseded, TaskOptions, ThreadPool, task};
    ///
    /// let mut pool = ThreadPool::deterministic(Config::default())?;
    /// for version in 1..=3 {
    ///     let save = task(move || version).on_completed(|log: &mut Vec<_>, it| log.push(it));
    ///     pool.add_task_with(save, TaskOptions::new().key(7).replace_pending())?;
    /// }
    /// let mut log = Vec::new();
    /// pool.tick(&mut log);
    /// assert_eq!(log, [Err(Superseded), Err(Superseded), Ok(3)]);
    /// # anyhow::Ok(())
    /// ```
    #[inline]
    pub fn replace_pending(mut self) -> Self {
        self.replaces_pending = true;
        self
    }

    /// See [`TaskGroup`]. A task has one group, so a second call replaces the first.
    #[inline]
    pub fn group(mut self, group: &TaskGroup) -> Self {
        self.extended_options.get_or_insert_default().group = Some(group.clone());
        self
    }

    /// See [`Priority`].
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// The task starts no sooner than `delay` after it is added, and holds no worker meanwhile.
    ///
    /// At shutdown it runs if it is due before the deadline, and otherwise fails with
    /// [`ShutDown`](crate::TaskError::ShutDown) as soon as it holds its keys. Dropping the pool runs it at once.
    /// [`ThreadPool::deterministic`](crate::ThreadPool::deterministic) has an example.
    #[inline]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay_nanos = to_nanos(delay);
        self
    }

    /// If the task, or a retry of it, has not started by `deadline`, it fails then with
    /// [`DeadlineExpired`](crate::TaskError::DeadlineExpired). A running task is not interrupted.
    ///
    /// ```
    /// use tickpool::{Config, TaskError, TaskOptions, ThreadPool, task};
    /// use std::time::Duration;
    ///
    /// let mut pool = ThreadPool::<()>::deterministic(Config::default())?;
    /// let in_time = TaskOptions::new().deadline(pool.now() + Duration::from_millis(50));
    /// let mut path = pool.spawn_with(task(|| "north"), in_time)?;
    /// pool.advance(Duration::from_millis(60));
    /// pool.tick(&mut ());
    /// assert_eq!(path.try_take(), Some(Err(TaskError::DeadlineExpired)));
    /// # anyhow::Ok(())
    /// ```
    #[inline]
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(Time::from_instant(deadline));
        self
    }

    /// See [`CancelToken`]. A task has one token, so a second call replaces the first.
    #[inline]
    pub fn cancel_on(mut self, token: &CancelToken) -> Self {
        self.token = Some(token.take_reference());
        self
    }
}
