//! The scheduler's lock-free input: the buffered queue of new tasks, and the queue of commands.

use std::any::TypeId;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use super::timestamps::TimestampCache;
use crate::clock::{Clock, Time};
use crate::queue::{Consumer, Producer, new_queue};
use crate::stats::PoolCounters;
use crate::sync::{AtomicBool, CachePadded, SeqCst, store_load_barrier};
use crate::task::{
    Listener, Notice, Priority, QueuedTask, Task, TaskBox, TaskFlags, TaskOptions, catch_name,
};
use crate::threads::{DeadlineParker, TIMER_RESOLUTION, WorkerSet};

/// How a thread that must not block tells the scheduler about anything but a new task.
pub(super) enum Command<S: 'static, W: 'static> {
    /// The task at this index of the buffered queue must be examined before an older one starts.
    /// If it has keys, all older ones are examined first.
    Expedite {
        index: u64,
        has_keys: bool,
    },
    /// A tick has sent this task back to the workers.
    Resume(TaskBox<S, W>),
    /// A tick has ended the task that held this key.
    ReleaseKey(u64),
    Notice(Notice),
}

/// The side of producers and ticks. No method blocks.
pub(crate) struct InboxSender<S: 'static, W: 'static> {
    buffered: Arc<Producer<QueuedTask<S, W>>>,
    commands: Arc<Producer<Command<S, W>>>,
    timestamps: CachePadded<TimestampCache>,
    /// A tick pushes `ReleaseKey` and then reads this. The scheduler sets this and then reads the
    /// commands. So a release that a task waits for always wakes a worker, and others need not.
    has_key_waiters: CachePadded<AtomicBool>,
    clock: Clock,
    counters: Arc<PoolCounters>,
    workers: Arc<WorkerSet>,
    supervisor: Arc<DeadlineParker>,
}

impl<S, W> InboxSender<S, W> {
    /// The kind of a task of type `T` that has `name`.
    #[inline(always)]
    pub(crate) fn find_kind<T: 'static>(&self, name: &'static str) -> u16 {
        self.counters.kinds.find_kind(TypeId::of::<T>(), name)
    }

    /// Queues the accepted task with `task_number`. `due` is the end of its delay, if it has one.
    /// It wakes no worker.
    #[inline(always)]
    pub(crate) fn push_task<T: Task<S, W>>(
        &self,
        task: ManuallyDrop<T>,
        options: ManuallyDrop<TaskOptions>,
        flags: TaskFlags,
        task_number: u64,
        due: Option<Time>,
    ) {
        let kind_index = self.find_kind::<T>(catch_name(|| task.name()));
        let is_urgent = options.is_urgent();
        let has_keys = options.has_keys();
        let runnable_at = match due {
            Some(due) => {
                self.counters.delayed.add(1);
                due
            }
            None => self.timestamps.get_timestamp(task_number, &self.clock),
        };
        let index = self.buffered.push(
            #[inline(always)]
            || QueuedTask::new(task, options, flags, kind_index, runnable_at),
        );
        if is_urgent {
            self.commands.push(|| Command::Expedite { index, has_keys });
        }
    }

    /// Sends a presented task back to the workers.
    pub(crate) fn resume_task(&self, mut task: TaskBox<S, W>, delay: Duration) {
        let name = catch_name(|| task.job.name());
        task.kind_index = self.counters.kinds.rename_kind(task.kind_index, name);
        task.flags.set(TaskFlags::IS_DELAYED, !delay.is_zero());
        task.flags -= TaskFlags::IS_RETRYING;
        task.runnable_at = self.clock.now().after(delay);
        self.commands.push(|| Command::Resume(task));
        self.workers.notify_worker();
    }

    /// Releases the keys that a task held until it was presented.
    pub(crate) fn release_keys(&self, keys: &[u64]) {
        for &key in keys {
            self.commands.push(|| Command::ReleaseKey(key));
        }
        if self.has_key_waiters.load(SeqCst) {
            self.workers.notify_worker();
        }
    }

    /// Marks the end of a burst of additions, so that the next task gets a fresh timestamp.
    #[inline]
    pub(crate) fn end_burst(&self) {
        self.timestamps.invalidate();
    }

    /// The index that the next task gets in the buffered queue.
    pub(crate) fn tail_index(&self) -> u64 {
        self.buffered.tail_index()
    }

    /// See [`Producer::trim_memory`].
    pub(crate) fn trim_memory(&self) -> bool {
        self.buffered.trim_memory() | self.commands.trim_memory()
    }
}

impl<S, W> Listener for InboxSender<S, W> {
    fn notify(&self, notice: Notice) {
        let is_cancellation = matches!(notice, Notice::Cancelled(_));
        self.commands.push(|| Command::Notice(notice));
        if is_cancellation {
            // It needs no worker, and every worker may be busy.
            self.supervisor.unpark_by(Time::now().after(TIMER_RESOLUTION));
        } else {
            self.workers.notify_worker();
        }
    }
}

/// Something that the scheduler must handle before it chooses a task.
pub(super) enum Event<S: 'static, W: 'static> {
    NewTask(TaskBox<S, W>),
    /// Never `Expedite`.
    Command(Command<S, W>),
}

/// The scheduler's side.
pub(crate) struct Inbox<S: 'static, W: 'static> {
    buffered: Consumer<QueuedTask<S, W>>,
    commands: Consumer<Command<S, W>>,
    /// The tasks below this index are examined before any task starts.
    urgent_end: u64,
    sender: Arc<InboxSender<S, W>>,
}

impl<S, W> Inbox<S, W> {
    pub(crate) fn new(
        clock: Clock,
        counters: Arc<PoolCounters>,
        workers: Arc<WorkerSet>,
        supervisor: Arc<DeadlineParker>,
    ) -> Self {
        let (task_producer, buffered) = new_queue();
        let (command_producer, commands) = new_queue();
        let sender = Arc::new(InboxSender {
            buffered: task_producer,
            commands: command_producer,
            timestamps: CachePadded::default(),
            has_key_waiters: CachePadded::default(),
            clock,
            counters,
            workers,
            supervisor,
        });
        Self { buffered, commands, urgent_end: 0, sender }
    }

    pub(crate) fn sender(&self) -> &Arc<InboxSender<S, W>> {
        &self.sender
    }

    /// Reloads the buffered queue's tail index. Commands are read afterwards, so that no task below
    /// it can start ahead of an earlier urgent one.
    #[inline]
    pub(super) fn refresh_tasks(&mut self) {
        self.buffered.refresh_tail();
    }

    /// The number of slots below that index that have not been claimed in order.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.buffered.len()
    }

    /// The index that the next task gets.
    pub(super) fn tail_index(&self) -> u64 {
        self.sender.tail_index()
    }

    /// Tells ticks whether a task waits for a key. Returns whether a release may have missed that,
    /// in which case a worker must be woken.
    #[inline]
    pub(super) fn set_has_key_waiters(&mut self, has_key_waiters: bool) -> bool {
        if self.sender.has_key_waiters.load(SeqCst) == has_key_waiters {
            return false;
        }
        self.sender.has_key_waiters.store(has_key_waiters, SeqCst);
        store_load_barrier();
        has_key_waiters && self.has_commands()
    }

    #[inline]
    fn has_commands(&mut self) -> bool {
        self.commands.refresh_tail();
        self.commands.peek().is_some()
    }

    /// The oldest task below that index, and its index.
    #[inline]
    pub(super) fn peek_task(&mut self) -> Option<(&QueuedTask<S, W>, u64)> {
        self.buffered.peek()
    }

    #[inline]
    pub(super) fn pop_task(&mut self) -> Option<TaskBox<S, W>> {
        self.buffered.pop()
    }

    /// Whether the oldest task is delayed, or has another priority than the normal one.
    #[inline]
    pub(super) fn has_special_task(&mut self) -> bool {
        self.buffered.peek().is_some_and(|(task, _)| {
            task.flags.contains(TaskFlags::IS_DELAYED) || task.priority != Priority::Normal
        })
    }

    /// The next command or urgent task.
    #[inline]
    pub(super) fn pop_event(&mut self) -> Option<Event<S, W>> {
        loop {
            let urgent_end = self.urgent_end;
            if self.buffered.peek().is_some_and(|(_, index)| index < urgent_end) {
                return self.buffered.pop().map(Event::NewTask);
            }
            if !self.has_commands() {
                return None;
            }
            match self.commands.pop_value()? {
                Command::Expedite { index, has_keys } => {
                    if !has_keys && let Some(task) = self.buffered.claim_early(index) {
                        return Some(Event::NewTask(task));
                    }
                    self.urgent_end = urgent_end.max(index + 1);
                    if index >= self.buffered.cached_tail() {
                        self.buffered.refresh_tail();
                    }
                }
                command => return Some(Event::Command(command)),
            }
        }
    }
}
