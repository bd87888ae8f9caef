//! The counters through which threads share the checks of one epoch.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::chunk::Chunk;
use crate::sync::{
    AcqRel, Acquire, AtomicPtr, AtomicUsize, CachePadded, MODELLED, Parker, Relaxed, Release,
    spin_for,
};

/// The last checks finish close together, so the owner spins for one wake-up's latency, then parks.
const COMPLETION_POLL_COUNT: u32 = if MODELLED { 0 } else { 200 };
const COMPLETION_POLL_INTERVAL: Duration = Duration::from_nanos(100);

pub(super) struct Round {
    published: CachePadded<AtomicUsize>,
    claimed: CachePadded<AtomicUsize>,
    completed: CachePadded<AtomicUsize>,
    /// The lowest number of a check known to have failed. Read for every check, and rarely written.
    first_failure: AtomicUsize,
    first_chunk: AtomicPtr<Chunk>,
    owner: Parker,
    thread_count: usize,
    batch_size: usize,
}

impl Round {
    pub(super) fn new(thread_count: usize, batch_size: usize) -> Self {
        Self {
            published: CachePadded::default(),
            claimed: CachePadded::default(),
            completed: CachePadded::default(),
            first_failure: AtomicUsize::new(usize::MAX),
            first_chunk: AtomicPtr::new(ptr::null_mut()),
            owner: Parker::default(),
            thread_count,
            batch_size,
        }
    }

    pub(super) fn first_chunk(&self) -> &AtomicPtr<Chunk> {
        &self.first_chunk
    }

    /// # Safety
    /// The checks below `check_count` are in chunks linked from `first_chunk`, and these stay
    /// valid until `wait_for_completion` has returned.
    #[inline(always)]
    pub(super) unsafe fn publish_checks(&self, check_count: usize) {
        self.published.store(check_count, Release);
    }

    #[inline(always)]
    pub(super) fn has_failed(&self) -> bool {
        self.first_failure.load(Relaxed) != usize::MAX
    }

    pub(super) fn count_unclaimed(&self) -> usize {
        let claimed = self.claimed.load(Acquire);
        self.published.load(Acquire).saturating_sub(claimed)
    }

    /// Blocks until `completed` equals `published`. The owner calls it once every check is claimed.
    pub(super) fn wait_for_completion(&self) {
        let mut polls = 0..COMPLETION_POLL_COUNT;
        while self.completed.load(Acquire) != self.published.load(Relaxed) {
            match polls.next() {
                Some(_) => spin_for(COMPLETION_POLL_INTERVAL),
                None => drop(self.owner.park(None)),
            }
        }
    }

    /// Takes a share of the unclaimed checks that shrinks as they do, so that all threads finish
    /// together.
    #[inline]
    fn claim_batch(&self) -> Option<Range<usize>> {
        let mut end = 0;
        let start = self.claimed.try_update(Relaxed, Relaxed, |start| {
            let unclaimed =
                self.published.load(Acquire).checked_sub(start).filter(|&count| count > 0)?;
            end = start + (unclaimed / (2 * self.thread_count)).clamp(1, self.batch_size);
            Some(end)
        });
        Some(start.ok()?..end)
    }
}

/// One thread's position in a round.
pub(super) struct BatchRunner {
    round: Arc<Round>,
    /// The chunk of the last check that this runner executed, or null. Dangles once the epoch ends.
    chunk: *const Chunk,
}

impl BatchRunner {
    pub(super) fn new(round: Arc<Round>) -> Self {
        Self { round, chunk: ptr::null() }
    }

    /// Runs or skips checks until none is left to claim.
    pub(super) fn run_batches(&mut self) {
        let round = &*self.round;
        while let Some(numbers) = round.claim_batch() {
            if self.chunk.is_null() {
                self.chunk = round.first_chunk.load(Acquire);
            }
            let mut number = numbers.start;
            while number < numbers.end {
                // SAFETY: the owner waits for this batch, so its arena is alive. A chunk is linked
                // before any of its checks is published, and a runner's claims only increase.
                let (chunk, next) =
                    unsafe { (&*self.chunk, (*self.chunk).next.load(Acquire).as_ref()) };
                let end = next.map_or(numbers.end, |next| next.start.min(numbers.end));
                if number < end {
                    // SAFETY: these checks are in this chunk, and were claimed by this batch only.
                    unsafe { (chunk.execute)(chunk, number..end, &round.first_failure) };
                    number = end;
                }
                if let Some(next) = next.filter(|next| next.start <= number) {
                    self.chunk = next;
                }
            }
            let completed = round.completed.fetch_add(numbers.len(), AcqRel) + numbers.len();
            if completed == round.published.load(Relaxed) {
                round.owner.unpark();
            }
        }
    }
}
