//! Consecutive checks of one type, stored unboxed.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use crate::sync::{AtomicPtr, AtomicUsize, Mutex, Relaxed};
use crate::unwind::{self, Payload};

pub(super) enum Failure<E> {
    Error(E),
    Panic(Payload),
}

impl<E> Failure<E> {
    /// Calls `check`, and returns its error or panic payload, if any.
    #[inline(always)]
    pub(super) fn run_check(check: impl FnOnce() -> Result<(), E>) -> Option<Self> {
        unwind::catch_panic(check).map_or_else(
            |payload| Some(Self::Panic(payload)),
            |result| result.err().map(Self::Error),
        )
    }

    /// Drops a failure that an earlier one supersedes. A panic in its destructor is suppressed, so
    /// that it cannot change the round's result.
    fn drop_suppressing_panic(self) {
        match self {
            Self::Error(error) => unwind::suppress_panic(|| drop(error)),
            Self::Panic(payload) => unwind::drop_payload(payload),
        }
    }
}

/// The failure of the check whose number is in `first_failure`, which is written under this mutex.
pub(super) type EarliestFailure<E> = Mutex<Option<Failure<E>>>;

/// Runs or drops the checks in a range. The last argument is `first_failure`.
pub(super) type ExecuteFn = unsafe fn(&Chunk, Range<usize>, &AtomicUsize);

/// Allocated in the arena. It ends at `next.start`, or at the last published check.
pub(super) struct Chunk {
    /// The number of the first check.
    pub(super) start: usize,
    pub(super) checks: NonNull<u8>,
    pub(super) execute: ExecuteFn,
    /// An `EarliestFailure<E>`.
    pub(super) earliest: NonNull<()>,
    pub(super) next: AtomicPtr<Chunk>,
}

impl Chunk {
    /// # Safety
    /// The chunk holds checks of type `F`, and `numbers` are some of them that the caller has
    /// claimed and not completed. Those checks are not accessed again.
    pub(super) unsafe fn execute_checks<F, E>(
        &self,
        mut numbers: Range<usize>,
        first_failure: &AtomicUsize,
    ) where
        F: FnOnce() -> Result<(), E> + Send,
        E: Send,
    {
        let checks = self.checks.cast::<F>();
        let start = self.start;
        while let Some(failure) = Failure::run_check(|| {
            numbers.try_for_each(|number| {
                // SAFETY: the check is initialised and claimed, and `numbers` has moved past it, so
                // it is read only once.
                let check = unsafe { checks.add(number - start).read() };
                if number < first_failure.load(Relaxed) { check() } else { Ok(()) }
            })
        }) {
            // SAFETY: the owner created this chunk for error type `E`, and waits for this batch.
            let earliest = unsafe { self.earliest.cast::<EarliestFailure<E>>().as_ref() };
            record_failure(earliest, numbers.start - 1, failure, first_failure);
        }
    }
}

#[cold]
fn record_failure<E>(
    earliest: &EarliestFailure<E>,
    number: usize,
    failure: Failure<E>,
    first_failure: &AtomicUsize,
) {
    let mut earliest = earliest.lock();
    let later = if number < first_failure.load(Relaxed) {
        first_failure.store(number, Relaxed);
        earliest.replace(failure)
    } else {
        Some(failure)
    };
    drop(earliest);
    if let Some(later) = later {
        later.drop_suppressing_panic();
    }
}
