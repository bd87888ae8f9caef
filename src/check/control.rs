//! The caller's side of a round: adds checks, decides when to wake workers, and waits.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::chunk::Failure;
use super::epoch::Epoch;
use super::registry::RoundRegistry;
use crate::clock::Time;
use crate::sync::MODELLED;
use crate::unwind;

/// The caller's cost of waking a worker. Checks run serially until the round has lasted this long,
/// since workers would slow a shorter round down. Under loom, the serial phase is one check.
const WAKE_UP_COST_NANOS: u64 = if MODELLED { 0 } else { 10_000 };
/// If the lower bound of an iterator's `size_hint` is at most this, `add` wakes workers at once,
/// since one slow check run serially would be a large fraction of the total time.
const MAX_EAGER_CHECK_COUNT: usize = if MODELLED { 2 } else { 8 };

/// The state of a round whose checks still run serially on the caller.
struct SerialPhase {
    started_at: Time,
    /// The clock is read after 1, 2, 4 and so on checks of one type, up to the batch size.
    stride: usize,
    checks_until_clock_read: usize,
    /// The `type_name` of the checks in the last call to `add`.
    check_type: &'static str,
}

/// Adds checks to the round that [`CheckQueue::run`](crate::CheckQueue::run) has opened.
///
/// Checks may borrow whatever outlives the call to `run`, which is `'env`, and fail with an `E`.
/// They cannot borrow from inside the closure:
///
/// ```compile_fail,E0597
/// # let queue = tickpool::CheckQueue::new(1, 128).unwrap();
/// queue.run(|control| {
///     let local = 7;
///     let borrowed = &local;
///     control.add([move || if *borrowed == 7 { Ok(()) } else { Err(()) }]);
///     Ok(())
/// });
/// ```
///
/// Nor can what they borrow be changed while the round is open:
///
/// ```compile_fail,E0506
/// # let queue = tickpool::CheckQueue::new(1, 128).unwrap();
/// let mut gold = 7;
/// let borrowed = &mut gold;
/// queue.run(move |control| {
///     let read = &*borrowed;
///     control.add([move || if *read == 7 { Ok(()) } else { Err(()) }]);
///     *borrowed = 8;
///     Ok(())
/// });
/// ```
///
/// Checks must be `Send`:
///
/// ```compile_fail,E0277
/// # let queue = tickpool::CheckQueue::new(1, 128).unwrap();
/// let shared = std::rc::Rc::new(7);
/// queue.run(|control| {
///     control.add([|| if *shared == 7 { Ok(()) } else { Err(()) }]);
///     Ok(())
/// });
/// ```
///
/// And the control cannot leave its round:
///
/// ```compile_fail,E0521
/// # let queue = tickpool::CheckQueue::new(1, 128).unwrap();
/// let mut kept = None;
/// queue.run(|control| {
///     kept = Some(control);
///     Ok::<_, ()>(())
/// });
/// ```
// Users only borrow a `Control`, so each reaches the end of a `run_round`, even if two are swapped.
pub struct Control<'env, E> {
    registry: Arc<RoundRegistry>,
    /// `None` once the workers have been notified.
    serial: Option<SerialPhase>,
    epoch: Option<Epoch<'env, E>>,
    /// The earliest failure, once no check before it can still fail.
    verdict: Option<Failure<E>>,
}

impl<'env, E: Send + 'env> Control<'env, E> {
    /// Opens a round, passes it to `body`, and completes it even if `body` fails or panics.
    pub(super) fn run_round<T>(
        registry: &Arc<RoundRegistry>,
        body: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let _open_round = registry.open_round();
        let serial = SerialPhase {
            started_at: Time::now(),
            stride: 1,
            checks_until_clock_read: 1,
            check_type: "",
        };
        let mut control =
            Self { registry: registry.clone(), serial: Some(serial), epoch: None, verdict: None };
        let outcome = unwind::catch_panic(|| body(&mut control));
        control.finish_epoch();

        let Some(failure) = control.verdict.take() else {
            return outcome.unwrap_or_else(|payload| std::panic::resume_unwind(payload));
        };
        match outcome {
            Ok(result) => unwind::suppress_panic(|| drop(result)),
            Err(payload) => unwind::drop_payload(payload),
        }
        match failure {
            Failure::Error(error) => Err(error),
            Failure::Panic(payload) => std::panic::resume_unwind(payload),
        }
    }

    /// Adds checks, in order. Once a check has failed, the rest of the iterator is dropped.
    ///
    /// For the round's first 10 µs, each check runs on the caller as it is added. After that, workers
    /// start on checks while the iterator is still producing more. They do so at once if the
    /// iterator's [`size_hint`](Iterator::size_hint) allows for 8 checks or fewer. Either way a check
    /// may run inside this call, so the caller must not hold a lock that a check takes.
    #[inline]
    pub fn add<F>(&mut self, checks: impl IntoIterator<Item = F>)
    where
        F: FnOnce() -> Result<(), E> + Send + 'env,
    {
        let mut checks = checks.into_iter();
        if self.verdict.is_some()
            || checks.size_hint().1 == Some(0)
            || self.run_serially(&mut checks)
        {
            return;
        }
        while self.verdict.is_none() {
            // SAFETY: every control reaches the end of a `run_round`, which finishes its epoch.
            let start_epoch = || unsafe { Epoch::start(self.registry.clone()) };
            if self.epoch.get_or_insert_with(start_epoch).add_checks(&mut checks) {
                return;
            }
            self.finish_epoch();
        }
    }

    /// Runs checks on the caller until the serial phase ends. Returns `true` if `checks` is
    /// exhausted or one has failed.
    #[inline(always)]
    fn run_serially<F: FnOnce() -> Result<(), E>>(
        &mut self,
        checks: &mut impl Iterator<Item = F>,
    ) -> bool {
        let Some(serial) = &mut self.serial else { return false };
        let has_workers = self.registry.worker_count() > 0;
        if !std::ptr::eq(serial.check_type, std::any::type_name::<F>()) {
            serial.check_type = std::any::type_name::<F>();
            serial.stride = 1;
            serial.checks_until_clock_read = 1;
        }
        let mut needs_workers = has_workers && checks.size_hint().0 <= MAX_EAGER_CHECK_COUNT;
        while !needs_workers {
            for checks_until_clock_read in (1..serial.checks_until_clock_read + 1).rev() {
                let Some(check) = checks.next() else {
                    serial.checks_until_clock_read = checks_until_clock_read;
                    return true;
                };
                if let failure @ Some(_) = Failure::run_check(check) {
                    self.verdict = failure;
                    return true;
                }
            }
            serial.stride =
                serial.stride.saturating_mul(2).min(self.registry.batch_size()).min(usize::MAX / 2);
            serial.checks_until_clock_read = serial.stride;
            needs_workers =
                has_workers && Time::now().nanos_since(serial.started_at) >= WAKE_UP_COST_NANOS;
        }
        self.serial = None;
        checks.size_hint().1 == Some(0)
    }

    /// Whether a check is known to have failed, so that producing more is wasted. It costs one
    /// load, and may lag behind [`wait`](Self::wait).
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.verdict.is_some() || self.epoch.as_ref().is_some_and(Epoch::has_failed)
    }

    /// Runs checks until all that were added so far are complete, and returns their result. The
    /// round stays open, and `run` returns the same error.
    ///
    /// # Panics
    /// If the earliest failure is a panic. `run` then resumes that check's own panic.
    pub fn wait(&mut self) -> Result<(), &E> {
        self.finish_epoch();
        match &self.verdict {
            None => Ok(()),
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(_)) => std::panic::resume_unwind(Box::new("a check panicked")),
        }
    }

    fn finish_epoch(&mut self) {
        if let Some(epoch) = self.epoch.take() {
            self.verdict = epoch.finish();
        }
    }
}

impl<E> fmt::Debug for Control<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control")
            .field("uses_workers", &self.serial.is_none())
            .finish_non_exhaustive()
    }
}
