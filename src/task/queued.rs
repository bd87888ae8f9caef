//! A task together with its options, as it is stored in a slot.

use std::mem::{self, ManuallyDrop};
use std::slice;

use super::batched_write::BatchedWrite;
use super::cancel::TokenRef;
use super::definition::{Task, TaskError};
use super::gate::{GateId, GateKind};
use super::group::TaskGroup;
use super::job::Job;
use super::options::{ExtendedOptions, Priority, TaskOptions};
use super::worker::Worker;
use crate::clock::Time;
use crate::queue::SlotBox;
use crate::unwind;

pub(crate) type TaskBox<S, W> = SlotBox<QueuedTask<S, W>>;

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct TaskFlags: u8 {
        const HAS_KEYS = 1;
        /// It has a handle or is a batched write, so no tick is involved.
        const ENDS_ON_WORKER = 1 << 1;
        const REPLACES_PENDING = 1 << 2;
        /// It must not start before `runnable_at`.
        const IS_DELAYED = 1 << 3;
        /// Its last attempt failed. Any delay is a back-off, which a shutdown may shorten.
        const IS_RETRYING = 1 << 4;
        const HAS_STARTED = 1 << 5;
        const HOLDS_KEYS = 1 << 6;
        /// It is a write of a `BatchWriter`.
        const IS_BATCHED = 1 << 7;
    }
}

/// Counts its task in its group until it is dropped.
struct AcceptedOptions(Box<ExtendedOptions>);

impl AcceptedOptions {
    fn new(first_key: Option<u64>, mut options: Box<ExtendedOptions>) -> Self {
        options.keys.extend(first_key);
        options.keys.sort_unstable();
        options.keys.dedup();
        if let Some(group) = &options.group {
            group.add_pending_task();
        }
        Self(options)
    }
}

impl Drop for AcceptedOptions {
    fn drop(&mut self) {
        if let Some(group) = &self.0.group {
            group.remove_pending_task();
        }
    }
}

/// With its slot's stamp it fills two cache lines. A worker writes only to the first, unless the
/// task is larger than 32 bytes.
#[repr(C)]
pub(crate) struct QueuedTask<S: 'static, W: 'static> {
    token: Option<TokenRef>,
    /// Orders the tasks that fail together. The scheduler assigns it, and it wraps.
    pub(crate) sequence_number: u32,
    /// Its entry in the pool's table of task kinds.
    pub(crate) kind_index: u16,
    /// Its own priority, or a higher one that it has inherited.
    pub(crate) priority: Priority,
    pub(crate) flags: TaskFlags,
    pub(crate) job: Job<S, W>,
    key: u64,
    deadline: Time,
    /// When it was added, or when its delay ends.
    pub(crate) runnable_at: Time,
    extended_options: Option<AcceptedOptions>,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<QueuedTask<(), ()>>() == 120);

impl<S, W> QueuedTask<S, W> {
    #[inline(always)]
    pub(crate) fn new(
        task: ManuallyDrop<impl Task<S, W>>,
        options: ManuallyDrop<TaskOptions>,
        mut flags: TaskFlags,
        kind_index: u16,
        runnable_at: Time,
    ) -> Self {
        let TaskOptions {
            key,
            priority,
            replaces_pending,
            delay_nanos,
            deadline,
            token,
            extended_options,
        } = ManuallyDrop::into_inner(options);
        let extended_options = extended_options.map(|options| AcceptedOptions::new(key, options));
        flags.set(TaskFlags::HAS_KEYS, key.is_some());
        flags.set(TaskFlags::REPLACES_PENDING, replaces_pending && key.is_some());
        flags.set(TaskFlags::IS_DELAYED, delay_nanos > 0);
        Self {
            token,
            sequence_number: 0,
            kind_index,
            priority,
            flags,
            job: Job::new(ManuallyDrop::into_inner(task)),
            key: key.unwrap_or(0),
            deadline: deadline.unwrap_or(Time::NEVER),
            runnable_at,
            extended_options,
        }
    }

    /// Sorted, without repeats.
    #[inline(always)]
    pub(crate) fn keys(&self) -> &[u64] {
        match &self.extended_options {
            _ if !self.flags.contains(TaskFlags::HAS_KEYS) => &[],
            None => slice::from_ref(&self.key),
            Some(options) => &options.0.keys,
        }
    }

    #[inline(always)]
    pub(crate) fn ends_on_worker(&self) -> bool {
        self.flags.contains(TaskFlags::ENDS_ON_WORKER)
    }

    #[inline(always)]
    pub(crate) fn token(&self) -> Option<&TokenRef> {
        self.token.as_ref()
    }

    #[inline(always)]
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// Its group, if that has a limit.
    #[inline(always)]
    pub(crate) fn limited_group(&self) -> Option<&TaskGroup> {
        self.extended_options.as_ref()?.0.group.as_ref().filter(|group| group.has_limit())
    }

    #[inline(always)]
    pub(crate) fn as_write(&mut self) -> Option<&mut dyn BatchedWrite<W>> {
        if self.flags.contains(TaskFlags::IS_BATCHED) { self.job.as_write() } else { None }
    }

    #[inline]
    pub(crate) fn get_gate_id(&mut self, kind: GateKind) -> Option<GateId> {
        match kind {
            GateKind::Group => self.limited_group().map(TaskGroup::gate_id),
            GateKind::Writer => self.as_write().map(|write| write.writer_gate().id()),
        }
    }

    pub(crate) fn is_cancellable(&self) -> bool {
        self.token.is_some() || self.deadline != Time::NEVER
    }

    /// The error with which the task fails instead of starting at `now`, if any.
    #[inline(always)]
    pub(crate) fn check_cancellation(&self, now: Time) -> Option<TaskError> {
        if self.token.as_ref().is_some_and(TokenRef::is_cancelled) {
            Some(TaskError::Cancelled)
        } else {
            (self.deadline <= now && self.deadline != Time::NEVER)
                .then_some(TaskError::DeadlineExpired)
        }
    }

    /// Runs `process`, and contains its panic. It leaves any failure in `worker`.
    #[inline(always)]
    pub(crate) fn process(&mut self, worker: &mut Worker<W>) {
        mem::swap(&mut worker.token, &mut self.token);
        worker.deadline = self.deadline;
        let result = unwind::catch_panic(|| self.job.process(worker));
        mem::swap(&mut worker.token, &mut self.token);
        worker.deadline = Time::NEVER;
        if let Err(payload) = result {
            worker.record_panic(payload);
        }
    }

    /// A panic in that method counts as the default answer, which is the safe one.
    #[inline(always)]
    pub(crate) fn check_holds_keys(&mut self) -> bool {
        self.flags.contains(TaskFlags::HAS_KEYS)
            && !self.ends_on_worker()
            && unwind::catch_panic(|| self.job.holds_keys_until_presented())
                .map_err(unwind::drop_payload)
                .unwrap_or(true)
    }

    /// Sends the result or `error` to the task's handle. It does not drop the closure's captures.
    pub(crate) fn deliver(&mut self, error: Option<TaskError>) {
        self.extended_options = None;
        unwind::suppress_panic(|| self.job.deliver(error));
    }
}

/// The name that `read_name` returns. A `Task::name` that panics must not lose its task.
#[inline(always)]
pub(crate) fn catch_name(read_name: impl FnOnce() -> &'static str) -> &'static str {
    unwind::catch_panic(read_name).unwrap_or_else(|payload| {
        unwind::drop_payload(payload);
        "(Task::name panicked)"
    })
}
