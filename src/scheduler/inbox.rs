//! The receiving ends of the buffered queue and the command queue.

use super::commands::Command;
use crate::queue::Consumer;
use crate::task::{Priority, QueuedTask, TaskBox, TaskFlags};

/// Something that the scheduler must handle before it chooses a task.
pub(super) enum Event<S: 'static, W: 'static> {
    NewTask(TaskBox<S, W>),
    /// Never `Expedite`.
    Command(Command<S, W>),
}

pub(super) struct Inbox<S: 'static, W: 'static> {
    buffered: Consumer<QueuedTask<S, W>>,
    commands: Consumer<Command<S, W>>,
    /// The tasks below this index are examined before any task starts.
    urgent_end: u64,
}

impl<S, W> Inbox<S, W> {
    pub(super) fn new(
        buffered: Consumer<QueuedTask<S, W>>,
        commands: Consumer<Command<S, W>>,
    ) -> Self {
        Self { buffered, commands, urgent_end: 0 }
    }

    /// Brings recent tasks into view. Commands are read afterwards, so that no task in view can
    /// start ahead of an earlier urgent one.
    #[inline]
    pub(super) fn refresh_tasks(&mut self) {
        self.buffered.refresh_tail();
    }

    /// The number of slots in view that have not been claimed in order.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.buffered.len()
    }

    #[inline]
    pub(super) fn has_commands(&mut self) -> bool {
        self.commands.refresh_tail();
        self.commands.peek().is_some()
    }

    /// The oldest task in view, and its index.
    #[inline]
    pub(super) fn peek_task(&mut self) -> Option<(&QueuedTask<S, W>, u64)> {
        self.buffered.peek()
    }

    #[inline]
    pub(super) fn pop_task(&mut self) -> Option<TaskBox<S, W>> {
        self.buffered.pop()
    }

    /// Once this returns `None`, the oldest task in view has normal priority and no delay.
    #[inline]
    pub(super) fn pop_event(&mut self) -> Option<Event<S, W>> {
        loop {
            let urgent_end = self.urgent_end;
            let (is_urgent, is_special) = self.buffered.peek().map_or_default(|(task, index)| {
                let is_delayed = task.flags.contains(TaskFlags::IS_DELAYED);
                (index < urgent_end, is_delayed || task.priority != Priority::Normal)
            });
            if is_urgent || !self.has_commands() {
                return (is_urgent || is_special).then(|| self.buffered.pop())?.map(Event::NewTask);
            }
            match self.commands.pop_value()? {
                Command::Expedite { index, has_keys } => {
                    let claimed = (!has_keys).then(|| self.buffered.claim_early(index)).flatten();
                    if let Some(task) = claimed {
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
