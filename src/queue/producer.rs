//! The tail of the queue.

use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_utils::Backoff;

use super::free_list::FreeList;
use super::prefetch::prefetch_for_write;
use super::segment::{SLOT_COUNT, Segment, Slot};
use crate::sync::{
    AcqRel, Acquire, AtomicPtr, AtomicU64, AtomicUsize, CachePadded, Mutex, Relaxed, Release,
    SeqCst, store_load_barrier,
};

struct Tail<T> {
    index: AtomicU64,
    /// The segment of `index`. When `index` is a segment's first, it may still be the previous one.
    segment: AtomicPtr<Segment<T>>,
}

/// The state of a dropped consumer, which is freed when the producer is dropped.
pub(super) trait Cleanup: Send {
    fn free_segments(&mut self, tail_index: u64);
}

/// Adds values to a queue, from any thread, without blocking.
pub(crate) struct Producer<T> {
    tail: CachePadded<Tail<T>>,
    /// Producers inside `enter_segment`, which may be reading a segment that the tail has left.
    reader_count: AtomicUsize,
    free_list: Arc<FreeList<Segment<T>>>,
    cleanup: Mutex<Option<Box<dyn Cleanup>>>,
}

// SAFETY: values move between threads, and each is reachable by only one thread at a time.
unsafe impl<T: Send> Send for Producer<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send> Sync for Producer<T> {}

impl<T> Producer<T> {
    /// Also returns the first segment, whose consumer reference belongs to the caller.
    pub(super) fn new(first_index: u64) -> (Self, NonNull<Segment<T>>) {
        let free_list = Arc::new(FreeList::new());
        let segment = Segment::allocate(&free_list, first_index);
        let tail =
            Tail { index: AtomicU64::new(first_index), segment: AtomicPtr::new(segment.as_ptr()) };
        let reader_count = AtomicUsize::new(0);
        let cleanup = Mutex::new(None);
        (Self { tail: tail.into(), reader_count, free_list, cleanup }, segment)
    }

    /// The index that the next value gets.
    #[inline]
    pub(crate) fn tail_index(&self) -> u64 {
        self.tail.index.load(SeqCst)
    }

    /// Publishes a value with a `SeqCst` store, and returns its index. `build_value` runs last, so
    /// that the value is written straight into its slot. It must not panic, or the slot is leaked.
    #[inline(always)]
    pub(crate) fn push(&self, build_value: impl FnOnce() -> T) -> u64 {
        let (slot, index) = self.reserve_slot();
        // SAFETY: the slot has just been reserved.
        unsafe { Self::fill_slot(slot, index, build_value) };
        index
    }

    /// As [`push`](Self::push), for a queue whose consumer polls. `next_slot` is any address, and is
    /// updated. It lets the misses on the tail and on the slot overlap.
    #[inline(always)]
    pub(crate) fn push_contended(&self, next_slot: &mut usize, value: T) {
        prefetch_for_write(&raw const *self.tail);
        prefetch_for_write(std::ptr::without_provenance::<Slot<T>>(*next_slot));
        let (slot, index) = self.reserve_slot();
        *next_slot = slot.as_ptr().wrapping_add(1).addr();
        // SAFETY: the slot has just been reserved.
        unsafe {
            Self::fill_slot(
                slot,
                index,
                #[inline(always)]
                || value,
            )
        };
    }

    /// # Safety
    /// `slot` and `index` come from `reserve_slot`, and are used once.
    #[inline(always)]
    unsafe fn fill_slot(slot: NonNull<Slot<T>>, index: u64, build_value: impl FnOnce() -> T) {
        // SAFETY: the reservation owns the slot's reference and its value until the stamp is stored.
        let slot = unsafe { slot.as_ref() };
        let value = slot.value.with_mut(|cell| cell.cast::<T>());
        // SAFETY: as above.
        unsafe { value.write(build_value()) };
        slot.stamp.store(index + 1, SeqCst);
        store_load_barrier();
    }

    /// Frees cached segments that were unused since the last call. Returns whether to call again.
    pub(crate) fn trim_memory(&self) -> bool {
        self.free_list.trim()
    }

    #[inline(always)]
    fn reserve_slot(&self) -> (NonNull<Slot<T>>, u64) {
        let backoff = Backoff::new();
        loop {
            let index = self.tail.index.load(Acquire);
            let segment = match index % SLOT_COUNT {
                0 => self.enter_segment(index),
                _ => self.tail.segment.load(Acquire),
            };
            if self.tail.index.compare_exchange(index, index + 1, SeqCst, Relaxed).is_ok() {
                // The tail was at `index` throughout, so `segment` is that index's.
                let segment = NonNull::new(segment).expect("the tail always has a segment");
                if let Some(ahead) = Segment::get_slot_ahead(segment, index) {
                    prefetch_for_write(ahead);
                }
                return (Segment::get_slot(segment, index), index);
            }
            backoff.spin();
        }
    }

    /// Points the tail at the segment that starts at `index`, and returns it. Any producer can do
    /// all of this, so none waits for another. If the tail has passed `index`, ignore the result.
    #[cold]
    fn enter_segment(&self, index: u64) -> *mut Segment<T> {
        self.reader_count.fetch_add(1, AcqRel);
        let mut entered = self.tail.segment.load(Acquire);
        // SAFETY: the consumer releases only segments that the tail had left when it last saw no
        // reader. If that was before the increment above, the load returned a later segment.
        let (first_index, next) = unsafe { (&(*entered).first_index, &(*entered).next) };
        // SAFETY: `first_index` is not written while the segment is reachable.
        if first_index.with(|first_index| unsafe { *first_index }) + SLOT_COUNT == index {
            let successor = self.link_segment(next, index);
            let _ = self.tail.segment.compare_exchange(entered, successor, AcqRel, Acquire);
            entered = successor;
        }
        self.reader_count.fetch_sub(1, Release);
        entered
    }

    /// The segment in `next`. If there is none, links one that starts at `first_index`.
    fn link_segment(&self, next: &AtomicPtr<Segment<T>>, first_index: u64) -> *mut Segment<T> {
        let linked = next.load(Acquire);
        if !linked.is_null() {
            return linked;
        }
        let segment = Segment::allocate(&self.free_list, first_index);
        match next.compare_exchange(linked, segment.as_ptr(), AcqRel, Acquire) {
            Ok(_) => segment.as_ptr(),
            Err(winner) => {
                // SAFETY: `segment` was never published, so this thread owns every reference.
                unsafe { Segment::release_references(segment, SLOT_COUNT as usize + 1) };
                winner
            }
        }
    }

    /// Whether a producer may be reading a segment that the tail has left.
    pub(super) fn has_readers(&self) -> bool {
        // A read-modify-write, so that a later reader sees the tail as this thread has seen it.
        self.reader_count.fetch_add(0, AcqRel) > 0
    }

    pub(super) fn set_cleanup(&self, cleanup: Box<dyn Cleanup>) {
        *self.cleanup.lock() = Some(cleanup);
    }
}

impl<T> Drop for Producer<T> {
    fn drop(&mut self) {
        let cleanup = self.cleanup.lock().take();
        if let Some(mut cleanup) = cleanup {
            cleanup.free_segments(self.tail_index());
        }
    }
}
