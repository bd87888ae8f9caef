//! A task of any type in 72 bytes, which is what a slot has left beside the task's options.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::batched_write::BatchedWrite;
use super::definition::{Delivery, Task, TaskError, TaskState};
use super::worker::Worker;

type Storage = MaybeUninit<[u64; 8]>;

/// Like `Box<dyn Task<S, W>>`, but a task of up to 64 bytes needs no allocation.
///
/// `storage` always holds a value of the type that `methods` was made for. It is `Send` because
/// every task is, and is only ever reached through `&mut self`.
#[repr(C)]
pub(crate) struct Job<S: 'static, W: 'static> {
    methods: &'static Methods<S, W>,
    storage: Storage,
    /// Gives a job the auto traits of the task inside it.
    task: PhantomData<Box<dyn Task<S, W>>>,
}

/// The methods that every task goes through cost one call; the rest go by `dyn Task`.
struct Methods<S, W> {
    process: unsafe fn(*mut Storage, &mut Worker<W>),
    present: unsafe fn(*mut Storage, &mut S) -> TaskState,
    drop: Option<unsafe fn(*mut Storage)>,
    as_task: fn(*mut Storage) -> *mut dyn Task<S, W>,
}

pub(crate) const fn fits_inline<T>() -> bool {
    size_of::<T>() <= size_of::<Storage>() && align_of::<T>() <= align_of::<Storage>()
}

impl<S, W> Methods<S, W> {
    /// Each function must be given storage that holds a `T` and is not otherwise borrowed.
    const fn of<T: Task<S, W>>() -> Self {
        Self {
            // SAFETY: `task` points to a `T` that is borrowed exclusively.
            process: |task, worker| unsafe { &mut *task.cast::<T>() }.process(worker),
            // SAFETY: as for `process`.
            present: |task, state| unsafe { &mut *task.cast::<T>() }.present(state),
            drop: if std::mem::needs_drop::<T>() {
                // SAFETY: as for `process`, and the caller does not use the storage again.
                Some(|task| unsafe { task.cast::<T>().drop_in_place() })
            } else {
                None
            },
            as_task: |task| task.cast::<T>(),
        }
    }
}

impl<S, W> Job<S, W> {
    #[inline(always)]
    pub(crate) fn new<T: Task<S, W>>(task: T) -> Self {
        #[cfg(feature = "tracing")]
        if let Some(context) = super::span::TraceContext::capture() {
            return Self::new_untraced(context.wrap_task(task));
        }
        Self::new_untraced(task)
    }

    #[inline(always)]
    fn new_untraced<T: Task<S, W>>(task: T) -> Self {
        if const { fits_inline::<T>() } {
            Self::new_inline(task)
        } else {
            Self::new_inline(Box::new(task))
        }
    }

    #[inline(always)]
    fn new_inline<T: Task<S, W>>(task: T) -> Self {
        assert!(fits_inline::<T>());
        let mut storage = Storage::uninit();
        // SAFETY: the storage is large and aligned enough, as just asserted.
        unsafe { storage.as_mut_ptr().cast::<T>().write(task) };
        Self { methods: const { &Methods::of::<T>() }, storage, task: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn process(&mut self, worker: &mut Worker<W>) {
        // SAFETY: the storage matches the methods, and is borrowed exclusively.
        unsafe { (self.methods.process)(&raw mut self.storage, worker) }
    }

    #[inline(always)]
    pub(crate) fn present(&mut self, state: &mut S) -> TaskState {
        // SAFETY: as in `process`.
        unsafe { (self.methods.present)(&raw mut self.storage, state) }
    }

    pub(crate) fn name(&mut self) -> &'static str {
        self.as_task().name()
    }

    pub(crate) fn is_replayable(&mut self) -> bool {
        self.as_task().is_replayable()
    }

    pub(crate) fn as_write(&mut self) -> Option<&mut dyn BatchedWrite<W>> {
        self.as_task().as_write()
    }

    pub(crate) fn holds_keys_until_presented(&mut self) -> bool {
        self.as_task().holds_keys_until_presented()
    }

    pub(crate) fn can_fail_here(&mut self) -> bool {
        self.as_task().can_fail_here()
    }

    pub(crate) fn fail(&mut self, state: &mut S, error: TaskError) {
        self.as_task().on_failed(state, error);
    }

    pub(crate) fn deliver(&mut self, error: Option<TaskError>) {
        self.as_task().deliver(Delivery(error));
    }

    fn as_task(&mut self) -> &mut dyn Task<S, W> {
        // SAFETY: as in `process`.
        unsafe { &mut *(self.methods.as_task)(&raw mut self.storage) }
    }
}

impl<S, W> Drop for Job<S, W> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(drop) = self.methods.drop {
            // SAFETY: as in `process`, and this is the last use.
            unsafe { drop(&raw mut self.storage) }
        }
    }
}
