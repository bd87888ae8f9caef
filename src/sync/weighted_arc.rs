//! An `Arc` whose owner can create references without accessing the shared allocation.
//!
//! Cloning an `Arc` that is not in the cache stalls the thread for a whole miss, which is most of
//! the cost of adding a task. A [`WeightedArc`] adds many references to the count in advance, and
//! keeps the number of unused ones in the handle itself.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;

use super::primitives::{AtomicU64, AtomicUsize, UnsafeCell};
use super::{AcqRel, Acquire, MODELLED, Relaxed, Release};

/// How many references are added in advance at a time.
const BATCH_SIZE: usize = if MODELLED { 1 } else { 1 << 12 };

struct Allocation<T> {
    /// One for each `CountedRef`, plus every `unused_count`. Too wide to overflow.
    reference_count: AtomicU64,
    value: T,
    /// Lets loom check that no access races with the deallocation.
    liveness: UnsafeCell<()>,
}

/// One reference to the allocation, like an `Arc`.
pub(crate) struct CountedRef<T>(NonNull<Allocation<T>>);

// SAFETY: as for `Arc`, any thread may read the value or drop it.
unsafe impl<T: Send + Sync> Send for CountedRef<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for CountedRef<T> {}
// `liveness` holds no data, so a panic cannot leave it inconsistent.
impl<T: std::panic::RefUnwindSafe> std::panic::RefUnwindSafe for Allocation<T> {}

impl<T> CountedRef<T> {
    #[inline(always)]
    fn get_allocation(&self) -> &Allocation<T> {
        // SAFETY: this reference is counted, so the allocation is alive.
        let allocation = unsafe { self.0.as_ref() };
        allocation.liveness.with(|_| allocation)
    }

    /// The address of the reference count. It is unique among live allocations.
    #[inline(always)]
    pub(crate) fn get_count_address(&self) -> *const AtomicU64 {
        &raw const self.get_allocation().reference_count
    }
}

impl<T> Deref for CountedRef<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.get_allocation().value
    }
}

impl<T> Clone for CountedRef<T> {
    fn clone(&self) -> Self {
        self.get_allocation().reference_count.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T> Drop for CountedRef<T> {
    #[inline]
    fn drop(&mut self) {
        if self.get_allocation().reference_count.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: the allocation came from a box, and this was its last reference.
            let allocation = unsafe { Box::from_non_null(self.0) };
            allocation.liveness.with_mut(|_| ());
        }
    }
}

pub(crate) struct WeightedArc<T> {
    reference: CountedRef<T>,
    /// References that are counted, but that `take_reference` has not returned yet.
    unused_count: AtomicUsize,
}

impl<T> WeightedArc<T> {
    pub(crate) fn new(value: T) -> Self {
        let reference_count = AtomicU64::new(1);
        let liveness = UnsafeCell::new(());
        let allocation = Box::new(Allocation { reference_count, value, liveness });
        Self {
            reference: CountedRef(Box::into_non_null(allocation)),
            unused_count: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn as_counted(&self) -> &CountedRef<T> {
        &self.reference
    }

    #[inline(always)]
    pub(crate) fn take_reference(&self) -> CountedRef<T> {
        // Acquire and Release order a reference's decrement after the increment that counted it.
        if self.unused_count.try_update(Acquire, Relaxed, |count| count.checked_sub(1)).is_err() {
            self.reference
                .get_allocation()
                .reference_count
                .fetch_add(BATCH_SIZE as u64 + 1, Relaxed);
            self.unused_count.fetch_add(BATCH_SIZE, Release);
        }
        CountedRef(self.reference.0)
    }
}

impl<T> Clone for WeightedArc<T> {
    fn clone(&self) -> Self {
        Self { reference: self.take_reference(), unused_count: AtomicUsize::new(0) }
    }
}

impl<T> Drop for WeightedArc<T> {
    fn drop(&mut self) {
        let unused_count = self.unused_count.load(Relaxed) as u64;
        if unused_count > 0 {
            // `self.reference` is still counted, so this does not reach 0.
            self.reference.get_allocation().reference_count.fetch_sub(unused_count, Relaxed);
        }
    }
}
