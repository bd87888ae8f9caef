//! A bounded number of one round's checks, which are shared with the workers and end together.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::{self, DropGuard};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bumpalo::Bump;

use super::registry::RoundRegistry;
use super::round::{BatchRunner, Round};
use super::run::{EarliestFailure, Execute, Failure, Run};
use crate::cpu_limit::{CoreReservation, CpuLimit};
use crate::sync::{AtomicPtr, Mutex, Release};

/// An epoch ends after this many checks. That bounds the memory, the checks that are produced after
/// a failure, and the numbers, which therefore never wrap.
const MAX_CHECK_COUNT: usize = 8192;
/// It also ends once its arena is this large, if every thread has had several checks. A larger
/// arena is freed afterwards.
const MAX_ARENA_BYTES: usize = 1 << 20;
const MIN_CHECKS_PER_THREAD: usize = 4;
/// A run holds no more than this, unless one check does.
const MAX_RUN_BYTES: usize = 64 * 1024;

/// The run that checks are being added to.
#[derive(Clone, Copy)]
struct OpenRun {
    run: NonNull<Run>,
    /// The compiler may give two types one function, but only if their code is the same.
    check_type: (usize, Layout),
    /// The numbers that it has capacity for.
    start: usize,
    end: usize,
    checks: NonNull<u8>,
}

/// Dropping it waits for its checks. Its owner must not leak it, since they borrow for `'env`.
pub(super) struct Epoch<'env, E> {
    registry: Arc<RoundRegistry>,
    round: Arc<Round>,
    arena: Bump,
    open_run: Option<OpenRun>,
    check_count: usize,
    /// An `Arc`, so that workers' pointers to it stay valid when the epoch moves.
    earliest: Arc<EarliestFailure<E>>,
    _cores: CoreReservation,
    /// Invariant, so that a check cannot borrow for less than `'env`.
    env: PhantomData<&'env mut &'env ()>,
}

impl<'env, E: Send + 'env> Epoch<'env, E> {
    /// # Safety
    /// The epoch is dropped before `'env` ends.
    pub(super) unsafe fn start(registry: Arc<RoundRegistry>) -> Self {
        let round = Arc::new(Round::new(registry.worker_count() + 1, registry.batch_size()));
        registry.add_round(round.clone());
        Self {
            round,
            arena: registry.take_arena(),
            open_run: None,
            check_count: 0,
            earliest: Arc::new(Mutex::new(None)),
            _cores: CpuLimit::global().reserve_cores(registry.worker_count()),
            registry,
            env: PhantomData,
        }
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.round.has_failed()
    }

    /// Publishes checks until `checks` ends or one has failed. Returns `false` if it stops earlier,
    /// because the epoch is full.
    #[inline]
    pub(super) fn add_checks<F>(&mut self, checks: &mut impl Iterator<Item = F>) -> bool
    where
        F: FnOnce() -> Result<(), E> + Send + 'env,
    {
        let execute: Execute = Run::execute_checks::<F, E>;
        let check_type = (execute as usize, Layout::new::<F>());
        let mut open_run = self.open_run.filter(|run| run.check_type == check_type);
        while !self.has_failed() {
            let number = self.check_count;
            let usable_run = open_run.filter(|run| number < run.end);
            if usable_run.is_none() && self.is_full() {
                return false;
            }
            let Some(check) = checks.next() else { break };
            let run = usable_run.unwrap_or_else(|| {
                *open_run.insert(self.start_run::<F>(execute, checks.size_hint().0))
            });
            self.check_count = number + 1;
            // SAFETY: the run is linked, and has capacity for this number, laid out for `F`. The arena
            // is not reset until `drop` has waited for the check.
            unsafe {
                run.checks.cast::<F>().add(number - run.start).write(check);
                self.round.publish_checks(number + 1);
            }
        }
        true
    }

    fn is_full(&self) -> bool {
        let has_fed_every_thread =
            self.check_count >= MIN_CHECKS_PER_THREAD * (self.registry.worker_count() + 1);
        self.check_count >= MAX_CHECK_COUNT
            || has_fed_every_thread && self.arena.allocated_bytes() > MAX_ARENA_BYTES
    }

    /// Starts a run with capacity for one check, and for as many of `expected_count` more as fit.
    #[cold]
    fn start_run<F>(&mut self, execute: Execute, expected_count: usize) -> OpenRun {
        let layout = Layout::new::<F>();
        let start = self.check_count;
        let check_type = (execute as usize, layout);
        let doubled = self
            .open_run
            .filter(|run| run.check_type == check_type)
            .map_or(0, |run| 2 * (run.end - run.start));
        let max_capacity = (MAX_RUN_BYTES / layout.size().max(1)).clamp(1, MAX_CHECK_COUNT - start);
        let capacity = expected_count.saturating_add(1).max(doubled).min(max_capacity);
        let checks = self
            .arena
            .alloc_layout(Layout::array::<F>(capacity).expect("it is small, or one check"));
        let earliest = NonNull::from(&*self.earliest).cast();
        let next = AtomicPtr::new(ptr::null_mut());
        let run = NonNull::from(self.arena.alloc(Run { start, checks, execute, earliest, next }));
        // SAFETY: the arena is not reset while the epoch lives.
        let link = self.open_run.map(|last| &unsafe { last.run.as_ref() }.next);
        link.unwrap_or(self.round.first_run()).store(run.as_ptr(), Release);
        *self.open_run.insert(OpenRun { run, check_type, start, end: start + capacity, checks })
    }

    /// Helps until every check is done, and returns the earliest failure.
    pub(super) fn finish(self) -> Option<Failure<E>> {
        let earliest = self.earliest.clone();
        drop(self);
        earliest.lock().take()
    }
}

impl<E> Drop for Epoch<'_, E> {
    fn drop(&mut self) {
        // Checks' panics are caught where they run. Unwinding from here would free the arena, and
        // end the borrows, under running workers.
        let abort_guard = DropGuard::new((), |()| std::process::abort());
        self.registry.end_production(&self.round);
        BatchRunner::new(self.round.clone()).run_batches();
        self.round.wait_for_completion();
        mem::forget(abort_guard);

        self.registry.remove_round(&self.round);
        if self.arena.allocated_bytes() <= MAX_ARENA_BYTES {
            self.arena.reset();
            self.registry.return_arena(mem::take(&mut self.arena));
        }
    }
}
