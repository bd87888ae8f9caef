//! Values that are not `Send`, inside tasks and pools that are. They stay in their thread's own
//! table, and only an index moves between threads.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use slab::Slab;

/// How many entries an empty table keeps the capacity for.
const KEPT_CAPACITY: usize = 8192;

struct Table {
    values: RefCell<Slab<Box<dyn Any>>>,
    /// Where other threads report the handles that they dropped. Its address identifies the thread.
    owner: Arc<Sender<usize>>,
    abandoned: Receiver<usize>,
}

thread_local! {
    static TABLE: Table = {
        let (owner, abandoned) = crossbeam_channel::unbounded();
        Table { values: RefCell::default(), owner: Arc::new(owner), abandoned }
    };
}

impl Table {
    fn remove(&self, index: usize) -> Box<dyn Any> {
        let mut values = self.values.borrow_mut();
        let value = values.remove(index);
        if values.is_empty() && values.capacity() > KEPT_CAPACITY {
            *values = Slab::new();
        }
        value
    }

    fn drop_abandoned(&self) {
        while !self.abandoned.is_empty() {
            drop(self.abandoned.try_recv().map(|index| self.remove(index)));
        }
    }
}

/// Drops this thread's values whose handles were dropped on other threads.
pub(crate) fn drop_abandoned_values() {
    // A table that is gone has dropped everything already.
    let _ = TABLE.try_with(Table::drop_abandoned);
}

/// A handle to a value of type `T` on the thread that made it.
#[derive(Debug)]
pub struct ThreadBound<T> {
    owner: Arc<Sender<usize>>,
    /// `None` once the value has left the table.
    index: Option<usize>,
    value: PhantomData<fn() -> T>,
}

impl<T: 'static> ThreadBound<T> {
    /// Drops `value` instead if the thread is exiting, and its table is gone.
    pub(crate) fn new(value: Box<T>) -> Option<Self> {
        let bind = |table: &Table| {
            table.drop_abandoned();
            Self {
                owner: table.owner.clone(),
                index: Some(table.values.borrow_mut().insert(value)),
                value: PhantomData,
            }
        };
        TABLE.try_with(bind).ok()
    }

    /// The value, on its own thread and the first time only.
    pub(crate) fn take(&mut self) -> Option<Box<T>> {
        self.remove()?.downcast().ok()
    }
}

impl<T> ThreadBound<T> {
    pub(super) fn is_on_owner_thread(&self) -> bool {
        Self::with_owner_table(&self.owner, |_| ()).is_some()
    }

    fn with_owner_table<R>(
        owner: &Arc<Sender<usize>>,
        access: impl FnOnce(&Table) -> R,
    ) -> Option<R> {
        let access = |table: &Table| Arc::ptr_eq(&table.owner, owner).then(|| access(table));
        TABLE.try_with(access).ok().flatten()
    }

    fn remove(&mut self) -> Option<Box<dyn Any>> {
        Self::with_owner_table(&self.owner, |table| Some(table.remove(self.index.take()?)))?
    }
}

impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        if self.index.is_some()
            && self.remove().is_none()
            && let Some(index) = self.index
        {
            // Fails only if the thread has ended, and dropped the value with its table.
            let _ = self.owner.send(index);
        }
    }
}
