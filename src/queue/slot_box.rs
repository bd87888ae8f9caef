//! An owning pointer to a value in a slot.

use std::marker::PhantomData;
use std::mem::{DropGuard, ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::prefetch::prefetch_for_use;
use super::segment::{CLAIMED_EARLY, Segment, Slot, UNSTAMPED};
use crate::sync::{AtomicU64, Relaxed, UnsafeCell};

/// Like `Box<T>`, but the value usually stays in the slot that its producer filled. Such a value
/// keeps its whole segment allocated, so one that must wait long is moved with
/// [`move_to_heap`](Self::move_to_heap).
pub(crate) struct SlotBox<T> {
    /// Holds an initialised value that only this box accesses.
    slot: NonNull<Slot<T>>,
    value: PhantomData<T>,
}

// SAFETY: the box owns its value, and releases the segment with atomic operations.
unsafe impl<T: Send> Send for SlotBox<T> {}
// SAFETY: a shared box gives out only `&T`.
unsafe impl<T: Sync> Sync for SlotBox<T> {}

impl<T> SlotBox<T> {
    /// # Safety
    /// `slot` is filled, and the caller passes on its reference and exclusive access to its value.
    #[inline(always)]
    pub(super) unsafe fn from_slot(slot: NonNull<Slot<T>>) -> Self {
        Self { slot, value: PhantomData }
    }

    #[inline(always)]
    fn get_slot(&self) -> &Slot<T> {
        // SAFETY: the box owns a reference to the segment, or the slot's own allocation.
        unsafe { self.slot.as_ref() }
    }

    /// `None` if the value is on the heap.
    #[inline(always)]
    pub(super) fn get_segment(&self) -> Option<NonNull<Segment<T>>> {
        let index = (self.get_slot().stamp.load(Relaxed) & !CLAIMED_EARLY).checked_sub(1)?;
        // SAFETY: a stamped slot is in a segment, at the index that the stamp gives.
        Some(unsafe { Segment::from_slot(self.slot, index) })
    }

    /// Moves the value out, and leaves the slot's reference to the caller.
    #[inline(always)]
    pub(super) fn leak_slot(self) -> T {
        let this = ManuallyDrop::new(self);
        // SAFETY: the value is initialised, and `this` is not dropped, so it is read only once.
        this.get_slot().value.with_mut(|value| unsafe { value.read().assume_init() })
    }

    #[inline(always)]
    pub(crate) fn into_inner(self) -> T {
        let slot = self.slot;
        let segment = self.get_segment();
        let value = self.leak_slot();
        // SAFETY: the box is consumed, and its value has been moved out.
        unsafe { Self::release_slot(slot, segment) };
        value
    }

    /// Moves the value to an allocation of its own, unless it has one.
    pub(crate) fn move_to_heap(self) -> Self {
        if self.get_segment().is_none() {
            return self;
        }
        let value = UnsafeCell::new(MaybeUninit::new(self.into_inner()));
        let slot = Box::new(Slot { stamp: AtomicU64::new(UNSTAMPED), value });
        Self { slot: Box::into_non_null(slot), value: PhantomData }
    }

    /// Starts loading the value into this core's cache.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        prefetch_for_use(self.slot.as_ptr());
    }

    /// # Safety
    /// `slot` and `segment` are those of a consumed box whose value is gone.
    #[inline(always)]
    unsafe fn release_slot(slot: NonNull<Slot<T>>, segment: Option<NonNull<Segment<T>>>) {
        match segment {
            // SAFETY: the box owned the reference of this one slot.
            Some(segment) => unsafe { Segment::release_references(segment, 1) },
            // SAFETY: an unstamped slot came from the box in `move_to_heap`.
            None => drop(unsafe { Box::from_non_null(slot) }),
        }
    }
}

/// Drops boxes, and releases consecutive slots of one segment with a single atomic operation.
pub(crate) struct SlotReleaser<T> {
    /// A segment, and the references that this releaser owns on it.
    pending: Option<(NonNull<Segment<T>>, usize)>,
}

impl<T> SlotReleaser<T> {
    pub(crate) fn new() -> Self {
        Self { pending: None }
    }

    #[inline(always)]
    pub(crate) fn drop_box(&mut self, value: SlotBox<T>) {
        match (&mut self.pending, value.get_segment()) {
            (_, None) => return drop(value),
            (Some((pending, count)), Some(segment)) if *pending == segment => *count += 1,
            (_, segment) => *self = Self { pending: segment.map(|segment| (segment, 1)) },
        }
        // SAFETY: the value is initialised, and this is its last use. The releaser has taken over
        // the slot's reference, so it is released even if the destructor panics.
        ManuallyDrop::new(value)
            .get_slot()
            .value
            .with_mut(|value| unsafe { (*value).assume_init_drop() });
    }
}

impl<T> Drop for SlotReleaser<T> {
    fn drop(&mut self) {
        if let Some((segment, count)) = self.pending {
            // SAFETY: `drop_box` took over these references, and has dropped their values.
            unsafe { Segment::release_references(segment, count) };
        }
    }
}

impl<T> Deref for SlotBox<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value is initialised, and is borrowed through `self`.
        self.get_slot().value.with(|value| unsafe { (*value).assume_init_ref() })
    }
}

impl<T> DerefMut for SlotBox<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the value is initialised, and is borrowed exclusively through `self`.
        self.get_slot().value.with_mut(|value| unsafe { (*value).assume_init_mut() })
    }
}

impl<T> Drop for SlotBox<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard runs after the value's destructor, even if that panics.
        let release = |(slot, segment)| unsafe { Self::release_slot(slot, segment) };
        let _guard = DropGuard::new((self.slot, self.get_segment()), release);
        // SAFETY: the value is initialised, and this is its last use.
        self.get_slot().value.with_mut(|value| unsafe { (*value).assume_init_drop() });
    }
}
