//! A bounded number of one round's checks, which are shared with the workers and end together.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::{self, DropGuard};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bumpalo::Bump;

use super::chunk::{Chunk, EarliestFailure, ExecuteFn, Failure};
use super::registry::RoundRegistry;
use super::round::{BatchRunner, Round};
use crate::sync::{AtomicPtr, Mutex, Release};

/// An epoch ends after this many checks. That bounds the memory, the checks that are produced after
/// a failure, and the check numbers, which therefore never wrap.
const MAX_CHECK_COUNT: usize = 8192;
/// An epoch also ends once its arena exceeds this size and it has `MIN_CHECKS_PER_THREAD` checks
/// per thread. A larger arena is freed instead of reused.
const MAX_ARENA_BYTES: usize = 1 << 20;
const MIN_CHECKS_PER_THREAD: usize = 4;
/// The maximum size of a chunk, unless a single check is larger.
const MAX_CHUNK_BYTES: usize = 64 * 1024;

/// The chunk that checks are being added to.
#[derive(Clone, Copy)]
struct OpenChunk {
    chunk: NonNull<Chunk>,
    /// The compiler may give two types one function, but only if their code is the same.
    check_type: (usize, Layout),
    /// The chunk has capacity for the check numbers `start..end`.
    start: usize,
    end: usize,
    checks: NonNull<u8>,
}

/// Dropping it waits for its checks. Its owner must not leak it, since they borrow for `'env`.
pub(super) struct Epoch<'env, E> {
    registry: Arc<RoundRegistry>,
    round: Arc<Round>,
    arena: Bump,
    open_chunk: Option<OpenChunk>,
    check_count: usize,
    /// An `Arc`, so that workers' pointers to it stay valid when the epoch moves.
    earliest: Arc<EarliestFailure<E>>,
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
            open_chunk: None,
            check_count: 0,
            earliest: Arc::new(Mutex::new(None)),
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
        let execute: ExecuteFn = Chunk::execute_checks::<F, E>;
        let check_type = (execute as usize, Layout::new::<F>());
        let mut open_chunk = self.open_chunk.filter(|chunk| chunk.check_type == check_type);
        while !self.has_failed() {
            let number = self.check_count;
            let usable_chunk = open_chunk.filter(|chunk| number < chunk.end);
            if usable_chunk.is_none() && self.is_full() {
                return false;
            }
            let Some(check) = checks.next() else { break };
            let chunk = usable_chunk.unwrap_or_else(|| {
                *open_chunk.insert(self.start_chunk::<F>(execute, checks.size_hint().0))
            });
            self.check_count = number + 1;
            // SAFETY: the chunk is linked, and has capacity for this number as an `F`. The
            // arena is not reset until `drop` has waited for the check.
            unsafe {
                chunk.checks.cast::<F>().add(number - chunk.start).write(check);
                self.round.publish_checks(number + 1);
            }
        }
        true
    }

    fn is_full(&self) -> bool {
        let has_min_check_count =
            self.check_count >= MIN_CHECKS_PER_THREAD * (self.registry.worker_count() + 1);
        self.check_count >= MAX_CHECK_COUNT
            || has_min_check_count && self.arena.allocated_bytes() > MAX_ARENA_BYTES
    }

    /// Starts a chunk with capacity for one check, and for as many of `expected_count` more as fit.
    #[cold]
    fn start_chunk<F>(&mut self, execute: ExecuteFn, expected_count: usize) -> OpenChunk {
        let layout = Layout::new::<F>();
        let start = self.check_count;
        let check_type = (execute as usize, layout);
        let doubled_capacity = self
            .open_chunk
            .filter(|chunk| chunk.check_type == check_type)
            .map_or(0, |chunk| 2 * (chunk.end - chunk.start));
        let max_capacity =
            (MAX_CHUNK_BYTES / layout.size().max(1)).clamp(1, MAX_CHECK_COUNT - start);
        let capacity = expected_count.saturating_add(1).max(doubled_capacity).min(max_capacity);
        let checks = self.arena.alloc_layout(
            Layout::array::<F>(capacity).expect("capacity is 1, or fits in MAX_CHUNK_BYTES"),
        );
        let earliest = NonNull::from(&*self.earliest).cast();
        let next = AtomicPtr::new(ptr::null_mut());
        let chunk =
            NonNull::from(self.arena.alloc(Chunk { start, checks, execute, earliest, next }));
        // SAFETY: the arena is not reset while the epoch lives.
        let link = self.open_chunk.map(|last| &unsafe { last.chunk.as_ref() }.next);
        link.unwrap_or(self.round.first_chunk()).store(chunk.as_ptr(), Release);
        *self.open_chunk.insert(OpenChunk {
            chunk,
            check_type,
            start,
            end: start + capacity,
            checks,
        })
    }

    /// Runs checks until all are complete, and returns the earliest failure.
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
