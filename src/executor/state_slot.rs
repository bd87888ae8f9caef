//! Lends a `&mut S` to code that cannot be passed it as an argument.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::DropGuard;
use std::ptr::NonNull;

enum BorrowState<S> {
    Absent,
    Available(NonNull<S>),
    Borrowed,
}

/// It is neither `Send` nor `Sync`, so there is no interleaving for loom to check.
pub(super) struct StateSlot<S>(Cell<BorrowState<S>>);

impl<S> StateSlot<S> {
    pub(super) fn new() -> Self {
        Self(Cell::new(BorrowState::Absent))
    }

    /// Makes `state` available while `body` runs.
    pub(super) fn lend_state<R>(&self, state: &mut S, body: impl FnOnce() -> R) -> R {
        let previous = self.0.replace(BorrowState::Available(NonNull::from(state)));
        let _guard = DropGuard::new(previous, |previous| self.0.set(previous));
        body()
    }

    #[track_caller]
    pub(super) fn with_state<R>(&self, access: impl FnOnce(&mut S) -> R) -> R {
        let borrow_state = DropGuard::new(self.0.replace(BorrowState::Borrowed), |borrow_state| {
            self.0.set(borrow_state)
        });
        match *borrow_state {
            // SAFETY: a `lend_state` further up this thread's stack holds the exclusive borrow and
            // does not use it. `Borrowed` excludes every other access until `access` has returned,
            // and the reference cannot outlive that call.
            BorrowState::Available(mut state) => access(unsafe { state.as_mut() }),
            BorrowState::Borrowed => panic!("with_state was called inside another with_state"),
            BorrowState::Absent => {
                panic!("with_state was called outside of its TickExecutor's tick")
            }
        }
    }
}
