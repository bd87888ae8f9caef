//! Lends a `&mut S` to code that cannot be passed it as an argument.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::DropGuard;
use std::ptr::NonNull;

enum Loan<S> {
    Absent,
    Available(NonNull<S>),
    InUse,
}

/// It is neither `Send` nor `Sync`, so there is no interleaving for loom to check.
pub(super) struct StateSlot<S>(Cell<Loan<S>>);

impl<S> StateSlot<S> {
    pub(super) fn new() -> Self {
        Self(Cell::new(Loan::Absent))
    }

    /// Makes `state` available while `body` runs.
    pub(super) fn lend_state<R>(&self, state: &mut S, body: impl FnOnce() -> R) -> R {
        let previous = self.0.replace(Loan::Available(NonNull::from(state)));
        let _guard = DropGuard::new(previous, |previous| self.0.set(previous));
        body()
    }

    #[track_caller]
    pub(super) fn with_state<R>(&self, access: impl FnOnce(&mut S) -> R) -> R {
        let loan = DropGuard::new(self.0.replace(Loan::InUse), |loan| self.0.set(loan));
        match *loan {
            // SAFETY: a `lend_state` further up this thread's stack holds the exclusive borrow and
            // does not use it. `InUse` excludes every other access until `access` has returned,
            // and the reference cannot outlive that call.
            Loan::Available(mut state) => access(unsafe { state.as_mut() }),
            Loan::InUse => panic!("with_state was called inside another with_state"),
            Loan::Absent => panic!("with_state was called outside of its TickExecutor's tick"),
        }
    }
}
